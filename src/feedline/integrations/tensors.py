"""Elements as PyTorch tensors, and their way to a device."""

from collections.abc import Callable, Iterator, MutableMapping
from copy import copy
from typing import Any

import torch

from feedline.data.block import Block
from feedline.data.structure import Nest, rebuild
from feedline.engine.iterator import DatasetIterator
from feedline.integrations.delivery import convert, converted_rows
from feedline.integrations.device_prefetch import DevicePrefetch


def to_tensors(element: Nest) -> Nest:
    return convert(element, lambda _, array: torch.from_numpy(array))


class TensorIterator(DatasetIterator):
    """A pass whose numbers are tensors that share the arrays' memory."""

    def _elements(self, block: Block) -> Iterator[Nest]:
        return converted_rows(block, lambda name: torch.from_numpy)


def on_device(elements: DatasetIterator, device: Any, pin_memory: bool = False) -> DevicePrefetch:
    transfer = Transfer(device, pin_memory)
    return DevicePrefetch(elements, 1, transfer.send, transfer.receive)


class Transfer:
    """Copies tensors to a device. On CUDA it has a stream of its own, so the model need not wait.

    A bare "cuda" is the device that is current now, which trainers make the model's.
    """

    def __init__(self, device: Any, pin_memory: bool = False) -> None:
        self._device, self._pin_memory = device, pin_memory
        self._stream = None
        if device is not None and torch.device(device).type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._device, self._pin_memory = self._stream.device, True

    def send(self, element: Nest) -> tuple[Nest, Any]:
        """Starts the copy. Returns the element, and the event that marks its arrival."""
        if self._pin_memory:
            element = _each_tensor(torch.Tensor.pin_memory, element)
        if self._stream is None:
            return _each_tensor(lambda tensor: tensor.to(self._device), element), None
        with torch.cuda.stream(self._stream):
            element = _each_tensor(lambda t: t.to(self._device, non_blocking=True), element)
            return element, self._stream.record_event()

    def receive(self, sent: tuple[Nest, Any]) -> Nest:
        element, arrival = sent
        if arrival is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(arrival)
            # Otherwise the next copy could reuse a tensor's memory too soon.
            _each_tensor(lambda tensor: tensor.record_stream(current), element)
        return element


def _each_tensor(change: Callable[[Any], Any], value: Any) -> Any:
    """It also enters what collators give: lists, and mappings such as a `BatchEncoding`."""
    if torch.is_tensor(value):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy(value)
        for key, part in value.items():
            changed[key] = _each_tensor(change, part)
        return changed
    if isinstance(value, tuple):
        return rebuild(value, (_each_tensor(change, part) for part in value))
    if isinstance(value, list) and not set(map(type, value)) <= {str, bytes}:
        return [_each_tensor(change, part) for part in value]
    return value
