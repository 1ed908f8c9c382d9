"""The arguments of `read_csv` that name columns, checked against the first file's header."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.errors import DataError, excerpt, name_list
from feedline.formats.csv.cells import CellType
from feedline.formats.missing import by_position, defaults_by_name


def chosen_columns(
    names: list[str], columns: Sequence[str | int] | None, path: str, added: Sequence[str] = ()
) -> list[str]:
    """The columns to read, among the first file's `names` and those `added` by later files.

    A name in `columns` may differ from the file's in letter case.
    """
    if columns is None:
        return list(dict.fromkeys([*names, *added]))
    exact, folded = {*names, *added}, Counter(name.casefold() for name in names)
    chosen = []
    for column in name_list(columns):
        if isinstance(column, int) and -len(names) <= column < len(names):
            column = names[column]
        if column not in exact and folded[str(column).casefold()] != 1:
            reason = f"columns names {column!r}, but the columns are {excerpt(names, 400)}"
            raise DataError(reason, path)
        chosen.append(str(column))
    if not chosen:
        raise ValueError("columns is empty; leave it out to read every column")
    return list(dict.fromkeys(chosen))


def by_column(argument: str, value: Any, chosen: list[str], names: list[str]) -> dict[str, Any]:
    """An argument that is one value for all columns, or a dict, as a dict."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(chosen, value)
    in_file = set(names)
    known = in_file.union(chosen)
    if names and (unknown := [name for name in value if name not in known]):
        raise ValueError(
            f"{argument} names {unknown[0]!r}, but the columns are {excerpt(names, 400)}"
        )
    spelled = {name.casefold(): name for name in chosen if name not in in_file}
    return {spelled.get(str(key).casefold()) or key: setting for key, setting in value.items()}


def markers(values: Any) -> tuple[str, ...]:
    return tuple(str(v).strip() for v in ([values] if np.isscalar(values) else values))


def named_defaults(defaults: Any, columns: list[str]) -> Any:
    """A dict by column, or one value for all. A list of one value is that value."""
    if isinstance(defaults, list | tuple | np.ndarray) and np.iterable(defaults):
        if len(defaults) == 1 and len(columns) > 1:
            return by_position(defaults, [""]).get("")
        return by_position(defaults, columns)
    return defaults


def with_defaults(types: dict[str, CellType], defaults: Any) -> dict[str, CellType]:
    dates = {name: kind.dtype for name, kind in types.items() if kind.dtype.kind == "M"}
    others = {name: kind.dtype for name, kind in types.items() if name not in dates}
    if isinstance(defaults, Mapping):
        chosen = defaults_by_name({n: v for n, v in defaults.items() if n not in dates}, others)
        chosen |= {n: _date(n, v, dates[n]) for n, v in defaults.items() if n in dates}
    else:
        chosen = defaults_by_name(defaults, others)
    for name, value in chosen.items():
        if np.size(value) != 1:
            raise ValueError(f"the default for {name!r} must be one value, not {excerpt(value)}")
    scalars = {n: np.asarray(v, object).item() if np.ndim(v) else v for n, v in chosen.items()}
    return types | {name: types[name].with_default(value) for name, value in scalars.items()}


def _date(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        if (given := np.datetime64(value)) == given.astype(dtype):
            return given
    except ValueError:
        pass
    raise ValueError(f"the default for {name!r} does not fit: {value!r} is not a value of {dtype}")
