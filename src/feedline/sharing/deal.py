"""Dealing a pass's elements to streams, equally many to each.

A deal lays the elements end to end, which gives each a position. Neighbouring streams form a
group, each group has one stretch of the positions, and its streams take that stretch's elements
in turn. Most groups are a single stream. Larger ones are for input that has too few partitions to
give every stream a fair sample of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.config import KIB
from feedline.data.block import Block, discard
from feedline.data.columns import Index
from feedline.data.cursor import START, Behind, Cursor, Point, exact
from feedline.engine.run import Run
from feedline.plan.node import UNKNOWN, Node, Unary
from feedline.sharing.holes import without_holes
from feedline.sources.partitions import END


def even_cut(rows: Any, rank: int, world_size: int) -> tuple[Any, Any]:
    """A rank's part of so many rows, or of each of an array of counts. Early ranks get more."""
    return -(-rows * rank // world_size), -(-rows * (rank + 1) // world_size)


def largest_divisor(number: int, most: float) -> int:
    """The largest divisor of `number` that is at most `most`, or else 1."""
    return next(n for n in range(max(1, min(int(most), number)), 0, -1) if number % n == 0)


class Hand(NamedTuple):
    """One stream's positions: every `step`th of [start, stop), from the `turn`th on."""

    start: int
    stop: int
    turn: int
    step: int

    def before(self, position: int) -> int:
        """How many of them come before a position."""
        return len(range(self.start + self.turn, position, self.step))

    def after(self, count: int) -> int:
        """The position that follows the first `count` of them."""
        return self.start + (self.turn + (count - 1) * self.step + 1 if count else 0)


class Piece(NamedTuple):
    """Elements that are made together. Those from the `skip`th on have positions [start, stop)."""

    start: int
    stop: int
    open: Callable[[Cursor], Iterator[Block]]
    skip: int = 0
    leaves_some: bool = False  # whether more follow, which belong to another group


@dataclass(frozen=True, eq=False)
class Deal(Unary):
    """One stream's hand of its input.

    Each hand is as long as it would be if all rows of the plan were dealt one by one. The streams
    therefore stay within one row of each other through `repeat` and `concatenate`.

    The restart point is a "position" and, where that saves work, the "input" cursor of the piece
    that holds it. When the loader seeks by arithmetic, the point is empty, and the cursor's skip
    counts the rows of all streams together.
    """

    dealt_before: int = field(default=0, kw_only=True)  # rows of the plan before the first pass
    dealt_per_pass: tuple[int, ...] = field(default=(), kw_only=True)  # by each `repeat` around it
    # Whether later steps let the streams run ahead of one another, as a filter or a pack does.
    drifts: bool = field(default=False, kw_only=True)
    # The source's name in states, and whether a `repeat` in the stream makes passes over it.
    name: str = field(default="", kw_only=True)
    is_repeated: bool = field(default=False, kw_only=True)

    @property
    def positions(self) -> int:
        """The number of positions in a pass. Each holds an element, unless rows can be dropped."""
        raise NotImplementedError

    def groups(self, streams: int) -> int:
        """The number of groups that so many streams form."""
        raise NotImplementedError

    def pieces(self, run: Run, hand: Hand, position: int) -> Iterable[Piece]:
        """The pieces of the hand's stretch, from the one that holds a position."""
        raise NotImplementedError

    def miscounted(self) -> Exception:
        """The error for a piece that has more or fewer elements than it should."""
        return ValueError(f"{self.input!r} has other rows than it had when they were counted")

    @property
    def keeps_input_cursor(self) -> bool:
        """Whether pieces are too long to be made again from their start."""
        return False

    @property
    def can_seek(self) -> bool:  # type: ignore[override]
        return not self.count_follows_data

    def output_count(self, counts: Sequence[int]) -> int:
        """The count of all streams together."""
        return UNKNOWN if self.count_follows_data else self.positions

    def behind(self, run: Run) -> Behind:
        """A function from this stream's positions to the sources' rows that they stand for."""
        # `count` may read the plan of one pass by itself, and the run then has no path.
        source = self.name, run.path[-1] if self.is_repeated and run.path else 0
        return lambda positions: [(source, positions)]

    def _dealt(self, run: Run) -> int:
        """The rows of the plan before this pass."""
        passes = run.path[len(run.path) - len(self.dealt_per_pass) :]
        return self.dealt_before + sum(n * size for n, size in zip(passes, self.dealt_per_pass))

    def quotas(self, run: Run, rows: int) -> Index:
        """How many of this pass's first `rows` rows each stream is dealt."""
        turns = (np.arange(run.streams) - self._dealt(run) % run.streams) % run.streams
        return rows // run.streams + (turns < rows % run.streams)

    def hand(self, run: Run) -> Hand:
        groups = self.groups(run.streams)
        size = run.streams // groups
        group, member = divmod(run.stream, size)
        if self.drifts:
            # Hands move on in each pass. Otherwise a fast stream's rows would always come oftener.
            moves = sum(run.path)
            group = (group + moves) % groups
            return Hand(*even_cut(self.positions, group, groups), (member + moves) % size, size)
        if groups == 1:
            return Hand(0, self.positions, (run.stream - self._dealt(run)) % size, size)
        quotas = self.quotas(run, self.positions)
        start, own = int(quotas[: group * size].sum()), quotas[group * size :][:size]
        # The streams that are due one row more take the first turns.
        turn = (own > own[member]).sum() + (own[:member] == own[member]).sum()
        return Hand(start, start + int(own.sum()), int(turn), size)

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        (point, skip), hand = cursor, self.hand(run)
        position = point.get("position", hand.start)
        if skip and not point:
            skip = int(self.quotas(run, min(skip, self.positions))[run.stream])
        if skip and self.can_seek and "input" not in point:
            position, skip = hand.after(hand.before(position) + skip), 0
        if hand.before(position) >= hand.before(hand.stop):
            return iter(())
        if hand.step == 1:
            blocks = self._stretch(run, hand, position, point.get("input"))
        else:
            blocks = self._turns(run, hand, position)
        return discard(map(without_holes, blocks) if self.count_follows_data else blocks, skip)

    def _stretch(
        self, run: Run, hand: Hand, position: int, resume: Cursor | None = None
    ) -> Iterator[Block]:
        """The group's elements from a position on. `resume` is that position's input cursor."""
        pieces = self.pieces(run, hand, position)
        return self._blocks_of(pieces, hand, position, resume, self.behind(run))

    def _blocks_of(
        self,
        pieces: Iterable[Piece],
        hand: Hand,
        position: int,
        resume: Cursor | None,
        behind: Behind,
    ) -> Iterator[Block]:
        last = None  # The last block waits until all pieces have proved to be as they were counted.
        for piece in pieces:
            position = max(position, piece.start)
            if resume and position > piece.start:
                blocks = piece.open(resume)
            else:
                blocks = discard(piece.open(START), piece.skip + position - piece.start)
            if not self.count_follows_data:
                blocks = self._counted(blocks, piece.stop - position, piece.leaves_some)
            for block in blocks:
                block = self._placed(block, position, behind)
                position += len(block)
                if position < hand.stop:
                    yield block
                else:
                    last = block
            resume = None
        if last:
            yield last

    def _placed(self, block: Block, position: int, behind: Behind) -> Block:
        """Traces a block whose first element has this position."""
        inner = block.cursor if self.keeps_input_cursor else None

        def point_at(row: int) -> Point:
            resume = {"input": exact(inner.advanced(row))} if inner else {}
            return {"position": position + row, **resume}

        return block.traced(point_at, lambda rows: behind(position + rows))

    def _counted(self, blocks: Iterator[Block], count: int, leaves_some: bool) -> Iterator[Block]:
        """Exactly `count` elements. The last come only once it is sure that no more follow."""
        for block in blocks:
            if len(block) < count:
                count -= len(block)
                yield block
                continue
            if not leaves_some and (len(block) > count or next(blocks, None) is not None):
                raise self.miscounted()
            yield block.slice(0, count)
            return
        if count:
            raise self.miscounted()

    def _turns(self, run: Run, hand: Hand, position: int) -> Iterator[Block]:
        """This stream's elements of a stretch at which several streams take turns."""
        group = run.stream // hand.step
        members = [stream for stream in run.local_streams if stream // hand.step == group]
        if len(members) > 1:
            sharers = max(1, run.options.sharers // len(members))
            wide = replace(run, options=replace(run.options, sharers=sharers))
            tee = run.shared.single((self, group), partial(_Tee, members, run.options.memory_limit))
            blocks = tee.blocks(run, position, partial(self._from_turn_before, wide, hand))
        else:
            blocks = self._stretch(run, hand, position)
        behind = self.behind(run)
        for block in blocks:
            first = block.cursor.point["position"]
            given, due = hand.before(max(first, position)), hand.before(first + len(block))
            if given < due:
                own = hand.start + hand.turn + np.arange(given, due) * hand.step
                yield _in_turn(block.take(own - first), hand, given, behind)

    def _from_turn_before(self, run: Run, hand: Hand, position: int) -> Iterator[Block]:
        """The stretch from one turn before a position, where the group's other streams stand."""
        return self._stretch(run, hand, max(hand.start, position - hand.step))


def _in_turn(block: Block, hand: Hand, given: int, behind: Behind) -> Block:
    """Traces the elements that follow the first `given` of a hand."""
    return block.traced(
        lambda count: {"position": hand.after(given + count)},
        lambda rows: behind(hand.start + hand.turn + (given + rows) * hand.step),
    )


@dataclass(eq=False)
class _TeeBlock:
    """The block that has the elements at positions [start, stop). It is None after the last one."""

    start: int
    stop: int
    block: Block | None
    rest: Iterator[Block] | None  # the blocks after it, until a stream goes on with them

    def __post_init__(self) -> None:
        self.nbytes = 16 * KIB + (self.block.nbytes if self.block else 0)


class _Tee:
    """Lets those of a group's streams that are in one process read their stretch once.

    A block is held until all have passed it. A stream that falls further behind than memory
    allows reads for itself.
    """

    def __init__(self, members: Sequence[int], memory_limit: int) -> None:
        self._reached: dict[int, tuple[tuple[int, ...], int]] = dict.fromkeys(members, ((), -1))
        # By the run's path, which is the pass.
        self._held: dict[tuple[int, ...], list[_TeeBlock]] = {}
        self._room = memory_limit // 4
        self._lock = threading.Lock()

    def blocks(
        self, run: Run, position: int, open_at: Callable[[int], Iterator[Block]]
    ) -> Iterator[Block]:
        while True:
            with self._lock:
                self._reached[run.stream] = run.path, position
                held = self._find(run.path, position, open_at)
            if held.block is None:
                return
            yield held.block
            position = held.stop

    def _find(
        self, path: tuple[int, ...], position: int, open_at: Callable[[int], Iterator[Block]]
    ) -> _TeeBlock:
        while True:
            earlier = [held for held in self._held.get(path, ()) if held.start <= position]
            latest = max(earlier, key=lambda held: held.stop, default=None)
            if latest and position < latest.stop:
                return latest
            if latest and latest.rest:
                start, rest, latest.rest = latest.stop, latest.rest, None
            else:
                start, rest = position, open_at(position)
            block = next(rest, None)
            first = block.cursor.point["position"] if block else start
            held = _TeeBlock(min(start, first), first + len(block) if block else END, block, rest)
            self._make_room()
            self._held.setdefault(path, []).append(held)
            self._room -= held.nbytes

    def _make_room(self) -> None:
        slowest = min(self._reached.values())
        while self._held:
            path = min(self._held)
            if self._room > 0 and (path, self._held[path][0].stop) > slowest:
                return
            self._room += self._held[path].pop(0).nbytes
            if not self._held[path]:
                del self._held[path]

    def close(self) -> None:
        self._held = {}


def deals_in(plan: Node) -> list[Deal]:
    """The deals that fill the plan's streams. One inside another is not listed."""
    if isinstance(plan, Deal):
        return [plan]
    return [deal for source in plan.inputs for deal in deals_in(source)]
