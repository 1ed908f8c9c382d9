"""The methods of `Dataset` in which an element's fate depends on those before it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.api.base import DatasetBase, Function
from feedline.api.discarded import must_use
from feedline.errors import function, whole
from feedline.ops.balance import balance
from feedline.ops.group import GroupByWindow, Unique
from feedline.ops.known_fields import check_fields
from feedline.ops.resample import RejectionResample
from feedline.ops.scan import Accumulate

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class StatefulMethods(DatasetBase):
    @must_use
    def scan(self, initial_state: Any, scan_func: Function) -> Dataset:
        """Like `map` with a running value: `scan_func(state, element)` returns `(state, output)`.

        A saved position holds that value if it is up to 4 KiB of numbers, arrays of numbers and
        text, nested like `initial_state`. Otherwise resuming calls the function again from the
        last element at which it was.
        """
        return self._wrap(Accumulate(self._plan, deepcopy(initial_state), function(scan_func)))

    @must_use
    def unique(self) -> Dataset:
        """The first of each distinct element, which must be one integer or string.

        The values seen are kept in memory. They are not in a saved position, so resuming reads the
        input again from its start.
        """
        return self._wrap(Unique(self._plan))

    @must_use
    def group_by_window(
        self,
        key_func: Function,
        reduce_func: Callable[[Any, Dataset], Dataset],
        window_size: int | None = None,
        window_size_func: Callable[[Any], int] | None = None,
    ) -> Dataset:
        """Collects elements with equal keys into windows, and makes a dataset of each full one.

        The windows left at the end come in the order of their keys. Waiting elements are held in
        memory. A saved position has a number for each waiting window, and resuming reads again from
        the oldest waiting element.

        Under a loader, every rank runs this step on all rows. If it makes the batches, write
        `window.batch(n, drop_remainder=True)` inside it and `.unbatch().batch(n)` after it.

        Args:
            key_func: Gives an element's key, which is an integer or a string.
            reduce_func: Gets a key and its window as a dataset, and returns a dataset, as in
                `lambda key, window: window.batch(32)`.
            window_size: The elements in a full window.
            window_size_func: Gives that number for a key, in place of `window_size`.
        """
        if (window_size is None) == (window_size_func is None):
            raise ValueError("pass either window_size or window_size_func")
        size = (
            function(window_size_func) if window_size_func else whole("window_size", window_size, 1)
        )
        functions = function(key_func), function(reduce_func)
        return self._wrap(GroupByWindow(self._plan, *functions, size, self._wrap))

    @must_use
    def balance(
        self,
        by: str | int,
        weights: Mapping[Any, float] | Sequence[float] | None = None,
        *,
        seed: int = 0,
    ) -> Dataset:
        """An epoch of the same length, in which each value of a field has an equal share.

        Rows of rare values are repeated, each time with seeds of their own, and those of common
        values are drawn afresh in each epoch. It reads the field once, and then moves only row
        numbers. Rows keep the source's order, with a row's copies together, so `shuffle()` them.
        Call it after `split`, and before batching, `repeat` or `cache`.

        Args:
            by: The field, which holds a number or a string.
            weights: Other shares: a dict by value, or a list for the values 0, 1, 2 and so on.
            seed: With the epoch, it decides which rows are drawn.
        """
        if not isinstance(by, str | int):
            raise TypeError(f"by must be a field, not {by!r}; make the field in a map first")
        check_fields(self._plan, by)
        shares = None
        if weights is not None:
            given = weights if isinstance(weights, Mapping) else dict(enumerate(weights))
            values = [value.item() if isinstance(value, np.generic) else value for value in given]
            shares = dict(zip(values, _shares("weights", list(given.values()))))
        return self._wrap(balance(self._plan, by, shares, whole("seed", seed)))

    @must_use
    def rejection_resample(
        self,
        class_func: Function,
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = 0,
    ) -> Dataset:
        """Drops elements at random so that classes have given shares. Gives `(class, element)`.

        The class that is furthest below its share loses none, and no element comes twice.

        Args:
            class_func: Gives an element's class, which is a position in `target_dist`.
            target_dist: Each class's share of the output.
            initial_dist: Each class's share of the input. By default it is estimated from the
                elements so far, so shuffle first if they are sorted by class.
            seed: With the epoch and the row's origin, it decides whether a row is dropped. None is
                the same as 0.
        """
        target, initial = _shares("target_dist", target_dist), None
        if initial_dist is not None:
            initial = _shares("initial_dist", initial_dist)
            if len(initial) != len(target) or any(t and not i for t, i in zip(target, initial)):
                raise ValueError(
                    "initial_dist needs a share for each class, above 0 wherever target_dist's is"
                )
        seed = whole("seed", seed or 0)
        return self._wrap(
            RejectionResample(self._plan, function(class_func), target, initial, seed)
        )


def _shares(name: str, given: Sequence[float]) -> tuple[float, ...]:
    shares = np.asarray(given, np.float64)
    if shares.ndim != 1 or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise ValueError(f"{name} needs a share of 0 or more for each class, not {given}")
    return tuple(shares.tolist())
