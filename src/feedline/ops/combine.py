"""Operators that take all elements of several inputs: one after another, or side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

from feedline.data.block import Block
from feedline.data.cursor import START, Cursor, Point
from feedline.data.feed import Feed
from feedline.data.structure import Nest, map_leaves
from feedline.data.values import OneType
from feedline.engine.run import Run
from feedline.errors import printable
from feedline.ops.shared_keys import check_same_keys, pairs_to_check, zipped_runs
from feedline.ops.shuffle import Shuffle
from feedline.ops.split import Split, files_of
from feedline.plan.node import INFINITE, UNKNOWN, EpochCounter, Nary, Node, total, tuning
from feedline.plan.rewrite import peel
from feedline.storage.stems import paired_stems


class Concatenate(Nary):
    """The restart point is a "dataset"'s number, and its cursor as "input"."""

    kind = "concatenate"
    keeps_elements = divisible = can_seek = True

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        if cursor.point:
            return cursor
        skip = cursor.skip
        for number, source in enumerate(self.datasets):
            if (length := source.cardinality(look_up=True)) == UNKNOWN:
                return Cursor({"dataset": number}, skip)
            if length == INFINITE or skip < length:
                return Cursor({"dataset": number, "input": START.advanced(skip)})
            skip -= length
        return Cursor({"dataset": len(self.datasets)})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        types, cursor = OneType(), point.get("input", START)
        runs = self.input_runs(run)
        for number in range(point.get("dataset", 0), len(self.datasets)):
            for block in runs[number].open(self.datasets[number], cursor):
                yield block.with_data(types.check(block.data)).passed_on(dataset=number)
            cursor = START

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor | None]:
        spent, inner = cursor.point.get("dataset", 0), cursor.point.get("input", START)
        return [*[None] * spent, inner, *[START] * len(self.datasets)][: len(self.datasets)]

    def input_runs(self, run: Run) -> list[Run]:
        """Rows have the keys that they would have if each `concatenate` call were a node."""
        runs = []
        for _ in self.datasets[1:]:
            runs.append(run.for_input(1))
            run = run.for_input(0)
        return [run, *reversed(runs)]

    def output_count(self, counts: Sequence[int]) -> int:
        return total(counts)


def concatenate(first: Node, second: Node) -> Node:
    """One node for a whole chain of calls, so that a row's cost does not grow with their number."""
    return Concatenate((*(first.inputs if isinstance(first, Concatenate) else [first]), second))


@dataclass(frozen=True, eq=False)
class Zip(Nary):
    """The restart point has the cursors of the "inputs"."""

    kind = "zip"
    stops_early = can_seek = True

    layout: Nest  # the structure of an element, with the inputs' numbers as leaves
    aligned: bool = tuning(True)

    @property
    def paired_counters(self) -> list[list[EpochCounter]]:
        """Steps that draw alike in several inputs keep rows paired only if their epochs agree."""
        alike: dict[tuple[str, int | None], list[tuple[int, EpochCounter]]] = {}
        for number, source in enumerate(self.datasets):
            for node in source.walk():
                if counter := getattr(node, "counter", None):
                    draw = node.kind, getattr(node, "seed", None)
                    alike.setdefault(draw, []).append((number, counter))
        shared = (found for found in alike.values() if len(dict(found)) > 1)
        return [[counter for _, counter in found] for found in shared]

    def never_ends(self, endless: Sequence[bool]) -> bool:
        return all(endless)

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        cursors = cursor.point.get("inputs") or [START] * len(self.datasets)
        return Cursor({"inputs": [at.advanced(cursor.skip) for at in cursors]})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        cursors = point.get("inputs") or [START] * len(self.datasets)
        runs = zipped_runs(run.beside(len(self.datasets)), self.datasets)
        feeds = [
            Feed(runs[number].open(source, cursors[number]))
            for number, source in enumerate(self.datasets)
        ]
        cropped_alike = pairs_to_check(self.datasets) if self.aligned else []
        while True:
            count, parts = max(1, min(feed.ready() for feed in feeds)), []
            for feed in feeds:
                if (part := feed.read(count)) is None:
                    return
                parts.append(part)
            for one, other in cropped_alike:
                check_same_keys(parts[one], parts[other])
            if run.lineage:
                run.lineage.note_side_by_side(parts)
            data = map_leaves([part.data for part in parts].__getitem__, self.layout)
            yield parts[0].with_data(data).at(inputs=[part.cursor for part in parts])

    def output_count(self, counts: Sequence[int]) -> int:
        finite = [count for count in counts if count != INFINITE]
        return UNKNOWN if UNKNOWN in counts else min(finite, default=INFINITE)


def zipped(plans: Sequence[Node], layout: Nest, aligned: bool) -> Node:
    for one, other in combinations(plans if aligned else (), 2):
        if fault := _misalignment(one, other):
            raise ValueError(f"{fault}. To pair the elements as they come, pass aligned=False")
    return Zip(tuple(plans), layout, aligned)


def _misalignment(one: Node, other: Node) -> str | None:
    """Why two inputs would not give the pairs that were meant. Steps that both share do no harm."""
    ours, theirs = set(one.walk()), set(other.walk())
    ours, theirs = ours - theirs, theirs - ours
    # An endless input, such as a counter, has no row that belongs to one of the other's.
    if one.endless == other.endless and any(map(_drops_bad_rows, ours | theirs)):
        return (
            "a bad row that one input of zip leaves out would shift all later pairs; read without "
            "on_error='skip', and zip before the steps that need ignore_errors()"
        )
    random = ([n for n in side if isinstance(n, Shuffle | Split)] for side in (ours, theirs))
    for a, b in product(*random):
        if a.settings() != b.settings():
            continue
        if isinstance(a, Shuffle) and not a.seed and a.input is b.input:
            return (
                "two shuffles of one dataset with the same seed have the same order, so zip would "
                "pair each row with itself; give one of them seed=1"
            )
        if isinstance(a, Split) and a.goes_by_origin and _identities(a) != _identities(b):
            return "split keeps other rows of each input of zip; zip first, then split"
    return _unpaired_file(one, other)


def _unpaired_file(one: Node, other: Node) -> str | None:
    """Finds the gap in two listings whose files are meant to pair up by name."""
    ours, theirs = _listed(one), _listed(other)
    if not (ours and theirs) or ours.shuffles != theirs.shuffles:
        return None
    if not set(ours.paths).isdisjoint(theirs.paths):  # such as each frame and the next
        return None
    if (stems := paired_stems(ours.keys, theirs.keys)) is None or stems[0] == stems[1]:
        return None
    remedy = "list the paths of each pair in one row, and pass root= to the decoder"
    for files, own, partners in (ours, stems[0], set(stems[1])), (theirs, stems[1], set(stems[0])):
        if lone := [path for path, stem in zip(files.paths, own) if stem not in partners]:
            return (
                f"the files of two inputs of zip pair up by name, but {printable(lone[0])} has no "
                f"partner; add that or remove this file, or {remedy}"
            )
    for place, (stem, partner) in enumerate(zip(*stems)):
        if stem != partner:
            return (
                f"the files of two inputs of zip pair up by name, but sort differently, so "
                f"{printable(ours.paths[place])} would meet {printable(theirs.paths[place])}; "
                f"{remedy}"
            )
    return None


class _Listed(NamedTuple):
    paths: list[str]
    keys: list[str]
    shuffles: list[Any]  # the settings of those that follow the listing


def _listed(plan: Node) -> _Listed | None:
    """A plan's files, if it gives a row for each."""
    source, steps = peel(plan, lambda s: s.one_to_one or s.shuffles or bool(s.batch_size))
    shuffles = [step.settings() for step in steps if step.shuffles]
    listed: Any = source
    if source.kind == "read_files":
        return _Listed(list(listed.listing.paths()), listed.listing.keys, shuffles)
    if source.kind == "list_files":
        return _Listed([f.path for f in listed.files], [f.key for f in listed.files], shuffles)
    return None


def _drops_bad_rows(node: Node) -> bool:
    return node.drops_failures or getattr(node, "on_error", None) == "skip"


def _identities(plan: Node) -> list[Any]:
    """What the lots of a plan's rows are drawn from."""
    sources = ((node, files_of(node)) for node in plan.walk() if not node.inputs)
    return [(files[0].key, files[-1].key) if files else node.kind for node, files in sources]
