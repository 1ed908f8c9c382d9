"""Locks for what threads share, so that nothing depends on the GIL."""

import os
import threading
from collections.abc import Generator
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")

# For updates of a few lines that never wait, such as those of epochs and counts of skipped rows.
# A fork waits for it, since a child could not release a lock that another thread was holding.
counts_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=counts_lock.acquire,
        after_in_parent=counts_lock.release,
        after_in_child=counts_lock.release,
    )


class LockedGenerator(Generic[Item]):
    """A generator that one thread may close while another is reading it.

    Free-threaded Python 3.14 crashes if that is done to the generator itself.
    """

    def __init__(self, generator: Generator[Item, None, None]) -> None:
        self._generator, self._lock = generator, threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        with self._lock:
            return next(self._generator)

    def close(self) -> None:
        """Leaves a running generator alone. It ends when the thread that reads it lets go of it."""
        if self._lock.acquire(blocking=False):
            try:
                self._generator.close()
            finally:
                self._lock.release()
