"""The schema: the shape and type of each field of a dataset's elements."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.config import Options
from feedline.data.block import Block, join
from feedline.data.columns import Column, type_name
from feedline.data.feed import Feed
from feedline.data.lists import Lists, leaf_of
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.engine.run import Run
from feedline.errors import printable
from feedline.plan.node import Node
from feedline.plan.rewrite import peel, rewrite, without

_STEP_WIDTH, _MOST_FIELDS = 160, 16  # in a dataset's `repr`


@dataclass(frozen=True)
class ArraySpec:
    """One field of an element. An axis of `shape` is None where its length varies."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def __repr__(self) -> str:
        return f"{type_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


def preview(plan: Node) -> Node:
    """A plan with elements of the same shapes and types that is quicker to start."""
    return without(plan, lambda step: step.slow_to_start)


def sample(plan: Node, count: int = 64, options: Options | None = None) -> Block | None:
    """The first elements of epoch 0, and fewer where that would cost more than a few blocks."""
    blocks: list[Block] = []
    plan = preview(plan)
    with Run.start(plan, options=options, quiet=True) as run:
        feed = Feed(run.execute(plan))
        while len(blocks) < 4 and (left := count - sum(map(len, blocks))):
            if (blocks and not feed.ready()) or (block := feed.read(left)) is None:
                break
            blocks.append(block)
    return join(blocks) if blocks else None


def element_spec(plan: Node, trust_functions: bool = False) -> Nest:
    """The shapes and types of all elements. An axis has a length only if the plan fixes it.

    With `trust_functions`, a length that a user's function gives at first is taken to hold. That
    is for a consumer that checks each element.
    """
    if (block := sample(plan)) is None:
        raise ValueError("this dataset is empty, so its elements have no shape or type")
    spec = spec_of(block, _lengths_may_vary(plan, trust_functions))
    batch_axes = block.origins.rank
    if any(any(field.shape[batch_axes:]) for field in leaves(spec)) and _mixes_shapes(plan):
        return map_leaves(lambda field: _open_from(batch_axes, field), spec)
    return spec


def _lengths_may_vary(node: Node, trust_functions: bool) -> bool:
    """Whether equal lengths in the first elements may be chance."""
    if node.pads_to_longest:
        return True
    if node.pads or node.kind == "pack":
        return False
    if node.kind == "window" and not node.settings()["drop_remainder"]:
        return True
    if node.kind in ("decode_image", "decode_audio"):  # With a size, their columns are dense.
        return True
    if node.calls_user_code and not (node.keeps_elements or trust_functions):
        return True
    return any(_lengths_may_vary(source, trust_functions) for source in node.inputs)


def _mixes_shapes(node: Node) -> bool:
    """Whether the elements come from several datasets whose shapes differ."""
    if (node.pads and not node.pads_to_longest) or node.kind == "pack":
        return False
    if len(node.inputs) > 1 and node.kind != "zip":
        blocks = (sample(source, 1) for source in node.inputs if not source.has("single_use"))
        specs = [spec_of(block) for block in blocks if block]
        if any(spec != specs[0] for spec in specs):
            return True
    return any(map(_mixes_shapes, node.inputs))


def _open_from(axis: int, spec: ArraySpec) -> ArraySpec:
    return ArraySpec((*spec.shape[:axis], *[None] * len(spec.shape[axis:])), spec.dtype)


def known_schema(plan: Node) -> Nest | None:
    """The schema, unless a user's function hides it. It runs no user's code.

    Steps that keep elements as they are have their input's schema. Every other built-in step works
    out its own from the source's first rows, by the code that also makes its output.
    """
    plan = rewrite(
        plan, lambda node: node.inputs[0] if node.keeps_elements and len(node.inputs) == 1 else node
    )
    return None if plan.has("calls_user_code") or plan.has("single_use") else element_spec(plan)


def summarize(plan: Node) -> str:
    """The chain of steps and, where it is known, the schema."""
    base, steps = peel(plan)
    while base.inputs:
        source, earlier = peel(base.inputs[0])
        base, steps = source, [*earlier, base, *steps]
    text = f"<Dataset {'.'.join(map(_short_step, [base, *steps]))}"
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if (schema := known_schema(plan)) is not None:
            text += f" of {_short_schema(schema)}"
    return printable(text) + ">"


def _short_step(node: Node) -> str:
    """A step may list thousands of fields."""
    if len(text := repr(node)) <= _STEP_WIDTH or not node.inputs:
        return text
    return f"{text[: _STEP_WIDTH - 30]} ... {text[-25:]}"


def _short_schema(schema: Nest) -> str:
    """Of many fields it shows the first and the last few, since a label is often last."""
    if isinstance(schema, dict):
        parts = [f"{name!r}: {_short_schema(part)}" for name, part in schema.items()]
    elif type(schema) is tuple and len(schema) > 1:
        parts = list(map(_short_schema, schema))
    else:
        return repr(schema)
    if len(parts) > _MOST_FIELDS:
        parts[6:-2] = [f"... {len(parts) - 8:,} more"]
    return ("{%s}" if isinstance(schema, dict) else "(%s)") % ", ".join(parts)


def spec_of(block: Block, unsure: bool = False) -> Nest:
    """What a sample of elements shows. Batch axes vary unless the remainder is dropped.

    If `unsure`, equal lengths within the rows of the sample are only chance.
    """
    open_axes, origins = 0, block.origins
    while isinstance(origins, Lists):
        open_axes, origins = open_axes + 1, origins.child

    def spec(column: Column) -> ArraySpec:
        shape: list[int | None] = []
        while isinstance(column, Lists):
            within_rows = len(shape) >= block.origins.rank
            varies = column.ragged or len(shape) < open_axes or (unsure and within_rows)
            shape.append(None if varies else column.common_length())
            column = column.child
        return ArraySpec((*shape, *leaf_of(column).shape), column.dtype)

    return map_leaves(spec, block.data)
