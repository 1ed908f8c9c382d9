"""`Source`, the class that users derive from, and how Feedline calls one safely."""

from __future__ import annotations

import io
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, Self

import numpy as np

from feedline.config import MIB
from feedline.errors import excerpt, whole

_ARGUMENTS = "_feedline_arguments"
_NEVER_COPIED = type, ModuleType, FunctionType, bytes
_MOST_COPIED = 64 * MIB  # of a source's arrays, for each pass


class Source(ABC):
    """Rows from a database or a format of your own. Pass one to `from_source`.

    It needs no locks. Each pass reads from its own copy of the source, on one thread and one call
    at a time. If the source holds a connection or an open file, `__init__` runs again with the same
    arguments to open the copy's own, and the source's other attributes are copied. Only 64 MiB of
    arrays are copied, though. Passes share the rest, so `read` must not write to those.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        source = super().__new__(cls)
        vars(source)[_ARGUMENTS] = arguments, keywords
        return source

    @abstractmethod
    def partitions(self) -> Mapping[Any, int]:
        """A dict from each partition's name to its number of rows, in the order of the rows.

        A name is a string, a path or an integer. It is the "file" of its rows' origins, from which
        their seeds and their parts in a `split` come, so it should stay the same as data is added.
        """

    @abstractmethod
    def read(self, name: Any, start: int, stop: int) -> Any:
        """Rows [start, stop) of a partition, counted from 0. They must be the same on every call.

        Returns:
            A dict of arrays or lists, an Arrow, pandas or Polars table, or an iterator of these.
        """

    def fingerprint(self) -> Any:
        """A string or number that changes whenever the rows do, such as a version or a date.

        Saved states and caches then notice a change that leaves the numbers of rows alone.
        """
        return None


@dataclass(frozen=True)
class Contents:
    """What a source says that it holds."""

    names: tuple[Any, ...]  # as `read` takes them
    rows: dict[str, int]  # by those names as text
    fingerprint: str | None

    @classmethod
    def of(cls, source: Source) -> Self:
        method, given = f"{type(source).__name__}.partitions()", source.partitions()
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{method} must return a dict from names to numbers of rows, not {excerpt(given)}"
            )
        rows = {}
        for name, count in given.items():
            if not isinstance(name, str | os.PathLike | int | np.integer):
                raise TypeError(
                    f"a name in {method} must be a string, a path or an integer, "
                    f"not {excerpt(name)}"
                )
            rows[str(name)] = whole(f"the rows of {excerpt(name)} in {method}", count, 0)
        if len(rows) < len(given):
            raise ValueError(f"the names in {method} must differ as text too")
        if not any(rows.values()):
            raise ValueError(f"{method} lists no rows: it returned {excerpt(given)}")
        fingerprint = source.fingerprint()
        return cls(tuple(given), rows, None if fingerprint is None else str(fingerprint))

    @property
    def first_with_rows(self) -> tuple[Any, int]:
        """A partition's name, and its number of rows."""
        return next(pair for pair in zip(self.names, self.rows.values()) if pair[1])

    def change_since(self, before: Contents) -> str | None:
        for name in before.rows | self.rows:
            was, now = before.rows.get(name), self.rows.get(name)
            if was is None or now is None:
                return f"partition {excerpt(name)} is {'new' if was is None else 'gone'}"
            if was != now:
                return f"partition {excerpt(name)} had {was:,} rows and now has {now:,}"
        if list(before.rows) != list(self.rows):
            return "its partitions come in another order, so sort them"
        if before.fingerprint != self.fingerprint:
            was_print, now_print = excerpt(before.fingerprint), excerpt(self.fingerprint)
            return f"its fingerprint was {was_print} and is now {now_print}"
        return None


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a copy of a source on another thread, or in another process."""

    kind: type[Source]
    attributes: dict[str, Any]  # all but connections and open files
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None  # of `__init__`, if it must run again

    @classmethod
    def of(cls, source: Source) -> Self:
        state = object.__getstate__(source)  # a pair, if the class has slots too
        given: Any = state[0] | state[1] if isinstance(state, tuple) else state
        attributes = {name: value for name, value in given.items() if name != _ARGUMENTS}
        plain = {name: value for name, value in attributes.items() if not _holds_handle(value)}
        if len(plain) == len(attributes):
            return cls(type(source), plain, None)
        arguments, keywords = given[_ARGUMENTS]
        if any(isinstance(value, io.IOBase) for value in (*arguments, *keywords.values())):
            raise TypeError(
                f"{type(source).__name__} was given an open file, whose position all passes and "
                "workers would share; give it the path, and open the file in __init__"
            )
        return cls(type(source), plain, (arguments, keywords))

    def make(self) -> Source:
        if self.arguments is None:
            source = object.__new__(self.kind)
        else:
            source = self.kind(*self.arguments[0], **self.arguments[1])
        for name, value in _copied(self.attributes).items():
            object.__setattr__(source, name, value)
        return source


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """A deep copy, since `read` may keep a cache or a buffer that another pass must not touch."""
    stream = io.BytesIO()
    copier = _Copier(stream)
    copier.dump(attributes)
    stream.seek(0)

    class Loader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return copier.shared[key]

    copy: dict[str, Any] = Loader(stream).load()
    return copy


class _Copier(pickle.Pickler):
    """Leaves code, bytes and most of the data in arrays out of the pickle, and in `shared`."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.shared: dict[int, Any] = {}
        self._room = _MOST_COPIED

    def persistent_id(self, value: Any) -> int | None:
        is_sentinel = type(value) is object
        if not (is_sentinel or isinstance(value, _NEVER_COPIED)):
            # Arrow, PyTorch and others state their sizes as NumPy does.
            size = value.nbytes if hasattr(type(value), "nbytes") else None
            if not isinstance(size, int) or isinstance(value, np.generic):
                return None
            if size <= self._room:
                self._room -= size
                return None
        self.shared[id(value)] = value
        return id(value)


def _holds_handle(value: Any) -> bool:
    """Whether a value holds something that belongs to one thread or process.

    Connections, open files and locks say so by refusing to be pickled.
    """
    try:
        _Probe(_Sink(), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return True
    return False


class _Probe(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Code and arrays are passed over, but for the values that a function has captured."""
        if isinstance(value, io.IOBase):  # Even a file in memory has a position.
            raise pickle.PicklingError
        if isinstance(value, FunctionType) and value.__closure__:
            return tuple, ([cell.cell_contents for cell in value.__closure__],)
        if isinstance(value, type | ModuleType | FunctionType | np.ndarray) and value is not tuple:
            return tuple, ()
        return NotImplemented


class _Sink:
    def write(self, data: Any) -> None:
        pass
