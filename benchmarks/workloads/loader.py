"""The loader: its speed on one rank, and the cost of starting, seeking and restoring."""

import json
import time
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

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

BATCH = 1024
COPIES = 20  # The 20 files, 20 times over, are 40M rows.
SOURCES = {
    "csv": lambda folder: rows(csv_files(folder)),
    "tfrecord": lambda folder: fl.read_tfrecord(
        record_files(folder, None), SCHEMA, cycle_length=CYCLE
    ),
    # Enough data for the default of 32 streams, where the two above have 8. The loader also
    # has the harder job here: `shuffle()`, beside the plain pipeline's `shuffle(10_000)`.
    "large": lambda folder: fl.read_tfrecord(
        record_files(folder, None) * 4, SCHEMA, cycle_length=CYCLE
    ),
}


def reading(kind: str, loaded: bool, folder: Path) -> Any:
    def run(check: bool) -> Round:
        buffer = None if loaded and kind == "large" else BUFFER
        batches = SOURCES[kind](folder).shuffle(buffer).batch(BATCH)
        return consume(
            fl.Loader(batches, remainder="keep") if loaded else batches, check, "y", checksum
        )

    return run


def prepare_unchecked(folder: Path) -> None:
    prepare_csv(folder)


def one_step(last: bool, folder: Path) -> Any:
    """From nothing to the first or the last batch of 40M rows."""

    def run(check: bool) -> Round:
        loader = fl.Loader(rows(csv_files(folder) * COPIES).shuffle().batch(BATCH))
        loader.seek(len(loader) - 1 if last else 0)
        assert len(next(iter(loader))["y"]) == BATCH
        return Round(1)

    return run


def restoring(step: int, _: Path) -> Any:
    """From the states of two ranks to the next batch of a filtered and packed run, on one rank."""

    def build(rank: int, world: int) -> fl.Loader:
        numbers = fl.range(50_000).shuffle().repeat().filter_batches(lambda n: n % 5 > 0)
        sequences = numbers.map_batches(lambda n: np.tile(n[:, None], 7))
        return fl.Loader(sequences.pack(8, split=True).batch(8), rank=rank, world_size=world)

    ranks = [build(rank, 2) for rank in range(2)]
    for loader in ranks:
        deque(islice(loader, step), 0)
    saved = json.dumps([loader.state_dict() for loader in ranks])

    def run(check: bool) -> Round:
        for _ in range(10):
            (loader := build(0, 1)).load_state_dict(json.loads(saved))
            next(iter(loader))
        return Round(10)

    return run


def prepare_many(folder: Path) -> None:
    if not (folder / "many").exists():
        fl.range(20_000_000).write_tfrecord(folder / "many" / "n", 10_000, names="n")


def many_ranks(folder: Path) -> Any:
    def run(check: bool) -> Round:
        began = time.perf_counter()
        numbers = fl.read_tfrecord(folder / "many" / "n", {"n": fl.FixedLen([], "int64")})
        loader = fl.Loader(
            numbers.shuffle().batch(32 * 1024), rank=1023, world_size=1024, streams=1024
        )
        next(iter(loader))
        seconds = time.perf_counter() - began
        return Round(1, None, seconds, {"bytes": len(json.dumps(loader.state_dict()))})

    return run


def start_and_state(results: dict[str, Result]) -> dict[str, bool]:
    seconds, size = 1 / results["Feedline"].rate, results["Feedline"].notes["bytes"]
    return {f"first batch in {seconds:.2f} s; state of {size / 1e3:.1f} KB, under 32": size < 32e3}


WORKLOADS = [
    *(
        Workload(
            f"loader-{kind}",
            prepare,
            {"Feedline": partial(reading, kind, True), "no loader": partial(reading, kind, False)},
            {"no loader": 0.8},
        )
        for kind, prepare in {
            "csv": prepare_csv,
            "tfrecord": partial(prepare_records, None),
            "large": lambda folder: 4 * prepare_records(None, folder),
        }.items()
    ),
    Workload(
        "loader-seek",
        prepare_unchecked,
        {"Feedline": partial(one_step, True), "the first step": partial(one_step, False)},
        {"the first step": 0.5},
        "starts",
    ),
    Workload(
        "loader-restore",
        lambda _: None,
        {"Feedline": partial(restoring, 100_000), "at step 100": partial(restoring, 100)},
        {"at step 100": 0.8},
        "restores",
    ),
    Workload("loader-ranks", prepare_many, {"Feedline": many_ranks}, {}, "starts", start_and_state),
]
