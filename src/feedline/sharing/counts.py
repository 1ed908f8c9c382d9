"""What each row of a source gives after the steps that change the count.

Streams can be dealt equal output only if that is known. One pass finds it out. Ranks divide that
pass by saving its parts as files. They never wait for one another, since one rank alone may have
asked for a length.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from feedline.config import MIB
from feedline.data.block import Block, discard
from feedline.data.columns import Array, Index, offsets_of
from feedline.data.cursor import Point
from feedline.data.origins import first_origins
from feedline.engine.progress import Bar, progress
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.ops.interleave import Interleave
from feedline.ops.split import Split
from feedline.plan.digest import digest, plan_digest
from feedline.plan.node import Node
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, permutation
from feedline.sources.files import FileSource
from feedline.sources.partitions import PartitionedSource, Partitions, RowRange
from feedline.storage.locations import split_location
from feedline.storage.side_file import SideFile

VERSION = 1
_DAMAGE = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error
_MOST_PARTS = 1024  # into which ranks divide the pass
# With lengths, a row's number is one of these, or else its length plus `SEQUENCE`.
UNREADABLE, DROPPED, SEQUENCE = 0, 1, 2

Measure = Callable[[Run, Iterator[Block]], Iterator[tuple[Block, Index]]]  # the elements' lengths


@dataclass(frozen=True, eq=False)
class FromBlocks(Node):
    """A source of rows that have been read already. The restart point is a "row"."""

    kind = "given"

    blocks: Callable[[], Iterator[Block]]

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        row = point.get("row", 0)
        for block in discard(self.blocks(), row):
            yield block.at(row=row)
            row += len(block)


class Counts:
    """A number for each row of a source, in the source's own order."""

    are_weights = False  # whether they measure rows, and do not count the elements that those give

    def between(self, first: int, last: int) -> Index:
        raise NotImplementedError

    def stale(self) -> Exception | None:
        """Forgets stored counts that have proved wrong, and gives the error that says so."""
        return None

    def totals(self, bounds: Index) -> Index:
        """The sums between some rows, with few of the numbers in memory at a time."""
        before, total, rows = np.zeros(len(bounds), np.int64), 0, int(bounds[-1])
        for first in range(0, rows, MIB):
            last = min(first + MIB, rows)
            sums = total + offsets_of(self.between(first, last))
            inside = slice(*bounds.searchsorted([first, last + 1]))
            before[inside], total = sums[bounds[inside] - first], sums[-1]
        return np.diff(before)


@dataclass(frozen=True, eq=False)
class SplitCounts(Counts):
    """Origins decide which rows these splits keep, so nothing is read or stored."""

    source: PartitionedSource
    splits: tuple[Split, ...]

    def between(self, first: int, last: int) -> Index:
        if first == last:
            return np.zeros(0, np.int64)
        with Run.start(self.source) as run:
            origins = self.source.origins_at(run, self.source.partitions(), first, last)
            kept = [split.keeps(run, origins) for split in self.splits]
        return np.logical_and.reduce(kept).astype(np.int64)  # type: ignore[no-any-return]


class Draws(NamedTuple):
    """The settings of a run from which its random steps take their seeds."""

    epoch: int = 0
    path: tuple[int, ...] = ()
    salt: int = 0


class _Tally(NamedTuple):
    numbers: Array
    random: bool  # whether a step inside `flat_map` drew at random


@dataclass
class Sharers:
    """The processes that divide the counting, and how often counts have proved stale."""

    rank: int = 0
    world_size: int = 1
    stale: int = 0


@dataclass(frozen=True, eq=False)
class StoredCounts(Counts):
    """The number of elements that each row gives. With a `measure`, it is the row's length."""

    plan: Node  # a source, and steps that treat each row by itself
    sharers: Sharers
    draws: Draws
    measure: Measure | None = None
    _found: list[_Tally] = field(default_factory=list, init=False, repr=False)  # none, or one

    @property
    def are_weights(self) -> bool:  # type: ignore[override]
        return self.measure is not None

    @cached_property
    def source(self) -> PartitionedSource:
        source = peel(self.plan)[0]
        assert isinstance(source, PartitionedSource)
        return source

    @property
    def random(self) -> bool:
        """Whether other draws may give other numbers."""
        return self.plan.has("needs_keys") or self._tally.random

    @property
    def numbers(self) -> Array:
        return self._tally.numbers

    def between(self, first: int, last: int) -> Index:
        return self.numbers[first:last].astype(np.int64)

    def stale(self) -> Exception:
        self.sharers.stale += 1
        self._remove("")
        return DataError(
            f"the steps after {self.source!r} give other rows than when they were counted, so the "
            "ranks' shares no longer fit. The counts are deleted now: if a function's outside data "
            "changed, start the epoch again. If it draws at random, give it seed=, or pass "
            "streams=1 to the loader, which counts nothing"
        )

    # Dividing the pass

    @property
    def _tally(self) -> _Tally:
        # In Python 3.11, `cached_property` would make every other loader wait for this pass.
        if not self._found:
            self._found[:] = [self._load_or_count()]
        return self._found[0]

    def _load_or_count(self) -> _Tally:
        if not self.sharers.stale and (found := self._load("")):
            return found
        partitions = self.source.partitions()
        rank, world = self.sharers.rank, self.sharers.world_size
        count = max(1, min(4 * world, _MOST_PARTS, len(partitions))) if world > 1 else 1
        bounds = partitions.bounds[np.arange(count + 1) * len(partitions) // count].tolist()
        names, parts = [f".{n}-of-{count}" for n in range(count)], {}
        # After its own parts, each rank takes whichever are still missing, in an order of its own.
        own = range(rank * count // world, (rank + 1) * count // world)
        order = dict.fromkeys([*own, *permutation(derive("parts", rank), count).tolist()])
        with progress("Counting", partitions.rows) as bar:
            for number in order:
                first, last = bounds[number : number + 2]
                if count == 1:
                    part = self._count(partitions, first, last, bar)
                elif saved := self._load(names[number]):
                    part = saved
                    bar.advance(last - first)
                elif found := self._load(""):  # Another rank has finished the whole.
                    return found
                else:
                    part = self._count(partitions, first, last, bar)
                    self._save(names[number], part)
                parts[number] = part
        numbers = np.concatenate([parts[number].numbers for number in range(count)])
        tally = _Tally(numbers, any(part.random for part in parts.values()))
        # Counts that are all zero are not saved, since no row would be read to prove them stale.
        if numbers.any():
            self._save("", tally)
        for name in names if count > 1 else ():
            self._remove(name)
        return tally

    # Counting

    def _count(self, partitions: Partitions, first: int, last: int, bar: Bar) -> _Tally:
        inner: set[bool] = set()
        numbers: list[Array] = [np.zeros(0, np.uint8)]
        row = first
        with Run.start(
            self.plan,
            quiet=True,
            **self.draws._asdict(),
            inner_plan_hooks=(lambda _, plan: inner.add(plan.has("needs_keys")),),
        ) as run:
            keyed = replace(run, keyed=True)  # `flat_map` needs keys.
            for block, places, rows in _placed(keyed, self.source, partitions, first, last):
                found = np.full(rows, UNREADABLE, np.int64)
                found[places] = self._measure(run, block) if block else 0
                numbers.append(self.to_store(found, row))
                row += rows
                bar.advance(rows)
        return _Tally(np.concatenate(numbers), any(inner))

    def to_store(self, numbers: Index, first: int) -> Array:
        """What is kept of the numbers of some rows, which begin at row `first`."""
        return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))

    def _measure(self, run: Run, rows: Block) -> Index:
        """Origins tell which row an element is from. Where they cannot, each row runs alone."""
        steps, origins = peel(self.plan)[1], first_origins(rows)
        distinct, places = np.unique(origins, return_index=True)
        nested = any(isinstance(step, Interleave) for step in steps)  # Files give origins anew.
        by_origin = len(distinct) == len(rows) and not nested
        numbers = np.full(len(rows), DROPPED if self.are_weights else 0, np.int64)
        for start, stop in [(0, len(rows))] if by_origin else pairwise(range(len(rows) + 1)):
            given = FromBlocks(partial(iter, [rows.slice(start, stop)]))
            blocks = run.open(chain(given, steps))
            for block, lengths in (
                self.measure(run, blocks) if self.measure else zip(blocks, repeat(None))
            ):
                owners = np.full(len(block), start)
                if by_origin:
                    owners = places[distinct.searchsorted(first_origins(block))]
                if lengths is None:
                    np.add.at(numbers, owners, 1)
                else:
                    numbers[owners] = lengths + SEQUENCE
        return numbers

    # Storing

    @cached_property
    def _key(self) -> str:
        # The digest leaves out what a source took over from later steps.
        steps = [(repr(node), node.field_names()) for node in self.plan.walk()]
        key = VERSION, plan_digest((self.plan, self.measure)), steps, self.draws
        return digest(ascii(key).encode())

    @property
    def location(self) -> str | None:
        """Where the counts are stored, without a suffix. None for rows in one process's memory."""
        source = self.source
        if self.sharers.world_size == 1 and not (
            isinstance(source, FileSource) or source.file_sizes()
        ):
            return None
        return f"{_folder_of(source)}.feedline-{self._key}"

    def _file(self, part: str) -> SideFile | None:
        return _side_file(self.source, self.location + part) if self.location else None

    def _load(self, part: str) -> _Tally | None:
        return _load(file) if (file := self._file(part)) else None

    def _save(self, part: str, tally: _Tally) -> None:
        if file := self._file(part):
            np.savez_compressed(content := io.BytesIO(), numbers=tally.numbers, random=tally.random)
            file.write(content.getvalue())

    def _remove(self, part: str) -> None:
        if file := self._file(part):
            file.remove()


def _folder_of(source: PartitionedSource) -> str:
    return split_location(source.files[0].location)[0] if isinstance(source, FileSource) else ""


def _side_file(source: PartitionedSource, location: str) -> SideFile:
    store = source.files[0].store if isinstance(source, FileSource) else None
    return SideFile(store, f"{location}.counts", ".counts")


def _load(file: SideFile) -> _Tally | None:
    for content in file.contents():
        with suppress(*_DAMAGE), np.load(io.BytesIO(content)) as stored:
            return _Tally(stored["numbers"], bool(stored["random"]))
    return None


@dataclass(frozen=True, eq=False)
class _EarlierCounts(Counts):
    numbers: Array
    are_weights: bool

    def between(self, first: int, last: int) -> Index:
        return self.numbers[first:last].astype(np.int64)


def earlier_counts(source: PartitionedSource, location: str, are_weights: bool) -> Counts | None:
    """The counts of an earlier pipeline, from beside this one's files or from where they were."""
    for place in _folder_of(source) + split_location(location)[1], location:
        if tally := _load(_side_file(source, place)):
            return _EarlierCounts(tally.numbers, are_weights)
    return None


def _placed(
    run: Run, source: PartitionedSource, partitions: Partitions, first: int, last: int
) -> Iterator[tuple[Block | None, Index, int]]:
    """Rows [first, last) as blocks, each with its rows' places among the next so many rows."""
    if not source.count_follows_data:
        for block in run.settle(source.read_positions(run, partitions, first, last)):
            yield block, np.arange(len(block)), len(block)
        return
    for file, row, stop in partitions.ranges(first, last):
        for block in run.settle(source.read_ranges(run, [RowRange(file, row, stop)])):
            places = source.row_numbers(file, block) - row
            yield block, places, int(places[-1]) + 1
            row += int(places[-1]) + 1
        yield None, np.zeros(0, np.int64), stop - row
