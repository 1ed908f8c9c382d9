"""Mapping a local file into memory."""

import os

import pyarrow as pa

from feedline.storage.store import File


def mapped(file: File) -> pa.Buffer:
    """A local file's bytes. Unlike Python's maps, Arrow's hold no file descriptor."""
    with pa.memory_map(os.fsencode(file.anchor)) as stream:
        status = os.fstat(stream.fileno())
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.stamp):
            raise file.changed()
        return stream.read_buffer()
