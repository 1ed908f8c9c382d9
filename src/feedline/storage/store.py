"""A listed file, and the store that it is in. `Store` itself is the local disk."""

import errno
import os
import stat
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from feedline.errors import DataError
from feedline.storage.outputs import Output, local_output

StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class File:
    """A file as it was when it was listed."""

    path: str  # for origins and messages; it holds no credentials
    size: int
    stamp: str  # changes when the file is written again
    store: "Store" = field(repr=False, compare=False)
    location: str = field(repr=False)  # what the store opens
    key: str = ""  # the path within the dataset's folder, which stays when the folder moves
    # Set if a new file could change `key`: the `root=` that would keep it as the data grows.
    stable_root: str | None = field(default=None, repr=False, compare=False)
    # Set if a list spans several folders and has no `root=`: the folder that now holds them all.
    listed_under: str | None = field(default=None, repr=False, compare=False)

    @property
    def anchor(self) -> str:
        """The location, from any working directory."""
        return self.store.anchored(self.location)

    def keyed(self, key: str, stable_root: str | None) -> "File":
        found = self.path, self.size, self.stamp, self.store, self.location
        return File(*found, key, stable_root, self.listed_under)

    def read(self, start: int = 0, stop: int | None = None, step: int = 1 << 20) -> Iterator[bytes]:
        """The bytes of a range, in pieces of `step`."""
        return self.store.read(
            self, start, self.size if stop is None else min(stop, self.size), step
        )

    def peek(self, count: int, start: int = 0) -> bytes:
        return b"".join(self.read(start, start + count, count))

    def content(self) -> bytes:
        return b"".join(self.read(step=max(self.size, 1)))

    def provenance(self) -> Any:
        return self.path, self.size, self.stamp

    def changed(self) -> DataError:
        return DataError(
            "the file changed after it was listed; create the dataset again", self.path
        )


class Folder(NamedTuple):
    """The names in a folder."""

    files: list[str]
    folders: list[str]
    known: dict[str, File]  # all of `files`, if listing them also told their sizes; else empty


class Store:
    is_local = True
    can_list = True  # if not, every folder seems empty
    separator = os.sep

    def __init__(self) -> None:
        self._directory = ""  # what relative locations start from, wherever the process goes later
        with suppress(FileNotFoundError):
            self._directory = os.path.join(os.getcwd(), "")

    def serves(self, url: str) -> bool:
        """Whether a URL is best read through this store, which has already learnt about it."""
        return False

    def display(self, location: str) -> str:
        return location

    def anchored(self, location: str) -> str:
        """The same place, from any working directory."""
        if os.sep == "/":  # Quicker than `join`, which matters for a million files.
            return location if location[:1] == "/" else self._directory + location
        return os.path.join(self._directory, location)

    def find(self, location: str) -> File | None:
        """The file at `location`, unless there is a folder or nothing."""
        try:
            status = os.stat(self.anchored(location))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise _not_a_file(location)
        return File(location, *_version(status), self, location)

    def hold(self, location: str) -> File | None:
        """`find`, for a file that must stay readable when another process replaces or removes it.
        A local file stays open for as long as the result lives."""
        file = self.find(location)
        if file is None or not (self.is_local and hasattr(os, "pread")):
            return file
        with suppress(FileNotFoundError):
            descriptor = os.open(file.anchor, os.O_RDONLY)
            held = _HeldFile(descriptor)
            return File(location, *_version(os.fstat(descriptor)), held, location)
        return None

    def is_folder(self, location: str) -> bool:
        return bool(location) and os.path.isdir(self.anchored(location))

    def list_folder(self, folder: str, deep: bool = False) -> dict[str, Folder]:
        """What is in a folder, which is nothing if it does not exist. Any other failure raises.

        Folders are named with their last separator. `deep` says that those below will be listed
        too, so a store that can list them in the same request adds them to the result.
        """
        found, place = Folder([], [], {}), self.anchored(folder)
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(place) as entries:
            for entry in entries:
                if not entry.is_dir():
                    found.files.append(entry.name)
                elif not (deep and entry.is_symlink() and _leads_back(entry.path)):
                    found.folders.append(entry.name)
        return {folder: found}

    def names(self, folder: str) -> list[str]:
        """The names in a folder, hidden ones too; none if there is no such folder."""
        files, folders, _ = self.list_folder(folder)[folder]
        return files + folders

    def read(self, file: File, start: int, stop: int, step: int) -> Iterator[bytes]:
        # Opened for each piece, so a thousand interleaved files hold no descriptors.
        for offset in range(start, stop, step):
            descriptor = os.open(file.anchor, _READ)
            try:
                piece = read_range(descriptor, offset, min(step, stop - offset))
                now = _version(os.fstat(descriptor))
            finally:
                os.close(descriptor)
            if now != (file.size, file.stamp):
                raise file.changed()
            yield piece

    def load(self, location: str) -> bytes:
        """The whole of a local file, as it is now."""
        descriptor = os.open(self.anchored(location), _READ)
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise _not_a_file(location)
            return read_range(descriptor, 0, status.st_size)
        finally:
            os.close(descriptor)

    def create(self, location: str) -> Output:
        os.makedirs(os.path.dirname(path := self.anchored(location)), exist_ok=True)
        return local_output(path)

    def rename(self, old: str, new: str) -> None:
        os.replace(self.anchored(old), self.anchored(new))

    def remove(self, location: str) -> None:
        os.remove(self.anchored(location))

    def sync(self, folder: str) -> None:
        """Makes renames in a folder durable, on the systems and mounts that can."""
        if hasattr(os, "O_DIRECTORY"):
            descriptor = os.open(self.anchored(folder), os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                    raise
            finally:
                os.close(descriptor)


class _HeldFile(Store):
    """Reads one file through a descriptor that stays open."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    def read(self, file: File, start: int, stop: int, step: int) -> Iterator[bytes]:
        for offset in range(start, stop, step):
            piece = read_range(self._descriptor, offset, min(step, stop - offset))
            if _version(os.fstat(self._descriptor)) != (file.size, file.stamp):
                raise file.changed()
            yield piece

    def __reduce__(self) -> Any:
        """A descriptor means nothing in another process, which opens the file by name."""
        return Store, (), {"_directory": self._directory}


# With O_NONBLOCK, opening a pipe by mistake does not wait for a writer.
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def read_range(descriptor: int, offset: int, count: int) -> bytes:
    """`count` bytes, or fewer at the end of the file. One call may give only some of them."""
    pieces = []
    while count and (piece := _pread(descriptor, count, offset)):
        pieces.append(piece)
        offset, count = offset + len(piece), count - len(piece)
    return b"".join(pieces)


def _seek_and_read(descriptor: int, count: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, count)


_pread = getattr(os, "pread", _seek_and_read)


def _version(status: os.stat_result) -> tuple[int, str]:
    return status.st_size, str(status.st_mtime_ns)


def _not_a_file(location: str) -> DataError:
    return DataError("a pipe or device cannot be read twice; save it to a file", location)


def _leads_back(link: str) -> bool:
    """Whether a link points at or above a folder on the way to it, so that a search never ends."""
    target = os.path.join(os.path.realpath(link), "")
    folders = map(os.path.realpath, PurePath(os.path.abspath(link)).parents)
    return any(os.path.join(folder, "").startswith(target) for folder in folders)
