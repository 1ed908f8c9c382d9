import gzip
import json

import numpy as np
import pytest
from support import elements

import feedline as fl

ROWS = [
    {"n": n, "x": n / 4, "text": f'é"\n{n}', "ids": list(range(n + 1)), "inner": {"ok": n > 1}}
    for n in range(5)
]


def objects(path, opener=open):
    with opener(path, "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))


def test_rows_are_written_as_json_reads_them(tmp_path):
    rows = fl.from_generator(lambda: ROWS)
    assert objects(*rows.write_jsonl(tmp_path / "one.jsonl")) == ROWS
    paths = rows.ragged_batch(2).write_jsonl(tmp_path / "out", 2, "gzip")
    assert [objects(path, gzip.open) for path in paths] == [ROWS[::2], ROWS[1::2]]
    assert elements(fl.read_jsonl(tmp_path / "out", cycle_length=2)) == ROWS
    assert objects(*rows.write_jsonl(tmp_path / "flat", nested=False))[0]["inner/ok"] is False


def test_tuples_matrices_and_missing_values(tmp_path, save):
    values = np.random.default_rng(0).random((3, 2, 2), np.float32)
    pairs = fl.from_tensor_slices((values, values.astype(np.float16)))
    written = objects(*pairs.write_jsonl(tmp_path / "a", names=["x", "half"]))
    assert np.array_equal(np.float32([row["x"] for row in written]), values)
    assert np.array_equal([row["half"] for row in written], values.astype(np.float16))
    gaps = fl.read_csv(save("a,b\n1,\n,2.5\n"))
    assert objects(*gaps.write_jsonl(tmp_path / "b")) == [
        {"a": 1, "b": None},
        {"a": None, "b": 2.5},
    ]
    with pytest.raises(fl.DataError, match="bytes that are not text"):
        fl.from_tensors({"a": b"\xff"}).write_jsonl(tmp_path / "c")


def test_times_are_text_even_beyond_pythons_years(tmp_path):
    times = np.array(["2020-01-02T03:04:05", "12020-01-02", "NaT"], "datetime64[s]")
    written = objects(*fl.from_tensor_slices({"t": times}).write_jsonl(tmp_path / "out"))
    assert [row["t"] for row in written] == ["2020-01-02 03:04:05", "12020-01-02T00:00:00", None]
