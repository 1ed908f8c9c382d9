"""Writing JSON Lines, a column at a time. The text is what `json.dumps` gives for each row."""

import json
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from feedline import _native
from feedline.data.arrow import to_arrow
from feedline.data.block import Block
from feedline.data.columns import Index, JsonValues, Numbers, Strings, arrow_view, with_validity
from feedline.data.lists import as_lists
from feedline.data.string_kernels import literal
from feedline.data.structure import Nest
from feedline.engine.run import Run
from feedline.writing.encoder import Columns, Encoder, bytes_as_text


class JsonLinesEncoder(Encoder):
    extension = ".jsonl"
    framing = "jsonl utf-8"

    def prepare(self, run: Run, block: Block) -> Block:
        return bytes_as_text(run, block)

    def encode(self, columns: Columns) -> tuple[Any, Index]:
        return Strings.of(_joined(*_object(columns), "\n")).rebased()


def _object(columns: dict[str, Nest]) -> list[Any]:
    """The pieces of each row's object: text that all rows share, and arrays of text."""
    pieces: list[Any] = ["{"]
    for number, (key, part) in enumerate(columns.items()):
        comma = ", " if number else ""
        pieces.append(f"{comma}{json.dumps(str(key), ensure_ascii=False)}: ")
        pieces += _object(part) if isinstance(part, dict) else [_texts(part)]
    return [*pieces, "}"]


def _texts(column: Any) -> pa.Array:
    """Each row of a column as JSON text."""
    if column.rank:
        lists = as_lists(column)
        rows = pa.LargeListArray.from_arrays(arrow_view(lists.offsets), _texts(lists.child))
        return _joined("[", pc.binary_join(rows, literal(", ")), "]")
    if isinstance(column, JsonValues):  # A line end in JSON text is never inside a string.
        texts = pc.replace_substring_regex(column.flat, r"[\r\n][ \t\r\n]*", "")
    elif isinstance(column, Strings):
        texts = with_validity(_quoted(column), column.presence())
    else:
        texts = _numbers(column)
    return texts.fill_null(literal("null")) if texts.null_count else texts


def _quoted(strings: Strings) -> pa.Array:
    return Strings.from_buffers(_native.quote_json(*strings.buffers()), text=True).flat


def _numbers(column: Numbers) -> pa.Array:
    if column.values.dtype.kind in "iub":
        return to_arrow(column).cast(pa.large_string())
    # Python's spelling of a float keeps its point, so that 1.0 is not read back as an integer.
    if column.values.dtype.kind in "Mm":
        values = list(map(_time, to_arrow(column), column.stacked()))
    else:
        values = cast(list[Any], to_arrow(column).to_pylist())
    lines = json.dumps(values, separators=("\n", ":"), default=str)[1:-1]
    return Strings.from_objects(lines.splitlines()).flat


def _time(scalar: pa.Scalar, stored: Any) -> Any:
    """A time as Python has it, or as NumPy does if it is too late or too fine for Python."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return stored


def _joined(*pieces: Any) -> pa.Array:
    arguments = [literal(piece) if isinstance(piece, str) else piece for piece in pieces]
    return pc.binary_join_element_wise(*arguments, literal(""))
