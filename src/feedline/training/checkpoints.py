"""Checkpoints: each is one ZIP file, so it commits in one step and its CRCs show damage."""

import io
import json
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.errors import DataError, printable, warn
from feedline.storage.commit import write_atomically
from feedline.storage.store import File, Store

FORMAT, VERSION = "feedline.checkpoint", 2
_MANIFEST = "checkpoint.json"
_NAME = re.compile(r"checkpoint-(\d+)\.zip")
_DRAFT = re.compile(rf"\.{_NAME.pattern}\.[0-9a-f]+\.new")


class Checkpoint(NamedTuple):
    step: int
    epoch: int
    inputs: list[dict[str, Any]]  # each rank's iterator state; none at the start of an epoch
    world_size: int
    model_kind: str
    files: dict[str, bytes]  # "model", "random/RANK" and "objects/RANK/KIND/NAME"
    params: dict[str, str] | None = None  # as `params.describe` gives them; from version 2 on
    results: dict[str, float] | None = None  # of the evaluation at this step, if there was one


def _encode(checkpoint: Checkpoint) -> memoryview:
    fields = checkpoint._asdict() | {"files": list(checkpoint.files)}
    manifest = json.dumps({"format": FORMAT, "version": VERSION, **fields}).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_MANIFEST: manifest, **checkpoint.files}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getbuffer()


def _decode(file: File) -> Checkpoint:
    content = io.BytesIO(file.content())
    try:
        with zipfile.ZipFile(content) as archive:
            fields = json.loads(archive.read(_MANIFEST))
            version = fields.pop("version")
            if fields.pop("format") == FORMAT and version <= VERSION:
                files = {name: archive.read(name) for name in fields.pop("files")}
                return Checkpoint(**fields, files=files)
    except MemoryError:
        raise
    except Exception as error:  # zipfile reports damage with errors of many types.
        raise DataError(f"this checkpoint is damaged ({error!r})", file.path) from error
    raise ValueError(
        f"{printable(file.path)} has format version {version}, and this Feedline reads up to "
        f"version {VERSION}; upgrade Feedline"
    )


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints in one folder."""

    store: Store
    folder: str  # with its last separator
    keep: int

    def latest(self) -> Checkpoint | None:
        """The newest that is whole, or None in a folder without any."""
        damage = None
        for _, name in self._newest_first():
            if damage:
                warn(f"{damage}; going back to {name}")
            if file := self.store.find(self.folder + name):
                try:
                    return _decode(file)
                except DataError as error:
                    damage = error
        if damage:
            reason = f"{damage.reason}, and no whole one is left; remove it to train from the start"
            raise DataError(reason, damage.file)
        return None

    def newest_step(self) -> int:
        """Of all checkpoints, whole or not; 0 if there are none."""
        return max((step for step, _ in self._newest_first()), default=0)

    def save(self, checkpoint: Checkpoint, only: bool = False) -> None:
        """Then removes all but the last few, and the drafts of saves that were killed.

        With `only`, those of later steps go too.
        """
        location = f"{self.folder}checkpoint-{checkpoint.step:09d}.zip"
        write_atomically(self.store, location, _encode(checkpoint))
        earlier = [name for step, name in self._newest_first() if step <= checkpoint.step]
        later = [name for step, name in self._newest_first() if only and step > checkpoint.step]
        drafts = filter(_DRAFT.fullmatch, self.store.names(self.folder))
        for name in [*earlier[self.keep :], *later, *drafts]:
            with suppress(FileNotFoundError):
                self.store.remove(self.folder + name)

    def _newest_first(self) -> list[tuple[int, str]]:
        matches = filter(None, map(_NAME.fullmatch, self.store.names(self.folder)))
        return sorted(((int(match[1]), match[0]) for match in matches), reverse=True)
