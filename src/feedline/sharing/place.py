"""The keeper of an epoch and a position in it, for whatever is read in one pass after another."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from feedline import _native
from feedline.data.cursor import START, Cursor
from feedline.engine.epochs import Look


class Place(NamedTuple):
    epoch: int = 0
    step: int = 0  # the batches of that epoch that have been handed out
    cursor: Cursor = START


class Keeper:
    """Knows where the latest pass got to, and where the next one begins.

    A look is a pass that is abandoned within a few steps, and the same place comes again after it.
    After any other pass, the next epoch begins. With `goes_on`, an abandoned pass is continued
    instead. Only the number of steps that were taken decides this, so all ranks decide alike.
    """

    def __init__(self, start: Place | None = None, goes_on: bool = False) -> None:
        self.start = start or Place()  # of the pass under way, or else of the next
        self.goes_on = goes_on
        self._left_at: Place | None = None  # where the latest pass was abandoned
        self.ended_at: Place | None = None  # where it ended, until the place changes
        self._latest: weakref.ref[Pass] | None = None  # weak, so that dropping a pass closes it

    @property
    def under_way(self) -> Pass | None:
        return self._latest() if self._latest else None

    def place(self, unused: int = 0) -> Place:
        """The place after the last batch, not counting `unused` ones that were fetched ahead."""
        if current := self.under_way:
            return current.place(unused)
        return self._left_at or self.start

    def move_to(self, place: Place) -> None:
        """A pass that is under way goes on from there."""
        self.start, self._left_at, self.ended_at = place, None, None
        if current := self.under_way:
            current.restart()

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of `start` keeps that place, which may have been restored or sought."""
        if epoch != self.start.epoch:
            self.move_to(Place(epoch))
        elif current := self.under_way:
            if not self.goes_on:
                current.name_epoch()
        else:
            self._left_at = None

    def seek(self, step: int) -> None:
        epoch, taken, cursor = self.place()
        cursor = cursor.advanced(step - taken) if step >= taken else START.advanced(step)
        self.move_to(Place(epoch, step, cursor))

    def begin(self, new: Pass) -> None:
        if current := self.under_way:
            current.close()
        self._latest, self._left_at = weakref.ref(new), None

    def leave(self, place: Place, used_up: bool, ended: bool) -> None:
        """Notes where the pass under way has stopped."""
        self._latest = None
        self._left_at = None if ended else place
        self.ended_at = place if ended else None
        if used_up:
            self.start = place if self.goes_on and not ended else Place(place.epoch + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, (self.place(), self.goes_on)


class Pass(_native.CountingIterator):
    """One loop. At its first batch it calls `open_at` with the keeper's place, for an iterator."""

    _batches: Any = None
    _over = True

    def __init__(self, keeper: Keeper, open_at: Callable[[Place], Any]) -> None:
        super().__init__()
        self._open_at = open_at
        self._begin(keeper)

    def _begin(self, keeper: Keeper) -> None:
        self._keeper = keeper
        keeper.begin(self)
        self.restart()
        self._over = False

    def restart(self) -> None:
        if self._batches:
            self._batches.close()
        self._batches, self._start, self._look = None, self._keeper.start, Look()
        self._rows, self._taken = iter(()), 0
        self._named_after: int | None = None

    def name_epoch(self) -> None:
        """Notes that the user has asked for this epoch again. One more batch undoes that."""
        self._named_after = self._taken

    def place(self, unused: int = 0) -> Place:
        if self._taken <= unused:
            return self._start
        step = self._start.step + self._taken - unused
        return Place(self._start.epoch, step, self._batches._position.advanced(-unused))

    def _next_block(self) -> Any:
        """The native `__next__` calls this until the look is over, and then only at the end."""
        if self._over:
            raise StopIteration
        if self._batches is None:
            self._batches = self._open_at(self._start)
        try:
            batch = next(self._batches)
        except StopIteration:
            self._end()
            raise
        if self._look.is_over:
            self._rows = self._batches
        else:
            self._look.count(self._batches)
        return batch

    def _rewind(self) -> None:
        """After an error, the batches go back to their place by themselves."""

    def _end(self) -> None:
        self._look.end()
        self._leave(ended=True)

    def _leave(self, ended: bool = False) -> None:
        if not self._over:
            self._over, self._rows = True, iter(())
            used_up = ended or (self._look.is_over and self._named_after != self._taken)
            self._keeper.leave(self.place(), used_up, ended)

    def close(self) -> None:
        """Frees the pass's threads and files. The keeper has its place for a state."""
        self._leave()
        if self._batches:
            self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._leave()
