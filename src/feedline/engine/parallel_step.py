"""The base of built-in steps that spend long on each row, such as reading a file or decoding it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from feedline.data.block import Block
from feedline.data.cursor import Cursor
from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.plan.node import RowWise


class Converted(NamedTuple):
    block: Block  # A bad row holds a placeholder.
    faults: dict[int, str]  # what is wrong with each bad row

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


@dataclass(frozen=True, eq=False)
class ParallelStep(RowWise):
    """Converts a few rows at a time on the run's threads. A bad row fails alone."""

    deferred = can_fail = True
    most_rows: ClassVar[int] = 64  # in one task, since later rows may be far larger than the first

    def convert(self, run: Run, rows: Block) -> Converted:
        raise NotImplementedError

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for block, faults in self.results(run, Feed(run.open(self.input, cursor))):
            start = 0
            for row, reason in sorted(faults.items()):
                yield block.slice(start, row).failing(run.origins.error(reason, block, row))
                start = row + 1
            yield block.slice(start)

    def results(self, run: Run, feed: Feed) -> Iterable[Converted]:
        """The first task has one row, and later ones grow until their results fill a block."""
        count = 1

        def pieces() -> Iterator[Block]:
            while (rows := feed.read(count)) is not None:
                yield rows

        for result in self.spread(run, pieces()):
            count = min(4 * count, self.most_rows, run.rows_per_block(result.block))
            yield result

    def spread(self, run: Run, pieces: Iterable[Block]) -> Iterable[Converted]:
        return run.map(lambda rows: self.convert(run, rows), pieces, 2 * run.options.threads + 1)
