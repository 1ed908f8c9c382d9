import numpy as np
import pytest

import feedline as fl

MIB = 1 << 20
ROW_BYTES = 64


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("blocks") / "rows.txt"
    path.write_bytes((b"x" * (ROW_BYTES - 1) + b"\n") * (40 * MIB // ROW_BYTES))
    return path


@pytest.mark.parametrize(
    ("threads", "memory_limit", "block"),
    [(2, 1024, 4), (8, 1024, 8), (16, 4096, 16), (64, 1024, 4), (64, 16384, 16)],
)
def test_many_threads_get_larger_blocks_if_memory_allows(records, threads, memory_limit, block):
    with fl.options(threads=threads, memory_limit=memory_limit * MIB):
        sizes = fl.read_text(records).map_batches(lambda lines: np.full(len(lines), len(lines)))
        largest = max(batch.max() for batch in sizes.batch(1 << 16))
    assert largest * ROW_BYTES == pytest.approx(block * MIB, rel=0.1)
