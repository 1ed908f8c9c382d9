"""Mapping a local file into memory, and noticing when it changes under the map."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
import pyarrow as pa

from feedline import _native
from feedline.data.columns import Index
from feedline.errors import DataError
from feedline.storage.store import File


def mapped(file: File) -> pa.Buffer:
    """A local file's bytes. Unlike Python's maps, Arrow's hold no file descriptor."""
    with pa.memory_map(os.fsencode(file.anchor)) as stream:
        _check_status(file, os.fstat(stream.fileno()))
        return stream.read_buffer()


def watched(file: File, faulted: Index, number: int) -> pa.Buffer:
    """Like `mapped`. Touching a page that the file has lost would end the process, so this map
    turns into zeros instead, and stores `number` in the array `faulted`."""
    buffer = mapped(file)
    watch = _native.MapWatch(buffer, faulted, number)
    return pa.foreign_buffer(buffer.address, buffer.size, watch) if buffer.size else buffer


@contextmanager
def reading_map(file: File) -> Iterator[pa.Buffer]:
    """A map to copy from. Leaving the block raises if the copy may not be what the file held."""
    faulted = np.zeros(1, np.int64)
    try:
        yield watched(file, faulted, 1)
    finally:
        if faulted.item():
            raise_fault(file)
        check_unchanged([file])


def raise_fault(file: File) -> NoReturn:
    """The error for a map that has turned into zeros."""
    check_unchanged([file])
    raise DataError("the system could not read a part of it; check the disk", file.path)


def check_unchanged(files: Iterable[File]) -> None:
    for file in files:
        try:
            _check_status(file, os.stat(file.anchor))
        except FileNotFoundError:
            raise file.changed() from None


def _check_status(file: File, status: os.stat_result) -> None:
    if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.stamp):
        raise file.changed()
