"""This process's rank in its job, as its launcher or its framework gives it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_MPI = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
]
_RESERVED_STEPS = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell from here on.


def rank_and_world(schedulers: bool = True) -> tuple[int, int]:
    """Asks only the frameworks that the program has imported. Alone, a process is rank 0 of 1.

    Launchers nest, as when srun starts torchrun on each node, so the innermost is asked first.

    Args:
        schedulers: Whether tasks of srun or mpirun count as ranks of one job.
    """
    found = (
        torch_group() or _variables("RANK", "WORLD_SIZE") or jax_group() or _ray() or _lightning()
    )
    return found or (schedulers and (_mpirun() or _srun())) or (0, 1)


def _variables(rank: str, world_size: str) -> tuple[int, int] | None:
    if rank in os.environ and world_size in os.environ:
        return int(os.environ[rank]), int(os.environ[world_size])
    return None


def torch_group() -> tuple[int, int] | None:
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def jax_group() -> tuple[int, int] | None:
    if not (jax := sys.modules.get("jax")):
        return None
    if hasattr(jax.distributed, "is_initialized"):
        joined = jax.distributed.is_initialized()
    else:  # before JAX 0.5.1
        joined = sys.modules["jax._src.distributed"].global_state.client is not None
    return (jax.process_index(), jax.process_count()) if joined else None


def _ray() -> tuple[int, int] | None:
    if train := sys.modules.get("ray.train"):
        with suppress(RuntimeError):  # Raised outside a training function.
            try:
                context = train.get_context()
            except DeprecationWarning:  # Raised in a trial of Tune, which is a job of its own.
                return 0, 1
            if context.get_world_size():
                return context.get_world_rank(), context.get_world_size()
    return None


def _lightning() -> tuple[int, int] | None:
    """A process that Lightning has started, before `fit` has joined it to the others."""
    if "NODE_RANK" not in os.environ or not (found := _variables("LOCAL_RANK", "WORLD_SIZE")):
        return None
    if int(os.environ["NODE_RANK"]):  # Nothing says how many ranks the earlier nodes have.
        raise RuntimeError(
            "on several nodes, Lightning gives a process its rank only once fit() has begun; "
            "use fl.Loader, or build the dataset in train_dataloader()"
        )
    return found


def _mpirun() -> tuple[int, int] | None:
    """With pmi2, Slurm also sets PMI_RANK for a shell. Only an mpirun sets MPI_LOCALNRANKS."""
    if found := next(filter(None, (_variables(*names) for names in _MPI)), None):
        return found
    if _in_slurm_shell() and "MPI_LOCALNRANKS" not in os.environ:
        return None
    return _variables("PMI_RANK", "PMI_SIZE")  # MPICH and Intel MPI


def _srun() -> tuple[int, int] | None:
    """A batch script and an interactive shell are one process, whatever SLURM_NTASKS says."""
    if "SLURM_STEP_ID" not in os.environ or _in_slurm_shell():
        return None
    return _variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") or _variables(
        "SLURM_PROCID", "SLURM_NTASKS"
    )


def _in_slurm_shell() -> bool:
    """Whether Slurm's task is a batch script or an interactive shell, which started this process.

    An srun that is typed into an interactive shell hands SLURM_PTY_PORT on to its own tasks. Those
    read from a pipe, whereas the shell reads from a terminal.
    """
    if int(os.environ.get("SLURM_STEP_ID", 0)) >= _RESERVED_STEPS:
        return True
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    with suppress(KeyError, OSError):
        return not Path("/proc", os.environ["SLURM_TASK_PID"], "fd/0").is_fifo()
    return True
