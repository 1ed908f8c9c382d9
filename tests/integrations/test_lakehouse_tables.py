"""Delta and Iceberg tables, as their own libraries write them."""

import json
import re
import string
import struct

import pyarrow as pa
import pytest
from support import elements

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
    assert ordered(fl.read_parquet(tmp_path, partitions=True)) == rows(3, 4, 5).to_pylist()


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


@pytest.mark.parametrize("cause", ["other names", "deleted rows"])
def test_the_way_round_a_refused_delta_table(tmp_path, cause):
    deltalake = pytest.importorskip("deltalake")
    if cause == "other names":
        mapped = {"delta.columnMapping.mode": "name"}
        deltalake.write_deltalake(tmp_path, rows(0, 2), configuration=mapped)
    else:
        vectors = {"delta.enableDeletionVectors": "true"}
        deltalake.write_deltalake(tmp_path, rows(0, 1, 2), configuration=vectors)
        delete_row_in_place(tmp_path, 1)
    with pytest.raises(fl.DataError, match=cause) as raised:
        fl.read_parquet(tmp_path)
    advice = re.search(r"fl\.from_arrow.*", str(raised.value))[0]
    assert ordered(eval(advice, {"fl": fl, "deltalake": deltalake})) == rows(0, 2).to_pylist()


def test_an_iceberg_table(tmp_path):
    pytest.importorskip("pyiceberg")
    import pyiceberg.catalog.sql

    catalog = pyiceberg.catalog.sql.SqlCatalog("c", uri="sqlite://", warehouse=tmp_path.as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows(0).schema)
    table.append(rows(0, 1))
    table.append(rows(2))
    assert ordered(fl.read_parquet(table.location())) == rows(0, 1, 2).to_pylist()
    table.delete("n == 1")
    with pytest.raises(fl.DataError, match="Iceberg") as raised:
        fl.read_parquet(f"{table.location()}/data")
    reading, opening = re.search(r"as (.*), with table = (.*)", str(raised.value)).groups()
    names = {"fl": fl, "table": eval(opening, {"pyiceberg": pyiceberg})}
    assert ordered(eval(reading, names)) == rows(0, 2).to_pylist()
