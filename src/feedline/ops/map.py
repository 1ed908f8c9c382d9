"""Operators that run a user's function on each element."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from feedline.data.block import Block
from feedline.data.cursor import START, Cursor, Point
from feedline.data.structure import Nest
from feedline.engine.run import Run
from feedline.ops.call import Call
from feedline.ops.dispatch import Backend, results_of
from feedline.ops.processes import lasting_workers
from feedline.plan.node import EpochCounter, Node, RowWise, Unary, setting, tuning
from feedline.plan.seeds import derive


@dataclass(frozen=True, eq=False)
class UserFunction(Unary):
    """What operators that call a user's function have in common."""

    calls_user_code = can_fail = True
    batched: ClassVar[bool] = False
    predicate: ClassVar[bool] = False
    call_type: ClassVar[type[Call]] = Call

    fn: Callable[..., Any] = setting("fn")
    seed: int | None = setting("seed", None)
    workers: Any = tuning(None)
    backend: Backend | None = tuning(None)
    counter: EpochCounter | None = tuning(None)

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.seed is not None

    def with_workers(self, count: int) -> Node:
        if not count:
            return replace(self, backend=None)
        return replace(self, workers=count, backend=lasting_workers(count))

    def results(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Nest]]:
        salt = None
        if self.seed is not None and self.counter:
            purpose = "filter" if self.predicate else "map"
            salt = derive(purpose, self.seed, run.epoch_of(self.counter))
        call = self.call_type(self.fn, self.batched, self.predicate, salt)
        return results_of(run, call, blocks, self.workers, self.backend)


class Map(UserFunction, RowWise):
    kind = "map"
    names_follow_data = True

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for piece, results in self.results(run, run.open(self.input, cursor)):
            yield piece.with_data(results)


class MapBatches(Map):
    kind = "map_batches"
    batched = True


@dataclass(frozen=True, eq=False)
class RowFilter(Unary):
    """Drops some rows, by a rule that does not depend on their position.

    The restart point is the "input" cursor.
    """

    count_follows_data = per_element = keeps_elements = keeps_order = divisible = True

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        raise NotImplementedError

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block, keep in self.verdicts(run, run.open(self.input, point.get("input", START))):
            if keep.all():
                yield block.passed_on()
                continue
            kept = block.filtered(np.flatnonzero(keep))
            yield kept.failing(block.error) if block.error else kept


@dataclass(frozen=True, eq=False)
class Predicate(UserFunction):
    predicate = True

    fn: Callable[..., Any] = setting("fn", code=True)

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        for piece, keep in self.results(run, blocks):
            yield piece, keep.values if len(piece) else np.zeros(0, bool)


class Filter(Predicate, RowFilter):
    kind = "filter"

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return self.seed is not None


class FilterBatches(Filter):
    kind = "filter_batches"
    batched = True


class TakeWhile(Predicate):
    """The restart point is the "input" cursor."""

    kind = "take_while"
    count_follows_data = keeps_elements = keeps_order = stops_early = True

    def with_workers(self, count: int) -> Node:
        return self  # Workers would call the function on rows past the end.

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        for block, keep in self.verdicts(run, run.open(self.input, point.get("input", START))):
            if not keep.all():
                yield block.slice(0, int(keep.argmin())).at(input=block.cursor)
                return
            yield block.at(input=block.cursor)
