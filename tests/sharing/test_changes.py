"""A run that changes its settings loses no row, and repeats none within a pass."""

import gzip
import json
import os
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped")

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
            with (gzip.open if form.endswith("gz") else open)(damaged(path), "wt") as lines:
                lines.writelines(f'{{"id": {n}}}\n' + "{\n" * (n % 9 // 7 * (n % 5)) for n in ids)
    return folder


def damaged(path):
    """A copy with the same rows, and bad lines among them."""
    return path.with_name(f"damaged-{path.name}")


def source(folder, name, files, skips=False):
    paths = [folder / f"{name}-{file}{FORMS[name]}" for file in files]
    if name == "books":
        return fl.read_parquet(paths)
    return (
        fl.read_jsonl(list(map(damaged, paths)), on_error="skip") if skips else fl.read_jsonl(paths)
    )


def world_of(batches, size, states=None, **given):
    ranks = [fl.Loader(batches, rank=rank, world_size=size, **given) for rank in range(size)]
    for loader in ranks if states else ():
        loader.load_state_dict(json.loads(json.dumps(states)), strict=False)
    return ranks


def take(ranks, steps=None):
    """Each step's ids, and then the ranks' states."""
    taken = [[batch["id"] for batch in islice(loader, steps)] for loader in ranks]
    batches = [joined(parts) for parts in zip(*taken, strict=True)]
    return batches, [loader.state_dict() for loader in ranks]


def joined(parts):
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts])


def kept(n):
    return n % 7 != 3


SEEDS = int(os.environ.get("FEEDLINE_TEST_SEEDS", 0))


def cases(kinds, usual):
    """One seed for the usual kinds, of which the first is quick; or many seeds for all kinds."""
    if SEEDS:
        return [(kind, seed) for kind in kinds for seed in range(SEEDS)]
    return [(usual[0], 0), *(pytest.param(kind, 0, marks=pytest.mark.slow) for kind in usual[1:])]


def as_documents(ids):
    """Each id gives a document of one to four tokens, which all are that id."""
    lengths = length_of(ids)
    return {"id": fl.Ragged(ids.repeat(lengths), np.r_[0, lengths.cumsum()])}


def length_of(ids):
    return 1 + ids % 4


# Each takes documents and a random generator, and gives batches.
BATCHINGS = {
    "rows": lambda rows, draw: rows.padded_batch(draw.choice([8, 16, 24]), [4]),
    "shuffle": lambda rows, draw: BATCHINGS["rows"](rows.shuffle(draw.choice([7, 90])), draw),
    "pack": lambda rows, draw: rows.pack(draw.randint(4, 9)).batch(draw.choice([8, 16])),
    "cut": lambda rows, draw: rows.pack(draw.randint(3, 9), split=True).batch(8),
    "best fit": lambda rows, draw: rows.pack(draw.randint(4, 9), best_fit=True).batch(8),
    "shuffled packs": lambda rows, draw: (
        rows.shuffle(20).pack(draw.randint(4, 9), best_fit=True).shuffle(10).batch(8)
    ),
    "buckets": lambda rows, draw: rows.bucket_by_sequence_length(
        None, [draw.randint(2, 4)], [draw.choice([8, 12]), 4]
    ),
    "tokens": lambda rows, draw: rows.batch_by_tokens(
        draw.randint(24, 40), window=draw.choice([None, 70])
    ),
}


def loader_settings(kind, draw):
    return {} if kind in ("buckets", "tokens") else {"streams": draw.choice([1, 2, 4])}


def tokens_in(batches):
    return Counter(token for batch in batches for token in batch.ravel().tolist() if token)


@pytest.mark.parametrize("kind, seed", cases(BATCHINGS, ["shuffle", "cut", "best fit", "tokens"]))
def test_a_finite_epoch_gives_each_row_once_through_any_changes(kind, seed, folder):
    draw = random.Random(f"{kind} {seed}")
    dropping, skips, times = (
        draw.choice(["", "filter", "split"]),
        draw.random() < 0.5,
        draw.randint(1, 2),
    )
    files = {name: draw.sample(range(FILES), 4) for name in FORMS}

    def rows_of(name):
        rows = source(folder, name, sorted(files[name]), skips)
        if dropping == "split":
            return rows.split([0.8, 0.2])[0]
        return rows.filter_batches(lambda b: kept(b["id"])) if dropping else rows

    seen, states, step, cuts = Counter(), None, 0, 0
    for change in range(4):
        names = draw.sample(list(FORMS), 3 if change == 3 else draw.randint(1, 3))
        if times == 1 or not change:  # A file that joined in a second pass would come only once.
            files[names[0]] = draw.sample(range(FILES), draw.randint(3, 5))
        rows = {name: rows_of(name).shuffle(seed=seed).repeat(times) for name in names}
        mixed = fl.sample_from_datasets(rows, {name: draw.randint(1, 5) for name in names})
        batches = BATCHINGS[kind](mixed.map_batches(lambda b: as_documents(b["id"])), draw)
        given = {**loader_settings(kind, draw), "remainder": "keep"}
        with fl.options(block_rows=draw.choice([None, 37])):
            ranks = world_of(batches, draw.choice([1, 2, 4]), states, **given)
            assert ranks[0].step == step
            if change % 2:  # The state of a changed run also resumes as it is.
                head, states = take(ranks, 2)
                ranks, step = world_of(batches, 2, states, **given), step + len(head)
                seen += tokens_in(head)
                length = len(ranks[0])
            taken, states = take(ranks, draw.randint(0, 6) if change < 3 else None)
        seen, step = seen + tokens_in(taken), step + len(taken)
        cuts += 3 * given["streams"] if kind == "cut" and change < 3 else 0
    due = Counter(
        {n: times * length_of(n) for name in FORMS for n in (row["id"] for row in rows_of(name))}
    )
    assert not due - seen, "rows were lost"
    again = {n: count - times * length_of(n) for n, count in seen.items()}
    assert sum(count > 0 for count in again.values()) <= cuts, "rows came again"
    assert step == length and tokens_in(take(ranks)[0]) == due


@pytest.mark.parametrize("kind, seed", cases(BATCHINGS, ["buckets", "cut", "shuffled packs"]))
def test_an_endless_run_keeps_its_passes_through_any_changes(kind, seed, folder):
    """Each row carries a number that differs from pass to pass, which tells the passes apart."""
    draw = random.Random(f"{seed} {kind}")
    filters, skips, by = draw.random() < 0.6, draw.random() < 0.6, draw.choice(["id", None])

    def tagged(name, files):
        rows = source(folder, name, files, skips).shuffle(seed=seed).repeat()
        rows = rows.filter_batches(lambda b: kept(b["id"])) if filters else rows
        return rows.map_batches(tags, seed=0)

    def tags(batch, seed):
        return as_documents((seed % 2**24).astype(int) << 24 | batch["id"])

    def mixture(files, weights):
        rows = {name: tagged(name, files[name]) for name in weights}
        return fl.sample_from_datasets(rows, weights, by=by)

    files, seen, states = {name: range(FILES - 1) for name in FORMS}, Counter(), None
    cuts = 0
    for change in range(5):
        names = list(FORMS)[: 3 if change > 1 else 2]
        files["web"] = sorted({*files["web"], 4} - {1}) if change == 1 else files["web"]
        rows = mixture(files, {name: draw.randint(1, 3) if change < 4 else 1 for name in names})
        batches, given = BATCHINGS[kind](rows, draw), loader_settings(kind, draw)
        ranks = world_of(batches, draw.choice([1, 2]), states, **given)
        if draw.random() < 0.5:  # A resumed stream must still know what it holds.
            head, states = take(ranks, 1)
            ranks, seen = world_of(batches, 2, states, **given), seen + tokens_in(head)
            states = [loader.state_dict() for loader in ranks]
        # The new file joins in the first pass.
        taken, states = take(ranks, draw.randint(0 if states else 1, 12 if change else 3))
        seen += tokens_in(taken)
        cuts += given["streams"] if kind == "cut" and change < 4 else 0
    with iter(world_of(batches, 1, states, **given)[0]) as rest:
        enough = seen.total() + 8000  # for every source to finish its first pass
        while seen.total() < enough:
            seen += tokens_in(batch["id"] for batch in islice(rest, 20))
    assert sum(count > length_of(tag) for tag, count in seen.items()) <= cuts, "rows came again"
    for name in FORMS:
        ids = [n for file in files[name] for n in ids_of(name, file) if kept(n) or not filters]
        alone = mixture(files, {other: int(other == name) + 1e-12 for other in FORMS})
        unbroken = tokens_in(take(world_of(alone.padded_batch(1, [4]), 1), len(ids))[0])
        assert sorted(tag % 2**24 for tag in unbroken) == ids
        assert not unbroken - seen, "rows of the first pass were lost"


@pytest.mark.parametrize("seed", range(SEEDS or 1))
@pytest.mark.parametrize("kind", ["npy", "documents", "windows"])
def test_arrays_and_token_files_may_come_and_go(kind, seed, tmp_path):
    """Windows also grow shorter. One comes unless its tokens have been given."""
    draw, paths = random.Random(f"{kind} {seed}"), {}
    tokens = {
        file: np.arange(size) + 10_000 * file for file, size in enumerate([0, 900, 50, 1400, 601])
    }
    for file, own in list(tokens.items())[1:]:
        paths[file] = tmp_path / f"{file}.{'npy' if kind == 'npy' else 'bin'}"
        if kind == "npy":
            np.save(paths[file], own[:, None])
        elif kind == "windows":
            own.astype(np.uint16).tofile(paths[file])
        else:
            fl.from_tensor_slices({"input_ids": own[:, None]}).write_tokens(tmp_path / str(file))
    given, states = set(), None
    for change in range(4):
        files = draw.sample(list(paths), 4 if change == 3 else 3)
        length, chosen = (
            [12, 6, 6, 2][change] if kind == "windows" else 1,
            map(paths.get, files),
        )
        if kind == "npy":
            rows = fl.read_npy(list(chosen)).map_batches(lambda ids: {"id": ids})
        else:
            settings = {"length": length, "dtype": "uint16"} if kind == "windows" else {}
            rows = fl.read_tokens(list(chosen), **settings).select(id="input_ids")
        batches = rows.shuffle().padded_batch(draw.choice([4, 8]))
        ranks = world_of(batches, 2, states, streams=draw.choice([2, 4]), remainder="keep")
        taken, states = take(ranks, draw.randint(1, 9) if change < 3 else None)
        windows = [tuple(row) for batch in taken for row in batch.tolist()]
        whole = (tokens[file][: len(tokens[file]) // length * length] for file in files)
        due = {tuple(row) for own in whole for row in own.reshape(-1, length).tolist()}
        due = {window for window in due if not given.issuperset(window)}
        assert len(set(windows)) == len(windows) and set(windows) <= due
        given.update(*windows)
    assert set(windows) == due


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_repeat_after_the_batching_goes_on_in_its_pass(shuffled, streams, folder):
    rows, states, seen = source(folder, "web", [1, 2]), None, []
    rows, due = rows.shuffle() if shuffled else rows, [*ids_of("web", 1), *ids_of("web", 2)]
    for size, steps in (8, 5), (12, 3), (16, 9), (4, 9), (20, 14), (8, None):
        given = {"remainder": "keep", "streams": streams if shuffled else 1}
        ranks = world_of(rows.batch(size).repeat(3), 2, states, **given)
        length, first = len(ranks[0]), ranks[0].step
        taken, states = take(ranks, steps)
        seen += np.concatenate(taken).tolist()
    assert np.sort(np.reshape(seen, (3, -1))).tolist() == [due] * 3
    assert first + len(taken) == length


@pytest.mark.parametrize("packs", [False, True])
def test_repeated_batches_may_have_another_count_in_each_pass(packs):
    rows = fl.range(1, 600).shuffle().map_batches(as_documents)
    rows = rows.pack(8) if packs else rows.filter_batches(lambda _, seed: seed % 2 == 0, seed=0)
    batches = rows.padded_batch(8).repeat(2)
    head, states = take(world_of(batches, 2, remainder="keep"), 3)
    rest, _ = take(world_of(rows.padded_batch(4).repeat(2), 1, states, remainder="keep"))
    seen = tokens_in(head + rest)
    assert seen == tokens_in(take(world_of(batches, 1, remainder="keep"))[0])
    assert not packs or seen == {n: 2 * length_of(n) for n in range(1, 600)}


def test_a_changed_run_of_one_stream_counts_its_filtered_passes():
    rows = fl.range(700).shuffle().filter_batches(kept).repeat(2)
    head = list(islice(first := fl.Loader(rows.batch(8), streams=1), 10))
    second = fl.Loader(rows.batch(4), streams=1)
    second.load_state_dict(first.state_dict(), strict=False)
    assert len(second) == 10 + (1200 - 80) // 4
    assert Counter(np.concatenate([*head, *second])) == {n: 2 for n in range(700) if kept(n)}


@pytest.mark.parametrize("endless", [False, True])
def test_under_flat_map_the_batch_size_may_change(endless):
    rows = fl.range(300).shuffle().flat_map(lambda n: fl.range(10 * n, 10 * n + n % 4))
    rows, states, seen = rows.map_batches(lambda n: {"id": n}), None, []
    rows = rows.repeat() if endless else rows
    for size, world, steps in (8, 2, 5), (4, 4, 7), (12, 1, 3), (4, 2, 86):
        taken, states = take(world_of(rows.batch(size), world, states, streams=4), steps)
        seen += np.concatenate(taken).tolist()
        states = states[0] if world == 4 else states  # The other streams are replayed.
    unbroken = take(world_of(rows.batch(4), 1, streams=4), len(seen) // 4)[0]
    assert len(seen) == 448 and Counter(seen) == Counter(np.concatenate(unbroken).tolist())


def test_a_change_after_the_short_last_batch_gives_only_new_files(folder):
    first = source(folder, "web", [1, 3]).filter_batches(lambda b: kept(b["id"]))
    head, states = take(world_of(first.shuffle().batch(12), 2, streams=4, remainder="keep"), 4)
    later = source(folder, "web", [1, 2, 3]).shuffle().batch(4)
    rest, _ = take(world_of(later, 1, states, remainder="keep"))
    assert len(head[-1]) < 12 and sorted(np.concatenate(rest)) == list(ids_of("web", 2))


def test_a_change_is_refused_by_default_and_named():
    rows = fl.range(4000).shuffle()
    first = fl.Loader(rows.batch(8))
    head = np.concatenate(list(islice(first, 30)))
    with pytest.raises(ValueError, match="the batch size was 8 and is 16.*strict=False"):
        fl.Loader(rows.batch(16)).load_state_dict(first.state_dict())
    lenient = fl.Loader(rows.batch(16), strict=False)
    assert "the batch size was 8" in lenient.load_state_dict(first.state_dict())[0]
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


def test_the_weights_of_a_blend_may_be_all_that_changes():
    sources = {name: fl.range(n, n + 900).shuffle().repeat() for name, n in [("a", 0), ("b", 1000)]}
    first, second = (
        fl.Loader(fl.sample_from_datasets(sources, {0: {"a": share, "b": 1}}).batch(8), streams=2)
        for share in (1, 3)
    )
    head = np.concatenate(list(islice(first, 50)))
    with pytest.raises(ValueError, match="other weights.*strict=False"):
        second.load_state_dict(first.state_dict())
    assert second.load_state_dict(first.state_dict(), strict=False)
    rest = np.concatenate(list(islice(second, 50)))
    assert (rest < 1000).sum() == 300 and len({*head, *rest}) == 800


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
    nested, mixed = rows.flat_map(lambda n: fl.range(2)).repeat(), rows.concatenate(rows).repeat()
    for before, after, world, message in [
        (rows.repeat().filter_batches(kept).batch(8), rows.batch(4), 2, "all ranks' states"),
        (nested.batch(8), nested.batch(4), 1, "flat_map may stop.*pass streams=2"),
        (nested.batch(8), rows.batch(4), 1, "flat_map may stop.*only its batch size"),
        (rows.batch(8), nested.batch(4), 1, "cannot go on from another's state, as flat_map"),
        (rows.batch(8), fl.range(5000).shuffle().batch(4), 1, "give new data a new name"),
        (rows.batch(8).skip(1), rows.batch(4), 1, "skip follows the batching"),
        (rows.batch(8), mixed.shuffle(10**6).batch(4), 1, "holds over 524,288"),
        (
            rows.split([0.5, 0.5])[0].batch(8),
            rows.split([0.5, 0.5])[1].batch(8),
            1,
            "split has changed",
        ),
    ]:
        first = fl.Loader(before, rank=0, world_size=world, streams=2)
        next(iter(first))
        with pytest.raises(ValueError, match=message):
            fl.Loader(after, streams=4).load_state_dict(first.state_dict(), strict=False)


def test_a_state_that_lists_a_shuffles_window_stays_small():
    sources = [fl.range(n, n + 500_000).shuffle().repeat() for n in (0, 500_000)]
    loader = fl.Loader(fl.sample_from_datasets(sources).shuffle(10_000).batch(64), streams=8)
    list(islice(loader, 270))  # half of the first window
    assert len(json.dumps(loader.state_dict())) < 20_000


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


def test_a_copy_of_a_loader_of_packs_can_change_course_too():
    rows = fl.range(1, 600).shuffle().map_batches(as_documents)
    first = fl.Loader(rows.pack(8).batch(8), streams=2)
    head = take([first], 9)[0]
    more, states = take([pickle.loads(pickle.dumps(first))], 2)
    rest = take(world_of(rows.pack(5).batch(4), 1, states, remainder="keep"))[0]
    assert tokens_in(head + more + rest) == {n: length_of(n) for n in range(1, 600)}


def test_an_epoch_has_its_own_length_again_once_another_state_is_loaded():
    rows = fl.range(200).shuffle(seed=1).filter(lambda n, seed: seed % 10 > 0, seed=2)
    before = fl.Loader(rows.batch(4))
    list(islice(before, 10))
    later = fl.Loader(rows.batch(8))
    later.set_epoch(1)

    loader = fl.Loader(rows.batch(8))
    loader.load_state_dict(before.state_dict(), strict=False)
    finishing = len(loader)
    loader.load_state_dict(later.state_dict())
    loader.set_epoch(0)
    assert len(loader) == len(list(fl.Loader(rows.batch(8)))) != finishing
