"""Finding the field to decode in an element, and putting the result in its place."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Strings
from feedline.data.lists import describe_type
from feedline.data.structure import Nest, rebuild
from feedline.errors import excerpt, no_field
from feedline.formats.base import Faults
from feedline.ops.ignore_errors import LEAVE_OUT

Field: TypeAlias = str | int | None  # a dict's key, a place in a tuple, or the whole element

_NO_BYTES = (
    "has no bytes; pass root= to read the file at its path, or add .ignore_errors() to leave it out"
)


class BadFile(Exception):
    """What is wrong with one row's image or recording."""

    def __init__(self, reason: str, remedy: str = LEAVE_OUT) -> None:
        super().__init__(f"{reason}; {remedy}")
        self.reason = reason


def field_of(data: Nest, field: Field, step: str, part: str = "bytes") -> Any:
    """A field's column. The Hugging Face Hub stores a file as a struct of `bytes` and `path`."""
    is_struct = field is None and isinstance(data, dict) and data.keys() == {"bytes", "path"}
    names: Any = [None] if is_struct or isinstance(data, Column) else data
    names = list(range(len(data)) if isinstance(data, tuple) else names)
    if field not in names:
        raise no_field(field, names)
    found = data if field is None else data[field]
    found = found.get(part) if isinstance(found, dict) else found
    if not isinstance(found, Column):
        raise TypeError(f"{step} needs a single field, and {field!r} holds several")
    return found


def with_field(data: Nest, field: Field, value: Nest) -> Nest:
    if field is None:
        return value
    if isinstance(data, tuple):
        return rebuild(data, (value if place == field else part for place, part in enumerate(data)))
    return data | {field: value}


def files_in(rows: Block, field: Field, step: str) -> Iterator[memoryview]:
    """The bytes of each row's file."""
    column = field_of(rows.data, field, step)
    if rows.origins.rank:
        raise TypeError(f"{step} takes single rows; call it before batching")
    if not isinstance(column, Strings) or column.is_text or column.rank:
        raise TypeError(
            f"{step} needs the bytes of one file in each row, and {field!r} is "
            f"{describe_type(column)}; for a field of paths, pass root="
        )
    data = column.data.data
    return (data[start:stop] for start, stop in pairwise(column.offsets.tolist()))


def rectangular(pixels: Any) -> Array:
    """One row of a column of pixels. That may be a Ragged, whose lines are yet of one width."""
    if not isinstance(pixels, np.ndarray):
        pixels = pixels.to_dense() if len(set(pixels.lengths)) == 1 else np.zeros((0, 0))
    if not pixels.size:
        raise BadFile("has no pixels, or lines of different widths")
    return np.ascontiguousarray(pixels)


def named(faults: Faults, data: Nest, field: Field) -> Faults:
    """The faults, with the field and any name that the row gives its file."""
    struct = data if field is None else data[field]
    names = struct.get("path") if isinstance(struct, dict) else None
    if names is None and isinstance(data, dict) and field is not None:
        names = data.get("__key__")

    def subject(row: int) -> str:
        name = names.slice(row, row + 1).stacked()[0] if isinstance(names, Strings) else ""
        what = "the element" if field is None else f"field {field!r}"
        return f"{what} of {excerpt(name, 500)}" if len(name) else what

    def cause(row: int) -> str:
        files = struct.get("bytes") if isinstance(struct, dict) else None
        absent = isinstance(files, Strings) and files.offsets[row] == files.offsets[row + 1]
        return _NO_BYTES if absent else faults[row]

    return {row: f"{subject(row)} {cause(row)}" for row in faults}
