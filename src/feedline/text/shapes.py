"""Runs a kernel for flat columns on a value of any shape, and gives the result that shape."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.core.columns import Column, Dense, Strings, numpy_view, type_name
from feedline.core.lists import Lists, as_lists, leaf_of, with_leaf
from feedline.core.values import one_row


def apply(kernel: Callable[[Any], Column], value: Any, rank: int = 0) -> Any:
    """`kernel` gets a column with a row for each of the innermost parts that have `rank` axes."""

    def descend(column: Column) -> Column:
        if column.rank == rank:
            return kernel(column)
        lists = as_lists(column)
        child = descend(lists.child)
        if isinstance(column, Dense) and isinstance(child, Dense):
            return child.reshape(len(column), (column.shape[0], *child.shape))
        return replace(lists, child=child)

    whole = one_row(value)
    if whole.rank < rank:
        raise TypeError("expected a sequence of tokens, not a single value; split it first")
    result = descend(whole)
    return result.child.stacked() if isinstance(result, Lists) else result.stacked()[0]


def on_strings(kernel: Callable[[Any], Column], value: Any, rank: int = 0) -> Any:
    """`apply` for a kernel that takes only text or bytes."""
    return apply(lambda column: kernel(with_leaf(column, strings_of(leaf_of(column)))), value, rank)


def strings_of(column: Dense) -> Strings:
    """The column as users see it: a missing string is empty, and an empty list is text."""
    if isinstance(column, Strings):
        return column if column.valid is None else replace(column, valid=None)
    if column.values.size:
        raise TypeError(f"expected text or bytes, not {type_name(column.dtype)}")
    return Strings.from_objects([]).reshape(len(column), column.shape)


def as_text(strings: Strings) -> pa.Array:
    """For Arrow's ASCII kernels, which pass over other bytes but accept only the text type."""
    return replace(strings, is_text=True).flat


def typed_like(strings: Strings, result: pa.Array) -> Strings:
    """The way back from `as_text`."""
    return replace(Strings.of(result), is_text=strings.is_text)


def from_arrow_lists(lists: pa.Array, like: Strings) -> Lists:
    """The result of one of Arrow's splitting kernels, with the type of `like`."""
    offsets = numpy_view(lists.offsets, np.int32).astype(np.int64) if len(lists) else [0]
    return Lists(np.asarray(offsets), typed_like(like, lists.values), ragged=True)


def encoded(literal: Any, name: str) -> bytes:
    if not isinstance(literal, str | bytes):
        raise TypeError(f"{name} must be text or bytes, not {type(literal).__name__}")
    return literal.encode() if isinstance(literal, str) else literal


def literal_for(strings: Strings, literal: bytes) -> pa.Array:
    """One string with the type of `strings`. For text, it must be UTF-8."""
    return Strings.from_objects(
        [literal.decode() if strings.is_text else literal], strings.is_text
    ).flat
