"""A plan as an iterable of JAX arrays."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from feedline.data.columns import Array
from feedline.data.narrowing import Narrowing
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, map_named
from feedline.engine.count import count
from feedline.engine.iterator import DatasetIterator
from feedline.errors import whole
from feedline.integrations.delivery import convert
from feedline.integrations.device_prefetch import DevicePrefetch
from feedline.language.causal import implied_arguments
from feedline.plan.node import Node
from feedline.state.ranks import shares_in

_WIDEN = "or call jax.config.update('jax_enable_x64', True)"


def data_parallel_rank(sharding: Any) -> tuple[int, int] | None:
    """This process's rank and world size, from how a sharding divides the first axis among hosts.

    Hosts that hold the same rows are replicas, and have one rank. It is None for a device, or a
    sharding within this process.

    Raises:
        ValueError: The hosts' rows overlap or differ in number, or this host holds none.
    """
    if not isinstance(sharding, jax.sharding.Sharding) or sharding.is_fully_addressable:
        return None
    rows = sharding.num_devices  # Any axis of this length can be divided.
    shape = (rows,) * max(len(getattr(sharding, "spec", ())), 1)
    held: dict[int, set[int]] = defaultdict(set)  # by process
    for device, index in sharding.devices_indices_map(shape).items():
        held[device.process_index].update(range(rows)[index[0]])
    if jax.process_index() not in held:
        raise ValueError(
            f"the sharding has no device of process {jax.process_index()}; read the data only in "
            "the processes of its mesh"
        )
    shares = sorted(set(map(frozenset, held.values())), key=min)
    if any(len(share) * len(shares) != rows for share in shares):
        raise ValueError(
            "this sharding gives the hosts unequal or overlapping parts of the batch axis; arrange "
            "the mesh so that any two hosts hold either the same rows, or equally many other rows"
        )
    return shares.index(frozenset(held[jax.process_index()])), len(shares)


@dataclass(frozen=True, eq=False)
class DevicePut:
    """Puts an element's numbers on a device, or shards them as this process's rows of an array."""

    sharding: Any
    ranks: tuple[int, int] | None = None  # the rank and world size whose rows come, if known
    _narrowing: Narrowing = field(default_factory=Narrowing)

    def __post_init__(self) -> None:
        if not (self.ranks and self._needed_ranks) or self.ranks == self._needed_ranks:
            return
        rank, world = self._needed_ranks
        hosts = {device.process_index for device in self.sharding.device_set}
        # Where no host is another's replica, it does not matter which host has which share.
        if not self.ranks[1] == world == len(hosts):
            raise ValueError(
                f"this host reads the rows of rank {self.ranks[0]} of {self.ranks[1]}, but the "
                f"sharding of the batch axis makes it rank {rank} of {world}, so the global array "
                f"would be wrong; pass rank={rank}, world_size={world}, or use "
                "fl.Loader(batches, to='jax', device=sharding) without them"
            )

    @cached_property
    def _needed_ranks(self) -> tuple[int, int] | None:
        return data_parallel_rank(self.sharding)

    def __call__(self, element: Nest) -> Nest:
        shardings: dict[str, Any] = {}  # by field
        map_named(lambda name, value: shardings.update({name: self._for(name, value)}), element)
        return convert(element, lambda name, array: self._put(name, array, shardings[name]))

    def ahead(self, elements: DatasetIterator, count: int = 2) -> DevicePrefetch:
        if not (unused := implied_arguments(elements._plan)):
            return DevicePrefetch(elements, count, self)
        return DevicePrefetch(elements, count, lambda batch: self(_without(unused, batch)))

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
        # Rows are whole. Left alone, JAX takes a host to have only its part of every divided axis.
        world = self._needed_ranks[1] if self._needed_ranks else 1
        shape = (len(array) * world, *array.shape[1:]) if array.ndim else ()
        try:
            return jax.make_array_from_process_local_data(sharding, array, shape)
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
        if dtype.kind in "iu" and (changed := narrow != array).any():
            raise OverflowError(
                f"{name} holds {array[changed][0]}, which does not fit JAX's {dtype}; "
                f"leave the field out, {_WIDEN}"
            )
        if dtype.kind == "f" and (loss := self._narrowing.loss(name, array)):
            raise ValueError(
                f"JAX holds {name} as {dtype}, which {loss[1]}; "
                f"read it with dtype='{dtype}' to accept that, {_WIDEN}"
            )
        return narrow


def _without(names: set[str], element: Nest) -> Nest:
    if not isinstance(element, dict):
        return element
    return {name: value for name, value in element.items() if name not in names}


@dataclass(frozen=True, eq=False)
class JaxDataset:
    """Each loop over it is the next epoch, and its iterators can be saved and resumed."""

    _plan: Node
    _put: DevicePut
    _prefetch: int

    def __iter__(self) -> DevicePrefetch:
        return self._put.ahead(DatasetIterator(self._plan), self._prefetch)


def to_jax(plan: Node, sharding: Any, prefetch: int) -> JaxDataset:
    put = DevicePut(sharding)
    for share in shares_in(plan):
        put = DevicePut(sharding, (share.rank, share.world_size))
        keeps_all = share.remainder == "keep" and not plan.endless and data_parallel_rank(sharding)
        if keeps_all and count(share.input) % share.world_size:
            raise ValueError(
                f"the rows do not divide among {share.world_size} ranks, so the hosts' last "
                "batches would not form one array; write distribute(remainder='drop'), or keep "
                "each host's batches on its own devices"
            )
    return JaxDataset(plan, put, whole("prefetch", prefetch, 0))
