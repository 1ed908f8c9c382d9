"""`read_tokens`: a source of row numbers, and a step that fetches those rows from mapped files.

The optimiser moves the fetch after shuffles, so they permute numbers and no token is read early.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, offsets_of
from feedline.data.cursor import Cursor, Json
from feedline.data.feed import Feed
from feedline.data.lists import Lists
from feedline.engine.run import Run
from feedline.plan.node import Node, RowWise, argument, setting, tuning
from feedline.sources.file_rows import block_of, by_file, locate
from feedline.sources.partitions import RandomAccessSource
from feedline.sources.token_files import MappedFile, TokenFile
from feedline.storage.listing import describe_files

_MOST_MAPPED = 128  # files at once, since each map holds a descriptor


@dataclass(frozen=True, eq=False)
class ReadTokens(RandomAccessSource):
    """Numbers the documents, or the windows, of all the files in turn."""

    kind = "read_tokens"

    files: tuple[TokenFile, ...] = argument()
    window: int | None = setting("length")
    entries: Sequence[str] = tuning()

    @cached_property
    def bounds(self) -> Index:
        return offsets_of(
            [f.tokens // self.window if self.window else f.documents for f in self.files]
        )

    @property
    def length(self) -> int:
        return int(self.bounds[-1])

    def rows_at(self, run: Run, rows: Index) -> Block:
        block = block_of(run, lambda number: self.files[number].data, *locate(self.bounds, rows))
        return block.with_data(Numbers(rows))

    def local_paths(self) -> Sequence[str]:
        return self.entries

    def data_summary(self) -> dict[str, Json]:
        types = sorted({file.dtype.name for file in self.files})
        return describe_files([f.data for f in self.files]) | {"dtype": types, "rows": self.length}


@dataclass(frozen=True, eq=False)
class FetchTokens(RowWise):
    kind = "fetch_tokens"
    deferred = True

    source: ReadTokens = tuning()  # The same node is among those before it.
    batch: int = tuning(1)

    def for_batches_of(self, size: int) -> Node:
        return replace(self, batch=size)

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        feed, source = Feed(run.open(self.input, cursor)), self.source
        maps = run.shared.single("token files", _Maps)
        tokens = sum(file.tokens for file in source.files) / max(source.length, 1)
        most = run.options.rows_per_block(4 * tokens + 16)
        most = most - most % self.batch or most  # Whole batches need no joining.

        def pieces(count: int) -> Iterator[Block]:
            """They start small, since each row may be a seek on a cold disk."""
            while (rows := feed.read(count := min(2 * count, most))) is not None:
                yield rows

        return iter(
            run.map(lambda rows: self._fetch(run, maps, rows), pieces(self.batch), ramp=True)
        )

    def _fetch(self, run: Run, maps: "_Maps", block: Block) -> Block:
        source, width, faults = self.source, self.source.window, []
        runs, lengths = [], np.full(len(block), width or 0)
        numbers, rows_in_files = locate(source.bounds, block.data.values)
        for number, places in by_file(numbers):
            file, rows = maps.open(source.files[number]), rows_in_files[places]
            if width:
                starts = rows * width
            else:
                starts, found = file.documents(rows)
                reason = "the index puts this document outside the file; copy both files again"
                faults += [(int(row), reason) for row in places[found < 0][:1]]
                lengths[places] = np.maximum(found, 0)
            runs.append((number, places, starts))
        offsets = offsets_of(lengths)
        ids = np.empty(offsets[-1], np.int32)
        for number, places, starts in runs:
            tokens = maps.open(source.files[number]).tokens
            stored = tokens.view(np.uint8), tokens.itemsize, tokens.dtype.kind == "i"
            bad = _native.copy_ids(*stored, starts, lengths[places], offsets[places], ids)
            if bad >= 0:
                own = tokens[starts[bad] :][: lengths[places[bad]]]
                wrong = f"{own.min()} is negative" if own.min() < 0 else f"{own.max()} is too large"
                faults.append((int(places[bad]), f"{wrong} for an id; check dtype="))
        column = Numbers(ids.reshape(-1, width)) if width else Lists(offsets, Numbers(ids), True)
        return run.origins.cut_at_first(faults, block.with_data({"input_ids": column}))


class _Maps:
    """The files that a run has mapped. Each pass maps them anew, and so notices a change."""

    def __init__(self) -> None:
        self.open = lru_cache(_MOST_MAPPED)(MappedFile)

    def close(self) -> None:
        self.open.cache_clear()
