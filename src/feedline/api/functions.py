"""The methods of `Dataset` that call a user's function on each element."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from feedline.api.base import DatasetBase, Function
from feedline.api.discarded import must_use
from feedline.errors import function, one_of, whole
from feedline.ops.call import AUTOTUNE
from feedline.ops.dispatch import Backend
from feedline.ops.ignore_errors import ignore_errors
from feedline.ops.map import Filter, FilterBatches, Map, MapBatches, TakeWhile, UserFunction
from feedline.ops.processes import process_workers
from feedline.plan.node import EpochCounter
from feedline.sharing.distribute import check_equal_steps

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

Where = Literal["threads", "processes", "ray"]


class FunctionMethods(DatasetBase):
    @must_use
    def map(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        seed: int | None = None,
        backend: Where = "threads",
    ) -> Dataset:
        """Calls a function on each element. For single rows, `map_batches` is much faster.

        Args:
            map_func: Ordinary Python. Its results must all have one structure and type.
            num_parallel_calls: Calls to run at once; `fl.AUTOTUNE` for one on each core. By default
                the function runs on the thread that iterates.
            deterministic: Accepted for tf.data programs. The order is always kept.
            seed: If given, the function also gets `seed=`, an integer drawn from this seed, the
                epoch and the row's origin.
            backend: "processes" for a function that holds the GIL, or "ray" for a Ray cluster.
                On free-threaded Python, threads use all cores for any function.
        """
        return self._calling(Map, map_func, num_parallel_calls, seed, backend)

    @must_use
    def map_batches(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        *,
        seed: int | None = None,
        backend: Where = "threads",
    ) -> Dataset:
        """Calls a function on any number of elements at once, stacked on a new first axis.

        The function must treat them independently and return as many results. If it raises, it is
        called again on parts of the batch to find the row at fault. The arguments are those of
        `map`; with `seed`, the function gets an array with a seed for each row, to give to
        `fl.RowRandom`. Batches are sized by the results so far; if these can suddenly grow a
        lot, use `map` or `fl.options(block_rows=)` to bound the memory.
        """
        return self._calling(MapBatches, map_func, num_parallel_calls, seed, backend)

    def _calling(
        self,
        kind: type[UserFunction],
        fn: Function,
        workers: int | None = None,
        seed: int | None = None,
        where: Where = "threads",
    ) -> Dataset:
        one_of("backend", where, "threads", "processes", "ray")
        backend: Backend | None = process_workers if where == "processes" else None
        if where == "ray":
            from feedline.integrations.ray import ray_workers

            backend = ray_workers
        if workers not in (None, AUTOTUNE):
            workers = whole("num_parallel_calls", workers, 1)
        seed, counter = (None, None) if seed is None else (whole("seed", seed), EpochCounter())
        return self._wrap(kind(self._plan, function(fn), seed, workers, backend, counter))

    @must_use
    def filter(self, predicate: Function, *, seed: int | None = None) -> Dataset:
        """Keeps the elements for which `predicate` is true. `seed` is as for `map`."""
        return self._calling(Filter, predicate, seed=seed)

    @must_use
    def filter_batches(self, predicate: Function, *, seed: int | None = None) -> Dataset:
        """Like `filter`, with elements stacked as for `map_batches` and one bool for each."""
        return self._calling(FilterBatches, predicate, seed=seed)

    @must_use
    def take_while(self, predicate: Function) -> Dataset:
        """Ends before the first element for which `predicate` is false."""
        return self._calling(TakeWhile, predicate)

    @must_use
    def ignore_errors(self) -> Dataset:
        """Leaves out the elements for which an earlier function or decoder raises.

        Each is dropped straight after the step that failed, so later batches are still full. The
        first few get a warning, and an iterator has their number and places in `.skipped`. For bad
        rows of a table, a text or a shard, give the reader `on_error="skip"`. For steps inside
        `flat_map` or `interleave`, call it inside too.
        """
        plan = ignore_errors(self._plan)
        if not plan.endless:
            for node in plan.walk():
                check_equal_steps(node)
        return self._wrap(plan)
