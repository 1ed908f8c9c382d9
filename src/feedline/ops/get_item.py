"""The step of `from_indexable` that indexes a user's object with row numbers."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from feedline.data.block import Block
from feedline.data.structure import Nest
from feedline.engine.run import Run
from feedline.ops.call import Call, Outcome
from feedline.ops.dispatch import results_of
from feedline.ops.map import Map
from feedline.plan.node import argument
from feedline.sources.indexable import Item


@dataclass(frozen=True, eq=False)
class GetItem(Map):
    """Indexing runs the user's code, as any `map` does."""

    kind = "fetch"
    deferred = True

    fn: Item = argument()

    def results(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Nest]]:
        return results_of(run, _Fetch(self.fn), blocks, self.workers, self.backend)


class _Fetch(Call):
    """Asks for a block's rows at once. If that fails, asking for each tells which is at fault."""

    fn: Item

    def __call__(self, block: Block) -> Outcome:
        began, indexer = time.perf_counter(), self.fn.indexer
        with suppress(Exception):
            if fetched := indexer.many(block.data.values, self.most_bytes):
                seconds = time.perf_counter() - began if indexer.paces_by_time else 0
                return Outcome(fetched.data, fetched.rows, None, seconds, large=fetched.large)
        return super().__call__(block)
