"""A source less the rows that a pass has given, for a run whose settings have changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index
from feedline.data.origins import ROW_BITS
from feedline.engine.run import Run
from feedline.sharing.counts import Counts
from feedline.sharing.ranges import RowSet, as_origins, cut_at, file_bounds
from feedline.sources.partitions import Mapper, PartitionedSource, Partitions, RowRange


@dataclass(frozen=True, eq=False)
class Remaining(PartitionedSource):
    """Its partitions are those of the whole, with each file's remaining rows numbered anew."""

    kind = "remaining"

    source: PartitionedSource
    whole: Partitions
    given: RowSet

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.source.count_follows_data

    @cached_property
    def left(self) -> Partitions:
        return RowSet.of(self.whole).without(self.given).ranges()

    def left_before(self, rows: Index) -> Index:
        """How many remaining rows come before each of some rows, numbered as in a `RowSet`."""
        starts = np.append(as_origins(self.left).starts, np.iinfo(np.int64).max)
        holder = (starts.searchsorted(rows, "right") - 1).clip(0)
        within = (rows - starts[holder]).clip(0, np.append(self.left.sizes, 0)[holder])
        return self.left.bounds[holder] + within  # type: ignore[no-any-return]

    @cached_property
    def _file_starts(self) -> Index:
        return self.left_before(np.arange(self.whole.files.max(initial=0) + 2) << ROW_BITS)

    @cached_property
    def _partitions(self) -> Partitions:
        starts, stops = map(self.left_before, as_origins(self.whole))
        kept = np.flatnonzero(starts < stops)
        files = self.whole.files[kept]
        return Partitions(files, starts[kept] - self._file_starts[files], (stops - starts)[kept])

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self._partitions

    def file_sizes(self) -> Sequence[int] | None:
        if not (sizes := self.source.file_sizes()):
            return None
        if not self.whole.files.any():
            return [sum(sizes) * self.left.rows // max(self.whole.rows, 1)]
        rows = np.diff(file_bounds(self.whole)).tolist()
        left = np.diff(self._file_starts).tolist()
        return [size * own // max(total, 1) for size, own, total in zip(sizes, left, rows)]

    def in_source(self, ranges: Partitions) -> Partitions:
        """Some of the remaining rows, in the same order, as the source numbers them."""
        left, firsts = self.left, self._file_starts[ranges.files] + ranges.starts
        parts = cut_at(left.bounds, firsts, firsts + ranges.sizes)
        holders = parts.files  # Each part lies in one of the ranges that are left.
        return Partitions(left.files[holders], left.starts[holders] + parts.starts, parts.sizes)

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        ranges = self.in_source(partitions.between(first, last))
        return self.source.read_positions(run, ranges, 0, ranges.rows)

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        files, starts, stops = np.array(list(ranges), np.int64).T
        wanted = Partitions(files, starts, stops - starts)
        return self.read_positions(run, wanted, 0, wanted.rows)

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        ranges = self.in_source(partitions.between(first, last))
        return self.source.origins_at(run, ranges, 0, ranges.rows)

    def row_numbers(self, file: int, block: Block) -> Index:
        rows = super().row_numbers(file, block) + (file << ROW_BITS)
        return self.left_before(rows) - self._file_starts.item(file)


@dataclass(frozen=True, eq=False)
class RemainingCounts(Counts):
    """The whole source's counts, for the rows that remain."""

    whole: Counts
    source: Remaining

    @property
    def are_weights(self) -> bool:  # type: ignore[override]
        return self.whole.are_weights

    @cached_property
    def _file_starts(self) -> Index:
        return file_bounds(self.source.whole)

    def between(self, first: int, last: int) -> Index:
        if first == last:
            return np.zeros(0, np.int64)
        files, rows = self.source.left.places(first, last)
        rows += self._file_starts[files]
        return self.whole.between(rows.item(0), rows.item(-1) + 1)[rows - rows[0]]  # type: ignore[no-any-return]

    def stale(self) -> Exception | None:
        return self.whole.stale()
