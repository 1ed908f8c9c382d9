"""Reading Parquet files. A position's offset is the number of its row group."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config import Options, current_options
from feedline.data.arrow import from_arrow, is_number
from feedline.data.columns import Index, Numbers
from feedline.data.cursor import Json
from feedline.data.lists import concat
from feedline.data.structure import Nest
from feedline.errors import DataError
from feedline.formats.base import Chunk, Faults, Format, Layout, Position, Projection
from feedline.formats.missing import Gaps
from feedline.formats.parquet.arrow_file import Unreadable
from feedline.formats.parquet.columns import Stack, as_asked, block_bounds, check_text, mismatch
from feedline.formats.parquet.row_groups import blocks, read_rows, row_groups
from feedline.formats.parquet.schema import ANY, Schema
from feedline.formats.parquet.types import Misfit, converted
from feedline.plan.digest import summary
from feedline.storage.store import File

_LAYOUT = Layout(None)


class Parquet(Format):
    """`chunks` reads only the footer, `load` decodes pages, and `decode` makes the columns.

    A chunk's data is a list of `ArrowBatch` before `load`, and an Arrow record batch after it.
    """

    name = "parquet"
    _shuffle_stacks = False
    _read_schema: Callable[..., Schema] = Schema

    def __init__(
        self,
        files: tuple[File, ...],
        columns: Sequence[str] | None,
        defaults: Any,
        recover: bool,
        dtype: Any = None,
    ) -> None:
        self._schema = self._read_schema(files, columns, dtype, defaults, recover)
        self._recover = recover
        self._gaps = Gaps.of({}, None)
        self._set_projection(Projection(tuple(self._schema.types)))
        typed = self._schema.types.items() if defaults is not None else ()
        empty = {name: from_arrow(pa.nulls(0, kind)) for name, kind in typed}
        self._gaps = Gaps.of(empty | self._sampled_integers(files), defaults)

    def settings(self) -> dict[str, Json]:
        return {"columns": summary(dict.fromkeys(self._schema.types, ""))}

    def field_names(self) -> Sequence[str]:
        return list(self._schema.types)

    def project(self, projection: Projection) -> "Parquet":
        projected = copy.copy(self)
        projected._set_projection(projection)
        return projected

    def for_shuffle(self, window: int, options: Options) -> "Parquet":
        kinds = [self._schema.types[name] for name in self._projection.names]
        exact = self._stacks and all(stack.is_exact for stack in self._stacks.values())
        if not (exact and self._schema.may_stack_late and all(map(is_number, kinds))):
            return self
        matrices = sum(len(s.positions) * s.dtype.itemsize for s in self._stacks.values())
        row_bytes = matrices + 8 * (len(self._projection.unstacked) + 1)
        copied = copy.copy(self)
        copied._shuffle_stacks = window * row_bytes <= options.whole_window(stacking=True)
        return copied

    def gives_large_blocks(self) -> bool:
        return self._shuffle_stacks

    def _set_projection(self, projection: Projection) -> None:
        types, self._projection = self._schema.types, projection
        self.open_file_bytes = self._schema.reader_bytes_per_column * len(projection.names)
        self._positions = {name: position for position, name in enumerate(projection.names)}
        self._stacks = {
            names: stack
            for names in projection.stacks
            if self._gaps.as_float.isdisjoint(names)
            and (stack := Stack.of([self._positions[n] for n in names], [types[n] for n in names]))
        }
        # The last schema of a batch, and its columns whose type is not the dataset's own.
        self._last: tuple[pa.Schema, list[str]] | None = None

    def marks(self, file: File) -> tuple[Index, Sequence[int]]:
        try:
            starts = self._schema.footer(file).starts
        except Unreadable as damage:
            raise DataError(str(damage), file.path) from None
        return starts, range(len(starts) - 1)

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        start = start or Position()
        try:
            footer = self._schema.footer(file)
        except Unreadable as damage:
            yield chunk_of(file, start, 1, damage)
            return
        if not footer.schema.names:
            return
        stored = self._schema.fields(file, footer)
        names = [name for name in self._projection.names if name in stored] or [ANY]
        fields = [stored[name] for name in names]
        first = footer.group_of(start.row)
        for groups in row_groups(file, footer, fields, options, first, stop, self._shuffle_stacks):
            for rows, batches in blocks(groups, start.row):
                position = Position(batches[0].group.number, rows.start)
                yield chunk_of(file, position, len(rows), batches)

    def fetch(self, chunk: Chunk) -> None:
        if not chunk.damaged:
            with suppress(Unreadable):
                chunk.data[0].group.reader.opened()

    def load(self, chunk: Chunk, options: Options) -> Sequence[Chunk]:
        if chunk.damaged:
            return [chunk]
        reader, first, loaded = chunk.data[0].group.reader, chunk.position.row, []
        varying = [field.name for field in reader.fields if not field.is_number]
        for rows, data in read_rows(chunk.data, range(first, first + len(chunk))):
            damaged = isinstance(data, Unreadable)
            bounds = [0, len(rows)] if damaged else block_bounds(data, varying, options)
            for start, stop in pairwise(bounds):
                position = Position(reader.footer.group_of(rows[start]), rows[start])
                part = data if damaged else data[start:stop]
                loaded.append(chunk_of(chunk.file, position, stop - start, part))
        return loaded

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        faults = Faults()
        batch = self._converted(chunk.data.slice(int(chunk.starts[0]), len(chunk)), chunk, faults)
        matrices = {
            names: matrix
            for names, stack in self._stacks.items()
            if (matrix := stack.matrix(batch, self._shuffle_stacks)) is not None
        }
        others = (names for names in self._projection.stacks if names not in matrices)
        only_stacked = set().union(*matrices).difference(self._projection.unstacked, *others)
        columns = {
            name: from_arrow(batch.column(position), copy=False)
            for name, position in self._positions.items()
            if name not in only_stacked
        }
        for name, column in columns.items():
            if not isinstance(column, Numbers):
                check_text(column, name, faults)
        return self._gaps.columns(columns) | matrices, faults

    def _converted(self, batch: pa.RecordBatch, chunk: Chunk, faults: Faults) -> pa.RecordBatch:
        """The batch with the dataset's columns and types."""
        if self._schema.may_lack_columns:
            batch = self._completed(batch, chunk.file)
        last = self._last  # Other threads may replace it meanwhile.
        if last is None or not last[0].equals(batch.schema):
            stored = zip(self._projection.names, batch.schema.types)
            differing = [name for name, kind in stored if kind != self._schema.types[name]]
            self._last = last = batch.schema, differing
        _, differing = last
        if not differing:
            return batch
        arrays = batch.columns
        for name in differing:
            position = self._positions[name]
            arrays[position] = self._typed(arrays[position], name, chunk.file, faults)
        return pa.RecordBatch.from_arrays(arrays, list(self._projection.names))

    def _completed(self, batch: pa.RecordBatch, file: File) -> pa.RecordBatch:
        """The batch with the columns that its file lacks."""
        schema, names = self._schema, self._projection.names
        stored = schema.fields(file, schema.footer(file))
        read = dict(zip((name for name in names if name in stored), batch.columns))
        absent = {name: schema.absent(file, name, len(batch)) for name in names if name not in read}
        return pa.record_batch(read | absent).select(names)

    def _typed(self, array: pa.Array, name: str, file: File, faults: Faults) -> pa.Array:
        wanted = self._schema.types[name]
        if name in self._schema.asked:
            return as_asked(array, wanted, name, self._recover, faults)
        try:
            return converted(array, wanted, asked=False)
        except Misfit:
            raise DataError(mismatch(name, array, wanted), file.path) from None

    def _sampled_integers(self, files: Sequence[File]) -> dict[str, Nest]:
        """The first rows of the integer columns whose nulls may make them float64."""
        names, sample = self._schema.integers_with_nulls(files)
        reader, parts = self.project(Projection(tuple(names))), []
        options = replace(current_options(), threads=1, block_rows=None)
        for file, rows in sample.items() if names else ():
            stop = self._schema.footer(file).group_of(rows - 1) + 1
            for chunk in reader.chunks(file, options, stop=stop):
                if chunk.position.row >= rows:
                    break
                loaded = reader.load(chunk.between(0, rows), options)
                parts += [reader.decode(part)[0] for part in loaded if not part.damaged]
        return {name: concat(*(part[name] for part in parts)) for name in names if parts}


def chunk_of(file: File, position: Position, count: int, data: Any) -> Chunk:
    rows = np.arange(count)
    damaged = dict.fromkeys(range(count), str(data)) if isinstance(data, Unreadable) else {}
    return Chunk(file, position, _LAYOUT, None if damaged else data, rows, rows, damaged)
