"""Messages on standard error."""

import ast
import re
import shlex
import sys

from feedline.errors import DataError, printable

_PHRASES = {
    "on_error='skip'": "--skip-errors",
    r"escape='\\'": r"--escape '\'",  # A shell takes the backslash as it stands.
    "table=True": "--table true",
    "table=False": "--table false",
    "fl.read_tfrecord": "--format tfrecord",
    "fl.read_webdataset": "--format webdataset",
    "fl.read_image_folder or fl.read_files": "--format images",
    "fl.read_parquet": "--format parquet",
    "fl.read_arrow": "--format arrow",
}
_STRING = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_ARGUMENT = re.compile(
    r"(?<= )(columns|decimal|defaults|delimiter|dtype|encoding|escape|escape_formulas|header"
    r"|max_length|na_values"
    r"|names|nested|overwrite|partitions|quote|skip_footer|skip_rows|split|table"
    r"|thousands|words_only)="
    rf"(?:(True|False|None)|\{{({_STRING}): ({_STRING}|[\w.]+)\}}|)"
)


def complain(kind: str, problem: object) -> None:
    """Prints one line, with the library's arguments spelled as the command's flags."""
    reason = problem.reason if isinstance(problem, DataError) else str(problem)
    place = str(problem).removesuffix(reason)
    cause, mark, remedy = reason.partition("; ")  # The cause may quote the user's text.
    for phrase, flag in _PHRASES.items():
        remedy = remedy.replace(phrase, flag)
    remedy = re.sub(r"fl\.options\((\w+)=\.\.\.\)", r"--limit \1=...", remedy)
    remedy = _ARGUMENT.sub(_as_flag, remedy).replace(" ,", ",").replace("  ", " ").rstrip()
    print(f"{kind}: {printable(place + cause + mark + remedy)}", file=sys.stderr)


def _as_flag(match: re.Match[str]) -> str:
    name, constant, *entry = match.groups()
    name = name.replace("_", "-")
    if constant:
        return {"True": f"--{name}", "False": f"--no-{name}", "None": f"--{name} none"}[constant]
    if not entry[0]:
        return f"--{name} "
    key, value = (ast.literal_eval(part) if part[0] in "'\"" else part for part in entry)
    return f"--{name} {shlex.quote(f'{key}={value}')}"
