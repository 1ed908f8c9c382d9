"""Threads, and the ordered parallel map that every reader and operator uses.

The standard thread pool does not serve. It joins its threads at exit, which hangs if one waits in
a user's function, and Ctrl-C can leave its locks held. Here, closing only signals.
"""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from feedline.config import Options, adopt, current_options
from feedline.engine.budget import Budget, Reservation, current_budget, task_budget

Item = TypeVar("Item")
Result = TypeVar("Result")
Bytes = TypeVar("Bytes", bytes, memoryview)

GRACE = 1.0  # seconds that threads get to finish their tasks, where anyone waits for them
_END: Any = object()


class Closed(BaseException):
    """Unwinds a background thread whose run has been closed."""


class Task(Generic[Result]):
    def __init__(self, work: Callable[[], Result], budget: Budget | None = None) -> None:
        self._budget = budget
        self._work: Callable[[], Result] | None = work
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self) -> None:
        work, self._work = self._work, None
        token = task_budget.set(self._budget)
        try:
            if work is None:
                raise Closed
            self._value = work()
        except BaseException as error:
            self._error = error
        finally:
            task_budget.reset(token)
            self._pending.release()
            del self  # An error's traceback holds this frame, and must not form a cycle.

    def cancel(self) -> None:
        self._work = None

    def result(self) -> Result:
        with self._pending:
            if self._error is None:
                return self._value
        try:
            raise self._error
        finally:
            del self


class Executor:
    """Up to `threads` threads, started as they are needed. `options` hold on them."""

    def __init__(self, threads: int, name: str, options: Options | None = None) -> None:
        self._size, self._name, self._options = threads, name, options or current_options()
        self._queue: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished: list[None] = []  # a counter that needs no lock
        self._numbers = itertools.count()  # of threads; no two callers draw the same one
        self.closed = False
        _executors.add(weakref.ref(self, _executors.discard))

    def submit(self, work: Callable[..., Result], *arguments: Any) -> Task[Result]:
        return self.start(Task(partial(work, *arguments)))

    def start(self, task: Task[Result]) -> Task[Result]:
        self._unfinished.append(None)
        self._queue.put(task)
        if self.closed:  # The threads may have left before the task came.
            raise Closed
        all_busy = len(self._threads) < len(self._unfinished)
        if all_busy and (number := next(self._numbers)) < self._size:
            name = f"{self._name}_{number}"
            thread = threading.Thread(target=self._serve, name=name, daemon=True)
            self._threads.append(thread)
            thread.start()
        return task

    def _serve(self) -> None:
        adopt(self._options)
        while task := self._queue.get():
            if self.closed:
                task.cancel()
            task.run()
            self._unfinished.pop()
            del task
        self._queue.put(None)

    def close(self) -> None:
        """Cancels the waiting tasks and tells the threads to leave. Safe in a finaliser."""
        self.closed = True
        self._queue.put(None)

    def join(self, deadline: float) -> None:
        for thread in list(self._threads):
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def stop(executors: Iterable[Executor | None], wait: bool) -> None:
    """Closes executors. With `wait`, it gives them a moment, but leaves a thread that is stuck."""
    live, deadline = list(filter(None, executors)), time.monotonic() + GRACE
    for executor in live:
        executor.close()
    if wait:
        for executor in live:
            executor.join(deadline)


_executors: set[weakref.ref[Executor]] = set()
# A thread that returns from native code while Python shuts down can abort the process.
atexit.register(lambda: stop([ref() for ref in list(_executors)], wait=True))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executors.clear)


class OrderedMap(Generic[Item, Result]):
    """`map(fn, items)` with up to `ahead` calls in flight. An error comes in its turn.

    Args:
        executor: Runs the calls, which must not wait for its other tasks.
        fn: The function.
        items: By default the consumer's thread draws them, so they may wait on the executor.
        ahead: The most results in flight or waiting. It can be changed at any time.
        budget: If given, it also limits them by their bytes, but always allows one.
        size_of: The bytes of a result, for the budget.
        guess: The bytes to expect of a result until one has been seen.
        background: Starts at once, and draws the items on the executor too, one at a time. A
            thread then reads a chunk, and parses it while it is still in that core's cache.
        ramp: Starts with one call in flight and adds one for each result, so that the first
            result does not wait for later items.
        trivial: Tells the items that are not worth the trip to another thread.
    """

    def __init__(
        self,
        executor: Executor,
        fn: Callable[[Item], Result],
        items: Iterable[Item],
        ahead: int,
        *,
        budget: Budget | None = None,
        size_of: Callable[[Result], int] = lambda _: 0,
        guess: int = 0,
        background: bool = False,
        ramp: bool = False,
        trivial: Callable[[Item], bool] = lambda _: False,
    ) -> None:
        self._executor, self._fn, self._items, self.ahead = executor, fn, iter(items), ahead
        self._budget, self._size_of, self._expected = budget, size_of, guess
        self._background, self._trivial = background, trivial
        self._allowed = 1 if ramp else float("inf")
        self._tasks: deque[tuple[Task[Any], Reservation | None]] = deque()
        self._drawing = threading.Lock()  # It stays held once the items have ended or failed.
        if background:
            self.request()

    def __iter__(self) -> Iterator[Result]:
        try:
            while True:
                while self.request():
                    pass
                result = self._tasks[0][0].result()
                self._tasks.popleft()
                if result is _END:
                    return
                self._allowed += 1
                if self._background:
                    self.request()
                yield result
        finally:
            self.close()

    def close(self) -> None:
        self.ahead = 0
        for task, _ in self._tasks.copy():  # A thread may be adding one.
            task.cancel()
        self._tasks.clear()

    def request(self) -> bool:
        """Starts on the next item if there is room. Returns whether to ask again at once."""
        waiting, budget = len(self._tasks), self._budget
        if waiting >= min(self.ahead, self._allowed):
            return False
        if waiting and budget and not budget.allows((waiting + 1) * self._expected):
            return False
        if not self._drawing.acquire(blocking=False):
            return False
        reservation = budget.reserve(self._expected) if budget else None
        if self._background:
            task, now = Task(partial(self._draw_and_call, reservation), budget), False
        else:
            task, now = self._draw(reservation)
        self._tasks.append((task, reservation))
        if now:
            task.run()
        else:
            self._executor.start(task)
        return not (now or self._background)

    def _draw(self, reservation: Reservation | None) -> tuple[Task[Any], bool]:
        """The task for the next item, and whether to run it on this thread."""
        try:
            item = next(self._items, _END)
        except Exception as error:
            return Task(partial(_raise, error)), True
        if item is _END:
            return Task(lambda: _END), True
        self._drawing.release()
        return Task(partial(self._call, item, reservation), self._budget), self._trivial(item)

    def _draw_and_call(self, reservation: Reservation | None) -> Any:
        if (item := next(self._items, _END)) is _END:
            return _END
        self._drawing.release()
        self.request()
        return self._call(item, reservation)

    def _call(self, item: Item, reservation: Reservation | None) -> Result:
        result = self._fn(item)
        if reservation:
            self._expected = reservation.resize(self._size_of(result))
        return result


def download_all(
    download: Callable[[range], Bytes], spans: Sequence[range], at_once: int
) -> Iterator[Bytes]:
    """`map(download, spans)` for ranges of a remote file, within the current budget.

    Requests wait on the network and not on a core, so they get threads of their own.
    """
    budget, guess = current_budget(), max(map(len, spans))
    with Executor(at_once, "feedline-fetch") as threads:
        yield from OrderedMap(
            threads, download, spans, at_once, budget=budget, size_of=len, guess=guess
        )


def _raise(error: Exception) -> None:
    raise error
