"""Sources whose rows are numbers, or arrays in memory."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.config import MIB
from feedline.data.block import Block
from feedline.data.columns import Column, Index, Numbers, Strings, type_name
from feedline.data.cursor import Json
from feedline.data.lists import flatten
from feedline.data.narrowing import Narrowing, large_floats
from feedline.data.structure import Nest, leaves, map_leaves, map_named, with_plain_dicts
from feedline.data.values import to_column
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.plan.digest import digest
from feedline.plan.node import Node, setting
from feedline.sources.fetch import Fetch, Fetchable
from feedline.sources.partitions import RandomAccessSource


@dataclass(frozen=True, eq=False)
class Range(RandomAccessSource):
    kind = "range"

    start: int = setting("start")
    stop: int = setting("stop")
    step: int = setting("step")
    dtype: str = setting("dtype")

    @property
    def length(self) -> int:
        return len(range(self.start, self.stop, self.step))

    def rows_at(self, run: Run, rows: Index) -> Block:
        values = (rows * self.step + self.start).astype(self.dtype, copy=False)
        return run.memory_rows(Numbers(values), self.kind, rows)


def range_of(bounds: tuple[int, ...], dtype: Any) -> Range:
    numbers, kind = range(*bounds), np.dtype(dtype)
    if numbers and kind.kind != "f":
        np.array([numbers[0], numbers[-1]], kind)  # Raises if they do not fit.
    return Range(numbers.start, numbers.stop, numbers.step, kind.name)


@dataclass(frozen=True, eq=False)
class RowNumbers(RandomAccessSource):
    """Gives each row's number, for a later step to fetch the row. Shuffles then move only those."""

    name: str
    rows: int = setting("rows")

    @property
    def kind(self) -> str:
        return self.name

    @property
    def length(self) -> int:
        return self.rows

    def rows_at(self, run: Run, rows: Index) -> Block:
        return run.memory_rows(Numbers(rows), self.kind, rows)


@dataclass(frozen=True, eq=False)
class FromTensorSlices(Fetchable):
    kind, fetch_kind = "from_tensor_slices", "take_rows"
    in_memory = True

    data: Nest

    @property
    def length(self) -> int:
        return len(leaves(self.data)[0])

    def row_bytes(self) -> float:
        return float(sum(c.nbytes for c in leaves(self.data)) / max(self.length, 1))

    def rows_at(self, run: Run, rows: Index) -> Block:
        data = map_leaves(lambda column: column.take(rows), self.data)
        return run.memory_rows(data, self.kind, rows)

    def rows_between(self, run: Run, start: int, stop: int) -> Block:
        data = map_leaves(lambda column: column.slice(start, stop).copy(), self.data)
        return run.memory_block(data, self.kind, start, stop - start)

    def fetch(self, run: Run, numbers: Block) -> Converted:
        data = map_leaves(lambda column: column.take(numbers.data.values), self.data)
        return Converted(numbers.with_data(data), {})

    def fetched_row_bytes(self) -> float:
        return self.row_bytes()

    def optimize(self) -> Node:
        """Large rows are fetched by number, so that each is copied once, in its final order."""
        if self.row_bytes() <= 16 or self.length * self.row_bytes() < MIB:
            return self
        return Fetch(RowNumbers(self.kind, self.length), self)

    def field_names(self) -> Sequence[str] | None:
        named = isinstance(self.data, dict) and all(isinstance(key, str) for key in self.data)
        return list(self.data) if named else None

    def project(self, names: Sequence[str]) -> Self:
        return replace(self, data={name: self.data[name] for name in names})

    def settings(self) -> dict[str, Json]:
        return {"rows": self.length}

    def data_summary(self) -> dict[str, Json]:
        rows = np.arange(0, self.length, max(1, int(self.length * self.row_bytes()) >> 22))
        sample = [bytes_of(column.take(rows)) for column in leaves(self.data)]
        return {"content": digest(b"".join(sample))}


class FromArrow(FromTensorSlices):
    kind = "from_arrow"


class MemoryMap(Numbers):
    """An array that stays in its file. Rows that are taken from it are plain columns."""

    __slots__ = ()

    def take(self, index: Index) -> Any:
        rows = self.values[index]  # `ndarray.take` would first copy all of a strided array.
        return Numbers(np.ascontiguousarray(rows, rows.dtype.newbyteorder("=")))

    def slice(self, start: int, stop: int) -> Any:
        return self.take(np.arange(start, stop))


def _is_memory_map(values: Any) -> bool:
    """Whether these are numbers in a mapped file. A copy of an `np.memmap` has that class too."""
    if type(values) not in (np.ndarray, np.memmap) or not values.ndim:
        return False
    owner = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, mmap.mmap) and values.dtype.kind in "iufbcMm"


def bytes_of(column: Column) -> bytes:
    bounds, values = flatten(column)
    head = type_name(column.dtype).encode() + bounds.tobytes()
    if isinstance(values, Strings):
        return head + np.diff(values.offsets).tobytes() + values.used().tobytes()
    return head + values.values.tobytes()


def slices_of(tensors: Any) -> FromTensorSlices:
    def convert(name: str, values: Any) -> Column:
        try:
            column = MemoryMap(np.asarray(values)) if _is_memory_map(values) else to_column(values)
        except TypeError as error:
            raise TypeError(f"from_tensor_slices cannot slice {name}: {error}") from None
        if loss := Narrowing().python_loss(large_floats(name, values, column)):
            raise loss[1]
        return column

    data = map_named(convert, with_plain_dicts(tensors))
    if len({len(column) for column in leaves(data)}) != 1:
        lengths = map_leaves(len, data)
        raise ValueError(f"from_tensor_slices needs arrays of one length, but got {lengths}")
    return FromTensorSlices(data)
