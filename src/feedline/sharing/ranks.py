"""A job's processes: this one's rank, as its launcher gives it, and values gathered from all."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

_MPI = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
]
_RESERVED_STEPS = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell from here on.


def rank_and_world(schedulers: bool = True) -> tuple[int, int]:
    """Asks only the frameworks that the program has imported. Alone, a process is rank 0 of 1.

    Launchers nest, as when srun starts torchrun on each node, so the innermost is asked first.

    Args:
        schedulers: Whether tasks of srun or mpirun count as ranks of one job.
    """
    found = _torch() or _variables("RANK", "WORLD_SIZE") or _jax() or _ray() or _lightning()
    return found or (schedulers and (_mpirun() or _srun())) or (0, 1)


def gather(value: Any) -> list[Any]:
    """A JSON value from every process, all of which must call this.

    A process that no framework has joined to others gets only its own value.
    """
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        values = [None] * dist.get_world_size()
        dist.all_gather_object(values, value)
        return values
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        from jax.experimental.multihost_utils import process_allgather

        text = json.dumps(value).encode()
        longest = int(process_allgather(np.int32(len(text))).max())
        texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
        return [json.loads(row.tobytes()) for row in texts.reshape(-1, longest)]
    return [value]


def _variables(rank: str, world_size: str) -> tuple[int, int] | None:
    if rank in os.environ and world_size in os.environ:
        return int(os.environ[rank]), int(os.environ[world_size])
    return None


def _torch() -> tuple[int, int] | None:
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def _jax() -> tuple[int, int] | None:
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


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
    return next(filter(None, (_variables(*names) for names in _MPI)), None)


def _srun() -> tuple[int, int] | None:
    """A batch script and an interactive shell are one process, whatever SLURM_NTASKS says."""
    step = int(os.environ.get("SLURM_STEP_ID", -1))
    if not 0 <= step < _RESERVED_STEPS or "SLURM_PTY_PORT" in os.environ:
        return None
    return _variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") or _variables(
        "SLURM_PROCID", "SLURM_NTASKS"
    )
