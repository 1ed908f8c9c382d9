"""A rank's rows: those in its slots of each global batch, taken from the streams that fill them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block, discard, join
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Point
from feedline.data.feed import Feed
from feedline.engine.gather import Interleaved, Rotation
from feedline.engine.run import Run
from feedline.plan.node import Unary


@dataclass
class Progress:
    """The steps read so far. A rank may have no row in the last, so its rows cannot tell."""

    steps: int = 0


class _Steps(NamedTuple):
    """Each of a rank's streams' rows for some whole steps."""

    parts: list[list[Block]]
    count: int  # type: ignore[assignment]
    point: Point


@dataclass(frozen=True, eq=False)
class RankRows(Unary):
    """The restart point is a "step", and under "streams" a "step" and "cursor" for some of them.

    The step alone decides the position. A stream's cursor only saves replaying it up to there.
    """

    kind = "rank_rows"

    batch_size_in_all: int
    streams: int
    rank: int
    world_size: int
    keep_remainder: bool

    @property
    def slots(self) -> range:
        size = self.batch_size_in_all // self.world_size
        return range(self.rank * size, (self.rank + 1) * size)

    @property
    def _share(self) -> int:
        """The slots of one stream."""
        return self.batch_size_in_all // self.streams

    @property
    def own_streams(self) -> range:
        return range(self.slots.start // self._share, -(-self.slots.stop // self._share))

    @property
    def seeks_by_arithmetic(self) -> bool:
        """Whether each stream's position follows from the step, through `StreamShare.seek`."""
        return self.streams > 1 and all(
            node.can_seek and (node.one_to_one or node.keeps_elements) and not node.shuffles
            for node in self.input.walk()
            if node.inputs
        )

    def steps_for(self, rows: int) -> int:
        size = self.batch_size_in_all
        return rows if rows < 0 else (rows + (size - 1) * self.keep_remainder) // size

    def output_count(self, counts: Sequence[int]) -> int:
        """That of all ranks together."""
        return counts[0]

    def _open_stream(self, run: Run, stream: int, step: int, known: Mapping[str, Any]) -> Feed:
        run = replace(run.beside(len(self.own_streams)), stream=stream, streams=self.streams)
        saved = known.get(str(stream))
        if saved and saved["step"] <= step:
            cursor = saved["cursor"].advanced((step - saved["step"]) * self._share)
        elif self.streams == 1 or self.seeks_by_arithmetic:
            cursor = START.advanced(step * self.batch_size_in_all)
        else:
            return Feed(discard(run.open(self.input), step * self._share))
        return Feed(run.open(self.input, cursor))

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        return iter(run.map(self._own_rows, self._steps(run, point), ahead=2, ramp=True))

    def _steps(self, run: Run, point: Point) -> Iterator[_Steps]:
        step, progress, share = point["step"], point["progress"], self._share
        feeds = [self._open_stream(run, s, step, point["streams"]) for s in self.own_streams]
        # With several streams, the total tells a rank whether the others have a full last batch.
        total = self.input.cardinality() if self.streams > 1 else -1
        remembered = () if self.seeks_by_arithmetic else self.own_streams
        while total < 0 or step < self.steps_for(total):
            # The first steps take no stream past its first block, which would start it reading on.
            ready = [feed.ready() for feed in feeds]
            at_hand = (min(ready) if step == point["step"] else max(ready)) // share
            row_bytes = max(feed.row_bytes for feed in feeds)
            fitting = 2 * run.options.rows_per_block(row_bytes) // (len(feeds) * share)
            count = max(1, min(at_hand, fitting) if len(feeds) > 1 else at_hand)
            if total >= 0:
                count = max(1, min(count, total // self.batch_size_in_all - step))
            cursors = {
                str(stream): {"step": step, "cursor": feed.cursor}
                for stream, feed in zip(remembered, feeds)
                if feed.at_hand
            }
            here, parts = (
                {"step": step, "streams": cursors},
                [_rows(f, count * share) for f in feeds],
            )
            lengths = [sum(map(len, part)) for part in parts]
            if whole := min(lengths) // share:
                progress.steps = step = step + whole
                yield _Steps(parts, whole, here)
            if whole < count:
                if error := next((feed.error for feed in feeds if feed.error), None):
                    raise error
                assert not (whole and self.keep_remainder and self.streams == 1)
                if self.keep_remainder and (total >= 0 or (self.streams == 1 and lengths[0])):
                    progress.steps = step + 1
                    yield _Steps(parts, 0, here)
                return

    def _own_rows(self, steps: _Steps) -> Block:
        slots, share = self.slots, self._share
        first = slots.start - self.own_streams.start * share  # among the slots of its streams
        if not steps.count:
            return self._own_remainder(steps.parts).at(**steps.point)
        parts = [join(part).slice(0, steps.count * share) for part in steps.parts]
        rows, width = parts[0], len(parts) * share
        if len(parts) > 1:
            rotation = Rotation(len(parts), len(rows), share, 0, steps.count * width)
            rows = Interleaved(parts, rotation).moved()
        if len(slots) < width:
            own = np.arange(steps.count)[:, None] * width + first + np.arange(len(slots))
            rows = rows.take(own.ravel())
        return rows.at(**steps.point)

    def _own_remainder(self, parts: list[list[Block]]) -> Block:
        """Of the short last batch. Many streams are about equally short; one is cut evenly."""
        own = []
        for stream, part in zip(self.own_streams, parts):
            start, stop = (
                max(n - stream * self._share, 0) for n in (self.slots[0], self.slots.stop)
            )
            rows = join(part) if part else _NOTHING
            if self.streams == 1:
                start, stop = even_cut(len(rows), self.rank, self.world_size)
            own += [rows.slice(start, stop)] if start < min(stop, len(rows)) else []
        return join(own or [_NOTHING])


def _rows(feed: Feed, count: int) -> list[Block]:
    """The next rows, up to an end or an error, which stays in the feed."""
    rows: list[Block] = []
    while count and feed.ready():
        rows += feed.pieces(min(count, feed.at_hand))
        count -= len(rows[-1])
    return rows


def even_cut(rows: Any, rank: int, world_size: int) -> tuple[Any, Any]:
    """A rank's part of so many rows, or of each of an array of counts. Early ranks get more."""
    return -(-rows * rank // world_size), -(-rows * (rank + 1) // world_size)


_NOTHING = Block((), Numbers(np.zeros(0, np.int64)))
