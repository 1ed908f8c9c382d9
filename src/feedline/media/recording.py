"""An open recording, whichever library decodes it."""

from typing import Protocol

from feedline.data.columns import Array
from feedline.media.fields import BadFile


class Recording(Protocol):
    rate: int
    frames: int | None  # if the file states them

    def read(self, start: int, count: int | None) -> Array:
        """Float32 of shape (frames, channels), fewer if the recording ends. Call it only once."""


def damaged(cause: str) -> BadFile:
    return BadFile(f"is damaged, or is not audio ({cause})")
