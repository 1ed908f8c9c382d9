"""TensorFlow's buckets for words: FarmHash's Fingerprint64 of their bytes."""

import numpy as np
import pyarrow as pa

from feedline import _native
from feedline.data.columns import Dense, Index, Numbers, Strings, arrow_view
from feedline.data.string_kernels import strings_of


def spelled(keys: Dense) -> Strings:
    """A flat column of keys as strings. Integers become their decimal text."""
    if isinstance(keys, Numbers) and keys.dtype.kind in "iu":
        return Strings.of(arrow_view(keys.values).cast(pa.large_string()))
    return strings_of(keys)


def bucket_of(word: bytes, buckets: int) -> int:
    return _native.fingerprint(word) % buckets


def buckets_of(words: Strings, buckets: int) -> Index:
    return _native.fingerprints(*words.buffers(), buckets).view(np.int64)
