"""Float64 becomes float32 without a word, unless that merges distinct values wholesale."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

ROWS = 1500
_rng = np.random.default_rng(0)
LOST = {
    "seconds": 1.7e9 + np.arange(ROWS) + 0.5,
    "shuffled minutes": 1.7e9 + 60 * _rng.permutation(ROWS) + 0.5,
    "julian days": 2459000.5 + np.arange(ROWS) / 1440,
    "after gaps": np.r_[np.zeros(300), 1.7e9 + np.arange(ROWS - 300) + 0.5],
}
KEPT = {
    "revenue": _rng.lognormal(20, 2, ROWS),
    "pressure": _rng.normal(101325, 20, ROWS),
    "days": 1.7e9 + 86400 * np.arange(ROWS) + 0.5,
    "noise": np.arange(1, ROWS + 1) * 1e5 / 3 / np.arange(1, ROWS + 1) * 7,
    "saturated": 1 - 10 ** _rng.uniform(-15, -7, ROWS),
}


def from_file(kind):
    def read(values, folder):
        path, rows = folder / f"a.{kind}", values.tolist()
        if kind == "parquet":
            pq.write_table(pa.table({"t": values, "y": np.ones(len(values))}), path)
        elif kind == "csv":
            path.write_text("t,y\n" + "".join(f"{t},1\n" for t in rows))
        else:
            path.write_text("".join(json.dumps({"t": t, "y": 1}) + "\n" for t in rows))
        dtype = {"t": "float64"}
        stacked = getattr(fl, f"read_{kind}")(path, dtype=dtype).select(x=["t", "y"])
        return stacked.map_batches(lambda batch: batch["x"][:, 0])

    return read


WAYS = {
    "csv": from_file("csv"),
    "jsonl": from_file("jsonl"),
    "parquet": from_file("parquet"),
    "stack": lambda v, _: fl.from_tensor_slices({"t": v}).as_tuple(["t"]),
    "list": lambda v, _: fl.from_tensor_slices(v.tolist()),
    "generator": lambda v, _: fl.from_generator(v.tolist),
    "map": lambda v, _: fl.from_tensor_slices(v).map(float),
    "map to lists": lambda v, _: fl.from_tensor_slices(v).map(lambda t: [[float(t)]]),
    "map_batches": lambda v, _: fl.from_tensor_slices(v).map_batches(np.ndarray.tolist),
}


def values_of(dataset):
    return np.ravel(next(iter(dataset.batch(ROWS))))


@pytest.mark.parametrize("way", WAYS)
def test_measurements_are_rounded(way, tmp_path):
    for values in KEPT.values():
        assert np.array_equal(values_of(WAYS[way](values, tmp_path)), values.astype(np.float32))


@pytest.mark.parametrize("way", WAYS)
def test_close_large_values_are_refused(way, tmp_path):
    for values in LOST.values():
        with pytest.raises(ValueError, match="float32.* would merge distinct values"):
            values_of(WAYS[way](values, tmp_path))


@pytest.mark.parametrize("way", sorted(set(WAYS) - {"list"}))
def test_the_error_comes_at_one_row_for_any_block_size(way, tmp_path):
    def rows_before_the_error(block_rows):
        rows = []
        with fl.options(block_rows=block_rows), pytest.raises(ValueError, match="would merge"):
            rows.extend(WAYS[way](LOST["seconds"][:100], tmp_path))
        return len(rows)

    assert rows_before_the_error(1) == rows_before_the_error(7) == rows_before_the_error(None) < 10


def test_the_remedies_work(tmp_path):
    times = LOST["seconds"]
    assert np.array_equal(values_of(fl.from_generator(lambda: map(np.float64, times))), times)
    from_file("csv")(times, tmp_path)
    accepted = fl.read_csv(tmp_path / "a.csv", dtype="float32").as_tuple(["t"])
    assert np.array_equal(values_of(accepted), times.astype(np.float32))


def test_a_python_float_does_not_overflow():
    with pytest.raises(ValueError, match="1e\\+300 is too large for float32"):
        list(fl.from_generator(lambda: [1.0, 1e300]))
