"""A loader's saved state: an epoch, a step, the streams' cursors, and what each source gave."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline.data.cursor import START, Cursor, Json, exact, from_json, to_json
from feedline.ops.positions import Repeat
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.dealing import Deal, deals_in
from feedline.sharing.place import Place
from feedline.sharing.slots import RankBatches
from feedline.state.format import Pipeline, check_pipeline, check_seal, describe, seal

FORMAT, VERSION = "feedline.loader", 2
_LONGEST_DESCRIPTION = 12_000  # characters
State = Mapping[str, Any]


def description(plan: Node) -> Pipeline:
    """The dataset's steps, or their digest if they are many."""
    steps = describe(plan)
    portable = [
        {k: v for k, v in s.items() if v is not None and not k.startswith("code ")} for s in steps
    ]
    if len(text := json.dumps(portable, sort_keys=True)) > _LONGEST_DESCRIPTION:
        return [{"kind": "pipeline", "digest of all steps and files": digest(text.encode())}]
    return steps


def save(pipeline: Pipeline, settings: State, place: Place, plan: Node | None) -> dict[str, Any]:
    """`plan` is the rank's, or None at the start of an epoch, which needs no counting."""
    cursor = exact(place.cursor)
    return seal(
        FORMAT,
        VERSION,
        pipeline=[*pipeline, {"kind": "loader", **settings}],
        epoch=place.epoch,
        step=place.step,
        cursor=to_json(cursor),
        sources=_sources(plan, cursor) if plan else [],
    )


def settings_in(states: Sequence[State], pipeline: Pipeline) -> dict[str, Any]:
    """The loader's settings, from states that must be of this pipeline and of one step."""
    if not states:
        raise ValueError("the list of states is empty")
    for state in states:
        check_seal(state, FORMAT, VERSION, "a loader's")
        check_pipeline(state["pipeline"], [*pipeline, states[0]["pipeline"][-1]])
    if len(places := sorted({(state["epoch"], state["step"]) for state in states})) > 1:
        raise ValueError(
            f"the ranks saved their states at different (epoch, step): {places[0]} and "
            f"{places[-1]}; save on all ranks after the same step, or load just one rank's state"
        )
    return {"order": 1, **states[0]["pipeline"][-1]}


def check_settings(saved: State, ours: State) -> None:
    check_pipeline([{"kind": "loader", **saved}], [{"kind": "loader", **ours}])


def cursor_in(states: Sequence[State], plan: Node) -> tuple[Cursor, int]:
    """The cursor for a rank's plan, and how many of that rank's streams it must replay."""
    saved = [source["positions"] for source in states[0].get("sources", ())]
    now = [source["positions"] for source in _sources(plan, START)]
    if saved and saved != now:
        raise ValueError(
            f"this state is from other data: a pass over its sources counted {saved}, and now "
            f"counts {now}, so a function gives other rows than it did"
        )
    cursors = [from_json(state["cursor"]) for state in states]
    inner = [found for cursor in cursors if (found := _batches(plan, cursor))]
    if not inner:
        return cursors[0], 0
    batches, own = inner[0]
    batches.pool([cursor for _, cursor in inner])
    if batches.rows.streams == 1 or batches.rows.seeks_by_arithmetic:
        return cursors[0], 0
    return cursors[0], len(set(batches.rows.own_streams) - set(batches.stream_cursors(own)))


def _batches(node: Node, cursor: Cursor | None) -> tuple[RankBatches, Cursor] | None:
    """The plan's `RankBatches` and its cursor, if it has one."""
    while cursor and len(node.inputs) == 1 and not isinstance(node, RankBatches):
        node, cursor = node.inputs[0], node.input_cursors(cursor)[0]
    return (node, cursor) if cursor and isinstance(node, RankBatches) else None


def _sources(plan: Node, cursor: Cursor) -> list[dict[str, Json]]:
    """For each deal, the "positions" of a pass, and where each known stream's next row lies.

    That place is the passes of each `repeat` around the deal and then a position, which is None
    at a pass's start. It is left out once a stream has had all of its rows.
    """
    if (found := _batches(plan, cursor)) is None:
        return []
    rows = found[0].rows.input
    sources = [{"positions": deal.positions, "streams": {}} for deal in deals_in(rows)]
    for stream, own in RankBatches.stream_cursors(found[1]).items():
        for source, place in zip(sources, _places(rows, own, ())):
            if place:
                source["streams"][str(stream)] = place  # type: ignore[index]
    return sources


def _places(node: Node, cursor: Cursor | None, passes: tuple[int, ...]) -> Iterator[Json]:
    if isinstance(node, Deal):
        yield cursor and [*passes, node.position_at(cursor)]
        return
    if cursor and isinstance(node, Repeat):
        passes = (*passes, node.passes_at(cursor))
    cursors = node.input_cursors(cursor) if cursor else ()
    for number, source in enumerate(node.inputs):
        yield from _places(source, cursors[number] if number < len(cursors) else None, passes)
