import gc
import json
import os
import threading
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import elements
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*(fork|set_vital)"),
]


@pytest.fixture(scope="module", autouse=True)
def no_garbage():
    """A forked worker can crash or hang if it is the one to collect TensorFlow's objects."""
    gc.collect()


def loader(dataset, workers, kind=DataLoader, **settings):
    timeout = 60 if workers else 0
    return kind(dataset.to_torch(), None, num_workers=workers, timeout=timeout, **settings)


def lists(batches):
    return [batch.tolist() for batch in batches]


def shuffled():
    return fl.range(23).shuffle(8, seed=1).map(lambda n: n * 2).batch(3)


def test_tensors_share_the_arrays_memory(monkeypatch):
    arrays, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda a: arrays.append(a) or from_numpy(a))
    tensor = next(iter(fl.range(8).batch(4).to_torch()))
    assert tensor.data_ptr() == arrays[0].ctypes.data
    assert not arrays[0].flags.owndata  # It is still a view of the engine's block.


@pytest.mark.parametrize("workers", [0, 2])
def test_every_kind_of_field(workers):
    rows = {"n": [2**40, 1], "text": ["é", "b"], "raw": [b"\0", b""], "ids": [[1], [2, 3]]}
    (batch,) = loader(fl.from_tensor_slices(rows).ragged_batch(2), workers)
    assert list(batch) == list(rows)
    assert batch["n"].tolist() == rows["n"]
    assert (batch["text"], batch["raw"]) == (rows["text"], rows["raw"])
    assert {k: v.tolist() for k, v in batch["ids"].items()} == {
        "values": [1, 2, 3],
        "offsets": [0, 1, 3],
    }


def test_dates_are_refused_by_name():
    days = fl.from_tensor_slices({"day": np.array(["2020-01-01"], "M8[D]")})
    with pytest.raises(TypeError, match="field 'day' is datetime64"):
        next(iter(days.to_torch()))


def test_only_a_known_length_is_offered():
    assert len(loader(shuffled(), 0)) == 8
    assert not hasattr(fl.range(3).filter(bool).to_torch(), "__len__")


@pytest.mark.parametrize("workers", [0, 1, 2, 4])
@pytest.mark.parametrize("sizes", [[23], [11, 0, 12]])
def test_workers_give_the_same_batches(save, sizes, workers):
    numbers = iter(range(23))
    files = [
        save("n\n" + "".join(f"{n}\n" for n in islice(numbers, size)), f"{i}.csv")
        for i, size in enumerate(sizes)
    ]
    dataset = fl.read_csv(files, cycle_length=2).shuffle(5).map(lambda row: row["n"]).batch(4)
    batches = loader(dataset, workers)
    epochs = [lists(batches) for _ in range(2)]
    assert epochs == [elements(dataset, 0), elements(dataset, 1)]
    assert epochs[0] != epochs[1]
    assert sorted(np.concatenate(epochs[1])) == list(range(23))


@pytest.mark.parametrize(
    "finish",
    [
        lambda ds: ds,
        lambda ds: ds.batch(2, drop_remainder=True).batch(2).prefetch(),
        lambda ds: ds.map(lambda n, seed: seed, seed=3).batch(5).map(lambda b: b[::-1]),
        lambda ds: ds.map(lambda n: np.arange(n % 4)).padded_batch(3),
        lambda ds: ds.filter(lambda n: n % 3).repeat(2).batch(4).take(6),
        lambda ds: ds.distribute(1, 2).batch(4),
    ],
)
def test_any_ending_of_a_pipeline_is_shared_rightly(finish):
    dataset = finish(fl.range(23).shuffle())
    assert lists(loader(dataset, 3)) == elements(dataset)


def test_workers_share_the_calls_of_trailing_maps(tmp_path):
    def noted(n):
        (tmp_path / f"{n} {os.getpid()}").touch()
        return n

    assert len(list(loader(fl.range(23).shuffle().map(noted).batch(4), 3))) == 6
    rows, processes = zip(*(path.name.split() for path in tmp_path.iterdir()))
    assert sorted(map(int, rows)) == list(range(23))
    assert len(set(processes)) == 3


def test_persistent_workers_count_epochs_after_a_break():
    batches = loader(shuffled(), 2, persistent_workers=True)
    assert lists(islice(batches, 1)) == elements(shuffled(), 0)[:1]
    assert [lists(batches), lists(batches)] == [elements(shuffled(), e) for e in (1, 2)]


def test_spawned_workers_get_lambdas_and_the_epoch():
    dataset = shuffled()
    assert lists(loader(dataset, 2)) == elements(dataset, 0)
    batches = loader(dataset, 2, multiprocessing_context="spawn", persistent_workers=True)
    assert [lists(batches), lists(batches)] == [elements(dataset, e) for e in (1, 2)]


def test_new_loaders_with_one_seed_and_other_worker_counts_reshuffle():
    dataset = shuffled()
    for epoch, workers in enumerate([2, 2, 0, 3, 1]):
        torch.manual_seed(0)
        assert lists(loader(dataset, workers)) == elements(dataset, epoch)


def test_two_loaders_at_once_each_give_a_whole_epoch():
    dataset = shuffled()
    passes = map(lists, zip(*zip(loader(dataset, 2), loader(dataset, 2))))
    assert sorted(passes) == sorted(elements(dataset, epoch) for epoch in (0, 1))


def test_forking_after_the_parent_has_iterated(save):
    rows = fl.read_csv(save("n\n" + "1\n" * 5000)).map(lambda r: r["n"], 2).batch(100).prefetch()
    with fl.options(block_rows=100), rows.iterator() as running:
        next(running)
        assert sum(int(batch.sum()) for batch in loader(rows, 2)) == 5000
        assert len(list(running)) == 49


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
@pytest.mark.parametrize("taken", [0, 3, 8])
def test_stateful_loader_resumes_and_goes_on_to_the_next_epoch(workers, persistent, taken):
    first = loader(shuffled(), workers, StatefulDataLoader, persistent_workers=persistent)
    list(first)
    head = lists(islice(first, taken))
    second = loader(shuffled(), workers, StatefulDataLoader, persistent_workers=persistent)
    second.load_state_dict(first.state_dict())
    assert head + lists(second) == elements(shuffled(), 1)
    assert lists(second) == elements(shuffled(), 2)


def test_copies_made_ahead_are_not_in_the_state():
    assert next(iter(shuffled().to_torch(device="meta"))).device.type == "meta"
    first, second = (iter(shuffled().to_torch(device="cpu")) for _ in range(2))
    head = lists(islice(first, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert head + lists(second) == elements(shuffled())


def test_pinning_reaches_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: -tensor)
    pair = next(iter(fl.from_tensor_slices(([1], [2])).to_torch(pin_memory=True)))
    assert lists(pair) == [-1, -2]


def test_workers_refuse_a_device():
    with pytest.raises(ValueError, match="pass pin_memory=True to the DataLoader"):
        list(DataLoader(shuffled().to_torch(device="cpu"), None, num_workers=1))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_set_epoch_chooses_any_epoch_and_later_passes_go_on(workers, persistent):
    batches = loader(shuffled(), workers, persistent_workers=persistent)
    for epoch in 5, 1:
        batches.dataset.set_epoch(epoch)
        assert [lists(batches), lists(batches)] == [elements(shuffled(), epoch + n) for n in (0, 1)]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("taken", [0, 3, 7, 100])
def test_the_datasets_state_outlasts_its_iterator(device, taken):
    first, second = (shuffled().to_torch(device=device) for _ in range(2))
    first.set_epoch(2)
    head = lists(islice(first, taken))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    if taken < 8:
        second.set_epoch(2)
        assert head + lists(second) == elements(shuffled(), 2)
    assert lists(second) == elements(shuffled(), 3)


def test_the_datasets_state_refuses_workers():
    batches = loader(shuffled(), 1)
    next(iter(batches.dataset))
    batches.dataset.load_state_dict(batches.dataset.state_dict())
    with pytest.raises(ValueError, match="StatefulDataLoader"):
        list(batches)
    list(batches := loader(shuffled(), 1))
    with pytest.raises(ValueError, match="StatefulDataLoader"):
        batches.dataset.state_dict()


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_ranks_share_advances_after_more_than_a_look(workers, persistent):
    share = fl.range(200).shuffle().distribute(0, 2).batch(2)
    batches = loader(share, workers, persistent_workers=persistent)
    for epoch, steps in (0, 1), (0, 8), (0, None), (1, 1), (1, 20), (2, None):
        assert lists(islice(batches, steps)) == elements(share, epoch)[:steps]


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_short_share_advances_only_after_its_last_step(device):
    share = fl.range(12).shuffle().distribute(0, 2).batch(2)
    dataset = share.to_torch(device=device)
    for epoch, steps in (0, 2), (0, 3), (1, 3), (2, 1), (2, 3):
        assert lists(islice(dataset, steps)) == elements(share, epoch)[:steps]


def test_a_persistent_worker_frees_the_threads_of_abandoned_passes():
    def threads(_):
        return sum(thread.name.startswith("feedline-prefetch") for thread in threading.enumerate())

    dataset = fl.range(10**7).shuffle(100).batch(10).prefetch().map(threads)
    batches = loader(dataset, 1, persistent_workers=True, worker_init_fn=lambda _: gc.disable())
    assert min([next(iter(batches)) for _ in range(8)][4:]) <= 2


def test_a_share_made_before_the_ranks_started_is_refused(monkeypatch):
    dataset = fl.range(8).distribute().to_torch()
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="before the 2 ranks were started"):
        iter(dataset)


@pytest.mark.parametrize("shuffle_files", [False, True])
def test_workers_read_only_their_turns_of_indexed_files(tmp_path, monkeypatch, shuffle_files):
    files = fl.from_tensor_slices({"n": np.arange(500)}).write_tfrecord(tmp_path / "rows", shards=3)
    rows = fl.read_tfrecord(files, shuffle_files=shuffle_files)
    dataset = rows.map(lambda row: row["n"]).batch(30)
    expected = elements(dataset)
    monkeypatch.delattr(type(rows._plan), "read")  # Reading them whole would now fail.
    first, second = (loader(dataset, 3, StatefulDataLoader) for _ in range(2))
    head = lists(islice(first, 7))
    second.load_state_dict(first.state_dict())
    assert head + lists(second) == expected


def test_a_stateful_loaders_state_from_the_release_loads():
    for workers, state in json.loads(Path(__file__).with_name("stateful_v1.json").read_text()):
        batches = loader(shuffled(), workers, StatefulDataLoader)
        batches.load_state_dict(state)
        assert lists(batches) == elements(shuffled(), 1)[3:]
        assert lists(batches) == elements(shuffled(), 2)
