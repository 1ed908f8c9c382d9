"""`Vocabulary`: words to ids and back."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast

import numpy as np

from feedline import _native
from feedline.data.columns import (
    TEXT,
    Array,
    Column,
    Dense,
    Index,
    Numbers,
    Strings,
    resolve_dtype,
    type_name,
)
from feedline.data.lists import concat
from feedline.data.values import to_column
from feedline.errors import DataError, excerpt, whole
from feedline.features.numbering import (
    Numbering,
    Rules,
    Word,
    special_tokens,
    unknown_token,
    word_at,
    word_column,
    word_like,
)
from feedline.features.word_counts import Counts, count_plan
from feedline.features.word_file import (
    WHOLE_LINE,
    locate,
    read_settings,
    read_words,
    second_column,
    write_words,
)
from feedline.plan.node import plan_in
from feedline.storage.listing import Path
from feedline.storage.store import File, StorageOptions
from feedline.text.hashes import bucket_of, buckets_of, spelled
from feedline.text.shapes import apply

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

_FORMAT, _VERSION = "feedline.vocabulary", 1
_INT64 = np.dtype(np.int64)


class Vocabulary:
    """Gives each word an id. It is ready at once, never changes, and suits any thread or process.

    Args:
        words: Distinct text, bytes or integers. A word's id is its position.
        num_oov_buckets: Ids that unknown words share by their hash, as in TensorFlow. They follow
            the words' ids. By default there are none, or one with Keras's numbering.
        default: What an unknown word gives if there are no buckets: an id, the id of a word such
            as `"[UNK]"`, or with None an error.
        numbering: "keras" gives the ids of `StringLookup` and `IntegerLookup`: the mask token, the
            buckets, then the words. Without buckets, an unknown word is an error. `words` may be a
            layer's `get_vocabulary()`.
        mask_token: With Keras's numbering, the word that has id 0.
    """

    _counts: Index | None = None

    def __init__(
        self,
        words: Iterable[Word],
        num_oov_buckets: int | None = None,
        default: int | str | bytes | None = -1,
        *,
        numbering: Literal["tensorflow", "keras"] = "tensorflow",
        mask_token: Word | None = None,
    ) -> None:
        if isinstance(words, str | bytes | set | frozenset | dict):
            raise TypeError(
                f"words must be a list in the order of their ids, not a {type(words).__name__}; "
                "for a file, use Vocabulary.from_file"
            )
        column = word_column(words)
        rules = Rules(num_oov_buckets, default, numbering, mask_token)
        self._set_up(column.slice(special_tokens(column, rules), len(column)), rules)

    def _set_up(self, words: Dense, rules: Rules, file: str | None = None) -> Self:
        if not len(words):
            raise ValueError("a vocabulary needs at least one word")
        self._words, self._rules = words, rules
        self._buckets = rules.buckets
        self._first_bucket = rules.masks if rules.keras else len(words)
        self._first_word = rules.masks + rules.buckets if rules.keras else 0

        # The table lists the words, then the mask token.
        mask = [] if rules.mask_token is None else [word_like(words, rules.mask_token)]
        self._listed = cast(Dense, concat(words, *mask))
        buffers = spelled(self._listed).buffers()
        self._table = _native.WordTable(*buffers)
        positions = self._table.find_all(*buffers, -1)
        if (repeated := np.flatnonzero(positions != np.arange(len(positions)))).size:
            raise self._repetition(int(positions[repeated[0]]), int(repeated[0]), file)

        default = rules.default if rules.has_default else None
        if isinstance(default, str | bytes):
            if default not in self:
                raise ValueError(f"the default {excerpt(default)} is not one of the words")
            default = self._position(default)
        self._default = None if default is None else whole("default", default)
        return self

    def _repetition(self, first: int, again: int, file: str | None) -> DataError:
        word = excerpt(word_at(self._listed, first))
        if again == len(self._words):
            return DataError(f"the mask token {word} is also a word; remove that word", file)
        if file:
            reason = f"the word {word} is already on line {first + 1}; remove or rename one of them"
            return DataError(reason, file, again + 1)
        return DataError(f"the word {word} is at positions {first} and {again}; remove one of them")

    # Making

    @classmethod
    def from_file(
        cls,
        path: Path,
        num_oov_buckets: int | None = None,
        default: int | str | bytes | None = -1,
        *,
        dtype: Any = str,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        storage_options: StorageOptions = None,
        **options: Unpack[Numbering],
    ) -> Vocabulary:
        """Reads a word from each line. Further calls for an unchanged file do not read it again.

        `dtype` is `str`, `bytes` or `int`. A word ends at the first `delimiter`, such as the tab
        before a count; with `"\\n"` each whole line is a word, whatever it looks like. The other
        arguments are those of `Vocabulary`, and are by default those that `save` kept.

        The file may have LF or CRLF line ends and a byte-order mark, and may be gzipped.

        Raises:
            DataError: A line is empty or repeats an earlier one, or the lines need a `delimiter`.
        """
        if delimiter == "":
            raise ValueError(f"delimiter cannot be empty; for whole lines, pass {WHOLE_LINE!r}")
        given: dict[str, Any] = dict(options)
        if num_oov_buckets is not None or default != -1:
            given |= {"num_oov_buckets": num_oov_buckets, "default": default}
        how = dtype, encoding, delimiter, tuple(given.items())
        return _loaded(*locate(path, storage_options), *how)

    @classmethod
    def build(
        cls,
        dataset: Dataset,
        min_count: int = 1,
        max_size: int | None = None,
        reserved: Iterable[Word] = (),
        *,
        num_oov_buckets: int | None = None,
        default: int | str | bytes | None = -1,
        **options: Unpack[Numbering],
    ) -> Vocabulary:
        """Counts the words of epoch 0 in one pass, and numbers them from the most frequent down.

        Equally frequent words are in sorted order, so the order of the rows makes no difference.

        Args:
            dataset: Elements with one field of words, in any shape. Empty strings are not counted.
            min_count: Leaves out the words that occur less often.
            max_size: The most words to keep, the reserved ones included.
            reserved: Words that get the first ids whatever their counts, such as `"[PAD]"`.
            num_oov_buckets: As for `Vocabulary`, like the remaining arguments.
        """
        if (plan := plan_in(dataset)) is None:
            raise TypeError("build counts a Dataset; for a list of words, use Vocabulary(words)")
        rules = Rules(num_oov_buckets, default, **options)
        return cls._from_counts(count_plan(plan), min_count, max_size, reserved, rules)

    @classmethod
    def _from_counts(
        cls,
        counts: Counts,
        min_count: int = 1,
        max_size: int | None = None,
        reserved: Iterable[Word] = (),
        rules: Rules | None = None,
    ) -> Vocabulary:
        if isinstance(reserved, str | bytes):
            raise TypeError(f"reserved must be a list of words, such as [{reserved!r}]")
        rules, least = rules or Rules(), whole("min_count", min_count, 1)
        first = [word_like(counts.words, word) for word in reserved]
        size = None if max_size is None else whole("max_size", max_size, max(len(first), 1))
        mask = [] if rules.mask_token is None else [word_like(counts.words, rules.mask_token)]
        kept, first_counts = counts.counts >= least, np.zeros(len(first) + len(mask), np.int64)
        if first or mask:
            taken = _native.WordTable(*spelled(cast(Dense, concat(*first, *mask))).buffers())
            places = taken.find_all(*spelled(counts.words).buffers(), -1)
            first_counts[places[places >= 0]] = counts.counts[places >= 0]
            kept &= places < 0
        ranked = (counts if kept.all() else counts.take(np.flatnonzero(kept))).ranked(size)
        words = concat(*first, ranked.words)
        if not len(words):
            raise DataError(
                f"no word occurs {min_count} times; lower min_count"
                if len(counts)
                else "the dataset has no words to count"
            )
        vocabulary = cls.__new__(cls)
        vocabulary._counts = np.concatenate([first_counts[: len(first)], ranked.counts])[:size]
        return vocabulary._set_up(cast(Dense, words.slice(0, len(vocabulary._counts))), rules)

    # Using

    def lookup(self, words: Any) -> Any:
        """The int64 id of a word, or of each word in an array or a `Ragged`, in the same shape.

        Text and its UTF-8 bytes are the same word.

        Raises:
            DataError: A word is unknown, and there is neither a bucket nor a default for it.
        """
        if isinstance(self._words, Strings):
            if isinstance(words, str | bytes):
                return np.int64(self._id_of(words))
            if type(words) is np.ndarray and words.ndim == 1 and words.dtype == TEXT:
                return self._ids_of(cast(Dense, to_column(words))).stacked()  # one sentence
        return apply(self._ids_of, words)

    def _position(self, word: Word) -> int:
        return self._table.find(word if isinstance(word, bytes) else str(word).encode())

    def _id_of(self, word: str | bytes) -> int:
        key = word.encode() if isinstance(word, str) else word
        if (position := self._table.find(key)) >= 0:
            return 0 if position == len(self._words) else self._first_word + position
        if self._buckets:
            return self._first_bucket + bucket_of(key, self._buckets)
        return self._default_for(word)

    @property
    def _one_unknown_id(self) -> int | None:
        """If known words' ids are their positions and all others have the same id, that id."""
        if self._first_word:
            return None
        return self._first_bucket if self._buckets == 1 else self._default

    def _check_type(self, keys: Dense) -> None:
        wanted = "TO" if isinstance(self._words, Strings) else "iu"
        if len(keys) and keys.dtype.kind not in wanted:
            raise TypeError(
                f"this vocabulary holds {type_name(self._words.dtype)}, and cannot look up "
                f"{type_name(keys.dtype)}; convert the keys, or make it with their type"
            )

    def _ids_of(self, keys: Dense) -> Column:
        self._check_type(keys)
        if (unknown_id := self._one_unknown_id) is not None:
            return Numbers(self._table.find_all(*spelled(keys).buffers(), unknown_id))
        ids = self._table.find_all(*spelled(keys).buffers(), -1)
        unknown = np.flatnonzero(ids < 0)
        if self._first_word:
            ids += self._first_word
            ids[ids == self._first_word + len(self._words)] = 0  # the mask token
        if len(unknown):
            ids[unknown] = self._unknown_ids(keys, unknown)
        return Numbers(ids)

    def _unknown_ids(self, keys: Dense, unknown: Index) -> Index | int:
        if not self._buckets:
            return self._default_for(word_at(keys, int(unknown[0])))
        if self._buckets == 1:
            return self._first_bucket
        if self._rules.keras and isinstance(keys, Numbers):
            return self._first_bucket + keys.values[unknown].astype(np.int64) % self._buckets
        return self._first_bucket + buckets_of(spelled(keys.take(unknown)), self._buckets)

    def _default_for(self, word: Word) -> int:
        if self._default is None:
            raise DataError(
                f"{excerpt(word)} is not in the vocabulary; add it, or pass num_oov_buckets=1"
            )
        return self._default

    def decode(self, ids: Any) -> Any:
        """The word for each id, in the same shape. Unknown words' ids give "[UNK]", or -1.

        Raises:
            ValueError: `lookup` never gives one of the ids.
        """
        return apply(self._words_of, ids)

    def _words_of(self, column: Dense) -> Column:
        if len(column) and column.dtype.kind not in "iu":
            raise TypeError(f"ids must be integers, not {type_name(column.dtype)}")
        ids = column.stacked() if len(column) else np.zeros(0, np.int64)
        if (foreign := ((ids < 0) | (ids >= len(self))) & (ids != self._default)).any():
            raise ValueError(f"{ids[foreign][0]} is not an id of this vocabulary of {len(self)}")
        positions = ids.astype(np.int64) - self._first_word
        positions[(positions < 0) | (positions >= len(self._words))] = len(self._listed)
        if self._rules.masks:
            positions[ids == 0] = len(self._words)
        return self._decoded.take(positions)

    @cached_property
    def _decoded(self) -> Column:
        return concat(self._listed, unknown_token(self._words))

    @property
    def words(self) -> Array:
        """The words in the order of their ids, without buckets or a mask token."""
        return self._words.copy().stacked()

    @property
    def counts(self) -> Index | None:
        """How often each of `words` occurred, if the vocabulary was built by counting."""
        return None if self._counts is None else self._counts.copy()

    def __len__(self) -> int:
        """The number of ids, buckets and mask token included: the rows of an embedding."""
        return len(self._listed) + self._buckets

    def __contains__(self, word: object) -> bool:
        kind = str | bytes if isinstance(self._words, Strings) else int | np.integer
        return isinstance(word, kind) and self._position(cast(Word, word)) >= 0

    def __repr__(self) -> str:
        shown = self._words.slice(0, min(len(self._words), 5)).stacked().tolist()
        more = ", ..." if len(self._words) > 5 else ""
        return f"<Vocabulary of {len(self):,} ids: {', '.join(map(excerpt, shown))}{more}>"

    # Keeping

    def save(self, path: Path, *, storage_options: StorageOptions = None) -> None:
        """Replaces a file with the words, one on each line, in UTF-8.

        Any buckets, default and numbering go into `<path>.settings.json`, where `from_file` finds
        them. Keep the two files together.
        """
        words, plain = spelled(self._words), asdict(Rules(0))
        settings = {} if self._settings() == plain else self._settings()
        if second_column(words) or special_tokens(self._words, self._rules):
            settings["delimiter"] = WHOLE_LINE
        if isinstance(self._rules.mask_token, str | bytes) and not words.is_text:
            settings["mask_is_bytes"] = True
        write_words(words, settings, path, storage_options)

    def _settings(self) -> dict[str, Any]:
        mask = word_at(self._listed, len(self._words)) if self._rules.masks else None
        default = self._default if self._rules.has_default else -1
        rules = replace(
            self._rules, num_oov_buckets=self._buckets, default=default, mask_token=_for_json(mask)
        )
        return asdict(rules)

    def _to_state(self) -> dict[str, Any]:
        """The words and all settings, fit for JSON. Bytes are spelled in Latin-1."""
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "dtype": type_name(self._words.dtype),
            "words": list(map(_for_json, self.words.tolist())),
            **self._settings(),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Vocabulary:
        if (state.get("format"), state.get("version")) != (_FORMAT, _VERSION):
            raise ValueError(
                f"this is not a saved vocabulary of version {_VERSION}; if a later Feedline "
                "saved it, upgrade"
            )
        words, mask = state["words"], state["mask_token"]
        if state["dtype"] == "bytes":
            words = [word.encode("latin-1") for word in words]
            mask = None if mask is None else mask.encode("latin-1")
        rules = Rules(state["num_oov_buckets"], state["default"], state["numbering"], mask)
        return cls.__new__(cls)._set_up(word_column(words), rules)

    def _to_bytes(self) -> bytes:
        return json.dumps(self._to_state()).encode()

    @classmethod
    def _from_bytes(cls, content: bytes) -> Vocabulary:
        return cls._from_state(json.loads(content))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_state, (self._to_state(),), {"_counts": self._counts}


@lru_cache(maxsize=64)
def _loaded(
    file: File,
    _: Hashable,
    dtype: Any,
    encoding: str,
    delimiter: str | None,
    given: tuple[tuple[str, Any], ...],
) -> Vocabulary:
    resolved = resolve_dtype(dtype)
    if resolved.kind not in "TOiu":
        raise TypeError(f"dtype must be str, bytes or int, not {dtype!r}")
    saved = read_settings(file) or {}
    saved_delimiter = saved.pop("delimiter", None)
    delimiter = delimiter or saved_delimiter
    if saved.pop("mask_is_bytes", False):
        mask = saved["mask_token"].encode("latin-1")
        saved["mask_token"] = mask.decode() if resolved == TEXT else mask
    if dict(given).get("numbering", saved.get("numbering")) != saved.get("numbering"):
        saved = {}  # They were for another numbering.
    rules = Rules(**saved | dict(given))
    words = read_words(file, _INT64 if resolved.kind in "iu" else resolved, encoding, delimiter)
    if delimiter != WHOLE_LINE and special_tokens(words, rules):
        raise DataError(
            "the file starts with Keras's special tokens; delete those lines if it was written "
            f"from get_vocabulary(), or pass delimiter={WHOLE_LINE!r} to count them as words",
            file.path,
        )
    return Vocabulary.__new__(Vocabulary)._set_up(words, rules, file.path)


def _for_json(word: Word | None) -> str | int | None:
    return word.decode("latin-1") if isinstance(word, bytes) else word
