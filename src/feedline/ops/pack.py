"""Packing sequences end to end into elements of one length."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.block import Block, Trail, join, trail
from feedline.data.columns import Column, Index, Numbers, expand_ranges, offsets_of
from feedline.data.cursor import START, Cursor, Inputs, Json, Point, WindowPoint
from feedline.data.feed import Backlog, Feed
from feedline.data.lists import Lists
from feedline.data.origins import first_origins
from feedline.data.structure import Nest, leaves, map_leaves, spread
from feedline.engine.run import Run
from feedline.ops import collate
from feedline.ops.batch import sequences
from feedline.plan.node import Unary, argument, setting
from feedline.plan.seeds import mix

# These decide the order of best-fit packs, which saved states rely on.
_WINDOWS = 32, 64, 128, 256, 512, 1024  # in packs
_WINDOW_ITEMS = 1 << 23  # A window that has reached this size grows no more.
_FULL = 0.99


@dataclass(frozen=True, eq=False)
class Pack(Unary):
    """The restart point is the "input" cursor, and the items of that row already "used"."""

    kind = "pack"
    count_follows_data = groups_rows = divisible = True

    length: int = setting("length")
    split: bool = setting("split")
    padding_values: Nest = argument()

    @property
    def shares_origins(self) -> bool:  # type: ignore[override]
        return self.split

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        cursor, used = point.get("input", START), point.get("used", 0)
        backlog = Backlog()
        for block in self._sequences(run, cursor):
            backlog.add(block)
            rows = backlog.rows()
            ends = leaves(rows.data)[0].offsets
            cuts = self._cuts(ends, used)
            if len(cuts) > 1:
                yield self._traced(run, backlog, rows, cuts)
            row = int(ends.searchsorted(cuts[-1], "right")) - 1
            if cuts[-1] + self.length < ends[-1]:
                raise run.origins.error(self._too_long(ends[row + 1] - ends[row]), rows, row)
            backlog.drop(row)
            used = cuts[-1] - int(ends[row])
        if len(backlog):
            rows = backlog.rows()
            yield self._traced(run, backlog, rows, [used, int(leaves(rows.data)[0].offsets[-1])])

    def _traced(self, run: Run, backlog: Backlog, rows: Block, cuts: list[int]) -> Block:
        source, ends, bounds = backlog.trail(), leaves(rows.data)[0].offsets, np.array(cuts)
        return self._packs(run, rows, bounds).traced(
            partial(_point_at, source, ends, cuts),
            lambda packs: source.behind(_members(ends, bounds).of(packs)),
        )

    def _cuts(self, ends: Index, used: int) -> list[int]:
        """Where packs begin among the items of some rows, up to one that later rows may join or
        that a row is too long for."""
        if self.split:
            return list(range(used, max(int(ends[-1]), used + 1), self.length))
        following = (ends.searchsorted(ends + self.length, "right") - 1).tolist()
        rows = [0]
        first, after = 0, following[0]  # the first rows of a pack and of the next one
        while first < after < len(ends) - 1 and ends[after] > ends[first]:
            rows.append(after)
            first, after = after, following[after]
        return ends[rows].tolist()  # type: ignore[no-any-return]

    def count(self, lengths: Index) -> int:
        """The packs that sequences of these lengths give."""
        return len(self._cuts(offsets_of(lengths), 0)) if len(lengths) else 0

    def members(self, lengths: Index) -> "Members":
        """Which of the sequences with these lengths are in which pack."""
        ends = offsets_of(lengths)
        return _members(ends, np.array([*self._cuts(ends, 0), ends[-1]]))

    def _sequences(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        return sequences(run, run.open(self.input, cursor), "pack")

    def _too_long(self, length: int) -> str:
        return f"length {length} does not fit in {self.length}; pass split=True to cut sequences"

    def _packs(self, run: Run, rows: Block, cuts: Index) -> Block:
        """Pack i holds the items from cuts[i] to cuts[i + 1] of all the rows laid end to end."""
        first, last, offsets = int(cuts[0]), int(cuts[-1]), cuts - cuts[0]
        ends = leaves(rows.data)[0].offsets
        segments, positions = (np.empty((len(cuts) - 1, self.length), np.int64) for _ in range(2))
        _native.number_segments(ends, cuts, segments, positions)
        bounds = np.arange(len(cuts)) * self.length

        def padded(tokens: Column, fill: Any) -> Column:
            sizes = [self.length, *[None] * tokens.rank]
            return collate.pad(Lists(offsets, tokens), np.arange(len(offsets)), sizes, fill)[0]

        fills = spread(self.padding_values, rows.data)
        data = map_leaves(
            lambda c, fill: padded(c.child.slice(first, last), fill), rows.data, fills
        )
        extra = {
            "segment_ids": Lists(bounds, Numbers(segments.ravel())),
            "positions": Lists(bounds, Numbers(positions.ravel())),
        }
        if isinstance(data, dict) and (taken := data.keys() & extra):
            raise ValueError(f"pack would replace the field {taken.pop()!r}; rename it")
        owners = ends.searchsorted(cuts[:-1], "right") - 1
        packs = Block(
            data | extra if isinstance(data, dict) else (data, *extra.values()),
            Numbers(first_origins(rows)[owners]),
            keys=None if rows.keys is None else mix(rows.keys[owners], cuts[:-1] - ends[owners]),
        )
        if run.lineage:
            run.lineage.note(packs, rows, owners, ends.searchsorted(cuts[1:]))
        return packs


def sequence_lengths(run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Index]]:
    for block in sequences(run, blocks, "pack"):
        yield block, leaves(block.data)[0].lengths


class Members(NamedTuple):
    """Pack i holds the sequences `rows[offsets[i] : offsets[i + 1]]`, whole or in part."""

    offsets: Index
    rows: Index

    def of(self, packs: Index) -> Index:
        starts, stops = self.offsets[packs], self.offsets[packs + 1]
        return self.rows[expand_ranges(starts, offsets_of(stops - starts))]


def _members(ends: Index, cuts: Index) -> Members:
    firsts, stops = ends.searchsorted(cuts[:-1], "right") - 1, ends.searchsorted(cuts[1:])
    offsets = offsets_of((stops - firsts).clip(0))
    return Members(offsets, expand_ranges(firsts, offsets))


def _point_at(source: Trail, ends: Index, cuts: list[int], packs: int) -> Point:
    row = int(ends.searchsorted(cuts[packs], "right")) - 1 if packs else 0
    return {"input": source(row), "used": cuts[packs] - int(ends[row])}


class BestFitPack(Pack):
    """Packs a window of consecutive sequences at a time, and carries nothing over to the next.

    So the restart point is just the "input" cursor at a window's first row.
    """

    def settings(self) -> dict[str, Json]:
        return super().settings() | {"best_fit": True}

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        blocks = run.settle(
            self._fitting(run, block) for block in self._sequences(run, point.get("input", START))
        )
        ahead: deque[Block] = deque()  # blocks whose lengths have been looked at
        feed = Feed(iter(ahead.popleft, None))

        def lengths() -> Iterator[Index]:
            for block in blocks:
                ahead.append(block)
                yield leaves(block.data)[0].lengths

        for count, layout in self._windows(lengths()):
            pieces = list(feed.pieces(count))
            rows = join(pieces)
            if len(layout.sizes):
                point = _window_point(trail(pieces), layout.members)
                yield self._packs(run, layout.arrange(rows), layout.cuts).at_cursor(Cursor(point))

    def count(self, lengths: Index) -> int:
        return sum(len(layout.cuts) - 1 for _, layout in self._layouts(lengths))

    def members(self, lengths: Index) -> Members:
        sizes, rows = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for first, layout in self._layouts(lengths):
            sizes.append(np.diff(layout.members.offsets))
            rows.append(first + layout.rows)
        return Members(offsets_of(np.concatenate(sizes)), np.concatenate(rows))

    def _layouts(self, lengths: Index) -> Iterator[tuple[int, "_Layout"]]:
        """The first sequence and the layout of each window that gives packs."""
        parts, first = (lengths[start : start + 4096] for start in range(0, len(lengths), 4096)), 0
        for count, layout in self._windows(parts):
            if len(layout.sizes):
                yield first, layout
            first += count

    def _windows(self, more: Iterator[Index]) -> Iterator[tuple[int, "_Layout"]]:
        """Each window's number of sequences, and its layout."""
        lengths = np.zeros(0, np.int64)
        while True:
            for packs in _WINDOWS:
                budget = packs * self.length * (1 + _FULL) / 2
                while lengths.sum() <= budget and (part := next(more, None)) is not None:
                    lengths = np.append(lengths, part)
                if not len(lengths):
                    return
                count = max(1, int(lengths.cumsum().searchsorted(budget, "right")))
                layout = _Layout(lengths[:count], self.length)
                at_end = lengths.sum() <= budget
                if layout.full or at_end or packs * self.length >= _WINDOW_ITEMS:
                    break
            yield count, layout
            lengths = lengths[count:]

    def _fitting(self, run: Run, block: Block) -> Block:
        lengths = leaves(block.data)[0].lengths
        overlong = [] if self.split else np.flatnonzero(lengths > self.length)[:1].tolist()
        faults = [(row, self._too_long(lengths[row])) for row in overlong]
        return run.origins.cut_at_first(faults, block)


def _window_point(source: Trail, members: Members) -> WindowPoint:
    def behind(packs: Index) -> Inputs:
        return source.behind(members.of(packs))

    def held(given: int) -> tuple[Cursor, Inputs]:
        if not given:
            return source(0), ()
        return source(len(source)), behind(np.arange(given, len(members.offsets) - 1))

    return WindowPoint({"input": source(0)}, behind, held)


class _Layout:
    """Where a window's sequences go. Each is cut into pieces of at most a pack's length.

    Attributes:
        rows: The sequence that each piece is from. Pieces are listed pack by pack.
        starts: Where each piece starts in its sequence.
        sizes: The length of each piece.
        cuts: Where each pack starts, and the last one ends, among the items of all the pieces.
        members: The sequences in each pack.
    """

    def __init__(self, lengths: Index, length: int) -> None:
        pieces = -(-lengths // length)
        rows = np.repeat(np.arange(len(lengths)), pieces)
        starts = expand_ranges(np.zeros_like(lengths), offsets_of(pieces)) * length
        sizes = np.minimum(lengths[rows] - starts, length)
        packs = _best_fit_decreasing(sizes, length)
        order = packs.argsort(kind="stable")
        self.rows, self.starts, self.sizes = rows[order], starts[order], sizes[order]
        firsts = np.flatnonzero(np.diff(packs[order], prepend=-1, append=-1))
        self.cuts = offsets_of(self.sizes)[firsts]
        self.members = Members(firsts, self.rows)
        self.full = sizes.sum() >= _FULL * length * (len(firsts) - 1)

    def arrange(self, window: Block) -> Block:
        """A row for each piece."""

        def pieces(column: Lists) -> Lists:
            return collate.excerpts(column, column.offsets[self.rows] + self.starts, self.sizes)

        keys = None
        if window.keys is not None:
            own = window.keys[self.rows]
            keys = np.where(self.starts, mix(own, self.starts), own)
        return Block(map_leaves(pieces, window.data), window.origins.take(self.rows), keys=keys)


def _best_fit_decreasing(sizes: Index, length: int) -> Index:
    """Puts each piece, longest first, in the fullest pack that has room for it.

    Gives each piece's pack, as the number of that pack's longest piece. Sorted by that, packs come
    in about the input's order, and not from long sequences to short ones.
    """
    order, packs = (-sizes).argsort(kind="stable"), [0] * len(sizes)
    rooms: list[tuple[int, int]] = []  # (free items, pack), sorted
    for piece, size in zip(order.tolist(), sizes[order].tolist()):
        place = bisect_left(rooms, (size,))
        room, packs[piece] = rooms.pop(place) if place < len(rooms) else (length, piece)
        if room > size:
            insort(rooms, (room - size, packs[piece]))
    return np.array(packs, np.int64)
