"""Delta and Iceberg tables, as their own libraries write them."""

import json
import re
import string
import struct
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements

import feedline as fl


def rows(*numbers):
    return pa.table({"n": numbers, "k": ["a b/%" if n % 2 else "c" for n in numbers]})


def ordered(dataset):
    return sorted(elements(dataset), key=lambda row: row["n"])


def test_a_delta_table_after_overwrites_deletes_and_a_checkpoint(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, rows(0, 1), partition_by=["k"])
    deltalake.write_deltalake(tmp_path, rows(2, 3, 4), mode="overwrite")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()  # as the log's clean-up does
    deltalake.write_deltalake(tmp_path, rows(5), mode="append")
    deltalake.DeltaTable(tmp_path).delete("n = 2")
    pq.write_table(rows(9), tmp_path / "k=c/uncommitted.parquet")
    for files in tmp_path, tmp_path / "**/*.parquet", uploaded(tmp_path):
        assert ordered(fl.read_parquet(files)) == rows(3, 4, 5).to_pylist()
    assert ordered(fl.read_parquet(tmp_path / "k=c", partitions=False)) == [{"n": 4}]
    assert elements(fl.read_parquet(tmp_path / "k=c", columns=["k"])) == [{"k": "c"}]
    with pytest.raises(ValueError, match="partitions=False"):
        fl.read_parquet(tmp_path).as_tuple(-1)
    Path(deltalake.DeltaTable(tmp_path).file_uris()[0]).unlink()
    with pytest.raises(fl.DataError, match="log names this file, which is missing"):
        fl.read_parquet(tmp_path)


def uploaded(folder):
    url = f"memory://{folder.parent.name}-{folder.name}"
    files = (path for path in folder.rglob("*") if path.is_file())
    fsspec.filesystem("memory").pipe(
        {f"{url}/{f.relative_to(folder)}": f.read_bytes() for f in files}
    )
    return url


@pytest.mark.parametrize("settings", [{}, {"delta.columnMapping.mode": "name"}])
@pytest.mark.parametrize("values", [["10115", "80331"], ["NULL", "dog"], [2**60 + 1, 3]])
def test_a_delta_tables_partition_values_are_those_in_its_log(tmp_path, values, settings):
    deltalake = pytest.importorskip("deltalake")
    data = pa.table({"p": values, "n": [0, 1]})
    deltalake.write_deltalake(tmp_path, data, partition_by="p", configuration=settings)
    assert ordered(fl.read_parquet(tmp_path)) == data.to_pylist()


def test_a_delta_table_that_gained_a_column(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"n": [0, 1]}))
    later = pa.table({"n": [2], "votes": [7]})
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    found = [row for _, row in check_resume(lambda: fl.read_parquet(tmp_path, defaults=-1))]
    assert sorted((row["n"], row["votes"]) for row in found) == [(0, -1), (1, -1), (2, 7)]
    votes = [row["votes"] for row in fl.read_parquet(tmp_path).select("votes")]
    np.testing.assert_array_equal(np.sort(votes), [7, np.nan, np.nan])


@pytest.mark.parametrize("feature", ["catalogManaged", "aFeatureOfNextYear"])
def test_a_delta_table_with_an_unknown_reader_feature_is_refused(tmp_path, feature):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, rows(0))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": [feature], "writerFeatures": [feature]}
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(fl.DataError, match=feature):
        fl.read_parquet(tmp_path)


@pytest.mark.parametrize(
    ("extra", "library", "log"),
    [
        ("delta", "deltalake", "_delta_log/0.json"),
        ("iceberg", "pyiceberg.io", "metadata/v1.metadata.json"),
    ],
)
def test_without_its_library_a_table_says_what_to_install(
    tmp_path, save, monkeypatch, extra, library, log
):
    save("{}", log)
    pq.write_table(rows(0), save("", "data/a.parquet"))
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"feedline.storage.{extra}", raising=False)
    with pytest.raises(ImportError, match=re.escape(f"pip install 'feedline[{extra}]'")):
        fl.read_parquet(tmp_path)


def delete_row_in_place(table, row):
    """Commits an inline deletion vector: a Roaring bitmap of one row, in Z85."""
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, row)
    digits = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(">9I", bitmap + bytes(2))
    text = "".join(digits[word // 85**place % 85] for word in words for place in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 34, "cardinality": 1}
    first = map(json.loads, (table / f"_delta_log/{0:020}.json").read_text().splitlines())
    (added,) = (action["add"] for action in first if "add" in action)
    removed = {"path": added["path"], "dataChange": True}
    actions = {"remove": removed}, {"add": added | {"deletionVector": vector}}
    (table / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_the_way_round_a_refused_delta_table(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    vectors = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, rows(0, 1, 2), configuration=vectors)
    assert len(elements(fl.read_parquet(tmp_path))) == 3
    delete_row_in_place(tmp_path, 1)
    with pytest.raises(fl.DataError, match="deleted rows") as raised:
        fl.read_parquet(tmp_path)
    advice = re.search(r"fl\.from_arrow.*", str(raised.value))[0]
    assert ordered(eval(advice, {"fl": fl, "deltalake": deltalake})) == rows(0, 2).to_pylist()


@pytest.fixture
def iceberg(tmp_path):
    """Makes a table with these rows."""
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("c", uri="sqlite://", warehouse=tmp_path.as_uri())
    catalog.create_namespace("db")

    def make(data):
        table = catalog.create_table("db.t", data.schema)
        table.append(data)
        return table

    return make


def test_an_iceberg_table_after_a_delete_and_a_move(iceberg, tmp_path):
    table = iceberg(rows(0, 1))
    with table.update_spec() as change:
        change.add_identity("k")
    table.append(rows(2, 3))
    table.delete("n == 1")
    for files in table.location(), f"{table.location()}/data", uploaded(tmp_path / "db/t"):
        assert ordered(fl.read_parquet(files)) == rows(0, 2, 3).to_pylist()


def test_an_iceberg_tables_columns_go_by_their_ids(iceberg):
    table = iceberg(pa.table({"n": [1, 2], "label": [0, 0], "checked": [1, 1], "old": [5, 5]}))
    with table.update_schema() as change:
        change.delete_column("label").delete_column("old")
    with table.update_schema() as change:
        change.rename_column("checked", "label")
    table.append(pa.table({"n": [3], "label": [2]}))
    expected = table.scan().to_arrow().sort_by("n").to_pylist()
    assert ordered(fl.read_parquet(table.location())) == expected
    stacks = fl.read_parquet(table.location()).select(x=["label", "n"])
    assert sorted(row["x"].tolist() for row in stacks) == [[1, 1], [1, 2], [2, 3]]


def test_the_way_round_a_refused_iceberg_table(iceberg):
    pyiceberg = pytest.importorskip("pyiceberg")
    table = iceberg(pa.table({"n": [1], "s": [{"a": 1, "b": [{"c": 2}]}]}))
    assert next(iter(fl.read_parquet(table.location())))["s"]["a"] == 1
    with table.update_schema() as change:
        change.rename_column("s.a", "z")
    with pytest.raises(fl.DataError, match="other fields inside 's'") as raised:
        list(fl.read_parquet(table.location()))
    reading, opening = re.search(r"it as (.*), with table = (.*)", str(raised.value)).groups()
    names = {"fl": fl, "table": eval(opening, {"pyiceberg": pyiceberg})}
    assert next(iter(eval(reading, names)))["s"]["z"] == 1


def test_where_chooses_a_delta_tables_files_by_the_typed_values_in_its_log(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    days = np.array(["2023-12-31", "2024-01-01", "2024-01-01", "2024-01-02"], "datetime64[D]")
    data = pa.table({"n": range(4), "day": days, "zip": ["1", "10115", "2", None]})
    deltalake.write_deltalake(tmp_path, data, partition_by=["day", "zip"])
    later = data[3:].set_column(0, "n", [[4]]).append_column("votes", [[7]])
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    next(tmp_path.glob("day=2023*/*/*.parquet")).write_bytes(b"damaged")
    chosen = fl.read_parquet(
        tmp_path,
        where=lambda part: part["day"] >= np.datetime64("2024") and part["zip"] != "2",
        defaults={"votes": -1},
    )
    assert [(row["n"], row["votes"]) for row in ordered(chosen)] == [(1, -1), (3, -1), (4, 7)]
    assert chosen.count() == 3


def test_where_gets_an_iceberg_tables_partition_fields(iceberg, tmp_path):
    transforms = pytest.importorskip("pyiceberg.transforms")
    times = np.array(["2023-12-31T23", "2024-01-01T05", "2024-02-02T00"], "datetime64[us]")
    data = rows(0, 1, 2).append_column("at", [times])
    table = iceberg(data[:0])
    with table.update_spec() as change:
        change.add_identity("k").add_field("at", transforms.MonthTransform(), "month")

    def add(name, row):
        """Appending would need PyIceberg's Rust extension to work out the month."""
        pq.write_table(data[row : row + 1], path := tmp_path / f"db/t/{name}.parquet")
        table.add_files([path.as_uri()])

    for row in range(3):
        add(row, row)

    def chosen(where):
        return [row["n"] for row in ordered(fl.read_parquet(table.location(), where=where))]

    assert chosen(lambda part: part["k"] == "c") == [0, 2]
    assert chosen(lambda part: part["month"] >= np.datetime64("2024-01")) == [1, 2]
    with table.update_spec() as change:
        change.add_identity("n")
    add("later", 0)
    with pytest.raises(KeyError, match="asks for 'n', but this file's partition columns are"):
        chosen(lambda part: part["n"] == 0)
