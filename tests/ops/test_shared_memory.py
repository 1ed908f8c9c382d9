import numpy as np
import pytest

import feedline as fl
from feedline.ops.shared_memory import receive, send


@pytest.mark.parametrize("room", [0, 50, 1000])
def test_arrays_arrive_as_copies_whether_or_not_they_fit(room):
    grid = np.arange(24.0).reshape(4, 6)
    arrays = [np.arange(3, dtype="u1"), grid, grid.T, grid[:, ::2], grid[:0], np.arange(5)]
    message = send(arrays, memory := np.zeros(room, np.uint8))
    found = receive(message, memory)
    assert memory.any() == bool(room)
    memory.fill(255)
    for given, copy in zip(arrays, found, strict=True):
        assert np.array_equal(copy, given) and copy.dtype == given.dtype and copy.flags.aligned


def test_two_maps_share_the_workers_memory_without_mixing_their_results():
    how = {"backend": "processes", "num_parallel_calls": 2}
    sizes = [10, 500_000, 1_500_000] * 4  # The largest does not fit in shared memory.
    rows = fl.range(len(sizes)).map(lambda n: np.arange(sizes[n]) + n, **how)
    for n, row in zip(range(len(sizes)), rows.map(np.negative, **how), strict=True):
        assert np.array_equal(row, -np.arange(sizes[n]) - n)
