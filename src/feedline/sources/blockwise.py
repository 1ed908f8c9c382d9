"""Fetching many rows of an indexable object in one call, with the values that `data[i]` gives."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.config import MIB
from feedline.data.arrow import columns_of, from_arrow, is_binary, is_list, is_number, is_text
from feedline.data.collector import take_elements
from feedline.data.columns import Column, Index, Numbers
from feedline.data.lists import Lists, as_lists, flatten, with_leaf
from feedline.data.narrowing import SAMPLE, LargeFloats, large_cells
from feedline.data.structure import Nest, is_table, map_leaves
from feedline.data.values import to_column

_LONGEST_SPAN = 8 * MIB  # that is read whole to pick some of its rows
_SHORT_GAP = 16 << 10  # bytes between two wanted rows that are quicker to read than to pass over
_MOST_HDF5_ROWS = 256  # HDF5 takes time quadratic in the length of a list of indices.


class Fetched(NamedTuple):
    """Columns for the first rows that were asked for, and their large Python floats."""

    data: Nest
    rows: int
    large: list[LargeFloats]


class Indexer:
    """Takes one row at a time, as any indexable object allows."""

    paces_by_time = True  # whether a row may be so slow that only a few should be fetched ahead

    def __init__(self, data: Any) -> None:
        self.data = data

    def one(self, row: int) -> Any:
        return self.data[row]

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        """None if the rows must be fetched one by one. The caller does so after an error too."""
        return None


def indexer_for(data: Any) -> Indexer:
    if isinstance(data, Mapping):
        return _Fields({name: indexer_for(part) for name, part in data.items()})
    if is_instance(data, "datasets", "Dataset", exactly=True):
        return _HuggingFace(data)
    if is_instance(data, "torch.utils.data", "Subset", exactly=True):
        return _Subset(data)
    if is_instance(data, "torch.utils.data", "TensorDataset", exactly=True):
        return _Tensors(data)
    if takes_arrow_rows(data):
        return _ArrowRows(data)
    if _is_array(data):
        return _Array(data)
    if _has_own_getitems(data) and not is_instance(data, "datasets", "Dataset"):
        return _GetItems(data)
    return Indexer(getattr(data, "iloc", data))  # A pandas Series goes by its labels otherwise.


def is_instance(data: Any, module: str, name: str, exactly: bool = False) -> bool:
    """`isinstance` without an import. `exactly` excludes subclasses, which may index otherwise."""
    kind = getattr(sys.modules.get(module), name, ())
    return type(data) is kind if exactly else isinstance(data, kind)


def takes_arrow_rows(data: Any) -> bool:
    """Whether its `take` gives rows as an Arrow table, as that of a Lance dataset does."""
    kind = type(data)
    return hasattr(kind, "take") and hasattr(kind, "count_rows") and not is_table(data)


def _is_array(data: Any) -> bool:
    """Whether it indexes as NumPy does. A `shape` alone does not promise that."""
    if is_instance(data, "torch", "Tensor", exactly=True):
        return True
    converts = hasattr(type(data), "__array__") or hasattr(type(data), "toarray")
    dtype = getattr(data, "dtype", None) if converts and hasattr(data, "shape") else None
    return isinstance(dtype, np.dtype) and dtype.kind in "iufbcOSTU"


def _has_own_getitems(data: Any) -> bool:
    """A subclass that overrides only `__getitem__` would be passed over by its parent's method."""
    for kind in type(data).__mro__:
        if "__getitems__" in vars(kind) or "__getitem__" in vars(kind):
            return callable(vars(kind).get("__getitems__"))
    return False


def _collected(elements: Iterable[Any], most_bytes: int) -> Fetched | None:
    (data, rows, error), large = take_elements(iter(elements), most_bytes)
    return None if error else Fetched(data, rows, large)


class _Array(Indexer):
    """HDF5, Zarr, a tensor, a sparse matrix. HDF5 needs increasing and distinct indices."""

    paces_by_time = False  # A call costs the chunks that it touches, however few rows it takes.

    def __init__(self, data: Any) -> None:
        super().__init__(getattr(data, "iloc", data))
        self._shape = tuple(data.shape[1:])
        self._row_bytes = max(int(np.prod(self._shape)) * data.dtype.itemsize, 1)
        self._is_sparse = hasattr(type(data), "toarray")

    def one(self, row: int) -> Any:
        return self._read(slice(row, row + 1))[0] if self._is_sparse else self.data[row]

    def _read(self, key: slice | Index) -> Any:
        return self.data[key].toarray() if self._is_sparse else np.asanyarray(self.data[key])

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        rows = rows[: most_bytes // self._row_bytes + 1]
        wanted, places = np.unique(rows, return_inverse=True)
        parts = list(self._parts(wanted))
        if any(map(np.ma.is_masked, parts)):
            return None
        values = np.concatenate(parts)[places]
        if values.shape != (len(rows), *self._shape):
            return None
        if values.dtype.kind not in "iufbc":
            return _collected(values, most_bytes)
        column: Column = to_column(values)
        return Fetched(as_lists(column) if column.rank else column, len(rows), [])

    def _parts(self, wanted: Index) -> Iterable[Any]:
        """Rows that lie close together are read as spans, and others by a list of indices."""
        first, last = wanted.item(0), wanted.item(-1)
        far_apart = (last - first) * self._row_bytes > _SHORT_GAP * len(wanted)
        if last - first < len(wanted):
            yield self._read(slice(first, last + 1))
        elif not type(self.data).__module__.startswith("h5py."):  # a dataset, or a view of one
            yield self._read(wanted)
        elif self.data.dtype.hasobject or far_apart:
            for start in range(0, len(wanted), _MOST_HDF5_ROWS):
                yield self._read(wanted[start : start + _MOST_HDF5_ROWS])
        else:
            spans = (wanted - first) * self._row_bytes // _LONGEST_SPAN
            for own in np.split(wanted, np.flatnonzero(np.diff(spans)) + 1):
                yield self._read(slice(own.item(0), own.item(-1) + 1))[own - own[0]]


class _ArrowRows(Indexer):
    paces_by_time = False

    def one(self, row: int) -> Any:
        return columns_of(self.data.take([row]))

    def many(self, rows: Index, most_bytes: int) -> Fetched:
        return Fetched(columns_of(self.data.take(rows.tolist())), len(rows), [])


class _Fields(Indexer):
    """A dict of indexable objects."""

    def __init__(self, fields: dict[Any, Indexer]) -> None:
        super().__init__(fields)
        self.paces_by_time = any(field.paces_by_time for field in fields.values())

    def one(self, row: int) -> Any:
        return {name: field.one(row) for name, field in self.data.items()}

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        data, large = {}, []
        for name, field in self.data.items():
            singly = map(field.one, rows.tolist())
            if not (part := field.many(rows, most_bytes) or _collected(singly, most_bytes)):
                return None
            data[name], rows = part.data, rows[: part.rows]
            large += [own._replace(name=_within(name, own.name)) for own in part.large]
        if any((own.rows >= len(rows)).any() for own in large):
            return None
        return Fetched(map_leaves(lambda c: c.slice(0, len(rows)), data), len(rows), large)


def _within(outer: Any, inner: str) -> str:
    """A field's name in messages, as `map_named` gives it."""
    path = "" if inner == "the element" else "." + inner.removeprefix("field ")[1:-1]
    return f"field {f'{outer}{path}'!r}"


class _Tensors(_Fields):
    """PyTorch's `TensorDataset`, whose rows are tuples."""

    def __init__(self, data: Any) -> None:
        super().__init__(dict(enumerate(map(indexer_for, data.tensors))))

    def one(self, row: int) -> Any:
        return tuple(super().one(row).values())

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        fetched = super().many(rows, most_bytes)
        return fetched and fetched._replace(data=tuple(fetched.data.values()))


class _Subset(Indexer):
    """PyTorch's `Subset`. What is right for the dataset inside it is right for it too."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._inner = indexer_for(data.dataset)
        self.paces_by_time = self._inner.paces_by_time

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        if isinstance(self.data.dataset, Mapping) or hasattr(self.data.dataset, "iloc"):
            return None  # The subset holds keys or labels.
        inner = np.array([int(self.data.indices[row]) for row in rows.tolist()])
        return None if inner.min() < 0 else self._inner.many(inner, most_bytes)


class _GetItems(Indexer):
    """PyTorch's protocol: `__getitems__` gives a list of rows. Some give a whole batch instead."""

    _gives_rows = True

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        if not self._gives_rows or len(rows) < 8:  # A short list could also be a batch's fields.
            return None
        items = self.data.__getitems__(rows.tolist())
        self._gives_rows = isinstance(items, list) and len(items) == len(rows)
        return _collected(items, most_bytes) if self._gives_rows else None


class _HuggingFace(Indexer):
    """Takes plain columns from Arrow, and gives them the types that the dataset's format does.

    A transform gets one row at a time, since it may treat a row differently in a batch, as padding
    does. So does any format that stacks rows, if they hold more than plain columns.
    """

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._tables = data.with_format("arrow")

    def many(self, rows: Index, most_bytes: int) -> Fetched | None:
        format = self.data.format
        if format["type"] not in (None, "numpy", "torch") or format["format_kwargs"]:
            return None
        features = self.data.features
        names = features if format["output_all_columns"] else format["columns"]
        plain = all(_is_plain(features[name]) for name in names)
        if plain and (fetched := self._from_arrow(rows)):
            return fetched
        if format["type"] is not None:
            return None
        return _collected(self.data.__getitems__(rows.tolist()), most_bytes)

    def _from_arrow(self, rows: Index) -> Fetched | None:
        consecutive = (np.diff(rows) == 1).all()
        table = self._tables[slice(rows.item(0), rows.item(-1) + 1) if consecutive else rows]
        data, large = {}, []
        examples = {0: self.data[rows.item(0)]}
        for name in examples[0]:
            array = table[name].combine_chunks()
            if _has_nulls(array):
                return None
            column = _as_row_lists(from_arrow(array))
            bounds, values = flatten(column)
            if isinstance(values, Numbers):
                # The format decides the type, and the first row that holds a value shows which.
                if (place := int(np.diff(bounds).astype(bool).argmax())) not in examples:
                    examples[place] = self.data[rows.item(place)]
                example = examples[place][name]
                if not len(values) or not (like := _collected([example], MIB)):
                    return None
                if isinstance(example, float | list) and not isinstance(example, np.generic):
                    large += _large_floats(name, bounds, values.values)
                with np.errstate(over="ignore"):
                    typed = values.values.astype(like.data.dtype, copy=False)
                column = with_leaf(column, Numbers(typed))
            data[name] = column
        return Fetched(data, len(rows), large)


def _is_plain(feature: Any) -> bool:
    """Numbers, booleans, text and bytes, or lists of those."""
    if type(feature).__name__ in ("List", "LargeList", "Sequence"):
        feature = feature.feature
    if type(feature).__name__ not in ("Value", "ClassLabel"):
        return False
    kind = feature.pa_type
    number = (is_number(kind) and kind != pa.uint64()) or pa.types.is_boolean(kind)
    return number or is_text(kind) or is_binary(kind)


def _has_nulls(array: pa.Array) -> bool:
    return bool(array.null_count or (is_list(array.type) and array.flatten().null_count))


def _as_row_lists(column: Column) -> Column:
    """Lists of the kind that single rows' lists make, which stack if they are equally long."""
    if not column.rank:
        return column
    lists = as_lists(column)
    return Lists(lists.offsets, lists.child)


def _large_floats(name: str, bounds: Index, values: Any) -> list[LargeFloats]:
    if values.dtype.kind != "f" or not len(cells := large_cells(values)[:SAMPLE]):
        return []
    rows = bounds.searchsorted(cells, "right") - 1
    return [LargeFloats(f"field {name!r}", rows, values[cells].astype(np.float64))]
