"""Dealing a source's rows: its partitions in a fair order, shuffled a window at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain as chain_iterables
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from feedline import _native
from feedline.config import KIB, MIB
from feedline.data.block import Block
from feedline.data.columns import Array, Index, offsets_of
from feedline.data.cursor import Cursor
from feedline.data.feed import Feed
from feedline.engine.gather import Gatherer
from feedline.engine.run import Run
from feedline.ops.shuffle import Shuffle, shuffled
from feedline.plan.node import EpochCounter, epoch_counter
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, permutation, uniform
from feedline.sharing.counts import Counts, FromBlocks
from feedline.sharing.deal import Deal, Hand, Piece, largest_divisor
from feedline.sharing.holes import with_holes, without_holes
from feedline.sharing.listing import Listing, is_plain
from feedline.sharing.ranges import file_bounds
from feedline.sharing.remaining import Remaining
from feedline.sharing.windows import WindowSource
from feedline.sources.downloads import REQUESTS
from feedline.sources.files import FileSource
from feedline.sources.partitions import PartitionedSource, Partitions, RandomAccessSource, RowRange

# These decide the loader's order, which saved states rely on.
_MOST_PARTITIONS = 1 << 20
_PARTITION_BYTES = 256 * KIB  # Reading a shorter range of a file costs more than its rows do.
_PARTITIONS_AT_ONCE = 512  # in all windows together, which makes a batch of 256 nearly uniform
_LEAST_BYTES, _MOST_BYTES = 16 * MIB, 128 * MIB  # of stored rows in all windows together
_LEAST_WINDOW = 8192  # rows, unless they pass those bytes
_TINY = 16 * KIB  # A source that is smaller than this is read without threads.
_SMALL_WINDOW = 8 * MIB  # stored bytes of a window that is always shuffled in memory
_LEAST_RUN = 256  # rows that stay neighbours, if a later step joins neighbours
_SIDE_BY_SIDE = 8  # partitions in all windows together, where each is longer than a window
_FAIR_BY_CHANCE = 4096  # partitions in a stretch, from which any random order is fair
FAIR_SAMPLE = 8  # partitions that a stretch needs to stand for the whole
# A stream that drifts needs more, since an untypical stretch also changes how often its rows come.
_FAIR_WHEN_DRIFTING = 48
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)

_REMOTE_AHEAD, _MOST_WINDOWS = 16 * MIB, 4  # Smaller remote windows are prepared several at a time.


class Order(NamedTuple):
    """The partitions in one pass's order."""

    seed: int
    places: Index  # each one's number in the source
    partitions: Partitions
    bounds: Index  # the position at which each begins


class Window(NamedTuple):
    """Rows that are shuffled together, and the positions of what they give."""

    ranges: Partitions
    number: int  # No other window of the pass has it.
    start: int
    stop: int
    later: Index | None = None  # how many rows of each range's partition later windows hold
    skip: int = 0  # This and `leaves_some` are as in a `Piece`.
    leaves_some: bool = False


@dataclass(frozen=True, eq=False)
class Deck:
    """What a deal knows of its source. None of it depends on the pass or the stream."""

    source: PartitionedSource
    shuffle: Shuffle | None
    counts: Counts | None = None  # how many positions each row takes, if not one
    least_partitions: int = 0  # to ask of the source, beyond those that its size calls for
    keeps_runs: bool = False  # whether later steps join rows that must then be neighbours
    _orders: dict[tuple[int, int], Order] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def listing(self) -> Listing:
        """The listing of the whole source, even if this deck has only what remains of it."""
        if isinstance(self.source, Remaining):
            return Listing.of(self.source.source, self.source.whole)
        return Listing.of(self.source, self.partitions)

    @cached_property
    def stored_bytes(self) -> int:
        return sum(self.source.file_sizes() or ())

    @cached_property
    def is_remote(self) -> bool:
        return _reads_remote_files(self.source)

    @cached_property
    def rows_in_memory(self) -> int:
        """The length of the longest window that is sure to be small when it is decoded."""
        if not is_plain(self.source):
            return 0
        return _SMALL_WINDOW * self.partitions.rows // max(self.stored_bytes, 1)

    @cached_property
    def partitions(self) -> Partitions:
        wanted = max(self.stored_bytes // _PARTITION_BYTES, 2 * _PARTITIONS_AT_ONCE)
        wanted = max(wanted, self.least_partitions)
        if self.keeps_runs:
            wanted = min(wanted, self.source.partitions().rows // _LEAST_RUN + 1)
        elif self.shuffle and isinstance(self.source, RandomAccessSource):
            wanted = _MOST_PARTITIONS
        return self.source.partitions(min(wanted, _MOST_PARTITIONS))

    @cached_property
    def sizes(self) -> Index:
        """The positions that each partition takes."""
        return self.counts.totals(self.partitions.bounds) if self.counts else self.partitions.sizes

    @cached_property
    def positions(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def _row_bytes(self) -> Index:
        """The size of a row in each partition, as far as the size of its file tells."""
        files, sizes = self.partitions.files, np.array(self.source.file_sizes() or [1], np.int64)
        if len(sizes) <= files.max(initial=0) or not files.any():
            return np.ones(len(files), np.int64)
        rows = np.bincount(files, self.partitions.sizes, len(sizes)).astype(np.int64)
        return np.maximum(sizes // np.maximum(rows, 1), 1)[files]

    @cached_property
    def variety(self) -> int:
        """The number of equal partitions that would give as good a sample as these do."""
        rows = self.partitions.sizes.astype(np.float64)
        return min(_variety(rows, 1), _variety(rows * self._row_bytes, 1))

    @cached_property
    def row_variety(self) -> int:
        """The same for rows, whose sizes differ from file to file."""
        return _variety(self._row_bytes.astype(np.float64), self.partitions.sizes)

    def order(self, seed: int, groups: int) -> Order:
        """The last few orders are kept, since a process's streams may be some passes apart."""
        if (order := self._orders.get((seed, groups))) is None:
            places = self._places(seed, groups)
            reordered = self.partitions.reordered(places)
            order = Order(seed, places, reordered, offsets_of(self.sizes[places]))
            most_kept = max(1, MIB // (len(places) + KIB))
            for old in list(self._orders)[:-most_kept]:
                self._orders.pop(old, None)
            self._orders[seed, groups] = order
        return order

    def _places(self, seed: int, groups: int) -> Index:
        """Gives each stretch a stratified sample, as a random one may be far from the whole."""
        count = len(self.sizes)
        if self.shuffle and (groups == 1 or count >= groups * _FAIR_BY_CHANCE):
            return permutation(derive(seed, "partitions"), count)
        # Alike partitions are neighbours here: those of a file, and of files with rows of one size.
        alike = np.frexp(self._row_bytes)[1].argsort(kind="stable")
        moves = uniform(derive(seed, "strata"), 0, count) * groups
        alike = alike[(np.arange(count) + moves).argsort(kind="stable")]
        # Multiples of the golden ratio spread evenly, so any run of this order samples all strata.
        phases = np.arange(count, dtype=np.uint64) * _GOLDEN_RATIO + np.uint64(seed)
        spread = alike[phases.argsort(kind="stable")]
        owners = offsets_of(self.sizes[spread])[:-1] // max(-(-self.positions // groups), 1)
        within = permutation(derive(seed, "partitions"), count) if self.shuffle else spread
        places: Index = spread[np.lexsort((within, owners))]
        return places

    def window_rows(self, groups: int) -> int:
        """About how many rows one group shuffles at a time."""
        total = self.partitions.rows
        row_bytes = max(self.stored_bytes / max(total, 1), 16)
        rows = _PARTITIONS_AT_ONCE * total / max(len(self.partitions), 1)
        rows = min(max(rows, _LEAST_BYTES / row_bytes), _MOST_BYTES / row_bytes)
        if total * row_bytes > MIB:  # The first batch never waits for all of a sizable input.
            rows = min(rows, total / 2)
        window = int(rows / groups) + 1
        if self.shuffle and self.shuffle.buffer_size:
            return min(window, max(self.shuffle.window, _LEAST_WINDOW))
        return window

    def windows(self, order: Order, hand: Hand, groups: int, position: int) -> Iterator[Window]:
        """The windows of a hand's stretch, from the one that holds a position.

        Windows that give no element are included, so that stale counts are noticed.
        """
        (first, start), (last, stop) = self.row_at(order, hand.start), self.row_at(order, hand.stop)
        head, tail = [], []
        # A stretch may begin or end among the elements of one row, which two groups then read.
        if start < hand.start:
            row = order.partitions.between(first, first + 1)
            end, skip = start + self._positions_of(row), hand.start - start
            head = [
                Window(row, first, hand.start, min(end, hand.stop), None, skip, end > hand.stop)
            ]
            first, start = first + 1, end
        if start <= stop < hand.stop:
            row = order.partitions.between(last, last + 1)
            tail = [Window(row, last, stop, hand.stop, None, 0, True)]
        whole = self._whole_rows(order, range(first, last), range(start, stop), groups, position)
        windows = chain_iterables(head, whole if first < last else (), tail)
        return (w for w in windows if w.stop > position or w.start >= position)

    def _whole_rows(
        self, order: Order, span: range, positions: range, groups: int, position: int
    ) -> Iterator[Window]:
        """The windows of a span of the order's rows. They are cut between partitions."""
        first, last, start, stop = span.start, span.stop, positions.start, positions.stop
        rows, window = order.partitions.bounds, self.window_rows(groups)
        first_window = window
        if self.counts and self.counts.are_weights and groups > 1:
            # Other groups may borrow the first few packs, and should not read much for those.
            first_window = min(len(span) // 16, window)
        if len(span) <= first_window:  # as in every pass over a tiny source
            yield Window(order.partitions.between(first, last), first, start, stop)
            return
        low, high = int(rows.searchsorted(first, "right")) - 1, int(rows.searchsorted(last))
        ends = _next_bounds(rows, range(first + first_window, last, window))
        together = -(-_SIDE_BY_SIDE // groups)  # A window has a multiple of so many partitions.
        inner = np.unique((ends - low) // together * together + low)
        inner = inner[(low < inner) & (inner < high)]
        cuts, bounds = [first, *rows[inner].tolist(), last], np.r_[start, order.bounds[inner], stop]
        passed = int(bounds[1:-1].searchsorted(position, "right")) if position > start else 0
        for number in range(passed, len(cuts) - 1):
            ranges = order.partitions.between(cuts[number], cuts[number + 1])
            begin, end = bounds[number : number + 2].tolist()
            rounds = ranges.rows // window
            if not self.shuffle or rounds < 2 or ranges.sizes.max() * together <= window:
                yield Window(ranges, cuts[number], begin, end)
                continue
            # Long partitions, such as compressed files, give each window a part of themselves.
            parts = (ranges.sizes * n // rounds for n in range(rounds + 1))
            for done, upto in pairwise(parts):
                part = Partitions(ranges.files, ranges.starts + done, upto - done)
                end = begin + self._positions_of(part)
                if part.rows:
                    later = ranges.sizes - upto
                    yield Window(part, cuts[number] + int(done.sum()), begin, end, later)
                begin = end

    def row_at(self, order: Order, position: int) -> tuple[int, int]:
        """The row of the order that holds a position, and that row's own first position."""
        if not (self.counts and position):
            return position, position
        if position == self.positions:
            return order.partitions.rows, position
        number = int(order.bounds.searchsorted(position, "right")) - 1
        place = int(order.places[number])
        starts = order.bounds[number] + offsets_of(
            self.counts.between(*self.partitions.bounds[place : place + 2].tolist())
        )
        row = int(starts.searchsorted(position, "right")) - 1
        return int(order.partitions.bounds[number]) + row, int(starts[row])

    def _positions_of(self, ranges: Partitions) -> int:
        return int(self.counts_of(ranges).sum()) if self.counts else ranges.rows

    def counts_of(self, ranges: Partitions) -> Index:
        if not self.counts:
            return np.ones(ranges.rows, np.int64)
        starts = self.file_starts[ranges.files] + ranges.starts
        spans = zip(starts.tolist(), (starts + ranges.sizes).tolist())
        return np.concatenate([self.counts.between(*span) for span in spans])

    @cached_property
    def file_starts(self) -> Index:
        """The number in the whole source of each file's first row."""
        return file_bounds(self.partitions)


@dataclass(frozen=True, eq=False)
class RowDeal(Deal):
    """Deals a source. Any steps between the two have been counted, so it deals their output."""

    kind = "row_deal"
    keeps_elements = ignores_fields = True

    deck: Deck
    counter: EpochCounter = epoch_counter()

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        counts = self.deck.counts
        return counts.are_weights if counts else self.deck.source.count_follows_data

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return bool(self.deck.shuffle and self.deck.shuffle.each_epoch)

    @property
    def keeps_input_cursor(self) -> bool:
        return not all(step.per_element for step in peel(self.input)[1])

    @property
    def positions(self) -> int:
        return self.deck.positions

    def groups(self, streams: int) -> int:
        if self.deck.keeps_runs:
            return streams
        return largest_divisor(streams, self.deck.variety / sample_size(self.drifts))

    def hand(self, run: Run) -> Hand:
        hand = super().hand(run)
        if not (self.deck.counts and self.deck.counts.are_weights):
            return hand
        start, stop = (self.deck.row_at(self.order(run), position)[1] for position in hand[:2])
        return hand._replace(start=start, stop=stop)

    def miscounted(self) -> Exception:
        error = self.deck.counts.stale() if self.deck.counts else None
        return error or super().miscounted()

    def order(self, run: Run) -> Order:
        shuffle = self.deck.shuffle
        seed = shuffle.seed_in(replace(run, stream=0)) if shuffle else 0
        return self.deck.order(seed, self.groups(run.streams))

    def pieces(self, run: Run, hand: Hand, position: int) -> Iterable[Piece]:
        order, groups = self.order(run), self.groups(run.streams)
        windows = self.deck.windows(order, hand, groups, position)
        readers: dict[tuple[int, int], _Reader] = {}  # by file and next row
        # Threads are of no use to rows in memory, or to a source that is read in a moment.
        if not self.deck.stored_bytes or (
            self.deck.stored_bytes < _TINY and not self.deck.is_remote
        ):
            run = replace(run, inline=bool(self.deck.stored_bytes))
            return (self.piece(run, order, window, readers) for window in windows)
        rows, options = self.deck.window_rows(groups), run.options
        size = rows * self.deck.stored_bytes // self.deck.partitions.rows
        # A short window is read, decoded and shuffled by one thread, while it is in that cache.
        short = size <= options.block_bytes and not options.block_rows and not self.deck.is_remote
        inner = replace(run, inline=short)
        name, most_threads, count = "windows", options.threads + 1, 1
        if short:
            count = -(-most_threads // options.sharers)
        elif self.deck.is_remote:  # These threads mostly wait, each for one window's requests.
            name, most_threads = "remote-windows", REQUESTS
            count = min(_REMOTE_AHEAD // (options.sharers * max(size, 1)) + 1, _MOST_WINDOWS)

        def prepare(window: Window | Piece) -> Piece:
            return window if isinstance(window, Piece) else self.piece(inner, order, window, {})

        def ahead(windows: Iterable[Window]) -> Iterable[Piece]:
            # Windows that share readers are read in turn, as they are drawn.
            jobs = (w if w.later is None else self.piece(run, order, w, readers) for w in windows)
            threads = run.shared.single(name, partial(run.own_threads, most_threads, name))
            return run.map(
                prepare, jobs, count, executor=threads, size_of=lambda _: size, background=True
            )

        if self.deck.is_remote or self.deck.partitions.rows > 4 * rows * groups:
            return ahead(windows)
        # A look at the first batch must not read most of a small input. A remote one reads ahead
        # all the same, or the loop would stand still for the whole download of the second window.
        return chain_iterables(ahead(islice(windows, 1)), _lazily(partial(ahead, windows)))

    def piece(
        self, run: Run, order: Order, window: Window, readers: dict[tuple[int, int], _Reader]
    ) -> Piece:
        """Reads the window's rows. The steps run only once the piece is opened."""
        source, steps = peel(self.input)
        assert isinstance(source, PartitionedSource)
        keyed = run.keyed
        run = replace(run, keyed=True) if self.keeps_input_cursor else run  # `flat_map` needs keys.
        shuffles = self.deck.shuffle and self.deck.partitions.rows > len(self.deck.partitions)

        def rows(readers: dict[tuple[int, int], _Reader]) -> Iterator[Block]:
            seed = derive(order.seed, window.number)
            if shuffles and isinstance(source, WindowSource):
                return source.read_shuffled(run, window.ranges, window.later, readers, seed)
            blocks, ranges = _read(run, source, window, readers), window.ranges
            if source.count_follows_data:
                blocks = with_holes(blocks, source.origins_at(run, ranges, 0, ranges.rows))
            if not shuffles:
                return blocks
            if window.ranges.rows <= self.deck.rows_in_memory:
                return _shuffled_in_memory(run, blocks, seed)
            return shuffled(run, Feed(blocks), window.ranges.rows, lambda _: seed)

        def readable(readers: dict[tuple[int, int], _Reader]) -> Iterator[Block]:
            """Counts give a hole no position. Without counts it has one, and is dropped later."""
            if self.deck.counts and source.count_follows_data:
                return run.settle(map(without_holes, rows(readers)))
            return rows(readers)

        # The first block is read now, ahead of its use. A second opening reads the rows again.
        blocks = readable(readers)
        begun = [chain_iterables(list(islice(blocks, 1)), blocks)]
        given = FromBlocks(lambda: begun.pop() if begun else readable({}))

        def open_piece(cursor: Cursor) -> Iterator[Block]:
            # Random steps inside `flat_map` go by the window, which two groups may share.
            return replace(
                run, stream=window.number + 1, streams=1, inline=False, keyed=keyed
            ).open(chain(given, steps), cursor)

        return Piece(window.start, window.stop, open_piece, window.skip, window.leaves_some)


def _reads_remote_files(source: PartitionedSource) -> bool:
    if isinstance(source, Remaining):
        return _reads_remote_files(source.source)
    if isinstance(source, WindowSource):
        return _reads_remote_files(source.rows.source)
    return isinstance(source, FileSource) and not all(file.store.is_local for file in source.files)


def _variety(weights: Array, times: Index | int) -> int:
    """Kish's effective sample size, for weights that each occur so many times."""
    return round(float((weights * times).sum() ** 2 / max((weights**2 * times).sum(), 1)))


def _next_bounds(bounds: Index, rows: range) -> Index:
    """The numbers of the bounds that come first at or after one of the rows. Some may repeat."""
    if len(rows) <= len(bounds):
        return bounds.searchsorted(np.arange(rows.start, rows.stop, rows.step))
    # There may be billions of rows, so this counts how many of them each bound has reached.
    reached = ((bounds - rows.start) // rows.step + 1).clip(0, len(rows))
    return np.flatnonzero(np.diff(reached, prepend=0))


def sample_size(drifts: bool) -> int:
    """How many partitions a group needs for a fair sample of the source."""
    return _FAIR_WHEN_DRIFTING if drifts else FAIR_SAMPLE


def _shuffled_in_memory(run: Run, blocks: Iterator[Block], seed: int) -> Iterator[Block]:
    if parts := list(blocks):
        rows = Gatherer(parts).take(_native.fisher_yates(seed, sum(map(len, parts))))
        parts.clear()
        step = run.options.block_rows or len(rows)
        yield from (rows.slice(start, start + step) for start in range(0, len(rows), step))


def _lazily(start: Callable[[], Iterable[Piece]]) -> Iterator[Piece]:
    """Calls `start` only when the first piece is asked for."""
    yield from start()


class _Reader:
    """A long partition, which stays open from one window to the next."""

    def __init__(self, run: Run, source: PartitionedSource, rows: RowRange) -> None:
        self._blocks = run.settle(source.read_ranges(run, [rows]))
        self._source, self._file, self._row = source, rows.file, rows.start
        self._held: Block | None = None

    def until(self, stop: int) -> Iterator[Block]:
        while self._row < stop and (block := self._held or next(self._blocks, None)):
            count = stop - self._row
            if self._source.count_follows_data:
                count = int(self._source.row_numbers(self._file, block).searchsorted(stop))
            self._held = block.slice(count) if count < len(block) else None
            self._row = stop if self._held else self._row + len(block)
            yield block.slice(0, count)


def _read(
    run: Run, source: PartitionedSource, window: Window, readers: dict[tuple[int, int], _Reader]
) -> Iterator[Block]:
    ranges = window.ranges
    if window.later is None:
        return run.settle(source.read_positions(run, ranges, 0, ranges.rows))
    inner, parts = run.beside(len(ranges)), list[Iterable[Block]]()
    columns = ranges.files, ranges.starts, ranges.starts + ranges.sizes, window.later
    for file, start, stop, later in zip(*(column.tolist() for column in columns)):
        if start < stop:
            reader = readers.pop((file, start), None)
            reader = reader or _Reader(inner, source, RowRange(file, start, stop + later))
            parts.append(reader.until(stop))
            if later:
                readers[file, stop] = reader
    return run.settle(chain_iterables.from_iterable(parts))
