"""The methods of `Dataset` that decide which elements come, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.engine.cuts import cut_of
from feedline.engine.launchers import rank_and_world
from feedline.errors import function, whole
from feedline.ops import positions
from feedline.ops.call import AUTOTUNE
from feedline.ops.combine import concatenate
from feedline.ops.ignore_errors import shuffle_first
from feedline.ops.interleave import FlatMap, Interleave
from feedline.ops.known_fields import check_fields
from feedline.ops.lottery import KeyField
from feedline.ops.shuffle import Shuffle
from feedline.ops.split import split
from feedline.plan.node import plan_of
from feedline.sharing.distribute import distribute, push_down

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class OrderMethods(DatasetBase):
    @must_use
    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = 0,
        reshuffle_each_iteration: bool = True,
    ) -> Dataset:
        """Shuffles, differently in each epoch and the same in each run.

        Args:
            buffer_size: Mixes as far as tf.data's buffer of this size, by permuting windows 3.5
                times as long. Without it, the whole input is shuffled uniformly, on disk where it
                exceeds `memory_limit`.
            seed: Chooses the order. None is the same as 0.
            reshuffle_each_iteration: If false, every epoch has the same order.
        """
        size = None if buffer_size is None else whole("buffer_size", buffer_size, 1)
        if size is None and self._plan.endless:
            raise ValueError("an endless dataset cannot be shuffled whole; shuffle before repeat()")
        op = Shuffle(self._plan, size, whole("seed", seed or 0), bool(reshuffle_each_iteration))
        return self._wrap(shuffle_first(push_down(op)))

    @must_use
    def repeat(self, count: int | None = None) -> Dataset:
        """Gives `count` passes, or endless ones. A shuffle before it reshuffles in each."""
        return self._wrap(
            positions.Repeat(self._plan, None if count in (None, -1) else whole("count", count, 0))
        )

    @must_use
    def take(self, count: int) -> Dataset:
        """The first `count` elements; all of them for -1.

        After a shuffle, `take`, `skip` and `shard` keep other rows in each epoch. Reading one of
        two that were to share no row is therefore an error; use `split`.
        """
        if (count := whole("count", count, -1)) == -1:
            return self._wrap(self._plan)
        kept = cut_of(self._plan, f"take({count})", slice(count))
        return self._wrap(positions.Take(self._plan, count, kept))

    @must_use
    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements; none for -1."""
        if (count := whole("count", count, -1)) == -1:
            return self.take(0)
        kept = cut_of(self._plan, f"skip({count})", slice(count, None))
        return self._wrap(positions.Skip(self._plan, count, kept))

    @must_use
    def shard(self, num_shards: int, index: int) -> Dataset:
        """Every `num_shards`th element from `index` on. Unlike `distribute`, it reads all."""
        if whole("index", index, 0) >= whole("num_shards", num_shards, 1):
            raise ValueError(f"index must be less than num_shards, {num_shards}, not {index}")
        kept = cut_of(self._plan, f"shard({num_shards}, {index})", slice(index, None, num_shards))
        return self._wrap(positions.Shard(self._plan, int(num_shards), int(index), kept))

    @must_use
    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        *,
        by: KeyField | None = None,
        stratify: KeyField | None = None,
        strict: bool = True,
    ) -> tuple[Dataset, ...]:
        """Disjoint datasets with about these shares of the rows, which must add up to 1.

        A row's part depends only on the seed, its row number, and its file's path within the
        reader's `root` or else within the folder that was named. So it is the same in every epoch
        and run, also after a shuffle and as files are added. A part can be split again.

        Args:
            fractions: Each part's share.
            seed: Chooses the parts.
            by: A field, or a function of an element. Rows with equal values go to one part, which
                then depends on the value alone, whatever files hold it.
            stratify: A field or function. Each of its values is divided in these shares, to a row
                or, with `by`, to a group. One pass reads it first, and 16 bytes a row are kept.
                More data moves the few rows at the edge of a part.
            strict: Refuses a split that could leak rows or miss its shares, such as one of shuffled
                batches or overlapping windows. With False, each element goes by its origin anyway.
        """
        check_fields(self._plan, by, stratify)
        parts = split(self._plan, fractions, whole("seed", seed), by, stratify, bool(strict))
        return tuple(map(self._wrap, parts))

    @must_use
    def concatenate(self, dataset: Dataset) -> Dataset:
        """This dataset's elements, then the other's."""
        return self._wrap(concatenate(self._plan, plan_of(dataset)))

    @must_use
    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """Makes a dataset of each element, and gives their elements one dataset after another."""
        return self._wrap(FlatMap(self._plan, function(map_func)))

    @must_use
    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Makes a dataset of each element, and takes from several of them in turn.

        Args:
            map_func: Returns a dataset.
            cycle_length: How many are open at once. The default is 16 on every machine.
            block_length: How many elements each gives in its turn. The default is 1.
            num_parallel_calls: Accepted for tf.data programs. Files are always read in parallel.
            deterministic: Accepted for tf.data programs. The order is always kept.
        """
        cycle = 16 if cycle_length in (None, AUTOTUNE) else whole("cycle_length", cycle_length, 1)
        block = 1 if block_length is None else whole("block_length", block_length, 1)
        return self._wrap(Interleave(self._plan, function(map_func), cycle, block))

    @must_use
    def distribute(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "keep"] = "drop",
    ) -> Dataset:
        """This rank's share of the rows. It reads little else. Call it before `batch`.

        Each rank then makes batches of its own. `fl.Loader` gives the same ones at any world size.

        Only `map`, `select`, `filter`, `split`, `shuffle` and `repeat` may come before it, because
        it moves to the source. There it shuffles ranges of rows among the ranks, and then rows
        within each rank, and ignores `cycle_length`. A look at up to 8 elements does not use up an
        epoch, so one rank may take it alone.

        Args:
            rank: By default from torchrun, Lightning, srun, mpirun, JAX or Ray Train, or else 0.
            world_size: The number of ranks, found in the same way.
            remainder: "drop" gives every rank the same number of rows, leaving out fewer than
                `world_size`, and other ones in each epoch. "keep" gives each row exactly once.
        """
        if rank is None and world_size is None:
            rank, world_size = rank_and_world()
        rank, world_size = whole("rank", rank, 0), whole("world_size", world_size, 1)
        return self._wrap(distribute(self._plan, rank, world_size, remainder))
