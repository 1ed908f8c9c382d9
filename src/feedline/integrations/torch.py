"""A plan as a PyTorch `IterableDataset`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle
import torch
from torch.utils.data import IterableDataset, get_worker_info

from feedline.config import Options, current_options, using
from feedline.data.cursor import START
from feedline.engine.epochs import A_LOOK, Look, set_next_epochs
from feedline.engine.iterator import DatasetIterator
from feedline.engine.launchers import rank_and_world
from feedline.engine.skipped import Skipped
from feedline.errors import whole
from feedline.integrations import accelerate
from feedline.integrations.device_prefetch import DevicePrefetch
from feedline.integrations.shared_epoch import shared_epoch_of
from feedline.integrations.tensors import TensorIterator, on_device
from feedline.integrations.workers import share_of
from feedline.plan.node import EpochCounter, Node, counters_of
from feedline.sharing.place import Keeper, Pass, Place
from feedline.state import format
from feedline.state.ranks import shares_in

_ONLY_WORKERS_KNOW = (
    "a DataLoader's workers each have a position of their own; use the state of torchdata's "
    "StatefulDataLoader, or fl.Loader(batches, to='torch', workers=n)"
)
_PREFETCH_FACTOR = 2  # the elements that a DataLoader, by default, has each worker make ahead


class TorchDataset(IterableDataset):
    """Give it to a DataLoader with `batch_size=None`, or loop over it directly."""

    def __init__(self, plan: Node, device: Any, pin_memory: bool) -> None:
        self._plan, self._device, self._pin_memory = plan, device, pin_memory
        self._counters = counters_of(plan) or [EpochCounter()]
        self._shared_epoch = shared_epoch_of(self._counters[0])
        self._worker_passes = 0  # A persistent worker keeps its seed; this tells its passes apart.
        self._spawner_options: Options | None = None
        self._made_alone = rank_and_world()[1] == 1 if shares_in(plan) else False
        # A new keeper takes over at each pass, as earlier passes may still be running.
        self._keeper = Keeper()
        self._chosen: Place | None = None  # by `set_epoch` or a state, for the next pass
        self._restored_epochs: list[int] | None = None  # In a state, each random node has its own.

    def __iter__(self) -> Iterator[Any]:
        self._check_share()
        if worker := get_worker_info():
            return self._worker_pass(worker)
        start = Place(self.next_epoch)
        if self._chosen and self._chosen.epoch == start.epoch:
            start = self._chosen
        else:
            self._chosen = self._restored_epochs = None
        self._begin_at(start.epoch, latest=start.epoch)
        elements = _Pass(self, self._plan, start)
        if self._ranks_must_agree:
            elements.look(A_LOOK)
        elif self._chosen:  # Lightning calls `iter` just to see that it works.
            elements.look(0)
        else:
            self._use_up(start.epoch)
        return elements

    def _worker_pass(self, worker: Any) -> _Pass:
        if self._device is not None or self._pin_memory:
            raise ValueError(
                "a DataLoader's workers cannot pin memory or use a device; call to_torch() "
                "without arguments, and pass pin_memory=True to the DataLoader"
            )
        if self._chosen and self._chosen.cursor != START and self._chosen.epoch >= self.next_epoch:
            raise ValueError(_ONLY_WORKERS_KNOW)
        self._chosen = self._restored_epochs = None
        # A persistent worker's counters are out of date after its first pass.
        least = 0 if self._worker_passes else self._least_epoch
        self._worker_passes += 1
        key = f"{worker.seed - worker.id} {worker.num_workers} {self._worker_passes}"
        epoch = self._shared_epoch.join(least, key, worker.id, use_up=not self._ranks_must_agree)
        with using(self._spawner_options or current_options()):
            elements = _Pass(
                self, share_of(self._plan, worker.id, worker.num_workers), Place(epoch)
            )
        if self._ranks_must_agree:
            elements.look(math.ceil((A_LOOK - worker.id) / worker.num_workers) + _PREFETCH_FACTOR)
        return elements

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming a restored epoch keeps the place in it."""
        epoch = whole("epoch", epoch, 0)
        if callers := accelerate.calling_methods():
            accelerate.refuse_second_sharding(self._plan)
        if "__iter__" in callers:  # Each new loader of Accelerate's counts from 0 by itself.
            epoch = max(epoch, self.next_epoch)
        if not (self._chosen and self._chosen.epoch == epoch):
            self._chosen, self._restored_epochs = Place(epoch), None
        self._keeper = Keeper(self._chosen)
        self._begin_at(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last element handed out, or the next epoch's start."""
        if get_worker_info():
            return {}  # StatefulDataLoader also saves the worker's iterator, which has it all.
        return self.state_before(unused=0)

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
        self._chosen = Place(elements.epoch, 0, elements._position)
        self._restored_epochs = elements._epochs
        self._keeper = Keeper(self._chosen)
        self._begin_at(elements.epoch)

    def state_before(self, unused: int) -> dict[str, Any]:
        """For trainers: the state before the last `unused` elements, which they fetched ahead."""
        if self._shared_epoch.read()["workers_read"]:
            raise ValueError(_ONLY_WORKERS_KNOW)
        place = self._keeper.place(unused)
        if place.cursor == START and not self._keeper.under_way:
            place = Place(self.next_epoch)
        epochs = self._restored_epochs or []
        if max(epochs, default=None) != place.epoch:
            epochs = [place.epoch] * len(counters_of(self._plan))
        return format.save(self._plan, epochs, place.cursor)

    @property
    def next_epoch(self) -> int:
        """For trainers: the epoch of the next pass, in this process or in workers."""
        return max(self._least_epoch, int(self._shared_epoch.read()["next"]))

    @property
    def latest_epoch(self) -> int | None:
        """For trainers: the epoch of the latest pass. None if another has been named since."""
        return self._shared_epoch.read()["latest"]  # type: ignore[no-any-return]

    @property
    def _least_epoch(self) -> int:
        return max(counter.next for counter in self._counters)

    def _begin_at(self, epoch: int, latest: int | None = None) -> None:
        set_next_epochs(self._counters, [epoch] * len(self._counters))
        self._shared_epoch.set_next(epoch, latest)

    def _use_up(self, epoch: int, _exhausted: bool = False) -> None:
        self._shared_epoch.use_up(epoch)
        if self._least_epoch == epoch:
            set_next_epochs(self._counters, [epoch + 1] * len(self._counters))
            self._chosen = None

    def _check_share(self) -> None:
        alone = self._made_alone and all(share.world_size == 1 for share in shares_in(self._plan))
        if alone and (world_size := rank_and_world()[1]) > 1:
            raise ValueError(
                f"distribute() was called before the {world_size} ranks were started, so this one "
                "has all rows; use fl.Loader, or build the dataset later, as in train_dataloader()"
            )

    @property
    def _ranks_must_agree(self) -> bool:
        return self._plan.has("shares_among_ranks")

    def __getstate__(self) -> bytes:
        """Spawned workers get the plan by cloudpickle, which can send lambdas."""
        changes = {"_spawner_options": current_options()}
        return bytes(cloudpickle.dumps(vars(self) | changes))

    def __setstate__(self, state: bytes) -> None:
        self.__dict__ = cloudpickle.loads(state)


class SizedTorchDataset(TorchDataset):
    """A class apart, because Keras and others call `len` on whatever has the method."""

    def __len__(self) -> int:
        return self._plan.cardinality()


class _Pass(Pass):
    """A pass with an iterator's state, which StatefulDataLoader saves and restores."""

    def __init__(self, dataset: TorchDataset, plan: Node, start: Place) -> None:
        elements = TensorIterator(plan, start.epoch)
        elements._epochs = dataset._restored_epochs or elements._epochs
        elements._seek(start.cursor)
        self._dataset, self._elements = dataset, elements
        self._delivered: DatasetIterator | DevicePrefetch = elements
        if dataset._device is not None or dataset._pin_memory:
            self._delivered = on_device(elements, dataset._device, dataset._pin_memory)
        delivered = self._delivered
        super().__init__(Keeper(start), lambda _: delivered)

    def _begin(self, keeper: Keeper) -> None:
        self._dataset._keeper = keeper
        super()._begin(keeper)
        self._look.end()  # Unless `look` is called, the pass uses up its epoch as it begins.

    def look(self, length: int) -> None:
        """Has the pass use up its epoch only once it is longer than that."""
        self._look = Look(partial(self._dataset._use_up, self._start.epoch), length)

    @property
    def epoch(self) -> int:
        return self._elements.epoch

    @property
    def skipped(self) -> Skipped:
        return self._elements.skipped

    def state_dict(self) -> dict[str, Any]:
        return self._delivered.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        self._delivered.load_state_dict(state_dict)
        self._dataset._chosen, self._dataset._restored_epochs = None, self._elements._epochs
        self._dataset._begin_at(self.epoch + 1, latest=self.epoch)
        self._batches = None
        self._begin(Keeper(Place(self.epoch, 0, self._delivered._position)))


def to_torch(plan: Node, device: Any, pin_memory: bool) -> TorchDataset:
    kind = SizedTorchDataset if plan.cardinality() >= 0 else TorchDataset
    return kind(plan, None if device is None else torch.device(device), bool(pin_memory))
