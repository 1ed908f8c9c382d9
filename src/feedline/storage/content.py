"""A file's content as pieces of bytes: decompressed and, for text, in UTF-8."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from feedline.storage.decompression import (
    COMPRESSED_STEP,
    DECOMPRESSED_STEP,
    BrokenStream,
    decompressed,
    decompressed_near,
)
from feedline.storage.signatures import HEAD, compression_in
from feedline.storage.store import File


def compression_of(file: File, records: bool) -> str | None:
    """Goes by the first bytes, not the name. Only TFRecord files may be zlib streams."""
    return compression_in(file.peek(12), records)


def sniff(file: File, records: bool) -> tuple[str | None, bytes]:
    """The file's compression, and enough of its content to tell its kind."""
    head = file.peek(HEAD)
    if compression := compression_in(head, records):
        head, pieces = b"", decompressed(file, compression, HEAD)
        with suppress(BrokenStream, StopIteration):  # Damage is reported at its row.
            while len(head) < HEAD:
                head += next(pieces)
    return compression, head


def _to_utf8(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for piece in pieces:
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        reason = f"the text from here on is not {encoding} ({error}); pass the right encoding="
        raise BrokenStream(reason, skippable=False) from None


@cache
def needs_no_decoding(encoding: str | None) -> bool:
    return encoding is None or codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class Content:
    """A file's content from `start` on. Only plain UTF-8 ends at `stop`. A compressed file is
    read from a restart point, and another encoding from its beginning."""

    def __init__(
        self,
        file: File,
        compression: str | None,
        encoding: str | None,
        start: int,
        stop: int | None,
        step: int,
        glance: bool = False,
    ) -> None:
        """With `glance`, only about one `step` will be wanted, and no more is decompressed."""
        self._file, self._at = file, start
        self._stop = file.size if stop is None else min(stop, file.size)
        self._pieces: Iterator[Any] | None = None
        if compression or not needs_no_decoding(encoding):
            if compression and glance:
                pieces = decompressed(file, compression, min(step, DECOMPRESSED_STEP))
            elif compression:
                wanted = start if needs_no_decoding(encoding) else 0
                entered, pieces = decompressed_near(file, compression, wanted)
                start -= entered
            else:
                pieces = file.read(step=COMPRESSED_STEP)
            if encoding and not needs_no_decoding(encoding):
                pieces = _to_utf8(pieces, encoding)
            self._pieces = _recut(pieces, start, step)
        elif not file.store.is_local:
            self._pieces = file.read(start, stop, step)

    def extend(self, rest: memoryview, more: int) -> tuple[memoryview, bool, BrokenStream | None]:
        """The unused end of the last result and about `more` bytes; whether that is all; and why,
        if the file should have gone on."""
        if self._pieces is None:
            # Reading `rest` again is quicker than joining it to the new bytes.
            start, self._at = self._at - len(rest), self._at + more
            if self._stop - self._at < more // 4:  # too little for a chunk of its own
                self._at = self._stop
            data = self._file.peek(self._at - start, start) if start < self._at else b""
            return memoryview(data), self._at == self._stop, None
        # Joining gives up the GIL only if all parts are `bytes`.
        parts, final, broken = [bytes(rest)] if len(rest) else [], False, None
        try:
            while more > 0:
                parts.append(next(self._pieces))
                more -= len(parts[-1])
        except StopIteration:
            final = True
        except BrokenStream as error:
            final, broken = True, error
        return memoryview(b"".join(parts)), final, broken


def _recut(pieces: Iterable[bytes], start: int, step: int) -> Iterator[bytes]:
    """The bytes from `start` on, in pieces of at most `step`."""
    for piece in pieces:
        for offset in range(start, len(piece), step):
            yield piece[offset : offset + step]
        start = max(0, start - len(piece))
