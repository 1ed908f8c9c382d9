"""From a path or URL to its store: `Store` is the local disk, and `RemoteStore` all else."""

import os
import re
from typing import Any
from urllib.parse import quote

from feedline.errors import printable
from feedline.storage.store import File, StorageOptions, Store
from feedline.storage.urls import is_url, without_query


def store_for(
    path: Any, storage_options: StorageOptions = None, earlier: Store | None = None
) -> tuple[Store, str]:
    """The store that holds a path or URL, and the location within it. It may be `earlier`, the
    store of another path in the same list."""
    location = os.fsdecode(path)
    if uri := re.match(r"file:(?://(?:localhost(?=/))?|(?=/))(.*)", location, re.DOTALL):
        location = _local_path(uri[1])
    if not is_url(location):
        return earlier if earlier and earlier.is_local else Store(), os.path.expanduser(location)
    if earlier and earlier.serves(location):
        return earlier, location
    from feedline.storage.remote import RemoteStore  # fsspec is slow to import.

    return RemoteStore(location, storage_options), location


def _local_path(written: str) -> str:
    """A `file:` URI is percent-encoded, but people also put a plain path after `file://`."""
    from urllib.request import url2pathname

    plain = re.match(r".*%[^/]*", written)  # up to the last name with an escape in it
    return written if plain and os.path.lexists(plain[0]) else url2pathname(quote(written, "/%:"))


def existing_file(path: Any, storage_options: StorageOptions) -> File:
    store, location = store_for(path, storage_options)
    if (file := store.find(location)) is None:
        raise FileNotFoundError(f"there is no file {printable(store.display(location))}")
    return file


def split_location(location: str) -> tuple[str, str]:
    """(the folder with its last separator, the name), so that adding them gives the location."""
    path = without_query(location) if "?" in location else location
    cut = max(path.rfind("/"), path.rfind(os.sep)) + 1
    return location[:cut], location[cut:]
