"""Picking rows from many blocks without first joining or interleaving them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.block import Block, Keys, join
from feedline.data.columns import Column, Index, Numbers, Strings, raw_bytes
from feedline.data.cursor import START, Cursor
from feedline.data.lists import Lists, concat, kind_of
from feedline.data.spare_memory import allocate
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.data.unstacked import Unstacked

_ROWS_PER_PART = 2048  # Moving this many costs about as much as the Python spent on one part.

_Views = list[tuple[int | None, list[Any]]]


class Rotation(NamedTuple):
    """Rows [first, first + rows) of what some parts give by taking turns, `share` at a time."""

    parts: int
    length: int  # of each part
    share: int
    first: int
    rows: int

    def rounds(self) -> tuple[int, int]:
        """The rows of each part that are in use, in whole rounds."""
        size = self.parts * self.share
        return self.first // size * self.share, -(-(self.first + self.rows) // size) * self.share

    def positions(self) -> Index:
        """Where the rows are once the `rounds` of all parts are laid end to end."""
        start, stop = self.rounds()
        order = np.arange(self.parts * (stop - start)).reshape(self.parts, -1, self.share)
        return order.swapaxes(0, 1).ravel()[self.first - self.parts * start :][: self.rows]


class Interleaved(Block):
    """Interleaved rows that stay in their parts until someone asks for the columns.

    A shuffle never asks: it picks from the parts, so its rows are moved once and not twice.
    """

    __slots__ = ("_cuts", "_moved", "_parts_nbytes", "parts", "rotation")

    def __init__(
        self, parts: Sequence[Block], rotation: Rotation, cursor: Cursor = START, nbytes: int = 0
    ) -> None:
        """`nbytes` is that of all the parts, if it is known."""
        self._parts_nbytes = nbytes or sum(part.nbytes for part in parts)
        self.parts, self.rotation, self.cursor, self.error = parts, rotation, cursor, None
        self._moved: Block | None = None
        self._cuts = 2 + rotation.rows // (_ROWS_PER_PART * len(parts))

    def moved(self) -> Block:
        if self._moved is None:
            _, length, share, _, rows = self.rotation
            if share > 1 and rows == len(self.parts) * length:
                self._moved = _copied_by_turns([[p] for p in self.parts], share, length // share)
            self._moved = self._moved or Gatherer([self]).take(np.arange(rows))
        return self._moved

    @property
    def data(self) -> Nest:
        return self.moved().data

    @property
    def origins(self) -> Column:  # type: ignore[override]
        return self.moved().origins

    @property
    def keys(self) -> Keys | None:  # type: ignore[override]
        return self.moved().keys

    def __len__(self) -> int:
        return self.rotation.rows

    @property
    def nbytes(self) -> int:
        return self._parts_nbytes * len(self) // (self.rotation.parts * self.rotation.length)

    def slice(self, start: int, stop: int | None = None) -> Block:
        """Each slice goes through all parts, so after a few, moving the rows is cheaper."""
        rows = len(range(len(self))[start:stop])
        self._cuts -= 1
        if self._moved or self._cuts < 0 or rows in (0, len(self)):
            return super().slice(start, stop)
        rotation = self.rotation._replace(first=self.rotation.first + start, rows=rows)
        return Interleaved(self.parts, rotation, self.cursor.advanced(start), self._parts_nbytes)

    def buffers(self) -> dict[int, int]:
        return {}  # Its parts are needed until its rows have been moved, so none is waste.

    def at(self, skip: int = 0, /, **point: Any) -> Block:
        if self._moved:
            return self._moved.at(skip, **point)
        return Interleaved(self.parts, self.rotation, Cursor(point, skip), self._parts_nbytes)


def take_turns(inputs: Sequence[Sequence[Block]], share: int, turns: int) -> Block:
    """The rows that some inputs give by taking turns, `share` at a time. Each is in pieces."""
    if len(inputs) > 1 and (copied := _copied_by_turns(inputs, share, turns)):
        return copied
    parts = [join(pieces).slice(0, share * turns) for pieces in inputs]
    if len(parts) == 1:
        return parts[0]
    rows = len(parts) * share * turns
    rotation = Rotation(len(parts), share * turns, share, 0, rows)
    return Gatherer([Interleaved(parts, rotation)]).take(np.arange(rows))


def _copied_by_turns(inputs: Sequence[Sequence[Block]], share: int, turns: int) -> Block | None:
    """Where all columns are plain numbers, each turn is one copy."""
    layout, fields = _fields_of([piece for pieces in inputs for piece in pieces])
    if not all(map(_are_plain_numbers, fields)):
        return None
    bounds = list(pairwise(accumulate(map(len, inputs), initial=0)))
    views = [[raw_bytes(column.values) for column in columns] for columns in fields]
    sizes = [share * columns[0].values[:1].nbytes for columns in fields]
    given = [(size, [own[a:b] for a, b in bounds]) for size, own in zip(sizes, views)]
    copies, rows = _native.take_turns(given, turns), len(inputs) * share * turns
    data, origins, keys = map_leaves(lambda n: _like(fields[n][0], rows, copies[n]), layout)
    return Block(data, origins, START, keys.values if keys else None)


class Gatherer:
    """`join(blocks).take(index)`, with one kernel call for all plain columns.

    With `at_once`, the only index will have each row once, so `Unstacked` parts can stay so.
    """

    def __init__(self, blocks: Sequence[Block], at_once: bool = False) -> None:
        self._rotations = [
            b.rotation if isinstance(b, Interleaved) else Rotation(1, len(b), 1, 0, len(b))
            for b in blocks
        ]
        self._layout, fields = _fields_of(_parts_of(blocks))
        self._models = [columns[0] for columns in fields]
        self._unstacked: dict[int, Sequence[Numbers]] = {}
        self._plain: dict[int, _Views] = {}
        self._joined: dict[int, Column] = {}
        others = {}
        for number, columns in enumerate(fields):
            if at_once and Unstacked in map(type, columns) and _are_plain_numbers(columns):
                self._unstacked[number] = columns
            elif views := _views(columns):
                self._plain[number] = views
            else:
                others[number] = columns
        if others:
            self._join(others)

    def _join(self, fields: dict[int, Sequence[Column]]) -> None:
        """The other columns are joined, and `_positions` says where their rows then are."""
        used: list[tuple[int, int]] = []
        positions, before = [], 0
        for rotation in self._rotations:
            start, stop = rotation.rounds()
            used += [(start, stop)] * rotation.parts
            positions.append(rotation.positions() + before)
            before += (stop - start) * rotation.parts
        self._positions = np.concatenate(positions)
        for number, columns in fields.items():
            self._joined[number] = concat(*(c.slice(*rows) for c, rows in zip(columns, used)))

    def take(self, index: Index) -> Block:
        views = [view for own in self._plain.values() for view in own]
        results = iter(_native.gather(views, index, self._rotations))
        taken = {
            number: _like(self._models[number], len(index), *islice(results, len(own)))
            for number, own in self._plain.items()
        }
        taken |= {number: self._stacked(parts, index) for number, parts in self._unstacked.items()}
        if self._joined:
            positions = self._positions[index]
            taken |= {number: column.take(positions) for number, column in self._joined.items()}
        data, origins, keys = map_leaves(taken.__getitem__, self._layout)
        return Block(data, origins, START, keys.values if keys else None)

    def _stacked(self, parts: Sequence[Numbers], index: Index) -> Numbers:
        views = [
            (p.columns, p.span.start, len(p)) if isinstance(p, Unstacked) else raw_bytes(p.values)
            for p in parts
        ]
        dtype, (width,) = parts[0].dtype, parts[0].shape
        memory = allocate(len(index) * width * dtype.itemsize)
        rows = np.frombuffer(memory, np.uint8).reshape(len(index), -1)
        _native.gather_stacking(rows, views, index, self._rotations)
        return Numbers(rows.view(dtype))


def _parts_of(blocks: Sequence[Block]) -> list[Block]:
    return [part for b in blocks for part in (b.parts if isinstance(b, Interleaved) else [b])]


def has_unstacked(blocks: Sequence[Block]) -> bool:
    return any(Unstacked in map(type, leaves(part.data)) for part in _parts_of(blocks))


def _fields_of(parts: Sequence[Block]) -> tuple[Nest, list[Sequence[Any]]]:
    """The layout of (data, origins, keys) with a number for each field, and each one's columns."""
    fields: list[Sequence[Any]] = []

    def numbered(*columns: Column) -> int:
        fields.append(columns)
        return len(fields) - 1

    nests = ((p.data, p.origins, () if p.keys is None else Numbers(p.keys)) for p in parts)
    return map_leaves(numbered, *nests), fields


def _are_plain_numbers(parts: Sequence[Any]) -> bool:
    plain = all(isinstance(part, Numbers) and part.valid is None for part in parts)
    return plain and _have_one_type(parts)


def _have_one_type(parts: Sequence[Numbers]) -> bool:
    return len({(part.stored_dtype, part.shape, part.as_float) for part in parts}) == 1


def _views(parts: Sequence[Any]) -> _Views:
    """What the kernel needs of parts with one type and shape: their values, then any validity."""
    first = parts[0]
    if len(set(map(kind_of, parts))) > 1 or isinstance(first, Lists):
        return []
    views: _Views
    if isinstance(first, Strings):
        if any(part.shape or part.is_text != first.is_text for part in parts):
            return []
        views = [(None, [part.buffers() for part in parts])]
    else:
        if not _have_one_type(parts):
            return []
        views = [(first.values[:1].nbytes, [raw_bytes(part.values) for part in parts])]
    if any(part.valid is not None for part in parts):
        views.append((math.prod(first.shape), [raw_bytes(p.presence()) for p in parts]))
    return views


def _like(column: Any, rows: int, values: Any, valid: Any = None) -> Column:
    if valid is not None:
        valid = valid.view(bool).reshape(rows, *column.shape)
    if isinstance(column, Strings):
        return type(column)(values[0], values[1], column.is_text, rows, (), valid)
    values = values.view(column.values.dtype).reshape(rows, *column.shape)
    return Numbers(values, valid, column.as_float)
