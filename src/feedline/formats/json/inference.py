"""The type of JSON records, from a sample of them and the user's `columns=` and `dtype=`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline import _native
from feedline._native import JsonToken
from feedline.config import Options
from feedline.data.columns import resolve_dtype
from feedline.errors import excerpt
from feedline.formats.base import Spans
from feedline.formats.json.schema import ANY, Leaf, Type, asks_for_json
from feedline.formats.missing import by_field

_TOKENS = [token for token in JsonToken if token is not JsonToken.NULL]
_BOOL, _INT, _FLOAT = (Leaf(np.dtype(kind)) for kind in (bool, np.int64, np.float64))


@dataclass(slots=True)
class Seen:
    """What a sample holds at one place in its records."""

    kind: JsonToken = JsonToken.NULL  # the commonest kind other than null; in a tie, the first
    count: int = 0  # of values that are not null
    fractions: bool = False
    large: bool = False  # Some number may be too large for float64 to hold exactly.
    keys: dict[str, Seen] = field(default_factory=dict)
    items: Seen | None = None


def survey(
    records: Spans,
    columns: Sequence[str] | None,
    dtype: Any,
    limits: Options,
    file: str,
) -> Seen:
    """Looks at all of the sound records, apart from the insides of their json fields."""
    opaque = None if asks_for_json(dtype) else set(_json_paths(dtype, ""))
    wanted = None if columns is None else set(columns)
    tallies = _native.survey_json(*records, wanted, opaque, limits.max_nesting, limits.max_columns)
    limits.check_columns(sum(key is not None for _, key, *_ in tallies), file)
    places: list[Seen] = []
    for parent, key, counts, kind, fractions, large in tallies:
        if counts[kind.value] < max(counts[1:]):
            kind = _TOKENS[counts.index(max(counts[1:]), 1) - 1]
        place = Seen(kind, sum(counts[1:]), fractions, large)
        if key is not None:
            places[parent].keys[key] = place
        elif places:
            places[parent].items = place
        places.append(place)
    return places[0]


def prefer(good: Seen | None, every: Seen) -> Seen:
    """The keys of `every` record, with the kinds of the `good` ones wherever those have a value."""
    if good is None or good.kind is JsonToken.NULL:
        return every
    keys = {key: prefer(good.keys.get(key), part) for key, part in every.keys.items()}
    return replace(good, keys=keys, items=every.items and prefer(good.items, every.items))


def record_type(seen: Seen, columns: Sequence[str] | None, dtype: Any) -> dict[str, Type]:
    """Keys come in the order of `columns`, or else of the sample and then of `dtype`."""
    if isinstance(dtype, list | tuple):
        raise TypeError(f"dtype must be one type or a dict by key, not {excerpt(dtype)}")
    if not isinstance(dtype, Mapping):
        dtype = dict.fromkeys(columns or seen.keys, dtype)
    elif odd := [key for key in dtype if not isinstance(key, str)]:
        raise TypeError(f"JSON's keys are strings, but dtype names {excerpt(odd[0])}")
    wanted = by_field(dtype, {*seen.keys, *(columns or ())})
    names = {**seen.keys, **wanted} if columns is None else columns
    known = (name for name in names if name in seen.keys or wanted.get(name) is not None)
    return {name: _type(seen.keys.get(name), wanted.get(name)) for name in known}


def gapped_integers(seen: Seen, types: dict[str, Type]) -> set[str]:
    """The integer keys that some records lack, and whose values float64 holds exactly."""
    gapped = set()
    for name, kind in types.items():
        key = seen.keys.get(name) or Seen()
        is_integer = isinstance(kind, Leaf) and kind.dtype.kind in "iu"
        if is_integer and key.count < seen.count and not key.large:
            gapped.add(name)
    return gapped


def _type(seen: Seen | None, wanted: Any) -> Type:
    """`wanted` is None, a dict by key, or one dtype for all the values inside."""
    seen = seen or Seen()
    if asks_for_json(wanted):
        return ANY
    if seen.kind is JsonToken.LIST:
        return [_type(seen.items, wanted)]
    if seen.kind is JsonToken.OBJECT or isinstance(wanted, Mapping):
        return record_type(seen, None, wanted)
    if wanted is not None:
        return Leaf(resolve_dtype(wanted), chosen=True)
    if seen.kind is JsonToken.NUMBER:
        return _FLOAT if seen.fractions else _INT
    return _BOOL if seen.kind is JsonToken.BOOL else Leaf()


def _json_paths(dtype: Any, prefix: str) -> Iterator[str]:
    for key, wanted in dtype.items() if isinstance(dtype, Mapping) else ():
        if asks_for_json(wanted):
            yield f"{prefix}{key}"
        yield from _json_paths(wanted, f"{prefix}{key}/")
