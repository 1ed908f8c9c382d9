"""Columns in key=value folders."""

import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


@pytest.fixture(params=["csv", "parquet", "jsonl"])
def table(request, tmp_path, save):
    """Writes a file with a column `x` in each folder, and gives the reader for them all."""

    def write(*folders, root="t", **more):
        for x, folder in enumerate(folders):
            if request.param == "jsonl":
                save(json.dumps({"x": x, **more}), f"{root}/{folder}/part.jsonl")
                continue
            rows = fl.from_tensor_slices({"x": [x], **{name: [v] for name, v in more.items()}})
            getattr(rows, f"write_{request.param}")(tmp_path / root / folder / "part")
        read = getattr(fl, f"read_{request.param}")
        return lambda files="", **given: read(tmp_path / root / files, **given)

    return write


def test_folders_become_columns(table):
    read = table("year=2023/city=a%2Fb/ok=true/z=01/r=0.5", "year=2024/city=Köln/ok=False/z=2/r=2")
    rows = [
        {"x": 0, "year": 2023, "city": "a/b", "ok": True, "z": "01", "r": 0.5},
        {"x": 1, "year": 2024, "city": "Köln", "ok": False, "z": "2", "r": 2.0},
    ]
    assert [row for _, row in check_resume(lambda: read(partitions=True))] == rows
    assert elements(read("year=2023", partitions=True).select("year")) == [{"year": 2023}]
    shares = [elements(read(partitions=True).distribute(rank, 2))[0] for rank in range(2)]
    assert sorted(shares, key=lambda row: row["x"]) == rows


def test_they_come_by_default(table):
    read = table("k=a", "k=b", root="lr=0.1/t")
    assert elements(read()) == [{"x": 0, "k": "a"}, {"x": 1, "k": "b"}]
    assert elements(read(partitions=False)) == elements(read(columns=["x"])) == [{"x": 0}, {"x": 1}]
    assert elements(read("k=b")) == [{"x": 1}]
    for given in {"partitions": True}, {"columns": ["x", "k"]}, {"dtype": {"k": str}}:
        assert elements(read("k=b", **given)) == [{"x": 1, "k": "b"}]


@pytest.mark.parametrize("choice", [-1, slice(1, None), slice(0, -1), [0, -2]])
def test_a_position_that_they_would_move_is_refused(table, choice):
    read = table("k=7", y=5)
    for rows in read(), read().shuffle().batch(1), read().concatenate(read()):
        with pytest.raises(ValueError, match="'k'.*partitions=True.*partitions=False"):
            rows.select(label=choice)
        with pytest.raises(ValueError, match="partitions=False"):
            rows.as_tuple(0, choice)


def test_positions_with_one_meaning(table):
    read = table("k=7", y=5)
    assert elements(read().as_tuple(0, 1, "k")) == elements(read().as_tuple()) == [(0, 5, 7)]
    assert elements(read(partitions=False).as_tuple(-1)) == [(5,)]
    for rows in read(partitions=True), read(columns=["x", "k"]), read().select("x", "k"):
        assert elements(rows.as_tuple(-1)) == [(7,)]


def test_a_column_has_one_type_whichever_folders_are_read(table):
    read = table("year=2023/month=09", "year=2024/month=10")
    for files in "", "year=2024", "year=2024/month=10", "*/month=1?/*":
        last = elements(read(files, partitions=True))[-1]
        assert (last["year"], last["month"]) == (2024, "10")


@pytest.mark.parametrize("columns", [["x", "k"], ["k", "x"], ["k"], ["x"], ["j", "k"]])
def test_columns_chooses_among_them(table, columns):
    read, row = table("k=a/j=7", y=1.5), {"x": 0, "k": "a", "j": 7}
    (found,) = everywhere(read(columns=columns, partitions=True))
    assert list(found.items()) == [(name, row[name]) for name in columns]
    assert elements(read(columns=columns)) == [found]


def test_a_column_that_the_files_have_is_read_from_them(table):
    read = table("k=1", k="one")
    assert elements(read()) == elements(read(partitions=True)) == [{"x": 0, "k": "one"}]
    assert elements(read(columns=["k"], partitions=True)) == [{"k": "one"}]
    assert elements(read(columns=["x", "k"])) == [{"x": 0, "k": "one"}]


def test_types_and_missing_values(table):
    null = "__HIVE_DEFAULT_PARTITION__"
    read = table("n=7/s=a/day=2024-01-31", f"n={null}/s={null}/day={null}")

    def last(**given):
        return list(read(partitions=True, **given))[-1]

    assert math.isnan(last()["n"]) and last()["s"] == ""
    assert last(defaults={"n": -1, "s": "?"}) == {"x": 1, "n": -1, "s": "?", "day": ""}
    first = next(iter(read(partitions=True, dtype={"n": str, "day": "datetime64[D]"})))
    assert (first["n"], first["day"].tolist().day) == ("7", 31)
    with pytest.raises(ValueError, match=r"pass dtype=\{'s': str\}"):
        last(dtype={"s": "int64"})
    assert last(dtype={"s": str})["s"] == ""


def test_a_file_outside_the_partitions_is_named(table):
    read = table("k=a", "other")
    with pytest.raises(fl.DataError, match="other/part.*partitions=False"):
        read(partitions=True)
    assert len(elements(read(partitions=False))) == 2


def test_folders_named_data_and_metadata_need_not_be_a_table(save, tmp_path):
    for name in "data", "metadata":
        pq.write_table(pa.table({"name": [name]}), save("", f"{name}/a.parquet"))
    assert [row["name"] for row in fl.read_parquet(tmp_path)] == ["data", "metadata"]


def test_columns_may_be_one_name(table):
    assert elements(table("year=1")(columns="year", partitions=True)) == [{"year": 1}]


def test_positions_and_na_values_reach_the_folders_of_a_csv_table(save, tmp_path):
    for year in "2024", "unknown":
        save("x,y\n1,2\n", f"year={year}/a.csv")
    given = {"columns": ["year", 1], "na_values": {"year": "unknown"}, "defaults": -1}
    rows = elements(fl.read_csv(tmp_path, partitions=True, **given))
    assert [list(row.items()) for row in rows] == [[("year", n), ("y", 2)] for n in (2024, -1)]


def test_folders_that_would_be_one_number_stay_text(table):
    rows = table("version=1.1", "version=1.10")(partitions=True)
    assert [row["version"] for row in rows] == ["1.1", "1.10"]


def test_the_loader_gives_each_rank_its_folders_values(table):
    batches = table("k=0", "k=1", "k=2", "k=3")(partitions=True).shuffle().batch(4)
    halves = [next(iter(fl.Loader(batches, rank=rank, world_size=2))) for rank in range(2)]
    pairs = sorted(pair for half in halves for pair in zip(half["x"], half["k"]))
    assert pairs == [(n, n) for n in range(4)]


@pytest.mark.parametrize(("dtype", "values"), [(str, ["0", "7"]), (bytes, [b"0", b"7"])])
def test_one_dtype_for_all_columns_holds_for_the_folders_too(table, dtype, values):
    (row,) = table("k=7")(partitions=True, dtype=dtype)
    assert list(row.values()) == values
