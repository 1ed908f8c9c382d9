"""From chats as files hold them to the messages and tools that a chat template takes."""

import json
from itertools import pairwise
from typing import Any, NamedTuple

from feedline import _native
from feedline.data.columns import Column, JsonValues, Numbers, Strings
from feedline.data.lists import as_lists
from feedline.data.structure import Nest, leaves, map_leaves
from feedline.errors import excerpt

Message = dict[str, Any]

# The fields of a row that belong to its chat, beside the messages.
CHAT_FIELDS = "system", "tools", "functions", "chat_template_kwargs"
REASONING_KEYS = "reasoning_content", "thinking", "reasoning"

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function": "tool",
}
_CONTENT_KEYS = "content", "value", "text", "refusal"
WEIGHT_KEYS = "weight", "loss_weight", "train"
# The keys that a message with no content may have without hiding its words in one of them.
_KNOWN_KEYS = {"role", "from", "name", "id", "tool_call_id", *REASONING_KEYS, *WEIGHT_KEYS}


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Message] | None
    variables: dict[str, Any]  # for the template
    learned: frozenset[int]  # the numbers of the messages that get labels


def values_of(field: str, nest: Nest) -> list[Any]:
    """A field's rows as `json.loads` gives them. A dict of lists stands for a list of objects."""

    def lists(part: Nest) -> list[Any]:
        if not all(column.rank for column in leaves(part)):
            raise TypeError(f"field {field!r} must hold texts, or lists of messages")
        part = map_leaves(as_lists, part)
        items = objects(map_leaves(lambda column: column.child, part))
        return [items[start:stop] for start, stop in pairwise(leaves(part)[0].offsets.tolist())]

    def objects(part: Nest, key: str = "") -> list[Any]:
        if isinstance(part, Column):
            return lists(part) if part.rank else _scalars(part)
        if key in ("tool_calls", "content"):
            return [items or None for items in lists(part)]
        if key in ("arguments", "parameters"):  # Their keys and types were merged across rows.
            raise TypeError(
                f"tools' {key} vary in their fields; read them with dtype={{{field!r}: 'json'}}"
            )
        rows = zip(*(objects(inner, name) for name, inner in part.items()))
        return [{k: v for k, v in zip(part, row) if v is not None} or None for row in rows]

    return objects(nest) if isinstance(nest, Column) else lists(nest)


def chat_field(field: str, nest: Nest) -> list[Any]:
    """The rows of one of `CHAT_FIELDS`."""
    if field == "chat_template_kwargs" and isinstance(nest, dict):
        columns = [chat_field(field, inner) for inner in nest.values()]
        return [dict(zip(nest, row)) for row in zip(*columns)]
    return values_of(field, nest)


def _scalars(column: Column) -> list[Any]:
    if type(column) is Strings and column.is_text:  # An array between would copy each text again.
        values: list[Any] = _native.to_text_list(*column.buffers())
    else:
        values = column.stacked().tolist()
    if isinstance(column, JsonValues) or not isinstance(column, Strings | Numbers):
        return values
    if column.valid is None:
        return values
    return [value if present else None for value, present in zip(values, column.valid.tolist())]


def standard_chat(parts: list[Any], fields: dict[str, Any], only_last: bool) -> Chat:
    """A chat from the layouts of OpenAI, ShareGPT, LLaMA-Factory and TRL.

    Args:
        parts: A list of messages, or a prompt's and a completion's.
        fields: The row's values of `CHAT_FIELDS`.
        only_last: Whether to learn none but the last of the assistant's turns.
    """
    for part in parts:
        if not (isinstance(part, list) and part and all(isinstance(m, dict) for m in part)):
            raise ValueError(f"a chat must be a list of messages, not {excerpt(part)}")
    given = [message for part in parts for message in part]
    # Parquet and Arrow give each object the keys of all the others, with null values.
    padded = any(
        message.get(key, "") is None and message.get("role") in ("user", "system")
        for message in given
        for key in ("tool_calls", "function_call")
    )
    messages = _with_system([_standard(message, padded) for message in given], fields.get("system"))

    first = len(messages) - len(parts[-1])
    turns = [n for n in range(first, len(messages)) if messages[n]["role"] == "assistant"]
    if not turns:
        roles = sorted({str(message["role"]) for message in messages[first:]})
        raise ValueError(
            f"this chat has no assistant's turn to train on, only the roles {roles}; rename "
            "its role to 'assistant', or leave such chats out with ignore_errors()"
        )
    learned = frozenset(n for n in (turns[-1:] if only_last else turns) if _weight(messages[n]))
    if not learned:
        raise ValueError(
            "every turn to train on has the weight 0; leave such chats out with ignore_errors()"
        )

    tools = []
    for value in fields.get("tools"), fields.get("functions"):
        if not isinstance(value, str) and (padded or _has_padding(value)):
            value = _without_nulls(value)
        tools += _functions(value)
    variables = _parsed(fields.get("chat_template_kwargs")) or {}
    if not isinstance(variables, dict):
        raise ValueError(f"chat_template_kwargs must be an object, not {excerpt(variables)}")
    return Chat(messages, tools or None, _without_nulls(variables), learned)


def _with_system(messages: list[Message], system: Any) -> list[Message]:
    if not (system and isinstance(system, str | list)):
        return messages
    message = _standard({"role": "system", "content": system}, False)
    if messages[0]["role"] not in ("system", "developer"):
        return [message, *messages]
    if messages[0]["content"] != message["content"]:
        raise ValueError(
            "the field 'system' and the first message give different system prompts; leave the "
            "field out with select, or join the two in a map"
        )
    return messages


def _weight(message: Message) -> bool:
    key = next((key for key in WEIGHT_KEYS if key in message), "weight")
    if (weight := message.get(key, 1)) not in (0, 1):
        raise ValueError(
            f"a turn is learned or not, so its {key} must be 0 or 1, not {excerpt(weight)}; round "
            "it in a map"
        )
    return bool(weight)


def _standard(given: Message, padded: bool) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    role = message.pop("role", None) or message.pop("from", None)
    if not isinstance(role, str):
        raise ValueError(f"a message needs a 'role' and a 'content', not {list(given)}")
    key = next((key for key in _CONTENT_KEYS if message.get(key, "") != ""), "content")
    content = message.pop(key, "")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    calls = _functions(_without_nulls(calls) if padded else calls)
    if role == "function_call":
        role, content, calls = "assistant", "", _functions(content)
    if given.get("content") is None and content == "" and not calls:
        others = [k for k, v in message.items() if v and k not in _KNOWN_KEYS]
        if others:
            raise ValueError(
                f"a message has no 'content', but has {others}; rename the key that holds its "
                "words in a map"
            )
    message = {"role": _ROLES.get(role, role), **message, "content": content}
    if isinstance(content, list) and all(map(_is_textual, content)):
        message |= _joined(content)
    if calls := calls + message.pop("tool_calls", []):
        if not all(isinstance(call["function"].get("name"), str) for call in calls):
            raise ValueError(f"each tool call needs a 'name', unlike {excerpt(calls)}")
        message["tool_calls"] = calls
    return message


def _is_textual(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "reasoning", "tool_call")


def _joined(parts: list[Message]) -> Message:
    """A content made of parts, as the plain fields that every template reads."""

    def of_type(kind: str) -> list[Any]:
        found = [_without_nulls(part) for part in parts if part["type"] == kind]
        values = [part.get("text", part.get("value")) for part in found]
        if not all(isinstance(v, str) or (kind == "tool_call" and v) for v in values):
            raise ValueError(f"a part of type {kind!r} needs a 'text', unlike {excerpt(found)}")
        return values

    calls = [call for value in of_type("tool_call") for call in _functions(value)]
    others = {"reasoning_content": "".join(of_type("reasoning")), "tool_calls": calls}
    return {"content": "".join(of_type("text"))} | {k: v for k, v in others.items() if v}


def _functions(given: Any) -> list[Message]:
    """Tools or calls, perhaps given as JSON text, each as {"type": "function", "function": ...}."""
    items = _parsed(given) or []
    items = [_parsed(item) for item in items] if isinstance(items, list) else [items]
    if not all(isinstance(i, dict) and isinstance(i.get("function", i), dict) for i in items):
        raise ValueError(f"tools and their calls must be objects, not {excerpt(given)}")
    return [i if "function" in i else {"type": "function", "function": i} for i in items]


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if value and isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(
            f"expected JSON for tools, their calls or chat_template_kwargs, not {excerpt(value)} "
            f"({error}); mend it in a map, or leave the field out with select"
        ) from None


def _has_padding(schema: Any) -> bool:
    """Whether a tool's schema has a null where JSON Schema gives none a meaning."""
    if isinstance(schema, list):
        return any(map(_has_padding, schema))
    return isinstance(schema, dict) and any(
        key not in ("default", "const") and (value is None or _has_padding(value))
        for key, value in schema.items()
    )


def _without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
