"""A loader's batches as the Trainer's loops take them."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import torch
from accelerate.utils import gather_object, recursively_apply

from feedline.huggingface.packs import Batch, Packs
from feedline.language.tokenize import IGNORED
from feedline.sharing.loader import Loader, core_of


class StandIn(Batch):
    """What a rank with no rows runs the model on, as all ranks must. It counts for nothing."""


class Batches:
    """One pass of training or evaluation."""

    def __init__(self, loader: Loader, packs: Packs) -> None:
        self._loader, self._packs = loader, packs
        core = core_of(loader)
        self._may_be_empty = core.global_plan.keep_remainder or core.dataset_plan.has(
            "drops_failures"
        )
        self._stand_in: Any = None

    def prepared(self, batch: Any) -> Batch:
        if not isinstance(batch, Mapping | None):
            raise TypeError(
                "the Trainer takes batches that are dicts of the model's arguments, not "
                f"{type(batch).__name__}; name the parts, as in select(x=0, labels=1)"
            )
        if self._stand_in is None and self._may_be_empty:
            self._stand_in = self._first_with_rows(batch)
        if self._stand_in is None or rows_in(batch):
            return self._packs.prepared(dict(batch or {}))
        return StandIn(self._packs.prepared(dict(self._stand_in)))

    def _first_with_rows(self, batch: Any) -> Any:
        """Some rank's batch of this step or, if all their rows have failed, of another step."""
        for own in chain([batch], core_of(self._loader).loader_with()):
            if rows_in(found := max(gather_object([own]), key=rows_in)):
                return found
        raise ValueError("every row failed, so no batch has any; see loader.skipped.errors")


class Evaluation(Batches):
    """Counts each row once, and weighs each batch's mean loss by its number of labels or rows."""

    def __init__(self, loader: Loader, packs: Packs, accelerator: Any, shifts: bool) -> None:
        super().__init__(loader, packs)
        self._accelerator, self._shifts = accelerator, shifts
        # Of processes that have the same rows, as under tensor parallelism, the first gives them.
        own = core_of(loader).ranks[0]
        self._gives_rows = gather_object([own]).index(own) == accelerator.process_index
        self._latest_rows = self._rows = self._items = 0
        self._loss = 0.0

    def __iter__(self) -> Iterator[Batch]:
        for batch in map(self.prepared, self._loader):
            counts = self._gives_rows and not isinstance(batch, StandIn)
            self._latest_rows = rows_in(batch) if counts else 0
            self._rows += self._latest_rows
            yield batch

    def items_in(self, batch: Batch) -> int:
        """The labels that count, if they are classes or tokens; otherwise the rows."""
        labels: Any = batch.get("shift_labels", batch.get("labels"))
        if not torch.is_tensor(labels) or labels.is_floating_point():
            return rows_in(batch)
        if self._shifts and labels.ndim > 1 and "shift_labels" not in batch:
            labels = labels[..., 1:]
        return int((labels != IGNORED).sum())

    def step(self, predict: Any, model: Any, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        """Wraps the Trainer's `prediction_step`, and gives the loss once for each row."""
        items = 0 if isinstance(batch, StandIn) else self.items_in(batch)
        loss, *outputs = predict(model, batch, *args, **kwargs)
        if loss is None:
            return loss, *outputs
        if items:
            self._loss += loss.item() * items
            self._items += items
        return loss.repeat(self._latest_rows), *outputs

    def gather(self, tensors: Any) -> Any:
        """Joins the ranks' rows, of which each may have another number."""

        def joined(tensor: Any) -> Any:
            own = torch.atleast_1d(tensor)[: None if self._latest_rows else 0]
            sizes = self._accelerator.gather(torch.tensor([len(own)], device=own.device)).tolist()
            padded = own.new_zeros((max(sizes), *own.shape[1:]))
            padded[: len(own)] = own
            parts = self._accelerator.gather(padded).split(max(sizes))
            return torch.cat([part[:size] for part, size in zip(parts, sizes)])

        return recursively_apply(joined, tensors)

    def totals(self) -> tuple[int, float | None]:
        """All ranks' rows, and their loss if they have labels."""
        rows, items, loss = map(sum, zip(*gather_object([(self._rows, self._items, self._loss)])))
        return rows, loss / items if items else None


def rows_in(batch: Any) -> int:
    """The length of the first field that has one. `collate` gives None for no rows."""
    for value in (batch or {}).values():
        if isinstance(value, list) or getattr(value, "ndim", 0) > 0:
            return len(value)
        if isinstance(value, Mapping):
            return rows_in(value)
    return 1 if batch else 0
