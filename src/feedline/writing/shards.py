"""Dealing a dataset's rows out to shards in one pass."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.config import KIB, MIB
from feedline.data.block import Block, join
from feedline.data.columns import Column
from feedline.data.structure import Nest, leaves, map_leaves, named_columns
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import name_list, one_of, whole
from feedline.formats.marks import Marks
from feedline.plan.node import Node
from feedline.sources.index import save_index
from feedline.storage.commit import Commit
from feedline.storage.listing import Path, index_location
from feedline.storage.locations import split_location, store_for
from feedline.storage.names import COMPRESSIONS
from feedline.storage.restart_points import RestartPoints
from feedline.storage.store import StorageOptions
from feedline.writing.claims import claiming
from feedline.writing.encoder import Columns, Encoder, Sink, WriteMemory

_WRITE_BYTES = 512 * KIB  # for one shard at a time, so that Python takes little of the time
_SYNCS_AT_ONCE = 8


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
    progress: Callable[[int], None] | None = None  # told the number of rows in each write
    nested: bool = False  # whether dicts inside an element stay whole, for Parquet and JSON Lines

    def commit(self) -> Commit:
        whole("shards", self.shards, 1)
        one_of("compression", self.compression, *self.encoder.compressions)
        # Parquet has no framing. It compresses its own pages, so its name gets no ending for that.
        outer = self.compression if self.encoder.framing else None
        naming = self.prefix, self.shards, self.encoder.extension, outer
        return Commit.for_shards(*naming, self.overwrite, self.storage_options)

    def write(self, plan: Node) -> list[str]:
        """Writes a plan of single rows, and returns the shards' paths."""
        if plan.endless:
            raise ValueError("this dataset is endless; write it before repeat(), or use take(n)")
        store, output = store_for(self.prefix, self.storage_options)
        extension = self.encoder.extension
        for ending in [*(extension + f".{suffix}" for suffix in COMPRESSIONS), extension]:
            output = output.removesuffix(ending)
        claim = claiming(plan, store, output + extension)
        with claim, self.commit() as commit, commit.outputs() as outputs:
            sinks = [self.encoder.sink(output, self.compression) for output in outputs]
            with Run.start(plan) as run, progress("Writing", rows_in(plan)) as bar:
                self.deal(run, bar.track(run.execute(plan)), sinks)
        self.index(commit, [sink.marks for sink in sinks])
        return [commit.store.display(location) for location in commit.locations]

    def columns(self, data: Nest) -> Columns:
        """An element's fields by the names that they are written with."""
        return nested_columns(data, self.names) if self.nested else named_columns(data, self.names)

    def deal(self, run: Run, blocks: Iterator[Block], sinks: Sequence[Sink]) -> None:
        """Encodes and writes all shards at once on the pool, while the next rows are being read."""
        limit = run.options.memory_limit
        prepared = (self.encoder.prepare(run, b.with_data(self.columns(b.data))) for b in blocks)
        size = max(run.options.block_bytes, min(_WRITE_BYTES * len(sinks), limit // 8, 32 * MIB))
        with closing(WriteMemory(limit, len(sinks))) as memory:
            shards = [_Shard(sink, memory) for sink in sinks]
            writes = _dealt(_gathered(run.settle(prepared), size), shards)
            ahead = 2 * run.options.threads
            for rows in run.map(operator.call, writes, ahead, size_of=lambda _: size // len(sinks)):
                if self.progress:
                    self.progress(rows)
            list(run.map(lambda sink: sink.flush(memory), sinks, size_of=lambda _: 0))
        # Syncing waits on the disk and not on a core, so it has threads of its own.
        with run.own_threads(_SYNCS_AT_ONCE, "sync") as syncing:
            finish, ahead = operator.methodcaller("finish"), 2 * _SYNCS_AT_ONCE
            list(run.map(finish, sinks, ahead, executor=syncing, size_of=lambda _: 0))

    def index(self, commit: Commit, marks: Sequence[Marks | None]) -> None:
        with suppress(OSError):  # The data is complete, and readers can build an index themselves.
            entries = {}
            for location, own in zip(commit.locations, marks):
                if own and (file := commit.store.find(location)):
                    entry = own.entry(file, self.encoder.framing, not self.compression)
                    entries[split_location(location)[1]] = entry
                    RestartPoints(file).add(own.restart_points)
            if entries:
                save_index(commit.store, index_location(commit.locations[0]), entries)


class _Shard:
    """Lets several threads encode blocks for one sink, and writes the results in order."""

    def __init__(self, sink: Sink, memory: WriteMemory) -> None:
        self._sink, self._memory = sink, memory
        self._encoded: dict[int, Any] = {}
        self._dealt = self._written = 0
        self._lock = threading.Lock()

    def task(self, block: Block, rows: range) -> Callable[[], int]:
        """The work of appending some rows of a block."""
        self._dealt += 1
        return partial(self._append, self._dealt - 1, block, rows)

    def _append(self, number: int, block: Block, rows: range) -> int:
        columns = block.data
        if len(rows) < len(block):
            index = np.arange(rows.start, rows.stop, rows.step)
            columns = map_leaves(lambda column: column.take(index), columns)
        self._encoded[number] = self._sink.encode(columns)
        with self._lock:
            while self._written in self._encoded:
                self._sink.write(self._encoded.pop(self._written), self._memory)
                self._written += 1
        return len(rows)


def _dealt(blocks: Iterable[Block], shards: Sequence[_Shard]) -> Iterator[Callable[[], int]]:
    position, count = 0, len(shards)
    for block in blocks:
        for first in range(min(len(block), count)):
            yield shards[(position + first) % count].task(block, range(first, len(block), count))
        position += len(block)


def nested_columns(data: Nest, names: Sequence[str] | str | None) -> Columns:
    """Like `named_columns`, but the dicts inside an element stay whole."""
    named_columns(data, names)  # It refuses names that do not fit.
    if not isinstance(data, dict):
        names = data._fields if names is None else name_list(names)
        data = dict(zip(names, data if isinstance(data, tuple) else (data,)))
    return dict(_as_dicts(data))


def _as_dicts(nest: Nest) -> Nest:
    """Tuples become dicts by position. Empty parts are left out, as in flat output."""
    if isinstance(nest, Column):
        return nest
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {str(key): _as_dicts(part) for key, part in parts if leaves(part)}


def _gathered(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Blocks joined up to a size that gives each shard a worthwhile write."""
    held, room = [], size
    for block in blocks:
        held.append(block)
        room -= block.nbytes
        if room <= 0:
            yield join(held)
            held, room = [], size
    if held:
        yield join(held)
