"""The Trainer's arguments about data, which a loader either satisfies or has refused."""

from dataclasses import fields
from typing import Any

import transformers

from feedline.errors import warn
from feedline.ops.collator import Collator
from feedline.sharing.loader import Loader, core_of

# What to do in place of each argument that would decide the rows or their order.
_REMEDIES = {
    "data_seed": "pass the seed to the dataset's shuffle(seed=)",
    "train_sampling_strategy": "order the rows with shuffle or bucket_by_sequence_length",
    "auto_find_batch_size": "choose the size in the dataset's batching step",
}


def changed(args: Any) -> set[str]:
    """The names of the arguments that differ from their defaults."""
    return {f.name for f in fields(args) if getattr(args, f.name, f.default) != f.default}


def refuse_any(given: set[str], remedies: dict[str, str]) -> None:
    for name, remedy in remedies.items():
        if name in given:
            raise ValueError(f"{name} does not apply to a loader; leave it out, and {remedy}")


def check_loader(trainer: Any, loader: Loader) -> None:
    core = core_of(loader)
    if core.to != "torch":
        raise ValueError("the Trainer takes tensors; write fl.Loader(batches, to='torch')")
    if trainer.get_sp_size() > 1:
        raise ValueError(
            "DeepSpeed's sequence parallelism deals batches to ranks by itself, and so cannot take "
            "a loader; leave out sp_size, or give the Trainer the rows as dataset.to_hf()"
        )
    wanted = trainer.args.world_size // (trainer.get_tp_size() * trainer.get_cp_size())
    if (found := core.ranks[1]) != wanted:
        raise ValueError(
            f"the Trainer has {wanted} data-parallel ranks, and the loader {found}; give "
            "fl.Loader the data-parallel rank= and world_size="
        )


def check_training(args: Any, loader: Loader) -> None:
    core, given = core_of(loader), changed(args)
    refuse_any(given, _REMEDIES)
    if core.global_plan.keep_remainder and not core.endless:
        refuse_any(given, {"dataloader_drop_last": "pass remainder='drop' to fl.Loader"})
    check_batch_size(args, loader, "train")
    met = {"dataloader_drop_last", "dataloader_pin_memory"}
    if idle := sorted(name for name in given - met if name.startswith("dataloader_")):
        warn(f"a loader has no use for {', '.join(idle)}; see fl.Loader's workers= and device=")


def check_batch_size(args: Any, loader: Loader, stage: str) -> None:
    core, name = core_of(loader), f"per_device_{stage}_batch_size"
    asked = getattr(args, f"{stage}_batch_size") * core.ranks[1]
    if name in changed(args) and asked != (size := core.global_plan.batch_size):
        raise ValueError(
            f"{name} asks for {asked} rows in each batch of all ranks together, and the loader has "
            f"{size or 'a varying number'}; leave it out, or give the dataset's batching that size"
        )


def check_collator(collator: Any, loader: Loader) -> None:
    """A collator that only stacks rows, or that the dataset runs, has nothing left to do."""
    steps = core_of(loader).dataset_plan.walk()
    if any(isinstance(step, Collator) and step.fn is collator for step in steps):
        return
    if type(collator) is transformers.DataCollatorWithPadding:
        if collator == transformers.DataCollatorWithPadding(collator.tokenizer):
            return
    elif collator in (transformers.default_data_collator, transformers.DefaultDataCollator()):
        return
    raise ValueError(
        "data_collator takes rows, and a loader's batches are made already; leave it out, and "
        "make the batches with dataset.collate(data_collator, batch_size)"
    )
