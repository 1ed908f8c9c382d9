"""Origins: a source's number and a row's, packed into one int64."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree

from feedline.data.block import Block
from feedline.data.columns import Column, Index, Numbers, Strings
from feedline.data.lists import flatten, leaf_of, with_leaf
from feedline.data.structure import leaves, map_named
from feedline.errors import DataError, printable

ROW_BITS = 40
ROW_MASK = (1 << ROW_BITS) - 1
_MOST_SOURCES = 1 << (63 - ROW_BITS)
_PASS_DEFAULTS = "; pass defaults="  # how the remedy for a missing value begins


class Source(NamedTuple):
    name: str
    identity: str  # what stays the same when a folder moves


class Origins:
    """The sources that one run has seen. Their numbers depend on timing and never leave the run."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}  # of each group's first source
        self._firsts = [0]
        self._groups: list[Callable[[int], Source]] = []
        self._lock = threading.Lock()

    def base(self, name: str, identity: str) -> int:
        """The origin of row 0 of a source."""
        return self.group((name, identity), 1, lambda _: Source(name, identity)) << ROW_BITS

    def group(self, key: Hashable, size: int, source_at: Callable[[int], Source]) -> int:
        """Numbers many sources at once, and gives the first number. Names are made on demand."""
        with self._lock:
            if key not in self._numbers:
                if (first := self._firsts[-1]) + size > _MOST_SOURCES:
                    reason = f"one pass reads at most {_MOST_SOURCES:,} files"
                    raise DataError(f"{reason}; pack them into shards")
                self._groups.append(source_at)
                self._firsts.append(first + size)
                self._numbers[key] = first
            return self._numbers[key]

    def source(self, number: int) -> Source:
        group = bisect_right(self._firsts, number) - 1
        return self._groups[group](number - self._firsts[group])

    def sources(self) -> list[Source]:
        return list(map(self.source, range(self._firsts[-1])))

    def unpack(self, origins: Column) -> dict[str, Column]:
        """Origins as users see them."""
        packed: Any = leaf_of(origins)
        numbers, places = sources_in(packed.values.ravel())
        names = [self.source(n).name.encode(errors="backslashreplace").decode() for n in numbers]
        files = Strings.from_objects(names).take(places)
        return {
            "file": with_leaf(origins, files.reshape(len(packed), packed.shape)),
            "row": with_leaf(origins, Numbers(packed.values & ROW_MASK)),
        }

    def locate(self, origin: int) -> tuple[str, int]:
        return self.source(origin >> ROW_BITS).name, origin & ROW_MASK

    def describe(self, block: Block, row: int) -> str:
        """Where an element came from, for a message."""
        file, number = self.locate(int(first_origins(block)[row]))
        start = "the batch that starts with " if block.origins.rank else ""
        return f"{start}row {number} of {printable(file)}"

    def error(self, reason: str, block: Block, row: int) -> DataError:
        return self._error_at(reason, int(first_origins(block)[row]))

    def _error_at(self, reason: str, origin: int) -> DataError:
        file, number = self.locate(origin)
        cause, remedy, _ = reason.partition(_PASS_DEFAULTS)
        if remedy and not _takes_defaults(file):
            reason = f"{cause}; fill it in first, as a masked array's filled(value) does"
        return DataError(reason, file, record=number)

    def cut_at_first(self, faults: Sequence[tuple[int, str]], block: Block) -> Block:
        """The block, ending in an error at the first of some (row, reason) pairs."""
        if not faults:
            return block
        row, reason = min(faults)
        return block.failing_at(row, self.error(reason, block, row))

    def deliverable(self, block: Block) -> Block:
        """The block, cut short with an error at the first value that users cannot be given."""
        if not any(column.first_undeliverable() for column in leaves(block.data)):
            return block
        found = []

        def examine(name: str, column: Column, path: list[Any]) -> None:
            if fault := column.first_undeliverable():
                found.append((fault[0], f"{name} {fault[1]}", path, column))

        paths = optree.tree_map_with_path(lambda path, _: list(path), block.data)
        map_named(examine, block.data, paths)
        row, reason, path, column = min(found, key=lambda fault: fault[0])
        bounds, origins = flatten(block.origins.slice(row, row + 1))
        _, values = flatten(column.slice(row, row + 1))
        inner = values.first_undeliverable()  # In a batch, name the row itself.
        place = inner[0] * int(bounds[-1]) // len(values) if inner else 0
        origin = int(origins.stacked()[place])
        in_list = column.rank - leaf_of(column).rank > block.origins.rank
        if (in_list or len(path) > 1) and _takes_defaults(self.locate(origin)[0]):
            reason = _with_nested_remedy(reason, path)
        return block.failing_at(row, self._error_at(reason, origin))


def _takes_defaults(source: str) -> bool:
    """Whether the function that made a source has `defaults=`. Most that read no file do not."""
    return source in ("<from_arrow>", "<from_ray>") or not source.startswith("<")


def _with_nested_remedy(reason: str, path: list[Any]) -> str:
    """Says how `dtype=` and `defaults=` name a value inside a list or a struct.

    It suggests no default, since only the user knows what an absent value means. A chat's turn
    without a weight counts fully, for instance, and 0 would leave it out of training.
    """
    cause, remedy, _ = reason.partition(_PASS_DEFAULTS)
    if not (remedy and path and all(isinstance(key, str) for key in path)):
        return reason
    return (
        f"{cause}; pass the reader dtype={{{path[0]!r}: 'json'}} to keep the nulls, or "
        f"defaults={{{'/'.join(path)!r}: value}} with the value that a missing one stands for"
    )


def first_origins(block: Block) -> Index:
    """The origin of each element's first row."""
    bounds, origins = flatten(block.origins)
    values: Index = origins.stacked()
    return values[np.minimum(bounds[:-1], len(values) - 1)]


def sources_in(origins: Index) -> tuple[list[int], Index]:
    """The distinct source numbers among some origins, and each origin's place in that list."""
    numbers = origins >> ROW_BITS
    low, high = numbers.min(initial=_MOST_SOURCES), numbers.max(initial=-1)
    if high - low < 64:
        return list(range(low, high + 1)), numbers - low
    distinct, places = np.unique(numbers, return_inverse=True)
    return distinct.tolist(), places


class Lineage:
    """Every source row behind elements that were made of several, by the element's key.

    An origin names only one row of a pack, a window or a zipped pair. A run keeps this record only
    while it answers `Loader.origins`.
    """

    def __init__(self) -> None:
        self._members: dict[int, Index] = {}

    def members(self, block: Block) -> list[Index]:
        """The origins behind each element."""
        assert block.keys is not None
        bounds, origins = flatten(block.origins)
        own = np.split(origins.stacked(), bounds[1:-1])
        return [self._members.get(key, rows) for key, rows in zip(block.keys.tolist(), own)]

    def note(self, merged: Block, rows: Block, starts: Index, stops: Index) -> None:
        """Notes that element i of `merged` was made of rows[starts[i]:stops[i]]."""
        assert merged.keys is not None
        members = self.members(rows)
        for key, start, stop in zip(merged.keys.tolist(), starts.tolist(), stops.tolist()):
            self._members[key] = np.concatenate([np.zeros(0, np.int64), *members[start:stop]])

    def note_side_by_side(self, parts: Sequence[Block]) -> None:
        assert parts[0].keys is not None
        merged = list(map(np.concatenate, zip(*map(self.members, parts))))
        self._members.update(zip(parts[0].keys.tolist(), merged))
