"""Row counts and marks of files, so that any range of rows can be read alone.

An index is a hidden JSON file beside the data, one for a set of shards. It only saves work: one
that is missing, stale or of another version is built again, with the same marks.
"""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.config import current_options
from feedline.data.columns import Index, offsets_of
from feedline.engine.progress import Bar, progress
from feedline.errors import DataError
from feedline.formats.base import Format, Position
from feedline.formats.marks import Marks, signature_of, stride_for
from feedline.formats.scanned import Scanned
from feedline.sources.partitions import Mapper, Partitions
from feedline.storage.commit import write_atomically
from feedline.storage.content import needs_no_decoding
from feedline.storage.listing import index_location
from feedline.storage.locations import split_location
from feedline.storage.restart_points import is_large
from feedline.storage.side_file import SideFile
from feedline.storage.store import File, Store

FORMAT, VERSION = "feedline.index", 1
Entry = dict[str, Any]


class FileMarks(NamedTuple):
    """The places at which reading a file can begin. A compressed file's only mark is its start."""

    rows: Index  # the row at each mark, and then the number of rows
    offsets: Sequence[int] | None
    lines: Sequence[int] | None = None
    shortcuts: FileMarks | None = None  # in a large compressed file; they cut no partitions

    @classmethod
    def of(cls, entry: Entry) -> FileMarks:
        count, offsets = entry["rows"], entry["offsets"]
        if offsets is None and entry.get("shortcuts"):
            shortcuts = cls.of(entry | {"offsets": entry["shortcuts"]})
            return cls(np.array([0, count]), None, None, shortcuts)
        stride = max(count, 1) if offsets is None else stride_for(count)
        return cls(np.append(np.arange(0, count, stride), count), offsets, entry.get("lines"))

    @property
    def length(self) -> int:
        return self.rows.item(-1)

    def start_for(self, row: int) -> Position | None:
        """The last mark at or before a row."""
        if not self.offsets:
            return self.shortcuts.start_for(row) if self.shortcuts else None
        mark = min(int(self.rows.searchsorted(row, "right")), len(self.offsets)) - 1
        return Position(self.offsets[mark], self.rows.item(mark), self.lines and self.lines[mark])  # type: ignore[arg-type]

    def stop_for(self, row: int) -> int | None:
        """The offset of the first mark at or after a row, or None for the file's end."""
        mark = int(self.rows.searchsorted(row))
        return self.offsets[mark] if self.offsets and mark < len(self.offsets) else None


class Stretches(NamedTuple):
    """The rows from each mark to the next, for all files. Rows are numbered through the files."""

    file_rows: Index  # the first row of each file, and then the number of rows
    rows: Index  # likewise, of each stretch
    starts: Index  # The offsets of the two marks, which count bytes if the format is `Scanned`.
    stops: Index
    seekable: NDArray[np.bool_]  # false for the one stretch of a compressed file
    row_bytes: float  # the mean in the files

    def holding(self, rows: Index) -> Index:
        return self.rows.searchsorted(rows, "right") - 1


class RowIndex:
    """The marks of a reader's files. With `recover`, damaged records count as rows."""

    def __init__(self, files: Sequence[File], format: Format, recover: bool) -> None:
        self._files, self._format, self._recover = files, format, recover
        self.marks: dict[int, FileMarks] = {}  # by file, as far as they are known
        self._partitions: dict[int, Partitions] = {}
        self.rank, self.world_size = 0, 1  # among the processes that may build it at once

    @property
    def complete(self) -> bool:
        return len(self.marks) == len(self._files)

    def subset(self, numbers: Sequence[int]) -> RowIndex:
        index = RowIndex([self._files[n] for n in numbers], self._format, self._recover)
        index.marks = {new: self.marks[old] for new, old in enumerate(numbers) if old in self.marks}
        return index

    def look_up(self) -> bool:
        """Reads footers and stored indexes, and no rows. Returns whether that was enough."""
        with suppress(DataError):
            self._fill(None)
        return self.complete

    def partitions(self, most: int, mapper: Mapper) -> Partitions:
        """Cuts the files at their marks, passing over some if there are more than `most`."""
        if most not in self._partitions:
            self._fill(mapper)
            marks = [self.marks[number].rows for number in range(len(self._files))]
            least = max(1, sum(rows.item(-1) for rows in marks) // most)
            bounds = [_thinned(rows, least) for rows in marks]
            files = np.repeat(np.arange(len(marks)), [len(rows) - 1 for rows in bounds])
            starts = np.concatenate([rows[:-1] for rows in bounds])
            stops = np.concatenate([rows[1:] for rows in bounds])
            self._partitions[most] = Partitions(files, starts, stops - starts)
        return self._partitions[most]

    @cached_property
    def stretches(self) -> Stretches:
        self._fill(map)
        marks = [self.marks[number] for number in range(len(self._files))]
        counts = np.array([len(own.rows) - 1 for own in marks])
        file_rows, sizes = offsets_of([own.length for own in marks]), [f.size for f in self._files]
        rows = np.concatenate([own.rows[:-1] for own in marks]) + file_rows[:-1].repeat(counts)
        offsets = (own.offsets or [0] * (len(own.rows) - 1) for own in marks)
        starts = np.fromiter(chain.from_iterable(offsets), np.int64)
        stops = np.roll(starts, -1)
        stops[counts.cumsum()[counts > 0] - 1] = np.array(sizes)[counts > 0]
        seekable = np.repeat([bool(own.offsets) for own in marks], counts)
        rows, row_bytes = np.append(rows, file_rows[-1]), sum(sizes) / max(file_rows.item(-1), 1)
        return Stretches(file_rows, rows, starts, stops, seekable, row_bytes)

    def _fill(self, mapper: Mapper | None) -> None:
        """Without a mapper to build indexes, it stops at the first file that has none."""
        start = len(self._files) * self.rank // self.world_size
        numbers = chain(range(start, len(self._files)), range(start))
        missing = [number for number in numbers if number not in self.marks]
        if not missing:
            return
        if not isinstance(format := self._format, Scanned):
            files = (self._files[number] for number in missing)
            found = (mapper or map)(partial(_footer_marks, format, self._recover), files)
            with progress("Counting", len(missing), "files") as bar:
                for number, marks in zip(missing, found):
                    self.marks[number] = marks
                    bar.advance(1)
            return
        framing = format.framing() + " with damage" * self._recover
        indexes: dict[str, _StoredIndex] = {}

        def unindexed() -> Iterator[tuple[int, _StoredIndex]]:
            for number in missing:
                file = self._files[number]
                if (location := index_location(file.location)) not in indexes:
                    indexes[location] = _StoredIndex(file.store, location)
                if entry := indexes[location].find(file, framing):
                    self.marks[number] = FileMarks.of(entry)
                else:
                    yield number, indexes[location]

        pending, done = unindexed(), 0
        if mapper is None:
            next(pending, None)
            return
        # Each rank begins at its own share of the files. After every few it saves their entries,
        # and sees the other ranks'. It saves ever less often, in case it is the only one at work.
        share = len(self._files) // self.world_size
        several = self.world_size > 1
        with progress("Counting") as bar:
            while some := list(islice(pending, max(share, done) // 8 + 1 if several else None)):
                files = (self._files[number] for number, _ in some)
                built = mapper(partial(_build, format, framing, self._recover, bar), files)
                for (number, stored), entry in zip(some, built):
                    self.marks[number] = FileMarks.of(entry)
                    stored.current[_name(self._files[number])] = entry
                for stored in dict.fromkeys(stored for _, stored in some):
                    stored.save()
                done += len(some)


def _thinned(rows: Index, least: int) -> Index:
    step = max(1, least * (len(rows) - 1) // max(rows.item(-1), 1))
    return rows if step == 1 else np.append(rows[:-1:step], rows[-1])


def _footer_marks(format: Format, recover: bool, file: File) -> FileMarks:
    try:
        return FileMarks(*format.marks(file))
    except DataError:
        if not recover:
            raise
        return FileMarks(np.array([0, 1]), None)  # Reading reports it as one damaged record.


def _build(format: Scanned, framing: str, recover: bool, bar: Bar, file: File) -> Entry:
    offsets, lines, options = Marks(), Marks(), replace(current_options(), block_rows=None)
    layout = format.layout(file, options)
    seekable = not layout.compression and needs_no_decoding(format.encoding)
    numbered = (seekable or is_large(file)) and layout.start.line is not None
    for chunk in format.chunks(file, options, recover):
        if chunk.damaged and not recover:
            raise format.errors(chunk, chunk.damaged)[0]
        if numbered:
            picked, counts = lines.wanted(len(chunk)), np.zeros(len(chunk), np.int64)
            places = format.errors(chunk, dict.fromkeys(picked, ""))
            counts[picked] = [(place.line or 1) - 1 for place in places]
            lines.add(counts)
        offsets.add(chunk.starts + (chunk.position.offset - format.header_size))
        bar.advance(len(chunk))
    return offsets.entry(file, framing, seekable) | ({"lines": lines.offsets} if numbered else {})


class _StoredIndex:
    """The entries of one index, in each of its copies."""

    def __init__(self, store: Store, location: str) -> None:
        self._file = SideFile(store, location, ".index.json")
        self._copies, self._known = self._file.contents(), list[dict[str, Entry]]()
        self.current: dict[str, Entry] = {}  # the entries that were found or built

    def _documents(self) -> Iterator[dict[str, Entry]]:
        yield from self._known.copy()
        for content in self._copies:
            self._known.append(_entries_in(content))
            yield self._known[-1]

    def find(self, file: File, framing: str) -> Entry | None:
        signature = signature_of(file, framing).items()
        entries: Iterable[Entry] = (known.get(_name(file), {}) for known in self._documents())
        if found := next((entry for entry in entries if signature <= entry.items()), None):
            self.current[_name(file)] = found
        return found

    def save(self) -> None:
        """Merges with what is stored by now. If two processes save at once, one's new entries are
        lost until it saves again, which can only cost work."""
        self._copies, self._known = self._file.contents(), []
        self._file.write(_index_of(dict(ChainMap(self.current, *self._documents()))))


def _name(file: File) -> str:
    return split_location(file.path)[1]


def save_index(store: Store, location: str, entries: dict[str, Entry]) -> None:
    write_atomically(store, location, _index_of(entries))


def _index_of(entries: dict[str, Entry]) -> bytes:
    document = {"format": FORMAT, "version": VERSION, "files": entries}
    return json.dumps(document, separators=(",", ":")).encode()


def _entries_in(content: bytes) -> dict[str, Entry]:
    with suppress(ValueError, KeyError, TypeError):
        document = json.loads(content)
        if (document["format"], document["version"]) == (FORMAT, VERSION):
            return dict(document["files"])
    return {}
