"""A Ray Data dataset as a source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from feedline.api.dataset import Dataset
from feedline.data.block import Block
from feedline.data.cursor import Point
from feedline.data.structure import Nest
from feedline.data.values import OneType, to_column
from feedline.engine.run import Run
from feedline.formats.missing import Gaps
from feedline.plan.node import Node


def from_ray(dataset: Any, *, defaults: Any = None) -> Dataset:
    """Dict rows from a `ray.data.Dataset`, streamed in the order of its blocks.

    Each pass runs it again, and resuming runs it from its start, so it must give the same rows each
    time: seed its shuffles, or call `materialize()` first.

    Args:
        dataset: Its tensor columns become arrays.
        defaults: As for `read_csv`. Without one, a missing integer is an error where it is
            delivered, and is left out by the writers.
    """
    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"from_ray takes a ray.data.Dataset, not {type(dataset).__name__}")
    return Dataset(FromRay(dataset, defaults))


@dataclass(frozen=True, eq=False)
class FromRay(Node):
    kind = "from_ray"

    dataset: Any
    defaults: Any

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        start, position, types = point.get("row", 0), 0, OneType()
        for table in self._tables():
            step = run.options.rows_per_block(table.nbytes / len(table) + 8)
            defaults = Gaps.of(_plain(table).slice(0, 0), self.defaults).defaults
            for first in range(max(start - position, 0), len(table), step):
                rows, number = table.slice(first, step), position + first
                columns = types.check(_columns(rows, Gaps(defaults, set())))
                yield run.memory_block(columns, self.kind, number, len(rows)).at(row=number)
            position += len(table)

    def _tables(self) -> Iterator[pa.Table]:
        ordered = ray.data.Dataset.copy(self.dataset, _deep_copy=True)
        ordered.context.execution_options.preserve_order = True
        known: dict[str, pa.DataType] = {}
        for table in filter(len, ordered.iter_batches(batch_size=None, batch_format="pyarrow")):
            # Ray types each block by itself, so a column of nothing but nulls has no type.
            known |= {f.name: f.type for f in table.schema if not pa.types.is_null(f.type)}
            yield pa.table(
                {
                    f.name: table[f.name].cast(known.get(f.name, f.type))
                    if pa.types.is_null(f.type)
                    else table[f.name]
                    for f in table.schema
                }
            )


def _is_tensor(kind: pa.DataType) -> bool:
    name = getattr(kind, "extension_name", "")
    if "pickled" in name:
        raise TypeError("a column holds Python objects; map them to numbers, strings or arrays")
    return "tensor" in name


def _plain(table: pa.Table) -> pa.Table:
    return table.select([f.name for f in table.schema if not _is_tensor(f.type)])


def _columns(table: pa.Table, gaps: Gaps) -> dict[str, Nest]:
    columns = gaps.columns(_plain(table))
    tensors = [name for name in table.column_names if name not in columns]
    arrays = ray.data.block.BlockAccessor.for_block(table.select(tensors)).to_numpy()
    columns |= {name: to_column(arrays[name]) for name in tensors}
    return {name: columns[name] for name in table.column_names}
