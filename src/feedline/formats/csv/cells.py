"""A column's type, and the general way to convert text to it: with Arrow, altering no value.

The CSV kernel reads the usual cells itself, and leaves the rest and every error to this module.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline import _native
from feedline.data.columns import (
    EXACT_IN_FLOAT64,
    TEXT,
    Array,
    Dense,
    Numbers,
    Strings,
    numpy_view,
    resolve_dtype,
    validity,
    with_validity,
)
from feedline.data.utf8 import NOT_UTF8, invalid_utf8, text_at
from feedline.errors import excerpt
from feedline.formats.base import Faults
from feedline.formats.csv import dates
from feedline.formats.csv.patterns import DECIMAL, FLOAT, INTEGER, MARKERS, among, matches, trimmed

ANY_CURRENCY = r"[A-Z]{0,3}\p{Sc}"
_PLAIN_DECIMALS: dict[str, Callable[..., Array | None]] = {
    "float32": _native.parse_float32,
    "float64": _native.parse_float64,
}


def cell_dtype(given: Any) -> np.dtype[Any]:
    """An entry of `dtype=` as a NumPy dtype."""
    if not str(given).startswith(("datetime64", "M8", "<M8")) and given is not np.datetime64:
        return resolve_dtype(given)
    dtype: np.dtype[Any] = np.dtype(given)
    unit, count = np.datetime_data(dtype)
    if unit == "generic":
        return np.dtype("datetime64[us]")
    if unit not in dates.UNITS or count != 1:
        raise TypeError(f"the unit of {given} must be one of {', '.join(dates.UNITS)}")
    return dtype


@dataclass(frozen=True)
class CellType:
    dtype: np.dtype[Any]
    inferred: bool = False  # then a cell that only fits by losing something is an error
    as_float: bool = False  # integers with gaps, which users get as float64
    na_values: tuple[str, ...] = ()
    markers: tuple[str, ...] = MARKERS
    decimal: str = "."
    thousands: str | None = None
    # For sums as accounts write them, where (5) and 5- are negative: a pattern for the sign, or "".
    currency: str | None = None
    default: bytes | None = None  # as an array of `dtype` stores it; for text, in UTF-8

    def with_default(self, value: Any) -> Self:
        """`value` must fit the type."""
        if self.dtype.kind in "TO":
            return replace(self, default=value.encode() if isinstance(value, str) else value or b"")
        stored = np.array(0 if value is None else value).astype(self.dtype)
        return replace(self, default=stored.tobytes(), as_float=False)

    @property
    def has_plain_point(self) -> bool:
        """Whether the decimal mark is one byte that can mean nothing else."""
        return self.decimal in (".", ",") and self.thousands != self.decimal

    def convert(self, cells: pa.Array) -> tuple[Dense, Faults]:
        """Values for all cells, and what is wrong with the bad ones. Null cells are missing."""
        if self.dtype.kind in "TO":
            bad = invalid_utf8(cells) if self.dtype == TEXT else []
            if self.na_values:
                cells = _without(cells, among(trimmed(cells), self.na_values))
            strings = Strings.of(cells if self.dtype == TEXT else cells.view(pa.large_binary()))
            return strings, dict.fromkeys(bad, f"cannot be read: {NOT_UTF8}")

        numbers, doubts = self.numbers(cells)
        return numbers, {i: f"has {excerpt(text_at(cells, i))}, {why}" for i, why in doubts.items()}

    def numbers(self, cells: pa.Array) -> tuple[Numbers, Faults]:
        """Like `convert` for a type other than text, without each bad cell's text in its fault."""
        if self.dtype.kind == "M":
            text = trimmed(cells)
            present = validity(text) & ~among(text, self.markers + self.na_values)
            times, bad_dates = dates.parse_dates(text, self.dtype)
            rows = np.flatnonzero(bad_dates & present).tolist()
            return Numbers(times, present), dict.fromkeys(rows, f"which is not {self._noun}")

        plain = self.decimal == "." and not self.thousands and not self.na_values
        text, bad_form = cells, np.zeros(0, np.int64)
        if not plain or (values := self._cast(text)) is None:
            text = self._tidy(cells)
            if (values := self._cast(text)) is None:
                text, bad_form = self._well_formed(self._tidy(self._with_plain_signs(cells)))
                values = self._cast(text)
        assert values is not None
        valid = validity(text) if text.null_count else None
        if valid is not None:
            values = np.where(
                valid, values, values.dtype.type(np.nan if self.dtype.kind == "f" else 0)
            )
        values, doubts = self._narrowed(values, text)
        doubts |= dict.fromkeys(bad_form.tolist(), f"which is not {self._noun}")
        values = values if values.flags.writeable else values.copy()
        return Numbers(values, valid, self.as_float), doubts

    @property
    def _noun(self) -> str:
        if self.dtype.kind == "M":
            return f"an ISO 8601 date or time, like 2024-01-31T12:00:00, that {self.dtype} holds"
        noun = {"f": "a number", "b": "true or false"}.get(self.dtype.kind, f"an {self.dtype}")
        return noun + (" like the first rows" if self.inferred else "")

    @property
    def _parsed_type(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.dtype == np.float16 else self.dtype

    def _cast(self, text: pa.Array) -> Array | None:
        """The values, arbitrary at nulls; None if any cell is not in the form that Arrow takes."""
        quick = _PLAIN_DECIMALS.get(self._parsed_type.name)
        if quick and (values := quick(*Strings.of(text).buffers(), text.null_count)) is not None:
            return values
        try:
            return numpy_view(text.cast(pa.from_numpy_dtype(self._parsed_type)), self._parsed_type)
        except pa.ArrowInvalid:
            return None

    def _present(self, cells: pa.Array) -> pa.Array:
        """The cells without spaces around them, and null where they spell a missing value."""
        text = trimmed(cells)
        return _without(text, among(text, self.markers + self.na_values))

    def _with_plain_signs(self, cells: pa.Array) -> pa.Array:
        text = pc.replace_substring(self._present(cells), "\N{MINUS SIGN}", "-")
        if self.currency is not None:
            sign, space = f"(?:{self.currency})", r"[ \x{a0}\x{202f}]*"
            for pattern, plain in (
                (rf"^([-+(]?){sign}{space}([-(]?[.,]?[0-9])", r"\1\2"),
                (rf"([0-9]){space}{sign}(\)?)$", r"\1\2"),
                (r"^\(([.,]?[0-9].*)\)$|^([.,]?[0-9].*)-$", r"-\1\2"),
            ):
                text = pc.replace_substring_regex(text, pattern, plain)
        return text

    def _tidy(self, cells: pa.Array) -> pa.Array:
        text = self._present(cells)
        if self.thousands:  # Only where it groups three digits: 1,5 is not 15.
            mark, point = re.escape(self.thousands), re.escape(self.decimal)
            grouped = pc.match_substring_regex(
                text, rf"^[+-]?[0-9]{{1,3}}({mark}[0-9]{{3}})+({point}[0-9]*)?$"
            )
            text = pc.if_else(grouped, pc.replace_substring(text, self.thousands, ""), text)
        if self.decimal != ".":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), self.decimal, ".")
        return text

    def _well_formed(self, text: pa.Array) -> tuple[pa.Array, Any]:
        """The text that will cast, and the positions of the rest."""
        pattern = {"f": FLOAT, "b": "(?i:true|false)|[01]"}.get(self.dtype.kind, INTEGER)
        good = matches(text, pattern)
        if self.dtype.kind in "iu":
            text = pc.replace_substring_regex(text, r"^\+|^-(0+)$", r"\1")
            limits = np.iinfo(self.dtype)
            long = matches(text, rf"-.*|[0-9]{{{len(str(limits.max))},}}") & good
            for i in np.flatnonzero(long).tolist():
                digits = text_at(text, i)
                good[i] = len(digits) < 400 and limits.min <= int(digits) <= limits.max
        return _without(text, ~good), np.flatnonzero(validity(text) & ~good)

    def _narrowed(self, values: Array, text: pa.Array) -> tuple[Array, Faults]:
        """Finds the cells that Arrow accepted but changed."""
        doubts: Faults = {}
        if self.dtype.kind in "iu":
            for i in _zero_led(text).tolist():
                cell = text_at(text, i)
                if "x" in cell.lower():
                    doubts[i] = f"which is not {self._noun}"
                elif self.inferred:
                    doubts[i] = "whose leading zero an integer would lose"
        elif self.dtype.kind == "f" and len(values):
            with np.errstate(over="ignore"):
                values = values.astype(self.dtype, copy=False)
            large = np.float64(EXACT_IN_FLOAT64 if self.inferred else np.inf)
            if not -large < values.min() <= values.max() < large:
                for i in np.flatnonzero(np.abs(values) >= large).tolist():
                    cell, value = text_at(text, i), float(values[i])
                    if np.isinf(value) and re.fullmatch(DECIMAL, cell):
                        doubts[i] = f"which is too large for {self.dtype}"
                    elif re.fullmatch(INTEGER, cell) and int(cell) != value:
                        doubts[i] = f"an integer that {self.dtype} would round"
        return values, doubts


def _zero_led(text: pa.Array) -> Any:
    """The cells that start with a zero and go on, like 007 and 0x10."""
    data, offsets = Strings.of(text).buffers()
    longer = np.flatnonzero((offsets[1:] - offsets[:-1] > 1) & validity(text))
    return longer[data[offsets[longer]] == ord("0")]


def _without(cells: pa.Array, dropped: Array) -> pa.Array:
    return with_validity(cells, validity(cells) & ~dropped)
