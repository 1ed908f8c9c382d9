"""`transform=` of `decode_image`: the user's own augmentation, seeded for each row.

Most transforms draw from the global generators, which the training loop uses too. They therefore
run in worker processes. Only those that are known to leave the generators alone run on threads.
"""

import copy
import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from feedline.data.block import Block
from feedline.data.columns import Array
from feedline.data.cursor import Cursor
from feedline.engine.run import Run
from feedline.media.fields import Field, field_of, with_field
from feedline.ops.call import AUTOTUNE, Call, Outcome
from feedline.ops.global_random import reseed, restoring
from feedline.ops.map import UserFunction
from feedline.ops.processes import lasting_workers
from feedline.plan.digest import reachable
from feedline.plan.node import EpochCounter, Node, RowWise, argument, setting

# The classes of torchvision and timm that draw no random numbers.
_STEADY = {
    *("CenterCrop", "CenterCropOrPad", "Compose", "ConvertImageDtype", "Grayscale", "Normalize"),
    *("MaybePILToTensor", "MaybeToTensor", "Pad", "PILToTensor", "Resize", "ToDtype", "ToImage"),
    *("ToNumpy", "ToPureTensor", "ToTensor"),
}


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_albumentations(transform: Any) -> bool:
    return _package(transform) == "albumentations"


def _is_safe_on_threads(transform: Any) -> bool:
    """Albumentations has generators of its own, but its `Lambda` may call anything."""
    package, name = _package(transform), type(transform).__name__
    steady = package in ("timm", "torchvision") and name in _STEADY
    known = steady or (package == "albumentations" and name != "Lambda")
    return known and all(map(_is_safe_on_threads, getattr(transform, "transforms", ())))


def _albumentations_in(transform: Any) -> list[Any]:
    """Its pipelines and steps, also those that a function of the user's refers to."""
    if (library := sys.modules.get("albumentations")) is None:
        return []
    kinds = library.BaseCompose, library.BasicTransform
    return [part for part in reachable(transform) if isinstance(part, kinds)]


def moves_pixels(transform: Any) -> bool:
    """Whether it is known to. Only albumentations tells which of its steps do."""
    parts = _albumentations_in(transform)
    return any(isinstance(part, sys.modules["albumentations"].DualTransform) for part in parts)


class Seeded:
    """Calls a transform on one image and any masks, such that the seed decides all that it draws.

    It leaves the global generators changed, and `_SeededCall` puts them back.
    """

    def __init__(self, transform: Callable[..., Any], home: int | None = None) -> None:
        self.transform, self.on_threads = transform, _is_safe_on_threads(transform)
        self._home = home or os.getpid()
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Seeded, (self.transform, self._home)

    def provenance(self) -> Any:
        """A pipeline of albumentations holds generators, whose state does not matter."""
        is_pipeline = self.on_threads and is_albumentations(self.transform)
        return repr(self.transform) if is_pipeline else self.transform

    def __call__(self, pixels: Array, *masks: Array, seed: int) -> Any:
        if not self.on_threads:
            reseed(seed)
        transform, parts = self._prepared()
        if parts:
            generators = np.random.default_rng(seed), random.Random(seed)
            for part in parts:
                part.set_random_state(*generators)
        if masks:
            return _with_masks(transform, pixels, masks)
        if is_albumentations(transform):
            return _as_arrays(transform(image=pixels)["image"])
        return _as_arrays(
            transform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
        )

    def _prepared(self) -> tuple[Any, list[Any]]:
        """This thread's transform, and its parts that have generators of their own."""
        if not hasattr(self._local, "prepared"):
            in_worker = not self.on_threads and os.getpid() != self._home
            if in_worker and (torch := sys.modules.get("torch")):
                torch.set_num_threads(1)  # The other workers use the other cores.
            transform = copy.deepcopy(self.transform) if self.on_threads else self.transform
            self._local.prepared = transform, _albumentations_in(transform)
        return self._local.prepared  # type: ignore[no-any-return]


class _SeededCall(Call):
    """Saves and restores the global generators once for all rows of a block."""

    def __call__(self, block: Block) -> Outcome:
        assert isinstance(self.fn, Seeded)
        if self.fn.on_threads:
            return super().__call__(block)
        had_torch = "torch" in sys.modules
        with restoring():
            outcome = super().__call__(block)
        if had_torch or "torch" not in sys.modules:
            return outcome
        # The transform has only now imported PyTorch, whose generator was not seeded at first.
        sys.modules["torch"].default_generator.seed()
        return self(block)


def _with_masks(pipeline: Any, pixels: Array, masks: Sequence[Array]) -> tuple[Any, ...]:
    """The image and its masks after albumentations, which gets each plane of a mask as float32.
    OpenCV moves that type in every step, and has no int64 or bool."""
    planes = [plane for mask in masks for plane in ([mask] if mask.ndim == 2 else mask)]
    if any(plane.dtype.kind in "iu" and plane.max().item() > 1 << 24 for plane in planes):
        raise ValueError("transform= takes class numbers up to 2**24; renumber them in a map first")
    stack = np.array(planes or [pixels[..., 0]], np.float32)
    others = {"masks": stack[1:]} if len(stack) > 1 else {}
    result = pipeline(image=pixels, mask=stack[0], **others)
    stack = np.array([np.asarray(plane) for plane in (result["mask"], *result.get("masks", ()))])
    moved, start = [], 0
    for mask in masks:
        stop = start + (1 if mask.ndim == 2 else len(mask))
        moved.append(_as_type(stack[start] if mask.ndim == 2 else stack[start:stop], mask.dtype))
        start = stop
    return _as_arrays(result["image"]), *moved


def _as_type(mask: Array, dtype: np.dtype[Any]) -> Array:
    converted = mask.astype(dtype)
    if dtype.kind != "f" and (converted != mask).any():
        raise ValueError(
            f"the transform put {mask[converted != mask][0]} in a mask of {dtype}; give its steps "
            "a fill_mask that fits, and leave their mask_interpolation at nearest"
        )
    return converted


def _as_arrays(result: Any) -> Any:
    """A list of views becomes a tuple, so that each is batched by itself, as in PyTorch."""
    if isinstance(result, list | tuple):
        return tuple(map(_as_arrays, result))
    if isinstance(result, Mapping):
        return {name: _as_arrays(part) for name, part in result.items()}
    if isinstance(result, Image.Image):
        return np.atleast_3d(np.asarray(result))
    return np.asarray(result) if hasattr(result, "__array__") else result


@dataclass(frozen=True, eq=False)
class TransformImage(UserFunction, RowWise):
    """Only the images and masks go to the workers, so the other fields stay exactly as they are."""

    kind = "transform_image"
    deferred = names_follow_data = True
    call_type = _SeededCall

    field: Field = setting("field", None)
    masks: tuple[Field, ...] = argument(())

    def with_workers(self, count: int) -> Node:
        if not count:
            return replace(self, workers=None, backend=None)
        return replace(self, workers=count, backend=self.backend or lasting_workers(count))

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        waiting: deque[Block] = deque()
        fields = self.field, *self.masks

        def images() -> Iterator[Block]:
            for block in run.open(self.input, cursor):
                waiting.append(block)
                yield block.with_data(tuple(field_of(block.data, f, self.kind) for f in fields))

        for piece, results in self.results(run, images()):
            rows = waiting.popleft()
            if (used := len(piece) + bool(piece.error)) < len(rows):
                waiting.appendleft(rows.slice(used))
            data = rows.slice(0, len(piece)).data
            if len(piece):
                for field, result in zip(fields, results if self.masks else [results]):
                    data = with_field(data, field, result)
            yield piece.with_data(data)


def transformed(
    plan: Node, field: Field, masks: tuple[Field, ...], transform: Callable[..., Any], seed: int
) -> Node:
    fn = Seeded(transform)
    backend = None if fn.on_threads else lasting_workers()
    return TransformImage(plan, fn, seed, AUTOTUNE, backend, EpochCounter(), field, masks)
