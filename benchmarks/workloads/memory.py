"""Peak memory under a small `memory_limit`, on inputs that could get past it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from benchmarks.harness import Result, Round, Workload

LIMIT = 64 << 20


def once(path: Path, make: Callable[[Path], Any]) -> None:
    if not path.exists():
        make(draft := path.with_name(f"draft-{path.name}"))
        draft.rename(path)


def prepare_memory(folder: Path) -> None:
    def dictionary(path: Path) -> None:
        repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, "int32"), ["x" * 30_000])
        pq.write_table(pa.table({"s": repeated}), path, compression="zstd", store_schema=False)

    header = ",".join(f"k{number}" for number in range(100))
    once(folder / "dictionary.parquet", dictionary)
    once(
        folder / "ones.csv",
        lambda path: path.write_text(f"{header}\n" + ("1," * 99 + "1\n") * 600_000),
    )
    once(folder / "commas.csv", lambda path: path.write_text("a,b\n1,2\n1" + "," * 10**7 + "1\n"))
    once(folder / "map.npy", lambda path: np.save(path, np.ones((1 << 17, 1024), np.float32)))


def refused(folder: Path) -> Any:
    try:
        return list(fl.read_csv(folder / "commas.csv"))
    except fl.DataError:
        return []


def shards(folder: Path) -> Any:
    rows = fl.range(3_000_000).map_batches(lambda n: {"x": np.tile(np.sqrt(n)[:, None], 16)})
    return rows.write_parquet(folder / "memory-shards" / "x", 128, overwrite=True)


MEMORY_CASES: dict[str, Callable[[Path], Any]] = {
    "Feedline": lambda _: fl.range(9).batch(2),
    "views of blocks": lambda d: (
        fl.read_csv(d / "ones.csv")
        .enumerate()
        .map_batches(lambda _, row: row["k0"])
        .shuffle()
        .batch(999)
    ),
    "select, shuffle": lambda d: (
        fl.read_csv(d / "ones.csv", on_error="skip").select("k0").shuffle().batch(999)
    ),
    "Parquet dictionary": lambda d: fl.read_parquet(d / "dictionary.parquet"),
    "128 Parquet shards": shards,
    "results that grow": lambda _: fl.range(30_600).map(
        lambda i: np.ones(1 if i < 30_000 else 250_000, "float32")
    ),
    "large batch results": lambda _: fl.range(400).map_batches(
        lambda i: np.ones((len(i), 2 << 20), "uint8")
    ),
    "memory map": lambda d: fl.from_tensor_slices(np.load(d / "map.npy", "r")).shuffle().batch(64),
    "a row of commas": refused,
}


def memory_case(name: str, folder: Path) -> Any:
    def run(check: bool) -> Round:
        most = 0
        with fl.options(memory_limit=LIMIT):
            for number, _ in enumerate(MEMORY_CASES[name](folder)):
                if name == "memory map" and number % 50 == 0:
                    most = max(
                        most,
                        int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]),
                    )
        # The pages of a mapped file count in the peak, though the system can drop them at will.
        return Round(1, notes={"private_mb": most * 1024 / 1e6} if most else {})

    return run


def within_limit(results: dict[str, Result]) -> dict[str, bool]:
    idle = results["Feedline"].peak_mb
    extra = {name: r.notes.get("private_mb", r.peak_mb) - idle for name, r in results.items()}
    del extra["Feedline"]
    return {
        f"{name}: {max(mb, 0):.0f} MB above idle; at most 250": mb <= 250
        for name, mb in extra.items()
    }


WORKLOADS = [
    Workload(
        "memory-limit",
        prepare_memory,
        {name: partial(memory_case, name) for name in MEMORY_CASES},
        {},
        "passes",
        checks=within_limit,
        rounds=1,
    ),
]
