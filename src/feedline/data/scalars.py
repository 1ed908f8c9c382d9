"""The types that Python's and NumPy's scalars get in a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data.columns import BYTES, TEXT, Column, Numbers, Strings, type_name

_PYTHON_TYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float32)}


def scalar_dtype(kind: type) -> np.dtype[Any] | None:
    if issubclass(kind, str):
        return TEXT
    if issubclass(kind, bytes):
        return BYTES
    if issubclass(kind, np.number | np.bool_):
        return np.dtype(kind)
    return next((dtype for base, dtype in _PYTHON_TYPES.items() if issubclass(kind, base)), None)


def widened(value: Any) -> Any:
    """A number or lists of them, with Python's floats marked to stay float64."""
    if isinstance(value, list | tuple):
        return list(map(widened, value))
    return np.float64(value) if isinstance(value, float) else value


def stack_scalars(rows: Sequence[Any], promote: bool) -> Column:
    """With `promote`, numbers of several types get a common one, unless it would round one."""
    kinds = set(map(type, rows))
    dtypes: list[Any] = sorted(set(map(scalar_dtype, kinds)), key=str) or [_PYTHON_TYPES[float]]
    strings = any(dtype.kind in "TO" for dtype in dtypes)
    if len(dtypes) > 1 and (strings or not promote):
        raise TypeError(f"one array cannot hold {' and '.join(map(type_name, dtypes))}")
    if strings:
        return Strings.from_objects(rows, text=dtypes[0] == TEXT)
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    try:
        with np.errstate(over="raise"):
            array = np.array(rows, np.result_type(*(floats or dtypes)))
    except FloatingPointError:
        largest = max((row for row in rows if abs(row) < np.inf), key=abs)
        raise ValueError(f"{largest} is too large for {floats[0]}; wrap it in np.float64") from None
    if array.dtype.kind == "f" and len(floats) < len(dtypes):
        for given, held in zip(rows, array.tolist()):
            if isinstance(given, int | np.integer) and int(given) != held:
                raise ValueError(f"{array.dtype} would round {given}; give an array with a dtype")
    return Numbers(array)
