"""Digests of bytes, of the code that decides which rows come, and of all that a plan depends on."""

import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from feedline.data.cursor import Json
from feedline.plan.node import Node, plan_in

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_PLAIN = (str, bytes, int, float, complex, slice, type(None))


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def summary(names: dict[str, str]) -> Json:
    """A schema for a saved state: whole if it is small, or else as a digest."""
    return names if len(names) <= 64 else digest(ascii(names).encode())


def code_digests(fn: Any) -> dict[str, str]:
    """What a state keeps of a function: the user's own code, and none of a library's.

    Bytecode differs between Python versions, so each digest is named for the one that made it.
    """
    version = "(Python {}.{})".format(*sys.version_info)
    own = fn.__func__ if isinstance(fn, MethodType) else fn
    functions = [f for f in _reach(own, _callees) if isinstance(f, FunctionType) and _is_users(f)]
    found = {f"code {version}": _code_digest(own)} if own in functions[:1] else {}
    if inner := [_code_digest(f) for f in functions if f is not own]:
        found[f"code that it wraps {version}"] = digest(" ".join(inner).encode())
    return found


def _callees(value: Any) -> Iterable[Any]:
    """The functions that a wrapper, such as a partial or a callable object, stands for."""
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        parts = [value.__func__]
    elif isinstance(value, FunctionType):
        parts = [getattr(value, "__wrapped__", None), *(() if _is_users(value) else _cells(value))]
    elif isinstance(value, list | tuple):
        parts = list(value[:64])
    elif isinstance(value, type):
        parts = []
    else:
        parts = [type(value).__call__, *getattr(value, "__dict__", {}).values()]
    return [part for part in parts if callable(part) or isinstance(part, list | tuple)]


def _code_digest(fn: FunctionType) -> str:
    def parts(code: CodeType) -> Iterator[Any]:
        yield code.co_code, code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from parts(constant)
            else:
                yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    return digest(ascii(list(parts(fn.__code__))).encode())


def _reach(root: Any, members: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """`root` and all that it leads to, depth first. An object that comes again gives its number."""
    numbers: dict[int, tuple[int, Any]] = {}  # It keeps the objects, so no id is used twice.
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            yield value
        elif id(value) in numbers:
            yield f"<object {numbers[id(value)][0]}>"
        else:
            if type(value) is not tuple:  # Whether equal tuples are one object is up to Python.
                numbers[id(value)] = len(numbers), value
            yield value
            pending += ["<end>", *reversed(list(members(value)))]


def reachable(value: Any) -> Iterator[Any]:
    """Every object that decides this one's behaviour, such as those that a function refers to."""
    return _reach(value, _members)


def refers_to_iterator(value: Any) -> bool:
    """Whether the user's own functions and objects lead to one, such as a file or a cursor."""
    return any(isinstance(part, Iterator) for part in _reach(value, _references))


def _references(value: Any) -> Iterable[Any]:
    """Unlike `_members`, it enters no data and no object of a library."""
    if isinstance(value, FunctionType):
        return _function_members(value)
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType | MethodWrapperType):
        return getattr(value, "__func__", None), value.__self__
    if type(value) is tuple:
        return value[:64]
    return getattr(value, "__dict__", {}).values() if _is_users(type(value)) else ()


def plan_digest(plan: Node | tuple[Any, ...]) -> str:
    """Covers settings, listed files, in-memory data, and functions with the values they refer to.

    It leaves out the code of libraries, Feedline's too, so that it outlasts their new releases.
    It cannot see a file that a function opens by itself.
    """
    total = hashlib.blake2b(digest_size=16)
    for part in _reach(plan, _members):
        if isinstance(part, memoryview | bytes):
            data = part
        else:
            data = ascii(part if isinstance(part, _PLAIN) else "<begin>").encode()
        total.update(len(data).to_bytes(8))
        total.update(data)
    return total.hexdigest()


def _members(value: Any) -> Iterable[Any]:
    """What decides an object's behaviour. An object of ours can say so with `provenance()`."""
    ours = str(type(value).__module__).partition(".")[0] == "feedline"
    if ours and hasattr(value, "provenance"):
        return [value.provenance()]
    if isinstance(value, Node):
        return _node_members(value)
    if ours and (plan := plan_in(value)):  # a dataset that a function refers to
        return [plan]
    if isinstance(value, FunctionType):
        return _function_members(value)
    if isinstance(value, ModuleType) or (isinstance(value, type) and not _is_users(value)):
        return [value.__name__]
    if isinstance(value, type):
        own = {name: part for name, part in vars(value).items() if _is_definition(name, part)}
        return value.__qualname__, value.__bases__, own
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if type(value) is dict:
        return ["dict", *value.items()]
    if type(value) in (list, tuple):
        return [type(value).__name__, *value]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(value, key=repr)]
    if isinstance(value, memoryview):
        return ()
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if hasattr(type(value), "__dlpack__"):
        with suppress(Exception):  # A tensor on a device is covered by its pickled form below.
            return _array_members(np.asarray(value.detach() if hasattr(value, "detach") else value))
    if is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in fields(value))]
    return type(value), _pickled_form(value), getattr(value, "__dict__", {}).get("__wrapped__")


def _array_members(array: np.ndarray) -> Iterable[Any]:
    if array.dtype.hasobject:
        return array.shape, array.tolist()
    return str(array.dtype), array.shape, np.ascontiguousarray(array).reshape(-1).view("u1").data


def _pickled_form(value: Any) -> Any:
    """What pickle would store, one level deep, so that functions inside count by their code."""
    try:
        form = value.__reduce_ex__(4)
    except Exception:
        return getattr(value, "__dict__", None)
    if isinstance(form, str):
        return form
    return [*form[:3], *(list(items or ()) for items in form[3:5])]


def _node_members(node: Node) -> Iterable[Any]:
    """Nodes go by their kinds and stored names, which a new release keeps."""
    given = {
        field.metadata.get("setting", field.name): value
        for field in fields(node)
        if not field.metadata.get("tuning")
        and (value := getattr(node, field.name)) is not None
        and value is not node.inputs
        and not any(value is source for source in node.inputs[:1])
    }
    return node.kind, sorted(given.items()), node.inputs


def _is_users(value: Any) -> bool:
    """Whether a module, class or function is the user's own, which may change between runs."""
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    if isinstance(value, FunctionType):
        file, name = value.__code__.co_filename, value.__globals__.get("__name__", name)
    else:
        module = value if isinstance(value, ModuleType) else sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
    package = name.partition(".")[0]
    standard = (not file or file.startswith("<frozen")) and package in sys.stdlib_module_names
    installed = file.startswith(_LIBRARIES) or re.search(r"[/\\](site|dist)-packages[/\\]", file)
    return not (standard or installed or package == "feedline")


def _is_definition(name: str, part: Any) -> bool:
    """A class's methods and constants, without what Python adds to it or notes on it."""
    method = isinstance(part, FunctionType | staticmethod | classmethod)
    return method or not name.startswith(("__", "_abc_"))


def _cells(fn: FunctionType) -> Iterator[Any]:
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            yield cell.cell_contents


def _function_members(fn: FunctionType) -> Iterator[Any]:
    yield fn.__qualname__
    if not _is_users(fn):
        # A function that a library's function made holds the arguments that it was made with.
        if "<locals>" in fn.__code__.co_qualname:
            yield from (*_cells(fn), fn.__defaults__, fn.__kwdefaults__)
        return
    yield from (_code_digest(fn), fn.__defaults__, fn.__kwdefaults__)
    names = list(dict.fromkeys(_names(fn.__code__)))
    used = [*(fn.__globals__[name] for name in names if name in fn.__globals__), *_cells(fn)]
    searched: set[ModuleType] = set()
    for value in used:  # It grows by what the function may read from the user's own modules.
        if isinstance(value, ModuleType) and value not in searched and _is_users(value):
            searched.add(value)
            used += [vars(value)[name] for name in names if name in vars(value)]
        yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
