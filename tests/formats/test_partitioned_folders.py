"""Columns in key=value folders, and the folders of Delta and Iceberg tables."""

import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


@pytest.fixture(params=["csv", "parquet"])
def table(request, tmp_path):
    """Writes a file with a column `x` in each folder, and gives the reader for them all."""

    def write(*folders, root="t", **more):
        for x, folder in enumerate(folders):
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


def test_left_unsaid_they_get_a_warning(table):
    read = table("k=a", "k=b", root="lr=0.1/t")
    with pytest.warns(fl.FeedlineWarning, match="column 'k'.*partitions=True.*partitions=False"):
        assert elements(read()) == [{"x": 0}, {"x": 1}]
    assert elements(read(partitions=False)) == elements(read(columns=["x"])) == [{"x": 0}, {"x": 1}]
    assert elements(read("k=b")) == [{"x": 1}]
    assert elements(read(partitions=True)) == [{"x": 0, "k": "a"}, {"x": 1, "k": "b"}]


@pytest.mark.parametrize("columns", [["x", "k"], ["k", "x"], ["k"], ["x"], ["j", "k"]])
def test_columns_chooses_among_them(table, columns):
    read, row = table("k=a/j=7", y=1.5), {"x": 0, "k": "a", "j": 7}
    (found,) = everywhere(read(columns=columns, partitions=True))
    assert list(found.items()) == [(name, row[name]) for name in columns]
    if "k" in columns:
        with pytest.raises(ValueError, match="pass partitions=True"):
            read(columns=columns)


def test_a_column_that_the_files_have_is_read_from_them(table):
    read = table("k=1", k="one")
    assert elements(read()) == elements(read(partitions=True)) == [{"x": 0, "k": "one"}]
    assert elements(read(columns=["k"], partitions=True)) == [{"k": "one"}]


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


@pytest.fixture
def delta(tmp_path, save):
    """Adds a commit to a table whose files hold their own names."""
    commits = []

    def commit(*actions):
        for name in (a["add"]["path"].replace("%20", " ") for a in actions if "add" in a):
            pq.write_table(pa.table({"name": [name]}), save("", name))
        save("\n".join(map(json.dumps, actions)), f"_delta_log/{len(commits):020}.json")
        commits.append(actions)

    return commit


def add(path, **more):
    return {"add": {"path": path, **more}}


def names(files):
    return [row["name"] for row in fl.read_parquet(files, partitions=False)]


def test_a_delta_table_gives_its_live_files(delta, tmp_path):
    delta(add("k=1/old.parquet"), add("k=2/a%20b.parquet"))
    delta({"remove": {"path": "k=1/old.parquet"}}, add("k=1/new.parquet"))
    pq.write_table(pa.table({"name": ["uncommitted"]}), tmp_path / "k=1/z.parquet")
    for files in "", "**/*.parquet", "*/*":
        assert names(tmp_path / files) == ["k=1/new.parquet", "k=2/a b.parquet"]
    assert names(tmp_path / "k=1") == names(tmp_path / "k=1/*.parquet") == ["k=1/new.parquet"]
    assert names(tmp_path / "k=1/old.parquet") == ["k=1/old.parquet"]
    (tmp_path / "k=2/a b.parquet").unlink()
    with pytest.raises(fl.DataError, match="a b.parquet: the Delta table's log names this file"):
        names(tmp_path)


def vector(name):
    return {"deletionVector": {"pathOrInlineDv": name}}


@pytest.mark.parametrize(
    "actions",
    [
        [add("a.parquet", **vector("2")), {"remove": {"path": "a.parquet"}}],
        [{"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}],
        [add("b.parquet", **vector("2")), {"remove": {"path": "b.parquet", **vector("1")}}],
    ],
)
def test_a_delta_table_that_its_files_do_not_show_is_refused(delta, tmp_path, actions):
    delta(add("a.parquet"))
    delta(*actions)
    with pytest.raises(fl.DataError, match="this Delta table .*fl.from_arrow"):
        names(tmp_path)


def test_an_iceberg_table_is_read_only_if_all_its_files_are_live(save, tmp_path):
    def snapshot(number, files):
        pq.write_table(pa.table({"name": [f"{number}"]}), save("", f"data/{number}.parquet"))
        snapshots = [{"snapshot-id": number, "summary": {"total-data-files": f"{files}"}}]
        metadata = {"current-snapshot-id": number, "snapshots": snapshots}
        save(json.dumps(metadata), f"metadata/v{number}.metadata.json")

    snapshot(9, files=1)
    assert names(tmp_path) == names(tmp_path / "data") == ["9"]
    snapshot(10, files=1)
    for files in "", "data", "data/*.parquet", "**/*.parquet":
        with pytest.raises(fl.DataError, match="Iceberg.*v10.metadata.json"):
            names(tmp_path / files)


def test_folders_named_data_and_metadata_need_not_be_a_table(save, tmp_path):
    for name in "data", "metadata":
        pq.write_table(pa.table({"name": [name]}), save("", f"{name}/a.parquet"))
    assert names(tmp_path) == ["data", "metadata"]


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
