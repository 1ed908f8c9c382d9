"""CSV to shuffled batches."""

from pathlib import Path
from typing import Any

import feedline as fl
from benchmarks import tf_data
from benchmarks.harness import Result, Round, Workload, consume
from benchmarks.tables import BUFFER, CYCLE, FEATURES, checksum, csv_files, prepare_csv

DEFAULTS = [[0.0]] * 9
BATCH = 1024


def rows(files: list[str]) -> fl.Dataset:
    return fl.read_csv(files, dtype="float32", cycle_length=CYCLE).select(x=FEATURES, y=["label"])


def feedline(folder: Path) -> Any:
    files = csv_files(folder)
    return lambda check: consume(rows(files).shuffle(BUFFER).batch(BATCH), check, "y", checksum)


def tf_tuned(folder: Path) -> Any:
    import tensorflow as tf

    def parse(lines: Any) -> Any:
        columns = tf.io.decode_csv(lines, DEFAULTS, use_quote_delim=False)
        return {"x": tf.stack(columns[:8], 1), "y": columns[8][:, None]}

    batches = tf_data.tuned(
        csv_files(folder), lambda f: tf.data.TextLineDataset(f).skip(1), parse, BATCH
    )
    return lambda check: consume(batches(), check, "y", checksum)


def polars(folder: Path) -> Any:
    """Only reads: it has no shuffle, stacking or batches to pay for."""
    import polars as pl

    schema = dict.fromkeys([*FEATURES, "label"], pl.Float32)

    def table_checksum(table: Any) -> float:
        return checksum({"x": table[FEATURES], "y": table[["label"]]})

    def run(check: bool) -> Round:
        tables = (pl.read_csv(path, schema=schema) for path in csv_files(folder))
        return consume(tables, check, "label", table_checksum)

    return run


def memory(results: dict[str, Result]) -> dict[str, bool]:
    return {"peak memory under 400 MB": results["Feedline"].peak_mb < 400}


POLARS, TUNED = "Polars, reading only", "tf.data, tuned"
WORKLOADS = [
    Workload(
        "csv",
        prepare_csv,
        {"Feedline": feedline, POLARS: polars, TUNED: tf_tuned},
        {POLARS: 1.75, TUNED: 13},
        checks=memory,
    )
]
