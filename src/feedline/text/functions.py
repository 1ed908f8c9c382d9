"""Functions that give one result for each string."""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline import _native
from feedline.data.columns import TEXT, Dense, Numbers, Strings, numpy_view, resolve_dtype
from feedline.data.string_kernels import as_text, stripped, typed_like
from feedline.data.utf8 import invalid_utf8
from feedline.errors import DataError, excerpt, one_of, whole
from feedline.formats.csv.cells import CellType
from feedline.text.hashes import bucket_of, buckets_of, spelled
from feedline.text.shapes import apply, encoded, on_strings

_WHITESPACE = " \t\n\v\f\r"


def lower(values: Any) -> Any:
    """Lower case, as `str.lower` gives it. In bytes, only ASCII letters change."""
    if isinstance(values, str | bytes):
        return values.lower()

    def kernel(strings: Strings) -> Strings:
        lowered = typed_like(strings, pc.ascii_lower(as_text(strings)))
        return _beyond_ascii(str.lower, lowered) if strings.is_text else lowered

    return on_strings(kernel, values)


def normalize(values: Any, form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFC") -> Any:
    """A Unicode normal form, so that words that look alike are spelled alike. Bytes are UTF-8."""
    one_of("form", form, "NFC", "NFD", "NFKC", "NFKD")
    change = partial(unicodedata.normalize, form)
    if isinstance(values, str):
        return change(values)
    return on_strings(lambda strings: _beyond_ascii(change, checked_utf8(strings)), values)


def _beyond_ascii(change: Callable[[str], str], strings: Strings) -> Strings:
    """Python changes what is not ASCII. Arrow's rules differ, as for a final sigma, and a word
    must come out the same alone and in a batch."""
    text = as_text(strings)
    foreign = pc.invert(pc.string_is_ascii(text))
    if not foreign.true_count:
        return strings
    changed = Strings.from_objects(map(change, Strings.of(text.filter(foreign)).stacked()))
    return typed_like(strings, pc.replace_with_mask(text, foreign, changed.flat))


def checked_utf8(strings: Strings) -> Strings:
    if not strings.is_text and (bad := invalid_utf8(as_text(strings))):
        value = excerpt(strings.flat[bad[0]].as_py())
        raise DataError(f"{value} is not UTF-8; decode it with its own encoding first")
    return strings


def strip(values: Any) -> Any:
    """Without ASCII whitespace at either end. `normalize(x, "NFKC")` makes other spaces ASCII."""
    if isinstance(values, str):
        return values.strip(_WHITESPACE)
    if isinstance(values, bytes):
        return values.strip()
    return on_strings(stripped, values)


def regex_replace(values: Any, pattern: str | bytes, rewrite: str | bytes) -> Any:
    r"""Replaces every match of a regular expression.

    Args:
        values: Text, which is matched by character, or bytes, which are matched by byte.
        pattern: In RE2's syntax, as in TensorFlow: `\w` and `\d` are ASCII, and `\pL` is a letter.
        rewrite: The replacement, in which `\1` to `\9` are groups and `\0` is the match.
    """
    options = pc.ReplaceSubstringOptions(encoded(pattern, "pattern"), encoded(rewrite, "rewrite"))

    def kernel(strings: Strings) -> Strings:
        try:
            replaced = pc.replace_substring_regex(strings.flat, options=options)
            replaced.validate(full=True)
        except pa.ArrowInvalid as error:
            raise ValueError(f"cannot replace {pattern!r} with {rewrite!r}: {error}") from None
        return Strings.of(replaced)

    return on_strings(kernel, values)


def length(values: Any) -> Any:
    """What `len` gives, as int64: the characters in text, and the bytes in bytes."""
    if isinstance(values, str | bytes):
        return np.int64(len(values))

    def kernel(strings: Strings) -> Numbers:
        measure = pc.utf8_length if strings.is_text else pc.binary_length
        return Numbers(numpy_view(measure(strings.flat), np.int64).copy())

    return on_strings(kernel, values)


def to_number(values: Any, dtype: Any = "float32") -> Any:
    """Parses decimal numbers, which may have whitespace around them.

    Raises:
        DataError: A string is empty, is no number of this type, or is too large for it.
    """
    cells = CellType(resolve_dtype(dtype), markers=())
    if cells.dtype.kind not in "iuf":
        raise TypeError(f"dtype must be an integer or float type, not {dtype!r}")

    def kernel(strings: Strings) -> Dense:
        numbers, faults = cells.convert(as_text(strings))
        if faults:
            raise DataError(f"the text {faults[min(faults)]}; clean it first, or change dtype")
        return numbers

    return on_strings(kernel, values)


def hash_bucket(values: Any, num_buckets: int) -> Any:
    """An int64 below `num_buckets` for each string or integer, the same on every machine.

    It equals `tf.strings.to_hash_bucket_fast`. An integer is hashed as its decimal text.
    """
    buckets = whole("num_buckets", num_buckets, 1)
    if buckets >= 2**63:
        raise ValueError(f"num_buckets must be less than 2**63, not {buckets}")
    if isinstance(values, str | bytes):
        return np.int64(bucket_of(encoded(values, "values"), buckets))
    if type(values) is np.ndarray and values.ndim and values.dtype == TEXT:
        hashes = _native.fingerprint_text_array(values.ravel(), buckets)
        return hashes.view(np.int64).reshape(values.shape)
    return apply(lambda keys: Numbers(buckets_of(spelled(keys), buckets)), values)
