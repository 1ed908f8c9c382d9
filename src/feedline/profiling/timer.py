"""The observer that times each request for a block."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.data.block import Block
from feedline.data.lists import flatten
from feedline.plan.node import Node

MOST_SPANS = 200_000


@dataclass(eq=False)
class Stage:
    """One step of a profiled pipeline.

    Attributes:
        name: The method that made it, or "delivery" for handing elements to your loop.
        description: The name with its arguments.
        elements: How many it gave, read-ahead included.
        rows: The rows in those elements, which are more once they are batches.
        own_seconds: How long it held up the next stage while it was not waiting itself. Work that
            its threads finished in the background costs nothing here.
        waiting_seconds: How long it waited for its inputs.
    """

    name: str
    description: str
    elements: int = 0
    rows: int = 0
    own_seconds: float = 0
    waiting_seconds: float = 0

    def count(self, block: Block) -> None:
        self.elements += len(block)
        self.rows += len(flatten(block.origins)[1])


class Span(NamedTuple):
    stage: Stage
    thread: threading.Thread
    start: float
    seconds: float


class TimeUp(BaseException):
    """Unwinds the run from whichever stage notices, even under one that never gives a block."""


class _Nesting(threading.local):
    inner: float = 0  # seconds in the spans within this thread's current one


@dataclass
class Timer:
    stages: dict[Node, Stage]
    limit: float  # seconds
    spans: list[Span] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._began, self._nesting, self._lock = time.perf_counter(), _Nesting(), threading.Lock()

    def now(self) -> float:
        return time.perf_counter() - self._began

    def observe(self, op: Node, blocks: Iterator[Block]) -> Iterator[Block]:
        stage = self.stages[op]
        try:
            while True:
                if self.now() >= self.limit:
                    raise TimeUp
                with self.span(stage, idle=op.transparent):
                    if (block := next(blocks, None)) is None:
                        return
                    with self._lock:  # A dataset that is used twice may run on two threads.
                        stage.count(block)
                yield block
        finally:
            if isinstance(blocks, Generator):
                blocks.close()

    @contextmanager
    def span(self, stage: Stage, idle: bool = False) -> Iterator[None]:
        """Times a stage. It waits during spans nested on its thread, or if `idle`, throughout."""
        nesting, start = self._nesting, self.now()
        earlier, nesting.inner = nesting.inner, 0
        try:
            yield
        finally:
            seconds = self.now() - start
            waiting = seconds if idle else nesting.inner
            nesting.inner = earlier + seconds
            with self._lock:
                stage.own_seconds += seconds - waiting
                stage.waiting_seconds += waiting
                if len(self.spans) < MOST_SPANS:
                    self.spans.append(Span(stage, threading.current_thread(), start, seconds))
