"""Fields of images: their sizes, the damaged ones, and a few to show."""

import base64
import io
import re
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from feedline.config import MIB
from feedline.data.block import Block
from feedline.data.columns import Column, Strings, numpy_view
from feedline.data.lists import flatten
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.inspection.sketches import Spread
from feedline.media.fields import BadFile

_SIGNATURES = {
    "image/jpeg": r"\xff\xd8\xff",
    "image/png": r"\x89PNG\r\n\x1a\n",
    "image/gif": r"GIF8[79]a",
    "image/webp": r"(?s:RIFF....WEBP)",
}
_ANY = f"^(?:{'|'.join(_SIGNATURES.values())})"
_PER_FIELD = 8  # images to show
_MOST_DAMAGED = 100  # to list
_THUMBNAIL = 256  # pixels on the longer side
_PER_TASK = 16  # images that a thread checks at a time


class Gallery:
    """What all fields share: their first images as data URLs, and the first damaged ones."""

    def __init__(self) -> None:
        self.urls: dict[str, list[str]] = defaultdict(list)
        self.damaged: list[str] = []
        self._room = 12 * MIB

    def show(self, field: str, image: bytes) -> None:
        kinds = [kind for kind, start in _SIGNATURES.items() if re.match(start.encode(), image)]
        if kinds and len(image) <= self._room:
            self._room -= len(image)
            self.urls[field].append(f"data:{kinds[0]};base64,{base64.b64encode(image).decode()}")


class ImageSurvey:
    """The images of one field. Without Pillow they are only counted and shown as they are.

    Args:
        certain: Whether every value should be an image. Otherwise only the values that start like
            one are looked at.
    """

    def __init__(self, name: str, gallery: Gallery, certain: bool) -> None:
        self._name, self._gallery, self._certain = name, gallery, certain
        self.count = self.damaged = 0
        self.heights, self.widths = Spread(), Spread()

    def add(self, run: Run, block: Block, column: Column) -> None:
        if column.dtype.kind != "O":
            return
        bounds, cells = flatten(column)
        if not isinstance(cells, Strings) or cells.is_text:
            return
        alike = numpy_view(pc.match_substring_regex(cells.flat, _ANY), bool) & cells.presence()
        places = np.flatnonzero(alike | self._certain).tolist()
        self.count += len(places)
        files = [cells.data.data[cells.offsets[n] : cells.offsets[n + 1]] for n in places]
        if not (files and find_spec("PIL")):
            for file in files[: _PER_FIELD - len(self._gallery.urls[self._name])]:
                self._gallery.show(self._name, bytes(file))
            return

        sizes = []
        for place, file, found in zip(places, files, _sizes(run, files)):
            if isinstance(found, str):
                self._note(run, block, int(bounds.searchsorted(place, "right")) - 1, found)
                continue
            sizes.append(found)
            if len(self._gallery.urls[self._name]) < _PER_FIELD:
                self._gallery.show(self._name, _thumbnail(bytes(file), found))
        heights, widths = np.array(sizes, np.int64).reshape(-1, 2).T
        self.heights.add(heights)
        self.widths.add(widths)

    def _note(self, run: Run, block: Block, row: int, reason: str) -> None:
        self.damaged += 1
        if len(self._gallery.damaged) < _MOST_DAMAGED:
            keys = block.data.get("__key__") if isinstance(block.data, dict) else None
            sample = f" of {excerpt(keys.stacked()[row], 200)}" if keys else ""
            error = run.origins.error(f"field {self._name!r}{sample} {reason}", block, row)
            self._gallery.damaged.append(str(error))


def _sizes(run: Run, files: list[memoryview]) -> list[tuple[int, int] | str]:
    """Each image's size, or what is wrong with it."""
    from feedline.media.check import checked_size

    def size_of(file: memoryview) -> tuple[int, int] | str:
        try:
            return checked_size(file, run.options.max_image_pixels)
        except BadFile as fault:
            return fault.reason

    tasks = (files[first : first + _PER_TASK] for first in range(0, len(files), _PER_TASK))
    return list(chain(*run.map(lambda some: list(map(size_of, some)), tasks, size_of=lambda _: 0)))


def _thumbnail(file: bytes, size: tuple[int, int]) -> bytes:
    """The file itself, if it is small and browsers show it."""
    from PIL import Image, ImageOps

    if max(size) > _THUMBNAIL or not re.match(_ANY.encode(), file):
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(file))
            image.thumbnail((_THUMBNAIL, _THUMBNAIL))
            small = io.BytesIO()
            ImageOps.exif_transpose(image).convert("RGB").save(small, "JPEG")
            return small.getvalue()
    return file
