"""Reading ranges of rows from files, as ranks and the loader ask for them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedline import _native
from feedline.config import Options
from feedline.data.block import Block
from feedline.data.columns import Numbers, expand_ranges, offsets_of
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Chunk, Layout, Position
from feedline.formats.scanned import Scanned
from feedline.sources.decoding import Decoded, Decoder, Job
from feedline.sources.index import RowIndex
from feedline.sources.partitions import END, RowRange
from feedline.storage.listing import index_location
from feedline.storage.locations import split_location
from feedline.storage.store import read_joined


class _Extent(NamedTuple):
    """The bytes between the marks around a range of rows."""

    rows: RowRange
    start: int
    stop: int
    first_row: int
    records: int  # in those bytes
    layout: Layout


def range_jobs(
    run: Run, decoder: Decoder, index: RowIndex, ranges: Iterable[RowRange]
) -> Iterator[Job]:
    """Short ranges are read and decoded together, as each call costs more than its rows do."""
    group: list[_Extent] = []
    size = 0
    for rows in ranges:
        extent = _extent(run.options, decoder, index, rows)
        alike = extent and group and extent.layout.details == group[0].layout.details
        if group and (not alike or size >= run.options.block_bytes):
            yield partial(_read_together, run, decoder, index, group)
            group, size = [], 0
        if extent:
            group.append(extent)
            size += extent.stop - extent.start
        else:
            yield from decoder.jobs(run, _chunks(run.options, decoder, index, rows))
    if group:
        yield partial(_read_together, run, decoder, index, group)


def _extent(options: Options, decoder: Decoder, index: RowIndex, rows: RowRange) -> _Extent | None:
    """None unless the range is short, and in a plain stream of records."""
    marks, file = index.marks.get(rows.file), decoder.files[rows.file]
    if not (isinstance(decoder.format, Scanned) and marks and marks.offsets) or options.block_rows:
        return None
    low, high = marks.rows.searchsorted([rows.start + 1, min(rows.stop, marks.length)]).tolist()
    start = marks.offsets[low - 1]
    stop = marks.offsets[high] if high < len(marks.offsets) else file.size
    if stop - start > options.block_bytes or rows.stop > marks.length:
        return None
    first = marks.rows.item(low - 1)
    layout = decoder.format.layout(file, options)
    return _Extent(rows, start, stop, first, marks.rows.item(high) - first, layout)


def _read_together(run: Run, decoder: Decoder, index: RowIndex, group: list[_Extent]) -> Decoded:
    """Anything amiss is left to a second reading, range by range, which knows each row's place."""
    format, files = decoder.format, [decoder.files[extent.rows.file] for extent in group]
    assert isinstance(format, Scanned)
    layout, before = group[0].layout, offsets_of([extent.records for extent in group])
    data = read_joined([(file, extent.start, extent.stop) for file, extent in zip(files, group)])
    scan = _native.Scan(True, False, END, getattr(run.options, format.limit))
    starts, ends, damaged, *_ = format.scan(data, scan, layout.details)
    if damaged or len(starts) != before[-1]:  # A file's last record may lack its separator.
        bounds = pairwise(offsets_of([extent.stop - extent.start for extent in group]).tolist())
        data = memoryview(format.joined([bytes(data[a:b]) for a, b in bounds], layout.details))
        starts, ends, damaged, *_ = format.scan(data, scan, layout.details)

    if not damaged and len(starts) == before[-1]:
        firsts, stops = np.array([extent.rows[1:] for extent in group]).T
        offsets = offsets_of(stops - firsts)
        chunk = Chunk(files[0], Position(), layout, data, starts, ends)
        if offsets[-1] < len(chunk):
            skipped = firsts - [extent.first_row for extent in group]
            chunk = chunk.only(expand_ranges(before[:-1] + skipped, offsets))
        columns, faults = format.decode(chunk)
        if not faults:
            if decoder.file_columns:
                numbers = np.repeat([extent.rows.file for extent in group], stops - firsts)
                columns = decoder.with_file_columns(columns, numbers)
            bases = [run.origins.base(file.path, file.key) for file in files]
            block = Block(columns, Numbers(expand_ranges(firsts + bases, offsets)))
            if run.keyed:
                spans = zip(files, firsts.tolist(), (stops - firsts).tolist())
                block.keys = np.concatenate([run.row_keys(f.key, a, n) for f, a, n in spans])
            return Decoded(decoder.finish(run, block))
    chunks = (c for extent in group for c in _chunks(run.options, decoder, index, extent.rows))
    return Decoded(None, rest=filter(len, chunks))


def _chunks(options: Options, decoder: Decoder, index: RowIndex, rows: RowRange) -> Iterator[Chunk]:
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
