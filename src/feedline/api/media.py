"""The methods of `Dataset` for images and audio."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.errors import whole
from feedline.ops.known_fields import check_fields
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
        crop: Literal["center", "random", "pad"] | None = None,
        flip: bool = False,
        scale: tuple[float, float] = (0.08, 1),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        resize: int | tuple[int, int] | None = None,
        interpolation: str = "bilinear",
        channels: int = 3,
        dtype: str = "uint8",
        orient: bool | None = None,
        boxes: str | int | Sequence[str | int] | None = None,
        masks: str | int | Sequence[str | int] | Mapping[Any, float] | None = None,
        transform: Callable[..., Any] | None = None,
        root: str | os.PathLike[str] | None = None,
        seed: int = 0,
    ) -> Dataset:
        """Replaces a field's encoded image by its pixels, of shape (height, width, channels).

        It decodes, applies the EXIF orientation, crops, resizes with antialiasing and flips, on all
        cores. A field that already holds pixels, as after a `cache`, gets the same steps. To crop
        or flip those, name their `boxes` and `masks` again.

        At an image's own size the pixels are Pillow's, and resized photographs differ from Pillow's
        by under 2 grey levels on average. An animation gives its first frame, and colour profiles
        are ignored. HEIC, JPEG XL, 32-bit and many-band images are errors: decode those in a `map`.
        So is an image of over `max_image_pixels`, which `fl.options` sets. Damage that lies below a
        crop can pass unnoticed until another crop reaches it.

        Args:
            field: A key, a place in a tuple, or None for the whole element. It holds a file's
                bytes, or the Hugging Face Hub's struct of `bytes` and `path`.
            size: The result's (height, width), or one number for a square. By default each image
                keeps its own.
            crop: None to stretch the whole image, "center" for its largest central part of the
                result's proportions, "random" for torchvision's `RandomResizedCrop`, or "pad" to
                fit the whole image in and pad it with zeros.
            flip: Whether to mirror half of the images.
            scale: The least and the most of the image's area that a random crop takes.
            ratio: The least and the most of a random crop's width over its height.
            resize: As in torchvision's `Resize`, the shorter side or the (height, width). With
                `crop="center"`, `size` pixels are then cut out, as by `CenterCrop`.
            interpolation: Pillow's filter: "nearest", "bilinear", "bicubic" or "lanczos".
            channels: 1 for grey, 3 for RGB or 4 for RGBA.
            dtype: "uint16" keeps the values of grey images that have up to 16 bits. "uint8" scales
                them, and refuses an image whose values stay under a quarter of their range.
            orient: Whether the EXIF orientation turns the image. By default it does, but boxes or
                masks that may have been drawn either before or after the turn are an error.
            boxes: The field with each box's xmin, ymin, xmax and ymax as fractions of the image's
                size, or the four fields that have them. They move with the image, and are
                clipped to the crop. One that falls outside is kept with no area.
            masks: Fields of class numbers that move with the image, unblended. A file gives int64
                of shape (height, width). An array keeps its type, and may stack several masks.
                A dict such as `{"mask": 255}` gives the number to pad each with. Padding a mask
                without one is an error, except that a stack gets zeros. JPEG files are refused,
                because their compression changes the numbers.
            transform: Gets each result as a Pillow image, and what it returns takes the field's
                place. It may also be a pipeline of albumentations. The global generators of Python,
                NumPy and PyTorch are seeded for each call, in worker processes. Albumentations, and
                torchvision's and timm's common steps that draw nothing, run on threads. Only
                albumentations can move masks too, and boxes cannot follow a transform.
            root: The field and the masks hold paths, relative to this folder or URL.
            seed: With the epoch and the row's origin, it decides the crop, the flip and what
                `transform` draws. Inputs of `fl.zip` that have one seed get the same crop.
        """
        from feedline.media import image_arguments as checked
        from feedline.media.images import DecodeImage

        step = DecodeImage(
            self._plan,
            field,
            size=checked.size("size", size),
            crop=crop,
            flip=bool(flip),
            channels=channels,
            boxes=checked.box_fields(boxes),
            seed=whole("seed", seed),
            counter=EpochCounter() if flip or crop == "random" else None,
            scale=checked.bounds("scale", scale),
            ratio=checked.bounds("ratio", ratio),
            resize=checked.resize(resize),
            interpolation=getattr(interpolation, "value", interpolation),  # torchvision's enum
            masks=checked.fields(masks),
            mask_fills=checked.mask_fills(masks),
            orient=None if orient is None else bool(orient),
            dtype=checked.dtype(dtype),
        )
        plan = checked.plan_for(step, root, transform)
        checked.check_none_left_behind(step, transform, masks=masks, boxes=boxes)
        check_fields(self._plan, field, step.boxes, step.masks)
        return self._wrap(plan)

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

        A file that was cut short is an error, at the latest when the missing part is wanted, unless
        it states no length, like raw AAC or an MP3 without a Xing or Info tag. Those two also begin
        with about a thousand samples of the encoder's delay. A sample rate under 10 Hz or over
        4 MHz is an error, and so is upsampling by more than 100 times.

        A segment starts at the exact sample, or in WebM within a millisecond. It may pass the end
        by a quarter of a second. MP3 and raw AAC have no index, so a late segment reads the file up
        to there; FLAC and WAV suit long recordings better.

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
        check_fields(self._plan, field, offset, duration)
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
