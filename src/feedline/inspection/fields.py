"""The statistics of one field, gathered block by block."""

import math
from typing import Any

import numpy as np
import pyarrow.compute as pc

from feedline.data.columns import Array, Column, Numbers, Strings, arrow_view, numpy_view, type_name
from feedline.data.lists import Lists, flatten, leaf_of
from feedline.inspection.images import ImageSurvey
from feedline.inspection.report import Common, Distribution, Field
from feedline.inspection.sketches import Spread, Tally

_LONGEST_COUNTED = 200  # bytes; the tally would otherwise hold whole images and documents
_COMMONEST = 10


class FieldSurvey:
    def __init__(self, name: str, like: Column, capacity: int, images: ImageSurvey) -> None:
        self.name, self.dtype, self.images = name, like.dtype, images
        fixed = leaf_of(like).shape
        self.shape: list[int | None] = [*[None] * (like.rank - len(fixed)), *fixed]
        self.count = self.missing = 0
        self.deliverable = True  # whether users can iterate over it without `defaults=`
        self._not_finite = self._too_long = 0
        self._values, self._lengths, self._sizes = Spread(), Spread(), Spread()
        self._tally = Tally(capacity)

    def add(self, column: Column) -> None:
        self.deliverable &= column.first_undeliverable() is None
        if isinstance(column, Lists):
            self._lengths.add(column.lengths)
        _, cells = flatten(column)
        present = np.flatnonzero(cells.presence())
        self.count += len(present)
        self.missing += len(cells) - len(present)
        if len(present) < len(cells):
            cells = cells.take(present)
        if isinstance(cells, Numbers):
            self._add_numbers(cells.values)
        else:
            self._add_strings(cells)

    def _add_numbers(self, values: Array) -> None:
        if values.dtype.kind in "Mm":
            values = values.view(np.int64)
        elif values.dtype.kind == "f":
            finite = values[np.isfinite(values)]
            self._not_finite += len(values) - len(finite)
            values = finite + 0.0  # Minus zero counts as zero.
        if values.dtype != bool:
            self._values.add(values)
        self._tally.add(arrow_view(values.astype(np.float32) if values.dtype == "f2" else values))

    def _add_strings(self, cells: Strings) -> None:
        sizes = np.diff(cells.offsets)
        short = np.flatnonzero(sizes <= _LONGEST_COUNTED)
        self._too_long += len(cells) - len(short)
        self._tally.add((cells.take(short) if len(short) < len(cells) else cells).flat)
        if cells.is_text:
            self._sizes.add(numpy_view(pc.utf8_length(cells.flat), np.int64))
        else:
            self._sizes.add(sizes)

    def result(self) -> Field:
        tally = self._tally
        distinct = tally.capacity + 1 if tally.slack else len(tally) + min(self._too_long, 1)
        return Field(
            name=self.name,
            dtype=type_name(self.dtype),
            shape=self.shape,
            count=self.count,
            missing=self.missing,
            not_finite=self._not_finite,
            values=_distribution(self._values, self.dtype),
            lengths=_distribution(self._lengths, np.dtype(np.int64)),
            sizes=_distribution(self._sizes, np.dtype(np.int64)),
            distinct=distinct,
            distinct_exact=not tally.slack and self._too_long < 2,
            commonest=[
                Common(_plain(value, self.dtype), count, exact)
                for value, count, exact in tally.commonest(_COMMONEST)
            ],
            images=self.images.count,
            heights=_distribution(self.images.heights, np.dtype(np.int64)),
            widths=_distribution(self.images.widths, np.dtype(np.int64)),
            damaged=self.images.damaged,
        )


def _distribution(spread: Spread, dtype: np.dtype[Any]) -> Distribution | None:
    if not spread.count:
        return None
    edges, counts = spread.histogram()
    mean, std = (
        figure if math.isfinite(figure) and dtype.kind not in "Mm" else None
        for figure in (spread.mean, spread.std)
    )
    edges = [_plain(edge, dtype) for edge in edges]
    return Distribution(edges[0], edges[-1], mean, std, edges, counts)


def _plain(value: Any, dtype: np.dtype[Any]) -> Any:
    """A value that JSON can hold. A float32 gets the fewest digits that identify it."""
    if dtype.kind in "Mm":
        return str(np.int64(value).view(dtype))
    if isinstance(value, float):
        return float(str(dtype.type(value)))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
