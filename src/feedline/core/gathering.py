"""Picking rows from the parts of many columns with the GIL released once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import _native
from feedline.core.columns import Column, Index, Numbers, Strings
from feedline.core.lists import concat

FEW_PARTS = 32  # With more, joining them first is quicker.


def gather_columns(fields: Sequence[Sequence[Column]], index: Index) -> list[Column]:
    """For each field, `concat(*parts).take(index)`."""
    plain = [_buffers(parts) if len(parts) <= FEW_PARTS else None for parts in fields]
    lengths = np.array(list(map(len, fields[0])), np.int64)
    results = iter(_native.gather(list(filter(None, plain)), index, lengths) if any(plain) else ())
    return [
        _like(parts[0], next(results), len(index)) if buffers else concat(*parts).take(index)
        for parts, buffers in zip(fields, plain)
    ]


def _buffers(parts: Sequence[Any]) -> tuple[int | None, list[Any]] | None:
    """The kernel's view of parts that have one type, a fixed shape and no missing values."""
    first = parts[0]
    if isinstance(first, Numbers):
        form = first.values.dtype, first.shape, first.as_float
        if first.values.dtype.kind not in "Mm" and all(
            isinstance(part, Numbers)
            and part.valid is None
            and (part.values.dtype, part.shape, part.as_float) == form
            and part.values.flags.c_contiguous
            for part in parts
        ):
            return first.values[:1].nbytes, [part.values for part in parts]
    elif all(
        isinstance(part, Strings)
        and not (part.shape or part.flat.null_count)
        and part.flat.type == first.flat.type
        for part in parts
    ):
        return None, [part.buffers() for part in parts]
    return None


def _like(column: Any, result: Any, rows: int) -> Column:
    if isinstance(column, Strings):
        return Strings.from_buffers(result, column.is_text)
    values = result.view(column.values.dtype).reshape(rows, *column.shape)
    return Numbers(values, None, column.as_float)
