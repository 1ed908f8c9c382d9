import random
import threading

import numpy as np
import pytest

import feedline as fl


def rows():
    return fl.range(10).map(lambda n: {"n": n, "ids": np.arange(n % 4)})


def numbers(rows):
    return [row["n"] for row in rows]


def draws(rows):
    return [numbers(rows), random.random(), np.random.rand()]


def test_the_function_gets_rows_and_its_result_comes_as_it_is():
    batches = list(rows().collate(lambda rows: (rows, {len(rows)}), 4))
    assert [size for _, size in batches] == [{4}, {4}, {2}]
    given = [row for batch, _ in batches for row in batch]
    assert [row["ids"].tolist() for row in given] == [list(range(n % 4)) for n in range(10)]
    assert {type(row["n"]) for row in given} == {int}
    assert len(rows().collate(numbers, 4, drop_remainder=True)) == 2


def test_draws_follow_the_seed_and_the_epoch_and_resume():
    def dataset(seed=0):
        return rows().repeat(2).collate(draws, 5, seed=seed).prefetch()

    first = list(dataset())
    assert len({number for _, *drawn in first for number in drawn}) == 8
    assert first != list(dataset(1)) and first != list(dataset().iterator(1))
    with fl.options(block_rows=3), dataset().iterator() as before, dataset().iterator() as after:
        assert next(before) == first[0]
        after.load_state_dict(before.state_dict())
        assert list(after) == first[1:]


def test_the_loops_own_draws_are_left_alone():
    def drawn(batches):
        random.seed(1), np.random.seed(1)
        return [(random.random(), np.random.rand()) for _ in batches]

    assert drawn(rows().collate(draws, 2).prefetch()) == drawn(range(5))
    threads = rows().collate(lambda _: threading.get_ident(), 2).prefetch()
    assert set(threads) == {threading.get_ident()}


def test_under_a_loader_it_gets_the_ranks_rows():
    ranks = [list(fl.Loader(rows().collate(numbers, 3), rank=r, world_size=3)) for r in range(3)]
    steps = [[n for own in step for n in own or ()] for step in zip(*ranks)]
    assert steps == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9]]
    assert [batches[-1] for batches in ranks].count(None) == 2

    shuffled = rows().shuffle().collate(draws, 4)
    before, after = (fl.Loader(shuffled, rank=1, world_size=2) for _ in range(2))
    running = iter(before)
    next(running)
    after.load_state_dict(before.state_dict())
    assert list(after) == list(running) != []


def test_an_error_names_the_batch():
    batches = iter(rows().collate(lambda rows: 1 // (int(rows[0]["n"]) - 4), 4))
    next(batches)
    with pytest.raises(ZeroDivisionError, match="while processing.*4"):
        next(batches)


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.map(len),
        lambda ds: ds.map_batches(len),
        lambda ds: ds.batch(2),
        lambda ds: ds.unbatch(),
        lambda ds: ds.shuffle(),
        lambda ds: ds.cache(),
    ],
)
def test_a_later_step_cannot_look_into_the_result(step):
    with fl.options(block_rows=2), pytest.raises(TypeError, match="before collate"):
        list(step(rows().collate(numbers, 2)))
