"""Batching by sequence length: in buckets, or within a token budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, cast

import numpy as np

from feedline.data.block import Block, Trail, join, trail
from feedline.data.columns import Array, Column, Index, Numbers, offsets_of
from feedline.data.cursor import START, Cursor, Inputs, Point, WindowPoint
from feedline.data.feed import Backlog, Feed
from feedline.data.lists import Lists, as_lists, describe_type
from feedline.data.structure import Nest, leaves, map_named
from feedline.engine.run import Run
from feedline.errors import no_field
from feedline.ops import collate
from feedline.ops.axes import Axes, first_misfit, shapes_of
from feedline.ops.call import Call
from feedline.ops.dispatch import call_on
from feedline.plan.node import Unary, argument, setting, tuning

Length: TypeAlias = Callable[..., Any] | str | int | None


def measured(
    run: Run, blocks: Iterator[Block], length: Length, axes: Axes | None = None
) -> Iterator[tuple[Block, Array]]:
    """Blocks with each element's length: a function's result, a field's number, or the length of
    a field or of the longest field."""
    if callable(length):
        pairs = call_on(run, Call(length), blocks)
    else:
        pairs = ((block, _length_of(block.data, length, axes)) for block in blocks)
    for block, found in pairs:
        if not isinstance(found, Numbers) or found.rank or found.dtype.kind not in "iuf":
            given = describe_type(found) if isinstance(found, Column) else "several values"
            raise TypeError(f"a length must be one number or a sequence, not {given}")
        lengths = found.values.astype(np.float64 if found.dtype.kind == "f" else np.int64)
        good = (lengths >= 0) & (True if found.valid is None else found.valid)
        if not good.all():
            row = int(good.argmin())
            if row:
                yield block.slice(0, row), lengths[:row]
            raise run.origins.error("the length is missing or negative; filter it out", block, row)
        yield block, lengths


def _sequences(data: Nest, field: Any) -> dict[str, Column]:
    """The columns that are measured, by name: those that vary, if any do."""
    wanted, columns = list(map(id, leaves(data if field is None else data[field]))), {}

    def note(name: str, column: Column) -> None:
        if column.rank and id(column) in wanted:
            columns[name] = column

    map_named(note, data)
    return {name: c for name, c in columns.items() if isinstance(c, Lists)} or columns


def _measured_axis(name: str, column: Column, axes: Axes | None) -> int:
    varying = axes.of(name, [None] * column.rank) if axes and isinstance(column, Lists) else (0,)
    return varying[0]


def _length_of(data: Nest, field: Any, axes: Axes | None) -> Column:
    if field is not None and isinstance(data, dict) and field not in data:
        raise no_field(field, data)
    if field is not None and isinstance(data[field], Numbers) and not data[field].rank:
        return cast(Column, data[field])
    lengths = []
    for name, column in _sequences(data, field).items():
        axis = _measured_axis(name, column, axes)
        lengths.append(shapes_of(column)[0][:, axis] if axis else as_lists(column).lengths)
    if not lengths:
        raise TypeError("the elements hold no sequence to measure; split the text first")
    return Numbers(np.max(lengths, axis=0))


class ByLength(Unary):
    """A batching whose batches follow from the elements' lengths alone."""

    count_follows_data = groups_rows = makes_batches = pads_to_longest = divisible = True

    length: Length
    padded: collate.Padded | None
    axes: Axes | None

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return callable(self.length)

    @property
    def measured(self) -> Callable[[Run, Iterator[Block]], Iterator[tuple[Block, Array]]]:
        return partial(measured, length=self.length, axes=self.axes)

    def assemble(self, run: Run, rows: Block, offsets: Index) -> Block:
        return (self.padded or collate.ragged)(run, rows, offsets)


@dataclass(frozen=True, eq=False)
class BucketBySequenceLength(ByLength):
    """The restart point has the "input" cursor of the oldest waiting row, and "bucket_starts".

    Those count from that cursor. A bucket's rows before its start have been emitted.
    """

    kind = "bucket_by_sequence_length"

    length: Length = setting("length", code=True)
    boundaries: tuple[int, ...] = setting("boundaries")
    batch_sizes: tuple[int, ...] = setting("batch_sizes")
    pad_to_boundary: bool = setting("pad_to_boundary")
    drop_remainder: bool = setting("drop_remainder")
    padded: collate.Padded | None = argument()
    axes: Axes | None = tuning(None)

    @property
    def pads(self) -> bool:  # type: ignore[override]
        return self.padded is not None

    def with_masks(self) -> Self:
        return replace(self, padded=self.padded and replace(self.padded, mask=True))

    def __post_init__(self) -> None:
        if (np.diff(self.boundaries) <= 0).any():
            raise ValueError(f"bucket_boundaries must rise, but they are {list(self.boundaries)}")
        if len(self.batch_sizes) != len(self.boundaries) + 1:
            raise ValueError("bucket_batch_sizes needs one more entry than bucket_boundaries")

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        resumed = np.array(point.get("bucket_starts", [0] * len(self.batch_sizes)))
        here = {"input": point.get("input", START), "bucket_starts": resumed.tolist()}
        marks: list[tuple[Cursor, int]] = []  # of the input, from the oldest waiting row on
        waiting: list[Block] = []
        buckets = positions = np.zeros(0, np.int64)
        oldest = end = 0
        for block, lengths in self.measured(run, run.open(self.input, here["input"])):
            marks.append((block.cursor, len(block)))
            bucket = np.searchsorted(self.boundaries, lengths, "right")
            overlong = np.flatnonzero((bucket == len(self.boundaries)) & self.pad_to_boundary)
            position = np.arange(end, end + (overlong[0] if len(overlong) else len(block)))
            fresh = np.flatnonzero(position >= resumed[bucket[: len(position)]])
            rows = join([*waiting, block.take(fresh)])
            buckets = np.append(buckets, bucket[fresh])
            positions = np.append(positions, end + fresh)
            end += len(block)

            full, left = self._deal(buckets)
            if full:
                places = positions - oldest
                point = _window_point(here, Trail(marks), [places[m] for m in full], places[left])
                yield self._batches(run, rows, buckets, full).at_cursor(Cursor(point))
            if len(overlong):
                reason = f"length {lengths[overlong[0]]} is past the last of bucket_boundaries"
                raise run.origins.error(reason, block, int(overlong[0]))
            waiting, buckets, positions = [rows.take(left)], buckets[left], positions[left]

            starts = np.maximum(resumed, end)
            np.minimum.at(starts, buckets, positions)
            passed = min(int(starts.min()), end) - oldest
            marks, oldest = Trail(marks).since(passed).marks, oldest + passed
            here = {"input": marks[0][0], "bucket_starts": (starts - oldest).tolist()}

        if len(buckets) and not self.drop_remainder:
            rest = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]
            point = _window_point(here, Trail(marks), [positions[m] - oldest for m in rest])
            yield self._batches(run, waiting[0], buckets, rest).at_cursor(Cursor(point))

    def _deal(self, buckets: Index) -> tuple[list[Index], Index]:
        """The full batches in the order that they fill, and the rows left waiting."""
        full: list[Index] = []
        left = []
        for bucket, size in enumerate(self.batch_sizes):
            members = np.flatnonzero(buckets == bucket)
            used = len(members) - len(members) % size
            full.extend(members[:used].reshape(-1, size))
            left.append(members[used:])
        return sorted(full, key=lambda members: members[-1]), np.sort(np.concatenate(left))

    def _batches(self, run: Run, rows: Block, buckets: Index, members: list[Index]) -> Block:
        chosen, offsets = rows.take(np.concatenate(members)), offsets_of(list(map(len, members)))
        if not (self.padded and self.pad_to_boundary):
            return self.assemble(run, chosen, offsets)
        longest = np.array(self.boundaries)[buckets[[batch[0] for batch in members]]] - 1
        return self.padded(run, chosen, offsets, longest)


@dataclass(frozen=True, eq=False)
class BatchByTokens(ByLength):
    """The restart point is the "input" cursor at the first row of a batch, or of a window."""

    kind = "batch_by_tokens"
    pads = True

    max_tokens: float = setting("max_tokens")
    length: Length = setting("length", code=True)
    padded: collate.Padded = argument()
    drop_remainder: bool = argument(False)
    window: int | None = setting("window", None)
    axes: Axes | None = tuning(None)

    def with_masks(self) -> Self:
        return replace(self, padded=replace(self.padded, mask=True))

    def assemble(self, run: Run, rows: Block, offsets: Index) -> Block:
        batches = self.padded(run, rows, offsets)
        if callable(self.length):
            return batches
        for name, column in _sequences(rows.data, self.length).items():
            counted = (_measured_axis(name, column, self.axes),)
            if misfit := first_misfit(column, offsets, [None] * column.rank, counted):
                reason = (
                    f"{name} varies along the axes {misfit[1]}, and the budget counts only axis "
                    f"{counted[0]}; pass length= a function that gives a row's cost"
                )
                if (before := int(offsets.searchsorted(misfit[0], "right")) - 1) < len(batches):
                    batches = batches.failing_at(before, run.origins.error(reason, rows, misfit[0]))
        return batches

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        blocks = run.open(self.input, point.get("input", START))
        return self._sorted(run, blocks, self.window) if self.window else self._in_turn(run, blocks)

    def _in_turn(self, run: Run, blocks: Iterator[Block]) -> Iterator[Block]:
        backlog, lengths = Backlog(), np.zeros(0, np.int64)
        for block, more in self.measured(run, blocks):
            backlog.add(block)
            lengths, cuts = np.append(lengths, _at_least_one(more)), [0]
            while (size := self._fitting(lengths[cuts[-1] :])) and cuts[-1] + size < len(lengths):
                cuts.append(cuts[-1] + size)
            rows = backlog.rows()
            if cuts[-1]:
                yield self._consecutive(run, rows, backlog.trail(), cuts)
            if not size:
                raise self._too_long(run, rows, lengths, cuts[-1])
            backlog.drop(cuts[-1])
            lengths = lengths[cuts[-1] :]
        if len(backlog) and not self.drop_remainder:
            yield self._consecutive(run, backlog.rows(), backlog.trail(), [0, len(backlog)])

    def _consecutive(self, run: Run, rows: Block, source: Trail, cuts: list[int]) -> Block:
        batches = self.assemble(run, rows.slice(0, cuts[-1]), np.array(cuts))
        return batches.traced(lambda count: {"input": source(cuts[count])})

    def _fitting(self, lengths: Array) -> int:
        longest = np.maximum.accumulate(lengths[: int(self.max_tokens // lengths[0])])
        return int(
            (longest * np.arange(1, len(longest) + 1)).searchsorted(self.max_tokens, "right")
        )

    def _too_long(self, run: Run, rows: Block, lengths: Array, row: int) -> Exception:
        reason = f"length {lengths[row]} is over max_tokens={self.max_tokens}"
        return run.origins.error(f"{reason}; cut it in a map first, or filter it out", rows, row)

    def _sorted(self, run: Run, blocks: Iterator[Block], window: int) -> Iterator[Block]:
        pairs = self.measured(run, blocks)
        feed = Feed(block.with_data((block.data, Numbers(found))) for block, found in pairs)
        while pieces := list(feed.pieces(window)):
            rows = join(pieces)
            rows, lengths = rows.with_data(rows.data[0]), _at_least_one(rows.data[1].values)
            if (over := lengths > self.max_tokens).any():
                raise self._too_long(run, rows, lengths, int(over.argmax()))
            batches, done = self._cut(lengths), 0
            if self.drop_remainder and len(rows) < window and len(batches) == 1:
                return
            point = _window_point({"input": rows.cursor}, trail(pieces), batches)
            most, pieces = run.rows_per_block(rows), []  # Only the joined copy stays.
            while done < len(batches):
                offsets = offsets_of(list(map(len, batches[done:])))
                count = max(1, int(offsets.searchsorted(most, "right")) - 1)
                chosen = rows.take(np.concatenate(batches[done : done + count]))
                block = self.assemble(run, chosen, offsets[: count + 1])
                yield block.at_cursor(Cursor(point, done))
                done += count

    def _cut(self, lengths: Array) -> list[Index]:
        """A window's batches. Each comes where its longest row did, so they are as well shuffled
        as the rows."""
        order, cuts = np.argsort(-lengths, kind="stable"), [0]
        while cuts[-1] < len(order):
            cuts.append(cuts[-1] + int(self.max_tokens // lengths[order[cuts[-1]]]))
        cuts[-1] = len(order)
        if len(cuts) > 2:  # The last batch could be too small for all ranks to get a row.
            cuts[-2] = min(cuts[-2], (cuts[-3] + cuts[-1] + 1) // 2)
        return sorted(np.split(order, cuts[1:-1]), key=lambda members: members[0])


def _window_point(
    point: Point, source: Trail, batches: list[Index], *waiting: Index
) -> WindowPoint:
    """For batches of these rows of the trail. The rows that are `waiting` are in none."""

    def behind(numbers: Index, *more: Index) -> Inputs:
        rows = [np.zeros(0, np.int64), *(batches[n] for n in numbers), *more]
        return source.behind(np.concatenate(rows))

    def held(given: int) -> tuple[Cursor, Inputs]:
        return source(len(source)), behind(np.arange(given, len(batches)), *waiting)

    return WindowPoint(point, behind, held)


def _at_least_one(lengths: Array) -> Array:
    """An empty row takes room too: one item, or a millisecond if lengths are fractions."""
    return np.maximum(lengths, 0.001 if lengths.dtype.kind == "f" else 1)
