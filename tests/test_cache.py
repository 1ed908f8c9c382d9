import os
import sys
import time
import types

import pytest
from support import elements, everywhere

import feedline as fl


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
