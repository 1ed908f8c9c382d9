"""`defaults=` fills a column that some of a table's files lack."""

import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements, everywhere

import feedline as fl

WRITERS = {
    "csv": pyarrow.csv.write_csv,
    "parquet": pq.write_table,
    "arrow": pyarrow.feather.write_feather,
}
OLD = {"n": [0, 1], "x": [0.5, 1.5]}
NEW = {"price": [2.5, 3.5], "n": [2, 3], "shop": ["a", "b"], "x": [2.5, 3.5], "sold": [7, None]}
DEFAULTS = {"price": 0, "shop": "none", "sold": -1}
FILLED = [
    {"n": 0, "x": 0.5, "price": 0.0, "shop": "none", "sold": -1},
    {"n": 1, "x": 1.5, "price": 0.0, "shop": "none", "sold": -1},
    {"n": 2, "x": 2.5, "price": 2.5, "shop": "a", "sold": 7},
    {"n": 3, "x": 3.5, "price": 3.5, "shop": "b", "sold": -1},
]


@pytest.fixture(params=["csv", "parquet", "jsonl", "arrow"])
def saved(request, tmp_path):
    """Writes a file for each table, and gives their reader."""
    kind = request.param

    def save(*tables, folder="{}"):
        for number, table in enumerate(map(pa.table, tables)):
            path = tmp_path / folder.format(number) / f"part.{kind}"
            path.parent.mkdir(exist_ok=True)
            if kind == "jsonl":
                path.write_text("\n".join(map(json.dumps, table.to_pylist())))
            else:
                WRITERS[kind](table, path)
        return lambda **given: getattr(fl, f"read_{kind}")(tmp_path, **given)

    return save


@pytest.mark.parametrize("old_first", [True, False])
def test_the_files_that_lack_a_column_get_its_default(saved, old_first):
    read = saved(OLD, NEW) if old_first else saved(NEW, OLD)
    expected = FILLED if old_first else FILLED[2:] + FILLED[:2]
    assert [row for _, row in check_resume(lambda: read(defaults=DEFAULTS))] == expected
    rows = read(defaults=DEFAULTS)
    assert len({tuple(row) for row in rows}) == 1
    assert [spec.dtype.kind for _, spec in sorted(rows.element_spec.items())] == list("ifTif")
    stacked = rows.select(both=["x", "price"], old=["n", "x"], shop="shop")
    assert everywhere(stacked) == [
        {"both": [row["x"], row["price"]], "old": [row["n"], row["x"]], "shop": row["shop"]}
        for row in expected
    ]
    only = [{"sold": row["sold"]} for row in expected]
    assert everywhere(rows.select("sold")) == only
    assert everywhere(read(columns=["sold"], defaults={"sold": -1})) == only
    batches = fl.Loader(rows.shuffle().batch(4))
    assert sorted(next(iter(batches))["sold"]) == [-1, -1, -1, 7]


def test_the_type_comes_from_a_file_beyond_the_first_rows(saved):
    old = {"n": range(12_000), "x": [0.5] * 12_000}
    batch = next(iter(saved(old, OLD, NEW)(defaults=DEFAULTS).skip(11_999).batch(9)))
    assert batch["price"].tolist() == [0, 0, 0, 2.5, 3.5]
    assert batch["sold"].tolist() == [-1, -1, -1, 7, -1]


def test_a_column_that_no_file_has_needs_a_type(saved):
    read = saved(OLD, NEW, folder="year={}")
    early = {"where": lambda part: part["year"] == 0, "defaults": {"sold": -1}}
    with pytest.raises(ValueError, match="defaults names 'sold', which is not among"):
        read(**early)
    assert elements(read(**early, dtype={"sold": "int32"}).select("sold")) == [{"sold": -1}] * 2


def test_a_default_for_a_partition_column_does_not_replace_its_values(saved):
    read = saved(OLD, NEW, folder="year=202{}")
    rows = read(defaults=DEFAULTS | {"year": 0}, dtype={"year": "int32"})
    assert [row["year"] for row in rows] == [2020, 2020, 2021, 2021]


@pytest.mark.parametrize("saved", ["csv", "parquet", "arrow"], indirect=True)
@pytest.mark.parametrize("tables", [(OLD, NEW), (NEW, OLD)])
def test_only_a_column_that_is_named_may_be_absent(saved, tables):
    with pytest.raises(fl.DataError, match=r"or defaults=\{'price': value\} to fill it"):
        elements(saved(*tables)(defaults=0))


@pytest.mark.parametrize("saved", ["jsonl", "parquet", "arrow"], indirect=True)
def test_a_struct_that_older_files_lack(saved):
    read = saved({"n": [0]}, {"n": [1], "meta": [{"votes": 3, "tags": ["a"]}]})
    assert [row["meta"] for row in elements(read(defaults={"meta/votes": -1}))] == [
        {"votes": -1, "tags": []},
        {"votes": 3, "tags": ["a"]},
    ]
