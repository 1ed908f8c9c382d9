"""A source less the rows that a pass has given, for a run whose settings have changed."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Index, expand_ranges, offsets_of
from feedline.data.origins import ROW_BITS, ROW_MASK
from feedline.engine.run import Run
from feedline.sharing.counts import Counts
from feedline.sources.partitions import END, Mapper, PartitionedSource, Partitions, RowRange


class RowSet(NamedTuple):
    """Sorted ranges that do not touch. A row is its file's number and its own, as in an origin."""

    starts: Index
    stops: Index

    @classmethod
    def of(cls, *parts: Partitions | RowSet) -> RowSet:
        """The rows that are in any of the parts."""
        pairs = [
            _packed(part) if isinstance(part, Partitions) else part for part in (NO_ROWS, *parts)
        ]
        starts, stops = (np.concatenate(bounds) for bounds in zip(*pairs))
        order = np.flatnonzero(starts < stops)
        order = order[starts[order].argsort(kind="stable")]
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        apart = np.flatnonzero(starts[1:] > reach[:-1])
        return cls(np.r_[starts[:1], starts[apart + 1]], np.r_[reach[apart], reach[-1:]])

    def without(self, other: RowSet) -> RowSet:
        return RowSet.of(self._gaps(), other)._gaps()

    def _gaps(self) -> RowSet:
        return RowSet.of(RowSet(np.r_[0, self.stops], np.r_[self.starts, np.iinfo(np.int64).max]))

    def renumbered(self, files: Index) -> RowSet:
        """With file i as `files[i]`, and left out if that is negative."""
        old = self.ranges()
        kept = np.flatnonzero(files[old.files] >= 0)
        return RowSet.of(Partitions(files[old.files[kept]], old.starts[kept], old.sizes[kept]))

    def holds(self, rows: Index) -> Array:
        return self.starts.searchsorted(rows, "right") > self.stops.searchsorted(rows, "right")

    def first_from(self, row: int) -> int:
        """The set's first row at or after this one, or else `END`."""
        place = self.stops.searchsorted(row, "right")
        return max(row, self.starts.item(place)) if place < len(self.starts) else END

    def to_text(self) -> str:
        """Rows that are scattered over a stretch take little more than a bit each."""
        steps = np.diff(np.stack(self, 1).ravel(), prepend=0).astype("<i8")
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        planes = steps.view(np.uint8).reshape(-1, 8).T.tobytes()
        return base64.b64encode(packer.compress(planes) + packer.flush()).decode()

    @classmethod
    def from_text(cls, text: str) -> RowSet:
        planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(8, -1)
        bounds = np.frombuffer(planes.T.tobytes(), "<i8").cumsum()
        return cls(bounds[::2], bounds[1::2])

    def ranges(self) -> Partitions:
        return Partitions(self.starts >> ROW_BITS, self.starts & ROW_MASK, self.stops - self.starts)


NO_ROWS = RowSet(np.zeros(0, np.int64), np.zeros(0, np.int64))


def _packed(ranges: Partitions) -> RowSet:
    starts = (ranges.files.astype(np.int64) << ROW_BITS) + ranges.starts
    return RowSet(starts, starts + ranges.sizes)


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

    @property
    def files(self) -> Any:
        return getattr(self.source, "files", ())

    @cached_property
    def left(self) -> Partitions:
        return RowSet.of(self.whole).without(self.given).ranges()

    def left_before(self, rows: Index) -> Index:
        """How many remaining rows come before each of some rows, numbered as in a `RowSet`."""
        starts = np.append(_packed(self.left).starts, np.iinfo(np.int64).max)
        holder = (starts.searchsorted(rows, "right") - 1).clip(0)
        within = (rows - starts[holder]).clip(0, np.append(self.left.sizes, 0)[holder])
        return self.left.bounds[holder] + within  # type: ignore[no-any-return]

    @cached_property
    def _file_starts(self) -> Index:
        return self.left_before(np.arange(self.whole.files.max(initial=0) + 2) << ROW_BITS)

    @cached_property
    def _partitions(self) -> Partitions:
        starts, stops = map(self.left_before, _packed(self.whole))
        files = self.whole.files[kept := np.flatnonzero(starts < stops)]
        return Partitions(files, starts[kept] - self._file_starts[files], (stops - starts)[kept])

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self._partitions

    def file_sizes(self) -> Sequence[int] | None:
        if not (sizes := self.source.file_sizes()):
            return None
        if not self.whole.files.any():
            return [sum(sizes) * self.left.rows // max(self.whole.rows, 1)]
        rows = np.bincount(self.whole.files, self.whole.sizes).astype(np.int64).tolist()
        left = np.diff(self._file_starts).tolist()
        return [size * own // max(total, 1) for size, own, total in zip(sizes, left, rows)]

    def in_source(self, ranges: Partitions) -> Partitions:
        """Some of the remaining rows, in the same order, as the source numbers them."""
        left, firsts = self.left, self._file_starts[ranges.files] + ranges.starts
        lasts = firsts + ranges.sizes
        low = left.bounds.searchsorted(firsts, "right") - 1
        counts = np.where(ranges.sizes > 0, left.bounds.searchsorted(lasts) - low, 0)
        pieces = expand_ranges(low, offsets_of(counts))
        starts = np.maximum(left.bounds[pieces], firsts.repeat(counts))
        stops = np.minimum(left.bounds[pieces + 1], lasts.repeat(counts))
        shifts = left.starts[pieces] - left.bounds[pieces]
        return Partitions(left.files[pieces], starts + shifts, stops - starts)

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
    whole: Counts
    source: Remaining

    @property
    def are_weights(self) -> bool:  # type: ignore[override]
        return self.whole.are_weights

    @cached_property
    def _file_starts(self) -> Index:
        whole = self.source.whole
        return offsets_of(np.bincount(whole.files, whole.sizes).astype(np.int64))

    def between(self, first: int, last: int) -> Index:
        if first == last:
            return np.zeros(0, np.int64)
        files, rows = self.source.left.places(first, last)
        rows += self._file_starts[files]
        return self.whole.between(rows.item(0), rows.item(-1) + 1)[rows - rows[0]]  # type: ignore[no-any-return]

    def stale(self) -> Exception | None:
        return self.whole.stale()
