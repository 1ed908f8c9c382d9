"""`where=` gives the rows that a filter would, without opening the other files."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements

import feedline as fl

WRITERS = {
    "csv": pyarrow.csv.write_csv,
    "parquet": pq.write_table,
    "arrow": pyarrow.feather.write_feather,
}
DAYS = "2023-12-31", "2024-01-01", "2024-01-02"


@pytest.fixture(params=["csv", "parquet", "jsonl", "arrow"])
def read(request, tmp_path):
    """Reads a table of 4 rows for each day and shop."""
    kind = request.param
    for number, (day, shop) in enumerate((day, shop) for day in DAYS for shop in (9, 10)):
        (folder := tmp_path / f"table/day={day}/shop={shop}").mkdir(parents=True)
        table, path = pa.table({"n": range(4 * number, 4 * number + 4)}), folder / f"part.{kind}"
        if kind == "jsonl":
            path.write_text("\n".join(map(json.dumps, table.to_pylist())))
        else:
            WRITERS[kind](table, path)
    return lambda **given: getattr(fl, f"read_{kind}")(tmp_path / "table", **given)


def numbers(dataset):
    return [row["n"] for row in elements(dataset)]


def recent(part):
    return part["day"] >= "2024" and part["shop"] > 9


def test_other_files_are_never_opened(read, tmp_path):
    for path in tmp_path.glob("table/day=2023*/*/*"):
        path.write_bytes(b"\0\xff damaged")
    found = [row for _, row in check_resume(lambda: read(where=recent))]
    assert found == [
        {"n": n, "day": DAYS[n // 8], "shop": 10} for n in [*range(12, 16), *range(20, 24)]
    ]
    assert read(where=recent).count() == 8
    assert len(fl.Loader(read(where=recent).shuffle().batch(2), rank=1, world_size=2)) == 4
    for arguments in {"columns": ["n"]}, {"partitions": False}:
        assert elements(read(where=recent, **arguments)) == [{"n": row["n"]} for row in found]


def test_rows_keep_their_columns_seeds_and_parts(read):
    def one_folder(part):
        return part["day"] == DAYS[1] and part["shop"] == 9

    def seeded(rows):
        return rows.split([0.5, 0.5])[0].map(lambda row, seed: row | {"seed": seed}, seed=0)

    expected = elements(seeded(read()).filter(one_folder))
    assert elements(seeded(read(where=one_folder))) == expected != []


def test_states_caches_and_counts_go_by_the_files_that_were_chosen(read, tmp_path):
    def shop(number):
        return read(where=lambda part: part["shop"] == number)

    for number, first in (9, 0), (10, 4), (9, 0):
        expected = [n + day for day in (0, 8, 16) for n in range(first, first + 4)]
        assert numbers(shop(number).cache(tmp_path / "cache")) == expected
        few = shop(number).filter(lambda row: row["n"] < 11).shuffle().batch(1)
        assert len(fl.Loader(few)) == sum(n < 11 for n in expected)
    with shop(9).iterator() as rows, pytest.raises(ValueError, match="other data"):
        shop(10).iterator().load_state_dict(rows.state_dict())


def test_dtype_holds_for_the_values_that_the_function_gets(read):
    chosen = read(
        columns=["n"],
        dtype={"day": "datetime64[D]"},
        where=lambda part: part["day"] < np.datetime64("2024-01"),
    )
    assert numbers(chosen) == list(range(8))


def test_mistakes_are_refused(read, tmp_path, save):
    with pytest.raises(KeyError, match=r"asks for 'n'.*\['day', 'shop'\].*filter"):
        read(where=lambda part: part["n"] > 3)
    with pytest.raises(FileNotFoundError, match=r"false for all 6 files.*2023-12-31"):
        read(where=lambda part: part["shop"] == "9")
    with pytest.raises(TypeError, match="must return True or False, not None"):
        read(where=lambda part: None)
    with pytest.raises(TypeError, match="where must be a function"):
        read(where="shop = 9")
    with pytest.raises(ValueError, match="has none, such as a folder named key=value"):
        fl.read_csv(save("n\n1\n"), where=recent)
