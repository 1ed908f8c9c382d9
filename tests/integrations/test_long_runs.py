import os
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

SAVE = """
import sys, itertools, numpy as np, torch.distributed as dist, torch.distributed.checkpoint as dcp
import feedline as fl
dist.init_process_group("gloo")
rows = fl.range(9000).shuffle().repeat().map_batches(lambda n: np.tile(n[:, None], 3))
loader = fl.Loader(rows.pack(7, split=True).batch(8), streams=4)
list(itertools.islice(loader, 30))
dcp.save({"data": loader}, checkpoint_id=sys.argv[1])
dist.destroy_process_group()
"""


def on_two_ranks(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | meeting | {"RANK": str(rank), "WORLD_SIZE": "2"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    return outputs[0]


def test_a_run_on_two_ranks_changes_course(tmp_path):
    output = on_two_ranks(Path(__file__).parents[2] / "examples/change_course.py", tmp_path)
    assert output.strip() == f"200 steps, {50 * (8 + 3 * 16) * 4} documents, 0 repeated"


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_resumes_any_world_without_replaying(tmp_path):
    import torch.distributed.checkpoint as dcp

    on_two_ranks("-c", SAVE, tmp_path)
    rows = fl.range(9000).shuffle().repeat().map_batches(lambda n: np.tile(n[:, None], 3))
    batches = rows.pack(7, split=True).batch(8)
    expected = next(islice(fl.Loader(batches, streams=4), 30, None))[0]
    for world in 1, 4:
        ranks = [fl.Loader(batches, rank=r, world_size=world, streams=4) for r in range(world)]
        for loader in ranks:
            dcp.load({"data": loader}, checkpoint_id=tmp_path)  # Replaying would warn.
        assert np.array_equal(np.concatenate([next(iter(rank))[0] for rank in ranks]), expected)
