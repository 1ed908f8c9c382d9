"""Values gathered from all of a job's processes."""

import json
import sys
from typing import Any

import numpy as np

from feedline.engine.launchers import jax_group, torch_group


def can_gather() -> bool:
    """Whether a process group of PyTorch or JAX joins this process to others."""
    return (torch_group() or jax_group() or (0, 1))[1] > 1


def gather(value: Any) -> list[Any]:
    """A JSON value from every process, all of which must call this.

    A process that no framework has joined to others gets only its own value.
    """
    if group := torch_group():
        values = [None] * group[1]
        sys.modules["torch.distributed"].all_gather_object(values, value)
        return values
    if jax_group():
        from jax.experimental.multihost_utils import process_allgather

        text = json.dumps(value).encode()
        longest = int(process_allgather(np.int32(len(text))).max())
        texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
        return [json.loads(row.tobytes()) for row in texts.reshape(-1, longest)]
    return [value]
