"""A PyTorch module with its optimiser and loss, alone or under torchrun."""

import atexit
import io
import math
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from feedline.data.structure import Nest, rebuild
from feedline.integrations.eval_mode import eval_mode
from feedline.integrations.tensors import Transfer, to_tensors
from feedline.plan.node import Node
from feedline.sharing.ranks import gather
from feedline.training.adapters.base import Adapter
from feedline.training.inputs import count_rows
from feedline.training.ranks import Ranks, launched

# What a learning rate from NumPy puts in a state. None of these runs code as it is unpickled.
_NUMPY = [
    np.ndarray,
    np.dtype,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
]


class TorchAdapter(Adapter):
    kind = "torch"
    _loss: float

    def __init__(self, module: Any, optimizer: Any, loss: Any, scheduler: Any = None) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer) or not callable(loss):
            raise TypeError("model_fn must return (module, optimizer, loss), in that order")
        super().__init__(module)
        self._optimizer, self._loss_fn, self._scheduler = optimizer, loss, scheduler
        self._device = next(module.parameters()).device
        self._transfer = Transfer(self._device)
        self._parts = {"module": module, "optimizer": optimizer}
        if scheduler:
            self._parts["scheduler"] = scheduler

    def ranks(self) -> Ranks:
        rank, world_size = launched()
        if world_size > 1 and self._device.type == "cuda":
            torch.cuda.set_device(self._device)  # NCCL gathers objects on the current device.
        if world_size > 1 and not dist.is_initialized():
            os.environ.setdefault("MASTER_PORT", "29500")  # torchrun's default
            backend = dist.get_default_backend_for_device(self._device)
            dist.init_process_group(backend, rank=rank, world_size=world_size)
            atexit.register(_leave_group)
        return _TorchRanks(rank, world_size) if world_size > 1 else Ranks.alone()

    @cached_property
    def _trained(self) -> Any:
        """The module, wrapped to average its gradients where there are ranks."""
        parallel = torch.nn.parallel.DistributedDataParallel
        wrap = self.ranks().size > 1 and not isinstance(self.model, parallel)
        return parallel(self.model) if wrap else self.model

    @contextmanager
    def training(self, plan: Node) -> Iterator[None]:
        if not self.model.training:
            self.model.train()
        self._parallel = self.ranks().size > 1
        yield
        if self._parallel:  # Each rank's last batch has moved its own running statistics.
            for buffer in self.model.buffers():
                dist.broadcast(buffer, 0)

    def _tensors(self, element: Nest) -> Nest:
        return self._transfer.receive(self._transfer.send(to_tensors(element)))

    def train(self, features: Nest, labels: Nest) -> float:
        self._optimizer.zero_grad()
        loss = self._loss_fn(self._trained(self._tensors(features)), self._tensors(labels))
        loss.backward()
        total = loss.detach().to(torch.float32, copy=True)
        if self._parallel:  # All ranks must stop together.
            dist.all_reduce(total)
        if not math.isfinite(total.item()):
            return float(total.item())
        self._optimizer.step()
        if self._scheduler:
            self._scheduler.step()
        self._loss = float(loss.item())
        return self._loss

    def has_nan(self) -> bool:
        weights = (p for p in self.model.parameters() if not torch.nn.parameter.is_lazy(p))
        return any(weight.isnan().any() for weight in weights)

    def latest_loss(self) -> float:
        return self._loss

    def predict(self, features: Nest) -> Nest:
        with eval_mode(self.model):
            return _to_numpy(self.model(self._tensors(features)))

    def measure(self, features: Nest, labels: Nest) -> Mapping[str, Any]:
        with eval_mode(self.model):
            loss = self._loss_fn(self.model(self._tensors(features)), self._tensors(labels))
        summed = getattr(self._loss_fn, "reduction", None) == "sum"
        return {"loss": loss / count_rows(labels) if summed else loss}

    def save(self) -> bytes:
        file = io.BytesIO()
        torch.save({name: part.state_dict() for name, part in self._parts.items()}, file)
        return file.getvalue()

    def load(self, saved: bytes) -> None:
        try:
            with _allowing_numpy():
                states = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            refused = _refused_in(saved) or "objects"
            raise TypeError(
                f"the checkpoint holds {refused}; if you trust it, allow that with "
                "torch.serialization.add_safe_globals before resuming"
            ) from error
        if states.keys() != self._parts.keys():
            raise ValueError(f"it holds {', '.join(states)}")
        for name, part in self._parts.items():
            part.load_state_dict(states[name])


class _TorchRanks(Ranks):
    def gather(self, value: Any) -> list[Any]:
        return gather(value)


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _allowing_numpy() -> Any:
    """On leaving, `safe_globals` would also remove those that the user had allowed for good."""
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([item for item in _NUMPY if item not in allowed])


def _refused_in(saved: bytes) -> str:
    """The classes and functions in a saved state that `weights_only` does not accept."""
    with _allowing_numpy():
        refused = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(saved))
    return ", ".join(sorted(refused))


def _to_numpy(output: Any) -> Nest:
    """Any mapping, such as Transformers' outputs, becomes a dict of the parts that hold tensors."""
    if isinstance(output, Mapping):
        kept = (Mapping, list, tuple, torch.Tensor)
        return {key: _to_numpy(part) for key, part in output.items() if isinstance(part, kept)}
    if isinstance(output, list | tuple):
        parts = map(_to_numpy, output)
        return rebuild(output, parts) if isinstance(output, tuple) else tuple(parts)
    return (output.float() if output.dtype == torch.bfloat16 else output).numpy(force=True)
