"""Columns whose values are in the names of folders, as in `year=2024/month=7/part-0.parquet`."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from feedline.data.columns import EXACT_IN_FLOAT64, Column, Numbers, Strings
from feedline.errors import DataError, excerpt, name_list, printable
from feedline.formats.base import Format
from feedline.formats.csv.arguments import markers
from feedline.formats.csv.cells import cell_dtype
from feedline.formats.json.schema import asks_for_json
from feedline.formats.missing import defaults_by_name, filled
from feedline.storage.listing import Listing
from feedline.storage.locations import split_location
from feedline.storage.store import Store

Values = list[str | None]  # a column's text for each file; None is a missing value

_KEY_FOLDERS = re.compile(r"(?:(?<![^/\\])[^/\\=]+=[^/\\]*[/\\])+")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
# The first type that fits every value is the column's. Like a CSV cell, `007` stays text.
_TYPES = {
    "int64": re.compile(r"0|-?[1-9][0-9]{0,17}"),
    "float64": re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]+)?)?"),
    "bool": re.compile("true|false", re.IGNORECASE),
}


def with_partitions(
    listing: Listing,
    every_key: bool,
    make_format: Callable[..., Format],
    arguments: dict[str, Any],
    sparse: bool,
) -> tuple[Format, dict[str, Column]]:
    """The format for the columns in the files, and each file's value of those in the folders.

    A column that is in both, as Polars writes it, is read from the files. Without
    `every_key`, a folder that the user named gives a column only if an argument mentions it.
    A `sparse` format, such as JSON, takes any column's name, and gives missing values for it.
    """
    keys = _keys_by_folder(listing)
    names = list(dict.fromkeys(name for found in keys.values() for name in found))
    if (columns := arguments.get("columns")) is not None:
        arguments = arguments | {"columns": name_list(columns)}
        unread = [name for name in names if name not in arguments["columns"]]
        if arguments["columns"]:  # An argument may type such a key for `where=`.
            arguments = _without(unread, arguments) or arguments
        names = [name for name in names if name not in unread]
    elif not every_key:
        names = [n for n in names if _is_data(listing, keys, n) or _without([n], arguments)]
    if sparse and (probe := _without(names, arguments)):
        with suppress(ValueError, LookupError):  # Keys that were not asked for may be unreadable.
            keys_in_files = make_format(**probe | {"columns": None}).field_names() or ()
            names = [name for name in names if name not in keys_in_files]
    format, own = None, _without(names, arguments)
    if own is None:
        format = make_format(**arguments)
    else:
        if not sparse:
            # A default would stand in for a column that the files lack, so those are left out.
            with suppress(ValueError, LookupError):  # The files lack a column that is mentioned.
                format = make_format(**arguments | {"defaults": own.get("defaults")})
        format = format or make_format(**own)
        if stored := set(names) & set(format.field_names() or ()):  # Their settings hold after all.
            names = [name for name in names if name not in stored]
            format = make_format(**_without(names, arguments) or arguments)
    names = [name for name in names if name not in (format.field_names() or ())]
    return format, _columns(listing, keys, names, arguments)


def partition_columns(listing: Listing, arguments: dict[str, Any]) -> dict[str, Column]:
    """Each file's value of every key, whether or not the rows will have it."""
    keys = _keys_by_folder(listing)
    names = dict.fromkeys(name for found in keys.values() for name in found)
    return _columns(listing, keys, list(names), arguments)


def _columns(
    listing: Listing, keys: dict[str, dict[str, str]], names: list[str], arguments: dict[str, Any]
) -> dict[str, Column]:
    others = _values_beside(listing) if names else {}
    return {
        name: _column(name, _values(listing, keys, name), others.get(name, set()), arguments)
        for name in names
    }


def _keys_by_folder(listing: Listing) -> dict[str, dict[str, str]]:
    """The keys and values for each folder that holds files. They are those below the folder that
    was named, and those that it ends in; `runs/lr=0.1/data` ends in none."""
    found: dict[str, dict[str, str]] = {}
    for entry in listing.entries:
        named = entry.store.display(entry.folder)
        above = re.split(r"[/\\]", named)[:-1]
        plain = max((i + 1 for i, name in enumerate(above) if "=" not in name[1:]), default=0)
        for folder in dict.fromkeys(split_location(entry.path(name))[0] for name in entry.names):
            names = above[plain:] + re.split(r"[/\\]", folder[len(named) :])
            pairs = (name.split("=", 1) for name in names if "=" in name[1:])
            found[folder] = {unquote(key): value for key, value in pairs}
    return found


def _values_beside(listing: Listing) -> dict[str, set[str]]:
    """Each key's values in the whole table, so that a column has one type whichever part is read.

    The table is the folder above a file's first `key=value` folder.
    """
    waiting: dict[str, tuple[Store, int]] = {}  # with how many levels of keys lie below each
    for entry in listing.entries:
        if entry.whole and "=" not in entry.folder:
            continue  # The listing has all the values.
        for folder in {split_location(entry.folder + name)[0] for name in entry.names}:
            if runs := list(_KEY_FOLDERS.finditer(folder)):
                run = runs[-1]
                waiting[folder[: run.start()]] = entry.store, len(re.findall(r"[/\\]", run[0]))
    found: dict[str, set[str]] = {}
    while waiting:
        folder, (store, levels) = waiting.popitem()
        with suppress(PermissionError):  # Access may end at the folder that was named.
            for name in store.list_folder(folder)[folder].folders:
                key, is_pair, value = name.partition("=")
                if is_pair and value not in _NULLS:
                    found.setdefault(unquote(key), set()).add(unquote(value))
                if is_pair and levels > 1:
                    waiting[folder + name + store.separator] = store, levels - 1
    return found


def _is_data(listing: Listing, keys: dict[str, dict[str, str]], name: str) -> bool:
    """Whether a key says something about the rows. It need not if the user named its one
    folder, as in `runs/lr=0.1/scores.csv`."""
    named = (entry.store.display(entry.folder) for entry in listing.entries)
    varies = len({found.get(name) for found in keys.values()}) > 1
    return varies or not all(f"{name}=" in folder for folder in named)


def _without(names: Sequence[str], arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments with no mention of these columns; None if they have none as it is."""
    changed: dict[str, Any] = {}
    for argument in ("columns", "dtype", "defaults", "na_values"):
        given = arguments.get(argument)
        if argument == "columns" and given is not None and names:
            changed[argument] = [name for name in given if name not in names] or None
        elif isinstance(given, Mapping) and set(given) & set(names):
            changed[argument] = {name: part for name, part in given.items() if name not in names}
    return arguments | changed if changed else None


def _values(listing: Listing, keys: dict[str, dict[str, str]], name: str) -> Values:
    values: Values = []
    for path in listing.paths():
        if (value := keys[split_location(path)[0]].get(name)) is None:
            raise DataError(
                f"other files are in a folder named {printable(name)}=..., but this one is not; "
                "move it, or pass partitions=False",
                path,
            )
        values.append(None if value in _NULLS else unquote(value))
    return values


def _column(name: str, values: Values, others: set[str], arguments: dict[str, Any]) -> Column:
    dtype, defaults, na_values = map(arguments.get, ("dtype", "defaults", "na_values"))
    na_values = na_values.get(name) if isinstance(na_values, Mapping) else na_values
    missing = () if na_values is None else markers(na_values)
    values = [None if value in missing else value for value in values]
    distinct = {value for value in values if value is not None} | others.difference(missing)
    chosen = dtype.get(name) if isinstance(dtype, Mapping) else dtype
    inferred = chosen is None or asks_for_json(chosen)
    kind = cell_dtype(_inferred_type(distinct) if inferred else chosen)
    present = np.array([value is not None for value in values])
    column: Any
    if kind.kind in "TO":
        column = Strings.of(
            pa.array(values, pa.large_binary() if kind.kind == "O" else pa.large_string())
        )
    else:
        column = _numbers(name, values, present, kind, inferred)
    if isinstance(defaults, Mapping):
        defaults = {key: value for key, value in defaults.items() if key == name}
    elif isinstance(defaults, list | tuple):  # These go by the positions of the files' own columns.
        defaults = None
    default = defaults_by_name(defaults, {name: kind if kind.kind in "iu" else column.dtype})
    return filled(column, default[name]) if default else column  # type: ignore[no-any-return]


def _inferred_type(texts: set[str]) -> str:
    for kind, form in _TYPES.items():
        if texts and all(map(form.fullmatch, texts)):
            # Versions such as 1.1 and 1.10 name two folders, and would be one number.
            merged = kind == "float64" and len(set(map(float, texts))) < len(texts)
            return "str" if merged else kind
    return "str"


def _numbers(name: str, values: Values, present: Any, kind: Any, inferred: bool) -> Numbers:
    texts = np.array([value for value in values if value is not None], str)
    try:
        if kind.kind == "b" and not all(map(_TYPES["bool"].fullmatch, texts)):
            raise ValueError("they must be true or false")
        known = np.char.lower(texts) == "true" if kind.kind == "b" else texts.astype(kind)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"the folders' values of {excerpt(name)} are not {kind} ({error}); pass "
            f"dtype={{{name!r}: str}}"
        ) from None
    if present.all():
        return Numbers(known)
    numbers = np.full(len(values), {"f": np.nan, "M": "NaT"}.get(kind.kind, 0), known.dtype)
    numbers[present] = known
    exact = inferred and kind.kind == "i" and np.abs(known).max() < EXACT_IN_FLOAT64
    return Numbers(numbers, present, as_float=bool(exact))
