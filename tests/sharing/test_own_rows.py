"""Batches by length after a decoder and a step that drops or mixes rows: who decodes what."""

import io
from itertools import islice

import numpy as np
import pytest

import feedline as fl

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
ROWS, RANKS = 400, 4


def clips(first=0, bad=()):
    """Each recording's samples are its number."""
    numbers, files = np.arange(first, first + ROWS), []
    for n in numbers:
        soundfile.write(file := io.BytesIO(), np.ones(1 + n % 9) * n, 100, "FLOAT", format="WAV")
        files.append(b"junk" if n in bad else file.getvalue())
    return {"audio": files, "frames": 1 + numbers % 9, "n": numbers}


def rows_of(columns):
    return fl.from_tensor_slices(columns).shuffle()


@pytest.fixture
def decoded(monkeypatch):
    """The numbers of the rows that have been decoded."""
    from feedline.media.audio import DecodeAudio

    def counting(self, run, rows):
        numbers.extend(rows.data["n"].values.tolist())
        return decode(self, run, rows)

    numbers, decode = [], DecodeAudio._decode
    monkeypatch.setattr(DecodeAudio, "_decode", counting)
    return numbers


def numbers_in(batches, steps=None):
    found = []
    for batch in islice(batches, steps):
        for n, audio in zip(batch["n"].tolist(), batch["audio"], strict=True):
            assert audio[: 1 + n % 9].tolist() == [n] * (1 + n % 9) and not audio[1 + n % 9 :].any()
        found.append(batch["n"].tolist())
    return found


def fails_at_77(row):
    return row | {"frames": row["frames"] if row["n"] != 77 else int("x")}


def with_errors():
    rows = rows_of(clips(bad={5, 6, 300})).decode_audio("audio").map(fails_at_77)
    return rows.ignore_errors(), "frames", set(range(ROWS)) - {5, 6, 77, 300}


def filtered():
    rows = rows_of(clips()).decode_audio("audio").filter(lambda row: row["audio"][0] % 3)
    return rows.map(dict), "audio", {n for n in range(ROWS) if n % 3}


def mixed():
    """Only the decoded rows of the two have one type."""
    other = clips(ROWS)
    other["audio"] = {"bytes": other["audio"], "path": ["a.wav"] * ROWS}
    parts = [rows_of(columns).decode_audio("audio") for columns in (clips(), other)]
    return fl.sample_from_datasets(parts, [1, 4]), "frames", set(range(2 * ROWS))


@pytest.mark.parametrize(
    ("build", "window"), [(with_errors, None), (with_errors, 100), (filtered, None), (mixed, 100)]
)
def test_each_rank_decodes_its_share(build, window, decoded):
    rows, length, wanted = build()
    batches = rows.batch_by_tokens(160, length=length, window=window)

    def loader(rank=0, world_size=1):
        return fl.Loader(batches, rank=rank, world_size=world_size, remainder="keep")

    alone, slices = numbers_in(loader()), []
    assert sorted(n for batch in alone for n in batch) == sorted(wanted)
    for rank in range(RANKS):
        own = loader(rank, RANKS)
        assert len(own) == len(alone)  # This counts, if anything does.
        decoded.clear()
        slices.append(numbers_in(own))
        assert len(set(decoded)) >= sum(map(len, slices[-1]))
        assert len(decoded) < 1.4 * (max(wanted) + 1) / RANKS
    assert [[n for part in parts for n in part] for parts in zip(*slices)] == alone

    for before, after, expected in ((), (1, RANKS), slices[1]), ((1, RANKS), (), alone):
        numbers_in(saved := loader(*before), 9)
        (resumed := loader(*after)).load_state_dict(saved.state_dict())
        assert numbers_in(resumed) == expected[9:]


def test_random_steps_draw_as_they_do_without_a_loader():
    def drawn(rows, length, epoch):
        batches = rows.batch_by_tokens(400, length=length)
        loaders = [fl.Loader(batches, rank=n, world_size=2, remainder="keep") for n in (0, 1)]
        for loader in loaders:
            loader.set_epoch(epoch)
        found = {pair for part in loaders for b in part for pair in zip(b["n"], b["draw"])}
        assert found == {(row["n"], row["draw"]) for row in rows.iterator(epoch)}
        return found

    one, other = (rows_of(clips(first)).decode_audio("audio") for first in (0, ROWS))
    parts = [rows.map(lambda row, seed: row | {"draw": seed}, seed=0) for rows in (one, other)]
    thinned = one.map(lambda row: row | {"draw": 0}).filter(lambda _, seed: seed % 2, seed=0)
    for rows, length in (fl.sample_from_datasets(parts), "frames"), (thinned, "audio"):
        assert drawn(rows, length, 0) != drawn(rows, length, 1)


def test_an_endless_mixture_is_shared_too(decoded):
    parts = [rows_of(clips(first)).decode_audio("audio").repeat() for first in (0, ROWS)]
    batches = fl.sample_from_datasets(parts).batch_by_tokens(160, length="frames", window=100)
    first = np.concatenate(numbers_in(fl.Loader(batches, rank=0, world_size=RANKS), 8))
    decoded.clear()
    second = np.concatenate(numbers_in(fl.Loader(batches, rank=1, world_size=RANKS), 8))
    assert np.isin(second, decoded).all() and np.isin(first, decoded).mean() < 0.5


@pytest.mark.parametrize("later", [100, 300])
def test_a_filter_that_changes_after_the_count_is_noticed(later):
    limit = [200]
    rows = rows_of(clips()).decode_audio("audio").filter(lambda row: row["n"] < limit[0])
    loader = fl.Loader(rows.batch_by_tokens(160), rank=0, world_size=2)
    assert len(loader)
    limit[0] = later
    with pytest.raises(fl.DataError, match="other rows than when they were counted"):
        list(loader)


@pytest.mark.parametrize(
    ("build", "steps", "passes"),
    [(with_errors, 6, 1), (filtered, 6, 1), (mixed, 26, 1), (mixed, 6, 2)],
)
def test_another_budget_gives_the_rows_that_are_left(build, steps, passes):
    rows, length, wanted = build()
    rows = rows.repeat(passes) if passes > 1 else rows

    def loader(budget, *place):
        batches = rows.batch_by_tokens(budget, length=length, window=100)
        return fl.Loader(batches, remainder="keep", **dict(zip(["rank", "world_size"], place)))

    before = [n for rank in (0, 1) for n in numbers_in(loader(160, rank, 2), steps)]
    numbers_in(saved := loader(160, 0, 2), steps)
    (resumed := loader(90)).load_state_dict(saved.state_dict(), strict=False)
    given = [n for batch in before + numbers_in(resumed) for n in batch]
    assert sorted(given) == sorted([*wanted] * passes)
