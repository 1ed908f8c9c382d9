"""Dealing a dataset's rows out to shards in one pass."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from feedline.core.block import Block, join
from feedline.core.columns import Column, Index, Strings
from feedline.core.errors import one_of, whole
from feedline.core.lists import leaf_of, row_of_cell, with_leaf
from feedline.core.plan import Op
from feedline.core.run import Run
from feedline.core.structure import named_columns
from feedline.core.utf8 import invalid_utf8
from feedline.formats.commit import Commit
from feedline.formats.compressing import Compressing
from feedline.formats.files import Path, index_location
from feedline.formats.index import Marks, save_index
from feedline.formats.locations import split_location
from feedline.formats.store import Output, StorageOptions

Columns = dict[str, Column]


class Sink:
    """One shard. Its calls come in order, though from any thread."""

    marks: Marks | None = None

    def write(self, columns: Columns) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError


class Encoder:
    """How to write one kind of file."""

    extension: ClassVar[str]
    compressions: ClassVar[tuple[str | None, ...]] = (None, "gzip")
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
    columns, faults = dict(block.data), []
    for name, column in columns.items():
        if isinstance(leaf := leaf_of(column), Strings) and not leaf.is_text:
            text = replace(leaf, is_text=True)
            columns[name] = with_leaf(column, text)
            for cell in invalid_utf8(text.flat)[:1]:
                reason = f"field {name!r} holds bytes that are not text; write Parquet instead"
                faults.append((int(row_of_cell(column, cell)), reason))
    return run.origins.cut_at_first(faults, block.with_data(columns))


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

    def write(self, columns: Columns) -> None:
        start = self._begin()
        data, offsets = self._encoder.encode(columns)
        self.marks.add(offsets[:-1] + start)
        self._output.write(data)
        self._size = start + int(offsets[-1])

    def finish(self) -> None:
        self._begin()
        self._output.finish()


@dataclass(frozen=True)
class Writer:
    """Row i goes to shard i % shards, so shards differ by at most one row."""

    encoder: Encoder
    prefix: Path
    shards: int = 1
    compression: str | None = None
    overwrite: bool = False
    names: Sequence[str] | str | None = None
    storage_options: StorageOptions = None
    progress: Callable[[int], None] | None = None  # told the number of rows in each block

    def commit(self) -> Commit:
        whole("shards", self.shards, 1)
        one_of("compression", self.compression, *self.encoder.compressions)
        outer = self.compression if self.encoder.framing else None
        naming = self.prefix, self.shards, self.encoder.extension, outer
        return Commit.for_shards(*naming, self.overwrite, self.storage_options)

    def write(self, plan: Op) -> list[str]:
        """Writes a plan of single rows, and returns the shards' paths."""
        if plan.endless:
            raise ValueError("this dataset is endless; write it before repeat(), or use take(n)")
        with self.commit() as commit, ExitStack() as cleanup:
            outputs = []
            for draft in commit.drafts:
                outputs.append(commit.store.create(draft))
                cleanup.callback(outputs[-1].abandon)
            sinks = [self.encoder.sink(output, self.compression) for output in outputs]
            with Run.start(plan) as run:
                self.deal(run, run.open(plan), sinks)
        self.index(commit, [sink.marks for sink in sinks])
        return [commit.store.display(location) for location in commit.locations]

    def deal(self, run: Run, blocks: Iterator[Block], sinks: Sequence[Sink]) -> None:
        """Writes all shards at once on the pool, while the next rows are being read."""

        def write(rows: Block, first: int, sink: Sink) -> None:
            own = rows if len(sinks) == 1 else rows.take(np.arange(first, len(rows), len(sinks)))
            sink.write(own.data)

        pending: list[Future[None]] = []
        position, pool = 0, run.shared.pool
        prepared = (
            self.encoder.prepare(run, b.with_data(named_columns(b.data, self.names)))
            for b in blocks
        )
        for rows in _gathered(run.settle(prepared), run.options.block_bytes * min(len(sinks), 8)):
            for task in pending:
                task.result()
            firsts = range(min(len(rows), len(sinks)))
            pending = [
                pool.submit(write, rows, i, sinks[(position + i) % len(sinks)]) for i in firsts
            ]
            position += len(rows)
            if self.progress:
                self.progress(len(rows))
        for task in pending:
            task.result()
        # Syncing waits on the disk and not on a core, so it has threads of its own.
        with ThreadPoolExecutor(8, thread_name_prefix="feedline-sync") as syncing:
            list(syncing.map(lambda sink: sink.finish(), sinks))

    def index(self, commit: Commit, marks: Sequence[Marks | None]) -> None:
        with suppress(OSError):  # The data is complete, and readers can build an index themselves.
            entries = {
                split_location(location)[1]: own.entry(
                    file, self.encoder.framing, not self.compression
                )
                for location, own in zip(commit.locations, marks)
                if own and (file := commit.store.find(location))
            }
            if entries:
                save_index(commit.store, index_location(commit.locations[0]), entries)


def _gathered(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Blocks joined up to a size that gives each shard a worthwhile write."""
    held, room = [], size
    for block in blocks:
        held.append(block)
        if (room := room - block.nbytes) <= 0:
            yield join(held)
            held, room = [], size
    if held:
        yield join(held)
