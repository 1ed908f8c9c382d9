"""`choose_from_datasets`: one dataset says which of the others each element comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Point
from feedline.data.lists import describe_type
from feedline.data.structure import map_leaves
from feedline.engine.merger import Merger, servable
from feedline.engine.run import Run
from feedline.ops.sample import open_inputs
from feedline.plan.node import Nary, Node, setting


def indices(run: Run, block: Block, count: int, what: str) -> Block:
    """A block of integers as int64, ending in an error at the first outside `range(count)`."""
    data = block.data
    if not isinstance(data, Numbers) or data.rank or data.dtype.kind not in "biu":
        raise TypeError(f"{what} must be one integer, not {map_leaves(describe_type, data)}")
    outside = np.flatnonzero((data.values < 0) | (data.values >= count))[:1].tolist()
    faults = [(r, f"{what} must be from 0 to {count - 1}, not {data.values[r]}") for r in outside]
    return run.origins.cut_at_first(faults, block.with_data(Numbers(data.values.astype(np.int64))))


@dataclass(frozen=True, eq=False)
class ChooseFromDatasets(Nary):
    """The restart point has the cursors of the "choices" and of the "inputs", None if spent."""

    kind = "choose_from_datasets"
    keeps_elements = count_follows_data = stops_early = True

    choices: Node
    stop_on_empty: bool = setting("stop_on_empty_dataset")

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.datasets, self.choices)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, datasets=tuple(inputs[:-1]), choices=inputs[-1])

    def never_ends(self, endless: Sequence[bool]) -> bool:
        return endless[-1] and (all if self.stop_on_empty else any)(endless[:-1])

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        merger, attempt = Merger(run, open_inputs(run, self, point)), 16
        live = np.array([feed is not None for feed in merger.feeds])
        for block in self._choices(run, point):
            used = 0
            while used < len(block):
                if not merger:
                    cursors = [feed and feed.cursor for feed in merger.feeds]
                    point = {"choices": block.cursor.advanced(used), "inputs": cursors}
                room = merger.room(np.flatnonzero(live))
                choices = block.data.values[used : used + min(attempt, room)]
                places = np.flatnonzero(live[choices])  # A spent dataset's turns are passed over.
                count = servable(choices[places], merger.ready)
                if count:
                    merger.pick(choices[places[:count]])
                passed = len(choices) if count == len(places) else int(places[count])
                attempt, used = 2 * passed + 16, used + passed
                if merger.full or (merger and used == len(block)):
                    yield merger.flush(point)
                elif count < len(places) and not merger.refill(spent := int(choices[passed])):
                    if merger:
                        yield merger.flush(point)
                    merger.finish(spent)
                    live[spent] = False
                    if self.stop_on_empty or not live.any():
                        return

    def _choices(self, run: Run, point: Point) -> Iterator[Block]:
        count = len(self.datasets)
        blocks = run.for_input(count).open(self.choices, point.get("choices", START))
        return run.settle(indices(run, b, count, "a choice") for b in run.deliverable(blocks))
