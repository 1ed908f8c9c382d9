"""Missing values, and the `defaults=` that readers put in their place."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from feedline.data.arrow import columns_of, gapped_integers
from feedline.data.columns import Column, Dense, JsonValues, Numbers, Strings, is_json
from feedline.data.lists import concat, leaf_of, with_leaf
from feedline.data.ragged import fill_value
from feedline.data.structure import Nest
from feedline.data.values import to_column


def blank(like: Dense, count: int) -> Dense:
    """`count` missing scalars of a column's type."""
    if isinstance(like, Strings):
        return type(like)(
            like.data[:0],
            np.zeros(count + 1, np.int64),
            like.is_text,
            count,
            (),
            np.zeros(count, bool),
        )
    dtype = like.values.dtype
    values = np.full(count, np.nan if dtype.kind == "f" else 0, dtype)
    return Numbers(values, np.zeros(count, bool), like.as_float)


def by_field(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """An argument such as `dtype=` by field: {"meta/n": 0} becomes {"meta": {"n": 0}}.

    A key stays whole if it is one of `names`, or does not start with one. Call this again at each
    level of nesting.
    """
    grouped: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(key, str) and key not in names:
            outer = next((key[:n] for n, c in enumerate(key) if c == "/" and key[:n] in names), "")
            key, value = (outer, {key[len(outer) + 1 :]: value}) if outer else (key, value)
        if key in grouped:
            if not (isinstance(value, Mapping) and isinstance(grouped[key], Mapping)):
                raise ValueError(
                    f"{key!r} is given as a whole and also in part; give one or the other"
                )
            value = {**grouped[key], **value}
        grouped[key] = value
    return grouped


def by_position(defaults: Any, names: Collection[str]) -> Any:
    """A list of defaults, one for each column, as a dict by name. Anything else is returned as is.

    As in TensorFlow, an entry may be wrapped in a list, and `[]` means no default. So does None.
    """
    if not isinstance(defaults, list | tuple | np.ndarray) or not np.iterable(defaults):
        return defaults
    if len(defaults) != len(names):
        raise ValueError(
            f"defaults has {len(defaults)} values for the {len(names)} columns "
            f"{list(names)[:50]}; give one for each, or a dict by name"
        )
    given = {n: v for n, v in zip(names, defaults) if v is not None and np.size(v)}
    return {n: v[0] if np.shape(v) == (1,) else v for n, v in given.items()}


def defaults_by_name(defaults: Any, dtypes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each field's default, nested like `dtypes`, from a dict or one value for all it suits."""
    if not isinstance(defaults, Mapping):
        return {} if defaults is None else _where_suited(defaults, dtypes)
    chosen = {}
    for name, value in by_field(defaults, dtypes).items():
        path = f"{prefix}{name}"
        if name not in dtypes:
            raise ValueError(f"defaults names {path!r}, which is not among {list(dtypes)[:50]}")
        if isinstance(dtypes[name], Mapping):
            chosen[name] = defaults_by_name(value, dtypes[name], f"{path}/")
            if not chosen[name] and not isinstance(value, Mapping):
                raise ValueError(f"the default for {path!r}, {value!r}, fits none of its fields")
            continue
        try:
            if not is_json(dtypes[name]):
                fill_value(value, dtypes[name])
        except ValueError as error:
            raise ValueError(f"the default for {path!r} does not fit: {error}") from None
        chosen[name] = value
    return chosen


def in_no_file(name: Any, columns: list[str]) -> str:
    """The reason for refusing a default that may be misspelt."""
    return (
        f"defaults names {name!r}, which is not among {columns[:50]}, and no later file has it; "
        "to add such a column all the same, give its type in dtype="
    )


def _where_suited(default: Any, dtypes: Mapping[str, Any]) -> dict[str, Any]:
    """A json field is delivered as it was written, unless `defaults=` names it."""
    chosen = {}
    for name, dtype in dtypes.items():
        if isinstance(dtype, Mapping):
            if inner := _where_suited(default, dtype):
                chosen[name] = inner
        elif not is_json(dtype):
            with suppress(ValueError):
                fill_value(default, dtype)
                chosen[name] = default
    return chosen


def filled(column: Column, default: Any) -> Any:
    """The column with `default` in place of its missing values, also inside lists."""
    leaf = leaf_of(column)
    if isinstance(leaf, Numbers):
        if leaf.valid is None:
            return with_leaf(column, Numbers(leaf.values))
        filler = fill_value(default, leaf.values.dtype)
        return with_leaf(column, Numbers(np.where(leaf.valid, leaf.values, filler)))
    if leaf.valid is None or leaf.valid.all():
        return column
    if isinstance(leaf, JsonValues):
        extra: Column = JsonValues.from_values([default])
    else:
        extra = to_column(fill_value(default, leaf.dtype).reshape(1))
    index = np.where(leaf.valid, np.arange(leaf.size), leaf.size)
    cells = cast(Strings, concat(leaf.reshape(leaf.size, ()), extra).take(index))
    return with_leaf(column, cells.reshape(len(leaf), leaf.shape))


@dataclass(frozen=True)
class Gaps:
    """How a reader's columns deliver their missing values."""

    defaults: dict[str, Any]  # nested like the columns
    as_float: set[str]  # the integer columns that are delivered as float64, with NaN for a gap

    @classmethod
    def of(cls, sample: Any, defaults: Any) -> Self:
        """From the first rows, as an Arrow table or a dict of columns."""
        columns = sample if isinstance(sample, dict) else columns_of(sample)
        dtypes = _dtypes(columns)
        chosen = defaults_by_name(by_position(defaults, columns), dtypes)
        _check_scalars(chosen, dtypes)
        scalars = {n: c for n, c in columns.items() if isinstance(c, Numbers) and n not in chosen}
        return cls(chosen, gapped_integers(scalars))

    def columns(self, table: Any) -> dict[str, Any]:
        """An Arrow table or a dict of columns, with gaps filled. It may lack some fields."""
        columns = table if isinstance(table, dict) else columns_of(table)
        floats = {n: replace(columns[n], as_float=True) for n in self.as_float if n in columns}
        return _with_defaults(columns | floats, self.defaults)


def _dtypes(nest: Nest) -> Any:
    return {k: _dtypes(part) for k, part in nest.items()} if isinstance(nest, dict) else nest.dtype


def _check_scalars(defaults: dict[str, Any], dtypes: dict[str, Any]) -> None:
    for name, value in defaults.items():
        if isinstance(dtypes[name], dict):
            _check_scalars(value, dtypes[name])
        elif not is_json(dtypes[name]) and np.size(value) != 1:
            raise ValueError(
                f"the default for {name!r} must be one value, not {value!r}; in a list it replaces "
                "the null items, and a null list is always empty"
            )


def _with_defaults(columns: dict[str, Nest], defaults: dict[str, Any]) -> dict[str, Any]:
    return columns | {
        name: (_with_defaults if isinstance(columns[name], dict) else filled)(columns[name], value)
        for name, value in defaults.items()
        if name in columns
    }
