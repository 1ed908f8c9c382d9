"""Settings that change speed, memory and limits, but never a result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property

from feedline.errors import DataError, one_of, whole

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Options:
    threads: int = field(default_factory=_usable_cores)
    block_rows: int | None = None
    memory_limit: int = GIB
    max_record_bytes: int = 256 * MIB
    max_line_bytes: int = 64 * MIB
    max_columns: int = 100_000
    max_nesting: int = 64
    max_image_pixels: int = 80_000_000
    disk_cache: str | None = None
    disk_cache_limit: int | None = None
    progress: bool | None = None
    # The engine sets these two.
    sharers: int = 1  # inputs that are open side by side, and so share the memory
    columns: int = 0  # of the widest source

    @cached_property
    def largest_block(self) -> int:
        """More threads never make it smaller: the run's budget limits how many are in flight."""
        usual = min(8 * MIB, self.memory_limit // max(128, 16 * self.sharers))
        return max(KIB, usual, self._wide_block, self._parallel_block)

    @cached_property
    def _wide_block(self) -> int:
        """Each column of each block costs a little Python, so very wide tables get more."""
        return min(2 * KIB * self.columns, self.memory_limit // (32 * self.sharers))

    @cached_property
    def _parallel_block(self) -> int:
        """Threads take turns at each block's Python, so many threads get fewer, larger blocks."""
        room = self.memory_limit // (8 * self.threads * self.sharers)
        size = min(self.threads * MIB, room, 16 * MIB)
        return size if size > 4 * MIB else 0

    @cached_property
    def window_bytes(self) -> int:
        """What a shuffle holds before it spills. Sorting makes a second copy."""
        return self.memory_limit // (3 * self.sharers)

    def whole_window(self, stacking: bool = False) -> int:
        """The bytes of the largest shuffle window that is given as one block.

        However few rows a gather takes, they lie all over the window, so the processor's cache
        loads most of it. Stacking columns on the way needs one block, and is worth a larger one.
        """
        return (6 if stacking else 3) * self.largest_block

    @cached_property
    def block_bytes(self) -> int:
        return min(max(4 * MIB, self._wide_block, self._parallel_block), self.largest_block)

    def check_columns(self, count: int, file: str | None, line: int | None = None) -> None:
        if count > self.max_columns:
            reason = (
                f"there are over {self.max_columns:,} columns; if the file is sound, raise the "
                "limit with fl.options(max_columns=...)"
            )
            raise DataError(reason, file, line)

    def bytes_per_block(self, row_bytes: float) -> int:
        """Enough for 8,192 rows, within the bounds."""
        return max(self.block_bytes, min(int(row_bytes * 8192), self.largest_block))

    def rows_per_block(self, row_bytes: float) -> int:
        rows = max(1, int(self.bytes_per_block(row_bytes) / max(row_bytes, 8)))
        return min(rows, self.block_rows or rows)


_current: ContextVar[Options | None] = ContextVar("feedline.options", default=None)


def current_options() -> Options:
    return _current.get() or Options()


def adopt(given: Options) -> None:
    """Makes these the options of a new thread."""
    _current.set(given)


@contextmanager
def using(given: Options) -> Iterator[None]:
    token = _current.set(given)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def options(
    *,
    threads: int | None = None,
    block_rows: int | None = None,
    memory_limit: int | None = None,
    max_record_bytes: int | None = None,
    max_line_bytes: int | None = None,
    max_columns: int | None = None,
    max_nesting: int | None = None,
    max_image_pixels: int | None = None,
    disk_cache: str | os.PathLike[str] | None = None,
    disk_cache_limit: int | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Sets resources and limits for the iterations and writes that start inside the `with` block.

    None of them changes which elements come, or their order. A reader looks at its first rows, and
    takes `max_nesting`, when it is called, so call it inside the block too.

    Args:
        threads: Worker threads. Default: one for each usable core.
        block_rows: The most rows in a block. Default: as many as fill 4 to 8 MiB, or up to
            16 MiB where there are many threads and `memory_limit` has room for them.
        memory_limit: Bytes that a shuffle may hold before it spills to disk. Read-ahead shrinks
            to fit it. Default: 1 GiB.
        max_record_bytes: The largest TFRecord record. Default: 256 MiB.
        max_line_bytes: The longest line, CSV row or CoNLL sentence. Default: 64 MiB.
        max_columns: The most columns or features in a file. Default: 100,000.
        max_nesting: The deepest JSON value. Default: 64.
        max_image_pixels: The most pixels in an image to decode. Default: 80 million.
        disk_cache: A local folder that keeps the bytes fetched from remote files, for later epochs
            and runs. A machine's processes can share it, a killed one leaves it sound, and damaged
            bytes are fetched again. So is a file that was written again, or a URL with another
            query. A web server that sends neither `ETag` nor `Last-Modified` is not cached. It
            needs Linux or macOS. Default: nothing is kept.
        disk_cache_limit: The most bytes in that folder. When it is full, a file gives way once
            nobody has read it for an hour, or for a week if the job that needs the room reads from
            the same remote folder. Default: half of the disk's free space.
        progress: Whether counting, caching, fitting and writing show a bar on standard error. True
            shows it at once, also in a log. Default: on a terminal or in a notebook, after two
            seconds, on rank 0.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    for name, value in given.items():
        if name == "progress":
            one_of(name, value, True, False)
        else:
            given[name] = _cache_folder(value) if name == "disk_cache" else whole(name, value, 1)
    with using(replace(current_options(), **given)):
        yield


def _cache_folder(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"disk_cache must be the path of a folder, not {path!r}")
    if "://" in (folder := os.fspath(path)) or not folder:
        raise ValueError("disk_cache must be the path of a folder on a local disk")
    if os.name == "nt":
        raise ValueError("disk_cache needs the file locks of Linux or macOS; leave it out")
    os.makedirs(folder := os.path.abspath(os.path.expanduser(folder)), exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"disk_cache cannot write to {folder}; name another folder")
    return folder
