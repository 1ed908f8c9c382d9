"""Merging rows from many inputs, at a cost that does not grow with their number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.data.block import Block, join, trail
from feedline.data.columns import Index
from feedline.data.cursor import Inputs, Point
from feedline.data.feed import Compactor, Feed
from feedline.engine.run import Run

_BYTES_PER_INPUT = 64 << 10  # Moving these costs about as much as the Python spent on one input.


class Merger:
    """Notes which input each output row is to come from, and moves the rows only in `flush`.

    Attributes:
        feeds: The inputs, or None if not open. After `flush`, their cursors are exact.
        ready: The rows of each input's current block that have not been picked.
    """

    def __init__(self, run: Run, feeds: Sequence[Feed | None]) -> None:
        self.feeds = list(feeds)
        self.ready: Index = np.zeros(len(feeds), np.int64)
        self._row_bytes = np.zeros(len(feeds))
        wanted = min(len(feeds) * _BYTES_PER_INPUT, run.options.memory_limit // 16)
        self._block_bytes = max(run.options.block_bytes, wanted)
        self._block_rows = run.options.block_rows
        self._most_refills = 1  # It grows, so that the first rows come promptly.
        self._clear()

    def _clear(self) -> None:
        self._picks: list[Index] = []
        self._parts: list[tuple[int, Block]] = []
        self._compactor = Compactor()
        self._nbytes, self._refills = 0.0, 0

    def __bool__(self) -> bool:
        return bool(self._picks)

    @property
    def full(self) -> bool:
        enough = self._nbytes >= self._block_bytes or self._refills > self._most_refills
        return bool(self._picks) and (enough or bool(self._block_rows))

    def room(self, inputs: Index) -> int:
        """About how many more rows of these inputs fill the block."""
        rows = (self._block_bytes - self._nbytes) / max(self._row_bytes[inputs].mean(), 8)
        return max(1, min(int(rows), self._block_rows or int(rows)))

    def refill(self, number: int) -> bool:
        """Reads on in an input that has no row ready. False at its end or at an error."""
        feed = self.feeds[number]
        assert feed is not None
        self._collect(number)
        self._refills += 1
        self.ready[number], self._row_bytes[number] = feed.ready(), feed.row_bytes
        return bool(feed.at_hand)

    def failed(self, number: int) -> bool:
        return bool((feed := self.feeds[number]) and feed.error)

    def finish(self, number: int) -> None:
        """Closes an input that could not be refilled, and raises its error if it has one."""
        if (feed := self.feeds[number]) and feed.error:
            raise feed.error
        self.feeds[number] = None

    def pick(self, inputs: Index) -> None:
        """Appends a row of each input named. They must be ready."""
        counts = np.bincount(inputs, minlength=len(self.ready))
        self.ready -= counts
        self._nbytes += float((counts * self._row_bytes).sum())
        self._picks.append(inputs)

    def _collect(self, number: int) -> None:
        feed = self.feeds[number]
        if feed and (picked := feed.at_hand - int(self.ready[number])):
            self._parts += [(number, self._compactor.admit(p)) for p in feed.pieces(picked)]

    def flush(
        self, point: Point, after: Callable[[Index, list[Any]], Point] | None = None
    ) -> Block:
        """The rows that were picked since the restart point `point`.

        With `after`, the block is traced, and `point["inputs"]` must hold the inputs' cursors.
        `after(picks, cursors)` gives the fields of the point that the first picks have changed.
        """
        picks = np.concatenate(self._picks)
        for number in np.flatnonzero(np.bincount(picks)).tolist():
            self._collect(number)
        rows = join([part for _, part in sorted(self._parts, key=lambda pair: pair[0])])
        if (picks[1:] < picks[:-1]).any():
            places = np.empty(len(picks), np.int64)
            places[_sorted_order(picks)] = np.arange(len(picks))
            rows = rows.take(places)
        self._most_refills = min(2 * self._most_refills, max(256, 2 * len(self.feeds)))
        if after is None:
            self._clear()
            return rows.at(**point)
        pieces: dict[int, list[Block]] = {}
        for number, part in self._parts:
            pieces.setdefault(number, []).append(part)
        trails = {number: trail(parts) for number, parts in pieces.items()}
        self._clear()

        def point_after(count: int) -> Point:
            if not count:
                return point
            taken = np.bincount(picks[:count], minlength=len(point["inputs"])).tolist()
            cursors = enumerate(point["inputs"])
            inputs = [trails[n](taken[n]) if taken[n] else cursor for n, cursor in cursors]
            return {**point, **after(picks[:count], inputs)}

        def behind(elements: Index) -> Inputs:
            for number, own in trails.items():
                places = np.flatnonzero(picks == number)
                yield from own.behind(places.searchsorted(elements[picks[elements] == number]))

        return rows.traced(point_after, behind)


def _sorted_order(picks: Index) -> Index:
    """NumPy sorts narrow integers in linear time."""
    return picks.astype(np.min_scalar_type(picks.max())).argsort(kind="stable")


def servable(picks: Index, ready: Index) -> int:
    """How many of the picks come before the first whose input has no row ready."""
    counts = np.bincount(picks, minlength=len(ready))
    short = counts > ready
    if not short.any():
        return len(picks)
    firsts = np.cumsum(counts) - counts
    return int(_sorted_order(picks)[(firsts + ready)[short]].min())
