"""Columns whose rows all have one shape: numbers, and strings in Arrow's layout."""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline import _native

Array: TypeAlias = NDArray[Any]
Index: TypeAlias = NDArray[np.int64]
Packed: TypeAlias = tuple[NDArray[np.uint8], Index]  # strings as (data, offsets)
Shape: TypeAlias = tuple[int, ...]

TEXT, BYTES = np.dtypes.StringDType(), np.dtype(object)
JSON = np.dtype(object, metadata={"feedline": "json"})  # It equals BYTES; test with `is_json`.
EXACT_IN_FLOAT64 = 2**53
STRINGS_AT_ONCE = 512  # Objects made just before their use, and soon freed, never leave the cache.


class Column:  # not an ABC, because `isinstance` is several times slower with one
    """One field of many rows. Feedline never changes a column; operations give new ones."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The type that users receive."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of axes in one row."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Self: ...

    @abstractmethod
    def take(self, index: Index) -> Self: ...

    @abstractmethod
    def copy(self) -> Self:
        """A column whose delivered arrays share no memory with this one's."""

    @abstractmethod
    def stacked(self) -> Any:
        """All rows as users receive them: an array or a `Ragged`."""

    def rows(self) -> Iterable[Any]:
        """Each row as users receive it."""
        return self.stacked()  # type: ignore[no-any-return]

    def first_undeliverable(self) -> tuple[int, str] | None:
        """The first row that has no value to give users, and what is wrong with it."""
        return None


@dataclass(slots=True, eq=False)
class Numbers(Column):
    values: Array
    valid: NDArray[np.bool_] | None = None  # shaped like `values`; a missing float is also NaN
    as_float: bool = False  # integers that users get as float64, to have NaN for the missing

    def __len__(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.as_float else self.stored_dtype

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:]

    @property
    def rank(self) -> int:
        return self.values.ndim - 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def _apply(self, change: Any) -> Self:
        valid = None if self.valid is None else change(self.valid)
        return type(self)(change(self.values), valid, self.as_float)

    def slice(self, start: int, stop: int) -> Self:
        valid = None if self.valid is None else self.valid[start:stop]
        return type(self)(self.values[start:stop], valid, self.as_float)

    def take(self, index: Index) -> Self:
        return self._apply(lambda array: array.take(index, axis=0))

    def copy(self) -> Self:
        return self._apply(np.ndarray.copy)

    def reshape(self, length: int, shape: Shape) -> Self:
        return self._apply(lambda array: array.reshape(length, *shape))

    def presence(self) -> NDArray[np.bool_]:
        return np.ones(self.values.shape, bool) if self.valid is None else self.valid

    def stacked(self) -> Array:
        if not self.as_float:
            values = self.values
            return values if values.dtype.metadata is None else values.view(values.dtype.str)
        return np.where(self.presence(), self.values, np.nan)

    def first_undeliverable(self) -> tuple[int, str] | None:
        if self.as_float:
            bad = (self.values > EXACT_IN_FLOAT64) | (self.values < -EXACT_IN_FLOAT64)
            reason = (
                "is float64 because it has missing values, which would round this integer; "
                "pass defaults= to keep it int64"
            )
        elif self.valid is not None and self.values.dtype.kind in "iub":
            bad = ~self.valid
            reason = f"has no value, and {self.dtype} has no NaN; pass defaults= to the reader"
        else:
            return None
        return (int(bad.argmax()) // math.prod(self.shape), reason) if bad.any() else None


@dataclass(slots=True, eq=False)
class Strings(Column):
    """Arrow's layout for large strings, held in NumPy arrays, which are far cheaper to cut."""

    data: NDArray[np.uint8]  # Text is taken on trust to be UTF-8.
    offsets: Index  # of each cell in row-major order; they need not start at 0
    is_text: bool
    length: int
    shape: Shape = ()
    valid: NDArray[np.bool_] | None = None  # for each cell; a missing one is empty

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        """Wraps a large_string or large_binary array without a copy."""
        _, bounds, data = array.buffers()
        count, text = len(array), array.type == pa.large_string()
        offsets = np.frombuffer(bounds, np.int64, count + 1, 8 * array.offset) if count else [0]
        valid = validity(array) if array.null_count else None
        return cls(
            np.frombuffer(data or b"", np.uint8), np.asarray(offsets), text, count, (), valid
        )

    @classmethod
    def from_buffers(cls, packed: Packed, text: bool) -> Self:
        return cls(*packed, text, len(packed[1]) - 1)

    @classmethod
    def from_objects(cls, objects: Iterable[Any], text: bool = True) -> Self:
        return cls.from_buffers(_native.pack_objects(objects, text), text)

    def __len__(self) -> int:
        return self.length

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.offsets) - 1

    @property
    def flat(self) -> pa.Array:
        """The cells as an Arrow array. Some of its kernels go wrong unless offsets start at 0."""
        bitmap = None if self.valid is None else _bitmap(self.valid)
        return arrow_strings(self.rebased(), self.is_text, bitmap)

    @property
    def dtype(self) -> np.dtype[Any]:
        return TEXT if self.is_text else BYTES

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return int(self.offsets.item(-1) - self.offsets.item(0)) + self.offsets.nbytes

    def buffers(self) -> Packed:
        return self.data, self.offsets

    def used(self) -> NDArray[np.uint8]:
        """The bytes of these cells alone."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    def rebased(self) -> Packed:
        """The `used` bytes, and offsets into them."""
        first = self.offsets[0]
        return self.used(), self.offsets - first if first else self.offsets

    def _with(self, packed: Packed, length: int, valid: NDArray[np.bool_] | None) -> Self:
        return type(self)(*packed, self.is_text, length, self.shape, valid)

    def slice(self, start: int, stop: int) -> Self:
        width = math.prod(self.shape)
        valid = None if self.valid is None else self.valid[start * width : stop * width]
        offsets = self.offsets[start * width : stop * width + 1]
        return self._with((self.data, offsets), stop - start, valid)

    def take(self, index: Index) -> Self:
        width = math.prod(self.shape)
        cells = index if width == 1 else (index[:, None] * width + np.arange(width)).ravel()
        packed = _native.take_strings(*self.buffers(), np.ascontiguousarray(cells, np.int64))
        return self._with(packed, len(index), None if self.valid is None else self.valid[cells])

    def copy(self) -> Self:
        return self  # Delivery builds new arrays.

    def reshape(self, length: int, shape: Shape) -> Self:
        return type(self)(self.data, self.offsets, self.is_text, length, shape, self.valid)

    def presence(self) -> NDArray[np.bool_]:
        flags = np.ones(self.size, bool) if self.valid is None else self.valid
        return flags.reshape(self.length, *self.shape)

    def stacked(self) -> Array:
        return next(self.stretches([0, self.length]))

    def stretches(self, bounds: Iterable[int]) -> Iterator[Array]:
        """The stacked rows between each two bounds, made only when they are asked for."""
        convert = _native.to_text_array if self.is_text else _native.to_bytes_array
        width = math.prod(self.shape)
        for start, stop in pairwise(bounds):
            flat = convert(self.data, self.offsets[start * width : stop * width + 1])
            yield flat.reshape(stop - start, *self.shape) if self.shape else flat

    def rows(self) -> Iterable[Any]:
        step = max(1, STRINGS_AT_ONCE // max(math.prod(self.shape), 1))
        return chain.from_iterable(self.stretches([*range(0, self.length, step), self.length]))


class JsonValues(Strings):
    """Values of any shape. Each cell is one JSON text, and a missing cell stands for null.

    Users receive what `json.loads` gives, in object arrays. Code that builds a column from the
    buffers of another keeps this class by calling `type(column)(...)`.
    """

    __slots__ = ()

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Self:
        """A row for each Python value. NumPy's scalars and arrays count as numbers and lists."""
        texts = [b"" if value is None else _json_text(value) for value in values]
        column = cls.from_buffers(_native.pack_objects(texts, False), text=True)
        if not all(texts):
            column.valid = np.diff(column.offsets) > 0
        return column

    @property
    def dtype(self) -> np.dtype[Any]:
        return JSON

    def stretches(self, bounds: Iterable[int]) -> Iterator[Array]:
        width = math.prod(self.shape)
        for start, stop in pairwise(bounds):
            texts = _native.to_bytes_array(
                self.data, self.offsets[start * width : stop * width + 1]
            )
            flat = np.empty(len(texts), JSON)
            for cell, text in enumerate(texts):
                flat[cell] = json.loads(text.decode()) if text else None
            yield flat.reshape(stop - start, *self.shape)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a json field cannot hold a value of type {type(value).__name__}")


_to_json = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def _json_text(value: Any) -> bytes:
    # UTF-8 has no form for half of a surrogate pair, and this handler writes JSON's escape for it.
    return _to_json(value).encode(errors="backslashreplace")


Dense: TypeAlias = Numbers | Strings


def arrow_view(values: Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A flat array of numbers or booleans as an Arrow array.

    PyArrow's own conversions import pandas where it is installed, which takes half a second.
    """
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bitmap(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def numpy_view(array: pa.Array, dtype: Any) -> Array:
    """The values of an Arrow array of numbers or booleans; arbitrary where they are null."""
    if not len(array):
        return np.zeros(0, dtype)
    if np.dtype(dtype) == bool:
        return _bits(array.buffers()[1], array)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def validity(array: pa.Array) -> NDArray[np.bool_]:
    return _bits(array.buffers()[0], array) if array.null_count else np.ones(len(array), bool)


def arrow_strings(packed: Packed, text: bool, bitmap: Any = None) -> pa.Array:
    data, offsets = packed
    buffers = [None if b is None else pa.py_buffer(b) for b in (bitmap, offsets, data)]
    kind = pa.large_string() if text else pa.large_binary()
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def with_validity(strings: pa.Array, valid: NDArray[np.bool_]) -> pa.Array:
    """A large string or binary array, null and empty where `valid` is false."""
    if valid.all():
        return strings
    return replace(Strings.of(strings), valid=valid).flat.take(arrow_view(np.arange(len(valid))))


def _bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _bits(bitmap: pa.Buffer, array: pa.Array) -> NDArray[np.bool_]:
    skipped, first = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8)[skipped:]
    return np.unpackbits(packed, count=first + len(array), bitorder="little")[first:].view(bool)


def raw_bytes(array: Array) -> NDArray[np.uint8]:
    """An array of numbers as a kernel takes it."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def is_json(dtype: np.dtype[Any]) -> bool:
    return dtype.metadata == JSON.metadata


def with_zone(dtype: np.dtype[Any], zone: str | None) -> np.dtype[Any]:
    """A type of UTC times that remembers their time zone for writers. Users get it without."""
    return np.dtype(dtype, metadata={"zone": zone}) if zone else dtype


def zone_of(dtype: np.dtype[Any]) -> str | None:
    return dtype.metadata.get("zone") if dtype.metadata else None


def type_name(dtype: np.dtype[Any]) -> str:
    return "json" if is_json(dtype) else {"T": "str", "O": "bytes"}.get(dtype.kind, dtype.name)


def resolve_dtype(dtype: Any) -> np.dtype[Any]:
    """A user's name for a type as a NumPy dtype, with `str` as TEXT and `bytes` as BYTES."""
    resolved = TEXT if dtype in ("string", "text") else np.dtype(dtype)
    if resolved.kind in "UT":
        return TEXT
    if resolved.kind in "SO":
        return BYTES
    if resolved.kind not in "iufb":
        raise TypeError(f"dtype must be a number type, bool, str or bytes, not {dtype!r}")
    return resolved


def offsets_of(lengths: Any) -> Index:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_ranges(starts: Index, offsets: Index) -> Index:
    """The indices of consecutive runs, where run i begins at starts[i] and fills offsets[i:i+2]."""
    starts, offsets = (np.ascontiguousarray(given, np.int64) for given in (starts, offsets))
    return _native.expand_ranges(starts, offsets)
