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
from feedline.media.geometry import View
from feedline.media.pillow import PillowImage


def moved_masks(
    rows: Block, field: Field, views: Sequence[View], pixel_limit: int, orient: bool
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
    masks = []
    faults: Faults = {}
    for row, (source, view) in enumerate(zip(sources, views)):
        mask = np.zeros((0, *view.size) if rank == 3 else view.size, dtype)
        try:
            if isinstance(source, memoryview):
                mask = _moved(PillowImage(source, pixel_limit, orient).classes(), view, dtype)
            elif len(source) or rank == 2:  # An image may have no objects.
                mask = _moved(rectangular(source), view, dtype)
        except BadFile as fault:
            faults[row] = str(fault)
        masks.append(mask)
    return concat(*map(one_row, masks)), named(faults, rows.data, field)


def _moved(mask: Array, view: View, dtype: np.dtype[Any]) -> Array:
    if mask.shape[-2:] != view.crop.within:
        raise BadFile(
            f"is a mask of shape {mask.shape}, and its image has the height and width "
            f"{view.crop.within}",
            "give the mask those as its last two axes, or pass orient=False if it ignores the "
            "image's EXIF orientation",
        )
    rows, columns = _nearest(view, 0), _nearest(view, 1)
    result = np.zeros((*mask.shape[:-2], *view.size), dtype)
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
