"""The main job on an installed Feedline: CSV to shuffled batches, to shards, and back."""

import contextlib
import importlib.util
import json
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

ROWS = 5000


def command(*arguments: str) -> str:
    program = shutil.which("feedline", path=sysconfig.get_path("scripts"))
    assert program, "the feedline command is not installed"
    return subprocess.check_output([program, *arguments], encoding="utf-8")


def main_job() -> None:
    lines = ["id,half,word", *(f"{i},{i / 2},é{i % 3}" for i in range(ROWS))]
    Path("data.csv").write_text("\n".join(lines), encoding="utf-8")
    batches = fl.read_csv("data.csv").select("id", "word", x=["id", "half"]).shuffle(100).batch(32)
    ids = np.concatenate([batch["id"] for batch in batches])
    assert sorted(ids) == list(range(ROWS)) != ids.tolist()

    assert len(batches.write_tfrecord("out/train", shards=4, compression="gzip")) == 4
    (back,) = fl.read_tfrecord("out/train", cycle_length=4).batch(ROWS)
    assert np.array_equal(back["id"], ids)
    assert np.array_equal(back["x"], np.stack([ids, ids / 2], axis=1))
    assert back["word"].tolist() == [f"é{i % 3}".encode() for i in ids]
    assert batches.profile().stages[-1].rows == ROWS

    command("convert", "out/train", "copy.parquet")
    assert json.loads(command("head", "copy.parquet", "-n1", "--json"))["id"] == ids[0]
    assert command("verify", "out/train").startswith(f"{ROWS:,} good rows in 4 file")
    assert command("inspect", "out/train", "--html", "page.html").startswith(f"{ROWS:,} rows")
    assert "<style>" in Path("page.html").read_text(encoding="utf-8")


if __name__ == "__main__":
    package = Path(fl.__file__).parent
    assert package.samefile(Path(sysconfig.get_path("platlib"), "feedline")), package
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert importlib.util.find_spec("tensorflow") is None
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main_job()
    print(f"Feedline {fl.__version__} works from {package}")
