"""What a file's quotes say: which columns are text, and whether two of them enclose whole rows."""

import re
from collections.abc import Iterator, Mapping

from feedline.formats.base import Chunk
from feedline.formats.csv.cells import CellType
from feedline.formats.csv.patterns import DECIMAL, FLOAT, MARKERS

_ROWS, _BYTES = 20, 16 << 10  # looked at for quoted columns
_NUMBER = re.compile(f"{DECIMAL}|true|false")


def quoted_positions(chunk: Chunk, quotes_all_text: bool) -> set[int]:
    """The fields that the writer marked as text, by quoting them and leaving numbers bare.

    Some writers quote every cell, so it takes a bare number to show that, unless the writer is
    known to be one that `quotes_all_text` and nothing else.
    """
    dialect, names = chunk.layout.details
    if not dialect.quote or dialect.escape or not len(chunk):
        return set()
    if quotes_all_text:
        return _first_values_quoted(chunk)
    count = min(_ROWS, 1 + int(chunk.ends.searchsorted(chunk.starts[0] + _BYTES)), len(chunk))
    if dialect.quote.encode() not in bytes(chunk.data[chunk.starts[0] : chunk.ends[count - 1]]):
        return set()
    # Excel quotes commas between tabs too.
    needs_quotes = re.compile(f"{re.escape(dialect.delimiter)}|,")
    quoted, bare_numbers = set(), False
    for position, cells in enumerate(zip(*_rows(chunk, count))):
        if bare := [cell for cell in cells if cell and cell[0] != dialect.quote]:
            bare_numbers = bare_numbers or any(map(_NUMBER.fullmatch, bare))
        elif any(len(cell) > 2 and not needs_quotes.search(cell) for cell in cells):
            # R also quotes its row numbers, and the 0 and 1 of a class label.
            is_label = {cell[1:-1] for cell in cells} <= {"", "0", "1"}
            if not is_label and (position, names[position]) != (0, "c0"):
                quoted.add(position)
    return quoted if bare_numbers else set()


def _rows(chunk: Chunk, count: int) -> Iterator[list[str]]:
    """The cells of the first rows, with their quotes. Rows of another length are left out."""
    dialect, names = chunk.layout.details
    quote, delimiter = re.escape(dialect.quote), re.escape(dialect.delimiter)
    field = re.compile(f"((?:{quote}[^{quote}]*{quote})+|.*?){delimiter}", re.DOTALL)
    texts = (chunk.record(row).decode(errors="replace") + dialect.delimiter for row in range(count))
    return (cells for cells in map(field.findall, texts) if len(cells) == len(names))


def _first_values_quoted(chunk: Chunk) -> set[int]:
    dialect, names = chunk.layout.details
    quoted, unseen = set(), set(range(len(names)))
    for cells in _rows(chunk, len(chunk)):
        # A row of one missing value is written as an empty pair of quotes, whatever its type.
        seen = {position for position in unseen if cells[position].strip(dialect.quote)}
        quoted |= {position for position in seen if cells[position][0] == dialect.quote}
        if not (unseen := unseen - seen):
            break
    return quoted


def joined_rows(chunk: Chunk, row: int, numeric: Mapping[int, CellType]) -> list[str]:
    """The lines of a record if each looks like a row, with numbers at the `numeric` positions."""
    dialect, names = chunk.layout.details

    def is_row(line: str) -> bool:
        cells = [cell.strip() for cell in line.split(dialect.delimiter)]
        if len(cells) != len(names) or dialect.quote in cells:
            return False
        return all(
            re.fullmatch(FLOAT, cells[i].replace(",", "")) or cells[i] in MARKERS + kind.na_values
            for i, kind in numeric.items()
        )

    text = chunk.record(row).decode(errors="replace")
    # Prose has commas and semicolons, and doubled quotes are the work of a writer that quotes.
    in_prose = dialect.delimiter in ",;"
    if len(names) < 2 or (not numeric and (in_prose or 2 * dialect.quote in text)):
        return []
    lines = text.split("\n")
    fewest = 3 if in_prose else 2
    return lines if len(lines) >= fewest and all(map(is_row, lines)) else []
