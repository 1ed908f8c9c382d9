"""Single requests to remote stores, through fsspec. `RemoteStore` adds retries and read-ahead."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

import fsspec
from fsspec.asyn import sync

from feedline.storage.urls import has_userinfo
from feedline.versions import require

_STAMPS = ("ETag", "generation", "etag", "blob_id", "mtime", "last_modified", "created")
_ENDPOINTS = ("endpoint_url", "endpoint", "host", "port", "account_name")
# For these, `find` is one listing. For others it walks, and leaves out a folder that fails.
_FLAT = ("s3", "s3a", "gs", "gcs", "hf")
_CONNECTIONS = 100  # as for a web server; botocore's own 10 would hold requests back

# A forked child must never finalise these: it would take its parent's sockets off their event loop.
_file_systems: set[Any] = set()


class Version(NamedTuple):
    size: int
    stamp: str

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "Version":
        stamp = next((info[name] for name in _STAMPS if info.get(name)), "")
        stamp = info["lfs"]["sha256"] if info.get("lfs") else stamp  # on the Hugging Face Hub
        stamp = stamp.timestamp() if isinstance(stamp, datetime) else stamp
        return cls(info["size"], str(stamp).strip('"'))


class Client:
    """Any fsspec file system. It holds no connection, so it can be pickled and forked."""

    can_list: ClassVar[bool] = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)

    @property
    def fs(self) -> Any:
        """fsspec keeps an instance for each process and set of options."""
        fs = fsspec.url_to_fs(self._url, **self._options)[0]
        _file_systems.add(fs)
        return fs

    @property
    def fresh(self) -> Any:
        """The file system, with nothing remembered from earlier listings."""
        fs = self.fs
        fs.invalidate_cache()
        return fs

    def serves(self, url: str) -> bool:
        """Whether another URL with the same options should go through this client too."""
        return False

    @property
    def endpoint(self) -> str:
        """The server, where the options name one. The same URL may be another file on another."""
        options = {**self._options.get("client_kwargs", {}), **self._options}
        return str([options.get(name) for name in _ENDPOINTS])

    def tells_versions(self, stamp: str) -> bool:
        """Whether a file with this stamp would have another once it was written again."""
        return bool(stamp)

    def why_read_only(self, location: str) -> str | None:
        return None

    def version(self, location: str) -> Version | None:
        """None if there is a folder or nothing."""
        info = self._info(location)
        return Version.of(info) if info and _is_file(location, info) else None

    def is_folder(self, location: str) -> bool:
        """Not fsspec's `isdir`, which answers no when it fails."""
        info = self._info(location)
        return info is not None and not _is_file(location, info)

    def _info(self, location: str) -> Mapping[str, Any] | None:
        try:
            return dict(self.fresh.info(location))
        except FileNotFoundError:
            return None

    def _within(self, location: str) -> str:
        """A location as the file system's listings name it."""
        return str(fsspec.url_to_fs(location, **self._options)[1].strip("/"))

    def list_folder(self, folder: str, deep: bool) -> dict[str, Version | None]:
        """The files, and None for the folders, by their names within `folder`. With `deep`, an
        object store gives all the files below it instead."""
        fs, flat = self.fresh, deep and self._url.partition("://")[0] in _FLAT
        infos = fs.find(folder, detail=True).values() if flat else fs.ls(folder, detail=True)
        root = f"{self._within(folder)}/".lstrip("/")
        named = ((info["name"].lstrip("/"), info) for info in infos)
        return {
            name[len(root) :].rstrip("/"): Version.of(info) if _is_file(name, info) else None
            for name, info in named
            if name.startswith(root) and (_is_file(name, info) or not flat)
        }

    def receive(self, location: str, version: Version, span: range, into: list[bytes]) -> bool:
        """Appends the bytes of `span` as they come; false if the file is at another version."""
        data = self.fs.cat_file(location, start=span.start, end=span.stop)
        if unchanged := self.version(location) == version:
            into.append(data)
        return unchanged


class S3Client(Client):
    """Learns the version from the response itself, and keeps what came before a break."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        if has_userinfo(url):
            raise ValueError("pass S3 credentials in storage_options={'key': ..., 'secret': ...}")
        retries = {"mode": "standard", "total_max_attempts": 3}
        config = {"retries": retries, "max_pool_connections": _CONNECTIONS}
        config |= options.get("config_kwargs", {})
        super().__init__(url, {**options, "config_kwargs": config, "use_listings_cache": False})

    @property
    def fs(self) -> Any:
        fs = super().fs
        require("s3fs")
        fs.retries = 1  # Its attempts would multiply those of botocore and of `RemoteStore`.
        return fs

    def receive(self, location: str, version: Version, span: range, into: list[bytes]) -> bool:
        fs = self.fs
        bucket, key, pinned = fs.split_path(location)
        request = {"Bucket": bucket, "Key": key, "Range": byte_range(span), **fs.req_kw}
        response = fs.call_s3("get_object", **request, **({"VersionId": pinned} if pinned else {}))

        async def download() -> bool:
            async with response["Body"]:
                if unchanged := response["ETag"].strip('"') == version.stamp:
                    while piece := await response["Body"].read(1 << 20):
                        into.append(piece)
            return bool(unchanged)

        return bool(sync(fs.loop, download))


def _is_file(name: str, info: Mapping[str, Any]) -> bool:
    """Consoles mark a folder with an object whose name ends in "/"."""
    return info["type"] == "file" and not name.endswith("/")


def byte_range(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def failure_of(status: int, headers: Mapping[str, str], reason: str) -> Exception:
    """The error for an answer. Like those of HTTP libraries, it has the headers."""
    error = failure_for(status)(reason)
    vars(error).update(headers=headers)
    return error


def failure_for(status: int) -> type[Exception]:
    """The error for an HTTP status. It is `ConnectionError` if asking again may help."""
    if status >= 500 or status in (408, 429):
        return ConnectionError
    refusals = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
    return refusals.get(status, ValueError)
