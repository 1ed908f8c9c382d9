"""A file's footer, and the cache of those that were read."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline import _native
from feedline.config import KIB
from feedline.data.columns import Array, Index, offsets_of
from feedline.errors import DataError
from feedline.formats.parquet.arrow_file import Unreadable
from feedline.storage import signatures
from feedline.storage.store import File

_FIRST_READ = 64 * KIB
_CACHED_COLUMN_CHUNKS = 100_000  # Each takes about 700 bytes in a parsed footer.


class ColumnChunk(NamedTuple):
    """As in native/parquet/footer.h, which says what the members mean."""

    type: int
    encodings: int
    values: int
    nulls: int
    compressed: int
    uncompressed: int
    string_bytes: int
    data_page: int
    dictionary_page: int
    longest_extreme: int
    codec: int


_COLUMN_CHUNK = np.dtype([(name, np.int64) for name in ColumnChunk._fields])


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    starts: Index  # the first row of each row group, then the number of rows
    sizes: Sequence[int]  # of each row group: encoded, but not compressed
    chunks: Array  # a record for each row group and Parquet column
    int96_unit: str  # what `schema` reads those timestamps as

    @classmethod
    def read(cls, file: File, int96_unit: str) -> "Footer":
        tail = _tail(file)
        try:
            return cls._parse(tail, int96_unit)
        except (pa.ArrowException, OSError, ValueError) as error:
            damage = Unreadable.of(error)
        try:
            signatures.check_kind(file.path, file.peek(signatures.HEAD), signatures.PARQUET)
        except DataError as error:  # As damage, it lets `on_error="skip"` go on to the next file.
            damage = Unreadable(error.reason)
        raise damage

    @classmethod
    def _parse(cls, tail: bytes, int96_unit: str) -> "Footer":
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(tail), coerce_int96_timestamp_unit=int96_unit)
        metadata, schema = reader.metadata, reader.schema_arrow
        reader.column_paths  # noqa: B018 (it raises if a name is not UTF-8)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        if any(g.num_rows < 0 or g.num_columns != metadata.num_columns for g in groups):
            raise ValueError("the footer's row groups do not match its schema")
        chunks = _native.column_chunks(tail[-_footer_bytes(tail) :]).view(_COLUMN_CHUNK)
        starts = offsets_of([group.num_rows for group in groups])
        sizes = [group.total_byte_size for group in groups]
        chunks = chunks.reshape(len(groups), metadata.num_columns)
        return cls(metadata, schema, starts, sizes, chunks, int96_unit)

    def group_of(self, row: int) -> int:
        return int(self.starts.searchsorted(row, "right")) - 1

    @property
    def weight(self) -> int:
        """Its memory in column chunks. The schema and the fixed costs count as a few more."""
        return int(self.metadata.num_columns * (len(self.sizes) + 1) + 8)


def _tail(file: File) -> bytes:
    """The end of a file, with all of its footer if it has one."""
    count = min(_FIRST_READ, file.size)
    tail = file.peek(count, file.size - count) if count else b""
    if tail.endswith(b"PAR1") and count < (size := _footer_bytes(tail)) <= file.size:
        return file.peek(size - count, file.size - size) + tail
    return tail


def _footer_bytes(tail: bytes) -> int:
    """A file ends in its metadata, the metadata's length, and "PAR1"."""
    return int.from_bytes(tail[-8:-4], "little") + 8


class _FooterCache:
    """The footers that were used last, for all datasets and threads of this process."""

    def __init__(self) -> None:
        self._footers: OrderedDict[Any, Footer] = OrderedDict()
        self._held = 0
        self.lock = threading.Lock()

    def get(self, dataset: object, file: File, int96_unit: str) -> Footer:
        """Datasets share no footers, since some servers cannot tell that a file was replaced."""
        key = dataset, file, int96_unit
        with self.lock:
            if key in self._footers:
                self._footers.move_to_end(key)
                return self._footers[key]
        footer = Footer.read(file, int96_unit)
        with self.lock:
            if self._footers.setdefault(key, footer) is footer:
                self._held += footer.weight
            while self._held > _CACHED_COLUMN_CHUNKS and len(self._footers) > 1:
                self._held -= self._footers.popitem(last=False)[1].weight
        return footer


footers = _FooterCache()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at the moment of a fork.
    os.register_at_fork(after_in_child=lambda: setattr(footers, "lock", threading.Lock()))
