import json
import os
import random
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SETTINGS, elements, mostly_slow, plain

import feedline as fl

BATCH, WORLDS, MOST_STEPS = 12, (1, 2, 3, 4, 6), 14


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Row r of file f holds 100 * f + r."""
    folder = tmp_path_factory.mktemp("loader")
    for number, size in enumerate([61, 3, 0, 38]):
        rows = range(100 * number, 100 * number + size)
        lines = "".join(f'{n},"a\nb"\n' for n in rows)
        (folder / f"{number}.csv").write_text(f"n,t\n{lines}".removesuffix("\n" * (number % 2)))
        (folder / f"{number}.tsv").write_text(
            "n\tv\n" + "".join(f"{n}\t1\n" if n % 9 else "?\n" for n in rows)
        )
        table = pa.table({"n": np.array(rows, np.int64)})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=5)
        numbers = fl.range(rows.start, rows.stop)
        numbers.write_tfrecord(folder / f"{number}.tfrecord.gz", 1, "gzip", names="n")
    return folder


def n_of(rows):
    return rows.select("n").map_batches(lambda row: row["n"])


def sequences(ds):
    return ds.map(lambda n: np.full(1 + n % 5, n))


SOURCES = [
    lambda d: fl.range(89),
    lambda d: fl.range(5),
    lambda d: fl.from_generator(lambda: range(50)),
    lambda d: n_of(fl.read_csv(d / "*.csv", cycle_length=2)),
    lambda d: n_of(fl.read_csv(d / "*.tsv", on_error="skip", delimiter="\t")),
    lambda d: n_of(fl.read_parquet(d / "*.parquet")),
    lambda d: n_of(fl.read_tfrecord(d / "*.gz", {"n": fl.FixedLen([], "int64")})),
]
STEPS = [
    lambda ds, r: ds.shuffle(r.choice([None, 3, 50]), r.randint(0, 9)),
    lambda ds, r: ds.filter_batches(lambda n: n % 7 != 3),
    lambda ds, r: ds.split([0.8, 0.2])[0],
    lambda ds, r: ds.map_batches(lambda n, seed: n + 1000 * (seed % 3), seed=1),
    lambda ds, r: ds.repeat(2),
    lambda ds, r: ds.concatenate(fl.range(500, 507)),
    lambda ds, r: fl.sample_from_datasets([ds, fl.range(600, 640).shuffle()], [2, 1]),
    lambda ds, r: ds.flat_map(lambda n: fl.range(n, n + n % 3)),
    lambda ds, r: ds.skip(3),
]
BATCHINGS = [
    lambda ds, r: ds.batch(BATCH),
    lambda ds, r: ds.batch(BATCH).prefetch().skip(1),
    lambda ds, r: ds.batch(BATCH).filter(lambda n: n.sum() % 3),
    lambda ds, r: sequences(ds).ragged_batch(BATCH),
    lambda ds, r: sequences(ds).pack(6, split=True).map_batches(lambda x, _, __: x).batch(BATCH),
    lambda ds, r: sequences(ds).bucket_by_sequence_length(None, [3], [BATCH, 7], padded_shapes=[5]),
]


def random_pipeline(seed, folder):
    draw = random.Random(seed)
    dataset = SOURCES[seed % len(SOURCES)](folder)
    steps = draw.choices(STEPS, k=draw.randint(0, 2)) + STEPS[: draw.random() < 0.8]
    for step in draw.sample(steps, len(steps)):
        dataset = step(dataset, draw)
    dataset = dataset.repeat() if draw.random() < 0.4 else dataset
    dataset = BATCHINGS[seed % len(BATCHINGS)](dataset, draw)
    return dataset.with_origin(), draw.choice(["drop", "keep"])


def world_of(dataset, size, state=None, **given):
    loaders = [fl.Loader(dataset, rank=rank, world_size=size, **given) for rank in range(size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def rows_of(batch):
    if not isinstance(batch, tuple):
        return plain(batch)
    origin, values = plain(batch)
    return list(zip(origin["file"], origin["row"], values, strict=True))


def global_batches(loaders, steps=None):
    """The ranks' batches joined. Each rank has other options, and all must take as many steps."""
    taken = []
    for rank, loader in enumerate(loaders):
        with fl.options(**SETTINGS[(rank + len(loaders) - 1) % len(SETTINGS)]):
            taken.append(list(map(rows_of, islice(loader, steps))))
    return [[row for part in parts for row in part] for parts in zip(*taken, strict=True)]


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("seed", mostly_slow(range(int(os.environ.get("FEEDLINE_TEST_SEEDS", 42)))))
def test_any_world_gives_and_resumes_the_same_global_batches(seed, folder):
    dataset, remainder = random_pipeline(seed, folder)
    draw = random.Random(seed)

    def world(size, state=None):
        return world_of(dataset, size, state, remainder=remainder)

    try:
        expected = global_batches(world(1), MOST_STEPS)
    except ValueError as error:
        assert "has no batches" in str(error)
        least = BATCH if remainder == "drop" else 1
        assert all(len(rows_of(batch)) < least for batch in dataset)
        return
    for size in WORLDS[1:]:
        assert global_batches(world(size), MOST_STEPS) == expected, size
    if len(expected) < MOST_STEPS:
        assert len(world(2)[1]) == len(expected)

    done, state = 0, None
    for size in draw.sample(WORLDS, 3):
        steps = draw.randint(0, len(expected) - done) // 2 + (done + 1 < len(expected))
        loaders = world(size, state)
        assert global_batches(loaders, steps) == expected[done : done + steps], size
        done, states = done + steps, [loader.state_dict() for loader in loaders]
        state = states[0]
    assert global_batches(world(2, states), MOST_STEPS - done) == expected[done:]

    loaders = world(3)
    for loader in loaders:
        loader.seek(done)
    assert global_batches(loaders, 1) == expected[done:][:1]


SHUFFLED = {
    "whole": lambda rows: rows.shuffle(),
    "buffer": lambda rows: rows.shuffle(4),
    "part": lambda rows: rows.split([0.7, 0.3])[0].shuffle(),
    "part after": lambda rows: rows.shuffle().split([0.3, 0.7])[1].split([0.9, 0.1])[0],
    "repeated": lambda rows: rows.shuffle().repeat(2).concatenate(rows.shuffle(9)).repeat(2),
    "mixed": lambda rows: fl.sample_from_datasets([rows.shuffle(), fl.range(900, 905)]),
    "filtered": lambda rows: rows.filter(lambda n: n % 3).shuffle(),
}


@pytest.mark.parametrize(("name", "source"), [*zip(SHUFFLED, [6, 3, 5, 0, 0, 3, 5]), ("part", 3)])
def test_an_epoch_has_every_row_once(name, source, folder):
    rows = SHUFFLED[name](SOURCES[source](folder))
    expected, loaders = Counter(elements(rows)), world_of(rows.batch(BATCH), 4, remainder="keep")
    epochs = [global_batches(loaders) for _ in range(2)]
    assert epochs[0] != epochs[1] and loaders[0].epoch == 2
    for batches in epochs:
        assert Counter(n for batch in batches for n in batch) == expected
        assert {len(batch) for batch in batches[:-1]} == {BATCH}
    whole = global_batches(world_of(rows.batch(BATCH), 3))
    assert whole == [batch for batch in epochs[0] if len(batch) == BATCH]
    for step, batch in list(enumerate(epochs[0]))[:: -(1 + len(epochs[0]) // 4)]:
        loaders = world_of(rows.batch(BATCH), 2, remainder="keep")
        for loader in loaders:
            loader.seek(step)
        assert global_batches(loaders, 1) == [batch]


def test_seeking_through_nested_endless_repeats():
    rows = fl.range(9).concatenate(fl.range(100, 150).shuffle().repeat()).repeat()
    loader = fl.Loader(rows.batch(4))
    expected = plain(list(islice(loader, 30)))
    loader.seek(27)
    assert plain(list(islice(loader, 3))) == expected[27:]


def test_a_filtered_epoch_is_counted_once():
    calls = []
    loader = fl.Loader(fl.range(40).shuffle().filter(lambda n: calls.append(n) or n % 4).batch(6))
    for epoch in range(3):
        loader.set_epoch(epoch)
        assert (len(loader), len(calls)) == (5, 40)


def test_without_a_shuffle_the_order_is_the_datasets(folder):
    dataset = SOURCES[3](folder).batch(BATCH)
    assert global_batches(world_of(dataset, 6, remainder="keep")) == elements(dataset)
    held_out = fl.range(90).shuffle(seed=3, reshuffle_each_iteration=False).skip(30).batch(BATCH)
    assert global_batches(world_of(held_out, 2)) == elements(held_out)


def test_a_rank_with_no_rows_gets_an_empty_batch():
    rows = fl.from_tensor_slices({"x": np.ones((1, 3), "float32"), "words": [["a", "b"]]})
    (batch,) = fl.Loader(rows.padded_batch(4), rank=3, world_size=4, remainder="keep")
    assert (batch["x"].shape, batch["x"].dtype, len(batch["words"])) == ((0, 3), np.float32, 0)


def test_functions_see_only_this_ranks_rows():
    before, after = [], []
    rows = fl.range(48).map(lambda n: before.append(n) or n).shuffle().repeat(2)
    dataset = rows.batch(12).map(lambda batch: after.append(len(batch)) or batch)
    own = np.concatenate(list(fl.Loader(dataset, rank=1, world_size=3, streams=2)))
    assert before == own.tolist() and after == [4] * 8


def test_seek_steps_over_a_batch_within_a_loop():
    dataset = fl.range(60).shuffle().repeat().filter(bool).batch(4).take(9)
    loader, expected, seen = fl.Loader(dataset), plain(list(fl.Loader(dataset))), []
    for batch in loader:
        seen.append(batch.tolist())
        if loader.step == 3:
            loader.seek(5)
    assert seen == expected[:3] + expected[5:]


def test_origins_name_every_document_of_a_step(folder):
    rows = sequences(SOURCES[3](folder)).shuffle()
    for dataset in rows, rows.pack(7), rows.repeat().pack(4, split=True):
        loader = fl.Loader(dataset.padded_batch(4, padding_values=-1), rank=1, world_size=2)
        whole = fl.Loader(dataset.padded_batch(4, padding_values=-1))
        for step, batch in enumerate(islice(whole, 0, 7, 3)):
            origins = loader.origins(3 * step)
            named = {100 * int(file[-5]) + row for file, row in zip(*origins.values())}
            if isinstance(batch, tuple):
                batch = batch[0][batch[1] > 0]
            assert named == set(batch.ravel()) - {-1}
    pairs = fl.Loader(fl.zip(fl.range(9), fl.range(9).skip(5)).batch(2))
    assert pairs.origins(1)["row"].tolist() == [2, 7, 3, 8]
    with pytest.raises(IndexError, match="ends before step 2"):
        pairs.origins(2)


def test_all_states_restore_a_filtered_and_packed_run_without_replaying():
    seen = []
    rows = (
        fl.range(3000).shuffle(20).repeat().filter_batches(lambda n: seen.append(len(n)) or n > 5)
    )
    dataset = rows.map_batches(lambda n: np.tile(n[:, None], 3)).pack(4, split=True).batch(4)
    with fl.options(block_rows=200):
        loaders = world_of(dataset, 2, streams=4)
        for loader in loaders:
            list(islice(loader, 4000))
        states = [loader.state_dict() for loader in loaders]
        assert len(json.dumps(states[0])) < 2000
        seen.clear()
        quickly = plain(next(iter(world_of(dataset, 1, states, streams=4)[0])))
        assert sum(seen) <= 4 * 400
        with pytest.warns(fl.FeedlineWarning, match="2 of this rank's streams are replayed"):
            (alone,) = world_of(dataset, 1, states[0], streams=4)
        assert plain(next(iter(alone))) == quickly


def test_what_cannot_work_is_refused():
    rows = fl.range(40)
    for build, message in [
        (lambda: fl.Loader(rows), "end the dataset with batch"),
        (lambda: fl.Loader(rows.batch(4), rank=0, world_size=3), "does not divide among 3"),
        (lambda: fl.Loader(rows.distribute(0, 2).batch(4)), "leave out distribute"),
        (lambda: fl.Loader(rows.shuffle().batch(4), streams=3), "streams must divide"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
    loader = fl.Loader(rows.shuffle().batch(4))
    start = loader.state_dict()
    next(iter(loader))
    for state, message in [
        ([start, loader.state_dict()], "different \\(epoch, step\\)"),
        (start | {"step": 3}, "damaged or edited"),
        (fl.Loader(rows.shuffle().batch(4), streams=2).state_dict(), "number of streams was 2"),
        (iter(rows).state_dict(), "a loader's state_dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)


@pytest.mark.parametrize("kind", ["tfrecord", "part", "endless", "parquet"])
def test_each_of_8_ranks_reads_about_its_share(kind, tmp_path, bytes_read):
    table = {"n": np.arange(200_000), "x": np.random.default_rng(0).random(200_000)}
    if kind == "parquet":
        pq.write_table(pa.table(table), path := tmp_path / "n.parquet", row_group_size=1000)
        paths, rows = [path], fl.read_parquet(path)
    else:
        paths = fl.from_tensor_slices({"n": table["n"]}).write_tfrecord(tmp_path / "n", 3)
        rows = fl.read_tfrecord(paths)
    rows = rows.split([0.8, 0.2])[0].shuffle() if kind == "part" else rows.shuffle()
    if kind == "endless":  # Several epochs, so that reading ahead into the next is a small part.
        rows = rows.repeat().filter_batches(lambda row: row["n"] >= 0)
    epochs = 8 if kind == "endless" else 1
    for loader in world_of(rows.batch(256).take(781 * epochs), 8):
        bytes_read.clear()
        assert sum(len(batch["n"]) for batch in loader) == 32 * len(loader)
        assert sum(bytes_read) <= 1.25 * epochs * sum(map(os.path.getsize, paths)) / 8


def test_a_sorted_file_mixes_well_without_being_read_whole(save, bytes_read):
    path = save("".join(f"{label}\n" * 1000 for label in range(1000)), "sorted.txt")
    loader = fl.Loader(fl.read_text(path).shuffle().batch(256))
    distinct = []
    len(loader)  # builds the index
    for step in 0, 1500, 3000:
        bytes_read.clear()
        loader.seek(step)
        distinct += [len(set(batch)) for batch in islice(loader, 8)]
        assert sum(bytes_read) < 0.6 * os.path.getsize(path)
    assert np.mean(distinct) >= 200


def test_a_state_stays_small_for_many_files_and_sources(tmp_path):
    paths = fl.range(2000).write_tfrecord(tmp_path / "a-set-of-shards", 40, names="n")
    sources = [fl.read_tfrecord(paths).shuffle(seed=seed).repeat() for seed in range(8)]
    loader = fl.Loader(fl.sample_from_datasets(sources).batch(256))
    list(islice(loader, 20))
    with warnings.catch_warnings(action="error"):
        loader.load_state_dict(state := loader.state_dict())
    assert len(json.dumps(state)) < 32_000


def test_a_file_that_changes_between_epochs_is_an_error(save):
    path = save("".join(f"{n}\n" for n in range(5000)), "lines.txt")
    loader = fl.Loader(fl.read_text(path).shuffle().batch(100))
    assert len(list(loader)) == 50
    os.utime(path, ns=(0, 0))
    with pytest.raises(fl.DataError, match="changed"):
        list(loader)


def test_a_small_shuffle_of_very_many_rows_does_not_list_its_windows():
    batch = next(iter(fl.Loader(fl.range(10**16).shuffle(1000, seed=1).batch(8))))
    assert len(set(batch.tolist())) == 8
