"""Rows that lie at known places in mapped files, as those of arrays and token files do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import Json
from feedline.engine.run import Run
from feedline.plan.node import tuning
from feedline.plan.seeds import derive, keys_at
from feedline.sources.fetch import Fetchable
from feedline.storage.listing import describe_files
from feedline.storage.mapping import check_unchanged, raise_fault, watched
from feedline.storage.store import File

_MOST_MAPPED = 4096  # files in a run; Linux allows a process 65,530 maps


@dataclass(frozen=True, eq=False)
class MappedRows(Fetchable):
    """Numbers the rows of all its files in turn, and gives those numbers."""

    entries: Sequence[str] = tuning()

    def counted_files(self) -> Sequence[tuple[File, int]]:
        """Each file, and how many rows it has."""
        raise NotImplementedError

    @cached_property
    def _files(self) -> list[File]:
        return [file for file, _ in self.counted_files()]

    @cached_property
    def _bounds(self) -> Index:
        return offsets_of([rows for _, rows in self.counted_files()])

    @property
    def length(self) -> int:
        return self._bounds.item(-1)

    @cached_property
    def is_remote(self) -> bool:  # type: ignore[override]
        return not all(file.store.is_local for file in self._files)

    def locate(self, rows: Index) -> tuple[Index, Index]:
        """The number of each row's file, and the row's number in that file."""
        files = self._bounds.searchsorted(rows, "right") - 1
        return files, rows - self._bounds[files]

    def by_file(self, rows: Index) -> Iterator[tuple[int, Index, Index]]:
        """For each file with some of `rows`: its number, their places, and their numbers in it."""
        files, own = self.locate(rows)
        order = files.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            if len(places):
                yield files.item(places[0]), places, own[places]

    def files_of(self, number: int) -> Sequence[File]:
        """All that is mapped to read the rows of one file."""
        return [self._files[number]]

    @contextmanager
    def reading(self, run: Run, numbers: Block) -> Iterator[None]:
        """A map shows what its file holds now, so the files are checked before and after a read."""
        touched = np.unique(self._bounds.searchsorted(numbers.data.values, "right") - 1).tolist()
        files = [f for number in touched for f in self.files_of(number) if f.store.is_local]
        check_unchanged(files)
        try:
            yield
        finally:
            _maps_of(run).check_faults()
            check_unchanged(files)

    def rows_at(self, run: Run, rows: Index) -> Block:
        origins, keys = np.empty_like(rows), np.empty(len(rows), np.uint64) if run.keyed else None
        for number, places, own in self.by_file(rows):
            file = self._files[number]
            origins[places] = own + run.origins.base(file.path, file.key)
            if keys is not None:
                keys[places] = keys_at(derive("row", file.key, run.salt), own)
        return Block(Numbers(rows), Numbers(origins), keys=keys)

    def local_paths(self) -> Sequence[str]:
        return self.entries

    def data_summary(self) -> dict[str, Json]:
        return describe_files(self._files)


class _Maps:
    """What a run has mapped, for all its streams."""

    def __init__(self) -> None:
        self._files: dict[File, int] = {}  # with the numbers that `_faulted` may hold, from 1 on
        self._faulted = np.zeros(1, np.int64)
        map_file = partial(_watched, self._files, count(1), self._faulted)
        self.open = lru_cache(_MOST_MAPPED)(lambda file: file.open(map_file))

    def check_faults(self) -> None:
        if faulted := self._faulted.item():
            (file,) = (file for file, number in self._files.copy().items() if number == faulted)
            raise_fault(file)

    def close(self) -> None:
        self.open.cache_clear()


def _watched(files: dict[File, int], numbers: Iterator[int], flag: Index, file: File) -> pa.Buffer:
    return watched(file, flag, files.setdefault(file, next(numbers)))


def _maps_of(run: Run) -> _Maps:
    return run.shared.single("mapped files", _Maps)


def opener(run: Run) -> Callable[[Any], Any]:
    """A function that gives `file.open(mapped)`, and keeps the latest results until the run ends.

    Their maps may be read only within `MappedRows.reading`, which notices a fault.
    """
    return _maps_of(run).open
