"""Filtering rows before they are decoded, by what the counting pass found after decoding them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index
from feedline.data.cursor import Cursor
from feedline.engine.run import Run
from feedline.ops.map import Filter, RowFilter
from feedline.plan.node import EpochCounter, Node, RowWise
from feedline.plan.rewrite import chain
from feedline.sharing.counts import SEQUENCE, FromBlocks, StoredCounts


def stored_rows(
    run: Run, blocks: Iterator[Block], counts: StoredCounts
) -> Iterator[tuple[Block, Index]]:
    """Blocks with each row's place in the counts."""
    partitions = counts.source.partitions()
    origins = counts.source.origins_at(run, partitions, 0, partitions.rows)
    order = origins.argsort()
    for block in blocks:
        yield block, order[origins.searchsorted(block.origins.stacked(), sorter=order)]


@dataclass(frozen=True, eq=False)
class CountedFilter(RowFilter):
    """Stands for `steps`, which end in a filter, and has that filter's cursors.

    The counts may be stale, so each rank runs those steps on its share of the dropped rows.
    """

    kind = "counted_filter"

    counts: StoredCounts
    steps: tuple[Node, ...]
    share: tuple[int, int] | None  # the rank and the number of ranks; None checks no row

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        for block, rows in stored_rows(run, blocks, self.counts):
            keep = self.counts.numbers[rows] >= SEQUENCE
            own = np.zeros_like(keep)
            if self.share:
                rank, world_size = self.share
                own = ~keep & (rows % world_size == rank)
            if own.any():
                dropped = FromBlocks(partial(iter, [block.take(np.flatnonzero(own))]))
                if next(run.open(chain(dropped, self.steps)), None):
                    raise self.counts.stale()
            yield block, keep


@dataclass(frozen=True, eq=False)
class CheckKept(RowWise):
    """Runs the filter on the rows that a `CountedFilter` has kept."""

    kind = "check_kept"

    counts: StoredCounts
    filter: Filter

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.filter.needs_keys

    @property
    def counter(self) -> EpochCounter | None:
        return self.filter.counter

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for block, keep in self.filter.verdicts(run, run.open(self.input, cursor)):
            if not keep.all():
                raise self.counts.stale()
            yield block
