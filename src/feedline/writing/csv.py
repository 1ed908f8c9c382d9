"""The CSV writer. Arrow prints all the numbers of a type at once, and a kernel joins the cells."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline import _native
from feedline.data.arrow import to_arrow
from feedline.data.block import Block
from feedline.data.columns import TEXT, Column, Dense, Index, Numbers, Packed, Shape, Strings
from feedline.data.lists import densify
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.formats.csv.layout import TableOptions
from feedline.writing.encoder import Columns, Encoder, bytes_as_text

_PLAIN, _FLOAT, _TEXT = range(3)  # `Style` in native/csv/csv.h
# What a spreadsheet would compute, unlike "-5 degrees", "@ann hi", "=)" or "= Title =".
_FORMULA = "|".join(
    [
        r"""^\s*=[-+@(\s]*[\w"'$.{\[\x{80}-\x{10ffff}](.*[^=\s])?\s*$""",
        r"^\s*[-=+@](\S*|[^A-Za-z]*)[A-Za-z][\w.]*\(",  # a function
        r"""^\s*[-=+@].*\w\|['" ].*!\S""",  # another program
        r"^\s*[-+]\$?[A-Z]{1,3}\$?[0-9]+([-+*/&^]|$)",  # a cell
    ]
)
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n"))


class CsvEncoder(Encoder):
    """Quotes all text, and writes floats so that they read back as the same floats."""

    extension = ".csv"
    framing = TableOptions().framing("utf-8")

    def __init__(self, escape_formulas: bool | None = None) -> None:
        self._escape = escape_formulas
        self._shapes: dict[str, Shape] = {}  # of the first block's fields, in the file's order

    def prepare(self, run: Run, block: Block) -> Block:
        block = bytes_as_text(run, block)
        if block.error:
            return block
        columns = {name: _dense(name, column) for name, column in block.data.items()}
        shapes = {name: column.shape for name, column in columns.items()}
        if not self._shapes:
            names = _names(shapes)
            if not names or len(set(names)) < len(names):
                raise ValueError(
                    f"CSV needs distinct columns, not {excerpt(names, 200)}; rename a field with "
                    "select(), or write Parquet or JSON Lines"
                )
            self._shapes = shapes
        if shapes != self._shapes:
            raise ValueError(
                f"CSV needs the same columns in every row, but {excerpt(_names(shapes), 200)} "
                f"is not {excerpt(_names(self._shapes), 200)}; write Parquet or JSON Lines"
            )
        return block.with_data(columns)

    def header(self) -> bytes:
        if not (names := _names(self._shapes)):
            return b""
        return self._lines([Strings.from_objects(names).reshape(1, (len(names),))])[0].tobytes()

    def encode(self, columns: Columns) -> tuple[Any, Index]:
        return self._lines([_dense(name, columns[name]) for name in self._shapes])

    def _lines(self, fields: list[Dense]) -> Packed:
        rows, groups = len(fields[0]), defaultdict(list)
        for number, field in enumerate(fields):
            groups[field.values.dtype if isinstance(field, Numbers) else TEXT].append(number)
        texts = [self._text([fields[number] for number in group]) for group in groups.values()]

        # The cells lie field after field in the order of the groups, and row after row in each.
        order = np.concatenate([*groups.values()])
        widths = np.array([math.prod(field.shape) for field in fields], np.int64)
        starts, styles = np.empty_like(widths), np.empty_like(widths)
        starts[order] = (widths[order].cumsum() - widths[order]) * rows
        for dtype, group in groups.items():
            styles[group] = {"T": _TEXT, "f": _FLOAT}.get(dtype.kind, _PLAIN)
        firsts = np.repeat(starts - (widths.cumsum() - widths), widths) + np.arange(widths.sum())

        cells = _native.join_strings([text.buffers() for text in texts])
        valid = np.concatenate([text.presence() for text in texts])
        columns = firsts, np.repeat(widths, widths), np.repeat(styles, widths)
        return _native.join_csv(*cells, valid, rows, *columns)

    def _text(self, fields: list[Any]) -> Strings:
        """The cells of fields of one type, without quotes."""
        valid = None
        if any(field.valid is not None for field in fields):
            valid = np.concatenate([field.presence() for field in fields], axis=None)
        if isinstance(fields[0], Numbers):
            values = np.concatenate([field.values for field in fields], axis=None)
            return Strings.of(to_arrow(Numbers(values, valid)).cast(pa.large_string()))
        text = Strings.from_buffers(_native.join_strings([f.buffers() for f in fields]), True)
        if self._escape:
            formula = r"^(\s*[-=+@]|[\t\r])"
            text = Strings.of(
                pc.replace_substring_regex(text.flat, formula, r"'\1", max_replacements=1)
            )
        elif self._escape is None:
            _refuse_formulas(text)
        return replace(text, valid=valid)


def _refuse_formulas(text: Strings) -> None:
    data, offsets = text.buffers()
    if not len(data):
        return
    suspects = np.flatnonzero(_MAY_START_FORMULA[data.take(offsets[:-1], mode="clip")])
    if len(suspects):
        cells = text.take(suspects).flat
        if len(live := cells.filter(pc.match_substring_regex(cells, f"(?s){_FORMULA}"))):
            raise ValueError(
                f"a spreadsheet would run the text {excerpt(live[0].as_py())} as a formula; pass "
                "escape_formulas=True to put ' before such text, or escape_formulas=False to "
                "write it as it is"
            )


def _dense(name: str, column: Column) -> Dense:
    dense = densify(column)
    if not isinstance(dense, Dense):
        raise ValueError(
            f"{name!r} varies in length, which CSV cannot hold; write Parquet or JSON Lines"
        )
    return dense


def _names(shapes: dict[str, Shape]) -> list[str]:
    """A vector `x` has the columns `x_0`, `x_1` and so on."""
    return [
        f"{name}_{i}" if shape else name
        for name, shape in shapes.items()
        for i in range(math.prod(shape))
    ]
