"""`feedline head`."""

import json
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, Option

from feedline.cli.inputs import Reading, with_reading_flags
from feedline.data.arrow import to_table
from feedline.data.columns import JsonValues
from feedline.data.lists import leaf_of
from feedline.data.structure import named_columns
from feedline.engine.run import Run
from feedline.errors import excerpt, printable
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
            print(json.dumps(row, default=_as_text))
    elif found:
        _show([[printable(name) for name in found[0]], *([*map(_cell, r.values())] for r in found)])
    else:
        print("There are no rows.")


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    texts = [name for name, column in columns.items() if isinstance(leaf_of(column), JsonValues)]
    rows = to_table(columns).to_pylist()
    return [row | {name: _parsed(row[name]) for name in texts} for row in rows]


def _parsed(text: Any) -> Any:
    return list(map(_parsed, text)) if isinstance(text, list) else json.loads(text or "null")


def _as_text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        more = f", ... {len(value)} in all" if len(value) > 4 else ""
        return f"[{', '.join(map(_cell, value[:4]))}{more}]"
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return printable(value if len(value) <= 60 else f"{value[:57]}...")
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else excerpt(value, 40) if isinstance(value, bytes) else str(value)


def _show(lines: list[list[str]]) -> None:
    """As many tables, one below the other, as it takes to show every column uncut."""
    console, room = Console(), 0
    groups: list[list[list[Text]]] = []
    for cells in zip(*lines):
        column = [Text(cell) for cell in cells]  # Text, so that [brackets] are not markup.
        width = max(cell.cell_len for cell in column) + 2
        if width > room:
            groups.append([])
            room = console.width
        groups[-1].append(column)
        room -= width
    for number, group in enumerate(groups):
        titles, *rows = zip(*group)
        table = Table(*map(Column, titles), box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.print(*[""] * bool(number), table)
