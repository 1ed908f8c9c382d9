"""`for_causal_lm`: batches of ids become the arguments of a Transformers model."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index, Numbers, expand_ranges, offsets_of
from feedline.data.lists import Lists, as_lists, flatten
from feedline.engine.run import Run
from feedline.language.tokenize import IGNORED
from feedline.ops.batch import is_padded
from feedline.plan.node import Node, RowWise, argument

BOUNDS = "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"
_LEARNED = "completion_mask", "assistant_masks"  # as TRL and Transformers mark the answers
_READ = "input_ids", "labels", "segment_ids", "input_ids_mask", "attention_mask", *_LEARNED


@dataclass(frozen=True, eq=False)
class ForCausalLM(RowWise):
    """It works on the tokens of all of a block's batches at once, laid end to end."""

    kind = "for_causal_lm"

    flash_attention: bool | None = argument()
    padded: bool = argument()  # whether a step before it pads batches

    def transform(self, run: Run, block: Block) -> Block:
        data = block.data
        ids = data.get("input_ids") if isinstance(data, dict) else None
        if not isinstance(ids, Column) or ids.rank != 2:
            raise TypeError(
                "for_causal_lm takes batches with a field 'input_ids' of rows of ids; call it "
                "after tokenize and a step that batches"
            )
        batches = as_lists(ids)
        rows, bounds = as_lists(batches.child), flatten(ids)[0]
        fields = {name: self._tokens(data, name, bounds) for name in _READ if name in data}
        tokens = fields["input_ids"].astype(np.int64)

        # A row may come with padding of its own, besides what the batching has added.
        masks = [fields[name] for name in ("input_ids_mask", "attention_mask") if name in fields]
        mask = np.prod(masks, axis=0) if masks else None
        segments = fields.get("segment_ids", mask)
        if segments is None and self.padded:
            raise ValueError("for_causal_lm cannot tell padding from tokens; pad with mask=True")
        # A document, or a stretch of padding, begins at each row and at each new segment.
        begins = np.zeros(len(tokens) + 1, bool)
        begins[rows.offsets] = True
        if segments is not None:
            begins[1:-1] |= segments[1:] != segments[:-1]
        cuts = np.flatnonzero(begins)
        positions = expand_ranges(np.zeros_like(cuts[1:]), cuts)

        labels = fields.get("labels", tokens).astype(np.int64)
        labels[cuts[:-1]] = IGNORED
        for marks in segments, mask, *map(fields.get, _LEARNED):
            if marks is not None:
                labels[marks == 0] = IGNORED
        outputs = {"input_ids": tokens, "labels": labels, "position_ids": positions}
        # Transformers keeps packed documents apart by their positions only if it gets no mask.
        if mask is not None and "segment_ids" not in fields:
            outputs["attention_mask"] = mask.astype(np.int64)

        def shaped(values: Array) -> Column:
            if rows.ragged:  # Each batch becomes one row, which needs no padding.
                filled = np.diff(bounds) > 0
                return Lists(offsets_of(filled), Lists(np.unique(bounds), Numbers(values)))
            if isinstance(batches.child, Numbers):
                return replace(batches, child=Numbers(values.reshape(batches.child.values.shape)))
            return replace(batches, child=replace(rows, child=Numbers(values)))

        result = {name: shaped(values) for name, values in outputs.items()}
        packed = "segment_ids" in fields or rows.ragged
        if packed:  # With a cache, which models make by default, the positions are not heeded.
            result["use_cache"] = Numbers(np.zeros(len(block), bool))
        if self.flash_attention or (packed and self.flash_attention is None):
            result |= _lengths(cuts, bounds)
        return block.with_data(result)

    def _tokens(self, data: dict[str, Any], name: str, bounds: Index) -> Array:
        own, values = flatten(data[name])
        if not (isinstance(values, Numbers) and values.dtype.kind in "iub"):
            raise TypeError(f"field {name!r} must hold integers, not {values.dtype}")
        if not np.array_equal(own, bounds):
            raise ValueError(f"field {name!r} must have a value for each of 'input_ids'; rename it")
        return values.values


def _lengths(cuts: Index, bounds: Index) -> dict[str, Column]:
    """FlashAttention's arguments, from where each document and each batch begins."""
    firsts = cuts.searchsorted(bounds).tolist()
    each = [cuts[first : last + 1] - cuts[first] for first, last in pairwise(firsts)]
    ends = Lists(offsets_of(list(map(len, each))), Numbers(np.concatenate(each, dtype=np.int32)))
    longest = Numbers(np.array([np.diff(own).max(initial=0) for own in each]))
    return dict(zip(BOUNDS, (ends, ends, longest, longest)))


def implied_arguments(plan: Node) -> set[str]:
    """What a plan's batches have, unasked, only for the sake of Transformers' PyTorch models."""
    steps = [step for step in plan.walk() if isinstance(step, ForCausalLM)]
    if not steps:
        return set()
    return {"use_cache"} if steps[-1].flash_attention else {"use_cache", *BOUNDS}


def for_causal_lm(batches: Node, flash_attention: bool | None) -> Node:
    """A step that pads just before it is made to give its masks."""
    if with_masks := getattr(batches, "with_masks", None):
        return ForCausalLM(with_masks(), flash_attention, is_padded(batches.inputs[0]))
    return ForCausalLM(batches, flash_attention, is_padded(batches))
