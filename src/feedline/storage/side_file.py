"""Files of ours that only save work, such as indexes. Failing to keep one is no error."""

import os
from collections.abc import Iterator
from contextlib import suppress

from feedline.errors import DataError
from feedline.plan.digest import digest
from feedline.storage.commit import write_atomically
from feedline.storage.store import Store


class SideFile:
    """It lies beside the data or, where that is read-only or no file, in the user's cache."""

    def __init__(self, store: Store | None, location: str, suffix: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        spare = os.path.join(cache, "feedline", digest(os.fsencode(location)) + suffix)
        self._places = [(store, location), (Store(), spare)] if store else [(Store(), spare)]

    def contents(self) -> Iterator[bytes]:
        """The content of each copy that exists."""
        for store, location in self._places:
            with suppress(OSError, DataError):
                if file := store.find(location):
                    yield file.content()

    def write(self, content: bytes) -> None:
        for store, location in self._places:
            with suppress(OSError, NotImplementedError):
                if not _is_marked_read_only(store, location):
                    write_atomically(store, location, content)
                    return

    def remove(self) -> None:
        for store, location in self._places:
            with suppress(OSError, NotImplementedError):
                store.remove(location)


def _is_marked_read_only(store: Store, location: str) -> bool:
    """The system lets root write to such a folder, and in containers most jobs run as root."""
    folder = os.path.dirname(location) or "."
    return store.is_local and os.path.isdir(folder) and not os.stat(folder).st_mode & 0o222
