"""Large buffers that are used again, for a later block or a later pass.

malloc and Arrow's pool each keep a few freed buffers of this size for every thread, and give others
back to the system, which must clear them again. That costs 100 MB and a tenth of the time.
"""

import itertools
import weakref

import numpy as np
import pyarrow as pa

from feedline.config import MIB, current_options
from feedline.data.columns import Array

_LARGE = 4 * MIB
_STALE = 24  # A spare buffer is freed once so many have come back after it.
# Numbered as they come back. That may be on any thread and at any moment, so there is no lock.
_spare: dict[int, Array] = {}
_numbers = itertools.count()


def allocate(size: int) -> pa.Buffer:
    """Bytes with any content. They become spare once nothing refers to them."""
    if size < _LARGE:
        return pa.allocate_buffer(size)
    memory = _take(size)
    lent = memory[:size]
    weakref.finalize(lent, _keep, memory, current_options().window_bytes).atexit = False
    return pa.py_buffer(lent)


def _take(size: int) -> Array:
    for number, memory in reversed(_spare.copy().items()):
        if size <= len(memory) <= size + size // 2 and _spare.pop(number, None) is not None:
            return memory
    return np.empty(size + size // 16, np.uint8)


def _keep(memory: Array, room: int) -> None:
    _spare[latest := next(_numbers)] = memory
    for number, kept in reversed(_spare.copy().items()):
        room -= len(kept)
        if room < 0 or number <= latest - _STALE:
            _spare.pop(number, None)
