"""Rendering a chat with its template, and finding the turns to be learned in the text.

All that a row says must reach the text exactly once. Few templates tell where they put a turn, and
many rewrite earlier turns once a later one comes. So the chat is rendered a second time, with marks
in its texts. The marks show what was left out, and each turn is found in the gap around its own.
"""

import copy
import json
import re
from bisect import bisect_left
from collections.abc import Collection
from typing import Any, NamedTuple

from feedline.language.marks import CLOSE, OPEN, MarkedChat, Part, Span, mark, unmarked
from feedline.language.messages import Chat
from feedline.language.templates import Template, common_prefix

_GENERATION = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")


class ChatTemplate:
    """A Transformers tokenizer's template, as it was when `tokenize` was called."""

    def __init__(self, tokenizer: Any) -> None:
        self.source = source = tokenizer.chat_template
        self._tokenizer = copy.copy(tokenizer)
        self._variants: dict[tuple[str, bool], Template] = {}
        if isinstance(source, dict):  # named templates, such as one for tools
            self._tokenizer.chat_template = {name: _marked(text) for name, text in source.items()}
        else:
            self._tokenizer.chat_template = _marked(source)

    def provenance(self) -> Any:
        return self.source, self._tokenizer.special_tokens_map

    def render(self, chat: Chat, may_omit: Collection[str]) -> tuple[str, list[Span]]:
        """The text, and where the turns to be learned are in it."""
        key = json.dumps(chat.variables), bool(chat.tools)
        if (template := self._variants.get(key)) is None:
            if len(self._variants) > 64:  # Each row may have variables of its own.
                self._variants.clear()
            template = self._variants[key] = Template(self._tokenizer, chat.variables, key[1])
        rendering = _Rendering(template, chat)
        rendering.check(may_omit)
        return rendering.text, rendering.spans(may_omit)


class _Anchor(NamedTuple):
    """A mark's place in the text."""

    place: int
    number: int
    part: Part


class _Rendering:
    def __init__(self, template: Template, chat: Chat) -> None:
        self.template, self.learned = template, chat.learned
        self.messages = messages = [template.adapted(message) for message in chat.messages]
        self.turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        plain = unmarked(template.apply(messages, chat.tools)).text
        # Empty messages get marks too, unless the template writes them otherwise than full ones.
        for mark_empty in True, False:
            self.marked = marked = MarkedChat(messages, chat.tools, mark_empty)
            rendered = template.apply(marked.messages, marked.tools)
            self.text, self.places, self.blocks = unmarked(rendered)
            if self.text != plain:  # A template may write the time, which can have moved on.
                plain = unmarked(template.apply(messages, chat.tools)).text
            if self.text == plain:
                break
        else:
            raise ValueError(
                "the chat template rewrites this chat's texts, so it is unclear where they go; "
                "set tokenizer.chat_template to one that writes them as they are"
            )
        # A call's name may come again above its result, so only a mark's first place counts.
        self.anchors = sorted(
            _Anchor(places[0], number, marked.parts[number // 2])
            for number, places in self.places.items()
        )
        self.own: dict[int, list[int]] = {}  # each message's indexes among the anchors
        for index, anchor in enumerate(self.anchors):
            self.own.setdefault(anchor.part.message, []).append(index)

    # Whether all is there

    def check(self, may_omit: Collection[str]) -> None:
        for number, part in enumerate(self.marked.parts):
            counts = [len(self.places.get(2 * number + end, ())) for end in (0, 1)]
            if min(counts) == 0 and part.kind != "empty" and not self._dropped_on_purpose(part):
                name, what = self._describe(part)
                if name not in may_omit:
                    raise ValueError(
                        f"the chat template leaves out {what}; set tokenizer.chat_template to one "
                        f"that writes it, or pass may_omit={name!r} to train without it"
                    )
            elif min(counts) > 1 and part.kind in ("content", "reasoning"):
                raise ValueError(
                    f"the chat template writes {self._describe(part)[1]} {min(counts)} times; set "
                    "tokenizer.chat_template to one that writes it once"
                )

    def _dropped_on_purpose(self, part: Part) -> bool:
        """Models are not shown their earlier reasoning, so their templates drop it."""
        if part.kind == "content" and "tool_calls" in self.messages[part.message]:
            if not self.template.writes_text_beside_calls:
                return False
        elif part.kind != "reasoning":
            return False
        if part.message != self.turns[-1] or part.message not in self.learned:
            return True
        return any(message["role"] == "user" for message in self.messages[part.message :])

    def _describe(self, part: Part) -> tuple[str, str]:
        """The part's name in `may_omit`, and in an error."""
        where = f"message {part.message}"
        if part.kind == "tools":
            return "tools", f"the description of the tool {part.name!r}"
        if part.kind == "tool_calls":
            return "tool_calls", f"the call of the tool {part.name!r} in {where}"
        if part.kind == "reasoning":
            return "reasoning", f"the reasoning in {where}"
        if "tool_calls" in (message := self.messages[part.message]):
            return "text_beside_calls", f"the text beside the tool call in {where}"
        return message["role"], f"{where}, whose role is {message['role']!r}"

    # Where the turns are

    def spans(self, may_omit: Collection[str]) -> list[Span]:
        spans = []
        for turn, found in (self._by_tags() if self.blocks else self._by_marks()).items():
            self._check_turn(turn, found)
            if "arguments" not in may_omit:
                self._check_arguments(turn, found)
            spans += found
        return spans

    def _check_turn(self, turn: int, spans: list[Span]) -> None:
        for anchor in (self.anchors[index] for index in self.own.get(turn, ())):
            within = any(start <= anchor.place <= stop for start, stop in spans)
            if not within and anchor.part.kind not in ("reasoning", "empty"):
                raise ValueError(
                    f"the chat template has {self._describe(anchor.part)[1]} outside its "
                    "{% generation %} tags; move the tags in tokenizer.chat_template"
                )

    def _check_arguments(self, turn: int, spans: list[Span]) -> None:
        written = "".join(self.text[start:stop] for start, stop in spans)
        called = {self.anchors[index].part.name for index in self.own.get(turn, ())}
        for function in (call["function"] for call in self.messages[turn].get("tool_calls", ())):
            arguments = function["arguments"] if function["name"] in called else ()
            for text in arguments if isinstance(arguments, dict) else [arguments or ""]:
                if isinstance(text, str) and not _is_written(text, written):
                    raise ValueError(
                        f"the chat template leaves out arguments of {function['name']!r}; set "
                        "tokenizer.chat_template to one that writes them, or pass "
                        "may_omit='arguments' to train without them"
                    )

    def _by_tags(self) -> dict[int, list[Span]]:
        """A block belongs to the latest turn that has begun by its end, or else to the next."""
        found: dict[int, list[Span]] = {turn: [] for turn in self.turns}
        latest = index = 0
        for start, stop in self.blocks:
            while index < len(self.anchors) and self.anchors[index].place < stop:
                latest, index = max(latest, self.anchors[index].part.message), index + 1
            turn = self.turns[min(bisect_left(self.turns, latest), len(self.turns) - 1)]
            found[turn].append((start, stop))
        if len(self.learned) < len(self.turns):  # Only then does it matter whose a block is.
            self._check_found(found)
        return {turn: found[turn] for turn in sorted(self.learned)}

    def _by_marks(self) -> dict[int, list[Span]]:
        found, start, first = {}, 0, 0
        for turn, message in enumerate(self.messages):
            own = self.own.get(turn, [])
            if message["role"] == "assistant":
                first = own[0] if own else first
                start = self._start(turn, first, start)
                if turn in self.learned:
                    if own and own[-1] - own[0] >= len(own):  # Another message lies within it.
                        raise _unclear(turn)
                    found[turn] = [(start, self._stop(turn, start, first + len(own)))]
            # A system prompt may have been moved ahead, to the last question.
            if own and not self._comes_late(turn):
                first = own[-1] + 1
        self._check_found(found)
        return found

    def _check_found(self, found: dict[int, list[Span]]) -> None:
        """If a turn without marks has been given no text, another turn may have got its text."""
        with_marks = {part.message for part in self.marked.parts}
        for turn, spans in found.items():
            if turn not in with_marks and all(start == stop for start, stop in spans):
                raise _unclear_when_empty(turn)

    def _comes_late(self, message: int) -> bool:
        """Whether the text has a later message before this one."""
        index = self.own[message][0]
        earlier = (self.anchors[n].part.message for n in reversed(range(index)))
        return next((other for other in earlier if other >= 0), 0) > message

    def _place(self, index: int) -> int:
        return self.anchors[index].place if index < len(self.anchors) else len(self.text)

    def _end_of(self, anchor: _Anchor) -> int:
        """Where the anchor's part ends, short of any white space."""
        trailing = anchor.part.trailing.rstrip()
        is_written = self.text.startswith(trailing, anchor.place)
        return anchor.place + len(trailing) if is_written else anchor.place

    def _start(self, turn: int, first: int, earliest: int) -> int:
        """The model writes all that follows the generation prompt, such as a <think> tag."""
        template, text, latest = self.template, self.text, self._place(first)
        before = self.anchors[first - 1] if first else None
        earliest = min(max(earliest, self._end_of(before) if before else 0), latest)
        if template.header and (place := text.find(template.header, earliest, latest)) >= 0:
            prompted = template.prompt and text.startswith(template.prompt, place, latest)
            return place + len(template.prompt if prompted else template.header)
        # This turn has no header, so it starts where the message before it would end a prompt.
        # A tool's result may have no text to mark, and then the latest mark is in the call.
        previous = self.turns[max(bisect_left(self.turns, turn) - 1, 0)]
        is_marked = before and min(previous, turn - 1) <= before.part.message < turn
        if before and is_marked and self.messages[turn - 1]["role"] != "user":
            rendered = template.after_question(*self.marked.messages[previous:turn], prompt=True)
            earliest, prompt = before.place, _after(rendered, before)
        else:
            prompt = unmarked(template.after_question(prompt=True)).text
        if prompt and (place := text.find(prompt, earliest, latest)) >= 0:
            return place + len(prompt)
        gap = text[earliest:latest]
        if size := common_prefix(gap.lstrip(), prompt.lstrip()):
            return latest - len(gap.lstrip()) + size
        if turn not in self.own and turn in self.learned:
            raise _unclear(turn)
        return latest if turn in self.own else earliest

    def _stop(self, turn: int, start: int, following: int) -> int:
        text, ending, latest = self.text, self.template.ending, self._place(following)
        last = self.anchors[following - 1] if turn in self.own else None
        if last and last.part.kind == "tool_calls":
            # The arguments have no marks. The turn holds what it would if the chat ended with it.
            rendered = self.template.after_question(self.marked.messages[turn])
            if not rendered:
                raise _unclear(turn)
            rest = text[last.place : latest]
            alike = rest[: common_prefix(rest, _after(rendered, last))]
            stop = last.place + len(alike.rstrip())
            if found := ending.match(text, stop):
                return found.end()
            # Special tokens may follow the turn's ending. Other text shows it to be an argument's.
            ends = [found.end() for found in ending.finditer(text, last.place, stop)]
            special = self.template.special
            return next((end for end in ends if not special.sub("", text[end:stop]).strip()), stop)
        if last and last.part.kind in ("content", "empty"):
            trailing, trimmed = last.part.trailing, self._end_of(last)
            whole = last.place + len(trailing) if text.startswith(trailing, last.place) else trimmed
            found = ending.match(text, whole) or ending.match(text, trimmed)
            return found.end() if found else whole
        stop = self._end_of(last) if last else start
        ends = [found.end() for found in ending.finditer(text, stop, latest)] or [stop]
        if self.template.endings:
            return ends[0]
        # This template ends a turn only by beginning the next message.
        if turn == len(self.messages) - 1:
            return latest
        if turn + 1 not in self.own:
            raise _unclear_when_empty(turn)
        return ends[-1]


def _after(rendered: str, anchor: _Anchor) -> str:
    return unmarked(rendered.partition(mark(anchor.number))[2]).text


def _is_written(text: str, written: str) -> bool:
    escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True))
    return text in written or any(form in written for form in escaped)


def _unclear(turn: int) -> ValueError:
    return ValueError(
        f"it is unclear where the chat template puts message {turn}, the assistant's; wrap the "
        "assistant's part of tokenizer.chat_template in {% generation %} tags"
    )


def _unclear_when_empty(turn: int) -> ValueError:
    return ValueError(
        f"message {turn}, the assistant's, has no answer, and it is unclear where the chat "
        "template puts it; fill it in with a map, or leave such chats out with ignore_errors()"
    )


def _marked(template: str) -> str:
    """The template, changed to write a mark for each generation tag.

    Transformers' own way to find those tags works for only one thread at a time.
    """

    def for_tag(tag: re.Match[str]) -> str:
        return f"{{%{tag[1]} if true %}}{CLOSE if tag[2] else OPEN}{{% endif {tag[3]}%}}"

    return _GENERATION.sub(for_tag, template)
