"""How a DataLoader's worker processes divide a pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedline.data.block import Block
from feedline.data.cursor import Cursor, Point
from feedline.engine.run import Run
from feedline.ops.positions import Positional
from feedline.plan.node import Node, setting
from feedline.plan.rewrite import chain, peel
from feedline.sources.partitions import PartitionedSource


@dataclass(frozen=True, eq=False)
class Turns(Positional):
    """Workers take `size` elements in turn. This keeps those of one worker."""

    kind = "turns"
    keeps_elements = ignores_fields = True

    size: int = setting("size")
    worker: int = setting("worker")
    workers: int = setting("workers")

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return cursor

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        """Reads only its own turns, where the source can give its rows by number."""
        source = self.input
        if isinstance(source, PartitionedSource):
            numbers, fetching = peel(source.by_number(gap=self.size * (self.workers - 1)))
            if fetching:
                return run.open(chain(numbers, [self, *fetching]), Cursor(point))
        return super().read(run, point)

    def cut(self, block: Block, position: int) -> Block:
        turns = np.arange(position, position + len(block)) // self.size
        return block.take(np.flatnonzero(turns % self.workers == self.worker))


def share_of(plan: Node, worker: int, workers: int) -> Node:
    """Every `workers`th element. The others' rows are dropped before trailing maps and batches."""
    if workers == 1:
        return plan
    base, steps = peel(plan, lambda step: bool(step.one_to_one or step.batch_size))
    size = math.prod(step.batch_size or 1 for step in steps)
    return chain(Turns(base, size, worker, workers), steps)
