import json
import pickle

import numpy as np
import pytest
from support import SETTINGS, everywhere, plain

import feedline as fl

ROWS = {
    "x": np.array([1, np.nan, 3]),
    "v": np.array([[0, 5], [3, 5], [0, 5]]),
    "town": ["é", "", "é"],
    "raw": [b"\xff\0", b"a", b"a"],
    "code": [30, 10, 20],
}
VERSION_1 = {
    "format": "feedline.statistics",
    "version": 1,
    "fields": {
        "x": {"mean": 2.0, "variance": 1.0},
        "v": {"mean": [1.0, 5.0], "variance": [2.0, 0.0]},
        "town": {"categories": ["", "é"]},
        "raw": {"hex": ["61", "ff00"]},
        "code": {"categories": [10, 20, 30]},
    },
}


def fitted():
    return fl.Statistics.fit(fl.from_tensor_slices(ROWS).batch(2), categorical="code")


def test_moments_match_numpy_under_a_huge_mean_and_any_settings():
    values = 1e9 + np.random.default_rng(0).normal(size=9000)
    values[:5000:3] = np.nan
    results = set()
    for settings in SETTINGS[0], *SETTINGS[3:]:
        with fl.options(**settings):
            stats = fl.Statistics.fit(fl.from_tensor_slices({"x": values}))
        results.add((stats.mean["x"], stats.variance["x"]))
    assert list(results) == [pytest.approx((np.nanmean(values), np.nanvar(values)), rel=1e-7)]


def test_transform_in_batches_and_rows():
    rows, stats = fl.from_tensor_slices(ROWS | {"label": [7, 8, 9]}), fitted()
    result = everywhere(rows.map_batches(stats.transform))
    assert result == everywhere(rows.map(stats.transform))
    assert result[1].pop("v") == pytest.approx([2**0.5, 0])
    assert result[1] == {"x": None, "town": 0, "raw": 0, "code": 0, "label": 8}
    assert [(row["x"], row["raw"], row["code"]) for row in result[::2]] == [(-1, 1, 2), (1, 0, 1)]


def test_unseen_categories_missing_values_and_one_hot():
    stats = pickle.loads(pickle.dumps(fitted()))
    rows = ROWS | {"town": ["é", "new", ""], "code": np.array([10, 11, 30], np.int8)}
    assert [plain(stats.transform(rows)[name]) for name in ("town", "code")] == [
        [1, 2, 0],
        [0, 3, 2],
    ]
    result = stats.transform(rows, missing=0, one_hot=True)
    assert (plain(result["x"]), plain(result["town"])) == ([-1, 0, 1], [[0, 1], [0, 0], [1, 0]])
    assert result["x"].dtype == result["town"].dtype == np.float32


def test_a_constant_field_is_only_centred():
    stats = fl.Statistics.fit(fl.from_tensor_slices({"x": np.full(5003, 0.1)}))
    assert stats.transform({"x": [0.1, 1.1]})["x"] == pytest.approx([0, 1], abs=1e-6)


def test_version_1_is_written_and_read(tmp_path, save):
    fitted().save(tmp_path / "written.json")
    assert json.loads((tmp_path / "written.json").read_text()) == VERSION_1
    loaded = fl.Statistics.load(save(json.dumps(VERSION_1), "given.json"))
    assert plain(loaded.transform(ROWS)) == plain(fitted().transform(ROWS))


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not a whole file"), ("[]", "not a whole"), (VERSION_1 | {"version": 2}, "upgrade")],
)
def test_other_files_are_refused(save, content, message):
    with pytest.raises(fl.DataError, match=message):
        fl.Statistics.load(save(content if isinstance(content, str) else json.dumps(content)))


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ({"x": [1, np.inf]}, {}, "record 1: field 'x' is infinite"),
        ({"x": [np.nan]}, {}, "missing in every row"),
        ({"x": ["a", "b"]}, {"max_categories": 1}, "raise max_categories="),
        ({"x": [0.5]}, {"categorical": ["x"]}, "categories are integers or text"),
        ({"x": [[1], [1, 2]]}, {}, "of one shape"),
        ({"x": [1]}, {"fields": ["y"]}, "no field 'y'"),
        ({"x": []}, {}, "no rows"),
        (([1], [2]), {}, "dict rows"),
    ],
)
def test_what_cannot_be_fitted(rows, settings, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        fl.Statistics.fit(fl.from_tensor_slices(rows), **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": ["10"]}, "same dtype"),
        ({"x": ["a"]}, "'x'"),
        ({"v": np.ones((2, 1))}, r"'v'.*shape \(2,\)"),
    ],
)
def test_rows_unlike_the_fitted_ones_are_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted().transform(ROWS | change)


def test_a_fitted_field_must_be_present():
    with pytest.raises(KeyError, match="no field 'v'"):
        fitted().transform({"x": [1]})
