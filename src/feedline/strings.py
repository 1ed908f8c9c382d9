"""Functions on text or bytes. Each takes one value, an array of any shape, or a `Ragged`."""

from feedline.text.functions import (
    hash_bucket,
    length,
    lower,
    normalize,
    regex_replace,
    strip,
    to_number,
)
from feedline.text.tokens import chars, join, ngrams, split

__all__ = [
    "chars",
    "hash_bucket",
    "join",
    "length",
    "lower",
    "ngrams",
    "normalize",
    "regex_replace",
    "split",
    "strip",
    "to_number",
]
