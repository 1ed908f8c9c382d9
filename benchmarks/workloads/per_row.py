"""A Python function on each row, beside Python's own `map`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Workload, consume

ROWS, BATCH = 200_000, 32
PYTHON = "Python's map"


def _sum(batch: Any) -> float:
    x, y = (np.asarray(part, np.float64).reshape(len(part), -1) for part in batch)
    return float(np.abs(x).sum(1) @ (np.abs(y).sum(1) + 1))


def _floats() -> tuple[np.ndarray, np.ndarray]:
    values = np.random.default_rng(0).standard_normal((ROWS, 9), np.float32)
    return values[:, :8].copy(), values[:, 8].copy()


def standardize(x: Any, y: Any) -> Any:
    return (x - 1) / 2, y


def _python_batches(data: Any) -> Iterator[Any]:
    rows = map(standardize, *data)
    while batch := list(islice(rows, BATCH)):
        yield tuple(map(np.array, zip(*batch)))


def prepare(_: Path) -> float:
    return sum(map(_sum, _python_batches(_floats())))


def feedline(_: Path) -> Any:
    dataset = fl.from_tensor_slices(_floats()).map(standardize).batch(BATCH)
    return lambda check: consume(dataset, check, 1, _sum)


def python(_: Path) -> Any:
    data = _floats()
    return lambda check: consume(_python_batches(data), check, 1, _sum)


WORKLOADS = [Workload("map", prepare, {"Feedline": feedline, PYTHON: python}, {PYTHON: 1.1})]
