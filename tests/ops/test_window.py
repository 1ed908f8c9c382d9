"""Windows within series, against a plain model."""

from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


def model(keys, size, shift, stride, drop):
    """Each window's row numbers."""
    series = [list(rows) for _, rows in groupby(range(len(keys)), keys.__getitem__)]
    windows = [rows[n::stride][:size] for rows in series for n in range(0, len(rows), shift)]
    return [window for window in windows if len(window) == size or not drop]


def table(keys):
    return fl.from_tensor_slices({"key": keys, "n": np.arange(len(keys))})


@pytest.mark.parametrize("seed", range(24))
def test_windows_begin_anew_in_each_series_and_resume_anywhere(seed):
    rng = np.random.default_rng(seed)
    keys = rng.permutation(5).repeat(rng.integers(0, 9, 5)).tolist()
    keys = [f"store {key}" for key in keys] if seed % 2 else keys
    shape = *rng.integers(1, [5, 7, 3]).tolist(), seed % 3 > 0

    def windows():
        return table(keys).window(*shape, by="key")

    assert [window["n"] for window in everywhere(windows())] == model(keys, *shape)
    assert windows().count() == len(model(keys, *shape))
    if seed < 8:
        check_resume(windows)


def test_series_can_be_named_by_several_fields_or_a_function():
    rows = fl.from_tensor_slices({"a": [0, 0, 0, 0, 1, 1], "b": list("xxyyyy"), "n": range(6)})
    for by in ["a", "b"], lambda row: (row["a"], row["b"]):
        assert [w["n"] for w in everywhere(rows.window(2, 1, 1, True, by=by))] == [
            [0, 1],
            [2, 3],
            [4, 5],
        ]
    with pytest.raises(KeyError, match="no field 'c'"):
        elements(rows.window(2, by="c"))
    with pytest.raises(TypeError, match="by must be a field"):
        rows.window(2, by=[])


def test_a_split_by_the_same_fields_keeps_series_whole():
    rows = fl.from_tensor_slices({"a": np.arange(600) // 60, "b": np.arange(600) // 6 % 10})
    parts = [part.window(6, by=["a", "b"]) for part in rows.split([0.5, 0.5], by=["a", "b"])]
    first, second = ([(w["a"][0], w["b"][5]) for w in elements(part)] for part in parts)
    assert sorted(first + second) == [(a, b) for a in range(10) for b in range(10)]
    assert 30 < len(first) < 70


@pytest.mark.parametrize("drop", [False, True])
def test_rows_in_the_order_of_time_are_refused_before_any_scrap(drop, save):
    path = save("day,store\n" + "".join(f"{day},{s}\n" for day in range(9) for s in "abc"))
    with pytest.raises(fl.DataError, match=r"window\(by='store'\) needs each series") as caught:
        next(iter(fl.read_csv(path).window(3, 1, 1, drop, by="store")))
    assert (caught.value.file, caught.value.record) == (str(path), 3)


def test_the_remedies_for_rows_that_are_not_grouped_work():
    long = pa.table({"key": list("aabbaab"), "n": range(7)})
    with fl.options(block_rows=2), pytest.raises(fl.DataError, match=r"is sorted.*strict=False"):
        elements(fl.from_arrow(long).window(2, by="key"))
    by_key = fl.from_arrow(long.sort_by("key")).window(3, by="key")
    assert [w["n"] for w in elements(by_key)] == [[0, 1, 4], [5], [2, 3, 6]]
    runs = fl.from_arrow(long).window(3, by="key", strict=False)
    assert [w["n"] for w in everywhere(runs)] == [[0, 1], [2, 3], [4, 5], [6]]
    with pytest.raises(ValueError, match=r"call window\(by=\) before it"):
        fl.from_arrow(long).repeat(2).window(3, by="key")


def test_a_state_is_refused_by_windows_of_other_series():
    with table([0, 0, 1, 1]).window(2, by="key").iterator() as windows:
        state = windows.state_dict()
    with pytest.raises(ValueError, match="had by = 'key'"):
        table([0, 0, 1, 1]).window(2).iterator().load_state_dict(state)


def test_batching_short_windows_advises_dropping_them():
    with pytest.raises(fl.DataError, match=r"drop_remainder=True to the earlier window\(\)"):
        list(fl.range(10).window(3).shuffle().batch(4))
    assert fl.range(10).window(3, drop_remainder=True).batch(4).at(0).shape == (3, 3)
