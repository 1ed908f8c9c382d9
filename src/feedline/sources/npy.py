"""The rows of `.npy` files.

The source itself gives only row numbers, and a deferred step copies those rows out of a memory
map. A shuffle therefore moves numbers, however large the arrays are.
"""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from feedline.data.block import Block
from feedline.data.columns import Array, Index, Numbers, offsets_of
from feedline.data.cursor import Json
from feedline.data.structure import Nest
from feedline.data.values import to_column
from feedline.engine.run import Run
from feedline.errors import DataError, printable
from feedline.ops.parallel_step import Converted, CostlyStep
from feedline.plan.node import Node, tuning
from feedline.sources.file_rows import block_of, by_file, locate
from feedline.sources.partitions import RandomAccessSource
from feedline.storage.listing import Listing, describe_files
from feedline.storage.signatures import kind_in
from feedline.storage.store import File

_LONGEST_HEADER = 64 << 10
_MAPS = 64  # files that a run keeps mapped; each holds a descriptor
_GAP = 256 << 10  # bytes between two remote rows that are cheaper to fetch than another request


class NpyFile(NamedTuple):
    file: File
    start: int  # of the values
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def open(self) -> Callable[[Index], Array]:
        """A function that gives the rows with some numbers."""
        if not self.file.store.is_local:
            return self._fetch
        self.file.peek(1)  # Raises if it has changed; a map of a shorter file would crash.
        order: Any = "F" if self.fortran_order else "C"
        mapped = np.memmap(self.file.anchor, self.dtype, "r", self.start, self.shape, order)
        return np.asarray(mapped).__getitem__

    def _fetch(self, rows: Index) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)
        size, parts = self.row_bytes, []
        for near in np.split(distinct, np.flatnonzero(np.diff(distinct) * size > _GAP + size) + 1):
            first, count = near.item(0), near.item(-1) + 1 - near.item(0)
            data = self.file.peek(count * size, self.start + first * size)
            parts.append(np.ndarray((count, *self.shape[1:]), self.dtype, data)[near - first])
        return np.concatenate(parts)[places]


def _examine(file: File) -> NpyFile:
    head = io.BytesIO(file.peek(_LONGEST_HEADER))
    try:
        old = npy.read_magic(head) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(head)
    except (ValueError, SyntaxError) as error:
        kind, remedy = kind_in(head.getvalue()) or ("", "")
        if not kind or head.getvalue().startswith(npy.MAGIC_PREFIX):
            kind, remedy = f"damaged, or no .npy file ({error})", "save it again with np.save"
        raise DataError(f"this is {kind}; {remedy}", file.path) from None
    array = NpyFile(file, head.tell(), *header)
    if not array.shape:
        reason = "the array is a single value, so it has no rows; save it with at least one axis"
    elif array.dtype.hasobject:
        reason = "the array holds pickled objects; load it with NumPy, and use fl.from_indexable"
    elif (size := array.start + array.shape[0] * array.row_bytes) != file.size:
        reason = (
            f"an array of shape {array.shape} takes {size:,} bytes, and the file has "
            f"{file.size:,}; restore it, or save each array to a file of its own"
        )
    elif array.fortran_order and not file.store.is_local:
        reason = "the rows of an array in Fortran order are scattered; download the file first"
    else:
        return array
    raise DataError(reason, file.path)


@dataclass(frozen=True, eq=False)
class NpyRows(RandomAccessSource):
    """In place of its values, a row has its file's number and its own in that file."""

    kind = "read_npy"

    arrays: tuple[NpyFile, ...]
    entries: Sequence[str] = tuning()

    @cached_property
    def _bounds(self) -> Index:
        return offsets_of([array.shape[0] for array in self.arrays])

    @property
    def length(self) -> int:
        return self._bounds.item(-1)

    def row_bytes(self) -> float:
        return 16

    def rows_at(self, run: Run, rows: Index) -> Block:
        numbers, rows = locate(self._bounds, rows)
        block = block_of(run, lambda number: self.arrays[number].file, numbers, rows)
        return block.with_data((Numbers(numbers), Numbers(rows)))

    def file_sizes(self) -> Sequence[int]:
        return [sum(array.file.size for array in self.arrays)]

    def local_paths(self) -> Sequence[str]:
        return self.entries

    def data_summary(self) -> dict[str, Json]:
        return describe_files([array.file for array in self.arrays])

    def provenance(self) -> Any:
        return self.kind, [(array.file, array.file.key) for array in self.arrays]

    def __repr__(self) -> str:
        more = f" and {len(self.arrays) - 1} more" if len(self.arrays) > 1 else ""
        return f"{self.kind}({self.arrays[0].file.path!r}{more})"


@dataclass(frozen=True, eq=False)
class LoadRows(CostlyStep):
    kind = "load"
    can_fail = False
    most_rows = 1 << 20

    arrays: tuple[NpyFile, ...]

    def provenance(self) -> Any:
        return self.input

    def spread(self, run: Run, pieces: Iterable[Block]) -> Iterable[Converted]:
        opened = lru_cache(_MAPS)(lambda number: self.arrays[number].open())

        def load(block: Block) -> Converted:
            numbers, rows = (column.values for column in block.data)
            if len(groups := by_file(numbers)) == 1:
                values = opened(groups[0][0])(rows)
            else:
                values = np.empty((len(rows), *self.arrays[0].shape[1:]), self.arrays[0].dtype)
                for number, own in groups:
                    values[own] = opened(number)(rows[own])
            return Converted(block.with_data(_columns(values)), {})

        return run.map(load, pieces)


def _columns(values: Array) -> Nest:
    if values.dtype.names:
        return {name: _columns(values[name]) for name in values.dtype.names}
    ready = values.dtype.kind in "iufb" and values.dtype.isnative and values.flags.c_contiguous
    return Numbers(values) if ready else to_column(values)


def npy_rows(files: Listing) -> Node:
    first, *others = arrays = tuple(map(_examine, files))
    for array in others:
        if (array.dtype, array.shape[1:]) != (first.dtype, first.shape[1:]):
            raise DataError(
                f"its rows are {array.dtype} of shape {array.shape[1:]}, and those of "
                f"{printable(first.file.path)} are {first.dtype} of shape {first.shape[1:]}; "
                "read such files separately, and pair their rows with fl.zip",
                array.file.path,
            )
    return LoadRows(NpyRows(arrays, files.local_entries), arrays)
