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
from feedline.ops.ignore_errors import IgnoreErrors
from feedline.ops.map import Filter
from feedline.plan.node import UNKNOWN, Node, RowWise, Unary
from feedline.plan.rewrite import Test, chain, peel
from feedline.sharing.counted_filter import CheckKept, CountedFilter, stored_rows
from feedline.sharing.counts import SEQUENCE, FromBlocks, StoredCounts
from feedline.sharing.deal import even_cut
from feedline.sharing.mixed_rows import Cut, mix_first, mixes_unseen
from feedline.sharing.slots import no_rows

_MOST_FAILURES = 64  # among the first rows, for `field_lengths` to see past them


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
            short = as_lists(block.origins).lengths < self.least
            if short.any():
                yield self.cut(block.take(np.flatnonzero(~short))).at(input=block.cursor)
            else:
                yield self.cut(block).passed_on()

    def cut(self, block: Block) -> Block:
        if self.world_size == 1:
            return block
        lengths = as_lists(block.origins).lengths
        few = lengths[lengths < self.world_size]
        if few.size and not self.allows_empty:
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
    mixed: tuple[Cut, ...] = ()  # for each input, if those steps follow a mixture

    def stale(self) -> Exception:
        return ValueError(
            "a step changed the field that length= names, after the loader had batched rows by it "
            "to spare decoding them; put the new length in a field with another name, and give that"
        )


Lengths: TypeAlias = StoredCounts | FieldLengths


def field_lengths(batching: ByLength) -> FieldLengths | None:
    """None unless the first row has its length before it is decoded. Reading checks the others."""
    if not isinstance(field := batching.length, str | int):
        return None
    final = _first_numbers(batching.input, field, 1)
    mixture, _, steps = _mixture_before(batching)
    if mixes_unseen(mixture) and final and _begins_with(mixture, field, final[0], steps):
        cuts = tuple(_cut(source, field, _is_one_to_one) for source in mixture.inputs)
        if any(c.late for c in cuts) and all(_first_numbers(c.early, field, 1) for c in cuts):
            return FieldLengths(len(steps), cuts)
    late = _cut(batching.input, field, is_per_row).late
    return FieldLengths(len(late)) if late else None


def is_per_row(step: Node) -> bool:
    """Whether a rank can run a step on its own rows. A row that fails shortens its batch."""
    return step.one_to_one or (step.drops_failures and step.inputs[0].one_to_one)


def _is_one_to_one(step: Node) -> bool:
    return step.one_to_one


def _mixture_before(batching: ByLength) -> tuple[Node, list[Node], list[Node]]:
    """What may be a mixture, the steps that then only move its rows, and the row-wise steps."""
    moved, steps = peel(batching.input, is_per_row)
    return *peel(moved, lambda step: step.keeps_elements and step.ignores_fields), steps


def _cut(plan: Node, field: str | int, can_wait: Test) -> Cut:
    """The late steps begin at the first costly one after which the field stays as it is."""
    steps = peel(plan, can_wait)[1]
    costly = [place for place, step in enumerate(steps) if step.deferred]
    for final in _first_numbers(plan, field, 1) if costly else ():
        for place in costly:
            if _begins_with(steps[place].inputs[0], field, final, steps[place:]):
                return Cut(steps[place].inputs[0], steps[place:])
    return Cut(plan, [])


def _begins_with(plan: Node, field: str | int, number: float, later: list[Node]) -> bool:
    """Whether the field has this number in the first row that the later steps may keep."""
    count = _MOST_FAILURES if any(step.drops_failures for step in later) else 1
    return number in _first_numbers(plan, field, count)


def _first_numbers(plan: Node, field: str | int, count: int) -> list[float]:
    if not plan.has("single_use"):
        with suppress(Exception):  # There is no such field, or the pass raises it at its row.
            first = sample(plan, count)
            column = first.data[field] if first else None
            if isinstance(column, Numbers) and not column.rank:
                return list(map(float, column.values))
    return []


def counted_steps(batching: ByLength) -> list[Node]:
    """The last steps, which stored lengths let a rank run on its own rows. One may be a filter."""
    base, steps = peel(batching.input, _is_one_to_one)
    before = peel(base.input, _is_one_to_one)[1] if isinstance(base, Filter) else []
    return [*before, base, *steps] if any(s.can_fail or s.deferred for s in before) else steps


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
    rows, steps = _around_late_steps(batching, lengths, (sliced.rank, sliced.world_size))
    bare = replace(sliced, input=_bare(batching, rows))
    return _OwnBatches(chain(bare, steps), batching, lengths)


def on_stored_lengths(batching: Any, lengths: Lengths) -> Node:
    """A batching by length without its last row-wise steps, and with no padding."""
    return _bare(batching, _around_late_steps(batching, lengths)[0])


def _bare(batching: Any, rows: Node) -> Node:
    bare: Node = replace(batching, input=rows, length=1, padded=collate.group)
    return bare


def _around_late_steps(
    batching: ByLength, lengths: Lengths, share: tuple[int, int] | None = None
) -> tuple[Node, list[Node]]:
    """The rows with their lengths, and the steps that are left to run on them.

    Those rows have the cursors of the batching's input.
    """
    if isinstance(lengths, StoredCounts):
        steps = counted_steps(batching)
        rows = steps[0].inputs[0]
        for place, step in enumerate(steps):
            if isinstance(step, Filter):
                rows = CountedFilter(rows, lengths, tuple(steps[: place + 1]), share)
                steps[place] = CheckKept(step.input, lengths, step)
    elif lengths.mixed:
        assert isinstance(batching.length, str | int)
        mixture, moves, steps = _mixture_before(batching)
        mixture, decoding = mix_first(mixture, lengths.mixed, batching.length)
        rows, steps = chain(mixture, moves), [*decoding, *steps]
    else:
        steps = peel(batching.input, is_per_row)[1][-lengths.late :]
        rows = steps[0].inputs[0]
    # Here these drop no row. Each only adds its level to the cursors.
    levels = (step for step in steps if step.drops_failures)
    return chain(_WithLengths(rows, lengths, batching.length), levels), steps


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
    for block, rows in stored_rows(run, blocks, counts):
        lengths = counts.numbers[rows].astype(np.int64) - SEQUENCE
        if lengths.min() < 0:
            raise counts.stale()
        yield block, lengths


@dataclass(frozen=True, eq=False)
class _OwnBatches(Unary):
    """Its input is a `SlicedBatches`, whose cursors it has, and steps that it runs on the rows.

    If those leave out a row that failed, this rank's slice of its batch is shorter.
    """

    kind = "own_batches"
    one_to_one = True

    batching: ByLength
    lengths: Lengths

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor]:
        for step in peel(self.input, is_per_row)[1]:
            cursor = step.cursor_at(cursor) if isinstance(step, IgnoreErrors) else cursor
        return [cursor]

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        sliced, steps = peel(self.input, is_per_row)
        dropping = [step for step in reversed(steps) if isinstance(step, IgnoreErrors)]
        waiting: deque[Block] = deque()  # batches whose rows the steps have been given

        def own_rows() -> Iterator[Block]:
            for batches in run.open(sliced, cursor):
                waiting.append(batches)
                data, _, keys = map_leaves(lambda column: column.child, batches.data)
                yield Block(
                    data, as_lists(batches.origins).child, keys=keys.values if keys else None
                )

        def position() -> int:
            """The number of the feed's next row, among all that the steps have been given."""
            at = feed.cursor
            for step in dropping:
                (at,) = step.input_cursors(at)
            return int(at.point["row"]) + at.skip

        feed, first = Feed(run.open(chain(FromBlocks(own_rows), steps))), 0
        while feed.ready() or feed.error or waiting:
            if feed.error:
                raise feed.error
            batches = waiting.popleft()
            offsets = as_lists(batches.origins).offsets
            count = max(1, int(offsets.searchsorted(feed.at_hand, "right")) - 1)
            if count < len(batches):
                waiting.appendleft(batches.slice(count))
            pieces: list[Block] = []
            kept, place = np.zeros(offsets[count], bool), 0
            while place < len(kept) and feed.ready():
                place = position() - first  # It leaps over the rows that failed.
                if place >= len(kept):
                    break
                pieces += feed.pieces(min(feed.at_hand, len(kept) - place))
                kept[place : place + len(pieces[-1])] = True
                place += len(pieces[-1])
            if feed.error:
                raise feed.error
            first += len(kept)
            yield self._padded(run, batches.slice(0, count), pieces, kept)

    def _padded(self, run: Run, batches: Block, pieces: list[Block], kept: Array) -> Block:
        rows = join(pieces) if pieces else no_rows(run, self.batching.input)
        stored = batches.data[1].child.values[kept]
        found = [lengths for _, lengths in self.batching.measured(run, iter(pieces))]
        if pieces and not np.array_equal(np.concatenate(found), stored):
            raise self.lengths.stale()
        offsets = np.flatnonzero(kept).searchsorted(as_lists(batches.origins).offsets)
        padded = self.batching.assemble(run, rows, offsets)
        return Block(padded.data, padded.origins, batches.cursor, batches.keys, padded.error)
