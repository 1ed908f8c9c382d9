"""The methods of `Dataset` that fetch elements to look at. None of them uses up an epoch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from feedline.api.base import DatasetBase
from feedline.data.arrow import to_table
from feedline.data.block import join
from feedline.data.cursor import START
from feedline.engine.count import count as count_of
from feedline.engine.iterator import DatasetIterator
from feedline.engine.run import Run
from feedline.errors import whole
from feedline.ops.batch import Rows
from feedline.ops.positions import Take
from feedline.writing.shards import nested_columns

if TYPE_CHECKING:
    from feedline.api.head import Head


class IndexingError(TypeError, AttributeError):
    """A `TypeError` for `ds[i]`, and an `AttributeError` for `hasattr(ds, "__getitem__")`."""


class _RefusesIndexing:
    """A `__getitem__` that `hasattr` denies, since frameworks take one to mean random access."""

    def __get__(self, *_: object) -> NoReturn:
        raise IndexingError(
            "a Dataset has no []; write ds.at(index) for one element, ds.head() for the first few, "
            "ds.select(name) for a field, or ds.to_torch() for a DataLoader"
        )


class LookingMethods(DatasetBase):
    if not TYPE_CHECKING:
        __getitem__ = _RefusesIndexing()

    def head(self, count: int = 5) -> Head:
        """A list of the first elements of epoch 0, which a terminal or notebook shows as a table.

        A notebook also shows images. The next loop gives what it would have given without this.
        """
        from feedline.api.head import Head

        return Head(self._between(0, whole("count", count, 0)))

    def at(self, index: int) -> Any:
        """The element at a position in epoch 0. A negative index counts from the end.

        It seeks where the pipeline can: in arrays and files, and through `map`, `batch` and the
        like. A step such as `filter` must run on all the elements before it.
        """
        position = whole("index", index)
        if position < 0:
            if self._plan.endless:
                raise IndexError("this dataset is endless, so an index cannot count from its end")
            position += count_of(self._plan)
        length = self._plan.cardinality()
        if position >= 0 and (length < 0 or position < length):
            for element in self._between(position, position + 1):
                return element
        size = f", which has {length:,} elements" if length >= 0 else ""
        raise IndexError(f"index {index} is outside this dataset{size}")

    def _between(self, start: int, stop: int) -> list[Any]:
        with DatasetIterator(Take(self._plan, stop), 0, named=True) as elements:
            elements._seek(START.advanced(start))
            return list(elements)

    def to_arrow(self, *, names: Sequence[str] | str | None = None) -> pa.Table:
        """All rows of epoch 0, batched or not, as a `pyarrow.Table` in memory.

        A dict inside an element becomes a struct, and a missing value is null. A dataset with no
        rows gives a table with no columns.

        Args:
            names: Names for the parts of tuple elements.
        """
        if self._plan.endless:
            raise ValueError("this dataset is endless; convert it before repeat(), or use take(n)")
        plan = Rows(self._plan)
        with Run.start(plan) as run:
            blocks = [b.with_data(nested_columns(b.data, names)) for b in run.execute(plan)]
        return to_table(join(blocks).data if blocks else {})
