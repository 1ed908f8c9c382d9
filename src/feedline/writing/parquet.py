"""Writing Parquet shards."""

import base64
import io
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.config import KIB, MIB
from feedline.data.arrow import list_type, to_arrow, to_table
from feedline.data.block import Block
from feedline.data.columns import Column, JsonValues, arrow_view
from feedline.data.lists import flatten, leaf_of
from feedline.data.structure import Nest, leaves
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.formats.parquet.types import JSON_MARK
from feedline.storage.outputs import Output
from feedline.writing.encoder import Columns, Encoder, Sink, WriteMemory

_GROUP_ROWS = 1 << 16
_IDLE_WRITER_BYTES = 8 * MIB  # about the most that PyArrow holds for a shard between row groups


class _ColumnType:
    """What the rows so far say about a column's type."""

    def __init__(self, column: Column) -> None:
        self._sizes = _axis_sizes(column)
        self.settled = False  # Lists that have all been empty say nothing of their items.

    def update(self, column: Column) -> None:
        if self.settled and not any(self._sizes):
            return
        sizes = _axis_sizes(column)
        if len(sizes) == len(self._sizes):
            self._sizes = [old if old == new else None for old, new in zip(self._sizes, sizes)]
        if not self.settled:
            values = flatten(column)[1]
            self._item, self.settled = to_arrow(values.slice(0, 0)).type, bool(len(values))
            self._mark = JSON_MARK if isinstance(values, JsonValues) else None
            self._sizes = self._sizes if len(sizes) == len(self._sizes) else [None] * len(sizes)

    def field(self, name: str, fixed: bool) -> pa.Field:
        kind = pa.field("item", self._item, metadata=self._mark)
        for size in reversed(self._sizes):
            kind = pa.field("item", list_type(kind, [size if fixed else None]))
        return kind.with_name(name)


def _axis_sizes(column: Column) -> list[int | None]:
    """The length of each axis of a row, or None where it may vary."""
    shape = leaf_of(column).shape
    return [None] * (column.rank - len(shape)) + list(shape)


def _updated(types: Any, nest: Nest) -> Any:
    if isinstance(nest, dict):
        return {name: _updated((types or {}).get(name), part) for name, part in nest.items()}
    types = types or _ColumnType(nest)
    types.update(nest)
    return types


def _fields(types: dict[str, Any], fixed: bool) -> list[pa.Field]:
    return [
        pa.field(name, pa.struct(_fields(kind, fixed)))
        if isinstance(kind, dict)
        else kind.field(name, fixed)
        for name, kind in types.items()
    ]


class ParquetEncoder(Encoder):
    """Parquet stores all lists alike, and only the Arrow schema in the footer says which have a
    fixed size. That is written last, so an axis may begin to vary at any row."""

    extension = ".parquet"
    compressions = (None, "snappy", "zstd", "gzip")

    def __init__(self) -> None:
        self.schema = pa.schema([])  # with no fixed sizes
        self._types: dict[str, Any] = {}
        self._settled = False

    def prepare(self, run: Run, block: Block) -> Block:
        self._types = _updated(self._types, block.data)
        if not self._settled:
            self.schema = pa.schema(_fields(self._types, fixed=False))
            self._settled = all(kind.settled for kind in leaves(self._types))
        return block

    def final_schema(self) -> pa.Schema:
        return pa.schema(_fields(self._types, fixed=True))

    def sink(self, output: Output, compression: str | None) -> Sink:
        return _ParquetSink(self, output, compression)


class _ParquetSink(Sink):
    """Collects a row group. Rows beyond this shard's share of memory wait in a temporary file."""

    def __init__(self, encoder: ParquetEncoder, output: Output, compression: str | None) -> None:
        self._encoder, self._output, self._compression = encoder, output, compression
        self._tables: list[pa.Table] = []
        self._held = 0  # the memory that `_tables` takes
        self._spilled: Path | None = None
        self._rows = self._size = 0  # of `_tables` and the spilled rows together
        self._bytes = _Collected()
        self._writer: pq.ParquetWriter | None = None

    def encode(self, columns: Columns) -> pa.Table:
        return to_table(columns, fixed=False)

    def write(self, encoded: pa.Table, memory: WriteMemory) -> None:
        self._hold(encoded)
        if (large := self._size > memory.row_group_bytes) or self._rows >= _GROUP_ROWS:
            with memory.encoding:
                writer = self._write_groups(keep=0 if large else self._rows % _GROUP_ROWS)
                # PyArrow keeps a row group's buffers until the next one begins, even an empty one.
                if memory.shard_bytes < _IDLE_WRITER_BYTES:
                    writer.write_table(pa.Table.from_batches([], writer.schema))
        if self._held > memory.shard_bytes:
            self._spill(memory)

    def flush(self, memory: WriteMemory) -> None:
        with memory.encoding:
            writer = self._write_groups(keep=0)
            schema = self._encoder.final_schema().serialize()
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema)})
            writer.close()
            self._writer = None
            self._bytes.drain_to(self._output)

    def finish(self) -> None:
        self._output.finish()

    def _hold(self, table: pa.Table) -> None:
        size = table.nbytes
        self._tables.append(table)
        self._rows, self._size = self._rows + len(table), self._size + size
        self._held += size + KIB * table.num_columns

    def _spill(self, memory: WriteMemory) -> None:
        table = self._joined(self._tables)
        with memory.spilling() as folder:
            self._spilled = self._spilled or folder / f"{id(self)}.arrows"
            with (
                pa.OSFile(str(self._spilled), "ab") as file,
                pa.ipc.new_stream(file, table.schema) as stream,
            ):
                stream.write_table(table)
        self._tables, self._held = [], 0

    def _unspilled(self) -> Iterator[pa.Table]:
        if self._spilled:
            with pa.OSFile(str(self._spilled)) as file:
                while file.tell() < file.size():
                    yield pa.ipc.open_stream(file).read_all()
            self._spilled.unlink()
            self._spilled = None

    def _write_groups(self, keep: int) -> pq.ParquetWriter:
        """Writes all but the last `keep` rows."""
        table = self._joined([*self._unspilled(), *self._tables])
        self._tables, self._held, self._rows, self._size = [], 0, 0, 0
        if keep:  # A copy, since a slice would keep the whole row group in memory.
            self._hold(table.take(arrow_view(np.arange(len(table) - keep, len(table)))))
        self._writer = self._writer or pq.ParquetWriter(
            self._bytes,
            table.schema,
            compression=self._compression or "none",
            write_page_checksum=True,
            store_schema=False,
        )
        if len(table):
            self._writer.write_table(table.slice(0, len(table) - keep), _GROUP_ROWS)
            self._bytes.drain_to(self._output)
        return self._writer

    def _joined(self, tables: Sequence[pa.Table]) -> pa.Table:
        """The tables as one, with the types that are known by now."""
        schema = self._encoder.schema
        if self._writer and schema != self._writer.schema:
            late = next(new.name for new, old in zip(schema, self._writer.schema) if new != old)
            raise ValueError(
                f"{excerpt(late)} was empty in all the first rows, so its type came too late; "
                "give empty values a type, as in np.array([], 'int64')"
            )
        typed = [t if t.schema == schema else t.select(schema.names).cast(schema) for t in tables]
        batches = [batch for table in typed for batch in table.to_batches()]
        return pa.Table.from_batches(batches, schema).combine_chunks()


class _Collected(io.RawIOBase):
    """Takes PyArrow's many small writes."""

    def __init__(self) -> None:
        self._parts: deque[Any] = deque()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(self._parts[-1])

    def drain_to(self, output: Output) -> None:
        while self._parts:
            piece = bytearray()
            while self._parts and len(piece) < MIB:
                piece += self._parts.popleft()
            output.write(piece)
