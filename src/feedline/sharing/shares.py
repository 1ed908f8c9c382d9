"""One stream's share of a source, shuffled in windows that are made of many distant partitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from feedline.config import KIB, MIB
from feedline.data.block import Block, discard
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import Cursor
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.ops.shuffle import Shuffle, shuffled
from feedline.ops.split import Split
from feedline.plan.node import UNKNOWN, EpochCounter, Node, Unary, epoch_counter
from feedline.plan.seeds import derive, permutation
from feedline.sources.partitions import PartitionedSource, Partitions, RandomAccessSource

# These decide the loader's order, so they never change.
_MOST_PARTITIONS = 1 << 20
_PARTITION_BYTES = 128 * KIB  # Reading a shorter range of a file costs more than its rows do.
_PARTITIONS_AT_ONCE = 512  # in all streams' windows, which makes a batch of 256 nearly uniform
_LEAST_BYTES, _MOST_BYTES = 16 * MIB, 128 * MIB  # of stored rows in all streams' windows


class _Order(NamedTuple):
    """The partitions in one pass's order."""

    seed: int | None
    partitions: Partitions
    bounds: Index  # where each begins, counting only the rows that the splits keep


@dataclass(frozen=True, eq=False)
class StreamShare(Unary):
    """A pass lays the partitions end to end, and each stream reads one stretch of that sequence.

    The stretches' lengths come from dealing all rows of the plan to the streams in turn, so that
    streams stay within one row of each other through any `repeat` and `concatenate`.

    The restart point is the place in the stretch of a window's "first" row. An empty point is the
    loader seeking by arithmetic, and its skip counts the rows of all streams.
    """

    kind = "stream_share"
    keeps_elements = ignores_fields = divisible = True

    input: PartitionedSource
    splits: tuple[Split, ...]  # They are applied here, since the rows that they keep are countable.
    shuffle: Shuffle | None
    dealt_before: int = 0  # rows of the plan before this source's first pass
    dealt_per_pass: tuple[int, ...] = ()  # of each `repeat` around it, the outermost first
    counter: EpochCounter = epoch_counter()

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.input.count_follows_data

    @property
    def can_seek(self) -> bool:  # type: ignore[override]
        return not self.count_follows_data

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return bool(self.shuffle and self.shuffle.each_epoch)

    @cached_property
    def partitions(self) -> Partitions:
        if isinstance(self.input, RandomAccessSource):
            return self.input.partitions(_MOST_PARTITIONS)
        wanted = sum(self.input.file_sizes() or ()) // _PARTITION_BYTES
        return self.input.partitions(min(max(wanted, 2 * _PARTITIONS_AT_ONCE), _MOST_PARTITIONS))

    @cached_property
    def sizes(self) -> Index:
        """The rows that the splits keep of each partition. Origins decide, so nothing is read."""
        partitions = self.partitions
        if not self.splits:
            return partitions.sizes
        kept_before, total = np.zeros(len(partitions) + 1, np.int64), 0
        with Run.start(self.input) as run:
            for first in range(0, partitions.rows, MIB):
                last = min(first + MIB, partitions.rows)
                origins = self.input.origins_at(run, partitions, first, last)
                counts = total + offsets_of(self._kept(run, origins))
                inside = slice(*partitions.bounds.searchsorted([first, last + 1]))
                kept_before[inside], total = counts[partitions.bounds[inside] - first], counts[-1]
        return np.diff(kept_before)

    @cached_property
    def rows(self) -> int:
        return int(self.sizes.sum())

    def output_count(self, counts: Sequence[int]) -> int:
        """That of all streams together."""
        return UNKNOWN if self.count_follows_data else self.rows

    def _kept(self, run: Run, origins: Index) -> Index:
        return np.logical_and.reduce([split.keeps(run, origins) for split in self.splits])  # type: ignore[no-any-return]

    def _window(self, streams: int) -> int:
        """About how many rows one stream shuffles at a time."""
        stored = sum(self.input.file_sizes() or ())
        row_bytes = max(stored / max(self.partitions.rows, 1), 16)
        rows = _PARTITIONS_AT_ONCE * self.rows / max(len(self.sizes), 1)
        rows = min(max(rows, _LEAST_BYTES / row_bytes), _MOST_BYTES / row_bytes)
        if self.rows * row_bytes > MIB:  # The first batch never waits for all of a sizable input.
            rows = min(rows, self.rows / 2)
        window = int(rows / streams) + 1
        if self.shuffle and self.shuffle.buffer_size:
            asked = self.shuffle.window
            window = max(min(window, asked), asked // streams)
        return window

    def _order(self, run: Run) -> _Order:
        """All streams agree on it, and those of one process share it."""
        seed = self.shuffle.seed_in(replace(run, stream=0)) if self.shuffle else None
        order: _Order | None = self.memo.get("order")
        if order is None or order.seed != seed:
            places = np.arange(len(self.sizes))
            if seed is not None:
                places = permutation(derive(seed, "partitions"), len(places))
            order = _Order(seed, self.partitions.reordered(places), offsets_of(self.sizes[places]))
            self.memo["order"] = order
        return order

    def _dealt(self, run: Run, rows: int) -> Index:
        """How many of this pass's first `rows` rows each stream is dealt."""
        passes = run.path[len(run.path) - len(self.dealt_per_pass) :]
        before = self.dealt_before + sum(n * size for n, size in zip(passes, self.dealt_per_pass))
        turns = (np.arange(run.streams) - before % run.streams) % run.streams
        return rows // run.streams + (turns < rows % run.streams)

    def _cuts(self, run: Run, order: _Order) -> Index:
        """The bounds of this stream's windows, which hold whole partitions."""
        start, stop = offsets_of(self._dealt(run, self.rows))[run.stream :][:2]
        wanted = np.arange(start, stop, self._window(run.streams))[1:]
        inner = np.minimum(order.bounds[order.bounds.searchsorted(wanted)], stop)
        return np.unique(np.concatenate([[start], inner, [stop]]))

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        if not self.can_seek:
            return cursor
        if cursor.point:
            position = cursor.point["first"] + cursor.skip
        else:
            position = int(self._dealt(run, min(cursor.skip, self.rows))[run.stream])
        cuts = self._cuts(run, self._order(run))
        first = int(cuts[(cuts - cuts[0]).searchsorted(position, "right") - 1] - cuts[0])
        return Cursor({"first": first}, position - first)

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        (point, skip), order = self.seek(run, cursor), self._order(run)
        cuts = self._cuts(run, order)
        start, later = int(cuts[0]), cuts[cuts >= cuts[0] + point.get("first", 0)].tolist()

        def windows() -> Iterator[Block]:
            for first, last in pairwise(later):
                emitted = 0
                for block in self._shuffled(run, order, first, last):
                    yield block.at(emitted, first=first - start)
                    emitted += len(block)

        def blocks() -> Iterator[Block]:
            """Splits the first block, so that a look at one batch prefetches no second window."""
            rest = discard(windows(), skip)
            for block in islice(rest, 1):
                yield from (block.slice(0, head := len(block) // 4 + 1), block.slice(head))
            yield from rest

        if len(later) > 2 and self.input.file_sizes():
            # All streams share a few threads, so that a window is shuffled soon after it is read.
            start_threads = partial(run.own_threads, run.options.threads + 1, "windows")
            threads = run.shared.single("windows", start_threads)
            return iter(run.map(lambda b: b, blocks(), 1, executor=threads, background=True))
        return discard(windows(), skip)

    def _shuffled(self, run: Run, order: _Order, first: int, last: int) -> Iterator[Block]:
        blocks = self._between(run, order, first, last)
        if (seed := order.seed) is None or len(self.sizes) == self.partitions.rows:
            return blocks
        # A compressed file is one partition, and may be far longer than a window.
        pieces = max(1, (last - first) // self._window(run.streams))
        window = -(-(last - first) // pieces)
        return shuffled(run, Feed(blocks), window, lambda number: derive(seed, first, number))

    def _between(self, run: Run, order: _Order, first: int, last: int) -> Iterator[Block]:
        partitions, bounds = order.partitions, order.bounds
        if not self.splits:
            return run.settle(self.input.read_positions(run, partitions, first, last))
        low, high = int(bounds.searchsorted(first, "right")) - 1, int(bounds.searchsorted(last))
        whole = self.input.read_positions(run, partitions, *partitions.bounds[[low, high]].tolist())
        kept = (
            block.take(np.flatnonzero(self._kept(run, block.origins.stacked())))
            for block in run.settle(whole)
        )
        return Feed(run.settle(discard(kept, first - int(bounds[low])))).pieces(last - first)


def shares_of(plan: Node) -> list[StreamShare]:
    return [node for node in plan.walk() if isinstance(node, StreamShare)]
