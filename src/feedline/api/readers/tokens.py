"""`read_tokens`."""

from typing import Any

import numpy as np

from feedline.api.dataset import Dataset
from feedline.errors import DataError, printable, whole
from feedline.sources.token_files import TokenFile, token_type
from feedline.sources.tokens import ReadTokens
from feedline.storage.listing import Files, Listing, Path
from feedline.storage.locations import store_for
from feedline.storage.store import File, StorageOptions
from feedline.storage.urls import without_query


def read_tokens(
    files: Files,
    *,
    dtype: Any = None,
    length: int | None = None,
    root: Path | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Token files as `{"input_ids"}`, in int32. There is no index to build.

    A shuffle permutes the rows' numbers, and a row is read only when it is due.

    Args:
        files: `.bin` files: a path, URL, folder or glob, the prefix of a `.bin` and `.idx`, or a
            list of these. A file with no `.idx` beside it is bare: ids end to end.
        dtype: The type of a bare file's ids, such as "uint16".
        length: Gives consecutive windows of this many ids, across documents, and leaves out what
            remains at each file's end. By default it gives the documents, which needs the `.idx`.
        root: As for the other readers.
        split: As for the other readers.
        storage_options: As for the other readers.
    """
    length = None if length is None else whole("length", length, 1)
    dtype = None if dtype is None else token_type(dtype)
    entries: Any = [files] if isinstance(files, str) or not hasattr(files, "__iter__") else files
    paths = [_completed(entry, storage_options) for entry in entries]
    listing = Listing(
        paths, storage_options, root, extensions=("bin",), split=split, by_number=True
    )
    found = tuple(_described(f, dtype, length) for f in listing if not f.path.endswith(".idx"))
    if not found:
        raise FileNotFoundError(f"there is no .bin file beside {printable(listing.path(0))}")
    return Dataset(ReadTokens(listing.local_entries, found, length).fetched())


def _completed(entry: Path, storage_options: StorageOptions) -> str:
    """A prefix or an index stands for its `.bin`."""
    store, location = store_for(entry, storage_options)
    if not store.is_local and without_query(location).endswith(".bin"):
        return location
    data = _renamed(location, ".idx", ".bin")
    return data if store.find(data) else location


def _renamed(location: str, old: str, new: str) -> str:
    path = without_query(location)
    return path.removesuffix(old) + new + location[len(path) :]


def _described(data: File, dtype: np.dtype[Any] | None, length: int | None) -> TokenFile:
    if index := data.store.find(_renamed(data.location, ".bin", ".idx")):
        file = TokenFile.indexed(data, index)
    else:
        file = TokenFile.bare(data, dtype)
    if dtype is not None and file.dtype != dtype:
        raise DataError(
            f"its ids are {file.dtype.name}, not {dtype.name}; leave out dtype=", data.path
        )
    if not (index or length):
        raise DataError(
            "no .idx file lies beside it to say where its documents are; pass length= for windows",
            data.path,
        )
    return file
