"""Recordings that FFmpeg decodes, through PyAV: MP3, AAC, M4A and WebM among them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from feedline.data.columns import Array
from feedline.media.recording import Recording, damaged

try:
    import av
except ImportError as error:
    raise ImportError(
        "a recording is MP3, M4A or another format that needs PyAV: pip install 'feedline[audio]'"
    ) from error

# FFmpeg also knows playlists, with which a row could make it open other files and URLs.
_ONLY_AUDIO = {
    "format_whitelist": "aac,amr,asf,flac,matroska,mov,mp3,ogg,wav",
    "protocol_whitelist": "none",
}
# Before version 19, PyAV fails on a tag that is not UTF-8. Python 3.11 has no later one.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
# Seconds decoded before a segment. A frame of an MP3 at a low bit rate borrows from that far back.
_LEAD_IN = 2
_SLACK = 0.2  # seconds by which a sound file's packets may fall short of its stated length
_MOST_PADDING = 4096  # samples with which an AAC encoder fills its last frames


@contextmanager
def demuxed(file: BinaryIO) -> Iterator[Recording]:
    tagged = _has_length_tag(file)
    try:
        with av.open(file, "r", options=_ONLY_AUDIO, **_ANY_TAGS) as container:
            yield _Track(container, tagged)
    except av.FFmpegError as error:
        raise damaged(str(error.strerror)) from None


def _has_length_tag(file: BinaryIO) -> bool:
    """Whether an MP3's first frame states the file's size. Otherwise FFmpeg guesses the length."""
    size, start = file.seek(0, os.SEEK_END), file.seek(0)
    while (head := file.read(64)).startswith(b"ID3"):
        length = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
        start = file.seek(start + 10 + length)
    file.seek(0)
    tag = re.match(rb"(?s)\xff.{12,37}(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})", head)
    if tag and size < (stated := int.from_bytes(tag[1])):
        raise damaged(f"it is cut short, at {size} of {stated} bytes")
    # MP3 files can be joined end to end, and the tag is then that of the first.
    return tag is not None and size - start < 1.05 * stated


class _Track:
    """A file's first audio stream."""

    def __init__(self, container: Any, tagged: bool) -> None:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise damaged("it has no audio track that FFmpeg can decode")
        self._container, self._stream = container, container.streams.audio[0]
        self._format = container.format.name.partition(",")[0]
        self._stream.codec_context.thread_count = 1  # The run has a thread for each core.
        self.rate: int = self._stream.codec_context.rate
        self.frames: int | None = None
        self._stated_end = 0.0  # in seconds, of the longest of all tracks
        if tagged or self._format in ("mov", "matroska", "flac"):
            self._stated_end = (container.duration or 0) / av.time_base
            if self._stream.duration:
                self.frames = self._in_frames(self._stream.duration)
            elif self._stated_end and len(container.streams) == 1:
                # Matroska's length counts the encoder's delay and padding too.
                self.frames = max(0, round((self._stated_end - 0.03) * self.rate))

    def _in_frames(self, ticks: int) -> int:
        return round(float(ticks * self._stream.time_base * self.rate))

    def read(self, start: int, count: int | None) -> Array:
        stream, first = self._stream, self._stream.start_time or 0
        place: int | None = 0  # of the next frame
        # Each of chained Ogg streams has a clock of its own, so those are read from the start.
        if (lead := start / self.rate - _LEAD_IN) > 0 and self._format != "ogg":
            if self._stated_end and lead > self._stated_end:
                return np.zeros((0, stream.codec_context.channels), np.float32)
            self._container.seek(first + int(lead / stream.time_base), stream=stream)
            place = None
        parts: list[Array] = []
        to_float: Any = av.AudioResampler("fltp")
        for frame in self._decoded(ended=max(lead, 0)):
            if frame.sample_rate != self.rate or (
                parts and frame.layout.nb_channels != len(parts[0])
            ):
                raise damaged("its sample rate or its channels change midway")
            if place is None:
                place = self._in_frames(frame.pts - first)
                if place > start:
                    raise damaged("it cannot be entered in the middle")
            if place + frame.samples > start:
                [converted] = to_float.resample(frame)
                parts.append(converted.to_ndarray()[:, max(0, start - place) :])
            place += frame.samples
            if count is not None and place >= start + count:
                break
        if not parts:
            return np.zeros((0, stream.codec_context.channels), np.float32)
        samples: Array = np.concatenate(parts, axis=1).T[:count]
        excess = start + len(samples) - (self.frames or 0)
        if self._format == "mov" and self.frames and 0 < excess <= _MOST_PADDING:
            return samples[:-excess]
        return samples

    def _decoded(self, ended: float) -> Iterator[Any]:
        """The frames from the present place, in seconds. Reaching the end checks the length."""
        for packet in self._container.demux():
            if packet.pts is not None:
                ended = max(ended, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream is self._stream:
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    # A recorded broadcast stops within a frame, and tags may follow the last one.
                    last = packet.pos is not None and packet.pos + packet.size + 128
                    if self._format not in ("mp3", "aac") or last < self._container.size:
                        raise
        if ended < self._stated_end - _SLACK:
            raise damaged(f"it is cut short, at {ended:.1f} of {self._stated_end:.1f} seconds")
