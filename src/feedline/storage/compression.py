"""Gzip, zlib and zstd output."""

from typing import Any

from isal import isal_zlib

from feedline.storage.decompression import zstd_module
from feedline.storage.outputs import Output
from feedline.storage.restart_points import RestartPoint

_STEP = 128 << 10
MEMBER_BYTES = 32 * _STEP  # of content in a gzip member or zstd frame


def _compressor(compression: str) -> Any:
    if compression == "zstd":
        zstd = zstd_module()
        return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    return isal_zlib.compressobj(2, wbits=31 if compression == "gzip" else 15)


class Compressing:
    """Feeds the compressor pieces of one size, so its bytes do not depend on the blocks.

    Gzip and zstd are written as independent members, at each of which reading can begin. None is
    empty, and zlib stays one stream, since TensorFlow would stop at either without a word.
    """

    def __init__(self, output: Output, compression: str) -> None:
        self._output, self._compression = output, compression
        self._compressor = _compressor(compression)
        self._pending = bytearray()
        self._taken = self._given = 0  # bytes, before and after compression
        self.restart_points: list[RestartPoint] = []

    def write(self, data: Any) -> None:
        self._pending += memoryview(data)
        size = len(self._pending) - len(self._pending) % _STEP
        if size:
            with memoryview(self._pending) as view:
                starts = range(0, size, _STEP)
                out = [self._compress(view[i : i + _STEP]) for i in starts]
            del self._pending[:size]
            self._output.write(b"".join(out))

    def _compress(self, data: Any) -> bytes:
        out = b""
        full = self._taken and self._taken % MEMBER_BYTES == 0
        if full and len(data) and self._compression != "zlib":
            out, self._compressor = self._compressor.flush(), _compressor(self._compression)
            self.restart_points.append(RestartPoint(8 * (self._given + len(out)), self._taken))
        out += self._compressor.compress(data)
        self._taken, self._given = self._taken + len(data), self._given + len(out)
        return bytes(out)

    def finish(self) -> None:
        self._output.write(self._compress(self._pending) + self._compressor.flush())
        self._output.finish()

    def abandon(self) -> None:
        self._output.abandon()
