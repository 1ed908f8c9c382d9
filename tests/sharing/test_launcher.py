"""Each launcher's variables, as it sets them for rank 1 of 4."""

import pytest

import feedline as fl

BATCH = {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}
SRUN = {"SLURM_PROCID": 1, "SLURM_NTASKS": 4, "SLURM_STEP_ID": 0}
ONE_TASK_A_NODE = {"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "SLURM_STEP_ID": 0}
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
def test_a_script_or_shell_is_one_process(share, variables):
    assert share(variables) == [0, 1, 2, 3]


def test_a_rank_that_cannot_be_known_yet_is_not_guessed(share):
    with pytest.raises(RuntimeError, match=r"once fit\(\) has begun; use fl.Loader"):
        share(LIGHTNING | {"NODE_RANK": 1})
