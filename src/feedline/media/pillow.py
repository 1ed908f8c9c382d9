"""Decoding through Pillow: every image but the JPEGs that the kernel takes."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from feedline.data.columns import Array
from feedline.media.fields import BadFile
from feedline.media.geometry import View
from feedline.storage.signatures import HEAD, kind_in

try:
    from PIL import Image, JpegImagePlugin
except ImportError as error:
    raise ImportError("images need Pillow: pip install 'feedline[images]'") from error

# Pillow knows more formats, but some of those start other programs.
_FORMATS = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_UNSUPPORTED = {
    "HEIF": re.compile(rb"....ftyp(hei[cx]|hev[cx]|mif1|msf1)", re.DOTALL),
    "JPEG XL": re.compile(rb"\xff\x0a|....JXL ", re.DOTALL),
}
_PNG, _TIFF = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_METADATA = b"iCCP", b"iTXt", b"tEXt", b"zTXt"
_TURN_BACK = {  # undoes an orientation
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}
_LEAST_PEAK = 64  # of a 16-bit image in 8 bits; the values of 14-bit sensors stay below it
_BITS, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274  # tags of TIFF and EXIF


def check_pixels(height: int, width: int, limit: int) -> None:
    if height * width > limit:
        raise BadFile(
            f"has {width:,} x {height:,} pixels, over the limit of {limit:,}",
            "if the image is sound, raise the limit with fl.options(max_image_pixels=...)",
        )


def damaged(cause: object) -> BadFile:
    return BadFile(f"is damaged ({cause})")


@contextmanager
def _blaming(file: memoryview) -> Iterator[None]:
    try:
        yield
    except (BadFile, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadFile(
            "has more pixels than Pillow allows",
            "if the image is sound, raise both PIL.Image.MAX_IMAGE_PIXELS and "
            "fl.options(max_image_pixels=...)",
        ) from None
    except Image.UnidentifiedImageError:
        head = bytes(file[:HEAD])
        if name := next((name for name, start in _UNSUPPORTED.items() if start.match(head)), None):
            raise BadFile(
                f"is a {name} image, which Pillow does not read",
                "convert it to JPEG, or decode it in a map",
            ) from None
        if head.startswith(_TIFF):
            raise BadFile(
                "is a TIFF file that Pillow cannot open, perhaps for its bands or its sample type",
                "decode it in a map, as with tifffile",
            ) from None
        kind, remedy = kind_in(head) or ("", "")
        if kind and "image" not in kind:
            raise BadFile(f"is {kind}", remedy) from None
        start = f"it starts with {head[:16]!r}" if head else "it is empty"
        raise damaged(f"no image is recognised; {start}") from None
    except Exception as error:  # Pillow's plugins raise all kinds.
        raise damaged(error) from None


class PillowImage:
    """An image whose size is known. A JPEG is decoded only when its reduction is."""

    def __init__(self, file: memoryview, pixel_limit: int, orient: bool = True) -> None:
        Image.init()
        self._file = file
        with _blaming(file):
            try:
                self._open(file, pixel_limit, orient)
            except (ValueError, SyntaxError, Image.UnidentifiedImageError):
                if file[: len(_PNG)] != _PNG:
                    raise
                self._open(_without_metadata(file), pixel_limit, orient)
        orientation = _orientation(self._image) if orient else 1
        self.header = self._image.height, self._image.width, orientation
        self.orientation = max(orientation, self._turned) if orient else 1

    def _open(self, file: bytes | memoryview, pixel_limit: int, orient: bool) -> None:
        formats = [name for name in _FORMATS if name in Image.OPEN]
        image: Any = Image.open(io.BytesIO(file), formats=formats)
        check_pixels(image.height, image.width, pixel_limit)
        self.is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
        self._white = _white_in(image, file)
        is_tiff = image.format == "TIFF"
        self._zero_is_white = is_tiff and image.tag_v2.get(_PHOTOMETRIC) == 0
        self._turned = _orientation(image) if is_tiff else 1
        if not self.is_jpeg:  # Loading finds a PNG's orientation, and applies a TIFF's.
            image.load()
        if not orient and self._turned != 1:
            image = image.transpose(Image.Transpose[_TURN_BACK[self._turned]])
        self._image = image

    def decode(self, reduction: int, mode: str = "RGB") -> Any:
        with _blaming(self._file):
            self._image.draft(mode, (self.header[1] // reduction, self.header[0] // reduction))
            self._image.load()
        return self._image

    def pixels(self, channels: int, reduction: int) -> Array:
        """The stored pixels in 8 bits."""
        image = self.decode(reduction, mode := _MODES[channels])
        if (values := self._deep_grey()) is not None:
            levels = values.astype(np.uint32) * 256 // (self._white + 1)
            image = Image.fromarray(levels.astype(np.uint8))
        # Sensors and depth maps store small numbers in 16 bits, and no header tells their range.
        if self._white == 65535 and np.asarray(image.convert("RGB")).max() < _LEAST_PEAK:
            if values is None:
                raise _deep_colour()
            if values.any():
                raise BadFile(
                    f"is a 16-bit image whose values end at {values.max():,}, so 8 bits would "
                    "leave it dark or black",
                    "pass dtype='uint16', and scale the values in a map or in the model",
                )
        with _blaming(self._file):
            if image.mode == "P" and "transparency" in image.info:
                image = image.convert("RGBA")
            return np.asarray(image if image.mode == mode else image.convert(mode))

    def deep_pixels(self, channels: int) -> Array:
        """The upright pixels, with the values that the file has."""
        if (values := self._deep_grey()) is None:
            if self._white > 255 or self._image.format in ("AVIF", "JPEG2000"):
                raise _deep_colour()
            values = self.pixels(channels, 1)
        return _upright(values, self.header[2]).astype(np.uint16)

    def classes(self) -> Array:
        """The upright mask: a palette's indices, or the grey values."""
        if self.is_jpeg:
            raise BadFile(
                "is a JPEG, whose compression changes class numbers",
                "make an array of classes in a map, as with np.array(Image.open(file)) > 127",
            )
        image = self.decode(1, self._image.mode)
        values = np.asarray(image)
        if image.format == "PPM" and image.mode in ("L", "I"):
            values = self._unstretched()
        if values.ndim == 3:
            colours = values[..., :-1] if image.mode.endswith("A") else values
            if self._white > 255 or (colours != values[..., :1]).any():
                raise BadFile(
                    "is a mask of colours", "turn those into an array of class numbers in a map"
                )
            values = values[..., 0]
        if image.mode == "F" and (values % 1).any():
            raise BadFile("is a mask of fractions", "decode it to an array in a map")
        return _upright(values, self.header[2])

    def _deep_grey(self) -> Array | None:
        """The values of a grey image that has 9 to 16 bits."""
        image = self._image
        if image.format == "PPM" and image.mode == "I":
            return self._unstretched()
        if image.mode in ("I", "F"):
            raise BadFile("has signed or 32-bit samples, of unknown range", "decode it in a map")
        if not image.mode.startswith("I;16"):
            return None
        values = np.asarray(image).astype(np.uint16)
        return self._white - values if self._zero_is_white else values

    def _unstretched(self) -> Array:
        """Pillow stretches the values of a PGM file to the whole range of 8 or 16 bits."""
        factor = self._white / (255 if self._image.mode == "L" else 65535)
        return np.rint(np.asarray(self._image) * factor).astype(np.uint16)  # type: ignore[no-any-return]


def _white_in(image: Any, file: bytes | memoryview) -> int:
    """The largest value that an unloaded image's samples can have, if they have up to 16 bits."""
    if image.format == "PNG":
        return 65535 if file[24] == 16 else 255  # the bit depth in its header
    if image.format == "PPM" and image.mode not in ("1", "F") and image.tile[0][0] != "raw":
        return int(image.tile[0][3][-1])
    if image.format == "TIFF" and image.mode not in ("I", "F"):
        return (1 << int(np.max(image.tag_v2.get(_BITS, 1)))) - 1
    is_deep = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
    return 65535 if is_deep else 255


def _deep_colour() -> BadFile:
    return BadFile(
        "is a colour image of which Pillow reads only 8 bits, and its 16-bit values would be lost",
        "decode it in a map, as with OpenCV, and pass the arrays on with dtype='uint16'",
    )


def _without_metadata(png: memoryview) -> bytes:
    """Pillow gives up at a colour profile or a text that is very long or has a wrong checksum."""
    kept, start = [png[: len(_PNG)]], len(_PNG)
    while start + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        if kind not in _PNG_METADATA:
            kept.append(png[start : start + length + 12])
        start += length + 12
    return b"".join(kept)


def _orientation(image: Any) -> int:
    with suppress(Exception):  # Unreadable metadata is no reason to refuse the pixels.
        if (stated := image.getexif().get(_ORIENTATION)) in range(1, 9):
            return int(stated)
    return 1


def _upright(pixels: Array, orientation: int) -> Array:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def resize_deep(pixels: Array, view: View, interpolation: str, out: Array) -> None:
    """What the kernel does for 8 bits. Grey pixels fill all of the result's channels."""
    top, left, height, width, _ = view.crop
    crop = np.atleast_3d(pixels)[top : top + height, left : left + width].astype(np.float32)
    rows, columns = view.shown(0), view.shown(1)
    planes = (Image.fromarray(crop[..., channel]) for channel in range(crop.shape[2]))
    resample = Image.Resampling[interpolation.upper()]
    scaled = np.dstack([np.asarray(plane.resize(view.scaled[::-1], resample)) for plane in planes])
    shown = scaled[rows.start : rows.stop, columns.start : columns.stop]
    out[:] = np.rint(shown[:, ::-1] if view.flipped else shown).clip(0, 65535)


def premultiplied(pixels: Array) -> Array:
    """RGBA that can be resized without the colour of transparent pixels bleeding into the rest."""
    return np.asarray(Image.fromarray(pixels).convert("RGBa"))


def unpremultiplied(pixels: Array) -> Array:
    image = Image.frombytes("RGBa", pixels.shape[1::-1], pixels.tobytes())
    return np.asarray(image.convert("RGBA"))
