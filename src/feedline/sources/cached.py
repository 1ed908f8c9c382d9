"""A complete cache as a source, so that ranks can each read their own part of it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from feedline.config import KIB
from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, Strings, offsets_of
from feedline.data.lists import leaf_of, with_leaf
from feedline.data.origins import ROW_BITS, ROW_MASK, Origins
from feedline.data.structure import leaves
from feedline.engine.gather import Gatherer
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.plan.node import Node, tuning
from feedline.plan.seeds import mix
from feedline.sources.partitions import Mapper, Partitions, RandomAccessSource

# These decide the loader's order. A partition is no shorter, unless there would be fewer.
PARTITION_BYTES, ENOUGH_PARTITIONS = 128 * KIB, 1024


@dataclass
class StoredPass:
    """What a cache holds. Its blocks have the origins and keys of the run that filled it."""

    sources: Sequence[tuple[str, str]]  # the name and identity that each source number stands for
    lengths: Sequence[int]  # of the blocks
    size: int  # the sum of their `value_bytes`
    fetch: Callable[[int], Block]  # the block with this number
    take: Callable[[Index], Block]  # the rows with these numbers
    _bases: WeakKeyDictionary[Origins, Index] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def bounds(self) -> Index:
        return offsets_of(self.lengths)

    def renumbered(self, run: Run, block: Block) -> Block:
        """The block with this run's numbers for its sources."""
        if (bases := self._bases.get(run.origins)) is None:
            bases = np.array([run.origins.base(*source) for source in self.sources], np.int64)
            self._bases[run.origins] = bases
        old = leaf_of(block.origins).stacked()
        origins = with_leaf(block.origins, Numbers(bases[old >> ROW_BITS] | old & ROW_MASK))
        return Block(block.data, origins, block.cursor, block.keys)


def rounded_row_bytes(rows: Block) -> int:
    """The power of two at or below the rows' mean `value_bytes`."""
    return 1 << ((value_bytes(rows) // len(rows)).bit_length() - 1)


def value_bytes(block: Block) -> int:
    """A size that depends on the rows alone, and not on how blocks and columns hold them."""
    size = 8 * len(block)  # the keys
    for leaf in map(leaf_of, [*leaves(block.data), block.origins]):
        if isinstance(leaf, Strings):
            size += len(leaf.used()) + 8 * leaf.size
        else:
            size += leaf.values.size * leaf.dtype.itemsize
    return size


def with_pass_keys(run: Run, block: Block) -> Block:
    """Stored keys are made to differ between the passes of a `repeat`."""
    keys = mix(block.keys, run.salt) if run.keyed and block.keys is not None else None
    return Block(block.data, block.origins, keys=keys)


def gathered(groups: Index, rows: Index, take: Callable[[int, Index], Block]) -> Block:
    """Rows that lie in several groups, in their order, from one `take(group, rows)` for each."""
    order = np.argsort(groups, kind="stable")
    groups, rows = groups[order], rows[order]
    cuts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(rows)]
    parts = [take(groups.item(start), rows[start:stop]) for start, stop in pairwise(cuts)]
    return Gatherer(parts).take(np.argsort(order, kind="stable")) if parts[1:] else parts[0]


@dataclass(frozen=True, eq=False)
class CachedRows(RandomAccessSource):
    """Asking for its length, partitions or sizes fills the cache, if that is not complete."""

    kind = "cache"

    cache: Node
    look_up: Callable[[], StoredPass | None] = tuning()

    def __getstate__(self) -> dict[str, Any]:
        return {"cache": self.cache, "look_up": self.look_up}

    @cached_property
    def _stored(self) -> StoredPass:
        if stored := self.look_up():
            return stored
        with Run.start(self.cache) as run:
            deque(run.execute(self.cache), 0)
        if stored := self.look_up():
            return stored
        raise DataError("the cache's input changed while it was being filled; run this again")

    @property
    def length(self) -> int:
        return self._stored.bounds.item(-1)

    def output_count(self, counts: Sequence[int]) -> int:
        return self.length if "_stored" in vars(self) else self.cache.cardinality()

    def look_up_count(self, scan: bool = False) -> None:
        if scan or "_stored" in vars(self) or self.look_up():
            self.partitions()

    def provenance(self) -> Any:
        return self.cache

    def row_bytes(self) -> float:
        """The power of two at or below the mean."""
        return 1 << max(self._stored.size // max(self.length, 1), 1).bit_length() - 1

    def file_sizes(self) -> Sequence[int]:
        return [self.length * int(self.row_bytes())]

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        least = min(PARTITION_BYTES // int(self.row_bytes()), self.length // ENOUGH_PARTITIONS)
        return super().partitions(min(most or 4096, max(self.length // max(least, 1), 1)))

    def rows_at(self, run: Run, rows: Index) -> Block:
        return with_pass_keys(run, self._stored.renumbered(run, self._stored.take(rows)))

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        step = run.options.rows_per_block(2 * self.row_bytes())
        rows = (partitions.places(n, min(n + step, last))[1] for n in range(first, last, step))
        return iter(run.map(partial(self.rows_at, run), rows))
