"""A plan as an iterable of JAX arrays."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from feedline.data.columns import Array
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, map_named
from feedline.engine.iterator import DatasetIterator
from feedline.errors import warn, whole
from feedline.integrations.delivery import convert
from feedline.integrations.device_prefetch import Ahead
from feedline.plan.node import Node

_WIDEN = "or call jax.config.update('jax_enable_x64', True)"


@dataclass(frozen=True, eq=False)
class DevicePut:
    """Puts an element's numbers on a device, or shards them as this process's part of an array."""

    sharding: Any
    _rounded: set[str] = field(default_factory=set)  # the fields already warned about

    def __call__(self, element: Nest) -> Nest:
        shardings: dict[str, Any] = {}  # by field
        map_named(lambda name, value: shardings.update({name: self._for(name, value)}), element)
        return convert(element, lambda name, array: self._put(name, array, shardings[name]))

    def ahead(self, elements: DatasetIterator, count: int = 2) -> Ahead:
        return Ahead(elements, count, self)

    def _for(self, name: str, value: Any) -> Any:
        """A `Ragged` has no axis of rows to divide, so each device gets all of it."""
        if not (isinstance(value, Ragged) and isinstance(self.sharding, jax.NamedSharding)):
            return self.sharding
        if not self.sharding.is_fully_addressable:
            raise TypeError(f"{name} is a Ragged, which hosts cannot share; use padded_batch")
        return jax.NamedSharding(self.sharding.mesh, jax.sharding.PartitionSpec())

    def _put(self, name: str, array: Array, sharding: Any) -> Any:
        array = self._narrowed(name, array)
        if not isinstance(sharding, jax.sharding.Sharding):
            return jax.device_put(array, sharding)
        try:
            return jax.make_array_from_process_local_data(sharding, array)
        except ValueError as error:
            error.add_note(
                f"while sharding {name} of shape {array.shape}; "
                "if the last batch is short, pass drop_remainder=True to batch"
            )
            raise

    def _narrowed(self, name: str, array: Array) -> Array:
        """The array in the type that JAX would give it without a word."""
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return array
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        changed = (narrow != array) & (array == array)
        if changed.any() and dtype.kind in "iu":
            raise OverflowError(
                f"{name} holds {array[changed][0]}, which does not fit JAX's {dtype}; "
                f"leave the field out, {_WIDEN}"
            )
        if changed.any() and name not in self._rounded:
            warn(
                f"JAX rounds {name} from {array.dtype} to {dtype}; "
                f"read it with dtype='{dtype}' to accept that, {_WIDEN}"
            )
            self._rounded.add(name)
        return narrow


@dataclass(frozen=True, eq=False)
class JaxDataset:
    """Each loop over it is the next epoch, and its iterators can be saved and resumed."""

    _plan: Node
    _put: DevicePut
    _prefetch: int

    def __iter__(self) -> Ahead:
        return self._put.ahead(DatasetIterator(self._plan), self._prefetch)


def to_jax(plan: Node, sharding: Any, prefetch: int) -> JaxDataset:
    return JaxDataset(plan, DevicePut(sharding), whole("prefetch", prefetch, 0))
