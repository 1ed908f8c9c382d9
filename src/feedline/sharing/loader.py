"""The public `Loader`: epochs, passes and states around one rank's plan."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from feedline.data.columns import Array
from feedline.data.cursor import START
from feedline.engine.iterator import DatasetIterator
from feedline.engine.launchers import rank_and_world
from feedline.engine.skipped import Skipped
from feedline.errors import one_of, warn, whole
from feedline.ops.batch import Batch
from feedline.ops.bucket import BatchByTokens, BucketBySequenceLength
from feedline.ops.map import UserFunction
from feedline.ops.processes import lasting_workers, process_workers
from feedline.plan.node import INFINITE, Node, plan_in
from feedline.plan.rewrite import rewrite
from feedline.sharing import states
from feedline.sharing.global_plan import GlobalPlan
from feedline.sharing.place import Keeper, Pass, Place
from feedline.sharing.ranks import gather

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset
    from feedline.integrations.device_prefetch import DevicePrefetch

_ALL_RANKS = "feedline.loader.ranks"
_GO_ON = "To go on with the rows that are left, pass strict=False to load_state_dict or the loader"


class Loader:
    """This rank's slice of each global batch. Step k holds the same rows at any world size.

    The ranks' batches of one step, joined in rank order, are the batch that a loader with one rank
    gives. Without a shuffle that is the dataset's own batch. The epoch advances when a pass ends,
    or is abandoned after more than 8 steps; an endless loader then goes on where it was. A shorter
    look changes nothing, so one rank may take it alone. If each of your epochs is cut to 8 steps or
    fewer, call `set_epoch`. An epoch of no steps is an error.

    After a `break`, `epoch` is that of the next pass, while `step`, `seek`, `origins` and
    `state_dict` still refer to the abandoned one. To save the next epoch's start instead, call
    `loader.set_epoch(loader.epoch)` first.

    Each rank pads its own slice, so pass `padded_shapes` if ranks need equal widths. Batches by
    bucket or token budget are cut as evenly as they can be, and `ignore_errors` after a decoder
    shortens that rank's batch. The shuffles of all streams together hold about 512 partitions,
    which is between 16 and 128 MiB as stored.

    Args:
        dataset: It ends in batches, whose size counts the rows of all ranks together. Steps after
            the batching see this rank's slice.
        to: None for NumPy arrays, "torch" or "jax".
        device: Where to put each batch: a PyTorch device, or a JAX device or sharding. "cuda" is
            the GPU that is current when a pass begins, which trainers make the model's.
        rank: By default from a JAX sharding over several hosts, or else from the launcher when it
            is first needed. With PyTorch's tensor parallelism, pass the data-parallel rank.
        world_size: The number of ranks, found in the same way. It must divide the batch size.
        remainder: "drop" leaves out a short last global batch and unfilled buckets, and a batch
            with fewer rows than ranks is then an error. "keep" gives every row once, in as many
            steps on every rank, so a rank's last batch may have no rows. By default it is kept if
            nothing is shuffled and the batching did not drop it.
        streams: How many shares a shuffled pipeline is read in. It decides the order, and must
            divide the batch size. Ranks beyond this number repeat one another's reading. By default
            it grows with the data and the batch. With 1, a finite epoch needs no counting.
        workers: Processes that run the pipeline's functions, for those that hold the GIL.
        strict: False loads every state as `load_state_dict(state, strict=False)` does. It is for
            trainers that load the state themselves.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        to: Literal["torch", "jax"] | None = None,
        device: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "keep"] | None = None,
        streams: int | None = None,
        workers: int = 0,
        strict: bool = True,
    ) -> None:
        if (plan := plan_in(dataset)) is None:
            raise TypeError(f"a Loader takes a Dataset, not {type(dataset).__name__}")
        one_of("to", to, None, "torch", "jax")
        one_of("remainder", remainder, None, "drop", "keep")
        if device is not None and to is None:
            raise ValueError("device= needs to='torch' or to='jax'")
        streams = None if streams is None else whole("streams", streams, 1)
        core = LoaderCore(
            plan, to, device, remainder, streams, whole("workers", workers, 0), bool(strict)
        )
        if rank is not None or world_size is not None:
            core.given_ranks = whole("rank", rank, 0), whole("world_size", world_size, 1)
            if core.given_ranks[0] >= core.given_ranks[1]:
                raise ValueError(f"rank must be less than world_size, {world_size}, not {rank}")
            core.global_plan.check_world(core.given_ranks[1])
        if streams and streams > 1 and (obstacle := core.global_plan.streams.obstacle):
            warn(f"streams={streams} has no effect, and every rank reads one, as {obstacle}")
        self._core = core

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next pass will be."""
        return self._core.keeper.start.epoch

    @property
    def step(self) -> int:
        """The batches that the latest pass has handed out of its epoch; 0 once that has ended."""
        return self._core.keeper.place().step

    @property
    def skipped(self) -> Skipped:
        """The bad rows that this rank has left out in its latest pass: `count` and `errors`."""
        return self._core.skipped

    def __len__(self) -> int:
        """The steps in the current epoch. If only the data can tell, they are counted once.

        A seeded step before a filter or a pack has them counted again in each epoch. Stored counts
        that prove wrong while reading are deleted, and the pass stops with an error. A `cache` is
        filled first, by every rank that does not find it complete. Where a finite epoch's length
        follows from a mixture that stops early, or from a pack of `flat_map`'s rows or of a
        schedule, every rank runs those steps on all rows.
        """
        if (length := self._core.length(self.epoch)) == INFINITE:
            raise TypeError("this loader is endless; take(n) after the batching gives it a length")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Pass:
        return _LoaderPass(self._core)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch. Naming the current one keeps a place that was restored or sought."""
        self._core.keeper.set_epoch(whole("epoch", epoch, 0))

    @property
    def sampler(self) -> Self | None:
        """What a trainer calls `set_epoch` on. None under Lightning, where a callback does so."""
        return None if self._core.trainer_ranks else self

    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    def seek(self, step: int) -> None:
        """Makes `step` the next one, in the epoch of a loop that is under way or was abandoned.

        Where every step keeps the count this is arithmetic. Elsewhere it replays up to there.
        """
        self._core.keeper.seek(whole("step", step, 0))

    def origins(self, step: int) -> dict[str, Array]:
        """The `"file"` and `"row"` of every source row in a global batch, numbered as for `seek`.

        Each document of a pack is included. The loader's own place does not change.
        """
        epoch = self._core.keeper.place().epoch
        return self._core.plan_for(epoch).origins(epoch, whole("step", step, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as a small dict fit for JSON.

        It never communicates. Each of the rank's streams takes about 300 bytes for each source.
        A step that holds a window of rows, such as a shuffle after a mixture or a best-fit pack,
        adds about two bits for each row that it holds.
        """
        return self._core.state()

    @property
    def all_ranks(self) -> AllRanks:
        """An object to checkpoint in the loader's place. Its `state_dict()` gathers every rank's
        state through PyTorch's or JAX's process group, so all ranks must call it together."""
        return AllRanks(self)

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, strict: bool = True
    ) -> list[str]:
        """Moves to a saved place, from any one rank's state or a list of all, of any world size.

        Where streams filter, mix or pack, a rank knows only its own streams' cursors. One state
        then has the other streams replayed, with a warning, and the list of all avoids that.

        Args:
            state_dict: From `state_dict()` or `all_ranks.state_dict()`.
            strict: With False, the batch size, pack length, `streams`, weights, named sources and
                files may differ. Each source goes on with the rows that it has not yet given in its
                pass, and new files join that pass. The steps count on. A document that a pack had
                cut comes again whole. Later states of the epoch also carry a short account of each
                change.

        Returns:
            What differed, in words.

        Raises:
            ValueError: A state is damaged or from another pipeline, or the files have changed. With
                `strict=False`: the change could repeat rows, as when a source's files are all
                replaced, or its windows of tokens grow longer within a pass.
        """
        if isinstance(state_dict, Mapping) and state_dict.keys() == {_ALL_RANKS}:
            state_dict = json.loads(state_dict[_ALL_RANKS])
        given: Any = state_dict if isinstance(state_dict, list | tuple) else [state_dict]
        return self._core.load(given, strict)

    def __repr__(self) -> str:
        (rank, world), (epoch, step, _) = self._core.ranks, self._core.keeper.place()
        sharing = self._core.plan_for(epoch).streams
        return f"<Loader rank {rank} of {world}, epoch {epoch}, step {step}; {sharing}>"

    def __copy__(self) -> Loader:
        loader = self._core.loader_with()
        loader._core.finishing = self._core.finishing
        loader._core.keeper.move_to(self._core.keeper.place())
        return loader


def core_of(loader: Loader) -> LoaderCore:
    return loader._core


@dataclass(eq=False)
class LoaderCore:
    """The workings of a `Loader`. Trainers use those of its members that have no underscore."""

    dataset_plan: Node
    to: str | None
    device: Any
    remainder: str | None  # as the user gave it
    streams: int | None
    workers: int
    strict: bool = True
    given_ranks: tuple[int, int] | None = None
    trainer_ranks: tuple[int, int] | None = None
    skipped: Skipped = field(default_factory=Skipped, init=False)

    def __post_init__(self) -> None:
        self.resolved_remainder = self.remainder or _default_remainder(self.dataset_plan)
        keep = self.resolved_remainder == "keep"
        self.global_plan = GlobalPlan.of(self.dataset_plan, keep, self.streams)
        self.endless = self.dataset_plan.endless
        self.keeper = Keeper(goes_on=self.endless)
        # An epoch that an earlier release or other settings began, and the plan that ends it.
        self.finishing: tuple[int, GlobalPlan] | None = None
        self._lengths: dict[tuple[int | None, int], int] = {}
        self._has_warned = False
        self._processes = lasting_workers(self.workers or None)  # They serve every epoch.

    def loader_with(self, **changes: Any) -> Loader:
        """Another loader, at the start of epoch 0."""
        loader = Loader.__new__(Loader)
        loader._core = replace(self, **changes)
        return loader

    @property
    def ranks(self) -> tuple[int, int]:
        return self.given_ranks or self.trainer_ranks or self._sharding_ranks or rank_and_world()

    @cached_property
    def _sharding_ranks(self) -> tuple[int, int] | None:
        if self.to != "jax":
            return None
        from feedline.integrations.jax import data_parallel_rank

        return data_parallel_rank(self.device)

    def plan_for(self, epoch: int) -> GlobalPlan:
        plan = self.global_plan
        if self.finishing and self.finishing[0] == epoch:
            plan = self.finishing[1]
        plan.streams.share_counting(*self.ranks)
        return plan

    def plan(self, epoch: int = 0) -> Node:
        """This rank's batches."""
        plan = self.plan_for(epoch).for_rank(*self.ranks, epoch)
        return rewrite(plan, self._in_processes)

    def _in_processes(self, step: Node) -> Node:
        if self.workers:
            return step.with_workers(self.workers)
        if isinstance(step, UserFunction) and step.backend is process_workers:
            return replace(step, backend=self._processes)
        return step

    def length(self, epoch: int) -> int:
        """The steps in an epoch, or INFINITE."""
        plan = self.plan_for(epoch)
        alike = plan.length_is_fixed and plan is self.global_plan
        key = None if alike else epoch, plan.streams.sharers.stale
        if key not in self._lengths:
            self._lengths[key] = plan.length(epoch)
        if not self._lengths[key]:
            raise self._no_steps(epoch)
        return self._lengths[key]

    def _no_steps(self, epoch: int) -> ValueError:
        remedy = "check that the dataset has rows, and that its batching does not drop them all"
        if self.resolved_remainder == "drop":
            remedy = (
                "check that its filters leave any; then use a smaller batch, or pass "
                "remainder='keep' and no drop_remainder=True"
            )
        return ValueError(f"epoch {epoch} has no batches, as its rows do not fill one; {remedy}")

    def rewind(self) -> None:
        self.keeper.move_to(Place())

    def state(self, unused: int = 0) -> dict[str, Any]:
        """The state before the last `unused` batches, which a trainer has fetched ahead."""
        place, ended = self.keeper.place(unused), None
        if not place.step and self.global_plan.streams.rows.endless:
            ended = self.keeper.ended_at  # A longer `take` would go on from there.
        place = ended or place
        return states.save(
            self.dataset_plan, self.plan_for(place.epoch), self.ranks, place, bool(ended)
        )

    def load(self, given: Sequence[Mapping[str, Any]], strict: bool = True) -> list[str]:
        saved = states.Saved(given)
        self.global_plan.streams.share_counting(*self.ranks)
        differences = saved.differences(self.dataset_plan, self._settings_beside(saved.settings))
        strict = strict and self.strict
        if differences and strict:
            told = "; ".join(differences) + (f". {_GO_ON}" if saved.allows_change else "")
            raise ValueError(f"this state is from another pipeline or other data: {told}")
        plan, cursor, replayed = self.global_plan, START, 0
        if saved.step:
            plan, own = self._plans_after(saved, bool(differences))
            if not differences and (reason := saved.other_weights(own)):
                differences = saved.changed_weights(self.dataset_plan)
                if strict:
                    raise ValueError(f"{'; '.join([*differences, reason])}. {_GO_ON}")
                differences = differences or ["a mixture had other weights"]
                plan, own = self._plans_after(saved, changed=True)
            cursor = START.advanced(saved.step)
            if not differences:
                cursor, replayed = saved.cursor(own)
        if replayed:
            warn(
                f"{replayed} of this rank's streams are replayed up to step {saved.step}, as the "
                "state has no cursor for them; to resume at once, save "
                "loader.all_ranks.state_dict(), or a list of all ranks' states"
            )
        if self.finishing or plan is not self.global_plan:
            self._lengths.clear()  # An epoch is getting another plan, and so another length.
        self.finishing = None if plan is self.global_plan else (saved.epoch, plan)
        place = Place(saved.epoch, saved.step, cursor)
        over = saved.ended and 0 <= self.length(saved.epoch) <= saved.step
        self.keeper.move_to(Place(saved.epoch + 1) if over else place)
        return differences

    def _settings_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Under an earlier order, the state decides what the user has left to the defaults."""
        if saved["order"] == self.global_plan.order:
            return self.global_plan.settings
        given = {"remainder": self.remainder, "streams": saved["streams"] > 1 and self.streams}
        return {**saved, **{name: value for name, value in given.items() if value}}

    def _plans_after(self, saved: states.Saved, changed: bool) -> tuple[GlobalPlan, Node]:
        plan = self._plan_after(saved, changed)
        plan.streams.share_counting(*self.ranks)
        return plan, plan.for_rank(*self.ranks, saved.epoch)

    def _plan_after(self, saved: states.Saved, changed: bool) -> GlobalPlan:
        """The plan under which the saved epoch goes on."""
        settings, keep = saved.settings, self.resolved_remainder == "keep"
        history = saved.given() if changed else saved.history
        if history:
            plan = GlobalPlan.of(self.dataset_plan, keep, self.streams)
            plan.streams.share_counting(*self.ranks)
            if changed and history.rows is not None:
                saved.check_rows(self.dataset_plan, plan.streams.number)
            return plan.after(history, self.global_plan)
        if settings["order"] == self.global_plan.order:
            return self.global_plan
        keep = settings["remainder"] == "keep"
        return GlobalPlan.of(self.dataset_plan, keep, settings["streams"], settings["order"])

    def _open(self, place: Place) -> DatasetIterator | DevicePrefetch:
        """This rank's batches from a place on, converted and on their way to the device."""
        whole, world_size = self.plan_for(place.epoch), self.ranks[1]
        if not self._has_warned and (waste := whole.repeated_work(world_size)):
            self._has_warned = True
            warn(waste)
        if self._sharding_ranks and not whole.cuts_evenly(world_size, place.epoch):
            raise ValueError(
                "hosts would get slices of unequal length, which make no global array; use "
                "batches of a fixed size, and pass remainder='drop'"
            )
        batches: DatasetIterator
        if self.to == "torch":
            from feedline.integrations.tensors import TensorIterator, on_device

            batches = TensorIterator(self.plan(place.epoch), place.epoch)
        else:
            batches = DatasetIterator(self.plan(place.epoch), place.epoch)
        batches._seek(place.cursor)
        self.skipped = batches.skipped
        if self.to == "jax":
            from feedline.integrations.jax import DevicePut

            return DevicePut(self.device, self.ranks).ahead(batches)
        return batches if self.device is None else on_device(batches, self.device)


def _default_remainder(plan: Node) -> str:
    batchings = [node for node in plan.walk() if node.makes_batches]
    last = batchings[-1] if batchings else None
    dropped = (
        isinstance(last, Batch | BucketBySequenceLength | BatchByTokens) and last.drop_remainder
    )
    return "drop" if dropped or plan.has("shuffles") or plan.has("randomizes_order") else "keep"


class _LoaderPass(Pass):
    def __init__(self, core: LoaderCore) -> None:
        super().__init__(core.keeper, core._open)
        self._core = core

    def _end(self) -> None:
        if not self.place().step:
            raise self._core._no_steps(self._start.epoch)
        super()._end()


class AllRanks:
    """See `Loader.all_ranks`. The state is one string, which any checkpoint format can hold."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, str]:
        state = self._loader.state_dict()
        if states.has_history(state):
            # A history may be long, so only rank 0 sends its copy, if it is in this process group.
            rank = core_of(self._loader).ranks[0]
            all_ranks = gather(rank)
            if rank and 0 in all_ranks:
                state = states.without_history(state)
        distinct = dict.fromkeys(map(json.dumps, gather(state)))
        return {_ALL_RANKS: f"[{','.join(distinct)}]"}

    def load_state_dict(self, state_dict: Mapping[str, Any], *, strict: bool = True) -> list[str]:
        return self._loader.load_state_dict(state_dict, strict=strict)
