"""The public sources that read no files, and those that combine datasets."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.data.structure import leaves, map_leaves
from feedline.errors import excerpt, function
from feedline.formats.missing import Gaps
from feedline.ops.combine import zipped
from feedline.ops.get_item import GetItem
from feedline.plan.node import plan_of
from feedline.sources import indexable, memory
from feedline.sources.custom import Source
from feedline.sources.generator import FromGenerator


@explains_arguments
def from_tensor_slices(tensors: Any) -> Dataset:
    """The slices along the first axis of an array, or of tuples and dicts of arrays.

    The data is copied, so later changes to it do not show. Only a memory map is left in its file,
    and read as its rows are needed. A list is an array: Python floats in it become float32, ints
    int64, and lists of different lengths become rows of different lengths.
    """
    return Dataset(memory.slices_of(tensors))


def from_indexable(data: Any) -> Dataset:
    """The elements `data[0]` to `data[len(data) - 1]`, each fetched only when it is due.

    It takes anything with a length or a `shape` that can be indexed, and copies none of it: a list
    of dicts, a PyTorch, Hugging Face or Lance dataset, an HDF5 or Zarr array, or a memory map. A
    dict of these, or an HDF5 or Zarr group, gives dict rows. Arrays, those datasets and objects
    with `__getitems__` are asked for many rows at a time.

    Shuffles, splits and ranks work on the indices. `fl.Loader(workers=)` fetches in other
    processes, and `ignore_errors` leaves out the rows that fail.
    """
    data = indexable.as_fields(data)
    rows = indexable.length_of(data)
    if isinstance(data, np.ndarray) and data.dtype.kind in "iufbc":
        return Dataset(indexable.ArrayRows("from_indexable", rows, data).fetched())
    return Dataset(GetItem(memory.RowNumbers("from_indexable", rows), indexable.Item(data)))


def from_source(source: Source, *, defaults: Any = None) -> Dataset:
    """Dict rows from a `Source` of your own, one partition after another.

    Shuffles, splits, ranks, Ray, seeking and saved states work as they do for files. Each call of
    `read` must give exactly the rows that it was asked for, with the fields and types of the first.

    Args:
        source: Its partitions and first rows are read at once.
        defaults: What replaces the nulls in its tables, as for `read_csv`.
    """
    from feedline.sources.custom_rows import FromSource

    if not isinstance(source, Source):
        raise TypeError(
            f"from_source takes an instance of a subclass of fl.Source, not {excerpt(source)}"
        )
    return Dataset(FromSource.of(source, defaults))


@explains_arguments
def range(*bounds: int, output_type: Any = np.int64) -> Dataset:
    """The numbers of Python's `range(stop)` or `range(start, stop[, step])`."""
    return Dataset(memory.range_of(bounds, output_type))


@explains_arguments
def from_generator(generator: Callable[..., Iterable[Any]], *, args: Iterable[Any] = ()) -> Dataset:
    """The elements that `generator(*args)` yields. It is called again for each pass.

    Resuming runs it from its start, so it must yield the same elements each time. A pass that
    finds it used up is an error. So is the end of a pass that went on where another had stopped.
    """
    return Dataset(FromGenerator(function(generator), tuple(args)))


def from_arrow(table: Any, *, defaults: Any = None) -> Dataset:
    """Dict rows from anything with Arrow's stream interface, such as pandas, Polars or DuckDB.

    Args:
        table: It is read into memory at once.
        defaults: As for `read_csv`.
    """
    table = pa.table(table)
    if not table.num_columns:
        raise ValueError("the table has no columns")
    return Dataset(memory.FromArrow(Gaps.of(table, defaults).columns(table)))


@explains_arguments
def zip(*datasets: Any, aligned: bool = True) -> Dataset:
    """One element of each dataset at a time, until one ends. Origins are the first dataset's.

    Takes the datasets as arguments, or as one nest of tuples and dicts that elements then mirror.

    Args:
        aligned: Refuses inputs that would slip against each other, as when one skips bad rows, and
            two equal shuffles of one dataset. Pass False if it does not matter which rows meet.
    """
    nest = datasets[0] if len(datasets) == 1 else datasets
    numbers = count()
    plans = tuple(map(plan_of, leaves(nest)))
    if not plans:
        raise TypeError("zip needs at least one dataset")
    return Dataset(zipped(plans, map_leaves(lambda _: next(numbers), nest), aligned))
