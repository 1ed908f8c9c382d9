"""The bytes that a run may hold in results that were made ahead of their use."""

from __future__ import annotations

import threading
from contextvars import ContextVar

from feedline.config import current_options


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._lock = threading.RLock()  # A finaliser may run while its thread holds this.

    def allows(self, holding: int) -> bool:
        """Whether one stage may grow to hold so many bytes: as many as are still free.

        A single stage then gets half the budget, and no stage can starve another.
        """
        return holding <= self.limit - self.used

    def reserve(self, size: int) -> Reservation:
        reservation = Reservation(self)
        reservation.resize(size)
        return reservation

    def add(self, size: int) -> None:
        with self._lock:
            self.used += size


class Reservation:
    """Bytes that return to the budget when this object is dropped."""

    _size = 0

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def resize(self, size: int) -> int:
        self._budget.add(size - self._size)
        self._size = size
        return size

    def __del__(self) -> None:
        self.resize(0)


task_budget: ContextVar[Budget | None] = ContextVar("feedline.budget", default=None)


def current_budget() -> Budget:
    """For code that is given no run: the budget of the run whose task this thread is doing.

    Outside any run, as when a file is indexed, it is a new one of the same size.
    """
    return task_budget.get() or Budget(current_options().memory_limit // 2)
