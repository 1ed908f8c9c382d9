"""Writing rows as Examples or SequenceExamples."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index, Numbers, Strings
from feedline.data.lists import Lists, as_lists, flatten, leaf_of, row_of_cell, with_leaf
from feedline.data.narrowing import Narrowing, large_floats
from feedline.data.values import one_row
from feedline.engine.run import Run
from feedline.errors import DataError, excerpt, name_list
from feedline.formats.tfrecord.features import kind_of
from feedline.writing.encoder import Columns, Encoder


class ExampleEncoder(Encoder):
    extension = ".tfrecord"
    compressions = (None, "gzip", "zlib", "zstd")
    framing = "tfrecord"

    def __init__(self, sequences: Collection[str] = (), framed: bool = True) -> None:
        self._sequences = set(name_list(sequences))
        self._framed = framed
        self._narrowing = Narrowing()

    def prepare(self, run: Run, block: Block) -> Block:
        columns, faults = self.narrow(block.data)
        return run.origins.cut_at_first(faults, block.with_data(columns))

    def narrow(self, columns: Columns) -> tuple[Columns, list[tuple[int, str]]]:
        """The columns as float32, int64 or strings, and the rows that an Example cannot hold."""
        if unknown := self._sequences - set(columns):
            raise ValueError(
                f"sequences names {unknown.pop()!r}, which is not among {list(columns)}"
            )
        narrowed, faults = {}, []
        for name, column in columns.items():
            self._check_shape(name, column)
            leaf = leaf_of(column)
            if isinstance(leaf, Numbers):
                values = self._numbers(name, leaf.values)
                faults += _unwritable(name, column) + self._lost(name, column)
                column = with_leaf(column, Numbers(values, leaf.valid))
            narrowed[name] = column
        return narrowed, faults

    def _check_shape(self, name: str, column: Column) -> None:
        if name in self._sequences:
            if not column.rank:
                raise ValueError(f"{name!r} is a scalar, so it cannot be among the sequences")
            column = as_lists(column).child
        while isinstance(column, Lists) and isinstance(inner := column.child, Lists):
            if inner.ragged or column.first_uneven():
                raise ValueError(
                    f"{name!r} holds lists of lists, whose bounds one feature would lose; "
                    f"pass sequences=[{name!r}] to write SequenceExamples"
                )
            column = Lists(inner.offsets[column.offsets], inner.child)

    def _numbers(self, name: str, values: Array) -> Array:
        if values.dtype.kind in "iub":
            return values.astype(np.int64, copy=False)
        if values.dtype.kind != "f":
            raise TypeError(
                f"TFRecord cannot hold {name!r}, which is {values.dtype}; convert it first"
            )
        with np.errstate(over="ignore"):
            return values.astype(np.float32, copy=False)

    def _lost(self, name: str, column: Column) -> list[tuple[int, str]]:
        values = cast(Numbers, leaf_of(column)).values
        wide = values.dtype.kind == "f" and values.itemsize > 4
        if not (wide and (loss := self._narrowing.loss(name, values))):
            return []
        reason = (
            f"TFRecord holds only float32, which in field {name!r} {loss[1]}; "
            "write it as int64 or text, or convert it to float32 to accept that"
        )
        return [(int(row_of_cell(column, loss[0])), reason)]

    def encode(self, columns: Columns) -> tuple[Any, Index]:
        rows = len(next(iter(columns.values()))) if columns else 1
        features = [self._feature(name, column) for name, column in columns.items()]
        return _native.encode_examples(features, rows, self._framed)

    def _feature(self, name: str, column: Column) -> tuple[Any, ...]:
        steps = present = None
        if name in self._sequences:
            lists = as_lists(column)
            steps, column = lists.offsets, lists.child
        bounds, values = flatten(column)
        if values.valid is not None and steps is None and not isinstance(column, Lists):
            present = values.presence().reshape(len(column), -1).any(axis=1)
        if isinstance(values, Strings):
            data, offsets = values.buffers()
        else:
            data, offsets = np.ascontiguousarray(values.values), None
        key = name, kind_of(values.dtype), steps is not None
        return key, data, offsets, bounds, steps, present


def _unwritable(name: str, column: Column) -> list[tuple[int, str]]:
    leaf: Any = leaf_of(column)
    if leaf.values.dtype == np.uint64:
        bad, why = leaf.values.ravel() >= 2**63, "is too large for int64; write it as text"
    elif leaf.valid is not None and leaf.values.dtype.kind != "f" and column.rank:
        bad = ~leaf.valid.reshape(len(leaf), -1)
        if leaf is column:  # A vector that is missing altogether is left out.
            bad = bad & ~bad.all(axis=1, keepdims=True)
        why = "has a missing integer among others; pass defaults= to the reader"
    else:
        return []
    return [(int(row_of_cell(column, bad.argmax())), f"field {name!r} {why}")] if bad.any() else []


def _untyped(value: Any) -> bool:
    """An empty list. Written as floats, it would clash with other records' integers or strings."""
    return isinstance(value, list | tuple) and not value


def serialize_example(features: Mapping[str, Any], *, sequences: Collection[str] = ()) -> bytes:
    """One `tf.train.Example`, serialized.

    Args:
        features: Numbers, strings and arrays of them, by name. Arrays are flattened, floats become
            float32, text becomes UTF-8, and None or `[]` leaves the feature out.
        sequences: Names to write as the feature lists of a SequenceExample, a step for each item
            of the first axis.
    """
    if not isinstance(features, Mapping):
        raise TypeError(f"serialize_example takes a dict of features, not {excerpt(features)}")
    encoder = ExampleEncoder(sequences, framed=False)
    given = {
        name: one_row(value)
        for name, value in features.items()
        if value is not None and not (_untyped(value) and name not in name_list(sequences))
    }
    large = (field for n in given for field in large_floats(repr(n), [features[n]], given[n]))
    if loss := Narrowing().python_loss(large):
        raise loss[1]
    columns, faults = encoder.narrow(given)
    if faults:
        raise DataError(faults[0][1])
    return bytes(encoder.encode(columns)[0])
