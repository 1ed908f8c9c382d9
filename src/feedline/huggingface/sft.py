"""What TRL's `SFTTrainer` needs to take a loader. It insists on a dataset of `datasets`."""

from typing import Any

from feedline.huggingface.arguments import changed, refuse_any
from feedline.versions import require

_PACK = "call pack and for_causal_lm on the dataset"
_LABELS = "let the dataset's labels decide: tokenize labels answers, and without labels all counts"
_REMEDIES = {
    "packing": _PACK,
    "eval_packing": _PACK,
    "packing_strategy": _PACK,
    "padding_free": "batch the dataset with ragged_batch and for_causal_lm",
    "pad_to_multiple_of": "pass it to padded_batch",
    "max_length": "pass it to tokenize",
    "truncation_mode": "pass max_length to tokenize",
    "dataset_text_field": "pass the field to tokenize",
    "formatting_func": "map the function over the dataset",
    "chat_template_path": "set tokenizer.chat_template before calling tokenize",
    "assistant_only_loss": _LABELS,
    "completion_only_loss": _LABELS,
    "shuffle_dataset": "call shuffle on the dataset",
}


def is_sft(trainer: Any) -> bool:
    bases = type(trainer).__mro__
    return any(c.__name__ == "SFTTrainer" and c.__module__.startswith("trl.") for c in bases)


def placeholder(given: dict[str, Any]) -> Any:
    """A dataset for the constructor to look at, once it is clear that it has none to prepare."""
    import datasets

    require("trl")
    names = {name for name, value in given.items() if value is not None}
    if args := given.get("args"):  # With None, an argument asks for nothing.
        names |= {name for name in changed(args) if getattr(args, name) is not None}
    refuse_any(names, _REMEDIES)
    return datasets.Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})
