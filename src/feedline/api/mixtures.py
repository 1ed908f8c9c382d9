"""Mixing datasets."""

from collections.abc import Mapping, Sequence

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.data.columns import Array
from feedline.errors import whole
from feedline.ops.blend import Blend, Phase
from feedline.ops.sample import SampleFromDatasets
from feedline.plan.node import plan_of

Weights = Sequence[float]


@explains_arguments
def sample_from_datasets(
    datasets: Sequence[Dataset],
    weights: Weights | Mapping[int, Weights] | None = None,
    seed: int | None = 0,
    stop_on_empty_dataset: bool = False,
    *,
    by: str | None = None,
) -> Dataset:
    """Takes each element from a dataset drawn at random, differently in each epoch.

    With `by` or a schedule, nothing is drawn: each element comes from the dataset that is furthest
    behind its share, so the shares hold over any stretch of more than a few elements.

    Args:
        datasets: They must have elements of one structure and type.
        weights: Each dataset's relative share; by default equal. One with weight 0 is not read.
            `{position: weights}` is a schedule. Its positions start at 0 and count the whole
            mixture's elements, or its tokens with `by`. A saved run resumes under a schedule that
            differs only beyond what the run had read.
        seed: Chooses the draws. None is the same as 0.
        stop_on_empty_dataset: Ends when a dataset has run out. Otherwise the rest go on with their
            weights, until every element has come once.
        by: A field, such as "input_ids", whose length the weights are shares of.
    """
    seed, stop = whole("seed", seed or 0), bool(stop_on_empty_dataset)
    if by is not None or isinstance(weights, Mapping):
        entries = weights.items() if isinstance(weights, Mapping) else [(0, weights)]
        schedule = sorted(_phase(start, given, len(datasets)) for start, given in entries)
        if not schedule or schedule[0].start:
            raise ValueError("a schedule needs weights for position 0, as in {0: [0.7, 0.3]}")
        return Dataset(Blend(tuple(map(plan_of, datasets)), by, stop, tuple(schedule)))
    chances = _checked(weights, len(datasets))
    drawn = np.flatnonzero(chances).tolist()
    plans = tuple(plan_of(datasets[number]) for number in drawn)
    return Dataset(SampleFromDatasets(plans, tuple(chances[drawn].tolist()), seed, stop))


def _phase(start: float, weights: Weights | None, count: int) -> Phase:
    if isinstance(start, float) and start.is_integer():  # such as 2e9
        start = int(start)
    shares = _checked(weights, count)
    return Phase(whole("a schedule's position", start, 0), tuple((shares / shares.sum()).tolist()))


def _checked(weights: Weights | None, count: int) -> Array:
    shares = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if shares.shape != (count,) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise ValueError(f"weights needs a number of 0 or more for each dataset, not {weights}")
    return shares
