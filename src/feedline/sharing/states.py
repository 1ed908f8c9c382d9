"""A loader's saved state: an epoch, a step, the streams' cursors, and what each source gave.

The state's keys depend only on the loader, and what differs between ranks is in strings that
check themselves. So `torch.distributed.checkpoint` can store it key by key, and hand each rank of
another world the streams that it asks for.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from feedline.data.cursor import START, Cursor, Json, exact, from_json, to_json
from feedline.engine.run import Run
from feedline.ops.blend import Blend
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.changes import History, obstacle_to_change, repeating_steps, summed
from feedline.sharing.dealing import deals_in
from feedline.sharing.ledger import account_of, deals_by_name, spot_in, visits
from feedline.sharing.place import Place
from feedline.sharing.planning import ORDER, GlobalPlan
from feedline.sharing.slots import RankBatches
from feedline.state.format import Pipeline, check_pipeline, check_seal, describe, difference, seal

FORMAT, VERSION = "feedline.loader", 2
_LONGEST_DESCRIPTION = 12_000  # characters
_OWN_KEYS = "place", "streams"  # which the checksum of the whole leaves out
State = Mapping[str, Any]


def description(plan: Node, version: int = VERSION) -> Pipeline:
    """The dataset's steps, or their digest if they are many."""
    steps = describe(plan) if version == 1 else _without_limit(describe(plan))
    portable = [
        {k: v for k, v in s.items() if v is not None and not k.startswith("code ")} for s in steps
    ]
    if len(text := json.dumps(portable, sort_keys=True)) > _LONGEST_DESCRIPTION:
        return [{"kind": "pipeline", "digest of all steps and files": digest(text.encode())}]
    return steps


def _without_limit(steps: Pipeline) -> Pipeline:
    """A `take` after the batching changes no batch, so its count may differ."""
    batching = max(
        (n for n, step in enumerate(steps) if "batch" in step["kind"] and "fn" not in step),
        default=len(steps),
    )
    return [
        {"kind": "take"} if n > batching and s["kind"] == "take" else s for n, s in enumerate(steps)
    ]


def _sealed(**content: Json) -> str:
    return json.dumps(seal(FORMAT, VERSION, **content), separators=(",", ":"))


def _unsealed(text: Any, state: State) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (TypeError, ValueError):
        content = {"format": FORMAT}
    check_seal(content, FORMAT, VERSION, "a loader's")
    if content["at"] != [state["epoch"], state["step"]]:
        raise ValueError("this state has parts from different steps; save after the same step")
    return content  # type: ignore[no-any-return]


def save(
    dataset: Node, whole: GlobalPlan, ranks: tuple[int, int], place: Place, ended: bool
) -> dict[str, Any]:
    """`ended` says that a pass has ended at this place."""
    pipeline, at = [*description(dataset), {"kind": "loader", **whole.settings}], place[:2]
    state = seal(FORMAT, VERSION, pipeline=pipeline, epoch=place.epoch, step=place.step)
    cursor, streams = exact(place.cursor), dict.fromkeys(map(str, whole.own_streams(*ranks)), "")
    content = {"at": at, "ended": ended, "history": whole.history and whole.history.to_json()}
    # The start of an epoch needs no plan, and so no counting.
    if place.step and (found := _batches(whole.for_rank(*ranks, place.epoch), cursor)):
        batches, own = found
        rows, step = batches.rows.input, place.step
        content |= _given(whole, batches, step, with_listings=not ranks[0])
        for stream, (saved_at, inner) in batches.take_streams(own).items():
            spots = _spots(rows, inner) if "accounts" in content and saved_at == step else {}
            streams[str(stream)] = _sealed(at=at, step=saved_at, cursor=to_json(inner), **spots)
    return state | {"place": _sealed(cursor=to_json(cursor), **content), "streams": streams}


def _batches(node: Node, cursor: Cursor | None) -> tuple[RankBatches, Cursor] | None:
    """The plan's `RankBatches` and its cursor, if it has one."""
    while cursor and len(node.inputs) == 1 and not isinstance(node, RankBatches):
        node, cursor = node.inputs[0], node.input_cursors(cursor)[0]
    return (node, cursor) if cursor and isinstance(node, RankBatches) else None


def _given(whole: GlobalPlan, batches: RankBatches, step: int, with_listings: bool) -> Json:
    """What the state says of the sources, beside each stream's own places."""
    rows, slots = batches.rows.input, batches.rows
    taken = (step - slots.first_step) * slots.batch_size_in_all
    content: dict[str, Json] = {"positions": _positions(rows)}
    if whole.order != ORDER or not whole.gives_every_batch:
        return content
    if whole.streams.obstacle:
        return content | {"rows": taken}
    if reason := obstacle_to_change(rows):
        return content | {"obstacle": reason}
    named = deals_by_name(visits(rows))
    content["accounts"] = {name: account_of(deals, with_listings) for name, deals in named.items()}
    content["repeating"] = repeating_steps(rows)
    if slots.seeks_by_arithmetic:
        with Run.start(rows) as run:
            named = deals_by_name(visits(rows, START.advanced(taken), run))
        content["by_count"] = {
            name: next(([d.number, d.cursor.skip] for d in deals if d.cursor), spot_in(deals))
            for name, deals in named.items()
        }
    return content


def _positions(rows: Node) -> list[int]:
    return [deal.positions for deal in deals_in(rows)]


def _spots(rows: Node, cursor: Cursor) -> Json:
    found = list(visits(rows, cursor))
    blends = ((v.name, v.node, v.cursor) for v in found if isinstance(v.node, Blend))
    return {
        "sources": {name: spot_in(deals) for name, deals in deals_by_name(iter(found)).items()},
        "mixed": {name: blend.totals_at(own) for name, blend, own in blends if own},
    }


class Saved:
    """Some ranks' states, of one step."""

    def __init__(self, states: Sequence[State]) -> None:
        if not states:
            raise ValueError("the list of states is empty")
        for state in states:
            check_seal(_common_part(state), FORMAT, VERSION, "a loader's")
            check_pipeline(state["pipeline"], states[0]["pipeline"])
        if len(places := sorted({(state["epoch"], state["step"]) for state in states})) > 1:
            raise ValueError(
                f"the ranks saved their states at different (epoch, step): {places[0]} and "
                f"{places[-1]}; save on all ranks after the same step, or load one rank's state"
            )
        (self.epoch, self.step), self.version = places[0], states[0]["version"]
        *self._steps, settings = states[0]["pipeline"]
        self.settings = {"order": 1, **settings}
        self._places = [s if self.version == 1 else _unsealed(s["place"], s) for s in states]
        texts = ((n, text, s) for s in states for n, text in s.get("streams", {}).items() if text)
        self._streams = {int(stream): _unsealed(text, state) for stream, text, state in texts}
        self.ended = bool(self._places[0].get("ended"))
        earlier = self._places[0].get("history")
        self.history = History(**earlier) if earlier else None

    def differences(self, dataset: Node, settings: State) -> list[str]:
        """Between this state and a loader with these settings."""
        saved = [*_without_limit(self._steps), self.settings]
        ours = [*_without_limit(description(dataset, self.version)), {"kind": "loader", **settings}]
        before, after = ([step["kind"] for step in steps] for steps in (saved, ours))
        found: list[str] = []
        matcher = SequenceMatcher(None, before, after, autojunk=False)
        for tag, low, high, start, stop in matcher.get_opcodes():
            if tag == "equal":
                for number, steps in enumerate(zip(saved[low:high], ours[start:stop]), start + 1):
                    found += _changed_settings(number, *steps)
            else:
                found += [
                    f"step {n + 1} was {saved[n]['kind']}, and is gone" for n in range(low, high)
                ]
                found += [f"step {n + 1}, {ours[n]['kind']}, is new" for n in range(start, stop)]
        return found

    def check_rows(self, dataset: Node) -> None:
        """Where only a count of rows is known, all but the batch size must be as it was."""
        saved, ours = (
            [{k: v for k, v in step.items() if k != "batch_size"} for step in steps]
            for steps in (self._steps, description(dataset))
        )
        batchings = [step["batch_size"] for step in self._steps if "batch_size" in step]
        try:
            check_pipeline(saved, ours)
            if len(batchings) > 1:
                check_pipeline(self._steps, description(dataset))
        except ValueError as error:
            raise ValueError(
                f"{error}; a pipeline that is not shuffled, or must see all rows in order, can "
                "change only its batch size"
            ) from None

    def cursor(self, plan: Node) -> tuple[Cursor, int]:
        """The cursor for a rank's plan, and how many of that rank's streams it must replay."""
        cursors = [from_json(place["cursor"]) for place in self._places]
        if not (found := [pair for cursor in cursors if (pair := _batches(plan, cursor))]):
            return cursors[0], 0
        batches, own = found[0]
        rows, saved = batches.rows, self._places[0].get("positions")
        if saved and saved != _positions(rows.input):
            raise ValueError(
                f"this state is from other data: a pass over its sources counted {saved}, and now "
                f"counts {_positions(rows.input)}, so a function gives other rows than it did"
            )
        known = {n: (one["step"], from_json(one["cursor"])) for n, one in self._streams.items()}
        for _, cursor in found:  # Version 1 has them inside the cursor.
            known |= batches.take_streams(cursor)
        batches.put_streams(own, known)
        replays = rows.streams > 1 and not rows.seeks_by_arithmetic and own.point
        return cursors[0], len(set(rows.own_streams) - set(known)) if replays else 0

    @property
    def repeating(self) -> list[str]:
        return self._places[0].get("repeating", [])  # type: ignore[no-any-return]

    def given(self) -> History:
        """All that the epoch has given."""
        place, count = self._places[0], self.settings["streams"]
        if self.history and self.step == self.history.step:
            return self.history  # No batch has been taken since the last change.
        if not {"rows", "accounts"} & place.keys():
            reason = "its batches vary in size, or are filtered or repeated"
            if self.settings["order"] != ORDER:
                reason = "an earlier release began it"
            raise ValueError(
                f"this epoch's settings cannot change, as {place.get('obstacle', reason)}"
            )
        streams = [self._streams.get(stream, {}) for stream in range(count)]
        if (
            "accounts" in place
            and "by_count" not in place
            and not all("sources" in s for s in streams)
        ):
            raise ValueError(
                "to change settings, every stream's place must be known; load "
                "loader.all_ranks.state_dict(), or a list of all ranks' states"
            )
        accounts = {}
        for name, account in place.get("accounts", {}).items():
            files = next(filter(None, (p["accounts"][name]["files"] for p in self._places)), None)
            by_count = place.get("by_count", {}).get(name)
            spots = [by_count] * count if by_count else [one["sources"][name] for one in streams]
            accounts[name] = [
                account | {"files": files, "streams": spots, "by_count": bool(by_count)}
            ]
        mixed = summed(stream.get("mixed", {}) for stream in streams)
        history = History(self.epoch, self.step, place.get("rows"), accounts, mixed)
        return self.history.then(history) if self.history else history


def _common_part(state: Any) -> Any:
    if not isinstance(state, Mapping):
        return state
    return {key: value for key, value in state.items() if key not in _OWN_KEYS}


def _changed_settings(number: int, saved: State, ours: State) -> Iterator[str]:
    for name in {**saved, **ours}:
        before, after = ({"kind": step["kind"], name: step.get(name)} for step in (saved, ours))
        if found := difference(before, after):
            yield f"step {number} {found}"
