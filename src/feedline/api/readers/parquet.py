"""Reading Parquet files."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, Where, file_dataset, options_in, reader
from feedline.storage.listing import Files, Path
from feedline.storage.names import PARQUET
from feedline.storage.store import StorageOptions


@reader
def read_parquet(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Any = None,
    defaults: Any = None,
    partitions: bool | None = None,
    where: Where | None = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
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
            name. It reaches into structs and lists too. A column that the dict names may be absent
            from some files, even the first.
        partitions: Whether to append the columns that `key=value` folders or a table's log hold.
            By default they are, but for a folder that `files` names outright.
        where: Chooses the files to read. It gets a dict of a file's partition columns, and returns
            True or False: `lambda part: part["year"] >= 2024`. The other files are never opened,
            and the rows keep the seeds and the parts in `split` that they have without it.
    """
    from feedline.formats.parquet.reader import Parquet

    return file_dataset(
        files,
        options_in(locals()),
        Parquet,
        extensions=PARQUET,
        partitions=partitions,
        where=where,
        columns=columns,
        dtype=dtype,
        defaults=defaults,
        recover=on_error == "skip",
    )
