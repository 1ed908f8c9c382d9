"""The column whose rows vary in length, and the operations that span all column kinds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self, cast

import numpy as np

from feedline import _native
from feedline.data.columns import (
    STRINGS_AT_ONCE,
    Array,
    Column,
    Dense,
    Index,
    JsonValues,
    Numbers,
    Strings,
    expand_ranges,
    offsets_of,
    type_name,
)
from feedline.data.ragged import Ragged

_LONG_ROW = 8192  # From this many values in a row, copying whole rows beats indexing each value.


@dataclass(slots=True, eq=False)
class Lists(Column):
    """Row i is child[offsets[i]:offsets[i + 1]]. A batch, a sentence and an image are all this."""

    offsets: Index  # from 0 to len(child)
    child: Column
    ragged: bool = False  # stacks to a Ragged even when the lengths happen to be equal
    valid: Array | None = None  # False for a null list, which users get as an empty one.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.child.dtype

    @property
    def rank(self) -> int:
        return self.child.rank + 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.child.nbytes

    @property
    def lengths(self) -> Index:
        return self.offsets[1:] - self.offsets[:-1]

    def common_length(self) -> int | None:
        """The length of every row, or None if they differ."""
        width = len(self.child) // max(len(self), 1)
        if width * len(self) != len(self.child):
            return None
        return None if len(self) > 1 and (self.lengths != width).any() else width

    def slice(self, start: int, stop: int) -> Self:
        offsets = self.offsets[start : stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        valid = None if self.valid is None else self.valid[start:stop]
        return type(self)(offsets - first, self.child.slice(first, last), self.ragged, valid)

    def take(self, index: Index) -> Self:
        leaf = leaf_of(self)
        if len(index) and isinstance(leaf, Numbers) and len(leaf) > _LONG_ROW * len(self):
            taken = concat(*(self.slice(row, row + 1) for row in index.tolist()))
            is_view = np.may_share_memory(cast(Numbers, leaf_of(taken)).values, leaf.values)
            return cast(Self, taken.copy() if is_view else taken)
        starts = self.offsets[index]
        offsets = offsets_of(self.offsets[index + 1] - starts)
        child = self.child.take(expand_ranges(starts, offsets))
        valid = None if self.valid is None else self.valid[index]
        return type(self)(offsets, child, self.ragged, valid)

    def copy(self) -> Self:
        return type(self)(self.offsets, self.child.copy(), self.ragged, self.valid)

    def stacked(self) -> Any:
        dense = densify(self)
        if not isinstance(dense, Lists):
            return dense.stacked()
        child = self.child if isinstance(self.child, Strings) else self.child.stacked()
        return Ragged._wrap(child, self.offsets.copy())

    def rows(self) -> Iterable[Any]:
        if isinstance(self.child, Strings):
            return chain.from_iterable(self._string_rows(self.child))
        if not isinstance(self.child, Lists):
            values = self.child.stacked()
            if len(self) == 1:
                return [values]
            if (width := self.common_length()) is not None:
                return values.reshape(len(self), width, *values.shape[1:])  # type: ignore[no-any-return]
            return _native.cut_views(values, np.ascontiguousarray(self.offsets), None)
        inner = self.child
        if inner.ragged or isinstance(inner.child, Lists) or self.first_uneven() is not None:
            return [inner.slice(*bounds).stacked() for bounds in pairwise(self.offsets.tolist())]
        # Padded batches: each row is a rectangle of its own width.
        return _native.cut_views(inner.child.stacked(), inner.offsets[self.offsets], self.lengths)

    def _string_rows(self, strings: Strings) -> Iterator[Iterable[Array]]:
        bounds = self.offsets.tolist()
        step = STRINGS_AT_ONCE * len(self) // max(strings.size, 1)
        if step <= 1:
            yield strings.stretches(bounds)
            return
        groups = [bounds[first : first + step + 1] for first in range(0, len(self), step)]
        for group, values in zip(groups, strings.stretches([0, *(g[-1] for g in groups)])):
            yield [values[start - group[0] : stop - group[0]] for start, stop in pairwise(group)]

    def first_uneven(self) -> tuple[int, int] | None:
        """Two items of one row whose lengths differ, as positions in `child`; None if none do."""
        lengths = cast(Lists, self.child).lengths
        changes = np.zeros(len(lengths) + 1, bool)
        np.not_equal(lengths[1:], lengths[:-1], out=changes[1:-1])
        changes[self.offsets] = False
        return (int(changes.argmax()) - 1, int(changes.argmax())) if changes.any() else None

    def row_of(self, item: int) -> int:
        return int(self.offsets.searchsorted(item, "right")) - 1

    def first_undeliverable(self) -> tuple[int, str] | None:
        found = self.child.first_undeliverable()
        return found and (self.row_of(found[0]), found[1])


def as_lists(column: Column) -> Lists:
    """A column of rank 1 or more, with its first axis spelled out as offsets."""
    if isinstance(column, Lists):
        return column
    dense = cast(Dense, column)
    width, *rest = dense.shape
    offsets = np.arange(len(dense) + 1, dtype=np.int64) * width
    return Lists(offsets, dense.reshape(len(dense) * width, tuple(rest)))


def densify(column: Column) -> Column:
    """The same values in a fixed shape, if they have one and are not meant to be ragged."""
    if not isinstance(column, Lists) or column.ragged:
        return column
    width = column.common_length()
    child = column.child if width is None else densify(column.child)
    if width is None or not isinstance(child, Dense):
        return column
    return child.reshape(len(column), (width, *child.shape))


def leaf_of(column: Column) -> Dense:
    """The innermost column, which holds the values."""
    while isinstance(column, Lists):
        column = column.child
    return cast(Dense, column)


def with_leaf(column: Column, leaf: Column) -> Column:
    """The nesting of `column` around other values."""
    if isinstance(column, Lists):
        return replace(column, child=with_leaf(column.child, leaf))
    return leaf


def flatten(column: Column) -> tuple[Index, Dense]:
    """All values as scalars in row-major order, and where each row's begin."""
    bounds: Index = np.arange(len(column) + 1)
    while column.rank:
        lists = as_lists(column)
        bounds, column = lists.offsets[bounds], lists.child
    return bounds, cast(Dense, column)


def row_of_cell(column: Column, cell: Any) -> Any:
    """The row that holds a value of `flatten(column)`; for an array of them, the rows."""
    return flatten(column)[0].searchsorted(cell, "right") - 1


def describe_type(column: Column) -> str:
    return type_name(column.dtype) + (f" of rank {column.rank}" if column.rank else "")


def concat(*columns: Column) -> Column:
    """Joins columns of one type and rank. Empty ones have no say in the type."""
    parts: Sequence[Any] = [column for column in columns if len(column)] or columns[:1]
    first = parts[0]
    if len(parts) == 1:
        return cast(Column, first)
    forms = {(kind_of(p), None if type(p) is Lists else (p.dtype, p.shape)) for p in parts}
    if len(forms) == 1 and type(first) is not Lists:
        return _concat_numbers(parts) if isinstance(first, Numbers) else _concat_strings(parts)
    if all(part.rank for part in parts):
        if any(isinstance(part, Lists) or part.shape != first.shape for part in parts):
            return _concat_lists([as_lists(part) for part in parts])
    elif any(isinstance(part, JsonValues) for part in parts):
        parts = list(map(empty_lists_as_json, parts))
        if all(type(part) is JsonValues and not part.rank for part in parts):
            return _concat_strings(parts)
    kinds = " and ".join(dict.fromkeys(map(describe_type, parts)))
    raise TypeError(f"a field must keep one type, but its rows are {kinds}")


def kind_of(column: Column) -> type[Column]:
    """Its class, but numbers that are not yet stacked count as any others."""
    return Numbers if isinstance(column, Numbers) else type(column)


def empty_lists_as_json(column: Column) -> Column:
    """`[]` shows no type, so a column of nothing else can join json values. Others are kept."""
    if column.rank == 1 and not len(as_lists(column).child):
        return JsonValues.from_values([[]] * len(column))
    return column


def _concat_lists(parts: Sequence[Lists]) -> Lists:
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    child = concat(*(part.child for part in parts))
    joined = Lists(offsets, child, any(part.ragged for part in parts))
    if any(part.valid is not None for part in parts):
        flags = [np.ones(len(p), bool) if p.valid is None else p.valid for p in parts]
        joined.valid = np.concatenate(flags)
    return joined


def _concat_strings(parts: Sequence[Strings]) -> Strings:
    packed = _native.join_strings([part.buffers() for part in parts])
    joined = type(parts[0])(*packed, parts[0].is_text, sum(map(len, parts)), parts[0].shape)
    if any(part.valid is not None for part in parts):
        joined.valid = np.concatenate([part.presence().ravel() for part in parts])
    return joined


def _concat_numbers(parts: Sequence[Numbers]) -> Numbers:
    joined = _joined_numbers(parts)
    if parts[0].stored_dtype.metadata:  # NumPy drops the time zone.
        joined.values = joined.values.view(parts[0].stored_dtype)
    return joined


def _joined_numbers(parts: Sequence[Numbers]) -> Numbers:
    if not any(part.as_float or part.valid is not None for part in parts):
        return Numbers(np.concatenate([part.values for part in parts]))
    as_float = all(part.as_float for part in parts)
    values = np.concatenate([part.values if as_float else part.stacked() for part in parts])
    gapped = any(part.valid is not None for part in parts)
    valid = np.concatenate([part.presence() for part in parts]) if gapped else None
    return Numbers(values, valid, as_float)
