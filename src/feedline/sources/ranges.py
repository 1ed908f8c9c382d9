"""Reading ranges of rows from files, as ranks and the loader ask for them.

A loader asks for thousands of short ranges. They are planned with NumPy, and many are read and
decoded in one job, since a Python call for each would cost more than its rows do.
"""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from feedline import _native
from feedline.config import Options
from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, expand_ranges, offsets_of
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Chunk, Layout, Position
from feedline.formats.scanned import Scanned
from feedline.plan.seeds import derive, mix
from feedline.sources.decoding import Decoded, Decoder, Job
from feedline.sources.downloads import REQUESTS, Download, Planned, ReadAhead, request
from feedline.sources.index import RowIndex
from feedline.sources.partitions import END, Partitions, RowRange
from feedline.storage.listing import index_location
from feedline.storage.locations import split_location
from feedline.storage.store import Store

_LEARNT_AT_ONCE = 512  # extents, as many as a loader's window has


def read_ranges(run: Run, decoder: Decoder, index: RowIndex, ranges: Partitions) -> Iterator[Block]:
    """These rows in this order. Neighbours read the bytes that they share once."""
    known = run.shared.single(id(decoder), partial(_KnownFiles, decoder))

    def plan() -> Iterator[Planned[Job]]:
        if len(ranges):
            yield from _Extents(run, known, index, ranges).plan()

    if known.is_remote:  # These threads mostly wait for bytes, which the run's own must not do.
        threads = run.shared.single("remote-jobs", partial(run.own_threads, REQUESTS, "remote"))
        return decoder.start(run, iter(ReadAhead(run, plan())), executor=threads)[1]
    return decoder.start(run, (job for planned in plan() for job in planned.items))[1]


class _KnownFiles:
    """What a run has worked out about each file from which it has read a short range."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.is_remote = not all(file.store.is_local for file in decoder.files)
        self.bases = np.full(len(decoder.files), -1)  # the origin of each file's row 0
        self.layouts: dict[int, Layout] = {}
        self.local: dict[int, tuple[bytes, int, int]] = {}  # as the kernel takes a file

    def learn(self, run: Run, format: Scanned, numbers: Index) -> None:
        files, new = self.decoder.files, set(numbers[self.bases[numbers] < 0].tolist())
        if self.is_remote:  # The format remembers the layouts.
            for task in [request(run, format.layout, files[n], run.options) for n in new]:
                task.result()
        for number in new:
            file = files[number]
            self.layouts[number] = format.layout(file, run.options)
            if type(file.store) is Store:
                self.local[number] = os.fsencode(file.anchor), file.size, int(file.stamp)
            self.bases[number] = run.origins.base(file.path, file.key)

    def read(self, spans: list[tuple[int, int, int]]) -> memoryview:
        """Bytes [start, stop) of each numbered file, end to end."""
        local, files = self.local, self.decoder.files
        ranges = [(*local[number], start, stop) for number, start, stop in spans if number in local]
        if len(ranges) == len(spans) and (data := _native.read_ranges(ranges)) is not None:
            return data.data
        return memoryview(
            b"".join([files[n].peek(stop - start, start) for n, start, stop in spans])
        )

    def close(self) -> None:
        """The run calls this, but no file is open."""


class _Extents:
    """An extent is the bytes between the marks around one range, or around several neighbours."""

    def __init__(self, run: Run, known: _KnownFiles, index: RowIndex, ranges: Partitions) -> None:
        self._run, self._known, self._decoder = run, known, known.decoder
        self._index, self._ranges = index, ranges
        stretches, files = index.stretches, ranges.files
        firsts = stretches.file_rows[files] + ranges.starts
        stops = firsts + ranges.sizes
        low, high = stretches.holding(firsts), stretches.holding(stops - 1)
        apart = np.ones(len(ranges) + 1, bool)
        apart[1:-1] = (
            (files[1:] != files[:-1]) | (firsts[1:] < stops[:-1]) | (low[1:] > high[:-1] + 1)
        )
        self._cuts = cuts = apart.nonzero()[0]  # Extent i holds the ranges [cuts[i], cuts[i + 1]).
        low, high = low[cuts[:-1]], high[cuts[1:] - 1]
        self._files = files[cuts[:-1]]
        self._starts, self._stops = stretches.starts[low], stretches.stops[high]
        self._seekable = stretches.seekable[low]
        # Where each extent and each range begins, among the records of all extents end to end.
        self._records = offsets_of(stretches.rows[high + 1] - stretches.rows[low])
        shifts = self._records[:-1] - stretches.rows[low]
        self._places = firsts + shifts.repeat(cuts[1:] - cuts[:-1])

    def plan(self) -> Iterator[Planned[Job]]:
        format, options, known = self._decoder.format, self._run.options, self._known
        if known.is_remote and not isinstance(format, Scanned):
            yield from self._fetched_by_format()
            return
        if not isinstance(format, Scanned) or options.block_rows:
            yield Planned(self._one_by_one(0, len(self._files)))
            return
        sizes = self._stops - self._starts
        short = self._seekable & (sizes <= options.block_bytes)
        groups = np.where(short, (sizes.cumsum() - sizes) // options.block_bytes, -1)
        cuts = (groups[1:] != groups[:-1]).nonzero()[0] + 1
        if known.is_remote:  # One round of requests serves many groups.
            known.learn(self._run, format, self._files[short][:_LEARNT_AT_ONCE])
        for low, high in pairwise([0, *cuts.tolist(), len(groups)]):
            if short[low]:
                known.learn(self._run, format, self._files[low:high])
                details = [known.layouts[n].details for n in self._files[low:high].tolist()]
                if details.count(details[0]) == len(details):
                    yield self._together(format, low, high)
                    continue
            yield Planned(self._one_by_one(low, high))

    def _together(self, format: Scanned, low: int, high: int) -> Planned[Job]:
        job = partial(self._read_together, format, low, high)
        if not self._known.is_remote:
            return Planned([job])
        files, starts, stops = self._files[low:high], self._starts[low:high], self._stops[low:high]
        download = Download(self._run, self._decoder.files, files, starts, stops)
        return Planned([partial(job, download)], int((stops - starts).sum()), download.tasks)

    def _fetched_by_format(self) -> Iterator[Planned[Job]]:
        """For a format that alone knows which bytes its chunks need."""
        run, decoder, row_bytes = self._run, self._decoder, self._index.stretches.row_bytes
        for rows, wanted in self._rows(0, len(self._files)):
            for chunk in filter(len, chunks_of(run.options, decoder, self._index, rows)):
                task = request(run, decoder.format.fetch, chunk)
                size = int(len(chunk) * row_bytes)
                yield Planned(decoder.jobs(run, [chunk], wanted), size, [task])

    def _rows(self, low: int, high: int) -> Iterator[tuple[RowRange, Index | None]]:
        """The rows that each extent spans, and which of them are wanted, unless all are."""
        ranges = self._ranges
        for first, last in pairwise(self._cuts[low : high + 1].tolist()):
            starts, sizes = ranges.starts[first:last], ranges.sizes[first:last]
            rows = RowRange(ranges.files.item(first), starts.item(0), int(starts[-1] + sizes[-1]))
            yield rows, expand_ranges(starts, offsets_of(sizes)) if len(starts) > 1 else None

    def _one_by_one(self, low: int, high: int, scanned: Chunk | None = None) -> Iterator[Job]:
        """`scanned` has the records of these extents, if they have been read already."""
        run, decoder = self._run, self._decoder
        offsets = offsets_of(self._stops[low:high] - self._starts[low:high]).tolist()
        for extent, (rows, wanted) in enumerate(self._rows(low, high)):
            chunks: Iterable[Chunk] = chunks_of(run.options, decoder, self._index, rows)
            if scanned and len(scanned.data) == offsets[-1]:
                records = self._records[low + extent :][:2] - self._records[low]
                own = scanned.only(slice(*records))
                chunks = [self._in_its_file(own, rows, *offsets[extent : extent + 2])]
            yield from decoder.jobs(run, chunks, wanted)

    def _in_its_file(self, records: Chunk, rows: RowRange, start: int, stop: int) -> Chunk:
        """An extent's records, which lie in bytes [start, stop), as reading it alone gives them."""
        file, layout = self._decoder.files[rows.file], self._known.layouts[rows.file]
        position = self._index.marks[rows.file].start_for(rows.start) or Position()
        spans = records.data[start:stop], records.starts - start, records.ends - start
        return Chunk(file, position, layout, *spans).between(rows.start, rows.stop)

    def _read_together(
        self, format: Scanned, low: int, high: int, download: Download | None = None
    ) -> Decoded:
        """If anything is amiss they are decoded again one by one, which tells each row's place."""
        run, decoder, ranges = self._run, self._decoder, self._ranges
        chunk = scanned = self._scanned(format, low, high, download)
        if chunk is not None:
            own = slice(self._cuts[low], self._cuts[high])
            files, sizes = ranges.files[own], ranges.sizes[own]
            offsets = offsets_of(sizes)
            if offsets[-1] < len(chunk):
                chunk = chunk.only(expand_ranges(self._places[own] - self._records[low], offsets))
            columns, faults = format.decode(chunk)
            if not faults:
                if decoder.file_columns:
                    columns = decoder.with_file_columns(columns, files.repeat(sizes))
                origins = expand_ranges(ranges.starts[own] + self._known.bases[files], offsets)
                block = Block(columns, Numbers(origins))
                if run.keyed:
                    block.keys = self._keys(
                        files, sizes, expand_ranges(ranges.starts[own], offsets)
                    )
                return Decoded(decoder.finish(run, block))
        return Decoded(None, rest=self._one_by_one(low, high, scanned))

    def _scanned(
        self, format: Scanned, low: int, high: int, download: Download | None
    ) -> Chunk | None:
        """The records of these extents, unless one is damaged or their number is wrong."""
        files, starts, stops = self._files[low:high], self._starts[low:high], self._stops[low:high]
        if download:
            data = download.result().data
        else:
            data = self._known.read(list(zip(files.tolist(), starts.tolist(), stops.tolist())))
        layout, count = self._known.layouts[files[0]], self._records[high] - self._records[low]
        scan = _native.Scan(True, False, END, getattr(self._run.options, format.limit))
        begins, ends, damaged, *_ = format.scan(data, scan, layout.details)
        if damaged or len(begins) != count:  # A file's last record may lack its separator.
            parts = [bytes(data[a:b]) for a, b in pairwise(offsets_of(stops - starts).tolist())]
            data = memoryview(format.joined(parts, layout.details))
            begins, ends, damaged, *_ = format.scan(data, scan, layout.details)
        if damaged or len(begins) != count:
            return None
        return Chunk(self._decoder.files[files[0]], Position(), layout, data, begins, ends)

    def _keys(self, files: Index, sizes: Index, rows: Index) -> Any:
        """`Run.row_keys` for all ranges at once."""
        numbers, places = np.unique(files, return_inverse=True)
        seeds = [derive("row", self._decoder.files[n].key, self._run.salt) for n in numbers]
        return mix((np.array(seeds, np.uint64) - np.uint64(1))[places].repeat(sizes), rows + 1)


def chunks_of(
    options: Options, decoder: Decoder, index: RowIndex, rows: RowRange
) -> Iterator[Chunk]:
    file, marks, format = decoder.files[rows.file], index.marks.get(rows.file), decoder.format
    start, stop = (
        (marks.start_for(rows.start), marks.stop_for(rows.stop)) if marks else (None, None)
    )
    for chunk in format.chunks(file, options, decoder.skips, start, stop):
        row = chunk.position.row
        if chunk.damaged and not decoder.skips and row + min(chunk.damaged) < rows.start:
            raise format.errors(chunk, chunk.damaged)[0]
        yield chunk.between(rows.start, rows.stop)
        if row + len(chunk) >= rows.stop:
            return
    if rows.stop != END and not decoder.skips:
        name = split_location(index_location(file.path))[1]
        raise DataError(f"the file has fewer rows than its index says; delete {name}", file.path)
