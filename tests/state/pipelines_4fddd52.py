"""Pipelines whose states were recorded with the release 4fddd52, by `record_4fddd52.py`.

Their functions' code is part of those states, so add to this file and change nothing in it.
Every row, and every token of a document, has an id of its own in the field "n". Padding is 0.
"""

import hashlib
import json
import lzma
import shutil
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import feedline as fl

FOLDER = Path(__file__).parents[1] / "golden" / "4fddd52"
FILES = FOLDER / "files"  # Tests and the recording point this at what `lay_out` made.
SOURCE_IDS = 100_000  # Each source has a range of this many ids.
BATCH = 24
MOST_STEPS = 70  # that are compared of an iterator's order


def ids_of(source, sizes):
    """A range of ids for each of a source's files."""
    starts = accumulate(sizes, initial=source * SOURCE_IDS + 1)
    return [range(start, start + size) for start, size in zip(starts, sizes)]


def tokens_of(source, document):
    first = source * SOURCE_IDS + 1 + 16 * document
    return list(range(first, first + 1 + document * document % 11))


def lay_out(folder):
    """Copies the files whose bytes depend on a library's version, and writes the plain ones."""
    shutil.copytree(FOLDER / "files", folder)
    for number, ids in enumerate(ids_of(1, [190, 7, 0, 114])):
        (folder / f"small-{number}.csv").write_text(
            "n,g\n" + "".join(f"{n},{n % 23}\n" for n in ids)
        )
    # Over a megabyte, so that each stream shuffles several windows in a pass.
    for number, ids in enumerate(ids_of(2, [900, 403])):
        lines = (f"{n},{'x' * (200 + n * 37 % 1500)}\n" for n in ids)
        (folder / f"wide-{number}.csv").write_text("n,text\n" + "".join(lines))
    for number, ids in enumerate(ids_of(3, [170, 121])):
        lines = (f"{n},{'?' if n % 9 == 4 else 1}\n" if n % 31 else "?\n" for n in ids)
        (folder / f"bad-{number}.csv").write_text("n,v\n" + "".join(lines))
    for number, ids in enumerate(ids_of(4, [133, 150])):
        np.save(folder / f"ids-{number}.npy", np.array(ids, "<i8"))
    for number, ids in enumerate(ids_of(5, [61, 140, 50])):
        (folder / f"lines-{number}.txt").write_text("".join(f"{n}\n" for n in ids))
    for name, source, documents in [
        ("docs-0", 6, range(260)),
        ("docs-1", 6, range(260, 350)),
        ("many-0", 7, range(2500)),
    ]:
        lines = (json.dumps({"n": tokens_of(source, d)}) + "\n" for d in documents)
        (folder / f"{name}.jsonl").write_text("".join(lines))
    return folder


def recordings(name):
    return json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))


def ids_in(element):
    values = element["n"]
    values = values.values if isinstance(values, fl.Ragged) else values
    return [n for n in np.asarray(values).ravel().tolist() if n]


def digest(elements):
    return hashlib.sha256(json.dumps(list(map(ids_in, elements))).encode()).hexdigest()[:10]


def resumed_world(build, world, states):
    """The digest of what each rank of a `DISTRIBUTED` pipeline goes on with."""
    ranks = [build(rank, world).iterator() for rank in range(world)]
    for rank in ranks:
        rank.load_state_dict(states)
    return list(map(digest, ranks))


def global_batches(ranks):
    """The ids of each step, joined in rank order. The ranks must end together."""
    for slices in zip(*ranks, strict=True):
        yield [n for batch in slices for n in ids_in(batch)]


def named(n):
    return {"n": n}


def renamed(row):
    return {"n": row["input_ids"]}


def parsed(line):
    return {"n": int(line)}


def most(row):
    return row["n"] % 7 != 3


def early(row):
    """It thins some files far more than others."""
    return row["n"] % SOURCE_IDS < 120 or row["n"] % 5 == 0


def long_enough(row):
    return len(row["n"]) > 2


def by_chance(row, seed):
    return seed % 3 > 0


def fragile(row):
    if row["n"] % 13 == 5:
        raise fl.DataError("a bad row")
    return row


def length(row):
    return len(row["n"])


def children(row):
    return fl.range(3 * row["n"], 3 * row["n"] + row["n"] % 4).map(named)


def lines_of(path):
    return fl.read_text(path).map(parsed)


def generate():
    return ({"n": n} for n in range(1, 230))


def numbers(rows=301):
    return fl.range(1, rows + 1).map(named)


def slices():
    return fl.from_tensor_slices({"n": np.arange(1, 278)})


def arrow():
    return fl.from_arrow(pa.table({"n": range(1, 260)}))


def indexable():
    return fl.from_indexable([{"n": n} for n in range(1, 200)])


def generator():
    return fl.from_generator(generate)


def grouped_csv(**options):
    return fl.read_csv(FILES / "small-*.csv", **options)


def csv(**options):
    return grouped_csv(**options).select("n")


def wide():
    return fl.read_csv(FILES / "wide-*.csv").select("n")


def skipping():
    return fl.read_csv(FILES / "bad-*.csv", dtype="int64", on_error="skip").select("n")


def npy():
    return fl.read_npy(FILES / "ids-*.npy").map(named)


def text():
    return fl.read_text(FILES / "lines-*.txt").map(parsed)


def interleaved():
    return fl.list_files(FILES / "lines-*.txt", shuffle=True).interleave(lines_of, 2, 3)


def documents():
    return fl.read_jsonl(FILES / "docs-*.jsonl")


def many_documents():
    return fl.read_jsonl(FILES / "many-*.jsonl")


def parquet():
    return fl.read_parquet(FILES / "groups-*.parquet")


def row_group():
    return fl.read_parquet(FILES / "one-group.parquet")


def gzips():
    return fl.read_csv(FILES / "zipped-*.csv.gz")


def one_gzip():
    return fl.read_csv(FILES / "one.csv.gz")


def gzip_documents():
    return fl.read_jsonl(FILES / "one.jsonl.gz")


def tfrecord():
    return fl.read_tfrecord(FILES / "records")


def tokens(**options):
    return fl.read_tokens(FILES / "tokens", **options).map(renamed)


def mix(*datasets, **options):
    return fl.sample_from_datasets(datasets, **options)


def forever(dataset):
    return dataset.shuffle().repeat()


def batched(rows):
    return rows.batch(BATCH)


def padded(rows):
    return rows.padded_batch(BATCH)


def packed(**options):
    return lambda rows: rows.pack(12, **options).batch(12)


def buckets(rows):
    return rows.bucket_by_sequence_length(length, [3, 6], [24, 12, 12])


def token_budget(rows):
    return rows.batch_by_tokens(150)


def first_steps(rows):
    return rows.batch(BATCH).take(7)


class Case(NamedTuple):
    rows: Callable
    batching: Callable = batched
    remainder: str | None = "keep"  # None leaves the argument out.
    streams: int | None = None

    def dataset(self):
        return self.batching(self.rows())

    def loader(self, **ranks):
        options = {"remainder": self.remainder} if self.remainder else {}
        return fl.Loader(self.dataset(), streams=self.streams, **options, **ranks)

    def loaders(self, world):
        return [self.loader(rank=rank, world_size=world) for rank in range(world)]


IN_ORDER = {
    "range": Case(lambda: numbers(288), remainder=None),
    "csv": Case(csv),
    "csv, drop": Case(csv, remainder="drop"),
    "csv, interleaved files": Case(lambda: csv(cycle_length=3, block_length=2)),
    "parquet": Case(parquet),
    "gzip": Case(gzips),
    "tfrecord, filter": Case(lambda: tfrecord().filter(most)),
    "skipping": Case(skipping),
    "split by": Case(lambda: grouped_csv().split([0.3, 0.7], by="g")[1]),
    "cache": Case(lambda: npy().filter(most).cache()),
    "generator": Case(generator, remainder="drop"),
    "pack": Case(documents, packed(split=True)),
    "buckets": Case(documents, buckets),
    "mixture": Case(lambda: mix(csv(), parquet())),
    "endless": Case(lambda: csv().filter(most).repeat()),
}

SHUFFLED = {
    "range": Case(lambda: numbers().shuffle(), remainder=None),
    "slices, buffer": Case(lambda: slices().shuffle(40, seed=3)),
    "indexable": Case(lambda: indexable().shuffle(), streams=3),
    "csv": Case(lambda: csv().shuffle()),
    "csv, drop": Case(lambda: csv().shuffle(seed=5), remainder="drop", streams=6),
    "csv, one stream": Case(lambda: csv().shuffle(), streams=1),
    "csv, fixed shuffle": Case(lambda: csv().shuffle(50, reshuffle_each_iteration=False)),
    "csv, shuffled files": Case(lambda: csv(shuffle_files=True).shuffle(30)),
    "csv, drop_remainder": Case(lambda: csv().shuffle(), lambda rows: rows.batch(BATCH, True)),
    "wide csv": Case(lambda: wide().shuffle(), lambda rows: rows.batch(96)),
    "wide csv, buffer": Case(lambda: wide().shuffle(200), lambda rows: rows.batch(96), "drop", 4),
    "parquet": Case(lambda: parquet().shuffle()),
    "one row group": Case(lambda: row_group().shuffle(), streams=4),
    "gzip": Case(lambda: gzips().shuffle(), remainder="drop"),
    "one gzip": Case(lambda: one_gzip().shuffle(60)),
    "tfrecord": Case(lambda: tfrecord().shuffle(), streams=24),
    "npy": Case(lambda: npy().shuffle()),
    "token windows": Case(lambda: tokens(length=5).shuffle(), remainder="drop"),
    "token documents": Case(lambda: tokens().shuffle(), padded),
    "split": Case(lambda: csv().split([0.8, 0.2], seed=1)[0].shuffle()),
    "split of a split": Case(
        lambda: parquet().split([0.9, 0.1])[0].split([0.2, 0.8], 4)[1].shuffle()
    ),
    "split by": Case(lambda: grouped_csv().split([0.7, 0.3], by="g")[0].shuffle()),
    "filter, shuffle": Case(lambda: csv().filter(early).shuffle()),
    "shuffle, filter": Case(lambda: parquet().shuffle().filter(most), remainder="drop"),
    "skipping": Case(lambda: skipping().shuffle()),
    "cache, shuffle": Case(lambda: csv().filter(most).cache().shuffle()),
    "shuffle, cache": Case(lambda: csv().shuffle().cache()),
    "flat_map": Case(lambda: numbers(150).shuffle().flat_map(children)),
    "interleave": Case(lambda: interleaved().shuffle(30)),
    "generator": Case(lambda: generator().shuffle(50)),
    "ignore_errors": Case(lambda: csv().shuffle().map(fragile).ignore_errors()),
    "pack": Case(lambda: documents().shuffle(), packed()),
    "pack, split": Case(lambda: tokens().shuffle(), packed(split=True)),
    "pack, best fit": Case(lambda: documents().shuffle(), packed(best_fit=True)),
    "buckets": Case(lambda: documents().shuffle(), buckets),
    "token budget": Case(lambda: documents().shuffle(), token_budget),
    "mixture": Case(lambda: mix(csv().shuffle(), parquet().shuffle(), weights=[3, 1])),
    "mixture, then shuffle": Case(lambda: mix(csv(), gzips()).shuffle(64), remainder="drop"),
    "blend": Case(lambda: mix(documents().shuffle(), gzip_documents().shuffle(), by="n"), padded),
    "repeat twice": Case(lambda: csv().shuffle().repeat(2)),
    "repeat twice, then shuffle": Case(lambda: npy().repeat(2).shuffle(90), remainder="drop"),
    "concatenate": Case(lambda: csv().shuffle().concatenate(parquet().shuffle())),
    "concatenate, then shuffle": Case(lambda: npy().concatenate(text()).shuffle(), streams=4),
    "take": Case(lambda: csv().shuffle(), first_steps, "drop"),
    "take of an endless filter": Case(lambda: forever(wide().filter(most)), first_steps, "drop"),
    "endless": Case(lambda: forever(numbers(288)), remainder=None),
    "endless csv": Case(lambda: forever(csv()), streams=4),
    "endless split": Case(lambda: forever(parquet().split([0.8, 0.2])[0])),
    "endless filter": Case(lambda: forever(csv()).filter(early), remainder="drop"),
    "endless filter of one gzip": Case(lambda: forever(one_gzip().filter(most)), streams=2),
    "endless skipping": Case(lambda: forever(skipping())),
    "endless split by": Case(lambda: forever(grouped_csv().split([0.7, 0.3], by="g")[0])),
    "endless cache": Case(lambda: forever(csv().filter(most).cache())),
    "endless flat_map": Case(lambda: forever(numbers(200)).flat_map(children), streams=4),
    "endless pack": Case(lambda: forever(documents().filter(long_enough)), packed(), "drop"),
    "endless pack, split": Case(lambda: forever(tokens()), packed(split=True), "drop", 4),
    "endless pack, best fit": Case(
        lambda: forever(many_documents()),
        lambda rows: rows.pack(12, best_fit=True).batch(96),
        streams=2,
    ),
    "endless buckets": Case(lambda: forever(documents()), buckets, "drop"),
    "endless token budget": Case(lambda: forever(documents()), token_budget, "drop"),
    "endless mixture": Case(lambda: mix(forever(csv()), forever(one_gzip()), weights=[3, 2])),
    "endless schedule": Case(
        lambda: mix(forever(csv()), forever(npy()), weights={0: [3, 1], 200: [1, 1]}), streams=4
    ),
    "endless packed blend": Case(
        lambda: mix(forever(documents()), forever(gzip_documents()), weights=[3, 2], by="n"),
        packed(split=True),
        None,
    ),
}

LOADERS = {f"in order: {name}": case for name, case in IN_ORDER.items()} | {
    f"shuffled: {name}": case for name, case in SHUFFLED.items()
}

ITERATORS = {name: case.dataset for name, case in LOADERS.items()} | {
    "shard": lambda: batched(csv().shuffle(20).skip(9).shard(3, 1)),
    "window": lambda: arrow().shuffle().window(8, 5),
    "shuffled batches": lambda: parquet().batch(5).shuffle(6).rebatch(BATCH).prefetch(),
    "seeded filter": lambda: batched(csv().shuffle().filter(by_chance, seed=1)),
    "ragged": lambda: documents().shuffle(25).ragged_batch(BATCH),
}

# Each takes a rank and a world size.
DISTRIBUTED = {
    "range": lambda *rank: numbers().distribute(*rank).batch(8),
    "arrow": lambda *rank: arrow().shuffle().distribute(*rank).batch(8),
    "csv": lambda *rank: csv().distribute(*rank, "keep").batch(8),
    "shuffled csv": lambda *rank: csv().shuffle(30).distribute(*rank).batch(8),
    "shuffled files": lambda *rank: csv(shuffle_files=True).distribute(*rank).batch(8),
    "wide csv": lambda *rank: wide().shuffle().distribute(*rank, "keep").batch(32),
    "parquet": lambda *rank: parquet().shuffle().distribute(*rank, "keep").batch(8),
    "gzip": lambda *rank: gzips().shuffle(20).distribute(*rank).batch(8),
    "tfrecord": lambda *rank: tfrecord().shuffle().distribute(*rank).repeat(2).batch(8),
    "npy": lambda *rank: npy().shuffle().distribute(*rank).batch(8),
    "tokens": lambda *rank: tokens(length=5).shuffle().distribute(*rank).batch(8),
}

# For `to_torch()`, alone and under a StatefulDataLoader.
TORCH = {
    "range": lambda: batched(numbers().shuffle()),
    "csv": lambda: batched(csv()),
    "filter": lambda: batched(parquet().shuffle(40).filter(most)),
    "share": lambda: csv().shuffle().distribute(1, 2).batch(12),
}


def pairs(name):
    return LOADERS[name].dataset().as_tuple("n", "n")


ESTIMATORS = {
    "dataset": lambda: pairs("shuffled: csv"),
    "filtered dataset": lambda: pairs("shuffled: shuffle, filter"),
    "loader in order": lambda: fl.Loader(pairs("in order: csv"), remainder="keep"),
    "shuffled loader": lambda: fl.Loader(pairs("shuffled: csv"), remainder="keep"),
    "filtered loader": lambda: fl.Loader(pairs("shuffled: filter, shuffle"), remainder="keep"),
}


class Remembering:
    """A model for the Estimator, whose weights are the batches that it has seen."""

    def __init__(self, params):
        self.batches = []

    def train_step(self, features, labels):
        self.batches.append(labels.tolist())
        return 0.5

    def predict(self, features):
        return features

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state):
        self.batches = state["batches"]
