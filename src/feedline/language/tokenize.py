"""`tokenize`: texts, prompts with completions, and chats become ids and labels."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline.config import KIB
from feedline.data.block import Block
from feedline.data.columns import Array, Column, Index, JsonValues, Strings
from feedline.data.cursor import Cursor, Json
from feedline.data.lists import Lists, describe_type, flatten, leaf_of
from feedline.data.structure import Nest, leaves
from feedline.engine.run import Run
from feedline.errors import excerpt, no_field
from feedline.language.chats import ChatTemplate
from feedline.language.ids import FlatIds, Ids, column_of
from feedline.language.messages import CHAT_FIELDS, chat_field, standard_chat, values_of
from feedline.language.tokenizers import Function, Pair, Tokenizer, Tokenizers
from feedline.ops.ignore_errors import note_place
from feedline.plan.digest import code_digests, digest
from feedline.plan.node import RowWise, argument, setting

IGNORED = -100  # the label that PyTorch's cross-entropy leaves out

# The bytes of text in one call. They start small, so that the first rows come promptly.
_FIRST_PIECE, _LARGEST_PIECE = 4 * KIB, 1024 * KIB


class _BadRow(Exception):
    """A fault in one row's data, as opposed to one in the program."""


@dataclass(frozen=True, eq=False)
class Tokenize(RowWise):
    kind = "tokenize"
    can_fail = True

    fields: tuple[str, ...] = setting("field")  # one, or a prompt's and a completion's
    eos: int | None = setting("eos")
    max_length: int | None = setting("max_length")
    tokenizer: Tokenizer = argument()
    template: ChatTemplate | None = argument()
    # None stands for each of these defaults, as it does in states from before they existed.
    add_special_tokens: bool | None = setting("add_special_tokens", None)
    turns: str | None = setting("turns", None)
    may_omit: tuple[str, ...] | None = setting("may_omit", None)

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return isinstance(self.tokenizer, Function)

    def data_summary(self) -> dict[str, Json]:
        if self.calls_user_code:
            return {**code_digests(self.tokenizer.original)}
        template = self.template and digest(ascii(self.template.source).encode())
        return {"tokenizer": self.tokenizer.fingerprint, "chat template": template}

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        blocks = run.open(self.input, cursor)
        if (first := next(blocks, None)) is None:
            return
        chats = self._holds_chats(first)
        results = run.map(
            lambda piece: list(self._results(run, piece, chats)),
            self._pieces(chain([first], blocks)),
            size_of=lambda results: sum(block.nbytes for block in results),
            ramp=True,
        )
        del first
        yield from chain.from_iterable(results)

    def _holds_chats(self, block: Block) -> bool:
        """JSON values may be either texts or chats, so the first that is not null decides."""
        name, nest = next(iter(self._inputs(block.data).items()))
        if isinstance(nest, JsonValues):
            chats = not isinstance(next(filter(None, nest.rows()), None), str)
        else:
            chats = not isinstance(nest, Strings)
        if chats and (self.template is None or not isinstance(self.tokenizer, Tokenizers)):
            raise TypeError(
                f"field {name!r} holds chats, which need a fast tokenizer of Transformers with a "
                "chat template; load a chat model's, or set tokenizer.chat_template"
            )
        if not chats and self.turns:
            raise TypeError(f"turns={self.turns!r} is for chats, and field {name!r} holds texts")
        if not chats and len(self.fields) > 1 and self._tail_alone and not self._pair:
            raise ValueError(
                "this tokenizer ends each text and starts none, as T5's does, so two fields could "
                "be a model's input and target, or a prompt and its completion; tokenize each "
                "field by itself for the first, or pass add_special_tokens=False, eos=True"
            )
        return chats

    def _pieces(self, blocks: Iterator[Block]) -> Iterator[Block]:
        size = _FIRST_PIECE
        for block in blocks:
            largest = max(leaves(self._inputs(block.data)), key=lambda column: column.nbytes)
            bounds, values = flatten(largest)
            ends = values.offsets[bounds] if isinstance(values, Strings) else bounds
            ends, start = ends + 16 * np.arange(len(ends)), 0  # Empty rows cost something too.
            while start < len(block):
                stop = int(ends.searchsorted(ends[start] + size))
                yield block.slice(start, stop)
                start, size = stop, min(2 * size, _LARGEST_PIECE)

    def _inputs(self, data: Nest) -> dict[str, Nest]:
        if isinstance(data, Column) and len(self.fields) == 1:
            return {self.fields[0]: _checked(self.fields[0], data)}
        if not isinstance(data, dict):
            raise TypeError("tokenize takes texts or dicts; give a tuple's parts names in a map")
        if absent := [name for name in self.fields if name not in data]:
            raise no_field(absent[0], data)
        return {name: _checked(name, data[name]) for name in self.fields}

    def _results(self, run: Run, piece: Block, chats: bool) -> Iterator[Block]:
        """The piece's rows, with an error in the place of each row that fails.

        Rows that fail together are tried again in halves, until the failing row stands alone.
        """
        inputs = self._inputs(piece.data)
        rows = [values_of(name, nest) for name, nest in inputs.items()]
        others = piece.data if isinstance(piece.data, dict) else {}
        beside = [name for name in CHAT_FIELDS if chats and name in others]
        extras = {name: chat_field(name, others[name]) for name in beside}
        used = {*inputs, "tools"} if chats else set(inputs)
        others = {name: nest for name, nest in others.items() if name not in used}
        pair = None if chats else self._pair
        made = ["input_ids"]
        if pair and pair.with_types:
            made.append("token_type_ids")
        elif chats or (len(rows) > 1 and not pair):
            made.append("labels")
        if taken := others.keys() & made:
            raise ValueError(f"tokenize would replace the field {taken.pop()!r}; rename it")

        kept, pending = piece.with_data(others), [(0, len(piece))]
        while pending:
            start, stop = pending.pop()
            some = [values[start:stop] for values in rows]
            try:
                if chats:
                    fields = [{k: v[row] for k, v in extras.items()} for row in range(start, stop)]
                    columns = self._chats(some, fields)
                elif pair:
                    columns = self._pairs(pair, *some)
                elif len(some) > 1:
                    columns = self._completions(*some)
                else:
                    columns = self._texts(*some)
            except Exception as error:
                if stop - start > 1:
                    pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
                    continue
                if isinstance(error, _BadRow):
                    error = run.origins.error(str(error), piece, start)
                else:
                    note_place(error, run, piece, start)
                yield kept.slice(start, start).failing(error)
            else:
                block = kept.slice(start, stop)
                yield block.with_data(block.data | dict(zip(made, columns)))

    # Special tokens

    @property
    def _head(self) -> list[int]:
        return [] if self.add_special_tokens is False else list(self.tokenizer.head)

    @property
    def _own_tail(self) -> list[int]:
        return [] if self.add_special_tokens is False else list(self.tokenizer.tail)

    @property
    def _tail(self) -> list[int]:
        tail = self._own_tail
        return tail if self.eos is None or tail[-1:] == [self.eos] else [*tail, self.eos]

    @property
    def _tail_alone(self) -> bool:
        return bool(self._own_tail) and not self._head

    @property
    def _pair(self) -> Pair | None:
        return self.tokenizer.pair if len(self.fields) > 1 and self._own_tail else None

    @property
    def least_length(self) -> int:
        """The `max_length` that leaves room for a token of each text beside the special ones."""
        between = len(self._pair.middle) + 1 if self._pair else 0
        return len(self._head) + between + len(self._tail) + 1

    def _inside(self, ids: FlatIds) -> tuple[Index, Index]:
        """Where each text's ids start and stop, without special ones that are about to be added."""
        return ids.inside(self._head, [self._tail, self._own_tail, self._tail[-1:]])

    def _bare_rows(self, texts: list[Any]) -> list[list[int]]:
        ids = self.tokenizer.encode_flat(_strings(texts))
        return [ids.values[start:stop].tolist() for start, stop in zip(*self._inside(ids))]

    # The kinds of row

    def _texts(self, texts: list[Any]) -> list[Lists]:
        head, tail, ids = self._head, self._tail, self.tokenizer.encode_flat(_strings(texts))
        starts, stops = self._inside(ids)
        if self.max_length:
            stops = np.minimum(stops, starts + self.max_length - len(head) - len(tail))
        return [ids.column(starts, stops, head, tail)]

    def _pairs(self, pair: Pair, firsts: list[Any], seconds: list[Any]) -> list[Lists]:
        """An encoder's two texts. `max_length` cuts the longer first, as Transformers does."""
        head, tail, ids, types = self._head, self._tail, [], []
        added = [pair.types[-1]] * (len(tail) - len(self._own_tail))
        for first, second in zip(self._bare_rows(firsts), self._bare_rows(seconds)):
            if self.max_length:
                room = self.max_length - len(head) - len(pair.middle) - len(tail)
                half = (room + 1) // 2 if len(first) > len(second) else room // 2
                first = first[: max(half, room - len(second))]
                second = second[: room - len(first)]
            ids.append([*head, *first, *pair.middle, *second, *tail])
            counts = [1] * len(pair.types)
            counts[len(head)], counts[len(head) + 1 + len(pair.middle)] = len(first), len(second)
            types.append(np.repeat(pair.types, counts).tolist() + added)
        return [column_of(ids), column_of(types)]

    def _completions(self, prompts: list[Any], completions: list[Any]) -> list[Lists]:
        """A prompt gets the ids that it has alone, which is how a model will be given it."""
        encode, head, tail = self.tokenizer.encode, self._head, self._tail
        prompts, completions = _strings(prompts), _strings(completions)
        whole = encode([prompt + completion for prompt, completion in zip(prompts, completions)])
        alone, joined = encode(prompts), []
        for row, (prompt, both) in enumerate(zip(alone, whole)):
            if not np.array_equal(both[: len(prompt)], prompt):  # A token straddles the two.
                both = [*prompt, *self._continuation(prompts[row], completions[row])]
            joined.append(np.asarray(both, np.int32))
        flat, rows = FlatIds.of_rows(joined), []
        for prompt, first, start, stop in zip(alone, flat.offsets, *self._inside(flat)):
            ids = np.concatenate(
                [head, flat.values[start:stop], tail], dtype=np.int32, casting="unsafe"
            )
            given = len(head) + max(0, min(first + len(prompt), stop) - start)
            rows.append(self._cut(ids, np.arange(len(ids)) >= given, len(tail)))
        return [column_of(part) for part in zip(*rows)]

    def _continuation(self, prompt: str, completion: str) -> Ids:
        """The completion's ids in the middle of a text. At a text's start SentencePiece would add
        a space, so the completion is put after a character with which it shares no token."""
        for character in dict.fromkeys(["\n", *prompt[:-17:-1].replace(" ", ""), "0"]):
            alone, both = self.tokenizer.encode([character, character + completion])
            if np.array_equal(both[: len(alone)], alone):
                return both[len(alone) :]
        raise _BadRow(
            "the tokenizer's ids for a text do not begin those for a longer one, so it is unclear "
            "where the completion starts; if a function adds an end token, leave that to eos="
        )

    def _chats(self, parts: list[list[Any]], fields: list[dict[str, Any]]) -> list[Lists]:
        """A template writes its own special tokens, so the tokenizer's are not added."""
        assert self.template and isinstance(self.tokenizer, Tokenizers)
        try:
            chats = [standard_chat(p, f, self.turns == "last") for *p, f in zip(*parts, fields)]
            rendered = [self.template.render(chat, self.may_omit or ()) for chat in chats]
        except ValueError as error:
            raise _BadRow(error) from error
        rows = []
        encodings = self.tokenizer.encode_with_offsets([text for text, _ in rendered])
        for encoding, (_, spans), chat in zip(encodings, rendered, chats):
            ids, learned = np.array(encoding.ids, np.int32), _tokens_within(encoding, spans)
            if self.eos is not None and ids[-1:].tolist() != [self.eos]:
                # The model learns to stop here, unless the template ends each turn with this token.
                last = len(chat.messages) - 1 in chat.learned and self.eos not in ids[learned]
                ids, learned = np.append(ids, np.int32(self.eos)), np.append(learned, last)
            rows.append(self._cut(ids, learned, int(self.eos is not None)))
        return [column_of(part) for part in zip(*rows)]

    def _cut(self, ids: Array, learned: Array, tail: int) -> tuple[Array, Array]:
        """The ids and labels within `max_length`. The tail of a row that is cut gets no labels."""
        labels = np.where(learned, ids, np.int32(IGNORED))
        if not learned.any():
            raise _BadRow("this row has no token to train on; leave it out with ignore_errors()")
        if self.max_length and len(ids) > self.max_length:
            kept = self.max_length - tail
            if not learned[:kept].any():
                raise _BadRow(
                    f"the first token to train on comes after {learned.argmax()} others, so "
                    f"max_length={self.max_length} leaves none; raise it, or leave such rows out "
                    "with ignore_errors()"
                )
            ids = np.append(ids[:kept], ids[len(ids) - tail :])
            labels = np.append(labels[:kept], np.full(tail, IGNORED, np.int32))
        return ids, labels


def _checked(name: str, nest: Nest) -> Nest:
    if not isinstance(nest, Column) or isinstance(leaf_of(nest), JsonValues):
        return nest
    if nest.rank or not isinstance(nest, Strings):
        raise TypeError(
            f"field {name!r} is {describe_type(nest)}, and tokenize takes one text or chat in each "
            "element; tokenize before batching, and read a column of digits with dtype=str"
        )
    return nest


def _strings(values: list[Any]) -> list[str]:
    if set(map(type, values)) == {str}:
        return values
    return [value if type(value) is str else _as_text(value) for value in values]


def _as_text(value: Any) -> str:
    """A missing text is empty, as users receive it."""
    if not isinstance(value, bytes | None):
        raise _BadRow(f"expected a text, as in the first row, not {excerpt(value)}")
    try:
        return (value or b"").decode()
    except UnicodeDecodeError as error:
        raise _BadRow(f"the text is not UTF-8: {error}; decode it in a map") from None


def _tokens_within(encoding: Any, spans: Sequence[tuple[int, int]]) -> Array:
    """Whether each token overlaps one of the spans of characters."""
    tokens, within = range(len(encoding)), np.zeros(len(encoding), bool)
    for start, stop in spans:
        first = bisect_right(tokens, start, key=lambda n: encoding.token_to_chars(n)[1])
        last = bisect_left(tokens, stop, key=lambda n: encoding.token_to_chars(n)[0])
        within[first:last] = start < stop
    return within
