"""Replacing 16 rows of an [N, 8] variable of strings, step after step."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import feedline as fl
from benchmarks.harness import Result, Round, Workload

SMALL, LARGE, WIDTH, ROWS_PER_STEP = 10_000, 1_000_000, 8, 16
STEPS, STEPS_FOR_MEMORY = 5_000, 1_000_000
PEER, AT_SMALL = "tf.Variable", "Feedline, 10k rows"


def updates() -> list[np.ndarray]:
    """Sets of 3 to 40 letters a string, so a cell's content keeps growing and shrinking."""
    rng = np.random.default_rng(0)
    words = np.array([chr(ord("a") + n % 26) * n for n in range(3, 41)], np.dtypes.StringDType())
    return list(words[rng.integers(len(words), size=(97, ROWS_PER_STEP, WIDTH))])


def indices(rows: int, seed: int) -> np.ndarray:
    """Each round has its own, so the processor's cache never holds the rows of the next."""
    return np.random.default_rng(seed).integers(rows, size=(STEPS, ROWS_PER_STEP, 1))


def checksum(cells: Any) -> float:
    """Of the first rows, which stand for all."""
    return float(sum(place * len(cell) for place, cell in enumerate(np.ravel(cells[:SMALL]))))


def prepare(folder: Path) -> None:
    """The contenders check themselves, as they differ in size."""


def expected(rows: int) -> float:
    cells = [["empty"] * WIDTH for _ in range(SMALL)]
    for targets, values in zip(indices(rows, 0)[..., 0].tolist(), cycle(updates())):
        for row, value in zip(targets, values.tolist()):
            if row < SMALL:
                cells[row] = value
    return checksum(cells)


def rounds(variable: Any, convert: Callable[[np.ndarray], Any]) -> Callable[[bool], Round]:
    """Both libraries get indices and updates in their own types, made before the clock starts."""
    values, seeds, rows = list(map(convert, updates())), count(), variable.shape[0]

    def run(check: bool) -> Round:
        steps = list(zip(map(convert, indices(rows, next(seeds))), cycle(values)))
        began = time.perf_counter()
        for step in steps:
            variable.scatter_nd_update(*step)
        seconds = time.perf_counter() - began
        if check and checksum(np.asarray(variable[:SMALL])) != expected(rows):
            raise AssertionError(f"{type(variable).__name__} holds the wrong strings")
        return Round(STEPS, seconds=seconds)

    return run


def filled(rows: int) -> fl.Variable:
    return fl.Variable(np.broadcast_to(np.array("empty", np.dtypes.StringDType()), (rows, WIDTH)))


def feedline(rows: int, folder: Path) -> Any:
    return rounds(filled(rows), np.asarray)


def tensorflow(rows: int, folder: Path) -> Any:
    import tensorflow as tf

    variable = tf.Variable(tf.fill([rows, WIDTH], "empty"))
    return rounds(variable, lambda array: tf.constant(array.tolist()))


def endurance(folder: Path) -> Any:
    """The checking round makes the million updates, and later rounds report what it found."""
    variable, notes = filled(SMALL), {}
    run = rounds(variable, np.asarray)

    def measured(check: bool) -> Round:
        outcome = run(check)
        if check:
            steps, sizes = zip(cycle(indices(SMALL, 0)), cycle(updates())), []
            for _ in range(10):
                for step in islice(steps, STEPS_FOR_MEMORY // 10):
                    variable.scatter_nd_update(*step)
                sizes.append(psutil.Process().memory_info().rss / 1e6)
            notes["growth"] = max(sizes) - sizes[0]
        outcome.notes = notes
        return outcome

    return measured


def across_sizes(results: dict[str, Result]) -> dict[str, bool]:
    slower = results[AT_SMALL].rate / results["Feedline"].rate
    return {f"a step at 1M rows takes {slower:.2f}× one at 10k; at most 2×": slower <= 2}


def flat_memory(results: dict[str, Result]) -> dict[str, bool]:
    growth = results["Feedline"].notes["growth"]
    return {f"memory grows {growth:.1f} MB from update 100k to 1M; under 2 MB": growth < 2}


WORKLOADS = [
    Workload(
        "scatter-10k",
        prepare,
        {"Feedline": endurance, PEER: partial(tensorflow, SMALL)},
        {PEER: 4},
        "steps",
        flat_memory,
    ),
    Workload(
        "scatter-1m",
        prepare,
        {
            "Feedline": partial(feedline, LARGE),
            AT_SMALL: partial(feedline, SMALL),
            PEER: partial(tensorflow, LARGE),
        },
        {PEER: 4},
        "steps",
        across_sizes,
    ),
]
