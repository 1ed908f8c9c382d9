"""Running the parts of a plan as tasks, each of which boils its rows down to one result."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from feedline.core.block import Block
from feedline.core.errors import DataError
from feedline.core.plan import Op
from feedline.core.run import Run, Skipped
from feedline.integrations.ray.tasks import in_tasks

Result = TypeVar("Result")
Fold = Callable[[Run, Iterator[Block]], Result]


@dataclass
class _Unannounced(Skipped):
    """Leaves the warnings to the driver, which knows the total."""

    def add(self, errors: Sequence[DataError]) -> None:
        self.count += len(errors)
        self.errors += errors[: 1000 - len(self.errors)]


def fold_here(part: Op, fold: Fold[Result]) -> tuple[Result, Skipped]:
    with Run.start(part) as run:
        run.shared.skipped = _Unannounced()
        try:
            return fold(run, run.open(part)), run.shared.skipped
        finally:
            run.shared.skipped = Skipped()


def fold_in_tasks(jobs: Iterable[tuple[Op, Fold[Result]]]) -> Generator[Result, None, None]:
    """Each part's result, in order. Skipped records are reported as one pass would report them."""
    with Run.start(Op()) as run, closing(in_tasks(_fold_job, jobs)) as results:
        for result, skipped in results:
            run.shared.skipped.add(skipped.errors)
            run.shared.skipped.count += skipped.count - len(skipped.errors)
            yield result


def _fold_job(job: tuple[Op, Fold[Result]]) -> tuple[Result, Skipped]:
    return fold_here(*job)
