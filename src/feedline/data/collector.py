"""Turns a stream of users' elements into columns, one element at a time."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.columns import Column, Numbers, Strings
from feedline.data.lists import Lists, concat
from feedline.data.narrowing import LargeFloats, Narrowing, holds_large_floats, large_floats
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, leaves, map_leaves, map_named, rebuild, transpose
from feedline.data.values import OneType, one_row, snapshot, stack


class Collected(NamedTuple):
    """Columns for the first elements that fit together, and the error at the next, if any."""

    data: Nest
    rows: int
    error: Exception | None


def collect(elements: Iterator[Any], most_bytes: int, narrowing: Narrowing) -> Collected:
    """`take_elements`, cut short where float32 loses Python floats of the stream."""
    collected, large = take_elements(elements, most_bytes)
    if not (loss := narrowing.python_loss(large)):
        return collected
    return Collected(map_leaves(lambda column: column.slice(0, loss[0]), collected.data), *loss)


def take_elements(elements: Iterator[Any], most_bytes: int) -> tuple[Collected, list[LargeFloats]]:
    """Takes elements until they end, fail or hold `most_bytes`.

    Each is copied before the next is asked for, since its maker may reuse its buffers. The native
    collector does that while they have a common form, and Python takes over at any other.
    """
    collector, others, failure = _native.Collector(), [], None
    try:
        if unusual := collector.extend(elements, most_bytes):
            room = most_bytes - collector.nbytes
            for element in map(snapshot, chain(unusual, elements)):
                others.append(element)
                room -= _size(element)
                if room <= 0:
                    break
    except Exception as error:
        failure = error
    data, rows, misfit = _stacked(others) if others else ((), 0, None)
    later = _large_in_elements(others[:rows], data)
    if not collector.rows:
        return Collected(data, rows, misfit or failure), later
    parts, types = collector.finish(), OneType()
    first, large = _columns(parts), _large_in_parts(parts)
    try:
        data = map_leaves(concat, types.check(first), types.check(data)) if rows else first
    except TypeError as changed:
        return Collected(first, collector.rows, changed), large
    large += [field._replace(rows=field.rows + collector.rows) for field in later]
    return Collected(data, collector.rows + rows, misfit or failure), large


def _columns(parts: Any) -> Nest:
    """The collector gives each leaf as [values, offsets or None, whether text, *large floats]."""
    if isinstance(parts, dict):
        return {key: _columns(part) for key, part in parts.items()}
    if isinstance(parts, tuple):
        return rebuild(parts, map(_columns, parts))
    values, offsets, is_text, *_ = parts
    flat = Strings.from_buffers(values, is_text) if isinstance(values, tuple) else Numbers(values)
    return flat if offsets is None else Lists(offsets, flat)


def _large_in_parts(parts: Any) -> list[LargeFloats]:
    found = []

    def add(name: str, leaf: list[Any]) -> None:
        _, offsets, _, *large = leaf
        if large:
            items, values = map(np.array, zip(*large))
            rows = items if offsets is None else offsets.searchsorted(items, "right") - 1
            found.append(LargeFloats(name, rows, values))

    map_named(add, parts)
    return found


def _large_in_elements(elements: Sequence[Any], data: Nest) -> list[LargeFloats]:
    found: list[LargeFloats] = []
    if any(map(holds_large_floats, leaves(data))):
        map_named(
            lambda *field: found.extend(large_floats(*field)), transpose(elements, list), data
        )
    return found


def _size(value: Any) -> int:
    """About the bytes that a snapshot holds."""
    if isinstance(value, str | bytes):
        return 48 + len(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "TO":
        return _size(value.ravel().tolist())
    if isinstance(value, np.ndarray | Column):
        return 96 + value.nbytes
    if isinstance(value, Ragged):
        return _size(value._values) + value.offsets.nbytes
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        return 32 * len(value)
    if isinstance(value, dict | tuple | list):
        return 64 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 32


def _stacked(elements: Sequence[Any]) -> Collected:
    try:
        return Collected(transpose(elements, stack), len(elements), None)
    except Exception:
        pass  # Find the element at fault.
    types, parts, failure = OneType(), [], None
    try:
        for element in elements:
            parts.append(types.check(map_leaves(one_row, element)))
    except Exception as error:
        failure = error
    return Collected(map_leaves(concat, *parts) if parts else (), len(parts), failure)
