"""Sorting blocks by random keys within the memory limit. Spilling does not change the order."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from feedline import _native
from feedline.core.block import Block, Keys, gather, join
from feedline.core.gathering import FEW_PARTS
from feedline.core.run import Run

_BITS = 6  # Each level of spilling divides the keys into 2**_BITS ranges.
_BYTES_PER_KEY = 16  # the key, and its share of the sort's own arrays

Keyed = tuple[Keys, Block]


class Picking(NamedTuple):
    """A block of sorted rows that is still to be gathered, on any thread."""

    rows: int
    nbytes: int
    block: Callable[[], Block]


def sort_by_key(run: Run, parts: Iterator[Keyed], level: int = 0) -> Iterator[Picking]:
    """All rows in the order of their keys, which are distinct and share `level` leading digits."""
    budget = run.options.memory_limit // 3  # Joining the parts makes a second copy of them.
    held, more = _fill(parts, budget)
    if not more or _BITS * (level + 1) > 64:
        held.extend(parts)
        yield from _sorted(run, held)
        return
    # The file has no name, so that not even `kill -9` leaves it behind.
    with tempfile.TemporaryFile(prefix="feedline-shuffle-") as file:
        places: list[list[int]] = [[] for _ in range(1 << _BITS)]
        while held:
            writing = run.shared.pool.submit(_spill, file, places, *_merge(held), level)
            try:
                held, _ = _fill(parts, budget)
            finally:
                writing.result()
        for offsets in places:
            yield from sort_by_key(run, (_load(file, offset) for offset in offsets), level + 1)


def _fill(parts: Iterator[Keyed], budget: int) -> tuple[list[Keyed], bool]:
    """The next parts up to a number of bytes, and whether they reached it."""
    held, rows = [], 0
    for keys, block in parts:
        held.append((keys, block))
        rows += len(block)
        budget -= block.nbytes + _BYTES_PER_KEY * len(block)
        if budget <= 0 and rows > 1:
            return held, True
    return held, False


def _merge(held: list[Keyed]) -> Keyed:
    """Joins the parts and empties the list, which frees them."""
    merged = np.concatenate([keys for keys, _ in held]), join([block for _, block in held])
    held.clear()
    return merged


def _sorted(run: Run, held: list[Keyed]) -> Iterator[Picking]:
    if not held:
        return
    if len(held) > FEW_PARTS:
        held = [_merge(held)]
    keys, parts = zip(*held)
    rows, row_bytes = sum(map(len, parts)), parts[0].nbytes / len(parts[0])
    order = run.offload(16 * rows, lambda: _native.sort_order(np.concatenate(keys)))

    def pick(start: int, stop: int) -> Block:
        # The pool takes tasks in order, so the sort is already running or done.
        return gather(parts, (order.result() if isinstance(order, Future) else order)[start:stop])

    step = -(-rows // max(1, rows // run.options.rows_per_block(row_bytes)))
    step = min(step, run.options.block_rows or step)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield Picking(stop - start, int((stop - start) * row_bytes), partial(pick, start, stop))


def _spill(file: IO[bytes], places: list[list[int]], keys: Keys, rows: Block, level: int) -> None:
    ranges = (keys >> np.uint64(64 - _BITS * (level + 1))).astype(np.uint8) & (len(places) - 1)
    order = ranges.argsort(kind="stable")
    ends = np.bincount(ranges, minlength=len(places)).cumsum()
    for offsets, members in zip(places, np.split(order, ends[:-1])):
        if len(members):
            offsets.append(file.tell())
            pickle.dump((keys[members], rows.take(members)), file, pickle.HIGHEST_PROTOCOL)


def _load(file: IO[bytes], offset: int) -> Keyed:
    file.seek(offset)
    part: Keyed = pickle.load(file)
    return part
