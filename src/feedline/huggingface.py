"""Transformers' `Trainer`, taking loaders as its datasets."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import find_batch_size, gather_object, recursively_apply
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from feedline.errors import warn
from feedline.plan.node import plan_in
from feedline.sharing.loader import Loader, core_of
from feedline.versions import require

__all__ = ["Trainer"]

require("transformers")
require("accelerate")

_STATE_FILE = "feedline_loader.json"


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, where any dataset may be an `fl.Loader(batches, to="torch")`.

    A loader's batches go to the model as they are, so the arguments for batch sizes, collation,
    columns and DataLoader workers do not apply to it. Each checkpoint holds all ranks' places, and
    resumes on any number of ranks. Evaluation counts every row once, whatever `remainder` is.
    """

    _batches: "_EvaluationBatches | None" = None  # while a loader is evaluated
    gather_function: Any

    # Training

    @property
    def _loader(self) -> Loader | None:
        return self.train_dataset if isinstance(self.train_dataset, Loader) else None

    def get_train_dataloader(self) -> Any:
        if not self._loader:
            _refuse_dataset(self.train_dataset)
            return super().get_train_dataloader()
        defaults = transformers.default_data_collator, transformers.DataCollatorWithPadding
        if self.data_collator not in defaults and type(self.data_collator) not in defaults:
            warn("data_collator is not used for a loader; do its work in a map after the batching")
        return self._checked(self._loader)

    def _checked(self, loader: Loader) -> Loader:
        if core_of(loader).to != "torch":
            raise ValueError("the Trainer takes tensors; write fl.Loader(batches, to='torch')")
        sharers = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        if (found := core_of(loader).ranks[1]) != (wanted := self.args.world_size // sharers):
            raise ValueError(
                f"the Trainer has {wanted} data-parallel ranks, and the loader {found}; give "
                "fl.Loader the data-parallel rank= and world_size="
            )
        return loader

    def get_total_train_batch_size(self, args: Any) -> int:
        if self._loader and (size := core_of(self._loader).global_plan.batch_size):
            return int(size * args.gradient_accumulation_steps)
        return int(super().get_total_train_batch_size(args))

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, Loader):
            return len(dataloader) * (core_of(dataloader).global_plan.batch_size or 1)
        return int(super().num_examples(dataloader))

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Where epochs differ in length, the scheduler gets the sum of their own lengths."""
        if not (loader := self._loader):
            return super().set_initial_training_values(args, dataloader)
        core_of(loader).rewind()
        epochs, *others, max_steps = super().set_initial_training_values(args, loader)
        if not core_of(loader).global_plan.length_is_fixed:
            if args.max_steps > 0:
                epochs = sys.maxsize
            else:
                shares = ((e, min(args.num_train_epochs - e, 1)) for e in range(epochs))
                max_steps = sum(math.ceil(self._updates_in(e) * share) for e, share in shares)
        return epochs, *others, max_steps

    def _updates_in(self, epoch: int) -> int:
        batches = core_of(self.train_dataset).length(epoch)
        return math.ceil(batches / int(self.args.gradient_accumulation_steps))

    def _init_training_state(
        self, max_steps: int, updates: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        """The epoch and the batch to begin at, which the loader's saved place decides."""
        start = super()._init_training_state(max_steps, updates, epochs, checkpoint, trial)
        if not (loader := self._loader) or checkpoint is None:
            return start  # type: ignore[no-any-return]
        if (file := Path(checkpoint, _STATE_FILE)).exists() and not self.args.ignore_data_skip:
            loader.load_state_dict(json.loads(file.read_text()))
            if loader.step == core_of(loader).length(loader.epoch):
                loader.set_epoch(loader.epoch + 1)
        else:
            loader.set_epoch(start[0])
            loader.seek(start[1])
        return loader.epoch, loader.step

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, Loader):
            return dataloader  # It is in its place already.
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _run_epoch(self, *, epoch: int, **settings: Any) -> None:
        if (loader := self._loader) and not core_of(loader).endless:
            settings["steps_in_epoch"] = core_of(loader).length(epoch)
            settings["num_update_steps_per_epoch"] = self._updates_in(epoch)
        super()._run_epoch(epoch=epoch, **settings)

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
            return core_of(self._checked(test_dataset)).loader_with(remainder="keep")
        _refuse_dataset(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        if self.args.batch_eval_metrics:
            raise ValueError("batch_eval_metrics needs a DataLoader; turn it off for a loader")
        with self._evaluating(dataloader) as batches:
            output = super().evaluation_loop(batches, *args, **kwargs)
        return output._replace(num_samples=sum(gather_object([batches.rows])))

    @contextmanager
    def _evaluating(self, loader: Loader) -> Iterator["_EvaluationBatches"]:
        """The Trainer repeats a batch's loss for each row that it assumes. Here it assumes one."""
        before = self.args.per_device_eval_batch_size, self.gather_function
        self.args.per_device_eval_batch_size, self.gather_function = 1, self._gather_rows
        self._batches = _EvaluationBatches(loader)
        try:
            yield self._batches
        finally:
            self.args.per_device_eval_batch_size, self.gather_function = before
            self._batches = None

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        loss, *outputs = super().prediction_step(model, inputs, *args, **kwargs)
        if not self._batches:
            return loss, *outputs
        rows = self._batches.latest_rows
        if not rows:
            outputs = recursively_apply(lambda tensor: tensor[:0], outputs)
        return None if loss is None else loss.repeat(rows), *outputs

    def _gather_rows(self, tensors: Any) -> Any:
        """Joins the ranks' rows, of which each may have another number."""

        def joined(own: Any) -> Any:
            sizes = self.accelerator.gather(torch.tensor([len(own)], device=own.device)).tolist()
            padded = own.new_zeros((max(sizes), *own.shape[1:]))
            padded[: len(own)] = own
            parts = self.accelerator.gather(padded).split(max(sizes))
            return torch.cat([part[:size] for part, size in zip(parts, sizes)])

        return recursively_apply(joined, tensors)


def _refuse_dataset(dataset: Any) -> None:
    if plan_in(dataset):
        raise TypeError("the Trainer takes a loader; write fl.Loader(batches, to='torch')")


class _EvaluationBatches:
    """A rank with no rows in a step runs the model on a stand-in, as all ranks must take part."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.rows = self.latest_rows = 0

    def __iter__(self) -> Iterator[Any]:
        stand_in = None
        for batch in self._loader:
            self.latest_rows = find_batch_size(batch)
            self.rows += self.latest_rows
            if stand_in is None:
                stand_in = max(gather_object([batch]), key=find_batch_size)
            yield batch if self.latest_rows else stand_in
