"""Functions that cut strings into tokens, and put tokens together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.columns import (
    TEXT,
    Column,
    Index,
    Strings,
    arrow_view,
    expand_ranges,
    offsets_of,
)
from feedline.data.lists import Lists, as_lists, flatten, leaf_of, with_leaf
from feedline.data.ragged import Ragged
from feedline.data.string_kernels import (
    as_text,
    from_arrow_lists,
    literal,
    not_empty,
    split_at,
    split_words,
    strings_of,
)
from feedline.data.values import one_row
from feedline.errors import whole
from feedline.text.functions import checked_utf8
from feedline.text.shapes import encoded, on_strings


def split(values: Any, sep: str | bytes | None = None, maxsplit: int = -1) -> Any:
    """The words of each string: an array for one string, and a `Ragged` for several.

    Args:
        values: Text or bytes.
        sep: By default, runs of ASCII whitespace separate words, and no word is empty. Any other
            separator is literal and keeps empty words, as in `str.split`.
        maxsplit: The most cuts to make in a string, from its start; -1 for no limit.
    """
    separator = b"" if sep is None else encoded(sep, "sep")
    cuts = whole("maxsplit", maxsplit, -1)
    if isinstance(values, str):
        if not separator and cuts < 0:
            return split_words(Strings.from_objects([values])).child.stacked()
        parts = values.encode().split(separator or None, cuts)
        return np.array([part.decode() for part in parts], TEXT)

    def kernel(strings: Strings) -> Lists:
        if separator:
            return split_at(strings, separator.decode() if strings.is_text else separator, cuts)
        if cuts < 0:
            return split_words(strings)
        text = pc.ascii_ltrim_whitespace(as_text(strings))
        return not_empty(
            from_arrow_lists(pc.ascii_split_whitespace(text, max_splits=cuts), strings)
        )

    return on_strings(kernel, values)


def chars(values: Any) -> Any:
    """The Unicode code points of each string, shaped as by `split`. Bytes are read as UTF-8."""
    if isinstance(values, str):
        return np.array(list(values), TEXT)

    def kernel(strings: Strings) -> Lists:
        used, offsets = checked_utf8(strings).rebased()
        starts = np.flatnonzero(used & 0xC0 != 0x80)  # All bytes but those that continue one.
        characters = Strings.from_buffers((used, np.append(starts, len(used))), strings.is_text)
        return Lists(starts.searchsorted(offsets), characters, ragged=True)

    return on_strings(kernel, values)


def ngrams(tokens: Any, width: int | Sequence[int], separator: str | bytes = " ") -> Any:
    """Each run of `width` tokens along the last axis, joined. A row that is too short has none.

    With several widths, a row has all its n-grams of the first, then all of the second, and so on.
    """
    given: Any = width if np.ndim(width) else [width]
    widths = np.array([whole("width", n, 1) for n in given], np.int64)
    glue = encoded(separator, "separator")

    def kernel(column: Column) -> Lists:
        rows = as_lists(column)
        counts = np.maximum(rows.lengths[:, None] - widths + 1, 0)  # by row and width
        firsts = expand_ranges(rows.offsets[:-1].repeat(len(widths)), offsets_of(counts.ravel()))
        bounds = offsets_of(np.tile(widths, len(rows)).repeat(counts.ravel()))
        grams = _joined(Lists(bounds, rows.child.take(expand_ranges(firsts, bounds))), glue)
        return replace(rows, offsets=offsets_of(counts.sum(axis=1)), child=grams)

    return on_strings(kernel, tokens, rank=1)


def join(tokens: Any, separator: str | bytes = "") -> Any:
    """Joins an array or a `Ragged` along its last axis, which undoes `split`.

    A list or tuple of arrays is joined item by item, like `tf.strings.join`: `join([a, b], "_")`
    has the shape of `a` and `b`. A single string among them is used for every item.
    """
    glue = encoded(separator, "separator")
    if isinstance(tokens, list | tuple):
        if any(isinstance(part, list | tuple) for part in tokens):
            raise TypeError(
                "a list of lists can be joined in two ways; give one array or Ragged to join each "
                "row, or a list of arrays to join them item by item"
            )
        if any(isinstance(part, Ragged) or np.ndim(part) for part in tokens):
            return _joined_by_item([one_row(part) for part in tokens], glue)
    return on_strings(lambda rows: _joined(as_lists(rows), glue), tokens, rank=1)


def _joined(rows: Lists, glue: bytes) -> Strings:
    words = strings_of(leaf_of(rows))
    lists = pa.LargeListArray.from_arrays(arrow_view(rows.offsets), words.flat)
    return Strings.of(pc.binary_join(lists, literal(glue, words.is_text)))


def _joined_by_item(parts: list[Column], glue: bytes) -> Any:
    model, *others = (part for part in parts if part.rank)
    if any(not np.array_equal(_outline(part), _outline(model)) for part in others):
        raise ValueError("arrays that are joined item by item must have the same shape")
    flat = [strings_of(flatten(part)[1]) for part in parts]
    if len({strings.dtype for strings in flat}) > 1:
        raise TypeError("cannot join text with bytes")
    arguments = [s.flat if part.rank else s.flat[0] for s, part in zip(flat, parts)]
    joined = pc.binary_join_element_wise(*arguments, literal(glue, flat[0].is_text))
    leaf = leaf_of(model)
    shaped = with_leaf(model, Strings.of(joined).reshape(len(leaf), leaf.shape))
    return as_lists(shaped).child.stacked()


def _outline(column: Column) -> Index:
    """The rank and every length: equal only for columns of one shape."""
    levels = [np.array([column.rank])]
    while column.rank:
        lists = as_lists(column)
        levels.append(lists.lengths)
        column = lists.child
    return np.concatenate(levels)
