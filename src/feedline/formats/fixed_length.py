"""Files of records that all have one length, such as MNIST's and CIFAR's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.config import Options, current_options
from feedline.data.columns import Index, Numbers, Strings
from feedline.data.cursor import Json
from feedline.data.structure import Nest
from feedline.formats.base import Chunk, Faults, Format, Layout, Position
from feedline.formats.marks import stride_for
from feedline.storage.content import Content, compression_of
from feedline.storage.store import File


class FixedLength(Format):
    name = "fixed_length"

    def __init__(self, record_bytes: int, header_bytes: int, dtype: np.dtype[Any] | None) -> None:
        self._size, self._header, self._dtype = record_bytes, header_bytes, dtype

    def settings(self) -> dict[str, Json]:
        return {"record_bytes": self._size, "header_bytes": self._header}

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        layout, at = Layout(compression_of(file, records=False)), start or Position()
        most = options.rows_per_block(self._size)
        step = most * self._size
        content = Content(file, layout.compression, None, at.offset, stop, step)
        data, final, header = memoryview(b""), False, max(self._header - at.offset, 0)
        while not final:
            data, final, broken = content.extend(data, max(step, header))
            while count := min(max(len(data) - header, 0) // self._size, most):
                starts = header + np.arange(count) * self._size
                yield Chunk(file, at, layout, data, starts, starts + self._size)
                used, header = header + count * self._size, 0
                at, data = Position(at.offset + used, at.row + count), data[used:]
        if broken or len(data) != header:
            reason = str(broken) if broken else self._misfit(at.offset + len(data))
            nothing = np.zeros(1, np.int64)
            yield Chunk(file, at, layout, data, nothing, nothing, {0: reason})

    def _misfit(self, size: int) -> str:
        return (
            f"{size:,} bytes are not a header of {self._header:,} and whole records of "
            f"{self._size:,}; check header_bytes and record_bytes, or pass on_error='skip' to "
            "leave out what is left over"
        )

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        """A chunk's records are always consecutive."""
        data = np.frombuffer(chunk.data[chunk.starts[0] : chunk.ends[-1]], np.uint8)
        if self._dtype is None:
            return Strings.from_buffers((data, np.arange(len(chunk) + 1) * self._size), False), {}
        values = data.view(self._dtype).reshape(len(chunk), -1)
        return Numbers(values.astype(self._dtype.newbyteorder("="))), {}

    def marks(self, file: File) -> tuple[Index, Sequence[int]]:
        """A plain file's marks follow from its size. Leftover bytes count as one damaged record."""
        if compression_of(file, records=False):
            return np.unique([0, sum(map(len, self.chunks(file, current_options())))]), []
        size = file.size - self._header
        count = 1 if size < 0 else -(-size // self._size)
        rows = np.arange(0, count, stride_for(count))
        offsets = np.where(rows > 0, self._header + rows * self._size, 0)
        return np.append(rows, count), offsets.tolist()
