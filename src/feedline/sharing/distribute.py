"""`distribute`: one rank's share of a source.

An epoch lays the source's partitions end to end, permuted if it is shuffled. A rank owns stretches
of that sequence, counted in rows, and shuffles each in windows by itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedline.data.block import Block, discard
from feedline.data.cursor import Cursor, Json, Point
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.errors import one_of
from feedline.ops.shuffle import Shuffle, shuffled
from feedline.plan.node import EpochCounter, Node, Unary, epoch_counter, setting
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, permutation
from feedline.sharing.streams import commutes_with_sharing
from feedline.sources.partitions import PartitionedSource, Partitions
from feedline.state.ranks import shares_in


class Assignment(NamedTuple):
    """Outputs [low, high) of shuffling positions [start, stop) in windows counted from `start`."""

    start: int
    stop: int
    low: int
    high: int


def _size(assignments: Iterable[Assignment]) -> int:
    return sum(one.high - one.low for one in assignments)


def _cut(
    assignments: Iterable[Assignment], first: int, last: int | None = None
) -> list[Assignment]:
    """The assignments that give outputs [first, last) of all of them together."""
    kept, before = [], 0
    for one in assignments:
        low = one.low + max(first - before, 0)
        high = one.high if last is None else min(one.high, one.low + last - before)
        before += one.high - one.low
        if low < high:
            kept.append(one._replace(low=low, high=high))
    return kept


def _whole(*stretches: tuple[int, int]) -> list[Assignment]:
    return [Assignment(start, stop, 0, stop - start) for start, stop in stretches if start < stop]


def _point(due: Iterable[Assignment], spare: Iterable[Assignment]) -> Point:
    return {"due": [one._asdict() for one in due], "spare": [one._asdict() for one in spare]}


@dataclass(frozen=True, eq=False)
class Distribute(Unary):
    """The restart point has the assignments still "due", and the "spare" ones that no rank got."""

    kind = "distribute"
    shares_among_ranks = keeps_elements = ignores_fields = slow_to_start = can_seek = True

    input: PartitionedSource
    rank: int = setting("rank")
    world_size: int = setting("world_size")
    remainder: str = setting("remainder")
    shuffle: Shuffle | None = None
    counter: EpochCounter = epoch_counter()

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return bool(self.shuffle and self.shuffle.each_epoch)

    def settings(self) -> dict[str, Json]:
        return {**super().settings(), "shuffle": self.shuffle and self.shuffle.settings()}

    def output_count(self, counts: Sequence[int]) -> int:
        first, last = self._bounds(self.input.partitions().rows, self.rank, self.world_size)
        return last - first

    def _bounds(self, rows: int, rank: int, world: int) -> tuple[int, int]:
        rows -= rows % world if self.remainder == "drop" else 0
        return rank * rows // world, (rank + 1) * rows // world

    def _progress(
        self, run: Run, point: Point, rank: int, world: int
    ) -> tuple[list[Assignment], list[Assignment]]:
        """What a rank had to do at a restart point, and what was left out."""
        if point:
            due, spare = (
                [Assignment(*(one[name] for name in Assignment._fields)) for one in point[field]]
                for field in ("due", "spare")
            )
            return due, spare
        rows = self.input.partitions().rows
        # The rows that are left out move on in each pass, and may wrap round the end.
        extra = rows % world if self.remainder == "drop" else 0
        start = (run.epoch_of(self.counter) + sum(run.path)) * extra % max(rows, 1)
        stop, wrapped = min(start + extra, rows), max(start + extra - rows, 0)
        kept = _cut(_whole((wrapped, start), (stop, rows)), *self._bounds(rows, rank, world))
        own = _whole(*((one.start + one.low, one.start + one.high) for one in kept))
        return own, _whole((0, wrapped), (start, stop))

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        due, spare = self._progress(run, cursor.point, self.rank, self.world_size)
        due, partitions = _cut(due, cursor.skip), self.input.partitions()
        seed = self.shuffle.seed_in(run) if self.shuffle else self.input.order_seed(run)
        if seed is not None:
            partitions = partitions.reordered(permutation(derive(seed, "lanes"), len(partitions)))
        point, emitted = _point(due, spare), 0
        window = self.shuffle.window if self.shuffle else 1
        for one in due:
            for block in read_assignment(run, self.input, partitions, one, window, seed or 0):
                yield block.at(emitted, **point)
                emitted += len(block)

    def rows_due(self, run: Run, cursor: Cursor, rank: int, world_size: int) -> int:
        return _size(self._progress(run, cursor.point, rank, world_size)[0])

    def take_over(self, run: Run, cursors: Sequence[Cursor]) -> Cursor:
        left: list[Assignment] = []
        for rank, cursor in enumerate(cursors):
            due, spare = self._progress(run, cursor.point, rank, len(cursors))
            left += _cut(due, cursor.skip)
        left += spare
        dealt = self._bounds(_size(left), self.world_size - 1, self.world_size)[1]
        own = _cut(left, *self._bounds(_size(left), self.rank, self.world_size))
        return Cursor(_point(own, _cut(left, dealt)))


def read_assignment(
    run: Run,
    source: PartitionedSource,
    partitions: Partitions,
    one: Assignment,
    window: int,
    seed: int,
) -> Iterator[Block]:
    """Reads only the windows that hold the assignment's outputs."""
    first = one.start + one.low // window * window
    last = min(one.stop, one.start + -(-one.high // window) * window)
    blocks: Iterator[Block] = run.settle(source.read_positions(run, partitions, first, last))
    if window > 1:
        blocks = shuffled(run, Feed(blocks), window, lambda n: derive(seed, first + n * window))
    return Feed(discard(blocks, one.low % window)).pieces(one.high - one.low)


def distribute(plan: Node, rank: int, world_size: int, remainder: str) -> Node:
    """The same plan on one rank's share of its source, which takes over the shuffling."""
    one_of("remainder", remainder, "drop", "keep")
    if rank >= world_size:
        raise ValueError(f"rank must be less than world_size, {world_size}, not {rank}")
    source, steps = peel(plan)
    blocker = next((s for s in steps if not (commutes_with_sharing(s) or s.shuffles)), None)
    if source.inputs or not isinstance(source, PartitionedSource):
        remedy = "call it on each input" if source.inputs else "its rows cannot be read apart"
        raise _refusal(source, remedy)
    if blocker:
        before = "the dataset is one rank's share already" if blocker.shares_among_ranks else None
        raise _refusal(blocker, before or f"call it before {blocker.kind}")
    if source.count_follows_data:
        raise ValueError(
            "distribute counts rows before reading them, which on_error='skip' would make untrue; "
            "use fl.Loader, or write a clean copy first with `feedline convert --skip-errors`"
        )
    share = Distribute(source, rank, world_size, remainder)
    if shuffles := [step for step in steps if isinstance(step, Shuffle)]:
        share = _shuffling(share, max(shuffles, key=lambda shuffle: shuffle.window))
    result = chain(share, (step for step in steps if not step.shuffles))
    if not result.endless:
        for step in peel(result)[1]:
            check_equal_steps(step)
    return result


def _refusal(step: Node, remedy: str) -> ValueError:
    return ValueError(
        f"distribute cannot follow {step.kind}: {remedy}; fl.Loader shares any pipeline among ranks"
    )


def _shuffling(share: Distribute, shuffle: Shuffle) -> Distribute:
    return replace(share, shuffle=shuffle, counter=shuffle.counter)


def push_down(shuffle: Shuffle) -> Node:
    """Moves a shuffle into a `distribute` before it, which keeps the state elastic."""
    if not shuffle.has("shares_among_ranks"):
        return shuffle
    base, steps = peel(shuffle.input, commutes_with_sharing)
    if isinstance(base, Distribute) and not base.shuffle:
        return chain(_shuffling(base, shuffle), steps)
    return shuffle


def check_equal_steps(node: Node) -> None:
    """Refuses a step that could leave one rank with fewer batches than the others."""
    if not (node.count_follows_data and node.has("shares_among_ranks")) or node.endless:
        return
    if node.inputs[1:] or all(share.remainder == "keep" for share in shares_in(node)):
        return
    raise ValueError(
        f"with {node.kind}, ranks could get different numbers of batches, and the others would "
        "hang; use fl.Loader in place of distribute, or put repeat() before it and stop after a "
        "fixed number of steps; for evaluation, pass remainder='keep'"
    )
