"""Bounding boxes, which move with an image's crop and flip."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.data.columns import Array, Column, Index, Numbers
from feedline.data.lists import describe_type, flatten, leaf_of, with_leaf
from feedline.data.structure import Nest
from feedline.formats.base import Faults
from feedline.media.fields import Field, field_of, with_field
from feedline.media.geometry import View

_FAR_OUTSIDE = 0.5  # Labels often overhang an image a little. Beyond this, they are no fractions.


def move_boxes(
    data: Nest, fields: Sequence[Field], views: Sequence[View], orient: bool | None
) -> tuple[Nest, Faults]:
    """`fields` are one that holds (xmin, ymin, xmax, ymax) for each box, or one for each of those.

    A box is clipped to the crop, and kept even if nothing is left, so that its label stays in line.
    """
    columns = [field_of(data, field, "decode_image") for field in fields]
    for field, column in zip(fields, columns):
        if leaf_of(column).dtype.kind != "f" and len(leaf_of(column)):
            raise TypeError(
                f"boxes= takes fractions of the image's size, and {field!r} is "
                f"{describe_type(column)}; divide pixels by the width and height first"
            )
    bounds, values = zip(*map(flatten, columns))
    counts = np.diff(bounds, axis=1)
    whole = (counts == counts[0]).all(axis=0) & (counts.sum(axis=0) % 4 == 0)
    rows = np.repeat(np.arange(len(views)), counts.sum(axis=0) // 4 * whole)
    kept = [np.repeat(whole, count) for count in counts]
    edges = [flat.stacked().astype(np.float64) for flat in values]
    corners = np.stack([e[keep] for e, keep in zip(edges, kept)], axis=1).reshape(-1, 2, 2)

    faults = dict.fromkeys(np.flatnonzero(~whole).tolist(), "has boxes that lack a coordinate")
    for row in np.unique(rows).tolist():
        if orient is None and views[row].orientation != 1:
            faults[row] = (
                f"has boxes and the EXIF orientation {views[row].orientation}; pass orient=True if "
                "boxes were drawn on the upright images, or orient=False if on the pixels as they "
                "are stored"
            )
    odd = (abs(corners - 0.5) > 0.5 + _FAR_OUTSIDE).any(axis=(1, 2))
    odd |= (corners[:, 0] > corners[:, 1]).any(axis=1)
    for box in np.flatnonzero(odd)[::-1]:
        faults[rows.item(box)] = (
            f"has the box {corners[box].ravel().round(4).tolist()}; boxes= takes xmin, ymin, xmax "
            "and ymax as fractions of the image's size, so convert it in a map first"
        )

    moved = _moved(corners, views, rows).reshape(-1, len(fields))
    for place, (field, column) in enumerate(zip(fields, columns)):
        edges[place][kept[place]] = moved[:, place]
        data = with_field(data, field, _like(column, edges[place]))
    return data, faults


def _moved(corners: Array, views: Sequence[View], rows: Index) -> Array:
    """`corners` has the axes box, (min, max) and (x, y)."""
    parts = [[v.crop[:2], v.crop[2:4], v.crop.within, v.scaled, v.corner, v.size] for v in views]
    start, length, within, scaled, corner, size = np.array(parts)[rows, :, None, ::-1].swapaxes(
        0, 1
    )
    in_crop = ((corners * within - start) / length).clip(0, 1)
    moved: Array = (in_crop * (scaled / size) - corner / size).clip(0, 1)
    flipped = np.array([view.flipped for view in views])[rows]
    moved[flipped, :, 0] = 1 - moved[flipped, ::-1, 0]
    return moved


def _like(column: Column, values: Array) -> Column:
    leaf = leaf_of(column)
    if not isinstance(leaf, Numbers):  # an empty list of no known type
        return column
    values = values.astype(leaf.dtype).reshape(leaf.values.shape)
    return with_leaf(column, replace(leaf, values=values, as_float=False))
