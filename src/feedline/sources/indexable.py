"""`from_indexable`: row numbers, and a step that fetches their rows from a user's object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.map import Map
from feedline.plan.node import Node, argument
from feedline.sources.memory import RowNumbers


@dataclass(frozen=True, eq=False)
class Fetch(Map):
    kind = "fetch"
    deferred = True

    fn: Callable[..., Any] = argument()


class FetchFromArray(Fetch):
    """NumPy fetches many rows in one call. Sending the array to a worker would copy all of it."""

    batched = True

    def with_workers(self, count: int) -> Node:
        return self


@dataclass(frozen=True, eq=False)
class _Item:
    data: Any

    def __call__(self, row: Any) -> Any:
        return self.data[row if row.ndim else int(row)]


def rows_of(data: Any) -> Node:
    kind = type(data).__name__
    if isinstance(data, Mapping):
        raise TypeError(
            f"a {kind} is indexed by its keys; for a dict of arrays, use from_tensor_slices"
        )
    if hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "columns"):
        raise TypeError(f"a {kind} is a table of columns; use from_arrow")
    if isinstance(data, str | bytes):
        raise TypeError("from_indexable takes the data itself; for a path, use a reader")
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise TypeError(
            f"from_indexable needs __len__ and __getitem__, and a {kind} lacks one of them; "
            "for an iterable, use from_generator"
        )
    rows = getattr(data, "iloc", data)  # A pandas Series goes by its labels otherwise.
    numbers = isinstance(data, np.ndarray) and data.dtype.kind in "iufbc"
    return (FetchFromArray if numbers else Fetch)(
        RowNumbers("from_indexable", len(data)), _Item(rows)
    )
