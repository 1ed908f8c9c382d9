"""Calling a user's function on a stream of blocks, in order, on this thread or on others."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from operator import methodcaller

from feedline.config import KIB
from feedline.data.block import Block
from feedline.data.columns import TEXT
from feedline.data.narrowing import Narrowing
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.data.values import OneType
from feedline.engine.pace import Pace
from feedline.engine.run import Run
from feedline.ops.call import AUTOTUNE, Call, Outcome
from feedline.ops.ignore_errors import note_place

Work = Callable[[Block], Outcome]
# Starts workers elsewhere, and gives a blocking function that has one of them make the call.
Backend = Callable[[Run, Call, int], AbstractContextManager[Work]]
Steps = list[tuple[Block, Outcome]]

_MUCH_TEXT = 256 * KIB  # With less, making the arrays is quicker than asking another thread to.


def call_on(
    run: Run,
    call: Call,
    blocks: Iterable[Block],
    workers: int | None = None,
    backend: Backend | None = None,
) -> Iterator[tuple[Block, Nest]]:
    """Pieces of the input, each with the function's results. An error is raised after its rows."""
    for piece, results in results_of(run, call, blocks, workers, backend):
        error, piece.error = piece.error, None
        if len(piece):
            yield piece, results
        if error:
            raise error


def results_of(
    run: Run,
    call: Call,
    blocks: Iterable[Block],
    workers: int | None = None,
    backend: Backend | None = None,
) -> Iterator[tuple[Block, Nest]]:
    """Like `call_on`, for a node that `can_fail`: where the function raises, the piece before that
    row carries the error, even if it has no rows, and the next piece starts after the row."""
    # The first batch is small because nothing is yet known of the size of its results.
    pace = Pace(run.options, rows=2, growth=16) if call.batched else Pace(run.options)
    call, types, ignoring = replace(call, most_bytes=pace.most_bytes), OneType(), False
    if workers == AUTOTUNE or (backend and workers is None):
        workers = run.options.threads

    def pieces() -> Iterator[Block]:
        for block in run.deliverable(blocks):
            start = 0
            while start < len(block):
                # A few rows that are left over would cost as much Python as a whole batch.
                spare = pace.rows // 4 if call.batched else 0
                last = len(block) - start <= pace.rows + spare
                piece = block.slice(start, None if last else start + pace.rows)
                start += len(piece)
                yield piece

    def advance(rest: Block, rows: int) -> tuple[Steps, Block]:
        """Calls on the next rows, and past errors once they are known to be ignored."""
        steps, held = [], 0
        while True:
            piece = rest.slice(0, rows)
            outcome = work(piece)
            steps.append((piece, outcome))
            rest, rows = rest.slice(_used(outcome)), 2 * _used(outcome)
            held += outcome.nbytes
            stopped = outcome.error and not (ignoring and outcome.raised)
            if stopped or not len(rest) or held >= call.most_bytes:
                return steps, rest

    def start(piece: Block) -> tuple[Steps, Block]:
        return advance(piece, len(piece))

    def all_steps() -> Iterator[tuple[Block, Outcome]]:
        for steps, rest in started:
            yield from steps
            while len(rest):
                job = rest, 2 * _used(steps[-1][1])
                steps, rest = threads.submit(advance, *job).result() if workers else advance(*job)
                yield from steps

    with ExitStack() as stack:
        work: Work = call
        started: Iterable[tuple[Steps, Block]]
        if workers:
            # Threads of its own: users' functions may block, or iterate datasets themselves.
            new_threads = partial(run.own_threads, workers, "map")
            if run.streams > 1:  # A loader's streams share them.
                threads = run.shared.single(("map", id(call.fn), workers), new_threads)
            else:
                threads = stack.enter_context(new_threads())
            work = stack.enter_context(backend(run, call, workers)) if backend else call
            started = run.map(start, pieces(), 2 * workers, executor=threads, size_of=_size)
        else:
            started = _on_batches(run, call, pieces()) if call.batched else map(start, pieces())
        narrowing = Narrowing()
        for piece, outcome in all_steps():
            data, count, error, seconds, raised, large = outcome
            if loss := narrowing.python_loss(large):
                (count, error), raised = loss, False
                data = map_leaves(methodcaller("slice", 0, count), data)
            if count:
                try:
                    data = types.check(data)
                except TypeError as changed:
                    count, error, raised = 0, changed, False
                pace.record(count, outcome.nbytes, seconds)
            good = piece.slice(0, count)
            if error:
                note_place(error, run, piece, count)
            if error and raised and not isinstance(error, MemoryError):
                yield good.failing(error), data
                ignoring = True
                continue
            if count:
                yield good, data
            if error:
                raise error


def _on_batches(run: Run, call: Call, pieces: Iterable[Block]) -> Iterator[tuple[Steps, Block]]:
    """Makes each call on this thread, while another makes NumPy's strings for the next one."""
    for piece, batches in run.map(
        lambda piece: (piece, [call.batch_of(piece)]),
        pieces,
        ahead=2,
        size_of=lambda ready: 2 * ready[0].nbytes,
        trivial=lambda piece: _text_bytes(piece) < _MUCH_TEXT,
    ):
        outcome = call.on_batch(piece, batches.pop())  # Popped, so that it is freed after the call.
        yield [(piece, outcome)], piece.slice(_used(outcome))


def _text_bytes(block: Block) -> int:
    return sum(column.nbytes for column in leaves(block.data) if column.dtype == TEXT)


def _used(outcome: Outcome) -> int:
    """The rows that a call has dealt with. One at which it failed counts."""
    return outcome.rows + 1 if outcome.error else outcome.rows


def _size(started: tuple[Steps, Block]) -> int:
    return sum(outcome.nbytes for _, outcome in started[0])
