"""Fetched bytes of remote files, kept on a local disk for all of a machine's processes.

    ranges-1/size                                   the bytes of all entries, and the writers' lock
    ranges-1/FOLDER-NAME/size                       the bytes of one file's entry
    ranges-1/FOLDER-NAME/VERSION/REGION/START-STOP-CRC

Exactly what was fetched is kept, in pieces that together serve any later range. Readers take no
lock. A piece is counted before it is written and named after it, so a killed writer can only make
the cache seem fuller, until the entry goes.

A full cache takes nothing more in place of what is in use. Epochs come back to every byte in turn,
so dropping the least recently used would drop each byte before its turn.
"""

import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from feedline.config import KIB, MIB

_BLOCK = 4 * KIB  # what the smallest file or folder takes
_PIECE, _REGION = 256 * KIB, 4 * MIB  # No piece crosses a multiple of either.
_GAP = 16 * KIB  # of kept bytes between missing ones, which is cheaper to fetch than a request
# Seconds unread, after which a file gives way: if this process reads its folder, and if not.
_IDLE_NEARBY, _IDLE = 7 * 24 * 3600, 3600
_SWEEP_PAUSE = 60  # seconds after a search for room that found none

_folders_in_use: set[str] = set()
_full_until: dict[tuple[Path, int | None], float] = {}


class CachedFile:
    """The entry of one version of a file. Names are hashed, since URLs may hold credentials."""

    def __init__(
        self, cache: str, limit: int | None, folder: str, name: str, size: int, stamp: str
    ) -> None:
        self._root, self._limit, self._size = Path(cache, "ranges-1"), limit, size
        self._entry = self._root / f"{_hashed(folder)}-{_hashed(name)}"
        self._version = self._entry / _hashed(f"{size} {stamp}")
        _folders_in_use.add(_hashed(folder))

    def read(self, span: range, download: Callable[[Sequence[range]], Sequence[bytes]]) -> bytes:
        """The bytes of a span. Those that are missing are downloaded, and kept if there is room."""
        wide = span
        if len(span) < _BLOCK:
            wide = range(span.start // _BLOCK * _BLOCK, min(_blocks(span.stop), self._size))
        parts = dict(self._load(wide))
        if parts:
            with suppress(OSError):
                os.utime(self._entry)
        missing = _uncovered(wide, [range(at, at + len(data)) for at, data in parts.items()], _GAP)
        fetched = list(zip(missing, download(missing))) if missing else []
        with suppress(OSError):  # A full or failing disk only costs requests.
            for gap, data in fetched:
                self._keep(gap, memoryview(data))
        at, pieces = span.start, []
        every = [*parts.items(), *((gap.start, data) for gap, data in fetched)]
        for start, data in sorted(every, key=lambda part: part[0]):
            if start <= at < span.stop:
                pieces.append(memoryview(data)[at - start : span.stop - start])
                at += len(pieces[-1])
        return b"".join(pieces)

    def _pieces(self, span: range) -> Iterator[tuple[range, int, Path]]:
        """The span, checksum and path of each piece that overlaps a span."""
        for region in range(span.start // _REGION, -(-span.stop // _REGION)):
            folder, names = self._version / str(region), list[str]()
            with suppress(OSError):
                names = os.listdir(folder)
            for name in names:
                with suppress(ValueError):
                    start, stop, checksum = map(int, name.split("-"))
                    if start < span.stop and span.start < stop:
                        yield range(start, stop), checksum, folder / name

    def _load(self, span: range) -> Iterator[tuple[int, bytes]]:
        for own, checksum, path in self._pieces(span):
            with suppress(OSError):
                data = path.read_bytes()
                if len(data) == len(own) and zlib.crc32(data) == checksum:
                    yield own.start, data
                else:  # as after a loss of power
                    with self._locked():
                        path.unlink()
                        self._count(-_blocks(len(own)))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl

        self._root.mkdir(parents=True, exist_ok=True)
        with open(self._root / "size", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:  # Closing would not do it if a child was forked meanwhile.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _keep(self, span: range, data: memoryview) -> None:
        with self._locked():
            if self._entry.exists() and not self._version.exists():
                self._remove(self._entry)
            for gap in _uncovered(span, [own for own, _, _ in self._pieces(span)], 0):
                for page in range(gap.start // _PIECE * _PIECE, gap.stop, _PIECE):
                    start, stop = max(page, gap.start), min(page + _PIECE, gap.stop)
                    if not self._write(start, data[start - span.start : stop - span.start]):
                        return

    def _write(self, start: int, data: memoryview) -> bool:
        """False if there is no room."""
        region = self._version / str(start // _REGION)
        size = _blocks(len(data))
        if not region.exists():  # A new entry takes three folders and the file with its size.
            size += _BLOCK if self._version.exists() else 4 * _BLOCK
        if not self._has_room(size):
            return False
        region.mkdir(parents=True, exist_ok=True)
        self._count(size)
        draft = self._root / "draft"
        draft.write_bytes(data)
        draft.replace(region / f"{start}-{start + len(data)}-{zlib.crc32(data)}")
        return True

    def _count(self, size: int) -> None:
        for folder in self._root, self._entry:
            _set_size(folder, _size_of(folder) + size)

    def _has_room(self, size: int) -> bool:
        used, key = _size_of(self._root), (self._root, self._limit)
        limit = self._limit or (shutil.disk_usage(self._root).free + used) // 2
        if used + size > limit and time.monotonic() >= _full_until.get(key, 0):
            self._sweep(limit, size)
            if (used := _size_of(self._root)) + size > limit:
                _full_until[key] = time.monotonic() + _SWEEP_PAUSE
        return used + size <= limit

    def _sweep(self, limit: int, size: int) -> None:
        """Removes idle files, the oldest first, and others too if the limit has been lowered."""
        entries = sorted((entry.stat().st_mtime, entry) for entry in self._root.glob("*-*"))
        _set_size(self._root, sum(_size_of(entry) for _, entry in entries))
        for read_at, entry in entries:
            if (used := _size_of(self._root)) + size <= limit - limit // 16:
                return
            nearby = entry.name.partition("-")[0] in _folders_in_use
            idle = time.time() - read_at > (_IDLE_NEARBY if nearby else _IDLE)
            if used > limit or (idle and entry != self._entry):
                self._remove(entry)

    def _remove(self, entry: Path) -> None:
        size = _size_of(entry)
        for version in filter(Path.is_dir, entry.iterdir()):  # The count goes last.
            shutil.rmtree(version)
        shutil.rmtree(entry)
        _set_size(self._root, _size_of(self._root) - size)


def _hashed(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _uncovered(span: range, kept: Sequence[range], joined: int) -> list[range]:
    """The parts of a span that are not kept. Those at most `joined` bytes apart come as one."""
    gaps, at = list[range](), span.start
    for own in [*sorted(kept, key=lambda own: own.start), range(span.stop, span.stop)]:
        if at < own.start:
            start = gaps.pop().start if gaps and at - gaps[-1].stop <= joined else at
            gaps.append(range(start, own.start))
        at = max(at, own.stop)
    return gaps


def _size_of(folder: Path) -> int:
    try:
        return int.from_bytes((folder / "size").read_bytes())
    except FileNotFoundError:
        return 0


def _set_size(folder: Path, size: int) -> None:
    """One write in place, which a kill cannot cut short."""
    descriptor = os.open(folder / "size", os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, max(size, 0).to_bytes(8))
    finally:
        os.close(descriptor)
