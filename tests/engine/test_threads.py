"""What threads share. These races are common on free-threaded Python, and rare with a GIL."""

import json
import os
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import numpy as np
import pytest
from support import elements, plain

import feedline as fl
from feedline import _media, _native
from feedline.config import current_options
from feedline.engine.budget import Budget
from feedline.engine.executor import Closed, Executor
from feedline.engine.run import Run
from feedline.engine.skipped import Skipped
from feedline.plan.node import plan_of

THREADS = 6


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def together(work):
    """`work(number)` on several threads that start at the same moment."""
    start = threading.Barrier(THREADS)

    def at_start(number):
        start.wait(60)
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(at_start, range(THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="there is a GIL")
def test_no_extension_turns_the_gil_on():
    assert _media and _native and "PYTHON_GIL" not in os.environ
    assert not sys._is_gil_enabled()


def test_autotune_calls_on_every_core_at_once_and_keeps_the_order():
    first_calls, seen = threading.Barrier(THREADS), threading.local()

    def draw(n, seed):
        return {"n": n, "word": f"#{n}", "draw": seed % 1000}

    def draw_with_others(n, seed):
        if not vars(seen):
            seen.called = first_calls.wait(60)
        return draw(n, seed)

    rows = fl.range(3000).shuffle(100)
    with fl.options(threads=THREADS):
        found = elements(rows.map(draw_with_others, fl.AUTOTUNE, seed=1))
    assert found == elements(rows.map(draw, seed=1))


def test_threads_read_one_dataset_and_its_caches_at_once(save):
    words = [f"w{n % 50}" for n in range(2000)]
    table = save("n,word\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words)))
    lines = "\n".join(json.dumps({"n": n, "word": word}) for n, word in enumerate(words))
    vocabulary = fl.Vocabulary(words[:50])
    ids = vocabulary.lookup(np.array(words)).tolist()
    assert len(set(ids)) == 50
    for rows in fl.read_csv(table), fl.read_jsonl(save(lines, "a.jsonl")):
        encoded = rows.map_batches(lambda b: (b["n"], vocabulary.lookup(b["word"])), 2)
        dataset = encoded.cache().shuffle()

        def read(_, dataset=dataset):
            with fl.options(threads=2, block_rows=100):
                return elements(dataset)

        first, *others = together(read)
        assert sorted(first) == list(enumerate(ids)) and others == [first] * len(others)


def test_loops_on_several_threads_each_get_an_epoch():
    dataset = fl.range(9).shuffle(9)
    epochs = together(lambda _: [iter(dataset).epoch for _ in range(500)])
    assert sorted(chain(*epochs)) == list(range(500 * THREADS))


def test_every_skipped_row_is_counted():
    skipped, error = Skipped(quiet=True), fl.DataError("bad")
    together(lambda _: [skipped.add([error]) for _ in range(5000)])
    assert (skipped.count, len(skipped.errors)) == (5000 * THREADS, 1000)


def test_every_reserved_byte_returns_to_the_budget():
    budget = Budget(1 << 30)
    kept = together(lambda _: [budget.reserve(3) for _ in range(3000)][::2])
    assert budget.used == 3 * 1500 * THREADS
    together(lambda number: kept[number].clear())
    assert budget.used == 0


def test_an_executor_starts_no_more_threads_than_it_may():
    for _ in range(20):
        with Executor(2, "limited", current_options()) as executor:

            def idents(_, executor=executor):
                tasks = [executor.submit(threading.get_ident) for _ in range(20)]
                return [task.result() for task in tasks]

            assert len(set(chain(*together(idents)))) <= 2


def test_a_shared_iterator_gives_each_row_once_or_refuses():
    iterator = iter(fl.range(30_000).map_batches(lambda n: {"n": n, "text": n.astype(str)}))

    def take(_):
        rows = []
        while True:
            try:
                rows.extend(iterator)
                return rows
            except ValueError as error:
                assert "under a lock" in str(error)

    rows = sorted((row["n"], row["text"]) for row in chain(*together(take)))
    assert rows == [(n, str(n)) for n in range(30_000)]


def test_a_run_closes_while_a_thread_reads_it():
    plan = plan_of(fl.range(10**12).skip(1).skip(1).skip(1).skip(1))

    def read(blocks, started):
        with pytest.raises(Closed):
            for _ in blocks:
                started.set()

    with fl.options(block_rows=1), ThreadPoolExecutor(1) as pool:
        for _ in range(200):
            run, started = Run.start(plan), threading.Event()
            reading = pool.submit(read, run.open(plan), started)
            started.wait(60)
            run.shared.close(wait=False)
            reading.result()


def test_an_iterator_closes_while_a_thread_reads_it():
    def read(iterator):
        rows = []
        with suppress(Closed):
            rows.extend(iterator)
        return rows

    with fl.options(block_rows=8), ThreadPoolExecutor(1) as pool:
        for _ in range(50):
            iterator = iter(fl.range(2000).map_batches(lambda n: {"n": n}).prefetch())
            next(iterator)
            reading = pool.submit(read, iterator)
            iterator.close()
            assert {row["n"] for row in reading.result()} <= set(range(1, 2000))


def test_a_result_that_another_thread_changes_is_read_safely():
    shared = {"words": ["a" * 40] * 8, "word": "a" * 40}

    def change(n):
        shared["words"][:] = [str(n % 10) * 40 for _ in range(8)]
        shared["word"] = str(n % 10) * 40
        return shared

    words = {str(digit) * 40 for digit in range(10)}
    for row in map(plain, fl.range(10_000).map(change, THREADS)):
        assert {row["word"], *row["words"]} <= words
