"""Dealing a finite epoch of packs, which are made anew in each epoch.

Each group packs its own hand of documents. The hands hold equally many tokens, and so give almost
equally many packs. The stored lengths say exactly how many, and a group that has too many leaves
its first few to those that have too few.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import Cursor
from feedline.engine.run import Run
from feedline.ops.pack import Pack
from feedline.plan.node import Node
from feedline.plan.rewrite import rewrite
from feedline.sharing.counts import DROPPED, SEQUENCE, UNREADABLE, Draws, StoredCounts
from feedline.sharing.dealing import Deal, Hand, Piece, deals_in, largest_divisor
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

    @cached_property
    def stored(self) -> list[StoredCounts]:
        found = (deal.deck.counts for deal in deals_in(self.pack) if isinstance(deal, RowDeal))
        return [counts for counts in found if isinstance(counts, StoredCounts)]

    @cached_property
    def groups(self) -> int:
        tokens = sum(int(counts.numbers.sum(dtype=np.int64)) for counts in self.stored)
        return largest_divisor(self.streams, tokens / self.pack.length / _LEAST_PACKS)

    @cached_property
    def packs(self) -> Index:
        """Runs the plan before the pack on the stored lengths, which reads no file."""
        plan, packs = _on_lengths(self.pack.input), []
        with Run.start(plan, **self.draws._asdict(), streams=self.groups) as run:
            for group in range(self.groups):
                blocks = replace(run, stream=group).open(plan)
                lengths = np.concatenate([np.zeros(0, np.int64), *(b.data.values for b in blocks)])
                packs.append(self.pack.count(lengths - SEQUENCE))
        return np.array(packs, np.int64)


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

    def miscounted(self) -> Exception:
        errors = [counts.stale() for counts in self.counts.stored]  # Any of them may be stale.
        return errors[0]

    def pieces(self, run: Run, hand: Hand, position: int) -> Iterator[Piece]:
        made, group = self.counts.packs, run.stream // hand.step
        due = self.quotas(run, self.positions).reshape(len(made), -1).sum(1)
        # The spare packs of all groups, and the places that lack one, are matched in order.
        spare, lacking = offsets_of((made - due).clip(0)), offsets_of((due - made).clip(0))
        own = int(min(made[group], due[group]))
        start, pieces = hand.start + own, []
        pieces.append(
            Piece(hand.start, start, self._opener(run, group, True), int(made[group]) - own)
        )
        lent = spare.clip(lacking[group], lacking[group + 1])
        for lender in np.flatnonzero(np.diff(lent)).tolist():
            count, skip = int(lent[lender + 1] - lent[lender]), int(lent[lender] - spare[lender])
            pieces.append(Piece(start, start + count, self._opener(run, lender, False), skip, True))
            start += count
        return (piece for piece in pieces if piece.stop > position)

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
    """The plan with each source, and the steps that were counted with it, as its rows' numbers."""

    def rule(node: Node) -> Node:
        if isinstance(node, RowDeal):
            return _Sequences(replace(node, input=_Numbers(node.deck)))
        return node.inputs[0] if node.per_element else node

    return rewrite(plan, rule)


@dataclass(frozen=True, eq=False)
class _Numbers(PartitionedSource):
    """Stands in for a deck's source. A row is its stored number, and its origin its own."""

    kind = "numbers"

    deck: Deck

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.deck.source.count_follows_data

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        for file, start, stop in ranges:
            yield self._block(np.full(stop - start, file), np.arange(start, stop))

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        yield self._block(*partitions.places(first, last))

    def _block(self, files: Index, rows: Index) -> Block:
        assert isinstance(self.deck.counts, StoredCounts)
        numbers = self.deck.counts.numbers[self.deck.file_starts[files] + rows].astype(np.int64)
        read = np.flatnonzero(numbers != UNREADABLE)
        return Block(Numbers(numbers[read]), Numbers(rows[read]))


@dataclass(frozen=True, eq=False)
class _Sequences(Node):
    """Leaves out the rows that the steps before the pack drop."""

    kind = "sequences"

    deal: RowDeal

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for block in run.open(self.deal):
            yield block.take(np.flatnonzero(block.data.values != DROPPED))
