"""What may be a vocabulary's word, and how TensorFlow and Keras give out ids."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, cast

import numpy as np

from feedline.data.columns import BYTES, Dense, Numbers, Strings, type_name
from feedline.data.values import to_column
from feedline.errors import excerpt, one_of, whole

Word = str | bytes | int


class Numbering(TypedDict, total=False):
    numbering: Literal["tensorflow", "keras"]
    mask_token: Word | None


@dataclass(frozen=True)
class Rules:
    """How ids are given out."""

    num_oov_buckets: int | None = None
    default: int | str | bytes | None = -1
    numbering: str = "tensorflow"
    mask_token: Word | None = None

    def __post_init__(self) -> None:
        one_of("numbering", self.numbering, "tensorflow", "keras")
        if self.mask_token is not None and not self.keras:
            raise ValueError("mask_token is for numbering='keras'; otherwise list it as a word")
        if self.default != -1 and not self.has_default:
            raise ValueError("default has no use beside num_oov_buckets or numbering='keras'")

    @property
    def keras(self) -> bool:
        return self.numbering == "keras"

    @property
    def buckets(self) -> int:
        given = self.num_oov_buckets
        return int(self.keras) if given is None else whole("num_oov_buckets", given, 0)

    @property
    def has_default(self) -> bool:
        return not (self.buckets or self.keras)

    @property
    def masks(self) -> int:
        return int(self.mask_token is not None)


def word_column(words: Iterable[Word]) -> Dense:
    column = to_column(words if isinstance(words, np.ndarray) else list(words))
    if not column.rank and column.dtype.kind in "iu" and (column.stacked() < 2**63).all():
        return Numbers(column.stacked().astype(np.int64))
    if column.rank or (len(column) and not isinstance(column, Strings)):
        raise TypeError("words must be a flat list of text, of bytes or of int64")
    return cast(Dense, column)


def word_like(words: Dense, word: Word) -> Dense:
    """One word, as a column of the type of `words`."""
    if words.dtype == BYTES and isinstance(word, str):
        word = word.encode()
    column = word_column([word])
    if len(words) and column.dtype != words.dtype:
        raise TypeError(f"{excerpt(word)} cannot be among words of type {type_name(words.dtype)}")
    return column


def unknown_token(words: Dense) -> Dense:
    return word_like(words, "[UNK]" if isinstance(words, Strings) else -1)


def special_tokens(words: Dense, rules: Rules) -> int:
    """How many of the first words are the ones that Keras's `get_vocabulary` puts there."""
    count = rules.masks + rules.buckets
    if not rules.keras or not 0 < count <= len(words):
        return 0
    mask = [] if rules.mask_token is None else [word_at(word_like(words, rules.mask_token), 0)]
    expected = mask + [word_at(unknown_token(words), 0)] * rules.buckets
    return count if words.slice(0, count).stacked().tolist() == expected else 0


def word_at(column: Dense, position: int) -> Word:
    return cast(Word, column.slice(position, position + 1).stacked().tolist()[0])
