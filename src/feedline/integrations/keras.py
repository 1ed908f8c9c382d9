"""A plan as an input for Keras: a `tf.data.Dataset` on TensorFlow, and else a `PyDataset`."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, map_named
from feedline.engine.count import count
from feedline.engine.epochs import A_LOOK, next_epochs
from feedline.engine.iterator import DatasetIterator
from feedline.plan.node import INFINITE, Node, counters_of
from feedline.sharing.place import Keeper, Pass, Place


@dataclass
class _Epochs:
    """Keras fixes the length of an epoch once. Where ours vary, one goes on in Keras's next."""

    plan: Node
    length: int
    start: Place

    def one_pass(self) -> Generator[Nest, None, None]:
        """Keras abandons passes without closing them, so each has a keeper of its own."""
        keeper, given = Keeper(self.start), 0
        while True:
            before, next_epoch = given, Place(keeper.start.epoch + 1)
            with Pass(keeper, self._open) as batches:
                for batch in batches:
                    given += 1
                    if given == self.length:  # Keras will not ask again.
                        here = keeper.place()
                        self._go_on_from(next_epoch if next(batches, None) is None else here)
                        yield batch
                        return
                    if given == A_LOOK + 1:  # Keras looks at a few, and then starts again.
                        self._go_on_from(next_epoch)
                    yield batch
            if given == before:
                raise ValueError(
                    f"epoch {next_epoch.epoch - 1} has no batches; from_generator needs a function "
                    "that starts again each time it is called"
                )

    def _open(self, place: Place) -> DatasetIterator:
        batches = DatasetIterator(self.plan, place.epoch)
        batches._seek(place.cursor)
        return batches

    def _go_on_from(self, place: Place) -> None:
        self.start = place
        for counter in counters_of(self.plan):  # So another `to_keras()` reshuffles too.
            counter.next = max(counter.next, place.epoch)


class KerasDataset(keras.utils.PyDataset):
    """Gives the batches in the pipeline's order, whichever order Keras asks for them in."""

    def __init__(self, epochs: _Epochs) -> None:
        super().__init__()
        self._epochs = epochs
        self._begin()

    def _begin(self) -> None:
        self._batches = self._epochs.one_pass()
        self._asked: set[int] = set()

    @property
    def num_batches(self) -> int | None:
        """Keras reads this before each pass. Its epoch hooks also come in the middle of one."""
        self._begin()
        return None if self._epochs.length == INFINITE else self._epochs.length

    def __len__(self) -> int:
        if self._epochs.length == INFINITE:
            raise TypeError("this dataset is endless")
        return self._epochs.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Nest, None, None]:
        return (map_named(_array, batch) for batch in self._epochs.one_pass())

    def __getitem__(self, index: int) -> Nest:
        if index in self._asked:
            self._begin()
        if self._epochs.length != INFINITE or not index:
            self._asked.add(index)
        return map_named(_array, next(self._batches))


def _array(name: str, value: Any) -> Any:
    if isinstance(value, Ragged):
        remedy = "batch it with padded_batch"
    elif np.asarray(value).dtype.kind in "TUSO":
        remedy = "turn text into ids with fl.Vocabulary, or leave the field out"
    else:
        return value
    raise TypeError(f"only Keras's TensorFlow backend takes what {name} holds; {remedy}")


def to_keras(plan: Node) -> Any:
    epoch = max(next_epochs(plan), default=0)
    epochs = _Epochs(plan, INFINITE if plan.endless else count(plan, epoch), Place(epoch))
    if not epochs.length:
        raise ValueError("this dataset has no batches")
    if keras.backend.backend() != "tensorflow":
        return KerasDataset(epochs)
    # Given a PyDataset, this backend would fix each axis that two batches happen to agree on.
    from feedline.integrations.tensorflow import from_passes

    return from_passes(plan, epochs.one_pass, epochs.length)
