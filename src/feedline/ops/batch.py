"""Batches of a fixed number of rows, and the way back to rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Column
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.data.lists import Lists, as_lists, densify
from feedline.data.structure import leaves, map_leaves, map_named
from feedline.engine.run import Run
from feedline.ops import collate
from feedline.plan.node import Node, Unary, argument, scaled, setting
from feedline.plan.seeds import mix


@dataclass(frozen=True, eq=False)
class Batch(Unary):
    """The restart point is the "input" cursor."""

    kind = "batch"
    groups_rows = makes_batches = keeps_order = divisible = can_seek = True

    size: int = setting("batch_size")
    drop_remainder: bool = setting("drop_remainder")
    assemble: collate.Collate = argument()

    @property
    def batch_size(self) -> int:
        return self.size

    @property
    def ignores_fields(self) -> bool:  # type: ignore[override]
        return not isinstance(self.assemble, collate.Padded | collate.PartlyRagged)

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return Cursor({"input": cursor.point.get("input", START).advanced(cursor.skip * self.size)})

    def take_over(self, run: Run, cursors: Sequence[Cursor]) -> Cursor:
        rows = [self.seek(run, cursor).point["input"] for cursor in cursors]
        return Cursor({"input": self.input.take_over(run, rows)})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        feed, size = Feed(run.open(self.input, point.get("input", START))), self.size
        # Whole batches are cut from a block without a copy; only one that straddles two is joined.
        while pieces := list(feed.pieces(max(feed.ready() // size, 1) * size)):
            rows = join(pieces)
            if len(rows) < size and self.drop_remainder:
                return
            batches = self.assemble(run, rows, np.append(np.arange(0, len(rows), size), len(rows)))
            if self.drop_remainder:
                batches.origins = densify(batches.origins)
            yield batches.at(input=rows.cursor)

    def output_count(self, counts: Sequence[int]) -> int:
        spare = 0 if self.drop_remainder else self.size - 1
        return scaled(counts[0], lambda n: (n + spare) // self.size)


class PaddedBatch(Batch):
    kind = "padded_batch"
    pads = True

    @property
    def pads_to_longest(self) -> bool:  # type: ignore[override]
        sizes = (np.ravel(shape) for shape in leaves(cast(collate.Padded, self.assemble).shapes))
        return any(size in (None, -1) for shape in sizes for size in shape)

    def with_masks(self) -> Self:
        return replace(self, assemble=replace(cast(collate.Padded, self.assemble), mask=True))


def is_padded(plan: Node) -> bool:
    """Whether a step pads batches. Such a step declares `pads`, and has `with_masks`."""
    return plan.has("pads")


class RaggedBatch(Batch):
    kind = "ragged_batch"


class Unbatch(Unary):
    """The restart point is the "input" cursor."""

    kind = "unbatch"
    shares_origins = divisible = True

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return not self.has("batch_size")

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block in sequences(run, run.open(self.input, point.get("input", START)), "unbatch"):
            yield unbatch(block).at(input=block.cursor)


class Rows(Unary):
    """Undoes any batching, for the writers. It is never saved in a state."""

    kind = "rows"

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block in run.open(self.input):
            while block.origins.rank and any(column.rank for column in leaves(block.data)):
                if not keeps_batch_sizes(block):
                    raise ValueError(
                        "a function changed the size of these batches, so their rows are "
                        "unclear; if the first axis is still the rows, call unbatch() first"
                    )
                block = unbatch(block.with_data(map_leaves(as_lists, block.data)))
            yield block


def keeps_batch_sizes(block: Block) -> bool:
    """Whether each field of each batch still has an item for each of the batch's origins."""
    if not (len(block) and block.origins.rank):
        return True
    offsets = as_lists(block.origins).offsets
    return all(c.rank and np.array_equal(as_lists(c).offsets, offsets) for c in leaves(block.data))


def sequences(run: Run, blocks: Iterator[Block], purpose: str) -> Iterator[Block]:
    """Each field as `Lists`, up to an error at the first element whose fields differ in length."""
    return run.settle(_as_sequences(run, block, purpose) for block in blocks)


def _as_sequences(run: Run, block: Block, purpose: str) -> Block:
    def lists(name: str, column: Column) -> Lists:
        if not column.rank:
            remedy = f"leave it out{_selection(block)}"
            raise TypeError(f"{purpose} needs sequences, and {name} is a scalar; {remedy}")
        return as_lists(column)

    data = map_named(lists, block.data)
    first, *others = leaves(data)
    faults = []
    for other in others:
        if (differ := other.offsets != first.offsets).any():
            row = int(differ.argmax()) - 1
            found = map_leaves(lambda column, row=row: int(column.lengths[row]), data)
            faults.append((row, f"{purpose} needs fields of one length, not {found}"))
    return run.origins.cut_at_first(faults, block.with_data(data))


def _selection(block: Block) -> str:
    """The call that keeps just a block's sequences, for a message."""
    fields = block.data.items() if isinstance(block.data, dict) else ()
    kept = [repr(key) for key, part in fields if isinstance(part, Column) and part.rank]
    return f" with select({', '.join(kept)})" if kept else ""


def unbatch(block: Block) -> Block:
    """The items of a block from `sequences`."""
    first = leaves(block.data)[0]
    offsets, lengths = first.offsets, first.lengths
    rows = Block(map_leaves(lambda column: column.child, block.data), block.origins)
    if block.origins.rank and np.array_equal((origins := as_lists(block.origins)).offsets, offsets):
        rows.origins = origins.child
        if block.keys is None:
            return rows
    owners = np.repeat(np.arange(len(block)), lengths)
    within = np.arange(len(owners)) - offsets[owners]
    if block.origins.rank:  # A batch whose size a map changed passes on its first origin.
        intact = (origins.lengths == lengths)[owners]
        rows.origins = origins.child.take(origins.offsets[owners] + within * intact)
    else:
        rows.origins = block.origins.take(owners)
    rows.keys = None if block.keys is None else mix(block.keys[owners], within)
    return rows
