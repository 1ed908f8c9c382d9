"""What users may have stored or relied on. These values must hold in every later release."""

import json
import os
import pickle
import shutil
from itertools import islice
from pathlib import Path

import pytest
import released
from models import Recorder, batches, epochs
from support import elements, plain
from test_resume import PIPELINES, folder  # noqa: F401

import feedline as fl
from feedline import _native
from feedline.sources import index

GOLDEN = Path(__file__).parents[1] / "golden"

ORDERS = {
    "buffer": (lambda: fl.range(12).shuffle(2), 0),
    "buffer, seed 7, epoch 1": (lambda: fl.range(12).shuffle(100, seed=7), 1),
    "global": (lambda: fl.range(12).shuffle(seed=1), 0),
    "global, large": (lambda: fl.range(100_000).shuffle().take(4), 0),
    "repeated": (lambda: fl.range(4).shuffle().repeat(3), 0),
    "split": (lambda: fl.range(24).split([0.75, 0.25], seed=2)[1], 0),
    "sampled": (lambda: fl.sample_from_datasets([fl.range(4), fl.range(10, 16)], [1, 2]), 0),
    "seeds": (lambda: fl.range(2).map(lambda _, seed: seed, seed=3), 0),
    "rank": (lambda: fl.range(31).shuffle(2).distribute(1, 3), 0),
}


def test_the_generator_is_splitmix64():
    assert _native.random_keys(1234567, 0, 2).tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("name", ORDERS)
def test_random_orders(name):
    build, epoch = ORDERS[name]
    assert elements(build(), epoch) == json.loads((GOLDEN / "orders.json").read_text())[name]


# These read files that depend on the compressor's or Arrow's version.
UNPINNED = {"read_parquet", "read_tfrecord"}
SINCE_VERSION_1 = {"drop"}  # No state of version 1 can have these steps.


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("name", sorted(PIPELINES.keys() - UNPINNED - SINCE_VERSION_1))
def test_states_of_version_1(name, folder):  # noqa: F811
    saved = json.loads((GOLDEN / "states-v1.json").read_text())[name]
    iterator = PIPELINES[name](folder).iterator()
    iterator.load_state_dict(saved["state"])
    assert json.dumps(plain(list(iterator)), default=repr).replace(str(folder), "") == saved["rest"]


def test_an_index_of_version_1(save, monkeypatch):
    path = save("".join(f"{n}\n" for n in range(10)), "n.txt")
    os.utime(path, ns=(0, 0))
    entry = {"size": 20, "stamp": "0", "framing": "text utf-8", "rows": 10, "offsets": [0, 8, 16]}
    document = {"format": "feedline.index", "version": 1, "files": {"n.txt": entry}}
    save(json.dumps(document), ".n.txt.index.json")
    monkeypatch.delattr(index, "_build")
    assert elements(fl.read_text(path).distribute(1, 2)) == list("56789")


def test_a_cache_of_version_1_is_built_again(tmp_path, save):
    save((GOLDEN / "v1.feedline-cache").read_bytes(), "v1.feedline-cache")
    assert elements(fl.range(5).batch(2).cache(tmp_path / "v1")) == [[0, 1], [2, 3], [4]]


@pytest.fixture(scope="module")
def released_files(tmp_path_factory):
    """A copy, since reading writes indexes beside the data."""
    with pytest.MonkeyPatch.context() as patch:
        copy = shutil.copytree(released.FILES, tmp_path_factory.mktemp("released") / "files")
        patch.setattr(released, "FILES", copy)
        yield


def recordings(name):
    lines = (released.FOLDER / f"{name}.jsonl").read_text().splitlines()
    return [pytest.param(n, json.loads(line), id=str(n)) for n, line in enumerate(lines)]


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize(("number", "recorded"), recordings("pipelines"))
def test_released_orders_and_states(number, recorded, released_files):
    dataset = released.pipeline(number)
    assert [released.digest(dataset.iterator(epoch)) for epoch in (0, 1)] == recorded["orders"]
    for cursor, rest in recorded["stops"]:
        upgraded, resumed = dataset.iterator(), dataset.iterator()
        upgraded.load_state_dict(recorded["state"] | {"cursor": cursor})
        resumed.load_state_dict(upgraded.state_dict())  # in the current version
        assert released.digest(resumed) == rest


@pytest.mark.parametrize(("number", "recorded"), recordings("worlds"))
def test_released_ranks(number, recorded, released_files):
    heads = (islice(released.shared(number, rank, 3).iterator(1), number % 7) for rank in range(3))
    assert list(map(released.digest, heads)) == recorded["heads"]
    for world, rests in recorded["rests"].items():
        if rests:
            assert released.resumed_world(number, int(world), recorded["states"]) == rests


def test_released_vocabularies_variables_and_statistics():
    words, variable = pickle.loads((released.FOLDER / "objects.pickle").read_bytes())
    saved = fl.Vocabulary.from_file(released.FOLDER / "words.txt", num_oov_buckets=3)
    assert words.lookup(["é", "cat", "dog"]).tolist() == saved.lookup(["é", "cat", "dog"]).tolist()
    assert words.lookup(["é", "cat"]).tolist() == [1, 2]
    loaded = fl.Variable.load(released.FOLDER / "variable")
    assert variable.numpy().tolist() == loaded.numpy().tolist() == [["a", "b"], ["é", ""]]
    rows = fl.read_csv(released.FILES / "*.csv").select("n", "v").batch(99)
    scaled = fl.Statistics.load(released.FOLDER / "statistics.json").transform(next(iter(rows)))
    assert [scaled["v"].mean(), scaled["v"].std()] == pytest.approx([0, 1], abs=0.01)


def test_a_released_checkpoint_goes_on_in_mid_epoch(tmp_path):
    estimator = fl.Estimator(Recorder, shutil.copytree(released.FOLDER / "model", tmp_path / "m"))
    estimator.train(batches, steps=2)
    assert estimator.model.state["batches"] == epochs(2)
