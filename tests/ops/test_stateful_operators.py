"""The operators that remember earlier elements, and the small sources that go with them."""

import json
from collections import Counter
from itertools import accumulate, islice

import numpy as np
import pytest
from support import check_resume, elements, everywhere, plain, until_error

import feedline as fl

VALUES = np.random.default_rng(0).integers(0, 12, 30).tolist()
CHOICES = [0, 2, 2, 1, 0, 0, 1, 2, 1, 1, 1, 0, 2, 2, 0, 1, 2, 2]


def values():
    return fl.from_tensor_slices(VALUES)


def running_sum(total, x):
    return total + x, total + x


def batch_of(_, window):
    return window.batch(100)


def windows_of(items, key_of, size_of):
    waiting, full = {}, []
    for item in items:
        waiting.setdefault(key := key_of(item), []).append(item)
        if len(waiting[key]) == size_of(key):
            full.append(waiting.pop(key))
    return full + [waiting[key] for key in sorted(waiting)]


def chosen(stop, choices=CHOICES):
    datasets = [fl.range(3), fl.range(10, 20), fl.range(20, 25)]
    return fl.choose_from_datasets(datasets, fl.from_tensor_slices(choices), stop)


def source_rows(dataset):
    return [origin["row"] for origin, _ in everywhere(dataset.with_origin())]


def state_after(dataset, count):
    with fl.options(block_rows=10), dataset.iterator(0) as iterator:
        assert len(list(islice(iterator, count))) == count
        return json.loads(json.dumps(iterator.state_dict()))


def next_after(dataset, state):
    with fl.options(block_rows=10), dataset.iterator() as iterator:
        iterator.load_state_dict(state)
        return plain(next(iterator))


# scan


def test_scan_carries_a_value_and_starts_afresh_in_each_pass():
    sums = values().scan(5, running_sum)
    assert everywhere(sums.repeat(2)) == 2 * list(accumulate(VALUES, initial=5))[1:]
    assert len(sums) == 30 and source_rows(sums) == list(range(30))
    assert elements(sums.skip(28)) == elements(sums)[28:]


def test_scan_gets_a_tuple_whole_and_may_change_its_state_in_place():
    def tally(counts, pair):
        counts[pair[1]] += pair[0]
        return counts, counts

    initial = np.zeros(2, np.int64)
    tallies = fl.from_tensor_slices(([1, 2, 3], [0, 1, 0])).scan(initial, tally)
    assert everywhere(tallies) == [[1, 0], [1, 2], [4, 2]] and not initial.any()


@pytest.mark.parametrize(
    "carry",
    [
        2**80,
        0.1,
        float("inf"),
        np.float32(0.1),
        np.uint64(2**63 + 1),
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.datetime64("2020-02-29"),
        {"text": "é", "pair": (None, True)},
    ],
    ids=lambda carry: type(carry).__name__,
)
def test_a_small_scan_state_is_restored_exactly_without_replaying(carry):
    calls = []

    def step(state, x):
        calls.append(x)
        return state, repr(state)

    dataset = fl.range(1000).scan(carry, step)
    state = state_after(dataset, 900)
    calls.clear()
    assert next_after(dataset, state) == repr(carry) and min(calls) >= 880


def test_a_large_scan_state_is_rebuilt_and_stays_out_of_the_saved_position():
    dataset = fl.range(200).scan(np.zeros(5000), lambda sums, x: (sums + x, sums[-1]))
    state = state_after(dataset, 150)
    assert len(json.dumps(state)) < 2000 and next_after(dataset, state) == sum(range(150))


def test_scan_names_the_row_at_fault():
    def step(total, x):
        if x == 4:
            raise fl.DataError("four")
        return running_sum(total, x)

    rows, error = until_error(fl.range(9).scan(0, step))
    assert rows == [0, 1, 3, 6] and "4" in "".join(error.__notes__)
    with pytest.raises(TypeError, match=r"returns \(state, output\)"):
        list(fl.range(3).scan(0, lambda total, x: total + x))


# unique


@pytest.mark.parametrize("spell", [int, lambda n: "w" * n, lambda n: b"\0" * n, lambda n: n > 5])
def test_unique_keeps_the_first_of_each(spell):
    items = list(map(spell, VALUES))
    firsts = list(dict.fromkeys(items))
    dataset = fl.from_tensor_slices(items).unique()
    assert everywhere(dataset) == firsts
    assert source_rows(dataset) == list(map(items.index, firsts))


@pytest.mark.parametrize("data", [[0.5], [[1, 2]], {"a": [1]}])
def test_unique_refuses_what_it_cannot_compare(data):
    with pytest.raises(TypeError, match="one integer or string"):
        list(fl.from_tensor_slices(data).unique())


# group_by_window


@pytest.mark.parametrize("key_of", [lambda x: x % 3 - 1, lambda x: "ba"[x % 2]])
@pytest.mark.parametrize("size", [1, 4, 100])
def test_windows_come_when_full_and_the_rest_by_key(key_of, size):
    dataset = values().group_by_window(key_of, batch_of, size)
    assert everywhere(dataset) == windows_of(VALUES, key_of, lambda _: size)
    assert source_rows(dataset) == windows_of(
        range(30), lambda row: key_of(VALUES[row]), lambda _: size
    )


def test_a_windows_size_and_result_may_follow_its_key():
    def total(key, window):
        return fl.from_tensors((key, window.reduce(0, lambda total, row: total + row[1])))

    dataset = values().enumerate().group_by_window(lambda _, x: x % 3, total, None, lambda k: k + 2)
    expected = windows_of(VALUES, lambda x: x % 3, lambda key: key + 2)
    assert everywhere(dataset) == [(window[0] % 3, sum(window)) for window in expected]


def test_each_window_and_epoch_has_its_own_shuffle():
    dataset = fl.range(40).group_by_window(
        lambda x: x // 10, lambda _, w: w.shuffle().batch(10), 10
    )
    batches = np.array([*everywhere(dataset, 0), *everywhere(dataset, 1)])
    assert np.sort(batches).ravel().tolist() == 2 * list(range(40))
    assert len(np.unique(batches % 10, axis=0)) == 8


def test_group_by_window_reads_again_only_from_the_oldest_waiting_row():
    calls = []

    def key_of(x):
        calls.append(x)
        return x % 3

    dataset = fl.range(1000).group_by_window(key_of, batch_of, 4)
    state = state_after(dataset, 200)
    calls.clear()
    assert next_after(dataset, state) == [794, 797, 800, 803] and min(calls) > 760


def test_mistakes_with_group_by_window_are_named():
    for sizes in (), (2, len):
        with pytest.raises(ValueError, match="either window_size or window_size_func"):
            values().group_by_window(int, batch_of, *sizes)
    with pytest.raises(TypeError, match="key_func must return one integer or string"):
        list(values().group_by_window(float, batch_of, 2))
    with pytest.raises(TypeError, match="reduce_func must return a dataset"):
        list(values().group_by_window(int, lambda key, _: key, 2))
    with pytest.raises(ValueError, match="a window's size"):
        list(values().group_by_window(int, batch_of, window_size_func=lambda _: 0))


# rejection_resample


def one_in_ten(x):
    return int(x % 10 == 0)


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_resampling_reaches_the_shares_and_keeps_the_rare_class(initial):
    dataset = fl.range(10_000).rejection_resample(one_in_ten, [1, 3], initial)
    pairs = elements(dataset.with_origin())
    assert all(label == one_in_ten(x) and origin["row"] == x for origin, (label, x) in pairs)
    rows = [x for _, (_, x) in pairs]
    counts = Counter(map(one_in_ten, rows))
    assert rows == sorted(set(rows)) and counts[1] == 1000 and 270 < counts[0] < 400


@pytest.mark.parametrize(
    "rows",
    [
        lambda: fl.range(10).repeat(100),
        lambda: fl.from_tensors(np.arange(1000)).unbatch(),
        lambda: fl.range(100).flat_map(lambda _: fl.range(10)),
    ],
    ids=["repeat", "unbatch", "flat_map"],
)
def test_rows_that_share_an_origin_are_drawn_apart(rows):
    kept = rows().rejection_resample(one_in_ten, [0.5, 0.5], [0.9, 0.1])
    counts = Counter(x % 10 for _, x in elements(kept))
    assert counts[0] == 100 and all(2 < counts[digit] < 25 for digit in range(1, 10))


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_each_seed_epoch_and_pass_drops_other_rows(initial):
    def kept(seed):
        return fl.range(200).rejection_resample(one_in_ten, [0.5, 0.5], initial, seed)

    first, twice = elements(kept(0)), elements(kept(0).repeat(2))
    assert elements(kept(None)) == first != elements(kept(1))
    assert elements(kept(0), 1) != first and twice[: len(twice) // 2] != twice[len(twice) // 2 :]


def test_a_class_with_no_share_is_dropped_and_an_unknown_one_is_an_error():
    dataset = fl.range(6).rejection_resample(lambda x: x % 2, [0, 1])
    assert everywhere(dataset) == [(1, 1), (1, 3), (1, 5)]
    rows, error = until_error(fl.range(6).rejection_resample(int, [1, 1, 1], [1, 1, 1]))
    assert rows == [(0, 0), (1, 1), (2, 2)] and "from 0 to 2, not 3" in str(error)
    for target, initial in ([0, 0], None), ([1, -1], None), ([1, 1], [1]), ([1, 1], [1, 0]):
        with pytest.raises(ValueError, match="_dist needs a share"):
            fl.range(6).rejection_resample(int, target, initial)


def test_distribute_divides_resampled_rows():
    dataset = fl.range(300).rejection_resample(one_in_ten, [0.5, 0.5], [0.9, 0.1])
    shares = [elements(dataset.distribute(rank, 3, "keep")) for rank in range(3)]
    assert sorted(pair for share in shares for pair in share) == sorted(elements(dataset))


# choose_from_datasets


def test_choices_end_at_a_spent_dataset_or_pass_over_it():
    start = [0, 20, 21, 10, 1, 2, 11, 22, 12, 13, 14]
    assert everywhere(chosen(True)) == start
    assert everywhere(chosen(False)) == [*start, 23, 24, 15]
    assert source_rows(chosen(True)) == [x % 10 for x in start]


def test_endless_choices_end_with_their_datasets():
    datasets, turns = [fl.range(2), fl.range(10, 14)], fl.range(2).repeat()
    assert everywhere(fl.choose_from_datasets(datasets, turns, False)) == [0, 10, 1, 11, 12, 13]
    with pytest.raises(ValueError, match="endless"):
        fl.choose_from_datasets([fl.counter(), fl.counter()], turns).shuffle()


def test_a_bad_choice_is_an_error_after_the_good_ones():
    rows, error = until_error(chosen(True, [1, 2, 3]))
    assert rows == [10, 20] and "a choice must be from 0 to 2, not 3" in str(error)
    with pytest.raises(TypeError, match="a choice must be one integer"):
        list(chosen(True, [0.5]))


# Small sources and sinks


def test_from_tensors_is_one_copy_of_its_argument():
    data = {"x": np.eye(2), "pair": (1.5, "a"), "ids": [1, 2, 3]}
    dataset = fl.from_tensors(data)
    expected = plain(data)
    data["x"][:] = 7
    assert everywhere(dataset) == [expected] and len(dataset) == 1
    batch = dataset.repeat(3).batch(3).get_single_element()
    assert batch["x"].shape == (3, 2, 2) and batch["pair"][0].dtype == np.float32


def test_counter_counts_seeks_and_never_wraps():
    assert everywhere(fl.counter(3, -2).take(4)) == [3, 1, -1, -3]
    assert everywhere(fl.counter(7, 0).take(2)) == [7, 7] and fl.counter().cardinality() == -1
    assert next(iter(fl.counter(step=2).skip(10**12))) == 2 * 10**12
    for start, step, dtype in (250, 2, np.uint8), (-120, -3, np.int8), (2**64 - 3, 1, np.uint64):
        iterator = iter(fl.counter(start, step, dtype))
        head = list(islice(iterator, 3))
        assert plain(head) == [start + n * step for n in range(3)] and head[0].dtype == dtype
        with pytest.raises(OverflowError, match="does not fit"):
            next(iterator)


def test_get_single_element_needs_exactly_one():
    assert fl.range(5, 6).get_single_element() == 5
    for dataset, fault in (fl.range(0), "is empty"), (fl.counter(), r"take\(1\)"):
        with pytest.raises(ValueError, match=fault):
            dataset.get_single_element()


def test_as_numpy_iterator_is_the_next_epoch():
    dataset = fl.range(20).shuffle()
    passes = [plain(list(dataset.as_numpy_iterator())) for _ in range(2)]
    assert passes == [elements(dataset, 0), elements(dataset, 1)]


# Resume, and ranks

PIPELINES = {
    "scan": lambda rows: rows.scan(0, running_sum),
    "scan with an object": lambda rows: rows.scan(set(), lambda s, x: (s | {x}, len(s))),
    "scan that outgrows a state": lambda rows: rows.scan(
        "", lambda text, x: ((text + "a" * 700) * bool(x % 5), len(text) + x)
    ),
    "unique": lambda rows: rows.unique(),
    "group_by_window": lambda rows: rows.group_by_window(lambda x: x % 4, lambda _, w: w, 3),
    "windows shuffled and filtered": lambda rows: rows.group_by_window(
        lambda x: x % 3, lambda key, w: w.shuffle().filter(lambda x: x > 3 * key), 4
    ),
    "resample": lambda rows: rows.rejection_resample(lambda x: int(x > 3), [1, 1], [1, 2]),
    "resample by estimate": lambda rows: rows.rejection_resample(lambda x: int(x > 3), [1, 1]),
    "choose": lambda rows: fl.choose_from_datasets(
        [rows, fl.counter(100)], fl.from_tensor_slices([0, 1, 0]).shuffle().repeat()
    ).take(25),
    "choose past the end": lambda rows: fl.choose_from_datasets(
        [rows.take(3), fl.from_tensors(50), fl.range(60, 70)], fl.range(3).repeat(), False
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.slow
def test_resume_at_every_position(name):
    assert len(check_resume(lambda: PIPELINES[name](values().shuffle(4)))) > 9


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.slow
def test_resume_with_later_steps(name):
    assert len(check_resume(lambda: PIPELINES[name](values()).repeat(2).shuffle(3).batch(7))) > 2


def joined(loaders, steps):
    """The global batches that the ranks' slices make."""
    passes = zip(*(islice(loader, steps) for loader in loaders), strict=True)
    return [[x for part in parts for x in part.tolist()] for parts in passes]


def last_field(*fields):
    return fields[-1]


@pytest.mark.parametrize("endless", [False, True], ids=["finite", "endless"])
@pytest.mark.parametrize("name", PIPELINES)
def test_loaders_give_the_same_batches_at_any_world_size_and_resume(name, endless):
    def loaders(world):
        rows = PIPELINES[name](fl.range(120).shuffle()).map(last_field)
        batches = (rows.repeat() if endless else rows).batch(4)
        return [fl.Loader(batches, rank=rank, world_size=world) for rank in range(world)]

    expected = joined(loaders(1), 40)
    old, new = loaders(2), loaders(4)
    head = joined(old, 2)
    states = json.loads(json.dumps([loader.state_dict() for loader in old]))
    for loader in new:
        loader.load_state_dict(states)
    assert len(expected) > 2 and head + joined(new, 38) == expected


@pytest.mark.parametrize(
    "thinned",
    [
        lambda rows: rows.rejection_resample(one_in_ten, [1, 1], [9, 1]),
        lambda rows: rows.rejection_resample(one_in_ten, [1, 1]),
        lambda rows: rows.group_by_window(
            one_in_ten, lambda _, window: window.filter(lambda x, seed: seed % 2, seed=0), 100
        ),
    ],
    ids=["resample", "resample by estimate", "windows filtered at random"],
)
def test_a_length_that_changes_with_the_epoch_is_counted_again(thinned):
    rows = thinned(fl.range(300)).map(last_field)
    lengths = [len(elements(rows, epoch)) for epoch in range(4)]
    assert len(set(lengths)) > 1 and rows.count() == lengths[0] and rows.cardinality() == -2
    loader = fl.Loader(rows.batch(1))
    assert [(len(loader), sum(1 for _ in loader)) for _ in lengths] == list(zip(lengths, lengths))


@pytest.mark.parametrize("name", ["unique", "group_by_window"])
def test_ranks_get_every_row_once(name):
    batches = PIPELINES[name](fl.range(50).shuffle()).batch(6)
    ranks = [fl.Loader(batches, rank=rank, world_size=3, remainder="keep") for rank in range(3)]
    assert sorted(x for batch in joined(ranks, None) for x in batch) == list(range(50))


def test_a_loader_carries_one_scan_over_all_ranks():
    batches = fl.range(40).shuffle().scan(0, lambda count, _: (count + 1, count)).batch(8)
    ranks = [fl.Loader(batches, rank=rank, world_size=4) for rank in range(4)]
    assert joined(ranks, None) == np.arange(40).reshape(5, 8).tolist()


def test_a_loader_keeps_each_window_in_one_global_batch():
    rows = fl.range(480).shuffle().repeat()
    windows = rows.group_by_window(lambda x: x % 3, lambda _, window: window.batch(8), 8)
    with pytest.raises(ValueError, match=r"unbatch\(\)\.batch\(n\)"):
        fl.Loader(windows)
    ranks = [fl.Loader(windows.unbatch().batch(8), rank=rank, world_size=2) for rank in range(2)]
    keys = np.array(joined(ranks, 30)) % 3
    assert keys.shape == (30, 8) and (keys == keys[:, :1]).all()


# Bytes and serialised tensors


def test_decode_raw():
    assert fl.decode_raw(b"\1\0\2\1", np.int16).tolist() == [1, 258]
    assert fl.decode_raw(b"\1\0\2\1", "int16", little_endian=False).tolist() == [256, 513]
    assert fl.decode_raw([b"\1\0", b"\0\0"], np.uint8).tolist() == [[1, 0], [0, 0]]
    assert fl.decode_raw([b"\1", b"abc"], np.uint8, fixed_length=2).tolist() == [[1, 0], [97, 98]]
    with pytest.raises(fl.DataError, match="fixed_length="):
        fl.decode_raw([b"a", b"ab"], np.uint8)
    with pytest.raises(fl.DataError, match="3 bytes are not a whole number of int16"):
        fl.decode_raw(b"abc", np.int16)


def test_serialised_tensors_come_back_and_damage_is_an_error():
    for value, kind in (np.eye(3), np.float64), ([["é"], [""]], str), (b"a\0", bytes), (7, int):
        assert plain(fl.parse_tensor(fl.serialize_tensor(value), kind)) == plain(value)
    data = fl.serialize_tensor(np.arange(4.0))
    with pytest.raises(fl.DataError, match="out_type is int32, but this tensor holds float64"):
        fl.parse_tensor(data, np.int32)
    for end in 0, 1, 5, 9, 18, len(data) - 1:
        with pytest.raises(fl.DataError, match="not a whole serialised tensor"):
            fl.parse_tensor(data[:end], np.float64)


# Advice


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda: fl.TextLineDataset, AttributeError, r"fl\.read_text"),
        (lambda: fl.data.Dataset, AttributeError, "leave out `data.`"),
        (lambda: fl.Dataset.from_tensor_slices, AttributeError, r"fl\.from_tensor_slices"),
        (lambda: values().snapshot, AttributeError, r"ds\.cache"),
        (lambda: fl.read_text("a", compression_type="GZIP"), TypeError, "recognised by content"),
        (lambda: fl.read_csv("a", select_columns=["b"]), TypeError, "columns="),
        (lambda: fl.from_generator(list, output_signature=()), TypeError, "leave it out"),
        (lambda: values().batch(2, num_parallel_calls=2), TypeError, "leave it out"),
        (lambda: values().batch(2, colour=2), TypeError, "'colour'$"),
    ],
)
def test_tf_datas_other_names_say_what_to_write(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake()
