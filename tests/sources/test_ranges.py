"""Ranges of files' rows, rows by number and the row index, against plain reading."""

import gzip
import json
import os
import sys
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.data.cursor import START, from_json, to_json
from feedline.engine.run import Run
from feedline.integrations.workers import Turns
from feedline.plan.rewrite import optimize
from feedline.sources import index
from feedline.sources.partitions import END

KINDS = ["csv", "jsonl", "text", "parquet", "fixed"]
SIZES = [700, 3, 0, 1500, 260, 1]


def dataset(kind, folder, sizes=SIZES, **arguments):
    paths, first = [], 0
    for number, size in enumerate(sizes):
        values, first = range(first, first + size), first + size
        paths.append(path := folder / f"part-{number:05}-of-{len(sizes):05}.{kind}")
        if kind == "parquet":
            table = pa.table({"n": pa.array(values, pa.int64())})
            pq.write_table(table, path, row_group_size=50)
        elif kind == "fixed":
            path.write_bytes(np.array(values, "<i8").tobytes())
        else:
            line = {"csv": "{},w", "jsonl": '{{"n": {}}}', "text": "{}"}[kind]
            path.write_text("\n".join(["n,s"] * (kind == "csv") + list(map(line.format, values))))
    if kind == "fixed":
        return fl.read_fixed_length(paths, 8, **arguments)
    return getattr(fl, f"read_{kind}")(paths, **arguments)


def rows(run, blocks):
    """Each row's values, origin and key, and then the error, if there is one."""
    found = []
    try:
        for block in blocks:
            origins = map(run.origins.locate, block.origins.stacked().tolist())
            found += zip(map(str, block.rows()), origins, block.keys.tolist())
    except fl.DataError as error:
        found.append(str(error))
    return found


def start(plan):
    return replace(Run.start(plan), keyed=True, salt=5)


def read(plan, cursor=START):
    with start(plan) as run:
        return rows(run, run.open(plan, cursor))


def by_number(source):
    source.partitions()
    plan = source.by_number()
    assert plan.deferred and plan.one_to_one
    return plan


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"block_rows": 37}, {"memory_limit": 1 << 17}])
def test_scattered_ranges_are_the_plain_rows(kind, options, tmp_path):
    source = dataset(kind, tmp_path, cycle_length=1)._plan
    plain, partitions = read(source), source.partitions(END)
    order = np.random.default_rng(0).permutation(len(partitions))
    expected = [row for n in order for row in plain[slice(*partitions.bounds[n : n + 2])]]
    with fl.options(**options), start(source) as run:
        for first, last in (0, len(plain)), (5, 6), (333, 1777), (9, 9):
            blocks = source.read_positions(run, partitions.reordered(order), first, last)
            assert rows(run, blocks) == expected[first:last]


def test_python_calls_do_not_grow_with_the_ranges(save):
    source = fl.read_csv([save("n\n" + "7\n" * 100_000, name) for name in "ab"])._plan
    few, many = (source.partitions(most) for most in (8, END))
    calls, counts = [], []
    threading.setprofile(count := lambda *_: calls.append(None))
    sys.setprofile(count)
    try:
        with Run.start(source) as run:
            for partitions in few, few, many:
                calls.clear()
                scattered = partitions.reordered(np.arange(len(partitions))[::-1])
                assert sum(map(len, source.read_positions(run, scattered, 0, 200_000))) == 200_000
                counts.append(len(calls))
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert counts[2] - counts[1] < len(many) - len(few)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cycle", "block"), [(1, 1), (3, 1), (4, 7)])
@pytest.mark.parametrize("options", [{}, {"block_rows": 97}, {"memory_limit": 1 << 17}])
def test_rows_by_number_are_the_plain_rows(kind, cycle, block, options, tmp_path):
    arguments = {"cycle_length": cycle, "block_length": block, "shuffle_files": True}
    source = dataset(kind, tmp_path, **arguments)._plan
    plain, plan = read(source), by_number(source)
    with fl.options(**options):
        assert read(plan) == plain
        assert read(plan, START.advanced(1234)) == plain[1234:]
        for size in 1, 90:
            own = [row for n, row in enumerate(plain) if n // size % 3 == 1]
            assert read(Turns(source, size, 1, 3)) == own
            assert read(optimize(Turns(plan, size, 1, 3))) == own


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cycle", [1, 3])
def test_cursors_serve_both_readers(kind, cycle, tmp_path):
    source = dataset(kind, tmp_path, cycle_length=cycle, block_length=2)._plan
    plain, plan = read(source), by_number(source)
    for saving, resuming in (source, plan), (plan, source):
        with fl.options(block_rows=211), start(source) as run:
            blocks = list(run.open(saving))
        position = 0
        for block in blocks:
            saved = json.dumps(to_json(block.cursor.advanced(len(block) // 2)))
            assert (
                read(resuming, from_json(json.loads(saved))) == plain[position + len(block) // 2 :]
            )
            position += len(block)


def test_rows_by_number_may_come_in_any_order_and_again(tmp_path):
    source = dataset("csv", tmp_path, cycle_length=2)
    plan = by_number(source._plan)
    plain, moved = (d.repeat(2).shuffle(999, seed=1)._plan for d in (source, type(source)(plan)))
    assert optimize(moved).kind == "read_rows"
    with fl.options(memory_limit=1 << 19):
        assert read(optimize(moved)) == read(plain)


@pytest.mark.parametrize("cycle", [1, 3])
def test_a_bad_value_gives_the_same_error_after_the_same_rows(cycle, tmp_path):
    dataset("csv", tmp_path)
    paths = sorted(tmp_path.glob("*.csv"))
    paths[0].write_text(paths[0].read_text().replace("\n650,", "\nbad,"))
    paths[3].write_text(paths[3].read_text().replace("\n1300,", "\nworse,"))
    source = fl.read_csv(paths, dtype={"n": "int64"}, cycle_length=cycle)._plan
    plain = read(source)
    assert "line" in plain[-1] or ".csv:" in plain[-1]
    assert read(by_number(source)) == plain


@pytest.mark.parametrize("kind", ["csv", "parquet", "fixed"])
@pytest.mark.parametrize(("cycle", "size", "most"), [(1, 4096, 0.2), (2, 8192, 0.2), (2, 3, 1.05)])
def test_a_share_reads_only_its_stretches(kind, cycle, size, most, tmp_path, bytes_read):
    source = dataset(kind, tmp_path, [32_768] * 2, cycle_length=cycle)._plan
    source.partitions()
    read(source)
    bytes_read.clear()
    plain, whole = read(source), sum(bytes_read)
    bytes_read.clear()
    assert read(Turns(source, size, 2, 8)) == [r for n, r in enumerate(plain) if n // size % 8 == 2]
    assert 0 < sum(bytes_read) <= most * whole


def test_some_sources_are_not_read_by_number(tmp_path):
    unindexed = dataset("csv", tmp_path)._plan
    assert unindexed.by_number() is unindexed
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1\n2\n"))
    pq.write_table(pa.table({"n": range(50_000)}), tmp_path / "one-group.parquet")
    for data in (
        dataset("csv", tmp_path, on_error="skip"),
        fl.read_text(tmp_path / "a.gz"),
        fl.read_parquet(tmp_path / "one-group.parquet"),
    ):
        data._plan.partitions()
        assert data._plan.by_number() is data._plan


@pytest.mark.parametrize("sharded", [True, False])
def test_ranks_divide_building_the_index(sharded, tmp_path, monkeypatch):
    dataset("text", tmp_path, sizes := list(range(10, 74)))
    for number, path in enumerate(sorted(tmp_path.iterdir()) if not sharded else ()):
        path.rename(tmp_path / f"{number:02}.text")
    world, built, counts = 4, [[] for _ in range(4)], {}
    turns, ended = [threading.Semaphore(rank == 0) for rank in range(world)], set()

    def pass_on(rank):
        later = [r % world for r in range(rank + 1, rank + world + 1) if r % world not in ended]
        if later:
            turns[later[0]].release()

    def count(rank):
        """The ranks take turns, a file each, as if they were equally fast."""

        def mapper(build, files):
            for file in files:
                built[rank].append(file.path)
                pass_on(rank)
                turns[rank].acquire()
                yield build(file)

        source = fl.read_text(tmp_path / "*.text")._plan
        source.share_counting(rank, world)
        turns[rank].acquire()
        try:
            partitions = source.partitions(END, mapper)
            counts[rank] = np.bincount(partitions.files, partitions.sizes).tolist()
        finally:
            ended.add(rank)
            pass_on(rank)

    threads = [threading.Thread(target=count, args=(rank,)) for rank in range(world)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == dict.fromkeys(range(world), sizes)
    assert max(map(len, built)) <= 1.5 * len(sizes) / world
    monkeypatch.setattr(index, "_build", None)
    assert fl.read_text(tmp_path / "*.text")._plan.partitions().rows == sum(sizes)


def test_one_rank_alone_builds_the_whole_index(tmp_path):
    source = dataset("text", tmp_path)._plan
    source.share_counting(5, 8)
    assert source.partitions().rows == sum(SIZES)
    (stored,) = [name for name in os.listdir(tmp_path) if name.endswith(".index.json")]
    assert len(json.loads((tmp_path / stored).read_text())["files"]) == len(SIZES)
