"""Turns users' values into columns. Columns never share memory that a user can change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np
import optree

from feedline import _native
from feedline.data.columns import Column, Dense, JsonValues, Numbers, Strings, is_json, offsets_of
from feedline.data.lists import (
    Lists,
    as_lists,
    concat,
    densify,
    describe_type,
    empty_lists_as_json,
    leaf_of,
    with_leaf,
)
from feedline.data.ragged import Ragged
from feedline.data.scalars import scalar_dtype, stack_scalars
from feedline.data.structure import Nest, is_table, map_leaves, rebuild, table_fields
from feedline.errors import excerpt

_IMMUTABLE = {str, bytes, bool, int, float, np.float32, np.float64, np.int64}
_ONE_ROW = np.array([0, 1], np.int64)


def to_column(values: Any) -> Column:
    """An array, list or Ragged as a column with a row for each item of its first axis."""
    if isinstance(values, Column):
        return values
    if isinstance(values, Ragged):
        return Lists(values.offsets.copy(), to_column(values._values), ragged=True)
    if isinstance(values, list | tuple):
        column = densify(stack(values, promote=True))
        return replace(column, ragged=True) if isinstance(column, Lists) else column

    array = np.asarray(values)
    if array.ndim == 0 or isinstance(values, Mapping):
        raise TypeError(f"expected an array or a list of rows, not {excerpt(values)}")
    if np.ma.is_masked(values) and array.dtype.kind in "iufbcMmUS":
        return _masked_column(values)
    if array.dtype.kind in "iufbcMm":
        return Numbers(array.astype(array.dtype.newbyteorder("="), order="C"))
    if is_json(array.dtype):
        flat: Column = JsonValues.from_values(array.flat)
    elif array.dtype.kind == "T":
        flat = _text_column(array.ravel())
    elif array.dtype.kind in "US" or (array.dtype.kind == "O" and not array.size):
        flat = Strings.from_objects(array.ravel().tolist(), text=array.dtype.kind == "U")
    elif array.dtype.kind == "O":
        flat = to_column(array.ravel().tolist())
    else:
        raise TypeError(f"arrays of dtype {array.dtype} are not supported; use a dict of arrays")
    if isinstance(flat, Strings | Numbers):
        return flat.reshape(len(array), (*array.shape[1:], *flat.shape))
    return flat if array.ndim == 1 else to_column(array.tolist())


def _masked_column(values: Any) -> Column:
    """A masked cell is a missing value, whatever lies under the mask."""
    gap = {"f": np.nan, "c": np.nan, "M": "NaT", "m": "NaT", "U": "", "S": b""}
    filler = np.array(gap.get(values.dtype.kind, 0), values.dtype)
    column = cast(Dense, to_column(np.where(values.mask, filler, values.data)))
    column.valid = ~values.mask.ravel() if isinstance(column, Strings) else ~values.mask
    return column


def _text_column(texts: Any) -> Strings:
    if not hasattr(texts.dtype, "na_object"):
        return Strings.from_buffers(_native.pack_text_array(texts), text=True)
    # NumPy stores no text for a cell that equals the dtype's `na_object`, even if that is text.
    cells = texts.tolist()
    valid = np.array([isinstance(cell, str) for cell in cells], bool)
    column = Strings.from_objects(cell if isinstance(cell, str) else "" for cell in cells)
    return column if valid.all() else replace(column, valid=valid)


def stack(rows: Sequence[Any], promote: bool = False) -> Column:
    """Single values as a column. With `promote`, numbers of several types get a common one."""
    kinds = set(map(type, rows))
    dtypes = set(map(scalar_dtype, kinds))
    if not any(dtype is None for dtype in dtypes):
        return stack_scalars(rows, promote)

    if any(issubclass(kind, Mapping) for kind in kinds):
        return _json_column(rows)
    if kinds <= {list, tuple}:
        items = list(chain.from_iterable(rows))
        if promote or len(set(map(type, items))) <= 1:
            child = stack(items, promote)
            if isinstance(child, JsonValues):  # A list that holds dicts is one json value.
                return _json_column(rows)
            return Lists(offsets_of(list(map(len, rows))), child)
    elif kinds == {np.ndarray} and rows[0].ndim:
        forms = {(row.dtype, row.ndim, row.shape[1:]) for row in rows}
        if len(forms) == 1:
            return Lists(offsets_of(list(map(len, rows))), to_column(np.concatenate(rows)))
    return concat(*map(one_row, rows))


def one_row(value: Any) -> Column:
    """A single value as a column of length 1."""
    if scalar_dtype(type(value)) is not None:
        return stack([value])
    if isinstance(value, Column):
        return value
    if isinstance(value, Mapping):
        return _json_column([value])
    if not isinstance(value, Ragged | list | tuple):
        array = np.asanyarray(value)
        if array.ndim == 0:
            if array.dtype == object and not isinstance(array[()], str | bytes):
                hint = " (is a `return` missing?)" if value is None else ""
                raise TypeError(
                    "an element is made of numbers, strings and arrays, in tuples and dicts; "
                    f"{excerpt(value)} is none of these{hint}"
                )
            return to_column(array.reshape(1))
        value = array
    child = stack(value, promote=True) if isinstance(value, list | tuple) else to_column(value)
    if isinstance(child, JsonValues) and isinstance(value, list | tuple):
        return _json_column([value])
    return Lists(_ONE_ROW * len(child), child)


def _json_column(rows: Sequence[Any]) -> Column:
    """Dicts in a list are json values, in which an array would lose its type and shape."""
    rows = list(map(snapshot, rows))
    if _holds_array(rows):
        raise TypeError(
            "a list of dicts is a json value, which cannot hold arrays; return a dict of arrays, "
            "make such batches with collate(fn, batch_size), or call .tolist() on the arrays"
        )
    return JsonValues.from_values(rows)


def _holds_array(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_array, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.kind in "iufb"


def snapshot(value: Any) -> Any:
    """An element that stays as it is now, though the function that gave it reuses its buffers."""
    kind = type(value)
    if kind in _IMMUTABLE or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: snapshot(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return rebuild(value, map(snapshot, value))
    if kind is list:
        return value.copy() if set(map(type, value)) <= _IMMUTABLE else list(map(snapshot, value))
    if is_table(value):
        return table_fields(value)
    if kind is not Ragged and (
        hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    ):
        return np.asarray(value).copy()
    return value


class OneType:
    """Holds a stream to the structure and types of its first elements, whatever its blocks are."""

    def __init__(self) -> None:
        self._first: Nest = None

    def check(self, data: Nest) -> Nest:
        """Returns `data`, with keys ordered, and empty lists typed, like the earlier ones."""
        if self._first is None:
            self._first = map_leaves(_sample, data)
        if optree.tree_structure(data) == optree.tree_structure(self._first):
            try:
                data = map_leaves(_conform, self._first, data)
            except TypeError:
                pass
            else:
                self._first = map_leaves(_example, self._first, data)
                return data
        now, before = (map_leaves(describe_type, nest) for nest in (data, self._first))
        raise TypeError(
            f"all elements must have one structure and type, but {now} came after {before}; "
            "convert the values, as with float(x) or x.astype(...)"
        )


def _conform(first: Column, column: Column) -> Column:
    if isinstance(first, JsonValues):
        column = empty_lists_as_json(column)
    same_type = column.dtype == first.dtype and is_json(column.dtype) == is_json(first.dtype)
    if column.rank == first.rank and same_type:
        return column
    # An empty list shows neither the type nor the rank of its items.
    if not len(leaf_of(first)) and (
        column.rank or isinstance(column, JsonValues) or not len(first)
    ):
        return column
    if not len(leaf := leaf_of(column)) and column.rank <= first.rank:
        for _ in range(column.rank - leaf.rank):
            first = as_lists(first).child
        return with_leaf(column, first.slice(0, 0))
    raise TypeError


def _example(first: Column, column: Column) -> Column:
    return first if len(leaf_of(first)) else _sample(column)


def _sample(column: Column) -> Column:
    """A column of this type that holds one value at most, and so keeps no block alive."""
    if isinstance(column, Lists):
        child = _sample(column.child)
        return Lists(_ONE_ROW * len(child), child)
    return column.take(np.arange(min(len(column), 1)))
