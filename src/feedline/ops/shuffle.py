"""Shuffles. Each sorts a window of the input by random keys; the global one has a single window."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from feedline.data.block import Block
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.engine.sort import SortedRows, shuffle_windows
from feedline.plan.node import EpochCounter, Node, Unary, epoch_counter, setting
from feedline.plan.rewrite import chain
from feedline.plan.seeds import derive

_SMALL = 64 << 10  # bytes that are gathered sooner than another thread could be asked to


@dataclass(frozen=True, eq=False)
class Shuffle(Unary):
    """The restart point is a "window"'s number, and the "input" cursor at its first row."""

    kind = "shuffle"
    shuffles = keeps_elements = ignores_fields = ignores_values = slow_to_start = divisible = True

    buffer_size: int | None = setting("buffer_size")
    seed: int = setting("seed")
    each_epoch: bool = setting("reshuffle_each_iteration", True)
    counter: EpochCounter = epoch_counter()

    @property
    def window(self) -> int:
        """Windows of 3.5 buffers carry rows as far as tf.data's sliding buffer does."""
        if self.buffer_size is None:
            return sys.maxsize
        return self.buffer_size * 7 // 2 if self.buffer_size > 1 else 1

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return self.each_epoch

    @property
    def can_seek(self) -> bool:  # type: ignore[override]
        return self.buffer_size is not None

    def seed_in(self, run: Run) -> int:
        if self.each_epoch:
            return run.seed("shuffle", self.seed, self.counter)
        return derive("shuffle", self.seed, 0)

    def optimize(self) -> Node:
        return chain(self.input.for_shuffle(self.window), [self])

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        point, (passed, skip) = cursor.point, divmod(cursor.skip, self.window)
        source = point.get("input", START).advanced(passed * self.window)
        return Cursor({"window": point.get("window", 0) + passed, "input": source}, skip)

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        feed, seed = Feed(run.open(self.input, point.get("input", START))), self.seed_in(run)
        return shuffled(run, feed, self.window, lambda n: derive(seed, n), point.get("window", 0))

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]


def shuffled(
    run: Run, feed: Feed, window: int, seed_of: Callable[[int], int], number: int = 0
) -> Iterator[Block]:
    """The rows of each window in random order, with windows counted from `number`.

    The run's threads gather them while the next window fills.
    """

    def work(number: int) -> Iterator[tuple[SortedRows, Cursor]]:
        while feed.ready():
            point, emitted = {"window": number, "input": feed.cursor}, 0
            for rows in shuffle_windows(run, feed, window, seed_of, number):
                yield rows, Cursor(point, emitted)
                emitted += rows.count
            number += emitted // window
        feed.read(1)  # Raises if the input stopped at an error.

    def gather(job: tuple[SortedRows, Cursor]) -> Block:
        return job[0].gather().at(job[1].skip, **job[1].point)

    results = run.map(gather, work(number), ramp=True, trivial=lambda j: j[0].nbytes <= _SMALL)
    for block in results:
        if block.nbytes <= run.options.whole_window():
            yield block
            continue
        # Fewer of these are held at once: the next is begun only when the one before is let go.
        results.ahead = max(1, run.options.threads // 2)
        yield block.slice(0, len(block) // 2)
        results.request()
        yield block.slice(len(block) // 2)
