"""Masks of class numbers, which move with an image and are never blended."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index, Strings
from feedline.data.lists import concat
from feedline.data.values import one_row
from feedline.formats.base import Faults
from feedline.media.fields import BadFile, Field, field_of, files_in, named, rectangular
from feedline.media.geometry import View, upright
from feedline.media.pillow import PillowImage


def moved_masks(
    rows: Block,
    field: Field,
    fill: float | None,
    views: Sequence[View],
    pixel_limit: int,
    orient: bool | None,
) -> tuple[Column, Faults]:
    """A field's masks, which are files or arrays whose last two axes are the image's."""
    column = field_of(rows.data, field, "masks=")
    sources: Any
    if isinstance(column, Strings):
        sources, dtype, rank = files_in(rows, field, "masks="), np.dtype(np.int64), 2
    elif column.rank in (2, 3):
        sources, dtype, rank = column.rows(), column.dtype, column.rank
    else:
        raise TypeError(
            f"masks= needs files, or arrays of shape (height, width) or (masks, height, width), "
            f"and {field!r} has rank {column.rank}"
        )
    # In a stack, each mask marks one object or class, so zeros belong to none.
    if fill is None and rank == 2 and any(view.is_padded for view in views):
        raise ValueError(
            f"decode_image pads the mask {field!r}, and zeros there would count as class 0; give "
            f"the number that your loss ignores, as in masks={{{field!r}: 255}}, or 0 if padding "
            "is background"
        )
    padding = _padding(field, fill or 0, dtype)
    masks = []
    faults: Faults = {}
    for row, (source, view) in enumerate(zip(sources, views)):
        mask = np.zeros((0, *view.size) if rank == 3 else view.size, dtype)
        try:
            if isinstance(source, memoryview):
                file = PillowImage(source, pixel_limit, orient is not False)
                mask = _moved(file.classes(), view, padding)
                _check_orientation(view, file.orientation, orient)
            elif len(source) or rank == 2:  # An image may have no objects.
                mask = _moved(rectangular(source), view, padding)
                _check_orientation(view, 1, orient)
        except BadFile as fault:
            faults[row] = str(fault)
        masks.append(mask)
    return concat(*map(one_row, masks)), named(faults, rows.data, field)


def _padding(field: Field, fill: float, dtype: np.dtype[Any]) -> Array:
    padding = np.array(fill).astype(dtype)
    if dtype.kind != "f" and padding.item() != fill:
        raise ValueError(
            f"the mask {field!r} is {dtype}, which cannot hold the padding {fill}; give another "
            "number, or convert the mask in a map first"
        )
    return padding


def _check_orientation(view: View, orientation: int, orient: bool | None) -> None:
    """Refuses a mask that fits both the upright image and its stored pixels."""
    if orient is not None or view.orientation in (1, orientation):
        return
    if upright(*view.crop.within, view.orientation) == upright(*view.crop.within, orientation):
        raise BadFile(
            f"lacks the EXIF orientation {view.orientation} of its image",
            "pass orient=True if masks were drawn on the upright images, or orient=False if on "
            "the pixels as they are stored",
        )


def _moved(mask: Array, view: View, padding: Array) -> Array:
    if mask.shape[-2:] != view.crop.within:
        raise BadFile(
            f"is a mask of shape {mask.shape}, and its image has the height and width "
            f"{view.crop.within}",
            "resize or transpose the mask so that those are its last two axes, or pass "
            "orient=False if it ignores the image's EXIF orientation",
        )
    rows, columns = _nearest(view, 0), _nearest(view, 1)
    result = np.full((*mask.shape[:-2], *view.size), padding)
    picked = mask.take(rows, -2).take(columns[::-1] if view.flipped else columns, -1)
    result[..., *view.filled()] = picked
    return result


def _nearest(view: View, axis: int) -> Index:
    """The source of each row or column. Adding up the steps breaks ties as Pillow does."""
    top, left, height, width, _ = view.crop
    start, length = (left, width) if axis else (top, height)
    steps = np.full(view.shown(axis).stop, length / view.scaled[axis])
    steps[0] /= 2
    return start + steps.cumsum()[view.shown(axis).start :].astype(np.int64)
