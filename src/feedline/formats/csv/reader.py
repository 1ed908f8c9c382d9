"""The CSV reader: it finds each file's table, settles the columns' types, and decodes chunks."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from feedline import _native
from feedline._native import Damage
from feedline.config import Options, current_options
from feedline.data.columns import (
    BYTES,
    TEXT,
    Column,
    Index,
    Numbers,
    Strings,
    offsets_of,
    type_name,
)
from feedline.data.cursor import Json
from feedline.data.lists import concat
from feedline.data.structure import Nest
from feedline.errors import DataError, excerpt
from feedline.formats.base import Chunk, Faults, Layout, Position, Projection
from feedline.formats.csv.arguments import (
    by_column,
    chosen_columns,
    markers,
    named_defaults,
    with_defaults,
)
from feedline.formats.csv.cells import ANY_CURRENCY, CellType, cell_dtype
from feedline.formats.csv.footer import ends_with_label, is_total, without_last
from feedline.formats.csv.inference import Sample
from feedline.formats.csv.kernel import Decoded, Decoder, Output, column_of, stack_of
from feedline.formats.csv.layout import QUOTE_REMEDY, Head, Table, TableOptions
from feedline.formats.csv.quoting import joined_rows, quoted_positions
from feedline.formats.missing import blank, in_no_file
from feedline.formats.scanned import Frames, Scanned
from feedline.plan.digest import summary
from feedline.storage.locations import split_location
from feedline.storage.names import SHARD
from feedline.storage.store import File

_DAMAGE = {
    Damage.UNCLOSED_QUOTE: "a quote opens here and never closes",
    Damage.STRAY_QUOTE: "a quote opens here, and text follows the quote that closes it",
}
_MARKED = re.compile(
    r"has .\W*[0-9]+[,. '][0-9]{3}|has .\W*[0-9]+,[0-9]"
)  # a fault about a cell like 1,234
_HEAD_BYTES = 16 << 10  # read at first to find the delimiter and the header
_ABSENT = -1  # the position of a column that a file lacks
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
        doubt_quotes: bool,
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
        self._narrower: dict[frozenset[str], Csv] = {}  # by the columns that it leaves out
        self._doubt_quotes = doubt_quotes
        self._without_total: set[File] = set()  # despite a label in their last row

        tables = ((file, self.layout(file, current_options()).details) for file in files)
        file, first = next(((f, t) for f, t in tables if t.names), (files[0], None))
        names = [name for name in first.names if name is not None] if first else []
        # A file may lack the columns that a dict of defaults names.
        self._optional = frozenset(defaults if isinstance(defaults, Mapping) else ())
        added = self._added_later(files, names, defaults, dtype) if first else {}
        self.columns = chosen_columns(names, columns, file.path, list(added)) if first else []
        self._projection = Projection(tuple(self.columns))

        dtypes = by_column("dtype", dtype, self.columns, names)
        missing = by_column("na_values", na_values, self.columns, names)
        self.types = {
            name: CellType(
                cell_dtype(dtypes.get(name, TEXT)),
                na_values=markers(missing.get(name, ())),
                decimal=decimal or ".",
                thousands=thousands,
                currency=ANY_CURRENCY if name in dtypes else None,
            )
            for name in self.columns
        }
        if first:
            defaults = named_defaults(defaults, self.columns)
            later = [file for file in dict.fromkeys(added.values()) if file]
            self._infer(files, later, dtypes, decimal, defaults, first)
            self.types = with_defaults(self.types, defaults)

    def _added_later(
        self, files: tuple[File, ...], first: list[str], defaults: Any, dtype: Any
    ) -> dict[str, File | None]:
        """The columns that `defaults=` names and the first file lacks, each with the last file that
        has it. One that no file has needs a type from `dtype=`."""
        known = {name.casefold() for name in first}
        named = defaults if isinstance(defaults, Mapping) else ()
        added: dict[str, File | None] = {n: None for n in named if str(n).casefold() not in known}
        for file in reversed(files):
            if all(added.values()):
                break
            names = self.layout(file, current_options()).details.names
            added |= {name: file for name in added if not added[name] and name in names}
        for name in added:
            if not (added[name] or (isinstance(dtype, Mapping) and name in dtype)):
                raise ValueError(in_no_file(name, first))
        return added

    def settings(self) -> dict[str, Json]:
        types = {name: type_name(kind.dtype) for name, kind in self.types.items()}
        return {"layout": self._given.setting(self.encoding), "columns": summary(types)}

    def framing(self) -> str:
        return self._given.framing(self.encoding)

    def field_names(self) -> Sequence[str]:
        return self.columns

    def project(self, projection: Projection) -> Self:
        projected = copy.copy(self)
        projected._projection, projected._plans, projected._narrower = projection, {}, {}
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

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        chunks = super().chunks(file, options, recover, start, stop)
        footer = self._given.skip_footer
        if stop is not None or footer == 0:  # A stop is the start of a row of data.
            return chunks
        if footer:
            return without_last(footer, chunks, recover)
        return self._refusing_total(chunks, options)

    def _refusing_total(self, chunks: Iterator[Chunk], options: Options) -> Iterator[Chunk]:
        """Reads ahead only past a chunk whose last row has a label such as Total."""
        for chunk in chunks:
            while ends_with_label(chunk) and chunk.file not in self._without_total:
                if (following := next(chunks, None)) is None:
                    if is_total(chunk, super().chunks(chunk.file, options, True)):
                        row = len(chunk) - 1
                        reason = (
                            f"the last row, {excerpt(chunk.record(row).decode(errors='replace'))}, "
                            "has the sum of a column; pass skip_footer=1 to leave it out, or "
                            "skip_footer=0 to read it as data"
                        )
                        raise self.errors(chunk, {row: reason})[0]
                    self._without_total.add(chunk.file)
                else:
                    yield chunk
                    chunk = following
            yield chunk

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        positions = self._positions(chunk)
        if self._optional and (absent := self._absent(positions)):
            return self._decode_without(absent, chunk)
        unnamed = positions[len(self.columns) :]
        # Where a stack cannot hold a value, `select` gets the columns, and says what is wrong.
        for stacking in True, False:
            plan = self._plan(stacking, len(unnamed))
            decoded = _run(plan.decoder, chunk, np.concatenate([positions[plan.numbers], unnamed]))
            if decoded.exact:
                break
        faults = self._faults(chunk, plan, decoded)
        if len(decoded.merged) and self._doubt_quotes:
            faults |= self._merged_rows(chunk, decoded.merged, positions)
        return dict(zip(plan.keys, decoded.columns)), faults

    def _absent(self, positions: Index) -> frozenset[str]:
        lacking = (self.columns[number] for number in np.flatnonzero(positions == _ABSENT))
        return frozenset(lacking).intersection(self._projection.names)

    def _decode_without(self, absent: frozenset[str], chunk: Chunk) -> tuple[Nest, Faults]:
        """The absent columns have their defaults. A stack that needs one is left to `select`."""
        names, stacks, unstacked = self._projection
        whole = tuple(stack for stack in stacks if absent.isdisjoint(stack))
        if absent not in self._narrower:
            alone = unstacked.union(*(stack for stack in stacks if stack not in whole)) - absent
            present = tuple(name for name in names if name not in absent)
            self._narrower[absent] = self.project(Projection(present, whole, alone))
        columns, faults = self._narrower[absent].decode(chunk)
        for name in absent:
            columns[name] = _default_column(self.types[name], len(chunk))
        return {key: columns[key] for key in (*whole, *names) if key in columns}, faults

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
        positions: list[int] = []
        used: set[int] = set()
        for name in self.columns:
            found = exact.get(name) or folded.get(name.casefold(), [])
            if not found and name in self._optional:
                positions.append(_ABSENT)
                continue
            if len(found) > 1:
                raise error(name, "comes twice; pass names= and header=True")
            if not found or found[0] in used:
                remedy = "pass columns= with those that all files have"
                raise error(name, f"of the first file is missing; {remedy}, {_fill(name)}")
            positions += found
            used.update(found)
        if self._all_columns:
            positions += exact[None]
            if extra := [name for i, name in enumerate(table.names) if name and i not in used]:
                remedy = f"pass columns= to leave it out, {_fill(extra[0])}"
                raise error(extra[0], f"is not in the first file; {remedy}")
        self._known_positions[table] = known = np.array(positions, np.int64)
        return known

    def _faults(self, chunk: Chunk, plan: _Plan, decoded: Decoded) -> Faults:
        dialect, names = chunk.layout.details
        faults = {}
        for row, count in decoded.uneven.items():
            remedy = f"quote cells that hold {dialect.delimiter!r}"
            if dialect.quote and b"\n" in chunk.record(row):
                remedy = "pass quote=None if quotes are plain text"
            elif count < len(names):
                remedy = "if it is a note below the table, pass skip_footer= with the rows to drop"
            faults[row] = (
                f"expected {len(names)} fields and found {count}; {remedy}, or pass "
                "on_error='skip' to leave such rows out"
            )
        for row, (column, reason) in decoded.faults.items():
            name = plan.names[column]
            if self.types[name].dtype != TEXT:
                marks = "thousands= or decimal=, " if _MARKED.match(reason) else ""
                reason += f"; pass {marks}na_values=, or another dtype= for {name!r}"
            faults.setdefault(row, f"column {excerpt(name)} {reason}")
        if len(decoded.columns) > len(plan.keys):
            blanks: Any = decoded.columns[-1]
            filled = np.flatnonzero(blanks.data != ord(" "))
            cells = np.searchsorted(blanks.offsets, filled, "right") - 1
            reason = "a column with no name has a value; pass names= and header=True"
            faults = dict.fromkeys(np.unique(cells // blanks.shape[0]).tolist(), reason) | faults
        return faults

    def _merged_rows(self, chunk: Chunk, rows: Index, positions: Index) -> Faults:
        """In a file whose quotes are plain text, two of them can enclose whole rows."""
        kinds = zip(positions.tolist(), self.types.values())
        numeric = {at: kind for at, kind in kinds if kind.dtype.kind in "iuf" and at != _ABSENT}
        return {
            row: f"a quoted cell joins {len(lines)} lines that each look like a row, from "
            f"{excerpt(lines[0])} on; pass quote=None if quotes are plain text, or quote='\"' if "
            "this is one cell"
            for row in rows.tolist()
            if (lines := joined_rows(chunk, row, numeric))
        }

    def _infer(
        self,
        files: tuple[File, ...],
        later: list[File],
        typed: dict[str, Any],
        decimal: str | None,
        defaults: Any,
        first: Table,
    ) -> None:
        """The sample is the first rows, and those of the `later` files that add columns."""
        semicolons = first.dialect.delimiter == ";"
        wanted = {
            name: kind
            for name, kind in self.types.items()
            if name not in typed or (decimal is None and kind.dtype.kind == "f")
        }
        if not wanted or (not semicolons and wanted.keys() <= typed.keys()):
            return
        chunks, quoted = self.sample(files), set[str]()
        for file in later:
            if all(chunk.file != file for chunk in chunks):
                chunks += self.sample((file,))
        unseen = set(self.columns)  # The first file that has a column says whether it is quoted.
        for chunk in filter(len, chunks):
            positions = dict(zip(self.columns, self._positions(chunk).tolist()))
            if present := {name for name in unseen if positions[name] != _ABSENT}:
                marked = quoted_positions(chunk, self._quotes_all_text(chunk))
                quoted |= {name for name in present if positions[name] in marked}
                unseen -= present
        sample = self._sample_text(chunks, wanted)
        if decimal is None:
            # A mark that groups digits is not the decimal one.
            thousands = next(iter(wanted.values())).thousands
            found = sample.decimal_mark(semicolons, quoted)
            decimal = None if found == thousands else found
            if decimal == ",":
                self.types |= {name: replace(kind, decimal=",") for name, kind in wanted.items()}
        self.types |= sample.infer(decimal, typed, quoted, defaults)

    def _quotes_all_text(self, chunk: Chunk) -> bool:
        """Whether the file is as `write_csv` writes it: named as a shard, with a quoted header."""
        if not SHARD.fullmatch(split_location(chunk.file.path)[1]):
            return False
        return self.head(chunk.file, chunk.layout.compression, 1)[0].startswith(b'"')

    def _sample_text(self, chunks: list[Chunk], wanted: dict[str, CellType]) -> Sample:
        as_bytes = [CellType(BYTES, na_values=kind.na_values) for kind in wanted.values()]
        numbers = self._numbers([*wanted])
        parts: list[Any] = [Strings.from_objects([], text=False).reshape(0, (len(wanted),))]
        kept = []
        for chunk in chunks:
            positions = self._positions(chunk)[numbers]
            if not len(present := np.flatnonzero(positions != _ABSENT)):
                kept.append(present)
                continue
            output = Output(BYTES, [as_bytes[number] for number in present], True)
            decoded = _run(Decoder([output]), chunk, positions[present])
            kept.append(np.delete(np.arange(len(chunk)), list(decoded.uneven)))
            cells = _widened(decoded.columns[0], present, len(wanted))
            parts.append(cells.take(kept[-1]) if decoded.uneven else cells)
        firsts = offsets_of([len(rows) for rows in kept])

        def complain(row: int, reason: str) -> DataError:
            part = int(np.searchsorted(firsts, row, "right")) - 1
            return self.errors(chunks[part], {int(kept[part][row - firsts[part]]): reason})[0]

        text: Any = concat(*parts)
        return Sample(text, wanted, complain)


def _fill(name: str) -> str:
    return f"or defaults={{{excerpt(name)}: value}} to fill it"


def _default_column(kind: CellType, rows: int) -> Column:
    default = kind.default or b""
    if kind.dtype.kind not in "TO":
        return Numbers(np.frombuffer(default, kind.dtype).repeat(rows))
    text = np.frombuffer(bytearray(default * rows), np.uint8)
    return Strings(text, np.arange(rows + 1) * len(default), kind.dtype == TEXT, rows, ())


def _widened(cells: Any, present: Index, width: int) -> Any:
    """A matrix of text with its columns at the `present` places, and missing cells elsewhere."""
    if len(present) == width:
        return cells
    index = np.full((len(cells), width), cells.size)
    index[:, present] = np.arange(cells.size).reshape(len(cells), len(present))
    flat: Any = concat(cells.reshape(cells.size, ()), blank(cells, 1)).take(index.ravel())
    return flat.reshape(len(cells), (width,))


def _run(decoder: Decoder, chunk: Chunk, positions: Index) -> Decoded:
    dialect, names = chunk.layout.details
    return decoder.decode(chunk.spans, dialect, len(names), positions)
