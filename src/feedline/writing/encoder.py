"""What a format provides for writing: an encoder, and a sink for each shard."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from feedline.config import MIB
from feedline.data.block import Block
from feedline.data.columns import Column, Index, Strings
from feedline.data.lists import leaf_of, row_of_cell, with_leaf
from feedline.data.structure import map_named
from feedline.data.utf8 import invalid_utf8
from feedline.engine.run import Run
from feedline.formats.marks import Marks
from feedline.storage.compression import Compressing
from feedline.storage.outputs import Output

Columns = dict[str, Any]  # a `Column` for each name; with `nested=True`, also dicts of them


class WriteMemory:
    """How the shards of one write share `memory_limit`."""

    def __init__(self, limit: int, shards: int) -> None:
        self.shard_bytes = limit // (2 * shards)  # what each shard may hold between writes
        # Encoding a row group takes several times its size, so only a few are encoded at once.
        self.row_group_bytes = min(max(limit // 8, 4 * MIB), 32 * MIB)
        self.encoding = threading.Semaphore(max(1, limit // (4 * self.row_group_bytes)))
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def spilling(self) -> Iterator[Path]:
        """A folder for what does not fit, which lasts until `close`."""
        try:
            with self._lock:
                self._folder = self._folder or tempfile.TemporaryDirectory(
                    prefix="feedline-", ignore_cleanup_errors=True
                )
            yield Path(self._folder.name)
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}, while the shards' rows waited in a temporary file; set TMPDIR "
                "to a folder with more room, or raise fl.options(memory_limit=...)",
                tempfile.gettempdir(),
            ) from None

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


class Sink:
    """One shard. `encode` runs on many blocks at once; the other calls come in order."""

    marks: Marks | None = None

    def encode(self, columns: Columns) -> Any:
        raise NotImplementedError

    def write(self, encoded: Any, memory: WriteMemory) -> None:
        raise NotImplementedError

    def flush(self, memory: WriteMemory) -> None:
        """Encodes and writes whatever was held back, after the last rows."""

    def finish(self) -> None:
        """Makes the file durable."""
        raise NotImplementedError


class Encoder:
    """How to write one kind of file."""

    extension: ClassVar[str]
    compressions: ClassVar[tuple[str | None, ...]] = (None, "gzip", "zstd")
    framing: ClassVar[str] = ""  # as the format's reader names it, for the index

    def prepare(self, run: Run, block: Block) -> Block:
        """Converts a block's columns, or cuts it short at a value that the format cannot hold."""
        return block

    def header(self) -> bytes:
        return b""

    def encode(self, columns: Columns) -> tuple[Any, Index]:
        """The records back to back, and their offsets."""
        raise NotImplementedError

    def sink(self, output: Output, compression: str | None) -> Sink:
        return RecordSink(self, output, compression)


def bytes_as_text(run: Run, block: Block) -> Block:
    """For text formats: bytes pass as text if they are UTF-8, and are otherwise an error."""
    faults = []

    def as_text(name: str, column: Column) -> Column:
        if not isinstance(leaf := leaf_of(column), Strings) or leaf.is_text:
            return column
        text = replace(leaf, is_text=True)
        for cell in invalid_utf8(text.flat)[:1]:
            reason = f"{name} holds bytes that are not text; write Parquet instead"
            faults.append((int(row_of_cell(column, cell)), reason))
        return with_leaf(column, text)

    return run.origins.cut_at_first(faults, block.with_data(map_named(as_text, block.data)))


class RecordSink(Sink):
    marks: Marks

    def __init__(self, encoder: Encoder, output: Output, compression: str | None) -> None:
        self._encoder, self.marks = encoder, Marks()
        self._output = Compressing(output, compression) if compression else output
        self._size: int | None = None

    def _begin(self) -> int:
        if self._size is None:
            header = self._encoder.header()
            self._output.write(header)
            self._size = len(header)
        return self._size

    def encode(self, columns: Columns) -> tuple[Any, Index]:
        return self._encoder.encode(columns)

    def write(self, encoded: tuple[Any, Index], memory: WriteMemory) -> None:
        start, (data, offsets) = self._begin(), encoded
        self.marks.add(offsets[:-1] + start)
        self._output.write(data)
        self._size = start + int(offsets[-1])

    def finish(self) -> None:
        self._begin()
        self._output.finish()
        if isinstance(self._output, Compressing):
            self.marks.restart_points = self._output.restart_points
