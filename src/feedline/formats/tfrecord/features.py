"""What to read from each Example."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from feedline._native import Kind
from feedline.data.columns import Shape, resolve_dtype, type_name
from feedline.data.ragged import fill_value
from feedline.errors import whole

_KINDS = {"i": Kind.INT64, "u": Kind.INT64, "b": Kind.INT64, "f": Kind.FLOAT}


def kind_of(dtype: np.dtype[Any]) -> Kind:
    return _KINDS.get(dtype.kind, Kind.BYTES)


@dataclass(frozen=True, repr=False)
class FixedLen:
    """A feature with the same number of values in every record.

    Args:
        shape: `()` for a scalar. Values fill it in row-major order.
        dtype: A number type, `bool`, `bytes` or `str`. An integer that does not fit is an error.
        default: For records that lack the feature; without one, they are an error.
        sequence: Read a SequenceExample's feature list, whose every step has `shape`. With a
            default, a record that lacks the list has no steps.
    """

    shape: Any
    dtype: Any
    default: Any = None
    _: KW_ONLY
    sequence: bool = False

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, list | tuple) else [self.shape]
        shape: Shape = tuple(whole("each size in shape", size, 0) for size in sizes)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", resolve_dtype(self.dtype))
        if self.default is not None:
            count = fill_value(self.default, self.dtype).size
            if count not in (1, math.prod(shape)):
                raise ValueError(f"a default of {count} values does not fit the shape {shape}")

    def __repr__(self) -> str:
        default = "" if self.default is None else f", default={self.default!r}"
        return f"FixedLen({self.shape}, {_arguments(self, default)})"


@dataclass(frozen=True, repr=False)
class VarLen:
    """A feature with any number of values. A record that lacks it has none.

    Args:
        dtype: A number type, `bool`, `bytes` or `str`.
        sequence: Read a SequenceExample's feature list; each element is then a `Ragged` of steps.
    """

    dtype: Any
    _: KW_ONLY
    sequence: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", resolve_dtype(self.dtype))

    def __repr__(self) -> str:
        return f"VarLen({_arguments(self)})"


Feature: TypeAlias = FixedLen | VarLen


def _arguments(feature: Feature, more: str = "") -> str:
    return f"{type_name(feature.dtype)!r}{more}{', sequence=True' if feature.sequence else ''}"
