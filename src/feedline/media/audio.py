"""`decode_audio`: segments, excerpts, channels and sample rates."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Numbers, Strings, offsets_of
from feedline.data.feed import Feed
from feedline.data.lists import Lists, describe_type
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.formats.base import Faults
from feedline.media.fields import BadFile, Field, field_of, files_in, named, with_field
from feedline.media.paths import Root, paths_in
from feedline.media.recording import Recording, damaged
from feedline.plan.node import EpochCounter, argument, setting, tuning
from feedline.plan.seeds import derive, fraction_of, mix
from feedline.sources.fetch import ROW_REQUESTS, request_threads

try:
    import soxr

    from feedline.media.audio_files import opened
except ImportError as error:
    raise ImportError("audio needs soundfile and soxr: pip install 'feedline[audio]'") from error

_RATES = range(10, 4_000_001)  # Recorders of bats and dolphins reach about 1 MHz.
_MOST_UPSAMPLING = 100
_OVERRUN = 0.25  # seconds by which a segment may pass the end, since manifests round their times


class _Segment(NamedTuple):
    offset: float  # in seconds
    duration: float  # NaN stands for the rest of the recording.
    place: float  # in [0, 1): where within the segment an excerpt lies


@dataclass(frozen=True, eq=False)
class DecodeAudio(ParallelStep):
    kind = "decode_audio"

    field: Field = setting("field")
    rate: int | None = argument()
    seconds: float | None = setting("seconds")
    seed: int = setting("seed")
    counter: EpochCounter | None = tuning()  # only with `seconds`
    offset: Field = argument(None)
    duration: Field = argument(None)
    channels: int | None = argument(1)
    root: Root | None = argument(None)

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.counter is not None

    def results(self, run: Run, feed: Feed) -> Iterator[Converted]:
        if (first := feed.read(1)) is None:
            return
        yield from self._of_one_rate(run, [self._decode(run, first)])
        if not (self.root and self.root.is_remote(paths_in(first, self.field))):
            yield from super().results(run, feed)
            return
        threads = request_threads(run)
        rows, decode = iter(partial(feed.read, 1), None), partial(self._decode, run)
        results = run.map(decode, rows, ROW_REQUESTS, executor=threads, size_of=_nbytes)
        yield from self._of_one_rate(run, results)

    def spread(self, run: Run, pieces: Iterable[Block]) -> Iterator[Converted]:
        ahead = 2 * run.options.threads + 1
        results = run.map(partial(self._decode, run), pieces, ahead, size_of=_nbytes)
        return self._of_one_rate(run, results)

    def _of_one_rate(
        self, run: Run, results: Iterable[tuple[Converted, dict[int, int]]]
    ) -> Iterator[Converted]:
        """All of a run's decoders of this field must agree, since a mixture batches their rows."""
        first = run.shared.single(("sample rate", self.field), _FirstRate)
        for (block, faults), rates in results:
            for row, rate in rates.items():
                first.rate = first.rate or rate
                if rate != first.rate:
                    before = {bad: reason for bad, reason in faults.items() if bad < row}
                    if row:
                        yield Converted(block.slice(0, row), before)
                    raise ValueError(
                        f"{run.origins.describe(block, row)} has a sample rate of {rate} Hz, and "
                        f"an earlier recording has {first.rate} Hz; pass the one that you want to "
                        f"decode_audio, as in rate={max(rate, first.rate)}"
                    )
            yield Converted(block, faults)

    def _decode(self, run: Run, rows: Block) -> tuple[Converted, dict[int, int]]:
        """Also gives the sample rate of each good row, if recordings keep their own."""
        sounds, rates = [], {}
        faults: Faults = {}
        for row, (file, segment) in enumerate(zip(self._files(rows), self._segments(run, rows))):
            try:
                with file() as content, opened(content) as recording:
                    sounds.append(self._samples(recording, segment))
                if self.rate is None:
                    rates[row] = recording.rate
            except BadFile as fault:
                faults[row] = str(fault)
                sounds.append(np.zeros((self._length(self.rate or 0), self.channels or 1), "f4"))
        data = rows.data
        block = rows.with_data(with_field(data, self.field, self._column(sounds)))
        if self.root and faults:
            shown = [path and self.root.display(path) for path in paths_in(rows, self.field)]
            data = with_field(data, self.field, {"path": Strings.from_objects(shown)})
        return Converted(block, named(faults, data, self.field)), rates

    def _files(self, rows: Block) -> list[Callable[[], BinaryIO]]:
        """What opens each row's file. A Hub struct that has its bytes needs no `root`."""
        if self.root is None:
            return [partial(io.BytesIO, file) for file in files_in(rows, self.field, self.kind)]
        paths = paths_in(rows, self.field)
        given = rows.data if self.field is None else rows.data[self.field]
        held = isinstance(given, dict) and isinstance(given.get("bytes"), Strings)
        files = files_in(rows, self.field, self.kind) if held else [memoryview(b"")] * len(rows)
        return [
            partial(io.BytesIO, file) if file else partial(self.root.open, path)
            for file, path in zip(files, paths)
        ]

    def _segments(self, run: Run, rows: Block) -> Iterator[_Segment]:
        places = np.zeros(len(rows))
        if self.counter and rows.keys is not None:
            keys = mix(rows.keys, derive(self.kind, self.seed, run.epoch_of(self.counter)))
            places = fraction_of(keys)
        offsets = [0 if math.isnan(time) else time for time in self._times(rows, self.offset)]
        return map(_Segment, offsets, self._times(rows, self.duration), places.tolist())

    def _times(self, rows: Block, field: Field) -> list[float]:
        """A missing value is NaN."""
        if field is None:
            return [math.nan] * len(rows)
        column = field_of(rows.data, field, self.kind)
        if not isinstance(column, Numbers) or column.rank or column.dtype.kind not in "iuf":
            raise TypeError(f"{field!r} must hold seconds, and is {describe_type(column)}")
        present = True if column.valid is None else column.valid
        times: list[float] = np.where(present, column.values.astype(np.float64), np.nan).tolist()
        return times

    def _length(self, rate: int) -> int:
        return round((self.seconds or 0) * rate)

    def _samples(self, recording: Recording, segment: _Segment) -> Array:
        own, rate = recording.rate, self.rate or recording.rate
        if own not in _RATES or rate > _MOST_UPSAMPLING * own:
            raise damaged(f"its header states a sample rate of {own} Hz")
        samples = self._mixed(self._excerpt(recording, segment))
        if rate != own:
            samples = soxr.resample(samples, own, rate)
        if self.seconds and len(samples) != (length := self._length(rate)):
            samples = np.pad(samples[:length], ((0, max(0, length - len(samples))), (0, 0)))
        return samples

    def _excerpt(self, recording: Recording, segment: _Segment) -> Array:
        """Only the part that is wanted is decoded, if the file or the segment states its length."""
        offset, duration, place = segment
        if not 0 <= offset < math.inf or duration <= 0 or duration == math.inf:
            raise BadFile(
                f"has an offset of {offset:g} and a duration of {duration:g} seconds",
                "correct them; a missing duration stands for the rest of the recording",
            )
        rate, start = recording.rate, round(offset * recording.rate)
        count = None if math.isnan(duration) else round(duration * rate)
        wanted = math.ceil(self.seconds * rate) if self.seconds else None
        if wanted and recording.frames is not None:
            available = recording.frames - start
            _check_fit(segment, available, rate)
            if (spare := min(available, count or available) - wanted) > 0:
                return recording.read(start + int(place * (spare + 1)), wanted)
        samples = recording.read(start, count)
        _check_fit(segment, len(samples), rate)
        if wanted and (spare := len(samples) - wanted) > 0:
            return samples[int(place * (spare + 1)) :][:wanted]
        return samples

    def _mixed(self, samples: Array) -> Array:
        own = samples.shape[1]
        if self.channels is None or self.channels == own:
            return samples
        if self.channels == 1:
            return samples.mean(axis=1, keepdims=True)  # type: ignore[no-any-return]
        if own == 1:
            return samples.repeat(self.channels, axis=1)
        remedy = "pass channels=1 to mix them, or channels=None to keep them"
        raise BadFile(f"has {own} channels, not {self.channels}", remedy)

    def _column(self, sounds: list[Array]) -> Column:
        lengths = list(map(len, sounds))
        values = np.concatenate([sound.ravel() for sound in sounds])
        frames: Column
        if self.channels is None:
            widths = np.repeat([sound.shape[1] for sound in sounds], lengths)
            frames = Lists(offsets_of(widths), Numbers(values))
        else:
            frame = () if self.channels == 1 else (self.channels,)
            if self.rate and self.seconds:
                return Numbers(values.reshape(len(sounds), lengths[0], *frame))
            frames = Numbers(values.reshape(-1, *frame))
        return Lists(offsets_of(lengths), frames)


class _FirstRate:
    rate = 0

    def close(self) -> None:
        """A run closes what it holds."""


def _nbytes(result: tuple[Converted, object]) -> int:
    return result[0].nbytes


def _check_fit(segment: _Segment, frames: int, rate: int) -> None:
    """`frames` are those that the recording has from the segment's start on."""
    remedy = "offset and duration are in seconds; add .ignore_errors() to leave it out"
    if segment.offset and frames <= 0:
        raise BadFile(f"ends before the offset of {segment.offset:g} seconds", remedy)
    if frames / rate + _OVERRUN < segment.duration:
        end, wanted = segment.offset + frames / rate, segment.offset + segment.duration
        raise BadFile(f"ends at {end:g} seconds, and its segment at {wanted:g}", remedy)
