"""`where=`: choosing a table's files by their partition columns."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from feedline.api.readers.hive import partition_columns
from feedline.data.arrow import from_arrow
from feedline.data.columns import Column, Index
from feedline.errors import excerpt, printable
from feedline.storage.listing import Listing
from feedline.storage.locations import split_location
from feedline.storage.snapshot import Table

_FILTER = "choose rows by other columns with filter() or filter_batches()"


class _Partition(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(
            f"where= asks for {name!r}, but this file's partition columns are "
            f"{excerpt(list(self), 300)}; {_FILTER}"
        )


def chosen_files(listing: Listing, where: Callable[..., Any], arguments: dict[str, Any]) -> Index:
    """The numbers of the files to read. No file is opened, and each partition is asked once."""
    if not callable(where):
        raise TypeError(
            "where must be a function of a dict of partition columns, such as "
            f"lambda part: part['year'] >= 2024, not {excerpt(where)}"
        )
    tables = [table for entry in listing.entries for table in entry.tables]
    numbers, partitions = _of_tables(listing, tables) if tables else _of_folders(listing, arguments)
    if not any(partitions):
        raise ValueError(
            f"where= chooses files by their partition columns, and {printable(listing.path(0))} "
            f"has none, such as a folder named key=value would give; {_FILTER}"
        )
    verdicts = np.zeros(len(partitions), bool)
    for number, partition in enumerate(partitions):
        try:
            verdict = where(_Partition(partition))
        except Exception as error:
            path = printable(listing.path(numbers.index(number)))
            error.add_note(f"in where=, for {path}, which has {excerpt(partition, 300)}")
            raise
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(f"where must return True or False, not {excerpt(verdict)}")
        verdicts[number] = verdict
    if not verdicts.any():
        first, last = (excerpt(partitions[n], 300) for n in (0, -1))
        raise FileNotFoundError(
            f"where= is false for all {len(listing)} files, whose partitions go from {first} to "
            f"{last}; check its values and their types"
        )
    return np.flatnonzero(verdicts[numbers])


def _of_folders(
    listing: Listing, arguments: dict[str, Any]
) -> tuple[list[int], list[dict[str, Any]]]:
    """The number of each file's partition, and the partitions."""
    folders: dict[str, int] = {}
    numbers = [folders.setdefault(split_location(p)[0], len(folders)) for p in listing.paths()]
    columns = partition_columns(listing, arguments)
    firsts = np.unique(numbers, return_index=True)[1].tolist()
    return numbers, [{name: _value(own, n) for name, own in columns.items()} for n in firsts]


def _of_tables(listing: Listing, tables: list[Table]) -> tuple[list[int], list[dict[str, Any]]]:
    """The same, from the logs of Delta and Iceberg tables."""
    owners = {location: table for table in tables for location in table.files}
    known: dict[str, int] = {}
    numbers, partitions = [], list[dict[str, Any]]()
    for location in (entry.folder + name for entry in listing.entries for name in entry.names):
        scalars: Mapping[str, Any] = {}
        if table := owners.get(location):
            scalars = table.partitions[location]
        numbers.append(known.setdefault(repr(scalars), len(known)))
        if len(partitions) < len(known):
            partitions.append({name: _from_scalar(value) for name, value in scalars.items()})
    return numbers, partitions


def _from_scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return value
    return _value(from_arrow(pa.repeat(value, 1)), 0)


def _value(column: Column, row: int) -> Any:
    """As a row would have it. A missing integer or boolean, which no row can have, is None."""
    one = column.slice(row, row + 1)
    return None if one.first_undeliverable() else next(iter(one.rows()))
