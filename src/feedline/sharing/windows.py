"""The windows of a source as a source, so that ranks can each make their own part of them.

Windows are numbered in the dataset's order. Once it is known where each series lies, a number tells
which rows a window needs. A range of windows then reads those rows, and runs the steps on them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Array, Index, Numbers, offsets_of
from feedline.data.cursor import Json, Point
from feedline.data.feed import Backlog, Feed
from feedline.engine.run import Run
from feedline.ops.positions import Skip, Take
from feedline.ops.shuffle import shuffled
from feedline.ops.window import SeriesFinder, Window
from feedline.plan.node import UNKNOWN, EpochCounter, Node, epoch_counter, tuning
from feedline.plan.rewrite import chain, peel, rewrite
from feedline.sharing.counts import SEQUENCE, Draws, FromBlocks, Sharers, StoredCounts
from feedline.sharing.ranges import cut_at, file_bounds
from feedline.sources.cached import rounded_row_bytes
from feedline.sources.files import ReadFiles
from feedline.sources.partitions import END, Mapper, PartitionedSource, Partitions, RowRange
from feedline.state.format import describe

# A partition's last windows reach into the next one, which is thus read twice as far as its second
# mark. To keep that a small part, a partition is several windows long, and spans several marks
# where there are plenty. These decide the loader's order.
_LEAST_SPANS = 4
_MOST_MARKS, _PLENTY = 4, 64
_AT_ONCE = 1 << 16  # windows whose rows are read together, if they are not shuffled


def with_windows_as_sources(plan: Node, sharers: Sharers) -> Node:
    """Replaces each `window` whose rows can be found again in its source."""

    def rule(node: Node) -> Node:
        if not (isinstance(node, Window) and (rows := _Rows.before(node))):
            return node
        return WindowSource(node, rows, _Survey(node, rows, sharers))

    return rewrite(plan, rule)


class _Rows(NamedTuple):
    """A window's input: rows [first, last) of those that the steps keep of the source."""

    source: PartitionedSource
    steps: Sequence[Node]
    first: int
    last: int

    @classmethod
    def before(cls, window: Window) -> _Rows | None:
        source, steps = peel(window.input, lambda s: s.per_element or isinstance(s, Take | Skip))
        if not isinstance(source, PartitionedSource) or source.inputs:
            return None
        first, last = 0, END
        for step in steps:
            if isinstance(step, Skip):
                first = min(first + step.count, last)
            elif isinstance(step, Take):
                last = min(first + step.count, last)
            elif step.count_follows_data and ((first, last) != (0, END) or step.has("needs_keys")):
                return None
        # Where no series may come twice, the order of the files does not change the windows.
        any_order = window.by is not None and window.strict and (first, last) == (0, END)
        if isinstance(source, ReadFiles):
            if source.cycle > 1 or (source.shuffle_files and not any_order):
                return None
        elif source.reshuffles:
            return None
        return cls(source, [s for s in steps if s.per_element and not s.transparent], first, last)


@dataclass(frozen=True)
class _SeriesKeys:
    """Measures each row by the hash of its series."""

    window: Window
    # Whether to refuse ungrouped series while counting, which would store a run for each row.
    refuses_early: bool

    def provenance(self) -> Any:
        return "series", self.window.by

    def __call__(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Index]]:
        finder = SeriesFinder(self.window)
        for block, keys in self.window.keyed(run, blocks):
            if self.refuses_early:
                finder.starts(run, block, keys)
            yield block, (keys >> np.uint64(2)).astype(np.int64)


class _Runs(StoredCounts):
    """Stores the first row, the length and the series of each run of rows that the steps keep."""

    def to_store(self, numbers: Index, first: int) -> Array:
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        runs = np.c_[first + starts, np.diff(starts, append=len(numbers)), numbers[starts]]
        return runs[numbers[starts] >= SEQUENCE].ravel()  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class _Layout:
    """Where windows lie. A row has one number in the source, and another among the kept rows."""

    window: Window
    files: Index  # each file's first row in the source, and then the end
    run_rows: Index  # each run's first row in the source
    run_bounds: Index  # and as a kept row
    series: Index  # each one's first kept row, and then the end
    counts: StoredCounts | None

    @cached_property
    def offsets(self) -> Index:
        """The number of each series' first window."""
        return offsets_of(self.window.counts(np.diff(self.series)))

    def spans(self, numbers: Index) -> tuple[Index, Index]:
        return self.window.spans(self.series, self.offsets, numbers)

    def in_source(self, kept: Index) -> Index:
        runs = self.run_bounds.searchsorted(kept, "right") - 1
        return self.run_rows[runs] + kept - self.run_bounds[runs]

    def source_ranges(self, starts: Index, stops: Index) -> Partitions:
        """The ranges of the source's files that hold some ranges of kept rows."""
        ranges = cut_at(self.files, self.in_source(starts), self.in_source(stops - 1) + 1)
        return ranges.reordered(np.flatnonzero(ranges.sizes))

    def windows_before(self, rows: Index) -> Index:
        """How many windows begin before each of some rows of the source."""
        runs = (self.run_rows.searchsorted(rows, "right") - 1).clip(0)
        kept = self.run_bounds[runs] + (rows - self.run_rows[runs]).clip(0)
        kept = np.minimum(kept, self.run_bounds[runs + 1]).clip(self.series[0], self.series[-1])
        owners = self.series[:-1].searchsorted(kept, "right") - 1
        within = -((self.series[owners] - kept) // self.window.shift)
        before: Index = np.minimum(self.offsets[owners] + within, self.offsets[owners + 1])
        return before


class _Survey:
    """Finds the layout when it is first needed, and again once it has proved stale."""

    def __init__(self, window: Window, rows: _Rows, sharers: Sharers) -> None:
        self._window, self._rows, self._sharers = window, rows, sharers
        self._found: tuple[int, _Layout] | None = None

    def layout(self) -> _Layout:
        if not self._found or self._found[0] != self._sharers.stale:
            self._found = self._sharers.stale, self._find()
        return self._found[1]

    def _find(self) -> _Layout:
        window, (source, _, first, last) = self._window, self._rows
        whole = source.partitions()
        files = file_bounds(whole)
        counts = self._counts()
        runs = counts.numbers.astype(np.int64) if counts else np.array([0, whole.rows, 0])
        run_rows, lengths, keys = runs.reshape(-1, 3).T
        bounds = offsets_of(lengths)
        first, last = min(first, bounds.item(-1)), min(last, bounds.item(-1))
        used = np.flatnonzero((bounds[:-1] < last) & (bounds[1:] > first))
        begins = used[np.diff(keys[used], prepend=-1) != 0]
        series = np.append(np.maximum(bounds[begins], first), last)
        layout = _Layout(window, files, run_rows, bounds, series, counts)
        firsts = np.unique(keys[begins], return_index=True)[1]
        if window.strict and len(firsts) < len(begins):
            again = np.delete(series[:-1], firsts)[:1]
            with Run.start(source) as run:
                blocks = source.read_positions(run, layout.source_ranges(again, again + 1), 0, 1)
                raise window.regrouped(run, next(run.settle(blocks)), 0)
        return layout

    def _counts(self) -> _Runs | None:
        """None if all the source's rows are one series."""
        by, (source, steps, first, last) = self._window.by, self._rows
        if by is None and not chain(source, steps).has("count_follows_data"):
            return None
        names = by if isinstance(by, tuple) else (by,)
        if not steps and set(names) <= set(source.field_names() or ()):
            source = source.project(list(map(str, names)))  # type: ignore[assignment]
        measure = _SeriesKeys(self._window, (first, last) == (0, END))
        return _Runs(chain(source, steps), self._sharers, Draws(), measure)


class _Ungathered(NamedTuple):
    """Windows that have not been gathered: window i lies in rows[starts[i]:stops[i]]."""

    rows: Block
    starts: Index
    stops: Index

    @classmethod
    def joined(cls, parts: Sequence[_Ungathered]) -> _Ungathered:
        befores = offsets_of([len(part.rows) for part in parts])
        return cls(
            join([part.rows for part in parts]),
            np.concatenate([part.starts + before for part, before in zip(parts, befores)]),
            np.concatenate([part.stops + before for part, before in zip(parts, befores)]),
        )


@dataclass(frozen=True, eq=False)
class WindowSource(PartitionedSource):
    """Its rows are windows, all in file 0. Asking for its partitions or sizes finds the series."""

    kind = "window"

    window: Window
    rows: _Rows = tuning()
    survey: _Survey = tuning()
    counter: EpochCounter = epoch_counter()  # for the random steps before the window

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.window.has("needs_keys")

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return self.window.has("calls_user_code")

    @property
    def length(self) -> int:
        return self.survey.layout().offsets.item(-1)

    def output_count(self, counts: Sequence[int]) -> int:
        return self.window.cardinality() if self.window.by is None else UNKNOWN

    def data_summary(self) -> dict[str, Json]:
        return {"steps": describe(self.window)}

    def share_counting(self, rank: int, world_size: int) -> None:
        self.rows.source.share_counting(rank, world_size)

    def with_workers(self, count: int) -> Node:
        steps = [step.with_workers(count) for step in self.rows.steps]
        return replace(self, rows=self.rows._replace(steps=steps))

    def __repr__(self) -> str:
        return f"{self.rows.source!r}.{self.window!r}"

    # Dividing

    @cached_property
    def _row_bytes(self) -> int:
        """It goes by the first window's rows."""
        with Run.start(self, quiet=True) as run:
            rows = _Reader(run, self, _one_range(0, 1)).take(1).rows
        return rounded_row_bytes(rows)

    def file_sizes(self) -> Sequence[int]:
        """The size of the decoded rows, since a shuffle holds those and not their windows."""
        series = self.survey.layout().series
        return [int(series[-1] - series[0]) * self._row_bytes if self.length else 0]

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        """Each has the windows that begin in some of the source's partitions."""
        layout, source = self.survey.layout(), self.rows.source
        starts = np.zeros(0, np.int64)
        if self.length:
            whole = source.partitions(most, mapper)
            cuts = whole.bounds[:-1]
            least = max(_LEAST_SPANS * (self.window.span - self.window.shift), 1)
            if isinstance(source, ReadFiles):
                marks = len(source.index.stretches.starts)
                least = max(least, min(marks // _PLENTY, _MOST_MARKS) * whole.rows // marks)
            cuts = cuts[np.diff(cuts // least, prepend=-1) > 0]
            starts = np.setdiff1d(layout.windows_before(cuts), [self.length])
        return Partitions(np.zeros_like(starts), starts, np.diff(starts, append=self.length))

    # Reading

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        return self.window.read(run, point)

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        for _, start, stop in ranges:
            own = _one_range(start, min(stop, self.length))
            yield from self.read_positions(run, own, 0, own.rows)

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        if first >= last:
            return
        reader = _Reader(run, self, partitions.between(first, last))
        step = max(1, _AT_ONCE // min(self.window.shift, self.window.span))
        for done in range(first, last, step):
            held = reader.take(min(step, last - done))
            yield from self._gathered(run, held, [np.arange(len(held.starts))])

    def read_shuffled(
        self, run: Run, ranges: Partitions, later: Index | None, readers: dict[Any, Any], seed: int
    ) -> Iterator[Block]:
        """Some windows in the order that `shuffled` would give them. It shuffles their numbers, so
        a row is held once, however many windows it is in.

        `later` says how many windows after each range will be asked for next. Those ranges' readers
        wait in `readers`.
        """
        if later is None:
            held = _Reader(run, self, ranges).take(ranges.rows)
        else:
            inner, parts = run.beside(len(ranges)), []
            for start, size, more in zip(
                *(c.tolist() for c in (ranges.starts, ranges.sizes, later))
            ):
                if size:
                    whole = _one_range(start, start + size + more)
                    reader = readers.pop(start, None) or _Reader(inner, self, whole)
                    parts.append(reader.take(size))
                    if more:
                        readers[start + size] = reader
            held = _Ungathered.joined(parts)
        numbers = Numbers(np.arange(ranges.rows))
        order = shuffled(run, Feed(iter([Block(numbers, numbers)])), ranges.rows, lambda _: seed)
        yield from self._gathered(run, held, (block.data.stacked() for block in order))

    def _gathered(self, run: Run, held: _Ungathered, order: Iterable[Index]) -> Iterator[Block]:
        step, rows = self.window.per_block(run, held.rows), held.rows

        def gather(numbers: Index) -> Block:
            starts, stops = held.starts[numbers], held.stops[numbers]
            if not run.lineage:
                return self.window.gather(run, rows, starts, stops)
            # A window has the key of its first row, and that row must not be taken for the window.
            windows = self.window.gather(replace(run, lineage=None), rows, starts, stops)
            members, offsets = self.window.members(rows, starts, stops)
            assert members.keys is not None
            run.lineage.note(windows, replace(members, keys=~members.keys), offsets, offsets[1:])
            return windows

        parts = (part[n : n + step] for part in order for n in range(0, len(part), step))
        return run.settle(map(gather, parts))

    def miscounted(self) -> Exception:
        if counts := self.survey.layout().counts:
            return counts.stale()
        return ValueError(f"{self.rows.source!r} has other rows than it had when they were counted")


def _one_range(start: int, stop: int) -> Partitions:
    return Partitions(np.array([0]), np.array([start]), np.array([stop - start]))


class _Reader:
    """Reads the rows of some ranges of windows, and checks them against the layout."""

    def __init__(self, run: Run, source: WindowSource, ranges: Partitions) -> None:
        self._run = run = replace(run, epoch=run.epoch_of(source.counter))
        self._source, self._ranges = source, ranges
        self._layout = layout = source.survey.layout()
        starts = layout.spans(ranges.starts)[0]
        stops = layout.spans(ranges.starts + ranges.sizes - 1)[1]
        self._shifts = offsets_of(stops - starts)[:-1] - starts  # from kept rows to those read here
        wanted, rows = layout.source_ranges(starts, stops), source.rows
        given = FromBlocks(
            lambda: run.settle(rows.source.read_positions(run, wanted, 0, wanted.rows))
        )
        self._feed = Feed(run.open(chain(given, rows.steps)))
        self._backlog = Backlog()
        self._read = self._taken = 0  # rows and windows

    def take(self, count: int) -> _Ungathered:
        """The next windows."""
        first, self._taken = self._taken, self._taken + count
        owners = self._ranges.bounds.searchsorted(np.arange(first, self._taken), "right") - 1
        spans = self._layout.spans(self._ranges.places(first, self._taken)[1])
        starts, stops = (rows + self._shifts[owners] for rows in spans)
        for piece in self._feed.pieces(stops.item(-1) - self._read):
            self._backlog.add(piece)
            self._read += len(piece)
        ends = self._taken == self._ranges.rows
        if self._read < stops.item(-1) or (ends and self._feed.read(1)):
            raise self._source.miscounted()
        self._backlog.drop(len(self._backlog) - (self._read - starts.item(0)))
        held = _Ungathered(self._backlog.rows(), starts - starts[0], stops - starts[0])
        self._backlog.drop(held.starts.item(-1))
        self._check_series(held)
        return held

    def _check_series(self, held: _Ungathered) -> None:
        if (window := self._source.window).by is not None:
            keys = np.concatenate([own for _, own in window.keyed(self._run, iter([held.rows]))])
            series = offsets_of(keys[1:] != keys[:-1])
            if (series[held.starts] != series[held.stops - 1]).any():
                raise self._source.miscounted()
