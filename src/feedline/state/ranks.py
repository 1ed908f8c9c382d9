"""Dividing what the ranks of one world had left of an epoch among those of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from feedline.data.cursor import Cursor
from feedline.errors import excerpt
from feedline.plan.node import Node
from feedline.plan.rewrite import peel
from feedline.state.format import RANK_SETTINGS, load

if TYPE_CHECKING:
    from feedline.engine.run import Run


def shares_in(plan: Node) -> list[Any]:
    return [node for node in plan.walk() if node.shares_among_ranks]


def is_distributed(plan: Node) -> bool:
    """Whether `distribute` has made the plan the share of one among several ranks."""
    return any(share.world_size > 1 for share in shares_in(plan))


def load_all(states: Sequence[Any], plan: Node) -> tuple[list[int], list[Cursor]]:
    """The epochs, and each rank's cursor, from the states of all ranks of a world of any size."""
    if len(shares_in(plan)) != 1 or not states:
        raise ValueError(
            "a list of states needs a pipeline with one distribute(), and every rank's state"
        )
    loaded = [load(state, plan, free=RANK_SETTINGS) for state in states]
    steps = [next(step for step in saved.pipeline if "world_size" in step) for saved in loaded]
    ranks = [(step["rank"], step["world_size"]) for step in steps]
    if sorted(ranks) != [(rank, len(states)) for rank in range(len(states))]:
        raise ValueError(
            f"expected one state from each rank, but got (rank, world size) {excerpt(ranks)}"
        )
    if any(saved.epochs != loaded[0].epochs for saved in loaded):
        raise ValueError("the ranks saved their states in different epochs")
    cursors = dict(zip(ranks, (saved.cursor for saved in loaded)))
    return loaded[0].epochs, [cursors[rank] for rank in sorted(ranks)]


def divide(run: Run, plan: Node, cursors: Sequence[Cursor]) -> Cursor:
    """This rank's cursor in the plan, given those of all ranks of an earlier world."""
    (share,) = shares_in(plan)
    base, _ = peel(plan, lambda step: bool(step.one_to_one or step.batch_size or step.repeats))
    if base.shares_among_ranks:
        return plan.take_over(run, cursors)
    if len(cursors) == share.world_size:
        return cursors[int(share.rank)]
    raise ValueError(
        f"the world size cannot change with {base.kind} after distribute, since only steps that "
        "keep every row, batch and repeat allow it; fl.Loader can change it in any pipeline"
    )
