"""The places at which decompressing a large file can begin, kept in a hidden file beside it.

Reading a file finds them. They only save work: the bytes at an offset are the same without them.
"""

import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from isal import isal_zlib

from feedline.config import MIB
from feedline.storage.locations import split_location
from feedline.storage.side_file import SideFile
from feedline.storage.store import File

SPACING = 32 * MIB  # the compressed bytes between points; a smaller file has none
_MOST_POINTS = 256  # in a file, since each new one rewrites them all
_FIELDS = struct.Struct("<QQII")  # the bit, offset and checksum, and the window's length


class RestartPoint(NamedTuple):
    bit: int = 0  # of the file
    offset: int = 0  # in the decompressed content
    # Inside a gzip member: the output just before the point, and the checksum of all so far.
    # The start of a member, or of a zstd frame, needs neither.
    window: bytes = b""
    crc: int = 0


def is_large(file: File) -> bool:
    return file.size > SPACING


class RestartPoints:
    """One point for each section of a file, as far as they are known."""

    def __init__(self, file: File) -> None:
        self._spacing = max(SPACING, file.size // _MOST_POINTS)
        self._signature = f"feedline.restarts 1 {file.size} {file.stamp}\n".encode()
        folder, name = split_location(file.location)
        self._file = SideFile(
            file.store, f"{folder}.{name.replace('?', '@')}.restarts", ".restarts"
        )
        self._points = {0: RestartPoint()}

    def section(self, byte: int) -> int:
        return byte // self._spacing

    def before(self, offset: int) -> RestartPoint:
        """The last point at or before an offset in the content."""
        self._load()
        return max(point for point in self._points.values() if point.offset <= offset)

    def add(self, points: Iterable[RestartPoint]) -> None:
        """Keeps the first point of each section that has none."""
        new = {self.section(point.bit // 8): point for point in sorted(points, reverse=True)}
        if new.keys() - self._points.keys():
            self._load()  # Other readers of the file find the same points.
        if new.keys() - self._points.keys():
            self._points = new | self._points
            records = (
                _FIELDS.pack(bit, offset, crc, len(window)) + window
                for bit, offset, window, crc in self._points.values()
            )
            self._file.write(self._signature + isal_zlib.compress(b"".join(records)))

    def _load(self) -> None:
        for content in self._file.contents():
            if content.startswith(self._signature):
                with suppress(isal_zlib.error, struct.error):  # type: ignore[arg-type]
                    records, at = isal_zlib.decompress(content[len(self._signature) :]), 0
                    while at < len(records):
                        bit, offset, crc, length = _FIELDS.unpack_from(records, at)
                        at += _FIELDS.size + length
                        point = RestartPoint(bit, offset, records[at - length : at], crc)
                        self._points[self.section(bit // 8)] = point
