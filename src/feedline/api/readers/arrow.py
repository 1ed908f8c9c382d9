"""Reading Arrow files."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, Where, file_dataset, options_in, reader
from feedline.storage.listing import Files, Path
from feedline.storage.names import ARROW
from feedline.storage.store import StorageOptions


@reader
def read_arrow(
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
    """Dict rows from Arrow IPC files and streams, Feather files, and `save_to_disk` folders.

    The columns and types are those of the first file. Local files are mapped, and only the rows and
    columns that are needed are copied. A compressed or remote file is read in whole record
    batches.

    Args:
        files: A path, folder, glob, URL or shard prefix, or a list of these.
        columns: The columns to read, in this order. Default: all.
        dtype: As for `read_parquet`.
        defaults: As for `read_parquet`.
        partitions: As for `read_parquet`.
        where: As for `read_parquet`.
    """
    from feedline.formats.arrow.reader import Arrow

    return file_dataset(
        files,
        options_in(locals()),
        Arrow,
        extensions=ARROW,
        partitions=partitions,
        where=where,
        columns=columns,
        dtype=dtype,
        defaults=defaults,
        recover=on_error == "skip",
    )
