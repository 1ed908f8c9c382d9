"""The step that turns row numbers into rows.

A source whose rows are large gives only their numbers, and the optimiser moves `Fetch` after
shuffles, splits and ranks' shares. Those then move numbers, and each row is read once, when it is
due.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from feedline.data.block import Block
from feedline.data.feed import Feed
from feedline.engine.executor import Executor
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.plan.node import Node, tuning
from feedline.sources.partitions import RandomAccessSource

ROW_REQUESTS = 32  # rows that a run fetches at once, where each is a request to a remote store
_REMOTE_AHEAD = 4  # blocks, where each is many requests


class Fetchable(RandomAccessSource):
    """A source from which `Fetch` can take rows."""

    fetch_kind = "load"  # the name of its `Fetch` in states
    rows_can_fail = False  # whether `ignore_errors` leaves out the rows that `fetch` faults
    in_memory = False
    is_remote = False  # whether `fetch` mostly waits for the requests that it makes

    def fetch(self, run: Run, numbers: Block) -> Converted:
        """The block with rows in place of their numbers. Many threads call this at once."""
        raise NotImplementedError

    def reading(self, run: Run, numbers: Block) -> AbstractContextManager[None]:
        """Surrounds each `fetch`, and raises if these rows' files are no longer as listed."""
        return nullcontext()

    def fetched_row_bytes(self) -> float | None:
        """The mean size of a fetched row; None if only fetching tells."""
        return None

    def requests_each_row(self) -> bool:
        return False

    def must_fetch(self, names: Sequence[str]) -> bool:
        """Whether any of these `field_names` is missing from the rows until they are fetched."""
        return True

    def fetched(self) -> "Fetch":
        """The plan that gives its rows."""
        return Fetch(self, self)


@dataclass(frozen=True, eq=False)
class Fetch(ParallelStep):
    source: Fetchable
    batch_rows: int = tuning(1)

    @property
    def kind(self) -> str:
        return self.source.fetch_kind

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return self.source.rows_can_fail

    def for_batches_of(self, size: int) -> Node:
        return replace(self, batch_rows=size)

    def field_names(self) -> Sequence[str] | None:
        return self.source.field_names()

    def project(self, names: Sequence[str]) -> Node:
        if not self.source.must_fetch(names):
            return self.input
        source = self.source.project(names)
        assert isinstance(source, Fetchable)
        return replace(self, source=source)

    def convert(self, run: Run, rows: Block) -> Converted:
        with self.source.reading(run, rows):
            return self.source.fetch(run, rows)

    def results(self, run: Run, feed: Feed) -> Iterable[Converted]:
        fetch, in_memory = partial(self.convert, run), self.source.in_memory
        if self.source.requests_each_row():
            return run.map(fetch, _pieces(feed, 1, 1), ROW_REQUESTS, executor=request_threads(run))
        if (row_bytes := self.source.fetched_row_bytes()) is None:
            return super().results(run, feed)
        most = run.options.rows_per_block(row_bytes)
        most = most - most % self.batch_rows or most  # Whole batches need no joining.
        # Reading files starts small, since each row may be a seek on a cold disk.
        first = most if in_memory else min(2 * self.batch_rows, most)
        if self.source.is_remote:
            pieces = _pieces(feed, first, most)
            return run.map(fetch, pieces, _REMOTE_AHEAD, executor=request_threads(run), ramp=True)
        return run.map(fetch, _pieces(feed, first, most), ramp=not in_memory)


def request_threads(run: Run) -> Executor:
    """The threads on which a run waits for the rows that it requests from remote stores."""
    return run.shared.single("requests", partial(run.own_threads, ROW_REQUESTS, "load"))


def _pieces(feed: Feed, count: int, most: int) -> Iterator[Block]:
    """The first piece has `count` rows, and each later one twice as many, up to `most`."""
    while (rows := feed.read(count)) is not None:
        yield rows
        count = min(2 * count, most)
