"""Metrics over a whole input, the same however it is cut into batches and ranks."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from feedline.data.lists import concat
from feedline.data.structure import Nest, map_leaves
from feedline.data.values import to_column
from feedline.plan.node import Node
from feedline.training.adapters.base import Adapter, flattened
from feedline.training.inputs import DatasetInput, Pair, count_rows, pairs
from feedline.training.ranks import Ranks

Metrics: TypeAlias = Mapping[str, Callable[[Any, Any], Any]]


def evaluate(
    model: Adapter, source: DatasetInput, ranks: Ranks, metrics: Metrics
) -> dict[str, float]:
    plan, shared = source.for_evaluation(ranks)
    if plan.endless:
        raise ValueError(
            "this input is endless, so evaluating it would never finish; "
            "leave out repeat(), or end it with take(n)"
        )
    gather = ranks.gather if shared else lambda value: [value]
    parts = [(rows, means) for rows, means in gather(_means(model, plan)) if rows]
    if not parts:
        raise ValueError("the input has no batches to evaluate")
    total = sum(rows for rows, _ in parts)
    results = {name: sum(m[name] * (rows / total) for rows, m in parts) for name in parts[0][1]}
    if metrics:
        batches = chain.from_iterable(gather(_outcomes(model, plan)))
        labels, predicted = map_leaves(lambda *columns: concat(*columns).stacked(), *batches)
        values = flattened({name: metric(labels, predicted) for name, metric in metrics.items()})
        results |= {name: float(np.mean(value)) for name, value in values.items()}
    return {**results, "count": total}


def _means(model: Adapter, plan: Node) -> tuple[int, dict[str, float]]:
    rows = 0

    def counted(batches: Iterator[Pair]) -> Iterator[Pair]:
        nonlocal rows
        for batch in batches:
            rows += count_rows(batch[1])
            yield batch

    with pairs(plan) as batches:
        first = list(islice(batches, 1))
        means = model.evaluate(counted(chain(first, batches)), plan) if first else {}
    return rows, means


def _outcomes(model: Adapter, plan: Node) -> list[Nest]:
    """Each batch's labels and predictions, as columns."""
    with pairs(plan) as batches:
        return [map_leaves(to_column, (labels, model.predict(x))) for x, labels in batches]
