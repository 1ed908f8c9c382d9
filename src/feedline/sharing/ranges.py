"""Arithmetic on ranges of rows."""

from __future__ import annotations

import base64
import zlib
from typing import NamedTuple

import numpy as np

from feedline.data.columns import Array, Index, expand_ranges, offsets_of
from feedline.data.origins import ROW_BITS, ROW_MASK
from feedline.sources.partitions import END, Partitions


def file_bounds(partitions: Partitions) -> Index:
    """The number in the whole source of each file's first row, and then the number of rows."""
    return offsets_of(np.bincount(partitions.files, partitions.sizes).astype(np.int64))


def cut_at(bounds: Index, starts: Index, stops: Index) -> Partitions:
    """Cuts ranges wherever they cross a bound. File i is what lies between bounds i and i + 1."""
    low = bounds.searchsorted(starts, "right") - 1
    counts = np.where(starts < stops, bounds.searchsorted(stops) - low, 0)
    files = expand_ranges(low, offsets_of(counts))
    starts = np.maximum(starts.repeat(counts), bounds[files])
    stops = np.minimum(stops.repeat(counts), bounds[files + 1])
    return Partitions(files, starts - bounds[files], stops - starts)


class RowSet(NamedTuple):
    """Sorted ranges that do not touch. As in an origin, one integer holds a file and a row."""

    starts: Index
    stops: Index

    @classmethod
    def of(cls, *parts: Partitions | RowSet) -> RowSet:
        """The rows that are in any of the parts."""
        pairs = [
            as_origins(part) if isinstance(part, Partitions) else part for part in (NO_ROWS, *parts)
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


def as_origins(ranges: Partitions) -> RowSet:
    """The same ranges with rows numbered as in a `RowSet`, neither sorted nor joined."""
    starts = (ranges.files.astype(np.int64) << ROW_BITS) + ranges.starts
    return RowSet(starts, starts + ranges.sizes)
