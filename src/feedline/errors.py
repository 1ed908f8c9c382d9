"""Feedline's error and warning types, and the checks on arguments."""

import operator
import os
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

Name = TypeVar("Name")

_PACKAGE = os.path.dirname(__file__) + os.sep


class DataError(ValueError):
    """Bad input data. The message names the place, the cause and, where there is one, the remedy.

    Attributes:
        reason: The message without the place.
        file: The path or URL, if the data came from a file.
        line: The line in a text file, counted from 1.
        record: The data row or record, counted from 0 like `origin["row"]`.
        offset: The byte at which the record starts, after decompression.
    """

    def __init__(
        self,
        reason: str,
        file: str | None = None,
        line: int | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(reason, file, line, record, offset)
        self.reason, self.file = reason, file
        self.line, self.record, self.offset = line, record, offset

    def __str__(self) -> str:
        place = [printable(self.file)] if self.file else []
        if self.line is not None:
            place.append(f"line {self.line}")
        elif self.record is not None:
            place.append(f"record {self.record}")
            if self.offset is not None:
                place.append(f"byte {self.offset}")
        return f"{', '.join(place)}: {self.reason}" if place else self.reason


class FieldError(KeyError, ValueError):
    """A name that is no field. It is a missing key and a wrong argument alike."""

    def __str__(self) -> str:
        return str(self.args[0])  # A plain KeyError would put the message in quotes.


class FeedlineWarning(UserWarning):
    """The category of every warning that Feedline gives."""


DataError.__module__ = FeedlineWarning.__module__ = "feedline"


def warn(message: str) -> None:
    """Warns at the nearest line of the caller's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FeedlineWarning, stacklevel=level)


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on or hide."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def excerpt(value: Any, width: int = 60) -> str:
    """A short, escaped rendering of a user's value."""
    text = repr(value[:width] if isinstance(value, str | bytes) else value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def no_field(name: Any, names: Iterable[Any]) -> FieldError:
    """The error for a field that is not among `names`. It suggests the nearest, in any case."""
    names = list(names)
    folded = {str(known).casefold(): known for known in names}
    close = get_close_matches(str(name).casefold(), folded, 1)
    hint = f"did you mean {folded[close[0]]!r}?" if close else f"there are {excerpt(names, 300)}"
    return FieldError(f"no field {name!r}; {hint}")


def whole(name: str, value: Any, least: int | None = None) -> int:
    """The argument `name` as an int, which must be at least `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {excerpt(value)}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def name_list(names: str | Iterable[Name]) -> list[Name | str]:
    """An argument that is one name or several. A set's own order differs between processes."""
    if isinstance(names, set | frozenset):
        return sorted(names, key=str)
    return [names] if isinstance(names, str) else list(names)


def one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def function(value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"expected a function, not {excerpt(value)}; pass it without calling it")
    return value
