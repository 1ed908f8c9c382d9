"""One pass over files."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from feedline.data.block import Block
from feedline.data.origins import ROW_BITS
from feedline.data.structure import named_columns
from feedline.engine.run import Run
from feedline.inspection.fields import FieldSurvey
from feedline.inspection.images import Gallery, ImageSurvey
from feedline.inspection.report import Report, Shard
from feedline.plan.node import Node
from feedline.sources.files import ReadFiles
from feedline.sources.loose_files import IMAGES, FileNames

_COUNTERS, _PER_FIELD = 1_000_000, 10_000  # the most distinct values to hold
_CLASS_FIELDS = {"read_image_folder": "class", "read_webdataset": "cls"}


class Survey:
    """Reads all of a plan's source. `progress` is told how many more rows are done."""

    def __init__(self, plan: Node, progress: Callable[[int], None]) -> None:
        source = next(node for node in plan.walk() if isinstance(node, ReadFiles | FileNames))
        rows = source.fetched() if isinstance(source, FileNames) else source
        self._source, self.reader, self.gallery = source, source.kind, Gallery()
        self.format = source.format if isinstance(source, ReadFiles) else None
        self.fields: dict[str, FieldSurvey] = {}
        self._rows: Counter[str] = Counter()
        self._classes: Counter[int | str] = Counter()
        self._image_bytes = 0
        with Run.start(rows) as run:
            for block in run.open(rows):
                self._add(run, block)
                progress(len(block))
        self._skipped = run.shared.skipped.count

    def _add(self, run: Run, block: Block) -> None:
        if not isinstance(data := block.data, dict):
            data = {"text" if self.reader == "read_text" else "record": data}
        columns = named_columns(data) if data else {}
        if not self.fields:
            capacity = min(_PER_FIELD, _COUNTERS // max(len(columns), 1) + 1)
            for name, column in columns.items():
                images = ImageSurvey(name, self.gallery, self._holds_images(name))
                self.fields[name] = FieldSurvey(name, column, capacity, images)
        for name, column in columns.items():
            self.fields[name].add(column)
            self.fields[name].images.add(run, block, column)
            if name == _CLASS_FIELDS.get(self.reader) and column.dtype.kind in "iT":
                self._classes.update(column.stacked().tolist())
        if isinstance(self._source, FileNames):
            self._rows[""] += len(block)
            self._image_bytes += len(data[self._source.field].used())
            return
        for number, rows in zip(*np.unique_counts(block.origins.stacked() >> ROW_BITS)):
            self._rows[run.origins.source(number).name] += int(rows)

    def _holds_images(self, name: str) -> bool:
        if isinstance(self._source, FileNames):
            return name == self._source.field
        return self.reader == "read_webdataset" and name.rpartition(".")[2] in IMAGES

    def _files(self) -> list[Shard]:
        """Loose images count as one file: their folder."""
        if isinstance(self._source, FileNames):
            entry = self._source.listing.entries[0]
            folder = entry.store.display(entry.folder) or "."
            return [Shard(folder, self._image_bytes, self._rows.total())]
        sizes = {file.path: file.size for file in self._source.files}
        return [Shard(path, size, self._rows[path]) for path, size in sizes.items()]

    def report(self, python: str) -> Report:
        return Report(
            self.format.name if self.format else "images",
            self._rows.total(),
            self._skipped,
            self._files(),
            [field.result() for field in self.fields.values()],
            python,
            {str(name): rows for name, rows in sorted(self._classes.items())},
            self.gallery.damaged,
        )
