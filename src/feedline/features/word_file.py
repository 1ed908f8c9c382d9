"""Vocabulary files: a word on each line, whose id is the line's number counted from 0."""

import json
import os
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc

from feedline import _native
from feedline.config import current_options
from feedline.data.columns import BYTES, Dense, Strings, numpy_view
from feedline.data.lists import concat
from feedline.data.string_kernels import as_text, literal
from feedline.errors import DataError, excerpt
from feedline.formats.csv.cells import CellType
from feedline.formats.lines import Lines
from feedline.storage.commit import write_atomically
from feedline.storage.locations import existing_file, store_for
from feedline.storage.store import File, StorageOptions
from feedline.storage.urls import is_url, without_query

WHOLE_LINE = "\n"  # as a delimiter
_SETTINGS_FORMAT = {"format": "feedline.vocabulary_settings", "version": 1}
_CLOCK_TICK = 0.02  # Writes this close together may give a file the same times.


def locate(path: Any, storage_options: StorageOptions) -> tuple[File, Hashable]:
    """The file, and what else tells it from a copy with the same size and modification time."""
    file = existing_file(path, storage_options)
    if not file.store.is_local:
        return file, None
    status = os.stat(file.anchor)
    if 0 <= (age := time.time() - status.st_ctime) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK - age)  # From then on, any write shows in the times.
    return file, (status.st_dev, status.st_ino, status.st_ctime_ns)


def read_words(file: File, dtype: np.dtype[Any], encoding: str, delimiter: str | None) -> Dense:
    lines, parts = Lines(encoding), [Strings.from_objects([])]
    for chunk in lines.chunks(file, current_options()):
        if chunk.damaged:
            raise lines.errors(chunk, chunk.damaged)[0]
        parts.append(Strings.from_buffers(_native.pack(*chunk.spans), text=True))
    text = cast(Strings, concat(*parts))
    if not len(text):
        raise DataError("the vocabulary file is empty; put one word on each line", file.path)

    if delimiter is None and dtype.kind in "TO" and (doubt := second_column(text)):
        raise DataError(
            f"most lines have {doubt[1]}; pass delimiter={doubt[0]!r} if the word is what comes "
            f"before that, or delimiter={WHOLE_LINE!r} if it is the whole line",
            file.path,
        )
    if delimiter not in (None, WHOLE_LINE):
        cells = pc.split_pattern(text.flat, delimiter, max_splits=1)
        text = Strings.of(pc.list_element(cells, 0))

    words, faults = CellType(dtype, markers=()).convert(text.flat)
    if dtype != BYTES:
        faults |= _matching(text, r"\x00", "has a NUL; pass the file's encoding=, such as 'utf-16'")
    faults |= _matching(text, r"\r", "has a carriage return inside; give all lines the same ending")
    faults |= _matching(
        text, "^$", "is empty, which would take an id; delete it or put a word on it"
    )
    if faults:
        raise DataError(f"the line {faults[min(faults)]}", file.path, min(faults) + 1)
    return words


def second_column(lines: Strings) -> tuple[str, str] | None:
    """If the lines may hold more than a word, as a file of counts does: the delimiter, and why."""
    raw = replace(lines, is_text=False).flat

    def matches(pattern: str) -> int:
        return int(pc.match_substring_regex(raw, pattern).true_count)

    if 2 * matches(r"[^\t]\t") > len(lines):
        return "\t", "a tab"
    if 2 * matches(r"[^ ] +$") > len(lines):
        return " ", "a space at the end"
    if matches(r"^[^ ]+ \d+$") == len(lines) > 1 and _are_counts(raw.to_pylist()):
        return " ", "a space and a count"
    return None


def _are_counts(lines: list[bytes]) -> bool:
    """In labels such as "class 1" and "class 2", only the number tells the lines apart."""
    return len({line.split(b" ")[0] for line in lines}) == len(lines)


def read_settings(file: File) -> dict[str, Any] | None:
    """What `write_words` kept beside a file, if anything."""
    try:
        found = file.store.find(_settings_location(file.location))
    except PermissionError:  # A signed URL, or a right to this one file, shows nothing beside it.
        found = None
    if found is None:
        return None
    try:
        content = json.loads(found.content())
        if _SETTINGS_FORMAT.items() <= content.items():
            return dict(content["settings"])
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    reason = "these are no vocabulary settings of version 1; save it again, or delete this file"
    raise DataError(reason, found.path)


def _settings_location(location: str) -> str:
    path = without_query(location) if is_url(location) else location
    return f"{path}.settings.json{location[len(path) :]}"


def _matching(strings: Strings, pattern: str, reason: str) -> dict[int, str]:
    """`reason` at the first string that has a match, going by bytes."""
    found = pc.match_substring_regex(replace(strings, is_text=False).flat, pattern)
    return {int(numpy_view(found, bool).argmax()): reason} if found.true_count else {}


def write_words(
    words: Strings, settings: dict[str, Any], path: Any, storage_options: StorageOptions
) -> None:
    """Any settings go into a second file, so that other tools can still read the words."""
    unfit = _matching(words, r"^$|[\r\n]", "is empty or has a line break")
    unfit |= _matching(words.slice(0, 1), r"^\xef\xbb\xbf", "starts with a byte-order mark")
    if words.is_text:
        unfit |= _matching(words, r"\x00", "has a NUL")
    if unfit:
        raise ValueError(
            f"the word {excerpt(words.flat[min(unfit)].as_py())} {unfit[min(unfit)]}, so a file "
            "with one word on each line cannot hold it; clean the text before it is counted"
        )
    lines = Strings.of(pc.binary_join_element_wise(as_text(words), literal("\n"), literal("")))
    store, location = store_for(path, storage_options)
    beside = _settings_location(location)
    if settings:
        content = json.dumps(_SETTINGS_FORMAT | {"settings": settings})
        write_atomically(store, beside, content.encode())
    elif store.find(beside):
        store.remove(beside)
    write_atomically(store, location, lines.used().data)
