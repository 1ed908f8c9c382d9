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
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.offline import OFFLINE

ROUNDS = 5
# The reading workloads with batches of 1,024 and up.
SERIAL_SHARE = {"csv", "parquet", "click-log", "tfrecord", "tfrecord-gzip", "tfrecord-wide"}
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


class ContenderFailed(Exception):
    """A contender raised, died, hung or gave the wrong rows."""


def _serve(contender: Contender, folder: Path, pipe: Connection) -> None:
    try:
        run = contender(folder)
        while (check := pipe.recv()) is not None:
            began, cpu, own_cpu = time.perf_counter(), time.process_time(), time.thread_time()
            outcome = run(check)
            outcome.seconds = outcome.seconds or time.perf_counter() - began
            outcome.cpu = time.process_time() - cpu, time.thread_time() - own_cpu
            pipe.send((outcome, _peak_mb()))
    except Exception:
        pipe.send(traceback.format_exc())


def _answer(name: str, pipe: Connection, timeout: float) -> tuple[Round, float]:
    """A contender's next round, and its peak memory so far."""
    if not pipe.poll(timeout):
        raise ContenderFailed(f"{name} gave no answer in {timeout:g} s")
    try:
        answer = pipe.recv()
    except (EOFError, ConnectionError):
        raise ContenderFailed(f"the process of {name} died") from None
    if isinstance(answer, str):
        raise ContenderFailed(f"{name} raised:\n{answer}")
    return answer


def _stop(running: list[tuple[Any, Connection]]) -> None:
    for _, pipe in running:
        with suppress(OSError):
            pipe.send(None)
    for process, _ in running:
        process.join(5)
        process.kill()


def _serial_share(process: Any, pipe: Connection, timeout: float) -> float | None:
    """The share of the CPU time that more cores cannot divide, or None if py-spy cannot attach.

    That is all of the consumer's thread, and the time for which other threads hold the GIL.
    """
    if not (spy := Path(sys.executable).with_name("py-spy")).exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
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
            try:
                while total < 3:
                    pipe.send(False)
                    cpu, own_cpu = _answer("Feedline", pipe, timeout)[0].cpu
                    total, consumer = total + cpu, consumer + own_cpu
            finally:
                sampler.send_signal(signal.SIGINT)
                sampler.communicate()
        if not samples.exists():
            return None
        stacks = [line.rpartition(" ") for line in samples.read_text().splitlines()]
    held = sum(int(count) for stack, _, count in stacks if "MainThread" not in stack)
    return (consumer + held / _SAMPLING) / total


def measure(workload: Workload, folder: Path, rounds: int, timeout: float) -> dict[str, Result]:
    """With no rounds, it only checks the contenders' rows, and gives no results."""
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
            checksum = _answer(name, pipe, timeout)[0].checksum
            if expected is not None and not math.isclose(checksum, expected, rel_tol=1e-9):
                raise ContenderFailed(f"{name} gave the checksum {checksum}, not {expected}")
        if not rounds:
            return {}
        for _ in range(workload.rounds or rounds):
            for name, (_, pipe) in running.items():
                pipe.send(False)
                outcome, peak = _answer(name, pipe, timeout)
                rates = results[name].rates if name in results else []
                rate = outcome.rows / outcome.seconds
                results[name] = Result([*rates, rate], peak, outcome.notes)
        if workload.name in SERIAL_SHARE:
            results["Feedline"].serial_share = _serial_share(*running["Feedline"], timeout)
    finally:
        _stop(list(running.values()))
    return results
