"""`from_source`: a user's `Source` as a partitioned source, with checks on all that it gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from feedline.config import KIB, MIB
from feedline.data.arrow import columns_of
from feedline.data.block import Block, join
from feedline.data.columns import Column, Index, Numbers, offsets_of
from feedline.data.cursor import Cursor, Json, Point
from feedline.data.feed import Feed
from feedline.data.lists import concat, describe_type, flatten
from feedline.data.narrowing import Narrowing, large_floats
from feedline.data.structure import Nest, is_table, leaves, map_leaves
from feedline.data.values import OneType, stack, to_column
from feedline.engine.run import Run
from feedline.errors import DataError, excerpt
from feedline.formats.marks import stride_for
from feedline.formats.missing import Gaps
from feedline.plan.digest import digest, summary
from feedline.plan.node import Node, RowWise, argument, tuning
from feedline.sources.cached import rounded_row_bytes, value_bytes
from feedline.sources.custom import Contents, Recipe, Source
from feedline.sources.memory import bytes_of
from feedline.sources.partitions import (
    Mapper,
    PartitionedSource,
    Partitions,
    RandomAccessSource,
    RowRange,
)

_SAMPLE_ROWS = 1024  # or as many as fill a MiB
_WORTH_A_CALL = 64 * KIB  # Fewer bytes between two wanted ranges are quicker to read and drop.


@dataclass(frozen=True, eq=False)
class FromSource(PartitionedSource):
    """Each of the user's partitions is a file. The restart point is a "row" among all of them."""

    kind = "from_source"
    calls_user_code = can_seek = True

    recipe: Recipe = argument()
    contents: Contents = argument()
    first_row: str = argument()  # its digest
    example: Nest = argument()  # All rows must have its fields and types.
    arrow_types: Mapping[str, pa.DataType] = tuning()  # of the sample, if that was a table
    gaps: Gaps = argument()
    row_bytes: int = tuning()  # a power of two, since it decides the loader's order
    kept: Sequence[str] | None = tuning(None)  # the fields that later steps use

    @classmethod
    def of(cls, source: Source, defaults: Any) -> Self:
        """Reads the first rows, on the caller's thread and from the caller's own object."""
        contents = Contents.of(source)
        name, rows = contents.first_with_rows
        types: dict[str, pa.DataType] = {}

        def first_rows(count: int) -> Block:
            data = _read(source, name, 0, count, None, types)
            return Block(data, Numbers(np.arange(count)))

        first = first_rows(1)
        sample = first_rows(min(rows, _SAMPLE_ROWS, MIB // value_bytes(first) + 1))
        row_bytes = rounded_row_bytes(sample)
        example, gaps = map_leaves(_example, sample.data), Gaps.of(sample.data, defaults)
        return cls(
            Recipe.of(source), contents, _digest_of(first.data), example, types, gaps, row_bytes
        )

    def __repr__(self) -> str:
        return f"{self.kind}({self.recipe.kind.__name__})"

    def data_summary(self) -> dict[str, Json]:
        rows = {name: f"{count} rows" for name, count in self.contents.rows.items()}
        return {
            "partitions": summary(rows),
            "order of partitions": digest(ascii(list(rows)).encode()),
            "fingerprint": self.contents.fingerprint,
        }

    def provenance(self) -> Any:
        gaps = self.gaps.defaults, self.gaps.as_float
        return self.kind, self.recipe, self.contents, self.first_row, gaps

    def field_names(self) -> Sequence[str] | None:
        names = self.kept or list(self.example)
        return names if all(isinstance(name, str) for name in names) else None

    def project(self, names: Sequence[str]) -> Node:
        return replace(self, kept=names)

    # Partitions

    @cached_property
    def names(self) -> list[str]:
        return list(self.contents.rows)

    @cached_property
    def whole(self) -> Partitions:
        """The user's own partitions."""
        sizes = np.array(list(self.contents.rows.values()), np.int64)
        return Partitions(np.arange(len(sizes)), np.zeros_like(sizes), sizes)

    def output_count(self, counts: Sequence[int]) -> int:
        return self.whole.rows

    def file_sizes(self) -> Sequence[int]:
        return [rows * self.row_bytes for rows in self.contents.rows.values()]

    def partitions(self, most: int | None = None, mapper: Mapper = map) -> Partitions:
        """Cuts the user's partitions about as finely as marks cut a file."""
        if (key := f"partitions {most}") not in self.memo:
            least, lengths = self.whole.rows // (most or 16_384), self.whole.sizes
            steps = np.array([max(least, stride_for(rows)) for rows in lengths.tolist()])
            counts = -(-lengths // steps)
            files = self.whole.files.repeat(counts)
            starts = (np.arange(len(files)) - offsets_of(counts)[files]) * steps[files]
            sizes = np.minimum(steps[files], lengths[files] - starts)
            self.memo[key] = Partitions(files, starts, sizes)
        return self.memo[key]  # type: ignore[no-any-return]

    def origins_at(self, run: Run, partitions: Partitions, first: int, last: int) -> Index:
        blocks = (self.block_of(run, (), rows) for rows in partitions.ranges(first, last))
        return np.concatenate([block.origins.stacked() for block in blocks])

    def by_number(self, gap: int = 16_384) -> Node:
        if gap * self.row_bytes < _WORTH_A_CALL:
            return self
        return ReadSourceRows(SourceRowNumbers(self), self)

    # Reading

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        return Cursor({"row": cursor.point.get("row", 0) + cursor.skip})

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        row = min(point.get("row", 0), self.whole.rows)
        for block in self.read_positions(run, self.whole, row, self.whole.rows):
            yield block.at(row=row)
            row += len(block)

    def read_ranges(self, run: Run, ranges: Iterable[RowRange]) -> Iterator[Block]:
        caller = run.shared.single(_Caller, partial(_Caller, run))
        step = run.options.rows_per_block(self.row_bytes)
        read = partial(self._read_block, run, caller)
        return iter(run.map(read, self._groups(ranges, step), 2, executor=caller.thread, ramp=True))

    def _groups(self, ranges: Iterable[RowRange], step: int) -> Iterator[list[RowRange]]:
        """The ranges of each block. The first block is short, so that it comes promptly."""
        group, size = list[RowRange](), min(step, _SAMPLE_ROWS)
        room = size
        for file, start, stop in ranges:
            stop = min(stop, self.whole.sizes.item(file))
            while start < stop:
                count = min(room, stop - start)
                group.append(RowRange(file, start, start + count))
                start, room = start + count, room - count
                if not room:
                    yield group
                    size = min(step, 16 * size)
                    group, room = [], size
        if group:
            yield group

    def _read_block(self, run: Run, caller: _Caller, group: Sequence[RowRange]) -> Block:
        """The rows before a range that fails still come."""
        blocks: list[Block] = []
        try:
            source, types = caller.copy_of(self), dict(self.arrow_types)
            for rows in group:
                name = self.contents.names[rows.file]
                data = _read(source, name, rows.start, rows.stop, self.example, types)
                data = self.gaps.columns({field: data[field] for field in self.kept or data})
                blocks.append(self.block_of(run, data, rows))
                caller.has_read = True
        except Exception as error:
            if not (caller.has_read or isinstance(error, DataError)):
                error.add_note(
                    "A pass reads its own copy of the source on another thread, and perhaps in "
                    "another process. Give the source an absolute path or an address, and connect "
                    "in __init__."
                )
            if not blocks:
                raise
            return join(blocks).failing(error)
        return join(blocks)

    def block_of(self, run: Run, data: Nest, rows: RowRange) -> Block:
        name = self.names[rows.file]
        return run.file_block(data, name, name, rows.start, rows.stop - rows.start)


class _Caller:
    """The one thread on which a run calls its sources, and that thread's copies of them."""

    def __init__(self, run: Run) -> None:
        self.thread, self.has_read = run.own_threads(1, "source"), False
        self._copies: WeakKeyDictionary[Recipe, Source] = WeakKeyDictionary()

    def copy_of(self, node: FromSource) -> Source:
        if node.recipe not in self._copies:
            source = node.recipe.make()
            if change := Contents.of(source).change_since(node.contents):
                raise DataError(
                    f"{type(source).__name__} changed after from_source was called: {change}; "
                    "create the dataset again"
                )
            if node.recipe.arguments is not None:
                _check_first_row(source, node)
            self._copies[node.recipe] = source
        return self._copies[node.recipe]

    def close(self) -> None:
        self._copies.clear()


@dataclass(frozen=True, eq=False)
class SourceRowNumbers(RandomAccessSource):
    """Each row's number among all of a source's rows, with the source's origins and cursors."""

    kind = "row_numbers"

    source: FromSource

    @property
    def length(self) -> int:
        return self.source.whole.rows

    def rows_at(self, run: Run, rows: Index) -> Block:
        blocks = [self.source.block_of(run, (), own) for own in _ranges_of(self.source, rows)]
        return join(blocks).with_data(Numbers(rows))


@dataclass(frozen=True, eq=False)
class ReadSourceRows(RowWise):
    """Turns `SourceRowNumbers` into rows, with one call for each run of consecutive numbers."""

    kind = "read_rows"
    deferred = calls_user_code = True

    source: FromSource

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for numbers in run.open(self.input, cursor):
            due, ranges = Feed(iter([numbers])), _ranges_of(self.source, numbers.data.values)
            for rows in run.settle(self.source.read_ranges(run, ranges)):
                yield next(due.pieces(len(rows))).with_data(rows.data)


def _digest_of(data: Nest) -> str:
    return digest(b"".join(map(bytes_of, leaves(data))))


def _check_first_row(copy: Source, node: FromSource) -> None:
    """A copy has new connections, which lack any setting that was made after `__init__`."""
    name, _ = node.contents.first_with_rows
    if _digest_of(_read(copy, name, 0, 1, None, {})) != node.first_row:
        raise DataError(
            f"a new {type(copy).__name__} gives another first row than from_source saw; if the "
            "data has changed, create the dataset again, and otherwise set up its connections and "
            "whatever else cannot be pickled in __init__",
            str(name),
        )


def _example(column: Column) -> Column:
    """The first row that holds a value, since an empty list does not show its items' type."""
    return column.take(np.diff(flatten(column)[0]).astype(bool).argmax(0, keepdims=True))


def _ranges_of(source: FromSource, numbers: Index) -> Iterator[RowRange]:
    return Partitions.of_rows(numbers, source.whole.bounds).ranges(0, len(numbers))


def _read(
    source: Source, name: Any, start: int, stop: int, first: Nest, arrow_types: dict[str, Any]
) -> Nest:
    """One call of `read`, as columns of exactly those rows, typed like the `first` if there is one.

    It adds the types of tables' columns to `arrow_types`.
    """
    call = f"{type(source).__name__}.read({excerpt(name)}, {start}, {stop})"
    parts, count, types = list[Nest](), 0, OneType()

    def refusal(reason: str) -> DataError:
        return DataError(f"{call} {reason}", str(name), record=start)

    for piece in _pieces(source, name, start, stop, call):
        try:
            data = _columns(piece, arrow_types)
        except (TypeError, ValueError) as error:
            raise refusal(f"gave what Feedline cannot use: {error}") from None
        lengths = set(map(len, leaves(data)))
        if len(lengths) > 1:
            raise refusal(
                f"gave fields of different lengths, {excerpt(map_leaves(len, data), 200)}"
            )
        if not any(lengths):
            continue
        count += max(lengths)
        if count > stop - start:
            raise refusal(f"gave more than {stop - start:,} rows; it must leave out row `stop`")
        if not parts:
            first = first or data
            types.check(first)
        try:
            parts.append(types.check(data))
        except TypeError:
            raise refusal(_type_change(first, data)) from None
    if count < stop - start:
        raise refusal(
            f"gave {count:,} of {stop - start:,} rows; check that it counts rows from 0, that "
            "partitions() counts the same rows, and that none was deleted meanwhile"
        )
    return map_leaves(concat, *parts)


def _pieces(source: Source, name: Any, start: int, stop: int, call: str) -> Iterator[Any]:
    try:
        result = source.read(name, start, stop)
        several = isinstance(result, Iterator | list | pa.RecordBatchReader)
        yield from result if several else [result]
    except Exception as error:
        error.add_note(f"in {call}")
        raise


def _columns(piece: Any, arrow_types: dict[str, Any]) -> dict[str, Nest]:
    if isinstance(piece, Mapping):
        return {name: _column(name, values) for name, values in piece.items()}
    if not is_table(piece):
        raise TypeError(f"expected a dict of arrays or a table, not {excerpt(piece)}")
    table = piece if isinstance(piece, pa.Table | pa.RecordBatch) else pa.table(piece)
    # Arrow infers no type from a range whose values are all missing.
    for place, field in enumerate(table.schema):
        if not pa.types.is_null(field.type):
            arrow_types.setdefault(field.name, field.type)
        elif field.name in arrow_types:
            table = table.set_column(
                place, field.name, pa.nulls(len(table), arrow_types[field.name])
            )
    return columns_of(table)


def _column(name: Any, values: Any) -> Nest:
    if isinstance(values, Mapping):
        return {key: _column(f"{name}/{key}", part) for key, part in values.items()}
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return columns_of(pa.table({"values": values}))["values"]
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1:
        values = values.tolist()
    if not isinstance(values, list | tuple):
        return to_column(values)
    if any(value is None for value in values):
        raise TypeError(f"field {name!r} holds None; return an Arrow table, which can hold nulls")
    # Whether the rows of one range happen to be equally long must not decide the column's kind.
    column: Column = stack(values, promote=True)
    if loss := Narrowing().python_loss(large_floats(f"field {name!r}", values, column)):
        raise loss[1]
    return column


def _type_change(first: Nest, data: Nest) -> str:
    if first.keys() != data.keys():
        given, before = excerpt(list(data), 200), excerpt(list(first), 200)
        return f"gave the fields {given}, and the first rows had {before}"
    was, now = (map_leaves(describe_type, nest) for nest in (first, data))
    name = next((name for name in was if was[name] != now[name]), next(iter(was)))
    return (
        f"gave {excerpt(name)} as {now[name]}, and the first rows had {was[name]}; state its type, "
        "as with np.array(values, dtype) or an Arrow schema"
    )
