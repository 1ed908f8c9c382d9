"""Batches within a budget, and masks, for arrays of several axes and for lengths in a field."""

from itertools import islice

import numpy as np
import pytest
import soundfile
from support import check_resume, elements, everywhere, until_error

import feedline as fl


def arrays(*shapes):
    return fl.range(len(shapes)).map(lambda n: {"x": np.ones(shapes[n], "float32")})


@pytest.mark.parametrize(
    "shapes, unpadded",
    [
        ([(4, 2), (4, 3), (4, 3), (4, 3), (4, 1)], (1,)),
        ([(2, 4), (3, 4), (3, 4), (3, 4), (1, 4)], (2,)),
        ([(1, 2), (1, 5), (1, 1)], (1,)),
        ([(2, 3, 3), (3, 2, 3), (2, 2, 3)], (3,)),
        ([(3, 2, 3), (3, 3, 2), (3, 2, 2)], (1,)),
    ],
)
def test_a_mask_has_the_padded_axes_in_every_batch(shapes, unpadded):
    batches = everywhere(arrays(*shapes).padded_batch(2, mask=True))
    assert len(batches) == (len(shapes) + 1) // 2
    for batch in batches:
        assert batch["x_mask"] == np.all(batch["x"], unpadded).tolist()


def test_a_mask_follows_a_fixed_padding():
    [batch] = arrays((4, 2), (4, 2)).padded_batch(2, {"x": [4, 3]}, mask=True)
    assert batch["x_mask"].tolist() == [[True, True, False]] * 2


def test_nested_sequences_are_masked_by_their_first_axis():
    words = fl.from_tensor_slices([[[1, 2], [3]], [[4, 5, 6]]])
    assert elements(words.padded_batch(2, mask=True))[0][1] == [[True, True], [True, False]]
    [(values, mask)] = words.padded_batch(2, mask={None: (0, 1)})
    assert np.array_equal(mask, values > 0)


def test_an_axis_that_varies_only_later_is_refused_until_it_is_given():
    rows = arrays(*[(4, 2)] * 41, (4, 3))
    batches, error = until_error(rows.padded_batch(2, mask=True))
    assert len(batches) == 20 and "mask={field: (1,)}" in str(error)
    assert elements(rows.padded_batch(2, mask={"x": -1}))[-1]["x_mask"] == [[1, 1, 0], [1, 1, 1]]
    batches, error = until_error(rows.batch_by_tokens(8))
    assert len(batches) == 20 and "pass length= a function" in str(error)
    by_frames = rows.batch_by_tokens(8, length=lambda row: row["x"].shape[1])
    assert [len(batch["x"]) for batch in by_frames] == [4] * 10 + [2]


@pytest.mark.parametrize("length", [None, "x"])
def test_the_budget_counts_the_axis_that_varies(length):
    rows = arrays(*((8, frames) for frames in (10, 20, 30, 5, 5, 5)))
    shapes = [batch["x"].shape for batch in rows.batch_by_tokens(40, length=length)]
    assert shapes == [(2, 8, 20), (1, 8, 30), (3, 8, 5)]


def test_a_missing_length_is_an_error():
    rows = fl.from_tensor_slices({"seconds": [1.5, 1.5, 2.5, np.nan]})
    batches, error = until_error(rows.batch_by_tokens(3.5, length="seconds"))
    assert batches == [{"seconds": [1.5, 1.5]}] and error.record == 3


def test_a_window_is_sorted_and_resumes():
    rows = fl.range(23).shuffle().map(lambda n: {"n": n, "x": np.ones(1 + n % 6)})
    batches = [batch for _, batch in check_resume(lambda: rows.batch_by_tokens(12, window=10))]
    given, arrived = sum((b["n"] for b in batches), []), [r["n"] for r in elements(rows, 1)]  # noqa: RUF017
    for start in 0, 10, 20:
        assert sorted(given[start : start + 10]) == sorted(arrived[start : start + 10])
    assert all(np.size(batch["x"]) <= 12 for batch in batches)


def test_batches_by_duration_waste_little_on_padding():
    seconds = np.random.default_rng(0).lognormal(1.8, 0.7, 5000).clip(0.5, 30)
    rows = fl.from_tensor_slices({"seconds": seconds}).shuffle()

    def batches(window):
        return [b["seconds"] for b in rows.batch_by_tokens(200, length="seconds", window=window)]

    def waste(batches):
        return 1 - seconds.sum() / sum(len(batch) * batch.max() for batch in batches)

    ordered = batches(1000)
    assert sorted(np.concatenate(ordered)) == sorted(seconds)
    assert waste(ordered) < 0.15 < 0.5 < waste(batches(None))
    assert all(100 / 30 <= len(batch) <= 200 / batch.max() for batch in ordered)
    rises = np.diff([batch.max() for batch in ordered]) > 0
    assert 0.35 < rises.mean() < 0.65


@pytest.fixture
def talks(tmp_path, monkeypatch):
    """Segments of a file in which a sample's value is its place, and the times it was opened."""
    from feedline.media.paths import Root

    soundfile.write(tmp_path / "talk.wav", np.arange(1, 30_000, dtype="f4"), 100, "FLOAT")
    durations = np.random.default_rng(0).integers(10, 100, 240) / 100
    table = {"path": ["talk.wav"] * 240, "offset": np.arange(240.0), "duration": durations}
    opened, original = [], Root.open
    monkeypatch.setattr(Root, "open", lambda *args: opened.append(1) or original(*args))
    rows = fl.from_tensor_slices(table).shuffle()
    return rows, {"offset": "offset", "duration": "duration", "root": tmp_path}, opened


def sounds(batches):
    return [[row[row > 0].tolist() for row in batch["path"]] for batch in batches]


@pytest.mark.parametrize("window", [None, 100])
@pytest.mark.parametrize("endless", [False, True])
def test_ranks_decode_only_their_own_rows_with_no_counting(talks, endless, window):
    rows, how, opened = talks
    rows = (rows.repeat() if endless else rows).decode_audio("path", **how).map(lambda row: row)
    batches = rows.batch_by_tokens(12, length="duration", window=window)
    expected = sounds(islice(fl.Loader(batches), 20))
    assert len(expected) == (20 if endless else len(fl.Loader(batches)))
    slices = []
    for rank in range(4):
        opened.clear()
        loader = fl.Loader(batches, rank=rank, world_size=4)
        slices.append(sounds(islice(loader, 3)))
        resumed = fl.Loader(batches, rank=rank, world_size=4)
        resumed.load_state_dict(loader.state_dict())
        slices[-1] += sounds(islice(resumed, 17))
        if not endless:
            opened.clear()
            own = sum(len(batch["path"]) for batch in fl.Loader(batches, rank=rank, world_size=4))
            assert len(opened) <= own + 20 < 120
    assert [sum(parts, []) for parts in zip(*slices, strict=True)] == expected  # noqa: RUF017


def test_an_endless_rank_decodes_none_of_another_ranks_rows(talks):
    rows, how, _ = talks
    seen = set()
    rows = (
        fl.range(10**6)
        .shuffle(1000)
        .repeat()
        .map_batches(
            lambda n: {
                "n": n,
                "path": ["talk.wav"] * len(n),
                "offset": n * 0.0,
                "duration": (1 + n % 9) / 10,
            }
        )
    )
    rows = rows.decode_audio("path", **how).map(lambda row: seen.add(row["n"]) or row)
    batches = rows.batch_by_tokens(8, length="duration", window=100)
    others = [
        n for batch in islice(fl.Loader(batches, rank=1, world_size=2), 9) for n in batch["n"]
    ]
    seen.clear()
    assert len(list(islice(fl.Loader(batches, rank=0, world_size=2), 9))) == 9
    assert len(others) > 40 and all(n < 20 for n in seen & set(others))  # The first row is tried.


def test_a_length_that_is_made_after_decoding_is_still_right(talks):
    rows, how, _ = talks
    rows = rows.decode_audio("path", **how)
    doubled = rows.map(lambda row: row | {"duration": 2 * row["duration"]})
    for batches in (
        doubled.batch_by_tokens(24, length="duration", window=100),
        rows.batch_by_tokens(12, length=lambda row: len(row["path"]) / 100, window=100),
        rows.batch_by_tokens(1200, length="path", window=100),
    ):
        halves = (sounds(fl.Loader(batches, rank=rank, world_size=2)) for rank in range(2))
        assert [a + b for a, b in zip(*halves, strict=True)] == sounds(fl.Loader(batches))
    some = rows.map(lambda row: row | {"duration": row["duration"] + (row["offset"] == 99)})
    with pytest.raises(ValueError, match="changed the field that length= names"):
        list(fl.Loader(some.batch_by_tokens(12, length="duration"), remainder="keep"))
