"""Shuffles. Each sorts a window of the input by random keys; the global one has a single window."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from feedline import _native
from feedline.core.block import START, Block, Feed, Json, Keys
from feedline.core.parallel import in_order
from feedline.core.plan import EpochCounter, Op, Unary, epoch_counter
from feedline.core.random import derive
from feedline.core.run import Run
from feedline.core.sorting import Picking, sort_by_key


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

        def windows() -> Iterator[Window]:
            for current in itertools.count(number):
                if not feed.ready():
                    feed.read(1)  # Raises if the input stopped at an error.
                    return
                yield Window(
                    feed.pieces(self.window), derive(seed, current), (current, feed.cursor)
                )

        return shuffled(run, windows())

    def preview(self) -> Op:
        return self.input.preview()

    def cardinality(self) -> int:
        return self.input.cardinality()


class Window(NamedTuple):
    blocks: Iterable[Block]
    seed: int
    point: Json = None


def shuffled(run: Run, windows: Iterable[Window]) -> Iterator[Block]:
    """Each window's rows in random order. The pool gathers them while the next window fills."""

    def work() -> Iterator[Future[Block] | Block]:
        for blocks, seed, point in windows:
            emitted = 0
            for picking in sort_by_key(run, _keyed(blocks, seed)):
                yield run.offload(picking.nbytes, partial(_placed, picking, point, emitted))
                emitted += picking.rows

    return in_order(work(), run.options.threads + 1)


def _placed(picking: Picking, point: Json, emitted: int) -> Block:
    return picking.block().at(point, emitted)


def _keyed(blocks: Iterable[Block], seed: int) -> Iterator[tuple[Keys, Block]]:
    position = 0
    for block in blocks:
        yield _native.random_keys(seed, position, len(block)), block
        position += len(block)
