"""Reading JSON files."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, Where, file_dataset, options_in, reader
from feedline.storage.listing import Files, Path
from feedline.storage.names import JSON
from feedline.storage.store import StorageOptions


@reader
def read_jsonl(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Any = None,
    defaults: Any = None,
    encoding: str = "utf-8",
    partitions: bool | None = None,
    where: Where | None = None,
    table: str | bool | None = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Dict rows from JSON Lines files, or from files that hold one JSON array of objects.

    An object becomes a dict, and a list of objects a dict of lists. An absent key or a null is
    missing. The types come from the first rows, and a later value that does not fit is an error.

    Args:
        columns: The keys to read, in this order. Default: all.
        partitions: Whether to append a key for each `key=value` folder, as `read_parquet` does.
        where: Chooses the files to read by those keys, as in `read_parquet`.
        dtype: A type for all keys, or a dict by key. `"json"` delivers a value of any shape as
            `json.loads` gives it. Any other type holds for all the values inside a list or an
            object. Name an inner key as `{"meta": {"id": str}}` or `{"meta/id": str}`. `str`
            keeps a number or a boolean as it is written, a number type takes `"17"`, and an
            integer type takes `17.0`.
        defaults: What replaces missing values, also inside lists and objects: a dict like that of
            `dtype`, or one value for all the keys that it suits. A key that the dict names may be
            absent from the first files, if the last file has it.
        encoding: The files' text encoding.
        table: For a file that is one object: the key of its list of rows; True if it is a table
            as pandas' `to_json` writes it, or a list for each column; False if it is one row. By
            default, an object that may be a table is an error. Where True could mean either of
            pandas' orientations, give "columns" or "index".
    """
    from feedline.formats.json.reader import JsonLines
    from feedline.formats.json.table_reader import JsonTables

    if not isinstance(table, str | bool | None):
        raise TypeError(f"table must be a key, True or False, not {table!r}")
    return file_dataset(
        files,
        options_in(locals()),
        JsonLines if table in (None, False) else JsonTables,
        extensions=JSON,
        partitions=partitions,
        where=where,
        encoding=encoding,
        columns=columns,
        dtype=dtype,
        defaults=defaults,
        table=table,
    )
