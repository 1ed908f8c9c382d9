"""Each rank reads and computes about its share, and counts are made once and never trusted."""

import json
import os
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline.sharing import counts

ROWS = 2**18


class Work:
    """Counts the rows that functions see. Caches and counts do not go by what it has counted."""

    rows = 0

    def __reduce__(self):
        return Work, ()

    def __call__(self, batch):
        self.rows += len(batch["n"])
        return batch


def tokens(batch):
    lengths = 1 + batch["n"] * 7 % 11
    return {"n": fl.Ragged(batch["n"].repeat(lengths) + 1, np.r_[0, lengths.cumsum()])}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("shared") / "n"
    return fl.range(ROWS).write_tfrecord(prefix, 16, names="n")


FINITE = {
    "filtered": lambda rows, _: rows.filter_batches(lambda batch: batch["n"] % 3 > 0).shuffle(),
    "split by a field": lambda rows, _: rows.split([0.8, 0.2], by="n")[0].shuffle(),
    "cached": lambda rows, folder: rows.cache(folder / "cache").shuffle(),
    "packed": lambda rows, _: rows.shuffle().map_batches(tokens).pack(32),
    "packed and cut": lambda rows, _: rows.shuffle().map_batches(tokens).pack(32, split=True),
}


@pytest.mark.parametrize("world", [8, pytest.param(64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FINITE)
def test_once_counted_a_rank_does_about_its_share(name, world, shards, tmp_path, bytes_read):
    work = Work()

    def loader(rank):
        rows = FINITE[name](fl.read_tfrecord(shards).map_batches(work), tmp_path)
        streams = None if world == 8 else 64
        return fl.Loader(rows.batch(256), rank=rank, world_size=world, streams=streams)

    len(loader(0))
    stored = sum(map(os.path.getsize, tmp_path.glob("*cache") if name == "cached" else shards))
    for rank in range(0, world, world // 8):
        own = loader(rank)
        own.set_epoch(rank % 3)
        length = len(own)
        work.rows = 0
        bytes_read.clear()
        assert sum(1 for _ in own) == length
        assert work.rows <= 1.5 * ROWS / world
        assert sum(bytes_read) <= 1.5 * stored / world


def test_a_skipping_reader_is_shared_too(save, bytes_read):
    text = "n,v\n" + "".join(f"{n},1\n" if n % 10 else "?\n" for n in range(100_000))
    batches = fl.read_csv(save(text), on_error="skip").shuffle().batch(80)
    seen = Counter()
    with pytest.warns(fl.FeedlineWarning, match="skipped"):
        for rank in range(8):
            loader = fl.Loader(batches, rank=rank, world_size=8)
            assert len(loader) == 90_000 // 80
            bytes_read.clear()
            seen.update(n for batch in loader for n in batch["n"].tolist())
            assert sum(bytes_read) <= 1.5 * len(text) / 8
    assert seen == Counter(n for n in range(100_000) if n % 10)


@pytest.mark.slow
def test_an_endless_packed_run_shares_among_512_ranks_with_no_argument(tmp_path, bytes_read):
    documents = {"n": np.arange(4096), "text": np.full(4096, "x" * 48)}
    (first,) = fl.from_tensor_slices(documents).write_tfrecord(tmp_path / "n", 1)
    for number in range(512):
        os.link(first, tmp_path / f"{number:03}.tfrecord")
    work, rows = Work(), fl.read_tfrecord(tmp_path / "*[0-9].tfrecord")
    packs = rows.shuffle().repeat().map_batches(work).map_batches(tokens).pack(96, split=True)
    size, share, passes = os.path.getsize(first), rows.count() / 512, 4
    for rank in 0, 200, 511:
        loader = fl.Loader(packs.batch(512), rank=rank, world_size=512)
        work.rows = 0
        bytes_read.clear()
        steps = sum(1 for _ in islice(loader, int(passes * share * 6 / 96)))
        assert steps and work.rows <= 1.5 * passes * share
        assert sum(bytes_read) <= 1.5 * passes * size * share / 4096
    assert not list(tmp_path.glob(".*.counts"))


def test_unshuffled_ranks_read_their_own_rows(shards, bytes_read):
    batches = fl.read_tfrecord(shards, cycle_length=1).batch(8192)
    expected = [batch["n"][3072:4096].tolist() for batch in batches]
    bytes_read.clear()
    assert [b["n"].tolist() for b in fl.Loader(batches, rank=3, world_size=8)] == expected
    assert sum(bytes_read) <= 1.5 * sum(map(os.path.getsize, shards)) / 8


def filtered(path, keep, **given):
    rows = fl.read_text(path).map_batches(lambda lines: {"n": lines.astype(np.int64)})
    return fl.Loader(rows.filter_batches(keep).shuffle().batch(8), remainder="keep", **given)


def test_ranks_divide_the_counting_and_store_it(save, monkeypatch):
    path, counted = save("".join(f"{n}\n" for n in range(20_000)), "n.txt"), Counter()
    count, barrier = counts.StoredCounts._count, threading.Barrier(4)

    def in_step(self, partitions, first, last, bar):
        """The ranks are equally fast."""
        counted[self.sharers.rank] += last - first
        barrier.wait(20)
        return count(self, partitions, first, last, bar)

    def saved_in_step(self, part, tally, save=counts.StoredCounts._save):
        save(self, part, tally)
        if part:
            barrier.wait(20)

    monkeypatch.setattr(counts.StoredCounts, "_count", in_step)
    monkeypatch.setattr(counts.StoredCounts, "_save", saved_in_step)

    def odd(batch):
        return batch["n"] % 2 > 0

    lengths, ranks = [], [filtered(path, odd, rank=rank, world_size=4) for rank in range(4)]
    threads = [threading.Thread(target=lambda r=r: lengths.append(len(r))) for r in ranks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert lengths == [1250] * 4 and counted.total() == 20_000 and max(counted.values()) < 6000
    assert len(filtered(path, odd)) == 1250 and counted.total() == 20_000
    assert len([n for n in os.listdir(os.path.dirname(path)) if n.endswith(".counts")]) == 1


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2), (4999, 2500)])
def test_stale_counts_are_noticed_and_made_again(before, after, save):
    path, rule = save("".join(f"{n}\n" for n in range(5000)), "n.txt"), save(str(before), "rule")

    def keep(batch):
        with open(rule) as file:
            return batch["n"] % int(file.read()) == 0

    assert len(filtered(path, keep)) == -(-len(range(0, 5000, before)) // 8)
    save(str(after), "rule")
    with pytest.raises(fl.DataError, match="counts are deleted"):
        list(loader := filtered(path, keep))
    for again in loader, filtered(path, keep):
        again.set_epoch(7)
        assert sorted(n for batch in again for n in batch["n"]) == list(range(0, 5000, after))


def test_stale_lengths_are_noticed(shards, save):
    rule = save("1", "rule")

    def longer(batch):
        with open(rule) as file:
            return {"n": np.tile(batch["n"][:, None], int(file.read()))}

    batches = fl.read_tfrecord(shards[:4]).shuffle().map_batches(longer).pack(8).batch(8)
    len(fl.Loader(batches))
    save("2", "rule")
    with pytest.raises(fl.DataError, match="counts are deleted"):
        list(fl.Loader(batches))


def test_changed_files_are_counted_again(save):
    for rows in 3000, 4000:
        path = save("".join(f"{n}\n" for n in range(rows)), "n.txt")
        assert len(filtered(path, lambda batch: batch["n"] % 2 > 0)) == -(-rows // 16)


def test_a_filter_that_draws_by_itself_needs_one_stream(save):
    path = save("".join(f"{n}\n" for n in range(5000)), "n.txt")

    def coin(batch):
        return np.random.default_rng().random(len(batch["n"])) < 0.5

    with pytest.raises(fl.DataError, match="seed=, or pass streams=1"):
        list(filtered(path, coin))
    assert 250 < sum(1 for _ in filtered(path, coin, streams=1)) < 375


@pytest.mark.parametrize("inside", [False, True])
def test_seeded_filters_are_counted_for_each_epoch_and_pass(inside):
    def thinned(rows):
        return rows.filter_batches(lambda n, seed: seed % 3 > 0, seed=5)

    rows = fl.range(200).shuffle()
    rows = rows.flat_map(lambda n: thinned(fl.range(4 * n, 4 * n + 4))) if inside else thinned(rows)
    loader = fl.Loader(rows.repeat(2).batch(4), remainder="keep")
    assert "4 streams" in repr(loader)
    for epoch in range(2):
        expected = sorted(rows.repeat(2).iterator(epoch))
        assert len(loader) == -(-len(expected) // 4)
        assert sorted(np.concatenate(list(loader))) == expected


def test_streams_that_cannot_be_had_are_not_ignored_in_silence():
    with pytest.warns(fl.FeedlineWarning, match="streams=4 has no effect.*take must see all rows"):
        fl.Loader(fl.range(99).shuffle().take(50).batch(8), streams=4)


def test_a_warning_says_when_ranks_repeat_much_work(shards, monkeypatch):
    monkeypatch.setattr("feedline.sharing.global_plan._MUCH_DATA", 1000)
    rows = fl.read_tfrecord(shards).shuffle()
    for batches, streams, message in [
        (rows.batch(64), 2, "16 ranks share 2 streams"),
        (rows.take(999).batch(64), None, "each of the 16 ranks reads all rows, because take"),
    ]:
        with pytest.warns(fl.FeedlineWarning, match=message):
            next(iter(fl.Loader(batches, rank=0, world_size=16, streams=streams)))


def test_a_state_says_what_each_source_has_given():
    kept = fl.range(1000).shuffle().repeat().filter_batches(lambda n: n >= 0)
    mixed = fl.sample_from_datasets([kept, fl.range(1000, 9000).shuffle().repeat()], [1, 1])
    loader = fl.Loader(mixed.batch(8), streams=1)
    taken = np.concatenate(list(islice(loader, 300)))
    sources = json.loads(loader.state_dict()["streams"]["0"])["sources"]
    assert sources == {"0": [1, (taken < 1000).sum() - 1000], "1": [0, (taken >= 1000).sum()]}


def test_under_drop_no_rank_gets_an_empty_batch():
    clips = fl.range(500).shuffle().map(lambda n: {"audio": np.ones(1 + n % 37)})
    for batches in (
        clips.bucket_by_sequence_length("audio", [5, 10, 20], [16] * 4),
        clips.batch_by_tokens(700),
    ):
        assert all(len(batch["audio"]) for batch in fl.Loader(batches, rank=7, world_size=8))
    with pytest.raises(ValueError, match="rows for 8 ranks, so some would train on nothing"):
        list(fl.Loader(clips.batch_by_tokens(100), rank=0, world_size=8))


BY_LENGTH = {
    "buckets": lambda rows: rows.bucket_by_sequence_length("n", [3, 6], [32, 16, 8]),
    "token budget": lambda rows: rows.batch_by_tokens(200),
}


@pytest.mark.parametrize("remainder", ["drop", "keep"])
@pytest.mark.parametrize("name", BY_LENGTH)
def test_ranks_compute_only_their_own_rows_of_batches_by_length(name, remainder, shards):
    def noisy(batch, seed):
        return tokens({"n": batch["n"] + ROWS * (seed % 5).astype(np.int64)})

    def ids(loader, steps=None):
        return [[row[row > 0].tolist() for row in batch["n"]] for batch in islice(loader, steps)]

    work, rows = Work(), fl.read_tfrecord(shards[0]).split([0.9, 0.1])[0].shuffle()
    batches = BY_LENGTH[name](rows.map_batches(work).map_batches(noisy, seed=1))
    alone = fl.Loader(batches, remainder=remainder)
    head, state, expected = (
        ids(alone, 9),
        alone.state_dict(),
        ids(fl.Loader(batches, remainder=remainder)),
    )
    assert head == expected[:9]
    slices = []
    for rank in range(8):
        loader = fl.Loader(batches, rank=rank, world_size=8, remainder=remainder)
        assert len(loader) == len(expected)
        loader.load_state_dict(state)
        work.rows = 0
        slices.append(ids(loader, 50))
        alone.load_state_dict(loader.state_dict())
        assert ids(alone, 2) == expected[59:61]
        loader.load_state_dict(loader.state_dict())
        work.rows = 0
        slices[-1] += ids(loader)
        assert work.rows <= 1.5 * ROWS / len(shards) / 8
    assert [sum(parts, []) for parts in zip(*slices, strict=True)] == expected[9:]  # noqa: RUF017
