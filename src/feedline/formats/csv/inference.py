"""Choosing each CSV column's type from the first rows."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from feedline import _native
from feedline.data.columns import EXACT_IN_FLOAT64, TEXT, Array, Strings, validity
from feedline.data.utf8 import text_at
from feedline.errors import DataError, excerpt
from feedline.formats.csv.cells import ANY_CURRENCY, CellType
from feedline.formats.csv.patterns import FLOAT, INTEGER, MARKERS, among, matches, trimmed

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_CODE = r"[+-]?0[0-9].*|\+[0-9][0-9 ]{6,}"  # postcodes and phone numbers
_WITH_COMMA = r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({point}[0-9]+)?"
_SPACES = " \xa0\u202f'\u2019"  # which group digits, as in 1 234,5 or 1'234.5
_DIGITS = rf"[.,]?[0-9][0-9.,{_SPACES}]*"
_AMOUNT = rf"[-+(\x{{2212}}]?({ANY_CURRENCY}[{_SPACES}]*)?[-(]?{_DIGITS}({ANY_CURRENCY})?[-)]?"
_GAP = r"[-?.*_/\x{2013}\x{2014}]+"  # what people type where they have no value
_TRIPLES = r"[0-9]{{3}}([{mark}][0-9]{{3}}){{2,}}"  # such as 123 456 789
_PROSE = r"(?s).*\pL\s+\pL+\s+\pL+\s+\pL.*"  # four words in a row
_LABELS = r"(0|[1-9][0-9]*)(,[1-9][0-9]*)?"
_LABEL = r"[0-9]+[A-Za-z]{4,}"  # such as 2012test, which is neither a slip nor a mark for a gap

Complain = Callable[[int, str], DataError]  # makes the error for a row of the sample


class _Looks(NamedTuple):
    """How many cells of a column have each `Look` of native/csv/decode.h."""

    missing: int
    integers: int
    decimals: int
    words: int
    unclear: int


class Sample:
    """The first rows as text, with a column for each of `types`. `na_values` are already blank."""

    def __init__(self, cells: Strings, types: dict[str, CellType], complain: Complain) -> None:
        self._cells, self._types, self._complain = cells, types, complain

    def _column(self, number: int, name: str) -> "_Column":
        index = np.arange(number, self._cells.size, len(self._types))
        cells = self._cells.reshape(self._cells.size, ()).take(index)
        return _Column(name, replace(cells, is_text=True), self._complain)

    def _looks(self, point: str) -> list[_Looks]:
        counts = _native.count_looks(*self._cells.buffers(), len(self._types), point, MARKERS)
        return [_Looks._make(row) for row in counts.reshape(-1, len(_Looks._fields)).tolist()]

    @cached_property
    def _with_points(self) -> list[_Looks]:
        return self._looks(".")

    def decimal_mark(self, semicolons: bool, text: Collection[str]) -> str | None:
        """The mark that the numbers plainly have. None if nothing tells, or if it cannot matter."""
        numeric = [
            (number, name, seen)
            for number, (name, seen) in enumerate(zip(self._types, self._with_points))
            if not seen.words and name not in text
        ]
        unclear = (self._column(number, name) for number, name, seen in numeric if seen.unclear)
        if not (marked := [column for column in unclear if column.has_other_marks()]):
            return None
        # Semicolons are how spreadsheets save tables in countries that write 1,5.
        comma = any(column.shows_decimal_comma(semicolons) for column in marked)
        if comma and semicolons:
            return ","
        pointed = (self._column(n, name) for n, name, s in numeric if s.decimals or s.unclear)
        if any(column.shows_decimal_point() for column in pointed):
            return "."
        return "," if comma or any(column.groups_by_points() for column in marked) else None

    def infer(
        self, decimal: str | None, typed: Collection[str], quoted: Collection[str], defaults: Any
    ) -> dict[str, CellType]:
        """The types of all but the `typed`. `decimal` is None if nothing says what the mark is."""
        looks, inferred = self._looks(",") if decimal == "," else self._with_points, {}
        for number, ((name, given), seen) in enumerate(zip(self._types.items(), looks)):
            if name not in typed:
                base = replace(given, inferred=True, decimal=decimal or ".")
                default = defaults.get(name) if isinstance(defaults, Mapping) else defaults
                kind = _text(base) if name in quoted else _plain_type(base, seen, default)
                inferred[name] = kind or self._column(number, name).infer(base, decimal, default)
        return inferred


def _plain_type(base: CellType, seen: _Looks, default: Any) -> CellType | None:
    """The type of a column that needs no closer look, as most do not."""
    present = sum(seen) - seen.missing
    if not present:
        return replace(base, dtype=_FLOAT64) if _is_number(default) else _text(base)
    if seen.integers == present:
        return _integers(base, default, as_float=seen.missing > 0)
    if seen.integers + seen.decimals == present and base.has_plain_point:
        return replace(base, dtype=_FLOAT64)
    return _text(base) if 2 * seen.words >= present else None


def _is_number(default: Any) -> bool:
    return isinstance(default, int | float | np.number)


def _text(base: CellType) -> CellType:
    return replace(base, dtype=TEXT, decimal=".", thousands=None, currency=None)


def _integers(base: CellType, default: Any, as_float: bool) -> CellType:
    if _is_number(default):
        return replace(base, dtype=_INT64 if float(default).is_integer() else _FLOAT64)
    return replace(base, dtype=_INT64, as_float=as_float)


def _grouped(mark: str, point: str) -> str:
    return _GROUPED.format(mark=re.escape(mark), point=re.escape(point))


class _Column:
    """The closer look at a column of the sample, which has at least one value."""

    def __init__(self, name: str, cells: Strings, complain: Complain) -> None:
        self._name, self._complain = name, complain
        text = trimmed(cells.flat)
        self._rows = np.flatnonzero(validity(text) & ~among(text, MARKERS))
        self._gaps = len(self._rows) < len(cells)
        self._text = Strings.of(text).take(self._rows).flat

    def _like(self, pattern: str) -> Array:
        return matches(self._text, pattern)

    def _first(self, flags: Array) -> str:
        return text_at(self._text, int(flags.argmax()))

    def _refuse(self, flags: Array, question: str, remedy: str | None) -> DataError:
        as_text = f"dtype={{{self._name!r}: str}}"
        remedies = f"{remedy}, or {as_text}" if remedy else as_text
        cause = f"column {self._name!r} has {excerpt(self._first(flags))}, {question}"
        row = int(self._rows[flags.argmax()])
        return self._complain(row, f"{cause}; pass {remedies} to keep it as text")

    @cached_property
    def _digits(self) -> Any:
        """The cells without currency signs, or the signs of negative numbers."""
        signs = rf"[{_SPACES[:3]}]*{ANY_CURRENCY}[{_SPACES[:3]}]*|^[-+(\x{{2212}}]+|[-)]$"
        return pc.replace_substring_regex(self._text, signs, "")

    def _fits(self, point: str, marks: str = "") -> Array:
        """Which cells are numbers with that decimal mark, grouped by one of `marks` or by none."""
        forms = [FLOAT.replace(r"\.", re.escape(point)), *(_grouped(m, point) for m in marks)]
        return matches(self._digits, "|".join(forms))

    def has_other_marks(self) -> bool:
        """Whether some cell has a comma, or several points."""
        return bool(self._like(r".*,.*|.*\..*\..*").any())

    def groups_by_points(self) -> bool:
        """Whether it holds numbers such as 1.234.567, and not addresses or codes of one shape."""
        if self._like(r"[0-9]+(\.[0-9]+){3}|[0-9]{3}(\.[0-9]{3})+").all():
            return False
        return bool(self._fits(",", ".").all() and self._like(r".*\..*\..*").any())

    def shows_decimal_point(self) -> bool:
        """Whether it holds only numbers, and one that cannot have a decimal comma."""
        return bool(
            self._fits(".", "," + _SPACES).all() and not self._fits(",", "." + _SPACES).all()
        )

    def shows_decimal_comma(self, semicolons: bool) -> bool:
        """Whether it holds only numbers, and one whose comma cannot be anything else."""
        if not self._fits(",", "." + _SPACES).all() or self._fits(".", "," + _SPACES).all():
            return False
        if not (commas := self._like(".*,.*")).any():
            return False
        # A few cells such as 6,22 among whole numbers may be lists of labels.
        return semicolons or 2 * commas.sum() > len(commas) or not self._like(_LABELS).all()

    def _odd(self, kind: CellType) -> Array:
        """Which cells are not numbers, when read with the marks and signs of `kind`."""
        odd = np.zeros(len(self._rows), bool)
        odd[list(replace(kind, dtype=_FLOAT64, inferred=False).numbers(self._text)[1])] = True
        return odd

    def infer(self, base: CellType, decimal: str | None, default: Any) -> CellType:
        if self._like("(?i:true|false)").all():
            return replace(base, dtype=np.dtype(bool))
        if (odd := self._odd(base)).any():
            if not (written := self._as_written(base, odd, decimal)):
                return _text(base)
            base = written
        if self._like(_CODE).any() or not self._like(".*[0-9].*").any():
            return _text(base)
        grouped = f"|[0-9]+({re.escape(base.thousands)}[0-9]{{3}})+" if base.thousands else ""
        if not matches(self._digits, INTEGER + grouped).all():
            return replace(base, dtype=_FLOAT64)
        numbers, faults = replace(base, dtype=_INT64).numbers(self._text)
        if faults:
            return _text(base)  # Identifiers too long for int64.
        exact = bool((np.abs(numbers.values.astype(_FLOAT64)) < EXACT_IN_FLOAT64).all())
        return _integers(base, default, as_float=self._gaps and exact)

    def _as_written(self, base: CellType, odd: Array, decimal: str | None) -> CellType | None:
        """The type with the marks and signs that make numbers of the `odd` cells. None for text."""
        amounts = self._like(f"{_AMOUNT}|{FLOAT}")
        if not amounts.all():
            self._refuse_words(~amounts)
            return None
        point = base.decimal
        marks = ["", *(mark for mark in ",." + _SPACES if mark != point)]
        if base.thousands:
            marks = [base.thousands]
        mark = next((mark for mark in marks if self._fits(point, mark).all()), None)
        if mark is None:
            self._refuse_other_decimal(odd, decimal)
            self._refuse_words(odd)
            return None
        found = pc.extract_regex(self._text, f"(?P<sign>{ANY_CURRENCY})").drop_null()
        signs = found.field("sign").unique().to_pylist()
        if not decimal and not base.thousands:
            if mark == "," and not signs and self._fits(",").all():
                question = "where the comma may group thousands or mark decimals"
                raise self._refuse(odd, question, "thousands=',' or decimal=','")
            if signs and self._fits(",", ".").all() and not self._fits(",", _SPACES).all():
                question = "where the point may group thousands or mark decimals"
                raise self._refuse(odd, question, "decimal=',' or decimal='.'")
        if mark and not base.thousands and self._like(_TRIPLES.format(mark=mark)).all():
            raise self._refuse(odd, "which may be a code or a list", f"thousands={mark!r}")
        base = replace(base, thousands=mark or None)
        if not (odd := self._odd(base)).any():
            return base
        # Without a currency or a fraction, (1) may be a label and 5- a grade.
        if len(signs) == 1 or (not signs and self._like(".*[.,].*")[odd].any()):
            priced = replace(base, currency=re.escape("".join(signs)))
            if not self._odd(priced).any():
                return priced
        if self._odd(replace(base, currency=ANY_CURRENCY)).any():
            return None
        question = "among sums in another currency" if signs else "which may be a negative number"
        remedy = f"dtype={{{self._name!r}: float}}"
        if mark:
            remedy += f" and thousands={mark!r}"
        if point != ".":
            remedy += f" and decimal={point!r}"
        raise self._refuse(odd, question, remedy)

    def _refuse_other_decimal(self, odd: Array, decimal: str | None) -> None:
        """Raises where the `odd` cells would be numbers with the other decimal mark."""
        other, mark = (".", ",") if decimal == "," else (",", ".")
        if self._fits(other, mark + _SPACES).all() and self._like(f".*[{other}].*").any():
            if not decimal:
                raise self._refuse(odd, "which may have a decimal comma", "decimal=','")
            remedy = f"decimal={other!r} if no column has the other"
            raise self._refuse(odd, "but the file's numbers have the other decimal mark", remedy)
        if self._like(f"{FLOAT}|{_WITH_COMMA}").all():
            raise self._refuse(odd, "but the column's numbers have the other decimal mark", None)

    def _refuse_words(self, odd: Array) -> None:
        """Raises where a few `odd` cells would make text of a column of numbers."""
        labels = self._like(_LABEL).sum()
        if odd.all() or (labels > 1 and labels == odd.sum()):
            return
        words = Strings.of(self._text).take(np.flatnonzero(odd)).flat.unique()
        few_kinds = len(words) <= 2 and (2 * odd.sum() < len(odd) or matches(words, _GAP).all())
        if (few_kinds or 20 * odd.sum() <= len(odd)) and not (self._like(_CODE) & ~odd).any():
            if 4 * (odd & self._like(_PROSE)).sum() > len(odd):
                return
            listed = [text_at(words, i) for i in range(min(len(words), 10))]
            remedy = f"na_values={excerpt(listed, 400)} if that means missing"
            if self._rows[odd][-1] == 0:
                remedy = f"names= and skip_rows= if this row holds units, {remedy}"
            raise self._refuse(odd, "among its numbers", remedy)
