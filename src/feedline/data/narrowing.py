"""Finds the fields whose values float32 would lose, rather than merely round.

Values are lost where they are large and close together, as timestamps are. No single value shows
that, so a stream is judged by the first large values of each field.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from feedline.data.columns import Array, Column, Index, Numbers
from feedline.data.lists import leaf_of

LARGE = 2.0**15  # Below this, float32 moves no value by more than a thousandth.
EXACT_IN_FLOAT32 = 2**24  # From here on, it skips whole numbers.
SAMPLE = 1024  # The native collector has the same `LARGE` and `SAMPLE`.
MERGES = "would merge distinct values"
_FEWEST_MERGED = 8
_NOISE_BITS = 8  # Results of arithmetic that differ only in these last bits count as one value.

Fault = tuple[int, str]


def large_cells(values: Array) -> Index:
    """The flat positions of the finite values that are large."""
    cells = np.flatnonzero(np.abs(values) >= np.float32(LARGE))
    return cells[np.isfinite(values.flat[cells])] if len(cells) else cells


def least_rounding_to(values: Array) -> Array:
    """For each value, the least float64 that is the same in float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(np.float32)
        middle = (narrow.astype(np.float64) + np.nextafter(narrow, np.float32(-np.inf))) / 2
        return np.where(middle.astype(np.float32) == narrow, middle, np.nextafter(middle, np.inf))


def survive_float32(points: Array) -> Array:
    """For sorted points, whether float32 moves each far less than the way to its neighbours."""
    with np.errstate(invalid="ignore"):
        gaps = np.diff(points, prepend=-np.inf, append=np.inf)
        nearest, moved = np.fmin(gaps[:-1], gaps[1:]), points - least_rounding_to(points)
    limit = np.where(np.isfinite(nearest), EXACT_IN_FLOAT32, LARGE)
    survive: Array = (np.abs(points) < limit) & (moved < nearest / 100)
    return survive


class Narrowing:
    """Follows one stream of float64 values that become float32, whatever its blocks are.

    With a `sample` of 0 it looks only for overflow, which needs no order.
    """

    def __init__(self, sample: int = SAMPLE) -> None:
        self._sample = sample
        self._seen: dict[Hashable, Array] = {}

    def loss(self, field: Hashable, values: Array) -> Fault | None:
        """The flat position at which a field's next values prove lost, and what float32 does."""
        if not len(cells := large_cells(values)):
            return None
        large, faults = values.flat[cells], []
        with np.errstate(over="ignore"):
            if (overflow := np.isinf(large.astype(np.float32))).any():
                faults.append((int(cells[overflow][0]), f"would change {large[overflow][0]}"))
        seen = self._seen.get(field, np.zeros(0))
        if room := self._sample - len(seen):
            sample = np.concatenate([seen, large[:room]], dtype=np.float64)
            if (place := _first_wholesale_merge(sample)) is None:
                self._seen[field] = sample
            else:
                reason = f"{MERGES} such as {sample[place]}"
                faults.append((int(cells[place - len(seen)]), reason))
        return min(faults, default=None)

    def python_loss(self, fields: Iterable["LargeFloats"]) -> tuple[int, ValueError] | None:
        """The first row at which Python floats prove lost, and the error for it."""
        faults = [
            (int(rows[fault[0]]), f"Python floats become float32, which in {name} {fault[1]}")
            for name, rows, values in fields
            if (fault := self.loss(name, values))
        ]
        if not faults:
            return None
        row, reason = min(faults)
        remedy = "wrap them in np.float64 to keep them, or in np.float32 to accept that"
        return row, ValueError(f"{reason}; {remedy}")


def _first_wholesale_merge(values: Array) -> int | None:
    """Where more of the distinct values so far have fallen together than chance explains."""
    rounded = (values.view(np.int64) + (1 << (_NOISE_BITS - 1))) >> _NOISE_BITS
    firsts = np.sort(np.unique(rounded, return_index=True)[1])
    distinct, merges = values[firsts], np.ones(len(firsts), bool)
    with np.errstate(over="ignore"):
        merges[np.unique(distinct.astype(np.float32), return_index=True)[1]] = False
    merged = merges.cumsum()
    share = np.where(np.abs(distinct) >= EXACT_IN_FLOAT32, 0.02, 0.5)
    wholesale = merges & (merged >= _FEWEST_MERGED) & (merged > share * np.arange(len(firsts)))
    return int(firsts[wholesale.argmax()]) if wholesale.any() else None


class LargeFloats(NamedTuple):
    """A field's first large Python floats as they were before they became float32."""

    name: str
    rows: Index
    values: Array


def holds_large_floats(column: Column) -> bool:
    leaf = leaf_of(column)
    narrow = isinstance(leaf, Numbers) and leaf.stored_dtype == np.float32
    return narrow and bool(len(large_cells(leaf.stacked())))


def large_floats(name: str, given: Any, column: Column) -> list[LargeFloats]:
    """What `Narrowing.python_loss` needs of the rows that a column was made of."""
    if not isinstance(given, list | tuple) or not holds_large_floats(column):
        return []
    pairs = ((row, value) for row, item in enumerate(given) for value in _large_in([item]))
    found = list(islice(pairs, SAMPLE))
    return [LargeFloats(name, *map(np.array, zip(*found)))] if found else []


def _large_in(items: Sequence[Any]) -> Iterator[float]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _large_in(item)
        elif type(item) is float and LARGE <= abs(item) < np.inf:
            yield item
