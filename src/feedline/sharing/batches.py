"""A rank's slice of global batches that every rank has made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Column, Index, expand_ranges, offsets_of
from feedline.data.cursor import START, Point
from feedline.data.lists import Lists, as_lists
from feedline.data.structure import map_named
from feedline.engine.run import Run
from feedline.plan.node import UNKNOWN, Unary
from feedline.sharing.dealing import even_cut


@dataclass(frozen=True, eq=False)
class SlicedBatches(Unary):
    """Cuts global batches that every rank has made. The restart point is the "input" cursor."""

    kind = "sliced_batches"

    rank: int
    world_size: int
    least: int  # Shorter batches are left out.
    allows_empty: bool  # whether a rank may get no rows

    def output_count(self, counts: Sequence[int]) -> int:
        return UNKNOWN if self.least else counts[0]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block in run.open(self.input, point.get("input", START)):
            if not block.origins.rank:
                raise TypeError("a Loader takes batches, and these are single rows; add batch(n)")
            if (short := as_lists(block.origins).lengths < self.least).any():
                block = block.take(np.flatnonzero(~short))
                yield self._cut(block).at(input=block.cursor)
            else:
                yield self._cut(block).passed_on()

    def _cut(self, block: Block) -> Block:
        if self.world_size == 1:
            return block
        lengths = as_lists(block.origins).lengths
        if not self.allows_empty and (few := lengths[lengths < self.world_size]).size:
            raise ValueError(
                f"a global batch has {few[0]} rows for {self.world_size} ranks, so some would "
                "train on nothing; make every batch large enough for all ranks, or pass "
                "remainder='keep'"
            )
        starts, stops = even_cut(lengths, self.rank, self.world_size)
        offsets = offsets_of(stops - starts)
        own: Index = expand_ranges(offsets_of(lengths)[:-1] + starts, offsets)

        def cut(name: str, column: Column) -> Column:
            if not column.rank or not np.array_equal(as_lists(column).lengths, lengths):
                raise ValueError(
                    f"{name} does not have a row for each of the batch's, so ranks cannot share "
                    "it; make it in a map that comes last, which sees one rank's slice"
                )
            return Lists(offsets, as_lists(column).child.take(own))

        return Block(map_named(cut, block.data), cut("", block.origins), block.cursor, block.keys)
