"""Finding out whether images are sound, by decoding all of each at the smallest scale."""

from dataclasses import dataclass

import numpy as np

from feedline import _media
from feedline.data.block import Block
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.formats.base import Faults
from feedline.media import geometry, pillow
from feedline.media.fields import BadFile, files_in, named


def checked_size(file: memoryview, pixel_limit: int) -> geometry.Size:
    """The upright image's size. Raises `BadFile` if any part of the image cannot be decoded."""
    if not (header := _media.jpeg_header(file)):
        image = pillow.PillowImage(file, pixel_limit)
        image.decode(8 if min(image.header[:2]) >= 8 else 1)
        return geometry.upright(*image.header)
    pillow.check_pixels(header[0], header[1], pixel_limit)
    size = geometry.upright(*header)
    transform = geometry.transform_for(
        geometry.View(geometry.whole(size), (1, 1), (1, 1)), header[2], 8
    )
    if cause := _media.decode_jpegs([(file, transform, np.empty(1, np.uint8))], 1)[0]:
        raise pillow.damaged(cause)
    return size


@dataclass(frozen=True, eq=False)
class CheckImages(ParallelStep):
    """Leaves the rows as they are, and fails at those whose image is damaged."""

    kind = "check_images"

    field: str

    def convert(self, run: Run, rows: Block) -> Converted:
        faults: Faults = {}
        for row, file in enumerate(files_in(rows, self.field, self.kind)):
            try:
                checked_size(file, run.options.max_image_pixels)
            except BadFile as fault:
                faults[row] = f"{fault.reason}; replace it, or pass --skip-errors to leave it out"
        return Converted(rows, named(faults, rows.data, self.field))
