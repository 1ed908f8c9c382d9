"""States that the release 4fddd52 saved in mid-epoch go on with no row lost or repeated."""

import gc
import json
import shutil
from collections import Counter, defaultdict
from itertools import accumulate, chain, islice, pairwise

import pipelines_4fddd52 as pipelines
import pytest
from pipelines_4fddd52 import digest, global_batches, recordings

import feedline as fl

# Bad rows are skipped, and one rank's state has streams replayed.
pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

LOADERS, ITERATORS, DISTRIBUTED, TORCH, ESTIMATORS = map(
    recordings, ["loaders", "iterators", "distributed", "torch", "estimators"]
)
OTHER_WORLDS = {1: (2, 1), 2: (3, 1), 4: (1, 2)}  # for the recorded state, then for today's


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = pipelines.lay_out(tmp_path_factory.mktemp("4fddd52") / "files")
        patch.setattr(pipelines, "FILES", folder)
        yield


def counted(batches):
    return Counter(chain.from_iterable(batches))


def order_of(name, epoch):
    """The ids in each global batch that the release gave."""
    return [list(accumulate(batch)) for batch in LOADERS[name]["orders"][epoch]]


def every_id(name):
    """The ids of an epoch before any is dropped, or of one pass if there is no end."""
    return Counter(accumulate(LOADERS[name]["ids"]))


def stops(endless):
    return [
        pytest.param(name, stop, id="{}-{form} of {world} at {epoch}:{step}".format(name, **stop))
        for name, recorded in LOADERS.items()
        for stop in recorded["stops"]
        if recorded["endless"] == endless
    ]


def restored(name, world, state, form="list"):
    ranks = pipelines.LOADERS[name].loaders(world)
    for rank in ranks:
        target = rank.all_ranks if form == "all_ranks" else rank
        target.load_state_dict(json.loads(json.dumps(state)))
    return ranks


def resume_twice(name, stop, midway, steps=None):
    """The batches after a recorded state, and the loaders that gave the last of them.

    A state that is saved `midway` steps later must give the same batches on yet another world.
    """
    first_world, second_world = OTHER_WORLDS[stop["world"]]
    ranks = restored(name, first_world, stop["state"], stop["form"])
    assert {(rank.epoch, rank.step) for rank in ranks} == {(stop["epoch"], stop["step"])}
    batches = islice(global_batches(ranks), steps)
    head = list(islice(batches, midway))
    again = restored(name, second_world, [rank.state_dict() for rank in ranks])
    tail = list(batches)
    assert list(islice(global_batches(again), steps and steps - midway)) == tail
    return head + tail, again


def check_epoch(name, batches, released):
    """An epoch has the release's rows or, if the release left some out, as many others."""
    if name.startswith("in order"):
        assert batches == released
    elif counted(released) == every_id(name):
        assert counted(batches) == every_id(name)
    else:
        assert not counted(batches) - every_id(name)
        assert counted(batches).total() == counted(released).total()


@pytest.mark.parametrize(("name", "stop"), stops(endless=False))
def test_a_loader_finishes_the_epoch_with_the_rows_that_were_left(name, stop):
    released, step = order_of(name, stop["epoch"]), stop["step"]
    rest, ranks = resume_twice(name, stop, midway=(len(released) - step) // 2)
    check_epoch(name, released[:step] + rest, released)
    assert {rank.epoch for rank in ranks} == {stop["epoch"] + 1}
    if stop["epoch"] == 0:
        check_epoch(name, list(global_batches(ranks)), order_of(name, 1))


def passes_under_way(name, released, step):
    """Each source's ids, the number of its pass at `step`, and two steps of the release.

    Streams end a pass at different steps. Up to `unrepeated`, no row of the next pass had come;
    that is 0 if one had come before `step`. By `complete`, every row of this pass had come.
    """
    sources, arrivals = defaultdict(list), defaultdict(list)
    for n in every_id(name):
        sources[n // pipelines.SOURCE_IDS].append(n)
    for number, batch in enumerate(released):
        for n in batch:
            arrivals[n].append(number)
    given = counted(released[:step])
    for ids in sources.values():
        done = min(given[n] for n in ids)
        complete = 1 + max(arrivals[n][done] for n in ids)
        unrepeated = min([complete, *(at for n in ids for at in arrivals[n][done + 1 :])])
        yield ids, done + 1, unrepeated if unrepeated >= step else 0, complete


@pytest.mark.parametrize(("name", "stop"), stops(endless=True))
def test_an_endless_loader_finishes_each_sources_pass(name, stop):
    """Where all streams end a pass together, this says that its rest is the same multiset."""
    released, step = order_of(name, stop["epoch"]), stop["step"]
    passes = list(passes_under_way(name, released, step))
    last = max(complete for *_, complete in passes)
    batches = released[:step] + resume_twice(name, stop, 1, last - step)[0]
    if name.startswith("in order"):
        assert batches == released[:last]
    assert counted(batches).keys() <= every_id(name).keys()
    for ids, times, unrepeated, complete in passes:
        early, late = counted(batches[:unrepeated]), counted(batches[:complete])
        assert [n for n in ids if early[n] > times] == [], "these rows were repeated"
        assert [n for n in ids if late[n] < times] == [], "these rows were lost"


@pytest.mark.parametrize("name", ITERATORS)
def test_an_iterator_keeps_its_order(name):
    dataset, recorded, most = pipelines.ITERATORS[name](), ITERATORS[name], pipelines.MOST_STEPS
    assert [digest(islice(dataset.iterator(epoch), most)) for epoch in (0, 1)] == recorded["orders"]
    for stop in recorded["stops"]:
        loaded, again = (pipelines.ITERATORS[name]().iterator() for _ in range(2))
        loaded.load_state_dict(stop["state"])
        again.load_state_dict(loaded.state_dict())
        assert digest(islice(again, most - stop["step"])) == stop["rest"]


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_distribute_keeps_its_order_on_any_world(name):
    build, recorded = pipelines.DISTRIBUTED[name], DISTRIBUTED[name]
    for epoch, order in enumerate(recorded["orders"]):
        assert [digest(build(rank, 3).iterator(epoch)) for rank in range(3)] == order
    for world, rests in recorded["rests"].items():
        assert pipelines.resumed_world(build, int(world), recorded["states"]) == rests
    alone = build(1, 3).iterator()
    alone.load_state_dict(recorded["states"][1])
    assert digest(alone) == recorded["rests"]["3"][1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*(fork|set_vital)")
@pytest.mark.parametrize("name", TORCH)
def test_to_torch_keeps_its_order(name):
    from torchdata.stateful_dataloader import StatefulDataLoader

    gc.collect()  # A forked worker can crash if it is the one to collect TensorFlow's objects.
    recorded = TORCH[name]
    batches = pipelines.TORCH[recorded["pipeline"]]().to_torch()
    if (workers := recorded["workers"]) is not None:
        batches = StatefulDataLoader(batches, None, num_workers=workers, timeout=30 * workers)
    batches.load_state_dict(recorded["state"])
    assert [digest(batches), digest(batches)] == [recorded["rest"], recorded["next"]]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_checkpoint_goes_on_in_mid_epoch(name, tmp_path):
    released, ends = ESTIMATORS[name]["batches"], ESTIMATORS[name]["ends"]
    folder = shutil.copytree(pipelines.FOLDER / "models" / name.replace(" ", "-"), tmp_path / "m")
    assert fl.Estimator(pipelines.Remembering, folder).step == ends[0] + 3
    fl.Estimator(pipelines.Remembering, folder).train(pipelines.ESTIMATORS[name], steps=2)
    estimator = fl.Estimator(pipelines.Remembering, folder)
    batches = estimator.train(pipelines.ESTIMATORS[name], max_steps=ends[2]).model.batches
    if name in ("shuffled loader", "filtered loader"):  # Their order is the loader's own.
        for start, stop in pairwise([0, *ends]):
            assert counted(batches[start:stop]) == counted(released[start:stop])
    else:
        assert batches == released
