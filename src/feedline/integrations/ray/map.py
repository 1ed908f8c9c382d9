"""Ray workers for `map`. They only make calls; order and positions stay with the caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray

from feedline.data.block import Block
from feedline.data.structure import map_leaves
from feedline.engine.run import Run
from feedline.integrations.ray.tasks import RETRIES, worker_died
from feedline.ops.call import Call, Outcome
from feedline.ops.dispatch import Work
from feedline.ops.processes import with_traceback_note


@contextmanager
def ray_workers(run: Run, call: Call, workers: int) -> Iterator[Work]:
    """Tasks and not actors, so that asking for more workers than the cluster has cannot hang."""
    stored, lock, running, closed = ray.put(call), threading.Lock(), set[Any](), False

    def work(piece: Block) -> Outcome:
        compact = piece.compact()
        with lock:
            if closed:
                return Outcome((), 0, RuntimeError("the iterator is closed"))
            running.add(task := _task.remote([stored], compact))  # In a list, it stays a reference.
        try:
            outcome: Outcome = ray.get(task)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError) as error:
            return Outcome((), 0, worker_died(error))
        finally:
            with lock:
                running.discard(task)
        # Arrays come out of Ray's object store read-only.
        return outcome._replace(data=map_leaves(lambda column: column.copy(), outcome.data))

    try:
        yield work
    finally:
        with lock:
            closed = True
            for task in running:
                ray.cancel(task, force=True)  # A plain cancel is lost if a task is just starting.


@lru_cache(maxsize=4)
def _fetched(stored: Any) -> Call:
    """A worker unpickles a function once, however large the model that it holds."""
    call: Call = ray.get(stored)
    return call


def _call(stored: list[Any], piece: Block) -> Outcome:
    return with_traceback_note(_fetched(stored[0])(piece))


_task = ray.remote(max_retries=RETRIES, scheduling_strategy="SPREAD")(_call)
