"""A source's files and partitions, in a form that a state keeps and that outlasts the files."""

from __future__ import annotations

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.engine.run import Run
from feedline.formats.scanned import Scanned
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.ranges import RowSet, cut_at
from feedline.sources.cached import CachedRows
from feedline.sources.custom_rows import FromSource
from feedline.sources.files import ReadFiles
from feedline.sources.mapped_files import MappedRows
from feedline.sources.partitions import Mapper, PartitionedSource, Partitions
from feedline.sources.tokens import ReadTokens
from feedline.state.format import describe
from feedline.storage.store import File


@dataclass(frozen=True, eq=False)
class Listing(PartitionedSource):
    """Stands in for a source. In place of the rows, it gives the positions that were asked for.

    Attributes:
        names: Of the files, within `root`. A source whose rows cannot be told apart by their
            files has a single name, which is its digest in angle brackets.
        sizes: Each file's bytes, or the rows in each partition of a user's source.
        stored: What the source's `file_sizes` gives.
        rows: Each file's number of rows, if the source numbers those of all its files in turn.
        window: The tokens in a row, if rows are windows of token files.
    """

    kind = "listing"

    root: str
    whole: Partitions
    names: Sequence[str]
    sizes: Sequence[int]
    stored: Sequence[int] | None
    is_plain: bool
    rows: Sequence[int] | None = None
    window: int | None = None

    @classmethod
    def of(cls, source: PartitionedSource, whole: Partitions) -> Listing:
        stored, plain, rows = source.file_sizes(), is_plain(source), None
        if isinstance(source, FromSource):  # Its bytes are estimates, which new data can change.
            names = [f"partition {name}" for name in source.names]
            return cls("", whole, names, source.whole.sizes.tolist(), stored, plain)
        if (files := files_in(source)) is None:
            plan = source.cache if isinstance(source, CachedRows) else source
            name = digest(ascii(describe(plan)).encode())
            return cls("", whole, [f"<{name}>"], [0], stored and [sum(stored)], plain)
        if isinstance(source, MappedRows):
            rows = tuple(count for _, count in source.counted_files())
        names, sizes = [file.key for file in files], [file.size for file in files]
        window = source.window if isinstance(source, ReadTokens) else None
        return cls(root_of(files), whole, names, sizes, stored, plain, rows, window)

    @cached_property
    def _content(self) -> bytes:
        counts = np.bincount(self.whole.files).tolist()
        stored = False if self.stored == self.sizes else self.stored  # This keeps states short.
        head = [counts, self.names, self.sizes, stored, self.is_plain, self.rows, self.window]
        sizes = self.whole.sizes  # Arrays have up to a million partitions, all of one size.
        starts = np.flatnonzero(np.diff(sizes, prepend=-1))
        runs: Index = np.r_[sizes[starts], np.diff(starts, append=len(sizes))]
        return json.dumps(head).encode() + b"\n" + runs.astype("<i8").tobytes()

    @cached_property
    def text(self) -> str:
        return base64.b64encode(zlib.compress(self._content)).decode()

    @cached_property
    def digest(self) -> str:
        return digest(self._content)

    @classmethod
    def from_text(cls, text: str, root: str) -> Listing:
        head, _, tail = zlib.decompress(base64.b64decode(text)).partition(b"\n")
        counts, names, sizes, stored, *others = json.loads(head)
        rows = np.repeat(*np.frombuffer(tail, "<i8").reshape(2, -1))
        files = np.repeat(np.arange(len(counts)), counts)
        bounds = offsets_of(rows)
        whole = Partitions(files, bounds[:-1] - bounds[offsets_of(counts)[files]], rows)
        return cls(root, whole, names, sizes, sizes if stored is False else stored, *others)

    # Files

    @property
    def has_files(self) -> bool:
        return not self.names[0].startswith("<")

    def identities(self, root: str | None) -> list[tuple[str, int, int]]:
        """Each file's name and size, and how often it was listed before. A folder that has gained
        or lost subfolders has another root, so names count from the one that is given."""
        within = "" if root is None else self.root.removeprefix(root)
        seen, found = Counter[tuple[str, int]](), []
        for name, size in zip(self.names, self.sizes):
            found.append((within + name, size, seen[name, size]))
            seen[name, size] += 1
        return found

    def in_files(self, rows: RowSet) -> RowSet:
        """Some of the source's rows, by file. Windows become their tokens."""
        if self.rows is None:
            return rows
        ranges, unit = cut_at(offsets_of(self.rows), rows.starts, rows.stops), self.window or 1
        return RowSet.of(Partitions(ranges.files, ranges.starts * unit, ranges.sizes * unit))

    def in_source(self, by_file: RowSet) -> RowSet:
        """The reverse of `in_files`. It has only those windows whose tokens are all in the set."""
        if self.rows is None:
            return by_file
        ranges, unit = by_file.ranges(), self.window or 1
        firsts = offsets_of(self.rows)[ranges.files]
        starts = (ranges.starts + unit - 1) // unit
        stops = np.minimum((ranges.starts + ranges.sizes) // unit, np.take(self.rows, ranges.files))
        return RowSet.of(RowSet(firsts + starts, firsts + stops))

    # As a source

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self.whole

    def file_sizes(self) -> Sequence[int] | None:
        return self.stored

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        positions = np.arange(first, last)
        yield Block(Numbers(positions), Numbers(positions))

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        files, rows = partitions.places(first, last)
        if self.rows is not None:
            bounds = offsets_of(self.rows)
            files = bounds.searchsorted(rows, "right") - 1
            rows = rows - bounds[files]
        numbers, places = np.unique(files, return_inverse=True)
        bases = [run.origins.base(self.root + self.names[n], self.names[n]) for n in numbers]
        return rows + np.array(bases)[places]  # type: ignore[no-any-return]


def files_in(source: Node) -> Sequence[File] | None:
    """Those of a source whose rows can be told apart by their files."""
    if isinstance(source, MappedRows):
        return [file for file, _ in source.counted_files()]
    return source.files if isinstance(source, ReadFiles) else None


def root_of(files: Sequence[File]) -> str:
    return files[0].path.removesuffix(files[0].key)


def common_root(roots: Sequence[str]) -> str | None:
    """The one that holds all the others, or None if the data has moved."""
    root = min(roots, key=len)
    return root if all(other.startswith(root) for other in roots) else None


def is_plain(source: PartitionedSource) -> bool:
    """Whether rows are about as large as they are stored. Compressed ones may be of any size."""
    if isinstance(source, ReadFiles):
        return isinstance(source.format, Scanned) and bool(source.index.stretches.seekable.all())
    return isinstance(source, Listing) and source.is_plain
