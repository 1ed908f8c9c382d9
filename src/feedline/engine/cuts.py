"""Notices `take`, `skip` and `shard` that are meant to divide data which each epoch reorders."""

import sys
import weakref
from dataclasses import dataclass
from math import gcd

from feedline.engine.epochs import A_LOOK
from feedline.plan.node import Node
from feedline.plan.rewrite import peel


@dataclass(frozen=True, eq=False)
class Cut:
    """The positions in a reshuffled order that a chain of `take`, `skip` and `shard` keeps."""

    call: str
    positions: range
    siblings: dict[range, str]  # the cuts of the same order that are in use, with their calls

    def note(self) -> None:
        if len(self.positions) > A_LOOK or not self.positions.start:
            self.siblings[self.positions] = self.call


# By the data that is shuffled, then by the steps that order it. Equal shuffles are one order.
_orders: weakref.WeakKeyDictionary[Node, dict[str, dict[range, str]]] = weakref.WeakKeyDictionary()


def cut_of(plan: Node, call: str, kept: slice) -> Cut | None:
    """The cut that a call makes, or None if the plan has the same order in every epoch."""
    if not plan.reshuffles:
        return None
    plan = peel(plan, lambda step: step.one_to_one)[0]
    if earlier := getattr(plan, "kept", None):
        earlier.siblings.pop(earlier.positions, None)  # It counts again if it is read by itself.
        cut = Cut(f"{earlier.call}.{call}", earlier.positions[kept], earlier.siblings)
    else:
        data, steps = peel(plan, lambda step: step.reshuffles)
        order = repr([step for step in steps if not step.one_to_one])
        siblings = _orders.setdefault(data, {}).setdefault(order, {})
        cut = Cut(call, range(sys.maxsize)[kept], siblings)
    cut.note()
    return cut


def check_cuts(plan: Node) -> None:
    """Refuses to read one of two cuts that share no row only while both are in the same epoch."""
    cuts, pending = [], [plan]
    while pending:
        if (node := pending.pop()).reshuffles:
            if cut := getattr(node, "kept", None):
                cuts.append(cut)
            else:
                pending += node.inputs
    together = {cut.positions for cut in cuts}
    for cut in cuts:
        cut.note()
        for positions, call in list(cut.siblings.items()):
            if positions not in together and _divide(cut.positions, positions):
                raise ValueError(
                    f"{cut.call} and {call} do not divide this dataset: each epoch has another "
                    "order, so rows leak from one into the other. Use `train, valid = "
                    "ds.split([0.8, 0.2])` and shuffle afterwards, or shuffle with "
                    "reshuffle_each_iteration=False, or read each with .iterator(epoch=0)"
                )


def _divide(one: range, other: range) -> bool:
    """A few elements are only a look, unless the other cut begins exactly where they end."""
    small, large = sorted((one, other), key=len)
    if not small or len(large) <= A_LOOK:
        return False
    if len(small) <= A_LOOK:
        return not small.start and small.stop == large.start
    apart = one.stop <= other.start or other.stop <= one.start
    return apart or bool((one.start - other.start) % gcd(one.step, other.step))
