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
from feedline.data.columns import Index, Numbers, expand_ranges, offsets_of
from feedline.engine.run import Run
from feedline.plan.digest import digest
from feedline.sharing.deck import Deck, is_plain
from feedline.sharing.remaining import Remaining, RowSet
from feedline.sources.custom_rows import FromSource
from feedline.sources.files import ReadFiles
from feedline.sources.mapped_files import MappedRows
from feedline.sources.partitions import Mapper, PartitionedSource, Partitions
from feedline.state.format import describe


@dataclass(frozen=True, eq=False)
class Listing(PartitionedSource):
    """Stands in for a source. Read, it gives each row's place among those that were asked for.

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
    def of(cls, deck: Deck) -> Listing:
        """Of the whole source, also where the deck has only what remains of it."""
        source, whole = deck.source, deck.partitions
        if isinstance(source, Remaining):
            whole, source = source.whole, source.source
        if "listing" not in vars(deck):
            vars(deck)["listing"] = cls._of(source, whole)
        return vars(deck)["listing"]  # type: ignore[no-any-return]

    @classmethod
    def _of(cls, source: PartitionedSource, whole: Partitions) -> Listing:
        stored, plain, rows = source.file_sizes(), is_plain(source), None
        if isinstance(source, ReadFiles):
            files = source.files
        elif isinstance(source, MappedRows):
            files, rows = zip(*source.counted_files())
        elif isinstance(source, FromSource):  # Its bytes are estimates, which new data can change.
            names = [f"partition {name}" for name in source.names]
            return cls("", whole, names, source.whole.sizes.tolist(), stored, plain)
        else:
            name = digest(ascii(describe(getattr(source, "cache", source))).encode())
            return cls("", whole, [f"<{name}>"], [0], stored and [sum(stored)], plain)
        root = files[0].path.removesuffix(files[0].key)
        names, sizes = [file.key for file in files], [file.size for file in files]
        return cls(root, whole, names, sizes, stored, plain, rows, getattr(source, "window", None))

    @cached_property
    def _content(self) -> bytes:
        counts = np.bincount(self.whole.files).tolist()
        stored = self.stored != self.sizes and self.stored  # False where they are the sizes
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
        bounds, unit = offsets_of(self.rows), self.window or 1
        low = bounds.searchsorted(rows.starts, "right") - 1
        counts = bounds.searchsorted(rows.stops) - low
        files = expand_ranges(low, offsets_of(counts))
        starts = np.maximum(rows.starts.repeat(counts), bounds[files])
        sizes = np.minimum(rows.stops.repeat(counts), bounds[files + 1]) - starts
        return RowSet.of(Partitions(files, (starts - bounds[files]) * unit, sizes * unit))

    def in_source(self, by_file: RowSet) -> RowSet:
        """The reverse of `in_files`. It has only those windows whose tokens are all in the set."""
        if self.rows is None:
            return by_file
        ranges, unit = by_file.ranges(), self.window or 1
        firsts = offsets_of(self.rows)[ranges.files]
        stops = (ranges.starts + ranges.sizes) // unit
        return RowSet.of(RowSet(firsts - (-ranges.starts // unit), firsts + stops))

    # As a source

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self.whole

    def file_sizes(self) -> Sequence[int] | None:
        return self.stored

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        yield Block(Numbers(places := np.arange(first, last)), Numbers(places))

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        files, rows = partitions.places(first, last)
        if self.rows is not None:
            bounds = offsets_of(self.rows)
            files = bounds.searchsorted(rows, "right") - 1
            rows = rows - bounds[files]
        numbers, places = np.unique(files, return_inverse=True)
        bases = [run.origins.base(self.root + self.names[n], self.names[n]) for n in numbers]
        return rows + np.array(bases)[places]  # type: ignore[no-any-return]
