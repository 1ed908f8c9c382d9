"""`feedline inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feedline.cli.inputs import Reading, with_reading_flags
from feedline.engine.progress import progress
from feedline.inspection.page import page
from feedline.inspection.snippet import python_call
from feedline.inspection.survey import Survey
from feedline.inspection.text import show
from feedline.plan.node import plan_of


@with_reading_flags
def inspect(
    files: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")],
    reading: Reading,
    as_json: Annotated[bool, Option("--json", help="Print the whole report as JSON.")] = False,
    html: Annotated[
        Path | None, Option(metavar="PAGE.html", help="Also write a page with plots and images.")
    ] = None,
) -> None:
    """Read every row, and show the schema, statistics and the Python call that reads the files."""
    # `--html *.csv` must destroy nothing.
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--html takes the page to write, such as report.html, not {str(html)!r}")
    reader, arguments = reading.call(files)
    with progress("Inspecting") as bar:
        survey = Survey(plan_of(reader(files, **arguments)), bar.advance)
    report = survey.report(python_call(survey, files, arguments))
    if html:
        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_text(page(report, survey.gallery.urls), encoding="utf-8")
    if as_json:
        print(json.dumps(asdict(report), allow_nan=False))
    else:
        show(report)
