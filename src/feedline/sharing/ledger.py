"""What each source has given, in a form that outlasts a change of the run's settings and files.

An account describes one source's deal well enough to lay it out again without the files, and has
each stream's place in it. The rows that were given follow from those two.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import START, Cursor, Json
from feedline.engine.run import Run
from feedline.ops.blend import Blend
from feedline.ops.positions import Repeat
from feedline.ops.shuffle import Shuffle
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.counts import Counts
from feedline.sharing.dealing import Deal, Hand
from feedline.sharing.deck import Deck, RowDeal, is_plain
from feedline.sharing.remaining import Remaining, RemainingCounts, RowSet
from feedline.sharing.streams import Passes
from feedline.sources.files import ReadFiles
from feedline.sources.partitions import Mapper, PartitionedSource, Partitions
from feedline.state.format import describe

Account = Mapping[str, Any]
Spot = list[Any]  # a pass, and the position of the next row in it or None at its start


@dataclass(frozen=True, eq=False)
class Listing(PartitionedSource):
    """A source's files and partitions. Read, it gives each row's place among those asked for."""

    kind = "listing"

    names: Sequence[str]
    sizes: Sequence[int]
    root: str
    whole: Partitions
    is_plain: bool
    skips: bool

    @classmethod
    def of(cls, deck: Deck) -> Listing:
        """Of the whole source, also where the deck has only what remains of it."""
        if "listing" not in vars(deck):
            source, whole = deck.source, deck.partitions
            if isinstance(source, Remaining):
                whole, source = source.whole, source.source
            sizes, root = list(source.file_sizes() or ()), ""
            if isinstance(source, ReadFiles):
                names = [file.key for file in source.files]
                root = source.files[0].path.removesuffix(names[0])
            else:
                steps = describe(getattr(source, "cache", source))
                names, sizes = [f"<{digest(ascii(steps).encode())}>"], [sum(sizes)] if sizes else []
            listing = cls(names, sizes, root, whole, is_plain(source), source.count_follows_data)
            vars(deck)["listing"] = listing
        return vars(deck)["listing"]  # type: ignore[no-any-return]

    @cached_property
    def text(self) -> str:
        counts = np.bincount(self.whole.files, minlength=len(self.names)).tolist()
        head = json.dumps([self.names, self.sizes, counts, self.is_plain, self.skips]).encode()
        packed = zlib.compress(head + b"\n" + self.whole.sizes.astype("<i8").tobytes())
        return base64.b64encode(packed).decode()

    @cached_property
    def digest(self) -> str:
        described = json.dumps([self.names, self.sizes]).encode()
        return digest(described + self.whole.sizes.astype("<i8").tobytes())

    @classmethod
    def from_text(cls, text: str, root: str) -> Listing:
        head, _, tail = zlib.decompress(base64.b64decode(text)).partition(b"\n")
        names, sizes, counts, plain, skips = json.loads(head)
        rows, files = np.frombuffer(tail, "<i8"), np.repeat(np.arange(len(names)), counts)
        bounds = offsets_of(rows)
        starts = bounds[:-1] - bounds[offsets_of(counts)[files]]
        return cls(names, sizes, root, Partitions(files, starts, rows), plain, skips)

    def identities(self, root: str | None) -> list[tuple[str, int, int]]:
        """Each file's name and size, and how often it was listed before. A folder that has gained
        or lost subfolders has another root, so names count from the one that is given."""
        within = "" if root is None else self.root.removeprefix(root)
        seen, found = Counter[tuple[str, int]](), []
        for name, size in zip(self.names, self.sizes or [0]):
            found.append((within + name, size, seen[name, size]))
            seen[name, size] += 1
        return found

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self.whole

    def file_sizes(self) -> Sequence[int] | None:
        return self.sizes or None

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        yield Block(Numbers(places := np.arange(first, last)), Numbers(places))


class Visit(NamedTuple):
    """A deal or a blend in a stream's plan, and where a cursor stands in it."""

    name: str  # the names or numbers of the mixtures' inputs that lead to it
    node: Node
    passes: tuple[int, int | None] | None  # those that it is read in, under a `repeat`
    number: int  # the pass that the cursor is in
    cursor: Cursor | None  # None once it is spent


def visits(
    node: Node,
    cursor: Cursor | None = START,
    run: Run | None = None,
    name: str = "",
    passes: tuple[int, int | None] | None = None,
    number: int = 0,
) -> Iterator[Visit]:
    """With a `run`, the cursor only counts elements, and each node finds its own by arithmetic."""
    if isinstance(node, Deal | Blend):
        yield Visit(name, node, passes, number, cursor)
    if isinstance(node, Deal):
        return
    cursor = node.seek(run, cursor) if run and cursor and cursor.skip else cursor
    if isinstance(node, Repeat):
        passes, number = (node.first, node.count), node.passes_at(cursor or START)
    cursors = [*(node.input_cursors(cursor) if cursor else ()), *[None] * len(node.inputs)]
    for place, (source, own) in enumerate(zip(node.inputs, cursors)):
        if isinstance(node, Passes):
            number = node.first + place
            yield from visits(source, own, run, name, (number, number + 1), number)
        else:
            yield from visits(source, own, run, input_name(node, name, place), passes, number)


def input_name(node: Node, name: str, place: int) -> str:
    if not hasattr(node, "datasets"):
        return name
    names = getattr(node, "names", None)
    return f"{name}/{names[place] if names else place}".removeprefix("/")


def deals_by_name(found: Iterator[Visit]) -> dict[str, list[Visit]]:
    """A source has several deals where its passes have plans of their own."""
    named: dict[str, list[Visit]] = {}
    for visit in found:
        if isinstance(visit.node, Deal):
            named.setdefault(visit.name, []).append(visit)
    return named


def spot_in(deals: Sequence[Visit]) -> Spot:
    for _, deal, _, number, cursor in deals:
        if cursor:
            assert isinstance(deal, Deal)
            return [number, deal.position_at(cursor)]
    return [(deals[-1].passes or (0, 1))[1], None]


def account_of(deals: Sequence[Visit], with_listing: bool) -> dict[str, Json]:
    """All but the streams' places."""
    last = deals[-1].node
    assert isinstance(last, RowDeal)
    deck, listing = last.deck, Listing.of(last.deck)
    turns = [
        [(passes or (0,))[0], deal.dealt_before, sum(deal.dealt_per_pass), deal.positions]
        for _, deal, passes, _, _ in deals
        if isinstance(deal, Deal)
    ]
    return {
        "listing": listing.digest,
        "files": listing.text if with_listing or len(listing.text) < 1000 else None,
        "root": listing.root,
        "shuffle": deck.shuffle and [*deck.shuffle.settings().values()],
        "repeats": deals[-1].passes is not None,
        "drifts": last.drifts,
        "keeps_runs": deck.keeps_runs,
        "counted": deck.counts is not None,
        "deals": turns,
    }


def rows_left(
    account: Account,
    listing: Listing,
    counts: Counts | None,
    given: RowSet | None,
    epoch: int,
    number: int,
) -> RowSet:
    """What the streams had not given of one pass. `given` is what earlier settings had given."""
    source = listing if given is None else Remaining(listing, listing.whole, given)
    if counts and isinstance(source, Remaining):
        counts = RemainingCounts(counts, source)
    shuffle = account["shuffle"] and Shuffle(listing, *account["shuffle"])
    deck = Deck(source, shuffle, counts, keeps_runs=account["keeps_runs"])
    _, before, per_pass, positions = [d for d in account["deals"] if d[0] <= number][-1]
    if deck.positions != positions:
        raise ValueError("its filters and splits do not keep the rows that they kept")
    deal = RowDeal(listing, deck, dealt_before=before + number * per_pass, drifts=account["drifts"])
    spots, path = account["streams"], (number,) if account["repeats"] else ()
    hands: dict[tuple[int, int], list[tuple[Hand, int]]] = {}
    with Run.start(deal, epoch=epoch, path=path, streams=len(spots)) as run:
        for stream, (own, position) in enumerate(spots):
            hand = deal.hand(inner := replace(run, stream=stream))
            if own != number or position is None:
                position = hand.stop if own > number else hand.start
            elif account["by_count"]:
                position = hand.after(int(deal.quotas(inner, min(position, positions))[stream]))
            hands.setdefault(hand[:2], []).append((hand, position))
        left = [
            part for group in hands.values() for part in _left_of(run, deal, group, listing.skips)
        ]
    return RowSet.of(*(map(source.in_source, left) if isinstance(source, Remaining) else left))


def _left_of(
    run: Run, deal: RowDeal, members: list[tuple[Hand, int]], skips: bool
) -> Iterator[Partitions]:
    """Of one group's stretch, given each of its streams' hands and positions."""
    deck, hand = deal.deck, members[0][0]
    reached = np.zeros(hand.step, np.int64)  # by turn: the next position that is due
    for own, position in members:
        reached[own.turn] = min(own.after(own.before(position) + 1) - 1, hand.stop)
    if (low := int(reached.min())) >= hand.stop:
        return
    # Where bad rows are skipped, only the files could tell which rows of a window came first.
    order, high = deal.order(run), 0 if skips else reached.max() - hand.step + 1
    high = hand.stop if not skips and reached.max() >= hand.stop else max(high, 0 if skips else low)
    for window in deck.windows(order, hand, deal.groups(run.streams), low):
        ranges = window.ranges
        if window.start >= high:
            later = np.zeros_like(ranges.sizes) if window.later is None else window.later
            yield (rest := Partitions(ranges.files, ranges.starts, ranges.sizes + later))
            last, stop = deck.row_at(order, hand.stop)
            if (first := window.number + rest.rows) < (last := last + (stop < hand.stop)):
                yield order.partitions.between(first, last)
            return
        blocks = deal.piece(run, order, window._replace(later=None), {}).open(START)
        places: Index = np.concatenate([block.data.values for block in blocks])
        counts = deck.counts_of(ranges)[places]
        lasts = window.start - window.skip + counts.cumsum() - 1
        due = np.where(counts == 1, reached[(lasts - hand.start) % hand.step], low)
        files, rows = (column[places[lasts >= due]] for column in ranges.places(0, ranges.rows))
        yield Partitions(files, rows, np.ones_like(rows))
