"""Files on a web server."""

import os
import re
import tempfile
import threading
import weakref
from collections.abc import Mapping
from functools import lru_cache
from typing import IO, Any
from urllib.parse import quote

from fsspec.asyn import sync

from feedline.plan.digest import digest
from feedline.storage.clients import Client, Version, byte_range, failure_of
from feedline.storage.store import read_range
from feedline.storage.urls import without_query

_SMALL = 128 << 10  # Such a file comes whole with the first range, and needs no copy.
_COPIES = 64  # the most files from servers without ranges that a process keeps


class WebClient(Client):
    """Sends only GET, which is all that a presigned URL allows, and checks the range that comes."""

    can_list = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        # Take proxies from the environment, and follow a redirect to a signed URL as it is written.
        session = {"trust_env": True, "requote_redirect_url": False}
        super().__init__(
            url, {**options, "client_kwargs": session | options.get("client_kwargs", {})}
        )
        self._has_ranges = True

    def tells_versions(self, stamp: str) -> bool:
        return not stamp.startswith(" ")  # as with neither an ETag nor a date

    def why_read_only(self, location: str) -> str | None:
        return "is on a web server, which cannot be written to"

    def list_folder(self, folder: str, deep: bool) -> dict[str, Version | None]:
        return {}

    def version(self, location: str) -> Version | None:
        async def ask(fs: Any) -> Version:
            async with await _get(fs, location, range(1)) as response:
                self._has_ranges = response.status != 200
                return _version(location, response)

        try:
            found: Version = sync((fs := self.fs).loop, ask, fs)
        except FileNotFoundError:
            return None
        return found

    def receive(self, location: str, version: Version, span: range, into: list[bytes]) -> bool:
        whole = len(span) == version.size

        async def download(fs: Any) -> bool | None:
            async with await _get(fs, location, span) as response:
                if _version(location, response) != version:
                    return False
                at = int(response.headers.get("Content-Range", "bytes 0-")[6:].split("-")[0])
                if at > span.start or (response.status == 200 and not whole):
                    return None
                while at < span.stop and (piece := await response.content.readany()):
                    into.append(piece[max(span.start - at, 0) : span.stop - at])
                    at += len(piece)
            return True

        if self._has_ranges or (whole and version.size <= _SMALL):
            if (unchanged := sync((fs := self.fs).loop, download, fs)) is not None:
                return bool(unchanged)
            self._has_ranges = False
        data = _copy_of(os.getpid(), self, location, version).read(span)
        if data is not None:
            into.append(data)
        return data is not None


class _Copy:
    """A file from a server that ignores ranges. The first reader downloads it for all."""

    def __init__(self, client: WebClient, location: str, version: Version) -> None:
        self._client, self._location, self._version = client, location, version
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def read(self, span: range) -> bytes | None:
        """None if the server has another version."""
        with self._lock:  # Without `os.pread`, reading moves the position that all threads share.
            self._file = self._file or sync((fs := self._client.fs).loop, self._download, fs)
            return read_range(self._file.fileno(), span.start, len(span)) if self._file else None

    async def _download(self, fs: Any) -> IO[bytes] | None:
        async with await _get(fs, self._location, None) as response:
            if _version(self._location, response) != self._version:
                return None
            file = tempfile.TemporaryFile(prefix="feedline-")  # noqa: SIM115 (it is the result)
            weakref.finalize(self, file.close)
            while piece := await response.content.readany():
                file.write(piece)
        file.flush()
        return file


@lru_cache(maxsize=_COPIES)
def _copy_of(process: int, client: WebClient, location: str, version: Version) -> _Copy:
    """A forked child has its own, since it may have inherited a lock that is held."""
    return _Copy(client, location, version)


async def _get(fs: Any, location: str, span: range | None) -> Any:
    import aiohttp

    headers = {"Accept-Encoding": "identity"} | ({"Range": byte_range(span)} if span else {})
    options = {"timeout": aiohttp.ClientTimeout(sock_connect=15, sock_read=30), **fs.kwargs}
    options |= {"headers": {**options.get("headers", {}), **headers}, "auto_decompress": False}
    response = await (await fs.set_session()).get(_as_written(location), **options)
    if response.status in (200, 206, 416):
        return response
    response.close()
    reason = f"the server answered {response.status} {response.reason}"
    raise failure_of(response.status, response.headers, reason)


def _as_written(location: str) -> Any:
    """A signature covers the path and query exactly, so only what a URL cannot hold is escaped."""
    from yarl import URL

    host, rest = re.split(r"(?<=[^:/])(?=[/?#]|$)", location, maxsplit=1)
    rest = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", rest.partition("#")[0])
    return URL(str(URL(host)) + quote(rest, safe="%/?:@!$&'()*+,;=[]"), encoded=True)


def _version(location: str, response: Any) -> Version:
    headers = response.headers
    if response.status == 200:
        size = headers.get("Content-Length", "")
    else:  # 416 is the answer to any range of an empty file.
        unstated = "/0" if response.status == 416 else ""
        size = headers.get("Content-Range", unstated).rpartition("/")[2]
    if not size.isdigit():
        raise ValueError("the server does not tell the file's size; download the file")
    # A date alone does not tell apart the files that one path serves for different queries.
    query = location[len(without_query(location)) :]
    dated = f"{headers.get('Last-Modified', '')} {digest(query.encode())}"
    return Version(int(size), headers.get("ETag", dated))
