"""Predictions as a plan: each beside its row's origin and label."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from feedline.data.block import Block, Keys
from feedline.data.columns import offsets_of
from feedline.data.cursor import Point
from feedline.data.origins import ROW_BITS, ROW_MASK, first_origins
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.engine.run import Run
from feedline.engine.sort import sort_by_key
from feedline.ops import collate
from feedline.ops.batch import Batch, Unbatch
from feedline.ops.fields import WithOrigin
from feedline.ops.map import Map
from feedline.plan.node import Node, Unary
from feedline.sources.files import ReadFiles
from feedline.training.inputs import check_batched, count_rows

_SORTED_BATCH = 1024


def predictions(
    plan: Node, predict: Callable[[Nest], Nest], in_source_order: bool, with_id: bool
) -> Node:
    def predicted(origin: dict[str, Any], element: Nest) -> dict[str, Any]:
        check_batched(plan, element)
        carried, element = _without_id(element) if with_id else ({}, element)
        labelled = isinstance(element, tuple) and len(element) == 2
        features = element[0] if isinstance(element, tuple) and len(element) <= 2 else element
        prediction = map_leaves(np.asarray, predict(features))
        rows = len(origin["row"]) if np.ndim(origin["row"]) else count_rows(features)
        for part in leaves(prediction):
            if part.shape[:1] != (rows,):
                raise ValueError(
                    f"the model must predict once for each of {rows} rows, "
                    f"but gave shape {part.shape}"
                )
        if not np.ndim(origin["row"]):  # The source gave the batch whole.
            origin = map_leaves(lambda value: np.full(rows, value), origin)
        label = {"label": element[1]} if labelled else {}
        return {"origin": origin, **carried, "prediction": prediction, **label}

    result = Map(WithOrigin(plan), predicted)
    if not in_source_order:
        return result
    if plan.endless:
        raise ValueError("an endless input cannot be sorted; leave out repeat(), or use take(n)")
    # Unlike `batch`, plain grouping accepts rows that were padded to different lengths.
    return Batch(SourceOrder(Unbatch(result)), _SORTED_BATCH, False, collate.group)


def _without_id(element: Nest) -> tuple[dict[str, Nest], Nest]:
    """The output's field "id", and the element as it would be with no id."""
    if not isinstance(element, tuple) or len(element) not in (2, 3):
        raise TypeError(
            "with_id=True takes (id, features) or (id, features, labels); choose them with "
            ".as_tuple('id', ['a', 'b'], 'label')"
        )
    return {"id": element[0]}, element[1] if len(element) == 2 else element[1:]


@dataclass(frozen=True, eq=False)
class SourceOrder(Unary):
    """Sorts rows by origin, on disk where they exceed the memory limit. It restarts from its top.

    Keys must be spread evenly, which takes each file's extent. So the rows are spooled first.
    """

    kind = "source_order"
    slow_to_start = keeps_elements = True

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        with tempfile.TemporaryFile(prefix="feedline-sort-") as file:
            spool, emitted = _Spool(file), 0
            for block in run.open(self.input):
                spool.add(block)
            for rows in sort_by_key(run, spool.keyed(self._listed_order(run))):
                yield rows.gather().at(emitted)
                emitted += rows.count

    def _listed_order(self, run: Run) -> list[int]:
        """The run's sources as their reader lists them, and any others by name."""
        paths = [f.path for op in self.walk() if isinstance(op, ReadFiles) for f in op.files]
        places = {path: place for place, path in enumerate(paths)}
        names = [source.name for source in run.origins.sources()]
        return sorted(range(len(names)), key=lambda n: (places.get(names[n], len(paths)), names[n]))


@dataclass
class _Spool:
    file: IO[bytes]
    blocks: int = 0
    extents: dict[int, int] = field(default_factory=dict)  # by source: its last row, plus one

    def add(self, block: Block) -> None:
        origins = np.sort(first_origins(block))
        for last in origins[np.diff(origins >> ROW_BITS, append=-1) != 0].tolist():
            source = last >> ROW_BITS
            self.extents[source] = max(self.extents.get(source, 0), (last & ROW_MASK) + 1)
        pickle.dump(block.compact(), self.file, pickle.HIGHEST_PROTOCOL)
        self.blocks += 1

    def keyed(self, order: list[int]) -> Iterator[tuple[Keys, Block]]:
        """A key is the row's place among all sources, then its arrival, which breaks ties."""
        bounds = offsets_of([self.extents.get(source, 0) for source in order])
        starts = bounds[:-1][np.argsort(order)]
        stride, arrived = np.uint64((2**64 - 1) // max(int(bounds[-1]), 1)), 0
        self.file.seek(0)
        for _ in range(self.blocks):
            block = pickle.load(self.file)
            origins = first_origins(block)
            places = (starts[origins >> ROW_BITS] + (origins & ROW_MASK)).astype(np.uint64)
            yield places * stride + np.arange(arrived, arrived + len(block), dtype=np.uint64), block
            arrived += len(block)
