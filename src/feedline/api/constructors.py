"""Small datasets to build pipelines with: one element, a counter, and a chosen order of others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.data.lists import densify
from feedline.data.structure import map_leaves, with_plain_dicts
from feedline.data.values import one_row
from feedline.errors import whole
from feedline.ops.choose import ChooseFromDatasets
from feedline.plan.node import plan_of
from feedline.sources.counter import EndlessRange
from feedline.sources.memory import slices_of


@explains_arguments
def from_tensors(tensors: Any) -> Dataset:
    """One element, which is a copy of `tensors`. Its types are as for `from_tensor_slices`."""
    row = map_leaves(lambda value: densify(one_row(value)), with_plain_dicts(tensors))
    return Dataset(slices_of(row))


@explains_arguments
def counter(start: int = 0, step: int = 1, dtype: Any = np.int64) -> Dataset:
    """The integers `start`, `start + step` and so on. One that `dtype` cannot hold is an error."""
    if (kind := np.dtype(dtype)).kind not in "iu":
        raise TypeError(f"dtype must be an integer type, not {kind}")
    return Dataset(EndlessRange(whole("start", start), whole("step", step), kind.name))


def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
) -> Dataset:
    """Takes each element from the dataset whose position is the next of `choice_dataset`.

    Args:
        datasets: They must have elements of one structure and type.
        choice_dataset: Integers from 0 to `len(datasets) - 1`. The result ends when they do.
        stop_on_empty_dataset: Ends when the chosen dataset has run out. Otherwise its turns are
            passed over.
    """
    if not (plans := tuple(map(plan_of, datasets))):
        raise ValueError("choose_from_datasets needs at least one dataset")
    return Dataset(ChooseFromDatasets(plans, plan_of(choice_dataset), bool(stop_on_empty_dataset)))
