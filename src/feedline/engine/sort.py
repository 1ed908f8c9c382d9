"""Sorting blocks by random keys within the memory limit. Spilling does not change the order."""

import errno
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import IO, NamedTuple, TypeVar

import numpy as np

from feedline import _native
from feedline.data.block import Block, Keys, join
from feedline.data.columns import Array, Index
from feedline.data.feed import Feed
from feedline.engine.gather import Gatherer, has_unstacked
from feedline.engine.run import Run

_BITS = 6  # Each level of spilling divides the keys into 2**_BITS ranges.
_MOST_WINDOWS = 256  # in one block, so that tiny ones do not delay the first row
_FEW_PARTS = 32  # With more, joining narrow rows first is quicker.
_BYTES_PER_KEY = 16  # the key, and its share of the sort's own arrays

Item = TypeVar("Item")
Keyed = tuple[Keys, Block]


class SortedRows(NamedTuple):
    """A block of sorted rows that is still to be gathered, on any thread."""

    count: int  # type: ignore[assignment]
    nbytes: int
    gather: Callable[[], Block]


def shuffle_windows(
    run: Run, feed: Feed, window: int, seed_of: Callable[[int], int], number: int
) -> Iterator[SortedRows]:
    """Window `number`, and any more that are at hand. Each one's rows come in the order of the
    random keys that its seed gives their positions."""
    blocks = feed.pieces(window)
    held, more = _fill(run, blocks, lambda block: block)
    if more:
        return sort_by_key(run, _keyed(_emptying(held, blocks), seed_of(number)))
    fitting = run.options.largest_block // max(sum(block.nbytes for block in held), 1)
    extra = min(feed.at_hand // window, max(fitting - 1, 0), _MOST_WINDOWS)
    held += feed.pieces(extra * window)
    seeds = [seed_of(number + later) for later in range(1 + extra)]
    return _sorted_rows(run, held, partial(_native.permutations, seeds, sum(map(len, held))))


def _emptying(held: list[Item], rest: Iterator[Item]) -> Iterator[Item]:
    while held:
        yield held.pop(0)
    yield from rest


def _keyed(blocks: Iterator[Block], seed: int) -> Iterator[Keyed]:
    position = 0
    for block in blocks:
        yield _native.random_keys(seed, position, len(block)), block
        position += len(block)


def sort_by_key(run: Run, parts: Iterator[Keyed], level: int = 0) -> Iterator[SortedRows]:
    """All rows in the order of their keys, which are distinct and share `level` leading digits."""
    held, more = _fill(run, parts, itemgetter(1))
    if not more or _BITS * (level + 1) > 64:
        held.extend(parts)
        if held:
            keys, blocks = _apart(held)
            yield from _sorted_rows(run, blocks, partial(_native.sort_order, keys))
        return
    # Grouping each part while it is in the cache lets the spill move whole runs of rows.
    parts = (_grouped(*part, level) for part in parts)
    # The file has no name, so that not even `kill -9` leaves it behind.
    with _explaining_full_disk(), tempfile.TemporaryFile(prefix="feedline-shuffle-") as file:
        places: list[list[int]] = [[] for _ in range(1 << _BITS)]
        while held:
            writing = run.shared.executor.submit(_spill, file, places, held, level)
            try:
                held, _ = _fill(run, parts, itemgetter(1))
            finally:
                writing.result()
        for offsets in places:
            yield from sort_by_key(run, (_load(file, offset) for offset in offsets), level + 1)


@contextmanager
def _explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT) or error.filename:
            raise
        reason = (
            f"{error.strerror} while a shuffle spilled to disk; set TMPDIR to a folder with more "
            "room, raise fl.options(memory_limit=...), or give shuffle() a smaller buffer_size"
        )
        raise OSError(error.errno, reason, tempfile.gettempdir()) from None


def _fill(
    run: Run, parts: Iterator[Item], block_of: Callable[[Item], Block]
) -> tuple[list[Item], bool]:
    """The next parts up to a share of the memory limit, and whether they reached it."""
    held, rows, budget = [], 0, run.options.window_bytes
    for part in parts:
        held.append(part)
        block = block_of(part)
        rows += len(block)
        budget -= block.nbytes + _BYTES_PER_KEY * len(block)
        if budget <= 0 and rows > 1:
            return held, True
    return held, False


def _apart(held: list[Keyed]) -> tuple[Keys, list[Block]]:
    """All keys, and the blocks. It empties the list, so that they are freed with the result."""
    keys, blocks = zip(*held)
    held.clear()
    return np.concatenate(keys), list(blocks)


def _sorted_rows(run: Run, parts: list[Block], sort: Callable[[], Index]) -> Iterator[SortedRows]:
    if not parts:
        return
    rows = sum(map(len, parts))
    row_bytes = sum(part.nbytes for part in parts) / rows
    if len(parts) > _FEW_PARTS and row_bytes < 1024:
        parts[:] = [join(parts)]
    size, options = rows * row_bytes, run.options
    whole = size <= options.whole_window() or (
        size <= options.whole_window(stacking=True) and has_unstacked(parts)
    )
    step = rows if whole else -(-rows // max(1, rows // options.rows_per_block(row_bytes)))
    step = min(step, options.block_rows or step)
    window = _Window(parts, sort, rows, at_once=step == rows)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield SortedRows(
            stop - start, int((stop - start) * row_bytes), partial(window.gather, start, stop)
        )


class _Window:
    """Rows that the first thread to gather any of them sorts.

    It lets go of them with the last gather, since generators keep it until the next one is full.
    """

    def __init__(
        self, parts: list[Block], sort: Callable[[], Index], rows: int, at_once: bool
    ) -> None:
        self._parts, self._sort, self._left, self._at_once = parts, sort, rows, at_once
        self._sorted: tuple[Gatherer, Index] | None = None
        self._lock = threading.Lock()

    def gather(self, start: int, stop: int) -> Block:
        with self._lock:
            if self._sorted is None:
                self._sorted = Gatherer(self._parts, self._at_once), self._sort()
                self._parts.clear()
            gatherer, order = self._sorted
            self._left -= stop - start
            if not self._left:
                self._sorted = None
        return gatherer.take(order[start:stop])


def _ranges(keys: Keys, level: int) -> Array:
    return (keys >> np.uint64(64 - _BITS * (level + 1))).astype(np.uint8) & ((1 << _BITS) - 1)


def _grouped(keys: Keys, rows: Block, level: int) -> Keyed:
    order = _ranges(keys, level).argsort(kind="stable")
    return keys[order], rows.take(order)


def _spill(file: IO[bytes], places: list[list[int]], held: list[Keyed], level: int) -> None:
    keys, blocks = _apart(held)
    rows = Gatherer(blocks)
    ranges = _ranges(keys, level)
    order = ranges.argsort(kind="stable")
    starts = ranges[order].searchsorted(np.arange(1, len(places), dtype=np.uint8))
    for offsets, members in zip(places, np.split(order, starts)):
        if len(members):
            offsets.append(file.tell())
            pickle.dump((keys[members], rows.take(members)), file, pickle.HIGHEST_PROTOCOL)
    file.flush()  # A forked child must inherit nothing that is still to be written.


def _load(file: IO[bytes], offset: int) -> Keyed:
    file.seek(offset)
    part: Keyed = pickle.load(file)
    return part
