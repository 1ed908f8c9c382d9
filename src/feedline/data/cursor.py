"""The cursor: a position in a node's output."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Json: TypeAlias = Any
Point: TypeAlias = Mapping[str, Any]


class Cursor(NamedTuple):
    """Restart at `point`, then discard `skip` elements.

    A point has named fields that only its node understands, and is empty at the beginning. They
    hold JSON values and the cursors of the node's inputs, and mean the same at any block size.
    """

    point: Point = {}  # noqa: RUF012 (A point is never changed.)
    skip: int = 0

    def advanced(self, count: int) -> Cursor:
        return Cursor(self.point, self.skip + count)


START = Cursor()


class TracedPoint(dict[str, Any]):
    """A block's restart point that also knows the one after each of the block's elements."""

    __slots__ = ("after", "length")

    def __init__(self, after: Callable[[int], Point], length: int) -> None:
        super().__init__(after(0))
        self.after, self.length = after, length

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def exact(value: Any) -> Any:
    """The same position with nothing left to discard, as far as its points are traced."""
    if isinstance(value, Cursor):
        point, skip = value
        if isinstance(point, TracedPoint) and 0 <= skip <= point.length:
            point, skip = point.after(skip), 0
        return Cursor(exact(dict(point)), skip)
    if isinstance(value, dict):
        return {name: exact(part) for name, part in value.items()}
    return list(map(exact, value)) if isinstance(value, list) else value


def to_json(value: Any) -> Json:
    """A cursor becomes an object with its point's fields and "skip"."""
    if isinstance(value, Cursor):
        value = {**value.point, "skip": value.skip}
    if isinstance(value, dict):
        return dict(zip(value, map(to_json, value.values())))
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif hasattr(value, "to_json"):  # a value that is worked out only if it is saved
        value = value.to_json()
    if not isinstance(value, dict | list | str | int | float | None):
        raise TypeError(f"a restart point holds JSON values and cursors, not {value!r}")
    return value


def from_json(value: Json) -> Any:
    if isinstance(value, list):
        return list(map(from_json, value))
    if not isinstance(value, Mapping):
        return value
    fields = dict(zip(value, map(from_json, value.values())))
    return Cursor(fields, fields.pop("skip")) if "skip" in fields else fields
