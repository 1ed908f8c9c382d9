"""A loader's saved state: an epoch, a step, the streams' cursors, and what each source gave.

The state's keys depend only on the loader, and what differs between ranks is in strings that
check themselves. So `torch.distributed.checkpoint` can store it key by key, and hand each rank of
another world the streams that it asks for.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from feedline.data.cursor import START, Cursor, Json, exact, from_json, to_json
from feedline.engine.run import Run
from feedline.ops.blend import Blend, other_weights
from feedline.ops.positions import Repeat
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.accounts import (
    account_of,
    deals_and_blends,
    deals_by_name,
    due_in_packs,
    pass_position,
)
from feedline.sharing.batches import SlicedBatches
from feedline.sharing.deal import deals_in
from feedline.sharing.differences import (
    blend_weights,
    changed_weights,
    condensed,
    differences,
    portable_text,
)
from feedline.sharing.due import UntracedError, due_in, note_held
from feedline.sharing.global_plan import GlobalPlan
from feedline.sharing.history import History, obstacle_to_change, summed
from feedline.sharing.listing import Listing
from feedline.sharing.passes import Passes, named_nodes
from feedline.sharing.place import Place
from feedline.sharing.ranges import RowSet
from feedline.sharing.slots import RankBatches
from feedline.state.format import Pipeline, check_pipeline, check_seal, describe, difference, seal

FORMAT, VERSION = "feedline.loader", 2
_LONGEST_DESCRIPTION = 12_000  # characters
_UNKNOWN_PLACE = (
    "this state was saved after a seek or from a copy of the loader, and does not say where its "
    "streams stand; load it with the same settings, take a batch, and save again"
)
_OWN_KEYS = "place", "streams"  # which the checksum of the whole leaves out
State = Mapping[str, Any]


def description(plan: Node, version: int = VERSION) -> Pipeline:
    """The dataset's steps, each with its source's name, or digests of them if they are many."""
    steps = describe(plan)
    if version > 1:
        names = (name for name, node in named_nodes(plan) if not node.transparent)
        named = zip(_without_limit(steps), names, strict=True)
        steps = [step | {"source": name} if name else step for step, name in named]
        if len(portable_text(steps)) > _LONGEST_DESCRIPTION:
            steps = condensed(steps)
    if len(text := portable_text(steps)) > _LONGEST_DESCRIPTION:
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
    pipeline = [*description(dataset), {"kind": "loader", **whole.settings}]
    at = place.epoch, place.step
    state = seal(FORMAT, VERSION, pipeline=pipeline, epoch=place.epoch, step=place.step)
    cursor = exact(place.cursor, note_held)
    streams = dict.fromkeys(map(str, whole.own_streams(*ranks)), "")
    content = {"at": at, "ended": ended, "history": whole.history and whole.history.to_json()}
    # The start of an epoch needs no plan, and so no counting.
    if place.step and (found := _batching(whole.for_rank(*ranks, place.epoch), cursor)):
        content |= _what_was_given(whole, found, place.step, with_listings=not ranks[0])
        if isinstance(batches := found.node, RankBatches):
            for stream, (step, inner) in batches.take_streams(found.cursor).items():
                own = {"at": at, "step": step, "cursor": to_json(inner)}
                if "accounts" in content and found.is_exact:
                    own |= _stream_progress(found.rows, inner, stream, whole.streams.number)
                streams[str(stream)] = _sealed(**own)
    if weights := blend_weights(dataset):
        content["weights"] = weights
    if whole.streams.resumption and whole.streams.resumption.passes_given:
        content["passes_given"] = whole.streams.resumption.passes_given
    return state | {"place": _sealed(cursor=to_json(cursor), **content), "streams": streams}


def has_history(state: State) -> bool:
    return bool(_unsealed(state["place"], state)["history"])


def without_history(state: dict[str, Any]) -> dict[str, Any]:
    """A shorter state, for a list in which another rank's state has the same history."""
    content = _unsealed(state["place"], state)
    own = {k: v for k, v in content.items() if k not in ("format", "version", "checksum")}
    return state | {"place": _sealed(**own | {"history": None, "lacks_history": True})}


class _Batching(NamedTuple):
    """The node of a rank's plan that cuts its batches, and where a cursor stands in it."""

    node: RankBatches | SlicedBatches
    cursor: Cursor
    path: list[int]  # the pass of a `repeat` after it
    is_exact: bool  # whether the cursor has nothing left to discard

    @property
    def rows(self) -> Node:
        """The plan of a stream."""
        return self.node.rows.input if isinstance(self.node, RankBatches) else self.node.input


def _batching(node: Node, cursor: Cursor) -> _Batching | None:
    path, is_exact = [], not cursor.skip
    while not isinstance(node, RankBatches | SlicedBatches):
        live = [(n, own) for n, own in enumerate(node.input_cursors(cursor)) if own]
        if not live:
            return None
        if isinstance(node, Passes | Repeat):
            path = [node.passes_at(cursor) if isinstance(node, Repeat) else node.first]
        node, cursor = node.inputs[live[0][0]], live[0][1]
        is_exact = is_exact and not cursor.skip
    return _Batching(node, cursor, path, is_exact)


def _what_was_given(whole: GlobalPlan, found: _Batching, step: int, with_listings: bool) -> Json:
    """What the state says of the rows that have been given, apart from each stream's progress."""
    rows, batches = found.rows, found.node
    content: dict[str, Json] = {"path": found.path}
    if isinstance(batches, RankBatches):
        content["positions"] = _positions(rows)
    if reason := whole.obstacle_to_change:
        return content | {"refusal": reason}
    reason = obstacle_to_change(rows)
    if isinstance(batches, SlicedBatches):
        if reason:
            return content | {"refusal": reason}
        if found.is_exact:
            content["only_stream"] = _stream_progress(
                rows, batches.input_cursors(found.cursor)[0], 0, 1
            )
    else:
        if found.path and not found.is_exact:
            return content | {"refusal": _UNKNOWN_PLACE}
        steps = found.cursor.point.get("step", 0) if found.path else step - whole.first_step
        taken = batches.rows.taken + steps * batches.rows.batch_size_in_all
        if reason := whole.streams.obstacle or reason:
            return content | {"rows": taken, "steps": steps, "obstacle": reason}
        if batches.rows.seeks_by_arithmetic:
            content["by_count"] = _reached_after(rows, taken)
        elif found.is_exact and found.cursor.point.get("spent"):
            content["spent"] = _stream_progress(rows, None, 0, 1)
    named = deals_by_name(deals_and_blends(rows))
    content["accounts"] = {name: account_of(deals, with_listings) for name, deals in named.items()}
    return content


def _positions(rows: Node) -> list[int]:
    return [deal.positions for deal in deals_in(rows)]


def _reached_after(rows: Node, taken: int) -> Json:
    """By source, its pass and the rows that all streams together have taken of that."""
    with Run.start(rows) as run:
        named = deals_by_name(deals_and_blends(rows, START.advanced(taken), run))
    return {
        name: next(([d.number, d.cursor.skip] for d in deals if d.cursor), pass_position(deals))
        for name, deals in named.items()
    }


def _stream_progress(rows: Node, cursor: Cursor | None, stream: int, streams: int) -> Json:
    """Where one stream stands in each source; nothing if its cursor does not tell."""
    try:
        found = list(deals_and_blends(rows, cursor))
        due = due_in_packs(found, stream, streams)
    except UntracedError:
        return {}
    blends = ((v.name, v.node, v.cursor) for v in found if isinstance(v.node, Blend))
    return {
        "sources": {name: pass_position(deals) for name, deals in deals_by_name(found).items()},
        "mixed": {name: blend.totals_at(own) for name, blend, own in blends if own},
        **({"due": due} if due else {}),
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
        earlier = next((place["history"] for place in self._places if place.get("history")), None)
        if not earlier and self._places[0].get("lacks_history"):
            raise ValueError("this is only a part of all_ranks.state_dict(); load the whole")
        self.history = History(**earlier) if earlier else None

    def differences(self, dataset: Node, settings: State) -> list[str]:
        """The differences between this state and a loader with these settings, in words."""
        saved = [*self._steps, self.settings]
        ours = [*description(dataset, self.version), {"kind": "loader", **settings}]
        if self.version == 1:  # Its steps do not name their sources.
            pairs = enumerate(zip_longest(_without_limit(saved), _without_limit(ours)), 1)
            return [f"step {n} {text}" for n, pair in pairs if (text := difference(*pair))]
        found = differences(saved, ours, dataset, self._listing_of)
        return found + self.changed_weights(dataset) if found else []

    def changed_weights(self, dataset: Node) -> list[str]:
        return changed_weights(self._places[0].get("weights", {}), dataset)

    def _listing_of(self, name: str) -> Listing | None:
        account = self._places[0].get("accounts", {}).get(name)
        text = account and next(filter(None, self._listings(name)), None)
        return Listing.from_text(text, account["root"]) if text else None

    @property
    def allows_change(self) -> bool:
        """Whether it tells enough for the epoch to go on under some other settings."""
        is_new = self.step == (self.history.step if self.history else 0)
        return is_new or bool({"rows", "accounts"} & self._places[0].keys())

    def check_rows(self, dataset: Node, streams: int) -> None:
        """Where only a count of rows is known, all but the batch size must be as it was."""
        saved, ours = (
            [{k: v for k, v in step.items() if k != "batch_size"} for step in steps]
            for steps in (self._steps, description(dataset))
        )
        batchings = [step["batch_size"] for step in self._steps if "batch_size" in step]
        if len(batchings) > 1:
            saved, ours = self._steps, description(dataset)
        if found := differences(saved, ours, dataset, self._listing_of):
            raise ValueError(f"{'; '.join(found)}; {self._only_batch_size}")
        if streams != (before := self.settings["streams"]):
            raise ValueError(
                f"{self._only_batch_size}, so pass streams={before} and use a multiple of that"
            )

    @property
    def _only_batch_size(self) -> str:
        reason = self._places[0].get("obstacle", "it must see all rows in order")
        return f"as {reason}, this epoch can change only its batch size"

    def other_weights(self, plan: Node) -> str | None:
        """A blend's weights are no setting, since a schedule may grow. Only its cursors tell."""
        cursor = from_json(self._places[0]["cursor"])
        found = [other_weights(plan, cursor)]
        if self._streams and (batching := _batching(plan, cursor)):
            cursors = (from_json(stream["cursor"]) for stream in self._streams.values())
            found += [other_weights(batching.rows, own) for own in cursors]
        return next(filter(None, found), None)

    def cursor(self, plan: Node) -> tuple[Cursor, int]:
        """The cursor for a rank's plan, and how many of that rank's streams it must replay."""
        cursors = [from_json(place["cursor"]) for place in self._places]
        found = [one.cursor for cursor in cursors if (one := _batching(plan, cursor))]
        batching = _batching(plan, cursors[0])
        if not (batching and isinstance(batches := batching.node, RankBatches)):
            return cursors[0], 0
        own = batching.cursor
        rows, saved = batches.rows, self._places[0].get("positions")
        if saved and saved != _positions(rows.input):
            raise ValueError(
                f"this state is from other data: a pass over its sources counted {saved}, and now "
                f"counts {_positions(rows.input)}, so a function gives other rows than it did"
            )
        known = {n: (one["step"], from_json(one["cursor"])) for n, one in self._streams.items()}
        for cursor in found:  # Version 1 has them inside the cursor.
            known |= batches.take_streams(cursor)
        batches.put_streams(own, known)
        replays = rows.streams > 1 and not rows.seeks_by_arithmetic and own.point
        return cursors[0], len(set(rows.own_streams) - set(known)) if replays else 0

    def given(self) -> History:
        """All that the epoch has given."""
        place = self._places[0]
        if self.history and self.step == self.history.step:
            return self.history  # No batch has been taken since the last change.
        if not self.allows_change:
            reason = place.get("refusal", "an earlier release began it")
            raise ValueError(f"this epoch's settings cannot change, as {reason}")
        if "rows" in place:
            cursors = {
                str(n): one["cursor"]
                for n, one in self._streams.items()
                if one["step"] == place["steps"]
            }
            return History(self.epoch, self.step, place["path"], {}, {}, place["rows"], cursors)
        streams, accounts = self._all_streams(), {}
        due: dict[str, dict[int, list[RowSet]]] = {}
        for stream in streams:
            for name, number, text in [*stream.get("due", ()), *due_in(stream.get("cursor"))]:
                due.setdefault(name, {}).setdefault(number, []).append(RowSet.from_text(text))
        for name, account in place["accounts"].items():
            accounts[name] = [
                {
                    **account,
                    "files": next(filter(None, self._listings(name)), None),
                    "path": place["path"],
                    "streams": [stream["sources"][name] for stream in streams],
                    "by_count": "by_count" in place,
                    "due": {str(n): RowSet.of(*s).to_text() for n, s in due.get(name, {}).items()},
                }
            ]
        mixed = summed(stream.get("mixed", {}) for stream in streams)
        history = History(self.epoch, self.step, place["path"], accounts, mixed, None, {})
        return self.history.then(history) if self.history else history

    def _listings(self, name: str) -> Iterator[str | None]:
        return (place["accounts"][name]["files"] for place in self._places)

    def _all_streams(self) -> list[Json]:
        """Each stream's progress in the sources, and the rows that are due in it."""
        place, count = self._places[0], self.settings["streams"]
        if "by_count" in place:
            return [{"sources": place["by_count"]}] * count
        if spent := next((place["spent"] for place in self._places if "spent" in place), None):
            return [spent] * count
        if "only_stream" in place:
            streams = [{**place["only_stream"], "cursor": place["cursor"]}]
        else:
            streams = [self._streams.get(stream, {}) for stream in range(count)]
        if all("sources" in stream for stream in streams):
            return streams
        if count == 1 or all(streams):
            raise ValueError(f"the settings cannot change, as {_UNKNOWN_PLACE}")
        raise ValueError(
            "to change settings, every stream's place must be known; load "
            "loader.all_ranks.state_dict(), or a list of all ranks' states, saved after a batch"
        )


def _common_part(state: Any) -> Any:
    if not isinstance(state, Mapping):
        return state
    return {key: value for key, value in state.items() if key not in _OWN_KEYS}
