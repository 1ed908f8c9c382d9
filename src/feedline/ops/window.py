"""Sliding windows, over all rows or within each series of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from feedline.data.block import Block, Keys
from feedline.data.columns import Index, expand_ranges, offsets_of
from feedline.data.cursor import START, Point
from feedline.data.feed import Backlog
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.ops import collate
from feedline.ops.lottery import KeyField, hashed
from feedline.plan.node import INFINITE, UNKNOWN, Unary, scaled, setting, tuning

_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """A series is the consecutive rows that have one value of `by`, or else all rows.

    The restart point is the "input" cursor at a window's first row.
    """

    kind = "window"
    groups_rows = True

    size: int = setting("size")
    shift: int = setting("shift")
    stride: int = setting("stride")
    drop_remainder: bool = setting("drop_remainder")
    by: KeyField | None = setting("by", None, code=True)
    strict: bool = tuning(True)  # whether a value of `by` that comes back is an error

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.by is not None

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return callable(self.by)

    @property
    def span(self) -> int:
        """The rows from a whole window's first to its last."""
        return (self.size - 1) * self.stride + 1

    @property
    def overlaps(self) -> bool:
        """Whether a row can be in two windows."""
        return math.lcm(self.shift, self.stride) < self.span

    def counts(self, lengths: Index, whole: bool = False) -> Index:
        """How many windows series of these lengths give. With `whole`, short ones are left out."""
        short = self.span - 1 if whole or self.drop_remainder else 0
        return np.maximum(-((short - lengths) // self.shift), 0)

    def spans(self, series: Index, offsets: Index, numbers: Index) -> tuple[Index, Index]:
        """The rows [start, stop) that some numbered windows lie in. Series i has the rows from
        `series[i]` on, and the windows from `offsets[i]` on."""
        owners = offsets.searchsorted(numbers, "right") - 1
        starts = series[owners] + (numbers - offsets[owners]) * self.shift
        return starts, np.minimum(starts + self.span, series[owners + 1])

    def members(self, rows: Block, starts: Index, stops: Index) -> tuple[Block, Index]:
        """The rows of those windows end to end, and where each window begins among them."""
        lengths = (stops - starts - 1) // self.stride + 1
        offsets = offsets_of(lengths)
        if self.stride == 1:
            return rows.take(expand_ranges(starts, offsets)), offsets
        within = expand_ranges(np.zeros_like(starts), offsets)
        return rows.take(starts.repeat(lengths) + within * self.stride), offsets

    def gather(self, run: Run, rows: Block, starts: Index, stops: Index) -> Block:
        """Each window has the origin of its first row."""
        windows = collate.dense(run, *self.members(rows, starts, stops))
        windows.origins = rows.origins.take(starts[: len(windows)])
        return windows

    def per_block(self, run: Run, rows: Block) -> int:
        return max(1, run.rows_per_block(rows) // self.size)

    def keyed(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Keys]]:
        """Blocks with a hash of each row's value of `by`."""
        if self.by is None:
            return ((block, np.zeros(len(block), np.uint64)) for block in blocks)
        return hashed(run, blocks, self.by, "by")

    def cuts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Index]]:
        """Blocks, each with those of its rows that begin a series."""
        if self.by is None:
            return zip(blocks, repeat(_NO_ROWS))
        finder = SeriesFinder(self)
        return ((block, finder.starts(run, block, keys)) for block, keys in self.keyed(run, blocks))

    def regrouped(self, run: Run, block: Block, row: int) -> DataError:
        """The error for a row that goes back to a series which has ended."""
        field = "by=" if callable(self.by) else f"by={self.by!r}"
        return run.origins.error(
            f"window({field}) needs each series' rows together, and this row has the value of a "
            "series that has ended, so windows would be lost. Files or folders by date scatter "
            "each series, as a shuffle or interleaving does: write a copy that is sorted by that "
            "value and then by time, and read it in order. Pass strict=False only if each run of "
            "equal values is a series of its own",
            block,
            row,
        )

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        backlog = Backlog()  # the last series, from the first row of its next window on
        gap = 0  # the rows that are still to come before that row
        for block, cuts in self.cuts(run, run.open(self.input, point.get("input", START))):
            passed = min(gap, int(cuts[0]) if len(cuts) else len(block))
            if passed == len(block):
                gap -= passed
                continue
            cuts = cuts + len(backlog) - passed
            backlog.add(block.slice(passed))
            series = np.r_[0, cuts, len(backlog)]
            lengths = np.diff(series)
            counts = np.r_[self.counts(lengths[:-1]), self.counts(lengths[-1:], whole=True)]
            if counts.any():
                yield from self._windows(run, backlog.rows(), series, counts)
            used = int(series[-2] + counts[-1] * self.shift)
            gap = max(0, used - len(backlog))
            backlog.drop(used)
        series = np.array([0, len(backlog)])
        if (counts := self.counts(series[1:])).any():
            yield from self._windows(run, backlog.rows(), series, counts)

    def _windows(self, run: Run, rows: Block, series: Index, counts: Index) -> Iterator[Block]:
        offsets, step = offsets_of(counts), self.per_block(run, rows)
        count = int(offsets[-1])
        for first in range(0, count, step):
            starts, stops = self.spans(series, offsets, np.arange(first, min(first + step, count)))
            cursor = rows.cursor.advanced(int(starts[0]))
            yield self.gather(run, rows, starts, stops).at(input=cursor)

    def output_count(self, counts: Sequence[int]) -> int:
        if self.by is not None:
            return INFINITE if counts[0] == INFINITE else UNKNOWN
        short = self.span - 1 if self.drop_remainder else 0
        return scaled(counts[0], lambda rows: len(range(0, rows - short, self.shift)))


class SeriesFinder:
    """Finds where series begin in consecutive blocks, and refuses one that begins twice."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._last: int | None = None
        self._seen: set[int] = set()

    def starts(self, run: Run, block: Block, keys: Keys) -> Index:
        """It raises before any window of the block is made, as those would be scraps."""
        if not len(keys):
            return _NO_ROWS
        starts = np.flatnonzero(np.r_[keys.item(0) != self._last, keys[1:] != keys[:-1]])
        self._last = keys.item(-1)
        if self._window.strict:
            new = keys[starts].tolist()
            if len(set(new)) < len(new) or not self._seen.isdisjoint(new):
                for row, key in zip(starts.tolist(), new):
                    if key in self._seen:
                        raise self._window.regrouped(run, block, row)
                    self._seen.add(key)
            self._seen.update(new)
        return starts
