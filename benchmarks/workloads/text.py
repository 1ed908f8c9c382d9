"""Lines of text to padded batches of word ids."""

from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Workload, consume

SENTENCES, WORDS, BATCH = 500_000, 50_000, 256
UNKNOWN = 1  # Id 0 is padding.
WINDOW = 4096  # lines that tuned tf.data handles at once


def corpus(folder: Path) -> str:
    return str(folder / "text" / f"sentences-{SENTENCES}.txt")


def vocabulary_file(folder: Path) -> str:
    return str(folder / "text" / "vocabulary.txt")


def checksum(batch: dict[str, Any]) -> float:
    """Independent of the order of rows and of padding, but not of a word's place in its row."""
    ids = batch["ids"]
    return float((ids @ np.arange(1, ids.shape[1] + 1)).sum())


def prepare(folder: Path) -> float:
    """Sentences of 5 to 40 words of 2 to 10 letters, by Zipf's law, with 3% unknown words."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (4 * WORDS, 10), np.uint8)
    spellings = (row[: rng.integers(2, 11)].tobytes().decode() for row in letters)
    words = np.array(["[PAD]", "[UNK]", *dict.fromkeys(spellings)], object)

    lengths = rng.integers(5, 41, SENTENCES)
    weights = 1 / np.arange(1, WORDS - 1)
    drawn = 2 + rng.choice(WORDS - 2, lengths.sum(), p=weights / weights.sum())
    unknown = rng.random(len(drawn)) < 0.03
    drawn[unknown] = rng.integers(WORDS, len(words), unknown.sum())

    path, ends = Path(corpus(folder)), lengths.cumsum()
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        Path(vocabulary_file(folder)).write_text("\n".join(words[:WORDS]) + "\n")
        path.write_text("".join(" ".join(row) + "\n" for row in np.split(words[drawn], ends[:-1])))
    places = np.arange(len(drawn)) - np.repeat(ends - lengths, lengths) + 1
    return float(np.where(unknown, UNKNOWN, drawn) @ places)


def to_ids(folder: Path) -> Any:
    vocabulary = fl.Vocabulary.from_file(vocabulary_file(folder), default=UNKNOWN)
    return lambda text: {"ids": vocabulary.lookup(fl.strings.split(text))}


def feedline(folder: Path) -> Any:
    lines = fl.read_text(corpus(folder))
    dataset = lines.map_batches(to_ids(folder), fl.AUTOTUNE).padded_batch(BATCH)
    return lambda check: consume(dataset, check, "ids", checksum)


def tf_table(folder: Path) -> Any:
    import tensorflow as tf

    lines = tf.lookup.TextFileInitializer(
        vocabulary_file(folder),
        tf.string,
        tf.lookup.TextFileIndex.WHOLE_LINE,
        tf.int64,
        tf.lookup.TextFileIndex.LINE_NUMBER,
    )
    return tf.lookup.StaticHashTable(lines, UNKNOWN)


def tf_tuned(folder: Path) -> Any:
    """Sparse operations on whole windows, from which NumPy cuts batches as wide as the window."""
    import tensorflow as tf

    table = tf_table(folder)

    def padded_ids(lines: Any) -> Any:
        words = tf.compat.v1.string_split(lines)
        return tf.scatter_nd(words.indices, table.lookup(words.values), words.dense_shape)

    options = tf.data.Options()
    options.autotune.enabled = False
    windows = (
        tf.data.TextLineDataset(corpus(folder))
        .batch(WINDOW)
        .map(padded_ids, num_parallel_calls=2, deterministic=False)
        .prefetch(2)
        .with_options(options)
    )

    def batches() -> Any:
        for ids in windows.as_numpy_iterator():
            for start in range(0, len(ids), BATCH):
                yield {"ids": ids[start : start + BATCH]}

    return lambda check: consume(batches(), check, "ids", checksum)


TUNED = "tf.data, tuned"
WORKLOADS = [Workload("words", prepare, {"Feedline": feedline, TUNED: tf_tuned}, {TUNED: 5})]
