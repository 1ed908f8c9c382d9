"""Cutting a file into chunks of whole records, for every format that is a stream of them."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from feedline import _native
from feedline._native import Damage
from feedline.core.block import Json
from feedline.core.columns import Index
from feedline.core.errors import DataError
from feedline.core.options import MIB, Options, current_options
from feedline.core.provenance import Memo
from feedline.core.structure import Nest
from feedline.formats import streams
from feedline.formats.store import File

Frames: TypeAlias = tuple[Index, Index, list[tuple[int, Damage]], int, int]
Faults: TypeAlias = dict[int, str]  # what is wrong, by row


class Position(NamedTuple):
    """The start of a record. Offsets count decompressed, decoded bytes."""

    offset: int = 0
    row: int = 0
    line: int | None = None  # line ends before it, where known


@dataclass(frozen=True)
class Layout:
    """What the start of a file says about how to read the rest."""

    compression: str | None
    start: Position = field(default_factory=Position)
    details: Any = None


@dataclass
class Chunk:
    file: File
    position: Position
    layout: Layout
    data: Any
    starts: Index
    ends: Index
    damaged: Faults = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def spans(self) -> tuple[Any, Index, Index]:
        return self.data, self.starts, self.ends

    def only(self, rows: Any) -> Chunk:
        """Some of the records, for decoding."""
        return Chunk(
            self.file, self.position, self.layout, self.data, self.starts[rows], self.ends[rows]
        )

    def between(self, start: int, stop: int) -> Chunk:
        """Those of the file's rows [start, stop) that are in this chunk."""
        first = self.position.row
        rows = range(len(self))[max(start - first, 0) : max(stop - first, 0)]
        part = self.only(slice(rows.start, rows.stop))
        part.position = self.position._replace(row=first + rows.start)
        part.damaged = {row - rows.start: why for row, why in self.damaged.items() if row in rows}
        return part

    def intact(self) -> tuple[Index, Chunk]:
        """The undamaged records and their numbers in this chunk."""
        rows = np.delete(np.arange(len(self)), list(self.damaged))
        return rows, self.only(rows)

    def record(self, row: int) -> bytes:
        return bytes(self.data[self.starts[row] : self.ends[row]])


class Format:
    """How to read one kind of file. `chunks` runs in order, `decode` on many at once."""

    name: ClassVar[str]

    def settings(self) -> dict[str, Json]:
        """What a saved state must agree on."""
        return {}

    def provenance(self) -> Any:
        return vars(self)

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        raise NotImplementedError

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        """Columns with a row for each record, and the rows among them that are bad."""
        raise NotImplementedError

    def marks(self, file: File) -> tuple[Index, Sequence[int]]:
        """For a format with an index of its own: the rows at which `chunks` can start, followed by
        the number of rows, and the offset of each start."""
        raise NotImplementedError

    def errors(self, chunk: Chunk, faults: Faults) -> list[DataError]:
        first = chunk.position.row
        return [
            DataError(why, chunk.file.path, record=first + row)
            for row, why in sorted(faults.items())
        ]

    def sample(self, files: tuple[File, ...], recover: bool = True) -> list[Chunk]:
        """The first records, from which types are inferred. No option changes which they are.

        They are 10,000, or fewer if they pass 1 MiB, but 100 unless those pass 64 MiB. They come
        from 64 files at most.
        """
        fixed = replace(current_options(), threads=1, block_rows=None, memory_limit=4 * MIB)
        found: list[Chunk] = []
        rows = size = 0
        for file in files:
            if len({chunk.file for chunk in found}) == 64:
                break
            for chunk in self.chunks(file, fixed, recover):
                counts = rows + np.arange(1, len(chunk) + 1)
                sizes = size + (chunk.ends - chunk.starts).cumsum()
                enough = (counts >= 10_000) | (sizes >= np.where(counts >= 100, MIB, 64 * MIB))
                if enough.any():
                    stop = chunk.position.row + int(enough.argmax()) + 1
                    return [*found, chunk.between(0, stop).intact()[1]]
                found.append(chunk.intact()[1])
                rows, size = rows + len(chunk), int(sizes.max(initial=size))
        return found


class Scanned(Format):
    """A format whose records a kernel finds in a buffer."""

    header_size: ClassVar[int] = 0  # the bytes of a record that come before its span
    limit: ClassVar[str] = "max_line_bytes"

    def __init__(self, encoding: str | None) -> None:
        """`encoding` is None for a binary format."""
        self.encoding = encoding and codecs.lookup(encoding).name
        self._known_layouts: Memo[File, Layout] = Memo()

    def settings(self) -> dict[str, Json]:
        return {"encoding": self.encoding} if self.encoding else {}

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        raise NotImplementedError

    def explain(self, damage: Damage) -> str:
        raise NotImplementedError

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        return Layout(compression)

    def framing(self) -> str:
        """All that decides where records begin; an index is used only if this is the same."""
        return f"{self.name} {self.encoding}"

    def layout(self, file: File, options: Options) -> Layout:
        if file not in self._known_layouts:
            compression = streams.compression_of(file, records=self.encoding is None)
            self._known_layouts[file] = self.examine(file, compression, options)
        return self._known_layouts[file]

    def head(self, file: File, compression: str | None, size: int) -> tuple[bytes, int, bool]:
        """About `size` bytes of text, the length of its byte-order mark, and if that is all."""
        content = streams.Content(file, compression, self.encoding, 0, None, size)
        view, _, broken = content.extend(memoryview(b""), size)
        data = bytes(view)
        if broken and not broken.skippable:  # Otherwise it is reported at its row.
            raise DataError(str(broken), file.path, line=1 + _line_ends(data))
        return data, 3 * data.startswith(codecs.BOM_UTF8), len(data) < size

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        layout = self.layout(file, options)
        at = start or layout.start
        most, longest = options.block_rows or sys.maxsize, getattr(options, self.limit)
        step = min(options.block_bytes, 64 * most)
        content = streams.Content(file, layout.compression, self.encoding, at.offset, stop, step)
        data, final, wanted = memoryview(b""), False, step
        while not final:
            # A long record's bytes double, so it is scanned few times.
            data, final, broken = content.extend(data, max(wanted, len(data)))
            scan = _native.Scan(final and not broken, recover, most, longest)
            while True:
                starts, ends, damaged, used, lines = self.scan(data, scan, layout.details)
                chunk = Chunk(file, at, layout, data, starts, ends)
                if damaged and damaged[-1][1] is Damage.TOO_LONG:
                    yield self._with_damage(chunk.only(slice(-1)), damaged[:-1])
                    reason = (
                        f"a record is longer than the limit of {longest:,} bytes; if the file is "
                        f"sound, raise it with fl.options({self.limit}=...)"
                    )
                    raise self.errors(chunk, {len(chunk) - 1: reason})[0]
                if len(chunk):
                    yield self._with_damage(chunk, damaged)
                if damaged and not recover:
                    return
                line = None if at.line is None else at.line + lines
                at, data = Position(at.offset + used, at.row + len(chunk), line), data[used:]
                if len(chunk) and not options.block_rows:
                    wanted = options.bytes_per_block(used / len(chunk))
                if len(chunk) < most:
                    break
        if broken:
            rest = np.array([self.header_size])
            chunk = Chunk(file, at, layout, data, rest, rest, {0: str(broken)})
            if not broken.skippable:
                raise self.errors(chunk, chunk.damaged)[0]
            yield chunk

    def _with_damage(self, chunk: Chunk, damaged: list[tuple[int, Damage]]) -> Chunk:
        chunk.damaged = {row: self.explain(damage) for row, damage in damaged}
        return chunk

    def errors(self, chunk: Chunk, faults: Faults) -> list[DataError]:
        (offset, first, line), counted, errors = chunk.position, 0, []
        for row, reason in sorted(faults.items()):
            begin = int(chunk.starts[row]) - self.header_size
            if line is not None:
                line += self.count_lines(bytes(chunk.data[counted:begin]), chunk.layout.details)
                counted = begin
            number = None if line is None else line + 1
            errors.append(DataError(reason, chunk.file.path, number, first + row, offset + begin))
        return errors

    def count_lines(self, text: bytes, details: Any) -> int:
        return _line_ends(text)


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
