"""Where the record batches of an Arrow file lie, and reading some of them.

PyArrow tells a batch's number of rows only by decompressing it, and cannot seek in a stream. So the
headers of the messages are read here, and PyArrow reads the rest.
"""

from __future__ import annotations

import io
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from feedline.data.columns import Index, offsets_of
from feedline.errors import DataError, printable
from feedline.formats.parquet.arrow_file import Unreadable
from feedline.storage import signatures
from feedline.storage.mapping import reading_map
from feedline.storage.store import File

_MAGIC, _MESSAGE = b"ARROW1", b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_HEADER = 4096  # bytes that hold most headers, and so save a remote file a second request
_CUT = "the file is cut short; copy it again, or have its writer close it"


class Batch(NamedTuple):
    span: range  # the bytes of its message
    rows: int
    is_compressed: bool
    dictionaries: tuple[range, ...] = ()  # in a stream, the messages that define its dictionaries


@dataclass(frozen=True)
class Batches:
    """All of a file's record batches. They are described as a Parquet footer's row groups are."""

    schema: pa.Schema
    batches: Sequence[Batch]
    starts: Index  # the first row of each, and then the number of rows
    schema_span: range | None  # the first message of a stream; None in the file format

    @classmethod
    def of(cls, file: File) -> Batches:
        head = file.peek(signatures.HEAD) if file.size else b""
        if not head.startswith((_MAGIC, _MESSAGE)):
            raise Unreadable(_other_kind(file, head))
        with content_of(file) as content:
            if head.startswith(_MAGIC):
                span, batches = None, _batches_in_file(content, file.size)
                schema = pa.ipc.open_file(content.stream([range(file.size)])).schema
            else:
                span, batches = _batches_in_stream(content, file.size)
                schema = pa.ipc.open_stream(content.stream([span])).schema
            _check_names(schema)
        return cls(schema, batches, offsets_of([batch.rows for batch in batches]), span)

    @property
    def sizes(self) -> list[int]:
        return [len(batch.span) for batch in self.batches]

    def group_of(self, row: int) -> int:
        return int(self.starts.searchsorted(row, "right")) - 1

    def read(self, content: Content, numbers: range, fields: list[int]) -> Iterator[Any]:
        """Some columns of consecutive batches, unchecked, and perhaps still in the map."""
        options = pa.ipc.IpcReadOptions(included_fields=fields)
        if self.schema_span is None:
            whole = pa.ipc.open_file(content.stream([range(content.size)]), options=options)
            return map(whole.get_batch, numbers)
        first, last = self.batches[numbers[0]], self.batches[numbers[-1]]
        spans = [self.schema_span, *first.dictionaries, range(first.span.start, last.span.stop)]
        return (batch for batch in pa.ipc.open_stream(content.stream(spans), options=options))


class _StoreFailure(BaseException):
    """Carries an error of the store past `_as_damage`, which takes an OSError to be PyArrow's."""


@contextmanager
def _in_store() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _StoreFailure(error) from None


@contextmanager
def content_of(file: File) -> Iterator[Content]:
    """A file's bytes. Within the block, PyArrow's errors are raised as `Unreadable`."""
    with reading_map(file) if file.store.is_local else nullcontext() as buffer, _as_damage():
        yield Content(file, buffer)


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _StoreFailure as failure:
        raise failure.args[0] from None
    except (pa.ArrowException, OSError, ValueError, struct.error) as error:
        reason = printable(str(error).partition("\n")[0][:200])
        raise Unreadable(f"the Arrow data is damaged ({reason}); copy or write it again") from None


def _check_names(fields: Iterable[pa.Field]) -> None:
    for field in fields:
        field.name  # noqa: B018 (it raises if the name is not UTF-8)
        _check_names(map(field.type.field, range(field.type.num_fields)))


def _other_kind(file: File, head: bytes) -> str:
    try:
        signatures.check_kind(file.path, head, signatures.ARROW)
    except DataError as error:
        return error.reason
    if head.startswith(b"FEA1"):
        return "this is version 1 of Feather; write it again with pyarrow.feather.write_feather"
    if _MAGIC.startswith(head) or _MESSAGE.startswith(head):
        return _CUT
    return "this is not an Arrow file or stream"


class Content:
    """A file's bytes: mapped if it is local, and otherwise fetched as they are asked for."""

    def __init__(self, file: File, buffer: pa.Buffer | None) -> None:
        self._file, self.size = file, file.size
        self._map = None if buffer is None else memoryview(buffer).cast("B")

    def at(self, start: int, count: int) -> bytes | memoryview:
        if self._map is not None:
            return self._map[start : start + count]
        with _in_store():
            return self._file.peek(count, start) if count else b""

    def stream(self, spans: Sequence[range]) -> pa.PythonFile:
        return pa.PythonFile(_Spans(self, spans), "r")


class _Spans(io.RawIOBase):
    """Ranges of a file, end to end. No message crosses the end of one, so no read has to."""

    def __init__(self, content: Content, spans: Sequence[range]) -> None:
        self._content, self._spans, self._position = content, spans, 0
        self._ends = list(accumulate(map(len, spans)))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._ends[-1])[whence]
        return self._position

    def read_buffer(self, count: int) -> bytes | memoryview:
        """PyArrow prefers this to `read`, and does not copy the result."""
        if (number := bisect_right(self._ends, self._position)) == len(self._spans):
            return b""
        left = self._ends[number] - self._position
        data = self._content.at(self._spans[number].stop - left, min(count, left))
        self._position += len(data)
        return data

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))


class _Table(NamedTuple):
    """A table of FlatBuffers. Fields go by their places in Arrow's Message.fbs and File.fbs."""

    data: bytes | memoryview
    start: int

    @classmethod
    def root(cls, data: bytes | memoryview) -> _Table:
        return cls(data, cls(data, 0).unpack("<I", 0))

    def unpack(self, format: str, place: int) -> int:
        if place < 0:
            raise ValueError("an offset in a header is negative")
        return int(struct.unpack_from(format, self.data, place)[0])

    def place(self, field: int) -> int | None:
        """None for a field that is absent, or has its default."""
        layout, entry = self.start - self.unpack("<i", self.start), 4 + 2 * field
        offset = self.unpack("<H", layout + entry) if entry < self.unpack("<H", layout) else 0
        return self.start + offset if offset else None

    def number(self, field: int, format: str) -> int:
        return 0 if (place := self.place(field)) is None else self.unpack(format, place)

    def child(self, field: int) -> _Table:
        """A table or a vector."""
        if (place := self.place(field)) is None:
            raise ValueError("a header lacks a field")
        return _Table(self.data, place + self.unpack("<I", place))

    def first_numbers(self, field: int, size: int) -> Iterator[int]:
        """The first int64 of each struct in a vector."""
        if self.place(field) is not None:
            start = self.child(field).start
            for item in range(self.unpack("<I", start)):
                yield self.unpack("<q", start + 4 + item * size)


class _Message(NamedTuple):
    kind: int
    header: _Table
    span: range

    @classmethod
    def at(cls, content: Content, start: int, size: int) -> _Message | None:
        """None for the marker that ends a stream."""
        if len(data := content.at(start, _HEADER)) < 8:
            raise Unreadable(_CUT)
        if start < 0 or data[:4] != _MESSAGE:
            raise ValueError(f"no message begins at byte {start:,}")
        if not (length := int.from_bytes(data[4:8], "little")):
            return None
        if start + 8 + length > size:
            raise Unreadable(_CUT)
        fits = 8 + length <= len(data)
        table = _Table.root(data[8 : 8 + length] if fits else content.at(start + 8, length))
        if (stop := start + 8 + length + table.number(3, "<Q")) > size:
            raise Unreadable(_CUT)
        return cls(table.number(1, "<B"), table.child(2), range(start, stop))

    def batch(self, dictionaries: tuple[range, ...] = ()) -> Batch:
        rows = self.header.number(0, "<q")
        first_column = next(self.header.first_numbers(1, 16), None)
        if self.kind != _RECORD_BATCH or rows < 0 or rows != first_column:
            raise ValueError(f"the message at byte {self.span.start:,} is no sound record batch")
        return Batch(self.span, rows, self.header.place(3) is not None, dictionaries)


def _batches_in_file(content: Content, size: int) -> list[Batch]:
    """A file ends in its footer, the footer's length, and "ARROW1"."""
    if size < 18 or (tail := content.at(size - 10, 10))[4:] != _MAGIC:
        raise Unreadable(_CUT)
    if (length := int.from_bytes(tail[:4], "little")) > size - 18:
        raise ValueError("its footer is longer than the file")
    batches = []
    for start in _Table.root(content.at(size - 10 - length, length)).first_numbers(3, 24):
        if (message := _Message.at(content, start, size)) is None:
            raise ValueError(f"no message begins at byte {start:,}")
        batches.append(message.batch())
    # A footer that has lost an entry, or has one twice, would otherwise lose rows without a word.
    start = max((batch.span.stop for batch in batches), default=8)
    while content.at(start, 4) == _MESSAGE and (message := _Message.at(content, start, size)):
        if message.kind == _RECORD_BATCH:
            raise ValueError(f"its footer lacks the batch at byte {start:,}")
        start = message.span.stop
    if len({batch.span for batch in batches}) < len(batches):
        raise ValueError("its footer lists a batch twice")
    return batches


def _batches_in_stream(content: Content, size: int) -> tuple[range, list[Batch]]:
    """Also gives the bytes of the schema. Only its end marker tells that a stream is whole."""
    if (first := _Message.at(content, 0, size)) is None or first.kind != _SCHEMA:
        raise ValueError("the stream does not begin with a schema")
    batches, start = [], first.span.stop
    by_id: dict[int, list[range]] = {}
    current: tuple[range, ...] = ()
    while message := _Message.at(content, start, size):
        if message.kind == _DICTIONARY:
            key, adds = message.header.number(0, "<q"), message.header.number(2, "<B")
            by_id[key] = [*(by_id.get(key, ()) if adds else ()), message.span]
            spans = (span for own in by_id.values() for span in own)
            current = tuple(sorted(spans, key=lambda span: span.start))
        else:
            batches.append(message.batch(current))
        start = message.span.stop
    if start + 8 < size:
        raise Unreadable(
            f"more follows the end of the Arrow stream at byte {start + 8:,}; "
            "write each stream to a file of its own"
        )
    return first.span, batches
