"""Comparing the batches that several ranks get with those of one."""

import json
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import islice, zip_longest
from typing import Any

from feedline.api.dataset import Dataset
from feedline.data.structure import zip_rows
from feedline.errors import FeedlineWarning
from feedline.ops.batch import Unbatch
from feedline.plan.node import plan_of
from feedline.plan.rewrite import peel
from feedline.sharing.loader import Loader
from feedline.testing.order import STATEFUL, compare
from feedline.testing.values import comparable

_STEPS = 8
_BATCH = 12
_CAUSE = f"Each rank calls make_dataset itself, and sees only some of the rows. {STATEFUL}"


def check_ranks(make_dataset: Callable[[], Dataset]) -> None:
    """The ranks' batches must join into one rank's, also after a restore on another world size."""
    if plan_of(make_dataset()).has("shares_among_ranks"):  # It is one rank's share already.
        return

    def loaders(world: int) -> list[Loader]:
        datasets = (_rebatched(make_dataset()).with_origin() for _ in range(world))
        return [
            Loader(dataset, rank=rank, world_size=world, remainder="keep")
            for rank, dataset in enumerate(datasets)
        ]

    with warnings.catch_warnings(action="ignore", category=FeedlineWarning):
        expected, _ = _rows(loaders(1), _STEPS)
        for world in 2, 3:
            compare(expected, _rows(loaders(world), _STEPS)[0], f"On {world} ranks", _CAUSE)
        first, states = _rows(loaders(2), 1)
        if len(first) < len(expected):
            [single] = loaders(1)
            single.load_state_dict(json.loads(json.dumps(states)))
            rest, _ = _rows([single], _STEPS - 1)
            compare(expected, first + rest, "Saved on 2 ranks and restored on one", _CAUSE)


def _rebatched(dataset: Dataset) -> Dataset:
    """The pipeline's rows, in batches that two and three ranks can divide.

    Its own padding and the steps after its batching see only a rank's slice, so they may differ.
    """
    last = peel(plan_of(dataset), lambda s: not (s.makes_batches or isinstance(s, Unbatch)))[0]
    return (Dataset(last.inputs[0]) if last.makes_batches else dataset).ragged_batch(_BATCH)


def _rows(loaders: Sequence[Loader], steps: int) -> tuple[list[Any], list[Any]]:
    """The rows of the first global batches, and each rank's state after those."""
    rows: list[Any] = []
    with ExitStack() as stack:
        passes = [islice(stack.enter_context(closing(iter(one))), steps) for one in loaders]
        for step, batches in enumerate(zip_longest(*passes)):
            if any(batch is None for batch in batches):
                raise AssertionError(
                    f"On {len(loaders)} ranks, only some have a step {step}, so training would "
                    f"hang. {_CAUSE}."
                )
            for batch in batches:
                rows += map(comparable, zip_rows(batch, len(batch[0]["row"])))
        return rows, [loader.state_dict() for loader in loaders]
