"""The cursor: a position in a node's output."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.data.columns import Index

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


# Some elements of a node's inputs: cursors, each with the elements' numbers counted from it. A
# loader's deal gives the name of a source's pass in a cursor's place, and positions in that pass.
Inputs: TypeAlias = Iterable[tuple[Any, Index]]
Behind: TypeAlias = Callable[[Index], Inputs]  # what some of a node's elements were made from


class TracedPoint(dict[str, Any]):
    """A block's restart point that also knows the one after each of the block's elements."""

    __slots__ = ("after", "behind", "length")

    def __init__(self, after: Callable[[int], Point], length: int, behind: Behind | None) -> None:
        super().__init__(after(0))
        self.after, self.length, self.behind = after, length, behind

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class WindowPoint(dict[str, Any]):
    """The restart point of a node that gives a window of its input in an order of its own.

    `held(n)` says what the node holds once it has given `n` elements: the input's cursor after the
    window, and the input's elements before that cursor which are still to come.
    """

    __slots__ = ("behind", "held")

    def __init__(
        self, point: Point, behind: Behind, held: Callable[[int], tuple[Cursor, Inputs]]
    ) -> None:
        super().__init__(point)
        self.behind, self.held = behind, held

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def exact(value: Any, note: Callable[[WindowPoint, int], Point] | None = None) -> Any:
    """The same position with nothing left to discard, as far as its points are traced.

    `note` gives further fields for each point that stays at the start of a window.
    """
    if isinstance(value, Cursor):
        point, skip = value
        if isinstance(point, TracedPoint) and 0 <= skip <= point.length:
            point, skip = point.after(skip), 0
        elif isinstance(point, WindowPoint) and note and skip >= 0:
            point = {**point, **note(point, skip)}
        return Cursor(exact(dict(point), note), skip)
    if isinstance(value, dict):
        return {name: exact(part, note) for name, part in value.items()}
    return [exact(part, note) for part in value] if isinstance(value, list) else value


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
