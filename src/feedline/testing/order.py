"""Comparing passes over a pipeline: under other options, and after a restore."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from feedline.api.dataset import Dataset
from feedline.config import options
from feedline.engine.iterator import DatasetIterator
from feedline.testing.values import comparable, difference

Settings = Mapping[str, Any]  # for `fl.options`

STATEFUL = (
    "A function may keep state from one row to the next, which `scan` and `enumerate` can do for "
    "it, or draw from a generator of its own, in place of the `seed` of map(fn, seed=0)"
)


@dataclass(frozen=True)
class FreshPasses:
    """Passes over one epoch of a pipeline. Each makes the dataset anew, as a new process would.

    Their elements are pairs of an origin and a value.
    """

    make_dataset: Callable[[], Dataset]
    epoch: int
    convert: Callable[[Any], Any] = comparable

    def start(self, settings: Settings, state: Any = None) -> DatasetIterator:
        with options(**settings):
            dataset = self.make_dataset().with_origin()
            iterator = dataset.iterator() if state else dataset.iterator(self.epoch)
        if state:
            try:
                iterator.load_state_dict(json.loads(json.dumps(state)))
            except ValueError as error:
                raise AssertionError(
                    f"A new dataset refuses a saved state: {error}. Every call of make_dataset "
                    "must give the same steps, seeds and data."
                ) from None
        return iterator

    def read(self, iterator: Iterator[Any], count: int | None) -> list[Any]:
        return list(map(self.convert, islice(iterator, count)))

    def check_restores(
        self,
        expected: Sequence[Any],
        positions: Iterable[int],
        saving: Settings,
        restoring: Iterable[Settings],
        count: int | None = None,
    ) -> None:
        """Restores at each position, and compares `count` elements, or all that are left.

        A restored iterator is itself saved and restored after two elements.
        """
        others, reached = cycle(restoring), 0
        with self.start(saving) as original:
            for position in positions:
                reached += sum(1 for _ in islice(original, position - reached))
                with self.start(next(others), original.state_dict()) as first:
                    found = self.read(first, 2)
                    with self.start(next(others), first.state_dict()) as second:
                        found += self.read(second, None if count is None else count - 2)
                due = expected[position:][:count]
                compare(due, found, f"Restored at element {position}", STATEFUL, position)


def compare(
    expected: Sequence[Any], found: Sequence[Any], when: str, cause: str, first: int = 0
) -> None:
    """Raises if two lists of (origin, value) pairs differ. They begin at element `first`."""
    if expected == found:
        return
    for number, (before, now) in enumerate(zip(expected, found), first):
        if before[0] != now[0]:
            what = f"element {number} is {_shown(now[0])}, and was {_shown(before[0])}"
            break
        if before != now:
            change = difference(before[1], now[1])
            what = f"element {number} differs, which is {_shown(now[0])}: {change}"
            break
    else:
        ends = "ends" if len(found) < len(expected) else "does not end"
        what = f"the pass {ends} after {first + min(len(found), len(expected))} elements"
    raise AssertionError(f"{when}, {what}. {cause}.")


def _shown(origin: Mapping[str, Any]) -> str:
    files, rows = _flat(origin["file"]), _flat(origin["row"])
    if len(rows) == 1:
        return f"row {rows[0]} of {files[0]!r}"
    return f"a batch of rows {str(rows[:8])[1:-1]}{', ...' if rows[8:] else ''} from {files[0]!r}"


def _flat(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [item for part in value for item in _flat(part)]
    return value.values.ravel().tolist() if hasattr(value, "values") else [value]
