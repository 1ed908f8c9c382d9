import enum
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Buffer: TypeAlias = Any  # anything contiguous with the buffer protocol
_Integers: TypeAlias = NDArray[np.int64]
_Packed: TypeAlias = tuple[NDArray[np.uint8], _Integers]
_Frames: TypeAlias = tuple[_Integers, _Integers, list[tuple[int, Damage]], int, int]
_Key: TypeAlias = tuple[str, Kind, bool]

class Damage(enum.Enum):
    TOO_LONG = 0
    TRUNCATED = 1
    LENGTH_CRC = 2
    PAYLOAD_CRC = 3
    UNCLOSED_QUOTE = 4
    STRAY_QUOTE = 5

class Kind(enum.Enum):
    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3

class Problem(enum.Enum):
    MALFORMED = 0
    WRONG_KIND = 1
    UNLISTED = 2

class Scan:
    def __init__(self, final: bool, recover: bool, max_rows: int, max_bytes: int, /) -> None: ...

def random_keys(seed: int, first: int, count: int, /) -> NDArray[np.uint64]: ...
def sort_order(keys: NDArray[np.uint64], /) -> _Integers: ...
def crc32c(data: _Buffer, /) -> int: ...
def crc32c_portable(data: _Buffer, /) -> int: ...
def crc32c_in_hardware() -> bool: ...
def starts_with_record(data: _Buffer, /) -> bool: ...
def frame_record(payload: _Buffer, /) -> bytes: ...
def scan_records(data: _Buffer, scan: Scan, /) -> _Frames: ...
def scan_lines(data: _Buffer, scan: Scan, newline: str, skip_blank: bool, /) -> _Frames: ...
def scan_csv(
    data: _Buffer, scan: Scan, delimiter: str, spaced: bool, quoted: bool, /
) -> _Frames: ...
def pack(data: _Buffer, starts: _Integers, ends: _Integers, /) -> _Packed: ...
def split_csv(
    data: _Buffer,
    starts: _Integers,
    ends: _Integers,
    positions: _Integers,
    delimiter: str,
    spaced: bool,
    quoted: bool,
    /,
) -> tuple[_Packed, NDArray[np.uint8], NDArray[np.int32]]: ...
def split_record(
    record: str, delimiter: str, spaced: bool, quoted: bool, /
) -> list[str] | None: ...
def parse_examples(
    data: _Buffer, starts: _Integers, ends: _Integers, keys: Sequence[_Key], exhaustive: bool, /
) -> tuple[
    list[tuple[Any, NDArray[np.int32], bool, NDArray[np.int32] | None]],
    list[tuple[int, Problem, bytes, Kind]],
]: ...
def survey_examples(
    data: _Buffer, starts: _Integers, ends: _Integers, /
) -> tuple[list[tuple[bytes, Kind, bool]], int]: ...
def encode_examples(features: Sequence[tuple[Any, ...]], rows: int, framed: bool, /) -> _Packed: ...
def to_text_array(data: _Buffer, offsets: _Integers, /) -> NDArray[Any]: ...
def to_bytes_array(data: _Buffer, offsets: _Integers, /) -> NDArray[np.object_]: ...
def pack_text_array(array: NDArray[Any], /) -> _Packed: ...
def pack_objects(objects: Iterable[Any], text: bool, /) -> _Packed: ...
