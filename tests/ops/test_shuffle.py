import os
import tempfile
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from support import elements, everywhere

import feedline as fl


def order(dataset, epoch=0):
    return np.concatenate(list(dataset.batch(1 << 16).iterator(epoch)))


def test_a_buffer_mixes_as_far_as_tf_datas():
    positions = order(fl.range(1_000_000).shuffle(10_000))
    assert np.array_equal(np.sort(positions), np.arange(1_000_000))
    assert positions[: 3906 * 256].reshape(-1, 256).std(axis=1).mean() >= 9500
    assert elements(fl.range(9).shuffle(1)) == list(range(9))


def test_only_the_global_shuffle_mixes_a_sorted_file(save):
    labels = fl.read_csv(save("y\n" + "0\n" * 50_000 + "1\n" * 50_000)).map_batches(
        lambda row: row["y"]
    )
    assert order(labels.shuffle(1000))[:1000].mean() == 0
    with fl.options(memory_limit=100_000):
        shares = order(labels.shuffle()).reshape(-1, 1000).mean(axis=1)
    assert 0.43 < shares.min() <= shares.max() < 0.57


def test_every_permutation_is_as_likely():
    dataset = fl.range(4).shuffle().batch(4).repeat(4800)
    counts = Counter(tuple(batch) for batch in dataset)
    assert len(counts) == 24 and stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("buffer", [None, 30_000])
@pytest.mark.slow
def test_spilling_changes_nothing_and_leaves_nothing(buffer, tmp_path, monkeypatch):
    spills, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: spills.append(real(dir=tmp_path, **k)) or spills[-1]
    )
    dataset = fl.range(200_000).shuffle(buffer, seed=3)
    expected = order(dataset)
    assert not spills
    for limit in 1 << 20, 200_000:
        with fl.options(memory_limit=limit):
            assert np.array_equal(order(dataset), expected)
            next(iter(dataset))
    assert spills and all(file.closed for file in spills) and not os.listdir(tmp_path)
    if buffer is None:
        cells = np.histogram2d(np.arange(200_000), expected, 20)[0]
        assert stats.chi2_contingency(cells).pvalue > 0.001


def test_an_endless_input_is_refused():
    with pytest.raises(ValueError, match="endless"):
        fl.range(3).repeat().filter(bool).shuffle()


@pytest.mark.parametrize("rows", [50, 1000, 12_345])
def test_split(rows):
    parts = fl.range(rows).shuffle(20).split([0.7, 0.2, 0.1], seed=1)
    members = [sorted(order(part)) for part in parts]
    assert members == [sorted(order(part, epoch=4)) for part in parts]
    assert np.array_equal(np.sort(np.concatenate(members)), np.arange(rows))
    assert np.allclose(list(map(len, members)), np.array([0.7, 0.2, 0.1]) * rows, atol=5)
    assert members[0] != sorted(order(fl.range(rows).split([0.7, 0.3], seed=2)[0]))


@pytest.mark.parametrize("period", [2, 3, 4, 8, 10, 16])
def test_a_split_does_not_follow_patterns_in_the_file(period):
    for seed in range(5):
        held_out = order(fl.range(16_000).split([0.5, 0.5], seed)[1])
        assert stats.chisquare(np.bincount(held_out % period, minlength=period)).pvalue > 1e-4


def test_seeds_follow_the_row_and_the_epoch(save):
    def seeds(dataset, method="map", epoch=0, seed=5):
        return everywhere(getattr(dataset, method)(lambda x, seed: (x, seed), seed=seed), epoch)

    lines = fl.read_text(save("".join(f"{i}\n" for i in range(20)), "a/t.txt"))
    moved = fl.read_text(save("".join(f"{i}\n" for i in range(20)), "b/t.txt"))
    expected = sorted(seeds(lines))
    assert sorted(seeds(moved.shuffle(9), "map_batches")) == expected
    variants = [expected, seeds(lines, epoch=1), seeds(lines, seed=6), seeds(lines.repeat(2))]
    variants.append(seeds(lines.flat_map(lambda s: fl.from_tensor_slices([s, s]))))
    assert len({seed for rows in variants for _, seed in rows}) == 140


def test_sampling_follows_weights_and_its_stopping_rule():
    ones, zeros = fl.from_tensor_slices([1] * 3000), fl.from_tensor_slices([0] * 3000)
    drawn = order(fl.sample_from_datasets([ones, zeros], [3, 1]))
    assert (len(drawn), drawn.sum()) == (6000, 3000) and abs(drawn[:3000].mean() - 0.75) < 0.03
    stopped = order(fl.sample_from_datasets([ones, zeros], [3, 1], stop_on_empty_dataset=True))
    assert stopped.sum() == 3000 and abs(len(stopped) - 4000) < 150
    assert order(fl.sample_from_datasets([ones, zeros], [1, 0])).all()


def test_a_part_can_be_split_again():
    _, rest = fl.range(10_000).split([0.8, 0.2])
    valid, test = map(elements, rest.split([0.5, 0.5]))
    assert sorted(valid + test) == elements(rest)
    assert 900 < len(valid) < 1100


@pytest.mark.parametrize("group", [lambda ds: ds.batch(10), lambda ds: ds.window(5).map(sum)])
def test_splitting_groups_that_each_epoch_makes_anew_is_refused(group):
    rows = fl.range(100)
    with pytest.raises(ValueError, match="split first"):
        _ = group(rows.shuffle()).split([0.5, 0.5])
    for safe in group(rows).shuffle(), rows.shuffle().batch(10).unbatch():
        part = safe.split([0.5, 0.5])[0]
        assert sorted(elements(part, 0)) == sorted(elements(part, 1))


def test_large_rows_spill_even_if_interleaved_with_small_ones(save, monkeypatch):
    spilled, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: spilled.append(1) or real(**how))
    files = [save(("x" * size + "\n") * 4000, f"{size}.txt") for size in (1, 1000)]
    with fl.options(memory_limit=6_000_000, threads=1):
        assert len(list(fl.read_text(files, cycle_length=2).shuffle())) == 8000
    assert spilled
