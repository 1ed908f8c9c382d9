"""Operators that make a dataset of each element and merge the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedline.data.block import Block
from feedline.data.cursor import START, Cursor, Json, Point
from feedline.data.feed import Feed
from feedline.data.values import OneType
from feedline.engine.interleaver import Interleaver
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.plan.digest import digest
from feedline.plan.node import EpochCounter, Node, Unary, epoch_counter, plan_in, setting
from feedline.plan.seeds import derive
from feedline.sources.files import FileSource
from feedline.state.upgrade import inner_cursor

_MOST_NEXT_FILES = 16


@dataclass(frozen=True, eq=False)
class Interleave(Unary):
    """The restart point is an `Interleaver`'s, with the datasets "opened" and the "input" cursor.

    A dataset's token has its element's "number" and "input" cursor, and a digest of its "files".
    The point also has those digests for the first datasets that its block opened, as "next_files".
    """

    kind = "interleave"
    count_follows_data = names_follow_data = calls_user_code = shares_origins = divisible = True

    fn: Callable[..., Any] = setting("fn", code=True)
    cycle_length: int = setting("cycle_length", 1)
    block_length: int = setting("block_length", 1)
    counter: EpochCounter = epoch_counter()  # for the random nodes inside `fn`

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        inputs = _Datasets(run, self, point)
        return Interleaver(run, inputs, self.cycle_length, self.block_length, point).blocks()


class FlatMap(Interleave):
    kind = "flat_map"

    def settings(self) -> dict[str, Json]:
        return {"fn": super().settings()["fn"]}


class _FilesDigest:
    """Stands in a cursor for the digest of a plan's files, which is taken only if it is saved."""

    def __init__(self, plan: Node) -> None:
        self._sources = [n for n in plan.walk() if isinstance(n, FileSource) or n.local_paths()]
        self._digest: str | None = None

    def to_json(self) -> str | None:
        if self._sources and not self._digest:
            self._digest = digest(ascii([s.data_summary() for s in self._sources]).encode())
        return self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self.to_json(),)


def _same(value: Any) -> Any:
    return value


class _Datasets:
    """Gives `Interleaver` the datasets of an input's elements."""

    def __init__(self, run: Run, node: Interleave, point: Point) -> None:
        self._run, self._node, self._opened = run, node, point.get("opened", 0)
        self._saved_files = dict(enumerate(point.get("next_files", ()), self._opened))
        self._next_files: list[_FilesDigest] = []
        self._inner = run.beside(node.cycle_length)
        self._feed = self._elements(point.get("input", START))
        self._types = OneType()

    def _elements(self, cursor: Cursor) -> Feed:
        run = replace(self._run, keyed=True)  # Only an element's dataset tells if keys are needed.
        return Feed(run.deliverable(run.open(self._node.input, cursor)), cursor)

    @property
    def position(self) -> Point:
        self._next_files = []  # It is filled by the time that the block is handed on.
        return {"opened": self._opened, "input": self._feed.cursor, "next_files": self._next_files}

    def open_next(self) -> tuple[Point, Iterator[Block]] | None:
        if (element := self._feed.read(1)) is None:
            return None
        number, plan = self._opened, self._plan_of(element)
        self._opened += 1
        files = self._checked_files(plan, self._saved_files.get(number), element)
        if len(self._next_files) < _MOST_NEXT_FILES:
            self._next_files.append(files)
        token = {"number": number, "input": element.cursor, "files": files}
        return token, self._blocks(element, plan, number, START)

    def reopen(self, token: Point, cursor: Cursor) -> Iterator[Block]:
        if (element := self._elements(token["input"]).read(1)) is None:
            kind = self._node.kind
            raise ValueError(f"the input of {kind} is shorter than when the state was saved")
        plan = self._plan_of(element)
        self._checked_files(plan, token.get("files"), element)
        return self._blocks(element, plan, token["number"], inner_cursor(plan, cursor))

    def _checked_files(self, plan: Node, saved: Any, element: Block) -> _FilesDigest:
        files = _FilesDigest(plan)
        if isinstance(saved, str) and saved != files.to_json():
            raise ValueError(
                f"this state is from other data: the files that {self._node.kind} opens for "
                f"{self._run.origins.describe(element, 0)} have changed since it was saved"
            )
        return files

    def _note(self, error: Exception, element: Block) -> None:
        error.add_note(f"in the dataset made from {self._run.origins.describe(element, 0)}")

    def _plan_of(self, element: Block) -> Node:
        value, fn = next(element.rows()), self._node.fn
        try:
            dataset = fn(*value) if type(value) is tuple else fn(value)
            if (plan := plan_in(dataset)) is None:
                raise TypeError(
                    f"{self._node.kind} needs a function that returns a dataset, not "
                    f"{excerpt(dataset)}; wrap arrays in fl.from_tensor_slices(...)"
                )
        except Exception as error:
            self._note(error, element)
            raise
        for hook in self._run.inner_plan_hooks:
            hook(self._node, plan)
        return plan

    def _salt(self, element: Block, number: int) -> int:
        """The keys of a dataset's rows follow from its element's key, which no shuffle changes."""
        run = self._run
        if run.numbered_seeds:
            return derive("element", run.salt, number, *([run.stream] if run.stream else ()))
        assert element.keys is not None
        return derive("element", int(element.keys[0]))

    def _blocks(self, element: Block, plan: Node, number: int, cursor: Cursor) -> Iterator[Block]:
        salt = self._salt(element, number)
        inner = self._inner.for_inner_plan(plan, element, self._node.counter, number, salt)
        try:
            for block in inner.execute(plan, cursor):
                yield block.with_data(self._types.check(block.data))
        except Exception as error:
            self._note(error, element)
            raise
