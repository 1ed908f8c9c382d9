"""Reading Examples and SequenceExamples, with a given schema or an inferred one."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from feedline import _native
from feedline._native import Kind, Problem
from feedline.config import current_options
from feedline.data.columns import (
    BYTES,
    EXACT_IN_FLOAT64,
    TEXT,
    Array,
    Column,
    Dense,
    Numbers,
    Strings,
    offsets_of,
)
from feedline.data.cursor import Json
from feedline.data.lists import Lists, concat
from feedline.data.ragged import fill_value
from feedline.data.structure import Nest
from feedline.data.utf8 import invalid_utf8
from feedline.data.values import to_column
from feedline.errors import DataError, excerpt
from feedline.formats.base import Chunk, Faults, Projection, Spans, joined_spans
from feedline.formats.missing import blank, defaults_by_name
from feedline.formats.tfrecord.features import Feature, FixedLen, VarLen, kind_of
from feedline.formats.tfrecord.records import Records
from feedline.plan.digest import summary
from feedline.storage.store import File

_DTYPES = {Kind.INT64: np.dtype(np.int64), Kind.FLOAT: np.dtype(np.float32)}
_MISSING = "is missing; give its FixedLen a default=, or use VarLen"


@dataclass(frozen=True)
class Schema:
    features: dict[str, Feature]
    inferred: bool = False  # if so, absent features stay missing and unknown ones are errors
    as_float: set[str] = field(default_factory=set)
    projected: bool = False  # It lists only the features in use, so no other is unknown.

    @classmethod
    def given(cls, features: Mapping[str, Feature]) -> Self:
        for name, feature in features.items():
            if not isinstance(name, str) or not isinstance(feature, FixedLen | VarLen):
                raise TypeError(
                    "features must map names to fl.FixedLen(shape, dtype) or fl.VarLen(dtype), "
                    f"not {name!r} to {excerpt(feature)}"
                )
        if not features:
            raise ValueError("features is empty; leave it out to read every feature")
        return cls(dict(features))

    @classmethod
    def infer(cls, sample: Spans, file: str | None = None) -> Self:
        """FixedLen for the features that always have one length in the sample, else VarLen."""
        found, _ = _native.survey_examples(*sample)
        current_options().check_columns(len(found), file)
        keys = [(_text(name), kind, sequence) for name, kind, sequence in found]
        if len({name for name, _, _ in keys}) < len(keys):
            raise DataError("a feature and a feature list share a name; pass features=", file)
        features: dict[str, Feature] = {}
        as_float = set()
        # A few at a time: sparse data could have far more features times rows than bytes.
        for start in range(0, len(keys), 256):
            some = keys[start : start + 256]
            parsed, faults = _native.parse_examples(*sample, some, False)
            bad = [row for row, problem, _, _ in faults if problem is Problem.MALFORMED]
            for (name, kind, sequence), (values, counts, _, _) in zip(some, parsed):
                if sequence:
                    lengths = set(counts.tolist())
                else:
                    counts = np.delete(counts, bad)
                    lengths = set(counts.tolist()) - {-1}  # A record that lacks the feature has -1.
                dtype = _DTYPES.get(kind, BYTES)
                if len(lengths) != 1 or (length := lengths.pop()) < 1:
                    features[name] = VarLen(dtype, sequence=sequence)
                    continue
                features[name] = FixedLen(() if length == 1 else length, dtype, sequence=sequence)
                if kind is Kind.INT64 and counts.min() < 0 and _exact_as_float(values):
                    as_float.add(name)
        return cls(features, True, as_float)

    def with_defaults(self, defaults: Any) -> Self:
        fixed = {n: f for n, f in self.features.items() if isinstance(f, FixedLen)}
        chosen = defaults_by_name(defaults, {name: f.dtype for name, f in fixed.items()})
        changed = {name: replace(fixed[name], default=value) for name, value in chosen.items()}
        return replace(
            self, features=self.features | changed, as_float=self.as_float - set(changed)
        )

    def parse(self, spans: Spans) -> tuple[dict[str, Column], Faults]:
        keys = [(name, kind_of(f.dtype), f.sequence) for name, f in self.features.items()]
        parsed, problems = _native.parse_examples(
            *spans, keys, self.inferred and not self.projected
        )
        faults = {
            row: self._explain(problem, _text(name), kind) for row, problem, name, kind in problems
        }
        columns = {}
        for (name, feature), (raw, counts, uniform, steps) in zip(self.features.items(), parsed):
            values, wrong = _typed(raw, feature.dtype)
            found: Faults = {}
            if wrong:
                ends = np.maximum(counts, 0).cumsum()
                found = {int(ends.searchsorted(i, "right")): reason for i, reason in wrong.items()}
            if isinstance(feature, VarLen):
                column: Column = Lists(offsets_of(np.maximum(counts, 0)), values, ragged=True)
            else:
                column = self._fixed(name, feature, values, counts, uniform, found)
            if steps is not None:
                column = Lists(offsets_of(np.maximum(steps, 0)), column, ragged=True)
                found = {column.row_of(step): reason for step, reason in found.items()}
                if isinstance(feature, FixedLen) and feature.default is None and not self.inferred:
                    found |= dict.fromkeys(np.flatnonzero(steps < 0).tolist(), _MISSING)
            columns[name] = column
            faults = {row: f"feature {excerpt(name)} {why}" for row, why in found.items()} | faults
        return columns, faults

    def _fixed(
        self,
        name: str,
        feature: FixedLen,
        values: Dense,
        counts: Array,
        uniform: bool,
        faults: Faults,
    ) -> Column:
        size = math.prod(feature.shape)
        if isinstance(values, Numbers):
            values.as_float = name in self.as_float
        if uniform and (not len(counts) or counts[0] == size):
            return values.reshape(len(counts), feature.shape) if feature.shape else values

        required = feature.default is None and (feature.sequence or not self.inferred)
        for row in np.flatnonzero((counts != size) & ((counts >= 0) | required)).tolist():
            if counts[row] < 0:
                faults[row] = _MISSING
            else:
                where = "the first records have" if self.inferred else "its FixedLen shape needs"
                faults[row] = (
                    f"has {counts[row]} values, where {where} {size}; "
                    "read it with fl.VarLen in features="
                )
        if feature.default is None:
            filler: Column = blank(values, size)
        else:
            filler = to_column(
                np.broadcast_to(fill_value(feature.default, feature.dtype).ravel(), size)
            )
        starts = np.where(counts == size, offsets_of(np.maximum(counts, 0))[:-1], len(values))
        filled = concat(values, filler).take((starts[:, None] + np.arange(size)).ravel())
        return cast(Dense, filled).reshape(len(counts), feature.shape)

    def _explain(self, problem: Problem, name: str, kind: Kind) -> str:
        if problem is Problem.MALFORMED:
            return "the record is not a tf.train.Example; read_records gives its raw bytes"
        if problem is Problem.UNLISTED:
            return (
                f"feature {excerpt(name)} is not in the first records, from which the schema was "
                "inferred; pass features= with the ones to read"
            )
        wanted = kind_of(self.features[name].dtype).name.lower()
        return (
            f"feature {excerpt(name)} holds {kind.name.lower()} values, not {wanted}; "
            "pass its right dtype in features="
        )


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _exact_as_float(values: Array) -> bool:
    return bool(((values >= -EXACT_IN_FLOAT64) & (values <= EXACT_IN_FLOAT64)).all())


def _typed(raw: Any, dtype: np.dtype[Any]) -> tuple[Dense, Faults]:
    """A feature's values in the type asked for, and those that it cannot hold."""
    if dtype == BYTES:
        return Strings.from_buffers(raw, text=False), {}
    if dtype == TEXT:
        strings = Strings.from_buffers(raw, text=True)
        return strings, dict.fromkeys(invalid_utf8(strings.flat), "is not UTF-8; read it as bytes")
    if dtype == raw.dtype:
        return Numbers(raw), {}
    with np.errstate(over="ignore"):
        values = raw.astype(dtype)
    changed = np.isinf(values) & np.isfinite(raw) if dtype.kind == "f" else values != raw
    reason = f"which {dtype} cannot hold; read it as {raw.dtype}"
    return Numbers(values), {i: f"has {raw[i]}, {reason}" for i in np.flatnonzero(changed).tolist()}


class Examples(Records):
    name = "tfrecord"

    def __init__(
        self,
        files: tuple[File, ...],
        features: Mapping[str, Feature] | None,
        defaults: Any,
        recover: bool,
    ) -> None:
        super().__init__()
        if features is None:
            schema = Schema.infer(joined_spans(self.sample(files, recover)), files[0].path)
        else:
            schema = Schema.given(features)
        self.schema = schema.with_defaults(defaults)

    def settings(self) -> dict[str, Json]:
        return {"features": summary({name: repr(f) for name, f in self.schema.features.items()})}

    def field_names(self) -> Sequence[str]:
        return list(self.schema.features)

    def project(self, projection: Projection) -> Self:
        used = {name: self.schema.features[name] for name in projection.names}
        projected = copy.copy(self)
        if len(used) < len(self.schema.features):
            projected.schema = replace(self.schema, features=used, projected=True)
        return projected

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        return self.schema.parse(chunk.spans)


def parse_example(serialized: Any, features: Mapping[str, Feature] | None = None) -> dict[str, Any]:
    """Parses one serialized Example or SequenceExample, or a batch of them.

    Args:
        serialized: `bytes`, or a flat list or array of them.
        features: As for `read_tfrecord`. If left out, it is inferred from these records alone.

    Returns:
        A dict of values; for a batch, of arrays, with a `Ragged` for each `VarLen`.
    """
    single = isinstance(serialized, bytes | bytearray | memoryview)
    records = Strings.from_objects([bytes(serialized)] if single else serialized, text=False)
    data, offsets = records.buffers()
    spans = data, offsets[:-1], offsets[1:]
    schema = Schema.infer(spans) if features is None else Schema.given(features)
    columns, faults = schema.parse(spans)
    for name, column in columns.items():
        if fault := column.first_undeliverable():
            faults.setdefault(fault[0], f"feature {name!r} is missing; give it a FixedLen default")
    if faults:
        raise DataError(faults[min(faults)], record=None if single else min(faults))
    return {name: next(iter(c.rows())) if single else c.stacked() for name, c in columns.items()}
