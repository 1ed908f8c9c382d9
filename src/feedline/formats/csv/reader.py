"""The CSV reader: it finds each file's table, settles the columns' types, and decodes chunks."""

import copy
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from feedline import _native
from feedline._native import Damage
from feedline.config import Options, current_options
from feedline.data.columns import BYTES, TEXT, Index, Strings, offsets_of, type_name
from feedline.data.cursor import Json
from feedline.data.lists import concat
from feedline.data.structure import Nest
from feedline.errors import DataError, excerpt, warn
from feedline.formats.base import Chunk, Faults, Layout, Position, Projection
from feedline.formats.csv.arguments import (
    by_column,
    chosen_columns,
    markers,
    named_defaults,
    with_defaults,
)
from feedline.formats.csv.cells import CellType, cell_dtype
from feedline.formats.csv.inference import Sample
from feedline.formats.csv.kernel import Decoded, Decoder, Output, column_of, stack_of
from feedline.formats.csv.layout import QUOTE_REMEDY, Head, Table, TableOptions
from feedline.formats.csv.patterns import FLOAT, MARKERS
from feedline.formats.scanned import Frames, Scanned
from feedline.plan.digest import summary
from feedline.storage.store import File

_DAMAGE = {
    Damage.UNCLOSED_QUOTE: "a quote opens here and never closes",
    Damage.STRAY_QUOTE: "a quote opens here, and text follows the quote that closes it",
}
_HEAD_BYTES = 16 << 10  # read at first to find the delimiter and the header
_BLANK = CellType(BYTES)  # for the columns that have no name


class _Plan(NamedTuple):
    """What to decode. A last output holds the unnamed columns, if the file has any."""

    keys: list[Any]  # of the outputs in the decoded dict
    names: list[str]  # of the outputs' columns
    numbers: Index  # of those in `Csv.columns`
    decoder: Decoder


class Csv(Scanned):
    name = "csv"

    def __init__(
        self,
        files: tuple[File, ...],
        table: TableOptions,
        encoding: str,
        columns: Sequence[str | int] | None,
        dtype: Any,
        defaults: Any,
        na_values: Any,
        decimal: str | None,
        thousands: str | None,
    ) -> None:
        super().__init__(encoding)
        self._given, self._all_columns = table, columns is None
        self._known_positions: dict[Table, Index] = {}
        self._plans: dict[tuple[bool, int], _Plan] = {}
        self._warned = False  # of merged rows

        tables = ((file, self.layout(file, current_options()).details) for file in files)
        file, first = next(((f, t) for f, t in tables if t.names), (files[0], None))
        names = [name for name in first.names if name is not None] if first else []
        self.columns = chosen_columns(names, columns, file.path) if first else []
        self._projection = Projection(tuple(self.columns))

        dtypes = by_column("dtype", dtype, self.columns, names)
        missing = by_column("na_values", na_values, self.columns, names)
        self.types = {
            name: CellType(
                cell_dtype(dtypes.get(name, TEXT)),
                na_values=markers(missing.get(name, ())),
                decimal=decimal or ".",
                thousands=thousands,
            )
            for name in self.columns
        }
        if first:
            defaults = named_defaults(defaults, self.columns)
            self._infer(files, dtypes, decimal, defaults, first)
            self.types = with_defaults(self.types, defaults)

    def settings(self) -> dict[str, Json]:
        types = {name: type_name(kind.dtype) for name, kind in self.types.items()}
        return {"layout": self.framing(), "columns": summary(types)}

    def framing(self) -> str:
        return self._given.framing(self.encoding)

    def field_names(self) -> Sequence[str]:
        return self.columns

    def project(self, projection: Projection) -> Self:
        projected = copy.copy(self)
        projected._projection, projected._plans = projection, {}
        return projected

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        return _native.scan_csv(data, scan, details.dialect)

    def explain(self, damage: Damage) -> str:
        return f"{_DAMAGE[damage]}; {QUOTE_REMEDY}, or on_error='skip' to leave such rows out"

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        size, largest = _HEAD_BYTES, _HEAD_BYTES + options.max_line_bytes
        while True:
            head = Head(file.path, *self.head(file, compression, size), self._given)
            if head.has_rows(3 if size < largest else 1):
                table, offset, line = head.table(options)
                return Layout(compression, Position(offset, 0, line), table)
            if size == largest:
                reason = "the first row is over the limit; see fl.options(max_line_bytes=...)"
                raise DataError(reason, file.path, 1)
            size = min(4 * size, largest)

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        positions = self._positions(chunk)
        unnamed = positions[len(self.columns) :]
        # Where a stack cannot hold a value, `select` gets the columns, and says what is wrong.
        for stacking in True, False:
            plan = self._plan(stacking, len(unnamed))
            decoded = _run(plan.decoder, chunk, np.concatenate([positions[plan.numbers], unnamed]))
            if decoded.exact:
                break
        if len(decoded.merged) and not self._warned:
            self._warn_of_merged_rows(chunk, decoded.merged, positions)
        return dict(zip(plan.keys, decoded.columns)), self._faults(chunk, plan, decoded)

    def _plan(self, stacking: bool, unnamed: int) -> _Plan:
        if (stacking, unnamed) not in self._plans:
            names, stacks, unstacked = self._projection
            made = {s: stack_of([self.types[name] for name in s]) for s in stacks if stacking}
            outputs: dict[Any, Output] = {s: output for s, output in made.items() if output}
            given = {name for stack in outputs for name in stack}
            left = {name for stack in stacks if stack not in outputs for name in stack}
            needless = given - left - unstacked
            outputs |= {n: column_of(self.types[n]) for n in names if n not in needless}
            flat = [name for key in outputs for name in (key if outputs[key].stacked else [key])]
            blanks = [Output(BYTES, [_BLANK] * unnamed, True)] if unnamed else []
            decoder = Decoder([*outputs.values(), *blanks])
            self._plans[stacking, unnamed] = _Plan([*outputs], flat, self._numbers(flat), decoder)
        return self._plans[stacking, unnamed]

    def _numbers(self, names: list[str]) -> Index:
        numbers = {name: number for number, name in enumerate(self.columns)}
        return np.array([numbers[name] for name in names], np.int64)

    def _positions(self, chunk: Chunk) -> Index:
        """Where this file has each column, followed by the unnamed ones, which must stay empty."""
        if (known := self._known_positions.get(table := chunk.layout.details)) is not None:
            return known

        def error(name: str, problem: str) -> DataError:
            line = chunk.layout.start.line or 1
            return DataError(f"column {excerpt(name)} {problem}", chunk.file.path, line)

        exact, folded = defaultdict(list), defaultdict(list)
        for position, name in enumerate(table.names):
            exact[name].append(position)
            folded[name and name.casefold()].append(position)
        positions: dict[int, None] = {}
        for name in self.columns:
            found = exact.get(name) or folded.get(name.casefold(), [])
            if len(found) > 1:
                raise error(name, "comes twice; pass names= and header=True")
            if not found or found[0] in positions:
                remedy = "pass columns= with those that all files have"
                raise error(name, f"of the first file is missing; {remedy}")
            positions[found[0]] = None
        if self._all_columns:
            positions |= dict.fromkeys(exact[None])
            if extra := [name for i, name in enumerate(table.names) if i not in positions]:
                raise error(extra[0], "is not in the first file; pass columns= to leave it out")
        self._known_positions[table] = known = np.array([*positions], np.int64)
        return known

    def _faults(self, chunk: Chunk, plan: _Plan, decoded: Decoded) -> Faults:
        dialect, names = chunk.layout.details
        faults = {
            row: f"expected {len(names)} fields and found {count}; quote cells that hold "
            f"{dialect.delimiter!r}, or pass on_error='skip' to leave such rows out"
            for row, count in decoded.uneven.items()
        }
        for row, (column, reason) in decoded.faults.items():
            name = plan.names[column]
            if self.types[name].dtype != TEXT:
                reason += f"; pass na_values=, or another dtype= for {name!r}"
            faults.setdefault(row, f"column {excerpt(name)} {reason}")
        if len(decoded.columns) > len(plan.keys):
            blanks: Any = decoded.columns[-1]
            cells = np.searchsorted(blanks.offsets, np.flatnonzero(blanks.data != 32), "right") - 1
            reason = "a column with no name has a value; pass names= and header=True"
            faults = dict.fromkeys(np.unique(cells // blanks.shape[0]).tolist(), reason) | faults
        return faults

    def _warn_of_merged_rows(self, chunk: Chunk, rows: Index, positions: Index) -> None:
        """In a file whose quotes are plain text, two of them can enclose whole rows."""
        dialect, names = chunk.layout.details
        kinds = zip(positions.tolist(), self.types.values())
        numeric = [(position, kind) for position, kind in kinds if kind.dtype.kind in "iuf"]

        def is_row(line: str) -> bool:
            cells = [cell.strip() for cell in line.split(dialect.delimiter)]
            if len(cells) != len(names) or dialect.quote in cells:
                return False
            return all(
                re.fullmatch(FLOAT, cells[i].replace(",", ""))
                or cells[i] in MARKERS + kind.na_values
                for i, kind in numeric
            )

        for row in rows[:100].tolist() if len(names) > 1 else ():
            text = chunk.record(row).decode(errors="replace")
            # Two lines may look so by chance, where commas delimit or other quotes are in order.
            doubtful = dialect.delimiter in ",;" or text.count(dialect.quote or '"') > 2
            if len(lines := text.split("\n")) > 1 + doubtful and all(map(is_row, lines)):
                self._warned = True
                reason = (
                    f"a quoted cell joins {len(lines)} lines that each look like a row, from "
                    f"{excerpt(lines[0])} on; if quotes are plain text in the file, pass quote=None"
                )
                # A chunk that knows no line may have been joined from several files.
                placed = chunk.position.line is not None
                warn(str(self.errors(chunk, {row: reason})[0]) if placed else reason)
                break

    def _infer(
        self,
        files: tuple[File, ...],
        typed: dict[str, Any],
        decimal: str | None,
        defaults: Any,
        first: Table,
    ) -> None:
        # Semicolons are how spreadsheets save tables in countries that write 1,5.
        find_mark = decimal is None and first.dialect.delimiter == ";"
        wanted = {
            name: kind
            for name, kind in self.types.items()
            if name not in typed or (find_mark and kind.dtype.kind == "f")
        }
        if not wanted:
            return
        sample = self._sample_text(files, wanted)
        if find_mark and sample.shows_decimal_comma():
            decimal = ","
            self.types |= {name: replace(kind, decimal=",") for name, kind in wanted.items()}
        self.types |= sample.infer(decimal, typed, defaults)

    def _sample_text(self, files: tuple[File, ...], wanted: dict[str, CellType]) -> Sample:
        as_bytes = [CellType(BYTES, na_values=kind.na_values) for kind in wanted.values()]
        decoder, numbers = Decoder([Output(BYTES, as_bytes, True)]), self._numbers([*wanted])
        parts: list[Any] = [Strings.from_objects([], text=False).reshape(0, (len(wanted),))]
        chunks, kept = self.sample(files), []
        for chunk in chunks:
            decoded = _run(decoder, chunk, self._positions(chunk)[numbers])
            kept.append(np.delete(np.arange(len(chunk)), list(decoded.uneven)))
            cells = decoded.columns[0]
            parts.append(cells.take(kept[-1]) if decoded.uneven else cells)
        firsts = offsets_of([len(rows) for rows in kept])

        def complain(row: int, reason: str) -> DataError:
            part = int(np.searchsorted(firsts, row, "right")) - 1
            return self.errors(chunks[part], {int(kept[part][row - firsts[part]]): reason})[0]

        text: Any = concat(*parts)
        return Sample(text, wanted, complain)


def _run(decoder: Decoder, chunk: Chunk, positions: Index) -> Decoded:
    dialect, names = chunk.layout.details
    return decoder.decode(chunk.spans, dialect, len(names), positions)
