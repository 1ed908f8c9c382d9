"""A listed file as PyArrow reads it."""

import io
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.config import KIB, MIB
from feedline.engine.budget import current_budget
from feedline.engine.executor import download_all
from feedline.errors import printable
from feedline.storage.store import File

_GAP = 256 * KIB  # Fetching this much between two ranges takes less time than another request.
_REQUEST, _REQUESTS_AT_ONCE = 8 * MIB, 8
_DESCRIPTORS = 64

_open_files: weakref.WeakSet[Any] = weakref.WeakSet()


class Unreadable(Exception):
    """PyArrow cannot read the bytes. A failure of the store is not this."""

    @classmethod
    def of(cls, error: Exception) -> "Unreadable":
        detail = printable(str(error).strip())
        return cls(f"this is damaged or not Parquet ({detail}); restore the file")


class ArrowFile:
    """One file, for one PyArrow reader.

    PyArrow reads a local file itself, without the GIL. That holds a descriptor, so when many files
    are open the rest go through their store, as remote files do.
    """

    def __init__(self, file: File, prefetch: Iterable[range] = ()) -> None:
        self._file, self._stream = file, None
        if file.store.is_local and len(_open_files) < _DESCRIPTORS:
            with suppress(OSError):  # The store then reports it in its own words.
                self._stream = pa.OSFile(file.anchor)
                _open_files.add(self)
        self._ranges = _Ranges(file, () if self._stream else prefetch)

    @property
    def local(self) -> pa.OSFile | None:
        """The open file, unless it is read through its store."""
        return self._stream

    def open(self, **settings: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        with self.reading():
            reader.open(
                self._stream or self._ranges,
                pre_buffer=False,
                page_checksum_verification=True,
                **settings,
            )
        return reader

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns PyArrow's errors into `Unreadable`, unless the store failed or the file changed."""
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if self._ranges.failure or getattr(error, "errno", None):
                raise self._ranges.failure or error from None
            self.check_unchanged()
            raise Unreadable.of(error) from None

    def check_unchanged(self) -> None:
        """The store checks this with each read, but PyArrow's own reads go past it."""
        if self._stream:
            self._file.peek(1)


class _Ranges(io.RawIOBase):
    """A file object that serves reads from ranges fetched beforehand, or else from the store."""

    def __init__(self, file: File, prefetch: Iterable[range]) -> None:
        self._file, self._at = file, 0
        self.failure: Exception | None = None
        requests = _coalesced(prefetch)
        self._starts = [request.start for request in requests]
        if len(requests) > 1:
            self._fetched = list(download_all(self._fetch, requests, _REQUESTS_AT_ONCE))
        else:
            self._fetched = list(map(self._fetch, requests))
        self._reservation = current_budget().reserve(sum(map(len, requests)))

    def _fetch(self, span: range) -> memoryview:
        return memoryview(self._file.peek(len(span), span.start) if span else b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> Any:
        start, data = self._at, memoryview(b"")
        stop = self._file.size if size < 0 else min(start + size, self._file.size)
        if number := bisect_right(self._starts, start):
            first = self._starts[number - 1]
            data = self._fetched[number - 1][start - first : stop - first]
        if len(data) < stop - start:
            try:
                data = self._fetch(range(start, stop))
            except Exception as error:
                self.failure = error
                raise
        self._at += len(data)
        return data


def _coalesced(ranges: Iterable[range]) -> list[range]:
    """Few requests that cover the ranges. Each range lies within one of them."""
    requests: list[range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if requests and span.start - requests[-1].stop <= _GAP and len(requests[-1]) < _REQUEST:
            requests[-1] = range(requests[-1].start, max(span.stop, requests[-1].stop))
        else:
            requests.append(span)
    return requests
