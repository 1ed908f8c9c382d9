"""Sources with a row for each file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Index, Numbers, Strings
from feedline.data.cursor import Json
from feedline.data.origins import ROW_BITS, Source
from feedline.data.structure import Nest
from feedline.engine.parallel_step import Converted
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Faults
from feedline.plan.digest import digest
from feedline.plan.seeds import derive, mix
from feedline.sources.fetch import Fetchable
from feedline.storage.listing import Listing

IMAGES = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "jp2"),
    *("ppm", "pgm", "pbm"),
    *("heic", "heif", "jxl"),  # We cannot decode these, but must not lose a phone's photographs.
)


@dataclass(frozen=True, eq=False)
class FileNames(Fetchable):
    """In place of a file's content, a row has the file's number in the listing."""

    kind = "read_files"
    rows_can_fail = True
    field = "bytes"  # which holds the number, and then the content

    listing: Listing

    @property
    def length(self) -> int:
        return len(self.listing)

    def row_bytes(self) -> float:
        return 1024  # Each name costs some Python, and the first block should come soon.

    def rows_at(self, run: Run, rows: Index) -> Block:
        paths = as_text(map(self.listing.path, rows.tolist()))
        return self.block_of(run, rows).with_data({"path": paths, "bytes": Numbers(rows)})

    @cached_property
    def _key(self) -> str:
        """Equal for listings of the same files, which `flat_map` makes anew in each pass."""
        folders = (entry.store.display(entry.folder) for entry in self.listing.entries)
        return digest(ascii([*folders, *self.listing.keys]).encode())

    def block_of(self, run: Run, files: Index) -> Block:
        """The origins and keys of these files, with no data."""
        listing, keys = self.listing, self.listing.keys
        first = run.origins.group(self._key, len(keys), lambda n: Source(listing.path(n), keys[n]))
        block = Block((), Numbers((files + first) << ROW_BITS))
        if run.keyed:
            hashes = [_native.fingerprint(ascii(keys[n]).encode()) for n in files.tolist()]
            block.keys = mix(np.array(hashes, np.uint64), derive("file", run.salt))
        return block

    def fetch(self, run: Run, numbers: Block) -> Converted:
        contents = []
        faults: Faults = {}
        for row, number in enumerate(numbers.data[self.field].values.tolist()):
            try:
                contents.append(self.listing.content(number))
            except (FileNotFoundError, DataError) as error:
                gone = "the file went away after it was listed, or is a link to nothing"
                faults[row] = getattr(error, "reason", f"{gone}; restore or remove it")
                contents.append(b"")
        data: Nest = numbers.data | {self.field: Strings.from_objects(contents, text=False)}
        return Converted(numbers.with_data(data), faults)

    def requests_each_row(self) -> bool:
        return not self.listing.entries[0].store.is_local

    def field_names(self) -> Sequence[str]:
        return "path", "bytes"

    def project(self, names: Sequence[str]) -> Self:
        return self

    def must_fetch(self, names: Sequence[str]) -> bool:
        return self.field in names

    def file_sizes(self) -> Sequence[int]:
        """All rows count as one file, whose size is estimated from a few."""
        sample = self.listing[:: -(-len(self.listing) // 32)]
        return [sum(file.size for file in sample) * self.length // len(sample)]

    def local_paths(self) -> Sequence[str]:
        return self.listing.local_entries

    def data_summary(self) -> dict[str, Json]:
        return self.listing.describe()

    def __repr__(self) -> str:
        more = f" and {self.length - 1} more" if self.length > 1 else ""
        return f"{self.kind}({self.listing.path(0)!r}{more})"


def as_text(names: Iterable[str]) -> Strings:
    """A file's name need not be UTF-8."""
    return Strings.from_objects([name.encode(errors="backslashreplace").decode() for name in names])
