"""Names, order, time zones and nulls stay as they were given."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import plain

import feedline as fl


def test_a_dict_of_choices_gives_a_dict(save):
    memory = fl.from_tensor_slices({"a": [1], "b": [2], "y": [3]})
    for rows in memory, fl.read_csv(save("a,b,y\n1,2,3\n", "a.csv")):
        features, label = rows.as_tuple({"u": "b", "v": ["a", "b"]}, -1).get_single_element()
        assert (plain(features), label) == ({"u": 2, "v": [1, 2]}, 3)
        nested = rows.select("y", x={"in": {"a": 0}}).get_single_element()
        assert plain(nested) == {"y": 3, "x": {"in": {"a": 1}}}


def test_a_set_of_fields_is_refused():
    rows = fl.from_tensors({"a": 1, "b": 2})
    with pytest.raises(TypeError, match="sorted"):
        rows.select(x={"a", "b"})
    with pytest.raises(TypeError, match="sorted"):
        rows.as_tuple({"x": frozenset("ab")})


def test_a_set_names_no_positions(tmp_path):
    with pytest.raises(TypeError, match="pass a list"):
        fl.from_tensors((1, 2)).write_parquet(tmp_path / "a", names={"x", "y"})


def test_a_set_of_columns_has_one_order(tmp_path):
    pq.write_table(pa.table({name: [1] for name in "fedcba"}), tmp_path / "a.parquet")
    assert list(fl.read_parquet(tmp_path, columns=set("abcdef")).element_spec) == list("abcdef")


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_table_keeps_its_names_and_types(table):
    fields = {"id": [2**55 + 1, 2**55 + 2], "x": [0.5, 1.5], "word": ["a", "b"]}
    rows = fl.from_tensor_slices(table(fields))
    as_lists = lambda batch: table({name: part.tolist() for name, part in batch.items()})  # noqa: E731
    for batches in rows.batch(2), rows.map_batches(as_lists).batch(2), rows.batch(2).map(as_lists):
        assert plain(batches.get_single_element()) == fields


@pytest.mark.parametrize("name", [None, "id"])
def test_a_pandas_index_is_no_column(name, tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 4.5], "y": [1, 2, 5]}, pd.Index([0, 1, 4], name=name))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.reset_index(drop=True).to_parquet(tmp_path / "b.parquet")
    for rows in fl.from_arrow(frame), fl.read_parquet(tmp_path):
        assert plain(next(iter(rows.batch(3)))) == frame.to_dict("list")
    assert fl.read_parquet(tmp_path).count() == 6
    if name:
        index = fl.read_parquet(tmp_path / "a.parquet", columns=[name])
        assert [row[name] for row in index] == [0, 1, 4]


@pytest.mark.parametrize("block_rows", [1, None])
def test_a_parquet_copy_keeps_time_zones_and_null_lists(block_rows, tmp_path):
    zoned = pa.timestamp("ms", "Asia/Tokyo")
    table = pa.table(
        {
            "n": [0, 1, 2],
            "t": pa.array([0, None, 2], zoned),
            "times": pa.array([[0], None, []], pa.large_list(zoned)),
            "deep": [[None, [1]], [], None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    rows = fl.read_parquet(tmp_path / "in.parquet")
    assert next(iter(rows.select("t").batch(3)))["t"].dtype.metadata is None
    for copied in rows, rows.shuffle(seed=1), rows.filter(lambda row: True):
        with fl.options(block_rows=block_rows):
            copied.write_parquet(tmp_path / "out.parquet", overwrite=True)
        copy = pq.read_table(tmp_path / "out.parquet").sort_by("n")
        assert copy.to_pylist() == table.to_pylist() and copy["t"].type == zoned


def test_element_spec_promises_only_lengths_that_the_plan_fixes():
    numbers = fl.range(200)
    grown = numbers.map(lambda n: np.zeros(2 + n // 199))
    assert numbers.window(3).element_spec.shape == (None,)
    assert numbers.window(3, drop_remainder=True).element_spec.shape == (3,)
    assert grown.element_spec.shape == (None,)
    assert grown.batch(1, drop_remainder=True).element_spec.shape == (1, None)
    assert grown.padded_batch(2, 4).element_spec.shape == (None, 4)
    narrow, wide = (fl.from_tensor_slices(np.zeros((100, width))) for width in (2, 3))
    assert narrow.concatenate(wide).element_spec.shape == (None,)
    assert narrow.concatenate(narrow).filter(lambda row: True).element_spec.shape == (2,)


def test_a_dropped_writer_keeps_its_records(tmp_path):
    fl.TFRecordWriter(tmp_path / "a").write(b"x")
    assert list(fl.read_records(tmp_path / "a")) == [b"x"]


@pytest.mark.parametrize(("ending", "files"), [("pass", ["a"]), ("1 / 0", [])])
def test_an_open_writer_is_closed_unless_the_program_fails(ending, files, tmp_path):
    script = f"import feedline as fl; w = fl.TFRecordWriter('a'); w.write(b'x'); {ending}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False)
    assert os.listdir(tmp_path) == files


def test_a_masked_cell_never_shows_what_lies_under_it():
    def masked(values, dtype=None):
        return list(fl.from_tensor_slices(np.ma.array(values, dtype, mask=[False, True])))

    assert masked(["a", "hidden"]) == ["a", ""]
    assert masked([b"a", b"hidden"]) == [b"a", b""]
    assert list(map(str, masked(["2020-01-01", "2020-01-02"], "M8[D]"))) == ["2020-01-01", "NaT"]
    assert list(map(str, masked([1.5, 2.5], ">f4"))) == ["1.5", "nan"]


def test_the_remedy_for_a_missing_integer_suits_its_source():
    gapped = np.ma.array([1, 2], mask=[False, True])
    for source in fl.from_indexable, fl.from_tensor_slices:
        with pytest.raises(fl.DataError, match=r"record 1: .*NaN; fill it in first"):
            list(source(gapped))
        assert list(source(gapped.filled(0))) == [1, 0]

    table = pa.table({"a": [1, None, 2**60], "b": [4, 5, 6]})
    with pytest.raises(fl.DataError, match="pass defaults= to the reader"):
        list(fl.from_arrow(table).select(x=["a", "b"]))  # The reader has no field "x" to name.
    assert list(fl.from_arrow(table, defaults=0).select(x=["a", "b"]).at(1)["x"]) == [0, 5]
