"""Lots: the number in [0, 1) that decides which part of a `split` a row belongs to."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from feedline import _native
from feedline.data.block import Block, Keys
from feedline.data.columns import Array, Column, Index, Strings
from feedline.data.lists import Lists, densify, describe_type, flatten
from feedline.data.origins import ROW_MASK, Source, first_origins, sources_in
from feedline.data.structure import Nest, leaves
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import excerpt, no_field
from feedline.ops.call import Call
from feedline.ops.dispatch import call_on
from feedline.ops.fields import Select
from feedline.plan.node import Node
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, fraction_of, mix

# A field, a list of fields, or a function of an element.
KeyField: TypeAlias = Callable[..., Any] | str | int | Sequence[str | int]


def key_field(argument: str, given: KeyField | None) -> KeyField | None:
    """The user's argument, with several fields as a tuple."""
    if given is None or callable(given) or isinstance(given, str | int):
        return given
    if given and isinstance(given, list | tuple) and all(isinstance(f, str | int) for f in given):
        return tuple(given)
    raise TypeError(
        f"{argument} must be a field or a function, or a list of fields, not {excerpt(given)}"
    )


@dataclass(frozen=True)
class Lottery:
    """Draws lots from rows' origins or, with `by`, from their values."""

    purpose: str
    seed: int
    by: KeyField | None
    # A reader's keys start at the deepest folder that holds its files, which moves as they grow.
    # Each pair has such a folder, and the path that leads to it from the folder that was named.
    subfolders: tuple[tuple[str, str], ...] = ()

    def of_origins(self, run: Run, origins: Index) -> Array:
        """Each file's lots cover the interval evenly, so even a small file's parts are within a few
        rows of their shares, and nothing needs to know its length."""
        return _native.draw_lots(origins & ROW_MASK, self._file_seeds(run, origins))

    def _file_seeds(self, run: Run, origins: Index) -> Keys:
        numbers, places = sources_in(origins)
        names = (self._lasting_name(run.origins.source(n)) for n in numbers)
        seeds = [derive(self.purpose, self.seed, name) for name in names]
        return np.array(seeds, np.uint64)[places]

    def _lasting_name(self, source: Source) -> str:
        folder = source.name[: -len(source.identity)]
        return dict(self.subfolders).get(folder, "") + source.identity

    def origin_keys(self, run: Run, origins: Index) -> Keys:
        return mix(self._file_seeds(run, origins), origins & ROW_MASK)

    def keys(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Keys]]:
        """A random number for each row, which rows that must stay together share."""
        if self.by is None:
            return ((block, self.origin_keys(run, first_origins(block))) for block in blocks)
        salt = derive(self.purpose, self.seed, "by")
        return ((block, mix(keys, salt)) for block, keys in hashed(run, blocks, self.by, "by"))


class Strata:
    """Lots that are spread evenly within each value of a field. One pass finds them for all parts.

    A value's rows are ranked by their random keys, so new rows move only those at a part's edge.
    """

    def __init__(self, plan: Node, lottery: Lottery, field: KeyField, strict: bool) -> None:
        # A shuffle can be left out only if no later step, such as `take`, goes by the order.
        base, steps = peel(plan, lambda s: s.per_element or s.repeats or s.slow_to_start)
        self._plan = chain(base, (step for step in steps if not step.slow_to_start))
        self._lottery, self._field, self._strict = lottery, field, strict
        self._table: tuple[Keys, Array] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        given = self._plan, self._lottery, self._field, self._strict
        return Strata, given, {"_table": self._ranked()}

    def lots(self, keys: Keys) -> Array:
        known, lots = self._ranked()
        if not len(known):
            return fraction_of(keys)
        places = known.searchsorted(keys).clip(max=len(known) - 1)
        # A row that the first pass did not give, as after a seeded filter, has a lot of its own.
        return np.where(known[places] == keys, lots[places], fraction_of(keys))

    def _ranked(self) -> tuple[Keys, Array]:
        with self._lock:
            if self._table is None:
                keys, values = self._read()
                keys, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
                exact = self._strict and self._lottery.by is None
                if exact and (values != values[firsts][owners]).any():
                    raise ValueError(
                        "stratify= cannot keep the shares, since rows with different values have "
                        "one origin; split before concatenate, flat_map or unbatch, or pass "
                        "strict=False to keep such rows together"
                    )
                strata, members, sizes = np.unique(
                    values[firsts], return_inverse=True, return_counts=True
                )
                ranks = np.empty(len(keys))
                ranks[members.argsort(kind="stable")] = np.arange(len(keys))
                ranks -= (sizes.cumsum() - sizes)[members]
                # Each value rounds its own way, so that rare values do not all go to one part.
                phases = fraction_of(mix(strata, derive(self._lottery.purpose, self._lottery.seed)))
                self._table = keys, (ranks + phases[members]) / sizes[members]
            return self._table

    def _read(self) -> tuple[Keys, Keys]:
        plan, wanted = self._plan, [f for f in (self._field, self._lottery.by) if f is not None]
        if all(isinstance(name, str) for name in wanted):  # The reader can then skip the rest.
            plan = Select(plan, {str(name): str(name) for name in wanted})
        keys, values = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]
        with Run.start(plan, quiet=True) as run, progress("Counting", rows_in(plan)) as bar:
            for block, own in self._lottery.keys(run, bar.track(run.execute(plan))):
                keys.append(own)
                values += [
                    value for _, value in hashed(run, iter([block]), self._field, "stratify")
                ]
        return np.concatenate(keys), np.concatenate(values)


def hashed(
    run: Run, blocks: Iterator[Block], field: KeyField, argument: str
) -> Iterator[tuple[Block, Keys]]:
    """Blocks with a hash of each element's field, or of the function's result for it."""
    if callable(field):
        pairs = call_on(run, Call(field), blocks)
    else:
        pairs = ((block, _field_of(block.data, field, argument)) for block in blocks)
    for block, values in pairs:
        keys = np.zeros(len(block), np.uint64)
        for column in leaves(values):
            for hashes in _hashes(column, argument).T:
                keys = mix(keys ^ hashes, 0)
        yield block, keys


def _field_of(data: Nest, field: Any, argument: str) -> Nest:
    if isinstance(field, tuple):
        return tuple(_field_of(data, one, argument) for one in field)
    places = range(len(data) if isinstance(data, tuple) else 0)
    names = list(data) if isinstance(data, dict) else places
    if field not in names and isinstance(field, int) and -len(names) <= field < len(names):
        field = names[field]
    if not names:
        raise KeyError(f"{argument}={field!r} is not a field; pass a function")
    if field not in names:
        raise no_field(field, names)
    return data[field]


def _hashes(column: Column, argument: str) -> Keys:
    """A row of hashes for each row. 7 equals 7.0, as a missing value makes a column float."""
    if isinstance(densify(column), Lists):
        raise TypeError(f"{argument}= needs values of one shape, not {describe_type(column)}")
    values = flatten(column)[1]
    if isinstance(values, Strings):
        bits = _native.fingerprints(*values.buffers(), 0)
    elif values.values.dtype.kind == "f":
        floats = values.values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            whole = floats.astype(np.int64)
        floats[np.isnan(floats)] = np.nan
        bits = np.where(whole == floats, whole, floats.view(np.int64)).view(np.uint64)
    else:
        bits = values.values.astype(np.int64).view(np.uint64)
    if values.valid is not None and not isinstance(values, Strings):
        bits = np.where(values.valid, bits, np.array(np.nan).view(np.uint64))
    return bits.reshape(len(column), -1)
