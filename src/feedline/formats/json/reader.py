"""Files of JSON objects: one on each line, or in one array, or indented one after another."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline import _native
from feedline._native import Damage
from feedline.config import Options, current_options
from feedline.data.cursor import Json
from feedline.data.structure import Nest
from feedline.errors import DataError, name_list
from feedline.formats.base import Chunk, Faults, Format, Layout, Position, Projection, joined_spans
from feedline.formats.json.faults import explain
from feedline.formats.json.inference import Seen, gapped_integers, prefer, record_type, survey
from feedline.formats.json.schema import ANY, Fault, Schema
from feedline.formats.json.tables import why_a_table
from feedline.formats.lines import newline_of
from feedline.formats.missing import Gaps
from feedline.formats.scanned import Frames, Scanned
from feedline.plan.digest import summary
from feedline.storage.names import extension
from feedline.storage.store import File

# A layout's details are one of these or, for JSON Lines, the line end.
_ARRAY, _INDENTED = "array", "indented"
_ARRAY_START = re.compile(rb"(\s*\[)(?:\s*[{\]]|[ \t]*[\r\n])")
_LIST_ON_EACH_LINE = re.compile(rb"\s*\[[^\n]*\][ \t\r]*\n\s*[\[{]")
_INDENTED_START = re.compile(rb'\s*\{[ \t\r]*\n[ \t]+"')


class JsonLines(Scanned):
    name = "jsonl"

    def __init__(
        self,
        files: tuple[File, ...],
        encoding: str,
        columns: Sequence[str] | None,
        dtype: Any,
        defaults: Any,
        table: bool | None = None,
    ) -> None:
        super().__init__(encoding)
        names = None if columns is None else name_list(columns)
        self._max_nesting = current_options().max_nesting
        sample = self.sample(files)
        if table is None:
            self._refuse_table(sample, len(files) == 1)
        self._spans_lines = any(chunk.layout.details in (_ARRAY, _INDENTED) for chunk in sample)
        try:
            self._settle(sample, names, dtype, defaults, files[0])
        except ValueError:
            if not isinstance(defaults, Mapping) or any(c.file == files[-1] for c in sample):
                raise
            # A key that has a default may be in later files only.
            self._settle(sample + self.sample(files[-1:]), names, dtype, defaults, files[0])

    def _settle(
        self, sample: list[Chunk], names: list[str] | None, dtype: Any, defaults: Any, file: File
    ) -> None:
        """Takes the types from a sample."""
        limits, (data, starts, ends) = current_options(), joined_spans(sample)

        def adopt(seen: Seen) -> None:
            self._types = record_type(seen, names, dtype)
            self._schema = Schema(self._types, names is not None, self._max_nesting)

        seen = survey((data, starts, ends), names, dtype, limits, file.path)
        adopt(seen)
        good = self._schema.sound_rows(data, starts, ends)
        if len(good) < len(starts):  # Bad rows have no say in the types, or in which have gaps.
            every = seen
            seen = survey((data, starts[good], ends[good]), names, dtype, limits, file.path)
            adopt(prefer(seen, every))
        if unknown := [name for name in names or () if name not in self._types]:
            raise self._absent(unknown[0], sample, file)
        chosen = {}
        if defaults is not None:
            chosen = Gaps.of(self._schema.parse(data, starts[:0], ends[:0])[0], defaults).defaults
        self._gaps = Gaps(chosen, gapped_integers(seen, self._types) - set(chosen))
        self._settings = {"columns": summary(dict.fromkeys(self._types, ""))}

    def _refuse_table(self, sample: list[Chunk], only_file: bool) -> None:
        """Raises if the first file is a single object that may be a whole table."""
        chunks = [chunk for chunk in sample if len(chunk)]
        if not chunks or (first := chunks[0]).layout.details == _ARRAY:
            return
        if sum(len(chunk) for chunk in chunks if chunk.file == first.file) == 1:
            alone = only_file and extension(first.file.path) == "json"
            if reason := why_a_table(first.record(0), alone):
                raise DataError(reason, first.file.path)

    def _absent(self, key: str, sample: list[Chunk], file: File) -> DataError:
        """The error for a key that the sample lacks, perhaps because its rows are not JSON."""
        for chunk in filter(len, sample[:1]):
            _, faults = Schema(ANY, False, self._max_nesting).parse(*chunk.spans)
            if len(faults) == len(chunk):
                return self.errors(chunk, _reasons(chunk, {0: faults[0]}))[0]
        reason = (
            f"the first rows have no key {key!r}; if later ones do, pass "
            f"dtype={{{key!r}: 'json'}}, or its type in place of 'json'"
        )
        return DataError(reason, file.path)

    def settings(self) -> dict[str, Json]:
        return {**super().settings(), **self._settings}

    def framing(self) -> str:
        return f"{super().framing()} objects" if self._spans_lines else super().framing()

    def field_names(self) -> Sequence[str]:
        return list(self._types)

    def project(self, projection: Projection) -> Format:
        projected = copy.copy(self)
        projected._types = {name: self._types[name] for name in projection.names}
        projected._schema = Schema(projected._types, True, self._max_nesting)
        return projected

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        head, mark, _ = self.head(file, compression, 16 << 10)
        if (array := _ARRAY_START.match(head, mark)) and not _LIST_ON_EACH_LINE.match(head, mark):
            return Layout(compression, Position(array.end(1), 0, array[1].count(b"\n")), _ARRAY)
        if _INDENTED_START.match(head, mark):
            return Layout(compression, Position(mark, 0, 0), _INDENTED)
        return Layout(compression, Position(mark, 0, 0), newline_of(head))

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        if details in (_ARRAY, _INDENTED):
            return _native.scan_json(data, scan, details == _ARRAY)
        return _native.scan_lines(data, scan, details, True)

    def joined(self, parts: Sequence[bytes], details: Any) -> bytes:
        if details == _ARRAY:  # A part ends in a comma, or in the bracket that closes the array.
            return b"".join(part.rstrip()[:-1] + b"," for part in parts) + b"]"
        return (b"\r" if details == "\r" else b"\n").join(parts)

    def count_lines(self, text: bytes, details: Any) -> int:
        return text.count(b"\r" if details == "\r" else b"\n")

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        for chunk in super().chunks(file, options, recover, start, stop):
            # Where reading stops on purpose, the scan takes an array to be cut short.
            if chunk.damaged and chunk.position.offset + int(chunk.starts[-1]) == stop:
                chunk = chunk.between(0, chunk.position.row + len(chunk) - 1)
            yield chunk

    def load(self, chunk: Chunk, options: Options) -> Sequence[Chunk]:
        """Splits a chunk whose rows each have few of many keys: their columns would dwarf it."""
        step = self._schema.rows_within(4 * options.largest_block)
        if len(chunk) <= step:
            return [chunk]
        (offset, first, line), parts, counted = chunk.position, [], 0
        for row in range(0, len(chunk), step):
            part, begin = chunk.between(first + row, first + row + step), int(chunk.starts[row])
            if line is not None:
                line += self.count_lines(bytes(chunk.data[counted:begin]), chunk.layout.details)
            part.position, counted = Position(offset + begin, first + row, line), begin
            part.data, part.starts = chunk.data[begin:], part.starts - begin
            part.ends = part.ends - begin
            parts.append(part)
        return parts

    def explain(self, damage: Damage) -> str:
        return (
            "the file ends before a bracket closes, so nothing from here on can be read; it is cut "
            "short, or this object lacks a bracket"
        )

    def errors(self, chunk: Chunk, faults: Faults) -> list[DataError]:
        if chunk.layout.details == _ARRAY:  # A whole array is often on one line.
            first = chunk.position.row
            faults = {row: f"at index {first + row} of the array: {w}" for row, w in faults.items()}
        return super().errors(chunk, faults)

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        columns, faults = self._schema.parse(*chunk.spans)
        return self._gaps.columns(columns), _reasons(chunk, faults)


def _reasons(chunk: Chunk, faults: dict[int, Fault]) -> Faults:
    unit = {_ARRAY: "item", _INDENTED: "value"}.get(chunk.layout.details, "line")
    reasons = {}
    for row, fault in faults.items():
        record = chunk.record(row)
        if unit == "item" and record.startswith(b"]"):
            reasons[row] = "more text follows the closing bracket; keep one array in each file"
        else:
            reasons[row] = explain(record, fault, unit)
    return reasons
