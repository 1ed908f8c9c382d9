"""A plan as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, map_leaves
from feedline.engine.iterator import DatasetIterator
from feedline.engine.schema import ArraySpec, element_spec, preview
from feedline.plan.node import UNKNOWN, Node


def to_tf(plan: Node) -> Any:
    return from_passes(plan, partial(DatasetIterator, plan), plan.cardinality())


def from_passes(plan: Node, one_pass: Callable[[], Any], count: int) -> Any:
    """A dataset with the plan's types. `one_pass` gives an iterator that has `close`."""
    specs = element_spec(plan, trust_functions=True)  # TensorFlow raises at any other shape.
    with DatasetIterator(preview(plan), 0) as sample:
        signature = map_leaves(_tensor_spec, specs, next(sample))
    caller = copy_context()  # It holds `fl.options`; TensorFlow iterates on its own threads.

    def generate() -> Iterator[Nest]:
        with closing(caller.copy().run(one_pass)) as elements:
            for element in elements:
                yield map_leaves(_value, element)

    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    if count == UNKNOWN:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _tensor_spec(spec: ArraySpec, example: Any) -> Any:
    dtype = tf.string if spec.dtype.kind in "TO" else tf.as_dtype(spec.dtype)
    ragged_axes = 0
    while isinstance(example, Ragged):
        ragged_axes, example = ragged_axes + 1, example.values
    if not ragged_axes:
        return tf.TensorSpec(spec.shape, dtype)
    shape = (*[None] * (ragged_axes + 1), *spec.shape[ragged_axes + 1 :])
    return tf.RaggedTensorSpec(shape, dtype, ragged_axes)


def _value(value: Any) -> Any:
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(_value(value.values), value.offsets, validate=False)
    if isinstance(value, str | bytes) or value.dtype.kind == "T":
        return np.array(value, object)  # NumPy's fixed-width strings would drop trailing NULs.
    return value
