"""A block of rows, and the cursor that says how to start again at its first one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.data.columns import Column, Dense, Index, Numbers
from feedline.data.cursor import START, Behind, Cursor, Inputs, Point, TracedPoint
from feedline.data.lists import concat, leaf_of
from feedline.data.structure import Nest, iterate_rows, leaves, map_leaves
from feedline.data.unstacked import Unstacked

Keys: TypeAlias = NDArray[np.uint64]


@dataclass(slots=True, eq=False)
class Block:
    data: Nest  # columns, nested like an element
    origins: Column  # packed (source, row) numbers, nested like the batches in `data`
    cursor: Cursor = START
    keys: Keys | None = None  # a random number that identifies each row, if the plan needs one
    error: BaseException | None = None  # to be raised after these rows

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def nbytes(self) -> int:
        return _nbytes(self.data) + self.origins.nbytes

    @property
    def end(self) -> Cursor:
        return self.cursor.advanced(len(self))

    def buffers(self) -> dict[int, int]:
        """The size of each buffer that these rows keep alive, by its identity."""
        return dict(_buffer_of(leaf_of(column)) for column in [*leaves(self.data), self.origins])

    def rows(self) -> Iterator[Any]:
        return iterate_rows(self.data, len(self))

    def map_columns(self, change: Callable[[Column], Column], keys: Keys | None) -> Block:
        """Applies one rearrangement of rows to the data and the origins alike."""
        return Block(_changed(change, self.data), change(self.origins), self.cursor, keys)

    def slice(self, start: int, stop: int | None = None) -> Block:
        end = len(self) if stop is None else min(stop, len(self))
        if start == 0 and end == len(self):
            return self
        keys = None if self.keys is None else self.keys[start:end]
        block = self.map_columns(lambda column: column.slice(start, end), keys)
        block.cursor = self.cursor.advanced(start)
        return block

    def take(self, index: Index) -> Block:
        keys = None if self.keys is None else self.keys[index]
        return self.map_columns(lambda column: column.take(index), keys)

    def copy(self) -> Block:
        return self.with_data(map_leaves(lambda column: column.copy(), self.data))

    def compact(self) -> Block:
        """These rows in buffers of their own. A slice of strings would pickle all of its data."""
        return self.take(np.arange(len(self)))

    def with_data(self, data: Nest) -> Block:
        return Block(data, self.origins, self.cursor, self.keys, self.error)

    def at(self, skip: int = 0, /, **point: Any) -> Block:
        """These rows, as the output of a node that restarts at `point` and discards `skip`."""
        return Block(self.data, self.origins, Cursor(point, skip), self.keys, self.error)

    def at_cursor(self, cursor: Cursor) -> Block:
        return Block(self.data, self.origins, cursor, self.keys, self.error)

    def traced(self, after: Callable[[int], Point], behind: Behind | None = None) -> Block:
        """Like `at`, for a node whose restart point after any `n` of these rows is `after(n)`."""
        return self.at_cursor(Cursor(TracedPoint(after, len(self), behind)))

    def passed_on(self, /, **point: Any) -> Block:
        """Like `traced`, for a node that gives these rows of its "input" as they come."""
        cursor = self.cursor
        return self.traced(
            lambda count: {**point, "input": cursor.advanced(count)}, lambda rows: [(cursor, rows)]
        )

    def filtered(self, places: Index) -> Block:
        """Like `passed_on`, for a node that gives only the rows at some rising places."""
        cursor = self.cursor
        return self.take(places).traced(
            lambda count: {"input": cursor.advanced(int(places[count - 1]) + 1 if count else 0)},
            lambda rows: [(cursor, places[rows])],
        )

    def failing(self, error: BaseException) -> Block:
        return Block(self.data, self.origins, self.cursor, self.keys, error)

    def failing_at(self, row: int, error: BaseException) -> Block:
        return self.slice(0, row).failing(error)


# These two run for every slice of every block, and are far quicker than a general walk.


def _nbytes(nest: Nest) -> int:
    if isinstance(nest, Column):
        return nest.nbytes
    return sum(map(_nbytes, nest.values() if isinstance(nest, dict) else nest))


def _changed(change: Callable[[Column], Column], nest: Nest) -> Nest:
    if type(nest) is not dict:
        return map_leaves(change, nest)
    return {k: change(v) if isinstance(v, Column) else _changed(change, v) for k, v in nest.items()}


def _buffer_of(column: Dense) -> tuple[int, int]:
    if isinstance(column, Unstacked):
        return id(column.columns), column.nbytes // max(len(column), 1) * column.columns.rows
    array = column.values if isinstance(column, Numbers) else column.data
    while isinstance(array.base, np.ndarray):
        array = array.base
    owner = array.base.obj if isinstance(array.base, memoryview) else array.base
    if isinstance(owner, pa.Buffer):
        owner = owner.parent or owner
        return owner.address, owner.size
    return (id(owner), len(owner)) if isinstance(owner, bytes) else (id(array), array.nbytes)


def join(blocks: Sequence[Block]) -> Block:
    """Consecutive blocks as one."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    data = map_leaves(concat, *(block.data for block in blocks))
    origins = concat(*(block.origins for block in blocks))
    keys = [block.keys for block in blocks if block.keys is not None]
    return Block(data, origins, first.cursor, np.concatenate(keys) if keys else None)


class Trail:
    """The cursors and lengths of some consecutive blocks. It keeps no row alive."""

    def __init__(self, marks: Iterable[tuple[Cursor, int]]) -> None:
        self.marks = list(marks) or [(START, 0)]

    def __len__(self) -> int:
        return sum(length for _, length in self.marks)

    def __call__(self, rows: int) -> Cursor:
        """The cursor after so many rows."""
        for cursor, length in self.marks[:-1]:
            if rows < length:
                return cursor.advanced(rows)
            rows -= length
        return self.marks[-1][0].advanced(rows)

    def since(self, rows: int) -> Trail:
        """Without its first rows."""
        place = 0
        while place + 1 < len(self.marks) and rows >= self.marks[place][1]:
            rows, place = rows - self.marks[place][1], place + 1
        cursor, length = self.marks[place]
        return Trail([(cursor.advanced(rows), length - rows), *self.marks[place + 1 :]])

    def behind(self, rows: Index) -> Inputs:
        rows, start = np.sort(rows), 0
        for cursor, length in self.marks:
            low, high = rows.searchsorted([start, start + length])
            yield cursor, rows[low:high] - start
            start += length


def trail(blocks: Iterable[Block]) -> Trail:
    return Trail((block.cursor, len(block)) for block in blocks)


def discard(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    for block in blocks:
        if count < len(block) or not count:
            yield block.slice(count).failing(block.error) if block.error else block.slice(count)
        elif block.error:
            raise block.error
        count = max(0, count - len(block))
