"""Under a loader, windows are exact, well mixed and resumable, and ranks share the work."""

import json
import os
from itertools import groupby, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.ops.window import Window


def write(folder, lengths, kind, files=3, group=50):
    """Series that span files and row groups, with an empty file among those."""
    series = np.arange(len(lengths)).repeat(lengths)
    days = np.concatenate([np.arange(length) for length in lengths])
    table = pa.table({"key": np.char.add("s", series.astype(str)), "day": days})
    table = table.append_column("n", [np.arange(len(series))])
    cuts = np.linspace(0, len(table), files + 1).astype(int)
    cuts = np.insert(cuts, 1, cuts[1])
    for number, (start, stop) in enumerate(pairwise(cuts)):
        if kind == "csv":
            pyarrow.csv.write_csv(table[start:stop], folder / f"{number}.csv")
        else:
            pq.write_table(table[start:stop], folder / f"{number}.parquet", row_group_size=group)
    return table


def read(folder, kind, **arguments):
    return getattr(fl, f"read_{kind}")(folder / f"*.{kind}", **arguments)


def model(rows, size, shift, stride=1, drop=True, by="key"):
    series = [[row["n"] for row in own] for _, own in groupby(rows, lambda row: row.get(by))]
    windows = [own[n::stride][:size] for own in series for n in range(0, len(own), shift)]
    return [window for window in windows if len(window) == size or not drop]


def epoch_of(dataset, world=1, epoch=0, **arguments):
    """The global batches' windows."""
    ranks = []
    for rank in range(world):
        loader = fl.Loader(dataset, rank=rank, world_size=world, remainder="keep", **arguments)
        loader.set_epoch(epoch)
        assert "one stream, as" not in repr(loader)
        length = len(loader)
        ranks.append([as_lists(batch["n"]) for batch in loader])
        assert len(ranks[-1]) == length
    return [window for step in zip(*ranks) for part in step for window in part]


def as_lists(windows):
    return windows.to_list() if isinstance(windows, fl.Ragged) else windows.tolist()


BEFORE = {
    "all": (lambda ds: ds, lambda rows: rows),
    "early days": (
        lambda ds: ds.filter_batches(lambda rows: rows["day"] < 20),
        lambda rows: [row for row in rows if row["day"] < 20],
    ),
    "gaps": (
        lambda ds: ds.filter(lambda row: row["n"] % 7 > 0).skip(33).take(400),
        lambda rows: [row for row in rows if row["n"] % 7][33:433],
    ),
    "cut": (lambda ds: ds.take(500).skip(90), lambda rows: rows[90:500]),
    "cached": (lambda ds: ds.cache(), lambda rows: rows),
}


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_has_each_window_once_at_any_world_size(seed, tmp_path):
    rng, kind = np.random.default_rng(seed), ["csv", "parquet"][seed % 2]
    table = write(tmp_path, rng.integers(1, 60, 30), kind, group=int(rng.choice([7, 50, 900])))
    step, in_model = list(BEFORE.values())[seed % 5]
    shape = *rng.integers(1, [7, 5, 3]).tolist(), seed % 3 > 0
    by = "key" if seed % 4 else None
    windows = step(read(tmp_path, kind)).window(*shape, by=by)
    batches = windows.shuffle(seed=seed).ragged_batch(24)
    found = epoch_of(batches)
    assert sorted(found) == model(in_model(table.to_pylist()), *shape, by)
    with fl.options(block_rows=13, threads=1):
        assert epoch_of(batches, world=2) == found
    assert epoch_of(batches, epoch=1) != found


def test_long_row_groups_stay_open_between_the_windows_of_a_shuffle(tmp_path, bytes_read):
    table = write(tmp_path, [500] * 160, "parquet", files=2, group=20_000)
    batches = read(tmp_path, "parquet").window(9, 1, 1, True, by="key").shuffle(100).batch(4096)
    len(fl.Loader(batches))
    bytes_read.clear()
    assert sorted(epoch_of(batches)) == model(table.to_pylist(), 9, 1)
    assert sum(bytes_read) < 3 * sum(map(os.path.getsize, tmp_path.glob("*.parquet")))


def test_series_or_windows_can_be_split_and_filtered(tmp_path):
    everything = model(write(tmp_path, [30] * 40, "parquet").to_pylist(), 5, 1)
    rows, reordered = read(tmp_path, "parquet"), read(tmp_path, "parquet", shuffle_files=True)
    early = [part.window(5, 1, 1, True, by="key") for part in reordered.split([0.7, 0.3], by="key")]
    late = rows.window(5, 1, 1, True, by="key").split([0.7, 0.3], by="key")
    for parts in early, late:
        train, test = (epoch_of(part.shuffle().batch(16), world=2) for part in parts)
        assert sorted(train + test) == everything
        assert train and test and not {w[0] // 30 for w in train} & {w[0] // 30 for w in test}
    odd = rows.window(5, 1, 1, True, by="key").filter(lambda window: window["n"][-1] % 2 == 1)
    assert sorted(epoch_of(odd.shuffle().batch(16), 2)) == [w for w in everything if w[-1] % 2]


def test_a_rows_seed_is_the_same_in_all_its_windows_and_differs_between_epochs():
    noisy = fl.range(200).map(lambda n, seed: {"n": n + 1000 * (seed % 1000)}, seed=1)
    windows = noisy.window(4, 1, drop_remainder=True)
    epochs = [sorted(epoch_of(windows.shuffle().batch(8), 2, epoch)) for epoch in (0, 1)]
    assert epochs == [sorted(w["n"].tolist() for w in windows.iterator(n)) for n in (0, 1)]
    assert epochs[0] != epochs[1]


def test_skipped_rows_and_series_that_are_too_short(save):
    lines = [f"{n // 10},{'?' if n % 23 == 5 else n}\n" for n in range(300)]
    rows = fl.read_csv(save("key,n\n" + "".join(lines)), dtype=int, on_error="skip")
    good = [{"key": n // 10, "n": n} for n in range(300) if n % 23 != 5]
    with pytest.warns(fl.FeedlineWarning):
        found = epoch_of(rows.window(10, 1, 1, True, by="key").shuffle().batch(4))
    assert sorted(found) == model(good, 10, 1)
    with pytest.raises(ValueError, match="has no batches"):
        len(fl.Loader(rows.window(11, 1, 1, True, by="key").shuffle().batch(4)))


def test_a_loader_resumes_seeks_changes_its_batch_and_knows_origins(tmp_path):
    everything = model(write(tmp_path, [40] * 30, "csv", files=1).to_pylist(), 4, 1)

    def loader(size=24, **ranks):
        windows = read(tmp_path, "csv").window(4, 1, 1, True, by="key")
        return fl.Loader(windows.shuffle().batch(size), remainder="keep", **ranks)

    batches = [batch["n"].tolist() for batch in loader()]
    first = loader(rank=1, world_size=2)
    steps = iter(first)
    list(islice(steps, 17))
    state = json.loads(json.dumps(first.state_dict()))
    (resumed := loader()).load_state_dict(state)
    assert [batch["n"].tolist() for batch in resumed] == batches[17:]
    (changed := loader(10)).load_state_dict(state, strict=False)
    rest = [window for batch in changed for window in batch["n"].tolist()]
    assert sorted(sum(batches[:17], rest)) == everything
    (sought := loader()).seek(30)
    assert next(iter(sought))["n"].tolist() == batches[30]
    assert sought.origins(9)["row"].tolist() == np.ravel(batches[9]).tolist()


def test_an_endless_loader_gives_all_windows_equally_often(tmp_path):
    everything = model(write(tmp_path, [5, 90, 33, 12] * 5, "parquet").to_pylist(), 5, 1)
    windows = read(tmp_path, "parquet").window(5, 1, 1, True, by="key")
    batches = windows.shuffle().repeat().batch(4).take(3 * len(everything) // 4)
    assert sorted(epoch_of(batches, world=2)) == sorted(everything * 3)


@pytest.mark.parametrize("months", [False, True])
def test_rows_that_are_not_grouped_are_refused_before_the_first_batch(months, tmp_path):
    keys = np.arange(10).repeat(20) if months else np.tile(np.arange(10), 20)
    for name in "ab":
        pq.write_table(pa.table({"key": keys}), tmp_path / f"{name}.parquet")
    batches = read(tmp_path, "parquet").window(3, by="key").shuffle().batch(2)
    with pytest.raises(fl.DataError, match="needs each series' rows together") as caught:
        next(iter(fl.Loader(batches)))
    place = os.path.basename(caught.value.file), caught.value.record
    assert place == (("b.parquet", 0) if months else ("a.parquet", 10))


class Outside:
    """Data that a function opens by itself, so that stored counts do not go by it."""

    length = 10

    def __reduce__(self):
        return Outside, ()

    def __call__(self, rows):
        return {"n": rows["n"], "key": rows["n"] // self.length}


def test_series_that_have_moved_since_they_were_found_are_noticed(tmp_path):
    write(tmp_path, [600], "csv")
    outside = Outside()
    windows = read(tmp_path, "csv").map_batches(outside).window(4, 1, 1, True, by="key")
    loader = fl.Loader(windows.shuffle().batch(8), remainder="keep")
    len(loader)
    outside.length = 15
    with pytest.raises(fl.DataError, match="other rows than when they were counted"):
        list(loader)
    found = sorted(window for batch in loader for window in batch["n"].tolist())
    assert found == model([{"n": n, "key": n // 15} for n in range(600)], 4, 1)


class Work:
    rows = 0

    def __reduce__(self):
        return Work, ()

    def __call__(self, rows):
        self.rows += len(rows["n"])
        return rows


@pytest.mark.parametrize("by", ["key", None])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_rank_does_about_its_share_and_batches_mix_the_series(
    kind, by, tmp_path, bytes_read, monkeypatch
):
    rows, world, work, made = 160_000, 4, Work(), []
    write(tmp_path, [400] * 400, kind, group=500)
    stored, gather = sum(map(os.path.getsize, tmp_path.iterdir())), Window.gather
    monkeypatch.setattr(Window, "gather", lambda *a: made.append(len(a[-1])) or gather(*a))

    def loader(rank):
        windows = read(tmp_path, kind).map_batches(work).window(12, 1, 1, True, by=by)
        examples = windows.map_batches(lambda w: (w["n"][:, :-1], w["n"][:, -1]))
        return fl.Loader(examples.shuffle().batch(256), rank=rank, world_size=world)

    len(loader(0))
    targets = []
    for rank in range(world):
        work.rows = 0
        own = loader(rank)
        len(own)
        assert work.rows < 100  # The series were found once.
        work.rows, made[:], bytes_read[:] = 0, [], []
        targets.append([target for _, target in own])
        assert rows / world * 0.9 < work.rows < rows / world * 1.25
        assert sum(made) <= rows / world
        assert sum(bytes_read) < stored / world * 1.7
    batches = np.concatenate(targets, axis=1)
    assert np.mean([len(set(batch // 400)) for batch in batches]) > 120  # 189 if it were uniform
    halves = [half.mean() / rows for half in np.array_split(batches, 2)]
    assert all(0.4 < half < 0.6 for half in halves)


def test_a_loader_shuffles_windows_over_the_rows_of_a_token_file(tmp_path):
    np.arange(400, dtype=np.uint16).tofile(tmp_path / "ids.bin")
    rows = fl.read_tokens(tmp_path / "ids.bin", dtype="uint16", length=4)
    windows = rows.window(3, shift=1, drop_remainder=True)
    loader = fl.Loader(windows.shuffle(seed=1).batch(7))
    found = sorted(window.tolist() for batch in loader for window in batch["input_ids"])
    assert found == [np.arange(n, n + 12).reshape(3, 4).tolist() for n in range(0, 392, 4)]
