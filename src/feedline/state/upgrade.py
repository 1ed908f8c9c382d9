"""Reading earlier states. In version 1, cursors are nested lists: [restart point, skip]."""

from collections.abc import Callable, Mapping
from typing import Any

from feedline.data.cursor import START, Cursor, Json, Point
from feedline.plan.node import Node, counters_of
from feedline.plan.rewrite import peel

NUMBERED_SEEDS = "numbered_seeds"
_DAMAGED = "this state is damaged; load an unchanged copy or an earlier checkpoint"
_MISFITS = (AttributeError, IndexError, KeyError, TypeError, ValueError)


def with_numbered_seeds(plan: Node, cursor: Cursor) -> Cursor:
    """Marks a cursor from before version 3, so that its epoch keeps the seeds it began with.

    The seeds of rows from `flat_map` then followed from their element's number in the pass. Other
    seeds would have a seeded filter keep other rows, and the cursor would no longer fit them.
    """
    return Cursor({NUMBERED_SEEDS: cursor}) if has_flat_map(plan) and cursor != START else cursor


def has_flat_map(plan: Node) -> bool:
    return any(node.kind in ("flat_map", "interleave") for node in plan.walk())


def without_numbered_seeds(cursor: Cursor) -> Cursor:
    inner: Cursor | None = cursor.point.get(NUMBERED_SEEDS)
    return cursor if inner is None else inner.advanced(cursor.skip)


def is_version_1(state: Any) -> bool:
    return (
        isinstance(state, Mapping)
        and (state.get("format"), state.get("version")) == ("feedline.iterator", 1)
        and "checksum" not in state
    )


def pipeline(state: Json) -> list[dict[str, Json]]:
    try:
        steps = [{"kind" if k == "op" else k: v for k, v in s.items()} for s in state["pipeline"]]
        return flattened(steps)
    except _MISFITS:
        raise ValueError(_DAMAGED) from None


def flattened(steps: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """Version 1 had a step for each call in a chain of `concatenate`. This makes them one."""
    trees: list[list[dict[str, Json]]] = []  # the inputs that no step has taken yet
    for step in steps:
        source = step["kind"].startswith(("from_", "read_", "range", "list_files"))
        inputs = [trees.pop() for _ in range(step.get("inputs", 0 if source else 1))][::-1]
        if step["kind"] == "concatenate" and inputs[0][-1]["kind"] == "concatenate":
            step = step | {"inputs": inputs[0].pop()["inputs"] + step["inputs"] - 1}
        trees.append([*(earlier for tree in inputs for earlier in tree), step])
    return trees[0]


def position(state: Json, plan: Node) -> tuple[list[int], Cursor]:
    try:
        epochs = [_count(epoch) for epoch in state["epochs"]]
        if len(epochs) != len(counters_of(plan)):
            raise ValueError
        return epochs, _cursor(plan, state["cursor"])
    except _MISFITS:
        raise ValueError(_DAMAGED) from None


def inner_cursor(plan: Node, cursor: Cursor) -> Cursor:
    """The cursor of a dataset inside `flat_map`, which is upgraded only once that has been made."""
    if "version_1" not in cursor.point:
        return cursor
    return _cursor(plan, [cursor.point["version_1"], cursor.skip])


def _count(value: Json) -> int:
    if type(value) is not int or value < 0:
        raise ValueError
    return value


def _cursor(node: Node, saved: Json) -> Cursor:
    node = peel(node, lambda step: step.one_to_one)[0]
    point, skip = saved
    if point is None:
        return START.advanced(_count(skip))
    convert = _files if node.kind.startswith("read_") else _POINTS[node.kind]
    return Cursor(convert(node, point), _count(skip))


def _input(node: Node, saved: Json) -> Point:
    return {"input": _cursor(node.inputs[0], saved)}


def _numbered(name: str) -> Callable[[Node, Json], Point]:
    return lambda node, saved: {name: _count(saved[0]), **_input(node, saved[1])}


def _turns(saved: Json, slot: Callable[[Json, Json], Point]) -> Point:
    _, slots, turn, taken = saved
    opened = [entry and slot(*entry) for entry in slots]
    return {"open": opened, "turn": _count(turn), "taken": _count(taken)}


def _files(node: Node, saved: Json) -> Point:
    def slot(number: Json, cursor: Json) -> Point:
        point = {}
        if cursor[0]:
            (offset, row, line), size = cursor[0]
            point = {"offset": _count(offset), "row": _count(row), "line": line, "size": size}
        return {"number": _count(number), "cursor": Cursor(point, _count(cursor[1]))}

    return {"opened": _count(saved[0]), **_turns(saved, slot)}


def _interleave(node: Node, saved: Json) -> Point:
    def slot(token: Json, cursor: Json) -> Point:
        inner = Cursor({"version_1": cursor[0]}, _count(cursor[1]))
        return {**_numbered("number")(node, token), "cursor": inner}

    return {**_numbered("opened")(node, saved[0]), **_turns(saved, slot)}


def _concatenate(node: Node, saved: Json) -> Point:
    """Version 1 nested a pair for each call. Its first input was all of the earlier datasets."""
    last, (side, cursor) = len(node.inputs) - 1, saved
    while side == 0 and last > 1:
        last, (side, cursor) = last - 1, cursor[0]
    number = last if side else 0
    return {"dataset": number, "input": _cursor(node.inputs[number], cursor)}


def _each(node: Node, saved: Json) -> list[Cursor | None]:
    return [c and _cursor(source, c) for source, c in zip(node.inputs, saved, strict=True)]


def _distribute(node: Node, saved: Json) -> Point:
    names = "start", "stop", "low", "high"
    due, spare = ([dict(zip(names, map(_count, one), strict=True)) for one in s] for s in saved)
    return {"due": due, "spare": spare}


_POINTS: dict[str, Callable[[Node, Json], Point]] = {
    **dict.fromkeys(
        ("range", "from_tensor_slices", "from_arrow", "from_generator", "from_ray"),
        lambda _, saved: {"row": _count(saved)},
    ),
    **dict.fromkeys(("filter", "filter_batches", "take_while", "split", "window"), _input),
    **dict.fromkeys(("batch", "padded_batch", "ragged_batch", "batch_by_tokens"), _input),
    **dict.fromkeys(
        ("take", "skip", "shard", "enumerate", "turns", "cache"), _numbered("position")
    ),
    **dict.fromkeys(("flat_map", "interleave"), _interleave),
    "unbatch": _input,
    "shuffle": _numbered("window"),
    "repeat": _numbered("passes"),
    "concatenate": _concatenate,
    "distribute": _distribute,
    "zip": lambda node, saved: {"inputs": _each(node, saved)},
    "sample_from_datasets": lambda node, saved: {
        "draws": _count(saved[0]),
        "inputs": _each(node, saved[1]),
    },
    "pack": lambda node, saved: {**_input(node, saved[0]), "used": _count(saved[1])},
    "bucket_by_sequence_length": lambda node, saved: {
        **_input(node, saved[0]),
        "bucket_starts": list(map(_count, saved[1])),
    },
}
