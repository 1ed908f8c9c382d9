"""Operators that go by a key: `unique` and `group_by_window`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Column, Index, is_json
from feedline.data.cursor import START, Cursor, Point
from feedline.data.lists import describe_type
from feedline.data.origins import Origins
from feedline.data.structure import Nest, map_leaves
from feedline.data.values import OneType
from feedline.engine.run import Run
from feedline.errors import excerpt, whole
from feedline.ops.call import Call
from feedline.ops.dispatch import call_on
from feedline.plan.node import EpochCounter, Node, Unary, epoch_counter, plan_in, setting, tuning
from feedline.plan.seeds import derive
from feedline.sources.partitions import RandomAccessSource


def _keys(data: Nest, need: str) -> list[Any]:
    """Values that are equal only when they are the same, which floats are not."""
    scalar = isinstance(data, Column) and not data.rank and not is_json(data.dtype)
    if not scalar or data.dtype.kind not in "biuTO":
        raise TypeError(f"{need} one integer or string, not {map_leaves(describe_type, data)}")
    return data.stacked().tolist()  # type: ignore[no-any-return]


class Unique(Unary):
    """The only restart point is the beginning, since any other would hold the values seen."""

    kind = "unique"
    count_follows_data = keeps_elements = keeps_order = True

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        seen: set[Any] = set()
        for block in run.deliverable(run.open(self.input)):
            keys = _keys(block.data, "unique needs elements that are each")
            first_rows = dict(zip(reversed(keys), reversed(range(len(keys)))))
            new = set(first_rows).difference(seen)
            rows = np.fromiter(map(first_rows.get, new), np.int64, len(new))
            yield block.take(np.sort(rows)).at(len(seen))
            seen |= new


@dataclass(frozen=True, eq=False)
class WindowRows(RandomAccessSource):
    """The source of the dataset that `group_by_window` passes to its function."""

    kind = "window_rows"

    rows: Block
    origins: Origins = tuning()  # of the run that read the rows

    @property
    def length(self) -> int:
        return len(self.rows)

    def row_bytes(self) -> float:
        return self.rows.nbytes / self.length

    def rows_at(self, run: Run, rows: Index) -> Block:
        taken = self.rows.take(rows)
        block = run.memory_rows(taken.data, self.kind, rows)
        if run.origins is self.origins:  # The function may also read the window in its own run.
            block.origins = taken.origins
        return block


@dataclass
class _Window:
    size: int
    position: int  # of its first row in the input
    cursor: Cursor  # of that row
    count: int = 0
    parts: list[Block] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class GroupByWindow(Unary):
    """The restart point has the "input" cursor of the oldest waiting row, and the "windows" done.

    Counted from that cursor, "read" rows had been read, and the waiting windows began at "starts".
    It is not `divisible`: streams would split each key's rows, and mix their windows in a batch.
    """

    kind = "group_by_window"
    count_follows_data = names_follow_data = calls_user_code = shares_origins = True

    key_fn: Callable[..., Any] = setting("key_func", code=True)
    reduce_fn: Callable[..., Any] = setting("reduce_func", code=True)
    size: int | Callable[..., Any] = setting("window_size", code=True)
    dataset_of: Callable[[Node], Any] = tuning()
    counter: EpochCounter = epoch_counter()  # for the random nodes inside `reduce_fn`

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        types, last, skip = OneType(), point, 0
        windows = self._windows(run, point)
        for number, (key, rows, here) in enumerate(windows, point.get("windows", 0)):
            if here is not last:
                last, skip = here, 0
            try:
                for block in self._reduced(run, number, key, rows):
                    yield block.with_data(types.check(block.data)).at(skip, **here)
                    skip += len(block)
            except Exception as error:
                error.add_note(f"in the window that starts with {run.origins.describe(rows, 0)}")
                raise

    def _windows(self, run: Run, point: Point) -> Iterator[tuple[Any, Block, Point]]:
        """Each window's key and rows, and a restart point before it. Neighbours may share one."""
        waiting: dict[Any, _Window] = {}  # oldest first
        done, position = point.get("windows", 0), 0
        reread, starts = point.get("read", 0), set(point.get("starts", ()))
        blocks = run.open(self.input, point.get("input", START))
        for piece, keys in call_on(run, Call(self.key_fn), blocks):
            if position >= reread:
                point = _point(list(waiting.values()), position, piece.cursor, done)
            members: dict[Any, list[int]] = {}  # the waiting rows of this piece
            for row, key in enumerate(_keys(keys, "key_func must return")):
                if key not in waiting:
                    if position + row < reread and position + row not in starts:
                        continue  # Its window was full before the restart point.
                    size = self.size(key) if callable(self.size) else self.size
                    size = whole("a window's size", size, 1)
                    waiting[key] = _Window(size, position + row, piece.cursor.advanced(row))
                members.setdefault(key, []).append(row)
                window = waiting[key]
                window.count += 1
                if window.count == window.size:
                    parts = [*waiting.pop(key).parts, piece.take(np.array(members.pop(key)))]
                    yield key, join(parts), point
                    done += 1
            for key, rows in members.items():
                waiting[key].parts.append(piece.take(np.array(rows)))
            position += len(piece)
        for key in sorted(waiting):
            yield key, join(waiting.pop(key).parts), point

    def _reduced(self, run: Run, number: int, key: Any, rows: Block) -> Iterator[Block]:
        result = self.reduce_fn(key, self.dataset_of(WindowRows(rows, run.origins)))
        if (plan := plan_in(result)) is None:
            raise TypeError(
                f"reduce_func must return a dataset, such as window.batch(n), not {excerpt(result)}"
            )
        for hook in run.inner_plan_hooks:
            hook(self, plan)
        salt = derive("window", run.salt, number, run.stream)
        return run.for_inner_plan(plan, rows, self.counter, number, salt).execute(plan)


def _point(waiting: list[_Window], position: int, cursor: Cursor, done: int) -> Point:
    oldest, cursor = (waiting[0].position, waiting[0].cursor) if waiting else (position, cursor)
    starts = [window.position - oldest for window in waiting]
    return {"input": cursor, "read": position - oldest, "starts": starts, "windows": done}
