"""`cache`: keep the first complete pass, in memory or in a file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedline.data.block import Block, discard
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Compactor
from feedline.data.lists import leaf_of, with_leaf
from feedline.data.origins import ROW_BITS, ROW_MASK
from feedline.engine.run import Run
from feedline.plan.node import Node, Unary, tuning
from feedline.plan.seeds import mix


class StoredPass(NamedTuple):
    sources: Sequence[tuple[str, str]]  # the name and identity that each source number stands for
    lengths: Sequence[int]  # of the blocks
    fetch: Callable[[int], Block]


class Recording(NamedTuple):
    add: Callable[[Block], None]
    on_inner_plan: Callable[[Node], None] | None = None


class CacheStore(Protocol):
    def stored(self) -> StoredPass | None:
        """A complete and current pass."""

    def recording(self, run: Run) -> AbstractContextManager[Recording]:
        """Takes blocks, and keeps them only if the `with` block ends well."""


class MemoryStore:
    def __init__(self) -> None:
        self._kept: StoredPass | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryStore, ()

    def stored(self) -> StoredPass | None:
        return self._kept

    @contextmanager
    def recording(self, run: Run) -> Iterator[Recording]:
        blocks: list[Block] = []
        compactor = Compactor()
        yield Recording(lambda b: blocks.append(compactor.admit(b.copy())), run.on_inner_plan)
        lengths = list(map(len, blocks))
        self._kept = StoredPass(run.origins.sources(), lengths, lambda n: blocks[n].copy())


@dataclass(frozen=True, eq=False)
class Cache(Unary):
    """The restart point has a "position" and the "input" cursor, so it serves with or without the
    cache. The input always runs as epoch 0, so it does not matter which pass fills the cache."""

    kind = "cache"
    keeps_elements = keeps_order = slow_to_start = True

    store: CacheStore = tuning()

    def varies_order(self, reshuffled: Sequence[bool]) -> bool:
        return False

    def provenance(self) -> Any:
        return self.input

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        position, cursor = point.get("position", 0), point.get("input", START)
        if stored := self.store.stored():
            blocks = _replayed(run, stored, position)
        else:
            blocks = self._computed(run, position, cursor)
        for block in blocks:
            keys = mix(block.keys, run.salt) if run.keyed and block.keys is not None else None
            rows = Block(block.data, block.origins, keys=keys)
            yield rows.at(position=position, input=block.cursor)
            position += len(block)

    def _computed(self, run: Run, position: int, cursor: Cursor) -> Iterator[Block]:
        first = replace(run, epochs={}, epoch=0, path=(), salt=0, keyed=True)
        if position:
            yield from first.open(self.input, cursor)
            return
        with self.store.recording(run) as (add, on_inner_plan):
            for block in run.guard(replace(first, on_inner_plan=on_inner_plan).open(self.input)):
                add(block)
                yield block


def _replayed(run: Run, stored: StoredPass, position: int) -> Iterator[Block]:
    bases = np.array([run.origins.base(*source) for source in stored.sources], np.int64)
    ends = np.cumsum([0, *stored.lengths])
    first = int(ends.searchsorted(position, "right")) - 1

    def fetch(number: int) -> Block:
        block = stored.fetch(number)
        old = leaf_of(block.origins).stacked()
        origins = with_leaf(block.origins, Numbers(bases[old >> ROW_BITS] | old & ROW_MASK))
        return Block(block.data, origins, block.cursor, block.keys)

    blocks = run.map(fetch, range(first, len(stored.lengths)), ramp=True)
    return discard(blocks, position - int(ends[first]))
