"""`TFRecordWriter`, which writes records one at a time."""

import os
import sys
import weakref
from contextlib import ExitStack
from typing import Any, Self

from feedline import _native
from feedline.errors import one_of
from feedline.storage.commit import Commit
from feedline.storage.compression import Compressing
from feedline.storage.listing import Path
from feedline.storage.locations import store_for
from feedline.storage.store import StorageOptions


class TFRecordWriter:
    """Writes records to one file, which gets its name on `close()` or when the `with` block ends.

    A writer that is never closed is closed when it is dropped or the program ends. If the block or
    the program ends in an error, nothing is left behind. `Dataset.write_tfrecord` is much faster.

    Args:
        path: A path or URL.
        compression: None, "gzip", "zlib" or "zstd", in either case.
        overwrite: Whether to replace an existing file.
        storage_options: Passed to fsspec for a URL.
    """

    def __init__(
        self,
        path: Path,
        compression: str | None = None,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        compression = compression.lower() if compression else None
        one_of("compression", compression, None, "gzip", "zlib", "zstd")
        store, location = store_for(path, storage_options)
        self._path = store.display(location)
        if not overwrite and store.find(location):
            raise FileExistsError(f"{self._path} exists; pass overwrite=True to replace it")
        self._stack = ExitStack()
        output = store.create(self._stack.enter_context(Commit(store, [location])).drafts[0])
        self._stack.callback(output.abandon)
        self._output = Compressing(output, compression) if compression else output
        self._pending = bytearray()
        parts = self._stack, self._output, self._pending
        self._dropped = weakref.finalize(self, _finish_dropped, parts, os.getpid(), _fatal_error())

    def write(self, record: bytes) -> None:
        """Appends one record, such as the result of `fl.serialize_example`."""
        if not self._dropped.alive:
            raise ValueError(f"the writer of {self._path} is closed")
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(
                f"a record is bytes, not {type(record).__name__}; see serialize_example"
            )
        self._pending += _native.frame_record(record)
        if len(self._pending) >= 1 << 20:
            try:
                self._output.write(bytes(self._pending))
            except BaseException as error:  # Part of it may be on disk, so the file is spoilt.
                self.__exit__(type(error), error, None)
                raise
            self._pending.clear()

    def close(self) -> None:
        """Syncs the file to disk and gives it its name."""
        if self._dropped.detach():
            _finish(self._stack, self._output, self._pending)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None:
            self.close()
        self._dropped.detach()
        self._stack.__exit__(kind, error, traceback)


def _finish(stack: ExitStack, output: Any, pending: bytearray) -> None:
    with stack:
        output.write(pending)
        output.finish()


def _finish_dropped(parts: tuple[Any, ...], process: int, earlier_error: object) -> None:
    if process != os.getpid():  # A forked copy leaves the file alone.
        return
    if _fatal_error() is earlier_error:
        _finish(*parts)
    else:
        parts[0].__exit__(GeneratorExit, GeneratorExit(), None)


def _fatal_error() -> BaseException | None:
    """The error that ends the program. A prompt or a notebook, which has `ps1`, goes on."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
