"""Marks: the offsets of some of a file's records, at which reading can begin."""

import math
from typing import Any

from feedline.data.columns import Index
from feedline.storage.restart_points import RestartPoint, is_large
from feedline.storage.store import File


def stride_for(rows: int) -> int:
    """The rows between marks: the power of two at or just above the square root of their number."""
    return 1 << math.isqrt(max(rows - 1, 0)).bit_length()


class Marks:
    """Collects the offset of every `stride_for(rows)`th record while a file is read or written."""

    def __init__(self) -> None:
        self.rows = 0
        self.offsets: list[int] = []
        self.restart_points: list[RestartPoint] = []  # of a compressed file that is being written

    def wanted(self, count: int) -> range:
        """Which of the next `count` records `add` will keep."""
        stride = stride_for(self.rows + count)
        return range(-self.rows % stride, count, stride)

    def add(self, offsets: Index) -> None:
        old, new = stride_for(self.rows), stride_for(self.rows + len(offsets))
        self.offsets = self.offsets[:: new // old] + offsets[-self.rows % new :: new].tolist()
        self.rows += len(offsets)

    def entry(self, file: File, framing: str, seekable: bool) -> dict[str, Any]:
        """The "offsets" cut a file into partitions. A large compressed file stays one partition,
        and its marks are "shortcuts", which only say where reading a row can begin."""
        entry = {"rows": self.rows, "offsets": self.offsets if seekable else None}
        if not seekable and is_large(file):
            entry["shortcuts"] = self.offsets
        return signature_of(file, framing) | entry


def signature_of(file: File, framing: str) -> dict[str, Any]:
    return {"size": file.size, "stamp": file.stamp, "framing": framing}
