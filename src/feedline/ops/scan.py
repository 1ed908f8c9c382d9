"""`scan`: a function that carries a value from each element to the next."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.cursor import START, Json, Point
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.ops.call import Call
from feedline.ops.dispatch import call_on
from feedline.plan.node import Unary, argument, setting

_MOST_BYTES = 4096  # of a carry that goes into a restart point


@dataclass(frozen=True, eq=False)
class Accumulate(Unary):
    """The restart point has the "input" cursor, and the leaves of the "carry" before it.

    While the carry cannot be stored, blocks count their `skip` from the last point that could.
    """

    kind = "scan"
    calls_user_code = names_follow_data = keeps_order = True

    initial: Nest = argument()
    fn: Callable[..., Any] = setting("fn", code=True)

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        carry = self._restored(point["carry"]) if point else deepcopy(self.initial)
        ahead = 0  # calls whose results have not been handed on

        def step(element: Any) -> Any:
            nonlocal carry, ahead
            result = self.fn(carry, element)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(
                    f"scan needs a function that returns (state, output), not {excerpt(result)}"
                )
            carry, ahead = result[0], ahead + 1
            return result[1]

        blocks = run.deliverable(run.open(self.input, point.get("input", START)))
        whole = (block.with_data((block.data,)) for block in blocks)  # Tuples stay one argument.
        stored, skip = None, 0
        for piece, outputs in call_on(run, Call(step), whole):
            if stored is not None:
                point, skip = {"input": piece.cursor, "carry": stored}, 0
            yield piece.with_data(outputs).at(skip, **point)
            ahead, skip = ahead - len(piece), skip + len(piece)
            stored = None if ahead else self._stored(carry)

    def _stored(self, carry: Nest) -> list[Json] | None:
        """None unless it is small, made of plain values, and nested like the initial one."""
        values = leaves(carry)
        if not all(map(_is_plain, values)) or sum(map(_size, values)) > _MOST_BYTES:
            return None
        layouts = (repr(map_leaves(lambda _: 0, nest)) for nest in (carry, self.initial))
        return list(map(_encoded, values)) if len(set(layouts)) == 1 else None

    def _restored(self, stored: list[Json]) -> Nest:
        values = map(_decoded, stored)
        return map_leaves(lambda _: next(values), self.initial)


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufcMm"
    return value is None or type(value) in (bool, int, float, str)


def _size(value: Any) -> int:
    if isinstance(value, int):
        return 32 + value.bit_length()
    return 32 + (len(value) if isinstance(value, str) else getattr(value, "nbytes", 0))


def _encoded(value: Any) -> Json:
    """Numbers go as text, because tools that store JSON round them or change their type."""
    if not isinstance(value, np.ndarray | np.generic):
        return json.dumps(value)
    shape = list(value.shape) if isinstance(value, np.ndarray) else None
    data = base64.b64encode(value.tobytes()).decode()
    return {"dtype": value.dtype.str, "shape": shape, "data": data}


def _decoded(stored: Json) -> Any:
    if isinstance(stored, str):
        return json.loads(stored)
    values = np.frombuffer(base64.b64decode(stored["data"]), stored["dtype"]).copy()
    return values[0] if stored["shape"] is None else values.reshape(stored["shape"])
