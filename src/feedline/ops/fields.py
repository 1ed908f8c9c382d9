"""Operators that rearrange the fields of each element."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, cast

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Column, Dense, JsonValues, Numbers, Strings
from feedline.data.cursor import START, Cursor
from feedline.data.lists import Lists, concat, densify, describe_type
from feedline.data.narrowing import MERGES, SAMPLE, Narrowing, large_cells
from feedline.data.origins import ROW_MASK
from feedline.data.structure import Nest, map_leaves
from feedline.engine.run import Run
from feedline.engine.schema import preview, sample
from feedline.errors import excerpt, no_field
from feedline.formats.base import Projection
from feedline.ops.known_fields import known_fields
from feedline.plan.node import Node, RowWise, setting
from feedline.plan.rewrite import chain, peel

Key: TypeAlias = str | int
Choice: TypeAlias = Key | slice | Sequence[Key | slice]
Choices: TypeAlias = Choice | Mapping[Any, "Choices"]  # A dict of choices gives a dict of fields.


def checked(choice: Any) -> Choices:
    """A user's choice, with an order that is the same in every process and every pass."""
    if isinstance(choice, Mapping):
        return {key: checked(part) for key, part in choice.items()}
    if isinstance(choice, set | frozenset):
        raise TypeError(
            "a set has another order in each process, so its fields cannot be stacked; "
            "pass a list, such as sorted(names)"
        )
    return cast(Choice, list(choice) if isinstance(choice, Iterator) else choice)


def _flat(choices: Iterable[Choices]) -> Iterator[Choice]:
    for choice in choices:
        yield from _flat(choice.values()) if isinstance(choice, Mapping) else [choice]


def _filled(choices: Choices, parts: Iterator[Any]) -> Any:
    """The dicts of `choices`, with the next of `parts` in place of each choice."""
    if isinstance(choices, Mapping):
        return {key: _filled(choice, parts) for key, choice in choices.items()}
    return next(parts)


@dataclass(frozen=True, eq=False)
class Selection(RowWise):
    """Positions count in the fields as `element_spec` lists them, wherever a pass starts."""

    # Each list is empty until `_first_names` or `_loss_in_source` has looked at the input, and then
    # holds that one result. The optimiser's copies of the node share the lists.
    _names: list[list[Any]] = field(default_factory=list, kw_only=True, metadata={"tuning": True})
    _loss: list[str | None] = field(default_factory=list, kw_only=True, metadata={"tuning": True})

    def choices(self, names: Sequence[Any]) -> Iterable[Choice]:
        """The choice for each part of the output, given the input's fields."""
        raise NotImplementedError

    def assemble(self, parts: Iterable[Nest]) -> Nest:
        raise NotImplementedError

    def with_choices(self, choices: Iterable[Choice]) -> Self:
        raise NotImplementedError

    def _select(self, run: Run, block: Block, narrowing: Narrowing) -> "tuple[_Fields, Nest]":
        fields = _Fields(run, block, narrowing)
        return fields, self.assemble([fields.choose(c) for c in self.choices(fields.names)])

    def transform(self, run: Run, block: Block) -> Block:
        """For a reader, which calls it on blocks in any order, and may have stacked them already.

        Large values at the start of a file are therefore judged by a look at the source.
        """
        fields, data = self._select(run, block, Narrowing(sample=0))
        if self._loss != [None] and (row := fields.first_large_at_start()) is not None:
            self._loss[:] = self._loss or [self._loss_in_source(run)]
            fields.faults += [(row, reason) for reason in self._loss if reason]
        return fields.finish(data)

    def _loss_in_source(self, outer: Run) -> str | None:
        source = preview(peel(self.input, lambda step: step.ignores_fields)[0])
        options = replace(outer.options, threads=1, block_rows=SAMPLE)
        narrowing, left = Narrowing(), SAMPLE
        # Any error is raised at its row, if the pass gets there.
        with suppress(Exception), Run.start(source, options=options, quiet=True) as run:
            names = source.field_names()
            if names and (used := _projection(names, list(self.choices(names)))):
                source = source.project(used.names)
            for block in run.execute(source):
                fields, _ = self._select(run, block.slice(0, left), narrowing)
                if merges := [fault for fault in fields.faults if MERGES in fault[1]]:
                    return min(merges)[1]
                left -= len(block)
                if left <= 0:
                    break
        return None

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        by_position = any(map(_positional, self.choices([0])))
        names = self._first_names(run, cursor) if by_position else []
        narrowing = Narrowing()
        for block in run.open(self.input, cursor):
            if names and set(names) == set(block.data):
                block = block.with_data({name: block.data[name] for name in names})
            fields, data = self._select(run, block, narrowing)
            yield fields.finish(data)

    def _first_names(self, run: Run, cursor: Cursor) -> list[Any]:
        """Within a pass, keys keep one order. This looks it up if a pass may have another."""
        varying = [node for node in self.input.walk() if node.names_follow_data]
        reordered = (node.reshuffles or node.has("slow_to_start") for node in varying)
        unsure = bool(varying) and (cursor != START or any(reordered))
        if unsure and not self._names and not self.input.has("single_use"):
            with suppress(Exception):  # It is raised at its row, if this pass gets there.
                first = sample(self.input, 1, run.options)
                self._names.append([*first.data] if first and isinstance(first.data, dict) else [])
        return self._names[0] if self._names else []

    def optimize(self) -> Node:
        """Has the source read only the fields in use, and if it comes just before, choose them."""
        source, steps = peel(self.input, lambda step: step.ignores_fields)
        names, node, used = source.field_names(), self, None
        if names:
            with suppress(KeyError):  # It is raised when the first block comes.
                resolver = _Names(names)
                node = self.with_choices([resolver.resolve(c) for c in self.choices(names)])
                used = _projection(names, list(node.choices(names)))
        # A rank's share moves rows by number, so its source can do the step as well.
        if all(step.shares_among_ranks for step in steps) and (fused := source.fuse(node, used)):
            return chain(fused, steps)
        if not (names and used) or len(used.names) == len(names):
            return self
        return chain(source.project(used.names), [*steps, node])


def _positional(choice: Choice) -> bool:
    parts = choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    return not all(isinstance(part, str) for part in parts)


def _projection(names: Sequence[str], choices: Sequence[Any]) -> Projection | None:
    """`choices` hold only names."""
    alone = frozenset(choice for choice in choices if isinstance(choice, str))
    stacks = tuple(dict.fromkeys(choice for choice in choices if not isinstance(choice, str)))
    used = alone.union(*stacks)
    return Projection(tuple(n for n in names if n in used), stacks, alone) if all(stacks) else None


@dataclass(frozen=True, eq=False)
class Select(Selection):
    kind = "select"

    fields: dict[str, Choices] = setting("fields")

    def choices(self, names: Sequence[Any]) -> Iterable[Choice]:
        return _flat(self.fields.values())

    def assemble(self, parts: Iterable[Nest]) -> Nest:
        return _filled(self.fields, iter(parts))

    def with_choices(self, choices: Iterable[Choice]) -> Self:
        return replace(self, fields=self.assemble(choices))


@dataclass(frozen=True, eq=False)
class AsTuple(Selection):
    kind = "as_tuple"

    fields: tuple[Choices, ...] = setting("fields")

    def choices(self, names: Sequence[Any]) -> Iterable[Choice]:
        return _flat(self.fields) if self.fields else names

    def assemble(self, parts: Iterable[Nest]) -> Nest:
        rest = iter(parts)
        return tuple([_filled(choice, rest) for choice in self.fields] or rest)

    def with_choices(self, choices: Iterable[Choice]) -> Self:
        return replace(self, fields=self.assemble(choices))


@dataclass(frozen=True, eq=False)
class Drop(RowWise):
    kind = "drop"

    fields: tuple[str, ...] = setting("fields")

    def others(self, names: Collection[Any]) -> list[Any]:
        if absent := [name for name in self.fields if name not in names]:
            raise no_field(absent[0], names)
        dropped = set(self.fields)
        if not (kept := [name for name in names if name not in dropped]):
            raise ValueError(f"drop would leave none of the fields {excerpt(list(names), 300)}")
        return kept

    def transform(self, run: Run, block: Block) -> Block:
        if not isinstance(block.data, dict):
            raise TypeError("drop takes dict elements; for some parts of a tuple, use as_tuple")
        return block.with_data({name: block.data[name] for name in self.others(block.data)})

    def optimize(self) -> Node:
        """Has the source read only the other fields. A later `select` can then narrow it again."""
        source, steps = peel(self.input, lambda step: step.ignores_fields)
        if not (names := source.field_names()):
            return self
        kept = self.others(dict.fromkeys(names))
        narrowed = source.project(kept)
        if list(narrowed.field_names() or ()) != kept:  # It still gives its cheap fields.
            steps.append(Select(narrowed, {name: name for name in kept}))
        return chain(narrowed, steps)


class WithOrigin(RowWise):
    kind = "with_origin"

    def transform(self, run: Run, block: Block) -> Block:
        return block.with_data((run.origins.unpack(block.origins), block.data))


class _Names:
    """Turns positions and slices into the names of fields."""

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = list(names)
        self._known = set(self.names)

    def resolve(self, choice: Choice) -> Any:
        """A name, or a tuple of the names to stack."""
        if isinstance(choice, str | int | np.integer):
            return self._name(choice)
        return tuple(self._each([choice] if isinstance(choice, slice) else choice))

    def _name(self, key: Key) -> Any:
        if key in self._known:
            return key
        if not isinstance(key, str) and -len(self.names) <= key < len(self.names):
            return self.names[key]
        raise no_field(key, self.names)

    def _each(self, keys: Sequence[Key | slice]) -> Iterator[Any]:
        for key in keys:
            if not isinstance(key, slice):
                yield self._name(key)
                continue
            start, stop = key.start, key.stop  # A name as the stop is included, as in pandas.
            start = self.names.index(self._name(start)) if isinstance(start, str) else start
            stop = self.names.index(self._name(stop)) + 1 if isinstance(stop, str) else stop
            yield from self.names[start : stop : key.step]


class _Fields(_Names):
    """Picks and stacks the fields of one block."""

    def __init__(self, run: Run, block: Block, narrowing: Narrowing) -> None:
        if not isinstance(block.data, dict | tuple):
            raise TypeError(
                "fields can be chosen from dicts and tuples, not from a single array; leave this "
                "step out, or name the array first with .map(lambda value: {'name': value})"
            )
        self._run, self._block, self._narrowing = run, block, narrowing
        self._fields = block.data if isinstance(block.data, dict) else dict(enumerate(block.data))
        super().__init__(self._fields)
        self._used: set[Any] = set()
        self._stacks: list[Nest] = []
        self.faults: list[tuple[int, str]] = []

    def choose(self, choice: Choice) -> Nest:
        if isinstance(choice, str | int | np.integer):
            return self._taken(self._name(choice))
        if type(choice) is tuple and not _positional(choice) and choice in self._fields:
            stack = self._taken(choice)  # The reader has stacked them; see `Projection`.
        elif names := list(self.resolve(choice)):
            stack = self._stack(names, [self._fields[name] for name in names])
        else:
            raise ValueError(f"{choice} chooses none of the fields {excerpt(self.names, 300)}")
        self._stacks.append(stack)
        return stack

    def first_large_at_start(self) -> int | None:
        """The first row that is among its file's first, and has a large value in a float stack."""
        origins = self._block.origins
        # Columns that are still `Unstacked` are float32 or small in the file.
        stacks = [s.values for s in self._stacks if type(s) is Numbers and s.dtype == np.float32]
        if not (stacks and isinstance(origins, Numbers) and len(origins)):
            return None
        if origins.values.item(0) & ROW_MASK >= SAMPLE:
            return None
        early = int(np.count_nonzero(origins.values[:SAMPLE] & ROW_MASK < SAMPLE))
        rows = [large_cells(stack[:early])[:1] // stack.shape[1] for stack in stacks]
        return min(np.concatenate(rows).tolist(), default=None)

    def _taken(self, name: Any) -> Nest:
        if name in self._used:
            return map_leaves(lambda column: column.copy(), self._fields[name])
        self._used.add(name)
        return self._fields[name]

    def finish(self, data: Nest) -> Block:
        return self._run.origins.cut_at_first(self.faults, self._block.with_data(data))

    def _stack(self, names: list[Any], columns: list[Any], batch_axes: int | None = None) -> Column:
        """Joins scalars and vectors into one vector, behind any batch axes."""
        depth = self._block.origins.rank if batch_axes is None else batch_axes
        if depth and all(isinstance(column, Lists) for column in columns):
            known = len(self.faults)
            child = self._stack(names, [column.child for column in columns], depth - 1)
            self.faults[known:] = [(columns[0].row_of(r), why) for r, why in self.faults[known:]]
            return Lists(columns[0].offsets, child)

        parts = [densify(column) if isinstance(column, Column) else column for column in columns]
        for name, part in zip(names, parts):
            if not isinstance(part, Dense) or part.rank > 1 or isinstance(part, JsonValues):
                raise TypeError(
                    f"only scalars and vectors of one length stack, and {name!r} is not"
                )
            if type(part) is not type(parts[0]):
                raise TypeError(
                    f"{names[0]!r} is {describe_type(parts[0])} and {name!r} is "
                    f"{describe_type(part)}, so they do not stack; if both should be numbers, pass "
                    "dtype= to the reader to find the cell that is not"
                )
        if isinstance(parts[0], Strings):
            return _stack_strings(cast(list[Strings], parts))
        return self._stack_numbers(names, cast(list[Numbers], parts))

    def _stack_numbers(self, names: list[Any], parts: list[Numbers]) -> Numbers:
        dtype = np.result_type(*(part.dtype for part in parts))
        dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
        widths = [part.shape[0] if part.rank else 1 for part in parts]
        values = np.empty((len(parts[0]), sum(widths)), dtype)
        valid = np.ones(values.shape, bool) if any(p.valid is not None for p in parts) else None
        start = 0
        for name, part, width in zip(names, parts, widths):
            place = np.s_[:, start : start + width] if part.rank else np.s_[:, start]
            start += width
            with np.errstate(over="ignore", invalid="ignore"):
                values[place] = part.values
                if dtype.kind == "f" and part.values.dtype.itemsize > 2 and part.dtype != dtype:
                    self._check_narrowing(name, part.values, values[place])
            if valid is not None and part.valid is not None:
                valid[place] = part.valid
                if part.as_float:
                    values[place][~part.valid] = np.nan
                elif dtype.kind == "f" and (fault := part.first_undeliverable()):
                    self.faults.append((fault[0], f"field {name!r} {fault[1]}"))
        return Numbers(values, valid)

    def _check_narrowing(self, name: Any, given: Any, held: Any) -> None:
        if given.dtype.kind == "f":
            loss = self._narrowing.loss((len(self._stacks), name), given)
        elif (changed := held.astype(given.dtype) != given).any():
            loss = int(changed.argmax()), f"would change {given.flat[changed.argmax()]}"
        else:
            loss = None
        if loss:
            reason = (
                f"stacking field {name!r} as float32 {loss[1]}; "
                "select it by itself, or read it with dtype='float32' to accept that"
            )
            self.faults.append((loss[0] // given[0].size, reason))


def _stack_strings(parts: list[Strings]) -> Strings:
    rows, cells, start = len(parts[0]), [], 0
    for part in parts:
        cells.append(np.arange(start, start + part.size).reshape(rows, -1))
        start += part.size
    flat = cast(Strings, concat(*(part.reshape(part.size, ()) for part in parts)))
    index = np.hstack(cells)
    return flat.take(index.ravel()).reshape(rows, index.shape[1:])


def check_choices(plan: Node) -> None:
    """Refuses a `select`, `as_tuple` or `drop` that does not fit the fields, if those are known."""
    if not isinstance(plan, Selection | Drop) or (names := known_fields(plan.input)) is None:
        return
    if isinstance(plan, Drop):
        plan.others(dict.fromkeys(names))
        return
    resolver = _Names(names)
    for choice in plan.choices(names):
        resolver.resolve(choice)


def check_positions(plan: Node) -> None:
    """Refuses a position that means another field with the partition columns than without them,
    if the reader appended those unasked."""
    if not isinstance(plan, Selection):
        return
    waiting, dropped = list(plan.inputs), set[str]()
    while waiting:
        if isinstance(node := waiting.pop(), Selection):
            continue
        waiting += node.inputs
        dropped.update(node.fields if isinstance(node, Drop) else ())
        if not (unasked := getattr(node, "unasked_fields", ())):
            continue
        every = _Names(name for name in node.field_names() or () if name not in dropped)
        own = _Names(name for name in every.names if name not in unasked)
        for choice in plan.choices(every.names):
            with suppress(KeyError):  # Only one of the two has such a field.
                if own.resolve(choice) != every.resolve(choice):
                    raise ValueError(
                        f"{choice!r} means other fields with the partition column {unasked[-1]!r} "
                        "than without it; choose by name, or pass the reader partitions=True to "
                        "count that column or partitions=False to leave it out"
                    )
