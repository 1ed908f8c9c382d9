"""The rows that a stream has been dealt and has not yet given.

A shuffle, a best-fit pack or a batching by length holds a window of its input, and gives that in
an order of its own. A saved cursor therefore notes under "held" where the window ends, and which
positions of which sources are still due. Resuming needs neither, but a change of settings does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block, Trail
from feedline.data.columns import Index
from feedline.data.cursor import START, Cursor, Inputs, Point, TracedPoint, WindowPoint
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.ops.shuffle import Shuffle, shuffled
from feedline.plan.node import Node
from feedline.plan.seeds import derive, permutation
from feedline.sharing.deal import Deal, deals_in
from feedline.sharing.deck import RowDeal
from feedline.sharing.packs import PackDeal
from feedline.sharing.passes import Passes, input_name
from feedline.sharing.ranges import RowSet

# Elements in all streams' windows of one shuffle. Each adds about two bits to the state.
MOST_SHUFFLED = 1 << 19

Due = list[list[Any]]  # Each entry is a source's name, a pass, and a `RowSet` of positions as text.


class UntracedError(Exception):
    """A cursor does not tell which rows of the sources have been given."""


def traced(node: Node, streams: int, name: str = "", is_repeated: bool = False) -> Node:
    """A stream's plan with deals that know their names, and shuffles that say what they hold."""
    if isinstance(node, PackDeal):
        return node.of(traced(node.input, streams, name, is_repeated))
    if isinstance(node, Deal):
        return replace(node, name=name, is_repeated=is_repeated)
    if not deals_in(node):
        return node
    is_repeated = is_repeated or node.repeats or isinstance(node, Passes)
    names = (input_name(node, name, place) for place in range(len(node.inputs)))
    node = node.with_inputs(
        [traced(source, streams, own, is_repeated) for source, own in zip(node.inputs, names)]
    )
    if isinstance(node, Shuffle) and _held_by(node, streams) <= MOST_SHUFFLED:
        settings = node.buffer_size, node.seed, node.each_epoch
        return TracedShuffle(node.input, *settings, counter=node.counter)
    return node


def _held_by(shuffle: Shuffle, streams: int) -> int:
    """The most elements that a shuffle holds in all streams together."""
    if shuffle.input.endless:
        return shuffle.window * streams
    if (rows := shuffle.input.cardinality()) < 0:
        decks = (deal.deck for deal in deals_in(shuffle) if isinstance(deal, RowDeal))
        rows = sum(deck.partitions.rows for deck in decks)
    return min(shuffle.window * streams, rows)


def note_held(point: WindowPoint, given: int) -> Point:
    """The field that `exact` adds to the point of a window."""
    end, inputs = point.held(given)
    if not given and not inputs:
        return {}
    try:
        return {"held": {"given": given, "input": end, "due": due_of(inputs)}}
    except UntracedError:
        return {}


def due_of(inputs: Inputs) -> Due:
    found: dict[tuple[str, int], list[RowSet]] = {}
    for source, positions in _dealt(inputs):
        found.setdefault(source, []).append(RowSet(positions, positions + 1))
    return [[*source, RowSet.of(*parts).to_text()] for source, parts in found.items()]


def _dealt(inputs: Inputs) -> Iterator[tuple[tuple[str, int], Index]]:
    """Follows elements back through the steps that made them, to their deals."""
    for source, elements in inputs:
        if not len(elements):
            continue
        if not isinstance(source, Cursor):
            yield source, elements
            continue
        point, elements = source.point, elements + source.skip
        if not isinstance(point, TracedPoint | WindowPoint) or not point.behind:
            raise UntracedError
        if isinstance(point, TracedPoint) and elements.max() >= point.length:
            raise UntracedError
        yield from _dealt(point.behind(elements))


def due_in(saved: Any) -> Iterator[list[Any]]:
    """The entries of all windows in a cursor, which is given as JSON."""
    if isinstance(saved, dict) and "held" in saved:
        yield from saved["held"]["due"]
        yield from due_in(saved["held"]["input"])
    elif isinstance(saved, dict | list):
        for part in saved.values() if isinstance(saved, dict) else saved:
            yield from due_in(part)


@dataclass(frozen=True, eq=False)
class TracedShuffle(Shuffle):
    """A shuffle whose restart points can tell which elements of the window are still due."""

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        marks: list[tuple[Cursor, int]] = []  # of the input, from the start of window `number` on
        number, start = point.get("window", 0), None
        seed_of = partial(derive, self.seed_in(run))

        def blocks() -> Iterator[Block]:
            for block in run.open(self.input, point.get("input", START)):
                marks.append((block.cursor, len(block)))
                yield block

        for block in shuffled(run, Feed(blocks()), self.window, seed_of, number):
            own, skip = block.cursor
            if start is None or own["window"] != number:
                source = Trail(marks).since((own["window"] - number) * self.window)
                marks[:], number = source.marks, own["window"]
                windows = _Windows(source, min(self.window, len(source)), seed_of, number)
                start = WindowPoint(own, windows.behind, windows.held)
            yield block.at_cursor(Cursor(start, skip))


class _Windows:
    """Consecutive windows of a shuffle, from the one with the number `first` on."""

    def __init__(self, source: Trail, size: int, seed_of: partial[int], first: int) -> None:
        self._source, self._size, self._seed_of, self._first = source, size, seed_of, first
        self._orders: dict[int, Index] = {}

    def behind(self, elements: Index) -> Inputs:
        numbers, rows = np.divmod(elements, self._size)
        for number in np.unique(numbers).tolist():
            start, own = number * self._size, numbers == number
            if number not in self._orders:
                size = min(self._size, len(self._source) - start)
                self._orders[number] = permutation(self._seed_of(self._first + number), size)
            rows[own] = start + self._orders[number][rows[own]]
        return self._source.behind(rows)

    def held(self, given: int) -> tuple[Cursor, Inputs]:
        end = min(-(-given // self._size) * self._size, len(self._source))
        due = self.behind(np.arange(given, end)) if given else ()
        return self._source(end), due
