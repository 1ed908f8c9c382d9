"""Token files: Megatron's pairs of `.bin` and `.idx`, and bare `.bin` files.

A `.bin` holds ids end to end. An `.idx` holds, in little-endian order:

    the header        b"MMIDIDX\\0\\0", version 1 as uint64, the ids' type as a uint8 code, and the
                      lengths of the next two arrays and of the last as uint64
    lengths           int32: the ids in each sequence
    pointers          int64: the byte of the `.bin` at which each sequence starts
    documents         int64: each document's first sequence, and then the number of sequences
    modes             int8 for each sequence, in multimodal data only
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.columns import Array, Index, offsets_of
from feedline.engine.run import Run
from feedline.errors import DataError
from feedline.sources.downloads import ROW_GAP, Download
from feedline.storage.store import File

_MAGIC, _HEADER = b"MMIDIDX\0\0", struct.Struct("<9sQBQQ")
TYPE_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}
# llm.c's files, and so those of nanoGPT's forks, start with 256 int32: magic, version and count.
_LLM_C_HEADER, _LLM_C_TYPES = 1024, {(20240520, 1): "uint16", (20240801, 7): "uint32"}
_REWRITE = "copy or write both files again"


def token_type(dtype: Any) -> np.dtype[Any]:
    resolved: np.dtype[Any] = np.dtype(dtype)
    if resolved.kind not in "iu" or not resolved.isnative:
        raise TypeError(f"dtype must be a plain integer type, such as 'uint16', not {dtype!r}")
    return resolved


@dataclass(frozen=True)
class TokenFile:
    """What the first bytes of a file and its index say. Making one maps nothing."""

    data: File
    dtype: np.dtype[Any]
    index: File | None = None
    sequences: int = 0
    documents: int = 0
    header_bytes: int = 0

    @property
    def tokens(self) -> int:
        return (self.data.size - self.header_bytes) // self.dtype.itemsize

    def open(self, mapped: Callable[[File], Any]) -> "MappedFile":
        return MappedFile(self, mapped)

    @classmethod
    def indexed(cls, data: File, index: File) -> "TokenFile":
        header = index.peek(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise DataError("this is not an index in Megatron's format", index.path)
        _, version, code, sequences, bounds = _HEADER.unpack(header)
        name = next((name for name, known in TYPE_CODES.items() if known == code), None)
        if version != 1 or name is None:
            reason = f"expected version 1 and integer ids, not version {version} and type {code}"
            raise DataError(reason, index.path)
        arrays = index.size - _HEADER.size - 8 * bounds
        if not bounds or arrays not in (12 * sequences, 13 * sequences):
            raise DataError(f"its size does not fit its header; {_REWRITE}", index.path)

        def number(kind: str, offset: int) -> int:
            return int(np.frombuffer(index.peek(8, _HEADER.size + offset), kind, 1)[0])

        dtype, size = np.dtype(name).newbyteorder("<"), 0
        if sequences:
            size = (
                number("<i8", 12 * sequences - 8)
                + number("<i4", 4 * sequences - 4) * dtype.itemsize
            )
        if size != data.size:
            reason = f"it has {data.size:,} bytes, and its index says {size:,}; {_REWRITE}"
            raise DataError(reason, data.path)
        if [number("<i8", 12 * sequences + 8 * n) for n in (0, bounds - 1)] != [0, sequences]:
            raise DataError(f"its documents do not cover its sequences; {_REWRITE}", index.path)
        return cls(data, dtype, index, sequences, bounds - 1)

    @classmethod
    def bare(cls, data: File, dtype: np.dtype[Any] | None) -> "TokenFile":
        head = data.peek(8).ljust(8)
        if name := _LLM_C_TYPES.get(struct.unpack("<2i", head)):
            file = cls(data, np.dtype(name), header_bytes=_LLM_C_HEADER)
            if data.peek(4, 8) != struct.pack("<i", file.tokens):
                raise DataError("its size does not fit its header; copy it again", data.path)
            return file
        if head.startswith(b"\x93NUMPY"):
            raise DataError("this is a .npy file; read it with fl.read_npy", data.path)
        if dtype is None:
            raise DataError(
                "no .idx file lies beside it to say the type of its ids; for a bare file pass "
                "dtype=, such as 'uint16'",
                data.path,
            )
        if data.size % dtype.itemsize:
            reason = f"its {data.size:,} bytes are no whole number of {dtype.name}; check dtype="
            raise DataError(reason, data.path)
        return cls(data, dtype)


class MappedFile:
    """A token file's arrays, straight from the page cache."""

    def __init__(self, file: TokenFile, mapped: Callable[[File], Any]) -> None:
        self.tokens = np.frombuffer(mapped(file.data), file.dtype, offset=file.header_bytes)
        if file.index:
            index, count = mapped(file.index), file.sequences
            self._pointers = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
            self._firsts = np.frombuffer(
                index, "<i8", file.documents + 1, _HEADER.size + 12 * count
            )
            self._lengths = np.frombuffer(index, "<i4", count, _HEADER.size)

    def documents(self, rows: Index) -> tuple[Index, Index]:
        """The first token of each document, and its length: -1 if it lies outside the file."""
        count, size = len(self._pointers), self.tokens.itemsize
        if not count:
            return 0 * rows, 0 * rows
        # Indexing copes with the arrays' odd alignment, where `take` would copy them whole.
        first, last = self._firsts[rows], self._firsts[rows + 1]
        one, other = first.clip(0, count - 1), (last - 1).clip(0, count - 1)
        starts = self._pointers[one] // size
        stops = np.where(last > first, self._pointers[other] // size + self._lengths[other], starts)
        return _checked(first, last, count, starts, stops, len(self.tokens))


def _checked(
    first: Index, last: Index, count: Any, starts: Index, stops: Index, tokens: Any
) -> tuple[Index, Index]:
    sound = (first >= 0) & (first <= last) & (last <= count)
    sound &= (starts >= 0) & (starts <= stops) & (stops <= tokens)
    return np.where(sound, starts, 0), np.where(sound, stops - starts, -1)


def remote_documents(
    run: Run, files: Sequence[TokenFile], numbers: Index, rows: Index
) -> tuple[Index, Index]:
    """`MappedFile.documents` for a row of each numbered file, in two rounds of requests."""
    indexes = [file.index or file.data for file in files]
    facts = np.array([(file.sequences, file.dtype.itemsize, file.tokens) for file in files])
    count, size, tokens = facts[numbers].T

    def entries(width: int, *places: Index) -> Download:
        starts = _HEADER.size + np.concatenate(places)
        return Download(
            run, indexes, np.tile(numbers, len(places)), starts, starts + width, ROW_GAP
        )

    first, last = entries(16, 12 * count + 8 * rows).result().view("<i8").reshape(-1, 2).T
    top = np.maximum(count - 1, 0)
    one, other = first.clip(0, top), (last - 1).clip(0, top)
    pointers, lengths = (
        entries(8, 4 * count + 8 * one, 4 * count + 8 * other),
        entries(4, 4 * other),
    )
    starts, latest = pointers.result().view("<i8").reshape(2, -1) // size
    stops = np.where(last > first, latest + lengths.result().view("<i4"), starts)
    return _checked(first, last, count, starts, stops, tokens)


def index_of(lengths: Array, dtype: np.dtype[Any]) -> list[Any]:
    """The parts of the index of documents that are one sequence each."""
    count = len(lengths)
    return [
        _HEADER.pack(_MAGIC, 1, TYPE_CODES[dtype.name], count, count + 1),
        lengths.astype("<i4"),
        (offsets_of(lengths)[:-1] * dtype.itemsize).astype("<i8"),
        np.arange(count + 1, dtype="<i8"),
    ]
