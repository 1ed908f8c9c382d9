"""What is wrong with a JSON record, in words, and the argument that reads it all the same."""

import json
import re
from typing import Any

from feedline._native import JsonProblem
from feedline.config import current_options
from feedline.data.columns import Strings, type_name
from feedline.data.utf8 import NOT_UTF8
from feedline.errors import printable
from feedline.formats.json.schema import ANY, Fault, Leaf, Schema, Type

_SYNTAX = {
    JsonProblem.NO_VALUE: "expected a value",
    JsonProblem.NO_KEY: "expected a key in double quotes",
    JsonProblem.NO_COLON: "expected a colon",
    JsonProblem.NO_COMMA: "expected a comma or a closing bracket",
    JsonProblem.OPEN_STRING: "a string has no closing quote",
    JsonProblem.CONTROL: "a string has an unescaped control character",
    JsonProblem.BAD_ESCAPE: "a backslash starts no escape",
    JsonProblem.EXTRA_TEXT: "more text follows the value",
}
_TOO_DEEP = "the value is nested too deeply; fl.options(max_nesting=...) allows up to 500 levels"
_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^\s,\]}]+', re.DOTALL)


def explain(record: bytes, fault: Fault, unit: str) -> str:
    """`unit` is what a record is in this file: a line, say."""
    if fault.problem is JsonProblem.NOT_UTF8 or (fault.problem in _SYNTAX and b"\0" in record[:4]):
        return NOT_UTF8  # UTF-16 and UTF-32 put zeros between ASCII characters.
    if fault.problem is JsonProblem.TOO_DEEP:
        return _TOO_DEEP
    if fault.problem in _SYNTAX:
        return f"each {unit} must be one JSON object: {_syntax(record, fault)}"
    if fault.problem is JsonProblem.WRONG_TYPE and not fault.field.path:
        return f"each {unit} must be one JSON object, not {_value(record, fault.offset)}"
    if fault.problem is JsonProblem.UNKNOWN_KEY:
        return _unknown_key(record, fault)
    return _misfit(record, fault)


def invalid_json(strings: Strings) -> dict[int, str]:
    """What is wrong with each cell that is neither one JSON value nor missing."""
    data, offsets = strings.buffers()
    parser = Schema(ANY, False, current_options().max_nesting)
    reasons = {}
    for cell, fault in parser.parse(data, offsets[:-1], offsets[1:])[1].items():
        if strings.valid is None or strings.valid[cell]:
            text = data[offsets[cell] : offsets[cell + 1]].tobytes()
            limit = _TOO_DEEP if fault.problem is JsonProblem.TOO_DEEP else "the text is not UTF-8"
            reasons[cell] = _syntax(text, fault) if fault.problem in _SYNTAX else limit
    return reasons


def _syntax(record: bytes, fault: Fault) -> str:
    if fault.offset == len(record):
        return f"it is cut short after {_shown(record[-30:])!r}"
    return f"{_SYNTAX[fault.problem]} at {_shown(record[fault.offset :][:30])!r}"


def _unknown_key(record: bytes, fault: Fault) -> str:
    path = (*fault.field.path, json.loads(_scalar(record, fault.offset)))
    start = f"key {_name(path)} is not in the first rows; pass {_dtype(path[:1], 'json')}"
    if len(path) > 1:
        return f"{start} to keep values of any shape"
    return f"{start}, or its type in place of 'json', or columns= without it"


def _misfit(record: bytes, fault: Fault) -> str:
    path, kind, _ = fault.field
    key, value = f"key {_name(path)}" if path else "a key", _value(record, fault.offset)
    as_json, as_text = _dtype(path[:1], "json"), _dtype(path, "str")
    match fault.problem:
        case JsonProblem.REPEATED_KEY:
            remedy = f"{as_json} to keep the last" if len(path) > 1 else "columns= without it"
            return f"{key} appears twice in one object; remove one, or pass {remedy}"
        case JsonProblem.LONE_SURROGATE:
            half = _shown(record[fault.offset :][:6])
            remedy = f"pass {as_json} to keep it" if path else "rename the key"
            return f"{key} holds {half}, half of a surrogate pair, which is not text; {remedy}"
        case JsonProblem.ROUNDED:
            reason, scalar = f"{key} holds {value}, which float64 would round", as_text
        case JsonProblem.OUT_OF_RANGE:
            reason, scalar = f"{key} holds {value}, which {_type(kind)} cannot hold", as_text
        case JsonProblem.FRACTION:
            reason = f"{key} holds {value}, but its type is {_type(kind)}"
            scalar = _dtype(path, "float64")
        case _:
            reason = f"{key} holds {value}, but must keep one type, which is {_type(kind)}"
            scalar = as_text if isinstance(kind, Leaf) and record[fault.offset] not in b"[{" else ""
    remedies = f"{scalar}, or {as_json}" if scalar else as_json
    return f"{reason}; pass {remedies} to keep values of any shape"


def _dtype(path: tuple[str, ...], dtype: Any) -> str:
    return f"dtype={{{_name(path)}: {dtype!r}}}"


def _name(path: tuple[str, ...]) -> str:
    return repr("/".join(path)[:200])


def _type(kind: Type) -> str:
    if isinstance(kind, Leaf):
        return type_name(kind.dtype)
    return "a list" if isinstance(kind, list) else "an object"


def _scalar(record: bytes, offset: int) -> bytes:
    found = _SCALAR.match(record, offset)
    return found[0] if found else b""


def _value(record: bytes, offset: int) -> str:
    if container := {b"[": "a list", b"{": "an object"}.get(record[offset : offset + 1]):
        return container
    text = _scalar(record, offset)
    return printable(_shown(text if len(text) <= 60 else text[:57] + b"..."))


def _shown(text: bytes) -> str:
    return text.decode(errors="replace")
