"""Which epoch a pass is, under a loader, after `distribute` and in a `zip`."""

import copy
import gc
import pickle
import threading
import time
import weakref
from itertools import islice

import numpy as np
import pytest
from support import elements, plain

import feedline as fl


def taken(batches, steps=None):
    return plain(list(islice(batches, steps)))


def epoch_of(dataset, epoch, **given):
    loader = fl.Loader(dataset, **given)
    loader.set_epoch(epoch)
    return taken(loader)


BATCHES = fl.range(240).shuffle().batch(12)


def test_a_look_changes_nothing_and_a_longer_pass_advances():
    loader = fl.Loader(BATCHES)
    for epoch, steps in (0, 1), (0, 8), (0, 9), (1, 0), (1, None), (2, 20), (3, 3), (3, 15):
        assert loader.epoch == epoch
        len(loader), repr(loader)
        assert taken(loader, steps) == epoch_of(BATCHES, epoch)[:steps]


def test_a_pass_that_is_still_held_is_abandoned_by_the_next():
    loader = fl.Loader(BATCHES)
    taken(held := iter(loader), 10)
    assert loader.epoch == 0
    assert taken(loader) == epoch_of(BATCHES, 1) and taken(held) == []


@pytest.mark.parametrize("block_rows", [4, 1000])
@pytest.mark.parametrize("steps", [1, 3, 8, 12])
@pytest.mark.parametrize("thin", [lambda rows: rows, lambda rows: rows.filter(lambda n: n >= 0)])
def test_a_loop_that_counts_its_steps_advances_on_all_ranks(thin, steps, block_rows):
    batches = thin(fl.range(8 * steps).shuffle()).batch(8)
    ranks = [fl.Loader(batches, rank=rank, world_size=2) for rank in range(2)]
    assert len(ranks[0]) == steps
    with fl.options(block_rows=block_rows):
        for epoch in range(3):
            taken(ranks[1], min(steps - 1, 2))
            assert [loader.epoch for loader in ranks] == [epoch, epoch]
            rows = np.concatenate([taken(loader, steps) for loader in ranks], axis=1)
            assert rows.tolist() == epoch_of(batches, epoch)


def test_an_error_just_beyond_a_look_comes_in_its_turn():
    with fl.options(block_rows=2):
        batches = iter(fl.Loader(fl.range(9).filter(lambda n: 1 // (int(n) - 4) < 9).batch(2)))
        assert taken(batches, 2) == [[0, 1], [2, 3]]
        with pytest.raises(ZeroDivisionError):
            next(batches)


def test_an_endless_loader_goes_on():
    batches = fl.range(50).shuffle().repeat().batch(4)
    expected, loader = taken(fl.Loader(batches), 40), fl.Loader(batches)
    assert taken(loader, 10) == expected[:10]
    assert taken(loader, 2) == expected[10:12]
    assert taken(held := iter(loader), 10) == expected[10:20] and held
    loader.set_epoch(0)
    assert taken(loader, 20) == expected[20:] and loader.epoch == 0


def test_the_state_origins_and_seek_are_of_the_abandoned_pass():
    loader, resumed, first = fl.Loader(BATCHES), fl.Loader(BATCHES), epoch_of(BATCHES, 0)
    taken(loader, 10)
    assert (loader.epoch, loader.step) == (1, 10)
    assert loader.origins(9)["row"].tolist() == first[9]
    resumed.load_state_dict(loader.state_dict())
    for twin in resumed, copy.copy(loader), pickle.loads(pickle.dumps(loader)):
        assert taken(twin) == first[10:] and twin.epoch == 1
    loader.seek(11)
    assert taken(loader) == first[11:]


def test_set_epoch_overrules_an_abandoned_pass():
    loader, resumed = fl.Loader(BATCHES), fl.Loader(BATCHES)
    for held in None, iter(loader):
        loader.set_epoch(4)
        taken(held or loader, 10)
        loader.set_epoch(4)
        assert taken(loader, 10) == epoch_of(BATCHES, 4)[:10]
    loader.set_epoch(loader.epoch)
    resumed.load_state_dict(loader.state_dict())
    assert taken(resumed) == epoch_of(BATCHES, 5)


def test_a_restored_place_outlasts_a_look_and_the_naming_of_its_epoch():
    loader, resumed = fl.Loader(BATCHES), fl.Loader(BATCHES)
    taken(loader, 5)
    resumed.load_state_dict(loader.state_dict())
    taken(resumed, 2)
    batches = iter(resumed)
    resumed.set_epoch(0)
    assert taken(batches, 15) == epoch_of(BATCHES, 0)[5:]
    assert taken(resumed) == epoch_of(BATCHES, 1)


@pytest.mark.parametrize(
    ("batches", "rows"),
    [
        (fl.range(10).batch(4), 10),
        (fl.range(3).batch(4), 3),
        (fl.range(10).batch(4, drop_remainder=True), 8),
        (fl.range(10).shuffle().batch(4), 8),
        (fl.range(10).shuffle(reshuffle_each_iteration=False).batch(4), 8),
    ],
)
def test_the_last_batch_is_kept_unless_shuffled_or_dropped(batches, rows):
    ranks = [fl.Loader(batches, rank=rank, world_size=2) for rank in range(2)]
    assert sum(len(batch) for loader in ranks for batch in loader) == rows


@pytest.mark.parametrize("use", [len, lambda loader: next(iter(loader))])
def test_an_epoch_of_no_steps_is_an_error(use):
    batches = fl.range(3).shuffle().batch(4)
    with pytest.raises(ValueError, match="epoch 0 has no batches.*remainder='keep'"):
        use(fl.Loader(batches))
    assert len(taken(fl.Loader(batches, remainder="keep"))) == 1


@pytest.mark.parametrize("wrap", [lambda batches: batches, fl.Loader])
@pytest.mark.parametrize("in_cycle", [False, True])
def test_a_dropped_pass_frees_its_threads(wrap, in_cycle):
    before = set(threading.enumerate())
    held = [iter(wrap(fl.range(10**7).batch(10).prefetch()))]
    next(held[0])
    threads = set(threading.enumerate()) - before
    assert threads
    if in_cycle:
        held.append(held)
    del held
    if in_cycle:
        gc.collect()
    for thread in threads:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    "look",
    [
        lambda ds: next(iter(ds)),
        lambda ds: taken(ds, 8),
        lambda ds: [list(ds.take(2)) for _ in range(2)],
        lambda ds: (held := iter(ds), next(held)),
    ],
)
def test_a_look_at_a_distributed_dataset_changes_no_epoch(look):
    share = fl.range(1000).shuffle(50).distribute(0, 2).batch(10)
    for epoch, steps in enumerate([None, 9, 50, None]):
        _kept = look(share)
        assert taken(share, steps) == elements(share, epoch)[:steps]


@pytest.mark.parametrize("block_rows", [2, 1000])
@pytest.mark.parametrize("rows", [12, 200])
@pytest.mark.parametrize("steps", [3, None])
def test_short_epochs_of_a_distributed_dataset_advance(rows, steps, block_rows):
    share = fl.range(rows).shuffle().distribute(1, 2).batch(2)
    share = share if rows == 12 else share.take(3)
    with fl.options(block_rows=block_rows):
        for epoch in range(3):
            assert taken(share, 2) == elements(share, epoch)[:2]
            assert taken(share, steps) == elements(share, epoch)


def test_zipped_shuffles_with_one_seed_stay_paired_after_a_look():
    features, labels, other = (fl.range(100).shuffle(seed=seed) for seed in (0, 0, 1))
    next(iter(features))
    for epoch in range(2):
        x, y, z = map(list, zip(*fl.zip(features, labels, other)))
        assert x == y == elements(features, epoch + 1)
        assert z == elements(other, epoch)


def test_a_pass_that_its_own_function_refers_to_is_collected():
    class Job:
        def double(self, row):
            return 2 * row

    job = Job()
    job.batches = iter(fl.Loader(fl.range(1000).map(job.double).batch(4)))
    assert [next(job.batches).tolist() for _ in range(20)][-1] == [152, 154, 156, 158]
    alive = weakref.ref(job)
    del job
    for _ in range(100):  # A thread that is reading ahead holds the function until it is done.
        gc.collect()
        if alive() is None:
            break
        time.sleep(0.05)
    assert alive() is None
