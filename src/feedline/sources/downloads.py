"""Scattered ranges of remote files: joined, requested many at a time, and ahead of their use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from feedline.config import KIB, MIB
from feedline.data.columns import Array, Index, offsets_of
from feedline.engine.budget import Reservation
from feedline.engine.executor import Task
from feedline.engine.run import Run
from feedline.storage.store import File

Item = TypeVar("Item")

REQUESTS = 64  # that a run has under way at once
ROW_GAP = 16 * KIB  # between two single rows, which is cheaper to fetch than another request
_SHORTEST_REQUEST, _LONGEST_REQUEST = 32 * KIB, 2 * MIB  # the bounds on cutting a long range
_FIRST_AHEAD, _MOST_AHEAD = 32 * MIB, 192 * MIB  # The most is more than a loader's window.


def request(run: Run, work: Callable[..., Item], *arguments: Any) -> Task[Item]:
    """Starts work that waits on the network and not on a core. It must not call this itself."""
    threads = run.shared.single("downloads", partial(run.own_threads, REQUESTS, "fetch"))
    return threads.start(Task(partial(work, *arguments), run.shared.budget))


class Download:
    """Bytes [start, stop) of each numbered file, end to end. It begins at once.

    Ranges that are at most `gap` bytes apart in a file share a request, wherever they are listed.
    """

    def __init__(
        self,
        run: Run,
        files: Sequence[File],
        numbers: Index,
        starts: Index,
        stops: Index,
        gap: int = 0,
    ) -> None:
        offsets = offsets_of(stops - starts)
        self._data = np.empty(offsets[-1], np.uint8)
        order = np.lexsort((starts, numbers))
        order = order[stops[order] > starts[order]]
        # An answer is held twice on its way here. All under way may take a quarter of the budget.
        longest = run.shared.budget.limit // (8 * REQUESTS)
        longest = min(max(longest, _SHORTEST_REQUEST), _LONGEST_REQUEST)
        joined: list[_Request] = []
        columns = (column[order].tolist() for column in (numbers, starts, stops, offsets))
        for number, first, end, offset in zip(*columns):
            for start in range(first, end, longest):
                stop = min(start + longest, end)
                last = joined[-1] if joined and joined[-1].file is files[number] else None
                if not (last and last.start <= start <= last.stop + gap) or (
                    stop - last.start > longest
                ):
                    joined.append(last := _Request(files[number], start))
                last.stop = max(last.stop, stop)
                last.parts.append((start - last.start, stop - start, offset + start - first))
        self.tasks = [request(run, each.fill, self._data.data) for each in joined]

    def result(self) -> Array:
        _finish(self.tasks)
        return self._data


class _Request:
    def __init__(self, file: File, start: int) -> None:
        self.file, self.start, self.stop = file, start, start
        self.parts: list[tuple[int, int, int]] = []  # place in the answer, size, place in the whole

    def fill(self, whole: memoryview) -> None:
        answer = memoryview(self.file.peek(self.stop - self.start, self.start))
        for source, size, target in self.parts:
            whole[target : target + size] = answer[source : source + size]


def _finish(tasks: Sequence[Task[Any]]) -> None:
    try:
        for task in tasks:
            task.result()
    except BaseException:
        for task in tasks:
            task.cancel()
        raise


class Planned(NamedTuple, Generic[Item]):
    """Items that need some bytes, and the requests that bring those."""

    items: Iterable[Item]
    size: int = 0
    tasks: Sequence[Task[Any]] = ()


class ReadAhead(Generic[Item]):
    """The items of a plan, each once its bytes have come. Drawing from the plan starts requests.

    It is drawn as far ahead as the run's budget allows. That distance starts short, since the first
    item shares the network with all that are requested beside it.
    """

    def __init__(self, run: Run, plan: Iterator[Planned[Item]]) -> None:
        self._plan: Iterator[Planned[Item]] | None = plan
        self._budget, self._held, self._ahead = run.shared.budget, 0, _FIRST_AHEAD
        self._waiting: deque[tuple[Planned[Item], Reservation]] = deque()
        self._error: Exception | None = None  # of the plan, which comes in its turn
        self._draw()

    def _draw(self) -> None:
        while self._plan and (
            not self._waiting or (self._held < self._ahead and self._budget.allows(self._held))
        ):
            try:
                planned = next(self._plan, None)
            except Exception as error:
                planned, self._error = None, error
            if planned is None:
                self._plan = None
            else:
                self._waiting.append((planned, self._budget.reserve(planned.size)))
                self._held += planned.size

    def __iter__(self) -> Iterator[Item]:
        try:
            while self._waiting:
                planned = self._waiting[0][0]
                _finish(planned.tasks)
                yield from planned.items
                self._waiting.popleft()
                self._held -= planned.size
                self._ahead = min(self._ahead + 2 * planned.size, _MOST_AHEAD)
                self._draw()
        finally:
            for planned, _ in self._waiting:
                for task in planned.tasks:
                    task.cancel()
            self._waiting.clear()
        if self._error:
            raise self._error
