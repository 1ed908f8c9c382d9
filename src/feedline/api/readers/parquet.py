"""Reading Parquet files."""

from collections.abc import Sequence
from typing import Any, Unpack

from feedline.api.dataset import Dataset
from feedline.api.readers.common import ReadOptions, file_dataset
from feedline.storage.listing import Files
from feedline.storage.names import PARQUET


def read_parquet(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Any = None,
    defaults: Any = None,
    partitions: bool | None = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Dict rows from Parquet files, with the columns and types of the first file.

    A Delta or Iceberg table's folder gives its latest version, with the table's columns.

    Args:
        files: A path, folder, glob, URL or shard prefix, or a list of these.
        columns: The columns to read, in this order. Default: all.
        dtype: A type for all columns, or a dict of types by name. "outer/inner" names a field of a
            struct, and a list's type is that of its items. "json" delivers a nested column, or one
            of JSON text, as Python lists and dicts.
        defaults: What replaces nulls: one value for all the columns that it suits, or a dict by
            name. It reaches into structs and lists too.
        partitions: Whether to append the columns that `key=value` folders or a table's log hold.
            By default they are, but for a folder that `files` names outright.
        options: See `ReadOptions`.
    """
    from feedline.formats.parquet.reader import Parquet

    return file_dataset(
        files,
        options,
        Parquet,
        extensions=PARQUET,
        partitions=partitions,
        columns=columns,
        dtype=dtype,
        defaults=defaults,
        recover=options.get("on_error") == "skip",
    )
