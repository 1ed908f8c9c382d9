"""The kernels in native/media."""

from typing import Any, TypeAlias

from feedline._native import Scan
from feedline.data.columns import Array, Index, Packed
from feedline.formats.scanned import Frames

_Job: TypeAlias = tuple[Any, tuple[int, ...], Array]  # the source, its transform and the result

LIBJPEG_TURBO: str | None

def jpeg_header(file: Any, /) -> tuple[int, int, int] | None:
    """The height, width and EXIF orientation of a file that `decode_jpegs` takes."""

def decode_jpegs(jobs: list[_Job], channels: int, /) -> list[str]:
    """What is wrong with each file, or an empty string."""

def resize(jobs: list[_Job], channels: int, /) -> None: ...
def scan_tar(data: Any, scan: Scan, /) -> Frames: ...
def tar_files(
    data: Any, starts: Index, ends: Index, /
) -> tuple[Packed, list[bytes], Index, Index, Index, Index]:
    """The fields of `SampleFiles` in tar.h."""
