"""The rows of `.npy` files."""

import io
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from feedline.data.block import Block
from feedline.data.columns import Array, Index, Numbers
from feedline.data.structure import Nest
from feedline.data.values import to_column
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.errors import DataError, printable
from feedline.plan.node import Node, argument
from feedline.sources.downloads import ROW_GAP, Download
from feedline.sources.mapped_files import MappedRows, opener
from feedline.storage.listing import Listing
from feedline.storage.signatures import kind_in
from feedline.storage.store import File

_LONGEST_HEADER = 64 << 10
# NumPy parses headers with `ast`, which on Python 3.11 fails if two threads are in it at once.
_parsing = threading.Lock()


class NpyFile(NamedTuple):
    file: File
    start: int  # of the values
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def open(self, mapped: Callable[[File], Any]) -> Callable[[Index], Array]:
        """A function that gives the rows with some numbers."""
        order: Any = "F" if self.fortran_order else "C"
        array = np.ndarray(self.shape, self.dtype, mapped(self.file), self.start, order=order)
        return array.__getitem__


def _examine(file: File) -> NpyFile:
    head = io.BytesIO(file.peek(_LONGEST_HEADER))
    try:
        old = npy.read_magic(head) == (1, 0)
        with _parsing:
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
    else:
        return array
    raise DataError(reason, file.path)


@dataclass(frozen=True, eq=False)
class NpyRows(MappedRows):
    kind = "read_npy"

    arrays: tuple[NpyFile, ...] = argument()

    def counted_files(self) -> Sequence[tuple[File, int]]:
        return [(array.file, array.shape[0]) for array in self.arrays]

    def file_sizes(self) -> Sequence[int]:
        return [sum(array.file.size for array in self.arrays)]

    def fetched_row_bytes(self) -> float:
        return self.arrays[0].row_bytes + 8

    def _downloaded(self, run: Run, rows: Index) -> Array:
        first = self.arrays[0]
        files, own = self.locate(rows)
        headers = np.array([array.start for array in self.arrays])
        starts = headers[files] + own * first.row_bytes
        download = Download(run, self._files, files, starts, starts + first.row_bytes, ROW_GAP)
        return np.ndarray((len(rows), *first.shape[1:]), first.dtype, download.result())

    def fetch(self, run: Run, numbers: Block) -> Converted:
        if self.is_remote:
            values = self._downloaded(run, numbers.data.values)
            return Converted(numbers.with_data(_columns(values)), {})
        opened, first = opener(run), self.arrays[0]
        if len(groups := list(self.by_file(numbers.data.values))) == 1:
            number, _, rows = groups[0]
            values = opened(self.arrays[number])(rows)
        else:
            values = np.empty((len(numbers), *first.shape[1:]), first.dtype)
            for number, places, rows in groups:
                values[places] = opened(self.arrays[number])(rows)
        return Converted(numbers.with_data(_columns(values)), {})

    def provenance(self) -> Any:
        return self.kind, [(array.file, array.file.key) for array in self.arrays]

    def __repr__(self) -> str:
        more = f" and {len(self.arrays) - 1} more" if len(self.arrays) > 1 else ""
        return f"{self.kind}({self.arrays[0].file.path!r}{more})"


def _columns(values: Array) -> Nest:
    if values.dtype.names:
        return {name: _columns(values[name]) for name in values.dtype.names}
    ready = values.dtype.kind in "iufb" and values.dtype.isnative and values.flags.c_contiguous
    return Numbers(values) if ready else to_column(values)


def npy_rows(files: Listing) -> Node:
    first, *others = arrays = tuple(map(_examine, files))
    remote = not all(file.store.is_local for file in files)
    for array in arrays if remote else ():
        if array.fortran_order:
            reason = "the rows of an array in Fortran order are scattered; download the file first"
            raise DataError(reason, array.file.path)
    for array in others:
        if (array.dtype, array.shape[1:]) != (first.dtype, first.shape[1:]):
            raise DataError(
                f"its rows are {array.dtype} of shape {array.shape[1:]}, and those of "
                f"{printable(first.file.path)} are {first.dtype} of shape {first.shape[1:]}; "
                "read such files separately, and pair their rows with fl.zip",
                array.file.path,
            )
    return NpyRows(files.local_entries, arrays).fetched()
