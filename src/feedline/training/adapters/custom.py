"""Any object that follows the model protocol."""

from collections.abc import Mapping
from typing import Any

from feedline.data.structure import Nest
from feedline.training.adapters.base import Adapter
from feedline.training.npz import pack, unpack

METHODS = ("train_step", "predict", "state_dict", "load_state_dict")


class CustomAdapter(Adapter):
    kind = "custom"
    _loss: float | None = None

    def train(self, features: Nest, labels: Nest) -> float | None:
        loss = self.model.train_step(features, labels)
        self._loss = None if loss is None else float(loss.item() if hasattr(loss, "item") else loss)
        return self._loss

    def latest_loss(self) -> float | None:
        return self._loss

    def predict(self, features: Nest) -> Nest:
        return self.model.predict(features)

    def measure(self, features: Nest, labels: Nest) -> Mapping[str, Any]:
        return self.model.test_step(features, labels) if hasattr(self.model, "test_step") else {}

    def save(self) -> bytes:
        return pack(self.model.state_dict())

    def load(self, saved: bytes) -> None:
        self.model.load_state_dict(unpack(saved))
