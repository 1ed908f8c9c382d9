"""Dealing a finite epoch of packs, which are made anew in each epoch.

Each group packs its own hand of documents. The hands hold equally many tokens, and so give almost
equally many packs. The stored lengths say exactly how many, and a group that has too many leaves
its first few to those that have too few.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block, Trail, trail
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import Behind, Cursor, Inputs
from feedline.data.origins import ROW_BITS
from feedline.engine.run import Run
from feedline.ops.pack import Members, Pack
from feedline.plan.node import Node
from feedline.plan.rewrite import rewrite
from feedline.sharing.counts import DROPPED, SEQUENCE, UNREADABLE, Draws
from feedline.sharing.deal import Deal, Hand, Piece, deals_in, largest_divisor
from feedline.sharing.deck import Deck, RowDeal
from feedline.sources.partitions import PartitionedSource, Partitions, RowRange

# Each group's last pack is half empty on average. This decides the loader's order.
_LEAST_PACKS = 128


@dataclass(frozen=True, eq=False)
class PackCounts:
    """How many packs each group makes in one pass. Copies of a deal share it."""

    pack: Pack
    streams: int
    draws: Draws
    _contents: dict[int, tuple[Trail, Members]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_contents": {}}  # A copy of a trail cannot be followed.

    @cached_property
    def decks(self) -> list[Deck]:
        return [deal.deck for deal in deals_in(self.pack) if isinstance(deal, RowDeal)]

    @cached_property
    def groups(self) -> int:
        tokens = sum(deck.positions for deck in self.decks)
        return largest_divisor(self.streams, tokens / self.pack.length / _LEAST_PACKS)

    @cached_property
    def packs(self) -> Index:
        counts = [self.pack.count(lengths) for _, lengths in self._sequences(range(self.groups))]
        return np.array(counts, np.int64)

    def behind(self, group: int, packs: Index) -> Inputs:
        """The rows in some of the packs that a group makes."""
        if group not in self._contents:
            ((source, lengths),) = self._sequences([group])
            self._contents[group] = source, self.pack.members(lengths)
        source, members = self._contents[group]
        return source.behind(members.of(packs))

    def _sequences(self, groups: Iterable[int]) -> Iterator[tuple[Trail, Index]]:
        """Runs the plan before the pack on the stored lengths, which reads no file."""
        plan = _on_lengths(self.pack.input)
        with Run.start(plan, **self.draws._asdict(), streams=self.groups) as run:
            for group in groups:
                blocks = list(replace(run, stream=group).open(plan))
                numbers = np.concatenate([np.zeros(0, np.int64), *(b.data.values for b in blocks)])
                yield trail(blocks), numbers - SEQUENCE


class _Span(NamedTuple):
    """Positions [start, stop) hold the packs that a group makes, from the `first` on."""

    start: int
    stop: int
    group: int
    first: int


@dataclass(frozen=True, eq=False)
class PackDeal(Deal):
    """A position counts the packs of one group's hand after those of the group before."""

    kind = "pack_deal"
    keeps_elements = True
    can_seek = False

    counts: PackCounts

    @property
    def keeps_input_cursor(self) -> bool:
        return True

    @property
    def positions(self) -> int:
        return int(self.counts.packs.sum())

    def groups(self, streams: int) -> int:
        return self.counts.groups

    def of(self, pack: Node) -> PackDeal:
        """The deal of another pack, which is counted anew."""
        assert isinstance(pack, Pack)
        return replace(self, input=pack, counts=replace(self.counts, pack=pack))

    def miscounted(self) -> Exception:
        # Any source's counts may be the stale ones, so all are deleted.
        errors = [deck.counts.stale() if deck.counts else None for deck in self.counts.decks]
        return errors[0] or super().miscounted()

    def pieces(self, run: Run, hand: Hand, position: int) -> Iterator[Piece]:
        own = run.stream // hand.step
        for start, stop, group, first in self._spans(run, hand):
            if stop > position:
                yield Piece(
                    start, stop, self._opener(run, group, group == own), first, group != own
                )

    def behind(self, run: Run) -> Behind:
        spans, counts = list(self._spans(run, self.hand(run))), self.counts

        def rows(positions: Index) -> Inputs:
            for start, stop, group, first in spans:
                if len(inside := positions[(start <= positions) & (positions < stop)]):
                    yield from counts.behind(group, inside - start + first)

        return rows

    def _spans(self, run: Run, hand: Hand) -> Iterator[_Span]:
        """The packs that a group keeps of its own, and then those that it borrows."""
        made, group = self.counts.packs, run.stream // hand.step
        due = self.quotas(run, self.positions).reshape(len(made), -1).sum(1)
        # The spare packs of all groups, and the places that lack one, are matched in order.
        spare, lacking = offsets_of((made - due).clip(0)), offsets_of((due - made).clip(0))
        own = int(min(made[group], due[group]))
        start = hand.start + own
        yield _Span(hand.start, start, group, int(made[group]) - own)
        lent = spare.clip(lacking[group], lacking[group + 1])
        for lender in np.flatnonzero(np.diff(lent)).tolist():
            count = int(lent[lender + 1] - lent[lender])
            yield _Span(start, start + count, lender, int(lent[lender] - spare[lender]))
            start += count

    def _opener(self, run: Run, group: int, own: bool) -> Callable[[Cursor], Iterator[Block]]:
        size = run.streams // self.counts.groups
        local = range(run.local_streams[0] // size, run.local_streams[-1] // size + 1)
        inner = replace(
            run,
            stream=group,
            streams=self.counts.groups,
            local_streams=local if own else range(group, group + 1),
        )
        return partial(inner.open, self.input)


def _on_lengths(plan: Node) -> Node:
    """The plan on stored numbers, which stand for each source and the steps counted with it."""

    def rule(node: Node) -> Node:
        if isinstance(node, RowDeal):
            return _Sequences(replace(node, input=_Numbers(node.deck)))
        return node.inputs[0] if node.per_element else node

    return rewrite(plan, rule)


@dataclass(frozen=True, eq=False)
class _Numbers(PartitionedSource):
    """Stands in for a deck's source. Each row is the number that the counts store for it."""

    kind = "numbers"

    deck: Deck

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.deck.source.count_follows_data

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        for file, start, stop in ranges:
            yield self._block(Partitions(*np.array([[file], [start], [stop - start]])))

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        yield self._block(partitions.between(first, last))

    def origins_at(self, run: Run | None, partitions: Partitions, first: int, last: int) -> Index:
        files, rows = partitions.places(first, last)
        return (files << ROW_BITS) + rows

    def _block(self, ranges: Partitions) -> Block:
        numbers = self.deck.counts_of(ranges)
        origins = self.origins_at(None, ranges, 0, ranges.rows)
        read = np.flatnonzero(numbers != UNREADABLE)
        return Block(Numbers(numbers[read]), Numbers(origins[read]))


@dataclass(frozen=True, eq=False)
class _Sequences(Node):
    """Leaves out the rows that the steps before the pack drop."""

    kind = "sequences"

    deal: RowDeal

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for block in run.open(self.deal):
            yield block.filtered(np.flatnonzero(block.data.values != DROPPED))
