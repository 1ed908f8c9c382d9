"""Which epoch a pass over a dataset is, and when that pass has used the epoch up."""

import json
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from feedline.engine.locks import counts_lock
from feedline.plan.node import EpochCounter, Node, counters_of
from feedline.state.format import describe

A_LOOK = 8  # elements, at most

# For each epoch counter of a distributed dataset: how many looks have ended at a `take`, by the
# description of their pipeline.
_cut_passes: weakref.WeakKeyDictionary[EpochCounter, Counter[str]] = weakref.WeakKeyDictionary()


class Look:
    """The beginning of a pass. One rank may look alone, so a look must not change any epoch.

    A pass is more than a look once it has given more than `length` elements, or its last one.
    Then `on_end` is called, with whether the pass was at its last element.
    """

    def __init__(self, on_end: Callable[[bool], None] | None = None, length: int = A_LOOK) -> None:
        self._on_end, self._left, self.is_over = on_end, length, False

    def count(self, elements: Any) -> None:
        """Notes that the iterator `elements` has given another element."""
        self._left -= 1
        if self._left < 0 or elements._is_exhausted():
            self.end(exhausted=self._left >= 0)

    def end(self, exhausted: bool = True) -> None:
        was_over, self.is_over = self.is_over, True
        if self._on_end and not was_over:
            self._on_end(exhausted)


def next_epochs(plan: Node) -> list[int]:
    """The epoch of each random node in the plan's next pass."""
    epochs = {counter: counter.next for counter in counters_of(plan)}
    for node in plan.walk():
        for counters in getattr(node, "paired_counters", ()):
            epochs |= dict.fromkeys(counters, max(epochs[counter] for counter in counters))
    return list(epochs.values())


def set_next_epochs(counters: Sequence[EpochCounter], epochs: Sequence[int]) -> None:
    with counts_lock:
        for counter, epoch in zip(counters, epochs):
            counter.next = epoch
            _cut_passes.pop(counter, None)


def begin_pass(plan: Node) -> tuple[list[int], Look | None]:
    """The epochs of a plain loop. It uses them up at once, or after a look if ranks must agree."""
    counters = counters_of(plan)
    with counts_lock:  # Loops that start on several threads each get an epoch of their own.
        epochs = next_epochs(plan)
        if not plan.has("shares_among_ranks"):
            set_next_epochs(counters, [epoch + 1 for epoch in epochs])
            return epochs, None
    cut = None
    if plan.has("stops_early"):
        cut = json.dumps(describe(plan))
        epochs = [epoch + _cut_passes.get(c, Counter())[cut] for c, epoch in zip(counters, epochs)]
    return epochs, Look(partial(_use_up, counters, epochs, cut))


def _use_up(
    counters: list[EpochCounter], epochs: list[int], cut: str | None, exhausted: bool
) -> None:
    with counts_lock:
        if cut and exhausted:
            # `ds.take(2)` is a look at `ds`, so only the next loop over `ds.take(2)` reshuffles.
            for counter in counters:
                _cut_passes.setdefault(counter, Counter())[cut] += 1
        else:
            later = [max(counter.next, epoch + 1) for counter, epoch in zip(counters, epochs)]
            set_next_epochs(counters, later)
