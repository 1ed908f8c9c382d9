"""The border with users' functions: what they are given, what they return, and where they run."""

import gc
import multiprocessing
import os
import random
import tracemalloc
from collections import UserDict, namedtuple
from types import MappingProxyType

import numpy as np
import psutil
import pytest
from support import check_resume, elements, everywhere, plain

import feedline as fl
from feedline.data.collector import _stacked, collect
from feedline.data.lists import describe_type
from feedline.data.narrowing import Narrowing
from feedline.data.structure import iterate_rows, map_leaves
from feedline.data.values import snapshot
from feedline.engine.run import Run
from feedline.plan.rewrite import rewrite

MIB = 1 << 20
Pair = namedtuple("Pair", "a b")


@pytest.mark.parametrize("mapping", [UserDict, MappingProxyType, type("Mine", (dict,), {})])
def test_any_mapping_is_a_dict(mapping):
    def wrapped(x):
        return mapping({"a": (x, mapping({"b": x}))})

    numbers = np.arange(2)
    for ds in (
        fl.range(2).map(wrapped),
        fl.range(2).map_batches(wrapped),
        fl.from_tensor_slices(wrapped(numbers)),
        fl.from_generator(lambda: map(wrapped, numbers)),
        fl.from_indexable(list(map(wrapped, numbers))),
    ):
        assert everywhere(ds) == [{"a": (n, {"b": n})} for n in range(2)]
    assert elements(fl.range(1).map(lambda x: [mapping({"k": 1})])) == [[{"k": 1}]]


def test_lists_of_dicts_are_json_and_json_passes_through_functions():
    chats = [[], [{"role": "user", "n": 1}], [], [{"role": "tool", "args": {"x": [1]}}, {}]]
    rows = [{"chat": chat} for chat in chats[1:]]
    for ds in fl.from_generator(lambda: rows), fl.from_tensor_slices({"chat": chats[1:]}):
        assert everywhere(ds) == rows
        assert everywhere(ds.map(dict).map_batches(dict).shuffle(1)) == rows
        with pytest.raises(TypeError, match="not json"):
            list(ds.map_batches(lambda batch: fl.strings.lower(batch["chat"])))


MAKERS = [
    lambda r: r.randrange(-5, 5),
    lambda r: r.choice([1, 2**63]),
    lambda r: r.random(),
    lambda r: r.random() < 0.5,
    lambda r: r.choice(["", "é", "a long piece of text"]),
    lambda r: r.choice([b"", b"\xff\0"]),
    lambda r: r.choice([np.float16, np.float64, np.uint8, np.bool_, np.str_])(1),
    lambda r: np.complex64(r.random()),
    lambda r: [r.randrange(9) for _ in range(r.randrange(3))],
    lambda r: [r.choice([1, 0.5]), 2],
    lambda r: ["a"] * r.randrange(3),
    lambda r: [[1, 2], [3]],
    lambda r: np.arange(r.randrange(4), dtype=np.float32),
    lambda r: np.arange(12).reshape(3, 4).T[:: r.choice([1, -2])],
    lambda r: np.ones((2, r.choice([2, 2, 2, 3]))),
    lambda r: np.arange(2, dtype=r.choice(["<i4", ">i4"])),
    lambda r: np.array(r.random()),
    lambda r: np.zeros((r.randrange(2), 0)),
    lambda r: np.array(["a", "bc"]),
    lambda r: None,
]


def test_the_native_collector_agrees_with_python():
    def described(found):
        if not found.rows:
            return bool(found.error)
        rows = plain(list(iterate_rows(found.data, found.rows)))
        return rows, map_leaves(describe_type, found.data), bool(found.error)

    r = random.Random(0)
    shapes = [
        lambda a, b: a,
        lambda a, b: (a, b),
        lambda a, b: Pair(a, b),
        lambda a, b: {"a": a, "b": (b,)} if r.random() < 0.8 else {"b": (b,), "a": a},
    ]
    for _ in range(600):
        shape, makers = r.choice(shapes), r.choices(MAKERS, k=2)
        given = [
            shape(*(r.choice(MAKERS)(r) if r.random() < 0.05 else make(r) for make in makers))
            for _ in range(6)
        ]
        expected = described(_stacked(list(map(snapshot, given))))
        assert described(collect(iter(given), MIB, Narrowing())) == expected, given


def test_an_empty_list_fits_lists_of_any_depth():
    boxes = [[], [[1, 2]], [], [[3, 4], [5, 6]], []]
    assert everywhere(fl.from_generator(lambda: boxes)) == boxes


def test_a_function_that_raises_stop_iteration_does_not_end_the_pass():
    with pytest.raises(RuntimeError):
        list(fl.range(3).map(lambda x: next(iter([]))))


@pytest.mark.parametrize(
    "step",
    [
        lambda ds, fn: ds.filter(fn),
        lambda ds, fn: ds.take_while(fn),
        lambda ds, fn: ds.filter_batches(lambda row: [fn(row)] * len(row["x"])),
        lambda ds, fn: ds.bucket_by_sequence_length(lambda row: int(fn(row)), [], [1]).unbatch(),
    ],
)
def test_a_function_that_only_judges_cannot_change_the_rows(step):
    def spoil(row):
        row["x"] -= 1
        return True

    ds = fl.from_tensor_slices({"x": [[1, 2], [3, 4]]})
    assert everywhere(step(ds, spoil)) == [{"x": [1, 2]}, {"x": [3, 4]}]


def test_numpys_missing_text_is_kept():
    for missing, expected in ("NA", "NA"), (None, ""), (np.nan, ""):
        text = np.array(["x", missing], np.dtypes.StringDType(na_object=missing))
        assert elements(fl.from_tensor_slices(text)) == ["x", expected]
        assert elements(fl.range(1).map(lambda _, text=text: text)) == [["x", expected]]
        assert fl.strings.length(text).tolist() == [1, len(expected)]


LARGE = {
    "array": lambda size: np.ones(size, np.uint8),
    "bytes": bytes,
    "named tuple": lambda size: Pair(np.ones(size, np.uint8), 0),
    "ragged": lambda size: fl.Ragged(np.ones(size, np.uint8), [0, size]),
}


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
@pytest.mark.parametrize("where", ["map", "threads", "generator"])
def test_results_that_grow_suddenly_come_in_small_blocks(make, where):
    calls = []

    def grows(n):
        calls.append(int(n))
        return make(1 if n < 400 else 100_000)

    ds = fl.range(500).map(grows, 2 if where == "threads" else None)
    plan = (fl.from_generator(lambda: map(grows, range(500))) if where == "generator" else ds)._plan
    with fl.options(memory_limit=16 * MIB), Run.start(plan) as run:
        blocks = [(block.nbytes, block.origins.stacked()) for block in run.execute(plan)]
    assert max(size for size, _ in blocks) < MIB / 2
    assert np.concatenate([rows for _, rows in blocks]).tolist() == sorted(calls) == [*range(500)]


def test_batches_with_large_results_stay_small_from_the_first_call():
    sizes = []
    with fl.options(memory_limit=64 * MIB):
        list(
            fl.range(9).map_batches(lambda n: sizes.append(len(n)) or np.ones((len(n), MIB), "u1"))
        )
    assert max(sizes) == 2


# Seeds


def test_a_seeded_filter_draws_anew_in_each_epoch_and_resumes():
    def build():
        return fl.range(16).filter(lambda _, seed: fl.RowRandom(seed).random() < 0.5, seed=3)

    batched = fl.range(16).filter_batches(lambda _, seed: fl.RowRandom(seed).random() < 0.5, seed=3)
    assert [x for _, x in check_resume(build)] == everywhere(batched, 1) != elements(batched, 0)
    kept = batched.map(lambda _, seed: fl.RowRandom(seed).random(), seed=3)
    assert max(kept) > 0.5, "a map with the same seed draws other numbers"


def test_row_random_gives_each_row_the_same_numbers_in_any_batch():
    def draw(x, seed):
        rng = fl.RowRandom(seed)
        return rng.random(), rng.integers(5, 9, (2, 3)), rng.normal(x), rng.uniform(-1, 0, 2)

    assert everywhere(fl.range(20).map_batches(draw, seed=1)) == elements(
        fl.range(20).map(draw, seed=1)
    )


def test_row_random_has_the_right_distributions_even_for_consecutive_seeds():
    rng = fl.RowRandom(np.arange(40_000))
    uniform, again, normal = rng.random(2), rng.uniform(2, 4), rng.normal(1, 3)
    assert np.allclose(
        [uniform.mean(), again.mean(), normal.mean(), normal.std()], [0.5, 3, 1, 3], atol=0.05
    )
    streams = [*uniform.T, np.roll(uniform[:, 0], 1), again, normal]
    assert np.allclose(np.corrcoef(streams), np.eye(5), atol=0.025)
    assert np.allclose(np.bincount(rng.integers(-2, 3) + 2), 8000, rtol=0.05)
    assert (rng.integers(np.arange(1, 40_001)) <= np.arange(40_000)).all()
    with pytest.raises(ValueError, match="greater"):
        rng.integers(0)


def test_row_random_never_changes_its_numbers():
    assert fl.RowRandom([0, 7]).integers(1000, size=2).tolist() == [[511, 240], [873, 356]]


# Worker processes


def with_workers(ds, count):
    return fl.Dataset(rewrite(ds._plan, lambda node: node.with_workers(count)))


def test_one_pool_serves_all_steps_and_epochs_until_the_dataset_goes():
    class Rows:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {"n": 12 // (index - 1), "pids": [os.getpid()]}

    def note(row):
        return row | {"pids": [*row["pids"], os.getpid()]}

    here = os.getpid()
    ds = fl.from_indexable(Rows()).map(note).filter(lambda _: os.getpid() != here).ignore_errors()
    ds = with_workers(ds.repeat(2), 1)
    with pytest.warns(fl.FeedlineWarning, match="record 1: ZeroDivisionError"):
        rows = elements(ds, 0) + elements(ds, 1)
    assert [row["n"] for row in rows] == [-12, 12, 6, 4, 3] * 4
    (pid,) = {pid for row in rows for pid in row["pids"]}
    with pytest.warns(fl.FeedlineWarning):
        assert elements(with_workers(ds, 0)) == []
    worker = psutil.Process(pid)
    del ds
    gc.collect()
    worker.wait(30)


def test_a_process_that_may_have_no_children_uses_threads(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert set(fl.range(4).map(lambda _: os.getpid(), 2, backend="processes")) == {os.getpid()}


# Sources in memory


def test_large_arrays_are_gathered_once_in_the_order_that_small_ones_get():
    def build(width):
        data = {"n": np.arange(12), "wide": np.arange(12, dtype="u1").repeat(width).reshape(12, -1)}
        rows = fl.from_tensor_slices(data).shuffle(2).skip(1).repeat(2).batch(5)
        return rows.map(lambda batch: batch["n"] * 100 + batch["wide"][:, -1])

    assert check_resume(lambda: build(100_000)) == check_resume(lambda: build(1))


@pytest.mark.parametrize("source", [fl.from_tensor_slices, fl.from_indexable])
def test_a_memory_map_is_shuffled_without_a_copy(tmp_path, source):
    stored = np.memmap(tmp_path / "rows", ">u4", "w+", shape=(4000, 4096))
    stored[:, 0] = np.arange(4000)
    tracemalloc.start()
    try:
        with fl.options(memory_limit=64 * MIB, threads=2):
            firsts = [n for batch in source(stored[:, ::2]).shuffle().batch(8) for n in batch[:, 0]]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert firsts == elements(fl.range(4000).shuffle())
    assert peak < 8 * MIB
    row = next(iter(source(stored)))
    row += 1
    assert row.dtype == np.uint32
    assert not stored[0].any()


def test_later_edits_of_a_plain_array_do_not_show(tmp_path):
    for array in np.zeros((40, 9999)), np.memmap(tmp_path / "rows", mode="w+", shape=9).copy():
        ds = fl.from_tensor_slices(array).shuffle()
        array += 1
        assert not np.any(list(ds))


class Recorded(list):
    def __getitem__(self, index):
        self.fetched.append(index)
        return super().__getitem__(index)


def test_from_indexable_fetches_only_the_rows_that_are_due():
    data = Recorded({"n": n, "words": ["a"] * (n % 3)} for n in range(40))
    for build in (
        lambda ds: ds.shuffle().take(3),
        lambda ds: ds.skip(35),
        lambda ds: ds.shuffle().distribute(1, 4),
        lambda ds: ds.split([0.8, 0.2])[1],
    ):
        data.fetched = []
        assert [row["n"] for row in elements(build(fl.from_indexable(data)))] == data.fetched
        assert {type(index) for index in data.fetched} == {int}
    data.fetched = []
    loader = fl.Loader(fl.from_indexable(data).shuffle().ragged_batch(8), rank=1, world_size=4)
    assert len(loader) == 5
    assert [n for batch in loader for n in batch["n"]] == data.fetched
    rows = check_resume(lambda: fl.from_indexable(list(data)[:7]).shuffle())
    assert sorted((origin["row"], row["n"]) for origin, row in rows) == [(n, n) for n in range(7)]


@pytest.mark.filterwarnings("ignore:skipped")
def test_ignored_fetches_are_still_shuffled_as_indices():
    class Damaged(Recorded):
        def __getitem__(self, index):
            return 1 // super().__getitem__(index) * 0 + index

    data = Damaged(n % 5 for n in range(1000))
    rows = fl.from_indexable(data)
    for ds in rows.ignore_errors().shuffle(), rows.shuffle().ignore_errors():
        data.fetched = []
        assert elements(ds.take(3)) == [n for n in elements(fl.range(1000).shuffle()) if n % 5][:3]
        assert len(data.fetched) < 30


@pytest.mark.parametrize(
    ("data", "remedy"),
    [({0: 1}, "data.values"), (iter([]), "from_generator"), ("a.csv", "reader")],
)
def test_from_indexable_names_the_right_source(data, remedy):
    with pytest.raises(TypeError, match=remedy):
        fl.from_indexable(data)
