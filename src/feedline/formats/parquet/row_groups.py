"""Decoding row groups to Arrow batches, on several threads and within the memory limit.

A column's pages can only be decoded in order, but columns are independent. So a row group that is
larger than a block is divided into sets of columns, each with its own stream of batches. Threads
that want rows of the same row group then work on different sets at the same time.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config import KIB, MIB, Options
from feedline.data.columns import Index
from feedline.formats.parquet.arrow_file import ArrowFile, Unreadable
from feedline.formats.parquet.footer import Footer
from feedline.formats.parquet.pages import decoded_batches
from feedline.formats.parquet.sizes import Estimate, Field, block_bytes, estimates, extents
from feedline.storage.store import File

_MOST_COLUMN_SETS = 16


def row_groups(
    file: File,
    footer: Footer,
    fields: Sequence[Field],
    options: Options,
    start: int,
    stop: int | None,
    for_shuffle: bool,
) -> Iterator[list[RowGroup]]:
    """Row groups [start, stop), if they hold rows. Small ones come together, to fill a block.

    `for_shuffle` says that a shuffle will stack the rows straight from the batches.
    """
    limit, groups = block_bytes(options, len(fields)), list[RowGroup]()
    for number, guess in enumerate(estimates(footer.chunks[start:stop], fields), start):
        if footer.starts[number] == footer.starts[number + 1]:
            continue
        if groups and not groups[0].reader.accepts(guess, limit):
            yield groups
            groups = []
        if not groups:
            reader = GroupReader(file, footer, fields, options, stop is None, for_shuffle)
        reader.add(number, guess)
        groups.append(RowGroup(reader, number, guess.sizes))
    if groups:
        yield groups


def blocks(groups: Sequence[RowGroup], first_row: int) -> Iterator[tuple[range, list[ArrowBatch]]]:
    """The rows of each block from a row of the file on, and the batches that hold them."""
    batches = (batch for group in groups for batch in group.batches(first_row))
    if len(groups) > 1:
        yield range(max(groups[0].rows.start, first_row), groups[-1].rows.stop), list(batches)
        return
    for batch in batches:
        rows = range(max(batch.rows.start, first_row), batch.rows.stop)
        step = -(-len(rows) // max(1, round(len(rows) / batch.group.block_rows)))
        for start in range(0, len(rows), step):
            yield rows[start : start + step], [batch]


def read_rows(batches: Sequence[ArrowBatch], rows: range) -> Iterator[tuple[range, Any]]:
    """Some of the batches' rows, in ranges: each with its record batch, or with its damage."""
    sound: list[pa.RecordBatch] = []
    first = row = rows.start  # `sound` holds the rows from `first` to `row`.
    for batch in batches:
        if (stop := min(batch.rows.stop, rows.stop)) <= row:
            continue
        decoded, damage = batch.group.read(batch)
        if decoded and (decoded := decoded[row - batch.rows.start : stop - batch.rows.start]):
            sound.append(decoded)
            row += len(decoded)
        if sound and (row < stop or row == rows.stop):
            batch.group.reader.check_unchanged()
            yield range(first, row), pa.concat_batches(sound) if sound[1:] else sound[0]
        if row < stop:
            yield range(row, stop), damage
            sound, first, row = [], stop, stop


class GroupReader:
    """Consecutive row groups that share one reader, and for a remote file one round of requests.

    Nothing is opened until a batch is read.
    """

    def __init__(
        self,
        file: File,
        footer: Footer,
        fields: Sequence[Field],
        options: Options,
        to_end: bool,
        for_shuffle: bool,
    ) -> None:
        self._file, self.footer, self.fields, self.options = file, footer, fields, options
        self.to_end = to_end  # Otherwise only a few rows may be wanted, so batches are short.
        self.for_shuffle = for_shuffle
        self._numbers: list[int] = []
        self._dictionaries: list[int] = []
        self._lock = threading.Lock()
        self._opened: tuple[ArrowFile, Any] | None = None
        self.size = 0  # an estimate of the decoded bytes

    def accepts(self, group: Estimate, limit: int) -> bool:
        fits = self.size + int(group.sizes.sum()) <= limit
        return fits and group.dictionaries == self._dictionaries

    def add(self, number: int, group: Estimate) -> None:
        self._numbers.append(number)
        self._dictionaries = group.dictionaries
        self.size += int(group.sizes.sum())

    def check_unchanged(self) -> None:
        if self._opened:
            self._opened[0].check_unchanged()

    def opened(self) -> tuple[ArrowFile, Any]:
        with self._lock:
            self._opened = self._opened or self.open()
            return self._opened

    def open(self) -> tuple[ArrowFile, Any]:
        """A reader that takes whole column chunks if they fit, and otherwise a piece at a time."""
        leaves = [leaf for field in self.fields for leaf in field.leaves]
        ranges: list[range] = []
        if self._file.store.is_local:
            size, room = self.size, 2 * block_bytes(self.options, len(leaves))
        else:
            ranges = extents(self.footer.chunks[np.ix_(self._numbers, leaves)])
            size = sum(map(len, ranges))
            limit, threads = self.options.memory_limit, self.options.threads
            room = max(8 * MIB, limit // (8 * threads))
            room = min(room, max(MIB, limit // (4 * self.options.sharers)))
        buffer = min(max(room // (len(leaves) or 1), 16 * KIB), 16 * KIB if ranges else 64 * KIB)
        whole = size <= max(room, buffer * len(leaves))
        source = ArrowFile(self._file, ranges, None if whole else room)
        reader = source.open(
            metadata=self.footer.metadata,
            read_dictionary=self._dictionaries,
            buffer_size=0 if whole else buffer,
            coerce_int96_timestamp_unit=self.footer.int96_unit,
        )
        return source, reader

    def batches(
        self, number: int, fields: Sequence[Field], rows: int, shared: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """A row group in batches of exactly `rows`, except for the last.

        A reader has one batch size at a time, so a stream with another one cannot be `shared`.
        """
        source, reader = self.opened() if shared else self.open()
        leaves = [leaf for field in fields for leaf in field.leaves]
        left = int(self.footer.starts[number + 1] - self.footer.starts[number])
        given = 0
        if shared and source.local:
            own = decoded_batches(source.local, self.footer, number, fields, rows, self.for_shuffle)
            for batch in own:
                given, left = given + 1, left - len(batch)
                yield batch
        if not left:
            return
        with source.reading():
            batches = reader.iter_batches(rows, [number], leaves, use_threads=False)
            rest = islice(batches, given, None)
            while left:
                batch = next(rest, None)
                if batch is None or len(batch) != min(rows, left):
                    raise pa.ArrowInvalid("a row group has fewer rows than the footer says")
                left -= len(batch)
                if not left:
                    batches.close()  # Frees the pages.
                yield batch


class RowGroup:
    """One row group of a reader, cut into batches that any thread may read, in any order."""

    def __init__(self, reader: GroupReader, number: int, sizes: Index) -> None:
        self.reader, self.number = reader, number
        self.rows = range(*reader.footer.starts[number : number + 2].tolist())
        count, size = len(self.rows), max(int(sizes.sum()), 1)
        # Damage costs the rest of the row group from a multiple of `_unit` rows, whatever the
        # options. That is a MiB of encoded data, or less if it takes much more room decoded.
        encoded = max(reader.footer.sizes[number], 1)
        self._unit = max(1, min(MIB * count // encoded, 4 * MIB * count // size, 1 << 15))
        options = reader.options
        block = block_bytes(options, len(sizes), size / count)
        most = options.whole_window(True) if reader.for_shuffle else 2 * options.largest_block
        if reader.to_end and size <= most:
            block = max(block, size)  # Threads that each have a row group never wait for another.
        self.block_rows = max(1, block * count // size)
        # Longer batches decode faster, since a column's dictionary then stays in the cache.
        room = options.memory_limit // (16 * max(options.threads, options.sharers))
        parts = max(1, round(size / (max(block, min(room, 32 * MIB)) if reader.to_end else block)))
        self._step = -(-count // (parts * self._unit)) * self._unit
        sets = 1
        if options.threads > 1 and size > 1.5 * block:
            sets = min(max(size // parts // MIB, 2), 2 * options.threads, _MOST_COLUMN_SETS)
        self._sets = [_ColumnSet(fields) for fields in _divided(reader.fields, sizes, sets)]
        self._wanted: weakref.WeakValueDictionary[int, ArrowBatch] = weakref.WeakValueDictionary()

    def batches(self, first_row: int) -> Iterator[ArrowBatch]:
        """The batches from the one that holds a row of the file. None is decoded yet."""
        first = max(first_row - self.rows.start, 0) // self._step
        for index in range(first, -(-len(self.rows) // self._step)):
            batch = ArrowBatch(self, index, self.rows[index * self._step :][: self._step])
            self._wanted[index] = batch
            yield batch

    def read(self, batch: ArrowBatch) -> tuple[pa.RecordBatch | None, Unreadable | None]:
        """A batch's rows up to any damage, and what that is."""
        waiting = [columns for columns in self._sets if columns.position <= batch.index]
        while waiting:
            # Take a set that no other thread is decoding. Wait only if there is none.
            free = next((s for s in waiting if s.lock.acquire(blocking=False)), None)
            if free is None:
                (free := waiting[0]).lock.acquire()
            try:
                self._advance(free, batch.index)
            finally:
                free.lock.release()
            waiting.remove(free)
        if failed := [columns for columns in self._sets if columns not in batch.parts]:
            first = min(failed, key=lambda columns: columns.position)
            if not isinstance(first.failure, Unreadable):
                assert first.failure
                raise first.failure
            if batch.whole is None and first.position == batch.index:
                batch.whole = self._salvage(batch)
            return batch.whole, first.failure
        if len(self._sets) == 1:
            return batch.parts[self._sets[0]], None
        if batch.whole is None:
            arrays = [array for columns in self._sets for array in batch.parts[columns].columns]
            batch.whole = pa.RecordBatch.from_arrays(arrays, [f.name for f in self.reader.fields])
        return batch.whole, None

    def _advance(self, columns: _ColumnSet, index: int) -> None:
        """Decodes up to batch `index`. Earlier batches get their part, unless they were dropped."""
        try:
            while columns.position <= index and not columns.failure:
                if columns.stream is None:
                    columns.stream = self.reader.batches(self.number, columns.fields, self._step)
                part = next(columns.stream)
                if batch := self._wanted.get(columns.position):
                    batch.parts[columns] = part
                columns.position += 1
        except Exception as error:
            columns.failure = error

    def _salvage(self, batch: ArrowBatch) -> pa.RecordBatch | None:
        """Reads the row group again in the smallest steps, for the rows before the damage."""
        good, row = [], self.rows.start
        with suppress(Unreadable):
            for part in self.reader.batches(
                self.number, self.reader.fields, self._unit, shared=False
            ):
                if row in batch.rows:
                    good.append(part)
                row += len(part)
        return pa.concat_batches(good) if good else None


@dataclass(eq=False)
class ArrowBatch:
    """Rows of a row group that are decoded together. They make one block or a few."""

    group: RowGroup
    index: int
    rows: range  # in the file
    parts: dict[_ColumnSet, pa.RecordBatch] = field(default_factory=dict)
    whole: pa.RecordBatch | None = None  # the parts side by side, up to any damage


@dataclass(eq=False)
class _ColumnSet:
    fields: Sequence[Field]
    lock: threading.Lock = field(default_factory=threading.Lock)
    stream: Iterator[pa.RecordBatch] | None = None
    position: int = 0  # the index of the batch that `stream` gives next
    failure: Exception | None = None


def _divided(fields: Sequence[Field], sizes: Index, count: int) -> list[Sequence[Field]]:
    """At most `count` runs of fields with about the same number of bytes."""
    if count == 1:
        return [fields]
    middles = sizes.cumsum() - sizes / 2
    cuts = middles.searchsorted(np.arange(1, count) * sizes.sum() / count).tolist()
    return [fields[a:b] for a, b in pairwise([0, *cuts, len(fields)]) if a < b]
