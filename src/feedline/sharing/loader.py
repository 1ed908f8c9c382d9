"""The public `Loader`: epochs, passes and states around one rank's plan."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from feedline.data.columns import Array
from feedline.data.cursor import START, Cursor
from feedline.engine.iterator import DatasetIterator
from feedline.engine.peeking import A_LOOK
from feedline.engine.skipped import Skipped
from feedline.errors import one_of, warn, whole
from feedline.plan.node import INFINITE, Node, plan_in
from feedline.plan.rewrite import rewrite
from feedline.sharing import states
from feedline.sharing.planning import GlobalPlan
from feedline.sharing.ranks import gather, rank_and_world
from feedline.sharing.states import Place
from feedline.state.format import Pipeline

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset
    from feedline.integrations.device_prefetch import Ahead

Batches = TypeVar("Batches", bound=DatasetIterator)

_ALL_RANKS = "feedline.loader.ranks"


class Loader:
    """This rank's slice of each global batch. Step k holds the same rows at any world size.

    The ranks' batches of one step, joined in rank order, are the batch that a loader with one rank
    gives. Without a shuffle that is the dataset's own batch. The epoch advances when a pass ends,
    or by `set_epoch`. A pass that is abandoned starts again, so a look at one batch is harmless.

    Args:
        dataset: It ends in batches, whose size counts the rows of all ranks together. Steps after
            the batching see this rank's slice.
        to: None for NumPy arrays, "torch" or "jax".
        device: Where to put each batch: a PyTorch device, or a JAX device or sharding. "cuda" is
            the GPU that is current when a pass begins, which trainers make the model's.
        rank: By default from the launcher, when it is first needed. With tensor parallelism, pass
            the data-parallel rank.
        world_size: The number of ranks, found in the same way. It must divide the batch size.
        remainder: "drop" leaves out a short last global batch. "keep" gives every row once, in as
            many steps on every rank, so a rank's last batch may have no rows.
        streams: How many shares a shuffled pipeline is read in. It decides the order, and must
            divide the batch size. Ranks beyond this number repeat one another's reading. By default
            it is up to 32, and follows from the pipeline and its files.
        workers: Processes that run the pipeline's functions, for those that hold the GIL.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        to: Literal["torch", "jax"] | None = None,
        device: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "keep"] = "drop",
        streams: int | None = None,
        workers: int = 0,
    ) -> None:
        if (plan := plan_in(dataset)) is None:
            raise TypeError(f"a Loader takes a Dataset, not {type(dataset).__name__}")
        one_of("to", to, None, "torch", "jax")
        one_of("remainder", remainder, "drop", "keep")
        if device is not None and to is None:
            raise ValueError("device= needs to='torch' or to='jax'")
        self._dataset_plan, self._to, self._device = plan, to, device
        self._remainder, self._workers = remainder, whole("workers", workers, 0)
        wanted = self._streams = None if streams is None else whole("streams", streams, 1)
        self._global = GlobalPlan.of(plan, remainder == "keep", wanted)
        self._given_ranks = None
        if rank is not None or world_size is not None:
            self._given_ranks = whole("rank", rank, 0), whole("world_size", world_size, 1)
            if self._given_ranks[0] >= self._given_ranks[1]:
                raise ValueError(f"rank must be less than world_size, {world_size}, not {rank}")
            self._global.for_rank(*self._given_ranks)  # Raises if the batch does not divide.
        self._trainer_ranks: tuple[int, int] | None = None  # set by the callback for Lightning
        self._start = Place()  # where the next pass begins
        self._pass: _Pass | None = None  # the latest one
        self._abandoned = 0  # passes from `_start` that were left well into the epoch
        self._lengths: dict[int | None, int] = {}  # by epoch, or under None if all are alike

    @property
    def _ranks(self) -> tuple[int, int]:
        return self._given_ranks or self._trainer_ranks or rank_and_world()

    def _plan(self) -> Node:
        plan = self._global.for_rank(*self._ranks)
        return rewrite(plan, lambda n: n.with_workers(self._workers)) if self._workers else plan

    @property
    def _place(self) -> Place:
        return self._pass.place if self._pass else self._start

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next pass will be."""
        return self._start.epoch

    @property
    def step(self) -> int:
        """The batches of this epoch that have been handed out."""
        return self._place.step

    @property
    def skipped(self) -> Skipped:
        """The bad rows that this rank has left out in its latest pass: `count` and `errors`."""
        return self._skipped

    _skipped = Skipped()

    def __len__(self) -> int:
        """The steps in the current epoch. If only the data can tell, they are counted once."""
        if (length := self._length(self.epoch)) == INFINITE:
            raise TypeError("this loader is endless; take(n) after the batching gives it a length")
        return length

    def _length(self, epoch: int) -> int:
        key = None if self._global.length_is_fixed else epoch
        if key not in self._lengths:
            self._lengths[key] = self._global.length(epoch)
        return self._lengths[key]

    @property
    def _is_endless(self) -> bool:
        return self._global.for_rank(0, 1).endless

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> _Pass:
        if (latest := self._pass) and (taken := latest.place.step - self._start.step):
            length = self._lengths.get(None, self._lengths.get(self.epoch))
            if latest.place.step == length and not latest.epoch_was_named:
                self._move_to(Place(self.epoch + 1))  # A loop that counts steps never sees the end.
            elif taken > A_LOOK and not latest.epoch_was_named:
                self._abandoned += 1
                if self._abandoned == 2:
                    warn(
                        f"epoch {self.epoch} is starting over again, since each pass over it was "
                        "abandoned; keep one iterator, or call set_epoch(epoch) between passes"
                    )
        if self._pass:
            self._pass.close()
        self._pass = _Pass(self)
        return self._pass

    def _move_to(self, place: Place) -> None:
        """A pass that is under way goes on from there."""
        self._start, self._abandoned = place, 0
        if self._pass:
            self._pass.restart()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch. Naming the current one keeps a place that was restored or sought."""
        if whole("epoch", epoch, 0) != self.epoch:
            self._move_to(Place(int(epoch)))
        elif self._pass:
            self._pass.epoch_was_named = True

    def _rewind(self) -> None:
        self._move_to(Place())

    @property
    def sampler(self) -> Self | None:
        """What a trainer calls `set_epoch` on. None under Lightning, where a callback does so."""
        return None if self._trainer_ranks else self

    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    def seek(self, step: int) -> None:
        """Makes `step` of the current epoch the next one, also in a loop that is under way.

        Where every step keeps the count this is arithmetic. Elsewhere it replays up to there.
        """
        here, step = self._place, whole("step", step, 0)
        cursor = (
            here.cursor.advanced(step - here.step) if step >= here.step else START.advanced(step)
        )
        self._move_to(Place(here.epoch, step, cursor))

    def origins(self, step: int) -> dict[str, Array]:
        """The `"file"` and `"row"` of every source row in a global batch of the current epoch.

        Each document of a pack is included. The loader's own place does not change.
        """
        return self._global.origins(self.epoch, whole("step", step, 0))

    @cached_property
    def _pipeline(self) -> Pipeline:
        settings = {"remainder": self._remainder, "streams": self._global.streams.number}
        return states.description(self._dataset_plan, **settings)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as a small dict fit for JSON."""
        return self._state(unused=0)

    def _state(self, unused: int) -> dict[str, Any]:
        """The state before the last `unused` batches, which a trainer has fetched ahead."""
        epoch, step, cursor = self._place
        if unused := min(unused, step - self._start.step):
            step, cursor = step - unused, cursor.advanced(-unused)
        return states.save(self._pipeline, Place(epoch, step, cursor))

    @property
    def all_ranks(self) -> AllRanks:
        """An object to checkpoint in the loader's place. Its `state_dict()` gathers every rank's
        state through PyTorch's or JAX's process group, so all ranks must call it together."""
        return AllRanks(self)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Moves to a saved place, from any one rank's state or a list of all, of any world size.

        Where streams filter, mix or pack, a rank knows only its own streams' cursors. One state
        then has the other streams replayed, with a warning, and the list of all avoids that.

        Raises:
            ValueError: A state is damaged or from another pipeline, or the files have changed.
        """
        if isinstance(state_dict, Mapping) and state_dict.keys() == {_ALL_RANKS}:
            state_dict = json.loads(state_dict[_ALL_RANKS])
        given: Any = state_dict if isinstance(state_dict, list | tuple) else [state_dict]
        place, known = states.load(given, self._pipeline)
        if place.step and self._global.streams.number > 1:
            rows = self._global.rank_rows(*self._ranks)
            if not rows.seeks_by_arithmetic and (unknown := set(rows.own_streams) - known):
                warn(
                    f"{len(unknown)} of this rank's streams are replayed up to step {place.step}, "
                    "as the state has no cursor for them; to resume at once, save "
                    "loader.all_ranks.state_dict(), or a list of all ranks' states"
                )
        self._move_to(place)

    def _open(self, epoch: int, cursor: Cursor) -> DatasetIterator | Ahead:
        """This rank's batches from a place on, converted and on their way to the device."""
        if self._to == "torch":
            from feedline.integrations.tensors import TensorIterator, on_device

            tensors = self._placed(TensorIterator(self._plan(), epoch), cursor)
            return tensors if self._device is None else on_device(tensors, self._device)
        arrays = self._placed(DatasetIterator(self._plan(), epoch), cursor)
        if self._to == "jax":
            from feedline.integrations.jax import DevicePut

            return DevicePut(self._device).ahead(arrays)
        return arrays

    def _placed(self, batches: Batches, cursor: Cursor) -> Batches:
        batches._seek(cursor)
        self._skipped = batches.skipped
        return batches

    def _with_every_row(self) -> Loader:
        """A loader for evaluation: at epoch 0, and keeping the remainder."""
        loader = copy(self)
        loader._global = GlobalPlan.of(self._dataset_plan, True, self._streams)
        loader._remainder, loader._start, loader._lengths = "keep", Place(), {}
        vars(loader).pop("_pipeline", None)
        return loader

    def __repr__(self) -> str:
        (rank, world), (_, streams, obstacle) = self._ranks, self._global.streams
        sharing = f"every rank reads all rows, as {obstacle}" if obstacle else f"{streams} streams"
        return f"<Loader rank {rank} of {world}, epoch {self.epoch}, step {self.step}; {sharing}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None, "_start": self._place}


class AllRanks:
    """See `Loader.all_ranks`. The state is one string, which any checkpoint format can hold."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, str]:

        distinct = {state["checksum"]: state for state in gather(self._loader.state_dict())}
        return {_ALL_RANKS: json.dumps(list(distinct.values()))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state_dict)


class _Pass:
    """One loop over a loader. It takes the loader's epoch and place at its first batch."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._batches: DatasetIterator | Ahead | None = None
        self._over = False
        self.restart()

    def restart(self) -> None:
        if self._batches:
            self._batches.close()
        self._batches, self._start, self._taken = None, self._loader._start, 0
        self.epoch_was_named = False

    @property
    def place(self) -> Place:
        if not (self._batches and self._taken):
            return self._start
        return Place(self._start.epoch, self._start.step + self._taken, self._batches._position)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        if self._batches is None:
            self._batches = self._loader._open(self._start.epoch, self._start.cursor)
        try:
            batch = next(self._batches)
        except StopIteration:
            self._over = True
            self._loader._move_to(Place(self._start.epoch + 1))
            raise
        self._taken += 1
        return batch

    def close(self) -> None:
        """Frees the pass's threads and files. The loader keeps its place for `state_dict`."""
        self._over = True
        if self._batches:
            self._batches.close()
