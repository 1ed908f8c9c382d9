"""Reading files in their own order, in two steps: which rows come, and then those rows.

A rank or a worker drops the others' rows between the two, and so reads little more than its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from feedline.data.block import Block, discard
from feedline.data.columns import Index, Numbers
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.engine.gather import Gatherer
from feedline.engine.interleaver import Interleaver
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.plan.node import EpochCounter, Node, RowWise
from feedline.sources.partitions import Partitions

if TYPE_CHECKING:
    from feedline.sources.files import ReadFiles

# Rows whose reading is planned together. The first window is short, for an early first batch.
_FIRST_WINDOW, _LONGEST_WINDOW = 1 << 15, 1 << 18


@dataclass(frozen=True, eq=False)
class FileRowNumbers(Node):
    """Each row's number among all files' rows, with the reader's own order, origins and cursors."""

    kind = "row_numbers"
    can_seek = True

    source: ReadFiles

    @property
    def counter(self) -> EpochCounter | None:
        return self.source.counter

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return self.source.randomizes_order

    @property
    def columns(self) -> int:
        return self.source.columns

    def output_count(self, counts: Sequence[int]) -> int:
        return self.source.output_count(counts)

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return self.source.seek(run, cursor)

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        source, inputs = self.source, _NumberedFiles(run, self.source, point.get("opened", 0))
        return Interleaver(run, inputs, source.cycle, source.block_length, point).blocks()


class _NumberedFiles:
    """Gives `Interleaver` the numbers of each file's rows. Their restart points are marks."""

    def __init__(self, run: Run, source: ReadFiles, opened: int) -> None:
        self._run, self._source, self._opened = run, source, opened
        self._order = source.order(run).tolist()

    @property
    def position(self) -> Point:
        return {"opened": self._opened}

    def open_next(self) -> tuple[Point, Iterator[Block]] | None:
        if self._opened == len(self._order):
            return None
        token = {"number": self._opened}
        self._opened += 1
        return token, self.reopen(token, START)

    def reopen(self, token: Point, cursor: Cursor) -> Iterator[Block]:
        number = self._order[token["number"]]
        self._source.check_size(number, cursor.point)
        return self._numbers(number, cursor.point.get("row", 0) + cursor.skip)

    def _numbers(self, number: int, start: int) -> Iterator[Block]:
        run, file, index = self._run, self._source.files[number], self._source.index
        marks, before = index.marks[number], index.stretches.file_rows[number]
        step = max(1, run.options.rows_per_block(file.size / max(marks.length, 1)))
        for first in range(start, marks.length, step):
            count, mark = min(step, marks.length - first), marks.start_for(first)
            assert mark
            numbers = Numbers(np.arange(before + first, before + first + count))
            block = run.file_block(numbers, file.path, file.key, first, count)
            yield block.at(first - mark.row, **mark._asdict(), size=file.size)


@dataclass(frozen=True, eq=False)
class ReadRows(RowWise):
    """Turns `FileRowNumbers` into rows. It is quick while each file's rows come in their order."""

    kind = "read_rows"
    deferred = True

    source: ReadFiles

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        feed, size = Feed(run.open(self.input, cursor)), _FIRST_WINDOW
        while window := list(feed.pieces(size)):
            numbers = np.concatenate([block.data.values for block in window])
            asked = Feed(iter(window))
            for rows in self._rows(run, numbers):
                start = 0
                for block in asked.pieces(len(rows)):  # These have the cursors.
                    yield block.with_data(rows.slice(start, start + len(block)).data)
                    start += len(block)
            size = min(4 * size, _LONGEST_WINDOW)

    def _rows(self, run: Run, numbers: Index) -> Iterator[Block]:
        """The rows with these numbers. Those that are read before their turn are held until it."""
        stretches = self.source.index.stretches
        if self.source.cycle == 1 and (np.diff(numbers) < 1).sum() < len(self.source.files):
            yield from self._in_order(run, numbers)
            return
        per_block = run.options.rows_per_block(stretches.row_bytes)
        distinct, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        files = stretches.file_rows.searchsorted(distinct, "right") - 1
        same_file = files[1:] == files[:-1]
        goes_back = len(distinct) < len(numbers) or (same_file & (firsts[1:] < firsts[:-1])).any()
        if goes_back and len(numbers) > per_block:  # All of the rows might be held at once.
            for half in np.array_split(numbers, 2):
                yield from self._rows(run, half)
            return
        # Interleaved files are read in turn, each for whole stretches that fill part of a block.
        turns = stretches.rows[stretches.holding(distinct)] // -(-per_block // self.source.cycle)
        begins = np.append(True, ~same_file | (turns[1:] != turns[:-1]))
        order = np.argsort(firsts[begins][begins.cumsum() - 1], kind="stable")
        blocks = self._in_order(run, distinct[order])
        yield from self._in_turn(run, blocks, numbers, np.argsort(order, kind="stable")[places])

    def _in_order(self, run: Run, numbers: Index) -> Iterator[Block]:
        ranges = Partitions.of_rows(numbers, self.source.index.stretches.file_rows)
        return self.source.read_positions(run, ranges, 0, len(numbers))

    def _in_turn(
        self, run: Run, blocks: Iterator[Block], numbers: Index, places: Index
    ) -> Iterator[Block]:
        """Row `places[i]` of the blocks, for each i."""
        latest = np.maximum.accumulate(places)
        earliest = np.append(np.minimum.accumulate(places[::-1])[::-1], latest[-1] + 1)
        held: list[Block] = []
        read = given = dropped = 0
        try:
            for block in blocks:
                held.append(block)
                read += len(block)
                if (ready := int(latest.searchsorted(read))) > given:
                    index = places[given:ready] - dropped
                    as_read = len(held) == 1 and np.array_equal(index, np.arange(len(block)))
                    yield block if as_read else Gatherer(held).take(index)
                    held = list(discard(held, earliest.item(ready) - dropped))
                    given, dropped = ready, earliest.item(ready)
        except DataError:  # Other files' rows that are due before the bad one come first.
            if (bad := int((places == read).argmax())) > given:
                yield from self._rows(run, numbers[given:bad])
            raise
