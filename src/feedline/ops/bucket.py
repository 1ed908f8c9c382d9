"""Batching by sequence length: in buckets, or within a token budget."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Backlog
from feedline.data.lists import Lists, as_lists
from feedline.data.structure import leaves
from feedline.engine.run import Run
from feedline.ops import collate
from feedline.ops.call import Call
from feedline.ops.dispatch import call_on
from feedline.plan.node import Unary, argument, setting

Length: TypeAlias = Callable[..., Any] | str | int | None


def measured(run: Run, blocks: Iterator[Block], length: Length) -> Iterator[tuple[Block, Index]]:
    """Blocks with each element's length: a function's result, a field's, or the longest field's."""
    if callable(length):
        for piece, lengths in call_on(run, Call(length), blocks):
            if not isinstance(lengths, Numbers) or lengths.rank or lengths.dtype.kind not in "iu":
                raise TypeError("the length function must return one integer")
            yield piece, lengths.values.astype(np.int64)
        return
    for block in blocks:
        columns = [
            c for c in leaves(block.data if length is None else block.data[length]) if c.rank
        ]
        if not columns:
            raise TypeError("the elements hold no sequence to measure; split the text first")
        varying = [column for column in columns if isinstance(column, Lists)] or columns
        yield block, np.max([as_lists(column).lengths for column in varying], axis=0)


class ByLength(Unary):
    """A batching whose batches follow from the elements' lengths alone."""

    count_follows_data = groups_rows = makes_batches = pads_to_longest = divisible = True

    length: Length
    padded: collate.Padded | None

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return callable(self.length)

    def measured(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Index]]:
        return measured(run, blocks, self.length)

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

    @property
    def pads(self) -> bool:
        return self.padded is not None

    def with_masks(self) -> Self:
        return replace(self, padded=self.padded and replace(self.padded, mask=True))

    def __post_init__(self) -> None:
        if (np.diff(self.boundaries) <= 0).any():
            raise ValueError(f"bucket_boundaries must rise, but they are {list(self.boundaries)}")
        if len(self.batch_sizes) != len(self.boundaries) + 1:
            raise ValueError("bucket_batch_sizes needs one more entry than bucket_boundaries")

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        here = point or {"input": START, "bucket_starts": [0] * len(self.batch_sizes)}
        resumed = np.array(here["bucket_starts"])
        marks: deque[tuple[int, Cursor]] = deque()  # where the blocks with waiting rows began
        waiting: list[Block] = []
        buckets = positions = np.zeros(0, np.int64)
        end = 0
        for block, lengths in self.measured(run, run.open(self.input, here["input"])):
            marks.append((end, block.cursor))
            bucket = np.searchsorted(self.boundaries, lengths, "right")
            overlong = np.flatnonzero(bucket == len(self.boundaries))[: self.pad_to_boundary]
            position = np.arange(end, end + (overlong[0] if len(overlong) else len(block)))
            fresh = np.flatnonzero(position >= resumed[bucket[: len(position)]])
            rows = join([*waiting, block.take(fresh)])
            buckets, positions = (
                np.append(buckets, bucket[fresh]),
                np.append(positions, end + fresh),
            )
            end += len(block)

            full, left = self._deal(buckets)
            if full:
                yield self._batches(run, rows, buckets, full).at(**here)
            if len(overlong):
                reason = f"length {lengths[overlong[0]]} is past the last of bucket_boundaries"
                raise run.origins.error(reason, block, int(overlong[0]))
            waiting, buckets, positions = [rows.take(left)], buckets[left], positions[left]

            starts = np.maximum(resumed, end)
            np.minimum.at(starts, buckets, positions)
            oldest = min(int(starts.min()), end)
            while len(marks) > 1 and marks[1][0] <= oldest:
                marks.popleft()
            cursor = marks[0][1].advanced(oldest - marks[0][0])
            here = {"input": cursor, "bucket_starts": (starts - oldest).tolist()}

        if len(buckets) and not self.drop_remainder:
            rest = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]
            yield self._batches(run, waiting[0], buckets, rest).at(**here)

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
    """The restart point is the "input" cursor at a batch's first row."""

    kind = "batch_by_tokens"
    pads = True

    max_tokens: int = setting("max_tokens")
    length: Length = setting("length", code=True)
    padded: collate.Padded = argument()
    drop_remainder: bool = argument(False)

    def with_masks(self) -> Self:
        return replace(self, padded=replace(self.padded, mask=True))

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        backlog, lengths = Backlog(), np.zeros(0, np.int64)
        for block, more in self.measured(run, run.open(self.input, point.get("input", START))):
            backlog.add(block)
            lengths, cuts = np.append(lengths, np.maximum(more, 1)), [0]
            while (size := self._fitting(lengths[cuts[-1] :])) and cuts[-1] + size < len(lengths):
                cuts.append(cuts[-1] + size)
            rows = backlog.rows()
            if cuts[-1]:
                yield self.padded(run, rows.slice(0, cuts[-1]), np.array(cuts)).at(
                    input=rows.cursor
                )
            if not size:
                reason = f"length {lengths[cuts[-1]]} is over max_tokens={self.max_tokens}"
                raise run.origins.error(f"{reason}; cut it in a map first", rows, cuts[-1])
            backlog.drop(cuts[-1])
            lengths = lengths[cuts[-1] :]
        if len(backlog) and not self.drop_remainder:
            rows = backlog.rows()
            yield self.padded(run, rows, np.array([0, len(rows)])).at(input=rows.cursor)

    def _fitting(self, lengths: Index) -> int:
        longest = np.maximum.accumulate(lengths[: self.max_tokens // lengths[0]])
        return int(
            (longest * np.arange(1, len(longest) + 1)).searchsorted(self.max_tokens, "right")
        )
