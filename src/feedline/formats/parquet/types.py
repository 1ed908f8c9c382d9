"""The types that a dataset's Parquet columns are read as, and converting each file's to those."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.arrow import (
    JSON_VALUES,
    from_arrow,
    is_binary,
    is_list,
    is_number,
    is_text,
    split_list,
    storage_type,
    unwrapped,
)
from feedline.data.columns import JsonValues, arrow_view, numpy_view, resolve_dtype, validity
from feedline.formats.json.schema import asks_for_json
from feedline.formats.missing import by_field

# The field metadata of a json column that Feedline wrote. Other writers' JSON is read as text.
JSON_MARK = {b"feedline.type": b"json"}


class Misfit(Exception):
    """An array's values cannot be given another type."""


def plain_type(field: pa.Field) -> pa.DataType:
    """A field's type without the differences that change no value, such as the size of offsets."""
    if is_number(field.type):
        return field.type
    if JSON_MARK.items() <= (field.metadata or {}).items():
        return JSON_VALUES
    kind = storage_type(field)
    if pa.types.is_dictionary(kind):
        return plain_type(pa.field("", kind.value_type))
    if pa.types.is_map(kind):
        return _like(kind, [plain_type(pa.field("", pa.struct([kind.key_field, kind.item_field])))])
    if kind.num_fields:
        return _like(kind, [plain_type(kind.field(i)) for i in range(kind.num_fields)])
    return pa.large_string() if is_text(kind) else pa.large_binary() if is_binary(kind) else kind


def _like(kind: pa.DataType, children: list[pa.DataType]) -> pa.DataType:
    """A struct or list type with other types inside."""
    if pa.types.is_struct(kind):
        return pa.struct(zip((field.name for field in kind), children))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(children[0], kind.list_size)
    return pa.large_list(children[0])


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type of each Parquet column that stores a field."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield kind
    for i in range(kind.num_fields):
        yield from leaf_types(kind.field(i).type)


def completed(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """`kind`, with the types from `other` where a writer saw only nulls."""
    if pa.types.is_null(kind):
        return other
    if is_list(kind) and is_list(other):
        return _like(kind, [completed(kind.value_type, other.value_type)])
    if pa.types.is_struct(kind) and pa.types.is_struct(other):
        others = {field.name: field.type for field in other}
        return _like(kind, [completed(f.type, others.get(f.name, f.type)) for f in kind])
    return kind


def requested(kind: pa.DataType, dtype: Any, name: str) -> pa.DataType:
    """`kind` as an entry of `dtype=` changes it. One type holds for all the values inside."""
    if asks_for_json(dtype):
        if any(map(is_binary, leaf_types(kind))):
            raise ValueError(f"{name!r} holds bytes, which JSON cannot; take it out of dtype=")
        return JSON_VALUES
    if is_list(kind):
        return _like(kind, [requested(kind.value_type, dtype, name)])
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        given = (
            by_field(dtype, names) if isinstance(dtype, Mapping) else dict.fromkeys(names, dtype)
        )
        types = {field.name: field.type for field in kind}
        # A key that only later files have gets its type here.
        types |= {
            key: requested(types.get(key, pa.null()), part, f"{name}/{key}")
            for key, part in given.items()
        }
        return pa.struct(types)
    if isinstance(dtype, Mapping):
        if pa.types.is_null(kind):
            return requested(pa.struct([]), dtype, name)
        raise ValueError(f"dtype names fields inside {name!r}, but it is {kind}, which has none")
    if str(dtype).startswith(("datetime64", "timedelta64")):
        return pa.from_numpy_dtype(np.dtype(dtype))
    resolved = resolve_dtype(dtype)
    strings = {"T": pa.large_string(), "O": pa.large_binary()}
    return strings[resolved.kind] if resolved.kind in strings else pa.from_numpy_dtype(resolved)


def converted(array: pa.Array, wanted: pa.DataType, asked: bool) -> pa.Array:
    """An array whose `plain_type` is `wanted`, or `Misfit`.

    No value may change, unless the user `asked` for the type: then floats may round, and text and
    numbers may turn into each other.
    """
    if array.type == wanted:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if wanted == JSON_VALUES:
        return _as_json(array if pa.types.is_map(array.type) else unwrapped(array))
    array = unwrapped(array)
    kind = array.type
    if pa.types.is_struct(kind) and pa.types.is_struct(wanted):
        parts = dict(zip((field.name for field in kind), array.flatten()))
        absent = pa.nulls(len(array))
        children = [converted(parts.pop(f.name, absent), f.type, asked) for f in wanted]
        if any(part.null_count < len(part) for part in parts.values()):
            raise Misfit
        return pa.StructArray.from_arrays(children, [field.name for field in wanted])
    try:
        if is_list(kind) and is_list(wanted):
            offsets, items = split_list(array)
            items = converted(items, wanted.value_type, asked)
            nulls = array.is_null() if array.null_count else None
            lists = pa.LargeListArray.from_arrays(arrow_view(offsets), items, mask=nulls)
            fixed = pa.types.is_fixed_size_list(wanted)
            return lists.cast(_like(wanted, [items.type])) if fixed else lists
        return _converted_leaf(array, wanted, asked)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise Misfit from None


def _converted_leaf(array: pa.Array, wanted: pa.DataType, asked: bool) -> pa.Array:
    kind = array.type
    if pa.types.is_null(wanted):  # Such a column is delivered as text.
        wanted = pa.large_string()
    if plain_type(pa.field("", kind)) == wanted:
        return array
    if kind.num_fields or wanted.num_fields:
        raise Misfit
    if is_text(kind) != is_text(wanted) and not asked:
        raise Misfit
    if is_text(wanted) and is_binary(kind):  # `check_text` verifies that it is UTF-8.
        return array.cast(pa.large_binary()).view(wanted)
    if not asked:
        cast = array.cast(wanted)
        if not _same(cast.cast(kind), array):
            raise Misfit
        return cast
    if is_binary(wanted) and not is_binary(kind):
        return array.cast(pa.large_string()).cast(wanted)
    if pa.types.is_boolean(wanted) and is_number(kind):
        return _converted_leaf(array, wanted, asked=False)  # Only 0 and 1 are booleans.
    cast = array.cast(wanted, safe=not pa.types.is_floating(wanted))
    if pa.types.is_floating(wanted) and is_number(kind) and _infinite(cast) > _infinite(array):
        raise Misfit
    return cast


def _infinite(numbers: pa.Array) -> int:
    return int(np.isinf(from_arrow(numbers, copy=False).values).sum())


def _same(one: pa.Array, other: pa.Array) -> bool:
    """`equals`, but with NaN equal to itself."""
    if not pa.types.is_floating(one.type):
        return bool(one.equals(other))
    ours, theirs = (numpy_view(a, f"f{a.type.byte_width}")[validity(one)] for a in (one, other))
    return np.array_equal(ours, theirs, equal_nan=True)


def _as_json(array: pa.Array) -> pa.Array:
    """Text is taken to be JSON, which `check_text` verifies. Other values are turned into it."""
    if is_text(array.type):
        return pa.ExtensionArray.from_storage(JSON_VALUES, array.cast(pa.large_string()))
    try:
        values = _json_ready(array).to_pylist(maps_as_pydicts="strict")
        return pa.ExtensionArray.from_storage(JSON_VALUES, JsonValues.from_values(values).flat)
    except (KeyError, TypeError, UnicodeDecodeError):  # a repeated key, bytes, or bad UTF-8
        raise Misfit from None


def _json_ready(array: pa.Array) -> pa.Array:
    """JSON has no dates, times or decimals, so they become text."""

    def textual(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_map(kind):
            return pa.map_(textual(kind.key_type), textual(kind.item_type))
        if kind.num_fields:
            return _like(kind, [textual(kind.field(i).type) for i in range(kind.num_fields)])
        return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind

    return array.cast(textual(array.type))


def common_dtype(one: pa.DataType, other: pa.DataType) -> str | None:
    """The entry of `dtype=` that takes the values of two plain types, if there is one."""
    kinds = [kind for kind in (one, other) if not pa.types.is_null(kind)]
    if is_list(one) and is_list(other) and _like(one, [other.value_type]) == other:
        return common_dtype(one.value_type, other.value_type)
    has_bytes = any(is_binary(leaf) for kind in kinds for leaf in leaf_types(kind))
    if any(kind.num_fields for kind in kinds):
        return None if has_bytes else "json"
    dtypes = [from_arrow(pa.nulls(0, kind)).dtype for kind in kinds]
    letters = {dtype.kind for dtype in dtypes}
    if letters <= set("biuf") or letters in ({"M"}, {"m"}):
        common = np.result_type(*dtypes)
        if common.kind != "f" or "f" in letters:  # No integer type holds both int64 and uint64.
            return str(common)
    return "bytes" if has_bytes else "str"


def misfits(array: pa.Array, wanted: pa.DataType, first: int = 0) -> Iterator[int]:
    """The rows that cannot be given a type that the user asked for, found by halving."""
    with suppress(Misfit):
        converted(array, wanted, asked=True)
        return
    if len(array) == 1:
        yield first
        return
    half = len(array) // 2
    yield from misfits(array.slice(0, half), wanted, first)
    yield from misfits(array.slice(half), wanted, first + half)
