"""`collate`: a user's function makes each batch from a list of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, Self

from feedline.data.block import Block
from feedline.data.columns import Column, Index
from feedline.data.cursor import Cursor
from feedline.data.lists import as_lists
from feedline.data.structure import map_leaves, zip_rows
from feedline.engine.run import Run
from feedline.ops.global_random import seeded
from feedline.ops.ignore_errors import note_place
from feedline.plan.node import EpochCounter, RowWise, epoch_counter, setting
from feedline.plan.seeds import derive, mix

# Their collators are written for the lists that `datasets` gives, and join sequences with `+`.
_WRITTEN_FOR_LISTS = {"transformers", "trl", "sentence_transformers"}


@dataclass(frozen=True, eq=False)
class Collator(RowWise):
    """It follows a `Batch` that only groups rows, so a loader shares those as for any batch."""

    kind = "collate"
    calls_user_code = needs_keys = True

    fn: Callable[[list[Any]], Any] = setting("fn")
    seed: int = setting("seed")
    counter: EpochCounter = epoch_counter()

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        salt = derive("collate", self.seed, run.epoch_of(self.counter))
        make = partial(self._made, run, salt, _takes_lists(self.fn))
        for block in run.deliverable(run.open(self.input, cursor)):
            yield block.with_data(Collated(block, make))

    def _made(self, run: Run, salt: int, lists: bool, batch: Block) -> Any:
        if not (count := len(as_lists(batch.origins).child)):
            return None  # A rank's last batch may have no rows, and collators fail on that.
        fields = map_leaves(lambda column: as_lists(column).child.copy(), batch.data)
        rows = list(zip_rows(fields, count, partial(_values, lists)))
        assert batch.keys is not None
        try:
            with seeded(mix(batch.keys, salt).item()):
                return self.fn(rows)
        except Exception as error:
            note_place(error, run, batch, 0)
            raise


def _takes_lists(fn: Any) -> bool:
    modules = (getattr(owner, "__module__", None) or "" for owner in (fn, *type(fn).__mro__))
    return any(module.partition(".")[0] in _WRITTEN_FOR_LISTS for module in modules)


def _values(lists: bool, column: Column) -> Iterator[Any]:
    """Whole numbers are Python's, since collators take a label that is no `int` for a float."""
    if column.rank == 0 and column.dtype.kind in "iub":
        numbers: list[int] = column.stacked().tolist()
        return iter(numbers)
    if column.rank == 1 and lists:
        return (row.tolist() for row in column.rows())
    return iter(column.rows())


@dataclass(slots=True, eq=False)
class Collated(Column):
    """Batches that are made only as they are delivered, on the thread that iterates.

    So the function's result needs no form as columns, and no read-ahead has it draw from the global
    generators while the training loop does.
    """

    batches: Block
    make: Callable[[Block], Any]

    def __len__(self) -> int:
        return len(self.batches)

    @property
    def nbytes(self) -> int:
        return self.batches.nbytes

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, batches=self.batches.slice(start, stop))

    def take(self, index: Index) -> Self:
        return replace(self, batches=self.batches.take(index))

    def rows(self) -> Iterator[Any]:
        return (self.make(self.batches.slice(at, at + 1)) for at in range(len(self)))

    def _refuse(self) -> NoReturn:
        raise TypeError(
            "what collate gives goes to the training loop as it is, so this step cannot follow it; "
            "move the step before collate, or do its work in collate's function"
        )

    # What a later step would ask for to look into these batches, or to join them to others.
    copy = stacked = _refuse
    dtype = rank = shape = values = data = property(_refuse)
