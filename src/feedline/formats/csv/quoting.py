"""What a file's quotes say: which columns are text, and whether two of them enclose whole rows."""

import re
from collections.abc import Mapping

from feedline.formats.base import Chunk
from feedline.formats.csv.cells import CellType
from feedline.formats.csv.patterns import DECIMAL, FLOAT, MARKERS

_ROWS, _BYTES = 20, 16 << 10  # looked at for quoted columns
_NUMBER = re.compile(f"{DECIMAL}|true|false")


def quoted_positions(chunk: Chunk) -> set[int]:
    """The fields that the writer marked as text, by quoting them and leaving numbers bare."""
    dialect, names = chunk.layout.details
    if not dialect.quote or dialect.escape or not len(chunk):
        return set()
    count = min(_ROWS, 1 + int(chunk.ends.searchsorted(chunk.starts[0] + _BYTES)), len(chunk))
    if dialect.quote.encode() not in bytes(chunk.data[chunk.starts[0] : chunk.ends[count - 1]]):
        return set()
    quote, delimiter = re.escape(dialect.quote), re.escape(dialect.delimiter)
    field = re.compile(f"((?:{quote}[^{quote}]*{quote})+|.*?){delimiter}", re.DOTALL)
    texts = (chunk.record(row).decode(errors="replace") + dialect.delimiter for row in range(count))
    rows = [cells for cells in map(field.findall, texts) if len(cells) == len(names)]
    needs_quotes = re.compile(f"{delimiter}|,")  # Excel quotes commas between tabs too.
    quoted, bare_numbers = set(), False
    for position, cells in enumerate(zip(*rows)):
        if bare := [cell for cell in cells if cell and cell[0] != dialect.quote]:
            bare_numbers = bare_numbers or any(map(_NUMBER.fullmatch, bare))
        elif any(len(cell) > 2 and not needs_quotes.search(cell) for cell in cells):
            # R also quotes its row numbers, and the 0 and 1 of a class label.
            is_label = {cell[1:-1] for cell in cells} <= {"", "0", "1"}
            if not is_label and (position, names[position]) != (0, "c0"):
                quoted.add(position)
    return quoted if bare_numbers else set()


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
    return lines if len(lines) > 1 + in_prose and all(map(is_row, lines)) else []
