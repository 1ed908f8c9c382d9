"""Pipelines whose orders and states were recorded with the first release, commit 4006d0b.

Their functions' code is part of those states, so add to this file and change nothing in it.
`python tests/released.py` makes the recordings, and must be run with that release installed.
The "orders" of pipelines 16, 108, 123, 305 and 321 are today's instead: that release gave the
rows of `flat_map` seeds that followed the shuffle. Their states still give what that release gave.
"""

import hashlib
import json
import pickle
import random
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from models import Recorder, batches
from support import plain

import feedline as fl

FOLDER = Path(__file__).parent / "golden" / "released"
FILES = FOLDER / "files"
SIZES = {"a": 41, "b": 3, "c": 0, "d": 27}


def n_of(row):
    return row["n"]


def divisible(n, by):
    return n % by == 0


class Odd:
    def __call__(self, n):
        return n % 2


def reader(read, pattern, **fixed):
    def source(draw):
        options = {
            "cycle_length": draw.choice([1, 1, 2, 3]),
            "block_length": draw.choice([1, 1, 4]),
            "shuffle_files": draw.random() < 0.3,
        }
        return read(FILES / pattern, **options, **fixed)

    return source


def numbers_in(read, pattern, **fixed):
    return lambda draw: reader(read, pattern, **fixed)(draw).select("n").map_batches(n_of)


# Each source gives integers. Ranks can share those in the first table.
DIVISIBLE = {
    "range": lambda draw: fl.range(draw.randint(0, 9), 70, draw.randint(1, 2)),
    "slices": lambda _: fl.from_tensor_slices({"n": np.arange(53), "s": ["é"] * 53}).map(n_of),
    "arrow": lambda _: fl.from_arrow(pa.table({"n": range(47)})).map(n_of),
    "csv": numbers_in(fl.read_csv, "*.csv"),
    "csv stacked": lambda draw: (
        reader(fl.read_csv, "*.csv")(draw).as_tuple(["n", "v"]).map(lambda x: int(x[0]))
    ),
    "jsonl": numbers_in(fl.read_jsonl, "*.jsonl"),
    "parquet": numbers_in(fl.read_parquet, "*.parquet"),
    "tfrecord": numbers_in(fl.read_tfrecord, "plain"),
    "tfrecord.gz": numbers_in(fl.read_tfrecord, "packed"),
    "csv.gz": numbers_in(fl.read_csv, "zipped"),
    "text": lambda draw: reader(fl.read_text, "*.txt")(draw).map(int),
    "utf-16": lambda draw: reader(fl.read_text, "*.u16", encoding="utf-16")(draw).map(int),
    "conll": lambda draw: reader(fl.read_conll, "*.conll")(draw).map(lambda s: int(s["tokens"][0])),
    "records": lambda draw: reader(fl.read_records, "plain")(draw).map(lambda raw: sum(raw)),
}
SOURCES = DIVISIBLE | {
    "generator": lambda _: fl.from_generator(lambda stop: iter(range(stop)), args=[45]),
    "skipping": numbers_in(fl.read_csv, "bad.tsv", on_error="skip", dtype="int64"),
    "list_files": lambda draw: fl.list_files(FILES / "*.txt", draw.random() < 0.5).interleave(
        lambda path: fl.read_text(path).map(int), 3, 2
    ),
}


def sequences(ds):
    return ds.map(lambda n: np.full(1 + n % 5, n))


def first_items(ds):
    return ds.unbatch().map(lambda items: int(items[0]))


STEPS = {
    "shuffle": lambda ds, draw: ds.shuffle(draw.randint(1, 9), draw.randint(0, 9)),
    "fixed shuffle": lambda ds, _: ds.shuffle(4, reshuffle_each_iteration=False),
    "global shuffle": lambda ds, draw: ds.shuffle(seed=draw.randint(0, 9)),
    "filter": lambda ds, _: ds.filter(lambda n: n % 7 != 3),
    "partial": lambda ds, _: ds.map(lambda n: n - n % 4 // 3).filter(partial(divisible, by=1)),
    "callable": lambda ds, _: ds.map(lambda n: n + (n % 4 == 0)).filter(Odd()),
    "filter_batches": lambda ds, _: ds.filter_batches(lambda n: n % 5 != 1),
    "take_while": lambda ds, _: ds.take_while(lambda n: n != 215),
    "seeded": lambda ds, _: ds.map(lambda n, seed: n + seed % 3, seed=2),
    "seeded batches": lambda ds, _: ds.map_batches(lambda n, seed: n + seed % 3, 2, seed=5),
    "repeat": lambda ds, _: ds.repeat(2),
    "endless": lambda ds, _: ds.repeat().take(90),
    "skip": lambda ds, draw: ds.skip(draw.randint(0, 12)),
    "take": lambda ds, draw: ds.take(draw.randint(20, 60)),
    "shard": lambda ds, draw: ds.shard(2, draw.randint(0, 1)),
    "enumerate": lambda ds, _: ds.enumerate(3).map(lambda i, n: n + i % 2),
    "batch": lambda ds, draw: ds.batch(draw.randint(1, 5), draw.random() < 0.5).unbatch(),
    "shuffled batches": lambda ds, _: ds.batch(3).shuffle(2).rebatch(2).unbatch(),
    "window": lambda ds, _: ds.window(3, 2).map(lambda items: int(items[-1])),
    "padded": lambda ds, _: first_items(sequences(ds).padded_batch(4)),
    "ragged": lambda ds, _: first_items(sequences(ds).ragged_batch(3)),
    "buckets": lambda ds, _: first_items(
        sequences(ds).bucket_by_sequence_length(len, [2, 4], [3, 2, 4])
    ),
    "tokens": lambda ds, _: first_items(sequences(ds).batch_by_tokens(12)),
    "pack": lambda ds, draw: (
        sequences(ds).pack(6, split=draw.random() < 0.5).map(lambda x, _, __: int(x[0]))
    ),
    "flat_map": lambda ds, _: ds.flat_map(
        lambda n: fl.range(n, n + n % 3).shuffle(2).batch(1)
    ).unbatch(),
    "interleave": lambda ds, draw: ds.interleave(
        lambda n: (
            fl.from_tensor_slices([n] * (n % 3)).concatenate(fl.range(1)).concatenate(fl.range(0))
        ),
        draw.randint(1, 4),
        2,
    ),
    "prefetch": lambda ds, _: ds.prefetch(),
    "cache": lambda ds, _: ds.cache(),
    "concatenate": lambda ds, _: ds.concatenate(ds.take(4)).concatenate(ds.skip(30)),
    "nested concatenate": lambda ds, _: fl.range(3).concatenate(ds.concatenate(fl.range(5))),
    "split": lambda ds, draw: ds.split([0.7, 0.3], draw.randint(0, 1), strict=False)[0],
    "sample": lambda ds, draw: fl.sample_from_datasets(
        [ds, fl.range(900, 920)], [3, 1], draw.randint(0, 9), draw.random() < 0.3
    ),
    "zip": lambda ds, _: fl.zip(ds, fl.range(60).shuffle(5, 1), aligned=False).map(
        lambda n, m: n + m % 2
    ),
}
# These may stand between a source and distribute.
SHARED_STEPS = ["shuffle", "fixed shuffle", "global shuffle", "seeded", "repeat", "prefetch"]


def pipeline(number):
    """Every source and step comes in turn, beside others that are drawn."""
    draw = random.Random(number)
    dataset = list(SOURCES.values())[number % len(SOURCES)](draw)
    steps = [list(STEPS)[number % len(STEPS)], *draw.choices(list(STEPS), k=draw.randint(0, 3))]
    draw.shuffle(steps)
    for name in steps:
        dataset = STEPS[name](dataset, draw)
    return dataset.with_origin()


def shared(number, rank, world):
    draw = random.Random(number)
    dataset = list(DIVISIBLE.values())[number % len(DIVISIBLE)](draw)
    steps = draw.sample(SHARED_STEPS, k=draw.randint(0, 3))
    before = draw.randint(0, len(steps))
    for name in steps[:before]:
        dataset = STEPS[name](dataset, draw)
    dataset = dataset.distribute(rank, world, draw.choice(["drop", "keep"]))
    for name in steps[before:]:
        dataset = STEPS[name](dataset, draw)
    return dataset.batch(draw.randint(1, 3)).with_origin()


PIPELINES, WORLDS = 330, 56


def digest(elements):
    text = json.dumps(plain(list(elements))).replace(json.dumps(str(FILES))[1:-1], "")
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def record_pipeline(number):
    """The order of two epochs, and states within the second, each with the digest of the rest."""
    orders = [list(pipeline(number).iterator(epoch)) for epoch in (0, 1)]
    draw, stops = random.Random(number), []
    for position in sorted({draw.randint(0, len(orders[1])) for _ in range(3)}):
        with fl.options(block_rows=draw.choice([2, 7, 1000])):
            iterator = pipeline(number).iterator(1)
        list(islice(iterator, position))
        stops.append([iterator.state_dict()["cursor"], digest(orders[1][position:])])
    return {"orders": list(map(digest, orders)), "state": iterator.state_dict(), "stops": stops}


def resumed_world(number, world, states):
    """What each rank goes on with, or None if the states are refused."""
    rest = []
    for rank in range(world):
        iterator = shared(number, rank, world).iterator()
        try:
            iterator.load_state_dict(states)
        except ValueError:
            return None
        rest.append(digest(iterator))
    return rest


def record_world(number):
    iterators = [shared(number, rank, 3).iterator(1) for rank in range(3)]
    heads = [digest(islice(iterator, number % 7)) for iterator in iterators]
    states = [iterator.state_dict() for iterator in iterators]
    rests = {world: resumed_world(number, world, states) for world in (2, 4)}
    return {"heads": heads, "states": states, "rests": rests | {3: list(map(digest, iterators))}}


def write_files():
    FILES.mkdir()
    for place, (name, size) in enumerate(SIZES.items()):
        rows = range(100 * place, 100 * place + size)
        texts = {
            "csv": "n,t,v\n" + "".join(f'{n},"x\n{n}",{n / 4}\n' for n in rows),
            "jsonl": "".join(json.dumps({"n": n, "l": [n] * (n % 3)}) + "\n" for n in rows),
            "txt": "".join(f"{n}\n" for n in rows),
            "conll": "".join(f"{n}\tO\nx\tB\n\n" for n in rows),
        }
        for extension, text in texts.items():
            (FILES / f"{name}.{extension}").write_text(text)
        (FILES / f"{name}.u16").write_text(texts["txt"], "utf-16")
        table = pa.table({"n": np.array(rows, np.int64), "v": np.array(rows) / 4})
        pq.write_table(table, FILES / f"{name}.parquet", row_group_size=9)
    lines = (f"{n}\t{'x' if n % 5 == 4 else 1}\n" if n % 7 else "?\n" for n in range(1, 50))
    (FILES / "bad.tsv").write_text("n\tv\n" + "".join(lines))
    rows = fl.read_csv(FILES / "*.csv")
    rows.write_tfrecord(FILES / "plain", 3)
    rows.write_tfrecord(FILES / "packed", 2, "gzip")
    rows.write_csv(FILES / "zipped", 2, "gzip")


def write_stored():
    words = fl.Vocabulary(["the", "é", "cat"], num_oov_buckets=3)
    words.save(FOLDER / "words.txt")
    variable = fl.Variable([["a", "b"], ["é", ""]])
    variable.save(FOLDER / "variable")
    (FOLDER / "objects.pickle").write_bytes(pickle.dumps((words, variable)))
    fl.Statistics.fit(fl.read_csv(FILES / "*.csv").select("n", "v")).save(
        FOLDER / "statistics.json"
    )
    fl.Estimator(Recorder, FOLDER / "model").train(batches, steps=4)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.FeedlineWarning)
    write_files()
    write_stored()
    for name, record, count in (
        ("pipelines", record_pipeline, PIPELINES),
        ("worlds", record_world, WORLDS),
    ):
        lines = (json.dumps(record(number), separators=(",", ":")) for number in range(count))
        (FOLDER / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines))
    for litter in (*FILES.glob(".*.index.json"), *FOLDER.glob("model/events*")):
        litter.unlink()
