"""The ids of many texts in one array, so that no step after the tokenizer runs for each text."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from feedline import _native
from feedline.data.columns import Array, Index, Numbers, offsets_of
from feedline.data.lists import Lists
from feedline.data.ragged import Ragged
from feedline.errors import excerpt

Ids = Sequence[int] | Array


class FlatIds(NamedTuple):
    """Text i has the ids values[offsets[i]:offsets[i + 1]]. They are integers of any width."""

    values: Array
    offsets: Index

    @classmethod
    def of_rows(cls, rows: Sequence[Ids]) -> Self:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        if not offsets[-1]:
            return cls(np.zeros(0, np.int32), offsets)
        if type(rows[0]) is not list:
            return cls(np.concatenate(list(filter(len, rows))), offsets)
        packed = array("I")  # It reads Python's integers several times faster than NumPy does.
        for row in rows:
            packed.fromlist(row)  # type: ignore[arg-type]
        return cls(np.frombuffer(packed, np.uint32), offsets)

    @classmethod
    def of_result(cls, result: Any, count: int) -> Self:
        """What a user's function returned for `count` texts, checked."""
        given = result["input_ids"] if isinstance(result, Mapping) else result
        try:
            ids = cls._of_any(given, count)
        except (AttributeError, TypeError, ValueError, OverflowError):
            ids = None
        if ids is None or len(ids.offsets) != count + 1:
            raise TypeError(
                f"the tokenizer was given a list of {count} text(s), and must return a list of ids "
                "for each, or an array of all ids and one of offsets, with integers from 0 to "
                f"2**31 - 1; it returned {excerpt(result)}"
            )
        return ids

    @classmethod
    def _of_any(cls, given: Any, count: int) -> Self | None:
        if isinstance(given, pa.Array | pa.ChunkedArray) or hasattr(given, "__arrow_array__"):
            lists = pa.chunked_array(
                given if isinstance(given, pa.ChunkedArray) else [pa.array(given)]
            )
            lists = lists.combine_chunks()
            given = Ragged(lists.flatten().to_numpy(), offsets_of(lists.value_lengths().to_numpy()))
        elif _is_flat(given, count):
            given = Ragged(*given)
        if isinstance(given, Ragged):
            ids = cls(np.asarray(given.values), given.offsets)
        else:
            rows = [getattr(row, "ids", row) for row in given]
            if not all(type(row) is list for row in rows):
                rows = [np.asarray(row) for row in rows]
            ids = cls.of_rows(rows)
        values = ids.values
        if not values.size:
            return cls(np.zeros(0, np.int32), ids.offsets)
        sound = values.dtype.kind in "iu" and values.ndim == 1
        return ids if sound and values.min() >= 0 and values.max() < 2**31 else None

    def rows(self) -> list[Array]:
        return [self.values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def inside(self, head: list[int], tails: Sequence[list[int]]) -> tuple[Index, Index]:
        """Where each text's ids start and stop, without `head` and the first of `tails` it has."""
        starts, ends = self.offsets[:-1], self.offsets[1:]
        starts = np.where(self._has(head, starts, ends - starts), starts + len(head), starts)
        stops = ends
        for tail in reversed(tails):
            stops = np.where(
                self._has(tail, ends - len(tail), ends - starts), ends - len(tail), stops
            )
        return starts, stops

    def _has(self, ids: list[int], places: Index, room: Index) -> Array:
        """Whether each text has these ids at its place, where it has `room` ids in all."""
        found = (room >= len(ids)) & bool(ids)
        for step, number in enumerate(ids if found.any() else ()):
            found &= self.values.take(places + step, mode="clip") == number
        return found

    def column(self, starts: Index, stops: Index, head: list[int], tail: list[int]) -> Lists:
        """A row of int32 for each text: `head`, its ids from start to stop, and `tail`."""
        offsets = offsets_of(stops - starts + len(head) + len(tail))
        out = np.empty(offsets[-1], np.int32)
        values = np.ascontiguousarray(self.values, self.values.dtype.newbyteorder("="))
        width, signed = values.itemsize, values.dtype.kind == "i"
        _native.copy_ids(
            values, width, signed, starts, stops - starts, offsets[:-1] + len(head), out
        )
        for step, number in enumerate(head):
            out[offsets[:-1] + step] = number
        for step, number in enumerate(tail, -len(tail)):
            out[offsets[1:] + step] = number
        return Lists(offsets, Numbers(out), ragged=True)


def column_of(rows: Sequence[Ids]) -> Lists:
    values, offsets = FlatIds.of_rows(rows)
    return Lists(offsets, Numbers(values.astype(np.int32, copy=False)), ragged=True)


def _is_flat(given: Any, count: int) -> bool:
    """Whether it is an array of ids and one of offsets, rather than the arrays of two texts."""
    if not (isinstance(given, tuple) and [type(part) for part in given] == [np.ndarray] * 2):
        return False
    values, offsets = given
    return bool(offsets.shape == (count + 1,) and offsets[0] == 0 and offsets[-1] == len(values))
