"""A matrix whose columns still lie apart, in Arrow's buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline import _native
from feedline.data.columns import Array, Numbers, Shape


class Unstacked(Numbers):
    """It is stacked when someone asks for its `values`.

    A shuffle never asks: it stacks each row straight into its new place, so the values are moved
    once and not twice. Readers make this column only for a shuffle that comes right after them.
    """

    __slots__ = ("_dtype", "_values", "columns", "span")

    def __init__(self, columns: _native.ArrowColumns, span: range, dtype: np.dtype[Any]) -> None:
        self.columns, self.span, self._dtype = columns, span, dtype
        self.valid, self.as_float = None, False
        self._values: Array | None = None

    @property
    def values(self) -> Array:  # type: ignore[override]
        if self._values is None:
            stacked = self.columns.stack(self.span.start, len(self))
            assert stacked is not None
            self._values = stacked.view(self._dtype).reshape(len(self), *self.shape)
        return self._values

    def __len__(self) -> int:
        return len(self.span)

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> Shape:
        return (self.columns.width,)

    @property
    def rank(self) -> int:
        return 1

    @property
    def nbytes(self) -> int:
        return len(self) * self.columns.width * self._dtype.itemsize

    def _apply(self, change: Any) -> Any:
        return Numbers(change(self.values))

    def slice(self, start: int, stop: int) -> Unstacked:
        return Unstacked(self.columns, self.span[start:stop], self._dtype)
