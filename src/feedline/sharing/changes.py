"""Going on under other settings, with the rows that each source has not yet given in its pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain as chain_iterables
from typing import Any

import numpy as np

from feedline.data.cursor import Json
from feedline.ops.blend import Blend
from feedline.ops.interleave import Interleave
from feedline.ops.pack import BestFitPack
from feedline.ops.positions import Repeat, Skip
from feedline.plan.node import Node
from feedline.plan.rewrite import chain, peel
from feedline.sharing.dealing import Deal
from feedline.sharing.deck import RowDeal
from feedline.sharing.ledger import Account, Listing, deals_by_name, input_name, rows_left, visits
from feedline.sharing.remaining import NO_ROWS, Remaining, RemainingCounts, RowSet
from feedline.sharing.streams import Passes

Mixed = Mapping[str, Mapping[str, Sequence[int]]]


def obstacle_to_change(rows: Node) -> str | None:
    """Why the cursors of a stream's plan do not tell what its sources have given."""
    for node in _above_deals(rows):
        if isinstance(node, Deal):
            if not isinstance(node, RowDeal):
                return "a finite epoch of packs is dealt as a whole"
            if node.keeps_input_cursor:
                return "flat_map, interleave or unbatch may stand within a row"
        elif isinstance(node, Interleave):
            return f"{node.kind} may stand within a row"
        elif not (node.inputs and node.divisible):
            return f"{node.kind} gives its rows in an order of its own"
        elif node.repeats and any(step.repeats for step in _above_deals(node.inputs[0])):
            return "one repeat lies within another"
    return None


def repeating_steps(rows: Node) -> list[str]:
    """Steps that hold a window of rows, of which those already given come again after a change."""
    kinds = [
        "on_error='skip'" if isinstance(node, Deal) else node.kind
        for node in _above_deals(rows)
        if (node.shuffles or node.makes_batches or isinstance(node, BestFitPack))
        or (isinstance(node, Deal) and node.count_follows_data)
    ]
    return list(dict.fromkeys(kinds))


def _above_deals(node: Node) -> Iterator[Node]:
    yield node
    for source in () if isinstance(node, Deal) else node.inputs:
        yield from _above_deals(source)


def _passes_of(account: Account) -> range:
    """Those that the streams were in."""
    return range(
        min(spot[0] for spot in account["streams"]), max(spot[0] for spot in account["streams"]) + 1
    )


def summed(parts: Iterable[Mixed]) -> Mixed:
    total: dict[str, dict[str, Sequence[int]]] = {}
    for blend, inputs in chain_iterables.from_iterable(part.items() for part in parts):
        for name, (size, count) in inputs.items():
            before = total.setdefault(blend, {}).get(name, (0, 0))
            total[blend][name] = [before[0] + size, before[1] + count]
    return total


@dataclass(frozen=True, eq=False)
class History:
    """What an epoch had given when its settings last changed. States carry it as JSON.

    Attributes:
        step: The global batches until then.
        rows: The rows in those, if they came from a single stream with no deal.
        accounts: By source, one for each change. Those of finished passes are dropped.
        mixed: By blend, each input's size and count of elements.
    """

    epoch: int
    step: int
    rows: int | None
    accounts: Mapping[str, Sequence[Account]]
    mixed: Mixed

    def then(self, later: History) -> History:
        """This history followed by what has been given since."""
        accounts = dict(self.accounts)
        for name, (latest,) in later.accounts.items():
            first = _passes_of(latest).start
            earlier = (one for one in accounts.get(name, ()) if first < _passes_of(one).stop)
            accounts[name] = [*earlier, latest]
        mixed = summed([self.mixed, later.mixed])
        rows = None if later.rows is None else later.rows + (self.rows or 0)
        return replace(later, rows=rows, accounts=accounts, mixed=mixed)

    def to_json(self) -> Json:
        return vars(self)

    def resumed(self, rows: Node) -> Node:
        """A stream's plan for what is left."""
        if self.rows is not None:
            return Skip(rows, self.rows)
        if reason := obstacle_to_change(rows):
            raise ValueError(f"this pipeline cannot go on from another's state, as {reason}")
        named = deals_by_name(visits(rows))
        given = {
            name: self._given(name, deals[0].node)
            for name, deals in named.items()
            if name in self.accounts
        }
        return self._resumed(rows, "", None, given)

    def _resumed(
        self, node: Node, name: str, number: int | None, given: Mapping[str, _Given]
    ) -> Node:
        if isinstance(node, RowDeal):
            return given[name].dealt(node, number or 0) if name in given else node
        if isinstance(node, Passes):
            inputs = [self._resumed(one, name, n, given) for n, one in enumerate(node.inputs)]
            return node.with_inputs(inputs)
        if isinstance(node, Repeat):
            inner = deals_by_name(visits(node.input, name=name))
            if not (known := [given[own].passes for own in inner if own in given]):
                return node
            stop = min(max(passes.stop for passes in known), node.count or 1 << 62)
            first = min(*(passes.start for passes in known), stop - 1)
            inputs = [self._resumed(node.input, name, n, given) for n in range(first, stop)]
            rest = [replace(node, first=stop)] if stop != node.count else []
            return Passes((*inputs, *rest), first, bool(rest))
        names = (input_name(node, name, place) for place in range(len(node.inputs)))
        node = node.with_inputs(
            [self._resumed(*pair, number, given) for pair in zip(node.inputs, names)]
        )
        if isinstance(node, Blend) and name in self.mixed:
            return node.after(sum(size for size, _ in self.mixed[name].values()))
        return node

    def _given(self, name: str, deal: Any) -> _Given:
        """Lays each account's deal out again, oldest first."""
        accounts, now = self.accounts[name], Listing.of(deal.deck)
        source = f"source {name!r}" if name else "the source"
        listings = [_listing_in(account, now, source) for account in accounts]
        root: str | None = min((listing.root for listing in (*listings, now)), key=len)
        if not all(listing.root.startswith(str(root)) for listing in (*listings, now)):
            root = None  # The data has moved.
        numbers: dict[Any, int] = {}  # of all files that the source has had

        def numbered(listing: Listing) -> tuple[Any, Any]:
            """Each of the listing's files' numbers, and the reverse."""
            own = [numbers.setdefault(one, len(numbers)) for one in listing.identities(root)]
            reverse = np.full(len(numbers), -1)
            reverse[own] = np.arange(len(own))
            return np.array(own), reverse

        first = _passes_of(accounts[-1]).start
        rows: dict[int, RowSet] = {}
        for account, listing in zip(accounts, listings):
            same_files = (listing.names, listing.sizes) == (now.names, now.sizes)
            if account["counted"] and not (deal.deck.counts and same_files):
                raise ValueError(
                    f"{source} was dealt by counts of what its filters or splits keep, so its "
                    "files and those steps cannot change before this epoch ends"
                )
            own, reverse = numbered(listing)
            counts = deal.deck.counts if account["counted"] else None
            for number in range(first, _passes_of(account).stop):
                before = rows[number].renumbered(reverse) if number in rows else None
                if before is None and number < account["deals"][-1][0]:
                    before = NO_ROWS
                try:
                    left = rows_left(account, listing, counts, before, self.epoch, number)
                except ValueError as error:
                    raise ValueError(f"{source} cannot go on, as {error}") from None
                new = RowSet.of(listing.whole).without(left).renumbered(own)
                rows[number] = RowSet.of(rows.get(number, NO_ROWS), new)
        reverse = numbered(now)[1]
        return _Given(first, {number: own.renumbered(reverse) for number, own in rows.items()})


def _listing_in(account: Account, now: Listing, source: str) -> Listing:
    if account["listing"] == now.digest:
        return now
    if account["files"] is None:
        raise ValueError(f"the files of {source} have changed, which needs rank 0's state too")
    listing = Listing.from_text(account["files"], account["root"])
    if listing.names != now.names and "<" in (listing.names[0][0], now.names[0][0]):
        raise ValueError(
            f"{source} has other data, and only readers of records and tables can tell its rows "
            "apart; mix each part under a name of its own, and give new data a new name"
        )
    return listing


@dataclass(frozen=True)
class _Given:
    """Of one source: all passes before the `first`, and some rows of that one and later ones."""

    first: int
    rows: Mapping[int, RowSet]

    @property
    def passes(self) -> range:
        return range(self.first, max(self.rows, default=self.first) + 1)

    def dealt(self, deal: RowDeal, number: int) -> RowDeal:
        deck = deal.deck
        given = (
            RowSet.of(deck.partitions) if number < self.first else self.rows.get(number, NO_ROWS)
        )
        source = Remaining(peel(deal.input)[0], deck.partitions, given)  # type: ignore[arg-type]
        counts = deck.counts and RemainingCounts(deck.counts, source)
        deck = replace(deck, source=source, counts=counts)
        return replace(deal, input=chain(source, peel(deal.input)[1]), deck=deck)
