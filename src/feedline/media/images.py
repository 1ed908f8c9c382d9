"""`decode_image`: decode, crop, resize and flip as one step."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from feedline import _media
from feedline.data.block import Block, join
from feedline.data.columns import Array, Column, Numbers, offsets_of
from feedline.data.feed import Feed
from feedline.data.lists import Lists
from feedline.engine.parallel_step import Converted, ParallelStep
from feedline.engine.run import Run
from feedline.formats.base import Faults
from feedline.media import geometry, pillow
from feedline.media.boxes import move_boxes
from feedline.media.fields import BadFile, Field, field_of, files_in, named, rectangular, with_field
from feedline.media.geometry import Framing, Range, Size, View
from feedline.media.masks import moved_masks
from feedline.plan.node import EpochCounter, Node, argument, setting, tuning
from feedline.plan.seeds import derive, fraction_of, mix

_TASK_BYTES = 2 << 20  # of results, so that several threads share a batch


class _Task(NamedTuple):
    rows: Block
    batch: Array
    first: int  # the place of these rows in `batch`


@dataclass(frozen=True, eq=False)
class DecodeImage(ParallelStep):
    kind = "decode_image"

    field: Field = setting("field")
    size: Size | None = argument()
    crop: str | None = setting("crop")
    flip: bool = setting("flip")
    channels: int = argument()
    boxes: tuple[Field, ...] = argument()
    seed: int = setting("seed")
    counter: EpochCounter | None = tuning()  # only if the crop or the flip is random
    scale: Range = argument()
    ratio: Range = argument()
    resize: int | Size | None = argument()
    interpolation: str = argument()
    masks: tuple[Field, ...] = argument()
    mask_fills: tuple[float | None, ...] = argument()  # the padding of each of the masks
    orient: bool | None = argument()
    dtype: str = argument()
    batch_rows: int | None = tuning(None)

    @property
    def needs_keys(self) -> bool:  # type: ignore[override]
        return self.counter is not None

    def for_batches_of(self, size: int) -> Node:
        return replace(self, batch_rows=size)

    def convert(self, run: Run, rows: Block) -> Converted:
        shape = self.size and (len(rows), *self.size, self.channels)
        batch = np.empty(shape, self.dtype) if shape else None
        (block, faults), images = self._decode(run, rows, batch)
        column = _ragged(images) if batch is None else Numbers(batch)
        return Converted(self._with_images(block, column), faults)

    def results(self, run: Run, feed: Feed) -> Iterable[Converted]:
        if self.size and self.batch_rows:
            shape = self.batch_rows, *self.size, self.channels
            if shape[0] * self._row_bytes(self.size) <= run.options.memory_limit // 4:
                return self._whole_batches(run, feed, shape)
        return super().results(run, feed)

    def _row_bytes(self, size: Size) -> int:
        image = self.channels * np.dtype(self.dtype).itemsize
        return math.prod(size) * (image + 8 * len(self.masks))

    def _whole_batches(self, run: Run, feed: Feed, shape: tuple[int, ...]) -> Iterator[Converted]:
        """Several threads fill one array, which `batch` then passes on without a copy."""
        row_bytes = self._row_bytes((shape[1], shape[2]))
        step = min(max(1, _TASK_BYTES // row_bytes), self.most_rows)

        def tasks() -> Iterator[_Task]:
            while True:
                batch, first = np.empty(shape, self.dtype), 0
                while first < len(batch):
                    if (rows := feed.read(min(step, len(batch) - first))) is None:
                        return
                    yield _Task(rows, batch, first)
                    first += len(rows)

        def work(task: _Task) -> tuple[Converted, Array, int]:
            stop = task.first + len(task.rows)
            return self._decode(run, task.rows, task.batch[task.first : stop])[0], task.batch, stop

        def joined(pieces: list[Block], images: Array) -> Block:
            block = join(pieces)
            return self._with_images(block, Numbers(images[len(images) - len(block) :]))

        # With a whole batch ahead, decoding goes on during a training step.
        ahead = 2 * run.options.threads + shape[0] // step
        pieces: list[Block] = []
        done = run.map(work, tasks(), ahead, size_of=lambda _: step * row_bytes)
        for (block, faults), batch, stop in done:
            before = sum(map(len, pieces)) if faults else 0
            pieces.append(block)
            if faults or stop == len(batch):
                faults = {before + row: reason for row, reason in faults.items()}
                yield Converted(joined(pieces, batch[:stop]), faults)
                pieces = []
        if pieces:
            yield Converted(joined(pieces, batch[:stop]), {})

    def _with_images(self, block: Block, images: Column) -> Block:
        return block.with_data(with_field(block.data, self.field, images))

    def _decode(self, run: Run, rows: Block, batch: Array | None) -> tuple[Converted, list[Array]]:
        """The rows without their images, and the images, which are in `batch` if it is given."""
        maker = _Maker(self, run.options.max_image_pixels)
        places: Iterable[Any] = repeat(None) if batch is None else batch
        for source, draws, place in zip(self._sources(rows), self._draws(run, rows), places):
            maker.add(source, draws, place)
        data, faults = rows.data, maker.finish()
        if self.boxes:
            data, misfits = move_boxes(data, self.boxes, maker.views, self.orient)
            faults = misfits | faults
        faults = named(faults, data, self.field)
        for field, fill in zip(self.masks, self.mask_fills):
            limit = run.options.max_image_pixels
            masks, misfits = moved_masks(rows, field, fill, maker.views, limit, self.orient)
            data, faults = with_field(data, field, masks), misfits | faults
        return Converted(rows.with_data(with_field(data, self.field, ())), faults), maker.images

    def _sources(self, rows: Block) -> Iterable[Any]:
        """Each row's file, or its pixels if an earlier step decoded them."""
        column = field_of(rows.data, self.field, self.kind)
        if column.rank in (2, 3) and not rows.origins.rank:
            if column.dtype == self.dtype:
                return column.rows()  # type: ignore[no-any-return]
            if column.dtype in (np.uint8, np.uint16):
                raise TypeError(
                    f"decode_image keeps the type of pixels; pass dtype='{column.dtype}'"
                )
        return files_in(rows, self.field, self.kind)

    def _draws(self, run: Run, rows: Block) -> Iterable[Sequence[float]]:
        """Uniform numbers for each row, from the seed, the epoch and the row's origin."""
        if self.counter is None or rows.keys is None:
            return repeat(())
        keys = mix(rows.keys, derive(self.kind, self.seed, run.epoch_of(self.counter)))
        draws = fraction_of(mix(keys[:, None], np.arange(geometry.DRAWS)))
        return draws.tolist()  # type: ignore[no-any-return]


class _Maker:
    """Makes one task's images. It saves up the kernels' work, so as to give up the GIL only once:
    a thread can wait milliseconds to get it back from a training loop."""

    def __init__(self, step: DecodeImage, pixel_limit: int) -> None:
        self._step, self._pixel_limit = step, pixel_limit
        self._framing = Framing(
            step.size, step.crop, step.flip, step.resize, step.scale, step.ratio
        )
        self.images: list[Array] = []
        self.views: list[View] = []
        self._faults: Faults = {}
        self._jpegs: dict[int, Any] = {}  # the kernels' jobs, by row
        self._resizes: list[Any] = []
        self._padded: list[tuple[Array, Array]] = []  # a part of a result, and what goes there

    def add(self, source: memoryview | Array, draws: Sequence[float], out: Array | None) -> None:
        step = self._step
        try:
            view, image = self._start(source, draws, out)
        except BadFile as fault:
            self._faults[len(self.images)] = str(fault)
            size = step.size or (1, 1)
            view = View(geometry.whole(size), size, size)
            image = np.zeros((1, 1, step.channels), step.dtype)
        self.views.append(view)
        self.images.append(image)

    def finish(self) -> Faults:
        if self._resizes:
            _media.resize(self._resizes, self._step.channels)
        if self._jpegs:
            causes = _media.decode_jpegs(list(self._jpegs.values()), self._step.channels)
            found = zip(self._jpegs, causes)
            self._faults |= {row: str(pillow.damaged(cause)) for row, cause in found if cause}
        for place, pixels in self._padded:
            place[:] = pixels
        return self._faults

    def _start(self, source: Any, draws: Sequence[float], out: Array | None) -> tuple[View, Array]:
        step, opened = self._step, None
        is_deep, orient = step.dtype == "uint16", step.orient is not False
        if not isinstance(source, memoryview):
            source = self._checked(source)
            header, is_jpeg = (source.shape[0], source.shape[1], 1), False
        elif not is_deep and (plain := _media.jpeg_header(source)):
            header, is_jpeg = (plain[0], plain[1], plain[2] if orient else 1), True
            pillow.check_pixels(header[0], header[1], self._pixel_limit)
        else:
            opened = pillow.PillowImage(source, self._pixel_limit, orient)
            header, is_jpeg = opened.header, opened.is_jpeg

        view = self._framing.view(geometry.upright(*header), draws)
        view = view._replace(orientation=opened.orientation if opened else header[2])
        if step.resize:  # It can blow a thin image up.
            pillow.check_pixels(*view.scaled, self._pixel_limit)
        out = np.empty((*view.size, step.channels), step.dtype) if out is None else out
        filled = self._inside_padding(view, out) if view.is_padded else out
        if is_deep:
            pixels = opened.deep_pixels(step.channels) if opened else source
            pillow.resize_deep(pixels, view, step.interpolation, filled)
            return view, out

        reduces = is_jpeg and step.interpolation != "nearest"
        reduction = geometry.reduction_for(view) if reduces else 1
        transform = geometry.transform_for(view, header[2], reduction, step.interpolation)
        if is_jpeg and not opened:
            self._jpegs[len(self.images)] = source, transform, filled
            return view, out
        pixels = opened.pixels(step.channels, reduction) if opened else source
        blends = step.interpolation != "nearest" and view.scaled != view.crop[2:4]
        if step.channels == 4 and blends:
            _media.resize([(pillow.premultiplied(pixels), transform, filled)], step.channels)
            filled[:] = pillow.unpremultiplied(filled)
        elif opened and pixels.nbytes > 1 << 16:  # too large to keep waiting
            _media.resize([(pixels, transform, filled)], step.channels)
        else:
            self._resizes.append((pixels, transform, filled))
        return view, out

    def _inside_padding(self, view: View, out: Array) -> Array:
        """A contiguous array for the kernels, which `finish` copies into the result."""
        out.fill(0)
        place = out[view.filled()]
        self._padded.append((place, pixels := np.empty(place.shape, place.dtype)))
        return pixels

    def _checked(self, row: Any) -> Array:
        pixels = rectangular(row)
        if (found := pixels[0, 0].size) != self._step.channels:
            raise ValueError(
                f"decode_image got pixels of shape {pixels.shape}, and keeps their channels, which "
                f"must come last; pass channels={found if found in (1, 3, 4) else '...'}"
            )
        return pixels


def jpeg_decoder() -> str:
    """Which library decodes JPEGs in this installation, for `profile`."""
    if version := _media.LIBJPEG_TURBO:
        return f"libjpeg-turbo {version} decodes just the part of each JPEG that its crop needs."
    return (
        "Pillow decodes JPEGs whole, because Feedline was built without libjpeg-turbo; for the "
        "same pixels in less time, install it (libjpeg-dev on Debian) and then Feedline again."
    )


def _ragged(images: Sequence[Array]) -> Lists:
    heights, widths, channels = np.array([image.shape for image in images]).T
    pixels = np.concatenate([image.reshape(-1, channels[0]) for image in images])
    lines = Lists(offsets_of(np.repeat(widths, heights)), Numbers(pixels))
    return Lists(offsets_of(heights), lines)
