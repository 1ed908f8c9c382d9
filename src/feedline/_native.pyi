"""The kernels in native/, apart from those for media. Their headers document them."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Buffer: TypeAlias = Any  # anything contiguous with the buffer protocol
_Integers: TypeAlias = NDArray[np.int64]
_Packed: TypeAlias = tuple[NDArray[np.uint8], _Integers]  # strings: their bytes and offsets
_Frames: TypeAlias = tuple[_Integers, _Integers, list[tuple[int, Damage]], int, int]
_Dialect: TypeAlias = tuple[str, bool, str | None, str | None]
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

class Dicts:
    def __init__(self, columns: dict[Any, Any], /) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> dict[Any, Any]: ...

class CountingIterator:
    _rows: Iterator[Any]
    _taken: int
    def __init__(self) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

class Collector:
    rows: int
    nbytes: int
    def extend(self, elements: Iterator[Any], most_bytes: int) -> list[Any]: ...
    def finish(self) -> Any: ...

class WordTable:
    def __init__(self, data: _Buffer, offsets: _Integers, /) -> None: ...
    def find(self, word: _Buffer, /) -> int: ...
    def count(
        self, data: _Buffer, offsets: _Buffer, column: int, width: int, weights: _Buffer, /
    ) -> None: ...
    def counted(self, least: int, /) -> tuple[_Packed, _Integers]: ...
    def find_all(self, data: _Buffer, offsets: _Integers, absent: int, /) -> _Integers: ...

def random_keys(seed: int, first: int, count: int, /) -> NDArray[np.uint64]: ...
def sort_order(keys: NDArray[np.uint64], /) -> _Integers: ...
def permutations(seeds: Sequence[int], rows: int, /) -> _Integers: ...
def fisher_yates(seed: int, rows: int, /) -> _Integers: ...
def expand_ranges(starts: _Integers, offsets: _Integers, /) -> _Integers: ...
def gather(
    columns: Sequence[tuple[int | None, list[Any]]],
    index: _Integers,
    rotations: Sequence[tuple[int, ...]],
    /,
) -> list[Any]: ...
def take_turns(columns: Sequence[tuple[int, list[Any]]], turns: int, /) -> list[Any]: ...
def gather_stacking(
    out: NDArray[np.uint8],
    parts: list[Any],
    index: _Integers,
    rotations: Sequence[tuple[int, ...]],
    /,
) -> None: ...
def take_strings(data: _Buffer, offsets: _Integers, index: _Integers, /) -> _Packed: ...
def join_strings(parts: Iterable[_Packed], /) -> _Packed: ...
def pad_runs(
    values: _Buffer, filler: _Buffer, starts: _Integers, offsets: _Integers, size: int, /
) -> NDArray[np.uint8]: ...
def draw_lots(rows: _Integers, seeds: NDArray[np.uint64], /) -> NDArray[np.float64]: ...
def parse_float32(
    data: _Buffer, offsets: _Integers, nulls: int, /
) -> NDArray[np.float32] | None: ...
def parse_float64(
    data: _Buffer, offsets: _Integers, nulls: int, /
) -> NDArray[np.float64] | None: ...
def fingerprint(text: _Buffer, /) -> int: ...
def fingerprints(data: _Buffer, offsets: _Integers, buckets: int, /) -> NDArray[np.uint64]: ...
def fingerprint_text_array(array: NDArray[Any], buckets: int, /) -> NDArray[np.uint64]: ...
def rank_words(data: _Buffer, offsets: _Integers, counts: _Integers, /) -> _Integers: ...
def find_in_columns(
    tables: Sequence[WordTable], data: _Buffer, offsets: _Buffer, absent: Sequence[int], /
) -> _Integers: ...
def bucketize(values: _Buffer, boundaries: _Buffer, offsets: _Buffer, /) -> _Integers: ...
def crc32c(data: _Buffer, /) -> int: ...
def crc32c_portable(data: _Buffer, /) -> int: ...
def starts_with_record(data: _Buffer, /) -> bool: ...
def frame_record(payload: _Buffer, /) -> bytes: ...
def scan_records(data: _Buffer, scan: Scan, /) -> _Frames: ...
def scan_lines(data: _Buffer, scan: Scan, newline: str, skip_blank: bool, /) -> _Frames: ...
def scan_sentences(data: _Buffer, scan: Scan, newline: str, comments: bool, /) -> _Frames: ...
def split_words(data: _Buffer, offsets: _Integers, /) -> tuple[_Packed, _Integers]: ...
def pack(data: _Buffer, starts: _Integers, ends: _Integers, /) -> _Packed: ...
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
def cut_views(
    array: NDArray[Any], bounds: _Integers, counts: _Integers | None, /
) -> list[NDArray[Any]]: ...
def to_text_list(data: _Buffer, offsets: _Integers, /) -> list[str]: ...
def to_bytes_array(data: _Buffer, offsets: _Integers, /) -> NDArray[np.object_]: ...
def pack_text_array(array: NDArray[Any], /) -> _Packed: ...
def put_text_rows(array: NDArray[Any], rows: _Integers, values: NDArray[Any], /) -> None: ...
def pack_objects(objects: Iterable[Any], text: bool, /) -> _Packed: ...

class JsonToken(enum.Enum):
    NULL = 0
    BOOL = 1
    NUMBER = 2
    STRING = 3
    LIST = 4
    OBJECT = 5

class JsonType(enum.Enum):
    BOOL = 0
    INT = 1
    UINT = 2
    FLOAT32 = 3
    FLOAT64 = 4
    TEXT = 5
    JSON = 6
    LIST = 7
    OBJECT = 8

class JsonProblem(enum.Enum):
    NO_VALUE = 0
    NO_KEY = 1
    NO_COLON = 2
    NO_COMMA = 3
    OPEN_STRING = 4
    CONTROL = 5
    BAD_ESCAPE = 6
    EXTRA_TEXT = 7
    NOT_UTF8 = 8
    TOO_DEEP = 9
    WRONG_TYPE = 10
    FRACTION = 11
    OUT_OF_RANGE = 12
    ROUNDED = 13
    LONE_SURROGATE = 14
    REPEATED_KEY = 15
    UNKNOWN_KEY = 16

class JsonSchema:
    def __init__(
        self, fields: Sequence[tuple[int, str, JsonType, int, bool]], max_depth: int, /
    ) -> None: ...
    def parse(
        self, data: _Buffer, starts: _Integers, ends: _Integers, /
    ) -> tuple[list[tuple[Any, Any, Any]], list[tuple[int, JsonProblem, int, int]]]: ...

def survey_json(
    data: _Buffer,
    starts: _Integers,
    ends: _Integers,
    keys: set[str] | None,
    opaque: set[str] | None,
    max_depth: int,
    max_keys: int,
    /,
) -> list[tuple[int, str | None, list[int], JsonToken, bool, bool]]: ...
def scan_json(data: _Buffer, scan: Scan, in_array: bool, /) -> _Frames: ...
def quote_json(data: _Buffer, offsets: _Integers, /) -> _Packed: ...
def scan_csv(data: _Buffer, scan: Scan, dialect: _Dialect, portable: bool = False) -> _Frames: ...
def split_record(record: str, dialect: _Dialect, most: int, /) -> list[str] | None: ...
def decode_plain_line(line: Any, defaults: list[Any], delimiter: str, /) -> list[Any] | None: ...
def count_fields(
    data: _Buffer, starts: _Integers, ends: _Integers, dialect: _Dialect, /
) -> list[int]: ...
def count_looks(
    data: _Buffer, offsets: _Integers, width: int, point: str, markers: Sequence[str], /
) -> _Integers: ...
def decode_csv(
    data: _Buffer,
    starts: _Integers,
    ends: _Integers,
    dialect: _Dialect,
    fields: int,
    positions: _Integers,
    rules: Sequence[tuple[Any, ...]],
    rule_numbers: _Integers,
    outputs: Sequence[tuple[int, int, bool]],
    portable: bool,
    /,
) -> tuple[
    list[tuple[Any, _Integers | None, Any, bool]],
    tuple[_Integers, _Integers],
    tuple[_Integers, _Integers, _Packed],
    _Integers,
]: ...
def join_csv(
    data: _Buffer,
    offsets: _Integers,
    valid: NDArray[np.bool_],
    rows: int,
    firsts: _Integers,
    strides: _Integers,
    styles: _Integers,
    /,
) -> _Packed: ...
def column_chunks(footer: _Buffer, /) -> _Integers: ...
def join_encodings(encodings: list[Any], /) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...
def number_segments(
    ends: _Integers, cuts: _Integers, segments: NDArray[np.int64], positions: NDArray[np.int64], /
) -> None: ...
def copy_ids(
    ids: _Buffer,
    width: int,
    is_signed: bool,
    starts: _Integers,
    lengths: _Integers,
    places: _Integers,
    out: NDArray[np.int32],
    /,
) -> int: ...
def read_ranges(
    ranges: Sequence[tuple[bytes, int, int, int, int]], /
) -> NDArray[np.uint8] | None: ...

class MapWatch:
    def __init__(self, map: Any, faulted: NDArray[np.int64], number: int, /) -> None: ...

class ArrowColumns:
    @property
    def rows(self) -> int: ...
    @property
    def width(self) -> int: ...
    def stack(self, start: int, count: int, /) -> NDArray[np.uint8] | None: ...

class PageDecoder:
    def __init__(
        self, chunks: Sequence[tuple[int, int, int, bool]], codec: int, rows: int, /
    ) -> None: ...
    def read(
        self, file: int, rows: int, buffers: list[Any], decompress: Any, crc32: Any, /
    ) -> list[NDArray[np.uint8] | None] | None: ...

def arrow_columns(batch: Any, picks: _Integers, type: str, /) -> ArrowColumns | None: ...
