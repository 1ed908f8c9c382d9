"""What a chat template takes and what it puts around a turn, as found by rendering tiny chats."""

import json
import re
from functools import cached_property
from typing import Any

from feedline.language.marks import unmarked
from feedline.language.messages import Message

_QUESTION, _ANSWER, _OTHER = "31415926535", "27182818284", "16180339887"
_ASK = {"role": "user", "content": _QUESTION}
_REPLY = {"role": "assistant", "content": _ANSWER}
_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "F", "parameters": _SCHEMA}}
]
_OBJECT = {"key": _OTHER}


def _calling(arguments: Any, content: str = "") -> Message:
    call = {
        "id": "123456789",
        "type": "function",
        "function": {"name": "f", "arguments": arguments},
    }
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def common_prefix(one: str, other: str) -> int:
    """The length of the common prefix, without a tag in the middle of which the texts differ."""
    if one.startswith(other) or other.startswith(one):
        return min(len(one), len(other))
    size = next(n for n, (mine, theirs) in enumerate(zip(one, other)) if mine != theirs)
    return len(re.sub(r"<[^<>\s]*\Z", "", one[:size]))


class Template:
    """A tokenizer's template with one set of variables, for chats with tools or without."""

    def __init__(self, tokenizer: Any, variables: dict[str, Any], with_tools: bool) -> None:
        self._tokenizer, self._variables = tokenizer, variables
        self._tools = _TOOLS if with_tools else None
        self._written_types: dict[str, bool] = {}

    def apply(self, chat: list[Message], tools: Any, prompt: bool = False) -> str:
        try:
            return self._tokenizer.apply_chat_template(  # type: ignore[no-any-return]
                chat, tools=tools, tokenize=False, add_generation_prompt=prompt, **self._variables
            )
        except ImportError:
            raise
        except Exception as error:
            raise ValueError(f"the chat template refuses this chat: {error}") from error

    def after_question(self, *messages: Message, prompt: bool = False) -> str:
        """What follows a question when these messages do. It is empty if they are refused."""
        try:
            return self.apply([_ASK, *messages], self._tools, prompt).partition(_QUESTION)[2]
        except ValueError:
            return ""

    def _sample(self, *messages: Message, prompt: bool = False) -> str:
        return unmarked(self.after_question(*messages, prompt=prompt)).text

    # What it takes

    def adapted(self, message: Message) -> Message:
        """The message in the form that this template writes properly."""
        role, content = message["role"], message["content"]
        if role == "developer" and not self._knows_developer:
            message = message | {"role": "system"}
        if isinstance(content, list) and content and all(map(_is_part, content)):
            for part in content:
                self._check_part(part)
        elif not isinstance(content, str) and not (role == "tool" and self._takes_object_results):
            message = message | {"content": json.dumps(content, ensure_ascii=False)}
        if "tool_calls" in message:
            message = message | {"tool_calls": list(map(self._call, message["tool_calls"]))}
        return message

    def _call(self, call: Message) -> Message:
        arguments = call["function"].get("arguments", {})
        if not self._takes_object_arguments:
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
        elif isinstance(arguments, str) and not self._takes_text_arguments:
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except ValueError as error:
                raise ValueError(
                    f"the arguments of the call of {call['function']['name']!r} are not JSON "
                    f"({error}); mend them, or leave such chats out with ignore_errors()"
                ) from None
        return call | {"function": call["function"] | {"arguments": arguments}}

    def _check_part(self, part: Message) -> None:
        """A part such as an image has no text to mark, so a sample shows whether it is written."""
        if (kind := part["type"]) not in self._written_types:
            text = {"type": "text", "text": _ANSWER}
            without, within = (
                self._sample(_REPLY, _ASK | {"content": parts}) for parts in ([text], [part, text])
            )
            self._written_types[kind] = within != without and repr(text) not in within
        if not self._written_types[kind]:
            raise ValueError(
                f"the chat template cannot write a content's part of type {kind!r}; make the "
                "content text in a map"
            )

    @cached_property
    def _knows_developer(self) -> bool:
        try:
            chat = [{"role": "developer", "content": _OTHER}, _ASK, _REPLY]
            return _OTHER in self.apply(chat, self._tools)
        except ValueError:
            return False

    @cached_property
    def _takes_object_arguments(self) -> bool:
        text = self._sample(_calling(_OBJECT))
        return (_OTHER in text and repr(_OBJECT) not in text) or not self._takes_text_arguments

    @cached_property
    def _takes_text_arguments(self) -> bool:
        """Whether it writes JSON text as it is, and writes an object no other way."""
        spelt = json.dumps(_OBJECT)
        as_text, as_object = self._sample(_calling(spelt)), self._sample(_calling(_OBJECT))
        fails_on_object = _OTHER not in as_object or repr(_OBJECT) in as_object
        return spelt in as_text and (as_text == as_object or fails_on_object)

    @cached_property
    def _takes_object_results(self) -> bool:
        result = {"role": "tool", "tool_call_id": "123456789", "content": _OBJECT}
        return json.dumps(_OBJECT) in self._sample(self.adapted(_calling({})), result)

    @cached_property
    def writes_text_beside_calls(self) -> bool:
        """In the last turn, that is. Some take such text for reasoning, and drop it later."""
        return _ANSWER in self._sample(self.adapted(_calling({}, _ANSWER)))

    # What it puts around a turn

    @cached_property
    def prompt(self) -> str:
        """What `add_generation_prompt` adds."""
        prompted = self._sample(prompt=True)
        return prompted[common_prefix(self._sample(), prompted) :]

    @cached_property
    def header(self) -> str:
        """What begins each of the assistant's turns, and is given to the model. It may be empty."""
        before = self._sample(_REPLY, _ASK).partition(_ANSWER)[0]
        before = before[common_prefix(self._sample(), before) :]
        header = before[: common_prefix(before, self.prompt)] if self.prompt else before.rstrip(" ")
        return header if header.strip() else ""

    @cached_property
    def ending(self) -> re.Pattern[str]:
        """What the model must write to end a turn. With no `endings`, it begins the next turn."""
        either = "|".join(map(re.escape, self.endings))
        return re.compile(either or rf"\s*(?:{self.special.pattern})")

    @cached_property
    def special(self) -> re.Pattern[str]:
        """Any of the tokenizer's added tokens."""
        added = [token.content for token in self._tokenizer.added_tokens_decoder.values()]
        return re.compile("|".join(re.escape(t) for t in added if t.strip()) or "(?!)")

    @cached_property
    def endings(self) -> list[str]:
        """What ends the last turn, and what ends the others."""
        last = self._sample(_REPLY).partition(_ANSWER)[2]
        midway = self._sample(_REPLY, _ASK).partition(_ANSWER)[2]
        always = last[: common_prefix(last, midway)]
        eos, special = self._tokenizer.eos_token, self.special

        def up_to_stop(text: str) -> str:
            """Up to the token at which generating would stop."""
            if eos and eos in always:
                return always[: always.index(eos) + len(eos)]
            return text[: found.end()] if (found := special.search(text)) else text.rstrip()

        endings = [up_to_stop(last), up_to_stop(always)]
        if not endings[1] and special.match(last) and (found := special.match(midway)):
            endings[1] = found[0]  # The last turn ends with one token, and others with another.
        return [text for text in endings if text]


def _is_part(item: Any) -> bool:
    """Whether it is typed as the parts of a content are, rather than a tool's data."""
    kind = item.get("type") if isinstance(item, dict) else None
    return isinstance(kind, str) and bool(re.search("text|image|audio|video|file|tool_", kind))
