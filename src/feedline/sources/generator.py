"""A Python generator as a source."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
from feedline.plan.digest import digest, refers_to_iterator
from feedline.plan.node import Node, argument, setting

_ANEW = "it is called for each pass, so open its file, cursor or iterator inside the function"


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
        position, pace = point.get("row", 0), Pace(run.options)
        types, narrowing = OneType(), Narrowing()
        follows_unfinished = self.memo.get("unfinished", False)
        with self._opened() as source:
            if position and not any(True for _ in islice(source, position - 1, position)):
                raise ValueError(f"the generator ended before its saved row, {position}; {_ANEW}")
            while True:
                began = time.perf_counter()
                data, count, failure = collect(
                    islice(source, pace.rows), pace.most_bytes, narrowing
                )
                if count:
                    self.memo["gave rows"] = self.memo["unfinished"] = True
                    block = run.memory_block(types.check(data), self.kind, position, count)
                    pace.record(count, block.nbytes, time.perf_counter() - began)
                    yield block.at(row=position)
                position += count
                if failure:
                    failure.add_note(f"while the generator gave row {position}")
                    raise failure
                if not count:
                    break
        if not position and self.memo.get("gave rows"):
            raise ValueError(
                f"the generator is empty, and gave rows before; {_ANEW}, or keep the rows with "
                ".cache()"
            )
        if follows_unfinished and self._is_used_up():
            raise ValueError(
                "the generator went on where an earlier pass had stopped, such as that of head(), "
                f"so this pass lacks the rows before; {_ANEW}"
            )
        self.memo["unfinished"] = False

    def _is_used_up(self) -> bool:
        """Only one more call can tell. It may have effects, so it needs an iterator to suspect."""
        if not refers_to_iterator((self.fn, self.args)):
            return False
        with self._opened() as source:
            return not any(True for _ in source)

    @contextmanager
    def _opened(self) -> Iterator[Iterator[Any]]:
        source = iter(self.fn(*self.args))
        try:
            yield source
        finally:
            if hasattr(source, "close"):
                source.close()
