"""The record of rows that a run has left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from feedline.engine.locks import counts_lock
from feedline.errors import DataError, warn

_ANNOUNCED = 3  # skipped records that get a warning of their own


@dataclass
class Skipped:
    """The rows left out as bad: their `count`, and the first 1,000 `errors`."""

    count: int = 0
    errors: list[DataError] = field(default_factory=list)
    quiet: bool = field(default=False, repr=False)  # if someone else knows the total, and warns

    def add(self, errors: Sequence[DataError]) -> None:
        with counts_lock:  # The inputs of a `zip` or a loader's streams run on several threads.
            announced = errors[: max(0, _ANNOUNCED - self.count)]
            self.count += len(errors)
            self.errors += errors[: 1000 - len(self.errors)]
        for error in announced:
            self._warn(f"skipped {error}")

    def merge(self, other: Skipped) -> None:
        self.add(other.errors)
        self.count += other.count - len(other.errors)

    def report(self) -> None:
        if self.count > _ANNOUNCED:
            self._warn(
                f"skipped {self.count} bad records in all; "
                "an iterator lists their places in .skipped.errors"
            )

    def _warn(self, message: str) -> None:
        if not self.quiet:
            warn(message)
