"""Runs a workload's contenders in alternating rounds, each in a process of its own."""

import math
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.offline import OFFLINE

ROUNDS = 5
# The reading workloads with batches of 1,024 and up.
SERIAL_SHARE = {"csv-1024", "parquet", "click-log", "read-1024", "read-gzip-1024", "read-wide"}
_SAMPLING = 500  # times a second


@dataclass
class Round:
    rows: int
    checksum: float | None = None  # of the first, untimed round
    seconds: float | None = None  # if only part of the round counts
    notes: dict[str, float] = field(default_factory=dict)
    cpu: tuple[float, float] = (0, 0)  # seconds of the process, and of the consumer's thread


# Called once with the data folder, to set up. Its result runs a round, with a checksum if asked.
# It must pickle: a module-level function, or a functools.partial of one.
Contender = Callable[[Path], Callable[[bool], Round]]


@dataclass
class Workload:
    name: str
    prepare: Callable[[Path], float | None]  # makes the data if absent; gives the right checksum
    contenders: dict[str, Contender]  # "Feedline" first
    targets: dict[str, float]  # the least ratio to each peer
    unit: str = "rows"
    # Further targets: from the contenders' results to {description with the figure: met}.
    checks: Callable[[dict[str, "Result"]], dict[str, bool]] | None = None
    rounds: int | None = None  # a fixed number, in place of the usual one


@dataclass
class Result:
    rates: list[float]
    peak_mb: float
    notes: dict[str, float]
    serial_share: float | None = None

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def consume(
    batches: Iterable[Any], check: bool, field: Any, checksum: Callable[[Any], float]
) -> Round:
    """The consumer of every reading workload: a Python loop that counts rows."""
    rows, total = 0, 0.0
    for batch in batches:
        rows += len(batch[field])
        if check:
            total += checksum(batch)
    return Round(rows, total)


def _peak_mb() -> float:
    status = Path("/proc/self/status")  # ru_maxrss would include the parent's peak.
    if not status.exists():
        return float(psutil.Process().memory_info().rss) / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _serve(contender: Contender, folder: Path, pipe: Connection) -> None:
    run = contender(folder)
    while (check := pipe.recv()) is not None:
        began, cpu, own_cpu = time.perf_counter(), time.process_time(), time.thread_time()
        outcome = run(check)
        outcome.seconds = outcome.seconds or time.perf_counter() - began
        outcome.cpu = time.process_time() - cpu, time.thread_time() - own_cpu
        pipe.send((outcome, _peak_mb()))


def _serial_share(process: Any, pipe: Connection) -> float | None:
    """The share of the CPU time that more cores cannot divide, or None if py-spy cannot attach.

    That is all of the consumer's thread, and the time for which other threads hold the GIL.
    """
    with tempfile.TemporaryDirectory() as folder:
        spy = Path(sys.executable).with_name("py-spy")
        flags = f"record --gil --threads --nonblocking --format raw --rate {_SAMPLING} --output"
        command = [
            spy,
            *flags.split(),
            (samples := Path(folder, "samples")),
            "--pid",
            str(process.pid),
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as sampler:
            sampler.stdout.readline()
            total = consumer = 0.0
            while total < 3:
                pipe.send(False)
                cpu, own_cpu = pipe.recv()[0].cpu
                total, consumer = total + cpu, consumer + own_cpu
            sampler.send_signal(signal.SIGINT)
            sampler.communicate()
        if not samples.exists():
            return None
        stacks = [line.rpartition(" ") for line in samples.read_text().splitlines()]
    held = sum(int(count) for stack, _, count in stacks if "MainThread" not in stack)
    return (consumer + held / _SAMPLING) / total


def measure(workload: Workload, folder: Path, rounds: int) -> dict[str, Result]:
    os.environ |= OFFLINE
    expected = workload.prepare(folder)
    context, running, results = multiprocessing.get_context("spawn"), {}, {}
    try:
        for name, contender in workload.contenders.items():
            pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(contender, folder, theirs))
            process.start()
            theirs.close()
            running[name] = process, pipe
            pipe.send(True)
        for name, (_, pipe) in running.items():  # They set up side by side, since that is untimed.
            checksum = pipe.recv()[0].checksum
            if expected is not None and not math.isclose(checksum, expected, rel_tol=1e-9):
                raise AssertionError(f"{workload.name}: {name} gave {checksum}, not {expected}")
        for _ in range(workload.rounds or rounds):
            for name, (_, pipe) in running.items():
                pipe.send(False)
                outcome, peak = pipe.recv()
                rates = results[name].rates if name in results else []
                rate = outcome.rows / outcome.seconds
                results[name] = Result([*rates, rate], peak, outcome.notes)
        if workload.name in SERIAL_SHARE:
            results["Feedline"].serial_share = _serial_share(*running["Feedline"])
    finally:
        for process, pipe in running.values():
            if process.is_alive():
                pipe.send(None)
                process.join(30)
                process.kill()
    return results
