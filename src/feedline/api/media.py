"""The methods of `Dataset` for images and audio."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.errors import one_of, whole
from feedline.plan.node import EpochCounter

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class MediaMethods(DatasetBase):
    @must_use
    def decode_image(
        self,
        field: str | int | None,
        size: int | tuple[int, int] | None = None,
        *,
        crop: Literal["center", "random"] | None = None,
        flip: bool = False,
        channels: int = 3,
        boxes: str | int | Sequence[str | int] | None = None,
        root: str | os.PathLike[str] | None = None,
        seed: int = 0,
    ) -> Dataset:
        """Replaces a field's encoded image by uint8 pixels, of shape (height, width, channels).

        It decodes, applies the EXIF orientation, crops, resizes with antialiasing and flips, on all
        cores. A field that already holds pixels, as after a `cache`, gets the same steps.

        Args:
            field: A key, a place in a tuple, or None for the whole element. It holds a file's
                bytes, or the Hugging Face Hub's struct of `bytes` and `path`.
            size: The result's (height, width), or one number for a square. By default each image
                keeps its own.
            crop: None to resize the whole image, "center" for its largest central part of the
                result's proportions, or "random" for torchvision's `RandomResizedCrop`.
            flip: Whether to mirror half of the images.
            channels: 1 for grey, 3 for RGB or 4 for RGBA.
            boxes: The field with each box's xmin, ymin, xmax and ymax as fractions of the upright
                image's size, or the four fields that have them. They move with the crop and flip.
            root: The field holds paths, relative to this folder or URL.
            seed: With the epoch and the row's origin, it decides the crop and the flip.
        """
        from feedline.media.images import DecodeImage
        from feedline.media.paths import with_files

        one_of("crop", crop, None, "center", "random")
        one_of("channels", channels, 1, 3, 4)
        if crop and size is None:
            raise ValueError(f"crop={crop!r} needs the size of the result, such as size=224")
        shape = None
        if size is not None:
            sides = size if isinstance(size, Sequence) else (size, size)
            if len(sides) != 2:
                raise ValueError(f"size must be one number or (height, width), not {size!r}")
            shape = whole("size", sides[0], 1), whole("size", sides[1], 1)
        edges = () if boxes is None else (boxes,) if isinstance(boxes, str | int) else tuple(boxes)
        if boxes is not None and len(set(edges)) not in (1, 4):
            raise ValueError("boxes must be one field, or the four of xmin, ymin, xmax and ymax")
        counter = EpochCounter() if flip or crop == "random" else None
        seed = whole("seed", seed)
        plan = with_files(self._plan, field, root)
        return self._wrap(
            DecodeImage(plan, field, shape, crop, bool(flip), channels, edges, seed, counter)
        )

    @must_use
    def decode_audio(
        self,
        field: str | int | None,
        rate: int | None = None,
        *,
        seconds: float | None = None,
        seed: int = 0,
        offset: str | int | None = None,
        duration: str | int | None = None,
        channels: int | None = 1,
        root: str | os.PathLike[str] | None = None,
    ) -> Dataset:
        """Replaces a field's WAV, FLAC, Ogg, MP3, M4A or WebM file by float32 samples.

        Args:
            field: As for `decode_image`.
            rate: The sample rate to convert to, in Hz. Without it, all recordings must have one.
            seconds: Takes a random excerpt of this length, or pads a shorter recording with zeros.
            seed: With the epoch and the row's origin, it decides where the excerpt starts.
            offset: The field that says where a row's segment starts, in seconds. Only the segment
                is decoded. A missing value stands for 0.
            duration: The field with the segment's length in seconds. A missing value stands for
                the rest of the recording.
            channels: 1 mixes them into an array of shape (frames,). Another number gives
                (frames, channels), and repeats a mono recording. None keeps each recording's own.
            root: The field holds paths, relative to this folder or URL. Each file is opened when
                its row is due, and only what the segment needs is read.
        """
        from feedline.media.audio import DecodeAudio
        from feedline.media.paths import Root

        if seconds is not None and not 0 < (seconds := float(seconds)) < math.inf:
            raise ValueError(f"seconds must be a positive number, not {seconds}")
        for name, given in ("offset", offset), ("duration", duration):
            if not isinstance(given, str | int | None):
                raise TypeError(f"{name} must name the field that holds it, and is {given!r}")
        return self._wrap(
            DecodeAudio(
                self._plan,
                field,
                None if rate is None else whole("rate", rate, 1),
                seconds,
                whole("seed", seed),
                None if seconds is None else EpochCounter(),
                offset,
                duration,
                None if channels is None else whole("channels", channels, 1),
                None if root is None else Root(root),
            )
        )
