"""What `input_fn` gives: its checks, and the position of training within it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from textwrap import shorten
from typing import Any, TypeAlias

import numpy as np

from feedline.api.dataset import Dataset
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, leaves
from feedline.engine.iterator import DatasetIterator
from feedline.engine.launchers import rank_and_world
from feedline.errors import excerpt, printable
from feedline.ops.fields import WithOrigin
from feedline.plan.node import INFINITE, Node, plan_of
from feedline.plan.rewrite import chain
from feedline.sharing.loader import Loader, core_of
from feedline.sharing.place import Place
from feedline.state.ranks import shares_in
from feedline.training.ranks import Ranks

Input: TypeAlias = Dataset | Loader | Callable[[], Dataset | Loader]
Pair: TypeAlias = tuple[Nest, Nest]

_MEET = "under srun or mpirun set MASTER_ADDR, so that the ranks can meet"


class DatasetInput:
    """A dataset as it is: whole, or one rank's share by `distribute`."""

    def __init__(self, plan: Node) -> None:
        self.plan = plan  # for one pass in this process

    def check_training(self, ranks: Ranks) -> None:
        if not is_shared(self.plan, ranks, "drop") and ranks.size > 1:
            raise ValueError(
                "every rank would train on every row; pass fl.Loader(batches), or put "
                ".distribute() before batch"
            )

    def for_evaluation(self, ranks: Ranks) -> tuple[Node, bool]:
        """This rank's plan, and whether the other ranks have other rows."""
        return self.plan, is_shared(self.plan, ranks, "keep")

    def for_prediction(self) -> Node:
        return self.plan

    @contextmanager
    def epoch(self, number: int) -> Iterator[Iterator[Nest]]:
        """Opens a pass, to which `state`, `restore` and `latest_origins` then refer."""
        with DatasetIterator(self.plan, number) as self._batches:
            yield self._batches

    def state(self) -> dict[str, Any]:
        return self._batches.state_dict()

    def restore(self, states: list[dict[str, Any]], ranks: Ranks) -> None:
        self._batches.load_state_dict(states[ranks.rank] if len(states) == ranks.size else states)

    def latest_origins(self, ranks: Ranks) -> list[dict[str, Any]]:
        """The files and rows of the batch that each rank was last given. It is read again."""
        with DatasetIterator(WithOrigin(self.plan), self._batches.epoch) as again:
            again._seek(self._batches._position.advanced(-1))
            return ranks.gather(next(again, [{"file": [], "row": []}])[0])


class LoaderInput(DatasetInput):
    """A copy of a loader, which gives arrays. The Estimator converts them and keeps the place."""

    def __init__(self, loader: Loader) -> None:
        core = core_of(loader)
        super().__init__(core.dataset_plan)
        # Training takes whole batches by default, so that a run resumes on any number of ranks.
        self._loader = core.loader_with(to=None, device=None, remainder=core.remainder or "drop")
        self._core = core_of(self._loader)

    def _check_ranks(self, ranks: Ranks) -> None:
        if (own := self._core.ranks) != (ranks.rank, ranks.size):
            raise ValueError(
                f"the loader is rank {own[0]} of {own[1]}, and the model rank {ranks.rank} of "
                f"{ranks.size}; leave out rank= and world_size=, and {_MEET}"
            )

    def check_training(self, ranks: Ranks) -> None:
        self._check_ranks(ranks)
        if ranks.size > 1 and self._core.global_plan.keep_remainder:
            raise ValueError(
                "a rank could get a batch with no rows, so train with remainder='drop'"
            )

    def for_evaluation(self, ranks: Ranks) -> tuple[Node, bool]:
        self._check_ranks(ranks)
        return self.for_prediction(), True

    def for_prediction(self) -> Node:
        batches = Dataset(core_of(self._core.loader_with(remainder="keep")).plan())
        return plan_of(batches.filter(lambda *parts: count_rows(parts) > 0))

    @contextmanager
    def epoch(self, number: int) -> Iterator[Iterator[Nest]]:
        self._core.keeper.move_to(Place(number))
        with iter(self._loader) as batches:
            yield filter(self._has_rows, batches)

    def _has_rows(self, batch: Nest) -> bool:
        """`ignore_errors` can empty a batch. One of several ranks cannot pass over a step."""
        if batch is not None and length_hint(leaves(batch)[0], 1):
            return True
        rank, world_size = self._core.ranks
        if world_size > 1:
            raise ValueError(
                f"every row of rank {rank}'s batch has failed, so it cannot take the step with the "
                "others; mend those rows, or use larger batches"
            )
        return False

    def state(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def restore(self, states: list[dict[str, Any]], ranks: Ranks) -> None:
        self._loader.load_state_dict(states)

    def latest_origins(self, ranks: Ranks) -> list[dict[str, Any]]:
        return [self._loader.origins(self._loader.step - 1)]


def input_from(input_fn: Input) -> DatasetInput:
    given: Any = input_fn() if callable(input_fn) else input_fn
    if isinstance(given, Loader):
        return LoaderInput(given)
    if not isinstance(given, Dataset):
        raise TypeError(
            f"expected a Dataset, a Loader or a function that returns one, not "
            f"{type(given).__name__}; for arrays, write fl.from_tensor_slices((x, y)).batch(32)"
        )
    return DatasetInput(plan_of(given))


def list_rows(origins: list[dict[str, Any]]) -> str:
    """As in "a.csv, rows 3, 8; b.csv, rows 5". Rows are counted from 0."""
    by_file: dict[str, list[int]] = {}
    for origin in origins:
        for file, row in zip(*(np.ravel(origin[key]).tolist() for key in ("file", "row"))):
            by_file.setdefault(file, []).append(row)
    told = (f"{file}, rows {', '.join(map(str, sorted(rows)))}" for file, rows in by_file.items())
    return shorten(printable("; ".join(sorted(told))), 4000, placeholder=" ...")


def count_rows(batch: Nest) -> int:
    return len(leaves(batch)[0])


def check_batched(plan: Node, element: Nest) -> None:
    """Batches that no operator made, such as a generator's, are known by their shapes."""
    fields = leaves(element)
    ranks = [2 if isinstance(field, Ragged) else np.ndim(field) for field in fields]
    if min(ranks) and (
        plan.has("makes_batches") or (max(ranks) > 1 and len(set(map(len, fields))) == 1)
    ):
        return
    raise ValueError("the input gives single rows; end it with .batch(32) or .padded_batch(32)")


def checked_pairs(plan: Node, elements: Iterator[Nest]) -> Iterator[Pair]:
    for first in islice(elements, 1):
        if not isinstance(first, tuple) or len(first) != 2:
            found = f", not dicts of {excerpt(list(first), 200)}" if isinstance(first, dict) else ""
            raise TypeError(
                f"the input's elements must be (features, labels){found}; "
                "choose the two with .as_tuple(['a', 'b'], 'label') or a map"
            )
        check_batched(plan, first)
        yield first
        yield from elements


@contextmanager
def pairs(plan: Node) -> Iterator[Iterator[Pair]]:
    """Epoch 0, with the dataset's own count left alone."""
    with DatasetIterator(plan, 0) as elements:
        yield checked_pairs(plan, elements)


def one_pass(plan: Node) -> Node:
    """The plan without its endless repeats."""
    if not plan.endless:
        return plan
    if plan.repeats and plan.output_count([1]) == INFINITE:
        return one_pass(plan.inputs[0])
    if len(plan.inputs) == 1:
        return chain(one_pass(plan.inputs[0]), [plan])
    raise ValueError(
        f"the classes cannot be listed, as {plan.kind} reads endless datasets; leave out repeat()"
    )


def is_shared(plan: Node, ranks: Ranks, remainder: str) -> bool:
    """Whether each rank reads its own part, which it must do with this `remainder`."""
    shares = [share for share in shares_in(plan) if share.world_size > 1]
    if ranks.size == 1 and any((s.rank, s.world_size) == rank_and_world() for s in shares):
        raise ValueError(f"the input is one task's share, and the model is alone; {_MEET}")
    if ranks.size == 1 or not shares:
        return False
    if any((share.rank, share.world_size) != (ranks.rank, ranks.size) for share in shares):
        raise ValueError(
            f"this is rank {ranks.rank} of {ranks.size}, but the input is another's share; "
            "call distribute() without rank and world_size"
        )
    if not plan.endless and any(share.remainder != remainder for share in shares):
        why = "ranks need equal steps" if remainder == "drop" else "every row must count"
        raise ValueError(f"{why}, so write distribute(remainder={remainder!r})")
    return True


@dataclass(frozen=True)
class InputPosition:
    """Where the input stood after `step` steps."""

    step: int = 0
    epoch: int = 0
    states: list[dict[str, Any]] = field(default_factory=list)  # by rank; none at an epoch's start
    # True for a checkpoint's position. Within one run, a user who passes another input means it.
    needs_same_input: bool = False

    def next_epoch(self, step: int) -> "InputPosition":
        return InputPosition(step, self.epoch + 1)

    def resume(
        self, source: DatasetInput, batches: Iterator[Nest], ranks: Ranks, step: int
    ) -> bool:
        """Moves to the batch after `step`. False if this is another input."""
        try:
            if self.states:
                source.restore(self.states, ranks)
        except ValueError as error:
            if self.needs_same_input:
                raise ValueError(
                    f"the checkpoint is in the middle of an epoch of another input ({error}); pass "
                    "that input, or allow='new_input' to start an epoch of this one"
                ) from error
            return False
        # An earlier call may have raised some steps after this position. Those are passed over.
        deque(islice(batches, step - self.step), maxlen=0)
        return True
