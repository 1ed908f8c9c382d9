"""`Ragged`: a batch of values whose lengths differ."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.data.columns import (
    BYTES,
    TEXT,
    Array,
    Index,
    Strings,
    expand_ranges,
    is_json,
    offsets_of,
)
from feedline.data.scalars import scalar_dtype, stack_scalars
from feedline.errors import whole

_ALL = slice(None)


class Ragged:
    """Rows of different lengths, stored end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is an array, or another `Ragged` where a further axis varies. Indexing with an integer
    gives a row; with a slice, an index array or a mask, a `Ragged`. Further indices apply within
    each row: `tokens[:, :128]` truncates the rows, and `tokens[:, -1]` gives their last items.
    """

    __slots__ = ("_offsets", "_values")

    # Strings stay packed until `values` is read, so that kernels can pass them on.
    _values: Array | Ragged | Strings
    _offsets: Index

    def __init__(self, values: Any, offsets: Any) -> None:
        if not isinstance(values, Ragged | np.ndarray):
            flat = all(scalar_dtype(type(value)) is not None for value in values)
            values = stack_scalars(values, promote=True).stacked() if flat else np.asarray(values)
        if isinstance(values, np.ndarray) and values.dtype.kind in "US":
            values = values.astype(TEXT if values.dtype.kind == "U" else BYTES)
        bounds = np.asarray(offsets).astype(np.int64, casting="same_kind")
        sound = bounds.ndim == 1 and len(bounds) and (bounds[0], bounds[-1]) == (0, len(values))
        if not sound or (bounds[1:] < bounds[:-1]).any():
            raise ValueError(f"offsets must rise from 0 to the number of values, {len(values)}")
        self._values, self._offsets = values, bounds

    @classmethod
    def _wrap(cls, values: Array | Ragged | Strings, offsets: Index) -> Ragged:
        ragged = object.__new__(cls)
        ragged._values, ragged._offsets = values, offsets
        return ragged

    @property
    def values(self) -> Any:
        """The items of all rows."""
        if isinstance(self._values, Strings):
            self._values = self._values.stacked()
        return self._values

    @property
    def offsets(self) -> Index:
        """Where each row starts in `values`, and where the last one ends."""
        return self._offsets

    @property
    def lengths(self) -> Index:
        """The length of each row."""
        return self._offsets[1:] - self._offsets[:-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the items."""
        return self._values.dtype

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        items = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self._offsets.tolist())]

    def to_dense(self, fill: Any = None) -> Array:
        """An array with each row padded at its end with `fill`: by default 0, "" or b""."""
        items = self.values.to_dense(fill) if isinstance(self.values, Ragged) else self.values
        lengths = self.lengths
        width = int(lengths.max(initial=0))
        dense = np.full((len(self), width, *items.shape[1:]), fill_value(fill, items.dtype))
        dense[np.arange(width) < lengths[:, None]] = items
        return dense

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self._indexed(*_without_ellipsis(key, self._rank))
        if isinstance(key, int | np.integer):
            row = range(len(self))[key]
            return self.values[self._offsets[row] : self._offsets[row + 1]]
        offsets = offsets_of(self.lengths[key])
        return Ragged._wrap(self._items(expand_ranges(self._offsets[:-1][key], offsets)), offsets)

    @property
    def _rank(self) -> int:
        items = self._values
        if isinstance(items, Strings):
            return 2 + items.rank
        return 1 + (items._rank if isinstance(items, Ragged) else items.ndim)

    def _items(self, index: Index) -> Any:
        return (
            self._values.take(index) if isinstance(self._values, Strings) else self._values[index]
        )

    def _indexed(self, rows: Any, within: Any = _ALL, *deeper: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self[rows][within, *deeper]
        chosen = self if isinstance(rows, slice) and rows == _ALL else self[rows]
        starts, lengths, offsets = chosen._offsets[:-1], chosen.lengths, None
        if isinstance(within, slice):
            first, counts, step = _slice_of_each(within, lengths)
            offsets = offsets_of(counts)
            within_rows = expand_ranges(np.zeros_like(starts), offsets)
            index = (starts + first).repeat(counts) + step * within_rows
        else:
            place = whole("an index within rows", within)
            if (short := (place >= lengths) | (place < -lengths)).any():
                row = int(short.argmax())
                raise IndexError(f"row {row} has {lengths[row]} items, so none at index {place}")
            index = starts + (place if place >= 0 else lengths + place)
        items = chosen._items(index)
        if isinstance(items, Strings) and (deeper or offsets is None):
            items = items.stacked()
        items = items[:, *deeper] if deeper else items
        return items if offsets is None else Ragged._wrap(items, offsets)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("a Ragged has no single shape; use .to_dense(), .values or padded_batch")

    def __repr__(self) -> str:
        rows = ", ".join(map(str, self[:6].to_list()))
        return f"Ragged([{rows}{', ...' if len(self) > 6 else ''}], dtype={self.dtype})"


def _without_ellipsis(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    for place, part in enumerate(key):
        if part is Ellipsis:
            return (*key[:place], *[_ALL] * (rank - len(key) + 1), *key[place + 1 :])
    return key or (_ALL,)


def _slice_of_each(part: slice, lengths: Index) -> tuple[Index, Index, int]:
    """Python's `slice.indices` for each length, as the first indices, the counts and the step."""
    step = part.indices(0)[2]
    low, high = np.zeros_like(lengths), lengths
    if step < 0:
        low, high = low - 1, high - 1

    def bound(given: int | None, default: Index) -> Any:
        if given is None:
            return default
        return np.maximum(lengths + given, low) if given < 0 else np.minimum(given, high)

    first = bound(part.start, low if step > 0 else high)
    stop = bound(part.stop, high if step > 0 else low)
    return first, np.maximum(-((first - stop) // step), 0), step


def fill_value(fill: Any, dtype: np.dtype[Any]) -> Array:
    """`fill` as an array of `dtype`, which must be able to hold it. None gives zero or empty."""
    if is_json(dtype):  # None is null.
        value = np.empty((), dtype)
        value[()] = fill
        return value
    wanted = {"T": str, "O": bytes}.get(dtype.kind)
    if wanted:
        if isinstance(fill, str) and wanted is bytes:
            fill = fill.encode()
        value = np.array(wanted() if fill is None else fill, object)
        if all(isinstance(item, wanted) for item in value.flat):
            return value.astype(dtype)
    else:
        value = np.asarray(0 if fill is None else fill)
        if value.dtype.kind in "iufb":
            with np.errstate(invalid="ignore"):
                cast = value.astype(dtype)
            if dtype.kind == "f" or np.all(cast == value):
                return cast
    raise ValueError(f"{fill!r} is not a value of type {wanted.__name__ if wanted else dtype}")
