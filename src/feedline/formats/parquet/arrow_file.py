"""A listed file as PyArrow reads it."""

import io
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.config import KIB, MIB
from feedline.engine.budget import current_budget
from feedline.engine.executor import download_all
from feedline.errors import printable
from feedline.storage.store import File

_GAP = 256 * KIB  # Fetching this much between two ranges takes less time than another request.
_REQUEST, _REQUESTS_AT_ONCE = 8 * MIB, 16
_LONG, _SHORTEST_PART = 4 * MIB, MIB  # A longer range is cut into parts, which come side by side.
_LEAST_SHARE = 16 * KIB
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

    Args:
        file: The file.
        prefetch: The column chunks that will be read.
        room: The most bytes of those to hold at a time. By default all are fetched at once.
    """

    def __init__(self, file: File, prefetch: Sequence[range] = (), room: int | None = None) -> None:
        self._file, self._stream = file, None
        if file.store.is_local and len(_open_files) < _DESCRIPTORS:
            with suppress(OSError):  # The store then reports it in its own words.
                self._stream = pa.OSFile(file.anchor)
                _open_files.add(self)
        self._ranges = _Ranges(file, () if self._stream else prefetch, room)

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


class _Span:
    """A range of the file that is read from its start to its end, and the part that is held."""

    def __init__(self, whole: range, share: int) -> None:
        self.whole, self.share = whole, share
        self.start = self.at = whole.start  # of the data, and of the next read
        self.data = memoryview(b"")

    @property
    def stop(self) -> int:
        return self.start + len(self.data)

    @property
    def runs_low(self) -> bool:
        return self.stop < self.whole.stop and 2 * (self.stop - self.at) < self.share

    def advance(self, least: int) -> range:
        """Lets go of what has been read. Gives the bytes that then fill the share, or `least`."""
        self.data = self.data[self.at - self.start :] if self.at >= self.start else self.data[:0]
        self.start = self.at
        return range(self.stop, min(self.at + max(self.share, least), self.whole.stop))


class _Ranges(io.RawIOBase):
    """A file object that serves reads from ranges fetched beforehand, or else from the store.

    Where the ranges do not fit in their room, each has a share of it by its size. Columns are read
    in step, so they run low together, and one round of requests refills them all.
    """

    def __init__(self, file: File, prefetch: Sequence[range], room: int | None) -> None:
        self._file, self._at = file, 0
        self.failure: Exception | None = None
        if room is None:
            self._spans = [_Span(span, len(span)) for span in _coalesced(prefetch)]
        else:
            total = max(sum(map(len, prefetch)), room)
            self._spans = [
                _Span(span, max(room * len(span) // total, _LEAST_SHARE))
                for span in sorted(prefetch, key=lambda span: span.start)
            ]
        self._starts = [span.start for span in self._spans]
        self._refill(self._spans)
        self._reservation = current_budget().reserve(sum(len(span.data) for span in self._spans))

    def _refill(self, spans: Sequence[_Span], least: int = 0) -> None:
        """The first span gets at least so many bytes."""
        missing = [span.advance(0 if number else least) for number, span in enumerate(spans)]
        step = min(max(sum(map(len, missing)) // _REQUESTS_AT_ONCE, _SHORTEST_PART), _REQUEST)
        cuts = [_cut(own, step if len(own) > _LONG else _LONG) for own in missing]
        requests = [part for parts in cuts for part in parts]
        if len(requests) > 1:
            answers = download_all(self._fetch, requests, _REQUESTS_AT_ONCE)
        else:
            answers = map(self._fetch, requests)
        for span, own, parts in zip(spans, missing, cuts):
            if len(parts) == 1 and not span.data:
                span.data = next(answers)
            elif parts:
                data = np.empty(own.stop - span.start, np.uint8).data
                data[: len(span.data)] = span.data
                for part in parts:
                    data[part.start - span.start : part.stop - span.start] = next(answers)
                span.data = data
        next(answers, None)  # This ends the threads.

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
        stop = self._file.size if size < 0 else min(self._at + size, self._file.size)
        try:
            data = self._held(self._at, stop) or self._fetch(range(self._at, stop))
        except Exception as error:
            self.failure = error
            raise
        self._at += len(data)
        return data

    def _held(self, start: int, stop: int) -> memoryview | None:
        """These bytes, if they lie within a span."""
        number = bisect_right(self._starts, start)
        if not number or stop > (span := self._spans[number - 1]).whole.stop:
            return None
        if not span.start <= start <= stop <= span.stop:
            span.at = start
            others = (other for other in self._spans if other is not span and other.runs_low)
            self._refill([span, *others], stop - start)
        span.at = stop
        return span.data[start - span.start : stop - span.start]


def _cut(span: range, step: int) -> list[range]:
    return [span[start : start + step] for start in range(0, len(span), step)]


def _coalesced(ranges: Iterable[range]) -> list[range]:
    """Few requests that cover the ranges. Each range lies within one of them."""
    requests: list[range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if requests and span.start - requests[-1].stop <= _GAP and len(requests[-1]) < _REQUEST:
            requests[-1] = range(requests[-1].start, max(span.stop, requests[-1].stop))
        else:
            requests.append(span)
    return requests
