"""Mixing rows before they are decoded, although each dataset has a decoder of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Numbers
from feedline.data.cursor import Cursor
from feedline.data.feed import Feed
from feedline.data.lists import Lists
from feedline.data.structure import Nest, map_leaves
from feedline.data.values import OneType
from feedline.engine.run import Run
from feedline.ops.blend import Blend
from feedline.plan.node import EpochCounter, Nary, Node, RowWise, epoch_counter
from feedline.plan.rewrite import chain, peel
from feedline.sharing.counts import FromBlocks
from feedline.sharing.slots import no_rows

_ROWS = "<rows>"  # the field that holds the wrapped rows


def mixes_unseen(node: Node) -> bool:
    """Whether a node takes elements from several datasets without looking into them."""
    by_size = isinstance(node, Blend) and node.by is not None
    return isinstance(node, Nary) and node.keeps_elements and not by_size


class Cut(NamedTuple):
    """A plan, divided where ranks begin to work on their own rows."""

    early: Node
    late: list[Node]


def mix_first(mixture: Node, cuts: Sequence[Cut], field: str | int) -> tuple[Node, list[Node]]:
    """The mixture without the late steps of each input, and a step that then runs those.

    Of the mixed rows' fields, only `field` can be read before that step.
    """
    inputs, steps = [], []
    for source, cut in zip(mixture.inputs, cuts):
        base, own = peel(source, lambda step: step.one_to_one)
        early = max(0, len(own) - len(cut.late))
        inputs.append(chain(base, own[:early]))
        steps.append(tuple(own[early:]))
    kinds = [[step.kind for step in own] for own in steps]
    if len(mixture.inputs) != len(cuts) or kinds != [[s.kind for s in cut.late] for cut in cuts]:
        return mixture, []  # The rest of an epoch that other settings began can have another form.

    empty: list[Nest] = []

    def empty_columns(run: Run) -> list[Nest]:
        if not empty:
            empty[:] = [no_rows(run, cut.early).data for cut in cuts]
        return empty

    mixed = mixture.with_inputs(
        [_Wrap(source, number, field, empty_columns) for number, source in enumerate(inputs)]
    )
    return mixed, [_Unwrap(mixed, tuple(steps))]


@dataclass(frozen=True, eq=False)
class _Wrap(RowWise):
    """Gives the rows of all datasets one type. A row has a list for each dataset, and all those
    lists are empty but its own dataset's, which holds the row."""

    kind = "wrap"

    number: int
    field: str | int
    empty_columns: Callable[[Run], list[Nest]]

    def transform(self, run: Run, block: Block) -> Block:
        count = len(block)
        nothing = partial(Lists, np.zeros(count + 1, np.int64))
        lists = [map_leaves(nothing, columns) for columns in self.empty_columns(run)]
        lists[self.number] = map_leaves(partial(Lists, np.arange(count + 1)), block.data)
        dataset = Numbers(np.full(count, self.number))
        return block.with_data({self.field: block.data[self.field], _ROWS: (dataset, *lists)})


@dataclass(frozen=True, eq=False)
class _Unwrap(RowWise):
    """Runs each dataset's steps on its own rows."""

    kind = "unwrap"

    steps: tuple[tuple[Node, ...], ...]
    counter: EpochCounter = epoch_counter()  # for the random ones among those steps

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return any(step.needs_keys for own in self.steps for step in own)

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        types = OneType()
        inner = replace(run.beside(len(self.steps)), epoch=run.epoch_of(self.counter))
        for block in run.open(self.input, cursor):
            dataset, *lists = block.data[_ROWS]
            feeds, done = {}, 0
            for number in np.unique(dataset.values).tolist():
                rows = block.with_data(()).take(np.flatnonzero(dataset.values == number))
                rows = rows.with_data(map_leaves(lambda column: column.child, lists[number]))
                given = FromBlocks(partial(iter, [rows]))
                feeds[number] = Feed(inner.open(chain(given, self.steps[number])))
            for number, stretch in groupby(dataset.values.tolist()):
                for piece in feeds[number].pieces(len(list(stretch))):
                    yield block.slice(done, done + len(piece)).with_data(types.check(piece.data))
                    done += len(piece)
