"""The file cache. It is a file of TFRecord records, so each has a checksum.

Each block is a record with its cursor, and then its pages. After the blocks come a table of those
records, a JSON manifest, and the manifest's offset.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Index, offsets_of
from feedline.data.cursor import Json, from_json, to_json
from feedline.data.structure import leaves
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.ops.cache import Recording
from feedline.ops.cache_pages import from_pages, to_pages
from feedline.plan.digest import digest, plan_digest
from feedline.plan.node import Node
from feedline.sources.cached import (
    ENOUGH_PARTITIONS,
    PARTITION_BYTES,
    StoredPass,
    gathered,
    value_bytes,
)
from feedline.storage.commit import remove_dead_drafts, replacing
from feedline.storage.listing import Path, find_files
from feedline.storage.locations import store_for
from feedline.storage.store import File, StorageOptions

FORMAT, VERSION = "feedline.cache", 4
_TAIL = len(_native.frame_record(bytes(8)))
_PAGES_IN_A_PARTITION = 8  # Reading a partition wastes about one page.
_LEAST_PAGE_BYTES = 256  # for each field, below which a pass over the whole cache gets slower


class FileStore:
    def __init__(self, path: Path, plan: Node, storage_options: StorageOptions) -> None:
        self._store, location = store_for(path, storage_options)
        if location.endswith(("/", os.sep)) or self._store.is_folder(location):
            location = f"{location.rstrip('/' + os.sep)}/dataset"
        self._location, self._plan = f"{location}.feedline-cache", plan
        # Set by the first pass that finds or fills the file. A function that counts its calls, say,
        # would otherwise make every epoch look like another pipeline.
        self._digest: str | None = None

    def _header(self) -> dict[str, Json]:
        """The digest is taken when a pass begins, which is when functions read their values."""
        plan = self._digest or plan_digest(self._plan)
        return {"format": FORMAT, "version": VERSION, "plan": plan}

    def stored(self) -> StoredPass | None:
        file = self._store.hold(self._location)  # Another builder may replace it.
        if file is None or file.size < _TAIL:
            return None
        try:
            end = file.size - _TAIL
            start = int.from_bytes(_record(file, end, file.size))
            manifest = json.loads(_record(file, start, end))
        except DataError:
            return None  # Cut short by a copy, say; it will be written again.
        if not self._header().items() <= manifest.items():
            return None
        if any(_listing_digest(entry) != saved for entry, saved in manifest["listings"].items()):
            return None
        self._digest, reader = manifest["plan"], _Reader(file, manifest, start)
        sources, lengths, size = manifest["sources"], manifest["lengths"], manifest["size"]
        return StoredPass(sources, lengths, size, reader.block, reader.take)

    @contextmanager
    def recording(self, run: Run) -> Iterator[Recording]:
        header, ends, lengths = self._header(), [0], list[int]()
        layouts: dict[str, int] = {}  # the number of each distinct one
        layout_numbers, size = list[int](), 0
        table = [np.zeros((0, 2), np.int64)]  # the rows and the bytes of each record
        listings: dict[str, str | None] = {}

        def note_files(step: Node, plan: Node) -> None:
            """The files that `flat_map` opens are in no plan, so they are noted as they come."""
            for node in plan.walk():
                for entry in node.local_paths():
                    listings[entry] = listings.get(entry) or _listing_digest(entry)

        def add(block: Block) -> None:
            nonlocal size
            block_bytes = value_bytes(block)
            size += block_bytes
            cuts = _page_cuts(block, block_bytes, size)
            layout, pages = to_pages(block, cuts)
            cursor = json.dumps(to_json(block.cursor)).encode()
            records = list(map(_native.frame_record, [cursor, *pages]))
            output.write(b"".join(records))
            table.append(np.column_stack([np.diff(cuts, prepend=0), list(map(len, records))]))
            layout_numbers.append(layouts.setdefault(json.dumps(layout), len(layouts)))
            ends.append(ends[-1] + sum(map(len, records)))
            lengths.append(len(block))

        remove_dead_drafts(self._store, self._location)
        with replacing(self._store, self._location) as output:
            yield Recording(add, (note_files, *run.inner_plan_hooks))
            manifest = header | {
                "sources": run.origins.sources(),
                "ends": ends,
                "lengths": lengths,
                "layouts": list(map(json.loads, layouts)),
                "layout numbers": layout_numbers,
                "size": size,
                "listings": listings,
            }
            record = _native.frame_record(np.concatenate(table).tobytes())
            output.write(record)
            output.write(_native.frame_record(json.dumps(manifest).encode()))
            output.write(_native.frame_record((ends[-1] + len(record)).to_bytes(8)))
        self._digest = header["plan"]


def _listing_digest(entry: str) -> str | None:
    """Changes when a path, folder or glob matches other files, or one of them is written."""
    try:
        files = [file for file in find_files(entry) if not file.path.endswith(".feedline-cache")]
    except (OSError, DataError):
        return None
    return digest(ascii([file.provenance() for file in files]).encode())


def _page_cuts(block: Block, block_bytes: int, cached_bytes: int) -> Index:
    """Pages grow with the cache, as the partitions of `CachedRows` do."""
    partition = min(cached_bytes // ENOUGH_PARTITIONS, PARTITION_BYTES)
    page = max(partition // _PAGES_IN_A_PARTITION, _LEAST_PAGE_BYTES * len(leaves(block.data)), 1)
    count = min(-(-block_bytes // page), len(block))
    return np.arange(count + 1) * len(block) // count


class _Reader:
    """Reads blocks or rows from a complete file, on any number of threads."""

    def __init__(self, file: File, manifest: dict[str, Json], manifest_offset: int) -> None:
        self._file, self._ends, self._manifest_offset = file, manifest["ends"], manifest_offset
        self._layouts = manifest["layouts"]
        self._layout_numbers = np.array(manifest["layout numbers"])
        self._block_rows = offsets_of(manifest["lengths"])

    def block(self, number: int) -> Block:
        data, starts, ends = _records(self._file, [self._ends[number : number + 2]])
        layout, (first, last) = self._layout_numbers[number], self._block_rows[number : number + 2]
        block = from_pages(self._layouts[layout], data, starts[1:], int(last - first))
        block.cursor = from_json(json.loads(data[starts[0] : ends[0]]))
        return block

    def take(self, rows: Index) -> Block:
        blocks = self._block_rows.searchsorted(rows, "right") - 1
        return gathered(self._layout_numbers[blocks], rows, self._take_alike)

    @cached_property
    def _table(self) -> tuple[Index, Index]:
        """The first row and the offset of each record."""
        table = _record(self._file, self._ends[-1], self._manifest_offset)
        rows, sizes = np.frombuffer(table, np.int64).reshape(-1, 2).T
        return offsets_of(rows), offsets_of(sizes)

    def _take_alike(self, layout: int, rows: Index) -> Block:
        firsts, offsets = self._table
        pages, places = np.unique(firsts.searchsorted(rows, "right") - 1, return_inverse=True)
        apart = pages[1:] != pages[:-1] + 1
        starts, stops = pages[np.append(True, apart)], pages[np.append(apart, True)] + 1
        data, begins, _ = _records(self._file, np.c_[offsets[starts], offsets[stops]].tolist())
        before = offsets_of(firsts[pages + 1] - firsts[pages])
        block = from_pages(self._layouts[layout], data, begins, before.item(-1))
        return block.take(rows + (before[:-1] - firsts[pages])[places])


def _records(file: File, spans: list[list[int]]) -> tuple[bytes, Index, Index]:
    """The bytes of some spans end to end, and the bounds of the payloads in them."""
    data = b"".join([file.peek(max(stop - start, 1), start) for start, stop in spans])
    scan = _native.Scan(True, False, len(data) + 1, len(data))
    starts, ends, damaged, *_ = _native.scan_records(data, scan)
    if damaged or not len(starts):
        raise DataError("the cache is damaged; delete it, and it will be written again", file.path)
    return data, starts, ends


def _record(file: File, start: int, stop: int) -> bytes:
    data, starts, ends = _records(file, [[start, stop]])
    return data[starts[0] : ends[0]]
