import numpy as np
import pytest

import feedline as fl
from feedline.config import MIB
from feedline.data import spare_memory
from feedline.data.spare_memory import allocate


@pytest.fixture(autouse=True)
def spare(monkeypatch):
    monkeypatch.setattr(spare_memory, "_spare", spare := {})
    return spare


def test_memory_is_used_again_only_once_no_view_is_left():
    first = allocate(8 * MIB)
    address, view = first.address, np.frombuffer(first.slice(16), np.uint8)[5:9]
    del first
    assert (other := allocate(8 * MIB)).address != address
    del view
    assert allocate(7 * MIB).address == address != other.address


def test_a_small_buffer_never_takes_a_large_one(spare):
    allocate(32 * MIB)
    small = allocate(8 * MIB)
    assert len(small) == 8 * MIB and len(spare) == 1


def test_spare_memory_stays_within_a_third_of_the_limit(spare):
    with fl.options(memory_limit=90 * MIB):
        buffers = [allocate(8 * MIB) for _ in range(10)]
    buffers.clear()
    assert 16 * MIB <= sum(map(len, spare.values())) <= 30 * MIB


def test_memory_of_a_size_that_nobody_asks_for_is_freed(spare):
    allocate(32 * MIB)
    for _ in range(30):
        allocate(8 * MIB)
    assert sum(map(len, spare.values())) < 16 * MIB
