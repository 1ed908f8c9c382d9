"""Elements as values that `==` compares exactly, and the words for how two of them differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.data.ragged import Ragged
from feedline.errors import excerpt


@dataclass(frozen=True)
class _Array:
    dtype: str
    shape: tuple[int, ...]
    content: Any  # Numbers are compared by their bits, so NaN equals itself.
    values: Any = field(compare=False)

    def __repr__(self) -> str:
        if not self.values.size:
            return "empty"
        return f"{self.dtype}{list(self.shape)}" if self.shape else repr(self.values.tolist())


def comparable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(comparable, value))
    if isinstance(value, Ragged):
        return [comparable(row) for row in value]
    if hasattr(value, "__array__") or isinstance(value, float):
        array = np.asarray(value)
        if not array.size:  # An empty list has no type until a neighbour shows one.
            array = array.astype(bool)
        content = comparable(array.tolist()) if array.dtype.kind in "OT" else array.tobytes()
        return _Array(str(array.dtype), array.shape, content, array)
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and hasattr(value, "__dict__"):
        return comparable(vars(value))  # a batch of the user's own class, from `collate`
    return value


def size_of(value: Any) -> int:
    """About the bytes that a comparable value holds."""
    if isinstance(value, dict | list | tuple):
        return 64 + sum(map(size_of, value.values() if isinstance(value, dict) else value))
    if isinstance(value, _Array):
        return size_of(value.content)
    return 32 + (len(value) if isinstance(value, str | bytes) else 0)


def difference(expected: Any, found: Any, path: str = "") -> str:
    """The first place at which two unequal values differ."""
    if type(expected) is type(found):
        if isinstance(expected, dict) and expected.keys() == found.keys():
            key = next(key for key in expected if expected[key] != found[key])
            return difference(expected[key], found[key], f"{path}[{excerpt(key)}]")
        if isinstance(expected, list | tuple) and len(expected) == len(found):
            place = next(n for n, (one, other) in enumerate(zip(expected, found)) if one != other)
            return difference(expected[place], found[place], f"{path}[{place}]")
        arrays = isinstance(expected, _Array) and expected.shape == found.shape
        if arrays and expected.dtype != found.dtype:
            return f"element{path} had type {expected.dtype} and now has {found.dtype}"
        if arrays and expected.shape:
            was, now = (comparable(list(array.values)) for array in (expected, found))
            return difference(was, now, path)
    return f"element{path} was {excerpt(expected)} and is now {excerpt(found)}"
