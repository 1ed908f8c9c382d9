"""Reads the rows of tables that were saved as one JSON object, which must fit in memory."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.config import Options, current_options
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import Json
from feedline.data.structure import Nest
from feedline.formats.base import Chunk, Faults, Format, Layout, Position, Projection
from feedline.formats.json.reader import JsonLines
from feedline.formats.json.tables import lines_of
from feedline.storage.store import File


class JsonTables(Format):
    """The rows have no place in the file's bytes, so they are written out again as JSON Lines."""

    name = JsonLines.name

    def __init__(self, files: tuple[File, ...], table: str | bool, **arguments: Any) -> None:
        self._table = table
        self._lines: Format = _Unpacked(files, table, **arguments)

    def settings(self) -> dict[str, Json]:
        return {**self._lines.settings(), "table": self._table}

    def field_names(self) -> Sequence[str] | None:
        return self._lines.field_names()

    def project(self, projection: Projection) -> Format:
        projected = copy.copy(self)
        projected._lines = self._lines.project(projection)
        return projected

    def chunks(self, *arguments: Any, **more: Any) -> Iterator[Chunk]:
        return self._lines.chunks(*arguments, **more)

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        return self._lines.decode(chunk)

    def marks(self, file: File) -> tuple[Index, Sequence[int]]:
        count = sum(map(len, self.chunks(file, current_options())))
        return (np.array([0, count]), [0]) if count else (np.array([0]), [])


class _Unpacked(JsonLines):
    def __init__(self, files: tuple[File, ...], table: str | bool, **arguments: Any) -> None:
        self._table = table
        super().__init__(files, table=False, **arguments)

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        rows, step = self._lines(file, options), options.block_rows or 1024
        for first in range(start.row if start else 0, len(rows), step):
            lines = rows[first : first + step]
            bounds = offsets_of([len(line) for line in lines])
            data, layout = memoryview(b"".join(lines)), Layout(None, details="\n")
            yield Chunk(file, Position(0, first), layout, data, bounds[:-1], bounds[1:])

    def _lines(self, file: File, options: Options) -> list[bytes]:
        rows = []
        for chunk in super().chunks(file, options):
            if chunk.damaged:
                raise self.errors(chunk, chunk.damaged)[0]
            for record in range(len(chunk)):
                try:
                    rows += lines_of(chunk.record(record), self._table)
                except (ValueError, RecursionError) as error:
                    raise self.errors(chunk, {record: str(error)})[0] from None
        return rows
