"""Cutting a file into chunks of whole records, for every format that is a stream of them."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from feedline import _native
from feedline._native import Damage
from feedline.config import Options
from feedline.data.columns import Index
from feedline.data.cursor import Json
from feedline.errors import DataError
from feedline.formats.base import Chunk, Faults, Format, Layout, Position
from feedline.storage.content import Content, sniff
from feedline.storage.signatures import TFRECORD, WrongKind, check_kind
from feedline.storage.store import File

Frames: TypeAlias = tuple[Index, Index, list[tuple[int, Damage]], int, int]


class Scanned(Format):
    """A format whose records a kernel finds in a buffer."""

    header_size: ClassVar[int] = 0  # the bytes of a record that come before its span
    limit: ClassVar[str] = "max_line_bytes"
    # The format's kind in `storage.signatures`. Files of the other kinds there are refused by name,
    # unless this is None.
    holds: ClassVar[str | None] = "text"

    def __init__(self, encoding: str | None) -> None:
        """`encoding` is None for a binary format."""
        self.encoding = encoding and codecs.lookup(encoding).name
        self._known_layouts: dict[File, Layout] = {}

    def settings(self) -> dict[str, Json]:
        return {"encoding": self.encoding} if self.encoding else {}

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        raise NotImplementedError

    def explain(self, damage: Damage) -> str:
        raise NotImplementedError

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        return Layout(compression)

    def joined(self, parts: Sequence[bytes], details: Any) -> bytes:
        """Whole records from several places, as one buffer for `scan`. A file's last line may
        lack its line end."""
        if not self.encoding:
            return b"".join(parts)
        return b"".join(part if part.endswith((b"\n", b"\r")) else part + b"\n" for part in parts)

    def framing(self) -> str:
        """All that decides where records begin; an index is used only if this is the same."""
        return f"{self.name} {self.encoding}"

    def layout(self, file: File, options: Options) -> Layout:
        if (layout := self._known_layouts.get(file)) is None:
            compression, head = sniff(file, records=self.holds == TFRECORD)
            if self.holds:
                check_kind(file.path, head, self.holds, compression)
            layout = self._known_layouts[file] = self.examine(file, compression, options)
        return layout

    def head(self, file: File, compression: str | None, size: int) -> tuple[bytes, int, bool]:
        """About `size` bytes of text, the length of its byte-order mark, and whether it is all."""
        content = Content(file, compression, self.encoding, 0, None, size, glance=True)
        view, _, broken = content.extend(memoryview(b""), size)
        data = bytes(view)
        if broken and not broken.skippable:  # Otherwise it is reported at its row.
            raise DataError(str(broken), file.path, line=1 + _line_ends(data))
        mark = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        return data, mark, len(data) < size

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        try:
            layout = self.layout(file, options)
        except WrongKind as error:
            if not recover:
                raise
            yield self._lost(file, Position(), Layout(None), b"", error.reason)
            return
        at = start or layout.start
        if at.line is None and at.offset == layout.start.offset:
            at = layout.start
        most, longest = options.block_rows or sys.maxsize, getattr(options, self.limit)
        step = min(options.block_bytes, 64 * most)
        content = Content(file, layout.compression, self.encoding, at.offset, stop, step)
        data, final, wanted = memoryview(b""), False, step
        while not final:
            # A long record's bytes double, up to the limit, so it is scanned few times.
            more = max(wanted, min(len(data), longest + step - len(data)))
            data, final, broken = content.extend(data, more)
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
            chunk = self._lost(file, at, layout, data, str(broken))
            if not broken.skippable:
                raise self.errors(chunk, chunk.damaged)[0]
            yield chunk

    def _lost(self, file: File, at: Position, layout: Layout, data: Any, reason: str) -> Chunk:
        """The rest of a file, as one damaged record."""
        rest = np.array([self.header_size])
        return Chunk(file, at, layout, data, rest, rest, {0: reason})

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
