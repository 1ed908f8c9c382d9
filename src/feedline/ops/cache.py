"""`cache`: keep the first complete pass, in memory or in a file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from feedline.data.block import Block, discard
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Compactor
from feedline.engine.progress import rows_in, with_progress
from feedline.engine.run import InnerPlanHook, Run
from feedline.plan.node import Unary, tuning
from feedline.sources.cached import CachedRows, StoredPass, gathered, value_bytes, with_pass_keys
from feedline.sources.partitions import PartitionedSource
from feedline.state.upgrade import has_flat_map


class Recording(NamedTuple):
    add: Callable[[Block], None]
    inner_plan_hooks: tuple[InnerPlanHook, ...]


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
        yield Recording(lambda b: blocks.append(compactor.admit(b.copy())), run.inner_plan_hooks)
        lengths = list(map(len, blocks))
        bounds, size = offsets_of(lengths), sum(map(value_bytes, blocks))

        def take(rows: Index) -> Block:
            numbers = bounds.searchsorted(rows, "right") - 1
            return gathered(numbers, rows - bounds[numbers], lambda n, own: blocks[n].take(own))

        sources = run.origins.sources()
        self._kept = StoredPass(sources, lengths, size, lambda n: blocks[n].copy(), take)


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

    def as_source(self) -> PartitionedSource:
        """The same elements from a source with partitions. Counting those fills the cache."""
        return CachedRows(self, self.store.stored)

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        position, cursor = point.get("position", 0), point.get("input", START)
        if self._fits(run) and (stored := self.store.stored()):
            blocks = _replayed(run, stored, position)
        else:
            blocks = self._computed(run, position, cursor)
        for block in blocks:
            yield with_pass_keys(run, block).at(position=position, input=block.cursor)
            position += len(block)

    def _fits(self, run: Run) -> bool:
        """False where an earlier release's state needs other seeds than the store's rows have."""
        return not (run.numbered_seeds and run.keyed and has_flat_map(self.input))

    def _computed(self, run: Run, position: int, cursor: Cursor) -> Iterator[Block]:
        first = replace(run, epochs={}, epoch=0, path=(), salt=0, keyed=True)
        if position or not self._fits(run):
            yield from first.open(self.input, cursor)
            return
        with self.store.recording(run) as (add, hooks):
            blocks = replace(first, inner_plan_hooks=hooks).open(self.input)
            for block in run.guard(with_progress("Caching", rows_in(self.input), blocks)):
                add(block)
                yield block


def _replayed(run: Run, stored: StoredPass, position: int) -> Iterator[Block]:
    first = int(stored.bounds.searchsorted(position, "right")) - 1
    numbers = range(first, len(stored.lengths))
    blocks = run.map(lambda n: stored.renumbered(run, stored.fetch(n)), numbers, ramp=True)
    return discard(blocks, position - stored.bounds.item(first))
