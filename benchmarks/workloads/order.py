"""Checkpoints, the global shuffle, and planning for many ranks."""

import json
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import psutil

import feedline as fl
from benchmarks.harness import Result, Round, Workload, consume
from benchmarks.tables import BUFFER, CYCLE, ROWS, SCHEMA, checksum, csv_files, prepare_csv, table
from benchmarks.workloads.csv import DEFAULTS, rows

COPIES, LARGE_BUFFER, BATCH = 20, 1_000_000, 1024  # The 20 files, 20 times over, are 40M rows.


def prepare_checkpoint(folder: Path) -> None:
    prepare_csv(folder)


def feedline_restore(folder: Path) -> Any:
    """From a state 38M rows into the epoch to the next batch, with the dataset built anew."""

    def build() -> fl.Dataset:
        return rows(csv_files(folder) * COPIES).shuffle(LARGE_BUFFER).batch(BATCH)

    with build().iterator() as iterator:
        for _ in range(38_000_000 // BATCH):
            next(iterator)
        saved, following = json.dumps(iterator.state_dict()), next(iterator)

    def run(check: bool) -> Round:
        began = time.perf_counter()
        with build().iterator() as restored:
            restored.load_state_dict(json.loads(saved))
            assert checksum(next(restored)) == checksum(following)
            return Round(1, None, time.perf_counter() - began, {"bytes": len(saved)})

    return run


def tf_restore(folder: Path) -> Any:
    """Its state is its buffer wherever it stands, so it is saved as soon as that is full."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = (
        tf.data.Dataset.from_tensor_slices(csv_files(folder) * COPIES)
        .interleave(lambda file: tf.data.TextLineDataset(file).skip(1), CYCLE)
        .shuffle(LARGE_BUFFER)
        .batch(BATCH)
        .map(lambda lines: tf.stack(tf.io.decode_csv(lines, DEFAULTS), 1))
        .with_options(options)
    )
    shutil.rmtree(out := folder / "tf-checkpoint", ignore_errors=True)
    next(iterator := iter(dataset))
    path = tf.train.Checkpoint(iterator=iterator).write(str(out / "state"))
    following, size = next(iterator).numpy(), sum(file.stat().st_size for file in out.iterdir())
    del iterator

    def run(check: bool) -> Round:
        began = time.perf_counter()
        tf.train.Checkpoint(iterator=(restored := iter(dataset))).read(path)
        assert (next(restored).numpy() == following).all()
        return Round(1, None, time.perf_counter() - began, {"bytes": size})

    return run


def state_size(results: dict[str, Result]) -> dict[str, bool]:
    ours, theirs = (result.notes["bytes"] for result in results.values())
    return {f"state of {ours / 1e3:.1f} KB against {theirs / 1e6:.0f} MB; under 16 KB": ours < 16e3}


def large_file(folder: Path) -> Path:
    return folder / "large.tfrecord"


def prepare_large(folder: Path) -> float:
    """The table ten times over, in one file of 1.5 GB."""
    if not large_file(folder).exists():
        fl.from_tensor_slices(table()).repeat(10).write_tfrecord(large_file(folder))
    return 10 * checksum(table())


def shuffle_large(buffer: int | None, folder: Path) -> Any:
    limit, idle = large_file(folder).stat().st_size // 10, psutil.Process().memory_info().rss

    def run(check: bool) -> Round:
        with fl.options(memory_limit=limit):
            dataset = fl.read_tfrecord(large_file(folder), SCHEMA).shuffle(buffer).batch(BATCH)
            outcome = consume(dataset, check, "y", checksum)
        assert outcome.rows == 10 * ROWS
        outcome.notes = {"limit": limit / 1e6, "idle": idle / 1e6}
        return outcome

    return run


def within_limit(results: dict[str, Result]) -> dict[str, bool]:
    ours = results["Feedline"]
    used, limit = ours.peak_mb - ours.notes["idle"], ours.notes["limit"]
    return {
        f"{used:.0f} MB above idle with a limit of {limit:.0f} MB; at most 1.5×": used
        <= 1.5 * limit
    }


def prepare_many(folder: Path) -> None:
    if not (folder / "many").exists():
        fl.range(20_000_000).write_tfrecord(folder / "many" / "n", 10_000, names="n")


def plan_for_ranks(world: int, folder: Path) -> Any:
    """From nothing to the last rank's first batch, over 10,000 files."""

    def run(check: bool) -> Round:
        began = time.perf_counter()
        numbers = fl.read_tfrecord(folder / "many" / "n", {"n": fl.FixedLen([], "int64")})
        with numbers.shuffle(BUFFER).distribute(world - 1, world).batch(32).iterator() as iterator:
            next(iterator)
            seconds = time.perf_counter() - began
            return Round(1, None, seconds, {"bytes": len(json.dumps(iterator.state_dict()))})

    return run


def planning(results: dict[str, Result]) -> dict[str, bool]:
    ours = results["Feedline"]
    seconds, size = 1 / ours.rate, ours.notes["bytes"]
    return {
        f"1,024 ranks: first batch in {seconds:.2f} s, state of {size / 1e3:.1f} KB": size < 16e3
    }


WORKLOADS = [
    Workload(
        "checkpoint",
        prepare_checkpoint,
        {"Feedline": feedline_restore, "tf.data": tf_restore},
        {"tf.data": 10},
        "restores",
        state_size,
    ),
    Workload(
        "global-shuffle",
        prepare_large,
        {
            "Feedline": partial(shuffle_large, None),
            "Feedline, buffered": partial(shuffle_large, BUFFER),
        },
        {"Feedline, buffered": 1 / 3},
        checks=within_limit,
    ),
    Workload(
        "ranks",
        prepare_many,
        {
            "Feedline": partial(plan_for_ranks, 1024),
            "Feedline, 8 ranks": partial(plan_for_ranks, 8),
        },
        {},
        "starts",
        planning,
    ),
]
