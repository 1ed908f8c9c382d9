"""Which axes of a field vary between rows, such as the frames of a (bands, frames) spectrogram."""

import threading
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Column, Index
from feedline.data.feed import Feed
from feedline.data.lists import as_lists
from feedline.data.structure import map_named
from feedline.engine.run import Run
from feedline.engine.schema import preview
from feedline.plan.node import Node

Sizes: TypeAlias = list[int | None]  # for each axis, the length to pad to if that is fixed

_ROWS = 32


def longest_between(lengths: Index, bounds: Index) -> Index:
    """The greatest of the lengths between each two bounds, or 0 where there are none."""
    longest = np.maximum.reduceat(np.append(lengths, 0), bounds[:-1])
    return np.where(bounds[1:] > bounds[:-1], longest, 0)


def shapes_of(column: Column) -> tuple[Index, Index]:
    """Each row's greatest length along each axis, and whether the row is a rectangular array."""
    bounds: Index = np.arange(len(column) + 1)
    shapes, rectangular = [], np.ones(len(column), bool)
    while column.rank:
        lists, counts = as_lists(column), np.diff(bounds)
        shapes.append(longest_between(lists.lengths, bounds))
        bounds, column = lists.offsets[bounds], lists.child
        rectangular &= (np.diff(bounds) == shapes[-1] * counts) & (not lists.ragged)
    return np.stack(shapes, axis=1), rectangular


def padded_axes(shapes: Index, rectangular: Index, sizes: Sizes) -> tuple[int, ...]:
    """The axes along which a batch of these arrays is padded. Of nested sequences, such as a
    sentence's words' letters, only the first axis counts."""
    if not rectangular.all():
        return (0,)
    if not len(shapes := shapes[shapes[:, 0] > 0]):
        return ()
    widths = [longest if size is None else size for longest, size in zip(shapes.max(0), sizes)]
    return tuple(np.flatnonzero(shapes.min(0) < widths).tolist())


class Axes:
    """Learns from a plan's first rows. A batch cannot tell, since its rows may happen to be equal,
    and a mask must have the same axes in every batch."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._shapes: dict[str, tuple[Index, Index]] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Axes, (self._plan,)

    def of(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        """The axes that padding to `sizes` extends; the first, if those rows show none."""
        if len(sizes) < 2:
            return (0,)
        with self._lock:
            if self._shapes is None:
                self._shapes = self._first_shapes()
        return (name in self._shapes and padded_axes(*self._shapes[name], sizes)) or (0,)

    def _first_shapes(self) -> dict[str, tuple[Index, Index]]:
        if self._plan.has("single_use"):
            return {}
        plan, shapes = preview(self._plan), {}
        blocks: list[Block] = []
        # The real pass raises any error at its row.
        with suppress(Exception), Run.start(plan, quiet=True) as run:
            for block in Feed(run.execute(plan)).pieces(_ROWS):
                blocks.append(block)  # The rows before an error count.

        def note(name: str, column: Column) -> None:
            if column.rank > 1:
                shapes[name] = shapes_of(column)

        if blocks:
            map_named(note, join(blocks).data)
        return shapes


def first_misfit(
    column: Column, offsets: Index, sizes: Sizes, axes: tuple[int, ...]
) -> tuple[int, tuple[int, ...]] | None:
    """The first row of the first batch that is padded along other axes too, and all of its axes."""
    if column.rank < 2:
        return None
    shapes, rectangular = shapes_of(column)
    for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist()):
        found = padded_axes(shapes[start:stop], rectangular[start:stop], sizes)
        if not set(found) <= set(axes):
            return start, found
    return None
