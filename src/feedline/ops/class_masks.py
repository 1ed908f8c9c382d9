"""Keeps a padded batch from filling the `masks=` of `decode_image` with class 0."""

from typing import Any

from feedline.data.columns import Column, Numbers
from feedline.data.lists import leaf_of
from feedline.data.structure import Nest
from feedline.ops.known_fields import known_fields
from feedline.plan.node import Node


def class_masks(plan: Node) -> tuple[Any, ...]:
    """The fields that a plan decodes as masks. A function is taken to keep their names."""
    return plan.fold("class masks", _masks_after)


def _masks_after(node: Any, inputs: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    masks = tuple(dict.fromkeys(field for given in inputs for field in given))
    if node.kind == "decode_image":
        return *masks, *node.masks
    if masks and node.kind in ("select", "as_tuple"):
        choices = node.choices(known_fields(node.input) or ())
        parts = node.assemble([choice in masks for choice in choices])
        places = parts.items() if isinstance(parts, dict) else enumerate(parts)
        return tuple(place for place, is_mask in places if is_mask is True)
    return masks


def present(fields: tuple[Any, ...], data: Nest) -> tuple[Any, ...]:
    names = range(len(data)) if isinstance(data, tuple) else data if isinstance(data, dict) else ()
    return tuple(field for field in fields if field in names)


def check_unpadded(name: str, masks: Column, padded: Column) -> None:
    """A stack of masks has three axes, and its zeros belong to no class."""
    before, after = leaf_of(masks), leaf_of(padded)
    if masks.rank != 2 or not (isinstance(before, Numbers) and isinstance(after, Numbers)):
        return
    if after.values.size > before.values.size:
        raise ValueError(
            f"{name} is a mask, and padding it with zeros would add to class 0; give it the number "
            'that your loss ignores, as in padding_values={"mask": 255}, or 0 if padding is '
            "background"
        )
