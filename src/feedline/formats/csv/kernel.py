"""Drives the native decoder, which turns records into columns and stacked rows in one pass."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.columns import TEXT, Array, Dense, Index, Numbers, Strings, offsets_of
from feedline.data.utf8 import NOT_UTF8, invalid_utf8
from feedline.formats.base import Spans
from feedline.formats.csv.cells import CellType
from feedline.formats.csv.layout import Dialect

_FLOAT32, _FLOAT64, _INT64 = np.dtype(np.float32), np.dtype(np.float64), np.iinfo(np.int64)


class Output(NamedTuple):
    """An array to fill: one column, or a stack with a column of each type in its rows."""

    dtype: np.dtype[Any]
    types: Sequence[CellType]
    stacked: bool


class Decoded(NamedTuple):
    columns: list[Dense]  # one for each output
    uneven: dict[int, int]  # by row: a wrong number of fields, or -1 for a misplaced quote
    faults: dict[int, tuple[int, str]]  # for a row with bad cells: the first one's column, and why
    merged: Index  # the rows of several lines that would each be a row if quotes were plain
    exact: bool  # false if a stack of floats cannot hold some value of a good row


class _Type(IntEnum):
    TEXT, INTEGER, BOOLEAN, FLOAT32, FLOAT64, OTHER = range(6)


class _Rule(NamedTuple):
    """`CellRule` in native/csv/decode.h."""

    type: _Type
    inferred: bool
    low: int
    high: int
    point: str
    markers: tuple[str, ...]
    fill: bytes
    has_default: bool


def column_of(kind: CellType) -> Output:
    return Output(kind.dtype, (kind,), False)


def stack_of(types: Sequence[CellType]) -> Output | None:
    """The stack that `select` would make of these columns; None to leave it to `select`."""
    distinct = set(types)
    dtypes = {_FLOAT64 if kind.as_float else kind.dtype for kind in distinct}
    if all(dtype.kind in "iufb" for dtype in dtypes):
        dtype = np.result_type(*dtypes)
        dtype = _FLOAT32 if dtype.kind == "f" else dtype
        defaults = (np.frombuffer(k.default, k.dtype) for k in distinct if k.default is not None)
        return Output(dtype, types, True) if all(_holds(dtype, d) for d in defaults) else None
    dtype = dtypes.pop()
    return Output(dtype, types, True) if dtype.kind in "TO" and not dtypes else None


class Decoder:
    """Fills several outputs. Their columns are numbered consecutively, across all of them."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._outputs = outputs
        self._firsts = offsets_of([len(output.types) for output in outputs])
        numbers: dict[tuple[CellType, np.dtype[Any]], int] = {}
        self._rule_numbers = np.array(
            [
                numbers.setdefault((kind, o.dtype), len(numbers))
                for o in outputs
                for kind in o.types
            ],
            np.int64,
        )
        self._types = [kind for kind, _ in numbers]
        self._rules = [_rule(kind, stored) for kind, stored in numbers]
        self._shapes = [
            (len(types), 0 if dtype.kind in "TO" else dtype.itemsize, dtype.kind == "f")
            for dtype, types, _ in outputs
        ]
        # In a stack of floats, a missing integer or boolean is an error and not NaN.
        self._required = {
            number: slots
            for number, (dtype, types, stacked) in enumerate(outputs)
            if stacked and dtype.kind == "f"
            if (slots := [i for i, k in enumerate(types) if k.dtype.kind != "f" and not k.as_float])
        }

    def decode(
        self,
        spans: Spans,
        dialect: Dialect,
        fields: int,
        positions: Index,
        portable: bool = False,
    ) -> Decoded:
        """Reads records of `fields` fields. `positions` gives the field of each column."""
        text, starts, ends = spans
        plan = self._rules, self._rule_numbers, self._shapes
        arrays, (rows, counts), odd, merged = _native.decode_csv(
            text, starts, ends, dialect, fields, positions, *plan, portable
        )
        length, uneven = len(starts), dict(zip(rows.tolist(), counts.tolist()))
        columns: list[Any] = []
        bad: list[tuple[int, int, str]] = []  # column, row and reason
        for (dtype, types, stacked), (data, offsets, valid, ascii) in zip(self._outputs, arrays):
            shape = (len(types),) if stacked else ()
            valid = None if valid is None else valid.view(bool)
            if offsets is not None:
                column = Strings(data, offsets, dtype == TEXT, length, shape, valid)
                for cell in () if ascii or dtype != TEXT else invalid_utf8(column.flat):
                    number = int(self._firsts[len(columns)]) + cell % len(types)
                    bad.append((number, cell // len(types), f"cannot be read: {NOT_UTF8}"))
                columns.append(column)
            elif stacked:
                columns.append(Numbers(data.view(dtype), valid).reshape(length, shape))
            else:
                columns.append(Numbers(data.view(dtype), valid, types[0].as_float))

        exact = not len(odd[0]) or self._convert_odd(*odd, columns, bad)
        faults = {row: (column, why) for column, row, why in sorted(bad, reverse=True)}
        for number, slots in self._required.items():
            if (valid := columns[number].valid) is not None:
                gaps = np.flatnonzero(~valid[:, slots].all(axis=1)).tolist()
                exact = exact and all(row in faults or row in uneven for row in gaps)
        return Decoded(columns, uneven, faults, merged, exact)

    def _convert_odd(
        self,
        rows: Index,
        numbers: Index,
        text: Any,
        columns: list[Numbers],
        bad: list[tuple[int, int, str]],
    ) -> bool:
        """Converts the cells that the kernel left, or adds them to `bad`.

        Returns False if a stack cannot hold one of the values exactly.
        """
        cells, exact = Strings.from_buffers(text, True), True
        owners = np.searchsorted(self._firsts, numbers, "right") - 1
        for rule, index in _groups(self._rule_numbers[numbers]):
            converted, faults = self._types[rule].convert(cells.take(index).flat)
            assert isinstance(converted, Numbers)
            bad += [(int(numbers[index[i]]), int(rows[index[i]]), why) for i, why in faults.items()]
            index, values = (np.delete(a, list(faults)) for a in (index, converted.values))
            for owner, part in _groups(owners[index]):
                target, places = columns[owner].values, index[part]
                exact = exact and _holds(target.dtype, values[part])
                if exact:
                    slots = numbers[places] - self._firsts[owner]
                    target.reshape(len(target), -1)[rows[places], slots] = values[part]
        return exact


def _groups(keys: Index) -> Iterator[tuple[int, Index]]:
    """Each distinct key, and where it occurs."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]))


def _holds(stack: np.dtype[Any], values: Array) -> bool:
    """Whether `select` would stack these values without an error."""
    if stack.kind != "f" or stack == values.dtype:
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        held = values.astype(stack)
        if values.dtype.kind == "f":
            return not (np.isinf(held) & np.isfinite(values)).any()
        return bool((held.astype(values.dtype) == values).all())


def _rule(kind: CellType, stored: np.dtype[Any]) -> _Rule:
    dtype, default = kind.dtype, kind.default
    if dtype.kind in "TO":
        return _Rule(
            _Type.TEXT, False, 0, 0, ".", kind.na_values, default or b"", default is not None
        )
    low = high = 0
    if dtype.kind in "iu":
        way, limits = _Type.INTEGER, np.iinfo(dtype)
        low, high = limits.min, min(limits.max, _INT64.max)
    elif dtype in (_FLOAT32, _FLOAT64) and kind.has_plain_point:
        way = _Type.FLOAT32 if dtype == _FLOAT32 else _Type.FLOAT64
    else:
        way = _Type.BOOLEAN if dtype.kind == "b" else _Type.OTHER
    if default is None:
        fill = np.array({"f": np.nan, "M": "NaT"}.get(stored.kind, 0), stored)
    else:
        fill = np.frombuffer(default, dtype).astype(stored)
    point, markers = kind.decimal if kind.has_plain_point else ".", kind.markers + kind.na_values
    return _Rule(way, kind.inferred, low, high, point, markers, fill.tobytes(), default is not None)
