"""Reading the Parquet files of Delta and Iceberg tables, with the table's present columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from feedline.data.arrow import is_number
from feedline.errors import DataError, excerpt
from feedline.formats.parquet.footer import Footer
from feedline.formats.parquet.reader import Parquet
from feedline.formats.parquet.schema import ANY, Schema
from feedline.formats.parquet.sizes import Field
from feedline.formats.parquet.types import leaf_types
from feedline.storage.snapshot import FIELD_ID, STORED_NAME, Table
from feedline.storage.store import File


class TableSchema(Schema):
    """The first table's columns. A file may lack some, and have others or older names."""

    may_lack_columns = True

    def __init__(self, tables: Sequence[Table], partitions: bool, *arguments: Any) -> None:
        self._tables = {location: table for table in tables for location in table.files}
        self._partitions, self._columns = partitions, _columns(tables[0], partitions)
        self._stored: tuple[Table, pa.Schema, dict[str, Field]] | None = None
        super().__init__(*arguments)

    def fields(self, file: File, footer: Footer) -> dict[str, Field]:
        """Where a file stores those of the columns that it has."""
        footer = self.footer(file)  # `_readable` gives it with the table's schema.
        if (table := self._tables.get(file.location)) is None:
            return super().fields(file, footer)
        if (last := self._stored) and last[0] is table and last[1].equals(footer.schema, True):
            return last[2]
        names = set(_columns(table, self._partitions).names)
        odd = set(self.types) ^ names if self._all_columns else set(self.types) - names
        if odd := odd - self.optional:
            reason = f"column {excerpt(min(odd))} is not in every table"
            raise DataError(f"{reason}; pass columns= with those that are", table.path)
        fields: dict[str, Field] = {}
        first = 0
        for stored, column in zip(footer.schema, _matched(footer.schema, table.schema)):
            leaves = range(first, first + sum(1 for _ in leaf_types(stored.type)))
            first = leaves.stop
            field = Field(stored.name, leaves, is_number(stored.type))
            fields.setdefault(ANY, field)
            if column and column.name in self.types and column.name not in table.partition_columns:
                if not _same_inside(stored.type, column.type):
                    cause = f"has other fields inside {excerpt(column.name)} than its files have"
                    raise table.refusal(cause)
                fields[column.name] = field
        self._stored = table, footer.schema, fields
        return fields

    def absent(self, file: File, name: str, rows: int) -> pa.Array:
        table = self._tables.get(file.location)
        if table is None or name not in table.schema.names:
            return super().absent(file, name, rows)
        value = table.files[file.location].get(name)
        return pa.repeat(pa.scalar(value, table.schema.field(name).type), rows)

    def integers_with_nulls(self, files: Sequence[File]) -> tuple[list[str], dict[File, int]]:
        """No footer speaks for a column that its file lacks, so all are looked at."""
        return self.all_integers(files)

    def _readable(
        self, files: Sequence[File], lenient: bool = False
    ) -> Iterator[tuple[File, Footer]]:
        for file, footer in super()._readable(files, lenient):
            yield file, replace(footer, schema=self._columns)


class TableParquet(Parquet):
    def __init__(
        self, files: tuple[File, ...], tables: Sequence[Table], partitions: bool, **arguments: Any
    ) -> None:
        self._read_schema = partial(TableSchema, tables, partitions)
        super().__init__(files, **arguments)


def _columns(table: Table, partitions: bool) -> pa.Schema:
    """The partition columns come last, as those of other folders do."""
    stored = [field for field in table.schema if field.name not in table.partition_columns]
    appended = [table.schema.field(name) for name in table.partition_columns if partitions]
    return pa.schema(stored + appended)


def _matched(stored: Any, columns: Any) -> list[pa.Field | None]:
    """For each of a file's fields, the table's column that it holds; None if that was dropped."""
    by_id = {number: column for column in columns if (number := _mark(column, FIELD_ID))}
    by_name = {_mark(column, STORED_NAME) or column.name.encode(): column for column in columns}
    return [
        by_id.get(number)
        if by_id and (number := _mark(field, FIELD_ID))
        else by_name.get(field.name.encode())
        for field in stored
    ]


def _same_inside(stored: pa.DataType, kind: pa.DataType) -> bool:
    """Whether each field within a stored column still has its name in the table."""
    inner = [[each.field(i) for i in range(each.num_fields)] for each in (stored, kind)]
    if not (pa.types.is_struct(stored) and pa.types.is_struct(kind)):
        return all(_same_inside(ours.type, theirs.type) for ours, theirs in zip(*inner))
    return all(
        column and column.name == field.name and _same_inside(field.type, column.type)
        for field, column in zip(inner[0], _matched(*inner))
    )


def _mark(field: pa.Field, key: bytes) -> bytes | None:
    return (field.metadata or {}).get(key)
