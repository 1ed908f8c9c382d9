"""The passes and the names by which a state knows the sources of a stream's plan."""

from dataclasses import dataclass

from feedline.data.cursor import Cursor
from feedline.engine.run import Run
from feedline.ops.blend import Blend
from feedline.ops.combine import Concatenate
from feedline.ops.positions import passes_before
from feedline.ops.sample import SampleFromDatasets
from feedline.plan.node import Nary, Node


@dataclass(frozen=True, eq=False)
class Passes(Concatenate):
    """A `repeat` whose passes each have a count, and so a plan, of their own."""

    first: int = 0  # the number of the first pass
    goes_on: bool = False  # whether the last input is a `repeat` of all later passes

    def input_runs(self, run: Run) -> list[Run]:
        runs = [run.in_pass(self.first + number) for number in range(len(self.datasets))]
        if self.goes_on:
            runs[-1] = run  # The `repeat` numbers its own passes.
        return runs

    def passes_at(self, cursor: Cursor) -> int:
        """The passes that are complete."""
        for place, own in enumerate(self.input_cursors(cursor)):
            if own and self.goes_on and place == len(self.datasets) - 1:
                return passes_before(self.datasets[place], own)
            if own:
                return self.first + place
        return self.first + len(self.datasets)


def input_name(node: Node, name: str, place: int) -> str:
    """A source is named by the names or numbers of the mixtures' inputs that lead to it."""
    if not isinstance(node, Nary) or isinstance(node, Passes):
        return name
    names = node.names if isinstance(node, Blend | SampleFromDatasets) else None
    return f"{name}/{names[place] if names else place}".removeprefix("/")


def named_nodes(plan: Node) -> list[tuple[str, Node]]:
    """The nodes in the order of `walk`, each with the name of the source that it belongs to."""
    found, pending = [], [("", plan)]
    while pending:
        name, node = pending.pop()
        found.append((name, node))
        pending += [(input_name(node, name, n), own) for n, own in enumerate(node.inputs)]
    return found[::-1]


def source_called(name: str) -> str:
    return f"source {name!r}" if name else "the source"
