"""What the first lines of a CSV file say: its delimiter, and its header if it has one."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedline import _native
from feedline.config import Options
from feedline.data.utf8 import NOT_UTF8, is_utf8
from feedline.errors import DataError, excerpt, whole
from feedline.formats.csv.patterns import DECIMAL, MARKERS

DELIMITERS = ",;\t|"
QUOTE_REMEDY = "pass quote=None if quotes are plain text, or escape='\\\\' if \\\" stands for one"
_ROWS = 100
_NUMBER = re.compile(rf"{DECIMAL}|[+-]?[0-9]+,[0-9]+")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"[^"\r\n]*"\s*:')
_SEP_LINE = re.compile(rb'("?)sep=([\t ,;|:^~])\1\2*(?=[\r\n]|$)', re.IGNORECASE)  # Excel's


class Dialect(NamedTuple):
    """`Dialect` in native/csv/csv.h."""

    delimiter: str
    spaced: bool = False  # spaces after the delimiter belong to it
    quote: str | None = '"'
    escape: str | None = None


class Table(NamedTuple):
    """One file's dialect and columns. A name is None for a column that must stay empty."""

    dialect: Dialect
    names: tuple[str | None, ...]


@dataclass(frozen=True)
class TableOptions:
    """The arguments that say where a file's table is and what its columns are called."""

    header: bool | None = None
    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    skip_rows: int = 0
    quote: str | None = '"'
    escape: str | None = None
    skip_footer: int | None = None

    def __post_init__(self) -> None:
        whole("skip_footer", self.skip_footer or 0, 0)
        whole("skip_rows", self.skip_rows, 0)
        if self.header not in (None, True, False) or type(self.header) is int:
            raise TypeError("header is True or False; use skip_rows= to pass over lines")
        for name, mark in ("quote", self.quote), ("escape", self.escape):
            if mark is not None and not re.fullmatch(r"[!-*/:-@[-`{-~]", str(mark)):
                raise ValueError(f"{name} must be one punctuation mark or None, not {mark!r}")
        if self.escape and self.escape == self.quote:
            raise ValueError("escape must differ from quote; doubled quotes are read without it")
        taken = {"\r", "\n", self.quote, self.escape}
        if self.delimiter is not None and (not self.delimiter or taken & set(self.delimiter)):
            raise ValueError(
                "delimiter must be one or more characters other than a line end, the quote and "
                f"the escape, not {self.delimiter!r}"
            )
        if self.delimiter in ("\\t", "\\s+"):
            raise ValueError(
                f"delimiter is plain text and no pattern, so {self.delimiter!r} would match "
                "nothing; for a tab pass '\\t', with one backslash"
            )

    def framing(self, encoding: str | None) -> str:
        """Building an index looks for a row of totals, unless `skip_footer` is given."""
        setting = self.setting(encoding)
        return f"{setting} no totals" if self.skip_footer is None else setting

    def setting(self, encoding: str | None) -> str:
        """What a saved state must agree on."""
        # A first row that could be either is refused, so the default reads what header=True does.
        header = self.names if self.header is None and self.names else self.header is not False
        usual = (self.quote, self.escape) == ('"', None)
        quoting = "" if usual else f" quote {self.quote} escape {self.escape}"
        skips = f"{self.skip_rows} and {self.skip_footer}" if self.skip_footer else self.skip_rows
        return f"csv {encoding} {header} {self.delimiter or 'any'} {skips}{quoting}"


class Rows:
    """The first records in one dialect. They are split into cells only when asked."""

    def __init__(self, data: bytes, complete: bool, dialect: Dialect) -> None:
        scan = _native.Scan(complete, True, _ROWS, len(data) + 1)
        self.starts, self.ends, *_ = _native.scan_csv(data, scan, dialect)
        # A row with a bad quote has no fields.
        self.widths = _native.count_fields(data, self.starts, self.ends, dialect)
        self.dialect, self._data = dialect, data
        self._cells: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return len(self.widths)

    def raw(self, row: int) -> bytes:
        return self._data[self.starts[row] : self.ends[row]]

    def cells(self, row: int) -> list[str]:
        """A row's cells, up to as many as the first row has."""
        if row not in self._cells:
            text = self.raw(row).decode(errors="replace")
            self._cells[row] = _native.split_record(text, self.dialect, self.widths[0]) or []
        return self._cells[row]

    def filled(self, row: int) -> int:
        """How many of a row's cells are not blank, however many the first row has."""
        text = self.raw(row).decode(errors="replace")
        cells = _native.split_record(text, self.dialect, _ROWS) or []
        return sum(bool(cell.strip()) for cell in cells)

    def is_empty(self, position: int) -> bool:
        return not any(any(self.cells(row)[position : position + 1]) for row in range(len(self)))

    def is_numeric(self, position: int) -> bool:
        """Whether a column has numbers below the first row, and nothing else."""
        found = False
        for row in range(1, len(self)):
            if position < self.widths[row]:
                if (cell := self.cells(row)[position].strip()) in MARKERS:
                    continue
                if not _NUMBER.fullmatch(cell):
                    return False
                found = True
        return found


class Head:
    """The start of a file. Its `data` begins `offset` bytes in, after any lines to pass over."""

    def __init__(
        self, path: str, data: bytes, offset: int, complete: bool, given: TableOptions
    ) -> None:
        self._path, self._complete, self._given = path, complete, given
        self._whole = data, offset
        declared = _SEP_LINE.match(data, offset)
        self._delimiter = given.delimiter or (declared[2].decode() if declared else None)
        self._lines_before = max(given.skip_rows, bool(declared))
        for _ in range(self._lines_before):
            offset = end.end() if (end := _LINE_END.search(data, offset)) else len(data)
        self._data, self._offset = data[offset:], offset
        self._known_rows: dict[tuple[str, bool], Rows] = {}

    def has_rows(self, count: int) -> bool:
        """Whether it holds that many rows, or else all that the file has."""
        return self._complete or len(self._rows(self._delimiter or ",")) >= count

    def table(self, options: Options) -> tuple[Table, int, int]:
        """The table, and the bytes and the lines before its first row of data."""
        given = self._given
        if given.header is None and not given.names and _JSON_START.match(self._data):
            raise DataError(
                "this starts as JSON does; read it with fl.read_jsonl, or pass header=False if it "
                "is a table with JSON in its first column",
                self._path,
            )
        try:
            return self._table(options)
        except DataError:
            if given.header or (given.header is None and not given.names):
                for delimiter in self._delimiters():
                    with suppress(DataError):
                        if below := self._below_title(self._rows(delimiter), options):
                            return below._table(options)
            raise

    def _below_title(self, rows: Rows, options: Options) -> "Head | None":
        """The head from its header on, if the lines above that are plainly a title."""
        if len(rows) < 3 or not rows.widths[0]:
            return None
        width = Counter(rows.widths[1:]).most_common(1)[0][0]
        full = (r for r in range(len(rows) - 1) if rows.widths[r] == width)
        top = next((r for r in full if rows.filled(r) > max(1, min(width, _ROWS) // 2)), 0)
        if top == 0:
            return None
        gap = self._data[rows.ends[top - 1] : rows.starts[top]]
        set_apart = len(_LINE_END.findall(gap)) > 1
        if not set_apart and any(rows.filled(row) > 1 for row in range(top)):
            return None
        given = replace(self._given, skip_rows=self._line_of(rows, top) - 1)
        below = Head(self._path, *self._whole, self._complete, given)
        if not below.has_rows(2):
            return None
        table = below._best_rows(options)
        if any(_NUMBER.fullmatch(cell.strip()) for cell in table.cells(0)):
            return None
        # Over text alone, the title could be the header of one column whose cells have commas.
        above_numbers = any(map(table.is_numeric, range(table.widths[0])))
        return below if table.widths[0] == width and (above_numbers or set_apart) else None

    def _table(self, options: Options) -> tuple[Table, int, int]:
        rows, names, offset = self._best_rows(options), tuple[str | None, ...](), 0
        if rows:
            names, has_header = self._names(rows, options)
            if has_header:
                offset = int(rows.ends[0])
                offset = end.end() if (end := _LINE_END.match(self._data, offset)) else offset
        return Table(rows.dialect, names), self._offset + offset, self._lines_to(offset)

    def _rows(self, delimiter: str, spaced: bool = False) -> Rows:
        if (delimiter, spaced) not in self._known_rows:
            dialect = Dialect(delimiter, spaced, self._given.quote, self._given.escape)
            self._known_rows[delimiter, spaced] = Rows(self._data, self._complete, dialect)
        return self._known_rows[delimiter, spaced]

    def _lines_to(self, offset: int) -> int:
        return self._lines_before + len(self._data[:offset].splitlines())

    def _line_of(self, rows: Rows, row: int) -> int:
        return self._lines_to(rows.starts[row]) + 1

    def _error(self, reason: str, rows: Rows) -> DataError:
        return DataError(reason, self._path, self._line_of(rows, 0))

    def _is_spaced(self, delimiter: str, options: Options) -> bool:
        """Spaces belong to the delimiter if one follows it before every bare cell."""
        if b" " not in self._data or f"{delimiter} ".encode() not in self._data:
            return False
        rows, quote = self._rows(delimiter, spaced=True), self._given.quote or ""
        quoted = re.compile("{0}[^{0}]*{0}".format(re.escape(quote)) if quote else "(?!)")

        def later_cells(row: int) -> list[str]:
            text = quoted.sub(lambda _: quote, rows.raw(row).decode(errors="replace"))
            return text.split(delimiter, options.max_columns)[1:]

        # The header may have no spaces, so it is left out if there are enough other cells.
        first = 1 if len(rows) > 2 and len(later_cells(0)) > 1 else 0
        starts: set[str] = set()
        for row in range(first, len(rows)):
            starts |= {cell[0] for cell in later_cells(row) if cell} - {quote}
            if starts - {" "}:
                return False
        return bool(starts)

    def _delimiters(self) -> list[str]:
        marks = self._given.quote, self._given.escape
        present = [d for d in DELIMITERS if d.encode() in self._data and d not in marks]
        return [self._delimiter] if self._delimiter else present or [","]

    def _best_rows(self, options: Options) -> Rows:
        """The rows in the dialect that cuts most of them like the first."""
        tables = [self._rows(d, self._is_spaced(d, options)) for d in self._delimiters()]
        if not all(tables):  # Nothing but blank rows.
            return next(rows for rows in tables if not rows)
        if b"\0" in (first := tables[0].raw(0)) or not is_utf8(first):
            raise self._error(NOT_UTF8, tables[0])

        agreement = {t: t.widths.count(t.widths[0]) / len(t) for t in tables if t.widths[0] > 1}
        best = [rows for rows, share in agreement.items() if share == max(agreement.values())]
        if not best or agreement[best[0]] <= 0.5:
            for rows in tables:
                self._refuse_title(rows)
        if len(best) > 1:
            choices = " or ".join(f"delimiter={rows.dialect.delimiter!r}" for rows in best)
            raise self._error(f"more than one delimiter fits the rows; pass {choices}", tables[0])
        return best[0] if best else self._rows(self._delimiter or ",")

    def _refuse_title(self, rows: Rows) -> None:
        width, count = Counter(rows.widths[1:]).most_common(1)[0] if len(rows) > 1 else (0, 0)
        if width > max(rows.widths[0], 1) and count > 1 and 2 * count >= len(rows) - 1:
            line = self._line_of(rows, rows.widths.index(width))
            otherwise = "pass the right delimiter=" if rows.widths[0] else QUOTE_REMEDY
            raise self._error(
                f"this line has {rows.widths[0]} field(s) and those from line {line} on have "
                f"{width}; if it is a title, pass skip_rows={line - 1}; if not, {otherwise}",
                rows,
            )

    def _names(self, rows: Rows, options: Options) -> tuple[tuple[str | None, ...], bool]:
        """The columns' names, and whether the first row is a header."""
        given, header, width = self._given.names, self._given.header, rows.widths[0]
        options.check_columns(width, self._path, self._line_of(rows, 0))
        if not width and (header or not given):
            raise self._error(f"the first row has a misplaced quote; {QUOTE_REMEDY}", rows)
        if header is None:
            header = self._repeats_names(rows, given) if given else self._names_columns(rows)
        if given:
            return given, header
        return tuple(self._header(rows) if header else map("c{}".format, range(width))), header

    def _names_columns(self, rows: Rows) -> bool:
        """True, unless the first row looks like data, when a wrong guess would cost a row."""
        first = [cell.strip() for cell in rows.cells(0)]
        numbers = [position for position, cell in enumerate(first) if _NUMBER.fullmatch(cell)]
        if numbers and (
            len(numbers) == sum(map(bool, first)) or any(map(rows.is_numeric, numbers))
        ):
            raise self._error(
                f"the first row, {excerpt(first)}, looks like data; pass header=False to read "
                "it as data, or header=True if these are the columns' names",
                rows,
            )
        return True

    def _repeats_names(self, rows: Rows, names: tuple[str, ...]) -> bool:
        """Whether the first row is `names`. Any other row that looks like a header is an error."""
        first = [cell.strip() for cell in rows.cells(0)]
        if [cell.casefold() for cell in first] == [name.casefold() for name in names]:
            return True
        like_data = (
            i for i, cell in enumerate(first) if _NUMBER.fullmatch(cell) or cell in MARKERS
        )
        if not any(map(rows.is_numeric, like_data)) and any(
            map(rows.is_numeric, range(len(first)))
        ):
            raise self._error(
                f"the first row, {excerpt(first)}, looks like a header; pass header=True to "
                "replace it with names=, or header=False to read it as data",
                rows,
            )
        return False

    def _header(self, rows: Rows) -> list[str | None]:
        """The columns' names; None for the empty column that a trailing delimiter makes."""
        names: list[str | None] = []
        for position, cell in enumerate(rows.cells(0)):
            if cell.strip() or rows.is_empty(position):
                names.append(cell.strip() or None)
            elif position == 0:  # pandas and R write their row labels so.
                names.append("c0")
            else:
                filled = [sum(bool(c.strip()) for c in rows.cells(r)) for r in range(len(rows))]
                line = self._line_of(rows, filled.index(max(filled)))
                raise self._error(
                    f"column {position + 1} has no name; if this line is a title, pass "
                    f"skip_rows={line - 1}; if not, pass names= and header=True",
                    rows,
                )
        return names
