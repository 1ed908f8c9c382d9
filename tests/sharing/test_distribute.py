import json
import os
import random
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import elements, everywhere, plain

import feedline as fl
from feedline.sources import index


def write(kind, folder, sizes):
    """Files of consecutive numbers, and a function that makes a dataset of them."""
    bounds = np.cumsum([0, *sizes])
    for number, size in enumerate(sizes):
        path, rows = folder / f"{number}.{kind}", range(bounds[number], bounds[number] + size)
        if kind == "csv":
            path.write_text("n,t\r\n" + "".join(f'{n},"a\nb"\r\n\r\n' for n in rows))
        elif kind == "jsonl":
            path.write_text("".join(f'{{"n": {n}}}\n' for n in rows))
        elif kind == "parquet":
            pq.write_table(pa.table({"n": np.array(rows, np.int64)}), path, row_group_size=7)
        else:
            fl.range(rows.start, rows.stop).write_tfrecord(
                path, 1, "gzip" if "gz" in kind else None, names="n"
            )
    reader = getattr(fl, f"read_{kind.removesuffix('.gz')}")
    return lambda: reader(folder / f"*.{kind}").map_batches(lambda row: row["n"])


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "tfrecord", "tfrecord.gz"])
@pytest.mark.parametrize("sizes", [(9, 2, 0), (101,)])
@pytest.mark.parametrize("world", [2, 4])
@pytest.mark.slow
def test_ranks_get_disjoint_rows_and_equal_batches(tmp_path, kind, sizes, world):
    source, total = write(kind, tmp_path, sizes), sum(sizes)
    for rows in source(), source().shuffle(3):
        kept = [
            everywhere(rows.distribute(rank, world, "keep").with_origin()) for rank in range(world)
        ]
        assert sorted(n for share in kept for _, n in share) == list(range(total))
        assert all(
            origin["row"] == n - 9 * (os.path.basename(origin["file"])[0] == "1")
            for s in kept
            for origin, n in s
        )
        left_out = []
        for epoch in 0, 1:
            shares = [rows.distribute(rank, world).batch(2) for rank in range(world)]
            batches = [elements(share, epoch) for share in shares]
            assert {*map(len, batches), *map(len, shares)} == {-(-(total // world) // 2)}
            seen = Counter(n for share in batches for batch in share for n in batch)
            assert set(seen.values()) == {1} and total - len(seen) == total % world
            left_out.append(set(range(total)) - set(seen))
        assert left_out[0] != left_out[1] or rows._plan.reshuffles


def test_what_could_hang_a_rank_is_refused(save):
    rows = fl.range(11)
    for build in (
        lambda: rows.filter(bool).distribute(0, 2),
        lambda: rows.distribute(0, 2).filter(bool),
        lambda: rows.distribute(0, 2).flat_map(fl.range),
        lambda: rows.split([0.5, 0.5])[0].distribute(0, 2),
    ):
        with pytest.raises(ValueError, match="different numbers of batches"):
            build()
    for dataset in rows.batch(2), rows.take(3), fl.from_generator(list):
        with pytest.raises(ValueError, match="distribute cannot follow"):
            dataset.distribute(0, 2)
    with pytest.raises(ValueError, match="on_error"):
        fl.read_text(save("a\n"), on_error="skip").distribute(0, 2)
    assert [n for r in range(3) for n in rows.filter(bool).distribute(r, 3, "keep")] == list(
        range(1, 11)
    )
    assert len(elements(rows.repeat().filter(bool).distribute(0, 2).take(20))) == 20


def test_the_launcher_gives_the_rank(monkeypatch):
    assert elements(fl.range(4).distribute()) == [0, 1, 2, 3]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert elements(fl.range(4).distribute()) == [2, 3]


CHAINS = {
    "plain": lambda ds, share: share(ds).batch(5),
    "shuffled before": lambda ds, share: share(ds.shuffle(6)).batch(5).prefetch(),
    "shuffled after": lambda ds, share: share(ds).map(abs).shuffle(6).batch(5),
    "global": lambda ds, share: share(ds.shuffle()).batch(5),
}


def run_world(build, world, states, steps):
    """Takes some steps on every rank, and gives their batches and states."""
    batches, saved = [], []
    for rank in range(world):
        with fl.options(block_rows=3 + 7 * rank), build(rank, world).iterator(epoch=2) as iterator:
            if states:
                iterator.load_state_dict(states)
            batches.append(plain(list(islice(iterator, steps))))
            saved.append(json.loads(json.dumps(iterator.state_dict())))
    random.Random(0).shuffle(saved)
    return batches, saved


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("remainder", ["drop", "keep"])
@pytest.mark.parametrize("worlds", [(4, 2), (4, 3), (4, 8), (4, 4), (4, 3, 8, 1)])
@pytest.mark.slow
def test_elastic_resume(tmp_path, chain, remainder, worlds):
    source = write("csv", tmp_path, (150, 7, 0, 246))

    def build(rank, world):
        return CHAINS[chain](source(), lambda ds: ds.distribute(rank, world, remainder))

    seen, states = [], None
    for turn, world in enumerate(worlds, 1):
        batches, states = run_world(build, world, states, None if turn == len(worlds) else 6 - turn)
        assert remainder == "keep" or len(set(map(len, batches))) == 1
        seen += [n for share in batches for batch in share for n in batch]
    assert len(seen) == len(set(seen))
    assert 403 - len(seen) < (worlds[-1] if remainder == "drop" else 1)


@pytest.mark.parametrize("steps", range(13))
def test_elastic_resume_within_repeat(steps):
    def build(rank, world):
        return fl.range(36).shuffle(4).repeat(2).distribute(rank, world).batch(3)

    before, states = run_world(build, 2, None, steps)
    after, _ = run_world(build, 3, states, None)
    assert Counter(n for share in before + after for b in share for n in b) == dict.fromkeys(
        range(36), 2
    )


def test_wrong_sets_of_states_are_refused():
    def build(rank, world):
        return fl.range(40).distribute(rank, world).batch(2)

    _, states = run_world(build, 4, None, 1)
    with pytest.raises(ValueError, match="one state from each rank"):
        build(0, 2).iterator().load_state_dict(states[:3])
    with pytest.raises(ValueError, match="list of every rank's state"):
        build(0, 2).iterator().load_state_dict(states[0])


@pytest.mark.parametrize("shards", [1, 3, 20])
def test_a_rank_reads_about_its_share(tmp_path, bytes_read, shards):
    paths = fl.range(400_000).write_tfrecord(tmp_path / "n", shards, names="n")
    share = sum(map(os.path.getsize, paths)) / 8
    for rank in range(8):
        bytes_read.clear()
        rows = fl.read_tfrecord(paths, {"n": fl.FixedLen([], "int64")})
        assert (
            sum(len(b["n"]) for b in rows.shuffle(10_000).distribute(rank, 8).batch(512)) == 50_000
        )
        assert 0 < sum(bytes_read) <= 1.1 * share


def test_an_index_is_built_once_and_again_when_stale(tmp_path, monkeypatch):
    built, real = [], index._build
    monkeypatch.setattr(index, "_build", lambda *given: built.append(given[-1].key) or real(*given))
    rows = fl.range(50).map_batches(lambda n: {"n": n})
    for files, reader in (
        (rows.write_tfrecord(tmp_path / "a", 2), fl.read_tfrecord),
        (rows.write_csv(tmp_path / "a", 2), fl.read_csv),
    ):
        assert elements(reader(files).distribute(1, 2)) == [{"n": n} for n in range(1, 50, 2)]
    assert built == []
    for sizes in (30,), (30,), (44,):
        if sizes == (44,) or not built:
            source = write("jsonl", tmp_path, sizes)
        assert len(source().distribute(0, 1)) == sizes[0]
    assert built == ["0.jsonl"] * 2
    (tmp_path / ".0.jsonl.index.json").write_text("{")
    assert len(source().distribute(0, 1)) == 44


def test_shuffled_files_reshuffle_when_each_epoch_distributes_anew(save):
    lines = fl.read_text([save(f"{n}\n", f"{n}.txt") for n in range(20)], shuffle_files=True)
    assert len({tuple(lines.distribute(0, 2)) for _ in range(3)}) == 3


@pytest.mark.parametrize("steps", range(1, 9))
def test_all_states_restore_a_filtered_repeat_in_the_same_world(steps):
    def build(rank):
        kept = fl.range(40).filter(lambda n: n % 3 or n > 25)
        return kept.repeat().distribute(rank, 2).batch(7).iterator()

    iterators = [build(rank) for rank in range(2)]
    for iterator in iterators:
        list(islice(iterator, steps))
    states = [iterator.state_dict() for iterator in iterators]
    for rank, iterator in enumerate(iterators):
        (restored := build(rank)).load_state_dict(states)
        assert plain(list(islice(restored, 5))) == plain(list(islice(iterator, 5)))


def test_a_read_only_folder_gets_no_index_even_from_root(save, tmp_path):
    path = save("a\nb\nc\n", "data/lines.txt")
    (folder := tmp_path / "data").chmod(0o555)
    assert fl.read_text(path).count() == 3
    assert len(fl.read_text(path)) == 3  # from the user's cache folder
    assert [entry.name for entry in folder.iterdir()] == ["lines.txt"]
