"""Which parts of a user function's result are json values.

Anywhere else a dict is structure and a list is an array, so a json value that a function passes
on would be taken apart. The rules look at one result at a time, so block sizes cannot change them.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline.data.columns import Column, JsonValues, is_json, offsets_of
from feedline.data.lists import Lists
from feedline.data.structure import Nest, rebuild

Path: TypeAlias = tuple[Any, ...]  # the keys and tuple positions that lead to a field


def keeping_json(fn: Callable[..., Any], data: Nest, batched: bool) -> Callable[..., Any]:
    """`fn`, which is called on the rows or batches of `data`, with its json results as columns.

    A row's json value becomes a column of one row. A part of the result is json if it

    - has the name of a json field of `data`, and is not a NumPy number or array of another type;
    - or is the very dict, list or object array that `fn` was given for such a field.
    """
    ranks = dict(_json_fields(data, ()))
    if not ranks:
        return fn

    def call(*arguments: Any, **seed: Any) -> Any:
        element = arguments if type(data) is tuple else arguments[0]
        given = [_at(element, path) for path in ranks]

        def convert(value: Any, path: Path) -> Any:
            if isinstance(value, np.ndarray) and is_json(value.dtype):
                cells = JsonValues.from_values(value.flat).reshape(len(value), value.shape[1:])
                return cells if batched else Lists(offsets_of([len(cells)]), cells)
            if path and isinstance(path[-1], str) and path in ranks and _stays(value, batched):
                return _column(value if batched else [value], ranks[path])
            passed_on = isinstance(value, dict | list) and any(value is part for part in given)
            if passed_on or (path and value is None and not batched):
                return JsonValues.from_values(value if batched else [value])
            if isinstance(value, dict):
                return {key: convert(part, (*path, key)) for key, part in value.items()}
            if isinstance(value, tuple):
                return rebuild(value, (convert(v, (*path, n)) for n, v in enumerate(value)))
            return value

        return convert(fn(*arguments, **seed), ())

    return call


def _stays(value: Any, batched: bool) -> bool:
    """Whether a value under a json field's name is still json. NumPy's types mean a conversion."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype == object)
    if isinstance(value, list):
        return True
    is_pythons = not isinstance(value, np.generic)
    return not batched and is_pythons and isinstance(value, dict | str | int | float | None)


def _json_fields(nest: Nest, path: Path) -> Iterator[tuple[Path, int]]:
    if isinstance(nest, dict | tuple):
        for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from _json_fields(part, (*path, key))
    elif is_json(nest.dtype):
        yield path, nest.rank


def _at(element: Any, path: Path) -> Any:
    for key in path:
        element = element[key]
    return element


def _column(rows: Any, rank: int) -> Column:
    """Rows whose json values lie under `rank` axes, such as that of a batch."""
    if not rank or not all(isinstance(row, list | np.ndarray) for row in rows):
        return JsonValues.from_values(rows)
    items = [item for row in rows for item in row]
    return Lists(offsets_of(list(map(len, rows))), _column(items, rank - 1))
