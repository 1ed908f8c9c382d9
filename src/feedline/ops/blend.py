"""Blends: mixtures with no random draws, which keep to their weights over any short stretch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index
from feedline.data.cursor import Cursor, Json, Point
from feedline.data.lists import as_lists
from feedline.engine.merger import Merger
from feedline.engine.run import Run
from feedline.ops.positions import passes_before
from feedline.ops.sample import open_inputs
from feedline.plan.digest import digest
from feedline.plan.node import INFINITE, UNKNOWN, Nary, Node, argument, setting, total
from feedline.plan.rewrite import peel

# A schedule can change only beyond what has been read, so a block is kept small: to this share of
# what came before it, and to this many tokens or elements.
_BLOCK_SHARE, _LARGEST_BLOCK = 1 / 32, 1 << 16


class Phase(NamedTuple):
    start: int  # in the whole mixture's tokens or elements
    weights: tuple[float, ...]  # They sum to 1.


@dataclass(frozen=True, eq=False)
class Blend(Nary):
    """Each element comes from the input that is furthest behind its share.

    An element's size is the length of its field `by`, or else 1. Within a phase, an element is due
    at the size that its input has given up to its middle, divided by that input's weight.

    The restart point has the "phase"'s number; each input's "sizes" and "counts" of elements so
    far; the sizes at the phase's start, as "base"; the "inputs"' cursors, None if spent; and how
    far the pass has "read". That last field, and not the settings, guards the schedule.
    """

    kind = "blend"
    keeps_elements = True

    by: str | None = setting("by")
    stop_on_empty: bool = setting("stop_on_empty_dataset")
    schedule: tuple[Phase, ...] = argument()
    names: tuple[str, ...] | None = setting("names", None)

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.stop_on_empty or not all(self.schedule[-1].weights)

    @property
    def divisible(self) -> bool:  # type: ignore[override]
        return not self.stop_on_empty or self.endless

    def never_ends(self, endless: Sequence[bool]) -> bool:
        last = [flag for flag, weight in zip(endless, self.schedule[-1].weights) if weight]
        return (all if self.stop_on_empty else any)(last)

    def output_count(self, counts: Sequence[int]) -> int:
        if not self.count_follows_data:
            return total(counts)
        return INFINITE if self.endless and not self.stop_on_empty else UNKNOWN

    def totals_at(self, cursor: Cursor) -> dict[str, list[int]]:
        """The size and the count of what each input has given, by its name or number."""
        totals = (cursor.point.get(name, [0] * len(self.datasets)) for name in ("sizes", "counts"))
        names = self.names or map(str, range(len(self.datasets)))
        return {name: [size, count] for name, size, count in zip(names, *totals)}

    def after(self, position: int) -> "Blend":
        """The rest of this blend, from a position in its schedule on."""
        begun = [phase for phase in self.schedule if phase.start <= position]
        phases = begun[-1], *self.schedule[len(begun) :]
        return replace(
            self, schedule=tuple(Phase(max(p.start - position, 0), p.weights) for p in phases)
        )

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        inputs, phase = len(self.datasets), point.get("phase", 0)
        sizes, counts, base = (
            np.array(point.get(name, [0] * inputs)) for name in ("sizes", "counts", "base")
        )
        read = _Read(self.schedule, run, point.get("read"))
        at_hand = [np.zeros(0, np.int64)] * inputs  # the sizes in each input's current block

        def measure(number: int, block: Block) -> None:
            at_hand[number] = self._sizes(block)

        merger = Merger(run, open_inputs(run, self, point, measure))
        ends = [*(-(-later.start // run.streams) for later in self.schedule[1:]), np.inf]
        while phase < len(self.schedule):
            position, weights = int(sizes.sum()), self.schedule[phase].weights
            live = [n for n in range(inputs) if weights[n] and merger.feeds[n]]
            if position >= ends[phase] or not live:
                phase, base = phase + 1, sizes.copy()
                continue
            spent = next((n for n in live if not (merger.ready[n] or merger.refill(n))), None)
            if spent is not None:
                merger.finish(spent)
                if self.stop_on_empty:
                    return
                continue

            here = {"phase": phase, "sizes": sizes.tolist(), "counts": counts.tolist()}
            cursors = [feed.cursor if feed else None for feed in merger.feeds]
            room = int(min(position * _BLOCK_SHARE + 1, _LARGEST_BLOCK, ends[phase] - position))
            waiting = {n: at_hand[n][-merger.ready[n] :][:room] for n in live}
            picks, picked = _due(waiting, sizes - base, weights, room)
            picks, picked = picks[: run.options.block_rows], picked[: run.options.block_rows]
            merger.pick(picks)
            point = {**here, "base": base.tolist(), "inputs": cursors, "read": read}
            block = merger.flush(point, partial(_totals_after, here, picked))
            np.add.at(sizes, picks, picked)
            counts += np.bincount(picks, minlength=inputs)
            passes = list(map(passes_before, self.datasets, cursors))
            read.advance(phase, position + int(picked[:-1].sum()), sizes, counts, passes)
            yield block

    def _sizes(self, block: Block) -> Index:
        if self.by is None:
            return np.ones(len(block), np.int64)
        fields = block.data if isinstance(block.data, dict) else {}
        if not (isinstance(column := fields.get(self.by), Column) and column.rank):
            raise TypeError(
                f"by={self.by!r} must name a field of sequences, and the fields are "
                f"{list(fields)}; tokenize each dataset before mixing"
            )
        return as_lists(column).lengths


def _totals_after(before: Point, sizes: Index, picks: Index, inputs: list[Any]) -> Point:
    totals = {name: np.array(before[name]) for name in ("sizes", "counts")}
    np.add.at(totals["sizes"], picks, sizes[: len(picks)])
    np.add.at(totals["counts"], picks, 1)
    return {name: total.tolist() for name, total in totals.items()} | {"inputs": inputs}


def _due(
    waiting: Mapping[int, Index], given: Index, weights: Sequence[float], room: int
) -> tuple[Index, Index]:
    """The inputs and sizes of the next elements, up to the first that fills `room`.

    It also stops where an input has no more waiting, since its next element might be due first.
    """
    times: list[Array] = [
        (given[n] + sizes.cumsum() - sizes / 2) / weights[n] for n, sizes in waiting.items()
    ]
    numbers = np.repeat(list(waiting), list(map(len, times)))
    order = np.concatenate(times).argsort(kind="stable")
    is_last = np.diff(numbers, append=-1) != 0
    order = order[: is_last[order].argmax() + 1]
    picked = np.concatenate(list(waiting.values()))[order]
    count = picked.cumsum().searchsorted(room) + 1
    return numbers[order[:count]], picked[:count]


class _Read:
    """How far a pass has been read. All of its cursors share one, which is saved as it then is.

    A later step, such as a shuffle or a best-fit pack, restarts at an early cursor and must be
    given all that it had read again. So the schedule must stay the same up to here.
    """

    def __init__(self, schedule: Sequence[Phase], run: Run, saved: Any) -> None:
        self._schedule, self._streams = schedule, run.streams
        start = {"stream": run.stream, "until": 0}
        self._fields: Json = saved.to_json() if isinstance(saved, _Read) else saved or start
        if saved and (reason := _misfit(schedule, self._fields)):
            raise ValueError(reason)

    def advance(
        self, phase: int, last: int, sizes: Index, counts: Index, passes: list[int]
    ) -> None:
        """`last` is the position at which the latest element starts."""
        until = max(last * self._streams, self._schedule[phase].start) + 1
        if counts.sum() > sum(self._fields.get("counts", ())):  # A resumed pass first catches up.
            if "passes" in self._fields:  # A spent input has no cursor.
                passes = list(map(max, passes, self._fields["passes"]))
            new = {"sizes": sizes.tolist(), "counts": counts.tolist(), "passes": passes}
            self._fields = {**self._fields, "until": until, **new}

    def to_json(self) -> Json:
        return {**self._fields, "schedule": _digest_until(self._schedule, self._fields["until"])}


def _digest_until(schedule: Sequence[Phase], until: int) -> str:
    return digest(ascii([tuple(phase) for phase in schedule if phase.start < until]).encode())


def _misfit(schedule: Sequence[Phase], read: Json) -> str | None:
    if read["schedule"] == _digest_until(schedule, read["until"]):
        return None
    return (
        "this state was saved under other weights; the run had been read up to position "
        f"{read['until']:,}, so keep the schedule as it was before that, and add entries only "
        "after it"
    )


def other_weights(node: Node, cursor: Cursor | None) -> str | None:
    """If a saved cursor of a plan was made under other weights of a blend, the error's text."""
    if cursor is None:
        return None
    read = cursor.point.get("read")
    if isinstance(node, Blend) and read and (reason := _misfit(node.schedule, read)):
        return reason
    return next(filter(None, map(other_weights, node.inputs, node.input_cursors(cursor))), None)


def progress(plan: Node, states: Json) -> Any:
    """What each input of the plan's last blend has given, summed over the streams in `states`."""
    blend = next((node for node in reversed(list(plan.walk())) if isinstance(node, Blend)), None)
    if blend is None:
        raise ValueError(
            "only a mixture with by= or a schedule keeps counts; to count a mixture of elements, "
            "give sample_from_datasets its weights as {0: weights}"
        )
    parts = list(_parts_of(states))
    reads = (part["read"] for part in parts if {"read", "base", "skip"} <= part.keys())
    found = sorted(reads, key=lambda read: sum(read["counts"]))
    streams = {read["stream"]: read for read in found}.values()  # Ranks may share a stream.
    # What a loader gave before its settings changed. The outermost blend comes first there.
    place: Json = next((part for part in parts if part.get("history")), {})
    earlier: Json = next(iter(place["history"]["mixed"].values()), {}) if place else {}
    report = {}
    for number, source in enumerate(blend.datasets):
        size, count, passes = (
            sum(read[name][number] for read in streams) for name in ("sizes", "counts", "passes")
        )
        name = blend.names[number] if blend.names else str(number)
        # The files may have changed, so the earlier elements do not tell how far the passes got.
        passes_given = place.get("passes_given", {}).get(name, 0)
        if (length := _epoch_length(source)) > 0:
            epochs = passes_given + count / length
        else:
            epochs = max(passes / max(len(streams), 1), float(int(passes_given)))
        size, count = (new + old for new, old in zip((size, count), earlier.get(name, (0, 0))))
        tokens = {} if blend.by is None else {"tokens": size}
        report[name] = {"elements": count, **tokens, "epochs": epochs}
    return report if blend.names else list(report.values())


def _parts_of(value: Json) -> Iterator[Mapping[str, Json]]:
    """Each dict in a state, outermost first. A loader's state holds some as JSON text."""
    if isinstance(value, str) and value.startswith(("[{", '{"')):
        value = json.loads(value)
    if isinstance(value, Mapping):
        yield value
        if "read" not in value:
            yield from _parts_of([part for key, part in value.items() if key != "pipeline"])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _parts_of(part)


def _epoch_length(source: Node) -> int:
    """The elements that a dataset gives for one pass of its `repeat`, if that is known."""
    once, _ = peel(source, lambda step: step.has("repeats"))
    after, _ = peel(source, lambda step: step.one_to_one or step.shuffles or step.repeats)
    return UNKNOWN if after.has("repeats") else once.cardinality(look_up=True)
