"""Word counts, which parts of a dataset can make separately and merge in any order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import (
    Dense,
    Index,
    Numbers,
    Packed,
    Strings,
    raw_bytes,
    type_name,
)
from feedline.data.lists import flatten
from feedline.data.string_kernels import strings_of
from feedline.data.structure import leaves
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.plan.node import Node

_UNWEIGHTED = np.zeros(0, np.int64)
WordBytes = tuple[str, Packed]  # the words' type, and their bytes with offsets


@dataclass(frozen=True)
class Counts:
    words: Dense  # distinct strings or int64
    counts: Index

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, index: Index) -> Self:
        return type(self)(self.words.take(index), self.counts[index])

    def ranked(self, most: int | None = None) -> Self:
        """The most frequent first, and equally frequent ones in sorted order."""
        if most is not None and most < len(self):  # Only the words that may be kept are sorted.
            least = np.partition(self.counts, -most)[-most]
            return self.take(np.flatnonzero(self.counts >= least)).ranked().take(np.arange(most))
        if isinstance(self.words, Strings):
            return self.take(_native.rank_words(*self.words.buffers(), self.counts))
        return self.take(np.lexsort((self.words.values, -self.counts)))


class Counter:
    """Running counts of text, bytes or integers. Empty strings are padding, and are left out."""

    def __init__(self) -> None:
        self._table = _native.WordTable(*Strings.from_objects([]).buffers())
        self._kind: str | None = None

    def add(self, words: Dense, weights: Index = _UNWEIGHTED) -> None:
        if len(words):
            self.add_column(kind_and_bytes(words), 0, 1, weights)

    def add_column(
        self, words: WordBytes, column: int, width: int, weights: Index = _UNWEIGHTED
    ) -> None:
        """Counts one column of `words`, which are rows of `width`."""
        kind, packed = words
        if self._kind not in (None, kind):
            raise TypeError(f"a field must keep one type, but its rows are {self._kind} and {kind}")
        self._kind = kind
        self._table.count(*packed, column, width, weights)

    def counts(self, least: int = 1) -> Counts:
        (data, offsets), counts = self._table.counted(least)
        if self._kind == "int64":
            return Counts(Numbers(data.view(np.int64)), counts)
        found = Counts(Strings.from_buffers((data, offsets), self._kind != "bytes"), counts)
        lengths = np.diff(offsets)
        return found if lengths.all() else found.take(np.flatnonzero(lengths))


def kind_and_bytes(words: Dense) -> WordBytes:
    """An integer is counted as a word of eight bytes."""
    if isinstance(words, Strings):
        return type_name(words.dtype), strings_of(words).buffers()
    if not np.can_cast(words.dtype, np.int64) or words.dtype == bool:
        raise TypeError(
            f"a vocabulary holds text, bytes or int64, not {type_name(words.dtype)}; "
            "read the field with another dtype=, or with defaults= if integers are missing"
        )
    data = raw_bytes(words.values.astype(np.int64, copy=False))
    return "int64", (data, np.arange(0, len(data) + 1, 8))


def merge(parts: Iterable[Counts]) -> Counts:
    total = Counter()
    for part in parts:
        total.add(part.words, weights=part.counts)
    return total.counts()


def check_finite(plan: Node) -> None:
    if plan.endless:
        raise ValueError(
            "an endless dataset cannot be counted; build the vocabulary before repeat()"
        )


def count_plan(plan: Node) -> Counts:
    """The counts of epoch 0."""
    check_finite(plan)
    with Run.start(plan) as run, progress("Fitting", rows_in(plan)) as bar:
        return count_blocks(run, bar.track(run.execute(plan)))


def count_blocks(run: Run, blocks: Iterator[Block]) -> Counts:
    """Counts every value in the elements' only field."""
    total = Counter()
    for block in run.deliverable(blocks):
        fields = leaves(block.data)
        if len(fields) != 1:
            raise TypeError(
                f"a vocabulary counts one field, but the elements have {len(fields)}; choose it "
                "first, as with select('tokens'), or count them all with fl.TableEncoder.fit"
            )
        total.add(flatten(fields[0])[1])
    return total.counts()
