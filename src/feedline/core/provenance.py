"""A digest of all that a plan's output depends on, so that a stale cache is noticed."""

import hashlib
import pickle
import sysconfig
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from feedline.core.plan import EpochCounter, Op, code_fingerprint

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def provenance(plan: Op) -> str:
    """Covers settings, listed files, in-memory data, and functions with the values they refer to.

    It cannot see into an object that does not pickle, or a file that a function opens itself.
    """
    total = hashlib.blake2b(digest_size=16)
    for part in _parts(plan, {}):
        total.update(part if isinstance(part, bytes) else ascii(part).encode())
    return total.hexdigest()


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float | slice):
        yield value
    elif isinstance(value, ModuleType | type):
        yield value.__name__
    elif id(value) not in seen and not isinstance(value, EpochCounter):
        seen[id(value)] = value
        yield type(value).__name__
        for part in _members(value):
            yield from _parts(part, seen)


def _members(value: Any) -> Iterator[Any]:
    if type(value).__module__.startswith("feedline") and hasattr(value, "provenance"):
        yield value.provenance()
    elif isinstance(value, FunctionType):
        yield from _function_members(value)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(getattr(value, "_plan", None), Op):  # a dataset that a function refers to
        yield value._plan
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif is_dataclass(value):
        yield from (getattr(value, field.name) for field in fields(value))
    else:
        yield getattr(type(value), "__call__", None) if callable(value) else None  # noqa: B004
        try:
            yield pickle.dumps(value, 4)
        except Exception:
            yield getattr(value, "__dict__", None)


def _function_members(fn: FunctionType) -> Iterator[Any]:
    yield from (fn.__qualname__, code_fingerprint(fn), fn.__defaults__, fn.__kwdefaults__)
    if fn.__code__.co_filename.startswith(_LIBRARIES) or str(fn.__module__).startswith("feedline."):
        return
    yield {name: fn.__globals__[name] for name in _names(fn.__code__) if name in fn.__globals__}
    for cell in fn.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            yield None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
