"""`drop`, and the refusal of a misspelt field on the line that has it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import encoded, picture
from pyarrow import feather
from support import elements, everywhere

import feedline as fl
from feedline.ops.known_fields import known_fields
from feedline.plan.rewrite import optimize

COLUMNS = {"a": list(range(40)), "b": [n % 3 for n in range(40)], "text": ["x"] * 40}
ROWS = [dict(zip(COLUMNS, values)) for values in zip(*COLUMNS.values())]


@pytest.fixture(params=["memory", "csv", "jsonl", "parquet", "tfrecord", "arrow", "map"])
def rows(request, tmp_path):
    rows, kind = fl.from_tensor_slices(COLUMNS), request.param
    if kind == "arrow":
        feather.write_feather(pa.table(COLUMNS), tmp_path / "a.arrow")
        return fl.read_arrow(tmp_path / "a.arrow")
    if kind in ("memory", "map"):
        return rows.map(lambda row: row) if kind == "map" else rows
    return getattr(fl, f"read_{kind}")(getattr(rows, f"write_{kind}")(tmp_path / "out"))


def test_drop_leaves_the_other_fields_in_their_order(rows):
    expected = [{"a": row["a"], "b": row["b"]} for row in ROWS]
    assert everywhere(rows.drop("text")) == expected
    assert everywhere(rows.drop("b").skip(1).drop("text")) == [{"a": n} for n in range(1, 40)]
    assert elements(rows.drop("a").as_tuple([0], 0)) == [([n], n) for n in COLUMNS["b"]]
    assert elements(rows.shuffle().batch(3).drop("text")) == elements(
        rows.shuffle().batch(3).select("a", "b")
    )
    for rank in 0, 1:
        batches = [rows.drop("text").shuffle().batch(4), rows.select("a", "b").shuffle().batch(4)]
        dropped, selected = (list(fl.Loader(b, rank=rank, world_size=2)) for b in batches)
        np.testing.assert_equal(dropped, selected)


def test_a_reader_does_not_decode_what_is_dropped(save):
    rows = fl.read_csv(save("a,b,c\n1,2,3\n4,bad,6\n"), dtype="int64")
    with pytest.raises(fl.DataError):
        list(rows)
    assert elements(rows.shuffle(1).drop("b").batch(2).take(1))[0].keys() == {"a", "c"}
    assert elements(rows.drop("b").as_tuple(slice(None))) == [([1, 3],), ([4, 6],)]
    assert not optimize(rows.drop("b").as_tuple(slice(None))._plan).inputs


def test_drop_with_partition_columns_and_loose_files(save, tmp_path):
    save("a,b\n1,2\n", "table/day=3/a.csv")
    rows = fl.read_csv(tmp_path / "table")
    assert elements(rows.drop("a", "b")) == [{"day": 3}]
    assert elements(rows.drop("day").as_tuple(-1)) == [(2,)]
    files = fl.read_files(path := save("abc", "a.txt"))
    assert elements(files.shuffle().drop("bytes")) == [{"path": path}]
    assert elements(files.drop("path")) == [{"bytes": b"abc"}]


class Remainders(fl.Source):
    def partitions(self):
        return {"all": 64}

    def read(self, name, start, stop):
        return {"a": np.arange(start, stop) % 2, "b": np.arange(start, stop) % 4}


@pytest.mark.parametrize("from_file", [True, False])
def test_a_loader_counts_anew_when_other_fields_are_dropped(tmp_path, from_file):
    pq.write_table(pa.table(Remainders().read("all", 0, 64)), path := tmp_path / "a.parquet")
    rows = fl.read_parquet(path) if from_file else fl.from_source(Remainders())
    for name, count in ("a", 48), ("b", 32):
        kept = rows.drop(name).filter(lambda row: all(row.values()))
        assert len(fl.Loader(kept.shuffle().batch(4), streams=2)) == count // 4


def test_mistakes_with_drop():
    rows = fl.from_tensor_slices(COLUMNS)
    with pytest.raises(ValueError, match="would leave none"):
        rows.drop(*COLUMNS)
    with pytest.raises(TypeError, match=r"drop\(\*names\)"):
        rows.drop(["a", "b"])
    with pytest.raises(TypeError, match="takes dict elements"):
        list(rows.as_tuple().drop("a"))
    with pytest.raises(KeyError, match="did you mean 'text'"):
        list(rows.map(lambda row: row).drop("txet"))


def test_as_tuple_makes_dicts(rows):
    first = rows.as_tuple({"a": "a", "x": ["a", "b"]}, "b").at(4)
    np.testing.assert_equal(first, ({"a": 4, "x": [4, 1]}, 1))


def ids(texts):
    return [[1, 2] for _ in texts]


MISSPELT = {
    "select": lambda rows: rows.select("a", "txet"),
    "stack": lambda rows: rows.select(x=["a", "txet"]),
    "slice": lambda rows: rows.select(x=slice("a", "txet")),
    "case": lambda rows: rows.select("TEXT"),
    "as_tuple": lambda rows: rows.as_tuple({"t": "txet"}, "a"),
    "drop": lambda rows: rows.drop("txet"),
    "split": lambda rows: rows.split([0.5, 0.5], by="txet"),
    "stratify": lambda rows: rows.split([0.5, 0.5], stratify="txet"),
    "balance": lambda rows: rows.balance("txet"),
    "tokenize": lambda rows: rows.tokenize(ids, "txet"),
    "decode_image": lambda rows: rows.decode_image("txet"),
    "masks": lambda rows: rows.decode_image("a", masks="txet"),
    "boxes": lambda rows: rows.decode_image("a", boxes="txet"),
    "decode_audio": lambda rows: rows.decode_audio("a", offset="txet"),
    "mask": lambda rows: rows.padded_batch(2, mask=["txet"]),
    "padding": lambda rows: rows.padded_batch(2, padding_values={"txet": ""}),
    "ragged_batch": lambda rows: rows.ragged_batch(2, fields="txet"),
    "window": lambda rows: rows.window(2, by=["a", "txet"]),
    "bucket": lambda rows: rows.bucket_by_sequence_length("txet", [2], [1, 1]),
    "batch_by_tokens": lambda rows: rows.batch_by_tokens(9, length="txet"),
    "pack": lambda rows: rows.pack(9, padding_values={"txet": ""}),
    "mixture": lambda rows: fl.sample_from_datasets([rows, rows], by="txet"),
}


@pytest.mark.parametrize("name", MISSPELT)
def test_a_misspelt_field_is_refused_at_once_and_nothing_is_read(name, tmp_path, bytes_read):
    rows = fl.read_csv(fl.from_tensor_slices(COLUMNS).write_csv(tmp_path / "out"))
    bytes_read.clear()
    with pytest.raises(KeyError, match="did you mean 'text'"):
        MISSPELT[name](rows.filter(lambda row: 1 / 0).shuffle())
    assert not bytes_read


STEPS = [
    lambda rows: rows.select("a", new="b"),
    lambda rows: rows.drop("a").concatenate(rows.drop("a")).cache().repeat(),
    lambda rows: rows.window(2).unbatch().batch(2),
    lambda rows: rows.tokenize(ids).padded_batch(2),
    lambda rows: rows.tokenize(ids).select("input_ids").pack(8),
    lambda rows: rows.tokenize(ids).select("input_ids").batch_by_tokens(9, mask=True),
    lambda rows: rows.decode_image("image", 8).ragged_batch(2),
]


@pytest.mark.parametrize("steps", STEPS)
def test_the_known_fields_are_those_of_the_elements(steps):
    rows = steps(fl.from_tensor_slices(COLUMNS | {"image": [encoded(picture(8, 8))] * 40}))
    assert set(known_fields(rows._plan)) == set(rows.at(0))
    with pytest.raises(KeyError, match="no field 'zzz'; there are"):
        rows.select("zzz")


@pytest.mark.parametrize("name", ["select", "split", "tokenize", "decode_image", "padding"])
def test_after_a_function_the_first_element_gives_the_same_error(name):
    made = MISSPELT[name](fl.from_tensor_slices(COLUMNS).map(lambda row: row))
    with pytest.raises(KeyError, match="did you mean 'text'"):
        list(made[0] if name == "split" else made)


def test_text_may_pad_every_field():
    rows = fl.from_tensor_slices({"words": [["a"], ["b", "c"]]})
    assert rows.padded_batch(2, padding_values="<pad>").at(0)["words"][0, 1] == "<pad>"


def test_a_function_may_give_any_field():
    rows = fl.from_tensor_slices(COLUMNS).map(lambda row: {"new": row["a"]})
    assert rows.select("new").at(1) == {"new": 1}
