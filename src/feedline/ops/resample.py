"""`rejection_resample`: dropping elements at random until their classes have given shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Index
from feedline.data.cursor import START, Point
from feedline.engine.run import Run
from feedline.ops.call import Call
from feedline.ops.choose import indices
from feedline.ops.dispatch import call_on
from feedline.plan.node import EpochCounter, Unary, epoch_counter, setting
from feedline.plan.seeds import derive, fraction_of, mix

_PRIOR_COUNT = 10  # Each class starts with this count, which steadies the first estimates.


@dataclass(frozen=True, eq=False)
class RejectionResample(Unary):
    """The restart point is the "input" cursor and, without `initial`, the classes' "counts"."""

    kind = "rejection_resample"
    calls_user_code = needs_keys = count_follows_data = keeps_order = True
    randomizes_order = divisible = True

    fn: Callable[..., object] = setting("fn", code=True)
    target: tuple[float, ...] = setting("target_dist")
    initial: tuple[float, ...] | None = setting("initial_dist")
    seed: int = setting("seed")
    counter: EpochCounter = epoch_counter()

    @property
    def per_element(self) -> bool:  # type: ignore[override]
        return self.initial is not None

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        salt = derive("rejection_resample", self.seed, run.epoch_of(self.counter))
        counts = list(
            point.get("counts", () if self.initial else [_PRIOR_COUNT] * len(self.target))
        )
        blocks = run.open(self.input, point.get("input", START))
        for piece, results in call_on(run, Call(self.fn), blocks):
            assert piece.keys is not None
            before = counts.copy()
            good = indices(run, piece.with_data(results), len(self.target), "class_func's result")
            chances = self._chances(good.data.values, counts)
            kept = np.flatnonzero(fraction_of(mix(piece.keys[: len(good)], salt)) < chances)
            pairs = piece.with_data((results, piece.data))
            if self.initial:
                yield pairs.filtered(kept)
            else:
                yield pairs.take(kept).at(input=piece.cursor, counts=before)
            if good.error:
                raise good.error

    def _chances(self, classes: Index, counts: list[int]) -> Array:
        """The chance of keeping each element. Without `initial`, each is added to `counts`."""
        target = np.array(self.target)
        ratios = target / np.where(target > 0, self.initial or counts, 1)
        if self.initial:
            return ratios[classes] / ratios.max()  # type: ignore[no-any-return]
        chances = np.empty(len(classes))
        for row, label in enumerate(classes.tolist()):
            counts[label] += 1
            ratios[label] = target[label] / counts[label]
            chances[row] = ratios[label] / ratios.max()
        return chances
