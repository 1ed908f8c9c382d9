"""The methods of `Dataset` that group elements into batches, windows and packs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.errors import name_list, one_of, whole
from feedline.ops import collate
from feedline.ops.axes import Axes
from feedline.ops.batch import Batch, PaddedBatch, RaggedBatch, Unbatch
from feedline.ops.bucket import BatchByTokens, BucketBySequenceLength, Length
from feedline.ops.class_masks import class_masks
from feedline.ops.collate import Collate
from feedline.ops.collator import Collator
from feedline.ops.known_fields import by_field, check_fields
from feedline.ops.lottery import KeyField, key_field
from feedline.ops.pack import BestFitPack, Pack
from feedline.ops.split import check_unbroken
from feedline.ops.window import Window
from feedline.plan.rewrite import peel

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

Fields = str | Sequence[str | int]
Mask = bool | Fields | Mapping[str | int | None, int | tuple[int, ...]]


class BatchMethods(DatasetBase):
    @must_use
    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stacks `batch_size` elements of equal shape. The last batch may be short."""
        return self._batched(Batch, batch_size, drop_remainder, collate.dense_after(self._plan))

    @must_use
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        *,
        mask: Mask = False,
        padding_side: Literal["right", "left"] = "right",
        pad_to_multiple_of: int | Sequence[int] | None = None,
        max_length: int | None = None,
    ) -> Dataset:
        """Stacks elements after padding them to one shape.

        The last three arguments apply to the first axis of each field that varies in length.

        Args:
            batch_size: Elements in a batch.
            padded_shapes: A length or shape to pad to, for all fields or nested like an element.
                Where it is None or left out, the batch's longest decides. A longer row is an error.
            padding_values: The fill, for all fields or nested like an element. By default 0 or "".
                The `masks=` of `decode_image` have no default, since 0 is a class.
            drop_remainder: Whether to leave out a short last batch.
            mask: Adds a bool array that is true at real items: `"name_mask"` beside a padded
                field of a dict, and elsewhere by turning the field into `(values, mask)`.
                Give names or positions to mask only those fields. An array's mask has the axes
                that are padded in the first rows, such as the frames of (bands, frames). A dict
                such as `{"mel": 1}` gives them instead.
            padding_side: "left" puts the padding first, as generating text needs.
            pad_to_multiple_of: Rounds the batch's longest length up. Several numbers, such as
                `(32, 32)` for images, round as many axes of each field that has them.
            max_length: Cuts off what a row has beyond this length.
        """
        one_of("padding_side", padding_side, "right", "left")
        check_fields(self._plan, mask, *by_field(padded_shapes, padding_values))
        padded = collate.Padded(
            padded_shapes,
            padding_values,
            _masked(mask),
            padding_side == "left",
            _multiples(pad_to_multiple_of),
            _size("max_length", max_length),
            Axes(self._plan) if mask else None,
            class_masks(self._plan),
        )
        return self._batched(PaddedBatch, batch_size, drop_remainder, padded)

    @must_use
    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, *, fields: Fields | None = None
    ) -> Dataset:
        """Like `batch`, with a `Ragged` for each field whose length is not fixed by its source.

        Any array that a function makes might vary. `fields` gives the names or positions of those
        that do, such as an image's boxes, and the rest are then stacked as in `batch`.
        """
        check_fields(self._plan, fields)
        how = collate.ragged if fields is None else collate.PartlyRagged(_fields(fields))
        return self._batched(RaggedBatch, batch_size, drop_remainder, how)

    @must_use
    def collate(
        self,
        fn: Callable[[list[Any]], Any],
        batch_size: int,
        *,
        drop_remainder: bool = False,
        seed: int = 0,
    ) -> Dataset:
        """Batches made by a PyTorch `collate_fn` or a Transformers collator, from lists of rows.

        The result is delivered as it is, so no later step can look into it. `fn` runs in the loop
        that takes the batch. Under a loader it gets the rank's rows, and a last batch in which a
        rank has none is None.

        Args:
            fn: Its rows are as in `map`, but with Python's integers. The collators of Transformers
                and TRL also get their sequences as lists.
            batch_size: Rows in a batch.
            drop_remainder: Whether to leave out a short last batch.
            seed: With the epoch and the batch's first row, it seeds the global generators of
                Python, NumPy and PyTorch for each call. The loop's own draws are not affected.
        """
        if not callable(fn):
            raise TypeError(f"collate takes a function and then a batch size, not {fn!r} first")
        groups = self._batched(Batch, batch_size, drop_remainder, collate.group)
        return self._wrap(Collator(groups._plan, fn, whole("seed", seed, 0)))

    def _batched(self, kind: type[Batch], size: int, drop: bool, how: Collate) -> Dataset:
        return self._wrap(kind(self._plan, whole("batch_size", size, 1), bool(drop), how))

    @must_use
    def unbatch(self) -> Dataset:
        """Splits each element along its first axis."""
        return self._wrap(Unbatch(self._plan))

    @must_use
    def rebatch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """`unbatch().batch(batch_size, drop_remainder)`."""
        return self.unbatch().batch(batch_size, drop_remainder)

    @must_use
    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        *,
        by: KeyField | None = None,
        strict: bool = True,
    ) -> Dataset:
        """Sliding windows as arrays: window k holds elements `k * shift + j * stride`, j < `size`.

        Args:
            size: The elements in a window.
            shift: How far apart windows begin. Default: `size`.
            stride: How far apart a window's elements are.
            drop_remainder: Leaves out the short windows at the end, or at the end of each series.
            by: A field that names each row's series, a list of such fields, or a function of an
                element. No window crosses a change of it, and windows begin anew after each.
            strict: Refuses a value of `by` that comes back after another, as in a table that is
                sorted by time. With False, each run of equal values is a series of its own.
        """
        check_unbroken(self._plan)
        by = key_field("by", by)
        check_fields(self._plan, by)
        if by is not None and strict and any(step.repeats for step in peel(self._plan)[1]):
            raise ValueError("after repeat, each series comes again; call window(by=) before it")
        steps = whole("size", size, 1), whole("shift", size if shift is None else shift, 1)
        stride = whole("stride", stride, 1)
        return self._wrap(
            Window(self._plan, *steps, stride, bool(drop_remainder), by, bool(strict))
        )

    @must_use
    def bucket_by_sequence_length(
        self,
        element_length_func: Length,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        *,
        mask: Mask = False,
    ) -> Dataset:
        """Padded batches of elements with similar lengths. A bucket gives a batch when it is full.

        Args:
            element_length_func: A function of an element. Faster: a field's name or position, or
                None for the longest field.
            bucket_boundaries: Rising lengths at which a new bucket begins.
            bucket_batch_sizes: One for each bucket, which is one more than there are boundaries.
            padded_shapes: As for `padded_batch`.
            padding_values: As for `padded_batch`.
            pad_to_bucket_boundary: Pads to one less than the bucket's upper boundary.
            no_padding: Gives `Ragged` batches.
            drop_remainder: Whether to leave out the short batches at the end.
            mask: As for `padded_batch`.
        """
        fills = by_field(padded_shapes, padding_values)
        check_fields(self._plan, element_length_func, mask, *fills)
        axes = Axes(self._plan)
        padded = collate.Padded(
            padded_shapes,
            padding_values,
            _masked(mask),
            axes=axes,
            class_masks=class_masks(self._plan),
        )
        return self._wrap(
            BucketBySequenceLength(
                self._plan,
                element_length_func,
                tuple(whole("a boundary", boundary, 0) for boundary in bucket_boundaries),
                tuple(whole("a batch size", size, 1) for size in bucket_batch_sizes),
                bool(pad_to_bucket_boundary),
                bool(drop_remainder),
                None if no_padding else padded,
                axes,
            )
        )

    @must_use
    def batch_by_tokens(
        self,
        max_tokens: float,
        *,
        length: Length = None,
        window: int | None = None,
        padding_values: Any = None,
        mask: Mask = False,
    ) -> Dataset:
        """Padded batches in which the rows times the greatest length are at most `max_tokens`.

        Args:
            max_tokens: The budget, in the unit of `length`, such as tokens, frames or seconds.
            length: A field that holds a number or a sequence, or a function that gives an element's
                length. By default it is the longest field's, along the axis that varies.
            window: Sorts so many rows at a time by length, which saves most of the padding. By
                default a batch holds consecutive rows.
            padding_values: As for `padded_batch`.
            mask: As for `padded_batch`.
        """
        if not (isinstance(max_tokens, float) and 0 < max_tokens < math.inf):
            max_tokens = whole("max_tokens", max_tokens, 1)
        check_fields(self._plan, length, mask, *by_field(padding_values))
        axes, rows = Axes(self._plan), _size("window", window)
        padded = collate.Padded(
            None, padding_values, _masked(mask), axes=axes, class_masks=class_masks(self._plan)
        )
        return self._wrap(BatchByTokens(self._plan, max_tokens, length, padded, False, rows, axes))

    @must_use
    def pack(
        self,
        length: int,
        *,
        split: bool = False,
        padding_values: Any = None,
        best_fit: bool = False,
    ) -> Dataset:
        """Joins sequences into elements of exactly `length` items.

        An element's fields must be sequences of one length. A dict gains `segment_ids`, which count
        its sequences from 1 and are 0 at padding, and `positions` within each. Any other element
        becomes `(element, segment_ids, positions)`.

        Args:
            length: Items in each packed element.
            split: Cuts sequences to fill every element but the last. Otherwise a sequence that does
                not fit starts the next element, and one over `length` is an error.
            padding_values: As for `padded_batch`.
            best_fit: Joins the sequences that fit together best, in place of consecutive ones. It
                looks ahead by 32 to 1,024 packs, as far as it takes to make them 99% full. `split`
                then cuts only the sequences over `length`.
        """
        check_fields(self._plan, *by_field(padding_values))
        kind = BestFitPack if best_fit else Pack
        return self._wrap(kind(self._plan, whole("length", length, 1), bool(split), padding_values))


def _multiples(given: int | Sequence[int] | None) -> tuple[int, ...]:
    numbers = () if given is None else given if isinstance(given, Sequence) else (given,)
    return tuple(whole("pad_to_multiple_of", number, 1) for number in numbers)


def _size(name: str, value: int | None) -> int | None:
    return None if value is None else whole(name, value, 1)


def _fields(given: Fields) -> collate.Fields:
    return tuple(name_list(given))


def _masked(mask: Mask) -> bool | collate.Fields | collate.MaskAxes:
    if isinstance(mask, Mapping):
        return dict(mask)
    return _fields(mask) if isinstance(mask, str | Sequence) else bool(mask)
