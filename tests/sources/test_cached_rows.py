"""A complete cache as a source, against plain reading of the pipeline that it caches."""

from dataclasses import replace

import cloudpickle
import numpy as np
import pytest

import feedline as fl
from feedline.engine.run import Run
from feedline.plan.node import UNKNOWN
from feedline.sources.partitions import END
from feedline.storage.store import File


def plain(value):
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def rows(run, blocks):
    found = []
    for block in blocks:
        origins = map(run.origins.locate, block.origins.stacked().tolist())
        found += zip(map(plain, block.rows()), origins, block.keys.tolist())
    return found


def start(plan):
    return replace(Run.start(plan), keyed=True, salt=3)


def varied(save):
    """Blocks of these rows differ in their columns' layout."""
    lines = (
        f'{{"n": {n}, "s": "{"é" * (n % 9)}", "l": {list(range(n % 4 if n > 99 else 2))}, '
        f'"j": {"null" if n % 50 == 0 else [n, {}]}}}\n'
        for n in range(3000)
    )
    files = [save(text, f"{n}.jsonl") for n, text in enumerate(["".join(lines)] * 2)]
    return fl.read_jsonl(files, dtype={"j": "json"}).filter_batches(lambda row: row["n"] % 3 > 0)


def test_partitions_and_rows_are_the_same_for_any_store_and_block_size(save, tmp_path):
    dataset, cuts = varied(save), set()
    with start(dataset._plan) as run:
        uncached = [row[:2] for row in rows(run, run.execute(dataset._plan))]
    for block_rows, name in (None, ""), (None, "a"), (23, ""), (41, "b"):
        cache = dataset.cache(name and tmp_path / name)._plan
        source = cache.as_source()
        assert source.cardinality(look_up=True) == UNKNOWN and not cache.store.stored()
        with fl.options(block_rows=block_rows):
            partitions = source.partitions(END)
        assert source.cardinality() == len(uncached)
        cuts.add((tuple(partitions.sizes), *source.file_sizes()))
        with start(cache) as run:
            run.origins.base("another", "source")
            expected = rows(run, run.open(cache))
            assert [row[:2] for row in expected] == uncached
            assert rows(run, run.open(source)) == expected
            order = np.random.default_rng(0).permutation(len(partitions))
            scattered = [r for n in order for r in expected[slice(*partitions.bounds[n : n + 2])]]
            blocks = source.read_positions(run, partitions.reordered(order), 7, 3500)
            assert rows(run, blocks) == scattered[7:3500]
    assert len(cuts) == 1


@pytest.mark.parametrize(("count", "width"), [(400_000, 4), (4000, 1000)])
def test_partitions_read_little_more_than_their_rows(count, width, tmp_path, monkeypatch):
    values = np.arange(count * width, dtype=np.int32).reshape(count, width)
    source = fl.from_tensor_slices(values).cache(tmp_path / "c")._plan.as_source()
    partitions, sizes, peek = source.partitions(END), [], File.peek
    scattered = partitions.reordered(np.random.default_rng(0).permutation(len(partitions)))
    monkeypatch.setattr(File, "peek", lambda f, n, at: sizes.append(n) or peek(f, n, at))
    with Run.start(source) as run:
        source.rows_at(run, np.arange(1))  # reads the table of pages
        sizes.clear()
        blocks = list(source.read_positions(run, scattered, 0, count // 8))
    read = np.concatenate([block.data.values for block in blocks])
    assert np.array_equal(read, values[scattered.places(0, count // 8)[1]])
    assert 0 < sum(sizes) <= 1.25 * (tmp_path / "c.feedline-cache").stat().st_size / 8


@pytest.mark.parametrize("name", ["", "c"])
def test_batches_no_rows_and_a_copy_in_another_process(name, tmp_path):
    path = name and tmp_path / name
    assert fl.range(0).cache(path)._plan.as_source().partitions().rows == 0
    source = fl.range(10).batch(4).cache(path)._plan.as_source()
    assert source.partitions().rows == 3
    for own in source, cloudpickle.loads(cloudpickle.dumps(source)):
        with Run.start(own) as run:
            for _ in range(2):
                batches = list(own.rows_at(run, np.array([2, 0])).rows())
                assert list(map(plain, batches)) == [[8, 9], [0, 1, 2, 3]]
                batches[0][:] = 0  # What users do to their rows must not reach the cache.
