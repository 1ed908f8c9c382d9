"""The seed of a row from `flat_map` or `interleave` follows from its origin and its element's."""

import pytest
from support import check_resume, elements

import feedline as fl


def with_seed(n, seed):
    return n, seed


def tens(n):
    return fl.range(10 * n, 10 * n + 1 + n % 3)


def twice_nested(n):
    return fl.range(2 * n, 2 * n + 2).shuffle().flat_map(tens)


NESTINGS = {
    "after": lambda outer: outer.flat_map(tens).map(with_seed, seed=0),
    "inside": lambda outer: outer.flat_map(lambda n: tens(n).map(with_seed, seed=0)),
    "interleaved": lambda outer: outer.interleave(tens, 3, 2).map(with_seed, seed=0),
    "twice": lambda outer: outer.flat_map(twice_nested).map(with_seed, seed=0),
}


@pytest.fixture(params=NESTINGS)
def nested(request):
    return NESTINGS[request.param]


def test_order_and_neighbours_change_no_seed(nested):
    seeds = dict(elements(nested(fl.range(24))))
    assert len(set(seeds.values())) == len(seeds)
    for outer in fl.range(24).shuffle(), fl.range(24).shuffle(5, seed=3):
        assert dict(elements(nested(outer))) == seeds
    assert dict(elements(nested(fl.range(24).skip(5)))).items() < seeds.items()
    shares = (elements(nested(fl.range(24).distribute(rank, 3, "keep"))) for rank in range(3))
    assert {n: seed for share in shares for n, seed in share} == seeds


@pytest.mark.parametrize("endless", [False, True])
def test_a_loader_changes_no_seed(nested, endless):
    rows = nested(fl.range(24)).shuffle()
    expected = set(elements(rows.repeat(12) if endless else rows))
    batches = rows.repeat().batch(8).take(5) if endless else rows.batch(8)
    for rank in 0, 1:
        loader = fl.Loader(batches, rank=rank, world_size=2, remainder="drop")
        found = {pair for ns, seeds in loader for pair in zip(ns.tolist(), seeds.tolist())}
        assert found and found <= expected


def test_equal_elements_passes_and_epochs_have_other_seeds(nested):
    ones = fl.from_tensor_slices([1, 1])
    rows = nested(ones.concatenate(ones).repeat(2)).repeat(2)
    seeds = [seed for epoch in (0, 1) for _, seed in elements(rows, epoch)]
    assert len(set(seeds)) == len(seeds) >= 64


def test_a_seeded_filter_resumes():
    def kept():
        return fl.range(9).shuffle().flat_map(tens).filter(lambda _, seed: seed % 2, seed=0)

    assert 0 < len(check_resume(kept)) < 18
