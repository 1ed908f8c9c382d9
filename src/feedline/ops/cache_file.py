"""The file cache: TFRecord framing around blocks, then a manifest, then the manifest's offset."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Array, JsonValues, Numbers, Strings
from feedline.data.cursor import Json, from_json, to_json
from feedline.data.lists import Lists
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.ops.cache import Recording, StoredPass
from feedline.plan.digest import digest, plan_digest
from feedline.plan.node import Node
from feedline.storage.commit import remove_dead_drafts, replacing
from feedline.storage.listing import Path, find_files
from feedline.storage.locations import store_for
from feedline.storage.store import File, StorageOptions

FORMAT, VERSION = "feedline.cache", 3
_TAIL = len(_native.frame_record(bytes(8)))


class FileStore:
    def __init__(self, path: Path, plan: Node, storage_options: StorageOptions) -> None:
        self._store, location = store_for(path, storage_options)
        if location.endswith(("/", os.sep)) or self._store.is_folder(location):
            location = f"{location.rstrip('/' + os.sep)}/dataset"
        self._location, self._plan = f"{location}.feedline-cache", plan
        # Set by the first pass that finds or fills the file. A function that counts its calls, say,
        # would otherwise make every epoch look like another pipeline.
        self._digest: str | None = None

    def _header(self) -> dict[str, Json]:
        """The digest is taken when a pass begins, which is when functions read their values."""
        plan = self._digest or plan_digest(self._plan)
        return {"format": FORMAT, "version": VERSION, "plan": plan}

    def stored(self) -> StoredPass | None:
        file = self._store.hold(self._location)  # Another builder may replace it.
        if file is None or file.size < _TAIL:
            return None
        try:
            end = file.size - _TAIL
            start = int.from_bytes(_record(file, end, file.size))
            manifest = json.loads(bytes(_record(file, start, end)))
        except DataError:
            return None  # Cut short by a copy, say; it will be written again.
        if not self._header().items() <= manifest.items():
            return None
        if any(_listing_digest(entry) != saved for entry, saved in manifest["listings"].items()):
            return None
        self._digest, ends = manifest["plan"], manifest["ends"]
        return StoredPass(
            manifest["sources"],
            manifest["lengths"],
            lambda n: _load(_record(file, *ends[n : n + 2])),
        )

    @contextmanager
    def recording(self, run: Run) -> Iterator[Recording]:
        header, ends, lengths = self._header(), [0], list[int]()
        listings: dict[str, str | None] = {}

        def on_inner_plan(plan: Node) -> None:
            """The files that `flat_map` opens are in no plan, so they are noted as they come."""
            for node in plan.walk():
                for entry in node.local_paths():
                    listings[entry] = listings.get(entry) or _listing_digest(entry)
            if run.on_inner_plan:
                run.on_inner_plan(plan)

        def add(block: Block) -> None:
            output.write(record := _native.frame_record(_dump(block)))
            ends.append(ends[-1] + len(record))
            lengths.append(len(block))

        remove_dead_drafts(self._store, self._location)
        with replacing(self._store, self._location) as output:
            yield Recording(add, on_inner_plan)
            contents = {"sources": run.origins.sources(), "ends": ends, "lengths": lengths}
            manifest = header | contents | {"listings": listings}
            output.write(_native.frame_record(json.dumps(manifest).encode()))
            output.write(_native.frame_record(ends[-1].to_bytes(8)))
        self._digest = header["plan"]


def _listing_digest(entry: str) -> str | None:
    """Changes when a path, folder or glob matches other files, or one of them is written."""
    try:
        files = [file for file in find_files(entry) if not file.path.endswith(".feedline-cache")]
    except (OSError, DataError):
        return None
    return digest(ascii([file.provenance() for file in files]).encode())


def _record(file: File, start: int, stop: int) -> memoryview:
    data = file.peek(max(stop - start, 1), start)
    starts, ends, damaged, *_ = _native.scan_records(data, _native.Scan(True, False, 1, len(data)))
    if damaged or not len(starts):
        raise DataError("the cache is damaged; delete it, and it will be written again", file.path)
    return memoryview(data)[starts[0] : ends[0]]


def _dump(block: Block) -> bytes:
    """The length of a JSON layout, that layout, and then the bytes of the arrays that it lists."""
    arrays: list[Array] = []

    def kept(array: Array | None) -> int | None:
        if array is None:
            return None
        arrays.append(array)
        return len(arrays) - 1

    def describe(nest: Any) -> Json:
        if isinstance(nest, Numbers):
            return ["numbers", kept(nest.values), kept(nest.valid), nest.as_float]
        if isinstance(nest, Lists):
            return ["lists", kept(nest.offsets), describe(nest.child), nest.ragged]
        if isinstance(nest, Strings):
            parts: list[Array | None] = [*nest.rebased(), nest.presence()]
            return [
                "json" if isinstance(nest, JsonValues) else "strings",
                *map(kept, parts),
                nest.is_text,
            ]
        if type(nest) is tuple:
            return ["tuple", *map(describe, nest)]
        if isinstance(nest, dict) and all(isinstance(key, str | int) for key in nest):
            return ["dict", *([key, describe(part)] for key, part in nest.items())]
        raise TypeError("a disk cache holds plain tuples, and dicts with str or int keys")

    layout = [
        describe(block.data),
        describe(block.origins),
        to_json(block.cursor),
        kept(block.keys),
        [[array.dtype.str, array.shape] for array in arrays],
    ]
    head = json.dumps(layout).encode()
    return b"".join([len(head).to_bytes(8), head, *(a.ravel().view(np.uint8).data for a in arrays)])


def _load(payload: memoryview) -> Block:
    start = 8 + int.from_bytes(payload[:8])
    data, origins, cursor, keys, listed = json.loads(bytes(payload[8:start]))
    arrays: dict[int | None, Any] = {}
    for number, (dtype, shape) in enumerate(listed):
        stored = np.frombuffer(payload, dtype, math.prod(shape), start)
        arrays[number] = stored.reshape(shape).copy()  # aligned, and the user's to change
        start += stored.nbytes

    def build(kind: str, *parts: Any) -> Any:
        if kind == "numbers":
            return Numbers(arrays[parts[0]], arrays.get(parts[1]), parts[2])
        if kind == "lists":
            return Lists(arrays[parts[0]], build(*parts[1]), parts[2])
        if kind in ("strings", "json"):
            text, offsets, present = (arrays[part] for part in parts[:3])
            valid = None if present.all() else present.ravel()
            column = JsonValues if kind == "json" else Strings
            return column(text, offsets, parts[3], len(present), present.shape[1:], valid)
        if kind == "tuple":
            return tuple(build(*part) for part in parts)
        return {key: build(*part) for key, part in parts}

    return Block(build(*data), build(*origins), from_json(cursor), arrays.get(keys))
