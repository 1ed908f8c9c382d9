"""The last rows of a CSV file, which may be totals or notes and not data."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline import _native
from feedline.data.columns import BYTES, Strings
from feedline.formats.base import Chunk
from feedline.formats.csv.cells import ANY_CURRENCY, CellType
from feedline.formats.csv.kernel import Decoder, Output

_WORDS = (
    "(grand |sub-?)?total(s|e|es|t)?|totaal|sum|summe|suma|somme|gesamt(summe)?|итого|всего"
    "|合计|总计|合計|総計|합계"
)
# A whole cell, such as "Total sales:", after any empty ones.
_LABEL = re.compile(
    rf"""[\W_]{{0,99}}(({_WORDS})( \(?\w+\)?){{0,2}}|all|overall)[:* ]*([^\w\s.!?]|\t)""",
    re.IGNORECASE,
)
_MOST_CHECKED = 50  # columns, among those in which the last row has a digit


def without_last(count: int, chunks: Iterable[Chunk], recover: bool) -> Iterator[Chunk]:
    """A file's chunks without its last `count` rows."""
    held: deque[Chunk] = deque()
    end = 0
    for chunk in chunks:
        held.append(chunk)
        end = chunk.position.row + len(chunk)
        if chunk.damaged and not recover:  # The scan stops here, which is not the file's end.
            yield from held
            return
        while held[0].position.row + len(held[0]) <= end - count:
            yield held.popleft()
    yield from filter(len, (chunk.between(0, end - count) for chunk in held))


def ends_with_label(chunk: Chunk) -> bool:
    """Whether the last row starts with a word such as Total."""
    if not len(chunk) or chunk.damaged:
        return False
    start, end = chunk.starts.item(-1), chunk.ends.item(-1)
    text = bytes(chunk.data[start : min(end, start + 128)]).decode(errors="replace")
    return _LABEL.match(text) is not None


def is_total(last: Chunk, chunks: Iterable[Chunk]) -> bool:
    """Whether the last row of `last` has the sum of some column of the file's other rows."""
    dialect, names = last.layout.details
    text = last.record(len(last) - 1).decode(errors="replace")
    cells = _native.split_record(text, dialect, len(names)) or []
    positions = [i for i, cell in enumerate(cells) if re.search("[0-9]", cell)][:_MOST_CHECKED]
    if not positions or last.position.row + len(last) < 3:
        return False
    decoder = Decoder([Output(BYTES, [CellType(BYTES)] * len(positions), True)])
    # The types are not known yet, so the cells are read with either decimal mark.
    kinds = [
        CellType(np.dtype(np.float64), decimal=point, thousands=mark, currency=ANY_CURRENCY)
        for point, mark in (".,", ",.")
    ]

    def numbers(chunk: Chunk) -> Any:
        """By decimal mark, row and column. A cell that is no number gives 0."""
        found: Any = decoder.decode(chunk.spans, dialect, len(names), np.array(positions)).columns
        flat = Strings.from_buffers(found[0].buffers(), True).flat
        values = np.array([kind.numbers(flat)[0].values for kind in kinds])
        return np.where(np.isfinite(values), values, 0).reshape(len(kinds), -1, len(positions))

    claimed = numbers(last.only([len(last) - 1]))[:, 0]
    sums = sum(numbers(chunk.intact()[1]).sum(axis=1) for chunk in chunks) - claimed
    # Fractions may have been rounded one by one. Subtotals make the column add up to twice as much.
    slack = np.where((sums % 1 != 0) | (claimed % 1 != 0), 1e-3 * np.abs(claimed), 0)
    fits = (np.abs(sums - claimed) <= slack) | (np.abs(sums / 2 - claimed) <= slack)
    return bool((fits & (claimed != 0)).any())
