"""The names of a plan's fields, so that a misspelt one is refused on the line that has it.

Nothing is read and no function is called: a reader has its names already, and each built-in step
says here what it does to them. After any other step they are unknown, and the first block tells.
"""

from collections.abc import Mapping, Set
from typing import Any

from feedline.errors import no_field
from feedline.plan.node import Node

Names = tuple[Any, ...]

_GROUP = {"batch", "ragged_batch", "unbatch", "window"}
_DECODE = {"decode_audio", "decode_image", "read_paths", "transform_image"}
_PAD = {"batch_by_tokens", "bucket_by_sequence_length", "padded_batch"}


def known_fields(plan: Node) -> Names | None:
    """The keys of the plan's dicts, or None if they are unknown or the elements are no dicts.

    Where the values decide whether a step adds a field, such as a mask, that field is listed.
    """
    return plan.fold("known fields", _names_after)


def _names_after(node: Any, inputs: list[Names | None]) -> Names | None:
    if node.kind == "select":
        return tuple(node.fields)
    if own := node.field_names():
        return tuple(own)
    if not inputs or None in inputs:
        return None
    names = tuple(dict.fromkeys(name for given in inputs for name in given or ()))
    if node.keeps_elements or node.kind in _GROUP or node.kind in _DECODE:
        return names
    if node.kind == "drop":
        return tuple(name for name in names if name not in node.fields)
    if node.kind in _PAD:
        masks = getattr(getattr(node, "padded", node.assemble), "mask", False)
        return (*names, *(f"{name}_mask" for name in names if masks))
    if node.kind == "pack":
        return (*names, "segment_ids", "positions")
    if node.kind == "tokenize":
        pair = ("labels", "token_type_ids") if node.fields[1:] else ()
        added = pair or (("labels",) if node.template else ())
        return (*(name for name in names if name not in node.fields), "input_ids", *added)
    return None


def check_fields(plan: Node, *arguments: Any) -> None:
    """Refuses a name that the plan is known not to have.

    Each argument is as a user gave it: a name, a list of names or a dict by name. Anything else,
    such as a position, a function or None, names no field.
    """
    if not (wanted := [name for argument in arguments for name in _named_by(argument)]):
        return
    if (names := known_fields(plan)) is not None:
        known = set(names)
        for name in wanted:
            if name not in known:
                raise no_field(name, names)


def _named_by(argument: Any) -> list[str]:
    parts = argument if isinstance(argument, list | tuple | Set | Mapping) else [argument]
    return [part for part in parts if isinstance(part, str)]


def by_field(*settings: Any) -> list[Any]:
    """Those of some settings that are dicts by field. The others apply to all fields."""
    return [setting for setting in settings if isinstance(setting, Mapping)]
