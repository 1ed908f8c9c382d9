"""Sending elements to a device ahead of their use."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self

from feedline.data.cursor import Cursor
from feedline.data.structure import Nest
from feedline.engine.iterator import DatasetIterator


class DevicePrefetch:
    """A pass with `count` elements on their way. Its state leaves those out.

    `send` starts an element's copy, and `receive` turns what it returned into the element.
    """

    def __init__(
        self,
        elements: DatasetIterator,
        count: int,
        send: Callable[[Nest], Any],
        receive: Callable[[Any], Nest] = lambda sent: sent,
    ) -> None:
        self._elements, self._count, self._send, self._receive = elements, count, send, receive
        self._pending: deque[tuple[Cursor, Any]] = deque()  # each with the position before it
        self._look, elements._look = elements._look, None  # Only what the user gets counts.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Nest:
        while len(self._pending) <= self._count:
            before = self._elements._position
            try:
                self._pending.append((before, self._send(next(self._elements))))
            except StopIteration:
                break
            except Exception:  # It comes again in its turn, after the elements before it.
                self._elements._seek(before)
                if not self._pending:
                    raise
                break
        if not self._pending:
            if self._look:
                self._look.end()
            raise StopIteration
        element = self._receive(self._pending.popleft()[1])
        if self._look and not self._look.is_over:
            self._look.count(self)
        return element

    def _is_exhausted(self) -> bool:
        return not self._pending and self._elements._is_exhausted()

    @property
    def _position(self) -> Cursor:
        return self._pending[0][0] if self._pending else self._elements._position

    def state_dict(self) -> dict[str, Any]:
        return self._elements._state_at(self._position)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._elements.load_state_dict(state_dict)
        self._pending.clear()
        self._look = None

    def close(self) -> None:
        self._elements._seek(self._position)
        self._elements.close()
        self._pending.clear()
