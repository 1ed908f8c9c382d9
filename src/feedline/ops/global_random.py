"""Seeding the global generators of Python, NumPy and PyTorch for one call of a user's function."""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # The thread that holds the lock is missing in a forked child.
    os.register_at_fork(after_in_child=_new_lock)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators with a number below 2**64, and afterwards puts them back as they were.

    A process has only one set of them. Threads that use this take turns, but a training loop draws
    without asking. So use it only while the loop waits, as it does when this runs on the thread
    that iterates, or use it in a worker process. PyTorch's is the CPU's generator, once imported.
    """
    with restoring():
        reseed(seed)
        yield


@contextmanager
def restoring() -> Iterator[None]:
    """Puts the generators back afterwards, which costs several times as much as seeding them."""
    torch = sys.modules.get("torch")
    with _lock:
        python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
        torch_state = torch.get_rng_state() if torch else None
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            if torch:
                torch.set_rng_state(torch_state)


def reseed(seed: int) -> None:
    """Call it only inside `restoring`."""
    # All three are Mersenne Twisters, so equal keys would give them the same numbers.
    random.seed(seed + 2**64)
    np.random.seed([*divmod(seed, 2**32), 2])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
