"""Worker processes, for functions that hold the GIL. All nodes of a run share one pool."""

from __future__ import annotations

import gc
import hashlib
import os
import pickle
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from feedline.config import MIB
from feedline.data.block import Block
from feedline.data.columns import Array
from feedline.engine.executor import Executor
from feedline.engine.run import Run
from feedline.ops.call import Call, Outcome
from feedline.ops.dispatch import Work
from feedline.ops.shared_memory import Message, Slots, receive, send

_MOST_FUNCTIONS = 32  # that one worker keeps
# loky replaces a worker that grows by 300 MB. Importing PyTorch or loading a model takes as much,
# and would do so again in every new worker.
_NO_MEMORY_LIMIT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


class ProcessPool(Executor):
    """Its one thread waits to shut the processes down, so that `close` only has to signal."""

    def __init__(self, count: int) -> None:
        import loky  # It needs no `__main__` guard, and notices a dead worker.

        super().__init__(1, "feedline-processes")
        self._slots = Slots(count)
        self._free_slots: SimpleQueue[int] = SimpleQueue()
        for slot in range(count):
            self._free_slots.put(slot)
        self._processes = loky.ProcessPoolExecutor(
            count, initializer=_start_worker, initargs=(self._slots,), env=_NO_MEMORY_LIMIT
        )
        self._signals: SimpleQueue[None] = SimpleQueue()
        waiting = threading.Event()
        self.submit(self._shut_down_when_closed, waiting)
        waiting.wait()

    def _shut_down_when_closed(self, waiting: threading.Event) -> None:
        waiting.set()
        self._signals.get()
        self._processes.shutdown(kill_workers=True)

    def close(self) -> None:
        super().close()
        self._signals.put(None)

    def call(self, function: _Pickled, call: Call, piece: Block) -> Outcome:
        """A function may hold a large model, so it is sent only when a worker lacks it."""
        slot = self._free_slots.get()  # It holds first the rows, and then the results.
        try:
            request = send((call, piece.compact()), self._slots[slot])
            ask = partial(self._processes.submit, _call_in_worker, function.key, slot, request)
            answer = ask().result() or ask(function.content).result()
            outcome: Outcome = receive(answer, self._slots[slot])
        except BrokenExecutor as error:
            self.close()
            return Outcome((), 0, RuntimeError(f"a worker process died: {error}"))
        except RuntimeError:
            if not self.closed:
                raise
            return Outcome((), 0, RuntimeError("the worker processes have been shut down"))
        finally:
            self._free_slots.put(slot)
        return outcome


class _Pickled:
    """A function as it was when a run first used it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        import cloudpickle

        self._fn = fn  # No other function can have its `id` meanwhile.
        self.content: bytes = cloudpickle.dumps(fn)
        self.key = id(fn), hashlib.blake2b(self.content).digest()

    def close(self) -> None:
        pass


def process_workers(run: Run, call: Call, count: int) -> AbstractContextManager[Work]:
    """The backend whose processes end with the run."""
    return _work(
        run, call, lambda: run.shared.single((ProcessPool, count), lambda: ProcessPool(count))
    )


class LastingWorkers:
    """The backend whose processes serve one epoch after another, until nothing refers to it.

    It has `count` of them, or for None as many as a step asks for.
    """

    def __init__(self, count: int | None) -> None:
        self._count, self._lock = count, threading.Lock()
        self._pools: dict[tuple[int, int], ProcessPool] = {}

    def __call__(self, run: Run, call: Call, count: int) -> AbstractContextManager[Work]:
        return _work(run, call, partial(self._pool, self._count or count))

    def _pool(self, count: int) -> ProcessPool:
        key = os.getpid(), count  # A forked child needs its own.
        with self._lock:
            pool = self._pools.get(key)
            if pool is None or pool.closed:
                pool = self._pools[key] = ProcessPool(count)
                weakref.finalize(self, pool.close)
            return pool

    def __reduce__(self) -> tuple[Any, ...]:
        return lasting_workers, (self._count,)


_lasting: weakref.WeakValueDictionary[int | None, LastingWorkers] = weakref.WeakValueDictionary()


def lasting_workers(count: int | None = None) -> LastingWorkers:
    return _lasting.setdefault(count, LastingWorkers(count))


def _work(run: Run, call: Call, pool: Callable[[], ProcessPool]) -> AbstractContextManager[Work]:
    import multiprocessing

    if multiprocessing.current_process().daemon:  # as in a DataLoader, which may have no children
        return nullcontext(call)
    function = run.shared.single((_Pickled, id(call.fn)), lambda: _Pickled(call.fn))
    # The function travels apart from the call, in which `id` holds its place.
    return nullcontext(partial(pool().call, function, replace(call, fn=id)))


# In a worker: by a function's `id` in the parent, the digest of its pickle and the function.
_functions: dict[int, tuple[bytes, Callable[..., Any]]] = {}
_slots: Array


def _start_worker(slots: Array) -> None:
    global _slots
    _slots = slots
    np.empty(30 * MIB, np.uint8)  # As in `Run.start`, this makes glibc keep freed memory.


def _call_in_worker(
    key: tuple[int, bytes], slot: int, request: Message, content: bytes | None = None
) -> Message | None:
    """None asks for the function's `content`."""
    identity, digest = key
    if identity not in _functions or _functions[identity][0] != digest:
        if content is None:
            return None
        if len(_functions) >= _MOST_FUNCTIONS:
            del _functions[next(iter(_functions))]
        _functions[identity] = digest, pickle.loads(content)
        # Unless psutil is installed, loky collects garbage every second. Freezing spares it the
        # objects of the libraries that the function has imported.
        gc.unfreeze()
        gc.collect()
        gc.freeze()
    call, piece = receive(request, _slots[slot])
    outcome = replace(call, fn=_functions[identity][1])(piece)
    return send(with_traceback_note(outcome), _slots[slot])


def with_traceback_note(outcome: Outcome) -> Outcome:
    """Makes an error fit to be sent back: with its traceback as a note, and able to unpickle."""
    if (error := outcome.error) is None:
        return outcome
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        import cloudpickle

        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"Traceback in the worker process:\n{frames.rstrip()}")
    return outcome._replace(error=error)
