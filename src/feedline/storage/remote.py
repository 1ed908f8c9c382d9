"""Files behind a URL: ranged reads with read-ahead, bounded retries, and uploads."""

import errno
import io
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import TypeVar

from feedline.config import current_options
from feedline.engine.budget import current_budget
from feedline.engine.executor import download_all
from feedline.storage import rate_limits
from feedline.storage.clients import Client, S3Client, Version, failure_for
from feedline.storage.disk_cache import CachedFile
from feedline.storage.hub import HubClient
from feedline.storage.outputs import Output, SpooledOutput
from feedline.storage.store import File, Folder, StorageOptions, Store
from feedline.storage.urls import public, scrubbed, without_query
from feedline.storage.web import WebClient

Result = TypeVar("Result")

PAUSES = (0.05, 0.25, 1.0, 3.0, 8.0)  # seconds before each further attempt
_LONGEST_WAIT = 900  # seconds that a server may put off one request
_REFUSALS: tuple[type[Exception], ...] = (
    *(FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError),
    *(ImportError, TypeError, ValueError),
)
_CLIENTS = {"s3": S3Client, "s3a": S3Client, "http": WebClient, "https": WebClient, "hf": HubClient}

_HEAD = 128 << 10  # kept for recent files, since readers look at a file's start several times
_SMALLEST_RANGE, _RANGE, _RANGE_AHEAD = 64 << 10, 1 << 20, 4 << 20
_RANGES_AHEAD, _FILES_AHEAD = 4, 8  # at most; the budget may allow fewer


class RemoteStore(Store):
    """Locations are whole URLs, credentials included. Paths and errors never hold those."""

    is_local = False
    separator = "/"

    def __init__(self, location: str, storage_options: StorageOptions = None) -> None:
        if re.search(r"^\w+::|::\w+://", without_query(location)):
            raise ValueError("chained URLs (with '::') are not supported; name the file itself")
        self._options = dict(storage_options or {})
        self._client = _CLIENTS.get(location.partition("://")[0], Client)(location, self._options)
        self.can_list = self._client.can_list
        self._host = public(location).partition("://")[2].partition("/")[0]

    def serves(self, url: str) -> bool:
        return self._client.serves(url)

    def display(self, location: str) -> str:
        return public(location)

    def anchored(self, location: str) -> str:
        return location

    # Listing

    def find(self, location: str) -> File | None:
        version = self._retried(location, lambda: self._client.version(location))
        return File(public(location), *version, self, location) if version else None

    def is_folder(self, location: str) -> bool:
        client = self._client
        return self.can_list and self._retried(location, lambda: client.is_folder(location))

    def list_folder(self, folder: str, deep: bool = False) -> dict[str, Folder]:
        listed: dict[str, Version | None] = {}
        with suppress(FileNotFoundError):
            listed = self._retried(folder, lambda: self._client.list_folder(folder, deep))
        found = {folder: Folder([], [], {})}
        for relative, version in listed.items():
            *parents, name = relative.split("/")
            at = folder
            for parent in parents:
                if (below := f"{at}{parent}/") not in found:
                    found[at].folders.append(parent)
                    found[below] = Folder([], [], {})
                at = below
            if name and version:
                found[at].files.append(name)
                found[at].known[name] = File(public(at) + name, *version, self, at + name)
            elif name:
                found[at].folders.append(name)
        return found

    # Reading

    def read(self, file: File, start: int, stop: int, step: int) -> Iterator[bytes]:
        for data in self._ranges(file, start, stop, step):
            for offset in range(0, len(data), step):
                yield data[offset : offset + step]

    def _ranges(self, file: File, start: int, stop: int, step: int) -> Iterator[bytes]:
        """Ranges of whole steps. The first is short and comes alone, as it is often all that is
        wanted; later ones are fetched ahead, unless too many files are being read."""
        most = max(current_budget().limit // (_RANGES_AHEAD * _FILES_AHEAD), _HEAD)
        sizes = _HEAD, min(_RANGE, most), min(_RANGE_AHEAD, most)
        first, single, ahead = (max(size // step, 1) * step for size in sizes)
        rest, size, permits = range(start, stop), first, _permits(os.getpid())
        while rest:
            yield self._fetch(file, rest[:size])
            rest, size = rest[size:], single
            if len(rest) > single and permits.acquire(blocking=False):
                break
        else:
            return
        spans = [rest[offset : offset + ahead] for offset in range(0, len(rest), ahead)]
        try:
            yield from download_all(partial(self._fetch, file), spans, _RANGES_AHEAD)
        finally:
            permits.release()

    def _fetch(self, file: File, span: range) -> bytes:
        if span.stop <= _HEAD:
            return _head(self, file, current_options().disk_cache)[span.start : span.stop]
        return self.kept_or_downloaded(file, span)

    def kept_or_downloaded(self, file: File, span: range) -> bytes:
        options = current_options()
        if not (options.disk_cache and self._client.tells_versions(file.stamp)):
            return self.download(file, span)

        def download(gaps: Sequence[range]) -> list[bytes]:
            if len(gaps) == 1:
                return [self.download(file, gaps[0])]
            return list(download_all(partial(self.download, file), gaps, _RANGES_AHEAD))

        folder = f"{self._client.endpoint} {public(file.location).rpartition('/')[0]}/"
        version = file.location, file.size, file.stamp
        entry = CachedFile(options.disk_cache, options.disk_cache_limit, folder, *version)
        return entry.read(span, download)

    def download(self, file: File, span: range) -> bytes:
        """One request, and after a break others for the bytes that have not come."""
        version, pieces = Version(file.size, file.stamp), list[bytes]()
        # A break can lose all that a response had brought, so the requests after one are smaller.
        sizes = iter((max(len(span), 1), _RANGE // 2))

        def received() -> int:
            return sum(map(len, pieces))

        def attempt() -> bool:
            size = next(sizes, _SMALLEST_RANGE)
            for offset in range(received(), len(span), size):
                part = span[offset : offset + size]
                if not self._client.receive(file.location, version, part, pieces):
                    return False
                if (count := received() - offset) != len(part):
                    raise ConnectionError(f"{count:,} bytes came for a range of {len(part):,}")
            return True

        try:
            unchanged = self._retried(file.location, attempt, received)
        except (FileNotFoundError, ValueError):  # The range may be past the end of a new version.
            if (now := self.find(file.location)) and (now.size, now.stamp) == version:
                raise
            unchanged = False
        if not unchanged or received() != len(span):
            raise file.changed()
        return b"".join(pieces)

    # Writing

    def create(self, location: str) -> Output:
        self._check_writable(location)
        client = self._client
        return SpooledOutput(
            lambda path: self._retried(location, lambda: client.fs.put_file(path, location))
        )

    def rename(self, old: str, new: str) -> None:
        """A copy within the store, then a delete. Each is safe to repeat."""
        self._retried(new, lambda: self._client.fresh.cp_file(old, new))
        # Once a draft has its real name the rename has happened; a hidden leftover does no harm.
        with suppress(OSError if old.rpartition("/")[2].startswith(".") else FileNotFoundError):
            self.remove(old)

    def remove(self, location: str) -> None:
        self._check_writable(location)
        self._retried(location, lambda: self._client.fs.rm_file(location))

    def sync(self, folder: str) -> None:
        pass

    def _check_writable(self, location: str) -> None:
        if reason := self._client.why_read_only(location):
            raise PermissionError(f"{public(location).rpartition('/')[0]}/ {reason}")

    def _retried(
        self, location: str, request: Callable[[], Result], progress: Callable[[], int] = lambda: 0
    ) -> Result:
        """Repeats a request until it is refused, or has failed too often with no progress."""
        pauses, done, waited = iter(PAUSES), progress(), 0.0
        while True:
            rate_limits.wait_for(self._host)
            try:
                return request()
            except Exception as error:
                refusal, wait = _refusal(error), rate_limits.asked_wait(error)
                reason = scrubbed(f"{type(error).__name__}: {error}", location, self._options)
            # Raised out here, so that the original, which may quote credentials, is not chained.
            if refusal:
                raise refusal(f"{public(location)}: {reason}")
            if wait > 0:
                if (waited := waited + wait) > _LONGEST_WAIT:
                    raise ConnectionError(
                        f"{public(location)}: the server asks to wait for {waited:,.0f} s in all; "
                        f"try again later, or with fewer processes; {reason}"
                    )
                rate_limits.hold(self._host, wait)
            elif progress() > done:
                pauses, done = iter(PAUSES), progress()
            elif (pause := next(pauses, None)) is not None:
                time.sleep(pause)
            else:
                attempts = len(PAUSES) + 1
                raise ConnectionError(f"{public(location)}: {attempts} attempts failed; {reason}")


def _refusal(error: Exception) -> type[Exception] | None:
    """The type to report, if asking again would not help."""
    if re.search("Credential|Authentication|ProfileNotFound|TokenRetrieval", type(error).__name__):
        return PermissionError
    if isinstance(error, NotImplementedError):  # as when a store cannot be written to
        return io.UnsupportedOperation
    if isinstance(error, OSError):
        # gcsfs reports 403 in words, and s3fs a bad request as EINVAL.
        if str(error).startswith("Forbidden") or error.errno == errno.EROFS:
            return PermissionError
        if error.errno in (errno.EINVAL, errno.ENOSPC):
            return ValueError if error.errno == errno.EINVAL else OSError
    if kind := next((kind for kind in _REFUSALS if isinstance(error, kind)), None):
        return kind
    # Each library has its own place for the HTTP status.
    holders = error, getattr(error, "response", None)
    found = (
        getattr(it, name, None) for it in holders for name in ("status", "status_code", "code")
    )
    status = next((code for code in found if isinstance(code, int) and 400 <= code < 500), 500)
    return None if (kind := failure_for(status)) is ConnectionError else kind


@lru_cache(maxsize=128)
def _head(store: RemoteStore, file: File, disk_cache: str | None) -> bytes:
    """Each disk cache gets the bytes, even if they were fetched before it was named."""
    return store.kept_or_downloaded(file, range(min(file.size, _HEAD)))


@cache
def _permits(process: int) -> threading.Semaphore:
    return threading.Semaphore(_FILES_AHEAD)
