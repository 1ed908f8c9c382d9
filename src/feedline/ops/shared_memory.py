"""Passing a value to another process, with its arrays in memory that both have mapped.

A pipe would copy each array several times. For images, that costs as much as decoding them.
"""

import pickle
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline.config import MIB
from feedline.data.columns import Array

_SLOT_BYTES = 8 * MIB  # the size of the largest blocks


class Slots:
    """Stretches of shared memory. A process that gets this at its start has them as an array."""

    def __init__(self, count: int) -> None:
        from multiprocessing.sharedctypes import RawArray

        self._memory = RawArray("B", count * _SLOT_BYTES)

    def __getitem__(self, slot: int) -> Array:
        return _as_slots(self._memory)[slot, :]

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import ForkingPickler  # loky's cannot pass memory on.

        return _attach, (bytes(ForkingPickler.dumps(self._memory)),)


def _attach(pickled: bytes) -> Array:
    return _as_slots(pickle.loads(pickled))


def _as_slots(memory: Any) -> Array:
    return np.frombuffer(memory, np.uint8).reshape(-1, _SLOT_BYTES)


class Message(NamedTuple):
    """What goes through the pipe. The pickle itself holds any array that did not fit."""

    pickled: bytes
    bounds: list[int]  # of the arrays in the shared memory


def send(value: Any, memory: Array) -> Message:
    import cloudpickle

    bounds = [0]

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        content = np.frombuffer(buffer.raw(), np.uint8)
        if (stop := bounds[-1] + len(content)) > len(memory):
            return True
        memory[bounds[-1] : stop] = content
        bounds.append(stop)
        return False

    return Message(cloudpickle.dumps(value, 5, buffer_callback=stays_in_pickle), bounds)


def receive(message: Message, memory: Array) -> Any:
    """The value has copies of the arrays, so the memory is free for the next message."""
    arrays = (memory[start:stop].copy() for start, stop in pairwise(message.bounds))
    return pickle.loads(message.pickled, buffers=arrays)
