"""The table behind the CSV and TFRecord workloads: rows of nine floats, in 20 files."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl

ROWS, FILES, BUFFER, CYCLE = 2_000_000, 20, 10_000, 5
FEATURES = [f"f{i}" for i in range(8)]
SCHEMA = {"x": fl.FixedLen([8], "float32"), "y": fl.FixedLen([1], "float32")}


def table() -> dict[str, np.ndarray]:
    """Normal numbers with six decimals, as a program would print them."""
    values = np.random.default_rng(0).standard_normal((ROWS, 9)).round(6).astype(np.float32)
    return {"x": values[:, :8].copy(), "y": values[:, 8:].copy()}


def checksum(batch: dict[str, Any]) -> float:
    """Independent of the order of rows, but not of which label stands beside which features."""
    x, y = np.asarray(batch["x"], np.float64), np.asarray(batch["y"], np.float64)
    return float((np.abs(x) @ np.arange(1.0, 9.0)) @ (np.abs(y[:, 0]) + 1))


def csv_files(folder: Path) -> list[str]:
    return sorted(map(str, (folder / "csv").glob("part-*.csv")))


def prepare_csv(folder: Path) -> float:
    data = table()
    if len(csv_files(folder)) != FILES:
        columns = dict(zip([*FEATURES, "label"], [*data["x"].T, data["y"][:, 0]], strict=True))
        fl.from_tensor_slices(columns).write_csv(folder / "csv" / "part", FILES, overwrite=True)
    return checksum(data)


def record_files(folder: Path, compression: str | None) -> list[str]:
    return sorted(map(str, (folder / f"records-{compression}").glob("part-*")))


def prepare_records(compression: str | None, folder: Path) -> float:
    """Gzip comes from zlib at its default level, as TensorFlow writes it."""
    data = table()
    if len(record_files(folder, compression)) != FILES:
        prefix = folder / f"records-{compression}" / "part"
        for path in map(
            Path, fl.from_tensor_slices(data).write_tfrecord(prefix, FILES, overwrite=True)
        ):
            if compression:
                path.write_bytes(gzip.compress(path.read_bytes(), 6))
    return checksum(data)
