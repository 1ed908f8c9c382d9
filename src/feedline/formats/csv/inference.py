"""Choosing each CSV column's type from the first rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.columns import EXACT_IN_FLOAT64, TEXT, Array, Strings, validity
from feedline.data.utf8 import text_at
from feedline.errors import DataError, excerpt, warn
from feedline.formats.csv.cells import CellType
from feedline.formats.csv.patterns import FLOAT, INTEGER, MARKERS, among, matches, trimmed

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_CODE = r"[+-]?0[0-9].*|\+[0-9]{7,}"  # postcodes and phone numbers
_WITH_COMMA = r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({point}[0-9]+)?"
_AMOUNT, _SIGN = r"[0-9.,][0-9.,' \x{a0}\x{202f}]*", r"[A-Z]{0,3}\p{Sc}[ \x{a0}]*"
_MONEY = rf"[-+(]?({_SIGN}[-(]?{_AMOUNT}|{_AMOUNT}{_SIGN})\)?"
_SPACED = (
    r"[+-]?[1-9][0-9]{0,2}([ '\x{2019}\x{a0}\x{202f}][0-9]{3})+([.,][0-9]+)?"  # 1 234,5 or 1'234.5
)
_ODD_SIGN = r"\x{2212}[0-9.,]+|\([0-9.,]+\)|[0-9.,]+-"  # negative numbers in print and in accounts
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

    def shows_decimal_comma(self) -> bool:
        commas = np.flatnonzero(self._cells.data == ord(","))
        cells = np.searchsorted(self._cells.offsets, commas, "right") - 1
        numbers, names = np.unique(cells % len(self._types)).tolist(), list(self._types)
        return any(self._column(n, names[n]).shows_decimal_comma() for n in numbers)

    def infer(
        self, decimal: str | None, typed: Mapping[str, Any], defaults: Any
    ) -> dict[str, CellType]:
        """The types of all but the `typed`. `decimal` is None if nothing says what the mark is."""
        point, inferred = "," if decimal == "," else ".", {}
        counts = _native.count_looks(*self._cells.buffers(), len(self._types), point, MARKERS)
        looks = map(_Looks._make, counts.reshape(-1, len(_Looks._fields)).tolist())
        for number, ((name, given), seen) in enumerate(zip(self._types.items(), looks)):
            if name not in typed:
                base = replace(given, inferred=True, decimal=decimal or ".")
                default = defaults.get(name) if isinstance(defaults, Mapping) else defaults
                kind = _plain_type(base, seen, default)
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
    return replace(base, dtype=TEXT, decimal=".", thousands=None)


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

    def _about(self, flags: Array, reason: str) -> DataError:
        return self._complain(int(self._rows[flags.argmax()]), f"column {self._name!r} {reason}")

    def _refuse(self, flags: Array, question: str, remedy: str | None) -> DataError:
        remedies = f"{remedy}, or " * bool(remedy) + f"dtype={{{self._name!r}: str}}"
        cell = text_at(self._text, int(flags.argmax()))
        return self._about(flags, f"has {cell!r}, {question}; pass {remedies} to keep it as text")

    def shows_decimal_comma(self) -> bool:
        """Whether it holds only numbers, and one whose comma cannot be a thousands separator."""
        commas = self._like(_WITH_COMMA)
        if not commas.any() or not (commas | self._like(f"{INTEGER}|{_grouped('.', ',')}")).all():
            return False
        return bool((commas & ~self._like(_grouped(",", "."))).any())

    def infer(self, base: CellType, decimal: str | None, default: Any) -> CellType:
        if self._like("(?i:true|false)").all():
            return replace(base, dtype=np.dtype(bool))
        numbers, faults = replace(base, dtype=_FLOAT64, inferred=False).numbers(self._text)
        if faults:
            odd = np.zeros(len(self._rows), bool)
            odd[list(faults)] = True
            self._refuse_marks(odd, decimal)
            self._warn_of_text(odd, decimal)
            return _text(base)
        if self._like(_CODE).any() or not self._like(".*[0-9].*").any():
            return _text(base)
        grouped = f"|[+-]?[0-9]+({re.escape(base.thousands)}[0-9]{{3}})+" if base.thousands else ""
        if not self._like(INTEGER + grouped).all():
            return replace(base, dtype=_FLOAT64)
        if replace(base, dtype=_INT64).numbers(self._text)[1]:
            return _text(base)  # Identifiers too long for int64.
        exact = bool((np.abs(numbers.stacked()) < EXACT_IN_FLOAT64).all())
        return _integers(base, default, as_float=self._gaps and exact)

    def _refuse_marks(self, odd: Array, decimal: str | None) -> None:
        """Raises where the `odd` cells would be numbers with other decimal or thousands marks."""
        with_commas = self._like(f"{INTEGER}|{_WITH_COMMA}|{_grouped('.', ',')}").all()
        if decimal != ",":
            if (self._like(_grouped(",", ".")) | ~odd).all():
                if not with_commas:
                    raise self._refuse(odd, "where the comma may group thousands", "thousands=','")
                question = "where the comma may group thousands or mark decimals"
                raise self._refuse(odd, question, "thousands=',' or decimal=','")
            if decimal is None and with_commas:
                dotted = self._like(r".*\..*").any()
                remedy = "decimal=','" + " and thousands='.'" * bool(dotted)
                raise self._refuse(odd, "which may have a decimal comma", remedy)
        elif (self._like(_grouped(".", ",")) | ~odd).all():
            raise self._refuse(odd, "in a file with decimal commas", "thousands='.'")
        if self._like(f"{FLOAT}|{_WITH_COMMA}").all():
            other, form = (".", FLOAT) if decimal == "," else (",", f"{INTEGER}|{_WITH_COMMA}")
            remedy = f"decimal={other!r} if no column has the other" * bool(self._like(form).all())
            raise self._refuse(odd, "but the file's numbers have the other decimal mark", remedy)

    def _warn_of_text(self, odd: Array, decimal: str | None) -> None:
        """Speaks up where a column is text only because of how some numbers are written."""
        most, as_text = odd.sum() / 2, f"dtype={{{self._name!r}: str}} to keep it so"
        if (like := self._like(_MONEY)).sum() > most:
            cause, remedy = "currency signs", f"{as_text}, and convert it in map_batches"
        elif (like := self._like(_SPACED)).sum() > most:
            mark = re.sub("[-+0-9]", "", text_at(self._text, int(like.argmax())))[0]
            comma = decimal != "," and self._like(".*,.*").any()
            marks = f"thousands={mark!r}" + " and decimal=','" * bool(comma)
            cause, remedy = "grouped digits", f"{marks}, or {as_text}"
        elif (like := self._like(_ODD_SIGN)).sum() > most:
            cause, remedy = "signs", f"{as_text}, and convert it in map_batches"
        else:
            self._warn_of_words(odd)
            return
        example = excerpt(text_at(self._text, int(like.argmax())))
        reason = f"is read as text because of {cause}, as in {example}; pass {remedy}"
        warn(str(self._about(like, reason)))

    def _warn_of_words(self, odd: Array) -> None:
        labels = self._like(_LABEL).sum()
        if 2 * odd.sum() < len(odd) and not 1 < labels == odd.sum():
            words = {text_at(self._text, i) for i in np.flatnonzero(odd).tolist()}
            if len(words) <= 2:
                reason = (
                    f"is read as text because of {excerpt(sorted(words))} among its numbers; "
                    "pass na_values= if that means missing, or else dtype="
                )
                warn(str(self._about(odd, reason)))
