"""Checks the arguments of `decode_image`, and makes its steps."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from feedline.errors import function, one_of, whole
from feedline.media.fields import Field
from feedline.media.geometry import INTERPOLATIONS, Range, Size
from feedline.media.images import DecodeImage
from feedline.media.paths import with_files
from feedline.media.transform import is_albumentations, moves_pixels, transformed
from feedline.ops.known_fields import known_fields
from feedline.plan.node import Node

_USUAL_RANGES = (0.08, 1), (3 / 4, 4 / 3)


def plan_for(step: DecodeImage, root: Any, transform: Any) -> Node:
    """The step, after those that read its paths and before its transform."""
    plan, field = step.input, step.field
    one_of("channels", step.channels, 1, 3, 4)
    _check_framing(step)
    if step.dtype == "uint16" and step.channels == 4:
        raise ValueError("dtype='uint16' has no alpha; pass channels=1 or channels=3")
    if len({field, *step.masks}) <= len(step.masks):
        raise ValueError("masks must name other fields than the image's, each once")
    for name in field, *step.masks:
        plan = with_files(plan, name, root)
    plan = step.with_inputs([plan])
    if transform is None:
        return plan
    colours = f"for one that only changes colours, add .decode_image({field!r}, transform=...)"
    if step.boxes:
        raise ValueError(
            f"boxes cannot follow what a transform does to the image; {colours} as a second step. "
            "Otherwise transform both in .map(fn, seed=0), where fn(row, seed) seeds what it "
            "draws, as with pipeline.set_random_seed(seed) for albumentations"
        )
    if step.masks and not is_albumentations(transform):
        raise ValueError(
            "masks cannot follow what this transform does to the image; pass a pipeline of "
            f"albumentations, which moves them too, or, {colours} as a second step"
        )
    if step.dtype == "uint16" and step.channels != 1:
        raise ValueError("a Pillow image of 16 bits is grey; pass channels=1 with transform=")
    return transformed(plan, field, step.masks, function(transform), step.seed)


def check_none_left_behind(step: DecodeImage, transform: Any, **named: Any) -> None:
    """Refuses to move an image away from the masks or boxes that an earlier step moved with it."""
    known = known_fields(step.input)
    for earlier in step.input.walk():
        if not isinstance(earlier, DecodeImage) or earlier.field != step.field:
            continue
        for argument, given in named.items():
            left = [name for name in getattr(earlier, argument) if not known or name in known]
            if left and given is None and (_reframes(step, earlier) or moves_pixels(transform)):
                raise ValueError(
                    f"this step would move {step.field!r} away from its {argument}; pass "
                    f"{argument}={left!r} again, or {argument}=[] to leave them as they are"
                )


def _reframes(step: DecodeImage, earlier: DecodeImage) -> bool:
    """A crop or a padding to the proportions that the image already has only scales it."""
    if step.flip or step.crop == "random":
        return True
    if step.size and earlier.size and not step.resize:
        return bool(step.crop) and Fraction(*step.size) != Fraction(*earlier.size)
    return bool(step.crop)


def _check_framing(step: DecodeImage) -> None:
    one_of("crop", step.crop, None, "center", "random", "pad")
    one_of("interpolation", step.interpolation, *INTERPOLATIONS)
    if step.crop and step.size is None:
        raise ValueError(f"crop={step.crop!r} needs the size of the result, such as size=224")
    if step.crop != "random" and (step.scale, step.ratio) != _USUAL_RANGES:
        raise ValueError("scale and ratio describe a random crop; pass crop='random' too")
    if step.scale[0] > 1:
        raise ValueError(f"scale takes shares of the area, such as (0.08, 1), not {step.scale}")
    if step.resize and step.size and step.crop != "center":
        raise ValueError(
            "resize is torchvision's Resize, alone or before CenterCrop; pass crop='center', or "
            "leave out size or resize"
        )


def size(name: str, value: Any) -> Size | None:
    if value is None:
        return None
    sides = value if isinstance(value, Sequence) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be one number or (height, width), not {value!r}")
    return whole(name, sides[0], 1), whole(name, sides[1], 1)


def resize(value: Any) -> int | Size | None:
    is_side = value is not None and not isinstance(value, Sequence)
    return whole("resize", value, 1) if is_side else size("resize", value)


def dtype(value: Any) -> str:
    one_of("dtype", name := str(np.dtype(value)), "uint8", "uint16")
    return name


def bounds(name: str, value: Any) -> Range:
    if np.shape(value) == (2,):
        least, most = map(float, value)
        if 0 <= least <= most < math.inf and (most if name == "scale" else least):
            return least, most
    raise ValueError(f"{name} must be two positive numbers, the least and the most, not {value!r}")


def fields(names: Any) -> tuple[Field, ...]:
    return () if names is None else (names,) if isinstance(names, str | int) else tuple(names)


def mask_fills(masks: Any) -> tuple[Any, ...]:
    if not isinstance(masks, Mapping):
        return (None,) * len(fields(masks))
    if not all(isinstance(fill, Real | None) for fill in masks.values()):
        raise TypeError(f"a dict of masks gives the number to pad each with, not {masks!r}")
    return tuple(masks.values())


def box_fields(names: Any) -> tuple[Field, ...]:
    if len(set(fields(names))) not in (0, 1, 4):
        raise ValueError("boxes must be one field, or the four of xmin, ymin, xmax and ymax")
    return fields(names)
