"""Shuffles. Each sorts a window of the input by random keys; the global one has a single window."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from feedline import _native
from feedline.core.block import START, Block, Feed, Json, Keys
from feedline.core.plan import EpochCounter, Op, Unary, epoch_counter
from feedline.core.random import derive
from feedline.core.run import Run
from feedline.core.sorting import sort_by_key


@dataclass(frozen=True, eq=False)
class Shuffle(Unary):
    """The restart point is [window number, the input's cursor at the window's first row]."""

    buffer_size: int | None
    seed: int
    reshuffle_each_iteration: bool = True
    counter: EpochCounter = epoch_counter()

    @property
    def window(self) -> int:
        """Windows of 3.5 buffers carry rows as far as tf.data's sliding buffer does."""
        if self.buffer_size is None:
            return sys.maxsize
        return self.buffer_size * 7 // 2 if self.buffer_size > 1 else 1

    @property
    def reshuffles(self) -> bool:
        return self.reshuffle_each_iteration or super().reshuffles

    def seed_in(self, run: Run) -> int:
        if self.reshuffle_each_iteration:
            return run.seed("shuffle", self.seed, self.counter)
        return derive("shuffle", self.seed, 0)

    def read(self, run: Run, point: Json) -> Iterator[Block]:
        number, cursor = point or (0, START)
        feed, seed = Feed(run.open(self.input, cursor)), self.seed_in(run)
        while feed.ready():
            here, emitted = (number, feed.cursor), 0
            for block in shuffled(run, feed.pieces(self.window), derive(seed, number)):
                yield block.at(here, emitted)
                emitted += len(block)
            number += 1
        feed.read(1)  # Raises if the input stopped at an error.

    def preview(self) -> Op:
        return self.input.preview()

    def cardinality(self) -> int:
        return self.input.cardinality()


def shuffled(run: Run, window: Iterable[Block], seed: int) -> Iterator[Block]:
    def keyed() -> Iterator[tuple[Keys, Block]]:
        position = 0
        for block in window:
            yield _native.random_keys(seed, position, len(block)), block
            position += len(block)

    return sort_by_key(run, keyed())
