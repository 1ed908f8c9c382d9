"""A model's `params` as a checkpoint keeps them, to notice when they change."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

_DEEPEST = 6


def describe(value: Any, name: str = "params", depth: int = 0) -> dict[str, str]:
    """Each value by its path. Of an object that may print its address, only the type is kept."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= 100:
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str | bytes | PathLike):
        return {name: repr(value)}
    parts: Any = None
    if isinstance(value, Mapping):
        parts = {f"{name}[{key!r}]": part for key, part in value.items()}
    elif isinstance(value, list | tuple):
        parts = {f"{name}[{number}]": part for number, part in enumerate(value)}
    elif not callable(value) and (not depth or hasattr(value, "__dataclass_fields__")):
        fields = getattr(value, "__dict__", {}).items()
        parts = {f"{name}.{key}": part for key, part in fields if not key.startswith("_")}
    if parts is None or len(parts) > 1000 or depth == _DEEPEST:
        return {name: getattr(value, "__qualname__", type(value).__qualname__)}
    return {
        k: v for path, part in parts.items() for k, v in describe(part, path, depth + 1).items()
    }


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """The first few values that differ, in words. The text is empty if none differs."""
    changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    told = [f"{n} was {before.get(n, 'absent')} and is {after.get(n, 'absent')}" for n in changed]
    return ", ".join(told if len(told) <= 5 else [*told[:5], "..."])
