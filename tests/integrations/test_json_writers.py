"""JSON as pandas, Polars and DuckDB write it."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import elements

import feedline as fl

ROWS = [
    {"n": 1, "url": "a/é🙂\n", "x": 0.25, "turns": [{"role": "user"}], "meta": {"ok": True}},
    {"n": None, "url": "", "x": 1e-5, "turns": [], "meta": {"ok": False}},
]
WRITERS = {
    "pandas lines": lambda path: pd.DataFrame(ROWS).to_json(path, orient="records", lines=True),
    "pandas array": lambda path: pd.DataFrame(ROWS).to_json(path, orient="records", indent=2),
    "polars lines": lambda path: pl.DataFrame(ROWS).write_ndjson(path),
    "polars array": lambda path: pl.DataFrame(ROWS).write_json(path),
    "duckdb array": lambda path: duckdb.from_arrow(pa.Table.from_pylist(ROWS)).query(
        "t", f"COPY t TO '{path}' (ARRAY true)"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_come_back(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "rows.json")
    assert list(fl.read_jsonl(path, dtype="json")) == ROWS
    first, second = elements(fl.read_jsonl(path, dtype={"n": "int32"}, defaults={"n": -1}))
    assert first == {**ROWS[0], "turns": {"role": ["user"]}} and type(first["n"]) is int
    assert second == {**ROWS[1], "n": -1, "turns": {"role": []}}
