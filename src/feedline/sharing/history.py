"""Going on under other settings, with the rows that each source has not yet given in its pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain as chain_iterables
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index
from feedline.data.cursor import START, Cursor, Json
from feedline.engine.run import Run
from feedline.ops.batch import Batch, Unbatch
from feedline.ops.blend import Blend
from feedline.ops.interleave import Interleave
from feedline.ops.positions import Repeat
from feedline.ops.resample import RejectionResample
from feedline.plan.node import Node, Unary, scaled
from feedline.plan.rewrite import chain, peel
from feedline.sharing.accounts import (
    Account,
    deals_and_blends,
    deals_by_name,
    describe_counts,
    passes_in,
    remaining_rows,
    saved_deal,
)
from feedline.sharing.counts import Counts, SplitCounts, earlier_counts
from feedline.sharing.deck import Deck, RowDeal
from feedline.sharing.due import MOST_SHUFFLED, TracedShuffle
from feedline.sharing.listing import Listing, common_root
from feedline.sharing.packs import PackDeal
from feedline.sharing.passes import Passes, input_name, named_nodes, source_called
from feedline.sharing.ranges import NO_ROWS, RowSet
from feedline.sharing.remaining import Remaining, RemainingCounts
from feedline.sources.partitions import END, Partitions

Mixed = Mapping[str, Mapping[str, Sequence[int]]]  # by blend and input: a size and a count
_NEW_NAME = "give the source a new name in sample_from_datasets, which starts its first pass"


def obstacle_to_change(rows: Node) -> str | None:
    """Why the cursors of a stream's plan do not tell what its sources have given."""
    for node in _down_to_sources(rows):
        inner = peel(node.input)[1] if isinstance(node, RowDeal) else [node]
        if step := next((s for s in inner if isinstance(s, Interleave | Unbatch)), None):
            return f"{step.kind} may stop in the middle of what one row gives"
        if isinstance(node, RowDeal | PackDeal):
            continue
        if not node.inputs:
            return f"{node.kind} is not shuffled"
        if isinstance(node, RejectionResample) and not node.per_element:
            return "rejection_resample without initial_dist goes by all rows before each one"
        if not node.divisible or isinstance(node, Batch):
            return f"{node.kind} must see its rows in order"
        if node.shuffles and not isinstance(node, TracedShuffle):
            return (
                f"a shuffle after a mixture or a pack holds over {MOST_SHUFFLED:,} elements, "
                "which a state cannot list"
            )
        if node.repeats and any(step.repeats for step in _down_to_sources(node.inputs[0])):
            return "one repeat lies within another"
    return None


def _down_to_sources(node: Node) -> Iterator[Node]:
    yield node
    for source in () if isinstance(node, RowDeal) else node.inputs:
        yield from _down_to_sources(source)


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
        path: The pass of a `repeat` after the batching, if there is one. The rest is of that pass.
        accounts: By source, one for each change. Those of finished passes are dropped.
        mixed: By blend, each input's size and count of elements.
        rows: Where the pipeline keeps no accounts, the rows that its streams have given. Only the
            batch size can then change.
        cursors: Those of some streams after these rows, which save replaying them.
    """

    epoch: int
    step: int
    path: Sequence[int]
    accounts: Mapping[str, Sequence[Account]]
    mixed: Mixed
    rows: int | None
    cursors: Mapping[str, Json]

    def then(self, later: History) -> History:
        """This history followed by what has been given since."""
        if sum(later.path) != sum(self.path):
            return later
        accounts = dict(self.accounts)
        for name, (latest,) in later.accounts.items():
            first = passes_in(latest).start
            earlier = (one for one in accounts.get(name, ()) if first < passes_in(one).stop)
            accounts[name] = [*earlier, latest]
        return replace(later, accounts=accounts, mixed=summed([self.mixed, later.mixed]))

    def to_json(self) -> Json:
        return vars(self)


@dataclass(frozen=True, eq=False)
class AfterSteps(Unary):
    """Its input's batches, numbered on from those that were taken under other settings."""

    kind = "after_steps"

    steps: int

    def output_count(self, counts: Sequence[int]) -> int:
        return scaled(counts[0], lambda count: self.steps + count)

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor | None]:
        return [cursor if cursor.point else START.advanced(max(cursor.skip - self.steps, 0))]

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        if not cursor.point and cursor.skip < self.steps:
            raise ValueError(f"steps before {self.steps} were taken under other settings")
        return run.open(self.input, self.input_cursors(cursor)[0] or START)


class Resumption:
    """Turns a stream's plan into the plan for what a history has left.

    Attributes:
        passes_given: By input of the last blend, the passes over its present files that the
            history has given, with their fraction.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self.passes_given: dict[str, float] = {}

    def __call__(self, rows: Node) -> Node:
        if reason := obstacle_to_change(rows):
            raise ValueError(f"this pipeline cannot go on from another's state, as {reason}")
        given = {}
        for name, (first, *_) in deals_by_name(deals_and_blends(rows)).items():
            if name in self._history.accounts:
                assert isinstance(first.node, RowDeal)
                given[name] = self._given(name, first.node.deck)
        self.passes_given = _passes_given(rows, given)
        return self._resumed(rows, "", 0, given)

    def _resumed(self, node: Node, name: str, number: int, given: Mapping[str, _Given]) -> Node:
        if isinstance(node, RowDeal):
            return given[name].dealt(node, number) if name in given else node
        if isinstance(node, PackDeal):
            return node.of(self._resumed(node.input, name, number, given))
        if isinstance(node, Passes):
            inputs = [self._resumed(one, name, n, given) for n, one in enumerate(node.inputs)]
            return node.with_inputs(inputs)
        if isinstance(node, Repeat):
            inner = (deal.name for deal in _down_to_sources(node) if isinstance(deal, RowDeal))
            if not (known := [given[own].passes for own in inner if own in given]):
                return node
            stop = min(max(passes.stop for passes in known), node.count or END)
            first = min(*(passes.start for passes in known), stop - 1)
            inputs = [self._resumed(node.input, name, n, given) for n in range(first, stop)]
            rest = [replace(node, first=stop)] if stop != node.count else []
            return Passes((*inputs, *rest), first, bool(rest))
        names = (input_name(node, name, place) for place in range(len(node.inputs)))
        node = node.with_inputs(
            [self._resumed(*pair, number, given) for pair in zip(node.inputs, names)]
        )
        if isinstance(node, Blend) and (totals := self._history.mixed.get(name)):
            return node.after(sum(size for size, _ in totals.values()))
        return node

    def _given(self, name: str, deck: Deck) -> _Given:
        accounts, now = self._history.accounts[name], deck.listing
        try:
            by_file = _given_by_file(accounts, deck, self._history.epoch)
            rows = {number: _whole_rows(own, now) for number, own in by_file.items()}
        except ValueError as error:
            raise ValueError(f"{source_called(name)} cannot go on, as {error}") from None
        return _Given(passes_in(accounts[-1]).start, rows)


def _passes_given(rows: Node, given: Mapping[str, _Given]) -> dict[str, float]:
    nodes = named_nodes(rows)
    blends = [(name, node) for name, node in nodes if isinstance(node, Blend)]
    if not blends:
        return {}
    (outer, blend), found = blends[-1], {}
    deals = {name: node for name, node in nodes if isinstance(node, RowDeal)}
    for place in range(len(blend.inputs)):
        name = input_name(blend, outer, place)
        own = {key: deal for key, deal in deals.items() if f"{key}/".startswith(f"{name}/")}
        taken = sum(given[key].positions(deal) for key, deal in own.items() if key in given)
        length = sum(deal.deck.positions for deal in own.values())
        found[name.rpartition("/")[2]] = taken / max(length, 1)
    return found


def _whole_rows(by_file: RowSet, listing: Listing) -> RowSet:
    """The source's rows that were given. No window of tokens may have been given only in part."""
    rows = listing.in_source(by_file)
    if listing.window:
        cut = by_file.without(listing.in_files(rows))
        if again := _in_windows(cut.ranges(), listing):
            raise ValueError(
                f"windows of {listing.window:,} would bring {again:,} tokens again that this pass "
                "has given; choose a length that divides the old one, or change it at the end of "
                f"a pass, or {_NEW_NAME}. A run that reads read_tokens(files) with no length, and "
                "packs the documents, can change its length at any step"
            )
    return rows


def _in_windows(tokens: Partitions, listing: Listing) -> int:
    """How many of some ranges' tokens lie before the end of their file's last window."""
    ends = np.array(listing.rows)[tokens.files] * listing.window
    return int((np.minimum(tokens.starts + tokens.sizes, ends) - tokens.starts).clip(0).sum())


def _given_by_file(accounts: Sequence[Account], deck: Deck, epoch: int) -> dict[int, RowSet]:
    """By pass, what has been given of the deck's files. It lays each account's deal out again."""
    now = deck.listing
    listings = [_listing_in(account, now) for account in accounts]
    root = common_root([listing.root for listing in (*listings, now)])
    numbers: dict[Any, int] = {}  # of all files that the source has had

    def numbered(listing: Listing) -> tuple[Index, Index]:
        """Each of the listing's files' numbers, and the reverse."""
        own = [numbers.setdefault(one, len(numbers)) for one in listing.identities(root)]
        reverse = np.full(len(numbers), -1)
        reverse[own] = np.arange(len(own))
        return np.array(own), reverse

    first, given = passes_in(accounts[-1]).start, dict[int, RowSet]()
    is_over: dict[int, bool] = {}  # by pass, under a `repeat`
    for account, listing in zip(accounts, listings):
        own, reverse = numbered(listing)
        for number in range(first, passes_in(account).stop):
            before = listing.in_source(given.get(number, NO_ROWS).renumbered(reverse))
            counts = _counts_in(saved_deal(account, number).counts, listing, deck)
            left = remaining_rows(account, listing, counts, before, epoch, number)
            new = listing.in_files(RowSet.of(listing.whole).without(left))
            is_over[number] = account["repeats"] and not len(left.starts)
            if is_over[number] and listing.window:  # It has left out what follows the last windows.
                files = np.arange(len(own))
                new = RowSet.of(Partitions(files, np.zeros_like(files), np.array(listing.sizes)))
            given[number] = RowSet.of(given.get(number, NO_ROWS), new.renumbered(own))
    known = len(numbers)
    own, reverse = numbered(now)
    begun = RowSet.of(*(rows for n, rows in given.items() if not is_over[n])).ranges().files
    if len(begun) and own.max() >= known and (reverse[begun] < 0).all():
        raise ValueError(
            "every file that it had begun in this pass is gone or has another size, and its new "
            "files may hold the same rows; keep the old files until the pass ends, or "
            f"{_NEW_NAME}"
        )
    return {number: rows.renumbered(reverse) for number, rows in given.items()}


def _listing_in(account: Account, now: Listing) -> Listing:
    if account["listing"] == now.digest:
        return now
    if account["files"] is None:
        raise ValueError("its files have changed, which needs rank 0's state too")
    listing = Listing.from_text(account["files"], account["root"])
    if listing.names != now.names and not (listing.has_files and now.has_files):
        raise ValueError(
            "it has other data, and only readers of records, tables, arrays and tokens can tell "
            "their rows apart; mix each part under a name of its own, and give new data a new name"
        )
    if (listing.window is None) != (now.window is None):
        raise ValueError(f"windows of tokens and documents are different rows; {_NEW_NAME}")
    return listing


def _counts_in(saved: Json, listing: Listing, deck: Deck) -> Counts | None:
    """The counts by which an earlier deal was laid out. `deck` is the new pipeline's."""
    if saved is None:
        return None
    now, counts = deck.listing, deck.counts
    same_files = listing.identities(None) == now.identities(None) and listing.rows == now.rows
    if same_files and saved == describe_counts(counts):
        return counts
    if "splits" in saved:
        if saved != describe_counts(counts) or not isinstance(counts, SplitCounts):
            raise ValueError("its split has changed; keep the split until this epoch ends")
        if any(split.strata for split in counts.splits):
            raise ValueError("other files move a stratified split; keep them until this epoch ends")
        return SplitCounts(listing, counts.splits)
    if saved["file"]:
        found = earlier_counts(deck.source, saved["file"], saved["are_weights"])
        if found:
            return found
    if same_files and counts and describe_counts(counts).get("are_weights") == saved["are_weights"]:
        return counts  # The data may have moved. The number of positions is checked later.
    raise ValueError(
        f"this epoch was dealt by counts that are no longer stored ({saved['file']}); restore "
        "them, or keep the source's files and the steps before the batching until the epoch ends"
    )


@dataclass(frozen=True)
class _Given:
    """What one source has given: all passes before the `first`, and `rows` of the others."""

    first: int
    rows: Mapping[int, RowSet]

    @property
    def passes(self) -> range:
        return range(self.first, max(self.rows, default=self.first) + 1)

    def positions(self, deal: RowDeal) -> int:
        """How many of the deal's positions were given, in all passes together."""
        left = sum(self.dealt(deal, number).deck.positions for number in self.passes)
        return self.passes.stop * deal.deck.positions - left

    def dealt(self, deal: RowDeal, number: int) -> RowDeal:
        """The deal of a pass, without the rows that were given in it."""
        deck = deal.deck
        given = (
            RowSet.of(deck.partitions) if number < self.first else self.rows.get(number, NO_ROWS)
        )
        source = Remaining(peel(deal.input)[0], deck.partitions, given)  # type: ignore[arg-type]
        counts = deck.counts and RemainingCounts(deck.counts, source)
        deck = replace(deck, source=source, counts=counts)
        return replace(deal, input=chain(source, peel(deal.input)[1]), deck=deck)
