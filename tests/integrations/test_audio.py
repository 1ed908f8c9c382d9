import io

import numpy as np
import pytest
import soundfile
from support import check_resume, elements, until_error

import feedline as fl


def recording(samples, rate=8000, format="WAV", **settings):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format, **settings)
    return file.getvalue()


def tone(rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def decoded(files, *rate, **how):
    return fl.from_tensor_slices(list(files)).decode_audio(None, *rate, **how)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_channels_are_mixed(format):
    [sound] = decoded([recording(np.stack([tone(8000), 0 * tone(8000)], 1), format=format)])
    assert sound.dtype == np.float32
    assert np.abs(sound - tone(8000) / 2).mean() < (0.02 if format == "OGG" else 1e-4)


def test_resampling_keeps_the_pitch():
    files = [recording(tone(rate), rate) for rate in (8000, 16000, 44100)]
    for sound in decoded(files, 16000):
        assert np.abs(sound - tone(16000))[200:-200].max() < 1e-3
    with pytest.warns(fl.FeedlineWarning, match="sample rates .8000, 16000.*rate="):
        list(decoded(files))


def test_excerpts_are_seeded_and_short_recordings_padded():
    ramp = np.arange(1000, dtype=np.float32) / 1024
    files = [recording(ramp[:length], 100, subtype="FLOAT") for length in (1000, 1000, 3, 0)]
    rows = [row for _, row in check_resume(lambda: decoded(files, 100, seconds=0.05), epoch=0)]
    starts = [round(row[0] * 1024) for row in rows[:2]]
    assert rows[:2] == [ramp[start : start + 5].tolist() for start in starts]
    assert rows[2:] == [[*ramp[:3].tolist(), 0, 0], [0] * 5]
    assert starts[0] != starts[1] and elements(decoded(files, seconds=0.05), 1)[0] != rows[0]


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF"])
def test_damage_is_an_error_at_its_row(format):
    good = recording(tone(8000, 2), format=format)
    for bad in good[: len(good) // 2], b"", b"not a recording":
        rows, error = until_error(decoded([good, bad]).map(len))
        assert rows == [16000] and error.record == 1 and "damaged" in str(error)
    with pytest.warns(fl.FeedlineWarning):
        [batch] = decoded([good, bad, good], 8000, seconds=1).ignore_errors().batch(3)
    assert batch.shape == (2, 8000)


def test_a_wav_file_from_a_pipe_states_no_length():
    file = bytearray(recording(tone(8000)))
    file[4:8] = file[40:44] = b"\xff" * 4
    assert len(elements(decoded([bytes(file)]))[0]) == 4000


def test_real_recordings(shared_data):
    for pattern in "fsdd/0_*", "librispeech":
        for row in fl.read_files(shared_data / "audio" / pattern).decode_audio("bytes"):
            assert np.array_equal(row["bytes"], soundfile.read(row["path"], dtype="float32")[0])
