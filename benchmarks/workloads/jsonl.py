"""JSON Lines to batches: web documents, and chats, which are lists of short and escaped strings."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Round, Workload
from benchmarks.workloads.csv import memory

ROWS, BATCH = 50_000, 256
PASSES = 3  # One pass is too short to time.
POLARS = "Polars"


def _texts(random: np.random.Generator, odd_words: list[str]) -> Callable[[int], str]:
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = ["".join(random.choice(letters, size)) for size in random.integers(2, 10, 2000)]
    vocabulary = np.array(words + odd_words, object)
    return lambda count: " ".join(vocabulary[random.integers(len(vocabulary), size=count)])


def documents() -> Iterator[str]:
    """About 1.6 KB each."""
    random = np.random.default_rng(0)
    text = _texts(random, ["end.\n"] * 40 + ['"quoted"', "café", "Infinity"] * 3)
    for number in range(ROWS):
        meta = {
            "url": f"https://example.com/{text(1)}/{number}",
            "language": "en",
            "score": round(random.random(), 4),
        }
        yield json.dumps({"id": number, "text": text(random.integers(50, 410)), "meta": meta})


def chats() -> Iterator[str]:
    """Compact, with text beyond ASCII as it is, and many escapes."""
    random = np.random.default_rng(1)
    text = _texts(random, ["数据集", "привет", "\n\t", '"key":', "🙂"] * 100)
    for number in range(ROWS):
        turns = [
            {"role": ("user", "assistant")[turn % 2], "content": text(random.integers(3, 40))}
            for turn in range(2 * random.integers(1, 5))
        ]
        row = {"id": number, "messages": turns, "rewards": random.random(4).tolist()}
        yield json.dumps(row, ensure_ascii=False, separators=(",", ":"))


def _path(lines: Callable[[], Iterator[str]], folder: Path) -> Path:
    return folder / f"{lines.__name__}-{ROWS}.jsonl"


def _sum(ids: Any, texts: Any) -> float:
    return float(sum(ids) + sum(map(len, texts)))


def _row_sum(rows: Any) -> float:
    """The checksum of rows as Python's `json` gives them."""
    turns = [turn for row in rows for turn in row.get("messages", [row])]
    return _sum([row["id"] for row in rows], [t.get("content") or t["text"] for t in turns])


def prepare(lines: Callable[[], Iterator[str]], folder: Path) -> float:
    path = _path(lines, folder)
    if not path.exists():
        draft = path.with_suffix(".draft")
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines())
        draft.rename(path)
    with path.open(encoding="utf-8") as file:
        return sum(_row_sum([json.loads(line)]) for line in file)


def _rounds(batches: Callable[[], Any], checksum: Callable[[Any], float]) -> Any:
    def run(check: bool) -> Round:
        if check:
            return Round(ROWS, sum(map(checksum, batches())))
        return Round(sum(len(batch["id"]) for _ in range(PASSES) for batch in batches()))

    return run


def feedline(lines: Callable[[], Iterator[str]], folder: Path) -> Any:
    def checksum(batch: Any) -> float:
        texts = batch["text"] if "text" in batch else batch["messages"]["content"].values
        return _sum(batch["id"], texts)

    return _rounds(lambda: fl.read_jsonl(_path(lines, folder)).ragged_batch(BATCH), checksum)


def polars(lines: Callable[[], Iterator[str]], folder: Path) -> Any:
    import polars as pl

    def batches() -> Iterator[dict[str, list[Any]]]:
        table = pl.read_ndjson(_path(lines, folder))
        # Lists of scalars are much cheaper to make than a dict for each row.
        if "meta" in table.columns:
            table = table.unnest("meta")
        for part in table.iter_slices(BATCH):
            if "messages" not in part.columns:
                yield {column.name: column.to_list() for column in part}
                continue
            turns = part["messages"].explode().struct.unnest()
            yield {column.name: column.to_list() for column in [part["id"], *turns]} | {
                "lengths": part["messages"].list.len().to_list(),
                "rewards": part["rewards"].explode().to_list(),
            }

    return _rounds(batches, lambda batch: _sum(batch["id"], batch.get("text") or batch["content"]))


WORKLOADS = [
    Workload(
        name,
        partial(prepare, lines),
        {"Feedline": partial(feedline, lines), POLARS: partial(polars, lines)},
        {POLARS: 1.8},
        checks=memory,
    )
    for name, lines in [("jsonl", documents), ("jsonl-chats", chats)]
]
