"""Import time, and memory as the data grows."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import feedline as fl
from benchmarks.harness import Result, Round, Workload, consume
from benchmarks.tables import (
    BUFFER,
    CYCLE,
    SCHEMA,
    checksum,
    csv_files,
    prepare_csv,
    prepare_records,
    record_files,
)
from benchmarks.workloads.csv import rows
from benchmarks.workloads.order import large_file, prepare_large


def importing(module: str, folder: Path) -> Any:
    program = (
        f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    )

    def run(check: bool) -> Round:
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
        return Round(1, None, float(done.stdout))

    return run


def prepare_sizes(kind: str, folder: Path) -> None:
    if kind == "tfrecord":
        prepare_records(None, folder), prepare_large(folder)
        return
    prepare_csv(folder)
    if not (folder / "large.csv").exists():
        fl.read_csv(csv_files(folder), dtype="float32").repeat(10).write_csv(folder / "large.csv")


def reading(kind: str, copies: int | None, folder: Path) -> Any:
    """The usual files, listed `copies` times; without a number, one file ten times their size."""
    usual, large = (
        (csv_files(folder), folder / "large.csv")
        if kind == "csv"
        else (record_files(folder, None), large_file(folder))
    )
    files = usual * copies if copies else [str(large)]
    dataset = rows(files) if kind == "csv" else fl.read_tfrecord(files, SCHEMA, cycle_length=CYCLE)
    return lambda check: consume(dataset.shuffle(BUFFER).batch(1024), False, "y", checksum)


def flat(results: dict[str, Result]) -> dict[str, bool]:
    usual, *larger = (result.peak_mb for result in results.values())
    return {
        "ten times the rows take at most 15% more memory": max(larger) <= min(1.15 * usual, 400)
    }


def growth(kind: str) -> Workload:
    sizes = {"Feedline": 1, "10× the rows, 200 files": 10, "10× the rows, one file": None}
    contenders = {name: partial(reading, kind, copies) for name, copies in sizes.items()}
    return Workload(
        f"memory-{kind}", partial(prepare_sizes, kind), contenders, {}, checks=flat, rounds=1
    )


WORKLOADS = [
    growth("csv"),
    growth("tfrecord"),
    Workload(
        "import",
        lambda _: None,
        {
            "Feedline": partial(importing, "feedline"),
            "TensorFlow": partial(importing, "tensorflow"),
        },
        {"TensorFlow": 10},
        "imports",
    ),
]
