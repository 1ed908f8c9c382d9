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
    "fl.read_jsonl": "--format jsonl",
    "fl.read_parquet": "--format parquet",
    "fl.read_arrow": "--format arrow",
}
_STRING = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_ARGUMENT = re.compile(
    r"(?<= )(columns|decimal|defaults|delimiter|dtype|encoding|escape|escape_formulas|header"
    r"|max_length|na_values"
    r"|names|nested|overwrite|partitions|quote|skip_footer|skip_rows|split|table"
    r"|thousands|words_only)="
    rf"(?:(?P<constant>True|False|None)|\{{(?P<key>{_STRING}): (?P<value>{_STRING}|[\w.]+)\}}"
    rf"|(?P<items>\[(?:{_STRING})(?:, (?:{_STRING}))*\])|(?P<bare>(?![^\s,;]))|)"
)


def complain(kind: str, problem: object) -> None:
    """Prints one line, with the library's arguments spelled as the command's flags."""
    reason = problem.reason if isinstance(problem, DataError) else str(problem)
    place = str(problem).removesuffix(reason)
    cause, mark, remedy = reason.partition("; ")  # The cause may quote the user's text.
    for phrase, flag in _PHRASES.items():
        remedy = remedy.replace(phrase, flag)
    remedy = re.sub(r"fl\.options\((\w+)=\.\.\.\)", r"--limit \1=...", remedy)
    remedy = _ARGUMENT.sub(_as_flag, remedy)
    print(f"{kind}: {printable(place + cause + mark + remedy)}", file=sys.stderr)


def _as_flag(match: re.Match[str]) -> str:
    name = match[1].replace("_", "-")
    if constant := match["constant"]:
        return {"True": f"--{name}", "False": f"--no-{name}", "None": f"--{name} none"}[constant]
    if match["key"]:
        entry = f"{_unquoted(match['key'])}={_unquoted(match['value'])}"
        return f"--{name} {shlex.quote(entry)}"
    if match["items"]:
        items = ast.literal_eval(match["items"])
        return " ".join(f"--{name} {shlex.quote(item)}" for item in items)
    return f"--{name} " if match["bare"] is None else f"--{name}"


def _unquoted(source: str) -> str:
    return ast.literal_eval(source) if source[0] in "'\"" else source
