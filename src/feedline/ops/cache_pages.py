"""How a file cache stores a block: in pages of a few rows, each of which can be read alone.

A page has the sizes of its parts, and then its part of each of the block's arrays. Parts hold
lengths and never offsets, so those of any pages with one layout can be laid end to end.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import (
    Array,
    Index,
    JsonValues,
    Numbers,
    Strings,
    offsets_of,
    raw_bytes,
    with_zone,
    zone_of,
)
from feedline.data.cursor import START, Json
from feedline.data.lists import Lists


def to_pages(block: Block, cuts: Index) -> tuple[Json, list[Array]]:
    """The block's layout, and a page for the rows between each two cuts."""
    arrays: list[Array] = []
    bounds: list[Index] = []  # of the pages' parts, in the bytes of each array

    def keep(array: Array | None, cuts: Index) -> bool:
        if array is not None:
            arrays.append(raw_bytes(array))
            bounds.append(cuts * array[:1].nbytes)
        return array is not None

    def describe(nest: Any, cuts: Index) -> Json:
        if isinstance(nest, Numbers):
            keep(nest.values, cuts)
            dtype = nest.values.dtype.str, zone_of(nest.values.dtype)
            return ["numbers", dtype, nest.shape, keep(nest.valid, cuts), nest.as_float]
        if isinstance(nest, Lists):
            keep(nest.lengths, cuts)
            gapped = keep(nest.valid, cuts)
            return ["lists", describe(nest.child, nest.offsets[cuts]), nest.ragged, gapped]
        if isinstance(nest, Strings):
            (text, offsets), cells = nest.rebased(), cuts * math.prod(nest.shape)
            keep(text, offsets[cells])
            keep(np.diff(offsets), cells)
            kind = "json" if isinstance(nest, JsonValues) else "strings"
            return [kind, nest.is_text, nest.shape, keep(nest.valid, cells)]
        if type(nest) is tuple:
            return ["tuple", *(describe(part, cuts) for part in nest)]
        if isinstance(nest, dict) and all(isinstance(key, str | int) for key in nest):
            return ["dict", *([key, describe(part, cuts)] for key, part in nest.items())]
        raise TypeError("a disk cache holds plain tuples, and dicts with str or int keys")

    keys = () if block.keys is None else Numbers(block.keys)
    layout = describe((block.data, block.origins, keys), cuts)
    sizes = np.diff(bounds).T
    arrays.insert(0, raw_bytes(sizes))
    bounds.insert(0, np.arange(len(cuts)) * sizes[0].nbytes)
    places = np.transpose(bounds) + offsets_of(list(map(len, arrays)))[:-1]
    data, ends = _native.pack(np.concatenate(arrays), places[:-1].ravel(), places[1:].ravel())
    pages = [data[start:stop] for start, stop in pairwise(ends[:: len(arrays)].tolist())]
    return [len(arrays) - 1, layout], pages


def from_pages(layout: Json, data: Any, starts: Index, rows: int) -> Block:
    """The `rows` rows of the pages that begin at `starts`, in arrays that users may change."""
    count, nest = layout
    sizes = _native.pack(data, starts, starts + 8 * count)[0].view(np.int64).reshape(-1, count)
    bounds = np.vstack([starts + 8 * count, sizes.T]).cumsum(axis=0)
    arrays = (_native.pack(data, *map(np.ascontiguousarray, pair))[0] for pair in pairwise(bounds))

    def build(rows: int, kind: str, *parts: Any) -> Any:
        if kind == "numbers":
            dtype, shape, gapped, as_float = parts
            values = (
                next(arrays).view(with_zone(np.dtype(dtype[0]), dtype[1])).reshape(rows, *shape)
            )
            valid = next(arrays).view(bool).reshape(values.shape) if gapped else None
            return Numbers(values, valid, as_float)
        if kind == "lists":
            offsets = offsets_of(next(arrays).view(np.int64))
            valid = next(arrays).view(bool) if parts[2] else None
            return Lists(offsets, build(offsets.item(-1), *parts[0]), parts[1], valid)
        if kind in ("strings", "json"):
            is_text, shape, gapped = parts
            text, offsets = next(arrays), offsets_of(next(arrays).view(np.int64))
            valid = next(arrays).view(bool) if gapped else None
            column = JsonValues if kind == "json" else Strings
            return column(text, offsets, is_text, rows, tuple(shape), valid)
        if kind == "tuple":
            return tuple(build(rows, *part) for part in parts)
        return {key: build(rows, *part) for key, part in parts}

    columns, origins, keys = build(rows, *nest)
    return Block(columns, origins, START, keys.values if keys else None)
