"""Compiled Keras 3 models, on any backend."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from feedline.data.structure import Nest, map_leaves
from feedline.plan.node import UNKNOWN, Node
from feedline.training.adapters.base import Adapter
from feedline.training.inputs import Pair
from feedline.training.npz import pack, unpack


class KerasAdapter(Adapter):
    """It saves variables itself, because Keras's files leave out the state of dropout's seeds."""

    kind = "keras"
    _example: Nest = None  # zeros shaped like one row, to build a model that has no Input
    _loss: float

    def __init__(self, model: Any) -> None:
        if not model.compiled:
            raise ValueError("call model.compile(optimizer=..., loss=...) before returning it")
        super().__init__(model)

    def train(self, features: Nest, labels: Nest) -> float:
        if self._example is None:
            self._example = map_leaves(lambda array: np.zeros_like(array[:1]), features)
        self._loss = float(self.model.train_on_batch(features, labels, return_dict=True)["loss"])
        return self._loss

    def has_nan(self) -> bool:
        return any(keras.ops.any(keras.ops.isnan(v)) for v in self.model.trainable_variables)

    def latest_loss(self) -> float:
        return self._loss

    def predict(self, features: Nest) -> Nest:
        outputs = self.model.predict_on_batch(features)
        return tuple(outputs) if isinstance(outputs, list) else outputs

    def evaluate(self, batches: Iterator[Pair], plan: Node) -> dict[str, float]:
        """Keras adds up the batches, as metrics such as AUC are no mean of their parts."""
        given: Any = (batch for batch in batches)
        if keras.backend.backend() == "tensorflow":  # It would fix the first two batches' shapes.
            from feedline.integrations.tensorflow import from_passes

            given = from_passes(plan, partial(iter, given), UNKNOWN)
        return dict(self.model.evaluate(given, verbose=0, return_dict=True))

    def _variables(self) -> list[Any]:
        return [*self.model.variables, *self.model.optimizer.variables]

    def save(self) -> bytes:
        values = [keras.ops.convert_to_numpy(variable) for variable in self._variables()]
        return pack({"example": self._example, "variables": values})

    def load(self, saved: bytes) -> None:
        state = unpack(saved)
        self._example = state["example"]
        self.model.predict_on_batch(self._example)
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
        variables = self._variables()
        if len(variables) != len(state["variables"]):
            raise ValueError(f"it holds {len(state['variables'])} variables, not {len(variables)}")
        for variable, value in zip(variables, state["variables"]):
            variable.assign(value)
