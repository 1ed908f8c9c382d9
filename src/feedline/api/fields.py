"""The methods of `Dataset` that rearrange each element's fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.errors import whole
from feedline.ops import fields, positions
from feedline.ops.fields import Choices, checked

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class FieldMethods(DatasetBase):
    @must_use
    def select(self, *names: str, **choices: Choices) -> Dataset:
        """Keeps, renames and stacks fields: `select("a", b="old", x=["c", "d"], z=slice(0, 8))`.

        A field is chosen by name, or by its position in the first element. A list or slice stacks
        its fields into a vector, which is float32 if any of them is a float; it is an error if that
        would round an integer, or merge close values such as timestamps. Fields that are vectors
        already, as they are after `window`, are joined end to end. A dict of choices gives a dict
        of fields.

        Positions count in the fields as `element_spec` lists them, even if later dicts have their
        keys in another order. After `from_generator`, they count in the first element of the pass.
        """
        if (not names and not choices) or not all(isinstance(name, str) for name in names):
            raise TypeError("select takes names, as in select('a', 'b') or select(x=['a', 'b'])")
        chosen = {name: checked(choice) for name, choice in choices.items()}
        return self._wrap(fields.Select(self._plan, {name: name for name in names} | chosen))

    @must_use
    def drop(self, *names: str) -> Dataset:
        """Leaves these fields out of each dict. As with `select`, a reader does not decode them."""
        if not all(isinstance(name, str) for name in names):
            raise TypeError("drop takes names, as in drop('a', 'b') or drop(*names)")
        return self._wrap(fields.Drop(self._plan, names) if names else self._plan)

    @must_use
    def as_tuple(self, *choices: Choices) -> Dataset:
        """Turns dicts into tuples of the fields chosen as in `select`; by default, of all.

        A dict of choices gives a dict, as in `as_tuple({"age": "age", "x": ["a", "b"]}, "label")`.
        """
        return self._wrap(fields.AsTuple(self._plan, tuple(map(checked, choices))))

    @must_use
    def with_origin(self) -> Dataset:
        """Gives `(origin, element)`, with `origin["file"]` and the zero-based `origin["row"]`.

        After batching, both are shaped like the batch.
        """
        return self._wrap(fields.WithOrigin(self._plan))

    @must_use
    def enumerate(self, start: int = 0) -> Dataset:
        """Gives `(number, element)`."""
        return self._wrap(positions.Enumerate(self._plan, whole("start", start)))
