"""`feedline inspect`, `convert` and `verify` on folders and tar shards of images."""

import json
import sys
import tarfile
from pathlib import Path

import pytest
from pictures import encoded, picture

import feedline as fl
from feedline import cli

pytestmark = pytest.mark.filterwarnings("default::feedline.FeedlineWarning")

SOUND = {
    "cat/_DSC0001.JPG": encoded(picture(30, 50), orientation=6),
    "cat/b.png": encoded(picture(40, 40), "PNG"),
    "dog/c.jpg": encoded(picture(300, 400)),
}


@pytest.fixture
def run(capsys, monkeypatch, tmp_path, save):
    for name, content in (SOUND | {"dog/cut.jpg": encoded(picture())[:900]}).items():
        save(content, f"pets/{name}")
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["feedline", *line.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, *capsys.readouterr()

    return command


def test_inspect_gives_classes_sizes_damage_and_thumbnails(run):
    code, out, _ = run("inspect pets --html page.html")
    assert code == 0 and "width: 30 to 400" in out and "height: 40 to 300" in out
    assert {("cat", "2"), ("dog", "2")} <= {tuple(line.split()) for line in out.splitlines()}
    assert "fl.read_image_folder('pets')" in out
    assert Path("page.html").read_text("utf-8").count("<img") == 3
    [damaged] = json.loads(run("inspect pets --json")[1])["damaged"]
    assert "cut.jpg" in damaged


def test_inspect_names_a_shards_damaged_sample(run):
    with tarfile.open("pets.tar.gz", "w:gz") as shard:
        for name in "cat/_DSC0001.JPG", "dog/c.jpg", "dog/cut.jpg":
            shard.add(f"pets/{name}", name)
    report = json.loads(run("inspect pets.tar.gz --json")[1])
    assert report["rows"] == 3 and ["'dog/cut'" in line for line in report["damaged"]] == [True]


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_convert_packs_the_sound_images_unchanged(run, to):
    code, _, error = run(f"convert pets out/pets --shards 2 --to {to}")
    assert code == 1 and "cut.jpg" in error and "--skip-errors" in error
    assert run(f"convert pets out/pets --shards 2 --to {to} --skip-errors")[0] == 0
    packed = getattr(fl, f"read_{to}")("out/pets")
    labels = {content: int(name.startswith("dog")) for name, content in SOUND.items()}
    assert {row["image"]: row["label"] for row in packed} == labels and len(packed) == 3


def test_verify_finds_the_damaged_image(run):
    code, out, error = run("verify pets")
    assert code == 1 and out.startswith("3 good rows") and "cut.jpg" in error


@pytest.mark.parametrize("extension", ["tar", "arrow"])
def test_convert_refuses_a_format_that_it_cannot_write(run, extension):
    code, _, error = run(f"convert pets out.{extension} --skip-errors")
    assert code == 1 and f"no {extension}" in error.lower() and not list(Path().glob("out*"))


def test_the_call_that_inspect_prints_reads_the_same_split(run, save):
    for name in "train/cat/a.png", "train/dog/b.png", "test/cat/c.png":
        save(SOUND["cat/b.png"], f"splits/{name}")
    report = json.loads(run("inspect splits --split train --skip-errors --json")[1])
    exec(report["python"], scope := {})
    assert len(scope["ds"]) == report["rows"] == 2
