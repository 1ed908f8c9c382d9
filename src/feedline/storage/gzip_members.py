"""Entering a gzip member in the middle, at the first bit of a deflate block.

ISA-L does not tell where blocks begin, and the libraries that do inflate with zlib, at a fraction
of its speed. So `probe` guesses at a block's first bit, and proves the guess by inflating from it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from isal import igzip_lib, isal_zlib

from feedline.storage.restart_points import RestartPoint

WINDOW = 32 << 10  # how far back deflate can refer
_SLICE = 16  # longer than any symbol, and under half of a block's header with its code tables
_PROOF = 4 << 10  # the least output that a guess must reproduce
_MOST_OUTPUT = 4 << 20  # that a probe holds
_MOST_GUESSES = 512
_IsalError: Any = igzip_lib.IsalError  # Its stub declares an instance, not a class.

# Blocks that hold nothing, as (bits, their number). The second has code tables of its own.
_EMPTY_BLOCK, _ODD_EMPTY_BLOCK = (2, 10), (0x46AFF810000000000081E104, 95)


def header_is_whole(data: bytes) -> bool:
    """Whether `data` holds all of a member's header. ISA-L misreads one that comes in pieces."""
    flags, end = int.from_bytes(data[3:4]), 10
    if flags & 4:  # an extra field
        end += 2 + int.from_bytes(data[10:12], "little")
    for flag in 8, 16:  # a name and a comment
        if flags & flag:
            if (terminator := data.find(0, end)) < 0:
                return False
            end = terminator + 1
    return end + (flags & 2) <= len(data)  # a checksum of two bytes


def _from_bit(data: bytes, bit: int) -> bytes:
    """`data` with empty blocks in place of its first bits. Shifting it would misalign the stored
    blocks, which begin at whole bytes."""
    value, length = _ODD_EMPTY_BLOCK if bit % 2 else (0, 0)
    while length % 8 != bit:
        value, length = value | _EMPTY_BLOCK[0] << length, length + _EMPTY_BLOCK[1]
    value |= data[0] >> bit << length
    return value.to_bytes(length // 8 + 1, "little") + data[1:]


class EnteredMember:
    """A decompressor for the rest of a member. It still checks the whole member's checksum."""

    def __init__(self, point: RestartPoint) -> None:
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=point.window)
        self._bit, self._trailer = point.bit % 8, b""
        self.crc, self.eof, self.unused_data = point.crc, False, b""

    @property
    def needs_input(self) -> bool:
        return self._inflater.eof or self._inflater.needs_input

    def decompress(self, data: bytes, most: int) -> bytes:
        if self._bit:
            data, self._bit = _from_bit(data, self._bit), 0
        output = b""
        if not self._inflater.eof:
            output = self._inflater.decompress(data, most)
            self.crc, data = isal_zlib.crc32(output, self.crc), self._inflater.unused_data
        self._trailer += data
        if len(self._trailer) >= 8:
            if self.crc != int.from_bytes(self._trailer[:4], "little"):
                raise _IsalError("its checksum is wrong")
            self.eof, self.unused_data = True, self._trailer[8:]
        return output


def probe(
    member: Any, data: bytes, at: int, offset: int, window: bytes
) -> tuple[bytes, bytes, RestartPoint | None]:
    """Feeds a member some of `data`, which lies at byte `at` of the file, in small slices.

    `window` is the output that ends at `offset`. Returns the new output, the unfed rest of `data`,
    and a restart point if one was found.
    """
    output, crc, fed = bytearray(), member.crc, 0
    guesses: list[tuple[int, int]] = []  # a bit of `data`, and the length of the output before it
    stored = _stored_blocks(data)
    while fed < len(data) and member.needs_input and not member.eof:
        if len(output) > _MOST_OUTPUT or len(guesses) > _MOST_GUESSES:
            break
        # After a guess, one long slice gives the output with which to prove it.
        stop = fed + (_PROOF if guesses else _SLICE)
        at_stored = bool(stored) and stored[0] <= stop
        if at_stored:
            stop = stored.pop(0)
        piece = member.decompress(data[fed:stop], _MOST_OUTPUT)
        output += piece
        if at_stored:
            guesses.append((8 * (stop - 1), len(output)))
        elif not piece:  # The slice lies within a block's header.
            guesses += [(bit, len(output)) for bit in _table_blocks(data, fed)]
        fed = stop
        if guesses and len(output) >= guesses[0][1] + _PROOF:
            for bit, length in guesses:
                before = (window + output[max(length - WINDOW, 0) : length])[-WINDOW:]
                point = RestartPoint(8 * at + bit, offset + length, before)
                if _gives(point, data[bit // 8 : fed], output[length:]):
                    point = point._replace(crc=isal_zlib.crc32(output[:length], crc))
                    return bytes(output), data[fed:], point
            guesses = []
    return bytes(output), data[fed:], None


def _stored_blocks(data: bytes) -> list[int]:
    """The bytes at which a length and its complement follow ten zero bits. A stored block's header
    and padding lie within those bits, so it is not the member's last block."""
    values = np.frombuffer(data, np.uint8)
    opposite = values[:-2] ^ values[2:] == 0xFF
    lengths = np.flatnonzero(opposite[2:-1] & opposite[3:]) + 2
    return [at for at in lengths.tolist() if data[at - 1] == 0 and data[at - 2] < 64]


def _table_blocks(data: bytes, stop: int) -> Iterator[int]:
    """The bits shortly before byte `stop` at which a block with code tables could begin."""
    start = max(stop - 2 * _SLICE, 0)
    bits = int.from_bytes(data[start : stop + 2], "little")
    return (8 * start + n for n in range(8 * (stop - start) + 1) if bits >> n & 7 == 4)


def _gives(point: RestartPoint, data: bytes, expected: bytearray) -> bool:
    with suppress(_IsalError):
        if len(expected) >= _PROOF:
            return EnteredMember(point).decompress(data, len(expected)) == expected
    return False
