"""Shuffled batches from a Hugging Face dataset, beside its own indexing by a list of rows."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import feedline as fl
from benchmarks.harness import Round, Workload, consume

ROWS, TOKENS, BATCH = 200_000, 64, 256
PEER = "datasets"


def table() -> pa.Table:
    random = np.random.default_rng(0)
    ids = random.integers(0, 50_000, ROWS * TOKENS, np.int32)
    return pa.table(
        {
            "input_ids": pa.ListArray.from_arrays(np.arange(ROWS + 1) * TOKENS, ids),
            "label": random.integers(0, 10, ROWS),
            "title": [f"document number {n}" for n in range(ROWS)],
        }
    )


def checksum(batch: Any) -> float:
    ids, labels = np.asarray(batch["input_ids"], np.float64), np.asarray(batch["label"])
    return float(ids.sum(1) @ (labels + 1)) + sum(map(len, batch["title"]))


def _saved(folder: Path) -> Path:
    return folder / f"indexable-{ROWS}"


def prepare(folder: Path) -> float:
    import datasets

    rows = table()
    if not (_saved(folder) / "state.json").exists():
        datasets.Dataset(rows).save_to_disk(_saved(folder))
    return checksum(rows.to_pydict())


def _load(folder: Path) -> Any:
    """With the NumPy format, both contenders give arrays."""
    import datasets

    return datasets.load_from_disk(_saved(folder)).with_format("numpy")


def _rounds(epoch: Callable[[], Iterator[Any]]) -> Callable[[bool], Round]:
    return lambda check: consume(epoch(), check, "label", checksum)


def feedline(folder: Path) -> Any:
    return _rounds(fl.from_indexable(_load(folder)).shuffle().batch(BATCH).iterator)


def own_indexing(folder: Path) -> Any:
    data, random = _load(folder), np.random.default_rng(0)

    def epoch() -> Iterator[Any]:
        order = random.permutation(len(data))
        return (data[order[start : start + BATCH]] for start in range(0, len(data), BATCH))

    return _rounds(epoch)


WORKLOADS = [
    Workload("indexable", prepare, {"Feedline": feedline, PEER: own_indexing}, {PEER: 1 / 1.5})
]
