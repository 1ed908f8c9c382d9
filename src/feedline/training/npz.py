"""Nested state as bytes, without pickle: an .npz file of its arrays and a JSON outline."""

import io
import json
import sys
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from feedline.data.columns import Array
from feedline.errors import excerpt


def pack(state: Any) -> bytes:
    arrays: list[Array] = []

    def outline(node: Any) -> Any:
        if isinstance(node, Mapping):
            return {"dict": [[outline(key), outline(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple) and type(node) in (list, tuple):
            return {type(node).__name__: list(map(outline, node))}
        if node is None or type(node) in (bool, int, float, str):
            return node
        name = [type(node).__module__, type(node).__qualname__]
        if isinstance(node, tuple) and _named_tuple(*name) is type(node):
            return {"namedtuple": list(map(outline, node)), "class": name}
        if is_instance_of(node, "torch", "Tensor"):
            arrays.append(_bytes_of_tensor(node))
            dtype = str(node.dtype).removeprefix("torch.")
            return {"torch": len(arrays) - 1, "dtype": dtype, "shape": list(node.shape)}
        if is_instance_of(node, "jax", "Array"):
            jax = sys.modules["jax"]
            if jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
                generator = str(jax.random.key_impl(node))
                return {"key": outline(jax.random.key_data(node)), "generator": generator}
            return {"jax": outline(np.asarray(node))}
        if hasattr(node, "__array__"):
            array, kind = np.asarray(node), "scalar" if isinstance(node, np.generic) else "array"
            if array.dtype.type.__module__ == "ml_dtypes":  # A .npy file cannot name bfloat16.
                arrays.append(array.view(f"u{array.itemsize}"))
                return {kind: len(arrays) - 1, "dtype": array.dtype.name}
            if array.dtype.kind in "biufcU":
                arrays.append(array)
                return {kind: len(arrays) - 1}
        raise TypeError(
            "a saved state is made of numeric arrays and tensors, numbers and text, in dicts, "
            f"lists and tuples; {excerpt(node)} is none of these"
        )

    text, file = json.dumps(outline(state)).encode(), io.BytesIO()
    np.savez(file, *arrays, outline=np.frombuffer(text, np.uint8), allow_pickle=False)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    arrays = np.load(io.BytesIO(packed), allow_pickle=False)

    def build(node: Any) -> Any:
        match node:
            case {"dict": items}:
                return {build(key): build(value) for key, value in items}
            case {"list": items}:
                return list(map(build, items))
            case {"tuple": items}:
                return tuple(map(build, items))
            case {"namedtuple": items, "class": name}:
                if (kind := _named_tuple(*name)) is None:
                    raise ValueError(f"it holds a {'.'.join(name)}, which is not imported")
                return kind(*map(build, items))
            case {"torch": number, "dtype": dtype, "shape": shape}:
                torch = import_module("torch")
                tensor = torch.empty(shape, dtype=getattr(torch, dtype))
                _bytes_of_tensor(tensor)[:] = arrays[f"arr_{number}"]
                return tensor
            case {"jax": array}:
                return import_module("jax").numpy.asarray(build(array))
            case {"key": data, "generator": generator}:
                return import_module("jax").random.wrap_key_data(build(data), impl=generator)
            case {"array": number} | {"scalar": number}:
                array = arrays[f"arr_{number}"]
                if "dtype" in node:
                    array = array.view(getattr(import_module("ml_dtypes"), node["dtype"]))
                return array[()] if "scalar" in node else array
        return node

    return build(json.loads(arrays["outline"].tobytes()))


def is_instance_of(value: Any, module: str, kind: str) -> bool:
    """`isinstance` for a class of a framework, which it does not import."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def _named_tuple(module: str, name: str) -> type | None:
    """Only among the modules that the program has imported, so a file cannot make it run code."""
    kind = reduce(lambda o, n: getattr(o, n, None), name.split("."), sys.modules.get(module))
    is_one = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind if is_one else None  # type: ignore[return-value]


def _bytes_of_tensor(tensor: Any) -> Any:
    """NumPy has no type for some of PyTorch's. For a plain tensor on the CPU, this is a view."""
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return flat.view(sys.modules["torch"].uint8).numpy() if len(flat) else np.zeros(0, np.uint8)
