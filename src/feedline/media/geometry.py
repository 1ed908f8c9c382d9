"""Which part of an image to keep, and how that part lies in the stored pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Size: TypeAlias = tuple[int, int]  # height and width
Range: TypeAlias = tuple[float, float]

INTERPOLATIONS = "nearest", "bilinear", "bicubic", "lanczos"  # in the kernels' order

_ATTEMPTS = 10  # at a random crop that fits, as in torchvision
DRAWS = 3 + 2 * _ATTEMPTS  # the random numbers for one image: flip, top, left, and the attempts

# A JPEG decoder shrinks an image by averaging squares, which aliases, and blurs the crop's edge.
# Both stay slight while the crop is this much larger than the result, and has this many pixels.
_HEADROOM, _LEAST_SIDE = 2, 24
_LARGE, _HEADROOM_IF_LARGE = 160, 1.25  # A large result has less detail in each pixel to lose.


class Crop(NamedTuple):
    """A rectangle of the upright image, and that image's size."""

    top: int
    left: int
    height: int
    width: int
    within: Size


class View(NamedTuple):
    """What becomes of an image. Its crop is resized to `scaled`, a window of the result's `size`
    is cut from that, and the window may be flipped. Where the window overhangs, it is padded."""

    crop: Crop
    scaled: Size
    size: Size
    corner: tuple[int, int] = 0, 0  # the window's top and left, in the resized crop
    flipped: bool = False
    orientation: int = 1  # the EXIF orientation that made the image upright

    @property
    def is_padded(self) -> bool:
        return self.size[0] > self.scaled[0] or self.size[1] > self.scaled[1]

    def shown(self, axis: int) -> range:
        """The rows or columns of the resized crop that lie in the window."""
        start = self.corner[axis]
        return range(max(start, 0), min(start + self.size[axis], self.scaled[axis]))

    def filled(self) -> tuple[slice, slice]:
        """The part of the result that is not padding."""
        height, width = len(self.shown(0)), len(self.shown(1))
        top, left = max(-self.corner[0], 0), max(-self.corner[1], 0)
        if self.flipped:
            left = self.size[1] - left - width
        return slice(top, top + height), slice(left, left + width)


class Framing(NamedTuple):
    """The arguments of `decode_image` that decide an image's view."""

    size: Size | None
    crop: str | None
    flip: bool
    resize: int | Size | None
    scale: Range
    ratio: Range

    def view(self, within: Size, draws: Sequence[float]) -> View:
        size, flipped = self.size, self.flip and draws[0] < 0.5
        crop, scaled = whole(within), size or within
        if self.resize:
            scaled = _resized(within, self.resize)
        elif size and self.crop == "random":
            crop = random_crop(within, draws, self.scale, self.ratio)
        elif size and self.crop == "center":
            crop = centered(within, size[1] / size[0])
        elif size and self.crop == "pad":
            factor = min(size[0] / within[0], size[1] / within[1])
            scaled = max(1, round(within[0] * factor)), max(1, round(within[1] * factor))
        size = size or scaled
        corner = _margin(scaled[0] - size[0]), _margin(scaled[1] - size[1])
        return View(crop, scaled, size, corner, flipped)


def _resized(within: Size, resize: int | Size) -> Size:
    """The size that torchvision's `Resize` gives. One number is that of the shorter side."""
    if isinstance(resize, tuple):
        return resize
    return resize * within[0] // min(within), resize * within[1] // min(within)


def _margin(excess: int) -> int:
    """Where a central window starts, rounded as in torchvision's `CenterCrop`."""
    return round(excess / 2) if excess >= 0 else -(-excess // 2)


def whole(within: Size) -> Crop:
    return Crop(0, 0, *within, within)


def centered(within: Size, ratio: float) -> Crop:
    """The largest central crop whose width over its height is `ratio`."""
    height = max(1, min(within[0], round(within[1] / ratio)))
    width = max(1, min(within[1], round(within[0] * ratio)))
    return Crop((within[0] - height) // 2, (within[1] - width) // 2, height, width, within)


def random_crop(within: Size, draws: Sequence[float], scale: Range, ratios: Range) -> Crop:
    """The crop of `RandomResizedCrop`: a uniform area and a log-uniform ratio, tried until they
    fit, at a uniform place. If none fits, it is the central crop of the nearest allowed ratio."""
    narrowest, widest = ratios
    for attempt in range(3, DRAWS, 2):
        area = within[0] * within[1] * (scale[0] + (scale[1] - scale[0]) * draws[attempt])
        ratio = narrowest * (widest / narrowest) ** draws[attempt + 1]
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= within[0] and 0 < width <= within[1]:
            top = int(draws[1] * (within[0] - height + 1))
            return Crop(top, int(draws[2] * (within[1] - width + 1)), height, width, within)
    return centered(within, min(max(within[1] / within[0], narrowest), widest))


def upright(height: int, width: int, orientation: int) -> Size:
    """The size of a stored image once its EXIF orientation is applied."""
    return (width, height) if orientation > 4 else (height, width)


def reduction_for(view: View) -> int:
    """How many times smaller a JPEG can be decoded. It costs far less than resizing."""
    headroom = _HEADROOM if min(view.scaled) < _LARGE else _HEADROOM_IF_LARGE
    spare = min(
        view.crop.height / max(view.scaled[0] * headroom, _LEAST_SIDE),
        view.crop.width / max(view.scaled[1] * headroom, _LEAST_SIDE),
    )
    return 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1


def transform_for(
    view: View, orientation: int, reduction: int, interpolation: str = "bilinear"
) -> tuple[int, ...]:
    """The kernels' `Transform`, which describes the view by the axes of the stored pixels."""
    top, left, height, width, (full_height, full_width) = view.crop
    rows, columns = view.shown(0), view.shown(1)
    first_row, first_column = rows.start, columns.start
    if upside_down := orientation in (3, 4, 7, 8):
        top, first_row = full_height - top - height, view.scaled[0] - rows.stop
    if mirrored := orientation in (2, 3, 6, 7):
        left, first_column = full_width - left - width, view.scaled[1] - columns.stop
    backwards = int(mirrored != view.flipped)
    down = full_height, top, height, view.scaled[0], first_row, len(rows), int(upside_down)
    across = full_width, left, width, view.scaled[1], first_column, len(columns), backwards
    axes = (*across, *down, 1) if orientation > 4 else (*down, *across, 0)
    return *axes, reduction, INTERPOLATIONS.index(interpolation)
