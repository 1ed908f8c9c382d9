"""A plan as a PyTorch `IterableDataset`."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch.utils.data import IterableDataset, get_worker_info

from feedline.config import Options, current_options, using
from feedline.data.block import Block
from feedline.data.cursor import START, Cursor
from feedline.engine import peeking
from feedline.engine.iterator import DatasetIterator
from feedline.engine.peeking import A_LOOK
from feedline.errors import warn, whole
from feedline.integrations import accelerate
from feedline.integrations.shared_epoch import shared_epoch_of
from feedline.integrations.tensors import TensorIterator, on_device
from feedline.integrations.workers import share_of
from feedline.plan.node import EpochCounter, Node, counters_of
from feedline.sharing.ranks import rank_and_world
from feedline.state import format
from feedline.state.ranks import shares_in

_ONLY_WORKERS_KNOW = (
    "a DataLoader's workers each have a position of their own; use the state of torchdata's "
    "StatefulDataLoader, or fl.Loader(batches, to='torch', workers=n)"
)


class _Place(NamedTuple):
    epochs: list[int]  # one for each random node
    cursor: Cursor


class TorchDataset(IterableDataset):
    """Give it to a DataLoader with `batch_size=None`, or loop over it directly."""

    def __init__(self, plan: Node, device: Any, pin_memory: bool) -> None:
        self._plan, self._device, self._pin_memory = plan, device, pin_memory
        self._counters = counters_of(plan) or [EpochCounter()]
        self._shared_epoch = shared_epoch_of(self._counters[0])
        self._worker_passes = 0  # A persistent worker keeps its seed; this tells its passes apart.
        self._spawner_options: Options | None = None
        self._made_alone = rank_and_world()[1] == 1 if shares_in(plan) else False
        self._restored: _Place | None = None  # where the next pass begins
        self._named = False  # whether `set_epoch` or a state has chosen that pass's epoch
        self._latest: weakref.ref[_Pass] | None = None
        self._left_at: _Place | None = None  # where the latest pass was when it was dropped

    def __iter__(self) -> Iterator[Any]:
        self._check_share()
        if worker := get_worker_info():
            return self._worker_pass(worker)
        self._warn_of_a_look(in_worker=False)
        epoch = self._shared_epoch.take(self._least_epoch)
        elements = _Pass(self._plan, epoch, self)
        if self._named:
            elements.chosen, self._named = (epoch, self._restored), False
        if self._restored:
            elements._epochs = self._restored.epochs
            elements._seek(self._restored.cursor)
        self._restored = self._left_at = None
        self._latest = elements.handle
        if self._device is None and not self._pin_memory:
            return elements
        ahead = on_device(elements, self._device, self._pin_memory)
        elements.outermost = weakref.ref(ahead)
        return ahead

    def _worker_pass(self, worker: Any) -> _Pass:
        if self._device is not None or self._pin_memory:
            raise ValueError(
                "a DataLoader's workers cannot pin memory or use a device; call to_torch() "
                "without arguments, and pass pin_memory=True to the DataLoader"
            )
        if self._restored and self._restored.cursor != START:
            raise ValueError(_ONLY_WORKERS_KNOW)
        if not worker.id:  # A worker may be killed, so a pass is a look until it proves longer.
            self._warn_of_a_look(in_worker=True)
        # A persistent worker's counters are out of date after its first pass.
        least = 0 if self._worker_passes else self._least_epoch
        self._worker_passes += 1
        key = f"{worker.seed - worker.id} {worker.num_workers} {self._worker_passes}"
        epoch = self._shared_epoch.join(least, key, worker.id)
        with using(self._spawner_options or current_options()):
            elements = _Pass(share_of(self._plan, worker.id, worker.num_workers), epoch, self)
        elements.look_left = 0 if worker.id else A_LOOK + 1
        return elements

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming a restored epoch keeps the place in it."""
        epoch = whole("epoch", epoch, 0)
        if callers := accelerate.calling_methods():
            accelerate.refuse_second_sharding(self._plan)
        if "__iter__" in callers:  # Each new loader of Accelerate's counts from 0 by itself.
            epoch = max(epoch, self._next_epoch)
        if self._restored and max(self._restored.epochs, default=epoch) != epoch:
            self._restored = None
        self._begin_at(epoch)
        self._named = True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last element handed out, or the next epoch's start."""
        if get_worker_info():
            return {}  # StatefulDataLoader also saves the worker's iterator, which has it all.
        return self._state(unused=0)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Makes the next pass begin at a saved position. It also takes all ranks' states."""
        if get_worker_info():
            return
        if isinstance(state_dict, list | tuple) and state_dict:
            if not (shares := shares_in(self._plan)):
                state_dict = state_dict[0]
            elif len(state_dict) == shares[0].world_size:
                state_dict = state_dict[shares[0].rank]
        with DatasetIterator(self._plan, 0) as elements:
            elements.load_state_dict(state_dict)
            self._restored = _Place(elements._epochs, elements._position)
            self._begin_at(elements.epoch)
        self._named = True

    def _state(self, unused: int) -> dict[str, Any]:
        """The state before the last `unused` elements, which a trainer has fetched ahead."""
        if self._shared_epoch.workers_read:
            raise ValueError(_ONLY_WORKERS_KNOW)
        latest = self._latest and self._latest()
        place = self._restored or (latest.place(unused) if latest else self._left_at)
        epochs = [self._next_epoch] * len(counters_of(self._plan))
        return format.save(self._plan, *place or (epochs, START))

    @property
    def _least_epoch(self) -> int:
        return max(counter.next for counter in self._counters)

    @property
    def _next_epoch(self) -> int:
        return max(self._least_epoch, self._shared_epoch.peek())

    def _set_counters(self, epoch: int) -> None:
        for counter in self._counters:
            counter.next = epoch

    def _begin_at(self, epoch: int) -> None:
        self._set_counters(epoch)
        self._shared_epoch.set_next(epoch, in_worker=get_worker_info() is not None)
        peeking.forget(self._counters)
        self._latest = self._left_at = None

    def _check_share(self) -> None:
        alone = self._made_alone and all(share.world_size == 1 for share in shares_in(self._plan))
        if alone and (world_size := rank_and_world()[1]) > 1:
            raise ValueError(
                f"distribute() was called before the {world_size} ranks were started, so this one "
                "has all rows; use fl.Loader, or build the dataset later, as in train_dataloader()"
            )

    @property
    def _ranks_must_agree(self) -> bool:
        return self._plan.reshuffles and any(s.world_size > 1 for s in shares_in(self._plan))

    def _warn_of_a_look(self, in_worker: bool) -> None:
        """For a look through a DataLoader's workers. `peeking` sees those in this process."""
        if self._ranks_must_agree and self._shared_epoch.swap_looked(in_worker, in_worker):
            warn(
                "a look at the first elements used up an epoch; unless every rank looked, they "
                "now disagree and rows are missed. Call set_epoch for each pass, or use fl.Loader"
            )

    def __getstate__(self) -> bytes:
        """Spawned workers get the plan by cloudpickle, which can send lambdas."""
        changes = {"_spawner_options": current_options(), "_latest": None}
        return bytes(cloudpickle.dumps(vars(self) | changes))

    def __setstate__(self, state: bytes) -> None:
        self.__dict__ = cloudpickle.loads(state)


class SizedTorchDataset(TorchDataset):
    """A class apart, because Keras and others call `len` on whatever has the method."""

    def __len__(self) -> int:
        return self._plan.cardinality()


class _Pass(TensorIterator):
    """It tells its dataset where it was dropped, and which epoch it was restored to."""

    _end: Cursor | None = None
    look_left = 0  # in the first worker: the elements until this pass is more than a look
    chosen: tuple[int, _Place | None] | None = None  # the user's choice, until an element is read

    def __init__(self, plan: Node, epoch: int, dataset: TorchDataset) -> None:
        self._dataset, self.handle = dataset, weakref.ref(self)
        self.outermost: weakref.ref[Any] = self.handle  # the iterator that the user holds
        super().__init__(plan, epoch)
        dataset._set_counters(epoch)
        self._pass = peeking.begin(plan, self._counters, self)
        dataset._set_counters(epoch + 1)

    def _next_block(self) -> Any:
        self.chosen = None
        try:
            return super()._next_block()
        except StopIteration:
            self._end_look()
            if self._pass and self._pass.ended and self._end is None:
                self._end = self._position
            raise

    def _elements(self, block: Block) -> Iterator[Any]:
        elements = super()._elements(block)
        return map(self._counted_down, elements) if self.look_left else elements

    def _counted_down(self, element: Any) -> Any:
        if self.look_left == 1:
            self._end_look()
        self.look_left = max(self.look_left - 1, 0)
        return element

    def _end_look(self) -> None:
        if self.look_left and self._dataset._ranks_must_agree:
            self._dataset._shared_epoch.swap_looked(False, in_worker=True)
        self.look_left = 0

    def place(self, unused: int = 0) -> _Place | None:
        """None at the end of the epoch."""
        cursor = (self.outermost() or self)._position.advanced(-unused)
        return None if cursor == self._end else _Place(self._epochs, cursor)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Any) -> None:
        super().load_state_dict(state_dict)
        latest, self._end, self.chosen = self._dataset._latest, None, None
        self._dataset._begin_at(self.epoch + 1)
        self._dataset._latest = latest

    def __del__(self) -> None:
        self._seek(self._position, wait=False)
        if self._dataset._latest is self.handle and self.chosen:
            # Lightning calls `iter` just to see that it works, which must not use up the choice.
            epoch, self._dataset._restored = self.chosen
            self._dataset.set_epoch(epoch)
        elif self._dataset._latest is self.handle:
            self._dataset._left_at = self.place()


def to_torch(plan: Node, device: Any, pin_memory: bool) -> TorchDataset:
    kind = SizedTorchDataset if plan.cardinality() >= 0 else TorchDataset
    return kind(plan, None if device is None else torch.device(device), bool(pin_memory))
