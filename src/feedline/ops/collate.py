"""Turning groups of rows into batches: dense, ragged or padded."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from feedline import _native
from feedline.data.block import Block
from feedline.data.columns import (
    Array,
    Column,
    Dense,
    Index,
    Numbers,
    expand_ranges,
    offsets_of,
    raw_bytes,
)
from feedline.data.lists import Lists, as_lists, concat
from feedline.data.origins import first_origins
from feedline.data.ragged import fill_value
from feedline.data.structure import Nest, leaves, map_leaves, map_named, rebuild, spread
from feedline.data.values import to_column
from feedline.engine.run import Run
from feedline.errors import no_field
from feedline.ops.axes import Axes, Sizes, first_misfit, longest_between, shapes_of
from feedline.ops.class_masks import check_unpadded, present
from feedline.plan.node import Node
from feedline.plan.rewrite import peel

Fields: TypeAlias = tuple[str | int, ...]  # keys of a dict, or positions in a tuple
# For each masked field, or under None for the whole element, the axis or axes of its mask.
MaskAxes: TypeAlias = dict[str | int | None, int | tuple[int, ...]]


class Collate(Protocol):
    def __call__(self, run: Run, rows: Block, offsets: Index) -> Block:
        """The batches rows[offsets[i]:offsets[i + 1]], which cover all of `rows`."""


def group(run: Run, rows: Block, offsets: Index) -> Block:
    """Each batch has the key of its first row. A loader's batch may have no rows."""
    keys = None if rows.keys is None else np.append(rows.keys, np.uint64(0))[offsets[:-1]]
    batches = rows.map_columns(lambda column: Lists(offsets, column), keys)
    if run.lineage:
        run.lineage.note(batches, rows, offsets[:-1], offsets[1:])
    return batches


def _unless_faulty(run: Run, rows: Block, batches: Block, faults: list[tuple[int, str]]) -> Block:
    if not faults:
        return batches
    row, reason = min(faults)
    before = cast(Lists, batches.origins).row_of(row)
    return batches.failing_at(before, run.origins.error(reason, rows, row))


_PAD = "use padded_batch or ragged_batch for shapes that differ"


def dense(run: Run, rows: Block, offsets: Index, remedy: str = _PAD) -> Block:
    faults: list[tuple[int, str]] = []

    def check(name: str, batches: Lists) -> Column:
        if not isinstance(batches.child, Lists):
            return batches
        elements = replace(batches.child, ragged=False)
        level: Column = elements
        bounds, starts = offsets, np.arange(len(elements) + 1)
        while isinstance(level, Lists) and not level.ragged:
            if pair := Lists(bounds, level).first_uneven():
                one, other = (level.lengths[item] for item in pair)
                reason = f"{name} has length {other} here and {one} earlier in the batch; {remedy}"
                faults.append((int(starts.searchsorted(pair[1], "right")) - 1, reason))
            bounds, starts, level = level.offsets[bounds], level.offsets[starts], level.child
        return Lists(offsets, elements)

    batches = group(run, rows, offsets)
    return _unless_faulty(run, rows, batches.with_data(map_named(check, batches.data)), faults)


def dense_after(plan: Node) -> Collate:
    """`dense` for a plan's elements. If the last of those may be short, its error says so."""
    step = peel(plan, lambda step: not step.groups_rows)[0]
    if step.kind in ("window", "batch") and not step.settings()["drop_remainder"]:
        short = f"pass drop_remainder=True to the earlier {step.kind}() to leave out short ones"
        return partial(dense, remedy=f"{short}, or {_PAD}")
    return dense


def ragged(run: Run, rows: Block, offsets: Index) -> Block:
    return group(run, rows.with_data(map_leaves(_as_ragged, rows.data)), offsets)


def _as_ragged(column: Column) -> Column:
    return replace(column, ragged=True) if isinstance(column, Lists) else column


@dataclass(frozen=True)
class PartlyRagged:
    """The fields named are ragged, and the others must have one shape within a batch."""

    fields: Fields

    def __call__(self, run: Run, rows: Block, offsets: Index) -> Block:
        chosen = _chosen(self.fields, rows.data)
        # `dense` only checks shapes, so it is shown the origins in place of the ragged fields.
        fixed = map_leaves(
            lambda c, own: Numbers(first_origins(rows)) if own else c, rows.data, chosen
        )
        batches = dense(run, rows.with_data(fixed), offsets)

        def batched(stacked: Column, column: Column, own: bool | None) -> Column:
            if not own:
                return stacked
            column = _as_ragged(as_lists(column) if column.rank else column)
            return Lists(offsets, column).slice(0, len(batches))

        return batches.with_data(map_leaves(batched, batches.data, rows.data, chosen))


def _chosen(fields: bool | Fields | MaskAxes, data: Nest) -> Nest:
    """For each column, whether it belongs to one of these fields, or else a list of its axes."""
    if isinstance(fields, bool):
        return spread(fields, data)
    chosen: dict[Any, Any] = dict.fromkeys(fields, True)
    if isinstance(fields, dict):
        chosen = {key: np.ravel(axes).tolist() for key, axes in fields.items()}
    if None in chosen:
        return spread(chosen[None], data)
    if isinstance(data, dict):
        return spread(chosen, data)
    places = range(len(data) if isinstance(data, tuple) else 0)
    if unknown := [key for key in fields if key not in places]:
        raise no_field(unknown[0], places)
    return spread(tuple(map(chosen.get, places)) or False, data)


@dataclass(frozen=True)
class Padded:
    """`left` and `max_length` apply to the first axis of the fields that vary. `multiples` are for
    the first axes of the fields that have as many."""

    shapes: Nest = None
    values: Nest = None
    mask: bool | Fields | MaskAxes = False
    left: bool = False
    multiples: tuple[int, ...] = ()
    max_length: int | None = None
    axes: Axes | None = None  # of the rows that are batched
    class_masks: Fields = ()  # fields in which 0 is a class, and so no fill by default

    def __call__(
        self, run: Run, rows: Block, offsets: Index, longest: Index | None = None
    ) -> Block:
        """`longest` gives each batch's length for the axes that have none of their own."""
        faults: list[tuple[int, str]] = []
        # One length for everything means the fields that vary, where there are any.
        varying = any(isinstance(column, Lists) for column in leaves(rows.data))
        one_length = varying and isinstance(self.shapes, int)

        named = not isinstance(self.mask, bool)

        def padded(
            name: str, column: Column, shape: Any, fill: Any, masked: Any, classes: Any
        ) -> Any:
            exempt = one_length and not isinstance(column, Lists)
            sizes = _sizes(name, None if exempt else shape, column.rank)
            multiples = self.multiples if len(self.multiples) <= column.rank else ()
            resized = len(multiples) > 1 or (not varying and (multiples or self.max_length))
            if column.rank and (resized or (named and masked)):
                column = as_lists(column)
            if self.max_length and isinstance(column, Lists):
                column = truncated(column, self.max_length)
            if not isinstance(column, Lists) and not any(size is not None for size in sizes):
                return Lists(offsets, column)
            try:
                result, too_long = pad(column, offsets, sizes, fill, longest, self.left, multiples)
            except ValueError as error:
                raise ValueError(f"cannot pad {name}: {error}; set its padding_values") from None
            if too_long:
                faults.append((too_long[0], f"{name} {too_long[1]}"))
            if classes and fill is None and not masked:
                check_unpadded(name, column, result)
            if not masked:
                return Lists(offsets, result)
            if masked is True:
                axes = self.axes.of(name, sizes) if self.axes else (0,)
                if len(multiples) > 1:
                    axes = tuple(sorted({*axes, *range(len(multiples))}))
                if misfit := first_misfit(column, offsets, sizes, axes):
                    faults.append((misfit[0], _unmasked(name, axes, misfit[1])))
            elif all(-column.rank <= axis < column.rank for axis in masked):
                axes = tuple(sorted({axis % column.rank for axis in masked}))
            else:
                raise ValueError(f"mask= gives the axes {masked} for {name}, of rank {column.rank}")
            first = (longest, self.left) if axes[0] == 0 else (None, False)
            own = tuple(multiples[axis] for axis in axes if axis < len(multiples))
            mask, _ = pad(
                _ones(column, axes), offsets, [sizes[a] for a in axes], False, *first, own
            )
            return _Masked(Lists(offsets, result), Lists(offsets, mask))

        shapes, fills = spread(self.shapes, rows.data), spread(self.values, rows.data)
        masks = _chosen(self.mask, rows.data)
        classes = _chosen(present(self.class_masks, rows.data) or False, rows.data)
        data = _place_masks(map_named(padded, rows.data, shapes, fills, masks, classes))
        return _unless_faulty(run, rows, group(run, rows, offsets).with_data(data), faults)


def _ones(column: Column, axes: tuple[int, ...]) -> Column:
    """True for each item of each row, along just these of its axes."""
    levels: list[Index] = []
    counts = np.ones(len(column), np.int64)  # each row's items at the latest level
    inner = column
    for depth, axis in enumerate(axes):
        if depth == axis:  # No axis is left out so far, so nested sequences keep their lengths.
            levels.append(as_lists(inner).offsets)
            inner = as_lists(inner).child
        else:
            levels.append(offsets_of(shapes_of(column)[0][:, axis].repeat(counts)))
        counts = np.diff(levels[-1][offsets_of(counts)])
    ones: Column = Numbers(np.ones(levels[-1][-1], bool))
    for offsets in reversed(levels):
        ones = Lists(offsets, ones)
    return ones


def _unmasked(name: str, masked: tuple[int, ...], padded: tuple[int, ...]) -> str:
    return (
        f"{name} is padded along the axes {padded} in this batch, and its mask follows {masked}, "
        f"as its first rows suggested; give the axes, as in mask={{field: {padded}}}, with None "
        "for an element that has no fields"
    )


@dataclass
class _Masked:
    values: Column
    mask: Column


def _place_masks(nest: Nest) -> Nest:
    if isinstance(nest, _Masked):
        return nest.values, nest.mask
    if isinstance(nest, tuple):
        return rebuild(nest, map(_place_masks, nest))
    if not isinstance(nest, dict):
        return nest
    placed = {}
    for key, part in nest.items():
        if not isinstance(part, _Masked):
            placed[key] = _place_masks(part)
        elif f"{key}_mask" in nest:
            raise ValueError(f"the mask of {key!r} would replace the field '{key}_mask'; rename it")
        else:
            placed[key], placed[f"{key}_mask"] = part.values, part.mask
    return placed


def _sizes(name: str, shape: Any, rank: int) -> Sizes:
    if shape is None or isinstance(shape, int | np.integer):
        shape = [shape, *[None] * rank][:rank]
    if len(shape) != rank:
        raise ValueError(f"padded_shapes gives {list(shape)} for {name}, which has rank {rank}")
    return [None if size is None or size < 0 else int(size) for size in shape]


def truncated(lists: Lists, most: int) -> Lists:
    """The first `most` items of each row."""
    if lists.lengths.max(initial=0) <= most:
        return lists
    return excerpts(lists, lists.offsets[:-1], np.minimum(lists.lengths, most))


def excerpts(lists: Lists, starts: Index, lengths: Index) -> Lists:
    """Rows made of runs of the items of `lists`."""
    offsets = offsets_of(lengths)
    return Lists(offsets, lists.child.take(expand_ranges(starts, offsets)), lists.ragged)


def pad(
    column: Column,
    bounds: Index,
    sizes: Sizes,
    fill: Any,
    longest: Index | None = None,
    left: bool = False,
    multiples: tuple[int, ...] = (),
) -> tuple[Column, tuple[int, str] | None]:
    """Pads the rows of each batch to one shape. Also gives the first row that is too long."""
    slots = bounds[1:] - bounds[:-1]
    runs = np.array([0]), np.array([0, len(column)])  # where items go, as for `expand_ranges`
    starts, too_long, levels = np.arange(len(column) + 1), None, []
    for axis, size in enumerate(sizes):
        if (
            isinstance(column, Dense)
            and axis >= len(multiples)
            and all(n is None for n in sizes[axis:])
        ):
            break
        lists = as_lists(column)
        lengths = lists.lengths
        widths = longest_between(lengths, bounds)
        if size is not None and (lengths > size).any() and not too_long:
            item = int((lengths > size).argmax())
            remedy = "cut it in a map first"
            if axis == 0:
                remedy += ", or with padded_batch's max_length="
            reason = f"has length {lengths[item]}, over the {size} to pad to; {remedy}"
            too_long = int(starts.searchsorted(item, "right")) - 1, reason
        if size is not None or (longest is not None and axis == 0):
            widths = np.maximum(widths, longest if size is None else size)  # type: ignore[arg-type]
        if size is None and axis < len(multiples):
            widths = -(-widths // multiples[axis]) * multiples[axis]
        levels.append(offsets_of(np.repeat(widths, slots)))
        places = (
            levels[-1][1:] - lengths if left and axis == 0 else levels[-1][expand_ranges(*runs)]
        )
        runs = places, lists.offsets
        slots, column = slots * widths, lists.child
        bounds, starts = lists.offsets[bounds], lists.offsets[starts]

    result = _padded(cast(Dense, column), *runs, int(slots.sum()), fill)
    for offsets in reversed(levels):
        result = Lists(offsets, result)
    return result, too_long


def _padded(values: Dense, starts: Index, offsets: Index, size: int, fill: Any) -> Column:
    """`size` rows, with values[offsets[i]:offsets[i + 1]] from starts[i] on and `fill` between."""

    def spread_out(array: Array, filler: Array) -> Array:
        rows = _native.pad_runs(raw_bytes(array), raw_bytes(filler), starts, offsets, size)
        return rows.view(array.dtype).reshape(size, *array.shape[1:])

    filler = np.broadcast_to(fill_value(fill, values.dtype), (1, *values.shape))
    if isinstance(values, Numbers) and values.valid is None and not values.as_float:
        return Numbers(spread_out(values.values, filler))
    index = spread_out(np.arange(len(values)), np.array([len(values)]))
    return concat(values, to_column(filler)).take(index)
