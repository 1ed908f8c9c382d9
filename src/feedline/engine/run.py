"""A run: one pass over a plan, with the threads and files that it holds."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np

from feedline import _native
from feedline.config import MIB, Options, current_options
from feedline.data.block import Block
from feedline.data.columns import Numbers
from feedline.data.cursor import START, Cursor
from feedline.data.origins import Lineage, Origins, first_origins
from feedline.data.structure import Nest
from feedline.engine.budget import Budget
from feedline.engine.executor import Closed, Executor, OrderedMap, stop
from feedline.engine.locks import LockedGenerator
from feedline.engine.skipped import Skipped
from feedline.plan.node import EpochCounter, Node
from feedline.plan.rewrite import optimize
from feedline.plan.seeds import derive, keys_at
from feedline.state.upgrade import NUMBERED_SEEDS, without_numbered_seeds

Item = TypeVar("Item")
Result = TypeVar("Result")
Observer = Callable[[Node, Iterator[Block]], Iterator[Block]]
# It is called with a step such as `flat_map`, and the plan of a dataset that its function made.
InnerPlanHook = Callable[[Node, Node], None]
Blocks = Generator[Block, None, None]

# Each step nests a few Python frames, so a longer chain goes on in a thread with a new stack.
_STEPS_ON_A_THREAD = 40
_FEW_COLUMNS = 256

_inherited: list[Resources] = []  # runs that a forked child must neither use nor clean up


class Resources:
    """What all parts of a run share."""

    def __init__(self, options: Options, quiet: bool) -> None:
        self.origins = Origins()
        self.skipped = Skipped(quiet=quiet)
        self.budget = Budget(options.memory_limit // 2)
        self.closed = False
        self._process = os.getpid()
        self._held: set[weakref.ref[Any]] = set()
        self._singles: dict[Hashable, Any] = {}
        self.executor = self.hold(Executor(options.threads, "feedline", options))

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which has none of the run's threads."""
        return os.getpid() != self._process

    def hold(self, closable: Item) -> Item:
        """Closes an object with the run, even if a traceback keeps it alive."""
        self._held.add(weakref.ref(closable, self._held.discard))
        if self.closed:
            closable.close()  # type: ignore[attr-defined]
            raise Closed
        return closable

    def single(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """The run's one object of a kind, such as a pool of processes, which closes with it."""
        if (known := self._singles.get(key)) is None:
            known = self._singles.setdefault(key, self.hold(make()))
        return known  # type: ignore[no-any-return]

    def close(self, wait: bool = True) -> None:
        """A finaliser may run on any thread and at any moment, so it must not `wait`."""
        if self.closed:
            return
        self.closed = True
        if self.is_inherited:
            _inherited.append(self)
            self._singles["held"] = [ref() for ref in list(self._held)]
            return
        held = [ref() for ref in list(self._held)]
        stop([item for item in held if isinstance(item, Executor)], wait)
        for closable in held:
            if closable is not None:
                closable.close()
        self._singles.clear()
        self.skipped.report()


@dataclass(frozen=True)
class Run:
    """The context in which a node reads. Nested passes get variants of it."""

    options: Options
    shared: Resources
    epochs: Mapping[EpochCounter, int]
    epoch: int = 0  # for the nodes that `epochs` lacks
    keyed: bool = False  # whether blocks carry keys
    observer: Observer | None = None
    path: tuple[int, ...] = ()  # the passes of `repeat` and inputs of `interleave` around this one
    salt: int = 0  # makes the keys of those passes differ
    numbered_seeds: bool = False  # see `upgrade.with_numbered_seeds`
    parent: int | None = None  # the origin of the element that this dataset was made from
    stream: int = 0  # A loader runs a plan once for each of its `streams`, on a share of the rows.
    streams: int = 1
    inline: bool = False  # whether `map` works on the calling thread, whose cache is warm
    local_streams: range = range(1)  # those that this process reads
    lineage: Lineage | None = None  # if set, nodes that merge rows note which ones they merged
    inner_plan_hooks: tuple[InnerPlanHook, ...] = ()  # called in order

    @classmethod
    def start(
        cls,
        plan: Node,
        epochs: Mapping[EpochCounter, int] | None = None,
        *,
        options: Options | None = None,
        quiet: bool = False,
        **given: Any,
    ) -> Self:
        """A `quiet` run warns of no skipped row. It is for a pass that the user did not ask for."""
        options = options or current_options()
        # glibc returns freed memory to the system, to be faulted in again for the next block,
        # until it has seen one larger allocation come and go. This one is never touched.
        np.empty(min(options.memory_limit // 32, 30 * MIB), np.uint8)
        keyed = plan.has("needs_keys") or "lineage" in given
        return cls(options, Resources(options, quiet), epochs or {}, keyed=keyed, **given)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shared.close(wait=kind is not KeyboardInterrupt)

    @property
    def origins(self) -> Origins:
        return self.shared.origins

    # Reading

    def execute(self, plan: Node, cursor: Cursor = START) -> Blocks:
        """The output of a whole plan, which is optimised first."""
        if NUMBERED_SEEDS in cursor.point:
            run = replace(self, numbered_seeds=True)
            blocks = run.execute(plan, without_numbered_seeds(cursor))
            return self.settle(block.at(0, **{NUMBERED_SEEDS: block.cursor}) for block in blocks)
        plan = optimize(plan)
        columns = max(node.columns for node in plan.walk())
        if columns <= _FEW_COLUMNS:
            return self.open(plan, cursor)
        return replace(self, options=replace(self.options, columns=columns)).open(plan, cursor)

    def open(self, node: Node, cursor: Cursor = START) -> Blocks:
        """A node's output from `cursor` on, with no empty blocks and errors in their place."""
        if node.depth % _STEPS_ON_A_THREAD:
            return self._open(node, cursor)
        return self.settle(self.prefetch(lambda: self._open(node, cursor), ahead=1))

    def _open(self, node: Node, cursor: Cursor) -> Blocks:
        blocks = node.open(self, cursor)
        return self.settle(self.observer(node, blocks) if self.observer else blocks)

    def settle(self, blocks: Iterator[Block]) -> Blocks:
        """The blocks that have rows. A block's error is raised after its rows."""
        for block in self.owning(blocks):
            error, block.error = block.error, None
            if len(block):
                yield block
            if error:
                raise error

    def deliverable(self, blocks: Iterable[Block]) -> Blocks:
        """The blocks, up to an error at the first value that users cannot be given."""
        return self.settle(map(self.origins.deliverable, blocks))

    def owning(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """`guard` for a node's own blocks. If they come from a generator, the run closes it."""
        if isinstance(blocks, Generator):
            blocks = self.shared.hold(LockedGenerator(blocks))
        return self.guard(blocks)

    def guard(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, until the run closes. A closed input must never pass for one that ended."""
        for item in items:
            yield item
            if self.shared.closed:
                break
        if self.shared.closed:
            raise Closed

    # Threads

    def map(
        self,
        fn: Callable[[Item], Result],
        items: Iterable[Item],
        ahead: int | None = None,
        *,
        executor: Executor | None = None,
        size_of: Callable[[Result], int] = attrgetter("nbytes"),
        **how: Any,
    ) -> OrderedMap[Item, Result]:
        """An `OrderedMap` on the run's threads and within its budget."""
        if self.inline and not executor:
            ahead, how = 1, {"trivial": lambda _: True}
        return OrderedMap(
            executor or self.shared.executor,
            fn,
            self.guard(items),
            ahead or 1 + -(-self.options.threads // self.options.sharers),
            budget=self.shared.budget,
            size_of=size_of,
            guess=self.options.block_bytes,
            **how,
        )

    def own_threads(self, count: int, name: str) -> Executor:
        """Threads apart from the run's, for users' functions, which may block or read datasets."""
        return self.shared.hold(Executor(count, f"feedline-{name}", self.options))

    def prefetch(self, open_blocks: Callable[[], Iterator[Block]], ahead: int) -> Blocks:
        """Blocks that a thread of their own opens and reads."""

        def blocks() -> Iterator[Block]:
            yield from open_blocks()

        with self.own_threads(1, "prefetch") as thread:
            yield from self.map(lambda b: b, blocks(), ahead, executor=thread, background=True)

    # Variants

    def beside(self, inputs: int) -> Run:
        """The run of one of so many inputs that are open at once, and so share the memory."""
        if inputs <= 1:
            return self
        return replace(self, options=replace(self.options, sharers=self.options.sharers * inputs))

    def in_pass(self, number: int) -> Run:
        return replace(self, path=(*self.path, number), salt=derive("pass", self.salt, number))

    def for_input(self, number: int) -> Run:
        """Gives an input keys of its own, since two inputs may have the same origins."""
        return replace(self, salt=derive("input", self.salt, number))

    def for_inner_plan(
        self, plan: Node, made_from: Block, counter: EpochCounter, number: int, salt: int
    ) -> Run:
        """The run of a numbered dataset that a user's function made from some rows."""
        return replace(
            self,
            epochs={},
            epoch=self.epoch_of(counter),
            keyed=self.keyed or plan.has("needs_keys"),
            observer=None,
            path=(*self.path, number),
            salt=salt,
            parent=int(first_origins(made_from)[0]),
        )

    # Seeds and origins

    def epoch_of(self, counter: EpochCounter) -> int:
        return self.epochs.get(counter, self.epoch)

    def seed(self, purpose: str, seed: int, counter: EpochCounter) -> int:
        stream = (f"stream {self.stream}",) if self.stream else ()
        return derive(purpose, seed, self.epoch_of(counter), *self.path, *stream)

    def row_keys(self, identity: str, first: int, count: int) -> Any:
        return _native.random_keys(derive("row", identity, self.salt), first, count)

    def file_block(self, data: Nest, name: str, identity: str, first: int, count: int) -> Block:
        """Rows of a source, with their origins."""
        start = self.origins.base(name, identity) + first
        block = Block(data, Numbers(np.arange(start, start + count, dtype=np.int64)))
        if self.keyed:
            block.keys = self.row_keys(identity, first, count)
        return block

    def memory_block(self, data: Nest, name: str, first: int, count: int) -> Block:
        """Rows that come from no file. Inside `flat_map` they keep the outer element's origin."""
        block = self.file_block(data, f"<{name}>", name, first, count)
        if self.parent is not None:
            block.origins = Numbers(np.full(count, self.parent, np.int64))
        return block

    def memory_rows(self, data: Nest, name: str, rows: Any) -> Block:
        """Like `memory_block`, for rows with any numbers."""
        block = Block(data, Numbers(rows + self.origins.base(f"<{name}>", name)))
        if self.parent is not None:
            block.origins = Numbers(np.full_like(rows, self.parent))
        if self.keyed:
            block.keys = keys_at(derive("row", name, self.salt), rows)
        return block

    def rows_per_block(self, like: Block) -> int:
        return self.options.rows_per_block(like.nbytes / max(len(like), 1))
