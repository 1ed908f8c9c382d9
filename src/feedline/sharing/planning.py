"""From a dataset's plan to the plan that one rank runs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.data.columns import Array, Numbers
from feedline.data.cursor import START, Cursor
from feedline.data.lists import flatten
from feedline.data.origins import Lineage
from feedline.engine.count import count, count_is_fixed
from feedline.engine.run import Run
from feedline.ops.batch import Batch
from feedline.ops.collate import group
from feedline.plan.node import INFINITE, UNKNOWN, Node
from feedline.plan.rewrite import chain, optimize, peel
from feedline.sharing.batches import RankBatches, SlicedBatches
from feedline.sharing.slots import RankRows
from feedline.sharing.streams import Streams, plan_streams
from feedline.state.ranks import shares_in


@dataclass(frozen=True)
class GlobalPlan:
    """A pipeline cut into the parts that ranks share. Nothing here depends on the world."""

    streams: Streams  # They give rows or, if `batch` is None, whole global batches.
    per_row: list[Node]  # steps that each rank runs on its own rows
    batch: Batch | None
    per_batch: list[Node]  # steps that each rank runs on its slices
    batch_size: int | None  # if it is fixed
    keep_remainder: bool

    @classmethod
    def of(cls, plan: Node, keep_remainder: bool, streams: int | None) -> GlobalPlan:
        if any(share.world_size > 1 for share in shares_in(plan)):
            raise ValueError("a Loader shares the rows among ranks itself; leave out distribute()")
        batches, per_batch = peel(optimize(plan), lambda s: s.one_to_one or s.ignores_values)
        if not isinstance(batches, Batch):
            if not batches.has("makes_batches"):
                raise ValueError(
                    "a Loader takes global batches; end the dataset with batch(n), or with "
                    "unbatch().batch(n) if its elements are batches already"
                )
            last = peel(batches, lambda step: not step.makes_batches)[0]
            whole = plan_streams(batches, None, streams)
            if not batches.makes_batches:
                whole = whole._replace(obstacle=f"{batches.kind} must see whole batches")
            return cls(whole, [], None, per_batch, last.batch_size, keep_remainder)
        base, steps = peel(batches.input, lambda s: _is_per_row(s) or s.repeats or s.shuffles)
        rows = chain(base, (step for step in steps if not _is_per_row(step)))
        per_row, keep = list(filter(_is_per_row, steps)), keep_remainder > batches.drop_remainder
        streamed = plan_streams(rows, batches.size, streams)
        return cls(streamed, per_row, batches, per_batch, batches.size, keep)

    def for_rank(self, rank: int, world_size: int) -> Node:
        if self.batch_size and self.batch_size % world_size:
            raise ValueError(
                f"the global batch of {self.batch_size} does not divide among {world_size} ranks; "
                "batch(n) counts all ranks' rows together, so give it a multiple of their number"
            )
        if self.batch is None:
            least = 0 if self.keep_remainder else self.batch_size or 0
            return chain(SlicedBatches(self.streams.plan, rank, world_size, least), self.per_batch)
        rows = chain(self.rank_rows(rank, world_size), self.per_row)
        rows = rows.for_batches_of(self.batch.size // world_size)
        return chain(RankBatches(rows, self.batch), self.per_batch)

    def rank_rows(self, rank: int, world_size: int) -> RankRows:
        plan, number, _ = self.streams
        return RankRows(plan, self.batch_size or 1, number, rank, world_size, self.keep_remainder)

    @property
    def length_is_fixed(self) -> bool:
        return self.streams.plan.endless or count_is_fixed(self.streams.plan)

    def length(self, epoch: int) -> int:
        """The steps in an epoch, or INFINITE. It runs no more of the pipeline than decides them."""
        whole = replace(self, per_row=[], per_batch=[s for s in self.per_batch if not s.one_to_one])
        if (plan := whole.for_rank(0, 1)).endless:
            return INFINITE
        rows = self.streams.plan
        if self.batch is None or (plan.has("repeats") and not self.length_is_fixed):
            return count(plan, epoch)
        steps = INFINITE if rows.endless else self.rank_rows(0, 1).steps_for(count(rows, epoch))
        for step in whole.per_batch:
            steps = step.output_count([steps])
        assert steps != UNKNOWN
        return steps

    def origins(self, epoch: int, step: int) -> dict[str, Array]:
        """The source rows of a global batch. Steps that cannot change which they are do not run."""
        per_row = self.per_row if any(s.drops_failures for s in self.per_row) else []
        lean = replace(
            self, per_row=per_row, per_batch=[s for s in self.per_batch if not s.one_to_one]
        )
        if self.batch and not per_row:
            lean = replace(lean, batch=replace(self.batch, assemble=group))
        plan, cursor = lean.for_rank(0, 1), START.advanced(step)
        merges = (
            n.groups_rows or (n.inputs[1:] and not n.keeps_elements)
            for n in self.streams.plan.walk()
        )
        if not any(merges):
            return _origins(plan, epoch, cursor, step)[0]
        # Tracing merged rows is slow, so it starts at the last restart point before the step.
        cursor = _origins(plan, epoch, cursor, step)[1]
        return _origins(plan, epoch, cursor, step, lineage=Lineage())[0]


def _is_per_row(step: Node) -> bool:
    return step.one_to_one or (step.drops_failures and step.inputs[0].one_to_one)


def _origins(
    plan: Node, epoch: int, cursor: Cursor, step: int, **tracing: Any
) -> tuple[dict[str, Array], Cursor]:
    with Run.start(plan, epoch=epoch, **tracing) as run:
        run.shared.skipped.quiet = True
        if (block := next(run.open(plan, cursor), None)) is None:
            raise IndexError(f"epoch {epoch} ends before step {step}")
        batch = block.slice(0, 1)
        rows = run.lineage.members(batch)[0] if run.lineage else flatten(batch.origins)[1].stacked()
        columns = run.origins.unpack(Numbers(np.asarray(rows)))
        return {name: column.stacked() for name, column in columns.items()}, block.cursor
