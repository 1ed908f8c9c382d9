"""Shuffled batches from arrays, beside NumPy's indexing by a permutation."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Round, Workload, consume

Arrays = tuple[np.ndarray, np.ndarray]
BATCH = 128
PASSES = 25  # One pass is too short to time.
NUMPY = "NumPy"


def digits() -> Arrays:
    random = np.random.default_rng(0)
    return random.integers(0, 256, (60_000, 28, 28), np.uint8), random.integers(0, 10, 60_000)


def checksum(batch: Arrays) -> float:
    x, y = batch
    return float(x.reshape(len(x), -1).sum(1, np.float64) @ (y + 1))


def prepare(_: Path) -> float:
    return checksum(digits())


def _rounds(epoch: Callable[[], Iterator[Any]]) -> Callable[[bool], Round]:
    def run(check: bool) -> Round:
        passes = [consume(epoch(), check, 1, checksum) for _ in range(1 if check else PASSES)]
        return Round(sum(one.rows for one in passes), passes[0].checksum)

    return run


def feedline(_: Path) -> Any:
    return _rounds(fl.from_tensor_slices(digits()).shuffle().batch(BATCH).iterator)


def numpy(_: Path) -> Any:
    (x, y), random = digits(), np.random.default_rng(0)

    def epoch() -> Iterator[Arrays]:
        order = random.permutation(len(x))
        for start in range(0, len(x), BATCH):
            rows = order[start : start + BATCH]
            yield x[rows], y[rows]

    return _rounds(epoch)


WORKLOADS = [Workload("in-memory", prepare, {"Feedline": feedline, NUMPY: numpy}, {NUMPY: 1.45})]
