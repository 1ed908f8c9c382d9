"""Decompression, in pieces of a bounded size however much the data expands."""

import io
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from isal import igzip_lib, isal_zlib

from feedline.config import MIB, current_options
from feedline.errors import excerpt
from feedline.storage.gzip_members import WINDOW, EnteredMember, header_is_whole, probe
from feedline.storage.restart_points import RestartPoint, RestartPoints, is_large
from feedline.storage.signatures import WrongKind
from feedline.storage.store import File

# Fixed, so that the same bytes come out of a damaged file whatever the options are.
COMPRESSED_STEP, DECOMPRESSED_STEP = 128 << 10, 1 << 20
_LONGEST_HEADER = MIB
_MOST_PROBES = 16  # for one restart point, since a file may hold no block that a probe can find

_ISAL = {
    "gzip": igzip_lib.DECOMP_GZIP,
    "zlib": igzip_lib.DECOMP_ZLIB,
    "deflate": igzip_lib.DECOMP_DEFLATE,
}
_ZIP_METHODS = {0: None, 8: "deflate", 12: "bz2", 14: "lzma", 93: "zstd", 95: "xz"}


class BrokenStream(Exception):
    """Nothing more can be read from this file."""

    def __init__(self, reason: str, skippable: bool = True) -> None:
        super().__init__(reason)
        self.skippable = skippable


def zstd_module() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def decompressed(file: File, compression: str, step: int) -> Iterator[bytes]:
    if compression == "zip":
        return _unzipped(file, step)
    return _members(file.read(step=COMPRESSED_STEP), compression, step)


def decompressed_near(file: File, compression: str, offset: int) -> tuple[int, Iterator[bytes]]:
    """The content from a restart point at or before `offset`, and that point's own offset."""
    if compression not in ("gzip", "zstd") or not is_large(file):
        return 0, decompressed(file, compression, DECOMPRESSED_STEP)
    points = RestartPoints(file)
    point = points.before(offset) if offset else RestartPoint()
    # The pieces end where those of a read from the start do.
    start = point.bit // 8
    rest = start + -start % COMPRESSED_STEP
    pieces = chain(file.read(start, rest), file.read(rest, step=COMPRESSED_STEP))
    return point.offset, _members(pieces, compression, DECOMPRESSED_STEP, point, points)


def _members(
    pieces: Iterable[bytes],
    compression: str,
    step: int,
    start: RestartPoint | None = None,
    points: RestartPoints | None = None,
) -> Iterator[bytes]:
    """Joins any number of members, and checks each one's trailer. Zeros may follow a member.

    `pieces` begin at `start`. The first restart point in each later section is added to `points`.
    """
    # zstd and xz keep a window of past output, as large as the file's writer chose.
    window = max(128 * MIB, current_options().memory_limit // 2)
    new_member, failure = _decompressor(compression, window)
    start, pieces = start or RestartPoint(), iter(pieces)
    member: Any = EnteredMember(start) if start.window else None
    end, offset = start.bit // 8, start.offset  # of the bytes that were read, and of the output
    done = points.section(end) if points else 0  # the last section that needs no point
    padding, recent, probes = b"\0" if member else b"", b"", 0
    for data in pieces:
        end += len(data)
        while data or (member and not member.needs_input):
            if not member and not (data := data.lstrip(padding)):
                break
            at, found = end - len(data), None
            due = points is not None and points.section(at) > done
            if not member:
                while compression == "gzip" and not header_is_whole(data):
                    if len(data) > _LONGEST_HEADER or not (more := next(pieces, b"")):
                        break
                    data, end = data + more, end + len(more)
                member, padding, recent = new_member(), b"\0", b""
                found = RestartPoint(8 * at, offset) if due else None
            try:
                ready = compression == "gzip" and len(recent) == WINDOW and member.needs_input
                if due and ready:
                    piece, data, found = probe(member, data, at, offset, recent)
                    # A probe that ends early is tried again once the member has output more.
                    probes, recent = probes + 1, b""
                else:
                    piece, data = member.decompress(data, step), b""
                    recent = (recent + piece[-WINDOW:])[-WINDOW:] if due else b""
            except failure as error:
                if "memory" not in str(error).lower():
                    reason = f"the {compression} data is damaged ({error}); restore the file"
                    raise BrokenStream(reason) from None
                reason = (
                    f"the {compression} data needs over {window // MIB:,} MiB to decompress; if "
                    "the file is sound, allow twice its need with fl.options(memory_limit=...)"
                )
                raise BrokenStream(reason, skippable=False) from None
            if points and (found or probes == _MOST_PROBES):
                done, probes = points.section(at), 0
                points.add([found] if found else [])
            offset += len(piece)
            yield piece
            if member.eof:
                data, member = member.unused_data + data, None
    if member:
        raise BrokenStream(f"the {compression} data is cut short; copy or write the file again")


def _decompressor(compression: str, window: int) -> tuple[Callable[[], Any], Any]:
    """What makes a decompressor for one member, and the error that it raises."""
    if compression in _ISAL:
        return lambda: igzip_lib.IgzipDecompressor(_ISAL[compression]), igzip_lib.IsalError
    if compression == "zstd":
        zstd = zstd_module()
        limit = {zstd.DecompressionParameter.window_log_max: min(window.bit_length() - 1, 31)}
        return lambda: zstd.ZstdDecompressor(options=limit), zstd.ZstdError
    if compression == "bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    import lzma

    return lambda: lzma.LZMADecompressor(memlimit=window), lzma.LZMAError


def _unzipped(file: File, step: int) -> Iterator[bytes]:
    """`zipfile` only finds the member: it would decompress bz2 and LZMA with no bound."""
    member = _only_member(file)
    lengths = file.peek(4, member.header_offset + 26).ljust(4, b"\0")  # of the name and the extras
    start = member.header_offset + 30 + sum(struct.unpack("<HH", lengths))
    stop, method = start + member.compress_size, _ZIP_METHODS[member.compress_type]
    pieces: Iterator[bytes] = file.read(start, stop, COMPRESSED_STEP)
    if method == "lzma":  # Its five bytes of settings, then a size, make it an .lzma file.
        size = -1 if member.flag_bits & 2 else member.file_size
        header = file.peek(5, start + 4) + size.to_bytes(8, "little", signed=True)
        pieces = chain([header], file.read(start + 9, stop, COMPRESSED_STEP))
    checksum = 0
    for piece in _members(pieces, method, step) if method else pieces:
        checksum = isal_zlib.crc32(piece, checksum)
        yield piece
    if checksum != member.CRC:
        raise BrokenStream("the zip data is damaged (its checksum is wrong); restore the file")


def _only_member(file: File) -> Any:
    import zipfile

    try:
        with zipfile.ZipFile(_Seekable(file)) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        reason = f"the zip data is damaged or cut short ({error}); copy the file again"
        raise BrokenStream(reason) from None
    # The Finder adds hidden files of its own.
    members = [m for m in listed if m.filename.rpartition("/")[2][:1] not in ("", ".")]
    names = [member.filename for member in members]
    if "xl/workbook.xml" in names:
        raise WrongKind("this is an Excel workbook; save the sheet as CSV", file.path)
    if len(members) != 1:
        reason = f"this is a zip archive of {len(names):,} files, {excerpt(names[:9])}, not of one"
    elif members[0].flag_bits & 1:
        reason = "this is a zip archive with a password"
    elif members[0].compress_type not in _ZIP_METHODS or members[0].header_offset < 0:
        reason = "this is a zip archive of an unusual kind, such as Deflate64"
    else:
        return members[0]
    raise WrongKind(f"{reason}; unpack it first", file.path)


class _Seekable(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, (0, self._at, self._file.size)[whence] + offset)
        return self._at

    def read(self, count: int = -1) -> bytes:
        data = self._file.peek(count if count >= 0 else self._file.size, self._at) if count else b""
        self._at += len(data)
        return data
