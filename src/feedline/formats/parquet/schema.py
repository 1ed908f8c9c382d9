"""The columns of a Parquet dataset: which they are, their types, and where each file has them."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from feedline.config import MIB, current_options
from feedline.data.arrow import is_number, without_index
from feedline.errors import DataError, excerpt, name_list
from feedline.formats.missing import by_field, in_no_file
from feedline.formats.parquet.arrow_file import Unreadable
from feedline.formats.parquet.footer import Footer, footers
from feedline.formats.parquet.pages import knows_codecs
from feedline.formats.parquet.sizes import Field
from feedline.formats.parquet.types import completed, leaf_types, plain_type, requested
from feedline.storage.store import File

_SAMPLE_ROWS, _SAMPLE_FILES = 10_000, 64  # as for the formats whose types are inferred
ANY = "\0"  # stands for a file's first column, which is read if it has none of those wanted


class Schema:
    """The first file's columns and types, as `columns=`, `dtype=` and `defaults=` change them.

    Attributes:
        optional: The columns that `defaults=` names, and so fills where a file lacks them.
    """

    def __init__(
        self,
        files: Sequence[File],
        columns: Sequence[str] | None,
        dtype: Any,
        defaults: Any,
        recover: bool,
    ) -> None:
        self._all_columns, self._recover = columns is None, recover
        self._identity, self._int96_unit = uuid.uuid4(), "us"
        self._last: tuple[pa.Schema, dict[str, Field]] | None = None  # Most files are alike.

        readable = self._readable(files)
        file, footer = next(readable)
        if not footer.schema.names:  # An empty dataset is written as a file without columns.
            file, footer = next((pair for pair in readable if pair[1].schema.names), (file, footer))
        stored = {field.name: field for field in footer.schema}
        defaults = defaults if isinstance(defaults, Mapping) else {}
        added = self._added_later(files, stored, defaults, dtype)
        stored |= added
        names = [*without_index(footer.schema), *added] if columns is None else name_list(columns)
        self.optional = frozenset(by_field(defaults, stored))
        if dtype is not None and not isinstance(dtype, Mapping):
            dtype = dict.fromkeys(names, dtype)
        asked = by_field(dtype or {}, stored)
        for argument, given in ("columns", names), ("dtype", asked):
            if unknown := [name for name in given if name not in stored]:
                listed = excerpt(list(stored), 400)
                reason = f"{argument} names {unknown[0]!r}, but the columns are {listed}"
                raise DataError(reason, file.path)
        current_options().check_columns(len(names), file.path)
        self.types = {name: plain_type(stored[name]) for name in names}
        if len(self.types) < len(names):
            raise ValueError(f"the columns need distinct names, not {excerpt(names, 400)}")

        self._complete_types(footer for _, footer in islice(readable, _SAMPLE_FILES - 1))
        self.asked = frozenset(asked).intersection(names)  # the columns that `dtype=` names
        self.types |= {name: requested(self.types[name], asked[name], name) for name in self.asked}
        # While a row group is read, each column holds a dictionary and a page, about a MiB in all.
        column_chunk = max(footer.sizes, default=0) // max(len(stored), 1)
        self.reader_bytes_per_column = min(2 * column_chunk, MIB)
        self.may_stack_late = self._may_stack_late(file, footer)
        if self.asked and self._int96_asked_as_nanoseconds(footer):
            self._int96_unit = "ns"

    @property
    def may_lack_columns(self) -> bool:
        return bool(self.optional)

    def footer(self, file: File) -> Footer:
        return footers.get(self._identity, file, self._int96_unit)

    def fields(self, file: File, footer: Footer) -> dict[str, Field]:
        """Where a file stores each column."""
        if (last := self._last) and last[0].equals(footer.schema):
            return last[1]
        names = footer.schema.names
        extra = set(without_index(footer.schema) if self._all_columns else ()) - set(self.types)
        if unmatched := set(self.types).difference(names, self.optional) | extra:
            name = excerpt(min(unmatched))
            reason = (
                f"column {name} is not in every file; pass columns= with those that are, or "
                f"defaults={{{name}: value}} to fill it"
            )
            raise DataError(reason, file.path)
        fields, first = {}, 0
        for name, kind in zip(names, footer.schema.types):
            if name in fields and name in self.types:
                raise DataError(f"two columns are called {excerpt(name)}; rename one", file.path)
            leaves = range(first, first + sum(1 for _ in leaf_types(kind)))
            fields[name] = Field(name, leaves, is_number(kind))
            fields.setdefault(ANY, fields[name])
            first = leaves.stop
        self._last = footer.schema, fields
        return fields

    def absent(self, file: File, name: str, rows: int) -> pa.Array:
        """A column that the file does not store."""
        return pa.nulls(rows, self.types[name])

    def _may_stack_late(self, file: File, footer: Footer) -> bool:
        """A shuffle that stacks holds whole row groups. PyArrow's would take twice the memory."""
        return file.store.is_local and knows_codecs(footer)

    def _added_later(
        self, files: Sequence[File], first: Mapping[str, Any], defaults: Any, dtype: Any
    ) -> dict[str, pa.Field]:
        """The columns that `defaults=` names and the first file lacks, as the last file that has
        each stores it. One that no file has needs a type from `dtype=`."""
        added: dict[str, pa.Field] = {}
        wanted = [name for name in by_field(defaults, first) if name not in first]
        for _, footer in self._readable(files[::-1], lenient=True) if wanted else ():
            stored = {field.name: field for field in footer.schema}
            for key in wanted:
                if key not in added and (name := next(iter(by_field({key: 0}, stored)))) in stored:
                    added[key] = stored[name]
            if len(added) == len(wanted):
                break
        for key in wanted:
            if key not in added and not (isinstance(dtype, Mapping) and key in dtype):
                raise ValueError(in_no_file(key, list(first)))
        fields = (added.get(key) or pa.field(key, pa.null()) for key in wanted)
        return {field.name: field for field in fields}

    def integers_with_nulls(self, files: Sequence[File]) -> tuple[list[str], dict[File, int]]:
        """The integer columns that may have nulls in the sample, and its rows in each file.

        The footers clear most columns, so that making a dataset seldom decodes anything.
        """
        integers = [
            name
            for name, kind in self.types.items()
            if pa.types.is_integer(kind) and name not in self.asked and name not in self.optional
        ]
        sample = self._sample(files) if integers else {}
        suspects: dict[str, None] = {}
        for file, rows in sample.items():
            footer = self.footer(file)
            fields = self.fields(file, footer)
            nulls = footer.chunks["nulls"][: footer.starts.searchsorted(rows)]
            suspects |= {n: None for n in integers if nulls[:, fields[n].leaves.start].any()}
        return list(suspects), sample

    def all_integers(self, files: Sequence[File]) -> tuple[list[str], dict[File, int]]:
        """`integers_with_nulls`, where footers cannot clear any column."""
        integers = (name for name, kind in self.types.items() if pa.types.is_integer(kind))
        return [name for name in integers if name not in self.asked], self._sample(files)

    def _sample(self, files: Sequence[File]) -> dict[File, int]:
        """How many of the dataset's first rows lie in each file."""
        sample: dict[File, int] = {}
        left = _SAMPLE_ROWS
        for file, footer in self._readable(files):
            if rows := min(left, int(footer.starts[-1])):
                sample[file], left = rows, left - rows
            if not left or len(sample) == _SAMPLE_FILES:
                break
        return sample

    def _readable(
        self, files: Sequence[File], lenient: bool = False
    ) -> Iterator[tuple[File, Footer]]:
        """The files whose footers are sound. The first file must be, unless damage is skipped
        or the caller is `lenient`."""
        found = lenient
        for file in files:
            try:
                footer = self.footer(file)
            except Unreadable as damage:
                if not found and (not self._recover or file is files[-1]):
                    raise DataError(str(damage), file.path) from None
            else:
                found = True
                yield file, footer

    def _complete_types(self, later: Iterator[Footer]) -> None:
        """A column that is all null in the first file may have no type there."""
        untyped = list(self.types)
        while untyped := [name for name in untyped if pa.null() in leaf_types(self.types[name])]:
            if (footer := next(later, None)) is None:
                return
            for name in set(untyped).intersection(footer.schema.names):
                other = plain_type(footer.schema.field(name))
                self.types[name] = completed(self.types[name], other)

    def _int96_asked_as_nanoseconds(self, footer: Footer) -> bool:
        """Spark's INT96 timestamps reach the year 9999, so they are read in microseconds. PyArrow
        takes one unit for a whole file, so nanoseconds must be asked for in all such columns."""
        stored = map(footer.metadata.schema.column, range(footer.metadata.num_columns))
        names = {column.path for column in stored if column.physical_type == "INT96"}
        return {self.types[name] for name in names if name in self.types} == {pa.timestamp("ns")}
