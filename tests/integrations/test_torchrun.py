"""Real torchrun processes on loopback: two ranks are killed, then three, and two finish."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import feedline as fl


def torchrun(folder, ranks, fatal_step):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = f"--nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}".split()
    job = [Path(__file__).with_name("torchrun_job.py"), folder, str(fatal_step)]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *job],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("torchrun")


@pytest.fixture(scope="module")
def runs(folder):
    """Each launch's result, and the newest checkpoint after it."""
    for start, stop in (0, 61), (61, 61), (61, 70), (70, 120):
        lines = "".join(f"{n}\n" for n in range(start, stop))
        (folder / f"{start}-{stop}.csv").write_text(f"n\n{lines}")
    results = []
    for ranks, fatal_step in (2, 7), (3, 11), (2, -1):
        result = torchrun(folder, ranks, fatal_step)
        assert ("SIGKILL" in result.stderr) if fatal_step > 0 else not result.returncode, (
            result.stderr
        )
        results.append((result, max(folder.glob("model/checkpoint-*")).name))
    return results


def reports(folder, name, ranks):
    paths = [folder / f"{name}-{rank}-of-{ranks}.json" for rank in range(ranks)]
    return [json.loads(path.read_text()) for path in paths]


def test_every_row_is_trained_on_once(folder, runs):
    assert [name for _, name in runs] == [f"checkpoint-{step:09}.zip" for step in (6, 10, 18)]
    assert reports(folder, "visits", 2) == [[1] * 120] * 2


@pytest.mark.parametrize("ranks", [2, 3])
def test_evaluation_equals_one_ranks(folder, runs, ranks):
    for seven, one in reports(folder, "evaluations", ranks):
        assert seven == pytest.approx({"loss": 13, "median": 3, "count": 7})
        assert one == {"loss": 0, "median": 0, "count": 1}


def test_each_rank_keeps_its_own_variables_until_the_world_changes(folder, runs):
    assert reports(folder, "kept", 2) == [0, 1]
    with pytest.raises(ValueError, match=r"values of 'rank'.*allow='lost_variables'"):
        fl.Estimator(dict, folder / "model")
    assert fl.Estimator(dict, folder / "model", allow="lost_variables").registered("rank")[()] == 0
