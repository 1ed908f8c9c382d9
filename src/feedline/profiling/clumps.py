"""Noticing labels that a shuffle has left in clumps."""

import math
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index, Numbers
from feedline.data.lists import flatten
from feedline.data.structure import map_named
from feedline.ops.shuffle import Shuffle
from feedline.plan.node import Node
from feedline.plan.rewrite import peel
from feedline.sharing.distribute import Distribute

_RUN, _MOST_RUNS = 64, 128


def last_buffer(plan: Node) -> int | None:
    """The size of the buffered shuffle that decides the order of the output, if one does."""
    plan, _ = peel(plan, lambda step: step.keeps_order)
    shuffle = plan.shuffle if isinstance(plan, Distribute) else plan
    return shuffle.buffer_size if isinstance(shuffle, Shuffle) else None


class ClumpFinder:
    """Samples runs of consecutive output rows. If rows are mixed, all runs have like labels."""

    def __init__(self) -> None:
        self._seen, self._stride = 0, _RUN
        self._positions: Index = np.zeros(0, np.int64)
        self._fields: dict[str, Array] | None = None  # those with one value in each row

    def add(self, block: Block) -> None:
        first, rows = self._seen, len(flatten(block.origins)[1])
        self._seen += rows
        while self._seen > self._stride * _MOST_RUNS:
            self._stride *= 2
        kept = self._positions % self._stride < _RUN
        picked = np.flatnonzero(np.arange(first, self._seen) % self._stride < _RUN)
        fields = {}

        def sample(name: str, column: Column) -> None:
            if len(values := flatten(column)[1]) == rows:
                fields[name] = _codes(values.take(picked))

        map_named(sample, block.data)
        if self._fields is not None:
            old = self._fields
            fields = {n: np.append(old[n][kept], new) for n, new in fields.items() if n in old}
        self._fields, self._positions = fields, np.append(self._positions[kept], picked + first)

    def clumped(self) -> list[str]:
        """The fields that look like labels and whose mix differs greatly between runs."""
        runs = len(self._positions) // _RUN
        return [
            name
            for name, values in (self._fields or {}).items()
            if runs > 1 and _differ(values[: runs * _RUN].reshape(runs, _RUN))
        ]


def _codes(values: Any) -> Array:
    if isinstance(values, Numbers):
        return values.values
    return np.array([hash(value) for value in values.stacked()], np.int64)


def _differ(runs: Array) -> bool:
    """Pearson's test of independence between a row's run and its value."""
    labels, codes, totals = np.unique(runs.ravel(), return_inverse=True, return_counts=True)
    if not 2 <= len(labels) <= runs.size // 4:  # Values that seldom repeat are not labels.
        return False
    table = np.stack([np.bincount(run, minlength=len(labels)) for run in codes.reshape(runs.shape)])
    expected, freedom = totals / len(runs), (len(runs) - 1) * (len(labels) - 1)
    excess = float(((table - expected) ** 2 / expected).sum()) - freedom
    # Far beyond chance, and large: two sorted classes give an excess of 1 for each row.
    return excess > 8 * math.sqrt(2 * freedom) and excess > 0.2 * runs.size
