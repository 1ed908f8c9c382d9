"""A rank's slice of global batches whose bounds follow from the data."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Array, Column, Index, Numbers, expand_ranges, offsets_of
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.data.lists import Lists, as_lists
from feedline.data.structure import map_leaves, map_named
from feedline.engine.run import Run
from feedline.engine.schema import sample
from feedline.ops import collate
from feedline.ops.bucket import ByLength, measured
from feedline.plan.node import UNKNOWN, Node, RowWise, Unary
from feedline.plan.rewrite import chain, peel
from feedline.sharing.counts import SEQUENCE, Given, StoredCounts
from feedline.sharing.dealing import even_cut
from feedline.sharing.slots import no_rows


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
                yield self.cut(block.take(np.flatnonzero(~short))).at(input=block.cursor)
            else:
                yield self.cut(block).passed_on()

    def cut(self, block: Block) -> Block:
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


@dataclass(frozen=True)
class FieldLengths:
    """Rows hold their lengths in a field, which the `late` last steps before the batching keep."""

    late: int

    def stale(self) -> Exception:
        return ValueError(
            "a step changed the field that length= names, after the loader had batched rows by it "
            "to spare decoding them; put the new length in a field with another name, and give that"
        )


Lengths: TypeAlias = StoredCounts | FieldLengths


def field_lengths(batching: ByLength) -> FieldLengths | None:
    """Whether the first row has its length before it is decoded. Later rows are checked."""
    if not isinstance(field := batching.length, str | int):
        return None
    steps = peel(batching.input, lambda step: step.one_to_one)[1]
    costly = [place for place, step in enumerate(steps) if step.deferred]
    if not costly or (final := _first_number(batching.input, field)) is None:
        return None
    early = (place for place in costly if _first_number(steps[place].inputs[0], field) == final)
    return next((FieldLengths(len(steps) - place) for place in early), None)


def _first_number(plan: Node, field: str | int) -> float | None:
    if not plan.has("single_use"):
        with suppress(Exception):  # There is no such field, or the pass raises it at its row.
            column = (first := sample(plan, 1)) and first.data[field]
            if isinstance(column, Numbers) and not column.rank:
                return float(column.values[0])
    return None


def has_whole_lengths(batching: ByLength) -> bool:
    """Whether its lengths are integers, which alone can be stored."""
    if batching.length is not None:
        with suppress(Exception), Run.start(batching) as run:
            if first := sample(batching.input, 1):
                return bool(next(batching.measured(run, iter([first])))[1].dtype.kind != "f")
    return True


def on_own_rows(sliced: SlicedBatches, lengths: Lengths) -> Node:
    """The same batches and cursors, with the last row-wise steps run on this rank's rows alone.

    The rows are put in batches by their known lengths, before those steps.
    """
    batching = sliced.input
    assert isinstance(batching, ByLength)
    bare = replace(sliced, input=on_stored_lengths(batching, lengths))
    return _OwnBatches(chain(bare, _late_steps(batching, lengths)[1]), batching, lengths)


def on_stored_lengths(batching: Any, lengths: Lengths) -> Node:
    """A batching by length without its last row-wise steps, and with no padding."""
    rows = _WithLengths(_late_steps(batching, lengths)[0], lengths, batching.length)
    bare: Node = replace(batching, input=rows, length=1, padded=collate.group)
    return bare


def _late_steps(batching: ByLength, lengths: Lengths) -> tuple[Node, list[Node]]:
    base, steps = peel(batching.input, lambda step: step.one_to_one)
    early = max(0, len(steps) - lengths.late) if isinstance(lengths, FieldLengths) else 0
    return chain(base, steps[:early]), steps[early:]


@dataclass(frozen=True, eq=False)
class _WithLengths(RowWise):
    """Each row becomes (the row, its length, its key if any)."""

    kind = "with_lengths"

    lengths: Lengths
    field: Any

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        blocks = run.open(self.input, cursor)
        if isinstance(self.lengths, FieldLengths):
            pairs = measured(run, blocks, self.field)
        else:
            pairs = _with_stored(run, blocks, self.lengths)
        for block, lengths in pairs:
            keys = () if block.keys is None else Numbers(block.keys)
            yield block.with_data((block.data, Numbers(lengths), keys))


def _with_stored(
    run: Run, blocks: Iterator[Block], counts: StoredCounts
) -> Iterator[tuple[Block, Array]]:
    partitions = counts.source.partitions()
    origins = counts.source.origins_at(run, partitions, 0, partitions.rows)
    order = origins.argsort()
    for block in blocks:
        rows = order[origins.searchsorted(block.origins.stacked(), sorter=order)]
        lengths = counts.numbers[rows].astype(np.int64) - SEQUENCE
        if lengths.min() < 0:
            raise counts.stale()
        yield block, lengths


@dataclass(frozen=True, eq=False)
class _OwnBatches(Unary):
    """Its input is a `SlicedBatches`, whose cursors it has, and steps that it runs on the rows."""

    kind = "own_batches"
    one_to_one = True

    batching: ByLength
    lengths: Lengths

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        sliced, steps = peel(self.input, lambda step: step.one_to_one)
        waiting: deque[Block] = deque()  # batches whose rows the steps have been given

        def own_rows() -> Iterator[Block]:
            for batches in run.open(sliced, cursor):
                waiting.append(batches)
                data, _, keys = map_leaves(lambda column: column.child, batches.data)
                yield Block(
                    data, as_lists(batches.origins).child, keys=keys.values if keys else None
                )

        feed = Feed(run.open(chain(Given(own_rows), steps)))
        while feed.ready() or feed.error or waiting:
            if feed.error:
                raise feed.error
            offsets = as_lists((batches := waiting.popleft()).origins).offsets
            count = max(1, int(offsets.searchsorted(feed.at_hand, "right")) - 1)
            if count < len(batches):
                waiting.appendleft(batches.slice(count))
            rows = list(feed.pieces(int(offsets[count])))
            yield self._padded(run, batches.slice(0, count), rows)

    def _padded(self, run: Run, batches: Block, pieces: list[Block]) -> Block:
        rows = join(pieces) if pieces else no_rows(run, self.batching.input)
        stored = batches.data[1].child.values
        found = [lengths for _, lengths in self.batching.measured(run, iter(pieces))]
        if pieces and not np.array_equal(np.concatenate(found), stored):
            raise self.lengths.stale()
        padded = self.batching.assemble(run, rows, as_lists(batches.origins).offsets)
        return Block(padded.data, padded.origins, batches.cursor, batches.keys, padded.error)
