"""`write_tokens`: documents of ids to Megatron's `.bin` and `.idx`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Numbers, raw_bytes
from feedline.data.lists import as_lists
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import one_of
from feedline.language.tokenize import Tokenize
from feedline.ops.batch import Rows, is_padded
from feedline.plan.node import Node
from feedline.sources.token_files import TYPE_CODES, index_of, token_type
from feedline.storage.commit import Commit
from feedline.storage.listing import Path
from feedline.storage.locations import split_location, store_for
from feedline.storage.store import StorageOptions, Store
from feedline.writing.claims import claiming

_NO_PLACE = {
    "labels": "labels, so a model would also learn the prompts; write_parquet keeps them, and "
    "select('input_ids') leaves them out",
    "segment_ids": "packs; write the documents, and pack them after read_tokens",
}


class Documents(NamedTuple):
    ids: Array  # end to end
    lengths: Array


@dataclass(frozen=True)
class TokenWriter:
    prefix: Path
    dtype: Any = None
    overwrite: bool = False
    storage_options: StorageOptions = None
    progress: Callable[[int, int], None] | None = None  # told of more documents and tokens

    def write(self, plan: Node) -> list[str]:
        dtype, rows = self.type_for(plan), Rows(plan)
        store, stem = self._stem()
        claim = claiming(plan, store, f"{stem}.bin")
        with claim, Run.start(rows) as run, progress("Writing", rows_in(rows)) as bar:
            return self.commit(dtype, documents_in(dtype, run, bar.track(run.execute(rows))))

    def type_for(self, plan: Node) -> np.dtype[Any]:
        if plan.endless:
            raise ValueError("this dataset is endless; write it before repeat(), or use take(n)")
        if is_padded(plan):
            raise ValueError("padding would be written as tokens; write the rows before padding")
        sizes = [n.tokenizer.vocabulary_size for n in plan.walk() if isinstance(n, Tokenize)]
        narrow = sizes and all(size and size <= 1 << 16 for size in sizes)
        default = "uint16" if narrow else "int32"
        name = token_type(default if self.dtype is None else self.dtype).name
        one_of("dtype", name, *TYPE_CODES)
        return np.dtype(name).newbyteorder("<")

    def _stem(self) -> tuple[Store, str]:
        store, location = store_for(self.prefix, self.storage_options)
        stem = location.removesuffix(".bin").removesuffix(".idx")
        if not split_location(stem)[1]:
            raise ValueError(f"the prefix must end in a name, as in {store.display(stem)}train")
        return store, stem

    def commit(self, dtype: np.dtype[Any], pieces: Iterable[Documents]) -> list[str]:
        store, stem = self._stem()
        # The index gets its name first, since a `.bin` alone could be taken for a bare file.
        locations = [f"{stem}.idx", f"{stem}.bin"]
        old = [location for location in reversed(locations) if store.find(location)]
        if old and not self.overwrite:
            raise FileExistsError(
                f"{store.display(old[0])} exists; pass overwrite=True to replace it"
            )
        with Commit(store, locations, old).clear_leftovers() as commit, commit.outputs() as outputs:
            (index, data), lengths = outputs, [np.zeros(0, np.int32)]
            for piece in pieces:
                data.write(raw_bytes(piece.ids))
                lengths.append(piece.lengths)
                if self.progress:
                    self.progress(len(piece.lengths), len(piece.ids))
            for part in index_of(np.concatenate(lengths), dtype):
                index.write(part)
            for output in outputs:
                output.finish()
        return [store.display(location) for location in reversed(locations)]


def documents_in(dtype: np.dtype[Any], run: Run, blocks: Iterator[Block]) -> Iterator[Documents]:
    for block in run.deliverable(blocks):
        rows = as_lists(_ids_in(block.data))
        ids = rows.child.stacked()
        stored = ids.astype(dtype)
        if (wrong := (stored != ids) | (ids < 0)).any():
            value, wider = ids[wrong.argmax()], "int64" if dtype.itemsize > 2 else "int32"
            reason = f"the id {value} does not fit {dtype.name}; pass dtype={wider!r}"
            reason = f"{value} is negative, and so no id" if value < 0 else reason
            raise run.origins.error(reason, block, rows.row_of(int(wrong.argmax())))
        yield Documents(stored, rows.lengths.astype(np.int32))


def _ids_in(data: Any) -> Column:
    if isinstance(data, dict):
        for name, reason in _NO_PLACE.items():
            if name in data:
                raise ValueError(f"token files have no place for {reason}")
        data = data.get("input_ids")
    if isinstance(data, Column) and data.rank == 1:
        ids = as_lists(data).child
        if isinstance(ids, Numbers) and (ids.dtype.kind in "iu" or not len(ids)):
            return data
    raise TypeError(
        "write_tokens takes sequences of integers, alone or as the field 'input_ids'; call "
        "tokenize first"
    )
