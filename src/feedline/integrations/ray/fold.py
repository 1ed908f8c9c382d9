"""Running the parts of a plan as tasks, each of which reduces its rows to one result."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from feedline.data.block import Block
from feedline.engine.run import Run
from feedline.engine.skipped import Skipped
from feedline.integrations.ray.tasks import in_tasks
from feedline.plan.node import Node

Result = TypeVar("Result")
Fold = Callable[[Run, Iterator[Block]], Result]


def fold_here(part: Node, fold: Fold[Result]) -> tuple[Result, Skipped]:
    with Run.start(part, quiet=True) as run:
        return fold(run, run.execute(part)), run.shared.skipped


def fold_in_tasks(jobs: Iterable[tuple[Node, Fold[Result]]]) -> Generator[Result, None, None]:
    """Each part's result, in order. Skipped records are reported as one pass would report them."""
    total = Skipped()
    try:
        with closing(in_tasks(_fold_job, jobs)) as results:
            for result, skipped in results:
                total.merge(skipped)
                yield result
    finally:
        total.report()


def _fold_job(job: tuple[Node, Fold[Result]]) -> tuple[Result, Skipped]:
    return fold_here(*job)
