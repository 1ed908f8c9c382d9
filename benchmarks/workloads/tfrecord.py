"""Reading and writing TFRecord shards."""

import os
import shutil
import time
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks import tables, tf_data
from benchmarks.harness import Result, Round, Workload, consume
from benchmarks.tables import BUFFER, CYCLE, FILES, SCHEMA, checksum, record_files
from benchmarks.workloads.csv import TUNED, memory

BATCH, WIDE_ROWS = 1024, 300_000
TF_SHARDS = 2  # of the 20, which is over a second of TensorFlow's writing
WIDE = {
    **{f"n{i}": fl.FixedLen([], "float32") for i in range(13)},
    **{f"s{i}": fl.FixedLen([], bytes) for i in range(26)},
    "y": fl.FixedLen([], "int64"),
}


def wide_checksum(batch: dict[str, Any]) -> float:
    numbers = sum(np.asarray(batch[f"n{i}"], np.float64) for i in range(13))
    strings = sum(np.array([zlib.crc32(s) % 1000 for s in batch[f"s{i}"]]) for i in range(26))
    return float((numbers + strings) @ (batch["y"] + 1))


def prepare_wide(kind: str, folder: Path) -> float:
    rng = np.random.default_rng(0)
    hashes = rng.integers(0, 2**48, 100_000).tolist()
    lengths = rng.integers(4, 13, len(hashes)).tolist()
    tokens = np.array([(b"%012x" % n)[:length] for n, length in zip(hashes, lengths)], object)
    data = {f"n{i}": rng.random(WIDE_ROWS, np.float32) for i in range(13)}
    data |= {f"s{i}": rng.choice(tokens, WIDE_ROWS) for i in range(26)}
    data["y"] = rng.integers(0, 2, WIDE_ROWS)
    if len(record_files(folder, kind)) != FILES:
        fl.from_tensor_slices(data).write_tfrecord(
            folder / f"records-{kind}" / "part", FILES, overwrite=True
        )
    return wide_checksum(data)


def shape_of(kind: str | None) -> tuple[dict[str, fl.FixedLen], Any, Any]:
    """The schema, its checksum, and what writes the files."""
    if kind == "wide":
        return WIDE, wide_checksum, prepare_wide
    return SCHEMA, checksum, tables.prepare_records


def feedline_read(kind: str | None, folder: Path) -> Any:
    schema, summed, _ = shape_of(kind)
    files = record_files(folder, kind)

    def run(check: bool) -> Round:
        rows = fl.read_tfrecord(files, schema, cycle_length=CYCLE)
        return consume(rows.shuffle(BUFFER).batch(BATCH), check, "y", summed)

    return run


def tf_read(kind: str | None, folder: Path) -> Any:
    import tensorflow as tf

    schema, summed, _ = shape_of(kind)
    types = {"f": tf.float32, "i": tf.int64, "O": tf.string}
    features = {
        name: tf.io.FixedLenFeature(f.shape, types[f.dtype.kind]) for name, f in schema.items()
    }
    batches = tf_data.tuned(
        record_files(folder, kind),
        lambda file: tf.data.TFRecordDataset(file, "GZIP" if kind == "gzip" else "", 1 << 20),
        lambda records: tf.io.parse_example(records, features),
        BATCH,
    )
    return lambda check: consume(batches(), check, "y", summed)


def _written(out: Path, write: Any, check: bool) -> Round:
    """Times `write`, which gives the number of rows, and measures the files."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    began = time.perf_counter()
    rows = write()
    seconds = time.perf_counter() - began
    size = sum(path.stat().st_size for path in out.glob("part-*"))
    total = sum(map(checksum, fl.read_tfrecord(out, SCHEMA).batch(1 << 16))) if check else None
    return Round(rows, total, seconds, {"bytes per row": size / rows})


def feedline_write(compression: str | None, folder: Path) -> Any:
    dataset, out = fl.from_tensor_slices(tables.table()), folder / "written-feedline"

    def write() -> int:
        dataset.write_tfrecord(out / "part", FILES, compression)
        return len(dataset)

    return partial(_written, out, write)


def tf_write(compression: str | None, folder: Path) -> Any:
    """One Example, reused. The rows after its few shards are added to its checksum."""
    import tensorflow as tf

    data, out, example = tables.table(), folder / "written-tf", tf.train.Example()
    x, y = (example.features.feature[name].float_list.value for name in "xy")
    per_shard = tables.ROWS // FILES

    def write() -> int:
        for shard in range(TF_SHARDS):
            path, part = (
                str(out / f"part-{shard:02}"),
                slice(shard * per_shard, (shard + 1) * per_shard),
            )
            with tf.io.TFRecordWriter(path, "GZIP" if compression else "") as writer:
                for x[:], y[:] in zip(data["x"][part].tolist(), data["y"][part].tolist()):
                    writer.write(example.SerializeToString())
            with open(path, "r+b") as file:
                os.fsync(file.fileno())
        return TF_SHARDS * per_shard

    def run(check: bool) -> Round:
        outcome = _written(out, write, check)
        if check:
            outcome.checksum += checksum({name: data[name][outcome.rows :] for name in data})
        return outcome

    return run


def file_sizes(results: dict[str, Result]) -> dict[str, bool]:
    ours, theirs = (result.notes["bytes per row"] for result in results.values())
    return {f"files {ours / theirs - 1:+.1%} in size; at most +10%": ours <= 1.1 * theirs}


def reading(name: str, kind: str | None, target: float) -> Workload:
    prepare = partial(shape_of(kind)[2], kind)
    contenders = {
        "Feedline": partial(feedline_read, kind),
        TUNED: partial(tf_read, kind),
    }
    return Workload(name, prepare, contenders, {TUNED: target}, checks=memory)


def writing(name: str, compression: str | None, target: float) -> Workload:
    contenders = {
        "Feedline": partial(feedline_write, compression),
        "TensorFlow": partial(tf_write, compression),
    }
    checks = file_sizes if compression else None
    return Workload(
        name, lambda _: checksum(tables.table()), contenders, {"TensorFlow": target}, checks=checks
    )


WORKLOADS = [
    reading("tfrecord", None, 15),
    reading("tfrecord-gzip", "gzip", 10),
    reading("tfrecord-wide", "wide", 5),
    writing("write", None, 19),
    writing("write-gzip", "gzip", 25),
]
