"""A loader decides who reads a row, and never how often it comes."""

import gzip
import json
import os
import random
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SETTINGS, mostly_slow

import feedline as fl

BATCH, PACK = 8, 48
FILES = {"short": (1500, 1), "long": (150, 30), "few": (7, 4), "usual": (700, 6)}  # rows, length
FORMS = ".jsonl", ".jsonl.gz", ".parquet", "-damaged.jsonl"


def write(path, ids, lengths):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"id": ids, "length": lengths}), path)
        return
    lines = [json.dumps({"id": int(n), "length": int(size)}) for n, size in zip(ids, lengths)]
    if "damaged" in path.name:
        lines = [text for n, line in enumerate(lines) for text in [line, "{"][: 1 + (n % 11 == 5)]]
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
        file.write("\n".join(lines) + "\n")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A folder of unlike files in each form, and each id's length. Ids begin at 1."""
    folder, draw, lengths = tmp_path_factory.mktemp("fair"), np.random.default_rng(0), {}
    for name, (rows, mean) in FILES.items():
        ids, own = np.arange(rows) + len(lengths) + 1, draw.integers(mean, mean * 3 // 2 + 2, rows)
        lengths |= dict(zip(ids.tolist(), own.tolist()))
        for number, form in enumerate(FORMS):
            (folder / str(number)).mkdir(exist_ok=True)
            write(folder / str(number) / f"{name}{form}", ids, own)
    return folder, lengths


def read(folder, form):
    if FORMS[form] == ".parquet":
        return fl.read_parquet(folder / str(form))
    return fl.read_jsonl(folder / str(form), on_error="skip" if form == 3 else "raise")


def tokens(rows):
    return {"id": fl.Ragged(rows["id"].repeat(rows["length"]), np.r_[0, rows["length"].cumsum()])}


def as_tokens(ds):
    return ds.map(lambda row: {"id": np.full(row["length"], row["id"])})


def other_rows(count):
    ids = np.arange(count) + 10_000
    return fl.from_tensor_slices({"id": ids, "length": 1 + ids % 3})


def twice_if_even(row):
    return fl.from_tensor_slices(
        {name: np.full(1 + (row["id"] + 1) % 2, row[name]) for name in row}
    )


def rare(n):
    return (n > 1500) | (n % 8 == 0)


# Each step, and what it does to how often each id comes.
STEPS = {
    "filter": (
        lambda ds: ds.filter_batches(lambda rows: rare(rows["id"])),
        lambda model: Counter({n: times for n, times in model.items() if rare(n)}),
    ),
    "split": (lambda ds: ds.split([1.0, 0.0], by="id")[0], lambda model: model),
    "cache": (lambda ds: ds.cache(), lambda model: model),
    "repeat": (lambda ds: ds.repeat(2), lambda model: model + model),
    "concatenate": (
        lambda ds: ds.concatenate(other_rows(90)),
        lambda model: model + Counter(range(10_000, 10_090)),
    ),
    "mix": (
        lambda ds: fl.sample_from_datasets([ds, other_rows(200).shuffle()], [3, 1]),
        lambda model: model + Counter(range(10_000, 10_200)),
    ),
    "flat_map": (
        lambda ds: ds.filter_batches(lambda rows: rows["id"] % 5 < 2).flat_map(twice_if_even),
        lambda model: Counter({n: t * (2 - n % 2) for n, t in model.items() if n % 5 < 2}),
    ),
}
PACKINGS = [None, None, {"split": True}, {}, {"best_fit": True}]


def random_pipeline(seed, corpus):
    """The rows before the batching, and how often each id must be in them."""
    (folder, lengths), draw = corpus, random.Random(seed)
    dataset, model = read(folder, seed % len(FORMS)), Counter(lengths.keys())
    names = [*draw.sample(sorted(STEPS), draw.randint(0, 2))]
    names.insert(draw.randint("cache" in names and names.index("cache") + 1, len(names)), "shuffle")
    for name in names:
        if name == "shuffle":
            dataset = dataset.shuffle(draw.choice([None, 40]))
        else:
            dataset, model = STEPS[name][0](dataset), STEPS[name][1](model)
    if (packing := draw.choice(PACKINGS)) is None:
        return dataset, model, lambda rows: rows
    model = Counter({n: times * lengths.get(n, 1 + n % 3) for n, times in model.items()})
    return dataset, model, lambda rows: as_tokens(rows).pack(PACK, **packing)


def world_of(batches, size, state=None, **given):
    ranks = [fl.Loader(batches, rank=rank, world_size=size, **given) for rank in range(size)]
    for loader in ranks if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return ranks


def global_ids(ranks, steps=None):
    taken = []
    for rank, loader in enumerate(ranks):
        with fl.options(threads=1 + rank % 2, block_rows=[None, 61][(rank + len(ranks)) % 2]):
            taken.append([batch["id"].ravel().tolist() for batch in islice(loader, steps)])
    return [[n for part in parts for n in part if n] for parts in zip(*taken, strict=True)]


SEEDS = [*range(int(os.environ.get("FEEDLINE_TEST_SEEDS", 12))), 24]


@pytest.mark.filterwarnings("ignore:skipped", "ignore:streams=.* has no effect")
@pytest.mark.parametrize("seed", mostly_slow(SEEDS))
def test_a_finite_epoch_has_each_row_as_often_as_the_model_says(seed, corpus):
    rows, model, finish = random_pipeline(seed, corpus)
    batches = finish(rows).batch(BATCH)
    given = {"remainder": "keep", "streams": [None, 4, 8][seed % 3]}
    (alone,) = world_of(batches, 1, **given)
    epochs = []
    for _ in range(2):
        length = len(alone)
        epochs.append(global_ids([alone]))
        assert len(epochs[-1]) == length
        assert Counter(n for batch in epochs[-1] for n in batch) == model
    assert epochs[0] != epochs[1]

    ranks, done = world_of(batches, 4, **given), random.Random(seed).randrange(len(epochs[0]))
    assert global_ids(ranks, done) == epochs[0][:done]
    states = [loader.state_dict() for loader in ranks]
    assert global_ids(world_of(batches, 2, states, **given)) == epochs[0][done:]


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("seed", mostly_slow(SEEDS))
def test_an_endless_run_has_each_row_as_often_as_the_model_says(seed, corpus):
    rows, model, finish = random_pipeline(seed, corpus)
    batches, passes = finish(rows.repeat()).batch(BATCH), 10
    streams, seen, expected = [None, 2, 4][seed % 3], Counter(), []
    for batch in fl.Loader(batches, streams=streams):
        expected.append([n for n in batch["id"].ravel().tolist() if n])
        seen.update(expected[-1])
        if seen.total() >= passes * model.total():
            break
    assert seen.keys() == model.keys()
    bounds = np.cumsum([1, *(count for count, _ in FILES.values())])
    for ids in range(*bounds[:2]), range(*bounds[1:3]), range(*bounds[3:]):
        times = sum(seen[n] for n in ids) / sum(model[n] for n in ids)
        assert times == pytest.approx(passes, rel=0.03)

    ranks, done = world_of(batches, 4, streams=streams), len(expected) // passes + 3
    assert global_ids(ranks, done) == expected[:done]
    resumed = world_of(batches, 2, [loader.state_dict() for loader in ranks], streams=streams)
    assert global_ids(resumed, 30) == expected[done : done + 30]


@pytest.mark.parametrize(
    ("form", "files", "streams"),
    [(".jsonl", 5, None), (".jsonl.gz", 5, None), (".parquet", 1, 16), (".jsonl.gz", 600, 8)],
)
def test_one_corpus_of_tokens_shows_nearly_all_of_them(form, files, streams, tmp_path):
    """The files' documents differ thirtyfold in length, and their sizes on disk do not show it."""
    draw, count = np.random.default_rng(1), 30_000
    ids = np.arange(1, count + 1)
    lengths = draw.poisson(np.array([2, 60, 8, 2, 20])[ids * 5 // (count + 1)]) + 1
    for number, own in enumerate(np.array_split(ids, files)):
        write(tmp_path / f"{number:03}{form}", own, lengths[own - 1])
    rows = (fl.read_parquet if form == ".parquet" else fl.read_jsonl)(tmp_path)
    packs = rows.shuffle().repeat().map_batches(tokens).pack(64, split=True).batch(32)
    loader, steps = fl.Loader(packs, streams=streams), lengths.sum() // (64 * 32)
    assert "1 streams" not in repr(loader)
    taken = np.concatenate([batch["id"].ravel() for batch in islice(loader, 10 * steps)])
    first = np.bincount(taken[: len(taken) // 10], minlength=count + 1)[1:]
    assert np.minimum(first, lengths).sum() >= 0.97 * lengths.sum()
    seen = np.bincount(taken, minlength=count + 1)[1:]
    for own in np.array_split(ids - 1, 5):
        assert seen[own].sum() / lengths[own].sum() == pytest.approx(10, rel=0.03)


@pytest.mark.parametrize("shuffled", ["always", "once", "never"])
def test_a_filtered_source_of_one_range_keeps_its_rows_even_in_a_mixture(shuffled, tmp_path):
    write(path := tmp_path / "small.jsonl.gz", ids := np.arange(1, 801), ids)
    small = fl.read_jsonl(path).filter_batches(lambda b: (b["id"] <= 400) | (b["id"] % 8 == 0))
    if shuffled != "never":
        small = small.shuffle(reshuffle_each_iteration=shuffled == "always")
    mixed = fl.sample_from_datasets([small.repeat(), other_rows(5000).shuffle().repeat()])
    batches = islice(fl.Loader(mixed.batch(8), streams=8), 2 * 450 * 16 // 8)
    seen = Counter(n for batch in batches for n in batch["id"].tolist())
    for some in range(1, 401), range(408, 801, 8):
        assert np.mean([seen[n] for n in some]) == pytest.approx(16, rel=0.1)


@pytest.mark.parametrize("streams", [None, 8])
def test_each_ranks_slice_is_a_fair_sample_of_a_few_sorted_files(streams, tmp_path):
    for label in range(4):
        pq.write_table(pa.table({"y": np.full(20_000, label)}), tmp_path / f"{label}.parquet")
    for loader in world_of(fl.read_parquet(tmp_path).shuffle().batch(256), 4, streams=streams):
        labels = np.concatenate([batch["y"] for batch in islice(loader, 40)])
        assert np.bincount(labels, minlength=4) / len(labels) == pytest.approx(0.25, abs=0.04)


def test_every_rank_goes_on_if_few_rows_pass_a_filter():
    rows = fl.range(200).filter_batches(lambda n: n == 7).shuffle().repeat()
    for loader in world_of(rows.batch(4), 4, streams=4):
        assert [batch.tolist() for batch in islice(loader, 20)] == [[7]] * 20


def test_lines_that_are_packed_before_the_shuffle_stay_neighbours():
    lines = fl.range(1, 20_001).map_batches(lambda n: {"id": n[:, None]})
    packs = lines.pack(10, split=True).shuffle().batch(8)
    ids = np.concatenate([batch["id"] for batch in fl.Loader(packs, remainder="keep")])
    assert sorted(ids[ids > 0]) == list(range(1, 20_001))
    assert (np.diff(ids) == 1).mean() > 0.99


def test_rows_that_make_one_record_are_never_parted():
    records = fl.range(3000).batch(3).shuffle().repeat().batch(8)
    for batch in islice(fl.Loader(records, rank=1, world_size=2), 200):
        assert (batch[:, 0] % 3 == 0).all() and (np.diff(batch) == 1).all()


@pytest.mark.parametrize("settings", SETTINGS[:3])
def test_long_partitions_are_mixed_side_by_side(settings, tmp_path):
    for label in range(3):
        ids = np.arange(30_000) + 30_000 * label
        write(tmp_path / f"{label}.jsonl.gz", ids, ids * 0 + label)
    batches = fl.read_jsonl(tmp_path).shuffle(100).batch(600)
    expected = list(fl.Loader(batches))
    assert sorted(np.concatenate([batch["id"] for batch in expected])) == list(range(90_000))
    assert all(np.bincount(batch["length"], minlength=3).min() > 140 for batch in expected)
    with fl.options(**settings | {"block_rows": settings.get("block_rows") and 997}):
        (loader := fl.Loader(batches)).seek(100)
        assert [b["id"].tolist() for b in islice(loader, 20)] == [
            b["id"].tolist() for b in expected[100:120]
        ]
