"""Arrow tables, Parquet and JSON Lines."""

import datetime
import decimal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import elements, everywhere, until_error

import feedline as fl

TABLE = pa.table(
    {
        "i": pa.array([1, None, 3], pa.int32()),
        "s": pa.array(["a", None, "é"]).dictionary_encode(),
        "raw": [b"\0", b"", b"\xff"],
        "l": [[1.5], None, [2.0, None]],
        "v": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint8(), 2)),
        "p": [{"x": True}, {"x": False}, {"x": True}],
        "day": [datetime.date(2024, 2, 29)] * 3,
        "money": [decimal.Decimal("0.10")] * 3,
    }
)
LAST = {
    "i": 3,
    "s": "é",
    "raw": b"\xff",
    "l": [2.0, None],
    "v": [5, 6],
    "p": {"x": True},
    "day": datetime.date(2024, 2, 29),
    "money": "0.10",
}


def test_from_arrow():
    rows = everywhere(fl.from_arrow(TABLE))
    assert rows[2] == LAST and (rows[1]["i"], rows[1]["s"], rows[1]["l"]) == (None, "", [])
    assert everywhere(fl.from_arrow(TABLE.slice(2))) == [LAST]
    assert fl.from_arrow(TABLE, defaults={"i": 0}).element_spec["i"].dtype == np.int32
    assert elements(fl.from_arrow(pd.DataFrame({"a": [1], "b": ["x"]}))) == [{"a": 1, "b": "x"}]


def test_parquet_round_trip(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet", row_group_size=2)
    rows = fl.read_parquet(tmp_path / "in.parquet")
    assert everywhere(rows) == elements(fl.from_arrow(TABLE))
    paths = (
        rows.select("i", "s", "raw", "l", "v", "day")
        .batch(1)
        .write_parquet(tmp_path / "out", 2, "zstd")
    )
    assert pq.read_table(paths[1]).select(["i", "s"]).to_pylist() == [{"i": None, "s": None}]
    assert everywhere(fl.read_parquet(paths, columns=["v", "l"], cycle_length=2)) == elements(
        rows.select("v", "l")
    )


def test_parquet_files_must_agree(tmp_path):
    for name, values in ("a", [1]), ("b", pa.array([2], pa.int8())), ("c", [2.5]), ("d", ["3"]):
        pq.write_table(pa.table({"n": values}), tmp_path / f"{name}.parquet")
    assert elements(fl.read_parquet(tmp_path / "[ab].parquet")) == [{"n": 1}, {"n": 2}]
    for other in "cd":
        with pytest.raises(fl.DataError, match=f"{other}.parquet: column 'n' is"):
            list(fl.read_parquet(tmp_path / f"[a{other}].parquet"))


def test_damaged_parquet(tmp_path, save):
    path = Path(fl.range(140_000).write_parquet(tmp_path / "a", compression=None, names="n")[0])
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    files = [save(bytes(data), "1.parquet"), save(b"not parquet", "2.parquet")]
    with pytest.raises(fl.DataError, match="1.parquet, record .*damaged"):
        list(fl.read_parquet(files).batch(9999))
    with warnings.catch_warnings(action="ignore"):
        iterator = fl.read_parquet(files, on_error="skip").batch(10**6).with_origin().iterator()
        (origin, batch), *_ = iterator
    assert np.array_equal(origin["row"], batch["n"]) and batch["n"][-1] == 139_999
    assert len(batch["n"]) + iterator.skipped.count == 140_001


def test_jsonl(save):
    path = save(
        '\ufeff{"i": 1, "f": 1, "t": "2024-01-31", "l": [], "o": {"k": "null"}}\r\n\n'
        ' {"f": 2.5, "i": null, "l": [[1], []], "o": {"k": "\\u00e9"}, "big": 9007199254740993} \n',
        "a.jsonl",
    )
    assert everywhere(fl.read_jsonl(path, defaults={"big": 0})) == [
        {"i": 1, "f": 1, "t": "2024-01-31", "l": [], "o": {"k": "null"}, "big": 0},
        {"i": None, "f": 2.5, "t": "", "l": [[1], []], "o": {"k": "é"}, "big": 2**53 + 1},
    ]
    assert (
        str(fl.read_jsonl(path, columns=["f"], dtype={"f": "float32"}).element_spec)
        == "{'f': float32[]}"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": 1', "one JSON object"),
        (b'{"v": 1} {"v": 2}', "one JSON object"),
        (b"[1]", "one JSON object"),
        (b"null", "one JSON object"),
        (b'{"v": "1"}', "keep one type"),
        (b'{"v": 9007199254740993}', "would round"),
        (b'{"v": 1, "t": "\xe9"}', "encoding="),
        (b'{"v": ' + b"[" * 100_000, "max_nesting"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_json_line(save, line, message):
    path = save(b'{"v": 0.5, "t": "a"}\n\n' + line + b'\n{"v": 2}\n', "a.jsonl")
    rows, error = until_error(fl.read_jsonl(path))
    assert (len(rows), error.line) == (1, 3) and message in str(error)
    with warnings.catch_warnings(action="ignore"):
        assert [row["v"] for row in everywhere(fl.read_jsonl(path, on_error="skip"))] == [0.5, 2]


def test_a_late_key_is_not_lost(save):
    path = save('{"a": 1}\n' * 10_000 + '{"a": 1, "b": "x"}\n', "a.jsonl")
    with pytest.raises(fl.DataError, match="line 10001: key 'b'.*dtype="):
        list(fl.read_jsonl(path))
    assert elements(fl.read_jsonl(path, dtype={"b": str}))[-1] == {"a": 1, "b": "x"}


def test_numbers_that_python_writes_beyond_json(save):
    path = save(
        '{"v": [NaN, 1], "t": "NaN"}\n{"v": [Infinity, -Infinity], "t": "\\" NaN"}\n', "a.jsonl"
    )
    assert everywhere(fl.read_jsonl(path)) == [
        {"v": [None, 1], "t": "NaN"},
        {"v": [np.inf, -np.inf], "t": '" NaN'},
    ]


@pytest.mark.parametrize("value", [[1, 2], ["007"]])
def test_an_empty_first_list_does_not_decide_a_parquet_type(tmp_path, value):
    rows = [{"v": []}, {"v": value}, {"v": []}]
    paths = fl.from_generator(lambda: rows).write_parquet(tmp_path / "p", 2)
    assert repr(elements(fl.read_parquet(paths, cycle_length=2))) == repr(rows)


def test_narrower_floats_in_a_later_parquet_file_may_be_nan(tmp_path):
    for name, dtype in ("a", "float64"), ("b", "float32"):
        pq.write_table(pa.table({"v": np.array([1, np.nan], dtype)}), tmp_path / f"{name}.parquet")
    assert elements(fl.read_parquet(tmp_path)) == [{"v": 1}, {"v": None}] * 2


def test_json_dtype_yields_to_columns_and_gives_bytes(save):
    path = save('{"a": "é", "b": 1, "c": NaN}\n{"a": "z", "b": 2, "c": 1}\n', "rows.jsonl")
    for columns in ["a"], ["a", "c"]:
        rows = elements(fl.read_jsonl(path, columns=columns, dtype={"a": bytes, "b": "float64"}))
        assert (list(rows[0]), rows[0]["a"]) == (columns, "é".encode())
