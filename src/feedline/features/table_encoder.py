"""`TableEncoder`: a vocabulary or quantile buckets for each of many columns, fitted in one pass."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import _native
from feedline.data.columns import Array, Dense, Index, Numbers, offsets_of, type_name
from feedline.data.narrowing import least_rounding_to, survive_float32
from feedline.data.ragged import Ragged
from feedline.data.scalars import widened
from feedline.errors import DataError, excerpt, name_list, no_field, whole
from feedline.features.fit import fit_columns
from feedline.features.vocabulary import Vocabulary
from feedline.plan.node import plan_in
from feedline.storage.commit import write_atomically
from feedline.storage.listing import Path
from feedline.storage.locations import existing_file, store_for
from feedline.storage.store import StorageOptions
from feedline.text.hashes import spelled
from feedline.text.shapes import apply

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

_FORMAT, _VERSION = "feedline.table_encoder", 2


class TableEncoder:
    """Turns categories and numbers into int64 ids. Call it on dict rows or batches of them.

    A field that stacks several columns, as `select(sparse=slice("C1", "C26"))` makes, has a
    vocabulary or boundaries for each, and is encoded in one native call. Other fields pass through.

    Args:
        vocabularies: For each field, a `Vocabulary`, or a list with one for each of its columns.
        boundaries: For each field, sorted numbers, or a list of them for each of its columns. A
            value's id is the number of boundaries at or below it. NaN has the id after those. A
            value that equals a boundary in float32 is at it, whichever type it comes in.
    """

    _version = _VERSION

    def __init__(
        self,
        vocabularies: Mapping[str, Vocabulary | Sequence[Vocabulary]] | None = None,
        boundaries: Mapping[str, Any] | None = None,
    ) -> None:
        self._words = {name: _Words.of(given) for name, given in (vocabularies or {}).items()}
        self._buckets = {name: _Buckets.of(given) for name, given in (boundaries or {}).items()}
        if both := self._words.keys() & self._buckets.keys():
            raise ValueError(f"field {both.pop()!r} cannot have both a vocabulary and boundaries")
        self._fields: dict[str, _Field] = {**self._words, **self._buckets}

    def _compare_exactly(self) -> TableEncoder:
        """Gives the ids of version 1, in which rounding could move a value across a boundary."""
        self._version = 1
        self._buckets = {name: replace(field, exact=True) for name, field in self._buckets.items()}
        self._fields |= self._buckets
        return self

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        vocabularies: str | Iterable[str] = (),
        quantiles: Mapping[str, int] | None = None,
        *,
        min_count: int = 1,
        max_size: int | None = None,
        num_oov_buckets: int = 1,
    ) -> TableEncoder:
        """Fits all fields in one pass over epoch 0. The order of unbatched rows has no effect.

        Args:
            dataset: Dict rows, or batches of them.
            vocabularies: Fields of text, bytes or integers. A `Ragged` field has one vocabulary.
                Its id 0 is left for padding, as it is in the quantiles of such a field.
            quantiles: For each field of numbers, how many buckets of about equal size to make. Ties
                give fewer. Past 100,000 rows, a fixed sample of that many decides.
            min_count: As for `Vocabulary.build`, like `max_size`.
            max_size: The most words in each vocabulary.
            num_oov_buckets: The ids, after each column's words, that unknown and empty ones share.
        """
        if (plan := plan_in(dataset)) is None:
            raise TypeError(f"fit takes a Dataset, not {type(dataset).__name__}")
        if not isinstance(quantiles, Mapping | None):
            raise TypeError(
                f"quantiles must be a dict such as {{'age': 10}}, not {excerpt(quantiles)}"
            )
        buckets = {name: whole("quantiles", n, 2) for name, n in (quantiles or {}).items()}
        names = name_list(vocabularies)
        if not names and not buckets:
            raise ValueError("name the fields to fit, with vocabularies= or quantiles=")
        min_count = whole("min_count", min_count, 1)
        num_oov_buckets = whole("num_oov_buckets", num_oov_buckets, 1)
        return cls(*fit_columns(plan, names, buckets, min_count, max_size, num_oov_buckets))

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(fields, Mapping):
            raise TypeError("a TableEncoder takes dict elements; call it before as_tuple")
        if missing := self._fields.keys() - fields.keys():
            raise no_field(min(missing), fields)
        encoded = {name: field.encode(name, fields[name]) for name, field in self._fields.items()}
        return {**fields, **encoded}

    @property
    def vocabularies(self) -> dict[str, Any]:
        """Each field's `Vocabulary`, or list of them. Fitted ones have their `counts`."""
        return {name: field.for_users(field.parts) for name, field in self._words.items()}

    @property
    def boundaries(self) -> dict[str, Any]:
        """Each field's boundaries, or list of them."""
        return {name: f.for_users([b.copy() for b in f.parts]) for name, f in self._buckets.items()}

    @property
    def sizes(self) -> dict[str, Any]:
        """The number of ids of each field, or a list of them: the rows of its embeddings."""
        return {name: field.for_users(field.sizes) for name, field in self._fields.items()}

    def __repr__(self) -> str:
        return f"<TableEncoder of {excerpt(self.sizes, 300)} ids>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabularies, self.boundaries), self._version

    def __setstate__(self, version: int) -> None:
        if version == 1:
            self._compare_exactly()

    def save(self, path: Path, *, storage_options: StorageOptions = None) -> None:
        """Replaces a file with the vocabularies, their counts and the boundaries, as JSON."""
        write_atomically(*store_for(path, storage_options), self._to_bytes())

    def _to_bytes(self) -> bytes:
        def stored(vocabulary: Vocabulary) -> dict[str, Any]:
            counts = vocabulary.counts
            return vocabulary._to_state() | {"counts": None if counts is None else counts.tolist()}

        content = {
            "format": _FORMAT,
            "version": self._version,
            "vocabularies": {n: f.for_users(map(stored, f.parts)) for n, f in self._words.items()},
            "boundaries": {
                n: f.for_users(b.tolist() for b in f.parts) for n, f in self._buckets.items()
            },
        }
        return json.dumps(content).encode()

    @classmethod
    def load(cls, path: Path, *, storage_options: StorageOptions = None) -> TableEncoder:
        """Reads what `save` wrote."""
        file = existing_file(path, storage_options)
        return cls._from_bytes(file.content(), file.path)

    @classmethod
    def _from_bytes(cls, saved: bytes, path: str | None = None) -> TableEncoder:
        def restored(state: Any) -> Any:
            if isinstance(state, list):
                return list(map(restored, state))
            vocabulary = Vocabulary._from_state(state)
            vocabulary._counts = None if state["counts"] is None else np.array(state["counts"])
            return vocabulary

        try:
            content = json.loads(saved)
            if content["format"] == _FORMAT and content["version"] in (1, _VERSION):
                vocabularies = {n: restored(state) for n, state in content["vocabularies"].items()}
                encoder = cls(vocabularies, content["boundaries"])
                return encoder._compare_exactly() if content["version"] == 1 else encoder
        except (ValueError, KeyError, TypeError) as error:
            raise DataError("this is not a whole file from TableEncoder.save", path) from error
        reason = "this is no TableEncoder of version 1 or 2; if a later Feedline saved it, upgrade"
        raise DataError(reason, path)


@dataclass(frozen=True)
class _Field:
    parts: list[Any]  # one for each column
    stacked: bool  # whether the field's last axis is its columns

    @property
    def sizes(self) -> list[int]:
        raise NotImplementedError

    def ids_of(self, cells: Dense) -> Index:
        """The ids of flat cells, which are whole rows of the columns."""
        raise NotImplementedError

    def for_users(self, parts: Iterable[Any]) -> Any:
        return list(parts) if self.stacked else next(iter(parts))

    def encode(self, name: str, values: Any) -> Any:
        items = values
        while isinstance(items, Ragged) and self.stacked:
            items = items.values if items._rank > 2 else 0
        if self.stacked and np.shape(items)[-1:] != (len(self.parts),):
            raise ValueError(f"field {name!r} must stack {len(self.parts)} columns, as when fitted")
        return apply(lambda cells: Numbers(self.ids_of(cells)), values)


class _Words(_Field):
    @classmethod
    def of(cls, given: Vocabulary | Sequence[Vocabulary]) -> _Words:
        parts = [given] if isinstance(given, Vocabulary) else list(given)
        if not parts or not all(isinstance(part, Vocabulary) for part in parts):
            raise TypeError(f"expected a Vocabulary or a list of them, not {excerpt(given)}")
        return cls(parts, not isinstance(given, Vocabulary))

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.parts))

    @cached_property
    def _tables(self) -> tuple[list[Any], list[Any]] | None:
        """The native tables and their unknown words' ids, if those are all there is to do."""
        unknown = [part._one_unknown_id for part in self.parts]
        alike = len({part._words.dtype.kind in "iu" for part in self.parts}) == 1
        if not alike or None in unknown:
            return None
        return [part._table for part in self.parts], unknown

    def ids_of(self, cells: Dense) -> Index:
        if self._tables:
            self.parts[0]._check_type(cells)
            return _native.find_in_columns(
                self._tables[0], *spelled(cells).buffers(), self._tables[1]
            )
        ids, width = np.empty(len(cells), np.int64), len(self.parts)
        for column, part in enumerate(self.parts):
            ids[column::width] = part._ids_of(cells.take(np.arange(column, len(ids), width))).values
        return ids


@dataclass(frozen=True)
class _Buckets(_Field):
    exact: bool = False  # A value is compared as it comes, with no allowance for rounding.

    @classmethod
    def of(cls, given: Any) -> _Buckets:
        stacked = len(given) > 0 and np.ndim(given[0]) > 0
        parts = [np.array(part, np.float64) for part in (given if stacked else [given])]
        if any(p.ndim != 1 or np.isnan(p).any() or (p[1:] < p[:-1]).any() for p in parts):
            raise ValueError(f"boundaries must be sorted numbers, not {excerpt(given)}")
        return cls(parts, stacked)

    @property
    def sizes(self) -> list[int]:
        return [len(part) + 2 for part in self.parts]

    @cached_property
    def _offsets(self) -> Index:
        return offsets_of(list(map(len, self.parts)))

    @cached_property
    def _wide(self) -> Array:
        """The least value of each bucket."""
        return np.concatenate(self.parts if self.exact else list(map(_lowered, self.parts)))

    @cached_property
    def _narrow(self) -> Array:
        """The same for values that have been rounded to float32."""
        with np.errstate(over="ignore"):
            return np.concatenate(self.parts).astype(np.float32).astype(np.float64)

    @cached_property
    def _keeps_python_floats(self) -> bool:
        """Exact boundaries that were fitted to float32 need Python floats rounded likewise."""
        return not (self.exact and np.array_equal(self._wide, self._narrow))

    def encode(self, name: str, values: Any) -> Any:
        return super().encode(name, widened(values) if self._keeps_python_floats else values)

    def ids_of(self, cells: Dense) -> Index:
        if cells.dtype.kind not in "iufb":
            raise TypeError(f"only numbers fall into buckets, not {type_name(cells.dtype)}")
        least = self._narrow if cells.dtype == np.float32 and not self.exact else self._wide
        values = np.ascontiguousarray(cells.stacked(), np.float64)
        return _native.bucketize(values, least, self._offsets)


def _lowered(boundaries: Array) -> Array:
    """Each boundary takes in the values that equal it in float32, unless that is too coarse."""
    return np.where(survive_float32(boundaries), least_rounding_to(boundaries), boundaries)
