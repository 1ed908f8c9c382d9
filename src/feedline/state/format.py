"""Saved iterator states: versioned JSON that holds positions and no rows."""

import json
from collections.abc import Collection, Mapping
from dataclasses import fields
from itertools import zip_longest
from typing import Any, NamedTuple

from feedline.data.cursor import Cursor, Json, from_json, to_json
from feedline.errors import excerpt
from feedline.plan.digest import code_digests, digest
from feedline.plan.node import Node
from feedline.state import upgrade

FORMAT, VERSION = "feedline.iterator", 3
RANK_SETTINGS = "rank", "world_size"
_LISTING = "files", "number of files", "names", "names and sizes", "appended"
Pipeline = list[dict[str, Json]]


class Saved(NamedTuple):
    pipeline: Pipeline
    epochs: list[int]  # one for each random node
    cursor: Cursor


def describe(plan: Node) -> Pipeline:
    """Each step, with what must be the same for a saved position to mean the same."""
    if "pipeline" not in plan.memo:
        plan.memo["pipeline"] = _plain([_step(n) for n in plan.walk() if not n.transparent])
    return plan.memo["pipeline"]  # type: ignore[no-any-return]


def _step(node: Node) -> dict[str, Json]:
    step = {"kind": node.kind, **node.settings(), **node.data_summary()}
    for field in fields(node):
        if field.metadata.get("code") and callable(fn := getattr(node, field.name)):
            step |= code_digests(fn)
    return step


def save(plan: Node, epochs: list[int], cursor: Cursor) -> dict[str, Any]:
    return seal(FORMAT, VERSION, pipeline=describe(plan), epochs=epochs, cursor=to_json(cursor))


def load(state: Any, plan: Node, free: Collection[str] = ()) -> Saved:
    """A state of any version, which must belong to the plan but for its `free` settings."""
    if upgrade.is_version_1(state):
        pipeline = upgrade.pipeline(state)
        check_pipeline(pipeline, upgrade.flattened(describe(plan)), free)
        epochs, cursor = upgrade.position(state, plan)
    else:
        check_seal(state, FORMAT, VERSION, "an iterator's")
        pipeline = state["pipeline"]
        check_pipeline(pipeline, describe(plan), free)
        epochs, cursor = list(state["epochs"]), from_json(state["cursor"])
    if state["version"] < 3:
        cursor = upgrade.with_numbered_seeds(plan, cursor)
    return Saved(pipeline, epochs, cursor)


def seal(format: str, version: int, **content: Json) -> dict[str, Any]:
    """A state of plain JSON values, with a checksum."""
    state: dict[str, Any] = _plain({"format": format, "version": version, **content})
    return state | {"checksum": _checksum(state)}


def check_seal(state: Any, format: str, version: int, whose: str) -> None:
    if not isinstance(state, Mapping) or state.get("format") != format:
        raise ValueError(f"expected the result of {whose} state_dict(), not {excerpt(state)}")
    if isinstance(state.get("version"), int) and state["version"] > version:
        raise ValueError(
            f"this state has format version {state['version']}, and this Feedline reads up to "
            f"version {version}; upgrade Feedline"
        )
    if state.get("checksum") != _checksum({k: v for k, v in state.items() if k != "checksum"}):
        raise ValueError(
            "this state was damaged or edited after it was saved, as its checksum shows; "
            "load an unchanged copy or an earlier checkpoint"
        )


def _checksum(state: Json) -> str:
    """Tools that store JSON may reorder keys or write 1.0 for 1, so the checksum ignores both."""
    neutral = json.loads(json.dumps(state, default=repr), parse_int=float)
    return digest(json.dumps(neutral, sort_keys=True).encode())


def _plain(value: Json) -> Json:
    return json.loads(json.dumps(value, default=repr))


def check_pipeline(saved: Pipeline, ours: Pipeline, free: Collection[str] = ()) -> None:
    for number, steps in enumerate(zip_longest(saved, ours), 1):
        if found := difference(*steps, free):
            raise ValueError(
                f"this state is from another pipeline or other data: step {number} {found}"
            )


def difference(saved: Json, ours: Json, free: Collection[str] = ()) -> str | None:
    was, now = (step["kind"] if step else "absent" for step in (saved, ours))
    if was != now:
        return f"was {was} and is now {now}"
    for name in {**saved, **ours}:
        before, after = saved.get(name), ours.get(name)
        # Code that only one side has was compiled by another Python, or is a library's.
        if before == after or name in free or (name.startswith("code ") and not (before and after)):
            continue
        hint = ""
        if name in RANK_SETTINGS:
            hint = "; to change ranks, pass a list of every rank's state"
        elif name in _LISTING:
            hint = (
                "; if the files have not changed, name them as a list in their earlier order, and "
                "pass partitions=False if the rows had no partition columns"
            )
        if isinstance(before, dict) and isinstance(after, dict):
            key = next((k for k in {**before, **after} if before.get(k) != after.get(k)), None)
            if key is None:
                continue
            name, before, after = f"{name}[{key!r}]", before.get(key), after.get(key)
        before, after = excerpt(before, 200), excerpt(after, 200)
        return f"({now}) had {name} = {before} and now has {after}{hint}"
    return None
