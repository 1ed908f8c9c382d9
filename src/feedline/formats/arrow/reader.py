"""Reading Arrow files and streams. A position's offset is the number of its record batch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.config import Options
from feedline.data.arrow import is_number
from feedline.data.columns import Index
from feedline.errors import DataError
from feedline.formats.arrow.batches import Batches, content_of
from feedline.formats.base import Chunk, Position
from feedline.formats.marks import stride_for
from feedline.formats.parquet.arrow_file import Unreadable
from feedline.formats.parquet.columns import block_bounds
from feedline.formats.parquet.reader import Parquet, chunk_of
from feedline.formats.parquet.schema import Schema
from feedline.formats.parquet.types import leaf_types
from feedline.storage.store import File

_COMPRESSION_RATIO = 4  # a guess, by which fewer compressed batches make up a chunk
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


class ArrowSchema(Schema):
    """A file's `Batches` stand for its footer."""

    def __init__(self, *arguments: Any) -> None:
        self._batches: dict[File, Batches] = {}
        super().__init__(*arguments)

    def footer(self, file: File) -> Any:
        if file not in self._batches:
            self._batches[file] = Batches.of(file)
        return self._batches[file]

    def integers_with_nulls(self, files: Sequence[File]) -> tuple[list[str], dict[File, int]]:
        """No footer counts the nulls, so all integer columns are looked at."""
        return self.all_integers(files)

    def _may_stack_late(self, file: File, footer: Any) -> bool:
        return True

    def _int96_asked_as_nanoseconds(self, footer: Any) -> bool:
        return False


class Arrow(Parquet):
    """Once they are loaded, its record batches become columns as those of Parquet do."""

    name = "arrow"
    _read_schema = ArrowSchema

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._checked: set[tuple[File, int, str]] = set()  # columns, by file and batch
        super().__init__(*arguments, **keywords)

    def gives_large_blocks(self) -> bool:
        return False

    def _batches(self, file: File) -> Batches:
        return self._schema.footer(file)  # type: ignore[return-value]

    def marks(self, file: File) -> tuple[Index, Sequence[int]]:
        """Reading can begin anywhere in a batch that is not compressed."""
        try:
            index = self._batches(file)
        except Unreadable as damage:
            raise DataError(str(damage), file.path) from None
        total = index.starts.item(-1)
        rows, numbers = list[int](), list[int]()
        for number, (batch, start) in enumerate(zip(index.batches, index.starts.tolist())):
            count = 1 if batch.is_compressed else max(batch.rows // stride_for(total), 1)
            own = [start + part * batch.rows // count for part in range(count) if batch.rows]
            rows += own
            numbers += [number] * len(own)
        return np.array([*rows, total]), numbers

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        """Ignores `stop`. No rows are read until `load`, so the caller can stop anywhere."""
        start = start or Position()
        try:
            index = self._batches(file)
        except Unreadable as damage:
            yield chunk_of(file, start, 1, damage)
            return
        if not index.schema.names:
            return
        self._schema.fields(file, self._schema.footer(file))  # It raises if the columns differ.
        row, total = start.row, index.starts.item(-1)
        while row < total:
            number = index.group_of(row)
            is_compressed = index.batches[number].is_compressed
            row_bytes = len(index.batches[number].span) / index.batches[number].rows
            row_bytes = max(row_bytes, file.size / total)
            if is_compressed:
                row_bytes *= _COMPRESSION_RATIO
            end = min(row + options.rows_per_block(row_bytes), total)
            if is_compressed or not file.store.is_local:  # Each batch is read once, and whole.
                end = index.starts.item(index.group_of(end - 1) + 1)
            yield chunk_of(file, Position(number, row), end - row, None)
            row = end

    def fetch(self, chunk: Chunk) -> None:
        """`load` makes its own requests."""

    def load(self, chunk: Chunk, options: Options) -> Sequence[Chunk]:
        if chunk.damaged:
            return [chunk]
        index, first = self._batches(chunk.file), chunk.position.row
        return self._loaded(chunk.file, index, range(first, first + len(chunk)), options)

    def _loaded(self, file: File, index: Batches, rows: range, options: Options) -> list[Chunk]:
        """Damage costs the rows of its own record batch, and no others."""
        numbers = range(index.group_of(rows[0]), index.group_of(rows[-1]) + 1)
        try:
            batch = self._copied(file, index, numbers, rows)
        except Unreadable as damage:
            if len(numbers) == 1:
                return [chunk_of(file, Position(numbers[0], rows[0]), len(rows), damage)]
            bounds = index.starts[numbers.start : numbers.stop + 1].clip(rows.start, rows.stop)
            singly = (range(*pair) for pair in pairwise(np.unique(bounds).tolist()))
            return [part for own in singly for part in self._loaded(file, index, own, options)]
        step = options.rows_per_block(batch.get_total_buffer_size() / len(batch) / 2)
        cuts = {*block_bounds(batch, batch.schema.names, options), *range(0, len(batch), step)}
        return [
            chunk_of(
                file, Position(index.group_of(rows[low]), rows[low]), high - low, batch[low:high]
            )
            for low, high in pairwise(sorted(cuts))
        ]

    def _copied(self, file: File, index: Batches, numbers: range, rows: range) -> pa.RecordBatch:
        """Checked rows in memory of their own, which a later change to the file cannot reach."""
        stored = dict.fromkeys(index.schema.names)
        names = [name for name in self._projection.names if name in stored] or [*stored][:1]
        places = sorted(map(index.schema.get_field_index, names))
        parts = []
        with content_of(file) as content:
            for number, batch in zip(numbers, index.read(content, numbers, places), strict=True):
                first = index.starts.item(number)
                batch.validate()
                if len(batch) != index.batches[number].rows:
                    raise ValueError("a batch has other rows than its header says")
                low, high = max(rows.start - first, 0), min(rows.stop - first, len(batch))
                if low < high:
                    self._validate(batch, file, number)
                    parts.append(batch.select(names)[low:high])
            joined = pa.concat_batches(parts)
            return pa.record_batch(list(map(_owned, joined.columns)), joined.schema.names)

    def _validate(self, batch: pa.RecordBatch, file: File, number: int) -> None:
        """PyArrow takes offsets and indices on trust. A column is checked once and whole, so that
        the rows which damage costs do not depend on the blocks."""
        for name, column in zip(batch.schema.names, batch.columns):
            if not is_number(column.type) and (file, number, name) not in self._checked:
                column.validate(full=True)
                self._checked.add((file, number, name))


def _owned(column: pa.Array) -> pa.Array:
    """Joining copies a column, except for its dictionaries and the text behind its views."""
    if column.type.id in _VIEWS:
        return column.cast(_VIEWS[column.type.id])
    if any(kind.id in _VIEWS or pa.types.is_dictionary(kind) for kind in leaf_types(column.type)):
        return column.copy_to(pa.default_cpu_memory_manager())
    return column
