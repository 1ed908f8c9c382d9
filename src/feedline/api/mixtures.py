"""Mixing datasets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.data.columns import Array
from feedline.errors import whole
from feedline.ops.blend import Blend, Phase
from feedline.ops.known_fields import check_fields
from feedline.ops.sample import SampleFromDatasets
from feedline.plan.node import plan_of

Weights = Sequence[float] | Mapping[str, float]


@explains_arguments
def sample_from_datasets(
    datasets: Sequence[Dataset] | Mapping[str, Dataset],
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
        datasets: They must have elements of one structure and type. A dict gives them names, by
            which a loader's state knows them when sources are added or removed.
        weights: Each dataset's relative share; by default equal. One with weight 0 is not read.
            Named datasets take a dict.
            `{position: weights}` is a schedule. Its positions start at 0 and count the whole
            mixture's elements, or its tokens with `by`. A saved run resumes under a schedule that
            differs only beyond what the run had read.
        seed: Chooses the draws. None is the same as 0.
        stop_on_empty_dataset: Ends when a dataset has run out. Otherwise the rest go on with their
            weights, until every element has come once.
        by: A field, such as "input_ids", whose length the weights are shares of.
    """
    seed, stop = whole("seed", seed or 0), bool(stop_on_empty_dataset)
    names = None
    if isinstance(datasets, Mapping):
        names, datasets = tuple(datasets), list(datasets.values())
        if not all(isinstance(name, str) and name and "/" not in name for name in names):
            raise ValueError(f"the datasets' names must be text with no slash, not {list(names)}")
    for dataset in datasets:
        check_fields(plan_of(dataset), by)
    scheduled = isinstance(weights, Mapping) and not any(isinstance(key, str) for key in weights)
    entries: Any = weights if scheduled else {0: weights}
    shares = {start: _checked(given, len(datasets), names) for start, given in entries.items()}
    if by is not None or scheduled:
        schedule = sorted(_phase(start, given) for start, given in shares.items())
        if not schedule or schedule[0].start:
            raise ValueError("a schedule needs weights for position 0, as in {0: [0.7, 0.3]}")
        return Dataset(Blend(tuple(map(plan_of, datasets)), by, stop, tuple(schedule), names))
    drawn = np.flatnonzero(shares[0]).tolist()
    plans = tuple(plan_of(datasets[number]) for number in drawn)
    names = names and tuple(names[number] for number in drawn)
    return Dataset(SampleFromDatasets(plans, tuple(shares[0][drawn].tolist()), seed, stop, names))


def _phase(start: float, shares: Array) -> Phase:
    if isinstance(start, float) and start.is_integer():  # such as 2e9
        start = int(start)
    return Phase(whole("a schedule's position", start, 0), tuple((shares / shares.sum()).tolist()))


def _checked(weights: Weights | None, count: int, names: tuple[str, ...] | None) -> Array:
    if isinstance(weights, Mapping):
        if weights.keys() != set(names or ()):
            named = f"are named {list(names)}" if names else "have no names; pass them as a dict"
            raise ValueError(f"there are weights for {list(weights)}, and the datasets {named}")
        weights = [weights[name] for name in names or ()]
    shares = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if shares.shape != (count,) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise ValueError(f"weights needs a number of 0 or more for each dataset, not {weights}")
    return shares
