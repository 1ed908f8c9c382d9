"""A loader's saved state: an epoch and a step, and cursors that save replaying up to there."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedline.data.cursor import START, Cursor, Json, from_json, to_json
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.state.format import Pipeline, check_pipeline, check_seal, describe, seal

FORMAT, VERSION = "feedline.loader", 1
_LONGEST_DESCRIPTION = 12_000  # characters


class Place(NamedTuple):
    epoch: int = 0
    step: int = 0  # the batches of that epoch that have been handed out
    cursor: Cursor = START


def description(plan: Node, **settings: Json) -> Pipeline:
    """The dataset's steps, or their digest if they are many, and then the loader's settings."""
    steps = describe(plan)
    portable = [
        {k: v for k, v in s.items() if v is not None and not k.startswith("code ")} for s in steps
    ]
    if len(text := json.dumps(portable, sort_keys=True)) > _LONGEST_DESCRIPTION:
        steps = [{"kind": "pipeline", "digest of all steps and files": digest(text.encode())}]
    return [*steps, {"kind": "loader", **settings}]


def save(pipeline: Pipeline, place: Place) -> dict[str, Any]:
    where = {"epoch": place.epoch, "step": place.step, "cursor": to_json(place.cursor)}
    return seal(FORMAT, VERSION, pipeline=pipeline, **where)


def load(states: Sequence[Mapping[str, Any]], pipeline: Pipeline) -> tuple[Place, set[int]]:
    """The place that some ranks' states agree on, and the streams whose cursors they hold."""
    if not states:
        raise ValueError("the list of states is empty")
    for state in states:
        check_seal(state, FORMAT, VERSION, "a loader's")
        check_pipeline(state["pipeline"], pipeline)
    if len(places := sorted({(state["epoch"], state["step"]) for state in states})) > 1:
        raise ValueError(
            f"the ranks saved their states at different (epoch, step): {places[0]} and "
            f"{places[-1]}; save on all ranks after the same step, or load just one rank's state"
        )
    cursors = [from_json(state["cursor"]) for state in states]
    known = {name: at for c in cursors[::-1] for s in _stream_cursors(c) for name, at in s.items()}
    for streams in _stream_cursors(cursors[0]):
        streams.update(known)
    return Place(*places[0], cursors[0]), set(map(int, known))


def _stream_cursors(cursor: Cursor) -> Iterator[dict[str, Any]]:
    """The "streams" of the `RankBatches` point within a cursor, if it has one."""
    while "streams" not in cursor.point and "input" in cursor.point:
        cursor = cursor.point["input"]
    if "streams" in cursor.point:
        yield cursor.point["streams"]
