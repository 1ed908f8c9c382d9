"""The one way to divide a source: partitions, which ranks, workers, Ray and seeking all use."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import Cursor, Point
from feedline.data.origins import ROW_MASK
from feedline.engine.run import Run
from feedline.plan.node import Node

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # such as `map`
END = sys.maxsize


class RowRange(NamedTuple):
    """Rows [start, stop) of one of a source's files. A source without files has just file 0."""

    file: int
    start: int = 0
    stop: int = END


@dataclass(frozen=True)
class Partitions:
    """Row ranges that cover a source, each of which can be read without the others.

    They depend on the data alone. Laid end to end, they give each row a position.
    """

    files: Index
    starts: Index
    sizes: Index
    are_joined: bool = False  # whether it is known that none is empty, and no two adjoin

    @classmethod
    def of_rows(cls, numbers: Index, file_rows: Index) -> Partitions:
        """A range for each run of consecutive rows in one file.

        Rows are numbered through all files, and `file_rows` has the first number of each file.
        """
        files = file_rows.searchsorted(numbers, "right") - 1
        begins = np.append(True, (np.diff(numbers) != 1) | (files[1:] != files[:-1])).nonzero()[0]
        files, sizes = files[begins], np.diff(begins, append=len(numbers))
        return cls(files, numbers[begins] - file_rows[files], sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def bounds(self) -> Index:
        return offsets_of(self.sizes)

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    def reordered(self, order: Index) -> Partitions:
        return Partitions(self.files[order], self.starts[order], self.sizes[order])

    def places(self, first: int, last: int) -> tuple[Index, Index]:
        """The file and the row at each of the positions [first, last)."""
        low, high = self.bounds.searchsorted(first, "right") - 1, self.bounds.searchsorted(last)
        counts = np.diff(self.bounds[low : high + 1].clip(first, last))
        shifts = (self.starts[low:high] - self.bounds[low:high]).repeat(counts)
        return self.files[low:high].repeat(counts), np.arange(first, last) + shifts

    def between(self, first: int, last: int) -> Partitions:
        """The rows at positions [first, last). Partitions that adjoin come as one."""
        if self.are_joined and (first, last) == (0, self.rows):
            return self
        # `searchsorted` would give up the GIL, and winning it back takes longer than the search.
        low, high = bisect_right(self.bounds, first) - 1, bisect_left(self.bounds, last)
        bounds = np.minimum(np.maximum(self.bounds[low : high + 1], first), last)
        used = (bounds[1:] > bounds[:-1]).nonzero()[0]
        files, shifts = self.files[low + used], self.starts[low + used] - self.bounds[low + used]
        apart = np.ones(len(used), bool)
        apart[1:] = (files[1:] != files[:-1]) | (shifts[1:] != shifts[:-1])
        bounds = np.concatenate([bounds[used[apart]], bounds[-1:]])
        return Partitions(files[apart], bounds[:-1] + shifts[apart], bounds[1:] - bounds[:-1], True)

    def ranges(self, first: int, last: int) -> Iterator[RowRange]:
        own = self.between(first, last)
        stops = own.starts + own.sizes
        return map(RowRange, own.files.tolist(), own.starts.tolist(), stops.tolist())


@dataclass(frozen=True, eq=False)
class PartitionedSource(Node):
    """A source whose rows can be counted, and read from anywhere."""

    divisible = True

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        """Counts the rows if it must, calling `mapper` for the work on each file.

        Args:
            most: About the most partitions to make. By default, as many as `distribute` deals,
                whose order depends on them.
            mapper: Can do that work on a cluster.
        """
        raise NotImplementedError

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        """Those rows, in that order. The blocks' cursors mean nothing."""
        raise NotImplementedError

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        """The rows at positions [first, last) of this source's partitions in some order."""
        return self.read_ranges(run, partitions.ranges(first, last))

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        """The origins of those rows. A source that can tell without reading them overrides this."""
        blocks = self.read_positions(run, partitions, first, last)
        return np.concatenate([block.origins.stacked() for block in blocks])

    def row_numbers(self, file: int, block: Block) -> Index:
        """Those of a block's rows in their file, for a source that skips bad rows."""
        return block.origins.stacked() & ROW_MASK  # type: ignore[no-any-return]

    def by_number(self, gap: int = 16_384) -> Node:
        """A plan with this source's elements and cursors, in which rows can be dropped unread.

        It is a cheap node that says which rows come, and a deferred step that reads them. Where
        that would save nothing, it is the source itself. It never builds an index.

        Args:
            gap: About how many consecutive rows the caller drops between those that it keeps.
        """
        return self

    def share_counting(self, rank: int, world_size: int) -> None:
        """Says that other ranks may count the same rows at the same time, and save the counts."""

    def file_sizes(self) -> Sequence[int] | None:
        """The stored bytes of each file, or an estimate; None if the rows are in memory."""
        return None

    def order_seed(self, run: Run) -> int | None:
        """What orders the partitions in this pass, if the source itself shuffles."""
        return None

    def only(self, ranges: Sequence[RowRange]) -> Node:
        """A source of just these rows, to send to another process."""
        return Ranges(self, ranges)


@dataclass(frozen=True, eq=False)
class Ranges(Node):
    """Some of a source's rows. It is never saved in a state."""

    kind = "ranges"

    source: PartitionedSource
    ranges: Sequence[RowRange]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        return self.source.read_ranges(run, self.ranges)


@dataclass(frozen=True, eq=False)
class RandomAccessSource(PartitionedSource):
    """A source of known length that gives any row at once. Its restart point is a "row"."""

    can_seek = True

    @property
    def length(self) -> int:
        raise NotImplementedError

    def row_bytes(self) -> float:
        """The size of a row as this node gives it, which sets the rows in a block."""
        return 8

    def rows_at(self, run: Run, rows: Index) -> Block:
        """The rows with these numbers, in columns that the caller may hand to users."""
        raise NotImplementedError

    def rows_between(self, run: Run, start: int, stop: int) -> Block:
        return self.rows_at(run, np.arange(start, stop))

    def output_count(self, counts: Sequence[int]) -> int:
        return self.length

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return Cursor({"row": cursor.point.get("row", 0) + cursor.skip})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        return self.read_ranges(run, [RowRange(0, point.get("row", 0))])

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        step = run.options.rows_per_block(self.row_bytes() + 8)
        for _, start, stop in ranges:
            stop = min(stop, self.length)
            for first in range(start, stop, step):
                yield self.rows_between(run, first, min(first + step, stop)).at(row=first)

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        step = run.options.rows_per_block(self.row_bytes() + 8)
        for start in range(first, last, step):
            yield self.rows_at(run, partitions.places(start, min(start + step, last))[1])

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        if (key := f"partitions {most}") not in self.memo:
            starts = np.arange(0, self.length, max(1, self.length // (most or 4096)))
            sizes = np.diff(starts, append=self.length)
            self.memo[key] = Partitions(np.zeros_like(starts), starts, sizes)
        return self.memo[key]  # type: ignore[no-any-return]
