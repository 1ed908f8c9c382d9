"""Keeping the places of rows that a reader skips, so that no other row's position depends on them.

A hole is a copy of a neighbouring row, with an origin that no row has. It is shuffled and dealt
like any row, and dropped before any step sees it. A state can then tell which rows were given
without the files that held the bad ones.
"""

from collections.abc import Iterator

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers
from feedline.data.cursor import TracedPoint

_HOLE = -1


def with_holes(blocks: Iterator[Block], expected: Index) -> Iterator[Block]:
    """An element for each of the `expected` origins, unless the blocks have no row at all."""
    last = None
    for block in blocks:
        origins = block.origins.stacked()
        places = _places(origins, expected)
        count = int(places[-1]) + 1
        if count > len(block):
            filled = np.full(count, _HOLE)
            filled[places] = origins
            block = block.take(places.searchsorted(np.arange(count)))
            block.origins = Numbers(filled)
        expected, last = expected[count:], block
        yield block
    if last and len(expected):
        holes = last.take(np.zeros(len(expected), np.int64))
        holes.origins = Numbers(np.full(len(expected), _HOLE))
        yield holes


def _places(origins: Index, expected: Index) -> Index:
    """Where a block's rows are among those expected, which also has the skipped ones."""
    reach = len(origins)
    if np.array_equal(origins, expected[:reach]):
        return np.arange(reach)
    while True:
        reach *= 2
        places = np.flatnonzero(np.isin(expected[:reach], origins))
        if len(places) >= len(origins) or reach >= len(expected):
            return places[: len(origins)]


def without_holes(block: Block) -> Block:
    """The rows that are not holes. If the block begins at a traced point, so does the result."""
    places = np.flatnonzero(block.origins.stacked() != _HOLE)
    if len(places) == len(block):
        return block
    rows, point = block.take(places), block.cursor.point
    if not isinstance(point, TracedPoint):
        return rows
    behind = point.behind
    return rows.traced(
        lambda count: point.after(int(places[count - 1]) + 1 if count else 0),
        behind and (lambda elements: behind(places[elements])),
    )
