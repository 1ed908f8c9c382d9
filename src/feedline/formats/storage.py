"""Where files live: `Store` is the local disk, and `RemoteStore` is everything with a URL."""

import os
import re
from typing import Any

from feedline.formats.store import File, Output, StorageOptions, Store
from feedline.formats.urls import is_url, without_query

__all__ = ["File", "Output", "StorageOptions", "Store", "split_location", "store_for"]


def store_for(path: Any, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """The store that holds a path or URL, and the location within it."""
    location = re.sub(r"^file://", "", os.fsdecode(path))
    if not is_url(location):
        return Store(), os.path.expanduser(location)
    from feedline.formats.remote import RemoteStore  # fsspec is slow to import.

    return RemoteStore(location, storage_options), location


def split_location(location: str) -> tuple[str, str]:
    """(the folder with its last separator, the name), so that adding them gives the location."""
    path = without_query(location)
    cut = max(path.rfind("/"), path.rfind(os.sep)) + 1
    return location[:cut], location[cut:]
