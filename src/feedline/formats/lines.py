"""Text files, a line at a time."""

from collections.abc import Sequence
from typing import Any

from feedline import _native
from feedline.config import Options
from feedline.data.columns import Strings
from feedline.data.structure import Nest
from feedline.data.utf8 import NOT_UTF8, invalid_utf8
from feedline.formats.base import Chunk, Faults, Layout, Position
from feedline.formats.scanned import Frames, Scanned
from feedline.storage.store import File


def newline_of(head: bytes) -> str:
    """CR for a file that starts with that and no LF at all. Otherwise LF, which covers CRLF."""
    return "\r" if b"\r" in head[:-1] and b"\n" not in head else "\n"


class Lines(Scanned):
    """Each line is a record. A layout's details are the file's `newline_of`."""

    name = "text"

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        head, mark, _ = self.head(file, compression, 16 << 10)
        return Layout(compression, Position(mark, 0, 0), newline_of(head))

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        return _native.scan_lines(data, scan, details, False)

    def joined(self, parts: Sequence[bytes], details: Any) -> bytes:
        newline = details.encode()
        return b"".join(part if part.endswith(newline) else part + newline for part in parts)

    def count_lines(self, text: bytes, details: Any) -> int:
        return text.count(details.encode())

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        lines = Strings.from_buffers(_native.pack(*chunk.spans), text=True)
        return lines, dict.fromkeys(invalid_utf8(lines.flat), NOT_UTF8)
