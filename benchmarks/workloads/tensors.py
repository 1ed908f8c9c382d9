"""Small batches through `to_torch()`, beside `torch.from_numpy` in the loop over NumPy batches."""

from pathlib import Path
from typing import Any

import feedline as fl
from benchmarks import tables
from benchmarks.harness import Workload, consume

BATCH = 32
BY_HAND = "torch.from_numpy in the loop"


def table(folder: Path) -> fl.Dataset:
    rows = fl.read_csv(tables.csv_files(folder), cycle_length=tables.CYCLE)
    return rows.select(x=tables.FEATURES, y=["label"]).shuffle(tables.BUFFER).batch(BATCH)


def feedline(folder: Path) -> Any:
    tensors = table(folder).to_torch()
    return lambda check: consume(tensors, check, "y", tables.checksum)


def by_hand(folder: Path) -> Any:
    from torch import from_numpy

    batches = table(folder)

    def tensors() -> Any:
        return ({"x": from_numpy(batch["x"]), "y": from_numpy(batch["y"])} for batch in batches)

    return lambda check: consume(tensors(), check, "y", tables.checksum)


WORKLOADS = [
    Workload(
        "tensors", tables.prepare_csv, {"Feedline": feedline, BY_HAND: by_hand}, {BY_HAND: 1.1}
    )
]
