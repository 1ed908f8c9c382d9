"""`feedline head`."""

import json
import shutil
from typing import Annotated, Any

from typer import Argument, Option

from feedline.api.table import as_text, cell
from feedline.cli.inputs import Reading, with_reading_flags
from feedline.data.arrow import to_table
from feedline.data.columns import JsonValues
from feedline.data.lists import leaf_of
from feedline.data.structure import named_columns
from feedline.engine.run import Run
from feedline.errors import printable
from feedline.plan.node import plan_of


@with_reading_flags
def head(
    files: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")],
    reading: Reading,
    rows: Annotated[int, Option("--rows", "-n", min=0, help="How many rows to show.")] = 10,
    as_json: Annotated[bool, Option("--json", help="Print whole rows as JSON Lines.")] = False,
) -> None:
    """Show the first rows. A missing value is left blank."""
    plan = plan_of(reading.dataset(files).take(rows))
    with Run.start(plan) as run:
        found = [row for block in run.execute(plan) for row in _rows(named_columns(block.data))]
    if as_json:
        for row in found:
            print(json.dumps(row, default=_for_json))
    elif found:
        columns = [[printable(name), *(cell(row[name]) for row in found)] for name in found[0]]
        print(as_text(columns, shutil.get_terminal_size().columns))
    else:
        print("There are no rows.")


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    texts = [name for name, column in columns.items() if isinstance(leaf_of(column), JsonValues)]
    rows = to_table(columns).to_pylist()
    return [row | {name: _parsed(row[name]) for name in texts} for row in rows]


def _parsed(text: Any) -> Any:
    return list(map(_parsed, text)) if isinstance(text, list) else json.loads(text or "null")


def _for_json(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
