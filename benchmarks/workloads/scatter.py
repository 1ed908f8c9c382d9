"""Replacing 16 rows of an [N, 8] variable of strings, step after step."""

import time
from collections.abc import Callable
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Round, Workload

ROWS, WIDTH, ROWS_PER_STEP, STEPS = 10_000, 8, 16, 5_000
PEER = "tf.Variable"


def updates() -> list[np.ndarray]:
    """Sets of 3 to 40 letters a string, so a cell's content keeps growing and shrinking."""
    rng = np.random.default_rng(0)
    words = np.array([chr(ord("a") + n % 26) * n for n in range(3, 41)], np.dtypes.StringDType())
    return list(words[rng.integers(len(words), size=(97, ROWS_PER_STEP, WIDTH))])


def indices(seed: int) -> np.ndarray:
    """Each round has its own, so the processor's cache never holds the rows of the next."""
    return np.random.default_rng(seed).integers(ROWS, size=(STEPS, ROWS_PER_STEP, 1))


def checksum(cells: Any) -> float:
    return float(sum(place * len(cell) for place, cell in enumerate(np.ravel(cells))))


def prepare(_: Path) -> float:
    cells = [["empty"] * WIDTH for _ in range(ROWS)]
    for targets, values in zip(indices(0)[..., 0].tolist(), cycle(updates())):
        for row, value in zip(targets, values.tolist()):
            cells[row] = value
    return checksum(cells)


def rounds(variable: Any, convert: Callable[[np.ndarray], Any]) -> Callable[[bool], Round]:
    """Both libraries get indices and updates in their own types, made before the clock starts."""
    values, seeds = list(map(convert, updates())), count()

    def run(check: bool) -> Round:
        steps = list(zip(map(convert, indices(next(seeds))), cycle(values)))
        began = time.perf_counter()
        for step in steps:
            variable.scatter_nd_update(*step)
        seconds = time.perf_counter() - began
        return Round(STEPS, checksum(np.asarray(variable[:])) if check else None, seconds)

    return run


def feedline(_: Path) -> Any:
    return rounds(fl.Variable(np.full((ROWS, WIDTH), "empty", np.dtypes.StringDType())), np.asarray)


def tensorflow(_: Path) -> Any:
    import tensorflow as tf

    variable = tf.Variable(tf.fill([ROWS, WIDTH], "empty"))
    return rounds(variable, lambda array: tf.constant(array.tolist()))


WORKLOADS = [
    Workload("scatter", prepare, {"Feedline": feedline, PEER: tensorflow}, {PEER: 8}, "steps")
]
