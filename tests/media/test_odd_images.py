"""Images of more than 8 bits, and those whose metadata cannot be read."""

import struct
import zlib

import numpy as np
import pytest
from pictures import difference, encoded, picture
from PIL import Image

import feedline as fl

RAMP = np.arange(200, dtype=np.uint16).reshape(10, 20)


def decoded(file, *size, **how):
    [image] = fl.from_tensor_slices([file]).decode_image(None, *size, **how)
    return image


def tiff(bits, byte, zero_is_black=1, bands=1):
    pixels = byte * (8 * bits * bands)
    tags = {256: 8, 257: 8, 258: bits, 259: 1, 262: zero_is_black, 273: 8, 277: bands, 278: 8}
    entries = [struct.pack("<HHII", tag, 3, 1, n) for tag, n in (tags | {279: len(pixels)}).items()]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory


def pgm(values, white):
    return b"P5 20 10 %d\n" % white + values.astype(">u2").tobytes()


def deep_colour_png(value):
    header, line = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">x3H", *[value] * 3)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(line), b"IEND"
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_white_stays_white_at_any_depth():
    tiffs = tiff(16, b"\xff"), tiff(12, b"\xff"), tiff(8, b"\0", 0), tiff(16, b"\0", 0)
    pgms = (pgm(RAMP * 0 + white, white) for white in (1000, 65535))
    for file in *tiffs, *pgms, deep_colour_png(65535):
        assert decoded(file).min() == 255


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_small_values_in_16_bits_are_kept_or_refused(kind):
    file = encoded(Image.fromarray(RAMP), kind)
    with pytest.raises(fl.DataError, match="16-bit image whose values end at 199.*dtype='uint16'"):
        decoded(file)
    kept = decoded(file, dtype="uint16", channels=1)
    assert kept.dtype == np.uint16 and np.array_equal(kept[..., 0], RAMP)
    assert not decoded(encoded(Image.fromarray(RAMP * 0), kind)).any()


def test_deep_values_are_those_of_the_file():
    assert np.array_equal(decoded(pgm(RAMP * 5, 1000), dtype="uint16")[..., 2], RAMP * 5)
    assert (decoded(tiff(12, b"\xff"), dtype="uint16") == 4095).all()
    for dtype in "uint8", "uint16":
        with pytest.raises(fl.DataError, match="16-bit values would be lost"):
            decoded(deep_colour_png(200), dtype=dtype)


@pytest.mark.parametrize(
    "how", [{"crop": "random"}, {"crop": "pad"}, {"crop": "center", "resize": 50}]
)
def test_deep_images_get_the_same_steps(how):
    grey = picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)

    def crops(image, dtype):
        files = fl.from_tensor_slices([encoded(image, "PNG", orientation=7)] * 6)
        return next(iter(files.decode_image(None, 40, flip=True, dtype=dtype, **how).batch(6)))

    assert difference(crops(grey, "uint8"), crops(deep, "uint16") / 257) < 0.5


def test_a_tiff_of_many_bands_is_not_called_damaged():
    with pytest.raises(fl.DataError, match="is a TIFF file.*bands"):
        decoded(tiff(8, b"\1", bands=5))


def test_unreadable_metadata_does_not_fail_sound_pixels():
    image, broken = picture(12, 16), b"Exif\0\0no tiff header here"
    for file in (
        encoded(image, "PNG", exif=broken),
        encoded(image, "WEBP", exif=broken, lossless=True),
        encoded(image, "PNG", icc_profile=bytes(2 << 20)),
        encoded(image, "PNG", icc_profile=b"profile").replace(b"ICC Profile", b"ICC Pro___e"),
    ):
        assert np.array_equal(decoded(file), image)
    cmyk = image.convert("CMYK")
    assert np.array_equal(decoded(encoded(cmyk, exif=broken, dpi=(72, 72))), decoded(encoded(cmyk)))
