"""A Feedline plan as a Ray Data dataset."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import ray

from feedline.config import Options
from feedline.data.arrow import to_arrow
from feedline.data.block import Block
from feedline.data.columns import Column, Numbers
from feedline.data.lists import Lists, densify, leaf_of
from feedline.data.structure import named_columns
from feedline.engine.run import Run
from feedline.integrations.ray.parts import parts_for_cluster
from feedline.integrations.ray.tasks import task_options
from feedline.ops.batch import Rows
from feedline.plan.node import Node


def to_ray(plan: Node) -> Any:
    if plan.endless:
        raise ValueError("a Ray dataset must end; call to_ray() before repeat(), or use take(n)")
    reads = [partial(_tables, Rows(part), task_options()) for part in parts_for_cluster(plan)]

    class Feedline(ray.data.Datasource):  # Defined here, since `ray.data` is slow to import.
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
            unknown = ray.data.block.BlockMetadata(
                num_rows=None, size_bytes=None, input_files=None, exec_stats=None
            )
            return [ray.data.ReadTask(read, unknown) for read in reads]

    return ray.data.read_datasource(Feedline(), override_num_blocks=len(reads))


def _tables(plan: Node, given: Options) -> Iterator[pa.Table]:
    with Run.start(plan, options=given) as run:
        for block in run.settle(_named(run, block) for block in run.execute(plan)):
            yield pa.table({name: _array(column) for name, column in block.data.items()})


def _named(run: Run, block: Block) -> Block:
    if type(block.data) is tuple:
        raise TypeError("Ray's rows are dicts; name the parts first, as in select(x=0, y=1)")
    single = isinstance(block.data, Column)
    columns = named_columns({"item": block.data} if single else block.data)
    # A tensor has no nulls, so a missing integer in one is an error.
    tensors = {name: column for name, column in columns.items() if _is_tensor(column)}
    checked = run.origins.deliverable(block.with_data(tensors))
    block = block.with_data(columns)
    return block.failing_at(len(checked), checked.error) if checked.error else block


def _is_tensor(column: Column) -> bool:
    """Arrays of numbers become tensors, whose shapes may differ between blocks; the rest, lists."""
    inner = column
    while isinstance(inner, Lists):
        if inner.ragged:
            return False
        inner = inner.child
    return column.rank > 0 and isinstance(leaf_of(column), Numbers)


def _array(column: Column) -> Any:
    from ray.data.extensions import ArrowTensorArray

    if not _is_tensor(column):
        return to_arrow(column, fixed=False)
    dense = densify(column)
    values = dense.stacked() if isinstance(dense, Numbers) else list(column.rows())
    return ArrowTensorArray.from_numpy(values)
