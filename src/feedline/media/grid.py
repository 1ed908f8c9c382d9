"""A batch of images as one labelled picture."""

import math
import textwrap
from collections.abc import Iterable
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from feedline.data.ragged import Ragged
from feedline.errors import printable, whole

_GAP, _LINE, _SMALLEST, _LARGEST = 6, 15, 96, 320  # in pixels
_PAPER, _INK, _BOX = "#ffffff", "#222222", "#ff2d55"
_CLASS_STEPS = 233, 83, 157  # of red, green and blue, from one class to the next


def image_grid(
    images: Iterable[Any],
    labels: Iterable[Any] | None = None,
    *,
    boxes: Iterable[Any] | None = None,
    masks: Iterable[Any] | None = None,
    columns: int = 8,
) -> Any:
    """A batch as one Pillow image, which a notebook shows and `.save("batch.png")` writes.

    Args:
        images: Arrays of shape (height, width) or (height, width, channels), as `decode_image`
            gives them. Other types than uint8 are stretched from their least to their greatest.
        labels: What to write under each image.
        boxes: Each image's rows of xmin, ymin, xmax and ymax, as fractions of its size.
        masks: Each image's class numbers. Every class but 0 tints its pixels in its own colour.
        columns: The most images in a row.
    """
    from PIL import Image, ImageDraw, ImageFont  # Pillow is an extra.

    pictures = [Image.fromarray(_levels(image)).convert("RGBA") for image in images]
    if masks is not None:
        pictures = [_tinted(*pair) for pair in zip(pictures, masks, strict=True)]
    captions = [] if labels is None else list(map(_caption, labels))
    outlines = None if boxes is None else [np.reshape(_array(own), (-1, 4)) for own in _rows(boxes)]
    if not pictures or {len(captions or pictures), len(outlines or pictures)} != {len(pictures)}:
        raise ValueError("image_grid needs at least one image, and labels and boxes for each")

    longest = max(max(picture.size) for picture in pictures)
    zoom = math.ceil(_SMALLEST / longest) if longest < _SMALLEST else 1
    for place, picture in enumerate(pictures):
        pictures[place] = picture.resize(
            tuple(zoom * n for n in picture.size), Image.Resampling.NEAREST
        )
        pictures[place].thumbnail((_LARGEST, _LARGEST))
    width, height = (max(sides) for sides in zip(*(picture.size for picture in pictures)))
    lines = [
        textwrap.wrap(text, max(8, width // 7), max_lines=2, placeholder="…") for text in captions
    ]
    across, down = width + _GAP, height + _GAP + _LINE * max(map(len, lines), default=0)
    columns = min(whole("columns", columns, 1), len(pictures))
    size = columns * across + _GAP, math.ceil(len(pictures) / columns) * down + _GAP
    sheet = Image.new("RGB", size, _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)

    tiles: Iterable[Any] = zip(pictures, lines or repeat(()), outlines or repeat(()))
    for place, (picture, caption, own) in enumerate(tiles):
        left, top = _GAP + place % columns * across, _GAP + place // columns * down
        sheet.paste(picture, (left, top), picture)
        for box in own:
            if box[0] < box[2] and box[1] < box[3]:
                corners = box.clip(0, 1).reshape(2, 2) * np.subtract(picture.size, 1) + (left, top)
                pen.rectangle(corners.ravel().tolist(), outline=_BOX, width=2)
        for number, line in enumerate(caption):
            pen.text((left, top + picture.height + 1 + number * _LINE), line, _INK, font)
    return sheet


def _tinted(picture: Any, mask: Any) -> Any:
    from PIL import Image

    classes, pixels = _array(mask).astype(np.int64), np.array(picture)
    if classes.shape != pixels.shape[:2]:
        raise ValueError(f"a mask of shape {classes.shape} does not fit its image's {pixels.shape}")
    marked = classes != 0
    pixels[marked, :3] = (pixels[marked, :3] + classes[marked, None] * _CLASS_STEPS % 256) // 2
    return Image.fromarray(pixels)


def _rows(batch: Any) -> Any:
    """For PyTorch and JAX, a ragged batch is a dict of its values and offsets."""
    if not (isinstance(batch, dict) and batch.keys() == {"values", "offsets"}):
        return batch
    return [batch["values"][start:stop] for start, stop in pairwise(batch["offsets"].tolist())]


def _array(value: Any) -> Any:
    return value.to_dense() if isinstance(value, Ragged) else np.asarray(value)


def _levels(image: Any) -> Any:
    if isinstance(image, str | bytes):
        raise TypeError(
            'image_grid takes one field of a batch, such as batch["image"], after decode_image'
        )
    pixels = _array(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ValueError(
            f"image_grid takes a batch of decoded images with their channels last, and got one "
            f"of shape {pixels.shape}"
        )
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64))
    return ((values - values.min()) * 255 / (np.ptp(values) or 1)).round().astype(np.uint8)


def _caption(label: Any) -> str:
    label = label.tolist() if hasattr(label, "tolist") else label
    parts = label if isinstance(label, list) else [label]
    shown = (p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in parts)
    return printable(", ".join(shown))
