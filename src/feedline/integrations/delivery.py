"""What the framework bridges share: turning elements' arrays into tensors."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Column, JsonValues, Numbers
from feedline.data.lists import Lists, leaf_of
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, map_named, zip_rows
from feedline.ops.collator import Collated

# Given a field's name for messages, the function that makes a tensor of each of its arrays.
Converter = Callable[[str], Callable[[Array], Any]]


def convert(element: Nest, numbers: Callable[[str, Any], Any]) -> Nest:
    """An element with `numbers(name, array)` for each numeric field.

    Text, bytes and json values become lists, and a `Ragged` a dict of its `values` and `offsets`.
    """
    return map_named(lambda name, value: _converted(name, partial(numbers, name), value), element)


def converted_rows(block: Block, converter: Converter) -> Iterator[Nest]:
    """A block's elements as `convert` gives them, with no Python for each of a dense field's."""

    def values(name: str, column: Column) -> Iterable[Any]:
        if isinstance(column, Collated):
            return column.rows()
        rows, leaf, tensor = column.rows(), leaf_of(column), converter(name)
        if isinstance(leaf, JsonValues) and not column.rank:
            return rows
        if isinstance(leaf, Numbers) and leaf.dtype.kind not in "Mm" and _gives_arrays(column):
            return map(tensor, rows if column.rank else map(np.asarray, rows))
        return map(partial(_converted, name, tensor), rows)

    return zip_rows(map_named(values, block.data), len(block))


def _gives_arrays(column: Column) -> bool:
    """Whether no row can be a `Ragged`."""
    if not (isinstance(column, Lists) and isinstance(inner := column.child, Lists)):
        return True
    return not (inner.ragged or isinstance(inner.child, Lists) or column.first_uneven())


def _converted(name: str, tensor: Callable[[Array], Any], value: Any) -> Any:
    if isinstance(value, Ragged):
        return {"values": _converted(name, tensor, value.values), "offsets": tensor(value.offsets)}
    if isinstance(value, str | bytes):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "Mm":
        raise TypeError(
            f"{name} is {array.dtype}, which tensors cannot hold; "
            "turn it into a number with map_batches"
        )
    return array.tolist() if array.dtype.kind in "TUO" else tensor(array)
