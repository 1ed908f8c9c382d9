"""WebDataset shards: tar archives in which neighbouring files with one stem make a sample."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from feedline import _media, _native
from feedline._native import Damage
from feedline.config import Options
from feedline.data.columns import Column, JsonValues, Numbers, Strings
from feedline.data.structure import Nest
from feedline.data.utf8 import invalid_utf8
from feedline.errors import excerpt
from feedline.formats.base import Chunk, Faults, Format, Position, Projection
from feedline.formats.scanned import Frames, Scanned
from feedline.storage.signatures import TAR
from feedline.storage.store import File

KEY = "__key__"
_BLOCK = 512
_RECORD = 20 * _BLOCK  # tar pads an archive to a multiple of this, and some libraries do not pad.
_REMEDY = "restore the file, or pass on_error='skip' to read the undamaged samples"
_DAMAGE = {
    Damage.TRUNCATED: "the archive is cut short, or this is not a tar file",
    Damage.LENGTH_CRC: "a header is damaged or describes a sparse file, or this is not a tar file",
    Damage.PAYLOAD_CRC: "zeros stand where files should be, as an unfinished download leaves them",
}
# What an extension's last part says that a file holds, by WebDataset's conventions.
_TYPES = {"cls": "int", "cls2": "int", "txt": "str", "text": "str", "json": "json"}
_NAMES: dict[Any, str] = {int: "int", str: "str", bytes: "bytes", "int64": "int"}
_INTEGER = re.compile(rb"\s*[-+]?\d{1,18}\s*")


class _Field(NamedTuple):
    extensions: list[str]  # A sample has one of them.
    type: str


class WebDataset(Scanned):
    name = "webdataset"
    limit = "max_record_bytes"
    holds = TAR

    def __init__(self, files: tuple[File, ...], columns: Sequence[str] | None, dtype: Any) -> None:
        super().__init__(encoding=None)
        self._inferred = columns is None
        choices = self._usual_extensions(files) if columns is None else columns
        self._fields = {}
        for choice in choices:
            extensions = choice.lower().split(";")
            usual = _TYPES.get(extensions[0].rpartition(".")[2], "bytes")
            self._fields[extensions[0]] = _Field(extensions, usual)
        self._fields.pop(KEY, None)
        self._known = {e for field in self._fields.values() for e in field.extensions}
        types = dtype if isinstance(dtype, Mapping) else dict.fromkeys(self._fields, dtype)
        for name, given in types.items() if dtype else ():
            if name not in self._fields:
                raise ValueError(f"dtype names {name!r}, but the fields are {list(self._fields)}")
            if (wanted := _NAMES.get(given, given)) not in ("int", "str", "bytes", "json"):
                raise ValueError(f"a file is read as bytes, str, int or 'json', not {given!r}")
            self._fields[name] = self._fields[name]._replace(type=wanted)

    def _usual_extensions(self, files: tuple[File, ...]) -> list[str]:
        """Those that most of the first samples have, so that an odd sample is the one at fault."""
        counts: dict[str, int] = {}
        chunks = self.sample(files)
        for chunk in chunks:
            _, extensions, _, kinds, *_ = _media.tar_files(*chunk.spans)
            for extension, count in zip(map(_text, extensions), np.bincount(kinds).tolist()):
                counts[extension] = counts.get(extension, 0) + count
        least = min(sum(map(len, chunks)) / 2, max(counts.values(), default=0))
        return [extension for extension, count in counts.items() if count >= least]

    def field_names(self) -> Sequence[str]:
        return [KEY, *self._fields]

    def project(self, projection: Projection) -> Format:
        projected = copy(self)
        projected._fields = {n: f for n, f in self._fields.items() if n in projection.names}
        return projected

    def framing(self) -> str:
        return "webdataset"

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        return _media.scan_tar(data, scan)

    def explain(self, damage: Damage) -> str:
        return f"{_DAMAGE[damage]}; {_REMEDY}"

    def chunks(
        self,
        file: File,
        options: Options,
        recover: bool = False,
        start: Position | None = None,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        """Also notices a short stretch of zeros, and a cut between two files, which leaves no end
        mark."""
        last = None
        for last in super().chunks(file, options, recover, start, stop):
            for row in _before_holes(last):
                last.damaged[row] = self.explain(Damage.PAYLOAD_CRC)
            yield last
        if last is None or len(last) - 1 in last.damaged or (stop is not None and stop < file.size):
            return
        unmarked = last.ends.item(-1) == len(last.data)
        if last.layout.compression:
            cut = unmarked and stop is None
        else:
            cut = unmarked or any(file.peek(_BLOCK, file.size - _BLOCK))
        if cut:
            end = Position(last.position.offset + last.ends.item(-1), last.position.row + len(last))
            yield self._lost(file, end, last.layout, b"", self.explain(Damage.TRUNCATED))

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        packed, found, samples, kinds, starts, ends = _media.tar_files(*chunk.spans)
        keys, extensions = Strings.from_buffers(packed, text=True), list(map(_text, found))
        if invalid_utf8(keys.flat):
            keys = Strings.from_objects(map(_text, Strings.from_buffers(packed, False).stacked()))
        data: dict[str, Column] = {KEY: keys}
        faults: Faults = {}
        missing: set[int] = set()  # the samples that lack a file
        for name, field in self._fields.items():
            files = np.flatnonzero(np.array([e in field.extensions for e in extensions])[kinds])
            counts = np.bincount(samples[files], minlength=len(chunk))
            missing.update(np.flatnonzero(counts == 0).tolist())
            spans = np.zeros((2, len(chunk)), np.int64)
            spans[:, samples[files]] = starts[files], ends[files]
            links = spans[0] < 0
            spans[:, links] = 0
            contents = Strings.from_buffers(_native.pack(chunk.data, *spans), text=False)
            data[name], unreadable = _converted(contents, field.type)
            remedy = f"pass dtype={{{name!r}: bytes}} to keep it as it is"
            faults |= dict.fromkeys(
                unreadable, f"a .{name} file that is not {field.type}; {remedy}"
            )
            for wrong, reason in (
                (links, f"a link for its .{name} file; pack it with tar -h --hard-dereference"),
                (counts > 1, f"several .{name} files; give each sample a name of its own"),
                (counts == 0, f"no .{name} file next to its others; {_uneven(name)}"),
            ):
                faults |= dict.fromkeys(np.flatnonzero(wrong).tolist(), reason)
        for kind, extension in enumerate(extensions if self._inferred else ()):
            if extension not in self._known:
                reason = f"a .{extension} file, unlike the first samples; {_uneven(extension)}"
                faults |= dict.fromkeys(samples[kinds == kind].tolist(), reason)
        for kind, extension in enumerate(extensions):
            stem, _, last = extension.rpartition(".")
            if stem and last in self._known and extension not in self._known:
                reason = (
                    f"a .{extension} file, since a sample's name ends at its first dot; rename "
                    "the files so that their only dot is the extension's"
                )
                faults |= {row: reason for row in samples[kinds == kind].tolist() if row in missing}
        names: Any = keys.stacked() if faults else []
        return data, {row: f"{excerpt(names[row], 200)} has {why}" for row, why in faults.items()}


def _before_holes(chunk: Chunk) -> Iterator[int]:
    """The samples that are followed by zeros which do not end an archive, and then by more.

    Archives may be joined end to end, so an end mark in the middle is no damage.
    """
    data = np.frombuffer(chunk.data, np.uint8)
    inner = np.flatnonzero(chunk.ends < len(data))
    for row in inner[data[chunk.ends[inner]] == 0].tolist():
        following = data[(end := chunk.ends.item(row)) :][: 2 * _RECORD]
        zeros = int((following != 0).argmax()) // _BLOCK * _BLOCK
        ends_record = (chunk.position.offset + end + zeros) % _RECORD == 0
        if 2 * _BLOCK < zeros < _RECORD + 2 * _BLOCK and not ends_record:
            yield row


def _uneven(extension: str) -> str:
    return (
        "choose the files with columns=, where 'jpg;png' takes either, or pass on_error='skip'; "
        f"if the .{extension} files lie apart from their samples, pack with tar --sort=name"
    )


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _converted(contents: Strings, type: str) -> tuple[Column, Sequence[int]]:
    """The files as values of a type, and the rows that are none."""
    if type == "bytes":
        return contents, []
    if type == "str":
        text = Strings.from_buffers(contents.buffers(), text=True)
        return text, invalid_utf8(text.flat)
    values: dict[int, Any] = {}
    for row, content in enumerate(contents.stacked()):
        with suppress(ValueError, RecursionError):
            if type == "json" or _INTEGER.fullmatch(content):
                values[row] = json.loads(content) if type == "json" else int(content)
    filled = [values.get(row, 0) for row in range(len(contents))]
    column = JsonValues.from_values(filled) if type == "json" else Numbers(np.array(filled, "i8"))
    return column, [row for row in range(len(contents)) if row not in values]
