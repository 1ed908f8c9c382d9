"""TFRecord into and out of Ray Data, beside Ray Data's own source and sink, which need TensorFlow.

Each contender has a cluster of its own, and uses it once before it is timed.
"""

import logging
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import feedline as fl
from benchmarks import ray_local, tables
from benchmarks.harness import Round, Workload
from benchmarks.tables import SCHEMA, checksum

READ_ROWS, WRITE_ROWS = 8_000, 100_000  # few, so that the peer's rounds take seconds
FILES, PEER = 4, "Ray Data"


def table(rows: int) -> dict[str, np.ndarray]:
    return {name: column[:rows] for name, column in tables.table().items()}


def prepare_read(folder: Path) -> float:
    data = table(READ_ROWS)
    fl.from_tensor_slices(data).write_tfrecord(folder / "ray" / "part", FILES, overwrite=True)
    return checksum(data)


def prepare_write(folder: Path) -> float:
    return checksum(table(WRITE_ROWS))


def started() -> Any:
    ray_local.start()
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    return ray.data


def as_arrays(batch: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.vstack(column) for name, column in batch.items()}


def read(ours: bool, folder: Path) -> Any:
    """Times the way from files to blocks in Ray's object store."""
    data, files = started(), sorted(map(str, (folder / "ray").glob("part-*")))

    def run(check: bool) -> Round:
        if ours:
            rows = fl.read_tfrecord(files, SCHEMA).to_ray().materialize()
        else:
            rows = data.read_tfrecords(files, file_extensions=None).materialize()
        batches = rows.iter_batches(batch_size=10_000) if check else ()
        return Round(rows.count(), sum(checksum(as_arrays(batch)) for batch in batches))

    return run


def write(ours: bool, folder: Path) -> Any:
    """Times the way from blocks in Ray's object store to files."""
    data, out = started(), folder / ("ray-written-feedline" if ours else "ray-written")
    lists = {
        name: pa.ListArray.from_arrays(np.arange(WRITE_ROWS + 1) * column.shape[1], column.ravel())
        for name, column in table(WRITE_ROWS).items()
    }
    blocks = pa.table(lists).to_batches(WRITE_ROWS // FILES)
    rows = data.from_arrow([pa.Table.from_batches([block]) for block in blocks])

    def run(check: bool) -> Round:
        shutil.rmtree(out, ignore_errors=True)
        began = time.perf_counter()
        if ours:
            fl.from_ray(rows).write_tfrecord(out / "part", FILES)
        else:
            rows.write_tfrecords(str(out))
        seconds = time.perf_counter() - began
        batches = fl.read_tfrecord(out, SCHEMA).batch(1 << 16) if check else ()
        return Round(WRITE_ROWS, sum(map(checksum, batches)), seconds)

    return run


WORKLOADS = [
    Workload(name, prepare, {"Feedline": partial(fn, True), PEER: partial(fn, False)}, {PEER: 10})
    for name, prepare, fn in (("ray-read", prepare_read, read), ("ray-write", prepare_write, write))
]
