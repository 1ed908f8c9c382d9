"""`from_indexable`: the rows of an object that has a length and can be indexed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from feedline.data.block import Block
from feedline.data.structure import is_table
from feedline.data.values import to_column
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.plan.node import argument
from feedline.sources.blockwise import Indexer, indexer_for, is_instance, takes_arrow_rows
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


@dataclass(frozen=True, eq=False)
class Item:
    """The function that gives a row of a user's object. Its `indexer` can also give many."""

    data: Any

    @cached_property
    def indexer(self) -> Indexer:
        return indexer_for(self.data)

    def __call__(self, row: Any) -> Any:
        return self.indexer.one(int(row))


def as_fields(data: Any) -> Any:
    """A mapping, such as a group of HDF5 datasets, as a dict whose values are looked up once."""
    if is_instance(data, "zarr", "Group"):
        data = {name: data[name] for name in sorted(data)}
    if not isinstance(data, Mapping):
        return data
    if not data or not all(isinstance(name, str) for name in data):
        raise TypeError(
            "from_indexable takes a dict of arrays, whose keys are the names of the fields; for a "
            "dict of rows, pass list(data.values())"
        )
    if is_instance(data, "datasets", "DatasetDict"):
        raise TypeError(f"a DatasetDict holds the splits {list(data)}; pass one of them")
    return {name: as_fields(part) for name, part in data.items()}


def length_of(data: Any, subject: str = "from_indexable") -> int:
    """The number of rows, after checking that they can be indexed."""
    kind = type(data).__name__
    if isinstance(data, dict):
        lengths = {name: length_of(part, f"field {name!r}") for name, part in data.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"from_indexable needs fields of one length, but got {excerpt(lengths, 400)}"
            )
        return max(lengths.values())
    if takes_arrow_rows(data):
        return int(data.count_rows())
    if is_table(data):
        raise TypeError(f"a {kind} is a table of columns; use from_arrow")
    if isinstance(data, str | bytes):
        raise TypeError(f"{subject} needs the data itself; for a path, use a reader")
    if isinstance(shape := getattr(data, "shape", None), tuple) and not shape:
        raise TypeError(f"{subject} needs rows, and this is a single value")
    if hasattr(data, "__getitem__"):
        # A sparse matrix has a `__len__` that raises.
        if hasattr(data, "__len__") and not hasattr(type(data), "toarray"):
            return len(data)
        if shape is not None:
            return int(shape[0])
    raise TypeError(
        f"{subject} needs __getitem__, and __len__ or a shape, which a {kind} lacks; "
        "for an iterable, use from_generator"
    )
