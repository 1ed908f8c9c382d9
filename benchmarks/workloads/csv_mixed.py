"""A second shape of CSV, as pandas saves a table: floats at full precision, integers, gaps, quoted
text and CRLF. Feedline and Polars infer the types."""

from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Workload, consume
from benchmarks.tables import BUFFER, CYCLE
from benchmarks.workloads.csv import POLARS, memory

ROWS, FILES, BATCH = 1_000_000, 10, 1024
FEATURES = ["latitude", "longitude", "rate", "rooms", "age", "price"]
PLACES = ["INLAND", "NEAR BAY", "Portland, OR", 'the "old" town', "ISLAND", "São Paulo"]


def files(folder: Path) -> list[str]:
    return [str(folder / "csv-mixed" / f"homes-{n}.csv") for n in range(FILES)]


def checksum(batch: dict[str, Any]) -> float:
    x = np.nan_to_num(np.asarray(batch["x"], np.float32)).astype(np.float64)
    return float(np.abs(x) @ [1, 2, 1e4, 4, 5, 1e-3] @ (np.asarray(batch["y"]) + 1))


def prepare(folder: Path) -> float:
    import polars as pl

    rows, total = ROWS // FILES, 0.0
    for number, path in enumerate(map(Path, files(folder))):
        draw = np.random.default_rng([2, number])
        columns = {
            "latitude": draw.uniform(-90, 90, rows),
            "longitude": draw.normal(0, 60, rows).round(4),
            "place": draw.choice(PLACES, rows),
            "rate": draw.lognormal(-9, 3, rows).clip(max=1),
            "rooms": draw.poisson(4, rows),
            "age": np.where(draw.random(rows) < 0.1, np.nan, draw.integers(0, 120, rows)),
            "price": draw.lognormal(12, 1, rows).round(2),
            "sold": draw.integers(0, 2, rows),
        }
        x = np.column_stack([columns[name] for name in FEATURES])
        total += checksum({"x": x, "y": columns["sold"]})
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".draft")
            pl.DataFrame(columns, nan_to_null=True).write_csv(draft, line_terminator="\r\n")
            draft.rename(path)
    return total


def feedline(folder: Path) -> Any:
    def batches() -> fl.Dataset:
        rows = fl.read_csv(files(folder), cycle_length=CYCLE).select("place", x=FEATURES, y="sold")
        return rows.shuffle(BUFFER).batch(BATCH)

    return lambda check: consume(batches(), check, "y", checksum)


def polars(folder: Path) -> Any:
    import polars as pl

    def table_checksum(table: Any) -> float:
        return checksum({"x": table[FEATURES].to_numpy(), "y": table["sold"]})

    return lambda check: consume(map(pl.read_csv, files(folder)), check, "sold", table_checksum)


WORKLOADS = [
    Workload(
        "csv-mixed",
        prepare,
        {"Feedline": feedline, POLARS: polars},
        {POLARS: 1.75},
        checks=memory,
    )
]
