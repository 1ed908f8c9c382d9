"""The methods of `Dataset` that hand it to a framework."""

from __future__ import annotations

from typing import Any, NoReturn

from feedline.api.base import DatasetBase


class FrameworkMethods(DatasetBase):
    def to_torch(self, *, device: Any = None, pin_memory: bool = False) -> Any:
        """A `torch.utils.data.IterableDataset` of tensors that share the arrays' memory.

        Each loop over it is the next epoch. It has `set_epoch`, `state_dict` and `load_state_dict`.

        After `distribute`, a look at up to 8 elements does not use up an epoch. A DataLoader's
        workers cannot see how many of their elements were used. So with `n` workers, call
        `set_epoch` if a loop takes between 9 and `8 + 2n` elements, or if one rank looks at an
        epoch of fewer than `8 + 3n`.

        With workers, leave pinning to the DataLoader. A generator must yield the same rows in
        every worker, and a `StatefulDataLoader` resumes only with the same number of workers.

        Args:
            device: Where to copy each element, ahead of its use.
            pin_memory: Whether to put the tensors in page-locked memory.
        """
        from feedline.integrations.torch import to_torch

        return to_torch(self._plan, device, pin_memory)

    def to_jax(self, *, sharding: Any = None, prefetch: int = 2) -> Any:
        """An iterable of JAX arrays, with `prefetch` elements on their way to the device.

        Args:
            sharding: A `jax.sharding.Sharding` or a device.
            prefetch: Elements to transfer ahead.
        """
        from feedline.integrations.jax import to_jax

        return to_jax(self._plan, sharding, prefetch)

    def to_keras(self) -> Any:
        """An input for Keras's `fit`, `evaluate` and `predict`, and for `validation_data`.

        Batches must be `(x, y)` or `(x,)`, as `as_tuple` makes them, or dicts of named inputs.
        Each of Keras's epochs is the dataset's next. If `len` is unknown, the batches are counted.
        Keras fixes an epoch's length once. Where a filter varies it, the rest of one epoch opens
        the next, so that no batch is lost.
        """
        from feedline.integrations.keras import to_keras

        return to_keras(self._plan)

    @property
    def shape(self) -> NoReturn:
        """Not defined: see `element_spec`. Keras asks for it when `fit` is given a dataset."""
        raise AttributeError(
            "a Dataset has no shape; for Keras pass ds.to_keras(), and for its elements' shapes "
            "see ds.element_spec"
        )

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` with the same elements, and a `tf.RaggedTensor` for each `Ragged`.

        It has the shapes of `element_spec`, except that every axis of a padded field is None.
        """
        from feedline.integrations.tensorflow import to_tf

        return to_tf(self._plan)

    def to_hf(self) -> Any:
        """A `datasets.IterableDataset` of the rows, for trainers that take no loader.

        It has `features`, and a state that resumes without reading the earlier rows. Each loop
        gives the epoch that its `set_epoch` named. Rows must be dicts, and arrays come as lists,
        which is slow for decoded images. Chats come as lists of messages. Any other list of objects
        stays a dict of lists, unless it is read as "json", which tool calls need too.

        Only one DataLoader worker reads. Resuming reads at most 1,024 rows again.
        """
        from feedline.integrations.datasets import to_hf

        return to_hf(self._plan)

    def to_ray(self) -> Any:
        """A `ray.data.Dataset` of epoch 0's rows. Files are read by Ray's workers."""
        from feedline.integrations.ray import to_ray

        return to_ray(self._plan)
