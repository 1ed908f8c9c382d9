"""Turning the steps before a pipeline's `batch` into the plan that each stream runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from feedline.config import KIB, MIB
from feedline.engine.run import Run
from feedline.ops.batch import Unbatch
from feedline.ops.blend import Blend
from feedline.ops.bucket import BucketBySequenceLength, ByLength
from feedline.ops.cache import Cache
from feedline.ops.interleave import Interleave
from feedline.ops.pack import Pack, sequence_lengths
from feedline.ops.positions import Repeat
from feedline.ops.shuffle import Shuffle
from feedline.ops.split import Split
from feedline.plan.node import Nary, Node
from feedline.plan.rewrite import chain, peel, rewrite
from feedline.sharing.batches import (
    FieldLengths,
    Lengths,
    counted_steps,
    field_lengths,
    has_whole_lengths,
)
from feedline.sharing.counts import Counts, Draws, Measure, Sharers, SplitCounts, StoredCounts
from feedline.sharing.deal import Deal, deals_in, largest_divisor
from feedline.sharing.deck import FAIR_SAMPLE, Deck, RowDeal, sample_size
from feedline.sharing.due import traced
from feedline.sharing.history import Resumption
from feedline.sharing.packs import PackCounts, PackDeal
from feedline.sharing.passes import Passes
from feedline.sharing.windows import with_windows_as_sources
from feedline.sources.partitions import PartitionedSource

Made = TypeVar("Made")
# It takes a source, the steps that follow it, its shuffle, and whether later steps join its rows.
DealSource = Callable[[PartitionedSource, list[Node], Shuffle | None, bool], Node]

NOT_SHUFFLED = "nothing is shuffled, so the order is the dataset's own"
_MOST_STREAMS = 1024
_ROWS_WHEN_DRIFTING = 1024  # in a stream's pass, so that streams end theirs at about one time


class Streams:
    """The rows before a pipeline's batching, as streams give them.

    Attributes:
        obstacle: Why there can be only one stream, so that every rank repeats its work; or None.
    """

    def __init__(
        self, rows: Node, batch_size: int, wanted: int | None, obstacle: str | None = None
    ):
        self.sharers = Sharers()
        shared = _with_caches_as_sources(rows)
        if wanted != 1:  # A single stream counts nothing.
            shared = with_windows_as_sources(shared, self.sharers)
        self.obstacle = obstacle or _obstacle(shared)
        self.rows = rows if self.obstacle else shared
        self.resumption: Resumption | None = None  # leaves out what other settings have given
        self._batch_size, self._wanted = batch_size, wanted
        self._made: dict[Hashable, Any] = {}  # counts and decks of the latest plan
        self._earlier: dict[Hashable, Any] = {}
        self._latest: tuple[Hashable, Node] | None = None

    def __str__(self) -> str:
        return f"one stream, as {self.obstacle}" if self.obstacle else f"{self.number} streams"

    @cached_property
    def sources(self) -> list[PartitionedSource]:
        return [node for node in self.rows.walk() if isinstance(node, PartitionedSource)]

    def share_counting(self, rank: int, world_size: int) -> None:
        self.sharers.rank, self.sharers.world_size = rank, world_size
        for source in self.sources:
            source.share_counting(rank, world_size)

    @cached_property
    def number(self) -> int:
        return 1 if self.obstacle else self._wanted or self._default_number()

    @cached_property
    def _follows_data(self) -> bool:
        """Whether only reading the rows can tell how far streams get with equally many."""
        return any(
            (node.count_follows_data and not _is_countable_split(node))
            or node.groups_rows
            or (isinstance(node, Blend) and node.by is not None and node.endless)
            for node in self.rows.walk()
        )

    def plan(self, epoch: int) -> Node:
        """The plan that each stream runs. For a finite epoch, making it may count the rows."""
        key = epoch, self.sharers.stale
        if not self._latest or self._latest[0] != key:
            self._earlier, self._made = self._made, {}
            self._latest = key, self._build(epoch)
        return self._latest[1]

    def _build(self, epoch: int) -> Node:
        rows = self._unprefetched if self.number > 1 else self.rows
        if self.obstacle or (self._follows_data and (rows.endless or self.number == 1)):
            return self._remaining(with_deals(rows, self.number, self._uncounted))
        with Run.start(rows, epoch=epoch) as run:
            return in_turn(self._remaining(self._counted(rows, run, None, [])))[0]

    def _remaining(self, plan: Node) -> Node:
        """The plan for the rows that the epoch has not yet given."""
        plan = traced(plan, self.number)
        return self.resumption(plan) if self.resumption else plan

    @cached_property
    def _unprefetched(self) -> Node:
        """The rows without `prefetch`, since a thread for each stream would be too many."""
        return rewrite(self.rows, lambda node: node.inputs[0] if node.transparent else node)

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Makes counts or a deck, unless this plan or the one before it has them already."""
        if key not in self._made:
            self._made[key] = self._earlier.get(key) or make()
        return self._made[key]  # type: ignore[no-any-return]

    def _deal(
        self,
        rows: Node,
        shuffle: Shuffle | None,
        counts: Counts | None = None,
        joined: bool = False,
        drifts: bool = False,
    ) -> RowDeal:
        source = peel(rows)[0]
        assert isinstance(source, PartitionedSource)
        least = 4 * sample_size(drifts) * self.number
        make = partial(Deck, source, shuffle, counts, least, joined and not shuffle)
        key = source, shuffle and shuffle.counter, counts, joined, self.sharers.stale
        deck = self._once(key, make)
        deal = RowDeal(rows, deck, drifts=drifts)
        return replace(deal, counter=shuffle.counter) if shuffle else deal

    def _uncounted(
        self, source: PartitionedSource, steps: list[Node], shuffle: Shuffle | None, joined: bool
    ) -> Node:
        if self.obstacle and not shuffle:
            return chain(source, steps)
        return chain(self._deal(source, shuffle, None, joined, drifts=self.number > 1), steps)

    # Equal output

    def _counted(
        self, node: Node, run: Run, outer: Shuffle | None, later: list[Node], packed: bool = False
    ) -> Node:
        """The plan followed by the steps `later`, such that streams give equally many elements.

        Steps that change the count move down to their source, and are dealt with it. Before a
        pack, all steps do.
        """
        base, steps = peel(node, lambda step: _goes_by_row(step) or step.shuffles)
        shuffle = _widest(steps, outer)
        by_row = [step for step in steps if not step.shuffles] + later
        changing = [n for n, step in enumerate(by_row, 1) if step.count_follows_data]
        cut = len(by_row) if packed else max(changing, default=0)
        counted, rest = by_row[:cut], by_row[cut:]

        if isinstance(base, PartitionedSource):
            base = self._counted_source(base, run, shuffle, counted, packed)
        elif isinstance(base, Pack):
            pack = chain(self._counted(base.input, run, None, [], packed=True), [base])
            assert isinstance(pack, Pack)
            base = PackDeal(pack, PackCounts(pack, self.number, _draws(run)))
        elif isinstance(base, Repeat):
            passes = (
                self._counted(base.input, run.in_pass(number), shuffle, counted, packed)
                for number in range(1 if base.count is None else max(base.count, 1))
            )
            first = next(passes)
            varies = base.count and any(map(_varies, deals_in(first)))
            base = Passes((first, *passes)) if varies else chain(first, [base])
        else:
            assert isinstance(base, Nary)
            inputs = zip(base.inputs, base.input_runs(run))
            base = base.with_inputs(
                [self._counted(*one, shuffle, counted, packed) for one in inputs]
            )
        return chain(base, [*_shuffles_in_stream(steps, self.number), *rest])

    def _counted_source(
        self,
        source: PartitionedSource,
        run: Run,
        shuffle: Shuffle | None,
        steps: list[Node],
        packed: bool,
    ) -> Node:
        changing = [step for step in steps if step.count_follows_data]
        if not (packed or source.count_follows_data) and all(map(_goes_by_origin, changing)):
            splits = tuple(step for step in changing if isinstance(step, Split))
            key = source, *(split.lottery for split in splits), *map(repr, splits)
            counts = self._once(key, partial(SplitCounts, source, splits)) if splits else None
            deal = self._deal(chain(source, splits), shuffle, counts)
            return chain(deal, (step for step in steps if step not in changing))

        plan = chain(source, steps)
        stored = self._stored(source, steps, _draws(run), sequence_lengths if packed else None)
        if packed:
            return chain(self._deal(source, shuffle, stored, joined=True), steps)
        return self._deal(plan, shuffle, stored)

    def _stored(
        self, source: Node, steps: Sequence[Node], draws: Draws, measure: Measure | None
    ) -> StoredCounts:
        """All passes have the same counts, unless a step draws at random."""
        plan, identity = chain(source, steps), (source, *steps, measure is None)

        def under(draws: Draws) -> StoredCounts:
            key = *identity, draws, self.sharers.stale
            return self._once(key, partial(StoredCounts, plan, self.sharers, draws, measure))

        return under(draws) if plan.has("needs_keys") or under(Draws()).random else under(Draws())

    @cached_property
    def _field_lengths(self) -> FieldLengths | None:
        return field_lengths(self.rows) if isinstance(self.rows, ByLength) else None

    @cached_property
    def _whole_lengths(self) -> bool:
        return isinstance(self.rows, ByLength) and has_whole_lengths(self.rows)

    def stored_lengths(self, epoch: int, may_count: bool = True) -> Lengths | None:
        """The rows' lengths, if they are batched by length and that is known before decoding.

        A rank can then leave out the costly steps for other ranks' rows.
        """
        batching = self.rows
        if not isinstance(batching, ByLength):
            return None
        if isinstance(batching, BucketBySequenceLength) and batching.pad_to_boundary:
            return None
        if self._field_lengths or not may_count or batching.endless or self._wanted == 1:
            return self._field_lengths
        source, steps = peel(batching.input)
        if (
            not isinstance(source, PartitionedSource)
            or not any(step.can_fail or step.deferred for step in counted_steps(batching))
            or not all(step.per_element or step.shuffles or step.repeats for step in steps)
            or (batching.has("needs_keys") and batching.has("repeats"))
            or batching.has("drops_failures")
            or not self._whole_lengths
        ):
            return None
        by_row = [step for step in steps if step.per_element]
        return self._stored(source, by_row, Draws(epoch), batching.measured)

    # The default number

    def _default_number(self) -> int:
        """The most streams that are of use and divide the batch. It decides the order.

        Each stream costs a rank some time for every block, which only enough data repays. Where
        streams do no more than read, it takes far more.
        """
        rows, batch = self.rows, self._batch_size
        decks = [Deck(source, Shuffle(source, None, 0)) for source in self.sources]
        working = any(
            (node.per_element or node.count_follows_data)
            and not (node.transparent or _goes_by_origin(node))
            for node in rows.walk()
        )
        nested = any(isinstance(node, Interleave) for node in rows.walk())
        # Nothing tells the cost of rows that name files, or that are in memory.
        if nested:
            size = MIB * sum(deck.partitions.rows for deck in decks)
        else:
            assumed_row_bytes = KIB if working else 0
            size = sum(d.stored_bytes or assumed_row_bytes * d.partitions.rows for d in decks)
        row_bytes = size / max(sum(deck.partitions.rows for deck in decks), 1)
        if working:
            most = max(8, size / (256 * KIB * len(decks)))
        else:
            most = max(8, min(32, size / (16 * MIB)), size / (64 * MIB))
        if not rows.has("groups_rows"):  # No rank takes just a few bytes of a batch.
            most = min(most, max(64, batch * row_bytes / (4 * KIB)))
        drifts = self._follows_data and rows.endless
        if drifts and not nested:
            most = min(most, max(deck.row_variety for deck in decks) / _ROWS_WHEN_DRIFTING)
        elif nested or not (working and (len(decks) > 1 or rows.has("groups_rows"))):
            # Streams that took turns at the same partitions would share no work.
            most = min(most, max(deck.variety for deck in decks) / FAIR_SAMPLE)
        return largest_divisor(batch, min(most, _MOST_STREAMS))


def _draws(run: Run) -> Draws:
    return Draws(run.epoch, run.path, run.salt)


def _varies(deal: Deal) -> bool:
    """Whether another pass may have another count."""
    counts = deal.deck.counts if isinstance(deal, RowDeal) else None
    return isinstance(deal, PackDeal) or (isinstance(counts, StoredCounts) and counts.random)


def _goes_by_row(step: Node) -> bool:
    """Whether what each element gives, which may be several, depends on it alone."""
    return step.per_element or isinstance(step, Interleave | Unbatch)


def _goes_by_origin(step: Node) -> bool:
    return isinstance(step, Split) and step.goes_by_origin


def _is_countable_split(step: Node) -> bool:
    return _goes_by_origin(step) and not any(isinstance(node, Blend) for node in step.walk())


def commutes_with_sharing(step: Node) -> bool:
    return step.per_element or step.repeats


def _with_caches_as_sources(plan: Node) -> Node:
    base, steps = peel(plan, lambda step: not isinstance(step, Cache))
    if isinstance(base, Cache):
        return chain(base.as_source(), steps)
    inputs = tuple(map(_with_caches_as_sources, base.inputs))
    return chain(base if inputs == base.inputs else base.with_inputs(inputs), steps)


def _obstacle(rows: Node) -> str | None:
    if not rows.has("shuffles"):
        return NOT_SHUFFLED
    for node in rows.walk():
        # Neighbouring rows may belong together, as the lines of one record do.
        if not node.divisible or (node.batch_size and not node.has("shuffles")):
            return f"{node.kind} must see all rows in order"
    uncountable = None if rows.endless else next(filter(_is_uncountable, rows.walk()), None)
    if uncountable:
        return f"the length of an epoch follows from {uncountable.kind}; repeat() lifts this"
    return None


def _is_uncountable(node: Node) -> bool:
    """Whether the numbers that are stored for a source's rows cannot tell this step's count."""
    if isinstance(node, Pack):
        return not all(
            step.per_element or (step.keeps_elements and not isinstance(step, Blend))
            for step in node.input.walk()
            if step.inputs
        )
    if node.inputs and node.count_follows_data and _goes_by_row(node):
        return any(isinstance(step, Pack | Blend) for step in node.walk())
    return bool(node.inputs) and (node.count_follows_data or node.groups_rows)


def _widest(steps: Sequence[Node], default: Shuffle | None) -> Shuffle | None:
    shuffles = (step for step in steps if isinstance(step, Shuffle))
    return max(shuffles, key=lambda shuffle: shuffle.window, default=default)


def _shuffles_in_stream(steps: Sequence[Node], streams: int) -> list[Node]:
    """The shuffles that a source's deal cannot stand for."""

    def is_dealt(shuffle: Node) -> bool:
        source = peel(shuffle, lambda step: commutes_with_sharing(step) or step.shuffles)[0]
        return isinstance(source, PartitionedSource)

    return [_narrowed(step, streams) for step in steps if step.shuffles and not is_dealt(step)]


def _narrowed(step: Node, streams: int) -> Node:
    """A shuffle that stays in each stream holds that stream's part of the buffer."""
    if isinstance(step, Shuffle) and step.buffer_size and streams > 1:
        return replace(step, buffer_size=min(step.buffer_size, step.buffer_size // streams + 2))
    return step


def with_deals(plan: Node, streams: int, deal: DealSource) -> Node:
    """Lets `deal` take over each source and its shuffles. The other steps stay where they are.

    Nothing changes before a step that must see all rows, so `shuffle(...).take(n)` gives the rows
    that it gives without a loader.
    """

    def visit(node: Node, outer: Shuffle | None, joined: bool) -> Node:
        base, steps = peel(node, lambda step: commutes_with_sharing(step) or step.shuffles)
        shuffle = _widest(steps, outer)
        if isinstance(base, PartitionedSource):
            return deal(base, [step for step in steps if not step.shuffles], shuffle, joined)
        if base.divisible and base.inputs:
            # Rows that a step groups, such as the lines of a text, must stay neighbours.
            inherited, joined = None if base.groups_rows else shuffle, joined or base.groups_rows
            base = base.with_inputs([visit(source, inherited, joined) for source in base.inputs])
        return chain(base, (_narrowed(step, streams) for step in steps))

    return visit(plan, None, False)


def in_turn(plan: Node, before: int = 0, per_pass: tuple[int, ...] = ()) -> tuple[Node, int]:
    """Tells each deal how many rows are dealt before it. Also gives the plan's own rows."""
    base, steps = peel(plan, lambda step: not (step.repeats or isinstance(step, Deal | Passes)))
    if isinstance(base, Deal):
        deal = replace(base, dealt_before=before, dealt_per_pass=per_pass)
        return chain(deal, steps), base.positions
    if isinstance(base, Repeat):
        rows = in_turn(base.input)[1]
        inner, _ = in_turn(base.input, before - base.first * rows, (*per_pass, rows))
        return chain(inner, [base, *steps]), max(base.output_count([rows]), 0)
    inputs, rows = [], 0
    for source in base.inputs:
        # A pass of its own adds to the run's path, and `before` has counted the earlier ones.
        apart = isinstance(base, Passes) and not (base.goes_on and source is base.inputs[-1])
        source, more = in_turn(source, before + rows, (*per_pass, 0) if apart else per_pass)
        inputs.append(source)
        rows += more
    return chain(base.with_inputs(inputs), steps), rows
