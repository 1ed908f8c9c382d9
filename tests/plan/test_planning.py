"""What the plan knows and saves: counts, seeks, pushdown, schemas, and work that stays linear."""

import random
import resource
import signal
import sys
import tracemalloc
import weakref

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements, everywhere

import feedline as fl
from feedline.data.columns import Numbers
from feedline.engine.interleaver import point_after
from feedline.engine.run import Run
from feedline.engine.sort import sort_by_key
from feedline.sources.decoding import Decoder


@pytest.fixture
def decoded(monkeypatch):
    """The blocks that readers decode."""
    blocks, finish = [], Decoder.finish
    monkeypatch.setattr(Decoder, "finish", lambda *a: blocks.append(a[-1]) or finish(*a))
    return blocks


def table(rows):
    return fl.range(rows).map_batches(lambda n: {"n": n, "half": n / 2, "odd": n % 2})


def test_len_comes_from_footers_indexes_and_counts(tmp_path, save, decoded):
    assert len(fl.read_parquet(table(50).write_parquet(tmp_path / "a", 3)).batch(8)) == 7
    assert len(fl.read_tfrecord(table(50).write_tfrecord(tmp_path / "a", 3)).repeat(2)) == 100
    lines = fl.read_text(save("a\nb\nc\n", "t.txt")).map(lambda _: 1 // 0).batch(2)
    with pytest.raises(TypeError, match=r"count\(\)"):
        len(lines)
    assert (lines.count(), len(lines), decoded) == (2, 2, [])


def test_count_is_remembered_only_if_every_epoch_has_it():
    calls = []
    kept = fl.range(30).shuffle(5).filter(lambda n: calls.append(n) or n % 3)
    assert (kept.batch(6).count(), len(kept), len(kept.repeat(2)), len(calls)) == (4, 20, 40, 30)
    for varying in (
        fl.range(30).shuffle().take(9).filter(lambda n: n < 15),
        fl.range(30).shuffle().take_while(lambda n: n != 3).repeat(3).batch(2),
        fl.from_generator(lambda: range(4)).batch(3),
    ):
        assert varying.count() == len(elements(varying)) and varying.cardinality() == -2
    assert kept.repeat().take(7).count() == fl.zip(kept.repeat(), fl.range(7)).count() == 7
    assert fl.range(9).filter(bool).concatenate(fl.range(3)).count() == 11
    with pytest.raises(TypeError, match="endless"):
        kept.repeat().count()


@pytest.mark.parametrize("kind", ["csv", "tfrecord", "parquet", "text"])
@pytest.mark.parametrize("cycle_length", [1, 3])
def test_skip_on_a_source_seeks(tmp_path, decoded, kind, cycle_length):
    written = getattr(table(9000), f"write_{kind.replace('text', 'csv')}")(tmp_path / "n", 4)
    for path in written if kind == "parquet" else ():
        pq.write_table(pq.read_table(path), path, row_group_size=100)
    rows = getattr(fl, f"read_{kind}")(written, cycle_length=cycle_length, block_length=2)
    if kind == "text" and cycle_length > 1:
        rows.count()  # Interleaved files need an index.
    expected = elements(rows.with_origin())
    with fl.options(block_rows=100):
        for count in 1001, 8950, 9900:
            decoded.clear()
            assert elements(rows.skip(count).take(60).with_origin()) == expected[count:][:60]
            assert sum(map(len, decoded)) < 1500
    assert len(check_resume(lambda: rows.skip(len(expected) - 3))) == 3


def test_skip_passes_through_steps_that_can_seek():
    rows = fl.range(10**15).shuffle(3).repeat(2).concatenate(fl.range(9)).batch(2).enumerate()
    assert elements(rows.skip(10**15 + 3)) == [(10**15 + 3, [6, 7]), (10**15 + 4, [8])]
    assert len(elements(rows.skip(7 * 10**14).take(5))) == 5


@pytest.mark.parametrize("seed", range(40))
def test_an_interleaves_position_follows_from_its_lengths(seed):
    draw = random.Random(seed)
    lengths = [draw.choice([0, 1, 4, 9, 30]) for _ in range(draw.randint(1, 7))]
    cycle, share = draw.randint(1, 4), draw.randint(1, 3)
    rows = fl.range(len(lengths)).interleave(
        lambda n: fl.range(100 * n, 100 * n + lengths[n]), cycle, share
    )
    expected = elements(rows)
    for position in range(len(expected) + 2):
        point = point_after(position, lengths.__getitem__, len(lengths), cycle, share)
        used = {s["number"]: s["cursor"].skip for s in point["open"] if s}
        given = [
            100 * n + row for n in range(point["opened"]) for row in range(used.get(n, lengths[n]))
        ]
        assert given == sorted(expected[:position])


@pytest.mark.parametrize("kind", ["csv", "parquet", "tfrecord"])
@pytest.mark.parametrize(
    "between", [lambda ds: ds, lambda ds: ds.shuffle(4).repeat(2), lambda ds: ds.distribute(1, 2)]
)
def test_select_has_the_reader_decode_only_its_fields(tmp_path, decoded, kind, between):
    rows = between(getattr(fl, f"read_{kind}")(getattr(table(20), f"write_{kind}")(tmp_path / "n")))
    whole = elements(rows)
    names = list(whole[0])
    decoded.clear()
    assert everywhere(rows.select("half")) == [{"half": row["half"]} for row in whole]
    assert {tuple(block.data) for block in decoded} == {("half",)}
    stacked = everywhere(rows.as_tuple(slice(0, 2), -1, [0, 1]))
    assert stacked == [(pair := [r[n] for n in names[:2]], r[names[2]], pair) for r in whole]


@pytest.mark.filterwarnings("ignore:skipped")
def test_select_still_skips_rows_that_are_bad_in_other_columns(save):
    rows = fl.read_csv(save("a,b\n1,2\n3,x\n5,6\n"), dtype="int64", on_error="skip")
    assert everywhere(rows.select("a")) == [{"a": 1}, {"a": 5}]
    assert sorted(row["a"] for row in rows.shuffle(9).select("a")) == [1, 5]


def test_repr_gives_the_schema_and_runs_no_users_code():
    calls = []
    rows = fl.from_tensor_slices({"x": np.zeros((4, 3), "float32")})
    assert repr(rows.filter(calls.append).batch(2)).endswith("of {'x': float32[None, 3]}>")
    assert repr(rows.map(calls.append)).endswith(".map(fn='append')>") and not calls


def test_distribute_follows_list_files_and_refusals_name_the_step(save, tmp_path):
    paths = [save("", f"{n}.jpg") for n in range(8)]
    for shuffle in False, True:
        shares = [fl.list_files(paths, shuffle).distribute(rank, 2) for rank in range(2)]
        assert sorted(path for share in shares for path in everywhere(share)) == paths
    rows = fl.range(9)
    for dataset, message in [
        (fl.zip(rows, rows).map(max), "follow zip: call it on each input"),
        (rows.concatenate(rows).batch(2), "follow concatenate"),
        (rows.map(abs).take(5).batch(2), "follow take: call it before take"),
        (fl.from_generator(list).map(abs), "follow from_generator"),
        (rows.distribute(0, 2), "one rank's share already"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.distribute(0, 2)


def test_zipping_two_equal_shuffles_is_refused():
    rows, labels = fl.range(50), fl.range(50, 100)
    with pytest.raises(ValueError, match="seed=1"):
        fl.zip(rows.shuffle(9).batch(2), rows.shuffle(9).batch(2))
    once = rows.shuffle(9)
    assert all(a == b for a, b in fl.zip(once, once.map(abs)))
    assert all(a + 50 == b for a, b in fl.zip(rows.shuffle(9), labels.shuffle(9)))
    assert any(a != b for a, b in fl.zip(rows.shuffle(9), rows.shuffle(9, seed=1)))


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.concatenate(fl.range(0)),
        lambda ds: fl.range(0).concatenate(ds),
        lambda ds: ds.map(abs),
        lambda ds: ds.filter_batches(lambda n: n >= 0),
    ],
)
def test_long_chains_run_and_resume(step):
    dataset = fl.range(3)
    for _ in range(400):
        dataset = step(dataset)
    first, second = dataset.iterator(), dataset.iterator()
    next(first)
    second.load_state_dict(first.state_dict())
    assert list(second) == [1, 2] and repr(dataset)


def python_calls(work):
    """A measure of cost that a busy machine does not disturb."""
    calls = [0]

    def count(*_):
        calls[0] += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls[0]


def chained(count):
    dataset = fl.range(2)
    for _ in range(count):
        dataset = dataset.concatenate(fl.range(2))
    return dataset


@pytest.mark.parametrize(
    "build",
    [
        lambda n: fl.range(2 * n).interleave(lambda i: fl.range(1 + i % 7), n),
        lambda n: fl.range(n).interleave(lambda i: fl.range(300 + i * 7 % 99), n, 2).batch(999),
        lambda n: fl.sample_from_datasets([fl.range(9 + i % 30) for i in range(n)]),
        chained,
    ],
)
def test_ten_times_the_inputs_take_about_ten_times_the_calls(build):
    small, large = (python_calls(lambda n=n: list(build(n))) for n in (20, 200))
    assert large < 13 * small


@pytest.mark.parametrize("threads", [2, 64])
def test_blocks_keep_their_size_and_the_budget_holds_at_any_thread_count(threads):
    with fl.options(threads=threads, memory_limit=64 << 20):
        plan = fl.range(4_000_000).shuffle(4000)._plan
        with Run.start(plan) as run:
            seen = [(len(block), run.shared.budget.used) for block in run.execute(plan)]
    assert max(rows for rows, _ in seen) == 28_000
    assert 0 < max(used for _, used in seen) <= 32 << 20


@pytest.mark.parametrize(
    "hold",
    [
        lambda rows: rows.shuffle(),
        lambda rows: rows.batch(60),
        lambda rows: rows.cache(),
        lambda rows: fl.range(60).flat_map(lambda _: rows.take(1)),
    ],
)
def test_held_rows_do_not_keep_the_blocks_that_they_were_cut_from(hold):
    rows = fl.range(1 << 17).take(1).repeat(60)  # Each row is a view of a block of 2 MiB.
    tracemalloc.start()
    try:
        with fl.options(memory_limit=256 << 20):
            assert np.size(list(hold(rows))) == 60
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("block_rows", [None, 30])
def test_a_shuffle_lets_go_of_its_input_with_the_last_gather(block_rows):
    with fl.options(block_rows=block_rows), Run.start(fl.range(1)._plan) as run:
        values = np.arange(100)
        keys, held = np.arange(100, dtype=np.uint64)[::-1], weakref.ref(values)
        jobs = list(
            sort_by_key(run, iter([(keys, run.memory_block(Numbers(values), "n", 0, 100))]))
        )
        del values
        assert held() is not None
        assert [n for job in jobs for n in job.gather().rows()] == list(range(100))[::-1]
        assert held() is None


def test_a_full_disk_under_a_shuffle_names_the_remedies():
    handler, limits = (
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with fl.options(memory_limit=1 << 20), pytest.raises(OSError, match="TMPDIR.*memory_limit"):
            list(fl.range(10**5).shuffle().batch(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
