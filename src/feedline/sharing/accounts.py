"""What each source has given, in a form that outlasts a change of the run's settings and files.

An account describes one source's deal well enough to lay it out again without the files. It has
the position that each stream has reached, and the earlier positions that are still due. The rows
that were given follow from these.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.data.columns import Index
from feedline.data.cursor import START, Cursor, Json
from feedline.engine.run import Run
from feedline.ops.blend import Blend
from feedline.ops.bucket import BucketBySequenceLength
from feedline.ops.positions import Repeat
from feedline.ops.shuffle import Shuffle
from feedline.plan.node import Node
from feedline.sharing.counts import Counts, SplitCounts, StoredCounts
from feedline.sharing.deal import Deal, Hand
from feedline.sharing.deck import Deck, RowDeal
from feedline.sharing.due import Due, UntracedError, due_of
from feedline.sharing.listing import Listing
from feedline.sharing.packs import PackDeal
from feedline.sharing.passes import Passes, input_name
from feedline.sharing.ranges import NO_ROWS, RowSet
from feedline.sharing.remaining import Remaining, RemainingCounts
from feedline.sources.partitions import Partitions
from feedline.storage.urls import public

Account = Mapping[str, Any]
PassPosition = list[Any]  # a pass, and the position of the next row in it or None at its start


class NodeAt(NamedTuple):
    """A deal or a blend in a stream's plan, and where a cursor stands in it."""

    node: Node
    cursor: Cursor | None = START  # None once it is spent
    name: str = ""  # the names or numbers of the mixtures' inputs that lead to it
    passes: tuple[int, int | None] | None = None  # those that it is read in, under a `repeat`
    number: int = 0  # the pass that the cursor is in
    packs: PackDeal | None = None  # which deals the packs that are made of it


def deals_and_blends(
    node: Node, cursor: Cursor | None = START, run: Run | None = None
) -> Iterator[NodeAt]:
    """Those of a stream's plan, each with its own part of the cursor.

    With a `run`, the cursor only counts elements, and each node finds its own by arithmetic.
    """
    return _walk(NodeAt(node, cursor), run)


def _walk(at: NodeAt, run: Run | None) -> Iterator[NodeAt]:
    node, cursor = at[:2]
    if cursor and not (run or node.one_to_one):
        cursor = _after_window(node, cursor)
    if isinstance(node, Deal | Blend):
        yield at
    if isinstance(node, PackDeal):  # What its packs have not given is listed as due.
        yield from _walk(at._replace(node=node.input, cursor=None, packs=node), run)
    if isinstance(node, Deal):
        return
    if run and cursor and cursor.skip:
        cursor = node.seek(run, cursor)
    if isinstance(node, Repeat):
        number = node.passes_at(cursor or START)
        at = at._replace(passes=(node.first, node.count), number=number)
    cursors = node.input_cursors(cursor) if cursor else ()
    for place, source in enumerate(node.inputs):
        own = cursors[place] if place < len(cursors) else None
        inner = at._replace(node=source, cursor=own, name=input_name(node, at.name, place))
        if isinstance(node, Passes):
            number = node.first + place
            inner = inner._replace(passes=(number, number + 1), number=number)
        yield from _walk(inner, run)


def _after_window(node: Node, cursor: Cursor) -> Cursor:
    """A cursor at which the node's input stands after all that the node has drawn on."""
    if (held := cursor.point.get("held")) and held["given"] == cursor.skip:
        return Cursor({"input": held["input"]})
    if cursor.skip or (cursor.point and isinstance(node, BucketBySequenceLength)):
        raise UntracedError
    return cursor


def deals_by_name(found: Iterable[NodeAt]) -> dict[str, list[NodeAt]]:
    """A source has several deals where its passes have plans of their own."""
    named: dict[str, list[NodeAt]] = {}
    for at in found:
        if isinstance(at.node, RowDeal):
            named.setdefault(at.name, []).append(at)
    return named


def pass_position(deals: Sequence[NodeAt]) -> PassPosition:
    """How far a stream has got in one source, given that source's deals."""
    for at in deals:
        if at.cursor:
            return [at.number, at.cursor.point.get("position")]
    passes = deals[-1].passes  # The source is spent, so the stream stands after its last pass.
    return [passes[1] if passes else 1, None]


def due_in_packs(found: Iterable[NodeAt], stream: int, streams: int) -> Due:
    """The rows of the finite packs that a stream has yet to give."""
    inputs: list[tuple[Any, Index]] = []
    for deal, cursor, *_ in found:
        if isinstance(deal, PackDeal) and cursor:
            draws = deal.counts.draws._asdict()
            with Run.start(deal, **draws, stream=stream, streams=streams) as run:
                hand, behind = deal.hand(run), deal.behind(run)
            given = hand.before(cursor.point.get("position", hand.start))
            positions = np.arange(hand.start + hand.turn + given * hand.step, hand.stop, hand.step)
            inputs += behind(positions)
    return due_of(inputs)


def account_of(deals: Sequence[NodeAt], with_listing: bool) -> dict[str, Json]:
    """The part of a source's account that all streams have in common."""
    last = deals[-1].node
    assert isinstance(last, RowDeal)
    deck, listing = last.deck, last.deck.listing
    return {
        "listing": listing.digest,
        "files": listing.text if with_listing or len(listing.text) < 1000 else None,
        "root": listing.root,
        "shuffle": deck.shuffle and [*deck.shuffle.settings().values()],
        "repeats": deals[-1].passes is not None,
        "drifts": last.drifts,
        "keeps_runs": deck.keeps_runs,
        "deals": [_saved(at) for at in deals],
    }


class SavedDeal(NamedTuple):
    """A deal as an account stores it. It holds from pass `first` until the next deal's first."""

    first: int
    dealt_before: int
    dealt_per_pass: int
    positions: int
    is_remaining: bool  # whether it deals what earlier settings had left
    packers: int | None  # the groups that it is dealt to, if they make finite packs
    counts: Json  # what `describe_counts` gives


def _saved(at: NodeAt) -> SavedDeal:
    deal = at.node
    assert isinstance(deal, RowDeal)
    return SavedDeal(
        at.passes[0] if at.passes else 0,
        deal.dealt_before,
        sum(deal.dealt_per_pass),
        deal.positions,
        isinstance(deal.deck.source, Remaining),
        at.packs.counts.groups if at.packs else None,
        describe_counts(deal.deck.counts),
    )


def saved_deal(account: Account, number: int) -> SavedDeal:
    """The deal that holds for a pass."""
    deals = account["deals"]
    begun = [fields for fields in deals if SavedDeal(*fields).first <= number]
    return SavedDeal(*(begun[-1] if begun else deals[0]))


def describe_counts(counts: Counts | None) -> Json:
    """Enough to find the counts again, or to tell that a later pipeline has the same."""
    if isinstance(counts, RemainingCounts):
        counts = counts.whole
    if isinstance(counts, SplitCounts):
        return {"splits": list(map(repr, counts.splits))}
    if isinstance(counts, StoredCounts):
        file = counts.location and public(counts.location)  # A state holds no credentials.
        return {"file": file, "are_weights": counts.are_weights}
    return None


def passes_in(account: Account) -> range:
    """The passes from the first that has rows left, to the last that a stream has begun."""
    numbers = [number for number, _ in account["streams"]]
    return range(min([*numbers, *map(int, account["due"])]), max(numbers) + 1)


def remaining_rows(
    account: Account,
    listing: Listing,
    counts: Counts | None,
    given: RowSet,
    epoch: int,
    number: int,
) -> RowSet:
    """What the streams had not given of one pass. `given` is what earlier settings had given."""
    saved, reached = saved_deal(account, number), account["streams"]
    if all(own < number or (own == number and position is None) for own, position in reached):
        return RowSet.of(listing.whole)
    source = Remaining(listing, listing.whole, given) if saved.is_remaining else listing
    if counts and isinstance(source, Remaining):
        counts = RemainingCounts(counts, source)
    shuffle = account["shuffle"] and Shuffle(listing, *account["shuffle"])
    deck = Deck(source, shuffle, counts, keeps_runs=account["keeps_runs"])
    if deck.positions != saved.positions:
        raise ValueError("its filters and splits do not keep the rows that they kept")
    before = saved.dealt_before + number * saved.dealt_per_pass
    deal = RowDeal(listing, deck, dealt_before=before, drifts=account["drifts"])
    reached = reached[: saved.packers]
    path = (*account["path"], *([number] if account["repeats"] else []))
    text = account["due"].get(str(number))
    due = RowSet.from_text(text) if text else NO_ROWS
    hands: dict[tuple[int, int], list[tuple[Hand, int]]] = {}
    with Run.start(deal, epoch=epoch, path=path, streams=len(reached)) as run:
        for stream, (own, position) in enumerate(reached):
            inner = replace(run, stream=stream)
            hand = deal.hand(inner)
            if own != number or position is None:
                position = hand.stop if own > number else hand.start
            elif account["by_count"]:
                dealt = deal.quotas(inner, min(position, saved.positions))
                position = hand.after(int(dealt[stream]))
            hands.setdefault((hand.start, hand.stop), []).append((hand, position))
        left = [part for group in hands.values() for part in _left_of(run, deal, group, due)]
    return RowSet.of(*(map(source.in_source, left) if isinstance(source, Remaining) else left))


def _left_of(
    run: Run, deal: RowDeal, members: list[tuple[Hand, int]], due: RowSet
) -> Iterator[Partitions]:
    """The remaining rows of one group's stretch, from each of its streams' hand and position."""
    deck, hand, order = deal.deck, members[0][0], deal.order(run)
    reached = np.zeros(hand.step, np.int64)  # by turn: the next position that it is dealt
    for own, position in members:
        reached[own.turn] = min(own.after(own.before(position) + 1) - 1, hand.stop)
    # Before `low`, only the due rows remain. From `high` on, all rows do.
    low = int(reached.min())
    high = hand.stop if reached.max() >= hand.stop else max(reached.max() - hand.step + 1, low)
    first = min(low, due.first_from(hand.start))
    if first >= hand.stop:
        return
    for window in deck.windows(order, hand, deal.groups(run.streams), first):
        ranges = window.ranges
        if window.start >= high:  # Nothing has been given from here on.
            later = np.zeros_like(ranges.sizes) if window.later is None else window.later
            rest = Partitions(ranges.files, ranges.starts, ranges.sizes + later)
            yield rest
            first = window.number + rest.rows
            last, stop = deck.row_at(order, hand.stop)
            if stop < hand.stop:  # The stretch ends among the elements of that row.
                last += 1
            if first < last:
                yield order.partitions.between(first, last)
            return
        if window.stop <= min(low, due.first_from(window.start)):
            continue
        # The source is a listing, so this gives the order in which the window's rows came.
        blocks = deal.piece(run, order, window._replace(later=None), {}).open(START)
        places: Index = np.concatenate([block.data.values for block in blocks])
        counts = deck.counts_of(ranges)[places].clip(max=1)  # A weight stands for one element.
        positions = window.start + counts.cumsum() - 1
        turns = np.where(counts, reached[(positions - hand.start) % hand.step], low)
        places = places[(positions >= turns) | (due.holds(positions) & (counts > 0))]
        files, rows = (column[places] for column in ranges.places(0, ranges.rows))
        yield Partitions(files, rows, np.ones_like(rows))
