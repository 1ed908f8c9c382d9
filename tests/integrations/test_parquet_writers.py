"""Parquet files and Arrow tables as pandas, Polars, DuckDB and Hugging Face make and read them."""

import datetime
import subprocess
import sys

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
from support import elements, everywhere

import feedline as fl

MOMENT = datetime.datetime(2024, 2, 29, 12, 30)
ROWS = [
    {"n": 1, "town": "Oslo", "at": MOMENT, "tags": ["a", "é"], "place": {"x": 0.5, "name": "p"}},
    {"n": 2, "town": "Lima", "at": MOMENT, "tags": [], "place": {"x": 1.5, "name": "q"}},
]


def test_shards_from_four_writers_are_one_dataset(tmp_path):
    frame = pl.DataFrame(ROWS).with_columns(pl.col("town").cast(pl.Categorical))
    pd.DataFrame(ROWS).astype({"town": "category", "n": "Int64"}).to_parquet(tmp_path / "a.parquet")
    frame.write_parquet(tmp_path / "b.parquet")
    duckdb.from_arrow(frame.to_arrow()).write_parquet(str(tmp_path / "c.parquet"))
    datasets.Dataset.from_list(ROWS).to_parquet(tmp_path / "d.parquet")
    paths = sorted(tmp_path.iterdir())
    for first in range(4):
        assert elements(fl.read_parquet(paths[first:] + paths[:first])) == ROWS * 4


def test_tables_in_memory():
    frame = pl.DataFrame(ROWS).with_columns(pl.col("town").cast(pl.Enum(["Lima", "Oslo"])))
    for table in frame, pd.DataFrame(ROWS), duckdb.from_arrow(frame.to_arrow()):
        assert elements(fl.from_arrow(table)) == ROWS


def test_duckdb_types(tmp_path):
    query = """select '{"a": [1]}'::json j, map {'k': 1} m, 1.50::decimal(9, 2) d, [1, 2]::int[2] v,
        time '01:02:03' t, '00000000-0000-0000-0000-000000000001'::uuid u, null z"""
    duckdb.sql(query).write_parquet(path := str(tmp_path / "a.parquet"))
    (row,) = everywhere(fl.read_parquet(path))
    assert row == {
        "j": '{"a": [1]}',
        "m": {"key": ["k"], "value": [1]},
        "d": "1.50",
        "v": [1, 2],
        "t": "01:02:03.000000",
        "u": bytes(15) + b"\1",
        "z": "",
    }
    (row,) = fl.read_parquet(path, columns=["j", "m"], dtype="json")
    assert row == {"j": {"a": [1]}, "m": {"k": 1}}


def test_images_audio_and_arrays_from_the_hub(tmp_path):
    files = [{"bytes": np.random.default_rng(i).bytes(300_000), "path": None} for i in range(9)]
    files[4] = {"bytes": None, "path": "4.png"}
    grids = np.arange(54).reshape(9, 2, 3)
    features = datasets.Features(
        image=datasets.Image(decode=False),
        label=datasets.ClassLabel(num_classes=9),
        grid=datasets.Array2D((2, 3), "int32"),
    )
    data = datasets.Dataset.from_dict({"image": files, "label": range(9), "grid": grids}, features)
    data.to_parquet(path := tmp_path / "train.parquet", batch_size=4)
    rows = everywhere(fl.read_parquet(path))
    assert [row["image"]["bytes"] for row in rows] == [file["bytes"] or b"" for file in files]
    assert (rows[4]["image"]["path"], rows[4]["label"]) == ("4.png", 4)
    for dataset in fl.read_parquet(path), fl.from_arrow(data.data.table):
        np.testing.assert_array_equal(next(iter(dataset.batch(9)))["grid"], grids)
    without_datasets = f"import feedline; print(feedline.read_parquet({str(path)!r}).element_spec)"
    shown = subprocess.check_output([sys.executable, "-c", without_datasets], text=True)
    assert shown.strip() == str(fl.read_parquet(path).element_spec)


def test_others_read_what_feedline_writes(tmp_path):
    pl.DataFrame(ROWS).with_columns(j=pl.lit('{"a": 1}')).write_parquet(tmp_path / "in.parquet")
    rows = fl.read_parquet(tmp_path / "in.parquet", dtype={"j": "json"})
    (path,) = rows.write_parquet(tmp_path / "out", nested=True)
    assert pl.read_parquet(path).drop("j").to_dicts() == ROWS
    assert pd.read_parquet(path)["place"].tolist() == [row["place"] for row in ROWS]
    assert duckdb.read_parquet(path).select("place.x, j->>'a'").fetchall() == [
        (0.5, "1"),
        (1.5, "1"),
    ]
    (path,) = fl.from_tensor_slices({"v": np.ones((1, 2, 3), "f")}).write_parquet(tmp_path / "v")
    assert pl.read_parquet(path).schema["v"] == pl.Array(pl.Float32, (2, 3))
