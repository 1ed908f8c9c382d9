"""Mixtures: each element comes from a dataset drawn at random."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index
from feedline.data.cursor import START, Point
from feedline.data.feed import Feed
from feedline.data.values import OneType
from feedline.engine.merger import Merger, servable
from feedline.engine.run import Run
from feedline.plan.node import UNKNOWN, EpochCounter, Nary, epoch_counter, setting, total
from feedline.plan.seeds import uniform


def open_inputs(
    run: Run, mixture: Nary, point: Point, on_block: Callable[[int, Block], None] | None = None
) -> list[Feed | None]:
    """A feed for each input that is not spent. `on_block` sees each block as its feed takes it."""
    types, inner = OneType(), run.beside(len(mixture.datasets))

    def blocks(number: int) -> Iterator[Block]:
        for block in inner.for_input(number).open(mixture.datasets[number], cursors[number]):
            try:
                checked = block.with_data(types.check(block.data))
            except TypeError as error:
                raise TypeError(f"{error}, and select the same fields of each dataset") from None
            if on_block:
                on_block(number, checked)
            yield checked

    cursors = point.get("inputs") or [START] * len(mixture.datasets)
    return [cursor and Feed(blocks(number), cursor) for number, cursor in enumerate(cursors)]


@dataclass(frozen=True, eq=False)
class SampleFromDatasets(Nary):
    """The restart point has the "draws" made, and the "inputs"' cursors, None if spent."""

    kind = "sample_from_datasets"
    keeps_elements = randomizes_order = True

    weights: tuple[float, ...] = setting("weights")
    seed: int = setting("seed")
    stop_on_empty: bool = setting("stop_on_empty_dataset")
    names: tuple[str, ...] | None = setting("names", None)
    counter: EpochCounter = epoch_counter()

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.stop_on_empty

    @property
    def divisible(self) -> bool:  # type: ignore[override]
        return not self.stop_on_empty or self.endless

    def never_ends(self, endless: Sequence[bool]) -> bool:
        return (all if self.stop_on_empty else any)(endless)

    def output_count(self, counts: Sequence[int]) -> int:
        return UNKNOWN if self.stop_on_empty else total(counts)

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        seed, draws = run.seed("sample", self.seed, self.counter), point.get("draws", 0)
        merger, weights = Merger(run, open_inputs(run, self, point)), np.array(self.weights)
        live = np.flatnonzero([feed is not None for feed in merger.feeds])
        shares, attempt = weights[live].cumsum(), 16

        def here() -> Point:
            return {"draws": draws, "inputs": [feed and feed.cursor for feed in merger.feeds]}

        def flushed() -> Block:
            after = partial(_point_after, point["draws"], ended.copy())
            ended.clear()
            return merger.flush(point, after)

        point, ended = here(), dict[int, int]()  # the inputs that have ended since, by their draw
        while len(live):
            chances = uniform(seed, draws, min(attempt, merger.room(live))) * shares[-1]
            picks = live[shares[:-1].searchsorted(chances, "right")]
            count = servable(picks, merger.ready)
            attempt, draws = min(2 * count + 16, 1 << 16), draws + count
            if count:
                merger.pick(picks[:count])
            if merger.full:
                yield flushed()
                point = here()
            elif count < len(picks) and not merger.refill(spent := int(picks[count])):
                if merger.failed(spent) or self.stop_on_empty:
                    if merger:
                        yield flushed()
                    merger.finish(spent)
                    return
                merger.finish(spent)
                ended[draws] = spent
                live, draws = live[live != spent], draws + 1
                shares = weights[live].cumsum()
        if merger:
            yield flushed()


def _point_after(draws: int, ended: dict[int, int], picks: Index, inputs: list[Any]) -> Point:
    """Finding that an input has ended takes a draw too."""
    draws += len(picks)
    for draw, spent in ended.items():
        if draw < draws:
            draws, inputs[spent] = draws + 1, None
    return {"draws": draws, "inputs": inputs}
