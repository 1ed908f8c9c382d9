"""Finding the files that one path, folder, glob, shard prefix or `name@20` stands for."""

import fnmatch
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from feedline.errors import DataError, printable
from feedline.storage.locations import split_location
from feedline.storage.names import (
    BESIDE_DATASET_INFO,
    CONLL,
    CSV,
    DOCUMENT,
    JSON,
    KNOWN,
    MARKER,
    SHARD,
    TEXT,
    extension,
    missing_shards,
    shard_name,
    without_hash,
)
from feedline.storage.saved_datasets import saved_files
from feedline.storage.snapshot import Table
from feedline.storage.splits import ALL, in_split, split_folder
from feedline.storage.store import File, Folder, Store
from feedline.storage.tables import LOG_FOLDERS, live_files

_COUNTED = re.compile(r"(?P<prefix>.+)@(?P<total>\d+)(?P<suffix>\.[^/\\]*|)")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(slots=True)
class Matches:
    """The files of one entry, in order. A file's location is `folder` followed by its name."""

    store: Store
    folder: str  # what the entry names before any wildcard; it is empty or ends in a separator
    names: list[str]
    # The files whose sizes came with their names. Local ones are looked at only when needed.
    known: dict[str, File] = field(default_factory=dict)
    nested: bool = False  # whether the entry also matches files in folders below `folder`
    tables: list[Table] = field(default_factory=list)  # the Delta or Iceberg tables they are in
    whole: bool = False  # whether these are all the data files in `folder`

    def file(self, name: str) -> File:
        if file := self.known.get(name) or self.store.find(self.folder + name):
            return file
        raise FileNotFoundError(
            f"{printable(self.folder + name)} is a link to nothing, or went away after it was "
            "listed; restore or remove it"
        )

    def path(self, name: str) -> str:
        return self.known[name].path if self.known else self.folder + name


def search(
    store: Store, location: str, extensions: Collection[str], by_extension: bool, split: str | None
) -> Matches:
    """The arguments are those of `Listing`."""
    if file := store.find(location):
        folder, name = split_location(location)
        in_split([name], split, store.separator, file.path)
        return Matches(store, folder, [name], {name: file})
    if not store.can_list:
        unlisted = _unlisted(store, location)
        in_split(unlisted.names, split, store.separator, store.display(location))
        return unlisted

    if whole_folder := store.is_folder(location):
        folder, pattern = location.rstrip("/" + os.sep) + store.separator, ["**"]
    else:
        folder, pattern = _split_pattern(store, location)
    walk, names = _Walk(store, folder), []
    if len(pattern) > 1 or (_WILDCARD.search(pattern[0]) and not _COUNTED.fullmatch(pattern[0])):
        names = walk.matches(pattern)
        if "arrow" in extensions and pattern[-1].startswith("*"):
            names = saved_files(store, folder, names, split, store.display(location))
        if pattern[-1] in ("*", "**"):
            names = _data_among(names, extensions, by_extension)
        if whole_folder and not by_extension:
            names = _without_private(names, extensions, store, folder)
        wanted = pattern[-1]
    if not names and len(pattern) == 1 and pattern != ["**"]:
        names, wanted = _shards(walk.matches(["*"], pattern[0]), pattern[0], extensions), "*"
    tables: list[Table] = []
    if "parquet" in extensions:
        names, tables = live_files(store, folder, names, walk.logs)
    if not names:
        ending = f" and ends in .{', .'.join(extensions)}" if by_extension and extensions else ""
        raise FileNotFoundError(f"no file matches {store.display(location)!r}{ending}")

    names = in_split(names, split, store.separator, store.display(location))
    for name in missing_shards(names):
        if fnmatch.fnmatchcase(split_location(name)[1], wanted):
            raise DataError(
                "this shard is missing from its set; write the set again, or name only the "
                "shards that exist to read just those",
                store.display(folder + name),
            )
    known = walk.known
    if split and split != ALL and (own := split_folder(names, split, store.separator)):
        # From here on it is as if the split's folder had been named.
        known = {name[len(own) :]: known[name] for name in names if known}
        folder, names = folder + own, [name[len(own) :] for name in names]
    nested = len(pattern) > 1 or "**" in pattern[0]
    return Matches(
        store, folder, names, known, nested, tables, whole_folder and split in (None, ALL)
    )


def _split_pattern(store: Store, location: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, and the parts after it. Brackets in the name of a
    folder that exists are no wildcard."""
    folder, rest = "", location
    while wildcard := _WILDCARD.search(rest):
        plain = split_location(rest[: wildcard.start()])[0]
        folder, rest = folder + plain, rest[len(plain) :]
        part, *later = parts = re.split(f"[/{re.escape(store.separator)}]+", rest)
        if not (later and "[" in part and store.is_folder(folder + part)):
            return _tidy(store, folder), parts
        folder, rest = folder + part + store.separator, store.separator.join(later)
    plain, name = split_location(rest)
    return _tidy(store, folder + plain), [name]


def _tidy(store: Store, folder: str) -> str:
    """Without a doubled last separator, which `f"{folder}/*.csv"` easily gives."""
    return re.sub(r"(?<=[^:/])//+$", "/", folder) if store.is_local else folder


class _Walk:
    """Matches a pattern a folder at a time. `glob` and fsspec would leave out a folder that cannot
    be listed, without a word."""

    def __init__(self, store: Store, root: str) -> None:
        self._store, self._root = store, root
        self._ahead: dict[str, Folder] = {}  # folders that a store listed along with another
        self._found: list[str] = []
        self.known: dict[str, File] = {}
        self.logs: list[str] = []  # the folders seen that may hold a table's log

    def matches(self, pattern: list[str], asked_for: str = "") -> list[str]:
        """The sorted names, relative to the root. Hidden names that start as `asked_for` count."""
        self._found = []
        self._visit("", pattern, asked_for)
        names = list(set(self._found)) if pattern.count("**") > 1 else self._found
        names.sort(key=None if os.sep == "/" else lambda name: name.replace(os.sep, "/"))
        return names

    def _visit(self, at: str, pattern: list[str], asked_for: str = "") -> None:
        location = self._root + at
        if location not in self._ahead:
            self._ahead |= self._store.list_folder(location, deep=pattern[0] == "**")
        files, folders, known = self._ahead[location]
        if "**" not in pattern[1:] and self._store.is_local:
            del self._ahead[location]
        self.logs += [location + name for name in LOG_FOLDERS if name in folders]
        while pattern[0] == "**":
            for name in self._chosen(folders, "*", ""):
                self._visit(at + name + self._store.separator, pattern)
            pattern = pattern[1:] or ["*"]
        part, *later = pattern
        if not later:
            chosen = self._chosen(files, part, asked_for or part)
            self._found += [at + name for name in chosen]
            self.known |= {at + name: known[name] for name in chosen if known}
        else:
            literal = part in (".", "..") or part in folders
            for name in [part] if literal else self._chosen(folders, part, part):
                self._visit(at + name + self._store.separator, later)

    def _chosen(self, names: list[str], part: str, asked_for: str) -> list[str]:
        """Hidden files and markers are data only if the pattern starts as they do."""

        def hidden(name: str) -> bool:
            if name[0] == asked_for[:1]:
                return False
            return name[0] == "." or bool(MARKER.fullmatch(name))

        if part != "*":
            names = fnmatch.filter(names, part)
        # Every hidden name or marker starts with ".", "_" or "l", or ends with "$". Testing that
        # first saves the call for nearly all names.
        return [n for n in names if (n[0] not in "._l" and n[-1] != "$") or not hidden(n)]


def _data_among(names: list[str], extensions: Collection[str], by_extension: bool) -> list[str]:
    """What is left of a whole folder, without its README and the like."""
    if by_extension and extensions:
        own = frozenset(extensions)
        return [name for name in names if extension(name) in own]
    if not extensions or "md" in extensions:  # To a reader of text, a README is data.
        return names
    described = {os.path.dirname(name) for name in names if name.endswith("dataset_info.json")}

    def is_side_file(name: str) -> bool:
        folder, last = os.path.split(name)
        return bool(DOCUMENT.fullmatch(last)) or (
            last in BESIDE_DATASET_INFO and folder in described
        )

    names = [name for name in names if not is_side_file(name)]
    # A table may be saved as `.txt`, and any file as `.bin` or under an extension not known here.
    foreign = KNOWN - {*extensions, "bin"}
    if not {*CSV, *JSON, *CONLL}.isdisjoint(extensions):
        foreign -= {*TEXT, "tsv"} if CONLL[0] in extensions else set(TEXT)
    return [name for name in names if extension(name) not in foreign] or names


def _without_private(
    names: list[str], extensions: Collection[str], store: Store, folder: str
) -> list[str]:
    """Spark and its like keep their own files under names that start with `_`. Such a file is
    data only if it has the reader's extension, or that of the other files."""
    mark = re.compile(r"(?:^|[/\\])_[^=/\\]*(?:$|(?P<in_folder>[/\\]))")
    private = {name: found for name in names if (found := mark.search(name))}
    if not private:
        return names
    public = [name for name in names if name not in private]
    kinds = {*(extensions or KNOWN), *map(extension, public)} - {""}
    names = [name for name in names if name not in private or extension(name) in kinds]
    doubtful = next((n for n in names if n in private and private[n]["in_folder"]), None)
    if doubtful and public and extensions:
        raise DataError(
            "Spark and PyArrow pass over a folder whose name starts with _, but this one holds "
            f"data; name {store.display(folder) + '**'!r} to read it too, or the other files "
            "with a glob or a list to leave it out",
            store.display(folder + doubtful),
        )
    return names


def _shards(names: list[str], prefix: str, extensions: Collection[str]) -> list[str]:
    """The shards of `prefix` or `prefix@20`. Of several formats, they are those of the reader's."""
    counted = _COUNTED.fullmatch(prefix)

    def belongs(name: str) -> bool:
        if not (name.startswith(prefix[:1]) and (shard := SHARD.fullmatch(name))):
            return False
        if not counted:
            return shard["prefix"] == prefix
        same = (shard["prefix"], int(shard["total"])) == (counted["prefix"], int(counted["total"]))
        return same and counted["suffix"] in ("", without_hash(shard["suffix"]))

    shards = list(filter(belongs, names))
    ours = [name for name in shards if extension(name) in extensions]
    unknown = [name for name in shards if extension(name) not in KNOWN]
    return (ours or unknown or shards) if extensions else shards


def _unlisted(store: Store, location: str) -> Matches:
    """Where nothing can be listed, only `name@20.tfrecord` can stand for several files."""
    folder, name = split_location(location)
    counted = _COUNTED.fullmatch(name)
    if not (counted and counted["suffix"] and (total := int(counted["total"]))):
        raise FileNotFoundError(
            f"there is no file at {store.display(location)!r}; a web server cannot be searched, "
            "so list the URLs, or name a set of shards as in train@20.tfrecord"
        )
    known = {}
    for index in range(total):
        shard = shard_name(counted["prefix"], index, total, counted["suffix"])
        if not (file := store.find(folder + shard)):
            raise FileNotFoundError(f"there is no file at {store.display(folder + shard)!r}")
        known[shard] = file
    return Matches(store, folder, list(known), known)
