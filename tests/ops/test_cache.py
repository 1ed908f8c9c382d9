import ast
import dataclasses
import functools
import os
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import elements, everywhere

import feedline as fl
from feedline.ops import collate
from feedline.plan.digest import plan_digest


@pytest.fixture(params=["memory", "disk"])
def place(request, tmp_path):
    return "" if request.param == "memory" else tmp_path / "kept"


def test_only_a_complete_pass_is_served(place, tmp_path):
    calls = []
    dataset = (
        fl.range(50).map(lambda x: calls.append(x) or {"n": x, "s": [b"\0"] * (x % 3)}).cache(place)
    )
    assert len(elements(dataset.take(3))) == 3 and os.listdir(tmp_path) == []
    first = elements(dataset.with_origin())
    calls.clear()
    assert everywhere(dataset.with_origin()) == first and len(first) == 50 and not calls


def test_a_failed_pass_is_not_kept(place):
    divisors = [0]
    dataset = fl.range(9).map(lambda x: x if x < 8 else int(x) // divisors[0] + x * 0).cache(place)
    with pytest.raises(ZeroDivisionError):
        list(dataset)
    divisors[0] = 1
    assert elements(dataset) == list(range(9))


def test_a_cache_freezes_epoch_0(place):
    shuffled = fl.range(20).shuffle(20)
    assert elements(shuffled.cache(place), epoch=3) == elements(shuffled)


def test_a_stale_file_is_never_served(tmp_path, save):
    def build(factor=2, code=0):
        scale = [lambda row: row["n"] * factor, lambda row: row["n"] + factor][code]
        return elements(fl.read_csv(tmp_path / "data.csv").map(scale).cache(tmp_path / "c"))

    save("n\n1\n5\n")
    assert build() == [2, 10]
    written = os.stat(tmp_path / "c.feedline-cache").st_ino
    assert build() == [2, 10] and os.stat(tmp_path / "c.feedline-cache").st_ino == written
    assert build(3) == [3, 15] and build(3, code=1) == [4, 8]
    time.sleep(0.02)
    save("n\n2\n5\n")
    assert build(3, code=1) == [5, 8]


def test_files_that_a_function_opens_count_too(tmp_path, save):
    dataset = (
        fl.from_tensor_slices([save("a\n", "t.txt")]).flat_map(fl.read_text).cache(tmp_path / "c")
    )
    assert elements(dataset) == ["a"]
    save("bb\n", "t.txt")
    assert elements(dataset) == ["bb"]


def test_a_damaged_file(tmp_path):
    dataset, path = fl.range(999).cache(tmp_path / "c"), tmp_path / "c.feedline-cache"
    expected, data = elements(dataset), path.read_bytes()
    path.write_bytes(data[:-30])
    assert elements(dataset) == expected
    path.write_bytes(data[:999] + b"?" + data[1000:])
    with pytest.raises(fl.DataError, match="cache is damaged"):
        list(dataset)


def test_settings_that_run_together_are_told_apart(tmp_path):
    assert len(elements(fl.range(1, 123).cache(tmp_path / "c"))) == 122
    assert len(elements(fl.range(11, 23).cache(tmp_path / "c"))) == 12


MODULE = """
SCALE = {}
def scaled(x): return x * {}
class Step:
    FACTOR = {}
    @classmethod
    def __call__(cls, x): return cls.apply(x) * {}
    @staticmethod
    def apply(x): return x * Step.FACTOR * {}
"""


@pytest.mark.parametrize("edited", range(5))
def test_an_edit_to_the_users_own_module_is_noticed(tmp_path, monkeypatch, edited):
    def cached(*factors):
        prep = types.ModuleType("prep")
        monkeypatch.setitem(sys.modules, "prep", prep)
        exec(MODULE.format(*factors), vars(prep))
        dataset = fl.range(1, 2).map(lambda x: prep.scaled(x) * prep.SCALE).map(prep.Step())
        return elements(dataset.cache(tmp_path / "c")), (tmp_path / "c.feedline-cache").stat()

    _, first = cached(1, 1, 1, 1, 1)
    assert cached(1, 1, 1, 1, 1)[1].st_mtime_ns == first.st_mtime_ns
    assert cached(*(2 if place == edited else 1 for place in range(5)))[0] == [2]


class Compose:
    __slots__ = ("steps",)

    def __init__(self, *steps):
        self.steps = {"all": steps}

    def __call__(self, x):
        return self.steps["all"][0](x)


def made_by_a_library(fn):
    space = {"__name__": "library"}
    place = os.path.join(os.path.dirname(np.__file__), "library.py")
    exec(compile("def wrap(fn): return lambda x: fn(x)", place, "exec"), space)
    return space["wrap"](fn)


@pytest.mark.parametrize("wrap", [Compose, np.vectorize, functools.cache, made_by_a_library])
def test_a_function_inside_an_object_counts_by_its_code(tmp_path, wrap):
    def cached(fn):
        rows = elements(fl.range(3).map(wrap(fn)).cache(tmp_path / "c"))
        return rows, (tmp_path / "c.feedline-cache").stat().st_mtime_ns

    first = cached(lambda x: x * 2)
    assert cached(lambda x: x * 2) == first and cached(lambda x: x * 3)[0] == [0, 3, 6]


def test_values_count_as_they_are_when_the_pass_begins(tmp_path):
    config = {"k": 2}

    def build():
        return fl.range(3).map(lambda x: x * config["k"]).cache(tmp_path / "c")

    early = build()
    config["k"] = 3
    assert elements(early) == [0, 3, 6]
    config["k"] = 2
    assert elements(build()) == [0, 2, 4]


def test_a_new_file_in_a_folder_that_flat_map_reads_counts(tmp_path, save):
    save("a\n", "d/1.txt")
    folders = fl.from_tensor_slices([str(tmp_path / "d")])
    dataset = folders.flat_map(fl.read_text).cache().cache(tmp_path / "c")
    assert elements(dataset) == ["a"]
    save("b\n", "d/2.txt")
    assert elements(folders.flat_map(fl.read_text).cache(tmp_path / "c")) == ["a", "b"]


def test_the_digest_holds_none_of_feedlines_code_or_class_names(monkeypatch, save):
    plan = fl.read_csv(save("a\nB\n")).as_tuple().map(fl.strings.lower).shuffle(3).batch(2)._plan
    before = plan_digest(plan)
    kind = type(plan)
    plan = type("Renamed", (kind,), {"__module__": kind.__module__})(
        **{f.name: getattr(plan, f.name) for f in dataclasses.fields(plan)}
    )
    for function in collate.dense, fl.strings.lower:
        monkeypatch.setattr(function, "__code__", function.__code__.replace(co_consts=("new",)))
    assert plan_digest(plan) == before
    # A release that changes this value has every user's caches built again.
    assert (
        plan_digest(fl.range(9).shuffle(3).batch(2).take(3)._plan)
        == "e3ee93f0a412f3f1941ff2555be53434"
    )


def test_a_reader_outlasts_a_second_builder(tmp_path):
    with fl.options(block_rows=100):
        slow, fast = (fl.range(1000).cache(tmp_path / "c") for _ in range(2))
        next(building := iter(slow))
        list(fast)
        next(reading := iter(fast))
        assert list(building) == list(reading) == list(range(1, 1000))


def test_the_draft_of_a_killed_builder_is_removed(tmp_path):
    program = """
import os, feedline as fl
with fl.options(block_rows=10):
    next(iterator := iter(fl.range(99).cache("c")))
os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path)
    assert len(os.listdir(tmp_path)) == 1
    assert len(elements(fl.range(99).cache(tmp_path / "c"))) == 99
    assert os.listdir(tmp_path) == ["c.feedline-cache"]


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("{}.npy", "*.npy", fl.read_npy),
        ("{}.bin", "*.bin", lambda path: fl.read_tokens(path, dtype="uint8", length=1)),
        ("{}.bin", "", fl.read_files),
        ("cat/{}.png", "", fl.read_image_folder),
    ],
)
def test_arrays_tokens_and_whole_files_that_flat_map_reads_count(tmp_path, name, given, read):
    def write(number, size):
        path = tmp_path / "data" / name.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.ones(size)) if path.suffix == ".npy" else path.write_bytes(b"a" * size)

    dataset = fl.from_tensor_slices([str(tmp_path / "data" / given)]).flat_map(read)
    for number, size in (1, 1), (1, 2), (2, 1):
        write(number, size)
        assert elements(dataset.cache(tmp_path / "c")) == elements(dataset)


def test_a_file_gives_back_each_type_and_runs_no_parser_of_python(tmp_path, monkeypatch):
    """`np.load` reads its headers with `ast`, which is unsafe on threads in Python 3.11."""
    columns = {
        "flag": np.arange(6) % 2 == 0,
        "matrix": np.arange(36, dtype=np.float16).reshape(6, 2, 3),
        "time": np.arange(6).astype("datetime64[ms]"),
        "empty": np.zeros((6, 0), np.int8),
        "wave": np.arange(6) * 1j,
    }
    dataset = fl.from_tensor_slices(columns).cache(tmp_path / "c").batch(6)
    with fl.options(block_rows=4):
        list(dataset)
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        (batch,) = dataset
    for name, column in columns.items():
        np.testing.assert_array_equal(batch[name], column, strict=True)


def test_threads_fetch_a_files_blocks_in_any_order(tmp_path):
    dataset = fl.range(300).cache(tmp_path / "c")
    with fl.options(block_rows=3):
        list(dataset)
    stored, numbers = dataset._plan.store.stored(), np.random.default_rng(0).integers(0, 100, 999)
    with ThreadPoolExecutor(4) as threads:
        for number, block in zip(numbers, threads.map(stored.fetch, numbers)):
            assert block.data.values.tolist() == [3 * number + row for row in range(3)]
            block.data.values[:] = -1  # No later fetch may see this.


def test_a_file_cache_keeps_time_zones_and_null_lists(tmp_path):
    times = pa.array([0, 10**6, 2 * 10**6], pa.timestamp("us", "Europe/Oslo"))
    pq.write_table(
        table := pa.table({"at": times, "tags": [[1], None, []]}), tmp_path / "a.parquet"
    )
    cached = fl.read_parquet(tmp_path / "a.parquet").cache(tmp_path / "cache")
    assert len(list(cached)) == 3
    (copy,) = cached.write_parquet(tmp_path / "copy", 1)
    assert pq.read_table(copy).to_pydict() == table.to_pydict()
    assert pq.read_schema(copy).field("at").type == times.type
