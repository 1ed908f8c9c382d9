"""Counting a plan's elements, by reading as little of it as will do."""

from feedline.engine.progress import progress
from feedline.engine.run import Run
from feedline.plan.node import UNKNOWN, Node, counters_of
from feedline.plan.rewrite import optimize, peel, without


def count(plan: Node, epoch: int = 0) -> int:
    """The number of elements in an epoch. `cardinality` remembers it if all epochs have as many."""
    if plan.endless:
        raise TypeError("this dataset is endless; count it before repeat()")
    if (known := plan.cardinality(look_up=True)) != UNKNOWN:
        return known
    # The last steps need not run if their counts follow from their inputs'.
    base, steps = peel(plan, lambda step: _is_arithmetic(step) and not step.stops_early)
    base.look_up_count(scan=True)
    if base.cardinality() != UNKNOWN:
        return plan.cardinality()
    if _is_arithmetic(base) and not base.stops_early and base.inputs:
        if count_is_fixed(base):
            for source in base.inputs:
                count(source, epoch)
            return plan.cardinality()
    elif count_is_fixed(base):
        base.memo["count"] = _read(_unordered(base), epoch)
        return plan.cardinality()
    # Each pass of a `repeat` may have a count of its own.
    if any(step.repeats for step in steps):
        return _read(plan, epoch)
    found = _read(base, epoch)
    for step in steps:
        found = step.output_count([found])
    return found


def _is_arithmetic(node: Node) -> bool:
    return node.output_count([1] * len(node.inputs)) != UNKNOWN


def _unordered(plan: Node) -> Node:
    """The plan without its shuffles, if no step's count depends on the order."""
    base, _ = peel(plan, lambda step: step.per_element or step.shuffles)
    return plan if base.inputs else without(plan, lambda step: step.shuffles)


def count_is_fixed(plan: Node) -> bool:
    """Whether every pass is sure to have the same number of elements."""

    def varies(node: Node, inputs: list[bool]) -> bool:
        return any(inputs) or (not _is_arithmetic(node) and node.fold("varies", _elements_vary))

    return plan.cardinality() != UNKNOWN or not plan.fold("count varies", varies)


def _elements_vary(node: Node, inputs: list[bool]) -> bool:
    """Whether passes may differ in their elements, and not only in the order of those."""
    draws = node.needs_keys or (node.calls_user_code and getattr(node, "counter", None))
    goes_by_order = not (node.per_element or (node.keeps_elements and node.divisible))
    reordered = any(source.reshuffles for source in node.inputs)
    cut_short = len(node.inputs) > 1 and node.count_follows_data  # as a mixture may be
    return bool(
        any(inputs) or draws or node.single_use or cut_short or (goes_by_order and reordered)
    )


def _read(plan: Node, epoch: int) -> int:
    with Run.start(plan, dict.fromkeys(counters_of(plan), epoch)) as run:
        # Loading and decoding come last where they can, and do not change the count.
        plan = peel(optimize(plan), lambda step: step.deferred and step.one_to_one)[0]
        with progress("Counting") as bar:
            return sum(map(len, bar.track(run.execute(plan))))
