"""`read_tokens`: the documents or windows of token files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Array, Index, Numbers, offsets_of
from feedline.data.cursor import Json
from feedline.data.lists import Lists
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.plan.node import argument, setting
from feedline.sources.downloads import ROW_GAP, Download
from feedline.sources.mapped_files import MappedRows, opener
from feedline.sources.token_files import TokenFile, remote_documents
from feedline.storage.store import File


class _Part(NamedTuple):
    """The rows of a block that come from one file."""

    tokens: Array
    places: Index  # in the block
    starts: Index  # in `tokens`


@dataclass(frozen=True, eq=False)
class ReadTokens(MappedRows):
    kind, fetch_kind = "read_tokens", "fetch_tokens"

    files: tuple[TokenFile, ...] = argument()
    window: int | None = setting("length")

    def counted_files(self) -> Sequence[tuple[File, int]]:
        return [
            (f.data, f.tokens // self.window if self.window else f.documents) for f in self.files
        ]

    def files_of(self, number: int) -> Sequence[File]:
        file = self.files[number]
        return [file.data, file.index] if file.index else [file.data]

    def data_summary(self) -> dict[str, Json]:
        types = sorted({file.dtype.name for file in self.files})
        return super().data_summary() | {"dtype": types, "rows": self.length}

    def fetched_row_bytes(self) -> float:
        return 4 * sum(file.tokens for file in self.files) / max(self.length, 1) + 16

    def fetch(self, run: Run, numbers: Block) -> Converted:
        find_ids = self._downloaded if self.is_remote else self._mapped
        lengths, parts = find_ids(run, numbers.data.values)
        reason = "the index puts this document outside the file; copy both files again"
        faults = dict.fromkeys(np.flatnonzero(lengths < 0)[:1].tolist(), reason)
        lengths = np.maximum(lengths, 0)
        offsets, width = offsets_of(lengths), self.window
        ids = np.empty(offsets[-1], np.int32)
        for tokens, places, starts in parts:
            stored = tokens.view(np.uint8), tokens.itemsize, tokens.dtype.kind == "i"
            bad = _native.copy_ids(*stored, starts, lengths[places], offsets[places], ids)
            if bad >= 0:
                own = tokens[starts[bad] :][: lengths[places[bad]]]
                wrong = f"{own.min()} is negative" if own.min() < 0 else f"{own.max()} is too large"
                faults[int(places[bad])] = f"{wrong} for an id; check dtype="
        column = Numbers(ids.reshape(-1, width)) if width else Lists(offsets, Numbers(ids), True)
        return Converted(numbers.with_data({"input_ids": column}), faults)

    def _mapped(self, run: Run, numbers: Index) -> tuple[Index, list[_Part]]:
        """Each row's length, which is -1 if it lies outside its file, and where the ids are."""
        opened, lengths, parts = opener(run), np.full(len(numbers), self.window or 0), []
        for number, places, rows in self.by_file(numbers):
            file = opened(self.files[number])
            if self.window:
                starts = rows * self.window
            else:
                starts, lengths[places] = file.documents(rows)
            parts.append(_Part(file.tokens, places, starts))
        return lengths, parts

    def _downloaded(self, run: Run, numbers: Index) -> tuple[Index, list[_Part]]:
        files, rows = self.locate(numbers)
        if self.window:
            starts, lengths = rows * self.window, np.full(len(rows), self.window)
        else:
            starts, lengths = remote_documents(run, self.files, files, rows)
        downloads = []
        for number, places, _ in self.by_file(numbers):
            file, counts = self.files[number], np.maximum(lengths[places], 0)
            begins = file.header_bytes + starts[places] * file.dtype.itemsize
            ends = begins + counts * file.dtype.itemsize
            download = Download(run, self._files, files[places], begins, ends, ROW_GAP)
            downloads.append((download, file.dtype, places, offsets_of(counts)[:-1]))
        return lengths, [_Part(d.result().view(kind), *where) for d, kind, *where in downloads]
