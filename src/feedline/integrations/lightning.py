"""The callback that keeps loaders in step with Lightning.

Left alone, Lightning saves only rank 0's state, counts a batch that it fetched ahead as used,
restores nothing at an epoch's end, and holds every epoch to the length of the first. It has no
public hook between restoring a run and opening its data, so this reaches into the fit loop.

Each Trainer of a program that imports Feedline gets the callback, since its data may be made only
after a checkpoint has been loaded. Until `_has_our_data` holds, the hooks must change nothing, and
must work with any version of Lightning.
"""

import gc
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import optree

from feedline.sharing.loader import Loader, core_of
from feedline.sharing.ranks import gather
from feedline.versions import require


def callbacks(package: str = "lightning.pytorch") -> Any:
    return _callback_class(package)()


def add_to_earlier_trainers(package: str) -> None:
    """For Trainers that were made before Feedline was imported. Lightning keeps no list of them."""
    kind = getattr(sys.modules[package], "Trainer", ())
    for found in gc.get_objects():
        # A Trainer that has no state yet is still being built or unpickled.
        if issubclass(type(found), kind) and "state" in vars(found):
            found.callbacks = [callbacks(package), *found.callbacks]


@cache
def _callback_class(package: str) -> type:
    """Each of Lightning's two packages has a `Callback` class of its own."""
    return type("FeedlineCallback", (_Hooks, import_module(package).Callback), {"package": package})


class _Hooks:
    """It counts epochs itself, as Lightning's count can skip one on resuming with `max_steps`."""

    package: str
    _epoch: int | None = None
    _trained = False  # on any batch of that epoch
    _leads: Sequence[int] = ()  # how far each `to_torch()` dataset's own count is ahead of it
    _resumed = _failing = False
    _saved: dict[str, Any] | None = None  # our part of a checkpoint, until training starts

    def __reduce__(self) -> tuple[Any, ...]:
        return callbacks, (self.package,), vars(self)

    def _has_our_data(self, trainer: Any) -> bool:
        """Whether the Trainer has Feedline's data. If so, Lightning's version must be supported."""
        names = "train_dataloader", "val_dataloaders", "test_dataloaders", "predict_dataloaders"
        collections: Any = [getattr(trainer, name, None) for name in names]
        iterables: list[Any] = optree.tree_leaves(collections)
        iterables += _iterables(getattr(trainer, "_active_loop", None))  # `validate` after `fit`
        if all(_source_of(iterable) is None for iterable in iterables):
            return False
        require(self.package.partition(".")[0])
        return True

    # Checkpoints

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if "loops" not in checkpoint or self._epoch is None or not _sources(trainer):
            return
        loop = trainer.fit_loop
        if self._trained:
            self._leads = [_lead(source, self._epoch) for source in _sources(trainer)]
        progress = {"epoch": self._epoch, "trained": self._trained, "leads": list(self._leads)}
        checkpoint["feedline"] = {"version": 1, **progress}
        states = checkpoint["loops"]["fit_loop"]["state_dict"].get("combined_loader")
        unused = len(getattr(loop._data_fetcher, "batches", ()))
        for number, iterable in enumerate(_stateful(trainer)):
            if iterable is _source_of(iterable):
                own = _state_before(iterable, unused)
                states[number] = own if self._failing else gather(own)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._failing = True  # A checkpoint may follow, in which the other ranks take no part.

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._saved = {"loops": checkpoint.get("loops"), **checkpoint.get("feedline", {})}

    def _restore(self, trainer: Any, module: Any) -> list[Any] | None:
        """Takes the epoch from the checkpoint, if there is one, and gives the iterables' states."""
        if self._saved is None and trainer.ckpt_path:  # `train_dataloader()` imported Feedline.
            checkpoint = trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path)
            self.on_load_checkpoint(trainer, module, checkpoint)
        saved, self._saved = self._saved, None
        if not (saved and saved["loops"]):
            return None
        self._epoch, self._trained = saved.get("epoch"), saved.get("trained", False)
        self._leads = saved.get("leads", ())
        return list(saved["loops"]["fit_loop"]["state_dict"].get("combined_loader", []))

    # Training

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not (self._has_our_data(trainer) and (sources := _sources(trainer))):
            self._saved = None
            return
        states, self._failing = self._restore(trainer, module), False
        if self._epoch is None:
            self._epoch = trainer.current_epoch
        moved = [_take_over(trainer, source) for source in sources]
        if states is not None:
            self._resume(trainer, states)
        elif any(moved):
            _set_up_again(trainer)

    def _resume(self, trainer: Any, states: list[Any]) -> None:
        loop, self._resumed = trainer.fit_loop, True
        progress = loop.epoch_loop.batch_progress
        at_end = progress.is_last_batch or not loop.restarting
        loop._data_fetcher.teardown()  # Its workers must be gone before the epoch changes.
        if at_end:
            self._advance()
        for number, source in enumerate(_sources(trainer)):
            self._set_epoch(number, source)
        for iterable, state in zip(_stateful(trainer), states):
            ours = _source_of(iterable) is not None
            goes_on = not at_end or _is_endless(iterable)
            if (ours and goes_on) or (not ours and loop.restarting):
                iterable.load_state_dict(state)
        _set_up_again(trainer)
        if at_end and loop.epoch_loop.restarted_on_train_batch_end:
            # Lightning tells that the epoch was over by the length of the new one.
            progress.current.completed = trainer.num_training_batches
            # It must count the new one as begun, or its checkpoints would look like an epoch's end.
            loop.reset_restart_stage()
        elif at_end and loop.restarting and progress.is_last_batch:
            # It goes through the end of the old epoch once more, and must get no batch for that.
            loop._data_fetcher.done, loop._data_fetcher.batches = True, []

    def _advance(self) -> None:
        """Goes on to the next epoch, unless no batch of this one has been trained on."""
        epoch = self._epoch or 0
        self._epoch = epoch + 1 if self._trained else epoch
        self._trained = False

    def _set_epoch(self, number: int, source: Any) -> None:
        lead = self._leads[number] if number < len(self._leads) else 0
        source.set_epoch((self._epoch or 0) + lead)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if not (self._has_our_data(trainer) and (sources := _sources(trainer))):
            return
        if trainer.fit_loop.is_resuming:
            return
        trained = self._trained
        self._advance()
        changed = False
        for number, source in enumerate(sources):
            if not isinstance(source, Loader):
                if self._resumed:  # Otherwise `to_torch()` counts its passes as it always does.
                    self._set_epoch(number, source)
                elif trained and source.latest_epoch == source.next_epoch:
                    source.set_epoch(source.next_epoch + 1)  # The epoch was no longer than a look.
            elif _is_endless(source) and source.step:
                if trained:  # `limit_train_batches` ended the epoch, and the stream goes on.
                    core_of(source).keeper.seek(source.step)
            else:
                _take_over(trainer, source)
                self._set_epoch(number, source)
                changed |= not core_of(source).global_plan.length_is_fixed
        if changed:
            _set_up_again(trainer)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._trained = True

    # Evaluation

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        """Every evaluation is epoch 0, whose length Lightning has measured."""
        if not self._has_our_data(trainer):
            return
        loop = trainer._active_loop
        loaders = _loaders(loop)
        for loader in loaders:
            _take_over(trainer, loader)
            core_of(loader).rewind()
        if loaders and loop._data_fetcher.length is not None:
            loop._data_fetcher.length = len(loop._combined_loader)

    on_test_start = on_predict_start = on_validation_start


def _iterables(loop: Any) -> list[Any]:
    combined = getattr(loop, "_combined_loader", None)
    return [] if combined is None else list(combined.flattened)


def _source_of(iterable: Any) -> Any:
    """The loader or the `to_torch()` dataset that an iterable is or wraps; None for any other."""
    if isinstance(iterable, Loader):
        return iterable
    bridge = sys.modules.get("feedline.integrations.torch")
    dataset = getattr(iterable, "dataset", iterable)
    return dataset if bridge and isinstance(dataset, bridge.TorchDataset) else None


def _sources(trainer: Any) -> list[Any]:
    found = map(_source_of, _iterables(trainer.fit_loop))
    return [source for source in found if source is not None]


def _loaders(loop: Any) -> list[Loader]:
    return [iterable for iterable in _iterables(loop) if isinstance(iterable, Loader)]


def _stateful(trainer: Any) -> list[Any]:
    """The iterables whose states Lightning keeps, in its order."""
    methods = "state_dict", "load_state_dict"
    return [i for i in _iterables(trainer.fit_loop) if all(hasattr(i, name) for name in methods)]


def _is_endless(iterable: Any) -> bool:
    return isinstance(iterable, Loader) and core_of(iterable).endless


def _lead(source: Any, epoch: int) -> int:
    if isinstance(source, Loader):
        return 0
    latest = source.next_epoch - 1 if source.latest_epoch is None else source.latest_epoch
    return int(latest) - epoch


def _state_before(source: Any, unused: int) -> Any:
    if isinstance(source, Loader):
        return core_of(source).state(unused)
    return source.state_before(unused)


def _take_over(trainer: Any, source: Any) -> bool:
    """Gives a loader the strategy's data-parallel rank. Returns whether it had another."""
    if not isinstance(source, Loader):
        return False
    core = core_of(source)
    before, sampling = core.ranks, trainer.distributed_sampler_kwargs or {}
    core.trainer_ranks = sampling.get("rank", 0), sampling.get("num_replicas", 1)
    return core.ranks != before


def _set_up_again(trainer: Any) -> None:
    """Has Lightning measure and open the same iterables anew, without asking for new ones."""
    loop = trainer.fit_loop
    source, reloaded = loop._data_source, loop._last_train_dl_reload_epoch
    loop._data_source = replace(source, instance=loop._combined_loader)
    loop._combined_loader, loop._combined_loader_states_to_load = None, []
    try:
        loop.setup_data()
    finally:
        loop._data_source, loop._last_train_dl_reload_epoch = source, reloaded
