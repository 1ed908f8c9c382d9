"""Gzip, zlib and zstd output."""

from typing import Any

from isal import isal_zlib

from feedline.storage.decompression import zstd_module
from feedline.storage.outputs import Output

_STEP = 128 << 10


def _compressor(compression: str) -> Any:
    if compression == "zstd":
        zstd = zstd_module()
        return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    return isal_zlib.compressobj(2, wbits=31 if compression == "gzip" else 15)


class Compressing:
    """Feeds the compressor pieces of one size, so its bytes do not depend on the blocks."""

    def __init__(self, output: Output, compression: str) -> None:
        self._output = output
        self._compressor = _compressor(compression)
        self._pending = bytearray()

    def write(self, data: Any) -> None:
        self._pending += memoryview(data)
        size = len(self._pending) - len(self._pending) % _STEP
        if size:
            with memoryview(self._pending) as view:
                starts = range(0, size, _STEP)
                out = [self._compressor.compress(view[i : i + _STEP]) for i in starts]
            del self._pending[:size]
            self._output.write(b"".join(out))

    def finish(self) -> None:
        self._output.write(self._compressor.compress(self._pending) + self._compressor.flush())
        self._output.finish()

    def abandon(self) -> None:
        self._output.abandon()
