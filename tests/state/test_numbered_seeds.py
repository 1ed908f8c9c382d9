"""Rows from `flat_map` had other seeds in the release 4fddd52. Its states still end their epochs.

The functions' code is part of those states, so change nothing in them. Run as a script with that
release installed, this file makes the recording.
"""

import json
import lzma
from itertools import chain, islice

import pytest
from pipelines_4fddd52 import FOLDER, by_chance, children, ids_in, numbers, recordings

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:.*streams are replayed")


def some_children(row):
    return children(row).filter(by_chance, seed=2)


def thinned():
    return numbers(60).shuffle().flat_map(children).filter(by_chance, seed=1)


PIPELINES = {
    "after": lambda: thinned().batch(4),
    "inside": lambda: numbers(60).shuffle().interleave(some_children, 3).batch(4),
    "shuffled": lambda: thinned().shuffle().batch(4),
    "repeated": lambda: thinned().repeat(2).shuffle(20).batch(4),
    "endless": lambda: thinned().repeat().batch(8).take(6),
}


def loader(name):
    return fl.Loader(PIPELINES[name](), rank=0, world_size=1, remainder="keep", streams=2)


def record(batches):
    list(islice(batches, 3))
    return batches.state_dict()


@pytest.mark.parametrize("name", PIPELINES)
def test_an_iterator(name):
    recorded, dataset = recordings("numbered-seeds")[name]["iterator"], PIPELINES[name]()
    state, rest = recorded["state"], []
    for count in 0, 2, None:
        batches = iter(dataset)
        batches.load_state_dict(json.loads(json.dumps(state)))
        rest += map(ids_in, islice(batches, count))
        state = batches.state_dict()
    assert rest == recorded["rest"]
    assert list(map(ids_in, dataset)) == list(map(ids_in, PIPELINES[name]().iterator(1)))


@pytest.mark.parametrize("name", PIPELINES)
def test_a_loader(name):
    recorded, first, second = recordings("numbered-seeds")[name]["loader"], *map(loader, [name] * 2)
    first.load_state_dict(recorded["state"])
    head = list(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert sorted(chain(*map(ids_in, [*head, *second]))) == sorted(chain(*recorded["rest"]))


if __name__ == "__main__":
    found = {}
    for name, build in PIPELINES.items():
        iterator, batches = iter(build()), loader(name)
        found[name] = {
            "iterator": {"state": record(iterator), "rest": list(map(ids_in, iterator))},
            "loader": {"state": record(batches), "rest": list(map(ids_in, batches))[3:]},
        }
    (FOLDER / "numbered-seeds.json.xz").write_bytes(lzma.compress(json.dumps(found).encode()))
