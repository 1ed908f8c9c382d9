"""From a decoded record batch to columns: their types, their checks, and their size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedline import _native
from feedline.config import Options
from feedline.data.arrow import from_arrow, is_list, is_number, split_list, unwrapped
from feedline.data.columns import Index, JsonValues, Numbers, Strings, arrow_view, offsets_of
from feedline.data.lists import leaf_of, row_of_cell
from feedline.data.structure import Nest
from feedline.data.unstacked import Unstacked
from feedline.data.utf8 import invalid_utf8
from feedline.errors import excerpt, printable
from feedline.formats.base import Faults
from feedline.formats.json.faults import invalid_json
from feedline.formats.parquet.sizes import block_bytes
from feedline.formats.parquet.types import Misfit, common_dtype, converted, misfits, plain_type

_ARROW_LETTERS = dict(zip(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4"], "cCsSiIlLf"))


def block_bounds(batch: pa.RecordBatch, names: Sequence[str], options: Options) -> list[int]:
    """Where to cut a batch, so that each part fits a block once dictionaries are expanded.

    `names` are the columns that may have any.
    """
    bounds = {0, len(batch), *range(0, len(batch), options.block_rows or len(batch))}
    sizes = sum(_expanded_sizes(batch[name]) for name in names)
    if np.sum(sizes) > (limit := 2 * block_bytes(options, batch.num_columns)):
        blocks = np.cumsum(sizes) // limit
        bounds.update((np.flatnonzero(blocks[1:] != blocks[:-1]) + 1).tolist())
    return sorted(bounds)


def _expanded_sizes(array: pa.Array) -> Any:
    """The bytes that each row takes from dictionaries of strings, or 0 for all."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _expanded_sizes(array.storage)
    if pa.types.is_struct(kind):
        return sum(map(_expanded_sizes, array.flatten()))
    if is_list(kind):
        offsets, items = split_list(unwrapped(array))
        sizes = _expanded_sizes(items)
        return np.diff(offsets_of(sizes)[offsets]) if np.ndim(sizes) else 0
    if pa.types.is_dictionary(kind) and len(array.dictionary):
        values = from_arrow(array.dictionary, copy=False)
        if isinstance(values, Strings):
            return np.diff(values.offsets)[from_arrow(array.indices, copy=False).values]
    return 0


def as_asked(
    array: pa.Array, wanted: pa.DataType, name: str, every: bool, faults: Faults
) -> pa.Array:
    """The array with the type that `dtype=` gave it. Rows that do not fit are null, and `faults`.

    Unless `every` fault is wanted, all the rows from the first one on are null.
    """
    try:
        return converted(array, wanted, asked=True)
    except Misfit:
        rows = list(islice(misfits(array, wanted), None if every else 1))
    kind = plain_type(pa.field(name, array.type))
    reason = f"field {name!r} is {_shown(kind)} in the file, and this value does not fit its dtype"
    if dtype := common_dtype(kind, kind):
        reason += f"; pass dtype={{{name!r}: {dtype!r}}}"
    good = np.ones(len(array), bool)
    good[rows if every else slice(rows[0], None)] = False
    for row in rows:
        faults.setdefault(row, reason)
    return converted(array.take(arrow_view(np.arange(len(good)), good)), wanted, asked=True)


def mismatch(name: str, array: pa.Array, wanted: pa.DataType) -> str:
    """The message for a column whose type differs between files."""
    kind = plain_type(pa.field(name, array.type))
    remedy = "read the files separately, or pass columns= to leave it out"
    if dtype := common_dtype(kind, wanted):
        remedy = f"pass dtype={{{name!r}: {dtype!r}}} to read both"
    types = f"{_shown(kind)} here and {_shown(wanted)} in the first file"
    return f"column {excerpt(name)} is {types}; {remedy}"


def _shown(kind: pa.DataType) -> str:
    return printable(str(kind).replace("large_", ""))


def check_text(column: Nest, name: str, faults: Faults) -> None:
    """Adds the rows whose text is not UTF-8 or JSON. PyArrow takes both on trust."""
    if isinstance(column, dict):
        for key, part in column.items():
            check_text(part, f"{name}/{key}", faults)
    elif isinstance(leaf := leaf_of(column), Strings) and leaf.is_text:
        cells = leaf.reshape(leaf.size, ())
        bad = dict.fromkeys(invalid_utf8(cells.flat), ("is not UTF-8", "bytes"))
        if isinstance(cells, JsonValues):
            bad = dict.fromkeys(invalid_json(cells), ("is not JSON", "str")) | bad
        rows = row_of_cell(column, list(bad)).tolist() if bad else []
        for row, (why, dtype) in zip(rows, bad.values()):
            faults.setdefault(row, f"field {name!r} {why}; pass dtype={{{name!r}: {dtype!r}}}")


@dataclass(frozen=True)
class Stack:
    """Columns of a record batch that `select` makes one matrix of."""

    positions: Index
    dtype: np.dtype[Any]
    is_exact: bool  # whether `dtype` holds every value of the columns' types

    @classmethod
    def of(cls, positions: Sequence[int], kinds: Sequence[pa.DataType]) -> Self | None:
        if not all(map(is_number, kinds)):
            return None
        common = np.result_type(*(from_arrow(pa.nulls(0, kind)).dtype for kind in set(kinds)))
        dtype = np.dtype("f4") if common.kind == "f" else common
        return cls(np.array(positions, np.int64), dtype, dtype == common)

    def matrix(self, batch: pa.RecordBatch, later: bool = False) -> Numbers | None:
        """None if there are nulls or a value would change, which is for `select` to deal with.

        With `later`, which needs `is_exact`, the columns are left for a shuffle to stack.
        """
        columns = _native.arrow_columns(batch, self.positions, _ARROW_LETTERS[self.dtype.str[1:]])
        if columns and later:
            return Unstacked(columns, range(len(batch)), self.dtype)
        data = columns.stack(0, len(batch)) if columns else None
        return None if data is None else Numbers(data.view(self.dtype).reshape(len(batch), -1))
