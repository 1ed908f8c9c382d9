"""The order under which loader states of version 1 were saved. It serves to finish their epoch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from feedline.config import KIB, MIB
from feedline.data.block import Block, discard
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import Cursor
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.ops.shuffle import Shuffle, shuffled
from feedline.ops.split import Split
from feedline.plan.node import UNKNOWN, EpochCounter, Node, RowWise, epoch_counter
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, permutation
from feedline.sharing.counts import FromBlocks, SplitCounts
from feedline.sharing.deal import Deal, Hand, Piece
from feedline.sharing.streams import Streams, in_turn, with_deals
from feedline.sources.partitions import PartitionedSource, Partitions, RandomAccessSource


class FirstStreams(Streams):
    """A state gives their number."""

    def __init__(
        self, rows: Node, batch_size: int, wanted: int | None, obstacle: str | None = None
    ):
        super().__init__(rows, batch_size, wanted, obstacle)
        self.rows, self.number = rows, wanted or 1
        whole = any(not node.divisible for node in rows.walk()) or not rows.has("shuffles")
        self._shares_all = not (obstacle or whole) and (
            rows.endless
            or (not rows.has("groups_rows") and self._dealt(True).cardinality() != UNKNOWN)
        )

    def _build(self, epoch: int) -> Node:
        plan = in_turn(self._dealt(True))[0] if self._shares_all else self._dealt(False)
        return _NumberedSeeds(plan)

    def _dealt(self, shares_all: bool) -> Node:
        def deal(
            source: PartitionedSource, steps: list[Node], shuffle: Shuffle | None, _: bool
        ) -> Node:
            if not (shuffle or shares_all):
                return chain(source, steps)
            splits: list[Split] = []
            for step in () if source.count_follows_data else steps:
                if isinstance(step, Split) and step.goes_by_origin:
                    splits.append(step)
                elif step.count_follows_data:
                    break
            deck = self._once((source, *splits), partial(_Deck, source, tuple(splits)))
            share = _FirstDeal(source, deck, shuffle)
            share = replace(share, counter=shuffle.counter) if shuffle else share
            return chain(share, (step for step in steps if step not in splits))

        return with_deals(self.rows, self.number, deal)


class _NumberedSeeds(RowWise):
    """Rows from `flat_map` keep the seeds that they had under this order."""

    kind = "numbered_seeds"

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        return replace(run, numbered_seeds=True).open(self.input, cursor)


@dataclass(frozen=True, eq=False)
class _Deck:
    source: PartitionedSource
    splits: tuple[Split, ...]

    @cached_property
    def partitions(self) -> Partitions:
        if isinstance(self.source, RandomAccessSource):
            return self.source.partitions(MIB)
        wanted = sum(self.source.file_sizes() or ()) // (128 * KIB)
        return self.source.partitions(min(max(wanted, 1024), MIB))

    @cached_property
    def sizes(self) -> Index:
        """The rows that the splits keep of each partition."""
        if not self.splits:
            return self.partitions.sizes
        return SplitCounts(self.source, self.splits).totals(self.partitions.bounds)


@dataclass(frozen=True, eq=False)
class _FirstDeal(Deal):
    """Each stream reads one stretch of the permuted partitions, in windows of whole ones."""

    kind = "first_deal"
    keeps_elements = ignores_fields = True

    deck: _Deck
    shuffle: Shuffle | None
    counter: EpochCounter = epoch_counter()

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.input.count_follows_data

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return bool(self.shuffle and self.shuffle.each_epoch)

    @cached_property
    def positions(self) -> int:
        return int(self.deck.sizes.sum())

    def groups(self, streams: int) -> int:
        return streams

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        if "first" in cursor.point:
            cursor = Cursor({"position": self.hand(run).start + cursor.point["first"]}, cursor.skip)
        return super().open(run, cursor)

    def _window(self, streams: int) -> int:
        stored, partitions = sum(self.deck.source.file_sizes() or ()), self.deck.partitions
        row_bytes = max(stored / max(partitions.rows, 1), 16)
        rows = 512 * self.positions / max(len(partitions), 1)
        rows = min(max(rows, 16 * MIB / row_bytes), 128 * MIB / row_bytes)
        if self.positions * row_bytes > MIB:
            rows = min(rows, self.positions / 2)
        window = int(rows / streams) + 1
        if self.shuffle and self.shuffle.buffer_size:
            window = max(min(window, self.shuffle.window), self.shuffle.window // streams)
        return window

    def pieces(self, run: Run, hand: Hand, position: int) -> Iterator[Piece]:
        seed = self.shuffle.seed_in(replace(run, stream=0)) if self.shuffle else None
        places = np.arange(len(self.deck.sizes))
        if seed is not None:
            places = permutation(derive(seed, "partitions"), len(places))
        partitions = self.deck.partitions.reordered(places)
        bounds, window = offsets_of(self.deck.sizes[places]), self._window(run.streams)
        inner = bounds[bounds.searchsorted(np.arange(hand.start, hand.stop, window)[1:])]
        cuts = np.unique([hand.start, *np.minimum(inner, hand.stop), hand.stop]).tolist()

        def rows(first: int, last: int) -> Iterator[Block]:
            blocks = self._between(run, partitions, bounds, first, last)
            if seed is None or len(partitions) == partitions.rows:
                return blocks
            size = -(-(last - first) // max(1, (last - first) // window))
            return shuffled(run, Feed(blocks), size, partial(derive, seed, first))

        for first, last in pairwise(cuts):
            if last > position:
                yield Piece(first, last, partial(run.open, FromBlocks(partial(rows, first, last))))

    def _between(
        self, run: Run, partitions: Partitions, bounds: Index, first: int, last: int
    ) -> Iterator[Block]:
        source = peel(self.input)[0]
        assert isinstance(source, PartitionedSource)
        if not self.deck.splits:
            return run.settle(source.read_positions(run, partitions, first, last))
        low, high = int(bounds.searchsorted(first, "right")) - 1, int(bounds.searchsorted(last))
        whole = partial(
            source.read_positions, run, partitions, *partitions.bounds[[low, high]].tolist()
        )
        kept = run.open(chain(FromBlocks(whole), self.deck.splits))
        return Feed(run.settle(discard(kept, first - int(bounds[low])))).pieces(last - first)
