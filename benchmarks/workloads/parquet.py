"""Parquet to shuffled batches of matrices, beside Polars and NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from benchmarks.harness import Result, Workload, consume

BUFFER, BATCH = 30_000, 4096


@dataclass(frozen=True)
class Shape:
    name: str
    files: int
    rows: int  # in each file
    floats: int
    integers: int
    float_type: str
    integer_type: str
    compression: str
    row_group: int

    @property
    def dense(self) -> list[str]:
        return [f"f{i}" for i in range(self.floats)]

    @property
    def sparse(self) -> list[str]:
        return [f"i{i}" for i in range(self.integers)]

    @property
    def matrices(self) -> dict[str, list[str]]:
        return {"dense": self.dense} | ({"sparse": self.sparse} if self.integers else {})

    def paths(self, folder: Path) -> list[Path]:
        return [folder / self.name / f"part-{i:02}.parquet" for i in range(self.files)]


CLICKS = Shape("parquet", 10, 100_000, 13, 26, "float32", "int64", "snappy", 100_000)
WIDE = Shape("parquet-wide", 4, 100_000, 100, 0, "float32", "int32", "zstd", 100_000)
# Fewer, wider files with many row groups, as Spark or Polars would leave them.
MIXED = Shape("parquet-mixed", 3, 120_000, 90, 10, "float64", "int32", "zstd", 20_000)


def checksum(batch: dict[str, Any]) -> float:
    """Independent of the order of rows, but not of their columns or of the label beside them."""
    matrices = [np.abs(batch["dense"], dtype=np.float64)]
    if "sparse" in batch:
        matrices.append(batch["sparse"] % 101)
    sums = sum(matrix @ np.arange(1.0, matrix.shape[1] + 1) for matrix in matrices)
    return float(sums @ (batch["label"] + 1.0))


def prepare(shape: Shape, folder: Path) -> float:
    """Normal floats, and ids that take from ten to a million values."""
    random, total = np.random.default_rng(0), 0.0
    for path in shape.paths(folder):
        dense = random.standard_normal((shape.floats, shape.rows)).astype(shape.float_type)
        limits = 10 ** (1 + np.arange(shape.integers)[:, None] % 6)
        sparse = random.integers(0, limits, (shape.integers, shape.rows), shape.integer_type)
        label = random.integers(0, 2, shape.rows)
        total += checksum({"dense": dense.T.astype(np.float32), "sparse": sparse.T, "label": label})
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            table = pa.table([*dense, *sparse, label], [*shape.dense, *shape.sparse, "label"])
            pq.write_table(table, path, shape.row_group, compression=shape.compression)
    return total


def feedline(shape: Shape, folder: Path) -> Any:
    def batches() -> fl.Dataset:
        rows = fl.read_parquet(shape.paths(folder))
        matrices = rows.select("label", **shape.matrices)
        return matrices.shuffle(BUFFER).batch(BATCH)

    return lambda check: consume(batches(), check, "label", checksum)


def polars(shape: Shape, folder: Path) -> Any:
    import polars as pl

    def batches() -> Iterator[dict[str, Any]]:
        random = np.random.default_rng(0)
        for path in shape.paths(folder):
            frame = pl.read_parquet(path)
            arrays = {
                "label": frame["label"].to_numpy(),
                "dense": frame.select(shape.dense).cast(pl.Float32).to_numpy(order="c"),
            }
            if shape.integers:
                arrays["sparse"] = frame.select(shape.sparse).to_numpy(order="c")
            order = random.permutation(len(frame))
            for start in range(0, len(order), BATCH):
                rows = order[start : start + BATCH]
                yield {name: array.take(rows, axis=0) for name, array in arrays.items()}

    return lambda check: consume(batches(), check, "label", checksum)


def memory(results: dict[str, Result]) -> dict[str, bool]:
    return {"peak memory under 400 MB": results["Feedline"].peak_mb < 400}


PEER = "Polars and NumPy"
WORKLOADS = [
    Workload(
        shape.name,
        partial(prepare, shape),
        {"Feedline": partial(feedline, shape), PEER: partial(polars, shape)},
        {PEER: target},
        checks=memory,
    )
    for shape, target in [(CLICKS, 1.7), (WIDE, 1.5), (MIXED, 1.5)]
]
