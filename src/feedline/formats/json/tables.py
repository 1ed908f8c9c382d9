"""Tables that were saved as one JSON object: under a key, or by column or by row label."""

import json
from collections import Counter
from typing import Any

from feedline.errors import excerpt

_USUAL_KEYS = ("data", "rows", "records", "items", "results")
Row = dict[str, Any]


class _Numeral(str):
    """A number as its file spells it. A float would turn 1.10 into 1.1, even for `dtype=str`."""


def lines_of(record: bytes, table: str | bool) -> list[bytes]:
    """Each row of the table in `record` as JSON text. Raises ValueError if there is no table."""
    value = json.loads(record, parse_float=_Numeral, object_pairs_hook=_object)
    return [_as_json(row).encode() for row in _rows_of(value, table)]


def _object(pairs: list[tuple[str, Any]]) -> Row:
    """A dict would keep only the last value of a repeated key, which may be a whole row."""
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"key {excerpt(key)} appears twice in one object or row; rename one")
    return found


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{json.dumps(str(key))}: {_as_json(part)}" for key, part in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value if isinstance(value, _Numeral) else json.dumps(value)


def why_a_table(record: bytes, alone: bool) -> str | None:
    """The reason to refuse a file's only object, if that object may be a table.

    `alone` says that the file is the dataset's only one, and is named `.json`. Otherwise it is more
    likely to be one row, so only the plainest tables count.
    """
    try:
        value = json.loads(record)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    keys = _keys_of_rows(value)
    usual = [key for key in keys if key in _USUAL_KEYS]
    if usual or (alone and keys):
        key = (usual or keys)[0]
        shape, remedy = f"has a list of objects under {excerpt(key)}", f"table={key!r}"
    elif _is_split(value) or _is_grid(value, alone) or (alone and _is_lists(value)):
        shape, remedy = "looks like a table", "table=True"
    else:
        return None
    return (
        f"the file is one object, which {shape}; pass {remedy} to read the table's rows, or "
        "table=False to read the object as one row"
    )


def _rows_of(value: Any, table: str | bool) -> list[Any]:
    """The rows under the key `table`, or with True those of the one table that `value` is."""
    is_grid = isinstance(value, dict) and _is_grid(value, True)
    if is_grid and table in ("columns", "index") and table not in value:
        return _grid_rows(value, by_column=table == "columns")
    if isinstance(table, str):
        if not isinstance(value, dict) or table not in value:
            found = f"the keys {excerpt(list(value))}" if isinstance(value, dict) else "no keys"
            raise ValueError(f"table names {table!r}, but the object has {found}")
        value = value[table]
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        if _is_split(value):
            return [_object([*zip(value["columns"], row)]) for row in value["data"]]
        if len(keys := _keys_of_rows(value)) == 1:
            return list(value[keys[0]])
        if _is_grid(value, True):
            return _grid_rows(value, _is_by_column(value))
        if _is_lists(value):
            return [dict(zip(value, row)) for row in zip(*value.values())]
    raise ValueError("the object is not one table; pass table= with the key of its rows")


def _grid_rows(grid: Row, by_column: bool) -> list[Row]:
    if not by_column:
        return list(grid.values())
    labels = next(iter(grid.values()))
    return [{name: column[label] for name, column in grid.items()} for label in labels]


def _is_by_column(grid: Row) -> bool:
    """Numbers label rows and not columns, and failing that, a column's values have one type."""
    inner = next(iter(grid.values()))
    if _are_numbers(grid) != _are_numbers(inner):
        return _are_numbers(inner)
    by_column, by_row = (_has_typed_columns(_grid_rows(grid, way)) for way in (True, False))
    if by_column == by_row:
        raise ValueError(
            "either the outer or the inner keys may name the columns; pass table='columns' or "
            "table='index', as the orient= of pandas' to_json was"
        )
    return by_column


def _has_typed_columns(rows: list[Row]) -> bool:
    def kind(cell: Any) -> type:
        return int if isinstance(cell, _Numeral) else type(cell)

    columns = ({kind(row[name]) for row in rows if row[name] is not None} for name in rows[0])
    return all(len(kinds) < 2 for kinds in columns)


def _keys_of_rows(value: Row) -> list[str]:
    lists = {key: part for key, part in value.items() if isinstance(part, list) and part}
    return [key for key, part in lists.items() if all(isinstance(row, dict) for row in part)]


def _is_split(value: Row) -> bool:
    """pandas' `orient="split"`."""
    names, rows = value.get("columns"), value.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(name, str | int) for name in names) and all(
        isinstance(row, list) and len(row) == len(names) for row in rows
    )


def _is_grid(value: Row, any_labels: bool) -> bool:
    """pandas' `orient="columns"` and `orient="index"`: objects that all have the same keys."""
    parts = list(value.values())
    if not parts or not all(
        isinstance(p, dict) and p and p.keys() == parts[0].keys() for p in parts
    ):
        return False
    return _are_numbers(value) or _are_numbers(parts[0]) or (any_labels and len(parts) > 1)


def _is_lists(value: Row) -> bool:
    """A list for each column."""
    lengths = {len(part) if isinstance(part, list) else 0 for part in value.values()}
    return len(value) > 1 and len(lengths) == 1 and min(lengths) > 1


def _are_numbers(labels: Row) -> bool:
    return all(map(str.isdigit, labels))
