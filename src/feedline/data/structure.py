"""Nested tuples and dicts. A list is an array and never structure, as in tf.data."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import optree
import pyarrow as pa

from feedline import _native
from feedline.data.columns import Column
from feedline.errors import name_list, no_field

Nest: TypeAlias = Any
_BRANCHES = dict, tuple


def _is_leaf(node: object) -> bool:
    return not isinstance(node, _BRANCHES)


def map_leaves(fn: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    if _is_leaf(nest):
        return fn(nest, *others)
    return optree.tree_map(fn, nest, *others, is_leaf=_is_leaf, none_is_leaf=True)


def leaves(nest: Nest) -> list[Any]:
    return optree.tree_leaves(nest, is_leaf=_is_leaf, none_is_leaf=True)


def map_named(fn: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Like `map_leaves`, with each leaf's name for messages as the first argument."""

    def call(path: tuple[Any, ...], *values: Any) -> Any:
        name = f"field {'.'.join(map(str, path))!r}" if path else "the element"
        return fn(name, *values)

    return optree.tree_map_with_path(call, nest, *others, is_leaf=_is_leaf, none_is_leaf=True)


def spread(setting: Any, nest: Nest) -> Nest:
    """A setting for each leaf of `nest`, from one for all or for some parts. The rest get None."""
    if isinstance(nest, dict) and isinstance(setting, dict):
        if unknown := [key for key in setting if key not in nest]:
            raise no_field(unknown[0], nest)
        return {key: spread(setting.get(key), part) for key, part in nest.items()}
    if isinstance(nest, tuple) and isinstance(setting, tuple):
        if len(setting) != len(nest):
            raise ValueError(f"{setting!r} does not fit elements of {len(nest)} parts")
        return rebuild(nest, map(spread, setting, nest))
    return map_leaves(lambda _: setting, nest)


def rebuild(like: tuple[Any, ...], parts: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple, or a named tuple where `like` is one."""
    return getattr(like, "_make", tuple)(parts)


def is_table(value: Any) -> bool:
    """Whether it has named columns, as the tables of pandas, Polars and Arrow do."""
    return hasattr(type(value), "columns") and hasattr(value, "__arrow_c_stream__")


def table_fields(table: Any) -> dict[Any, Any]:
    """A table's columns as arrays, without a pandas index."""
    names = table.column_names if isinstance(table, pa.Table | pa.RecordBatch) else table.columns
    if len(set(names)) < len(names):
        raise ValueError(f"the columns need distinct names, not {list(names)}")
    return {name: np.array(table[name]) for name in names}


def with_plain_dicts(nest: Nest) -> Nest:
    """Every `Mapping` and table as a dict. NumPy would read a tokenizer's result as an array of
    its keys, and a DataFrame as a matrix of one type."""
    if is_table(nest):
        return table_fields(nest)
    if isinstance(nest, Mapping):
        kind = OrderedDict if type(nest) is OrderedDict else dict  # Its leaves have another order.
        return kind((key, with_plain_dicts(part)) for key, part in nest.items())
    return rebuild(nest, map(with_plain_dicts, nest)) if isinstance(nest, tuple) else nest


def iterate_rows(nest: Nest, length: int) -> Iterator[Any]:
    """The elements that a nest of columns holds."""
    return zip_rows(nest, length, lambda column: iter(column.rows()))


def zip_rows(
    nest: Nest, length: int, values: Callable[[Any], Iterator[Any]] = iter
) -> Iterator[Any]:
    """Elements shaped like `nest`, where `values(leaf)` gives that leaf's part of each."""
    if _is_leaf(nest):
        return values(nest)
    if isinstance(nest, dict):
        columns = {key: zip_rows(part, length, values) for key, part in nest.items()}
        return _native.Dicts(columns) if columns else ({} for _ in range(length))
    rows = zip(*(zip_rows(part, length, values) for part in nest)) if nest else repeat((), length)
    return map(nest._make, rows) if hasattr(nest, "_make") else rows


def transpose(elements: Sequence[Any], combine: Callable[[Sequence[Any]], Any]) -> Nest:
    """Turns elements of one structure into that structure, with `combine` over each leaf."""
    first = elements[0]
    kinds = set(map(type, elements))
    if not any(issubclass(kind, dict | tuple) for kind in kinds):
        return combine(elements)
    if len(kinds) > 1 or len(set(map(len, elements))) > 1:
        raise TypeError("elements differ in structure")
    if isinstance(first, dict):
        return {key: transpose([element[key] for element in elements], combine) for key in first}
    return rebuild(first, (transpose(part, combine) for part in zip(*elements)))


def named_columns(data: Any, names: Sequence[str] | str | None = None) -> dict[str, Column]:
    """Fields by name. Those of nested dicts are named `outer/inner`."""
    if isinstance(names, set | frozenset):
        raise TypeError("names= goes by position, and a set has no order; pass a list")
    names = None if names is None else name_list(names)
    if not isinstance(data, dict):
        parts = data if isinstance(data, tuple) else (data,)
        names = names or getattr(data, "_fields", None)
        if names is None or len(set(names)) != len(names) or len(names) != len(parts):
            raise ValueError(
                f"the elements have {len(parts)} unnamed part(s); pass as many names=, "
                "or make the elements dicts"
            )
        data = dict(zip(names, parts))
    elif names is not None:
        raise ValueError("names= is for tuples; rename the fields of a dict with select()")
    fields = list(_flattened(data, ""))
    if len(dict(fields)) < len(fields) or not fields:
        raise ValueError(f"the fields need distinct names, not {[name for name, _ in fields]}")
    return dict(fields)


def _flattened(nest: Any, prefix: str) -> Iterator[tuple[str, Column]]:
    for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
        if isinstance(part, Column):
            yield f"{prefix}{key}", part
        else:
            yield from _flattened(part, f"{prefix}{key}/")
