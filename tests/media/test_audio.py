import io
import struct

import av
import fsspec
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


def chirp(rate, seconds):
    """No stretch of it resembles another, and it needs few bits, so MP3 frames borrow them."""
    time = np.arange(int(rate * seconds)) / rate
    return (0.5 * np.sin(2 * np.pi * time * (100 + 8 * time))).astype(np.float32)


CODECS = {
    "m4a": ("ipod", "aac", {"movflags": "faststart"}),
    "webm": ("webm", "libopus", {}),
    "mp3": ("mp3", "mp3", {}),
    "untagged": ("mp3", "mp3", {"write_xing": "0"}),
    "aac": ("adts", "aac", {}),
}


def encoded(kind, samples, rate, folder):
    if kind not in CODECS:
        return recording(samples, rate, kind)
    format, codec, options = CODECS[kind]
    with av.open(folder / kind, "w", format, options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return (folder / kind).read_bytes()


def segments(file, offsets, durations, *rate, **how):
    table = {"audio": [file] * len(offsets), "from": offsets, "for": durations}
    rows = fl.from_tensor_slices(table)
    rows = rows.decode_audio("audio", *rate, offset="from", duration="for", **how)
    return [row["audio"] for row in rows]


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


def test_mixed_rates_are_refused():
    low, high = (recording(tone(rate), rate) for rate in (8000, 16000))
    for rows in (
        decoded([low, low, high]),
        decoded([low, low, high]).ignore_errors(),
        decoded([low, low]).concatenate(decoded([high])),
    ):
        lengths = []
        with pytest.raises(ValueError, match=r"16000 Hz, and an earlier .* 8000 Hz.*rate=16000"):
            lengths.extend(map(len, rows))
        assert lengths == [4000, 4000]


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


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3", *CODECS])
def test_segments_are_the_recordings_own_samples(kind, tmp_path):
    rate = 48_000 if kind == "webm" else 16_000
    sound = chirp(rate, 8)
    [whole] = decoded([file := encoded(kind, sound, rate, tmp_path)])
    delay = {"untagged": 1105, "aac": 1024}.get(kind, 0)  # These cannot state the encoder's.
    if kind == "mp3":  # PyAV 19 writes a tag that states only a part of it.
        delay = len(soundfile.read(tmp_path / kind)[0]) - len(sound)
    assert len(whole) == len(sound) or (delay and len(whole) >= len(sound) + delay)
    assert np.abs(whole[delay:][: len(sound)] - sound).mean() < 0.03
    found = segments(file, [np.nan, 0.5, 4.25, 6.0], [1, 2, 0.5, np.nan])
    for part, (start, stop) in zip(found, [(0, 1), (0.5, 2.5), (4.25, 4.75), (6, 9)], strict=True):
        shifts = range(-48, 49) if kind == "webm" else [0]  # Its clock counts milliseconds.
        expected = whole[int(start * rate) : int(stop * rate)]
        assert abs(len(part) - len(expected)) <= max(shifts)
        assert (
            min(np.abs(np.roll(part, n)[60:4000] - expected[60:4000]).max() for n in shifts) < 0.02
        )
    for seed in range(3):
        [excerpt] = decoded([file], seconds=0.5, seed=seed)
        assert np.abs(excerpt).reshape(-1, rate // 100).max(axis=1).min() > 0.2
    for offset, duration, message in (
        (7, 2, r"ends at 8.* its segment at 9"),
        (9, np.nan, "ends before the offset"),
        (16_000, 1, "ends before the offset"),
        (-1, 1, "offset of -1"),
    ):
        with pytest.raises(fl.DataError, match=message):
            segments(file, [offset], [duration])


def test_a_long_mp3_has_no_gaps():
    file = recording(chirp(16_000, 70), 16_000, "MP3")
    [whole] = decoded([file])
    assert np.abs(whole - soundfile.read(io.BytesIO(file))[0]).max() < 1e-3


def test_an_excerpt_lies_within_its_segment():
    ramp = recording(np.arange(1000, dtype=np.float32), 100, subtype="FLOAT")
    excerpts = segments(ramp, [2.0] * 40, [0.12] * 40, seconds=0.1)
    assert {tuple(e) for e in excerpts} == {tuple(range(n, n + 10)) for n in (200, 201, 202)}


@pytest.mark.parametrize("kind", ["OGG", "MP3", "W64", "RF64", "AU", "NIST", "m4a", "webm", "mp3"])
def test_a_cut_file_is_an_error(kind, tmp_path):
    good = encoded(kind, chirp(16_000, 4), 16_000, tmp_path)
    for cut in len(good) // 2, len(good) * 9 // 10:
        with pytest.raises(fl.DataError, match="is damaged"):
            list(decoded([good[:cut]]))


@pytest.mark.parametrize("format", ["OGG", "MP3"])
def test_joined_files_are_read_to_the_end(format):
    [sound] = decoded([b"".join(recording(tone(8000, n), format=format) for n in (1, 2))])
    assert 3 * 8000 <= len(sound) < 3.5 * 8000


def test_a_flac_file_need_not_state_its_length():
    file = bytearray(recording(sound := chirp(8000, 5), format="FLAC"))
    file[21] &= 0xF0
    file[22:42] = bytes(20)
    whole, part = segments(bytes(file), [0, 3], [np.nan, 1])
    assert np.abs(whole - sound).max() < 1e-4 and np.array_equal(part, whole[24_000:32_000])


@pytest.mark.parametrize("rate, how", [(1, {"rate": 16_000}), (2 * 10**9, {"seconds": 5})])
def test_an_absurd_sample_rate_is_an_error(rate, how):
    file = bytearray(recording(tone(8000)))
    struct.pack_into("<I", file, 24, rate)
    with pytest.raises(fl.DataError, match=f"sample rate of {rate} Hz"):
        list(decoded([bytes(file)], **how))


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("other.wav", tone(8000), 8000)
    with pytest.raises(fl.DataError, match="is not audio"):
        list(decoded([b"ffconcat version 1.0\nfile other.wav\n"]))


def test_channels_are_kept_on_request():
    three = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)
    mono, stereo, all_three = (recording(three[:, :n], subtype="FLOAT") for n in (1, 2, 3))
    kept = elements(decoded([mono, stereo, all_three], channels=None))
    assert kept == [three[:, :n].tolist() for n in (1, 2, 3)]
    [batch] = decoded([mono, stereo], 8000, seconds=50 / 8000, channels=2).batch(2)
    assert np.array_equal(batch, [three[:, [0, 0]], three[:, :2]])
    with pytest.raises(fl.DataError, match=r"has 3 channels, not 2.*channels=None"):
        list(decoded([all_three], channels=2))


def test_a_segment_of_a_remote_file_is_all_that_is_read(tmp_path, monkeypatch):
    from feedline.storage.store import File

    file = recording(np.random.default_rng(0).uniform(-1, 1, 16_000 * 200), 16_000, "FLAC")
    (tmp_path / "long.flac").write_bytes(file)
    fsspec.filesystem("memory").pipe("/talks/long.flac", file)
    peek, sizes = File.peek, []
    monkeypatch.setattr(File, "peek", lambda *args: sizes.append(args[1]) or peek(*args))
    table = {"path": ["long.flac", "long.flac", "gone.flac"], "at": [150, 3, 0], "for": [1, 2, 1]}
    whole = soundfile.read(io.BytesIO(file), dtype="float32")[0]
    for root in tmp_path, "memory://talks":
        rows = fl.from_tensor_slices(table)
        rows = iter(rows.decode_audio("path", offset="at", duration="for", root=root))
        assert np.array_equal(next(rows)["path"], whole[150 * 16_000 : 151 * 16_000])
        assert np.array_equal(next(rows)["path"], whole[3 * 16_000 : 5 * 16_000])
        with pytest.raises(fl.DataError, match=r"gone.flac.* leads to no file"):
            next(rows)
    assert 0 < sum(sizes) < len(file) / 2


@pytest.mark.parametrize("format", ["FLAC", "MP3"])
def test_a_failing_store_is_no_bad_row(format, monkeypatch):
    from feedline.storage.store import File

    noise = np.random.default_rng(0).uniform(-1, 1, 48_000 * 8)
    how = {"bitrate_mode": "CONSTANT", "compression_level": 0} if format == "MP3" else {}
    file = recording(noise, 48_000, format, **how)
    fsspec.filesystem("memory").pipe("/failing/talk", file)
    peek = File.peek

    def failing(own, count, start=0):
        if start > 0:
            raise ConnectionError("the store went away")
        return peek(own, count, start)

    monkeypatch.setattr(File, "peek", failing)
    with pytest.raises(ConnectionError):
        list(decoded(["talk"], root="memory://failing").ignore_errors())


def test_a_tag_that_is_not_utf8_fails_no_recording(tmp_path):
    file = encoded("m4a", tone(16000).astype(np.float32), 16000, tmp_path)
    assert b"Lavf" in file
    (plain,), (odd,) = decoded([file]), decoded([file.replace(b"Lavf", b"L\xe4vf")])
    assert len(plain) >= 8000 and np.array_equal(plain, odd)
