"""A rank's batches: the rows in its slots of each global batch, from the streams that fill them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block, Trail, discard, join, trail
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.engine.gather import take_turns
from feedline.engine.run import Run
from feedline.engine.schema import sample
from feedline.ops.batch import Batch
from feedline.ops.ignore_errors import IgnoreErrors
from feedline.plan.node import Node, Unary
from feedline.plan.rewrite import peel
from feedline.sharing.deal import Deal, even_cut


@dataclass
class Progress:
    """The steps read so far. A rank may have no row in the last, so its rows cannot tell."""

    steps: int = 0


class _Steps(NamedTuple):
    """Each of a rank's streams' rows for some whole steps."""

    parts: list[list[Block]]
    count: int  # type: ignore[assignment]
    step: int
    trails: dict[int, Trail]  # by stream: its cursor after some of those rows


@dataclass(frozen=True, eq=False)
class RankRows(Unary):
    """The rows in a rank's slots, step after step.

    Only `RankBatches` opens it, with its own restart point and a `Progress` to fill in.

    A block's cursor has its first "step", the "trails" of its streams, and "is_last" if that step
    is the short one at the end.
    """

    kind = "rank_rows"

    batch_size_in_all: int
    streams: int
    rank: int
    world_size: int
    keep_remainder: bool
    # The rows that batches of another size have taken, and some streams' cursors after those.
    taken: int = 0
    starts: Mapping[str, Cursor] = field(default_factory=dict)

    @property
    def slots(self) -> range:
        size = self.batch_size_in_all // self.world_size
        return range(self.rank * size, (self.rank + 1) * size)

    @property
    def share(self) -> int:
        """The slots of one stream."""
        return self.batch_size_in_all // self.streams

    @property
    def own_streams(self) -> range:
        return range(self.slots.start // self.share, -(-self.slots.stop // self.share))

    @property
    def seeks_by_arithmetic(self) -> bool:
        """Whether each stream's position follows from the step, without replaying."""
        return self.streams > 1 and _is_arithmetic(self.input)

    def steps_for(self, rows: int) -> int:
        if rows < 0:  # The count is unknown or infinite.
            return rows
        return batches_in(rows - self.taken, self.batch_size_in_all, self.keep_remainder)

    def output_count(self, counts: Sequence[int]) -> int:
        """The count of all ranks together."""
        return counts[0]

    def _open_stream(self, run: Run, stream: int, step: int, known: Mapping[str, Any]) -> Feed:
        own = self.own_streams
        run = replace(run.beside(len(own)), stream=stream, streams=self.streams, local_streams=own)
        saved, arithmetic = known.get(str(stream)), self.seeks_by_arithmetic
        if not saved and str(stream) in self.starts:
            saved = {"step": 0, "cursor": self.starts[str(stream)]}
        if saved and (saved["step"] == step or (saved["step"] < step and not arithmetic)):
            cursor = saved["cursor"].advanced((step - saved["step"]) * self.share)
        elif self.streams == 1 or arithmetic:
            cursor = START.advanced(self.taken + step * self.batch_size_in_all)
        else:
            passed = self.taken // self.streams + step * self.share
            return Feed(discard(run.open(self.input), passed))
        return Feed(run.open(self.input, cursor))

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        return iter(run.map(self._own_rows, self._steps(run, point), ahead=2, ramp=True))

    def _steps(self, run: Run, point: Point) -> Iterator[_Steps]:
        step, progress, share = point["step"], point["progress"], self.share
        feeds = [self._open_stream(run, s, step, point["streams"]) for s in self.own_streams]
        # With several streams, the total tells a rank whether the others have a full last batch.
        total = self.input.cardinality() if self.streams > 1 else -1
        while total < 0 or step < self.steps_for(total):
            # The first steps take no stream past its first block, which would start it reading on.
            ready = [feed.ready() for feed in feeds]
            at_hand = (min(ready) if step == point["step"] else max(ready)) // share
            row_bytes = max(feed.row_bytes for feed in feeds)
            fitting = 2 * run.options.rows_per_block(row_bytes) // (len(feeds) * share)
            count = max(1, min(at_hand, fitting) if len(feeds) > 1 else at_hand)
            if total >= 0:
                count = max(1, min(count, (total - self.taken) // self.batch_size_in_all - step))
            first, parts = step, [_rows(feed, count * share) for feed in feeds]
            trails = {stream: trail(part) for stream, part in zip(self.own_streams, parts) if part}
            lengths = [sum(map(len, part)) for part in parts]
            if whole := min(lengths) // share:
                progress.steps = step = step + whole
                yield _Steps(parts, whole, first, trails)
            if whole < count:
                if error := next((feed.error for feed in feeds if feed.error), None):
                    raise error
                assert not (whole and self.keep_remainder and self.streams == 1)
                if self.keep_remainder and (total >= 0 or (self.streams == 1 and lengths[0])):
                    progress.steps = step + 1
                    yield _Steps(parts, 0, first, trails)
                return

    def _own_rows(self, steps: _Steps) -> Block:
        slots, share = self.slots, self.share
        first = slots.start - self.own_streams.start * share  # among the slots of its streams
        if not steps.count:
            rest = self._own_remainder(steps.parts)
            return rest.at(step=steps.step, trails=steps.trails, is_last=True)
        rows, width = take_turns(steps.parts, share, steps.count), len(steps.parts) * share
        if len(slots) < width:
            own = np.arange(steps.count)[:, None] * width + first + np.arange(len(slots))
            rows = rows.take(own.ravel())
        return rows.at(step=steps.step, trails=steps.trails)

    def _own_remainder(self, parts: list[list[Block]]) -> Block:
        """This rank's rows of the short last batch. A single stream's rows are cut evenly."""
        own = []
        for stream, part in zip(self.own_streams, parts):
            start, stop = (
                max(n - stream * self.share, 0) for n in (self.slots[0], self.slots.stop)
            )
            rows = join(part) if part else _NOTHING
            if self.streams == 1:
                start, stop = even_cut(len(rows), self.rank, self.world_size)
            if start < min(stop, len(rows)):
                own.append(rows.slice(start, stop))
        return join(own or [_NOTHING])


def batches_in(rows: int, size: int, keep_remainder: bool) -> int:
    full, rest = divmod(max(rows, 0), size)
    return full + 1 if rest and keep_remainder else full


def _rows(feed: Feed, count: int) -> list[Block]:
    """The next rows, up to an end or an error, which stays in the feed."""
    rows: list[Block] = []
    while count and feed.ready():
        rows += feed.pieces(min(count, feed.at_hand))
        count -= len(rows[-1])
    return rows


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node, Deal):
        return node.can_seek and not node.drifts
    if not node.inputs:
        return node.can_seek
    keeps_count = node.can_seek and (node.one_to_one or node.keeps_elements) and not node.shuffles
    return keeps_count and all(map(_is_arithmetic, node.inputs))


_NOTHING = Block((), Numbers(np.zeros(0, np.int64)))


@dataclass(frozen=True, eq=False)
class RankBatches(Unary):
    """Collates a rank's rows step by step.

    The restart point is a "step", and under "streams" a "step" and "cursor" for some of them. The
    step alone decides the position. A stream's cursor only saves replaying it up to there.
    After a short last batch, the point also says that all streams are "spent".

    The steps between `RankRows` and this run on this rank's rows alone. If they drop rows that
    failed, that step's batch is shorter, and the other rows' cursors tell which step they are in.
    """

    kind = "rank_batches"
    makes_batches = groups_rows = True

    batch: Batch  # the step that this stands for

    @cached_property
    def _parts(self) -> tuple[RankRows, list[Node]]:
        rows, steps = peel(self.input, lambda step: not isinstance(step, RankRows))
        assert isinstance(rows, RankRows)
        return rows, steps

    @property
    def rows(self) -> RankRows:
        return self._parts[0]

    def output_count(self, counts: Sequence[int]) -> int:
        return self.rows.steps_for(self.rows.input.cardinality())

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return Cursor({**cursor.point, "step": cursor.point.get("step", 0) + cursor.skip})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        point = {"step": 0, "streams": {}, **point}
        step, size, progress = point["step"], len(self.rows.slots), Progress()
        cursor = Cursor({**point, "progress": progress})
        dropping = [node for node in self._parts[1][::-1] if isinstance(node, IgnoreErrors)]
        for node in dropping:
            cursor = node.cursor_at(cursor)
        held: list[tuple[int, Block]] = []  # each with the position of its first row
        points: list[Point] = []  # of those blocks

        def batches(stop: int, like: Block | None) -> Block:
            """Makes the batches of the steps before `stop` from the rows that are held."""
            nonlocal held, step
            bounds = np.arange(step, stop + 1) * size
            offsets = sum(
                (np.clip(bounds - at, 0, len(b)) for at, b in held), np.zeros_like(bounds)
            )
            rows = join(
                [b.slice(0, bounds[-1] - at) for at, b in held if at < bounds[-1]]
                or [no_rows(run, self.batch.input, like)]
            )
            held = [
                (max(at, bounds[-1]), b.slice(max(bounds[-1] - at, 0)))
                for at, b in held
                if at + len(b) > bounds[-1]
            ]
            while len(points) > 1 and points[1]["step"] <= step:
                points.pop(0)
            after, step = partial(self._point_at, points.copy(), step), stop
            return self.batch.assemble(run, rows, offsets).traced(after)

        block = None
        for block in run.open(self.input, cursor):
            at = block.cursor
            for node in dropping:
                (at,) = node.input_cursors(at)
            if not points or at.point["step"] != points[-1]["step"]:
                points.append(at.point)
            position = at.point["step"] * size + at.skip
            held.append((position, block))
            if (complete := (position + len(block)) // size) > step:
                yield batches(complete, block)
        if progress.steps > step:
            yield batches(progress.steps, block)

    def _point_at(self, points: list[Point], first: int, steps: int) -> Point:
        step = first + steps
        latest = next((point for point in reversed(points) if point["step"] <= step), None)
        if latest is None:
            return {"step": step, "streams": {}}
        trails, rows = latest["trails"], (step - latest["step"]) * self.rows.share
        streams = {str(n): {"step": step, "cursor": after(rows)} for n, after in trails.items()}
        spent = {"spent": True} if rows and latest.get("is_last") else {}
        return {"step": step, "streams": streams, **spent}

    def take_streams(self, cursor: Cursor) -> dict[int, tuple[int, Cursor]]:
        """Takes the streams' steps and cursors out of a cursor that nobody else holds."""
        known = cursor.point.pop("streams", {})  # type: ignore[attr-defined]
        return {int(stream): (saved["step"], saved["cursor"]) for stream, saved in known.items()}

    def put_streams(self, cursor: Cursor, known: Mapping[int, tuple[int, Cursor]]) -> None:
        if cursor.point:
            streams = {str(n): {"step": step, "cursor": own} for n, (step, own) in known.items()}
            cursor.point["streams"] = streams  # type: ignore[index]


def no_rows(run: Run, rows: Node, like: Block | None = None) -> Block:
    """No rows, in columns of the types that a plan gives."""
    like = like or sample(rows, 1, run.options)
    if like is None:
        raise ValueError("every row failed, so a batch has no fields; see loader.skipped.errors")
    empty = like.slice(0, 0)
    return Block(empty.data, empty.origins, keys=np.zeros(0, np.uint64) if run.keyed else None)
