"""The Trainer's methods that a loader changes."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer import TRAINER_STATE_NAME, logger
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from feedline.huggingface import arguments, sft
from feedline.huggingface.batches import Batches, Evaluation, StandIn
from feedline.huggingface.packs import Packs
from feedline.huggingface.preemption import save_between_updates
from feedline.language.tokenize import IGNORED
from feedline.plan.node import plan_in
from feedline.sharing.loader import Loader, core_of

_STATE_FILE = "feedline_loader.json"
_FIRST_PARAMETERS = "model", "args", "data_collator", "train_dataset"


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, where any dataset may be an `fl.Loader(batches, to="torch")`.

    It is also a mixin: `class MyTrainer(Trainer, Seq2SeqTrainer): pass`, or with TRL's
    `SFTTrainer`. A loader's batches go to the model as they are, and arguments that ask for other
    batches are refused. Each checkpoint holds all ranks' places, and resumes on any number of
    ranks; `train(..., strict=False)` resumes on a changed pipeline. Evaluation counts every row
    once, whatever `remainder` is, and `eval_loss` is the mean over all labels.
    """

    _batches: Batches | None = None  # while the Trainer loops over a loader
    _packs: Packs | None = None
    _checkpoint: Path | None = None  # that the loader resumes from
    _strict = True
    _placeholder: Any = None  # what SFTTrainer's constructor gets in a loader's place

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(_FIRST_PARAMETERS, args)) | kwargs
        if sft.is_sft(self) and isinstance(loader := given.get("train_dataset"), Loader):
            given["train_dataset"] = self._placeholder = sft.placeholder(given)
            first = [given.pop(name, None) for name in _FIRST_PARAMETERS]
            super().__init__(*first, *args[len(first) :], **given)
            self.train_dataset, collator = loader, first[2]
        else:
            super().__init__(*args, **kwargs)
            collator = given.get("data_collator")
        self._default_collator = self.data_collator if collator is None else None

    def _checked(self, loader: Loader) -> Loader:
        arguments.check_loader(self, loader)
        serves_training = self.train_dataset is not None and not self._loader
        if self.data_collator is not self._default_collator and not serves_training:
            arguments.check_collator(self.data_collator, loader)
        return loader

    def _model_packs(self) -> Packs:
        if self._packs is None or self._packs.model is not self.model:  # as after `model_init`
            self._packs = Packs(self)
        return self._packs

    # TRL's SFTTrainer calls these two for each dataset.

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        _refuse_dataset(dataset)
        if isinstance(dataset, Loader) or dataset is self._placeholder:
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def _reject_skip_prepare_without_labels(self, datasets: Any, collator: Any) -> None:
        others = {name: data for name, data in datasets.items() if not isinstance(data, Loader)}
        super()._reject_skip_prepare_without_labels(others, collator)

    # Training

    @property
    def _loader(self) -> Loader | None:
        return self.train_dataset if isinstance(self.train_dataset, Loader) else None

    def train(
        self, resume_from_checkpoint: Any = None, *args: Any, strict: bool = True, **kwargs: Any
    ) -> Any:
        """As in Transformers. `strict` is passed to the loader's `load_state_dict`."""
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        has_place = folder and Path(folder, _STATE_FILE).exists() and not self.args.ignore_data_skip
        self._checkpoint, self._strict = Path(folder) if has_place else None, strict
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not self._loader:
            _refuse_dataset(self.train_dataset)
            return super().get_train_dataloader()
        arguments.check_training(self.args, self._checked(self._loader))
        save_between_updates(self.callback_handler.callbacks)
        return self._loader

    def get_total_train_batch_size(self, args: Any) -> int:
        if self._loader and (size := core_of(self._loader).global_plan.batch_size):
            return int(size * args.gradient_accumulation_steps)
        return int(super().get_total_train_batch_size(args))

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, Loader):
            return len(dataloader) * (core_of(dataloader).global_plan.batch_size or 1)
        return int(super().num_examples(dataloader))

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Counts a run's updates as those that are done, plus those that the loader has left.

        Epochs may differ in length, and a checkpoint may be from another gradient accumulation.
        """
        if not (loader := self._loader):
            return super().set_initial_training_values(args, dataloader)
        core_of(loader).rewind()
        done = self._restore(loader, self._checkpoint) if self._checkpoint else 0
        epochs, *others, max_steps = super().set_initial_training_values(args, loader)
        if self._checkpoint or not core_of(loader).global_plan.length_is_fixed:
            if args.max_steps > 0:
                epochs = sys.maxsize
            else:
                max_steps = done + sum(map(self._updates_left, range(loader.epoch, epochs)))
        if done >= max_steps:
            epochs = loader.epoch
        return epochs, *others, max_steps

    def _restore(self, loader: Loader, checkpoint: Path) -> int:
        """Moves the loader to its saved place, and returns the updates that were done by then."""
        state = json.loads((checkpoint / _STATE_FILE).read_text())
        changes = loader.load_state_dict(state, strict=self._strict)
        if changes and self.is_world_process_zero():
            logger.warning("The loader changes course: %s.", "; ".join(changes))
        if loader.step == core_of(loader).length(loader.epoch):
            loader.set_epoch(loader.epoch + 1)
        return int(json.loads((checkpoint / TRAINER_STATE_NAME).read_text())["global_step"])

    def _updates_for(self, batches: int) -> int:
        return math.ceil(batches / int(self.args.gradient_accumulation_steps))

    def _batches_left(self, epoch: int) -> int:
        loader = self.train_dataset
        return core_of(loader).length(epoch) - (loader.step if epoch == loader.epoch else 0)

    def _updates_left(self, epoch: int) -> int:
        whole = self._updates_for(core_of(self.train_dataset).length(epoch))
        wanted: int = math.ceil(whole * min(self.args.num_train_epochs - epoch, 1))
        return max(self._updates_for(self._batches_left(epoch)) - (whole - wanted), 0)

    def _init_training_state(
        self, max_steps: int, updates: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        """The epoch and the batch to begin at. The Trainer needs the batch to begin an update."""
        start = super()._init_training_state(max_steps, updates, epochs, checkpoint, trial)
        if not (loader := self._loader) or checkpoint is None:
            return start  # type: ignore[no-any-return]
        if not self._checkpoint:
            loader.set_epoch(start[0])
            loader.seek(start[1])
        done = self.state.global_step if core_of(loader).endless else self._updates_for(loader.step)
        return loader.epoch, done * self.args.gradient_accumulation_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, Loader):
            return dataloader  # It is in its place already.
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _run_epoch(self, *, epoch: int, **settings: Any) -> None:
        batches = None
        if loader := self._loader:
            batches = Batches(loader, self._model_packs())
            if not core_of(loader).endless:
                loader.set_epoch(epoch)
                resumes = epoch == settings["epochs_trained"]
                first = settings["steps_trained_in_current_epoch"] if resumes else 0
                settings["steps_in_epoch"] = steps = first + self._batches_left(epoch)
                settings["num_update_steps_per_epoch"] = self._updates_for(steps)
        with _replaced(self, _batches=batches):
            super()._run_epoch(epoch=epoch, **settings)

    def get_batch_samples(self, epoch_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        if self._batches:
            epoch_iterator = map(self._batches.prepared, epoch_iterator)
        return super().get_batch_samples(epoch_iterator, *args, **kwargs)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        """What the model divides its summed loss by. In evaluation, each rank has its own."""
        items = super()._get_num_items_in_batch(list(map(_counted, batch_samples)), device)
        if items is None or not self._batches:
            return items
        if not isinstance(self._batches, Evaluation):
            return items.where(items > 0, 1)  # With no label, 0 / 0 would make the weights NaN.
        parts = self.get_cp_size() * max(self.args.n_gpu, 1)  # whose losses are then averaged
        own = sum(map(self._batches.items_in, batch_samples))
        return torch.full_like(items, own / parts, dtype=torch.float32)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, StandIn):
            return super().training_step(model, inputs, *args, **kwargs)
        loss = self.compute_loss
        with _replaced(self, compute_loss=lambda *args, **kwargs: loss(*args, **kwargs) * 0):
            return super().training_step(model, inputs, *args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._loader:
            state = self._loader.all_ranks.state_dict()
            if self.args.should_save:  # First, so that no checkpoint is whole without it.
                name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
                folder = Path(self._get_output_dir(trial=trial), name)
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _STATE_FILE).write_text(json.dumps(state))
        super()._save_checkpoint(model, trial)

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if isinstance(dataset, Loader):
            return self.get_test_dataloader(dataset)
        _refuse_dataset(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            arguments.check_batch_size(self.args, self._checked(test_dataset), "eval")
            return core_of(test_dataset).loader_with(remainder="keep")
        _refuse_dataset(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        how = description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *how)
        if self.args.batch_eval_metrics:
            raise ValueError("batch_eval_metrics needs a DataLoader; turn it off for a loader")
        packs = self._model_packs()
        shifts = (
            self._loss_shifts_labels or packs.name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
        )
        batches = Evaluation(dataloader, packs, self.accelerator, shifts)
        step = partial(batches.step, self.prediction_step)
        # The Trainer would scale a rank's loss by all ranks' labels, and repeat it for each row.
        unscaled = {"per_device_eval_batch_size": 1, "average_tokens_across_devices": False}
        with (
            _replaced(self.args, **unscaled),
            _replaced(self, _batches=batches, gather_function=batches.gather, prediction_step=step),
        ):
            output = super().evaluation_loop(batches, *how)
        rows, loss = batches.totals()
        if loss is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        return output._replace(num_samples=rows)


def _refuse_dataset(dataset: Any) -> None:
    if plan_in(dataset):
        raise TypeError("the Trainer takes a loader; write fl.Loader(batches, to='torch')")


def _counted(batch: Any) -> Any:
    """The batch as the count of labels should see it."""
    if not isinstance(batch, StandIn):
        return batch
    names = [name for name in ("labels", "shift_labels") if torch.is_tensor(batch.get(name))]
    return batch | {name: torch.full_like(batch[name].long(), IGNORED) for name in names}


@contextmanager
def _replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    """Sets attributes for a while. For a method, that also covers a subclass's own version."""
    before = {name: vars(owner)[name] for name in attributes.keys() & vars(owner).keys()}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(before)
