"""Turning the steps before a pipeline's `batch` into the plan that each stream runs."""

from dataclasses import replace
from typing import NamedTuple

from feedline.config import MIB
from feedline.ops.shuffle import Shuffle
from feedline.ops.split import Split
from feedline.plan.node import UNKNOWN, Node
from feedline.plan.rewrite import chain, peel
from feedline.sharing.distribute import commutes_with_sharing
from feedline.sharing.shares import StreamShare, shares_of
from feedline.sources.partitions import PartitionedSource

_LEAST_STREAM_BYTES = 16 * MIB


class Streams(NamedTuple):
    plan: Node
    number: int
    # Why there is only one stream, so that every rank repeats its work; None if there may be more.
    obstacle: str | None


def plan_streams(rows: Node, batch_size: int | None, wanted: int | None) -> Streams:
    """`batch_size` is None if batches vary in size."""
    obstacle = _obstacle(rows, batch_size)
    shared = _with_shares(rows, 1, share_all=obstacle is None)
    if obstacle is None and not shared.endless and shared.cardinality() == UNKNOWN:
        deciding = next(n for n in shared.walk() if n.cardinality() == UNKNOWN and _is_step(n))
        obstacle = f"the length of an epoch follows from {deciding.kind}; repeat() lifts this"
    if obstacle or batch_size is None:
        return Streams(_with_shares(rows, 1, share_all=False), 1, obstacle)
    number = wanted or _default_number(shared, batch_size)
    if batch_size % number:
        raise ValueError(f"streams must divide the batch size, {batch_size}, and {number} does not")
    resized = any(node.shuffles for node in shared.walk())
    return Streams(_with_shares(rows, number, share_all=True) if resized else shared, number, None)


def _is_step(node: Node) -> bool:
    return bool(node.inputs) or node.count_follows_data


def _obstacle(rows: Node, batch_size: int | None) -> str | None:
    if batch_size is None:
        return "the batches' sizes follow from the data"
    if not rows.has("shuffles"):
        return "nothing is shuffled, so the order is the dataset's own"
    if whole := next((node for node in rows.walk() if not node.divisible), None):
        return f"{whole.kind} must see all rows in order"
    if not rows.endless and (grouping := next((n for n in rows.walk() if n.groups_rows), None)):
        return f"the length of an epoch follows from {grouping.kind}; repeat() lifts this"
    return None


def _default_number(plan: Node, batch_size: int) -> int:
    """The most streams that divide the batch, within three limits. It decides the order.

    A state may hold a cursor for each open input of each stream, and should stay small. A stream
    may read a partition more than its share, which should be little. Each stream costs a rank some
    time, which small files do not repay.
    """
    shares = shares_of(plan)
    inputs = sum(node.settings().get("cycle_length", 0) for node in plan.walk() if node.inputs)
    partitions = sum(len(share.sizes) for share in shares)
    most = min(32, max(8, 128 // (len(shares) + inputs)), max(partitions // 8, min(partitions, 8)))
    if shares and all(sizes := [share.input.file_sizes() for share in shares]):
        most = min(most, max(8, sum(sum(own or ()) for own in sizes) // _LEAST_STREAM_BYTES))
    return max(number for number in range(1, max(most, 1) + 1) if batch_size % number == 0)


def _with_shares(plan: Node, streams: int, share_all: bool) -> Node:
    """Puts a `StreamShare` after each shuffled source or, with `share_all`, after every source.

    Nothing changes before a step that must see all rows, so `shuffle(...).take(n)` gives the rows
    that it gives without a loader.
    """

    def visit(node: Node, outer: Shuffle | None) -> Node:
        base, steps = peel(node, lambda step: commutes_with_sharing(step) or step.shuffles)
        shuffles = [step for step in steps if isinstance(step, Shuffle)]
        shuffle = max(shuffles, key=lambda step: step.window, default=outer)
        if isinstance(base, PartitionedSource):
            if not (shuffle or share_all):
                return node
            steps = [step for step in steps if not step.shuffles]
            splits = () if base.count_follows_data else _countable_splits(steps)
            share = StreamShare(base, splits, shuffle)
            share = replace(share, counter=shuffle.counter) if shuffle else share
            return chain(share, (step for step in steps if step not in splits))
        if base.divisible and base.inputs:
            # Rows that a step groups, such as the lines of a text, must stay neighbours.
            inherited = None if base.groups_rows else shuffle
            base = base.with_inputs([visit(source, inherited) for source in base.inputs])
        return chain(base, (_narrowed(step, streams) for step in steps))

    return _dealt(visit(plan, None), 0, ())[0] if share_all else visit(plan, None)


def _countable_splits(steps: list[Node]) -> tuple[Split, ...]:
    """The splits by origin that come before any step whose count follows the data."""
    splits = []
    for step in steps:
        if isinstance(step, Split) and step.goes_by_origin:
            splits.append(step)
        elif step.count_follows_data:
            break
    return tuple(splits)


def _narrowed(step: Node, streams: int) -> Node:
    """A shuffle that stays in each stream holds that stream's part of the buffer."""
    if isinstance(step, Shuffle) and step.buffer_size and streams > 1:
        return replace(step, buffer_size=min(step.buffer_size, step.buffer_size // streams + 2))
    return step


def _dealt(plan: Node, before: int, per_pass: tuple[int, ...]) -> tuple[Node, int]:
    """Tells each share how many rows are dealt before it. Also gives the plan's own rows."""
    base, steps = peel(plan, lambda step: not (step.repeats or isinstance(step, StreamShare)))
    if isinstance(base, StreamShare):
        share = replace(base, dealt_before=before, dealt_per_pass=per_pass)
        vars(share)["sizes"] = base.sizes  # They take a while to count.
        return chain(share, steps), base.rows
    if base.repeats:
        rows = _dealt(base.inputs[0], 0, ())[1]
        inner, _ = _dealt(base.inputs[0], before, (*per_pass, rows))
        return chain(inner, [base, *steps]), max(base.output_count([rows]), 0)
    inputs, rows = [], 0
    for source in base.inputs:
        source, more = _dealt(source, before + rows, per_pass)
        inputs.append(source)
        rows += more
    return chain(base.with_inputs(inputs), steps), rows
