"""A Python generator as a source."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from feedline.data.block import Block
from feedline.data.collector import collect
from feedline.data.cursor import Json, Point
from feedline.data.narrowing import Narrowing
from feedline.data.values import OneType
from feedline.engine.pace import Pace
from feedline.engine.run import Run
from feedline.plan.digest import digest
from feedline.plan.node import Node, argument, setting

_ANEW = (
    "it is called for each pass, so open its file, cursor or iterator inside the function, or "
    "keep the rows with .cache()"
)


@dataclass(frozen=True, eq=False)
class FromGenerator(Node):
    """The restart point is a "row". Reaching it runs the generator from its start."""

    kind = "from_generator"
    single_use = calls_user_code = True

    fn: Callable[..., Iterable[Any]] = setting("fn", code=True)
    args: tuple[Any, ...] = argument()

    def data_summary(self) -> dict[str, Json]:
        plain = [arg if isinstance(arg, str | bytes | int | float) else None for arg in self.args]
        return {"args": digest(ascii(plain).encode())} if plain else {}

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        position, pace, types = point.get("row", 0), Pace(run.options), OneType()
        source, narrowing = iter(self.fn(*self.args)), Narrowing()
        try:
            if position and not any(True for _ in islice(source, position - 1, position)):
                raise ValueError(f"the generator ended before its saved row, {position}; {_ANEW}")
            while True:
                began = time.perf_counter()
                data, count, failure = collect(
                    islice(source, pace.rows), pace.most_bytes, narrowing
                )
                if count:
                    self.memo["gave rows"] = True
                    block = run.memory_block(types.check(data), self.kind, position, count)
                    pace.record(count, block.nbytes, time.perf_counter() - began)
                    yield block.at(row=position)
                position += count
                if failure:
                    failure.add_note(f"while the generator gave row {position}")
                    raise failure
                if not position and self.memo.get("gave rows"):
                    raise ValueError(f"the generator is empty, and gave rows before; {_ANEW}")
                if not count:
                    return
        finally:
            if hasattr(source, "close"):
                source.close()
