"""From a dataset's plan to the plan that one rank runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.config import MIB
from feedline.data.columns import Array, Numbers
from feedline.data.cursor import START, Cursor, Json, from_json
from feedline.data.lists import flatten
from feedline.data.origins import Lineage
from feedline.engine.count import count, count_is_fixed
from feedline.engine.run import Run
from feedline.ops.batch import Batch
from feedline.ops.bucket import BatchByTokens, BucketBySequenceLength, ByLength
from feedline.ops.collate import group
from feedline.ops.positions import Repeat
from feedline.plan.node import INFINITE, UNKNOWN, Node
from feedline.plan.rewrite import chain, optimize, peel
from feedline.sharing.batches import SlicedBatches, is_per_row, on_own_rows, on_stored_lengths
from feedline.sharing.history import AfterSteps, History, Resumption
from feedline.sharing.passes import Passes
from feedline.sharing.slots import RankBatches, RankRows, batches_in
from feedline.sharing.streams import Streams
from feedline.sharing.upgrade import FirstStreams
from feedline.sharing.windows import WindowSource
from feedline.sources.partitions import END, PartitionedSource
from feedline.state.ranks import is_distributed

ORDER = 2  # Version 1 of the loader's state was saved under order 1.
# Repeated work is worth a warning from so many ranks to a stream, and so many stored bytes.
_MANY_SHARERS, _MUCH_DATA = 4, 256 * MIB


@dataclass(frozen=True)
class GlobalPlan:
    """A pipeline cut into the parts that ranks share. Nothing here depends on the world."""

    streams: Streams  # They give rows or, if `batch` is None, whole global batches.
    per_row: list[Node]  # steps that each rank runs on its own rows
    batch: Batch | None
    per_batch: list[Node]  # steps that each rank runs on its slices
    batch_size: int | None  # if it is fixed
    keep_remainder: bool
    remainder: str  # the loader's setting, which the batching can overrule
    order: int
    history: History | None = None
    unchanged: GlobalPlan | None = None  # the same settings with no history, for later passes

    @classmethod
    def of(
        cls, plan: Node, keep_remainder: bool, streams: int | None, order: int = ORDER
    ) -> GlobalPlan:
        """It reads and counts nothing."""
        if is_distributed(plan):
            raise ValueError("a Loader shares the rows among ranks itself; leave out distribute()")
        remainder = "keep" if keep_remainder else "drop"
        kind = Streams if order == ORDER else FirstStreams
        batches, per_batch = peel(optimize(plan), lambda s: s.one_to_one or s.ignores_values)
        if isinstance(batches, Batch):
            if streams and batches.size % streams:
                raise ValueError(
                    f"streams must divide the batch size, {batches.size}, and {streams} does not"
                )
            base, steps = peel(batches.input, lambda s: is_per_row(s) or s.repeats or s.shuffles)
            shared, obstacle = chain(base, (s for s in steps if not is_per_row(s))), None
            if order == ORDER and streams != 1 and _recounts(shared, per_batch):
                obstacle = "each pass of the repeat has another length; put repeat before batch"
            rows = kind(shared, batches.size, streams, obstacle)
            per_row = list(filter(is_per_row, steps))
            keep = keep_remainder and not batches.drop_remainder
            return cls(rows, per_row, batches, per_batch, batches.size, keep, remainder, order)
        if not batches.has("makes_batches"):
            raise ValueError(
                "a Loader takes global batches; end the dataset with batch(n). If its elements are "
                "batches already, end it with unbatch().batch(n), and pass streams=1 so that each "
                "keeps its rows"
            )
        last, later = peel(batches, lambda step: not step.makes_batches)
        obstacle = f"{batches.kind} must see whole batches"
        if not later:
            obstacle = "the batches' sizes follow from the data"
        if isinstance(last, BucketBySequenceLength | BatchByTokens) and order == ORDER:
            last = replace(last, drop_remainder=last.drop_remainder or not keep_remainder)
        whole = kind(chain(last, later), 1, streams, obstacle)
        return cls(whole, [], None, per_batch, last.batch_size, keep_remainder, remainder, order)

    def after(self, history: History, unchanged: GlobalPlan) -> GlobalPlan:
        """The plan for the rest of an epoch that other settings began. It alters `self.streams`."""
        reason = self.obstacle_to_change
        if history.rows is None:
            reason = reason or (self.streams.obstacle if self.batch else None)
            self.streams.resumption = Resumption(history)
        if history.path and not any(step.repeats for step in self.per_batch):
            reason = "that one repeated its batches, and this one does not"
        if reason:
            raise ValueError(f"this pipeline cannot go on from another's state, as {reason}")
        return replace(self, history=history, unchanged=unchanged)

    @property
    def obstacle_to_change(self) -> str | None:
        """Why the number of steps taken does not tell which batches those were."""
        if self.order != ORDER:
            return "an earlier release began it"
        if not (self.batch or isinstance(self.streams.rows, ByLength)):
            return f"{self.streams.rows.kind} follows the batching"
        steps = [step for step in self.per_batch if not step.one_to_one]
        for step in steps[1:] if steps and steps[0].repeats else steps:
            if not step.stops_early:
                return f"{step.kind} follows the batching"
        return None

    @property
    def first_step(self) -> int:
        return self.history.step if self.history else 0

    @property
    def _rows_taken(self) -> int:
        """The rows that batches of another size have taken."""
        return (self.history.rows or 0) if self.history else 0

    def own_streams(self, rank: int, world_size: int) -> range:
        number = self.streams.number
        return range(rank * number // world_size, -(-(rank + 1) * number // world_size))

    @property
    def settings(self) -> dict[str, Json]:
        """What decides the batches, beside the dataset."""
        return {"remainder": self.remainder, "streams": self.streams.number, "order": self.order}

    def cuts_evenly(self, world_size: int, epoch: int) -> bool:
        """Whether all ranks' slices of each batch have one length."""
        if world_size == 1 or (self.batch_size and not self.keep_remainder):
            return True
        if self.batch is None:
            return False
        rows = self.streams.plan(epoch)
        last = 0 if rows.endless else (count(rows, epoch) - self._rows_taken) % self.batch.size
        return not last % math.lcm(world_size, self.streams.number)

    def check_world(self, world_size: int) -> None:
        if self.batch_size and self.batch_size % world_size:
            raise ValueError(
                f"the global batch of {self.batch_size} does not divide among {world_size} ranks; "
                "batch(n) counts all ranks' rows together, so give it a multiple of their number"
            )

    def for_rank(self, rank: int, world_size: int, epoch: int) -> Node:
        batches = self._batches(rank, world_size, epoch)
        if not (self.history and self.unchanged):
            return chain(batches, self.per_batch)
        steps = self.per_batch
        for place, repeat in enumerate(steps):
            if isinstance(repeat, Repeat):  # The history is of one pass, and later ones are whole.
                (number,), before = self.history.path or [0], steps[:place]
                whole = chain(self.unchanged._batches(rank, world_size, epoch), before)
                later = replace(repeat, input=whole, first=min(number + 1, repeat.count or END))
                batches = Passes((chain(batches, before), later), number, goes_on=True)
                steps = steps[place + 1 :]
                break
        return chain(AfterSteps(batches, self.history.step), steps)

    def _batches(self, rank: int, world_size: int, epoch: int) -> Node:
        self.check_world(world_size)
        rows, fetching = self.streams.plan(epoch), list[Node]()
        if self.batch is None:
            least = 0 if self.keep_remainder else self.batch_size or 0
            allows_empty = self.keep_remainder or self.order != ORDER
            sliced = SlicedBatches(rows, rank, world_size, least, allows_empty)
            lengths = self.order == ORDER and self.streams.stored_lengths(epoch, world_size > 1)
            return on_own_rows(sliced, lengths) if lengths else sliced
        size = self.batch.size
        if world_size > 1 and self.streams.number == 1:
            rows, fetching = _by_number(rows, size - size // world_size)
        own = RankRows(rows, size, self.streams.number, rank, world_size, self.keep_remainder)
        if self.history and self.history.rows:
            own = replace(own, taken=self.history.rows, starts=from_json(self.history.cursors))
        rows = chain(own, [*fetching, *self.per_row]).for_batches_of(size // world_size)
        return RankBatches(rows, self.batch)

    def repeated_work(self, world_size: int, slight: bool = False) -> str | None:
        """What to tell the user if ranks repeat much work or, with `slight`, any."""
        streams = self.streams
        if not slight and (
            world_size < _MANY_SHARERS * streams.number
            or sum(sum(source.file_sizes() or ()) for source in streams.sources) < _MUCH_DATA
        ):
            return None
        if streams.obstacle:
            if self.batch and _by_number(streams.rows, self.batch.size)[1]:
                return None
            return f"each of the {world_size} ranks reads all rows, because {streams.obstacle}"
        if world_size <= streams.number:
            return None
        return (
            f"the {world_size} ranks share {streams.number} streams, and so repeat one another's "
            "work; pass streams= a multiple of their number, and if the files are few and "
            "compressed, or have few row groups, write them again as smaller ones"
        )

    @property
    def length_is_fixed(self) -> bool:
        return self.streams.rows.endless or count_is_fixed(self.streams.rows)

    def length(self, epoch: int) -> int:
        """The steps in an epoch, or INFINITE. It runs no more of the pipeline than decides them."""
        whole = replace(self, per_row=[], per_batch=[s for s in self.per_batch if not s.one_to_one])
        if chain(self.streams.rows, whole.per_batch).endless:
            return INFINITE
        rows, plan = self.streams.plan(epoch), whole.for_rank(0, 1, epoch)
        shared = self.streams.sharers.world_size > 1
        if self.history and any(step.repeats for step in whole.per_batch):
            return count(plan, epoch)
        if self.order == ORDER and (lengths := self.streams.stored_lengths(epoch, shared)):
            rows = on_stored_lengths(rows, lengths)
            plan = chain(
                AfterSteps(rows, self.first_step) if self.history else rows, whole.per_batch
            )
        if self.batch is None or (
            any(s.repeats for s in whole.per_batch) and plan.cardinality() == UNKNOWN
        ):
            return count(plan, epoch)
        size, steps = self.batch.size, INFINITE
        if not rows.endless:
            left = count(rows, epoch) - self._rows_taken
            steps = self.first_step + batches_in(left, size, self.keep_remainder)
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
        plan, cursor = lean.for_rank(0, 1, epoch), START.advanced(step)
        merges = (
            n.groups_rows or isinstance(n, WindowSource) or (n.inputs[1:] and not n.keeps_elements)
            for n in self.streams.rows.walk()
        )
        if not any(merges):
            return _origins(plan, epoch, cursor, step)[0]
        # Tracing merged rows is slow, so it starts at the last restart point before the step.
        cursor = _origins(plan, epoch, cursor, step)[1]
        return _origins(plan, epoch, cursor, step, lineage=Lineage())[0]


def _by_number(rows: Node, gap: int) -> tuple[Node, list[Node]]:
    """The plan on row numbers and the steps that then read a rank's own, if the files allow it."""
    source, steps = peel(rows, lambda s: s.keeps_elements and s.ignores_fields and s.keeps_order)
    if not isinstance(source, PartitionedSource):
        return rows, []
    source.look_up_count(scan=not rows.has("stops_early"))
    numbers, fetching = peel(source.by_number(gap))
    return chain(numbers, steps), fetching


def _recounts(rows: Node, per_batch: list[Node]) -> bool:
    """Whether each pass of a `repeat` after the batching would need counts of its own."""
    if rows.endless or not (rows.has("shuffles") and any(step.repeats for step in per_batch)):
        return False
    changing = (node for node in rows.walk() if node.count_follows_data)
    return any(node.groups_rows or node.has("needs_keys") for node in changing)


def _origins(
    plan: Node, epoch: int, cursor: Cursor, step: int, **tracing: Any
) -> tuple[dict[str, Array], Cursor]:
    with Run.start(plan, epoch=epoch, quiet=True, **tracing) as run:
        if (block := next(run.open(plan, cursor), None)) is None:
            raise IndexError(f"epoch {epoch} ends before step {step}")
        batch = block.slice(0, 1)
        rows = run.lineage.members(batch)[0] if run.lineage else flatten(batch.origins)[1].stacked()
        columns = run.origins.unpack(Numbers(np.asarray(rows)))
        return {name: column.stacked() for name, column in columns.items()}, block.cursor
