import builtins
import csv
import errno
import glob
import itertools
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import SETTINGS, elements, everywhere

import feedline as fl
from feedline import cli


def numbers(start, stop):
    return fl.range(start, stop).map_batches(lambda n: {"n": n})


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def read_back(pattern):
    """The sorted rows, or None after a clear error."""
    try:
        return sorted(int(n) for batch in fl.read_tfrecord(pattern).batch(9999) for n in batch["n"])
    except (fl.DataError, FileNotFoundError):
        return None


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.slow
def test_shards_are_balanced_ordered_and_always_the_same(tmp_path, compression):
    rows = fl.from_tensor_slices(
        {"n": np.arange(1003), "v": np.random.default_rng(0).random((1003, 300), "f")}
    )
    written = set()
    for number, settings in enumerate(SETTINGS):
        with fl.options(**settings):
            dataset = rows.batch(17) if number % 2 else rows
            paths = dataset.write_tfrecord(tmp_path / "a", 4, compression, overwrite=True)
        written.add(tuple(Path(path).read_bytes() for path in paths))
    assert len(written) == 1
    assert Path(paths[3]).name.startswith("a-00003-of-00004.tfrecord")
    assert [len(elements(fl.read_records(path))) for path in paths] == [251, 251, 251, 250]
    for files in paths, tmp_path, tmp_path / "a", tmp_path / "a@4", tmp_path / "a-*":
        assert elements(fl.read_tfrecord(files, cycle_length=4)) == elements(rows)


def test_writing_takes_one_pass_of_epoch_0(tmp_path):
    passes = []
    dataset = fl.from_generator(lambda: passes.append(1) or range(30)).shuffle(9)
    paths = dataset.write_tfrecord(tmp_path / "a", 2, names="n")
    assert passes == [1]
    assert [row["n"] for row in fl.read_tfrecord(paths, cycle_length=2)] == list(dataset)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (fl.zip(fl.range(2), fl.range(2)), "names="),
        (numbers(0, 2).repeat(), "endless"),
        (numbers(0, 6).batch(3).map(lambda batch: {"n": batch["n"][:2]}), "unbatch"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, dataset, message):
    with pytest.raises(ValueError, match=message):
        dataset.write_tfrecord(tmp_path / "a")
    assert os.listdir(tmp_path) == []


def test_narrowing_fails_only_where_it_loses_much(tmp_path):
    def write(values):
        fl.from_tensor_slices({"t": np.array(values)}).write_tfrecord(
            tmp_path / "a", overwrite=True
        )

    write(np.random.default_rng(0).random(50_000))
    with pytest.raises(fl.DataError, match="'t' would merge"):
        write(1.7e9 + np.arange(10.0))
    with pytest.raises(fl.DataError, match="'t' would change"):
        write([1e300])
    with pytest.raises(fl.DataError, match="too large for int64"):
        write(np.array([2**63], np.uint64))


def test_overwriting_leaves_no_stale_shard_and_touches_nothing_else(tmp_path):
    others = ["a.txt", "a-valid-00000-of-00001.tfrecord", "a-00000-of-00001.parquet"]
    for name in others:
        (tmp_path / name).write_text("mine")
    numbers(0, 9).write_tfrecord(tmp_path / "a", 3, "gzip")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        numbers(0, 5).write_tfrecord(tmp_path / "a", 2)
    paths = numbers(0, 5).write_tfrecord(tmp_path / "a", 2, overwrite=True)
    assert visible(tmp_path) == sorted([*others, *map(os.path.basename, paths)])


def test_a_missing_shard_is_an_error(tmp_path):
    paths = numbers(0, 9).write_tfrecord(tmp_path / "a", 3)
    os.remove(paths[1])
    for files in tmp_path, tmp_path / "a", tmp_path / "a@3", tmp_path / "*.tfrecord":
        with pytest.raises(fl.DataError, match="00001-of-00003.*missing"):
            fl.read_tfrecord(files)
    assert sorted(read_back([paths[0], paths[2]])) == [0, 2, 3, 5, 6, 8]
    assert read_back(paths[0]) == [0, 3, 6]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        fl.read_tfrecord(tmp_path / "b*")


def test_a_reader_notices_an_overwrite(tmp_path):
    dataset = fl.read_tfrecord(numbers(0, 4).write_tfrecord(tmp_path / "a", 2))
    time.sleep(0.02)
    numbers(4, 8).write_tfrecord(tmp_path / "a", 2, overwrite=True)
    with pytest.raises(fl.DataError, match="changed"):
        list(dataset)


def test_a_failure_upstream_shows_no_shard(tmp_path):
    def failing(row):
        assert not glob.glob(f"{tmp_path}/a*")
        return row if row["n"] != 70 else 1 // 0

    with fl.options(block_rows=4, memory_limit=1000), pytest.raises(ZeroDivisionError):
        numbers(0, 100).map(failing).write_tfrecord(tmp_path / "a", 4)
    assert os.listdir(tmp_path) == []
    numbers(0, 100).write_tfrecord(tmp_path / "a", 4)
    assert read_back(tmp_path / "a*") == list(range(100))


@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize(("old_shards", "shards"), [(0, 3), (3, 3), (2, 3), (1, 1), (1, 2)])
@pytest.mark.slow
def test_each_filesystem_call_may_fail(tmp_path, monkeypatch, old_shards, shards, lasting):
    """With `lasting`, every later call fails too, so nothing can be undone: as good as a kill."""
    old, new = list(range(6)) if old_shards else None, list(range(10, 16))
    calls = [
        (builtins, "open"),
        *((os, name) for name in ("open", "fsync", "replace", "remove", "makedirs", "listdir")),
    ]
    for turn in itertools.count():
        (folder := tmp_path / str(turn)).mkdir()
        if old_shards:
            numbers(0, 6).write_tfrecord(folder / "a", old_shards)
        counter, failed = itertools.count(), False

        def flaky(real, counter=counter, turn=turn):
            def call(*args, **kwargs):
                if (number := next(counter)) == turn or (lasting and number > turn):
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for module, name in calls:
                patch.setattr(module, name, flaky(getattr(module, name)))
            try:
                numbers(10, 16).write_tfrecord(folder / "a", shards, overwrite=True)
            except OSError:
                failed = True
        allowed = [new] if not failed else [old, new, None] if lasting else [old, new]
        assert read_back(folder / "a*") in allowed and read_back(folder) in allowed, turn
        numbers(10, 16).write_tfrecord(folder / "a", shards, overwrite=True)
        assert read_back(folder) == new and len(visible(folder)) == shards
        if next(counter) <= turn:
            assert turn > 8
            return


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_conversion_killed_at_random_moments(tmp_path, save):
    versions = [list(range(start, start + 3000)) for start in (0, 10**6)]
    sources = [
        save("n\n" + "".join(f"{n}\n" for n in rows), f"{i}.csv") for i, rows in enumerate(versions)
    ]
    prefix = tmp_path / "out" / "a"

    def convert(which, delay):
        with warnings.catch_warnings(action="ignore"):  # Other tests leave threads behind.
            child = os.fork()
        if not child:
            sys.argv = [
                "feedline",
                "convert",
                sources[which],
                str(prefix),
                "--shards=40",
                "--overwrite",
            ]
            try:
                cli.main()
            finally:
                os._exit(0)
        if delay is not None:
            time.sleep(delay)
            os.kill(child, signal.SIGKILL)
        return os.waitpid(child, 0)[1]

    convert(0, None)
    began = time.perf_counter()
    convert(0, None)
    took, draw, kills = time.perf_counter() - began, random.Random(0), 0
    for turn in range(500):
        kills += bool(convert(turn % 2, draw.uniform(0, took)))
        assert read_back(f"{prefix}*") in (*versions, None)
        if kills == 50:
            break
    convert(1, None)
    assert kills == 50 and read_back(prefix.parent) == versions[1]
    assert len(os.listdir(prefix.parent)) == 41  # The shards and their index; no leftovers.


def test_record_writer(tmp_path):
    path = tmp_path / "one.tfrecord"
    with pytest.raises(KeyError), fl.TFRecordWriter(path) as writer:
        writer.write(b"a")
        raise KeyError
    assert os.listdir(tmp_path) == []
    with fl.TFRecordWriter(path) as writer:
        writer.write(b"a")
        assert not path.exists()
    assert elements(fl.read_records(path)) == [b"a"]
    with pytest.raises(FileExistsError):
        fl.TFRecordWriter(path)


def test_csv_round_trip(tmp_path):
    data = {
        "f": np.array([1.0, 1e-300, np.inf, 0.1 + 0.2]),
        "i": [2**63 - 1, -1, 0, 5],
        "b": [True, False] * 2,
        "t": ['a,"b"', "l1\r\nl2", " é ", "NA"],
    }
    rows = fl.from_tensor_slices(data)
    for compression in None, "gzip":
        paths = rows.batch(3).write_csv(tmp_path / "t", 2, compression, overwrite=True)
        assert everywhere(fl.read_csv(paths, cycle_length=2)) == elements(rows)
    path = fl.from_tensor_slices({"x": [[1, 2]], "y": [b"ok"]}).write_csv(tmp_path / "v.csv")
    assert path == [str(tmp_path / "v.csv")] and elements(fl.read_csv(path)) == [
        {"x_0": 1, "x_1": 2, "y": "ok"}
    ]
    with pytest.raises(fl.DataError, match="not text"):
        fl.from_tensor_slices({"y": [b"\xff"]}).write_csv(tmp_path / "w")


def test_formulas_can_be_escaped(tmp_path):
    rows = fl.from_tensor_slices({"=h": ["=1+1", " @x", "-a", "a=b"], "n": [-1, 2, 3, 4]})
    with open(rows.write_csv(tmp_path / "t", escape_formulas=True)[0], newline="") as file:
        cells = list(csv.reader(file))
    assert cells[:2] == [["'=h", "n"], ["'=1+1", "-1"]]
    assert [row[0] for row in cells[2:]] == ["' @x", "'-a", "a=b"]


def test_records_of_one_size_may_differ_in_layout(tmp_path):
    """The encoder copies the last record where it can, which must give a lone record's bytes."""
    draw = random.Random(0)
    rows = [
        {
            "a": draw.choice([1, 2, 3, 300]),
            "b": draw.choice([1, 2, 3, 300]),
            "s": draw.choice([[b"abcd"], [b"efgh"], [b"a", b"b"]]),
            "f": np.full(draw.choice([0, 1, 1, 1]), draw.random(), "f"),
        }
        for _ in range(500)
    ]
    paths = fl.from_generator(lambda: rows).write_tfrecord(tmp_path / "a", 1, "zstd")
    assert list(fl.read_records(paths)) == list(map(fl.serialize_example, rows))


@pytest.mark.parametrize("kind", ["csv", "parquet", "tfrecord"])
def test_a_write_that_runs_out_of_room_names_the_file(tmp_path, kind):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large.*out-0000.-of-00002.{kind}"):
            getattr(numbers(0, 200_000), f"write_{kind}")(tmp_path / "out", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []
