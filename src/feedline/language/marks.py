"""Marks put into a chat's texts, which show where a template writes each of them, and how often."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from feedline.language.messages import REASONING_KEYS, Message

Span = tuple[int, int]  # of characters

# Where a `{% generation %}` block opens and closes. Unicode leaves these code points to programs.
OPEN, CLOSE = "\ufdd2", "\ufdd3"
# Digits pass through any escaping, trimming or change of case.
_MARK = "07193846502837465"
_MARKS = re.compile(rf"{_MARK}(\d{{7}})|([{OPEN}{CLOSE}])")
# Templates look for tags and switches, as in <think> or /no_think, at a text's ends.
_LEADING = re.compile(r"(?:\s|<[^<>\s]{1,40}>)*")
_TRAILING_REVERSED = re.compile(r"(?:\s|>[^<>\s]{1,40}<|\w{1,20}/)*")


class Part(NamedTuple):
    """One thing that a row says. Part n has the mark 2n at its start, and 2n + 1 at its end."""

    message: int  # -1 for a tool's description
    kind: str  # "content", "empty" for a blank content, "reasoning", "tool_calls" or "tools"
    name: str  # of the tool, if it has one
    trailing: str  # what the text has after its second mark


class Unmarked(NamedTuple):
    text: str
    places: dict[int, list[int]]  # of each mark
    blocks: list[Span]  # of `{% generation %}`


class MarkedChat:
    """A copy of a chat and its tools, with a pair of marks in each part."""

    def __init__(self, chat: list[Message], tools: list[Message] | None, mark_empty: bool) -> None:
        self.parts: list[Part] = []
        self._mark_empty = mark_empty
        self.messages = [self._message(number, message) for number, message in enumerate(chat)]
        self.tools = tools and [self._tool(tool) for tool in tools]

    def _tool(self, tool: Message) -> Message:
        function = tool["function"]
        key = "description" if function.get("description") else "name"
        name = str(function.get("name", tool.get("type")))
        if key not in function:
            return tool
        return tool | {"function": function | {key: self._text(function[key], -1, "tools", name)}}

    def _message(self, number: int, message: Message) -> Message:
        marked, content = dict(message), message["content"]
        keys = [key for key in REASONING_KEYS if isinstance(message.get(key), str)]
        for thought in dict.fromkeys(message[key] for key in keys):
            text = self._text(thought, number, "reasoning")
            marked |= {key: text for key in keys if message[key] == thought}
        if message["role"] == "assistant" and isinstance(content, str):
            *thoughts, answer = content.split("</think>")
            texts = [self._text(thought, number, "reasoning") for thought in thoughts]
            marked["content"] = "</think>".join([*texts, self._text(answer, number, "content")])
        else:
            marked["content"] = self._content(content, number)
        if "tool_calls" in message:
            marked["tool_calls"] = [self._call(call, number) for call in message["tool_calls"]]
        elif self._mark_empty and isinstance(content, str) and not content.strip():
            marked["content"] = self._with_marks("", Part(number, "empty", "", content))
        return marked

    def _content(self, content: Any, number: int) -> Any:
        if isinstance(content, list):
            return [self._content(item, number) for item in content]
        if not isinstance(content, dict):
            return self._text(content, number, "content")
        keys = content.keys() & {"text"} if "type" in content else content
        return content | {key: self._content(content[key], number) for key in keys}

    def _call(self, call: Message, number: int) -> Message:
        name = call["function"]["name"]
        marked = self._text(name, number, "tool_calls", name)
        return call | {"function": call["function"] | {"name": marked}}

    def _text(self, text: Any, message: int, kind: str, name: str = "") -> Any:
        if not isinstance(text, str) or text.strip() in ("", "<think>"):
            return text
        start = _LEADING.match(text).end()  # type: ignore[union-attr]
        stop = len(text) - _TRAILING_REVERSED.match(text[::-1]).end()  # type: ignore[union-attr]
        if start >= stop:
            start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
        part = Part(message, kind, name, text[stop:])
        return text[:start] + self._with_marks(text[start:stop], part)

    def _with_marks(self, text: str, part: Part) -> str:
        first = 2 * len(self.parts)
        self.parts.append(part)
        return f"{mark(first)}{text}{mark(first + 1)}{part.trailing}"


def mark(number: int) -> str:
    return f"{_MARK}{number:07}"


def unmarked(rendered: str) -> Unmarked:
    pieces = _MARKS.split(rendered)
    places: dict[int, list[int]] = defaultdict(list)
    edges: list[int] = []
    place = 0
    for text, number in zip(pieces[::3], pieces[1::3]):
        place += len(text)
        (edges if number is None else places[int(number)]).append(place)
    return Unmarked("".join(pieces[::3]), dict(places), list(zip(edges[::2], edges[1::2])))
