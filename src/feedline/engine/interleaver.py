"""tf.data's interleave order, a block at a time. File readers and `interleave` share it."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Index
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.engine.gather import Interleaved, Rotation
from feedline.engine.merger import Merger
from feedline.engine.run import Run

_LONG = 128  # rows of each input from which whole rounds are worth a block of their own


class Inputs(Protocol):
    """The streams to interleave. A token holds the fields that open one of them again."""

    @property
    def position(self) -> Point:
        """Where the inputs not yet opened begin."""

    def open_next(self) -> tuple[Point, Iterator[Block]] | None: ...

    def reopen(self, token: Point, cursor: Cursor) -> Iterator[Block]: ...


class Interleaver:
    """Takes `block_length` rows from each of `cycle_length` open inputs in turn.

    Its restart point has the fields of `inputs.position`, where the caller has already placed them;
    "open", with the token and "cursor" of each slot's input; the slot whose "turn" it is; and the
    rows "taken" in that turn.
    """

    def __init__(
        self, run: Run, inputs: Inputs, cycle_length: int, block_length: int, point: Point
    ) -> None:
        self._inputs = inputs
        self._share = block_length if cycle_length > 1 else 1
        self._turn: int = point.get("turn", 0)
        self._taken: int = point.get("taken", 0)
        self._tokens: list[Point | None] = point.get("open", [None] * cycle_length).copy()
        feeds = [
            Feed(inputs.reopen(token, token["cursor"]), token["cursor"]) if token else None
            for token in self._tokens
        ]
        self._merger = Merger(run, feeds)
        self._open = np.array([token is not None for token in self._tokens])
        self._drained = False
        self._long = min(_LONG, run.options.block_rows or _LONG)

    def _point(self) -> Point:
        slots = [
            {**token, "cursor": feed.cursor} if token and feed else None
            for token, feed in zip(self._tokens, self._merger.feeds)
        ]
        return {**self._inputs.position, "open": slots, "turn": self._turn, "taken": self._taken}

    def blocks(self) -> Iterator[Block]:
        merger, point = self._merger, self._point()
        try:
            while self._prepare_turn():
                slots = self._slots_in_turn()
                rounds = self._whole_rounds(slots)
                if rounds * self._share < self._long:
                    self._pick(slots)
                    if merger.full:
                        yield merger.flush(point)
                        point = self._point()
                    continue
                if merger:
                    yield merger.flush(point)
                yield self._read_rounds(slots, rounds)
                for slot in slots[merger.ready[slots] == 0].tolist():
                    merger.refill(slot)  # Now, so that the next rounds are whole too.
                point = self._point()
        except Exception:
            if merger:
                yield merger.flush(point)
            raise
        if merger:
            yield merger.flush(point)

    def _prepare_turn(self) -> bool:
        """Opens, refills and closes inputs until the one whose turn it is has a row ready."""
        merger = self._merger
        while not merger.ready[turn := self._turn]:
            if not self._open[turn]:
                if not self._drained and (opened := self._inputs.open_next()):
                    self._tokens[turn], merger.feeds[turn] = opened[0], Feed(opened[1], START)
                    self._open[turn] = True
                    continue
                self._drained = True
                if not len(slots := self._slots_in_turn()):
                    return False
                self._turn, self._taken = int(slots[0]), 0
            elif not merger.refill(turn):
                merger.finish(turn)
                self._tokens[turn], self._open[turn] = None, False
                self._turn, self._taken = (turn + 1) % len(self._tokens), 0
        return True

    def _slots_in_turn(self) -> Index:
        """From the current slot on. An empty one counts while it can still get an input."""
        slots = np.arange(self._turn, self._turn + len(self._open)) % len(self._open)
        return slots[self._open[slots]] if self._drained else slots

    def _whole_rounds(self, slots: Index) -> int:
        return 0 if self._taken else int(self._merger.ready[slots].min()) // self._share

    def _pick(self, slots: Index) -> None:
        """Picks rows in turn, up to the first slot that runs out of ready ones."""
        share, size = self._share, len(slots) * self._share
        ready = self._merger.ready[slots]
        ready[0] += self._taken  # Positions count from the start of the current turn.
        dry = ready // share * size + np.arange(len(slots)) * share + ready % share
        stop = min(int(dry.min()), self._taken + self._merger.room(slots))
        if self._taken:  # Stop at the turn's end, after which whole rounds may be possible.
            stop = min(stop, share)
        self._merger.pick(slots[np.arange(self._taken, stop) % size // share])
        self._turn, self._taken = int(slots[stop % size // share]), stop % share

    def _read_rounds(self, slots: Index, rounds: int) -> Block:
        point, length, merger = self._point(), rounds * self._share, self._merger
        feeds = filter(None, (merger.feeds[slot] for slot in slots.tolist()))
        parts = [part for feed in feeds for part in feed.pieces(length)]
        merger.ready[slots] -= length
        if len(parts) == 1 or rounds == 1:
            return join(parts).at(**point)
        rotation = Rotation(len(parts), length, self._share, 0, len(parts) * length)
        return Interleaved(parts, rotation, Cursor(point))


def point_after(
    rows: int, length_of: Callable[[int], int], inputs: int, cycle_length: int, block_length: int
) -> Point:
    """The restart point after so many rows, for numbered inputs whose lengths can be told."""
    share = block_length if cycle_length > 1 else 1
    numbers: list[int | None] = [None] * cycle_length
    used, left = [0] * cycle_length, [0] * cycle_length
    opened = turn = taken = 0
    while rows and (opened < inputs or any(number is not None for number in numbers)):
        live = [s for s, number in enumerate(numbers) if number is not None or opened < inputs]
        rounds = min(rows // len(live), *(left[slot] for slot in live)) // share
        for slot in live:
            used[slot], left[slot] = used[slot] + rounds * share, left[slot] - rounds * share
        rows -= rounds * share * len(live)
        for turn in range(cycle_length):
            if rows and numbers[turn] is None and opened < inputs:
                numbers[turn], used[turn], left[turn] = opened, 0, length_of(opened)
                opened += 1
            taken = min(share, left[turn], rows)
            used[turn], left[turn], rows = used[turn] + taken, left[turn] - taken, rows - taken
            if taken < share and not rows:
                break
            if taken < share:
                numbers[turn] = None
        else:
            turn = taken = 0
    slots = [
        None if number is None else {"number": number, "cursor": START.advanced(count)}
        for number, count in zip(numbers, used)
    ]
    return {"opened": opened, "open": slots, "turn": turn, "taken": taken}
