"""Opening a recording's file. libsndfile reads what it gets right, and FFmpeg the rest."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import numpy as np
import soundfile

from feedline.data.columns import Array
from feedline.media.recording import Recording, damaged

# libsndfile reads what is left of a file that was cut short, and only logs the loss.
_CUT_SHORT = re.compile(
    r"^\s*(?:data|SSND|riff|Riff size|Data Size) +: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_STREAMED = 0x7F000000  # Programs that write to a pipe state a length of about 2 or 4 GiB.
_UNSTATED = 1 << 62  # From here on, libsndfile's count of frames means "unknown".
_UNRECOGNISED = 1  # libsndfile's error for a format that it does not know
_MP3 = re.compile(rb"ID3|\xff[\xe0-\xff]")
_LONGEST_OGG_PAGE = 65_307  # bytes
_LAST_OGG_PAGE = 4  # a flag in the page's header
_LONGEST_VORBIS_PAGE = 255 * 2048  # frames
_VALUES_AT_ONCE = 1 << 22  # so that a header's claim alone allocates little


@contextmanager
def opened(file: BinaryIO) -> Iterator[Recording]:
    """Whatever is wrong with the file raises `BadFile`."""
    with ExitStack() as stack:
        guarded = _Guarded(file)
        try:
            if sound := _for_libsndfile(file, guarded):
                yield _Sound(stack.enter_context(sound))
                return
        except soundfile.LibsndfileError as error:
            raise damaged(error.error_string.rstrip(".")) from None
        finally:
            if guarded.error:
                raise guarded.error
        from feedline.media.ffmpeg import demuxed

        file.seek(0)
        yield stack.enter_context(demuxed(file))


class _Guarded:
    """Keeps a store's error, which libsndfile would take for the end of a damaged file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.error: Exception | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.error else self._file.readinto(buffer)  # type: ignore[attr-defined]
        except Exception as error:
            self.error = error
            return 0


def _for_libsndfile(file: BinaryIO, guarded: _Guarded) -> soundfile.SoundFile | None:
    """It leaves gaps in an MP3, reads only the first of chained Ogg streams, and cannot read a
    FLAC file that does not state its length."""
    if not (head := file.read(1024)):
        raise damaged("it is empty")
    if _MP3.match(head) or (head.startswith(b"OggS") and _is_chained(file, head)):
        return None
    file.seek(0)
    try:
        # Given a local file's name, it reads without the GIL.
        sound = soundfile.SoundFile(getattr(file, "name", guarded), "r")
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED:
            return None
        raise
    if cause := _loss(sound, head):
        sound.close()
        raise damaged(cause)
    if sound.frames >= _UNSTATED or sound.subtype.startswith("MPEG"):
        sound.close()
        return None
    return sound


def _is_chained(file: BinaryIO, head: bytes) -> bool:
    """Whether the last Ogg page has another serial number than the first. It must end a stream."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE))
    page = b"".join(file.read().rpartition(b"OggS\0")[1:])
    header = 27 + sum(page[26:27])  # It ends with the lengths of the page's segments.
    if len(page) < header + sum(page[27:header]) or not page[5] & _LAST_OGG_PAGE:
        raise damaged("it is cut short, before the end of its last Ogg page")
    return page[14:18] != head[14:18]


def _loss(sound: soundfile.SoundFile, head: bytes) -> str | None:
    """What shows that the file was cut short."""
    if (cut := _CUT_SHORT.search(sound.extra_info)) and int(cut[2]) < int(cut[1]) < _STREAMED:
        return f"it is cut short, at {cut[2]} of {cut[1]} bytes"
    stated = head.startswith(b"NIST_1A") and re.search(rb"sample_count -i (\d+)", head)
    if stated and sound.frames < int(stated[1]):
        return f"it is cut short, at {sound.frames} of {int(stated[1])} samples"
    return None


class _Sound:
    def __init__(self, sound: soundfile.SoundFile) -> None:
        self._sound = sound
        self.rate: int = sound.samplerate
        self.frames: int | None = sound.frames

    def read(self, start: int, count: int | None) -> Array:
        sound, parts = self._sound, []
        left = sound.frames - start if count is None else min(count, sound.frames - start)
        if left <= 0:
            return np.zeros((0, sound.channels), np.float32)
        if start and sound.subtype == "VORBIS":  # A seek into the last page lands elsewhere.
            safe = sound.seek(max(0, min(start, sound.frames - _LONGEST_VORBIS_PAGE)))
            sound.read(start - safe, "float32")
        elif start:
            sound.seek(start)
        while left:
            wanted = min(left, _VALUES_AT_ONCE // sound.channels)
            parts.append(sound.read(wanted, "float32", always_2d=True))
            if len(parts[-1]) < wanted:
                raise damaged("it ends early")
            left -= wanted
        samples: Array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return samples
