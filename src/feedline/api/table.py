"""Elements as a table of short texts, for `Dataset.head` and `feedline head`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from rich.cells import cell_len

from feedline.data.ragged import Ragged
from feedline.errors import excerpt, printable

_CELL_WIDTH, _BYTES_WIDTH, _ITEMS, _GAP = 60, 40, 4, "  "


def fields_of(elements: Sequence[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each field's name and its values. A nested field is named `outer/inner`, as writers do."""
    parts = [_parts(element) for element in elements]
    if parts[0] and all(own.keys() == parts[0].keys() for own in parts):
        for key in parts[0]:
            yield from fields_of([own[key] for own in parts], (*path, key))
    else:
        yield _shortened("/".join(map(str, path))) if path else "value", elements


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    return value if isinstance(value, Mapping) else {}


def cell(value: Any, width: int = _CELL_WIDTH) -> str:
    """A value as one short line, in which nothing acts on a terminal. None is left blank."""
    if isinstance(value, list | Ragged) or getattr(value, "ndim", 0) > 0:
        return _sequence(value, width)
    if hasattr(value, "item") and not isinstance(value, np.generic):  # a tensor of one number
        value = value.item()
    if isinstance(value, dict):
        return _shortened(json.dumps(value, ensure_ascii=False, default=str), width)
    if isinstance(value, bytes):
        return excerpt(value, min(width, _BYTES_WIDTH))
    if isinstance(value, float):  # Python's own may have been widened from float32.
        return f"{value:.12g}" if isinstance(value, np.float64) else f"{value:.7g}"
    return "" if value is None else _shortened(str(value), width)


def _sequence(values: Any, width: int) -> str:
    """As many of the first items as fit in about `width` characters, and at least one."""
    items: list[str] = []
    for value in islice(values, _ITEMS):
        room = max(width - 20, 30)
        text = excerpt(str(value), room) if isinstance(value, str) else cell(value, room)
        if items and len(", ".join([*items, text])) > width - 10:
            break
        items.append(text)
    if len(items) < len(values):
        items.append(f"... {len(values):,} in all")
    return f"[{', '.join(items)}]"


def _shortened(text: str, width: int = _CELL_WIDTH) -> str:
    return printable(text if len(text) <= width else f"{text[: width - 3]}...")


def as_text(columns: Sequence[Sequence[str]], width: int) -> str:
    """As many tables, one below the other, as it takes to show every column within `width`."""
    tables: list[list[list[str]]] = []
    room = 0
    for column in columns:
        widest = max(map(cell_len, column))
        if widest > room or not tables:
            tables.append([])
            room = width
        tables[-1].append([text + " " * (widest - cell_len(text)) for text in column])
        room -= widest + len(_GAP)
    lines = ([_GAP.join(row).rstrip() for row in zip(*table)] for table in tables)
    return "\n\n".join(map("\n".join, lines))
