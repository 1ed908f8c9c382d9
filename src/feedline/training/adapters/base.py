"""What the Estimator asks of a model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from feedline.data.structure import Nest
from feedline.plan.node import Node
from feedline.training.inputs import Pair, count_rows
from feedline.training.ranks import Ranks


def flattened(results: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested dicts, named `outer/inner`."""
    flat: dict[str, Any] = {}
    for key, value in results.items():
        name = f"{prefix}{key}" if prefix else key
        flat |= flattened(value, f"{name}/") if isinstance(value, Mapping) else {name: value}
    return flat


class Adapter(ABC):
    kind: ClassVar[str]  # names the format of `save` in a checkpoint

    def __init__(self, model: Any) -> None:
        self.model = model

    def ranks(self) -> Ranks:
        """The processes that train this model together."""
        return Ranks.alone()

    def training(self, plan: Node) -> AbstractContextManager[None]:
        """Surrounds the steps of one call to `train`."""
        return nullcontext()

    @abstractmethod
    def train(self, features: Nest, labels: Nest) -> float | None:
        """One step. Returns its loss, if that costs nothing more; finite on all ranks or none."""

    def has_nan(self) -> bool:
        """Whether a weight is NaN, which the loss would show only at the next step."""
        return False

    @abstractmethod
    def latest_loss(self) -> float | None:
        """The loss on the last batch. It is asked for now and then, as it may cost a wait."""

    @abstractmethod
    def predict(self, features: Nest) -> Nest: ...

    def measure(self, features: Nest, labels: Nest) -> Mapping[str, Any]:
        """Means over one batch."""
        return {}

    def evaluate(self, batches: Iterator[Pair], plan: Node) -> dict[str, float]:
        """Means over all rows of the batches, which come from the plan."""
        sums: dict[str, float] = defaultdict(float)
        total = 0
        for features, labels in batches:
            total += (rows := count_rows(labels))
            for name, mean in flattened(self.measure(features, labels)).items():
                sums[name] += float(mean) * rows
        return {name: value / total for name, value in sums.items()}

    def prepare_checkpoints(self, trusted: bool) -> None:  # noqa: B027
        """Comes before any `save` or `load`. A checkpoint may run code only if it is `trusted`."""

    @abstractmethod
    def save(self) -> bytes: ...

    @abstractmethod
    def load(self, saved: bytes) -> None: ...
