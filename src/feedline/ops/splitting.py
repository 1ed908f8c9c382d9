"""Train and validation splits that never leak, and the warning for those that do."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.block import Block
from feedline.core.errors import warn
from feedline.core.origins import ROW_BITS, ROW_MASK, first_origins
from feedline.core.plan import Op
from feedline.core.random import derive
from feedline.core.run import Run
from feedline.ops.mapping import Keep

_Words = NDArray[np.uint32]
_REVERSED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@dataclass(frozen=True, eq=False)
class Split(Keep):
    """Keeps the rows whose lot, a number in [0, 1) drawn from their origin, is in [low, high)."""

    low: float
    high: float
    seed: int

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        seeds = np.zeros(0, np.uint64)  # by source
        for block in blocks:
            new = run.origins.identities[len(seeds) :]
            seeds = np.append(
                seeds, np.array([derive("split", self.seed, i) for i in new], np.uint64)
            )
            origins = first_origins(block)
            lots = _lots(origins & ROW_MASK, seeds[origins >> ROW_BITS])
            yield block, (self.low <= lots) & (lots < self.high)


def split(plan: Op, fractions: Sequence[float], seed: int) -> list[Split]:
    shares = np.asarray(fractions, np.float64)
    if shares.ndim != 1 or not (shares >= 0).all() or not abs(shares.sum() - 1) < 1e-6:
        raise ValueError(
            f"fractions must be shares that add up to 1, such as [0.8, 0.2], not {fractions}"
        )
    bounds = [0.0, *shares.cumsum()[:-1].tolist(), 1.0]
    return [Split(plan, low, high, seed) for low, high in pairwise(bounds)]


def _lots(rows: Any, seeds: Any) -> Any:
    """A shuffled, Owen-scrambled van der Corput sequence (Burley, JCGT 2020).

    Lots are random, yet any stretch of rows covers [0, 1) evenly. So the parts of even a small file
    have the sizes asked for, within a few rows, and nothing needs to know the file's length.
    """
    shuffled = _reverse(_scramble(_reverse(rows.astype(np.uint32)), seeds.astype(np.uint32)))
    return _reverse(_scramble(shuffled, (seeds >> np.uint64(32)).astype(np.uint32))) * 2.0**-32


def _reverse(words: _Words) -> _Words:
    return _REVERSED[words.byteswap().view(np.uint8)].view(np.uint32)


def _scramble(words: _Words, seeds: _Words) -> _Words:
    """A bijection in which each bit depends only on the bits below it."""
    words = words + seeds
    for factor in (0x6C50B47C, 0xB82F1E52, 0xC7AFE638, 0x8D22F6E6):
        words ^= words * np.uint32(factor)
    return words


_cuts: weakref.WeakKeyDictionary[Op, set[tuple[str, int]]] = weakref.WeakKeyDictionary()


def note_cut(plan: Op, kind: str, count: int) -> None:
    """Warns once a dataset that reshuffles has had both take(n) and skip(n)."""
    if count <= 0 or not plan.reshuffles:
        return
    seen = _cuts.setdefault(plan, set())
    fresh = (kind, count) not in seen
    seen.add((kind, count))
    if fresh and {("take", count), ("skip", count)} <= seen:
        warn(
            f"take({count}) and skip({count}) after a shuffle do not split the data: each epoch "
            "reshuffles, so rows leak from one part into the other; use "
            "`train, valid = ds.split([0.8, 0.2])` and shuffle afterwards"
        )
