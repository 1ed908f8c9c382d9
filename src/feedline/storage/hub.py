"""Repositories on the Hugging Face Hub, which limits how many requests a user may make."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import fsspec

from feedline.storage.clients import Client, Version, byte_range, failure_of
from feedline.storage.names import extension


class HubClient(Client):
    """Answers every question about names from one listing. The Hub redirects a download to a
    signed URL of the file's content, and later ranges go straight there."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, {**options, "skip_instance_cache": True})
        self._fs: Any = None
        self._targets: dict[tuple[str, Version], str] = {}

    @property
    def fs(self) -> Any:
        """This client's own, which remembers what it has listed. It can be pickled and forked."""
        self._fs = self._fs or fsspec.url_to_fs(self._url, **self._options)[0]
        return self._fs

    @property
    def fresh(self) -> Any:
        return self.fs

    def serves(self, url: str) -> bool:
        return url.startswith("hf://")

    def why_read_only(self, location: str) -> str | None:
        return (
            "is on the Hub, where an index would be a commit" if ".index.json" in location else None
        )

    def _info(self, location: str) -> Mapping[str, Any] | None:
        if re.search(r"[*?]", location):
            return None
        if not extension(location):  # It may be a folder, whose listing would come next.
            files = self.fs.find(location, detail=True)
            if any(name.startswith(f"{self._within(location)}/") for name in files):
                return {"type": "directory"}
        return super()._info(location)

    def list_folder(self, folder: str, deep: bool) -> dict[str, Version | None]:
        return super().list_folder(folder, deep or bool(re.search(r"[*?[].*/", self._url)))

    def receive(self, location: str, version: Version, span: range, into: list[bytes]) -> bool:
        response = None
        if target := self._targets.get((location, version)):
            response = self._get(target, span)
        # A signed URL expires.
        if response is None or (400 <= response.status_code < 500 and response.status_code != 429):
            response = self._get(self.fs.url(location), span)
        if (status := response.status_code) == 416:
            return False
        if status not in (200, 206):
            raise failure_of(status, response.headers, f"the Hub answered {status}")
        data = response.content
        size = response.headers.get("Content-Range", f"/{len(data)}").rpartition("/")[2]
        # This header has the content's hash. It is comparable if it is as long as the listing's.
        linked = (*response.history, response)[0].headers.get("X-Linked-ETag", "").strip('"')
        if size != str(version.size) or (
            len(linked) == len(version.stamp) and linked != version.stamp
        ):
            return False
        self._targets[location, version] = str(response.url)
        into.append(data if status == 206 else data[span.start : span.stop])
        return True

    def _get(self, url: str, span: range) -> Any:
        from huggingface_hub.utils import build_hf_headers, get_session

        headers = {"Range": byte_range(span), "Accept-Encoding": "identity"}
        if urlsplit(url)[:2] == urlsplit(self.fs.endpoint)[:2]:  # The token is for the Hub alone.
            headers |= build_hf_headers(token=self.fs.token)
        return get_session().get(url, headers=headers, timeout=30)
