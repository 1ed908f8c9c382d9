"""One call of a user's function on a block of rows, with its results as columns."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block, join
from feedline.data.collector import take_elements
from feedline.data.columns import Column, Numbers
from feedline.data.json_results import keeping_json
from feedline.data.lists import Lists, as_lists
from feedline.data.narrowing import LargeFloats, large_floats
from feedline.data.structure import Nest, leaves, map_leaves, map_named, with_plain_dicts
from feedline.data.values import stack, to_column
from feedline.plan.seeds import mix

AUTOTUNE = -1


class Outcome(NamedTuple):
    """What a function gave for the first `rows` rows of a block, and any error at the next.

    Without an error, it has fewer rows than the block only if its results grew too large.
    """

    data: Nest
    rows: int
    error: Exception | None
    seconds: float = 0
    raised: bool = False  # The function itself raised the error, for that one row.
    large: Sequence[LargeFloats] = ()

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in leaves(self.data))


@dataclass(frozen=True)
class Call:
    """The function gets copies, since it may write to its arguments."""

    fn: Callable[..., Any]
    batched: bool = False
    predicate: bool = False
    salt: int | None = None  # if set, `fn` gets seeds
    most_bytes: int = 1 << 24  # Calls on single rows stop once their results are this large.

    def __call__(self, block: Block) -> Outcome:
        return self.on_batch(block, self.batch_of(block)) if self.batched else self._on_rows(block)

    @staticmethod
    def batch_of(block: Block) -> Nest:
        """What a batch function gets. It serves for one call, and any thread may make it."""
        return map_leaves(lambda column: column.copy().stacked(), block.data)

    def _function(self, block: Block) -> Callable[..., Any]:
        return self.fn if self.predicate else keeping_json(self.fn, block.data, self.batched)

    def _seeds(self, block: Block) -> Any:
        assert block.keys is not None and self.salt is not None
        return (mix(block.keys, self.salt) >> np.uint64(1)).astype(np.int64)

    def _on_rows(self, block: Block) -> Outcome:
        began, fn, rows = time.perf_counter(), self._function(block), block.copy().rows()
        arguments = rows if type(block.data) is tuple else zip(rows)
        raised: list[Exception] = []

        def results() -> Iterator[Any]:
            try:
                if self.salt is None:
                    for given in arguments:
                        yield fn(*given)
                else:
                    for given, seed in zip(arguments, self._seeds(block).tolist()):
                        yield fn(*given, seed=seed)
            except Exception as error:
                raised.append(error)

        values = map(bool, results()) if self.predicate else results()
        (data, count, misfit), large = take_elements(values, self.most_bytes)
        seconds = time.perf_counter() - began
        if misfit or not raised:
            return Outcome(data, count, misfit, seconds, large=large)
        return Outcome(data, count, raised.pop(), seconds, raised=True, large=large)

    def on_batch(self, block: Block, batch: Nest) -> Outcome:
        outcome = self._attempt(block, batch)
        if not outcome.error:
            return outcome
        # Rows are independent, so halving finds the one at fault and saves those before it.
        good: list[Block] = []
        large: list[LargeFloats] = []
        suspect, failure, suspect_failed = block, outcome, True
        while len(suspect) > 1:
            half = suspect.slice(0, len(suspect) // 2)
            outcome = self._attempt(half, self.batch_of(half))
            suspect_failed = bool(outcome.error)
            if suspect_failed:
                suspect, failure = half, outcome
            else:
                before = sum(map(len, good))
                large += [field._replace(rows=field.rows + before) for field in outcome.large]
                good.append(half.with_data(outcome.data))
                suspect = suspect.slice(len(half))
        if not suspect_failed:  # If the last suspect passes alone, the error was no single row's.
            alone = self._attempt(suspect, self.batch_of(suspect))
            failure = alone if alone.error else failure._replace(raised=False)
        data = join(good).data if good else ()
        return failure._replace(data=data, rows=sum(map(len, good)), large=large)

    def _attempt(self, block: Block, batch: Nest) -> Outcome:
        """The results of all rows, or of none."""
        fn = self._function(block)
        seeds = {} if self.salt is None else {"seed": self._seeds(block)}
        try:
            result = fn(*batch, **seeds) if type(batch) is tuple else fn(batch, **seeds)
        except Exception as error:
            return Outcome((), 0, error, raised=True)
        try:
            return self._outcome(result, block)
        except Exception as error:
            return Outcome((), 0, error)

    def _outcome(self, result: Any, block: Block) -> Outcome:
        # Where lengths may vary, whether they do in this call must not decide the column's kind.
        unsure = any(isinstance(c, Lists) and not c.ragged for c in leaves(block.data))
        large: list[LargeFloats] = []

        def checked(name: str, values: Any) -> Column:
            column = stack(values, promote=True) if isinstance(values, list) else to_column(values)
            if unsure and column.rank:
                column = replace(as_lists(column), ragged=False)
            if len(column) != len(block):
                raise ValueError(
                    f"a batch function must return one result for each element, but {name} has "
                    f"{len(column)} for {len(block)}; to drop elements, use filter_batches"
                )
            large.extend(large_floats(name, values, column))
            return column

        data = map_named(checked, with_plain_dicts(result))
        is_bool = isinstance(data, Numbers) and data.dtype == bool and not data.rank
        if self.predicate and not is_bool:
            raise TypeError(
                "filter_batches needs a function that returns one bool for each element"
            )
        return Outcome(data, len(block), None, large=large)
