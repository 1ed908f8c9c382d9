"""One interface to the tokenizers that users bring. None of their libraries is a dependency."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.errors import excerpt, whole
from feedline.language.ids import FlatIds, Ids
from feedline.plan.digest import digest

_SAMPLE = "The 1,234 Naïve tokenizers weren't\tunhappy:\n\n  def f(x): return x**2  # 数据 🙂"


class Pair(NamedTuple):
    """How an encoder's tokenizer joins two texts, between its `head` and its `tail`."""

    middle: list[int]
    types: list[int]  # for each special id, and once for each text
    with_types: bool  # whether the model takes them


class Tokenizer:
    """Turns texts into ids, with no padding or truncation. Threads may share it.

    Attributes:
        head: The special ids that go before each text, such as [CLS]. `encode` leaves them out.
        tail: Those that go after it.
        pair: How it joins two texts, if it is an encoder's.
        eos: The id that ends a document, if the tokenizer names one.
        vocabulary_size: One more than the largest id, if it is known.
    """

    head: Sequence[int] = ()
    tail: Sequence[int] = ()
    pair: Pair | None = None
    eos: int | None = None
    vocabulary_size: int | None = None
    _sample = _SAMPLE

    def __init__(self, original: Any) -> None:
        self.original = original

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        raise NotImplementedError

    def encode_flat(self, texts: list[str]) -> FlatIds:
        return FlatIds.of_rows(self.encode(texts))

    def id_of(self, token: str | int | bool) -> int:
        """The id for an `eos` argument. True stands for the tokenizer's own."""
        if token is True:
            if self.eos is None:
                raise ValueError("this tokenizer names no end token; give eos= its id or its text")
            return self.eos
        if not isinstance(token, str):
            return whole("eos", token, 0)
        if len(ids := self._ids_of_token(token)) != 1:
            raise ValueError(f"eos={token!r} is not one token of this tokenizer; give its id")
        return int(ids[0])

    def _ids_of_token(self, token: str) -> Ids:
        number = getattr(self.original, "token_to_id", lambda _: None)(token)
        return self.encode([token])[0] if number is None else [number]

    @cached_property
    def fingerprint(self) -> str | None:
        """What a state keeps of it. It goes by behaviour, so it outlasts a library's releases."""
        ids = [*self.head, *self.encode([self._sample])[0], *self.tail]
        return digest(np.array(ids, "<i8").tobytes())

    def _find_special_ids(self, with_specials: Sequence[int]) -> None:
        plain = list(self.encode([self._sample])[0])
        places = range(len(with_specials) - len(plain) + 1)
        first = next(n for n in places if with_specials[n : n + len(plain)] == plain)
        self.head, self.tail = with_specials[:first], with_specials[first + len(plain) :]

    def _find_pair(self, ids: list[int], types: list[int] | None) -> None:
        """Takes the encoding of the sample beside itself. A decoder's is just two whole texts."""
        head, tail, size = list(self.head), list(self.tail), len(self.encode([self._sample])[0])
        first, second = len(head), len(ids) - len(tail) - size
        middle = ids[first + size : second]
        if ids[:first] == head and ids[second + size :] == tail and middle not in ([], tail + head):
            types = types or [0] * len(ids)
            types = [
                *types[: first + 1],
                *types[first + size : second + 1],
                *types[second + size :],
            ]
            self.pair = Pair(middle, types, any(types))


class Function(Tokenizer):
    """A user's function from a list of texts to their ids, as `FlatIds.of_result` takes them."""

    fingerprint = None

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self._call = original

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        return self.encode_flat(texts).rows()

    def encode_flat(self, texts: list[str]) -> FlatIds:
        return FlatIds.of_result(self._call(texts), len(texts))


class Tiktoken(Tokenizer):
    """The spelling of a special token is plain text to it."""

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.vocabulary_size = original.n_vocab
        if "<|endoftext|>" in original.special_tokens_set:
            self.eos = original.eot_token

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        return [self.original.encode_to_numpy(text, disallowed_special=()) for text in texts]

    def _ids_of_token(self, token: str) -> Ids:
        return self.original.encode(token, allowed_special="all")  # type: ignore[no-any-return]


class Tokenizers(Tokenizer):
    """A tokenizer of the `tokenizers` library before 1.0, alone or inside one of Transformers.

    It works on a copy, because such a tokenizer keeps the padding and truncation of its last call.
    """

    def __init__(self, original: Any, split_special_tokens: bool) -> None:
        self._definition = original.to_str(), split_special_tokens
        self.original, self._sample, with_specials, pair = _private_copy(*self._definition)
        self.vocabulary_size = original.get_vocab_size()
        self._find_special_ids(with_specials)
        self._find_pair(pair.ids, pair.type_ids)

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        return [encoding.ids for encoding in self.original.encode_batch_fast(texts)]

    def encode_with_offsets(self, texts: list[str]) -> list[Any]:
        return self.original.encode_batch(texts)  # type: ignore[no-any-return]

    def provenance(self) -> Any:
        return self._definition

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, original=_private_copy(*state["_definition"])[0])


@lru_cache(maxsize=2)  # The datasets of a mixture share one copy.
def _private_copy(definition: str, split_special_tokens: bool) -> tuple[Any, str, list[int], Any]:
    """A tokenizer that adds no special ids, a sample text, and with those ids the text's own
    and the encoding of the text beside itself."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = split_special_tokens
    sample = _sample_for(tokenizer)
    with_specials, pair = tokenizer.encode(sample).ids, tokenizer.encode(sample, sample)
    tokenizer.post_processor = None  # It would also trim the tokens' offsets.
    return tokenizer, sample, with_specials, pair


def _sample_for(tokenizer: Any) -> str:
    """A vocabulary with no unknown token, as for DNA, may refuse or drop all of the usual text."""
    with suppress(Exception):  # The library raises plain Exceptions.
        if tokenizer.encode(_SAMPLE, add_special_tokens=False).ids:
            return _SAMPLE
    return str(tokenizer.id_to_token(max(tokenizer.get_vocab().values())))


class CompiledTokenizers(Tokenizer):
    """A tokenizer of the `tokenizers` library from 1.0 on."""

    def __init__(self, original: Any) -> None:
        super().__init__(original.compile() if hasattr(original, "compile") else original)
        self.vocabulary_size = self.original.get_vocab_size()
        self._find_special_ids(self._encode([_SAMPLE], add_special_tokens=True)[0])
        if self.tail:
            pair = self.original.encode((_SAMPLE, _SAMPLE), padding=None, truncation=None)
            self._find_pair(pair.ids, pair.type_ids)

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        return self._encode(texts, add_special_tokens=False)

    def encode_flat(self, texts: list[str]) -> FlatIds:
        encodings = self.original.encode_batch(
            texts, add_special_tokens=False, padding=None, truncation=None
        )
        return FlatIds(*_native.join_encodings(encodings))

    def _encode(self, texts: list[str], **how: bool) -> list[list[int]]:
        encodings = self.original.encode_batch(texts, padding=None, truncation=None, **how)
        return [encoding.ids for encoding in encodings]


class PythonTransformers(Tokenizer):
    """One of Transformers' tokenizers that does not rest on the `tokenizers` library."""

    def __init__(self, original: Any) -> None:
        super().__init__(copy.copy(original))
        self._find_special_ids(original(_SAMPLE, verbose=False)["input_ids"])
        if self.tail:
            pair = original(_SAMPLE, _SAMPLE, verbose=False)
            self._find_pair(pair["input_ids"], pair.get("token_type_ids"))

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        return self.original(texts, add_special_tokens=False, verbose=False)["input_ids"]  # type: ignore[no-any-return]


class BatchEncoder(Function):
    """Another library's tokenizer, with a method `encode_batch`."""

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        for setting in "padding", "truncation":
            if (value := getattr(original, setting, None)) and not callable(value):
                raise ValueError(f"this tokenizer has {setting} on; call its no_{setting}() first")
        self._call = original.encode_batch
        try:
            with_specials = self._call([_SAMPLE], add_special_tokens=True)
        except TypeError:  # It has no such argument, so its ids are taken as they come.
            return
        self._call = partial(self._call, add_special_tokens=False)
        self._find_special_ids(FlatIds.of_result(with_specials, 1).values.tolist())


def adapt(given: Any) -> Tokenizer:
    """The adapter for whatever was passed to `tokenize`."""
    if hasattr(given, "encode_to_numpy"):
        return Tiktoken(given)
    if hasattr(given, "eos_token_id"):
        backend = getattr(given, "backend_tokenizer", None)
        if hasattr(backend, "encode_batch_fast"):
            tokenizer: Tokenizer = Tokenizers(backend, given.split_special_tokens)
        else:
            tokenizer = PythonTransformers(given)
        tokenizer.eos, tokenizer.vocabulary_size = given.eos_token_id, len(given)
        if tokenizer.pair:
            with_types = "token_type_ids" in given.model_input_names
            tokenizer.pair = tokenizer.pair._replace(with_types=with_types)
        return tokenizer
    # Other libraries copy this one's methods, but may give other ids, so the class decides.
    if any(kind.__module__.partition(".")[0] == "tokenizers" for kind in type(given).__mro__):
        if hasattr(given, "no_padding"):
            return Tokenizers(given, getattr(given, "encode_special_tokens", False))
        return CompiledTokenizers(given)
    # One that is modelled on that library may be callable too, but on a single text.
    if hasattr(given, "encode_batch") and (hasattr(given, "no_padding") or not callable(given)):
        return BatchEncoder(given)
    if callable(given):
        return Function(given)
    raise TypeError(
        "expected a tokenizer of Transformers, tokenizers or tiktoken, an object with "
        f"encode_batch, or a function on a list of texts, not {excerpt(given)}; for a model's "
        "name, pass AutoTokenizer.from_pretrained(name)"
    )
