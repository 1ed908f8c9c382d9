"""What a format provides for reading: chunks of records, and a way to decode them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from feedline import _native
from feedline.config import MIB, Options, current_options
from feedline.data.columns import Index
from feedline.data.cursor import Json
from feedline.data.structure import Nest
from feedline.errors import DataError
from feedline.storage.store import File

Faults: TypeAlias = dict[int, str]  # what is wrong, by row
Spans: TypeAlias = tuple[Any, Index, Index]  # a buffer, and where each record starts and ends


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
    def spans(self) -> Spans:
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


def joined_spans(chunks: Sequence[Chunk]) -> Spans:
    """The records of several chunks, in one buffer."""
    none = np.zeros(0, np.int64)
    parts = [_native.pack(b"", none, none), *(_native.pack(*chunk.spans) for chunk in chunks)]
    data, offsets = _native.join_strings(parts)
    return data, offsets[:-1], offsets[1:]


class Projection(NamedTuple):
    """What the rest of the plan uses of a format's fields."""

    names: tuple[str, ...]  # at least one, in the order of `field_names`
    # Lists of fields that `select` stacks straight after `decode`. To save that copy, `decode` may
    # put the very matrix that `select` would make under the key `tuple(names)`.
    stacks: tuple[tuple[str, ...], ...] = ()
    # The fields that `select` also takes by themselves. `decode` may leave out any other field
    # whose stacks it gives.
    unstacked: frozenset[str] = frozenset()


class Format:
    """How to read one kind of file. `chunks` runs in order, `decode` on many at once."""

    name: ClassVar[str]
    open_file_bytes = 0  # about what reading one file holds, beside its blocks

    def gives_large_blocks(self) -> bool:
        """Whether they are several times the usual size, so that few may be read ahead."""
        return False

    def settings(self) -> dict[str, Json]:
        """What a saved state must agree on."""
        return {}

    def field_names(self) -> Sequence[str] | None:
        """The keys of the dicts that `decode` gives, in order; None if it gives no dicts."""
        return None

    def project(self, projection: Projection) -> Format:
        """A copy that decodes little more than `projection`, with the same values in its fields.

        It is used only for reading: saved states and caches describe the original.
        """
        return self

    def for_shuffle(self, window: int, options: Options) -> Format:
        """A copy whose rows go straight to a shuffle, so `decode` may give `Unstacked` columns."""
        return self

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        raise NotImplementedError

    def fetch(self, chunk: Chunk) -> None:
        """Downloads what `load` would, so that it need not wait. Damage is left for `load`."""

    def load(self, chunk: Chunk, options: Options) -> Sequence[Chunk]:
        """Does any reading that `chunks` left for other threads, and gives the same rows as chunks
        that `decode` takes. There are several if the rows turn out too large for one block."""
        return [chunk]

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

        The sample ends at 10,000 records or at 1 MiB. If that leaves fewer than 100 records, it
        goes on to 100 records or to 64 MiB. It covers at most 64 files.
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
