"""`decode_audio`, through soundfile and soxr."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Numbers, offsets_of
from feedline.data.lists import Lists
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.errors import warn
from feedline.formats.base import Faults
from feedline.media.fields import BadFile, Field, files_in, named, with_field
from feedline.plan.node import EpochCounter, argument, setting, tuning
from feedline.plan.seeds import derive, fraction_of, mix

try:
    import soundfile
    import soxr
except ImportError as error:
    raise ImportError("audio needs soundfile and soxr: pip install 'feedline[audio]'") from error

# libsndfile reads what is left of a WAV or AIFF file that was cut short, and only logs the loss.
_CUT_SHORT = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED = 0x7F000000  # Programs that write to a pipe state a length of about 2 or 4 GiB.
_FRAMES_AT_ONCE = 1 << 20  # so that a header's claim alone allocates little


@dataclass(frozen=True, eq=False)
class DecodeAudio(ParallelStep):
    kind = "decode_audio"

    field: Field = setting("field")
    rate: int | None = argument()
    seconds: float | None = setting("seconds")
    seed: int = setting("seed")
    counter: EpochCounter | None = tuning()  # only with `seconds`

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.counter is not None

    def spread(self, run: Run, pieces: Iterable[Block]) -> Iterator[Converted]:
        seen: set[int] = set()
        ahead = 2 * run.options.threads + 1
        results = run.map(
            lambda rows: self._decode(run, rows), pieces, ahead, size_of=lambda r: r[0].nbytes
        )
        for converted, rates in results:
            if self.rate is None and len(seen) < 2 and len(seen := seen | rates) > 1:
                warn(
                    f"the recordings in {self.field!r} have the sample rates {sorted(seen)}; pass "
                    "rate= to decode_audio to give them all the same"
                )
            yield converted

    def _decode(self, run: Run, rows: Block) -> tuple[Converted, set[int]]:
        """Also gives the sample rates that the files have."""
        places = np.zeros(len(rows))
        if self.counter and rows.keys is not None:
            keys = mix(rows.keys, derive(self.kind, self.seed, run.epoch_of(self.counter)))
            places = fraction_of(keys)
        sounds, rates = [], set()
        faults: Faults = {}
        for row, file in enumerate(files_in(rows, self.field, self.kind)):
            try:
                samples, rate = self._samples(file, places[row])
                rates.add(rate)
            except BadFile as fault:
                faults[row] = str(fault)
                samples = np.zeros(self._length(self.rate or 0) or 0, np.float32)
            sounds.append(samples)
        column: Column = Lists(offsets_of(list(map(len, sounds))), Numbers(np.concatenate(sounds)))
        if self.rate and self.seconds:
            column = Numbers(cast(Lists, column).child.stacked().reshape(len(rows), -1))
        block = rows.with_data(with_field(rows.data, self.field, column))
        return Converted(block, named(faults, rows.data, self.field)), rates

    def _length(self, rate: int) -> int | None:
        return None if self.seconds is None else round(self.seconds * rate)

    def _samples(self, file: memoryview, place: float) -> tuple[Array, int]:
        """`place`, in [0, 1), chooses the excerpt. Only that is decoded."""
        try:
            with soundfile.SoundFile(io.BytesIO(file)) as sound:
                cut = _CUT_SHORT.search(sound.extra_info)
                if cut and int(cut[2]) < int(cut[1]) < _STREAMED:
                    raise _damaged(f"it has {cut[2]} of its {cut[1]} bytes of samples")
                own, frames = sound.samplerate, sound.frames
                wanted = min(frames, math.ceil(self.seconds * own)) if self.seconds else frames
                if wanted < frames:
                    sound.seek(int(place * (frames - wanted + 1)))
                samples = _read_mono(sound, wanted)
        except soundfile.LibsndfileError as error:
            raise _damaged(error.error_string.rstrip(".") if file else "it is empty") from None
        if self.rate and self.rate != own:
            samples = soxr.resample(samples, own, self.rate)
        if (length := self._length(self.rate or own)) is not None:
            samples = np.pad(samples[:length], (0, max(0, length - len(samples))))
        return samples, own


def _read_mono(sound: soundfile.SoundFile, frames: int) -> Array:
    parts, left = [np.zeros(0, np.float32)], frames
    while left and len(part := sound.read(min(left, _FRAMES_AT_ONCE), "float32", always_2d=True)):
        parts.append(part.mean(axis=1))
        left -= len(part)
    if left and sound.format != "MP3":  # An MP3 file's length may be an estimate.
        raise _damaged("it ends early")
    return np.concatenate(parts)


def _damaged(cause: str) -> BadFile:
    return BadFile(f"is damaged, or not audio that libsndfile reads ({cause})")
