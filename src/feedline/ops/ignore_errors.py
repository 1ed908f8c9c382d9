"""`ignore_errors`: leaving out the rows for which a function or a decoder raised.

A node that `can_fail` does not raise a row's error. It yields the good rows before it, if any, as
`block.failing(error)`, and if it is resumed it goes on with the row after. Normally `Run.settle`
raises the error and never resumes it. `IgnoreErrors` reads the node directly, and does.
"""

from collections.abc import Iterator

from feedline.data.block import Block
from feedline.data.cursor import START, Cursor, Point
from feedline.data.origins import first_origins
from feedline.engine.run import Run
from feedline.errors import DataError, printable, warn
from feedline.plan.node import Node, Unary
from feedline.plan.rewrite import chain, peel, rewrite

LEAVE_OUT = "replace it, or add .ignore_errors() to leave it out"
_PLACE = "_feedline_place"  # the attribute of a user's exception that holds its file and row
_BARRIERS = {
    "zip": "a row left out of one input would shift it against the others; zip first, then map",
    "cache": "the cache would keep the gaps for other readers; call ignore_errors() before cache()",
}


class IgnoreErrors(Unary):
    """The restart point is the "input" cursor. A block is always a run of consecutive inputs."""

    kind = "ignore_errors"
    drops_failures = per_element = count_follows_data = True
    keeps_elements = keeps_order = divisible = True

    def input_cursors(self, cursor: Cursor) -> list[Cursor]:
        return [cursor.point.get("input", START).advanced(cursor.skip)]

    def cursor_at(self, source: Cursor) -> Cursor:
        return Cursor({"input": source})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        blocks = self.input.open(run, point.get("input", START))
        for block in run.owning(run.observer(self.input, blocks) if run.observer else blocks):
            error, block.error = block.error, None
            yield block.passed_on()
            if error:
                run.shared.skipped.add([_record_of(error)])


def note_place(error: Exception, run: Run, block: Block, row: int) -> None:
    """Tells the user, and `IgnoreErrors`, at which row a function raised."""
    error.add_note(f"while processing {run.origins.describe(block, row)}")
    vars(error)[_PLACE] = run.origins.locate(int(first_origins(block)[row]))


def _record_of(error: BaseException) -> DataError:
    """A new error, because the traceback of the original keeps whole blocks alive."""
    if isinstance(error, DataError) and error.file:
        reason = error.reason.removesuffix(f"; {LEAVE_OUT}")
        return DataError(reason, error.file, error.line, error.record, error.offset)
    file, row = vars(error).get(_PLACE, (None, None))
    return DataError(printable(f"{type(error).__name__}: {error}"[:500]), file, record=row)


def ignore_errors(plan: Node) -> Node:
    """The plan with an `IgnoreErrors` straight after each step that can fail."""
    if not plan.has("can_fail"):
        warn(
            "ignore_errors() has no effect, since no function or decoder comes before it; for bad "
            "records pass on_error='skip' to the reader, and for steps inside flat_map or "
            "interleave call it there"
        )
    for node in plan.walk():
        if node.kind in _BARRIERS and _may_raise(node):
            raise ValueError(f"ignore_errors cannot follow {node.kind}: {_BARRIERS[node.kind]}")

    def rule(node: Node) -> Node:
        if node.drops_failures and node.inputs[0].drops_failures:
            return node.inputs[0]
        return IgnoreErrors(node) if node.can_fail else shuffle_first(node)

    return rewrite(plan, rule)


def _may_raise(plan: Node) -> bool:
    steps = (step for node in plan.walk() if not node.drops_failures for step in node.inputs)
    return any(step.can_fail for step in steps)


def shuffle_first(node: Node) -> Node:
    """Moves a shuffle before decoders whose errors are ignored, so that it holds encoded rows.

    The optimiser does that for other decoders. Here it changes the order, so it is in the plan.
    """
    if not (node.shuffles and len(node.inputs) == 1):
        return node

    def decodes(step: Node) -> bool:
        step = step.inputs[0] if step.drops_failures else step
        return step.deferred and step.one_to_one

    base, steps = peel(node.inputs[0], decodes)
    return chain(base, [node, *steps]) if any(step.drops_failures for step in steps) else node
