"""A rank's slice of each global batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Column, Index, expand_ranges, offsets_of
from feedline.data.cursor import START, Cursor, Point
from feedline.data.lists import Lists, as_lists
from feedline.data.structure import map_named
from feedline.engine.run import Run
from feedline.engine.schema import sample
from feedline.ops.batch import Batch
from feedline.plan.node import UNKNOWN, Node, Unary
from feedline.plan.rewrite import peel
from feedline.sharing.slots import Progress, RankRows, even_cut


@dataclass(frozen=True, eq=False)
class RankBatches(Unary):
    """Collates a rank's rows step by step. Its restart point is that of the `RankRows` before it.

    The steps between the two run on this rank's rows alone. If they drop rows that failed, that
    step's batch is shorter, and the cursors of the other rows tell which step they belong to.
    """

    kind = "rank_batches"
    makes_batches = groups_rows = True

    batch: Batch  # the step that this stands for

    @cached_property
    def _parts(self) -> tuple[RankRows, list[Node]]:
        rows, steps = peel(self.input, lambda step: not isinstance(step, RankRows))
        assert isinstance(rows, RankRows)
        return rows, steps

    @property
    def rows(self) -> RankRows:
        return self._parts[0]

    def output_count(self, counts: Sequence[int]) -> int:
        return self.rows.steps_for(self.rows.input.cardinality())

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return Cursor({**cursor.point, "step": cursor.point.get("step", 0) + cursor.skip})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        point = {"step": 0, "streams": {}, **point}
        step, size, progress = point["step"], len(self.rows.slots), Progress()
        cursor = Cursor({**point, "progress": progress})
        dropping = sum(node.drops_failures for node in self._parts[1])
        for _ in range(dropping):
            cursor = Cursor({"input": cursor})
        held: list[tuple[int, Block]] = []  # each with the position of its first row
        points: list[Point] = [point]

        def batches(stop: int, like: Block | None) -> Block:
            nonlocal held, step
            bounds = np.arange(step, stop + 1) * size
            offsets = sum((np.clip(bounds - at, 0, len(b)) for at, b in held), 0 * bounds)
            rows = join(
                [b.slice(0, bounds[-1] - at) for at, b in held if at < bounds[-1]]
                or [self._no_rows(run, like)]
            )
            held = [
                (max(at, bounds[-1]), b.slice(max(bounds[-1] - at, 0)))
                for at, b in held
                if at + len(b) > bounds[-1]
            ]
            while len(points) > 1 and points[1]["step"] <= step:
                points.pop(0)
            block = self.batch.assemble(run, rows, offsets).at(
                step - points[0]["step"], **points[0]
            )
            step = stop
            return block

        block = None
        for block in run.open(self.input, cursor):
            at, position = block.cursor, block.cursor.skip
            for _ in range(dropping):
                at = at.point["input"]
                position += at.skip
            if at.point is not points[-1]:
                points.append(at.point)
            held.append((position := position + at.point["step"] * size, block))
            if (complete := (position + len(block)) // size) > step:
                yield batches(complete, block)
        if progress.steps > step:
            yield batches(progress.steps, block)

    def _no_rows(self, run: Run, like: Block | None) -> Block:
        """No rows, in columns of the right types."""
        like = like or sample(self.batch.input, 1, run.options)
        if like is None:
            raise ValueError(
                "every row failed, so a batch has no fields; see loader.skipped.errors"
            )
        empty = like.slice(0, 0)
        return Block(empty.data, empty.origins, keys=np.zeros(0, np.uint64) if run.keyed else None)


@dataclass(frozen=True, eq=False)
class SlicedBatches(Unary):
    """Cuts global batches that every rank has made. The restart point is the "input" cursor."""

    kind = "sliced_batches"

    rank: int
    world_size: int
    least: int  # Shorter batches are left out.

    def output_count(self, counts: Sequence[int]) -> int:
        return UNKNOWN if self.least else counts[0]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block in run.open(self.input, point.get("input", START)):
            if not block.origins.rank:
                raise TypeError("a Loader takes batches, and these are single rows; add batch(n)")
            if (short := as_lists(block.origins).lengths < self.least).any():
                block = block.take(np.flatnonzero(~short))
            yield self._cut(block).at(input=block.cursor)

    def _cut(self, block: Block) -> Block:
        if self.world_size == 1:
            return block
        lengths = as_lists(block.origins).lengths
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
