"""The ordered parallel map that every reader and operator uses."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END: Any = object()


def ordered_map(
    pool: Executor, fn: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map(fn, items)` with up to `ahead` calls in flight. An error comes in its turn.

    The caller's thread draws the items, so they may themselves wait on the pool.
    """
    pending: deque[Future[Result]] = deque()
    source, failure = iter(items), None
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(fn, item))
            del item
            while pending and (len(pending) >= ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure
    finally:
        for future in pending:
            future.cancel()


class ReadAhead(Generic[Item, Result]):
    """`ordered_map` for items that never wait on the pool, such as the chunks of a file.

    Work starts at once, and the pool draws the items too: a thread reads and inflates a chunk,
    then parses it while it is still in that core's cache.
    """

    def __init__(
        self, pool: Executor, fn: Callable[[Item], Result], items: Iterator[Item], ahead: int
    ) -> None:
        self._pool, self._fn, self._items = pool, fn, items
        self._lock = threading.Lock()
        self._results: deque[Future[Result]] = deque()
        self._unclaimed: deque[Future[Result]] = deque()
        for _ in range(ahead):
            self._request()

    def _request(self) -> None:
        result: Future[Result] = Future()
        self._results.append(result)
        self._unclaimed.append(result)
        self._pool.submit(self._work)

    def _work(self) -> None:
        try:
            with self._lock:
                result = self._unclaimed.popleft()
                item: Any = next(self._items, _END)
            result.set_result(_END if item is _END else self._fn(item))
        except BaseException as error:
            result.set_exception(error)

    def __iter__(self) -> Iterator[Result]:
        while (result := self._results.popleft().result()) is not _END:
            self._request()
            yield result
