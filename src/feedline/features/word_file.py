"""Vocabulary files: a word on each line, whose id is the line's number counted from 0."""

import os
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc

from feedline import _native
from feedline.config import current_options
from feedline.data.columns import BYTES, TEXT, Dense, Strings, numpy_view
from feedline.data.lists import concat
from feedline.data.string_kernels import as_text, literal
from feedline.errors import DataError, excerpt, printable, warn
from feedline.formats.csv.cells import CellType
from feedline.formats.lines import Lines
from feedline.storage.commit import write_atomically
from feedline.storage.locations import existing_file, store_for
from feedline.storage.store import File, StorageOptions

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


def read_words(file: File, dtype: np.dtype[Any], encoding: str) -> Dense:
    lines, parts = Lines(encoding), [Strings.from_objects([])]
    for chunk in lines.chunks(file, current_options()):
        if chunk.damaged:
            raise lines.errors(chunk, chunk.damaged)[0]
        parts.append(Strings.from_buffers(_native.pack(*chunk.spans), text=True))
    text = cast(Strings, concat(*parts))
    if not len(text):
        raise DataError("the vocabulary file is empty; put one word on each line", file.path)

    words, faults = CellType(dtype, markers=()).convert(text.flat)
    if dtype != BYTES:
        faults |= _matching(text, r"\x00", "has a NUL; pass the file's encoding=, such as 'utf-16'")
    faults |= _matching(text, r"\r", "has a carriage return inside; give all lines the same ending")
    faults |= _matching(
        text, "^$", "is empty, which would take an id; delete it or put a word on it"
    )
    if faults:
        raise DataError(f"the line {faults[min(faults)]}", file.path, min(faults) + 1)
    if dtype == TEXT and 2 * pc.match_substring_regex(text.flat, r"\t|^ | $").true_count > len(
        text
    ):
        warn(
            f"most lines of {printable(file.path)} have a tab, or a space at one end, and these "
            "are part of the words; leave nothing but a word on each line"
        )
    elif blank := _matching(text, r"^[ \t]{2,}$", "has only spaces, which count as a word"):
        warn(f"{printable(file.path)}, line {min(blank) + 1} {blank[min(blank)]}; delete it")
    return words


def _matching(strings: Strings, pattern: str, reason: str) -> dict[int, str]:
    """`reason` at the first string that has a match, going by bytes."""
    found = pc.match_substring_regex(replace(strings, is_text=False).flat, pattern)
    return {int(numpy_view(found, bool).argmax()): reason} if found.true_count else {}


def write_words(words: Strings, path: Any, storage_options: StorageOptions) -> None:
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
    write_atomically(*store_for(path, storage_options), lines.used().data)
