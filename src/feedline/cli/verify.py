"""`feedline verify`."""

import warnings
from typing import Annotated

from typer import Argument, Exit

from feedline.cli.inputs import Kind, Reading, first_file, kind_of, with_reading_flags
from feedline.cli.terminal import complain
from feedline.engine.progress import progress
from feedline.engine.run import Run
from feedline.errors import DataError, FeedlineWarning
from feedline.plan.node import plan_of
from feedline.sources.files import ReadFiles
from feedline.storage.listing import absent_shards

_SHOWN = 20


@with_reading_flags
def verify(
    files: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")], reading: Reading
) -> None:
    """Read every row, checking checksums and that no shard is missing. Exits with 1 on damage."""
    with warnings.catch_warnings(action="ignore", category=FeedlineWarning):
        kind = reading.format or kind_of(first_file(files))
        # The payloads of a TFRecord file need not be Examples.
        reading.format, reading.skip_errors = Kind.records if kind is Kind.tfrecord else kind, True
        plan, rows = plan_of(reading.dataset(files)), 0
        found = next((op.files for op in plan.walk() if isinstance(op, ReadFiles)), ())
        problems = [
            DataError("this shard is missing from its set", path) for path in absent_shards(found)
        ]
        with Run.start(plan) as run, progress("Verifying") as bar:
            for block in run.execute(plan):
                rows += len(block)
                bar.advance(len(block))
    count = len(problems) + run.shared.skipped.count
    for problem in (problems + run.shared.skipped.errors)[:_SHOWN]:
        complain("error", problem)
    total = len(found) or rows + count  # An image is a file of its own.
    print(f"{rows:,} good rows in {total:,} file(s), and {count or 'no'} problem(s)")
    raise Exit(1 if count else 0)
