"""`from_indexable`: the rows of an object that has a length and can be indexed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline.data.block import Block
from feedline.data.values import to_column
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.plan.node import argument
from feedline.sources.fetch import Fetchable
from feedline.sources.memory import RowNumbers


@dataclass(frozen=True, eq=False)
class ArrayRows(RowNumbers, Fetchable):
    """A NumPy array of numbers, which gives many rows in one call."""

    fetch_kind = "fetch"
    rows_can_fail = True  # None does, but states name the `ignore_errors` that follows it.

    array: Any = argument()

    def fetched_row_bytes(self) -> float:
        return float(self.array[:1].nbytes)

    def fetch(self, run: Run, numbers: Block) -> Converted:
        return Converted(numbers.with_data(to_column(self.array[numbers.data.values])), {})


def check_indexable(data: Any) -> None:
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
