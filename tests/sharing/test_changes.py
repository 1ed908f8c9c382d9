"""A run that changes its settings loses no row, and repeats none within a pass."""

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
from support import mostly_slow

import feedline as fl

FILES, FILE_IDS, SOURCE_IDS = 5, 1000, 10_000
FORMS = {"web": ".jsonl", "code": ".jsonl.gz", "books": ".parquet"}


def ids_of(name, file):
    first = (list(FORMS).index(name) + 1) * SOURCE_IDS + file * FILE_IDS
    return range(first, first + [300, 45, 170, 3, 220][file])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    for name, form in FORMS.items():
        for file in range(FILES):
            path, ids = folder / f"{name}-{file}{form}", ids_of(name, file)
            if form == ".parquet":
                pq.write_table(pa.table({"id": ids}), path, row_group_size=20)
                continue
            with (gzip.open if form.endswith("gz") else open)(path, "wt") as lines:
                lines.writelines(f'{{"id": {n}}}\n' for n in ids)
    return folder


def source(folder, name, files):
    paths = [folder / f"{name}-{file}{FORMS[name]}" for file in files]
    return (fl.read_parquet if name == "books" else fl.read_jsonl)(paths)


def world_of(batches, size, states=None, **given):
    ranks = [fl.Loader(batches, rank=rank, world_size=size, **given) for rank in range(size)]
    for loader in ranks if states else ():
        loader.load_state_dict(json.loads(json.dumps(states)), strict=False)
    return ranks


def take(ranks, steps=None):
    """Each step's ids, and then the ranks' states."""
    taken = [[batch["id"] for batch in islice(loader, steps)] for loader in ranks]
    batches = [np.concatenate(parts) for parts in zip(*taken, strict=True)]
    return batches, [loader.state_dict() for loader in ranks]


def kept(n):
    return n % 7 != 3


SEEDS = range(int(os.environ.get("FEEDLINE_TEST_SEEDS", 8)))


@pytest.mark.parametrize("seed", mostly_slow(SEEDS))
def test_a_finite_epoch_gives_each_row_once_through_any_changes(seed, folder):
    draw, filters = random.Random(seed), seed % 3 == 1
    files = {name: draw.sample(range(FILES), 4) for name in FORMS}
    seen, states, step, times = Counter(), None, 0, 1 + seed % 2
    for change in range(4):
        names = draw.sample(list(FORMS), 3 if change == 3 else draw.randint(1, 3))
        if not filters:
            files[names[0]] = draw.sample(range(FILES), draw.randint(3, 5))
        rows = {name: source(folder, name, sorted(files[name])) for name in names}
        if filters:
            rows = {name: ds.filter_batches(lambda b: kept(b["id"])) for name, ds in rows.items()}
        rows = {name: ds.shuffle(seed=seed).repeat(times) for name, ds in rows.items()}
        mixed = fl.sample_from_datasets(rows, {name: draw.randint(1, 5) for name in names})
        batches = mixed.batch(draw.choice([8, 16, 24]))
        given = {"streams": draw.choice([2, 4, 8]), "remainder": "keep"}
        ranks = world_of(batches, draw.choice([1, 2, 4]), states, **given)
        assert ranks[0].step == step
        if change == 3:  # The state of a changed run also resumes as it is.
            head, states = take(ranks, 2)
            ranks, step = world_of(batches, 2, states, **given), step + len(head)
            seen.update(np.concatenate(head).tolist())
            length = len(ranks[0])
        taken, states = take(ranks, draw.randint(0, 12) if change < 3 else None)
        seen.update(n for batch in taken for n in batch.tolist())
        step += len(taken)
    due = [n for name in FORMS for file in files[name] for n in ids_of(name, file)]
    due = [n for n in due if kept(n) or not filters]
    # A file that joins a source in its second pass comes in that one alone.
    assert max(seen.values()) <= times and all(seen[n] >= 1 for n in due)
    assert step == length and (all(seen[n] == times for n in due) or not filters)
    assert Counter(np.concatenate(take(ranks)[0]).tolist()) == Counter(due * times)


@pytest.mark.parametrize("seed", mostly_slow(SEEDS))
def test_an_endless_run_keeps_its_passes_through_any_changes(seed, folder):
    """Each row carries a number that differs from pass to pass, which tells the passes apart."""
    draw, packs = random.Random(seed), seed % 2

    def tagged(name, files):
        rows = source(folder, name, files).shuffle(seed=seed).repeat()
        rows = rows.filter_batches(lambda b: kept(b["id"])) if seed % 3 else rows
        return rows.map_batches(tags, seed=0)

    def tags(batch, seed):
        lengths, own = 1 + batch["id"] % 4, batch["id"] << 24 | (seed % 2**24).astype(int)
        return {"id": fl.Ragged(own.repeat(lengths), np.r_[0, lengths.cumsum()])}

    def mixture(files, weights):
        rows = {name: tagged(name, files[name]) for name in weights}
        return fl.sample_from_datasets(rows, weights, by="id" if seed % 4 > 1 else None)

    files, seen, states = {name: range(FILES - 1) for name in FORMS}, Counter(), None
    for change in range(5):
        names = list(FORMS)[: 3 if change > 1 else 2]
        files["web"] = sorted({*files["web"], 4} - {1}) if change == 1 else files["web"]
        rows = mixture(files, {name: draw.randint(1, 3) if change < 4 else 1 for name in names})
        size = draw.choice([8, 16])
        batches = (
            rows.pack(draw.randint(4, 9)).batch(size) if packs else rows.padded_batch(size, [4])
        )
        ranks = world_of(batches, draw.choice([1, 2]), states, streams=draw.choice([1, 2, 8]))
        steps = 4000 // size if change == 4 else draw.randint(1, 25 if change else 4)
        taken, states = take(ranks, steps)  # The new file joins in the first pass.
        seen.update(tag for batch in taken for row in batch.tolist() for tag in set(row) if tag)
    assert max(seen.values()) == 1, "a row came twice in one pass"
    for name in FORMS:
        ids = [n for file in files[name] for n in ids_of(name, file) if kept(n) or not seed % 3]
        alone = mixture(files, {other: int(other == name) + 1e-12 for other in FORMS})
        batches = take(world_of(alone.padded_batch(1, [4]), 1), len(ids))[0]
        unbroken = {int(batch[0, 0]) for batch in batches}
        assert sorted(tag >> 24 for tag in unbroken) == ids
        assert unbroken <= seen.keys(), "rows of the first pass were lost"


def test_a_change_is_refused_by_default_and_named():
    rows = fl.range(4000).shuffle()
    first = fl.Loader(rows.batch(8))
    head = np.concatenate(list(islice(first, 30)))
    with pytest.raises(ValueError, match="batch_size = 8 and now has 16.*strict=False"):
        fl.Loader(rows.batch(16)).load_state_dict(first.state_dict())
    lenient = fl.Loader(rows.batch(16), strict=False)
    assert "batch_size = 8" in lenient.load_state_dict(first.state_dict())[0]
    assert sorted([*head, *np.concatenate(list(lenient))]) == list(range(4000))


def test_one_ranks_state_serves_a_change_where_places_are_arithmetic(folder):
    rows = source(folder, "books", range(FILES)).shuffle().repeat(2)
    head, states = take(world_of(rows.batch(16), 4, streams=4), 55)
    rest, _ = take(world_of(rows.batch(6), 3, states[2], streams=6, remainder="keep"))
    due = [n for file in range(FILES) for n in ids_of("books", file)]
    assert Counter(np.concatenate([*head, *rest]).tolist()) == Counter(due * 2)


def test_without_a_shuffle_only_the_batch_size_changes(folder):
    rows, states = source(folder, "web", range(FILES)), None
    taken = []
    for size, steps in (8, 5), (12, 7), (4, None):
        batches, states = take(world_of(rows.batch(size), 2, states), steps)
        taken += batches
        before = states if steps else before  # noqa: F821
    assert np.concatenate(taken).tolist() == [row["id"] for row in rows]
    with pytest.raises(ValueError, match="can change only its batch size"):
        world_of(source(folder, "web", range(3)).batch(4), 2, before)


def test_a_schedule_goes_on_from_where_it_was():
    sources = {name: fl.range(n, n + 900).shuffle().repeat() for name, n in [("a", 0), ("b", 1000)]}
    mixed = fl.sample_from_datasets(sources, {0: {"a": 1, "b": 0}, 800: {"a": 0, "b": 1}})
    first, second = fl.Loader(mixed.batch(8), streams=4), fl.Loader(mixed.batch(16), streams=2)
    list(islice(first, 60))
    second.load_state_dict(first.state_dict(), strict=False)
    rest = np.concatenate(list(islice(second, 30)))
    assert (rest[:320] < 1000).all() and (rest[320:] >= 1000).all()
    assert mixed.mixture_progress(second.state_dict())["a"]["elements"] == 800
    with pytest.raises(ValueError, match=r"weights for \['a', 'c'\].*named \['a', 'b'\]"):
        fl.sample_from_datasets(sources, {"a": 1, "c": 1})


@pytest.mark.parametrize("taken", [20, None])
def test_a_run_is_extended_by_raising_take(taken):
    batches = fl.range(500).shuffle().repeat().filter_batches(kept).batch(8)
    list(islice(short := fl.Loader(batches.take(40), streams=2), taken))
    (longer := fl.Loader(batches.take(70), streams=2)).load_state_dict(short.state_dict())
    expected = list(fl.Loader(batches.take(70), streams=2))[taken or 40 :]
    assert np.array_equal(list(longer), expected)
    (same := fl.Loader(batches.take(40), streams=2)).load_state_dict(short.state_dict())
    assert (same.epoch, same.step) == ((0, 20) if taken else (1, 0))


def test_what_a_state_cannot_tell_is_refused():
    rows = fl.range(4000).shuffle()
    for before, after, world, message in [
        (rows.repeat().filter_batches(kept), None, 2, "all ranks' states"),
        (rows.flat_map(lambda n: fl.range(2)).repeat(), None, 1, "flat_map may stand within"),
        (rows, fl.range(5000).shuffle(), 1, "give new data a new name"),
    ]:
        first = fl.Loader(before.batch(8), rank=0, world_size=world, streams=2)
        next(iter(first))
        with pytest.raises(ValueError, match=message):
            fl.Loader((after or before).batch(4)).load_state_dict(first.state_dict(), strict=False)


def test_a_state_stays_small_through_many_changes(tmp_path):
    paths, states = fl.range(40_000).write_tfrecord(tmp_path / "id", 200, names="id"), None
    for change in range(8):
        rows = fl.read_tfrecord(paths[change:]).shuffle().repeat()
        _, states = take(world_of(rows.batch(32 + 32 * (change % 2)), 1, states), 10)
    assert len(json.dumps(states)) < 32_000


def test_two_changes_with_no_batch_between_them():
    rows, state, seen = fl.range(4000).shuffle(), None, []
    for size, steps in (8, 30), (16, 0), (4, 0), (10, None):
        (loader,) = world_of(rows.batch(size).take(9999), 1, state, remainder="keep")
        seen += list(islice(loader, steps))
        state = loader.state_dict()
    assert sorted(np.concatenate(seen)) == list(range(4000))
