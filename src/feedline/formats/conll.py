"""CoNLL files: a token and its labels on each line, and a blank line after each sentence."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from feedline import _native
from feedline.config import Options
from feedline.data.columns import Array, Index, Strings, numpy_view
from feedline.data.cursor import Json
from feedline.data.lists import Lists, leaf_of
from feedline.data.string_kernels import not_empty, split_at, split_words, strings_of, stripped
from feedline.data.structure import Nest
from feedline.data.utf8 import NOT_UTF8, invalid_utf8, text_at
from feedline.errors import DataError, excerpt
from feedline.formats.base import Chunk, Faults, Layout
from feedline.formats.lines import Lines
from feedline.formats.scanned import Frames
from feedline.storage.store import File

_NO_ID = (
    "the line does not start with an ID such as 1, 1-2 or 1.1, as CoNLL-U's do; mend the line, or "
    "pass words_only=False"
)
# The start of CoNLL-U: comments, and then the ID of a first word, range or empty node.
_CONLL_U = re.compile(rb"\s*(#[^\r\n]*[\r\n]+)*(1|1-[0-9]+|0\.1)\t")
_ID = "[0-9]+([-.][0-9]+)?"


class LineStyle(NamedTuple):
    newline: str
    tabs: bool  # only tabs separate columns, so a token may hold spaces
    numbered: bool  # the first column is CoNLL-U's ID


class Conll(Lines):
    """Tabs separate the columns of a file whose first lines have any; otherwise spaces do.

    A -DOCSTART- line is a blank one. With tabs, so is a "# comment" line before a sentence.
    """

    name = "conll"

    def __init__(
        self, columns: Sequence[str | None], encoding: str, words_only: bool | None = None
    ) -> None:
        super().__init__(encoding)
        self.columns, self.words_only = list(columns), words_only
        names = [name for name in self.columns if name is not None]
        if isinstance(columns, str) or not all(isinstance(name, str) for name in names):
            raise TypeError("columns must be a list with a name or None for each of the file's")
        if not names or len(set(names)) < len(names):
            raise ValueError(f"columns must have at least one name and none twice, not {columns}")

    def settings(self) -> dict[str, Json]:
        settings = {**super().settings(), "columns": self.columns}
        return settings | {"words_only": True} if self.words_only else settings

    def field_names(self) -> Sequence[str]:
        return [name for name in self.columns if name is not None]

    def examine(self, file: File, compression: str | None, options: Options) -> Layout:
        layout = super().examine(file, compression, options)
        head = self.head(file, compression, 64 << 10)[0][layout.start.offset : 64 << 10]
        lines = head.splitlines()
        tabs = any(b"\t" in line.strip() for line in lines if b"-DOCSTART-" not in line)
        tokens = (line for line in lines[:100] if line.strip() and not line.startswith(b"#"))
        numbered = bool(_CONLL_U.match(head)) and all(
            re.fullmatch(_ID.encode(), line.partition(b"\t")[0]) for line in tokens
        )
        return replace(layout, details=LineStyle(layout.details, tabs, numbered))

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        return _native.scan_sentences(data, scan, details.newline, details.tabs)

    def joined(self, parts: Sequence[bytes], details: Any) -> bytes:
        return (2 * str(details.newline)).encode().join(parts)

    def count_lines(self, text: bytes, details: Any) -> int:
        return super().count_lines(text, details.newline)

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        sentences, cells, bad = self._parse(chunk)
        faults = {sentences.row_of(line): bad[line] for line in sorted(bad, reverse=True)}
        firsts, bounds = cells.offsets[:-1], sentences.offsets
        if bad:  # Their sentences are never delivered, and only need to keep their places.
            good = np.delete(np.arange(len(cells)), list(bad))
            firsts, bounds = firsts[good], good.searchsorted(bounds)
        if self.words_only or (self.words_only is None and chunk.layout.details.numbered):
            words = np.flatnonzero(~_matches(cells, firsts, "^[0-9]+[-.][0-9]+$"))
            firsts, bounds = firsts[words], words.searchsorted(bounds)
        return {
            name: Lists(bounds, cells.child.take(firsts + place), ragged=True)
            for place, name in enumerate(self.columns)
            if name is not None
        }, faults

    def _parse(self, chunk: Chunk) -> tuple[Lists, Lists, Faults]:
        """The lines of each sentence, the cells of each line, and the bad lines."""
        newline, tabs, _ = chunk.layout.details
        sentences = split_at(Strings.from_buffers(_native.pack(*chunk.spans), True), newline)
        lines = strings_of(leaf_of(sentences))
        if tabs:
            cells = split_at(lines, "\t")
            cells = not_empty(replace(cells, child=stripped(strings_of(leaf_of(cells)))))
        else:
            cells = split_words(lines)
        counts, flat = cells.lengths, lines.flat
        bad = {
            line: self._miscounted(text_at(flat, line), counts[line], tabs)
            for line in np.flatnonzero(counts != len(self.columns)).tolist()
        }
        if self.words_only:
            whole = np.flatnonzero(counts == len(self.columns))
            numbered = _matches(cells, cells.offsets[whole], f"^{_ID}$")
            bad |= dict.fromkeys(whole[~numbered].tolist(), _NO_ID)
        return sentences, cells, bad | dict.fromkeys(invalid_utf8(flat), NOT_UTF8)

    def _miscounted(self, line: str, count: int, tabs: bool) -> str:
        if "\0" in line:
            return NOT_UTF8
        shown = excerpt(line.rstrip())
        return (
            f"expected {len(self.columns)} columns between {'tabs' if tabs else 'spaces'}, but "
            f"{shown} has {count}; mend the line, or pass columns= with a name or None for each"
        )

    def errors(self, chunk: Chunk, faults: Faults) -> list[DataError]:
        """Names the bad line within each sentence."""
        errors = []
        for row, error in zip(sorted(faults), super().errors(chunk, faults)):
            line = error.line
            if line is not None:
                line += min(self._parse(chunk.only([row]))[2], default=0)
            errors.append(DataError(error.reason, error.file, line, error.record, error.offset))
        return errors


def _matches(cells: Lists, positions: Index, pattern: str) -> Array:
    chosen = strings_of(leaf_of(cells)).take(positions)
    found = pc.match_substring_regex(replace(chosen, is_text=False).flat, pattern)
    return numpy_view(found, "bool")
