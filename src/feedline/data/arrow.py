"""Columns to and from Arrow arrays."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.columns import (
    EXACT_IN_FLOAT64,
    Column,
    Dense,
    Index,
    JsonValues,
    Numbers,
    Strings,
    arrow_view,
    numpy_view,
    offsets_of,
    validity,
    with_validity,
    with_zone,
    zone_of,
)
from feedline.data.lists import Lists, as_lists, concat
from feedline.data.structure import Nest, map_leaves

# `from_arrow` makes a json column of this type. Arrow's own JSON type is delivered as text.
JSON_VALUES = pa.opaque(pa.large_string(), "json", "feedline")

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # Copies often lose pandas' metadata.
_TEXT = {pa.string().id, pa.large_string().id, pa.string_view().id}
_BINARY = {pa.binary().id, pa.large_binary().id, pa.binary_view().id, pa.binary(1).id}
_LISTS = (  # A map is a ListType too.
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT


def is_binary(kind: pa.DataType) -> bool:
    return kind.id in _BINARY


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def columns_of(table: Any, as_float: Collection[str] = ()) -> dict[str, Nest]:
    """The columns of a table or record batch. Structs become dicts."""
    if len(set(names := table.schema.names)) < len(names):
        raise ValueError(f"the columns need distinct names, not {names}")
    columns = {name: from_arrow(table[name]) for name in without_index(table.schema)}
    return columns | {name: replace(columns[name], as_float=True) for name in as_float}


def without_index(schema: pa.Schema) -> list[str]:
    """The names of the columns, but not of those in which pandas stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    index = {name for name in stored if isinstance(name, str)}  # A range is only described.
    names = [n for n in schema.names if n not in index and not _UNNAMED_INDEX.fullmatch(n)]
    return names or list(schema.names)


def gapped_integers(columns: dict[str, Nest]) -> set[str]:
    """The integer columns with missing values that float64 holds exactly."""
    return {
        name
        for name, column in columns.items()
        if isinstance(column, Numbers)
        and column.dtype.kind in "iu"
        and not column.presence().all()
        and (np.abs(column.values.astype(np.float64)) < EXACT_IN_FLOAT64).all()
    }


def from_arrow(array: Any, copy: bool = True) -> Nest:
    """An array as a column, or a dict of columns if it holds structs.

    Without `copy`, numbers stay in Arrow's buffers, which must have no other user.
    """
    if isinstance(array, pa.ChunkedArray):  # Joined in Arrow, 32-bit offsets could overflow.
        chunks = array.chunks or [pa.nulls(0, array.type)]
        return map_leaves(concat, *(from_arrow(chunk, copy) for chunk in chunks))
    if is_number(array.type):
        return _numbers(array, copy)
    if array.type == JSON_VALUES:
        return JsonValues.of(_large(array.storage))
    array = unwrapped(array)
    kind = array.type
    if pa.types.is_struct(kind):
        return {field.name: from_arrow(part, copy) for field, part in zip(kind, array.flatten())}
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        offsets = np.arange(len(array) + 1) * size
        items = array.values.slice(array.offset * size, len(array) * size)
        if array.null_count:
            present = np.repeat(validity(array), size)
            items = items.take(arrow_view(np.arange(len(items)), present))
        return map_leaves(lambda child: _fixed(child, offsets, size), from_arrow(items, copy))
    if is_list(kind):
        offsets, items = split_list(array)
        valid = validity(array) if array.null_count else None
        return map_leaves(lambda child: Lists(offsets, child, True, valid), from_arrow(items, copy))
    # NumPy has no exact type for decimals and times of day, so they are text.
    as_text = pa.types.is_decimal(kind) or pa.types.is_time(kind) or pa.types.is_null(kind)
    if as_text or is_text(kind) or is_binary(kind):
        return Strings.of(_large(array))
    return _numbers(array, copy)


def unwrapped(array: pa.Array) -> pa.Array:
    """The same values, with no dictionary, map or extension type at the top level."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return unwrapped(_tensor_lists(array))
    if pa.types.is_dictionary(kind):
        values = array.dictionary
        if is_text(values.type) or is_binary(values.type):
            values = _large(values)  # Expanded, they may pass 2 GiB. Views have no `take`.
        return unwrapped(values.take(array.indices))
    if pa.types.is_map(kind):
        return array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    return array


def split_list(array: pa.Array) -> tuple[Index, pa.Array]:
    """The offsets and the items of any kind of list array. A null list is empty."""
    lengths = array.value_lengths()
    counts = numpy_view(lengths, f"i{lengths.type.byte_width}")
    return offsets_of(counts * validity(lengths) if lengths.null_count else counts), array.flatten()


def storage_type(field: pa.Field) -> pa.DataType:
    """A field's type without its extension. A tensor's axes become lists of a fixed size."""
    kind, metadata = field.type, field.metadata or {}
    name, shape = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace"), None
    if isinstance(kind, pa.FixedShapeTensorType):
        shape = [kind.shape[axis] for axis in kind.permutation or range(len(kind.shape))]
        return list_type(kind.value_type, shape)
    if isinstance(kind, pa.BaseExtensionType):
        kind, name, shape = kind.storage_type, kind.extension_name, getattr(kind, "shape", None)
    # Hugging Face's Array2D to Array5D are extension types only once `datasets` is imported.
    if not name.startswith("datasets.features.features.Array"):
        return kind
    shape = shape or json.loads(metadata[b"ARROW:extension:metadata"])[0]
    for _ in shape:
        kind = kind.value_type
    return list_type(kind, shape)


def list_type(item: pa.DataType, shape: Sequence[int | None]) -> pa.DataType:
    """Nested lists, one level for each axis. None is a length that varies."""
    for size in reversed(shape):
        item = pa.list_(item, size) if size else pa.large_list(item)
    return item


def _tensor_lists(array: pa.ExtensionArray) -> pa.Array:
    """An extension array's values as its `storage_type`."""
    kind, storage = array.type, array.storage
    if not isinstance(kind, pa.FixedShapeTensorType):
        return storage.cast(storage_type(pa.field("", kind)))
    size = storage.type.list_size
    items = storage.values.slice(storage.offset * size, len(storage) * size)
    shape = kind.shape
    if kind.permutation:
        stored = np.arange(len(items)).reshape(len(storage), *shape)
        order = stored.transpose(0, *(axis + 1 for axis in kind.permutation))
        items, shape = items.take(arrow_view(order.ravel())), order.shape[1:]
    for size in reversed(shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return pa.FixedSizeListArray.from_arrays(items, shape[0], mask=storage.is_null())


def _large(array: pa.Array) -> pa.Array:
    """A large_string or large_binary array, whose nulls are empty."""
    strings = array.cast(pa.large_binary() if is_binary(array.type) else pa.large_string())
    if not strings.null_count:
        return strings
    valid = validity(strings)
    nulls_hold_bytes = np.diff(Strings.of(strings).offsets)[~valid].any()
    return with_validity(strings, valid) if nulls_hold_bytes else strings


def _fixed(child: Column, offsets: Any, size: int) -> Column:
    if isinstance(child, Dense):
        return child.reshape(len(offsets) - 1, (size, *child.shape))
    return Lists(offsets, child)


def _numbers(array: pa.Array, copy: bool) -> Numbers:
    kind = array.type
    if pa.types.is_date(kind):
        values = numpy_view(array.cast(pa.date32()), np.int32).astype("datetime64[D]")
    elif pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        values = numpy_view(array, f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
        values = values.view(with_zone(values.dtype, getattr(kind, "tz", None)))
    elif is_number(kind) or pa.types.is_boolean(kind):
        values = numpy_view(
            array, f"f{kind.bit_width // 8}" if pa.types.is_floating(kind) else str(kind)
        )
    else:
        raise TypeError(f"Arrow's type {kind} is not supported; leave the column out or cast it")
    if not array.null_count:
        return Numbers(values.copy() if copy or not values.flags.writeable else values)
    valid, gap = validity(array), {"f": np.nan, "M": "NaT", "m": "NaT"}.get(values.dtype.kind, 0)
    return Numbers(np.where(valid, values, np.array(gap, values.dtype)).view(values.dtype), valid)


def to_arrow(column: Nest, fixed: bool = True) -> pa.Array:
    """A column as an array, or a dict of columns as structs.

    With `fixed`, axes of a fixed size become fixed-size lists.
    """
    if isinstance(column, dict):
        return pa.StructArray.from_arrays([to_arrow(c, fixed) for c in column.values()], [*column])
    if column.rank:
        lists = as_lists(column)
        fixed = fixed and not isinstance(column, Lists)
        items = to_arrow(lists.child, fixed)
        if fixed and (size := lists.common_length()):
            return pa.FixedSizeListArray.from_arrays(items, size)
        nulls = None if lists.valid is None else arrow_view(~lists.valid)
        return pa.LargeListArray.from_arrays(arrow_view(lists.offsets), items, mask=nulls)
    if isinstance(column, JsonValues):
        return pa.ExtensionArray.from_storage(pa.json_(pa.large_string()), column.flat)
    if isinstance(column, Strings):
        return column.flat
    assert isinstance(column, Numbers)
    if column.values.dtype.kind in "Mm":
        times, zone = pa.array(column.stacked()), zone_of(column.stored_dtype)
        return times.view(pa.timestamp(times.type.unit, zone)) if zone else times
    return arrow_view(column.values, column.valid)


def to_table(columns: dict[str, Nest], fixed: bool = True) -> pa.Table:
    return pa.Table.from_arrays([to_arrow(c, fixed) for c in columns.values()], list(columns))
