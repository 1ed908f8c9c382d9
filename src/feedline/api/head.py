"""What `Dataset.head` returns: a list of elements that shows itself as a table."""

import base64
import io
import shutil
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from typing import Any

import numpy as np

from feedline.api.table import as_text, cell, fields_of
from feedline.config import current_options
from feedline.data.columns import type_name
from feedline.data.ragged import Ragged
from feedline.errors import printable

_MOST_FIELDS = 40
_THUMBNAIL, _THUMBNAILS_OF_A_BATCH = 96, 4
_LEAST_SIDE = 8  # A smaller array of bytes is more likely a few numbers than a picture.
_EMPTY = "There are no elements."


class Head(list[Any]):
    """The first elements of a dataset. A terminal and a notebook show them as a table."""

    def __repr__(self) -> str:
        if not self:
            return _EMPTY
        fields, more = self._fields()
        columns = [[name, _type(values), *map(_text, values)] for name, values in fields]
        table = as_text(columns, shutil.get_terminal_size().columns)
        return f"{table}\n\n{more}" if more else table

    def _repr_html_(self) -> str:
        if not self:
            return _EMPTY
        fields, more = self._fields()
        names = _row("th", [escape(name) for name, _ in fields])
        types = _row("td", [f"<small>{escape(_type(values))}</small>" for _, values in fields])
        cells = ([_pictures(v) or escape(_text(v)) for v in values] for _, values in fields)
        rows = "".join(_row("td", row) for row in zip(*cells))
        # These classes keep a notebook from typesetting the text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">'
            f"<table><thead>{names}{types}</thead><tbody>{rows}</tbody></table>{more}</div>"
        )

    def _fields(self) -> tuple[list[tuple[str, Any]], str]:
        """The fields to show, and a line about the rest. Labels often come last, so those stay."""
        fields = list(fields_of(self))
        if (hidden := len(fields) - _MOST_FIELDS) <= 0:
            return fields, ""
        half = _MOST_FIELDS // 2
        return fields[:half] + fields[-half:], f"{hidden:,} more in the middle are not shown."


def _row(tag: str, cells: Sequence[str]) -> str:
    parts = (f'<{tag} style="text-align: left">{content}</{tag}>' for content in cells)
    return f"<tr>{''.join(parts)}</tr>"


def _type(values: Sequence[Any]) -> str:
    """The type of these values and their shape, with None for an axis on which they differ."""
    names = dict.fromkeys(_type_name(value) for value in values if value is not None)
    shapes = list(map(_shape, values))
    sizes = [str(axis[0] if len(set(axis)) == 1 else None) for axis in zip(*shapes)]
    return printable(" | ".join(names)) + (f"[{', '.join(sizes)}]" if sizes else "")


def _type_name(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | Ragged):
        return type_name(value.dtype)
    return type(value).__name__


def _shape(value: Any) -> tuple[int | None, ...]:
    if isinstance(value, Ragged):
        return len(value), None, *_shape(value.values)[1:]
    return tuple(getattr(value, "shape", ()))


def _images(value: Any) -> Sequence[Any]:
    """The pictures in a value that looks like one, (height, width, channels), or like a batch."""
    if not (isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (3, 4)):
        return ()
    height, width, channels = value.shape[-3:]
    if channels not in (1, 3, 4) or min(height, width) < _LEAST_SIDE:
        return ()
    return [value] if value.ndim == 3 else list(value)


def _text(value: Any) -> str:
    if not (images := _images(value)):
        return cell(value)
    height, width, _ = images[0].shape
    what = "image" if value.ndim == 3 else f"{len(images)} images"
    return f"<{what}, {height} high and {width} wide>"


def _pictures(value: Any) -> str:
    """Thumbnails of pixels or of an image file's bytes. Empty for other values."""
    sources = [value] if isinstance(value, bytes) else _images(value)[:_THUMBNAILS_OF_A_BATCH]
    with suppress(Exception):  # Pillow is an extra, and raises many types for what is no image.
        return " ".join(f'<img src="{_thumbnail(source)}">' for source in sources)
    return ""


def _thumbnail(source: Any) -> str:
    from PIL import Image, ImageOps

    image: Image.Image
    if isinstance(source, bytes):
        image = Image.open(io.BytesIO(source), formats=["JPEG", "PNG", "GIF", "WEBP", "BMP"])
        if image.width * image.height > current_options().max_image_pixels:
            raise ValueError("the image is too large to show")
    else:
        image = Image.fromarray(source[..., 0] if source.shape[-1] == 1 else source)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    ImageOps.exif_transpose(image).convert("RGBA").save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
