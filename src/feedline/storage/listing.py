"""From what users call `files` to a list of files, each with a key that identifies it."""

import fnmatch
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, TypeAlias, overload

from feedline.data.cursor import Json
from feedline.errors import printable
from feedline.plan.digest import digest
from feedline.storage.locations import split_location, store_for
from feedline.storage.names import (
    SHARD,
    common_prefix,
    expand_braces,
    in_numeric_order,
    missing_shards,
)
from feedline.storage.search import Matches, search
from feedline.storage.splits import ALL
from feedline.storage.store import File, StorageOptions, Store

Path: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Path | Iterable[Path]

_DETAILED = 32  # files that a saved state describes one by one


class Listing(Sequence[File]):
    """The files that match: each entry's in sorted order. An entry is a path, folder, glob, URL,
    shard prefix, `name@20` or `name-{00..19}`.

    It holds only the names of local files, so a million of them are cheap. `listing[i]` looks at
    the file, and gives it as it is then.

    Args:
        root: The folder that keys are relative to. By default it is the folder that was named, or
            the deepest that holds all those named.
        extensions: The reader's own, in lower case and without a dot. A prefix matches only shards
            that have one, if any do.
        by_extension: Whether a folder, or a last `*`, gives just the files with those extensions,
            or all if there are none. Otherwise it gives all but other tools' side files.
        split: The one split to take of each entry, or "all". By default an entry that holds several
            is an error. An entry's `folder` becomes the split's own, if it has one.
        by_number: Whether `day-2` comes before `day-10`. Otherwise names are sorted as text.
    """

    def __init__(
        self,
        files: Files,
        storage_options: StorageOptions = None,
        root: Path | None = None,
        *,
        extensions: Collection[str] = (),
        by_extension: bool = True,
        split: str | None = None,
        by_number: bool = False,
    ) -> None:
        if not isinstance(split, str | None):
            raise TypeError(f"split must be the name of one split, such as 'train', not {split!r}")
        entries: Any = [files] if isinstance(files, str | bytes | os.PathLike) else files
        self.entries: list[Matches] = []
        self.local_entries: list[str] = []  # as they were given, to list them again
        store = None
        for entry in entries:
            store, location = store_for(entry, storage_options, store)
            literal = "{" not in location or (
                store.is_local and os.path.exists(store.anchored(location))
            )
            for each in [location] if literal else expand_braces(location):
                self.entries.append(matches := search(store, each, extensions, by_extension, split))
                if store.is_local:
                    self.local_entries.append(each)
                if by_number:
                    matches.names = in_numeric_order(matches.names)
        if not self.entries:
            raise FileNotFoundError("the list of files is empty")
        self._starts = [0, *accumulate(len(entry.names) for entry in self.entries)]
        self._root = None if root is None else store_for(root, storage_options)
        _tell_apart(self.entries)
        if root is not None:
            _ = self.keys  # A file outside the root is an error now.

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> File: ...
    @overload
    def __getitem__(self, index: slice) -> list[File]: ...
    def __getitem__(self, index: int | slice) -> File | list[File]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        entry, name = self._locate(index)
        return replace(entry.file(name), key=self.keys[index], listed_under=self._listed_under)

    def _locate(self, index: int) -> tuple[Matches, str]:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        return (entry := self.entries[number]), entry.names[index - self._starts[number]]

    def path(self, index: int) -> str:
        """`self[index].path`, without looking at the file."""
        entry, name = self._locate(index)
        return entry.path(name)

    def content(self, index: int) -> bytes:
        """`self[index].content()`, in fewer system calls."""
        entry, name = self._locate(index)
        return entry.known[name].content() if entry.known else entry.store.load(entry.folder + name)

    def paths(self) -> Iterator[str]:
        return (entry.path(name) for entry in self.entries for name in entry.names)

    @cached_property
    def keys(self) -> list[str]:
        """Each file's path within the root, with `/` between folders."""
        folders = [_canonical(entry.store, entry.folder) for entry in self.entries]
        root = _canonical(*self._root) if self._root else _common_folder(folders)
        keys = []
        for entry, folder in zip(self.entries, folders):
            names = entry.names
            if entry.known:  # Their paths hold no query.
                shown = len(entry.store.display(entry.folder))
                names = [entry.path(name)[shown:] for name in names]
            if os.sep != "/":
                names = [name.replace(os.sep, "/") for name in names]
            if folder != root:
                names = [self._key_under(root, folder + name) for name in names]
            keys.append(names)
        return keys[0] if len(keys) == 1 else list(chain.from_iterable(keys))

    @cached_property
    def _listed_under(self) -> str | None:
        named = {entry.folder: entry.store for entry in self.entries}
        folders = {_canonical(store, folder) for folder, store in named.items()}
        return _common_folder(list(folders)) if len(folders) > 1 and not self._root else None

    def _key_under(self, root: str, path: str) -> str:
        if self._root and not path.startswith(root):
            store, location = self._root
            raise ValueError(
                f"{printable(path)} is not inside root={store.display(location)!r}; "
                "name a folder that holds all the files"
            )
        return path[len(root) :]

    def files(self, chosen: Collection[int] | None = None) -> tuple[File, ...]:
        """All the files or the `chosen` ones as they are now, with the keys of the table and text
        readers: without a `root`, those are relative to the deepest folder that holds all the
        matches, chosen or not."""
        names = [(entry, name) for entry in self.entries for name in entry.names]
        numbers = range(len(names)) if chosen is None else chosen
        found = (entry.file(name) for entry, name in map(names.__getitem__, numbers))
        if self._root:
            return tuple(replace(file, key=self.keys[n]) for file, n in zip(found, numbers))
        if self._listed_under is not None:
            found = (replace(file, listed_under=self._listed_under) for file in found)
        common = _common_folder(list(self.paths()))
        searched = (entry.store.display(entry.folder) for entry in self.entries if entry.nested)
        wider = min((f for f in searched if len(f) < len(common)), key=len, default=None)
        return tuple(f.keyed(f.path[len(common) :].replace(os.sep, "/"), wider) for f in found)

    def describe(self) -> dict[str, Json]:
        """`describe_files`, without looking at every file."""
        names = digest("\0".join(self.keys).encode(errors="surrogatepass"))
        return {**_sampled(self), "names": names}

    def provenance(self) -> str:
        """Changes when any file does."""
        files = (entry.file(name) for entry in self.entries for name in entry.names)
        versions = "".join(f"{file.size} {file.stamp}\0" for file in files)
        return digest("\0".join([*self.paths(), versions]).encode(errors="surrogatepass"))


def find_files(
    files: Files,
    storage_options: StorageOptions = None,
    root: Path | None = None,
    *,
    extensions: Collection[str] = (),
) -> tuple[File, ...]:
    """The files that a table or text reader takes, of all splits."""
    where = files, storage_options, root
    return Listing(*where, extensions=extensions, by_extension=False, split=ALL).files()


def _canonical(store: Store, folder: str) -> str:
    """A folder as keys see it: absolute or without credentials, and ending in `/`."""
    shown = store.display(folder)
    if store.is_local:
        shown = os.path.abspath(store.anchored(folder)).replace(os.sep, "/")
    return f"{shown.rstrip('/')}/"


def _common_folder(paths: list[str]) -> str:
    return split_location(common_prefix(paths))[0]


def _tell_apart(entries: list[Matches]) -> None:
    """Numbers the URLs that differ only in what a path leaves out, such as `?id=7`."""
    remote = [entry.known for entry in entries if not entry.store.is_local]
    variants: dict[str, dict[str, int]] = defaultdict(dict)
    for file in chain.from_iterable(known.values() for known in remote):
        variants[file.path].setdefault(file.location, len(variants[file.path]) + 1)
    for known in remote:
        for name, file in known.items():
            if len(numbers := variants[file.path]) > 1:
                known[name] = replace(file, path=f"{file.path}#{numbers[file.location]}")


def absent_shards(files: Sequence[File]) -> list[str]:
    """The members of these files' shard sets that do not exist at all."""
    files = [file for file in files if file.store.can_list]
    missing = [split_location(path) for path in missing_shards(file.path for file in files)]
    stores = {split_location(f.path)[0]: (f.store, split_location(f.location)[0]) for f in files}
    there = {folder: set(stores[folder][0].names(stores[folder][1])) for folder in dict(missing)}
    return [
        folder + name
        for folder, name in missing
        if not (fnmatch.filter(there[folder], name) if "*" in name else name in there[folder])
    ]


def index_location(location: str) -> str:
    folder, name = split_location(location)
    name = re.sub(r"\?(versionId|generation)=", "@", name)  # An index has no such version.
    shard = SHARD.fullmatch(name)
    return f"{folder}.{shard['prefix'] + shard['suffix'] if shard else name}.index.json"


def describe_files(files: Sequence[File]) -> dict[str, Json]:
    """What a saved state keeps to notice other files. It reads at most 2 MiB of them."""
    names = digest(ascii([(file.key, file.size) for file in files]).encode())
    return {**_sampled(files), "names and sizes": names}


def _sampled(files: Sequence[File]) -> dict[str, Json]:
    chosen = files[:: -(-len(files) // _DETAILED)]
    return {
        "number of files": len(files),
        "files": {file.key: f"{file.size} bytes, content {_probe(file)}" for file in chosen},
    }


def _probe(file: File) -> str:
    pieces, size = 4, 16 << 10
    if file.size <= pieces * size:
        return digest(file.peek(pieces * size))
    starts = (i * (file.size - size) // (pieces - 1) for i in range(pieces))
    return digest(b"".join(file.peek(size, start) for start in starts))
