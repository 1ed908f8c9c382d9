"""Keeping the documents of a pack apart, in the model that a Trainer actually has."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from transformers.trainer_utils import unwrap_peft_model

from feedline.integrations.eval_mode import eval_mode
from feedline.language.causal import BOUNDS

Batch = dict[str, Any]

_KNOWN = {"input_ids", "labels", "position_ids", "use_cache", *BOUNDS}
_LENGTH = 4  # of each document in the trial
_REMEDY = (
    "batch the rows with padded_batch in place of pack or ragged_batch; or, to let documents see "
    "one another, add select('input_ids', 'labels') after for_causal_lm"
)


class Packs:
    """Gives a model what its attention needs for packs, and tries once whether that suffices."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self.model = trainer, trainer.model
        inner = unwrap_peft_model(trainer.accelerator.unwrap_model(self.model))
        inner = getattr(inner, "_orig_mod", inner)  # inside `torch.compile`
        self.name, self._config = type(inner).__name__, getattr(inner, "config", None)
        self._parameters = inspect.signature(inner.forward).parameters
        self._leaks: dict[str | None, bool] = {}  # by attention implementation

    @property
    def _attention(self) -> str | None:
        return getattr(self._config, "_attn_implementation", None)

    def prepared(self, batch: Batch) -> Batch:
        positions = batch.get("position_ids")
        if getattr(positions, "ndim", 0) != 2 or batch.get("attention_mask") is not None:
            return batch
        # The trial must not wait for a row with several documents, since all ranks take part in it.
        if self._attention not in self._leaks and {"input_ids"} <= batch.keys() <= _KNOWN:
            self._leaks[self._attention] = self._shows_leak(batch)
        if "use_cache" not in batch and not (batch["position_ids"][:, 1:] == 0).any():
            return batch
        if self._trainer.get_cp_size() > 1:
            raise ValueError(f"context parallelism attends across a pack's documents; {_REMEDY}")
        if self._leaks.get(self._attention):
            raise ValueError(f"in {self.name}, a pack's documents see one another; {_REMEDY}")
        return self._arguments(batch)

    def _arguments(self, batch: Batch) -> Batch:
        """Without a cache, most attention goes by the positions. FlashAttention goes by bounds."""
        extras: Batch = {"use_cache": False}
        needs_bounds = "flash" in self._attention if self._attention else BOUNDS[0] in batch
        if needs_bounds:
            positions = batch["position_ids"].flatten()
            starts = (positions == 0).nonzero().flatten()
            ends = torch.cat([starts, starts.new_tensor([len(positions)])]).int()
            longest = int(ends.diff().max())
            extras |= zip(BOUNDS, (ends, ends, longest, longest))
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        others = {key: value for key, value in batch.items() if key not in (*BOUNDS, "use_cache")}
        return others | {k: v for k, v in extras.items() if takes_any or k in self._parameters}

    def _shows_leak(self, like: Batch) -> bool:
        """Whether a document's logits differ after two different documents."""
        text = self._config.get_text_config() if self._config and self._attention else None
        vocabulary = getattr(text, "vocab_size", None) or int(like["input_ids"].max()) + 1
        one, other, same = (torch.arange(3, 3 + 3 * _LENGTH) % vocabulary).split(_LENGTH)
        shape = min(len(like["input_ids"]), 2), -1
        positions = torch.arange(_LENGTH).repeat(4).view(shape)
        trials = []
        # Each pass has the same documents, so that a mixture of experts rounds alike in all.
        for first, third in (one, other), (one, other), (other, one):
            ids = torch.cat([first, same, third, same]).view(shape)
            batch = like | {"input_ids": ids, "position_ids": positions}
            logits = self._logits(
                self._arguments(batch | {"labels": ids} if "labels" in like else batch)
            )
            if getattr(logits, "shape", ())[:2] != ids.shape:
                return False  # A model of the user's own need not give any.
            trials.append(logits.float().reshape(2, 2, -1))
        noise = (trials[1] - trials[0]).abs().mean()  # of kernels that are not deterministic
        changed, leaked = (trials[2] - trials[0]).abs().mean(dim=(0, 2))
        return bool(leaked > 4 * noise + 1e-4 * changed)

    def _logits(self, batch: Batch) -> Any:
        model = self._trainer.model_wrapped
        with eval_mode(model), self._trainer.compute_loss_context_manager():
            outputs = model(**self._trainer._prepare_inputs(batch))
        if isinstance(outputs, tuple):
            return next((part for part in outputs if getattr(part, "ndim", 0) == 3), None)
        return outputs.get("logits") if isinstance(outputs, Mapping) else outputs
