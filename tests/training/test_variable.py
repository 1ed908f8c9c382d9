import json
import os
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline.storage.store import Store

WORDS = ["", "a", "é中😀", "nul\0", "long " * 9, "longer " * 60]


def random_values(rng, shape, kind):
    if kind is float:
        return rng.random(shape, np.float32)
    words = np.array([w if kind is str else w.encode() for w in WORDS], object)
    return words[rng.integers(len(words), size=(*shape, 1))][..., 0]


@pytest.mark.parametrize("kind", [str, bytes, float])
def test_scatter_and_gather_agree_with_tensorflow(tf, kind):
    def listed(array):
        encode = np.frompyfunc(lambda x: x.encode() if isinstance(x, str) else x, 1, 1)
        return np.asarray(encode(array.astype(object)), object).tolist()

    rng = np.random.default_rng(0)
    for shape in (5,), (4, 3), (2, 3, 2):
        start = random_values(rng, shape, kind)
        ours, theirs = fl.Variable(start), tf.Variable(start)
        for _ in range(25):
            depth, batch = rng.integers(1, len(shape) + 1), [(6,), (2, 4), (1,)][rng.integers(3)]
            indices = rng.integers(shape[:depth], size=(*batch, depth))[::-1]
            updates = random_values(rng, batch + shape[depth:], kind)[::-1]
            ours.scatter_nd_update(indices, updates)
            theirs.scatter_nd_update(indices, updates)
            assert listed(ours.numpy()) == theirs.numpy().tolist()
            assert listed(ours.gather_nd(indices)) == theirs.gather_nd(indices).numpy().tolist()


def test_updates():
    memory = fl.Variable([["a", "b", "c"], ["d", "e", "f"]])
    assert memory.scatter_nd_update([[0, 1], [1, 2]], ["g", "h"]) is memory
    assert memory.numpy().tolist() == [["a", "g", "c"], ["d", "e", "h"]]
    memory.scatter_update([1, 1], [["x"] * 3, ["y" * 300, "z\0", ""]])
    memory.scatter_nd_update([0, 0], "one").scatter_nd_update([], []).scatter_update([], [])
    memory[0, 1:] = "-"
    assert np.asarray(memory).tolist() == [["one", "-", "-"], ["y" * 300, "z\0", ""]]
    assert (memory[-1, 1], len(memory), memory.shape) == ("z\0", 2, (2, 3))
    assert fl.Variable("a").assign("b").numpy().tolist() == "b"
    raw = fl.Variable([b"a", b"b"])
    raw[0] = b"c\0"
    assert raw.scatter_nd_update([1], b"d").numpy().tolist() == [b"c\0", b"d"]
    assert list(map(type, raw)) == [bytes, bytes]


def test_types():
    assert fl.Variable([1.5]).dtype == np.float32
    assert fl.Variable([0.1], "float64")[0] == fl.Variable(np.array([0.1]))[0] == 0.1
    assert fl.Variable(np.array(["a"])).assign(["longer"])[0] == "longer"
    assert fl.Variable(np.array([b"a"])).assign([b"longer"])[0] == b"longer"
    assert fl.Variable(fl.Variable([b"a"]))[0] == b"a"
    with pytest.raises(ValueError, match="same length"):
        fl.Variable([["a"], ["b", "c"]])


def test_nothing_is_shared():
    given = np.array([[1, 2], [3, 4]])
    variable = fl.Variable(given)
    for array in given, variable.numpy(), variable[0], variable.gather_nd([[0]]):
        array[...] = 0
    assert variable.numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("start", "indices", "updates", "error", "message"),
    [
        (["a", "b"], [[0], [2]], ["x", "y"], IndexError, r"index \[2\] is outside"),
        (["a", "b"], [[0], [-1]], ["x", "y"], IndexError, r"index \[-1\]"),
        ([["a", "b"], ["c", "d"]], [[0, 2]], ["x"], IndexError, r"index \[0, 2\]"),
        (["a", "b"], [0, 1], ["x", "y"], ValueError, r"\[\[1\], \[2\]\]"),
        (["a", "b"], [[0], [1]], ["x"], ValueError, r"shape \(2,\), not \(1,\)"),
        (["a", "b"], [[0.0]], ["x"], TypeError, "integers"),
        (["a", "b"], [[True]], ["x"], TypeError, "integers"),
        (["a", "b"], [[0], [1]], ["x", 1], TypeError, "cannot hold 1"),
        (["a", "b"], [[0], [1]], ["x", b"y"], TypeError, "cannot hold b'y'"),
        (["a", "b"], [[0], [1]], ["x", "\ud800"], (ValueError, TypeError), "(?i)surrogate|unicode"),
        ([b"a", b"b"], [[0], [1]], [b"x", None], TypeError, "cannot hold None"),
        ([1, 2], [[0], [1]], [5, 1.5], ValueError, "cannot hold 1.5"),
        ([1, 2], [[0], [1]], [2**53 + 1, 1.0], ValueError, "cannot hold 9007199254740993"),
        ([1, 2], [[0]], ["3"], TypeError, "cannot hold"),
        (np.zeros(2, np.uint8), [[0], [1]], [5, 256], ValueError, "cannot hold 256"),
        ([1.0, 2.0], [[0]], [1e60], ValueError, "cannot hold 1e"),
    ],
)
def test_a_bad_update_changes_nothing(start, indices, updates, error, message):
    variable = fl.Variable(start)
    with pytest.raises(error, match=message):
        variable.scatter_nd_update(indices, updates)
    assert variable.numpy().tolist() == list(start)


def test_a_bad_assignment_changes_nothing():
    variable = fl.Variable([b"a", b"b"])
    for key, value in (0, [b"x", b"y"]), ([0, 5], b"x"), (slice(None), [b"x"] * 3):
        with pytest.raises((ValueError, IndexError)):
            variable[key] = value
    with pytest.raises(ValueError, match="shape"):
        variable.assign(b"x")
    assert variable.numpy().tolist() == [b"a", b"b"]


@pytest.mark.parametrize("values", [[1, 2], ["one " * 9, "2"]])
def test_other_threads_never_see_half_an_update(values):
    rows = np.arange(20_000)
    versions = [fl.Variable([value] * len(rows)).numpy() for value in values]
    variable = fl.Variable(versions[0])

    def work(number):
        seen = variable.scatter_update(rows, versions[number % 2]).numpy()
        return (seen == seen[0]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(60)))


@pytest.mark.parametrize(
    "value",
    [
        [WORDS, WORDS],
        [b"\xff\0", b""],
        "",
        np.float16(1.5),
        [[True], [False]],
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        np.zeros((0, 2), "T"),
        np.zeros((2, 0), object),
        np.zeros((0,)),
    ],
)
def test_saving_and_pickling(tmp_path, value):
    variable = fl.Variable(value)
    variable.save(tmp_path / "v")
    for copy in fl.Variable.load(tmp_path / "v"), pickle.loads(pickle.dumps(variable)):
        assert (copy.dtype, copy.shape) == (variable.dtype, variable.shape)
        assert copy.assign(copy).numpy().tolist() == np.asarray(value, object).tolist()


VERSION_1 = (
    b'{"format": "feedline.variable", "version": 1, "dtype": "str", "shape": [1, 2]}\n'
    b"\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0a\xc3\xa9\x45\xda\xbc\xfb"
)
VERSION_1_NUMBERS = (
    b'{"format": "feedline.variable", "version": 1, "dtype": "int16", "shape": [2]}\n'
    b"\1\0\xfe\xff\xcb\xbc\x58\x45"
)


def test_files_of_version_1_open(save):
    assert fl.Variable.load(save(VERSION_1)).numpy().tolist() == [["a", "é"]]
    assert fl.Variable.load(save(VERSION_1_NUMBERS)).numpy().tolist() == [1, -2]


def test_every_cut_and_flipped_byte_is_noticed(save):
    for at, byte in enumerate(VERSION_1):
        for content in VERSION_1[:at], VERSION_1[:at] + bytes([byte ^ 1]) + VERSION_1[at + 1 :]:
            with pytest.raises(fl.DataError, match="data.csv"):
                fl.Variable.load(save(content))


@pytest.mark.parametrize(
    ("changes", "offsets", "message"),
    [
        ({"version": 2}, [0, 1, 3], "version 2.*upgrade"),
        ({"shape": [10**12]}, [0, 1, 3], "damaged"),
        ({"dtype": "datetime64"}, [0, 1, 3], "damaged"),
        ({}, [0, 1, 99], "damaged"),
        ({}, [0, -1, 3], "damaged"),
        ({}, [0, 2, 3], "damaged"),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_content(save, changes, offsets, message):
    header = json.loads(VERSION_1.split(b"\n")[0]) | changes
    content = f"{json.dumps(header)}\n".encode() + np.int64(offsets).tobytes() + "aé".encode()
    with pytest.raises(fl.DataError, match=message):
        fl.Variable.load(save(content + zlib.crc32(content).to_bytes(4, "little")))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    fl.Variable(["old"]).save(tmp_path / "v")
    monkeypatch.setattr(Store, "rename", fail)
    with pytest.raises(OSError, match="disk full"):
        fl.Variable(["new"]).save(tmp_path / "v")
    assert os.listdir(tmp_path) == ["v"]
    assert fl.Variable.load(tmp_path / "v")[0] == "old"


def test_another_kind_of_file_is_refused_before_it_is_read_whole(save, monkeypatch):
    monkeypatch.delattr("feedline.storage.store.File.content")
    with pytest.raises(fl.DataError, match=r"not a file that Variable\.save wrote"):
        fl.Variable.load(save("a,b\n" + "1,2\n" * 100))
