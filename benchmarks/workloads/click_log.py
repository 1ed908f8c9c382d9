"""Click logs: a label, counts and categories with gaps, to shuffled matrices of floats and ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Contender, Workload, consume
from benchmarks.workloads.csv import memory

FILES, BUFFER, BATCH, BUCKETS = 10, 30_000, 4096, 1_000_003


@dataclass(frozen=True)
class Log:
    name: str
    rows: int
    counts: int
    categories: int
    delimiter: str
    hexadecimal: bool  # categories of eight hex digits, or else names of varying length

    @property
    def dense(self) -> list[str]:
        return [f"i{n}" for n in range(self.counts)]

    @property
    def sparse(self) -> list[str]:
        return [f"c{n}" for n in range(self.categories)]

    @property
    def names(self) -> list[str]:
        return ["label", *self.dense, *self.sparse]

    def files(self, folder: Path) -> list[Path]:
        extension = "tsv" if self.delimiter == "\t" else "csv"
        return [folder / self.name / f"day-{n}.{extension}" for n in range(FILES)]


CRITEO = Log("click-log", 1_000_000, 13, 26, "\t", hexadecimal=True)
NAMED = Log("click-log-names", 1_000_000, 5, 14, ",", hexadecimal=False)


def checksum(batch: dict[str, Any]) -> float:
    """Polars has another hash function, so of the ids only the shape and range are checked."""
    ids = batch["ids"]
    assert len(ids) == len(batch["label"]) and 0 <= ids.min() < ids.max() < BUCKETS
    counts = np.expm1(batch["x"].astype(np.float64)).round()
    return float(counts @ np.arange(1, counts.shape[1] + 1) @ (batch["label"] + ids.shape[1]))


def prepare(log: Log, folder: Path) -> float:
    """A fifth of the counts and a tenth of the categories are missing."""
    import polars as pl

    draw, rows, total = np.random.default_rng(0), log.rows // FILES, 0.0
    keys = draw.integers(0, 2**32, 100_000).tolist()
    words = pl.Series(
        [
            f"{k:08x}" if log.hexadecimal else f"{'site.example/'[: k % 14]}{k >> k % 29}"
            for k in keys
        ]
    )
    for number, path in enumerate(log.files(folder)):
        draw = np.random.default_rng([1, number])
        label = draw.integers(0, 2, rows)
        counts = draw.lognormal(2, 2, (log.counts, rows)).clip(max=50_000).astype(np.int64)
        gaps = draw.random(counts.shape) < 0.2
        total += np.arange(1, log.counts + 1) @ (counts * ~gaps) @ (label + log.categories)
        if not path.exists():
            columns = [pl.Series(label)]
            columns += [pl.Series(c).set(pl.Series(g), None) for c, g in zip(counts, gaps)]
            for _ in log.sparse:
                chosen = words.gather(draw.zipf(1.2, rows) % len(words))
                columns.append(chosen.set(pl.Series(draw.random(rows) < 0.1), None))
            path.parent.mkdir(parents=True, exist_ok=True)
            table = pl.DataFrame(dict(zip(log.names, columns)))
            table.write_csv(
                draft := path.with_suffix(".draft"), separator=log.delimiter, include_header=False
            )
            draft.rename(path)
    return float(total)


def read(log: Log, folder: Path) -> fl.Dataset:
    dtype = dict.fromkeys(log.dense, "float32") | dict.fromkeys(log.sparse, str)
    return fl.read_csv(log.files(folder), names=log.names, dtype=dtype, defaults=0)


def by_column(log: Log, folder: Path) -> Any:
    """What most people write first: a function that hashes each column, and stacks the results."""

    def features(batch: dict[str, Any]) -> dict[str, Any]:
        x = np.stack([batch[name] for name in log.dense], axis=1)
        ids = np.stack(
            [fl.strings.hash_bucket(batch[name], BUCKETS) for name in log.sparse], axis=1
        )
        return {"x": np.log1p(x), "ids": ids, "label": batch["label"]}

    def batches() -> fl.Dataset:
        return read(log, folder).map_batches(features).shuffle(BUFFER).batch(BATCH)

    return lambda check: consume(batches(), check, "label", checksum)


def with_select(log: Log, folder: Path) -> Any:
    def features(batch: dict[str, Any]) -> dict[str, Any]:
        ids = fl.strings.hash_bucket(batch["ids"], BUCKETS)
        return {"x": np.log1p(batch["x"]), "ids": ids, "label": batch["label"]}

    def batches() -> fl.Dataset:
        rows = read(log, folder).select("label", x=log.dense, ids=log.sparse)
        return rows.map_batches(features, fl.AUTOTUNE).shuffle(BUFFER).batch(BATCH)

    return lambda check: consume(batches(), check, "label", checksum)


def polars(log: Log, folder: Path) -> Any:
    import polars as pl

    schema = {"label": pl.Int64} | dict.fromkeys(log.dense, pl.Float32)
    schema |= dict.fromkeys(log.sparse, pl.String)
    draw = np.random.default_rng(0)

    def batches() -> Iterator[dict[str, Any]]:
        for path in log.files(folder):
            table = pl.read_csv(path, separator=log.delimiter, has_header=False, schema=schema)
            x = table.select(pl.col(log.dense).fill_null(0).log1p()).to_numpy(order="c")
            hashed = (pl.col(log.sparse).hash() % BUCKETS).cast(pl.Int64)
            ids = table.select(hashed).to_numpy(order="c")
            columns = {"x": x, "ids": ids, "label": table["label"].to_numpy()}
            order = draw.permutation(len(table))
            for start in range(0, len(table), BATCH):
                rows = order[start : start + BATCH]
                yield {name: column.take(rows, axis=0) for name, column in columns.items()}

    return lambda check: consume(batches(), check, "label", checksum)


def beside_polars(log: Log, others: dict[str, Contender]) -> Workload:
    contenders = {"Feedline": partial(by_column, log), "Polars": partial(polars, log), **others}
    return Workload(log.name, partial(prepare, log), contenders, {"Polars": 1.4}, checks=memory)


WORKLOADS = [
    beside_polars(CRITEO, {"Feedline, with `select`": partial(with_select, CRITEO)}),
    beside_polars(NAMED, {}),
]
