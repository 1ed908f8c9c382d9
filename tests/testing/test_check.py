"""`feedline.testing.check` passes pipelines that are right, and explains those that are not."""

import itertools
import random

import numpy as np
import pytest

import feedline as fl
from feedline.config import current_options
from feedline.testing import check


def rows(count=40):
    return fl.range(count).map_batches(lambda n: {"n": n, "x": np.where(n % 5, n / 2, np.nan)})


def sentences():
    return fl.range(30).map(lambda n: {"ids": np.arange(1 + n % 6), "text": f"row {n}"})


class Batch:
    def __init__(self, rows):
        self.longest = max(len(row["ids"]) for row in rows)


class Parts(fl.Source):
    def partitions(self):
        return {"a": 1000, "b": 30}

    def read(self, name, start, stop):
        return {"n": np.arange(start, stop)}


RIGHT = {
    "rows": lambda: rows().shuffle().filter(lambda row: row["n"] % 3),
    "one row": lambda: fl.range(1),
    "seeded": lambda: rows().map(lambda row, seed: random.Random(seed).random(), seed=0).batch(7),
    "padded": lambda: sentences().shuffle().padded_batch(4),
    "by tokens": lambda: sentences().select("ids").shuffle().batch_by_tokens(16),
    "collated": lambda: sentences().collate(Batch, 4),
    "whole batches": lambda: rows().batch(8).map(lambda batch: batch["n"].mean()).prefetch(),
    "a share": lambda: rows().shuffle().distribute(1, 2).batch(4),
    "generator": lambda: fl.from_generator(lambda: range(20)).batch(11),
    "endless": lambda: rows().shuffle().repeat().batch(4),
    "huge": lambda: fl.range(10**15).batch(64),
    "source": lambda: fl.from_source(Parts()).shuffle(),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_pipeline_passes(name):
    calls = []
    check(lambda: calls.append(name) or RIGHT[name](), elements=50)
    assert 10 < len(calls) < 40


def counting():
    counter = itertools.count()
    return fl.range(40).map(lambda n: next(counter))


def own_generator():
    generator = np.random.default_rng(0)
    return rows().map(lambda row: row | {"x": generator.random(3)})


def follows_the_previous_row():
    """It recovers from any start, unless rows come that are not neighbours."""
    last = [None]

    def step(n):
        gap, last[0] = 1 if last[0] is None else n - last[0], n
        return int(gap)

    return fl.range(40).map(step)


def by_thread():
    """It stands for a race, whose outcome no test can rely on."""
    return fl.range(40).map(lambda n: current_options().threads, num_parallel_calls=fl.AUTOTUNE)


class IgnoresStart(Parts):
    def read(self, name, start, stop):
        return {"n": np.arange(stop - start) + start * (name == "a")}


VERSIONS = itertools.count()


class Versioned(Parts):
    def __init__(self):
        self.version = next(VERSIONS)

    def fingerprint(self):
        return self.version


WRONG = {
    r"second pass, element 0 differs.*row 0 of '<range>'.*element\['x'\] was .*`seed`": lambda: (
        rows().map(lambda row: row | {"x": random.random()})
    ),
    r"second pass, element \d+ is row \d+ of '<range>', and was row": lambda: rows().shuffle(
        seed=random.getrandbits(32)
    ),
    r"second pass, the pass does not end after": lambda: fl.range(next(VERSIONS) % 400 + 1),
    r"block_rows=1, element 0 .*batch of rows 0, 1, 2, 3.*\[0\] was.*map_batches": lambda: (
        fl.range(40).map_batches(lambda n: n - n.mean()).batch(4)
    ),
    "threads=4.*was 1 and is now 4.*num_parallel_calls": by_thread,
    "Restored at element 1, element 1 differs.*was 1 and is now 0.*keep state": counting,
    r"Restored at element 1.*element\['x'\]\[0\].*generator of its own": own_generator,
    "On 2 ranks.*was 1 and is now 7": follows_the_previous_row,
    "one row at a time.*row 23 of 'b'.*counts `start`": lambda: fl.from_source(IgnoresStart()),
    "refuses a saved state.*fingerprint": lambda: fl.from_source(Versioned()),
    "empty": lambda: fl.range(0),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_pipeline_is_explained(message):
    with pytest.raises(AssertionError, match=message):
        check(WRONG[message])


def test_it_needs_a_function_that_makes_a_dataset():
    with pytest.raises(TypeError, match="lambda"):
        check(rows())
    with pytest.raises(TypeError, match="expected a Dataset"):
        check(lambda: [1])
