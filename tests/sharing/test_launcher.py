"""Each launcher's variables, as it sets them for rank 1 of 4."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import feedline as fl
from feedline.sharing.ranks import can_gather, gather

BATCH = {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}
SRUN = {"SLURM_PROCID": 1, "SLURM_NTASKS": 4, "SLURM_STEP_ID": 0}
ONE_TASK_A_NODE = {"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "SLURM_STEP_ID": 0}
SHELL = BATCH | {"SLURM_STEP_ID": 0, "SLURM_PTY_PORT": 4000}
PMI2 = {"PMI_RANK": 0, "PMI_SIZE": 4, "PMI_JOBID": "1.0"}
LIGHTNING = {"LOCAL_RANK": 1, "NODE_RANK": 0, "WORLD_SIZE": 4}


@pytest.fixture
def share(monkeypatch):
    def under(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return [int(n) for n in fl.range(4).distribute()]

    return under


@pytest.mark.parametrize(
    "variables",
    [
        SRUN,
        SRUN | {"SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4},
        LIGHTNING,
        BATCH | LIGHTNING,
        {"PMI_RANK": 1, "PMI_SIZE": 4},
        SRUN | PMI2 | {"PMI_RANK": 1},
        SHELL | PMI2 | {"PMI_RANK": 1, "MPI_LOCALNRANKS": 4},
        SHELL | PMI2 | {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 4},
        ONE_TASK_A_NODE | {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 4},
        ONE_TASK_A_NODE | {"RANK": 1, "WORLD_SIZE": 4},
    ],
)
def test_the_innermost_launcher_gives_the_rank(share, variables):
    assert share(variables) == [1]


@pytest.mark.parametrize(
    "variables",
    [BATCH, BATCH | {"SLURM_STEP_ID": 4294967290}, SRUN | {"SLURM_PTY_PORT": 4000}],
    ids=["sbatch", "salloc", "srun --pty"],
)
@pytest.mark.parametrize("mpi", [{}, PMI2], ids=["", "pmi2"])
def test_a_script_or_shell_is_one_process(share, variables, mpi):
    assert share(variables | (mpi if "SLURM_STEP_ID" in variables else {})) == [0, 1, 2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize("typed", [False, True])
def test_an_srun_that_is_typed_into_a_shell_has_ranks(share, typed):
    controller, terminal = os.openpty()
    with subprocess.Popen(["sleep", "60"], stdin=subprocess.PIPE if typed else terminal) as task:
        rows = share(SHELL | PMI2 | {"SLURM_TASK_PID": task.pid})
        task.kill()
    os.close(controller)
    os.close(terminal)
    assert rows == ([0] if typed else [0, 1, 2, 3])


@pytest.mark.parametrize("client", [None, "connected"])
def test_a_jax_without_is_initialized(share, monkeypatch, client):
    jax = SimpleNamespace(distributed=object(), process_index=lambda: 1, process_count=lambda: 4)
    inside = SimpleNamespace(global_state=SimpleNamespace(client=client))
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.distributed", inside)
    assert share({}) == ([1] if client else [0, 1, 2, 3])
    assert can_gather() == bool(client)


def test_variables_alone_join_no_processes(share):
    assert share({"RANK": 1, "WORLD_SIZE": 4}) == [1]
    assert not can_gather()
    assert gather("own") == ["own"]


def test_a_rank_that_cannot_be_known_yet_is_not_guessed(share):
    with pytest.raises(RuntimeError, match=r"once fit\(\) has begun; use fl.Loader"):
        share(LIGHTNING | {"NODE_RANK": 1})
