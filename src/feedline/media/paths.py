"""`root=` of the decoders: a field of paths, whose files are read when their rows are due."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO
from urllib.parse import quote

from feedline.data.block import Block
from feedline.data.columns import Strings
from feedline.data.feed import Feed
from feedline.data.lists import describe_type
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.formats.base import Faults
from feedline.media.fields import BadFile, Field, field_of, named, with_field
from feedline.plan.node import Node, argument, setting
from feedline.sources.fetch import ROW_REQUESTS, request_threads
from feedline.storage.locations import store_for
from feedline.storage.store import File, Store
from feedline.storage.urls import is_url, without_query

_SEEK_BUFFER = 256 << 10  # the least that one request fetches of an opened remote file


class Root:
    """The folder or URL at which paths start. An absolute path or a URL stands by itself."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._store, self._folder = store_for(root)
        self._other: Store | None = None  # the store of the last URL, which may serve the next
        if self._store.is_local and not self._store.is_folder(self._folder or "."):
            raise FileNotFoundError(f"root= must be a folder, and {self._folder!r} is none")

    def locate(self, path: str) -> tuple[Store, str]:
        """The store that holds a path's file, and the location within it."""
        if is_url(path):
            store, location = store_for(path, None, self._other)
            self._other = store  # Other threads set it too, so it only saves making a store anew.
            return store, location
        if self._store.is_local:
            return self._store, os.path.join(self._folder, path)
        folder = without_query(self._folder)
        name = path.removeprefix("./")
        name = quote(name) if folder.lower().startswith("http") else name
        return self._store, f"{folder.rstrip('/')}/{name}{self._folder[len(folder) :]}"

    def display(self, path: str) -> str:
        """Where a path leads, with no credentials, for messages."""
        store, location = self.locate(path)
        return store.display(location).encode(errors="backslashreplace").decode()

    def is_remote(self, paths: Iterable[str]) -> bool:
        return not self._store.is_local or any(map(is_url, paths))

    def content(self, path: str) -> bytes:
        """The whole file. Raises `BadFile` if there is none."""
        store, location = self.locate(path)
        with _blaming(path):
            return store.load(location) if store.is_local else _found(store, location).content()

    def open(self, path: str) -> BinaryIO:
        """The file, for reading parts of it. Raises `BadFile` if there is none."""
        store, location = self.locate(path)
        with _blaming(path):
            file = _found(store, location)
            if store.is_local:
                return open(file.anchor, "rb")
            return io.BufferedReader(_Ranges(file), _SEEK_BUFFER)

    def provenance(self) -> str:
        return self._store.display(self._store.anchored(self._folder))


def _found(store: Store, location: str) -> File:
    if (file := store.find(location)) is None:
        raise FileNotFoundError(location)
    return file


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """A store that fails or refuses is no fault of the row, so `ignore_errors` must not hide it."""
    if not path or "\0" in path:
        raise BadFile("holds no path", "root= is for a field of paths")
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, DataError):
        remedy = "check root= and the path, or add .ignore_errors() to leave it out"
        raise BadFile("leads to no file", remedy) from None


class _Ranges(io.RawIOBase):
    """A remote file, of which each read is a ranged request."""

    def __init__(self, file: File) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = max(0, (0, self._place, self._file.size)[whence] + offset)
        return self._place

    def readinto(self, buffer: Any) -> int:
        data = self._file.peek(len(buffer), self._place)
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


def paths_in(rows: Block, field: Field) -> list[str]:
    """Each row's path, from a field of text or bytes, or from the Hub's struct."""
    column = field_of(rows.data, field, "root=", part="path")
    if rows.origins.rank:
        raise TypeError("root= takes single rows; decode before batching")
    if not isinstance(column, Strings) or column.rank:
        raise TypeError(f"root= needs a path in each row, and {field!r} is {describe_type(column)}")
    return [os.fsdecode(path) for path in _values(column)]


def _values(column: Strings) -> Iterator[bytes]:
    data = column.data.data
    return (bytes(data[start:stop]) for start, stop in pairwise(column.offsets.tolist()))


@dataclass(frozen=True, eq=False)
class ReadPaths(ParallelStep):
    """Replaces each path by the Hub's struct of `bytes` and `path`, which the decoders take. A
    struct that has its bytes already keeps them, and a field of pixels stays as it is."""

    kind = "read_paths"

    field: Field = setting("field")
    root: Root = argument()

    def results(self, run: Run, feed: Feed) -> Iterator[Converted]:
        if (first := feed.read(1)) is None:
            return
        yield self.convert(run, first)
        if self._has_pixels(first) or not self.root.is_remote(paths_in(first, self.field)):
            yield from super().results(run, feed)
            return
        threads = request_threads(run)
        rows = iter(partial(feed.read, 1), None)
        yield from run.map(partial(self.convert, run), rows, ROW_REQUESTS, executor=threads)

    def _has_pixels(self, rows: Block) -> bool:
        return bool(field_of(rows.data, self.field, "root=", part="path").rank > 1)

    def convert(self, run: Run, rows: Block) -> Converted:
        if self._has_pixels(rows):
            return Converted(rows, {})
        paths = paths_in(rows, self.field)
        given = rows.data if self.field is None else rows.data[self.field]
        held = given.get("bytes") if isinstance(given, dict) else None
        contents = list(_values(held)) if isinstance(held, Strings) else [b""] * len(rows)
        faults: Faults = {}
        for row, path in enumerate(paths):
            try:
                contents[row] = contents[row] or self.root.content(path)
                if not contents[row]:
                    raise BadFile("is an empty file")
            except BadFile as fault:
                faults[row] = str(fault)
        names = Strings.from_objects([self.root.display(path) if path else "" for path in paths])
        files = {"bytes": Strings.from_objects(contents, text=False), "path": names}
        faults = named(faults, with_field(rows.data, self.field, {"path": names}), self.field)
        return Converted(rows.with_data(with_field(rows.data, self.field, files)), faults)


def with_files(plan: Node, field: Field, root: str | os.PathLike[str] | None) -> Node:
    """The input of a decoder that was given this `root`."""
    return plan if root is None else ReadPaths(plan, field, Root(root))
