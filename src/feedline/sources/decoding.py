"""From a file's chunks to blocks, on the run's threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Column, Index
from feedline.data.structure import Nest, map_leaves
from feedline.engine.executor import Executor
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Chunk, Faults, Format
from feedline.formats.scanned import Scanned
from feedline.plan.node import RowWise
from feedline.storage.store import File


class Decoded(NamedTuple):
    """What a thread makes of one job."""

    block: Block | None
    skipped: Sequence[DataError] = ()
    rest: Iterable[Job] = ()  # too large to do ahead of their use

    @property
    def nbytes(self) -> int:
        return 0 if self.block is None else self.block.nbytes


Job = Callable[[], Decoded]


@dataclass(frozen=True)
class Decoder:
    """Decodes a reader's chunks, and does the steps that the optimiser gave to the reader."""

    files: Sequence[File]
    format: Format
    skips: bool  # whether bad rows are left out
    file_columns: Mapping[str, Column]  # appended to each row; row i is the value for all of file i
    kept: Sequence[str] | None = None  # the fields to keep, where the format decodes others too
    fused: RowWise | None = None

    @cached_property
    def _file_numbers(self) -> dict[File, int]:
        return {file: number for number, file in enumerate(self.files)}

    def jobs(self, run: Run, chunks: Iterable[Chunk], wanted: Index | None = None) -> Iterator[Job]:
        """With `wanted`, the jobs give only those of the file's rows, which are in order."""
        return (partial(self._load, run, chunk, wanted) for chunk in chunks if len(chunk))

    def _load(self, run: Run, chunk: Chunk, wanted: Index | None) -> Decoded:
        parts = self.format.load(chunk, run.options)
        first, *rest = (partial(self._decode, run, part, wanted) for part in parts)
        return first()._replace(rest=rest)

    def _decode(self, run: Run, chunk: Chunk, wanted: Index | None) -> Decoded:
        file, (offset, first, line) = chunk.file, chunk.position
        block = run.file_block((), file.path, file.key, first, len(chunk))
        rows, intact = chunk.intact() if chunk.damaged else (None, chunk)
        if wanted is not None:
            wanted = wanted[slice(*wanted.searchsorted([first, first + len(chunk)]))] - first
            rows = wanted if rows is None else np.intersect1d(rows, wanted)
            intact = chunk.only(rows)
        if not len(intact):
            data, faults = (), Faults()
        elif rows is None or wanted is None or isinstance(self.format, Scanned):
            data, faults = self.format.decode(intact)
        else:  # Other formats decode only consecutive rows.
            data, faults = self.format.decode(chunk)
            data = map_leaves(lambda column: column.take(rows), data)
            faults = {int(rows.searchsorted(row)): faults[row] for row in faults if row in rows}
        if self.file_columns and len(intact):
            data = self.with_file_columns(data, np.full(len(intact), self._file_numbers[file]))
        block = (block if rows is None else block.take(rows)).with_data(data)
        errors = []
        if faults or chunk.damaged:
            rows = np.arange(len(chunk)) if rows is None else rows
            every = chunk.damaged | {int(rows[row]): reason for row, reason in faults.items()}
            if self.skips:
                block = block.take(np.delete(np.arange(len(rows)), list(faults)))
                errors = self.format.errors(chunk, every)
            else:
                row = min(every)
                error = self.format.errors(chunk, {row: every[row]})[0]
                block = block.failing_at(int(rows.searchsorted(row)), error)
        block = self.finish(run, block)
        return Decoded(block.at(offset=offset, row=first, line=line, size=file.size), errors)

    def with_file_columns(self, data: Nest, files: Index) -> Nest:
        return data | {name: column.take(files) for name, column in self.file_columns.items()}

    def finish(self, run: Run, block: Block) -> Block:
        if not len(block):
            return block
        if self.kept is not None:
            block = block.with_data({name: block.data[name] for name in self.kept})
        return self.fused.transform(run, block) if self.fused else block

    def start(
        self,
        run: Run,
        jobs: Iterator[Job],
        ahead: int | None = None,
        executor: Executor | None = None,
    ) -> tuple[Any, Iterator[Block]]:
        """Begins the jobs in the background. Gives their `OrderedMap`, and the blocks."""
        results = run.map(lambda job: job(), jobs, ahead, executor=executor, background=True)

        def blocks(decoded: Decoded) -> Iterator[Block]:
            run.shared.skipped.add(decoded.skipped)
            if decoded.block is not None:
                yield decoded.block
            for job in decoded.rest:
                yield from blocks(job())

        return results, run.settle(block for decoded in results for block in blocks(decoded))
