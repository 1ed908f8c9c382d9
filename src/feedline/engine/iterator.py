"""The iterator that users hold: it hands out elements and knows exactly how many.

`_position` and `_seek` are hidden from users only. The loader and the integrations use them to
keep a place more cheaply than through a state.
"""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self

from feedline import _native
from feedline.config import current_options
from feedline.data.block import Block
from feedline.data.cursor import START, Cursor
from feedline.engine.cuts import check_cuts
from feedline.engine.epochs import A_LOOK, Look, begin_pass, set_next_epochs
from feedline.engine.run import Run
from feedline.engine.skipped import Skipped
from feedline.plan.node import Node, counters_of
from feedline.state import format, ranks


class DatasetIterator(_native.CountingIterator):
    """One pass over a dataset, from `iter(dataset)` or `dataset.iterator()`.

    It frees its threads and files when it ends, fails, is closed or is dropped. After an error,
    `next` tries the same element again. A forked child can go on with it.
    """

    _run: Run | None = None
    _look: Look | None = None  # while a plain loop over a distributed dataset may be just that
    _cursor: Cursor
    _finished: bool
    _block_length: int
    _blocks: Iterator[Block]

    def __init__(self, plan: Node, epoch: int | None = None, *, named: bool = False) -> None:
        """`named` says that the user chose the epoch, and so knows which order is read."""
        super().__init__()
        if not named:
            check_cuts(plan)
        self._plan, self._options = plan, current_options()
        self._counters = counters_of(plan)
        self._counted = epoch is None
        if epoch is None:
            self._epochs, self._look = begin_pass(plan)
        else:
            self._epochs = [epoch] * len(self._counters)
        self._skipped = Skipped()
        self._seek(START)

    @property
    def epoch(self) -> int:
        """The epoch that this pass is. Always 0 for a pipeline with nothing random in it."""
        return max(self._epochs, default=0)

    @property
    def skipped(self) -> Skipped:
        """The bad rows left out so far, read-ahead included: `count` and `errors`."""
        return self._skipped

    def _next_block(self) -> Any:
        """The native `__next__` calls this for an element whenever `_rows` has none."""
        if self._finished:
            raise StopIteration
        try:
            if self._run and self._run.shared.is_inherited:
                self._seek(self._position)
            if self._run is None:
                self._start()
            if self._taken >= self._block_length:
                block = next(self._blocks)
                self._move_to(block.cursor, self._elements(block), len(block))
            element = next(self._block_rows)
            if self._look and not self._look.is_over:  # `_rows` stays empty, to count each element.
                self._count_in(self._look)
            else:
                self._rows = self._block_rows
            return element
        except BaseException as error:
            self._seek(self._position, wait=isinstance(error, Exception))
            self._finished = isinstance(error, StopIteration)
            if self._finished and self._look:
                self._look.end()
            raise

    def _count_in(self, look: Look) -> None:
        self._taken += 1  # The native `__next__` counts an element only after it has been made.
        try:
            look.count(self)
        finally:
            self._taken -= 1

    def _is_exhausted(self) -> bool:
        """Whether a look has given the last element. It may read a block ahead to find out."""
        if self._run is None or self._taken < self._block_length or self._plan.endless:
            return self._finished
        if self._from_start and self._plan.cardinality() > A_LOOK:
            return False
        try:
            self._blocks = chain([next(self._blocks)], self._blocks)
        except StopIteration:
            return True
        except Exception as error:
            self._blocks = _raising(error)  # It comes in its turn.
        except BaseException:
            self._seek(self._position, wait=False)
            raise
        return False

    def _elements(self, block: Block) -> Iterator[Any]:
        """A block's elements as users get them."""
        return block.rows()

    def _start(self) -> None:
        epochs = dict(zip(self._counters, self._epochs))
        self._from_start = self._position == START
        run = self._run = Run.start(self._plan, epochs, options=self._options)
        run.shared.skipped = self._skipped
        # Unlike `__del__`, this also frees the threads of an iterator that is part of a cycle.
        self._finalizer = weakref.finalize(self, run.shared.close, False)
        self._finalizer.atexit = False
        self._blocks = run.deliverable(run.execute(self._plan, self._position))

    @property
    def _position(self) -> Cursor:
        """The cursor after the last element handed out. It costs far less than a state."""
        return self._cursor.advanced(self._taken)

    def _move_to(self, cursor: Cursor, rows: Iterator[Any], length: int) -> None:
        self._rows, self._block_rows, self._block_length = iter(()), rows, length
        self._cursor, self._taken = cursor, 0

    def _seek(self, cursor: Cursor, wait: bool = True) -> None:
        """Drops all that was read ahead. The next element starts a new run."""
        self._move_to(cursor, iter(()), 0)
        self._blocks = iter(())
        run, self._run, self._finished = self._run, None, False
        if run:
            self._finalizer.detach()
            run.shared.close(wait)

    def _rewind(self) -> None:
        """The native `__next__` calls this when making an element has failed."""
        self._seek(self._position, wait=False)

    def _state_at(self, cursor: Cursor) -> dict[str, Any]:
        return format.save(self._plan, self._epochs, cursor)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last element handed out, as a small dict fit for JSON."""
        return self._state_at(self._position)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Moves to a saved position. Later plain passes go on with the epoch after the saved one.

        After `distribute`, give it a list of all ranks' states to resume at any world size.

        Raises:
            ValueError: The state is damaged or from another pipeline, or the files have changed.
        """
        if isinstance(state_dict, list | tuple):
            epochs, cursors = ranks.load_all(state_dict, self._plan)
            with Run.start(self._plan, dict(zip(self._counters, epochs))) as run:
                cursor = ranks.divide(run, self._plan, cursors)
        else:
            _, epochs, cursor = format.load(state_dict, self._plan)
        self._epochs = epochs
        self._seek(cursor)
        if self._counted:
            self._look = None
            set_next_epochs(self._counters, [epoch + 1 for epoch in epochs])

    def close(self) -> None:
        """Ends the pass and frees its threads and files. `state_dict` still works."""
        self._seek(self._position)
        self._finished = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._seek(self._position, wait=kind not in (KeyboardInterrupt, GeneratorExit))
        self._finished = True

    def __reduce__(self) -> tuple[Any, ...]:
        at_rest: dict[str, Any] = dict.fromkeys(
            ["_run", "_blocks", "_block_rows", "_look", "_finalizer"]
        )
        at_rest |= {"_cursor": self._position, "_block_length": 0}
        return _blank, (type(self),), vars(self) | at_rest


def _raising(error: Exception) -> Iterator[Block]:
    yield from ()
    raise error


def _blank(kind: type[DatasetIterator]) -> DatasetIterator:
    iterator = kind.__new__(kind)
    _native.CountingIterator.__init__(iterator)
    return iterator
