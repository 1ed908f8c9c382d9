"""`read_tokens`: the documents or windows of token files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Numbers, offsets_of
from feedline.data.cursor import Json
from feedline.data.lists import Lists
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.plan.node import argument, setting
from feedline.sources.mapped_files import MappedRows, opener
from feedline.sources.token_files import TokenFile
from feedline.storage.store import File


@dataclass(frozen=True, eq=False)
class ReadTokens(MappedRows):
    kind, fetch_kind = "read_tokens", "fetch_tokens"

    files: tuple[TokenFile, ...] = argument()
    window: int | None = setting("length")

    def counted_files(self) -> Sequence[tuple[File, int]]:
        return [
            (f.data, f.tokens // self.window if self.window else f.documents) for f in self.files
        ]

    def data_summary(self) -> dict[str, Json]:
        types = sorted({file.dtype.name for file in self.files})
        return super().data_summary() | {"dtype": types, "rows": self.length}

    def fetched_row_bytes(self) -> float:
        return 4 * sum(file.tokens for file in self.files) / max(self.length, 1) + 16

    def fetch(self, run: Run, numbers: Block) -> Converted:
        opened, width, faults = opener(run), self.window, dict[int, str]()
        runs, lengths = [], np.full(len(numbers), width or 0)
        for number, places, rows in self.by_file(numbers.data.values):
            if width:
                starts = rows * width
            else:
                starts, found = opened(self.files[number]).documents(rows)
                reason = "the index puts this document outside the file; copy both files again"
                faults |= dict.fromkeys(places[found < 0][:1].tolist(), reason)
                lengths[places] = np.maximum(found, 0)
            runs.append((number, places, starts))
        offsets = offsets_of(lengths)
        ids = np.empty(offsets[-1], np.int32)
        for number, places, starts in runs:
            tokens = opened(self.files[number]).tokens
            stored = tokens.view(np.uint8), tokens.itemsize, tokens.dtype.kind == "i"
            bad = _native.copy_ids(*stored, starts, lengths[places], offsets[places], ids)
            if bad >= 0:
                own = tokens[starts[bad] :][: lengths[places[bad]]]
                wrong = f"{own.min()} is negative" if own.min() < 0 else f"{own.max()} is too large"
                faults[int(places[bad])] = f"{wrong} for an id; check dtype="
        column = Numbers(ids.reshape(-1, width)) if width else Lists(offsets, Numbers(ids), True)
        return Converted(numbers.with_data({"input_ids": column}), faults)
