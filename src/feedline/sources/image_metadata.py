"""The `metadata.csv` or `metadata.jsonl` beside images, as on the Hugging Face Hub."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Strings
from feedline.data.structure import Nest, map_leaves
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.plan.node import Node
from feedline.storage.store import File, Store

_NAMES = "metadata.csv", "metadata.jsonl"
_OTHERWISE = "or read the table itself, and pass root= to decode_image"


@dataclass(frozen=True)
class Metadata:
    path: str  # of the first table, for messages
    files: list[str]  # each row's image
    columns: dict[str, Nest]
    classes: list[str] | None  # if the labels are text, those of all rows

    def of_images(self, keys: list[str], prefix: str) -> "Metadata":
        """A row for each image. Rows whose files do not begin with `prefix` are another split's."""
        rows: dict[str, int] = {}
        for row, file in enumerate(self.files):
            if file.startswith(prefix) and rows.setdefault(file[len(prefix) :], row) != row:
                raise DataError(f"{file!r} has several rows; keep one, {_OTHERWISE}", self.path)
        if absent := rows.keys() - keys:
            reason = f"there is no image {min(absent)!r}; remove its row, {_OTHERWISE}"
            raise DataError(reason, self.path)
        if unlisted := set(keys) - rows.keys():
            raise DataError(f"{min(unlisted)!r} has no row; add one, {_OTHERWISE}", self.path)
        order = np.array([rows[key] for key in keys])
        columns = map_leaves(lambda column: column.take(order), self.columns)
        return Metadata(self.path, keys, columns, self.classes)


def find_tables(store: Store, root: str, folders: list[str]) -> dict[str, File]:
    """The table in each of these folders within the root that has one."""
    tables: dict[str, File] = {}
    for folder in folders:
        for file in filter(None, (store.find(root + folder + name) for name in _NAMES)):
            if tables.setdefault(folder, file) is not file:
                raise DataError(f"there is a {_NAMES[0]} too; remove one of them", file.path)
    return tables


def read_tables(tables: dict[str, File], read: Callable[[File], Node]) -> Metadata | None:
    """Their rows together; None if there are none, or they do not name images."""
    blocks: list[Block] = []
    files: list[str] = []
    for folder, table in tables.items():
        with Run.start(plan := read(table)) as run:
            for block in run.execute(plan):
                if not isinstance(block.data.get("file_name"), Strings):
                    return None
                if "image" in block.data:
                    raise DataError(
                        f"it has a column 'image'; rename that, {_OTHERWISE}", table.path
                    )
                if blocks and block.data.keys() != blocks[0].data.keys():
                    reason = f"its columns are not the other tables', {list(blocks[0].data)}"
                    raise DataError(f"{reason}; read each split by itself", table.path)
                names = block.data["file_name"].stacked().tolist()
                files += [posixpath.normpath(folder + name.replace("\\", "/")) for name in names]
                blocks.append(block)
    if not blocks:
        return None
    columns = {name: part for name, part in join(blocks).data.items() if name != "file_name"}
    return Metadata(next(iter(tables.values())).path, files, columns, text_labels(columns))


def text_labels(columns: dict[str, Nest]) -> list[str] | None:
    labels = columns.get("label")
    if not isinstance(labels, Strings) or labels.rank:
        return None
    return sorted(set(labels.stacked().tolist()) - {""})
