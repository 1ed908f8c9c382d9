"""The sources that list files, and read those of any format in parallel and in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from feedline.config import MIB
from feedline.data.block import Block, discard
from feedline.data.columns import Column, Index, Strings
from feedline.data.cursor import START, Cursor, Json, Point
from feedline.engine.interleaver import Interleaver, point_after
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Chunk, Format, Position, Projection
from feedline.formats.scanned import Scanned
from feedline.plan.node import UNKNOWN, EpochCounter, Node, RowWise, argument, setting, tuning
from feedline.plan.seeds import permutation
from feedline.sources.by_number import FileRowNumbers, ReadRows
from feedline.sources.decoding import Decoder
from feedline.sources.index import RowIndex
from feedline.sources.partitions import (
    Mapper,
    PartitionedSource,
    Partitions,
    RandomAccessSource,
    Ranges,
    RowRange,
)
from feedline.sources.ranges import chunks_of, read_ranges
from feedline.storage.listing import describe_files
from feedline.storage.store import File

_FAR = 1000  # rows, from which a seek is cheaper than decoding them
_INFLATED_AHEAD = 16  # chunks of a compressed file whose turn has not come
_MOST_HELD = 128 * MIB  # of interleaved files' stretches, when reading by number


@dataclass(frozen=True, eq=False)
class FileSource(PartitionedSource):
    files: tuple[File, ...]
    shuffle_files: bool = setting("shuffle_files")
    seed: int = setting("seed")
    counter: EpochCounter | None = tuning()
    # The paths and globs that the user gave, so that a cache can list them again.
    entries: Sequence[str] = field(default=(), kw_only=True, metadata={"tuning": True})

    @property
    def randomizes_order(self) -> bool:  # type: ignore[override]
        return self.shuffle_files

    def order(self, run: Run) -> Index:
        if not self.counter:
            return np.arange(len(self.files))
        return permutation(run.seed("files", self.seed, self.counter), len(self.files))

    def local_paths(self) -> Sequence[str]:
        return self.entries or [file.location for file in self.files if file.store.is_local]

    def order_seed(self, run: Run) -> int | None:
        return run.seed("lanes", self.seed, self.counter) if self.counter else None

    def data_summary(self) -> dict[str, Json]:
        return describe_files(self.files)

    def __repr__(self) -> str:
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return f"{self.kind}({self.files[0].path!r}{more})"


class ListFiles(FileSource, RandomAccessSource):
    kind = "list_files"

    @property
    def length(self) -> int:
        return len(self.files)

    def unstable_origins(self) -> str | None:
        return "a new file renumbers the paths of list_files; pass by=lambda path: path"

    def rows_at(self, run: Run, rows: Index) -> Block:
        paths = Strings.from_objects([self.files[row].location for row in rows.tolist()])
        return run.memory_rows(paths, self.kind, rows)

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        order, step = self.order(run), run.options.rows_per_block(256)
        for first in range(point.get("row", 0), len(order), step):
            yield self.rows_at(run, order[first : first + step]).at(row=first)


@dataclass(frozen=True, eq=False)
class ReadFiles(FileSource):
    """Interleaves files. Its restart point is an `Interleaver`'s, with the files "opened" so far.

    A file's token is its "number" in this pass's order. Its own restart point is a chunk's
    "offset", "row" and "line", and the file's "size".
    """

    format: Format = tuning()  # Caches go by `arguments`, which outlast changes to a format's code.
    cycle_length: int = setting("cycle_length")
    block_length: int = setting("block_length")
    on_error: str = setting("on_error")
    arguments: Mapping[str, Any] = argument()  # what the format was made with
    # Fields that are appended to each row. Row i of each column is the value for all of file i.
    file_columns: Mapping[str, Column] = field(default_factory=dict)
    # Copies that the optimiser makes share the index, and have a decoder of their own.
    index: RowIndex = tuning(None)
    decoder: Decoder = tuning(None)
    unasked_fields: tuple[str, ...] = tuning(())  # the partition columns that came by default
    shuffle_window: int = tuning(0)  # the rows in a window of the next step, if that is a shuffle

    def __post_init__(self) -> None:
        skips = self.on_error == "skip"
        if self.index is None:
            object.__setattr__(self, "index", RowIndex(self.files, self.format, skips))
            decoder = Decoder(self.files, self.format, skips, self.file_columns)
            object.__setattr__(self, "decoder", decoder)

    @property
    def kind(self) -> str:
        return f"read_{self.format.name}"

    @property
    def count_follows_data(self) -> bool:  # type: ignore[override]
        return self.on_error == "skip"

    @property
    def can_seek(self) -> bool:  # type: ignore[override]
        return self.on_error != "skip"

    def settings(self) -> dict[str, Json]:
        appended = {"appended": list(self.file_columns)} if self.file_columns else {}
        return {**super().settings(), **self.format.settings(), **appended}

    def provenance(self) -> Any:
        given = sorted((name, value) for name, value in self.arguments.items() if value is not None)
        keys = [file.key for file in self.files]
        return self.kind, sorted(self.settings().items()), given, self.files, keys

    def __repr__(self) -> str:
        fused, kept = self.decoder.fused, self.decoder.kept
        narrowed = f".select({', '.join(map(repr, kept))})" if kept else ""
        return FileSource.__repr__(self) + narrowed + (f".{fused!r}" if fused else "")

    # Reading in order

    @cached_property
    def cycle(self) -> int:
        """How many files are open at once."""
        return min(self.cycle_length, len(self.files))

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        source, decoder = self, self.decoder
        if self.shuffle_window:
            format = decoder.format.for_shuffle(self.shuffle_window, run.options)
            source = replace(self, decoder=replace(decoder, format=format))
        inputs = _OpenFiles(run.beside(self.cycle), source, self.cycle, point.get("opened", 0))
        return Interleaver(run, inputs, self.cycle, self.block_length, point).blocks()

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        if cursor.point or cursor.skip < _FAR or not self.can_seek:
            return cursor
        if not self.index.look_up() and self.cycle > 1:
            return cursor
        order, left = self.order(run).tolist(), cursor.skip

        def length_of(place: int) -> int:
            """Without an index it scans, but no further than the position."""
            nonlocal left
            if marks := self.index.marks.get(order[place]):
                rows = marks.length
            else:
                rows = self._scanned_rows(run, self.files[order[place]], left)
            left -= rows
            return rows

        return Cursor(point_after(left, length_of, len(order), self.cycle, self.block_length))

    def check_size(self, number: int, point: Point) -> None:
        """Refuses a restart point that was saved from another version of a file."""
        if point and point["size"] != (file := self.files[number]).size:
            reason = f"the file had {point['size']} bytes when this state was saved"
            raise DataError(f"{reason}, and now has {file.size}", file.path)

    def by_number(self, gap: int = 16_384) -> Node:
        if self.decoder.skips or not self.index.look_up():
            return self
        stretches = self.index.stretches
        longest = np.diff(stretches.rows).max(initial=0)
        if not (longest and stretches.seekable.all()):
            return self
        if longest * self.cycle > gap and not isinstance(self.format, Scanned):
            return self  # Every row group would be decoded whole.
        if (self.cycle - 1) * longest * stretches.row_bytes > _MOST_HELD:
            return self
        return ReadRows(FileRowNumbers(self), self)

    def _scanned_rows(self, run: Run, file: File, most: int) -> int:
        rows = 0
        for chunk in self.format.chunks(file, run.options):
            rows = chunk.position.row + len(chunk)
            if chunk.damaged or rows > most:  # Reading the file reports the damage.
                return most + 1
        return rows

    def output_count(self, counts: Sequence[int]) -> int:
        if self.count_follows_data or not self.index.complete:
            return UNKNOWN
        return sum(marks.length for marks in self.index.marks.values())

    def look_up_count(self, scan: bool = False) -> None:
        if not self.count_follows_data and not self.index.look_up() and scan:
            self.partitions()

    # Partitions

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        return self.index.partitions(most or 16_384, mapper)

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        decoder = self.decoder
        chunks = (c for rows in ranges for c in chunks_of(run.options, decoder, self.index, rows))
        return decoder.start(run, decoder.jobs(run, chunks))[1]

    def read_positions(
        self, run: Run, partitions: Partitions, first: int, last: int
    ) -> Iterator[Block]:
        return read_ranges(run, self.decoder, self.index, partitions.between(first, last))

    def share_counting(self, rank: int, world_size: int) -> None:
        self.index.rank, self.index.world_size = rank, world_size

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        files, rows = partitions.places(first, last)
        used, bases = np.flatnonzero(np.bincount(files)), np.zeros(len(self.files), np.int64)
        bases[used] = [run.origins.base(self.files[n].path, self.files[n].key) for n in used]
        return rows + bases[files]

    @cached_property
    def _sizes(self) -> list[int]:
        return [file.size for file in self.files]

    def file_sizes(self) -> Sequence[int]:
        return self._sizes

    def only(self, ranges: Sequence[RowRange]) -> Node:
        numbers = list(dict.fromkeys(rows.file for rows in ranges))
        files, places = tuple(self.files[n] for n in numbers), np.array(numbers, np.int64)
        columns = {name: column.take(places) for name, column in self.file_columns.items()}
        decoder = replace(self.decoder, files=files, file_columns=columns)
        index = self.index.subset(numbers)
        source = replace(self, files=files, file_columns=columns, index=index, decoder=decoder)
        renumbered = {old: new for new, old in enumerate(numbers)}
        return Ranges(source, [rows._replace(file=renumbered[rows.file]) for rows in ranges])

    # Column pushdown

    def field_names(self) -> Sequence[str] | None:
        names = None if self.decoder.fused else self.decoder.kept or self.format.field_names()
        return names and list(dict.fromkeys([*names, *self.decoder.file_columns]))

    @property
    def columns(self) -> int:
        return len(self.decoder.format.field_names() or ())

    def project(self, names: Sequence[str]) -> Node:
        return self._projected(Projection(tuple(names)), None)

    def fuse(self, step: RowWise, used: Projection | None) -> Node | None:
        if self.decoder.fused:
            return None
        if used is None:
            return replace(self, decoder=replace(self.decoder, fused=step))
        return self._projected(used, step)

    def for_shuffle(self, window: int) -> Node:
        return replace(self, shuffle_window=window) if self.decoder.fused else self

    def _projected(self, used: Projection, step: RowWise | None) -> Node:
        wanted, decoder = set(used.names), self.decoder
        appended = {name: c for name, c in decoder.file_columns.items() if name in wanted}
        format = self.format
        if not decoder.skips:  # A bad value in any column still costs its row.
            own = tuple(name for name in used.names if name not in appended)
            stacks = tuple(names for names in used.stacks if appended.keys().isdisjoint(names))
            mixed = (name for names in used.stacks if names not in stacks for name in names)
            alone = used.unstacked.union(mixed).difference(appended)
            first = tuple(format.field_names() or ())[:1]
            format = format.project(Projection(own or first, stacks, alone))
        kept = None if step else used.names
        decoder = replace(decoder, format=format, file_columns=appended, kept=kept, fused=step)
        return replace(self, decoder=decoder)


class _OpenFiles:
    """Gives `Interleaver` the files, and starts on those to come so that no thread idles."""

    def __init__(self, run: Run, source: ReadFiles, cycle: int, opened: int) -> None:
        self._run, self._source, self._opened = run, source, opened
        self._order = source.order(run).tolist()
        self._early: dict[int, tuple[Any, Iterator[Block]]] = {}
        threads = run.options.threads
        self._ahead, self._lead = 1 + -(-(threads + 1) // cycle), max(threads, min(cycle, 8))
        if source.format.open_file_bytes and self._lead > 1:
            self._lead -= 1
        if source.decoder.format.gives_large_blocks():
            self._ahead = -(-threads // cycle)
        # A compressed file is inflated by one thread, so the spare threads work on later files.
        self._spare_threads = threads - cycle

    @property
    def position(self) -> Point:
        return {"opened": self._opened}

    def open_next(self) -> tuple[Point, Iterator[Block]] | None:
        if (place := self._opened) == len(self._order):
            return None
        self._opened += 1
        early = place in self._early
        results, blocks = self._early.pop(place) if early else self._start(place, START)
        results.ahead = self._ahead
        budget = self._run.shared.budget
        size = self._run.options.block_bytes + self._source.format.open_file_bytes
        while (later := self._opened + len(self._early)) < len(self._order):
            if len(self._early) >= self._lead or not budget.allows(len(self._early) * size):
                break
            self._early[later] = self._start(later, START)
        return {"number": place}, blocks

    def reopen(self, token: Point, cursor: Cursor) -> Iterator[Block]:
        results, blocks = self._start(token["number"], cursor)
        results.ahead = self._ahead
        return blocks

    def _start(self, place: int, cursor: Cursor) -> tuple[Any, Iterator[Block]]:
        """Begins to read one file in the background, one chunk ahead."""
        run, decoder, number = self._run, self._source.decoder, self._order[place]
        file, (point, skip) = self._source.files[number], cursor
        self._source.check_size(number, point)
        start = Position(point["offset"], point["row"], point["line"]) if point else None
        first = point.get("row", 0) + skip
        if skip >= _FAR and not decoder.skips and (marks := self._source.index.marks.get(number)):
            start = marks.start_for(first) or start
        passed: list[int] = []  # the row of the first chunk that is decoded
        started: list[Any] = []

        def chunks() -> Iterator[Chunk]:
            for chunk in decoder.format.chunks(file, run.options, decoder.skips, start):
                row = chunk.position.row
                if passed or decoder.skips or chunk.damaged or row + len(chunk) > first:
                    if not passed:
                        passed.append(row)
                    if chunk.layout.compression and 0 <= place - self._opened < self._spare_threads:
                        for results in started:
                            results.ahead = _INFLATED_AHEAD
                    yield chunk

        results, decoded = decoder.start(run, decoder.jobs(run, chunks()), ahead=1)
        started.append(results)

        def blocks() -> Iterator[Block]:
            if (block := next(decoded, None)) is not None:
                yield from discard(chain([block], decoded), first - passed[0])

        return results, blocks() if skip else decoded
