"""Operators that go by an element's position in the stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Cursor, Point
from feedline.engine.cuts import Cut
from feedline.engine.run import Run
from feedline.plan.node import INFINITE, UNKNOWN, Node, Unary, scaled, setting, tuning
from feedline.plan.rewrite import peel

_MOST_EMPTY_PASSES = 1000  # After so many in a row, an endless `repeat` ends.


@dataclass(frozen=True, eq=False)
class Positional(Unary):
    """The restart point is the "position" of the next input element, and the "input" cursor."""

    keeps_order = can_seek = ignores_values = True

    def cut(self, block: Block, position: int) -> Block:
        """The output for a block whose first element is at `position`."""
        raise NotImplementedError

    def done(self, position: int) -> bool:
        return False

    def input_for(self, position: int, outputs: int) -> int:
        """How many input elements from `position` on give so many outputs."""
        return outputs

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        position, source = cursor.point.get("position", 0), cursor.point.get("input", START)
        return Cursor(self._after(position, source, cursor.skip))

    def _after(self, position: int, source: Cursor, outputs: int) -> Point:
        passed = self.input_for(position, outputs) if outputs else 0
        return {"position": position + passed, "input": source.advanced(passed)}

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        position = point.get("position", 0)
        if self.done(position):
            return
        for block in run.open(self.input, point.get("input", START)):
            yield self.cut(block, position).traced(partial(self._after, position, block.cursor))
            position += len(block)
            if self.done(position):
                return


@dataclass(frozen=True, eq=False)
class Take(Positional):
    kind = "take"
    keeps_elements = ignores_fields = stops_early = True

    count: int = setting("count")
    kept: Cut | None = tuning(None)

    def done(self, position: int) -> bool:
        return position >= self.count

    def cut(self, block: Block, position: int) -> Block:
        return block.slice(0, self.count - position)

    def output_count(self, counts: Sequence[int]) -> int:
        count = counts[0]
        return self.count if count == INFINITE else scaled(count, lambda n: min(n, self.count))


@dataclass(frozen=True, eq=False)
class Skip(Positional):
    kind = "skip"
    keeps_elements = ignores_fields = True

    count: int = setting("count")
    kept: Cut | None = tuning(None)

    def input_for(self, position: int, outputs: int) -> int:
        return max(self.count - position, 0) + outputs

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        # A user's function is still called for the skipped rows, since it may notice. A user's
        # source is made to be read from anywhere.
        seeks = not any(
            node.calls_user_code and (node.inputs or not node.can_seek) for node in self.walk()
        )
        return super().read(run, self._past_skipped(point) if seeks else point)

    def _past_skipped(self, point: Point) -> Point:
        position, source = point.get("position", 0), point.get("input", START)
        passed = self.input_for(position, 0)
        return {"position": position + passed, "input": source.advanced(passed)}

    def cut(self, block: Block, position: int) -> Block:
        return block.slice(min(max(self.count - position, 0), len(block)))

    def output_count(self, counts: Sequence[int]) -> int:
        return scaled(counts[0], lambda n: max(n - self.count, 0))


@dataclass(frozen=True, eq=False)
class Shard(Positional):
    kind = "shard"
    keeps_elements = ignores_fields = True

    shards: int = setting("num_shards")
    index: int = setting("index")
    kept: Cut | None = tuning(None)

    def input_for(self, position: int, outputs: int) -> int:
        return outputs * self.shards

    def cut(self, block: Block, position: int) -> Block:
        return block.take(np.arange((self.index - position) % self.shards, len(block), self.shards))

    def output_count(self, counts: Sequence[int]) -> int:
        return scaled(counts[0], lambda n: len(range(self.index, n, self.shards)))


@dataclass(frozen=True, eq=False)
class Enumerate(Positional):
    kind = "enumerate"

    start: int = setting("start")

    def cut(self, block: Block, position: int) -> Block:
        numbers = np.arange(len(block), dtype=np.int64) + (self.start + position)
        return block.with_data((Numbers(numbers), block.data))

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]


@dataclass(frozen=True, eq=False)
class Repeat(Unary):
    """The restart point is the "passes" completed, and the "input" cursor."""

    kind = "repeat"
    repeats = keeps_elements = keeps_order = ignores_fields = ignores_values = True
    divisible = can_seek = True

    count: int | None = setting("count")
    first: int = tuning(0)  # A loader that goes on under other settings deals earlier passes apart.

    def never_ends(self, endless: Sequence[bool]) -> bool:
        return self.input.cardinality() != 0 if self.count is None else endless[0]

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        if cursor.point or (length := self.input.cardinality(look_up=True)) in (0, UNKNOWN):
            return cursor
        passes, skip = (0, cursor.skip) if length == INFINITE else divmod(cursor.skip, length)
        return Cursor({"passes": self.first + passes, "input": START.advanced(skip)})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        passes, cursor = point.get("passes", self.first), point.get("input", START)
        empty = 0  # passes in a row
        while self.count is None or passes < self.count:
            if cursor == START:
                empty += 1
            for block in run.in_pass(passes).open(self.input, cursor):
                empty = 0
                yield block.passed_on(passes=passes)
            # As in tf.data, an empty input ends. A later pass, or one stream's share of the first,
            # may be empty just by chance.
            patience = _MOST_EMPTY_PASSES * run.streams if passes or run.streams > 1 else 1
            if self.count is None and empty >= patience:
                return
            passes, cursor = passes + 1, START

    def passes_at(self, cursor: Cursor) -> int:
        return int(cursor.point.get("passes", self.first))

    def take_over(self, run: Run, cursors: Sequence[Cursor]) -> Cursor:
        share: Any = peel(self.input, lambda step: step.one_to_one)[0]
        places = []
        for rank, (point, skip) in enumerate(cursors):
            passes, inner = point.get("passes", 0), point.get("input", START).advanced(skip)
            # A batch that straddles two passes leaves a cursor past the first's end.
            while share.shares_among_ranks:
                due = share.rows_due(run.in_pass(passes), inner, rank, len(cursors))
                if not 0 < due < inner.skip:
                    break
                passes, inner = passes + 1, START.advanced(inner.skip - due)
            places.append((passes, inner))
        if len({passes for passes, _ in places}) > 1:
            raise ValueError("the ranks saved their states in different passes of repeat()")
        inner = self.input.take_over(run.in_pass(passes), [inner for _, inner in places])
        return Cursor({"passes": passes, "input": inner})

    def output_count(self, counts: Sequence[int]) -> int:
        count, times = counts[0], self.count
        if count == 0 or times == 0:
            return 0
        if times is None:
            return UNKNOWN if count == UNKNOWN else INFINITE
        return scaled(count, lambda n: n * (times - self.first))


def passes_before(node: Node, cursor: Cursor | None) -> int:
    """The passes that the last `repeat` up to a node has completed at that node's cursor."""
    while cursor and node.inputs:
        if hasattr(node, "passes_at"):  # A loader may put another node in a `repeat`'s place.
            return int(node.passes_at(cursor))
        live = (pair for pair in zip(node.inputs, node.input_cursors(cursor)) if pair[1])
        node, cursor = next(live, (node, None))
    return 0
