"""Train and validation splits, and the checks that refuse one that would leak."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Index
from feedline.data.cursor import Point
from feedline.data.origins import first_origins
from feedline.engine.run import Run
from feedline.ops.batch import Unbatch, keeps_batch_sizes
from feedline.ops.group import GroupByWindow, WindowRows
from feedline.ops.lottery import KeyField, Lottery, Strata, key_field
from feedline.ops.map import RowFilter
from feedline.ops.positions import Take
from feedline.ops.window import Window
from feedline.plan.node import Node, setting, tuning
from feedline.plan.seeds import fraction_of
from feedline.sources.files import FileSource
from feedline.sources.loose_files import FileNames
from feedline.sources.npy import NpyRows
from feedline.sources.tokens import ReadTokens
from feedline.storage.store import File

_ANYWAY = "strict=False to split"
_CROWDED = 10  # rows for each origin, from which the number of origins limits the parts
_IN_A_PART, _PLENTY = 3, 100  # origins that the smallest part needs, and that always suffice


@dataclass(frozen=True, eq=False)
class Split(RowFilter):
    """Keeps the rows whose lot is in [low, high)."""

    kind = "split"

    low: float = setting("low")
    high: float = setting("high")
    seed: int = setting("seed")
    by: KeyField | None = setting("by", code=True)
    stratify: KeyField | None = setting("stratify", code=True)
    lottery: Lottery = tuning()
    strata: Strata | None = tuning()
    strict: bool = tuning()
    least_origins: int = tuning()
    subfolders: str | None = setting("subfolders", None)  # those of the lottery, for states

    @property
    def goes_by_origin(self) -> bool:
        return self.by is None

    @property
    def ignores_fields(self) -> bool:  # type: ignore[override]
        return self.goes_by_origin

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return callable(self.by) or callable(self.stratify)

    def _holds(self, lots: Array) -> Array:
        return (self.low <= lots) & (lots < self.high)

    def keeps(self, run: Run, origins: Index) -> Array:
        """For a split that `goes_by_origin`."""
        if self.strata:
            return self._holds(self.strata.lots(self.lottery.origin_keys(run, origins)))
        return self._holds(self.lottery.of_origins(run, origins))

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        if self.strict:
            with_checks = _with_origin_checks if self.goes_by_origin else _with_key_checks
            run = with_checks(run, self.input)
        return super().read(run, point)

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        if not self.goes_by_origin:
            for block, keys in self.lottery.keys(run, blocks):
                lots = self.strata.lots(keys) if self.strata else fraction_of(keys)
                yield block, self._holds(lots)
            return
        if self.strict and self.input.has("shares_origins"):
            blocks = self._after_checks(run, blocks)
        for block in blocks:
            yield block, self.keeps(run, first_origins(block))

    def _after_checks(self, run: Run, blocks: Iterator[Block]) -> Iterator[Block]:
        """Only the first rows tell whether they kept the origins of what they were made from."""
        held, origins = [], np.zeros(0, np.int64)
        enough, failure = _CROWDED * self.least_origins, None
        try:
            for block in blocks:
                held.append(block)
                origins = np.append(origins, first_origins(block))[:enough]
                if len(origins) == enough or len(np.unique(origins)) >= self.least_origins:
                    break
        except Exception as error:
            failure = error  # It comes after the good rows.
        if held:
            name = run.origins.locate(origins.item(0))[0]
            for source in (node for node in self.input.walk() if name == f"<{node.kind}>"):
                _check_growth(source)
            if len(origins) >= _CROWDED * len(np.unique(origins)):
                self._check_enough_origins()
        while held:
            yield held.pop(0)
        if failure:
            raise failure
        yield from blocks

    def _check_enough_origins(self) -> None:
        """Rows that were made of one element stay together, which is right if there are many."""
        *_, step = (node for node in self.input.walk() if node.shares_origins)
        if step.has("single_use"):
            return
        first = Take(step.inputs[0], self.least_origins)
        with Run.start(first, quiet=True) as run:
            count = sum(map(len, run.execute(first)))
        if count < self.least_origins:
            raise ValueError(
                f"split keeps the rows that {step.kind} made of one element together, and "
                f"{count} elements are too few for these shares; pass by= with a field or function "
                "that tells the rows apart, or strict=False to deal whole elements"
            )


def split(
    plan: Node,
    fractions: Sequence[float],
    seed: int,
    by: KeyField | None,
    stratify: KeyField | None,
    strict: bool,
) -> list[Split]:
    shares = np.asarray(fractions, np.float64)
    if shares.ndim != 1 or not (shares >= 0).all() or not abs(shares.sum() - 1) < 1e-6:
        raise ValueError(
            f"fractions must be shares that add up to 1, such as [0.8, 0.2], not {fractions}"
        )
    by, stratify = key_field("by", by), key_field("stratify", stratify)
    if stratify is not None and (plan.endless or plan.has("single_use")):
        why = "split before repeat()" if plan.endless else "write the generator's rows to a file"
        raise ValueError(f"stratify= reads all rows once before any part does; {why}")
    subfolders: tuple[tuple[str, str], ...] = ()
    if strict:
        _check_elements(plan, by_origin=by is None)
    if strict and by is None:
        for node in _back_from(plan, _makes_datasets):
            _check_growth(node)  # Inside `flat_map`, files give rows origins of their own.
        subfolders = _subfolders(plan)
    # A part that is split again needs lots of its own, as the earlier ones all lie in its range.
    earlier = sum(isinstance(node, Split) and node.seed == seed for node in plan.walk())
    lottery = Lottery(f"split {earlier}" if earlier else "split", seed, by, subfolders)
    strata = None if stratify is None else Strata(plan, lottery, stratify, strict)
    least = min(math.ceil(_IN_A_PART / shares[shares > 0].min()), _PLENTY)
    paths = ", ".join(path for _, path in subfolders) or None
    bounds = [0.0, *shares.cumsum()[:-1].tolist(), 1.0]
    return [
        Split(plan, *pair, seed, by, stratify, lottery, strata, strict, least, paths)
        for pair in pairwise(bounds)
    ]


def _back_from(plan: Node, stop: Callable[[Node], bool]) -> Iterator[Node]:
    """The plan's nodes, less those that come before one that passes the test."""
    pending = [plan]
    while pending:
        node = pending.pop()
        yield node
        if not stop(node):
            pending += node.inputs


def files_of(node: Node) -> Sequence[File]:
    """The files that a source reads."""
    if isinstance(node, FileSource):
        return node.files
    if isinstance(node, NpyRows):
        return [array.file for array in node.arrays]
    if isinstance(node, ReadTokens):
        return [tokens.data for tokens in node.files]
    return node.listing if isinstance(node, FileNames) else ()


def _subfolders(plan: Node) -> tuple[tuple[str, str], ...]:
    """See `Lottery.subfolders`."""
    found = {}
    for file in (files[0] for node in plan.walk() if (files := files_of(node))):
        if file.stable_root is not None:
            folder = file.path[: -len(file.key)]
            found[folder] = folder[len(file.stable_root) :].replace(os.sep, "/")
    return tuple(found.items())


def _check_growth(node: Node) -> None:
    reason = node.unstable_origins()
    if not reason and (files := files_of(node)) and (root := files[0].listed_under) is not None:
        reason = (
            "a list that spans several folders does not say which folder will hold all its files; "
            f"give the reader that one as root= (today it is {root!r}), or pass by= to split"
        )
    if reason:
        raise ValueError(
            f"split would deal these rows again if the data grew, since {reason}. "
            f"If it never will, pass {_ANYWAY}"
        )


def _makes_datasets(step: Node) -> bool:
    """Whether a user's function makes its elements as datasets, as that of `flat_map` does."""
    return step.shares_origins and step.calls_user_code


def _batches_anew(step: Node) -> bool:
    """Whether it may make other batches in each epoch."""
    return (step.makes_batches or isinstance(step, GroupByWindow)) and step.reshuffles


def _with_unbatches(plan: Node, unbatches: int = 0) -> Iterator[tuple[Node, int]]:
    """The plan's nodes, each with how many batch axes later steps take off its elements."""
    pending = [(plan, unbatches)]
    while pending:
        node, unbatches = pending.pop()
        yield node, unbatches
        if isinstance(node, Unbatch):
            unbatches += 1
        elif _makes_datasets(node):
            unbatches = 0
        elif node.groups_rows:
            unbatches = max(unbatches - 1, 0)
        pending += [(source, unbatches) for source in node.inputs]


def _lasting_groups(plan: Node, by_origin: bool, unbatches: int = 0) -> list[Node]:
    """The steps that group rows which a split can then no longer tell apart.

    `unbatch` gives the rows of a batch their origins back. The items of a window or a pack all keep
    the origin of its first row, so only their values can tell them apart.
    """
    if not by_origin:
        return [n for n in _back_from(plan, lambda s: isinstance(s, Unbatch)) if n.groups_rows]
    nodes = _with_unbatches(plan, unbatches)
    return [n for n, undone in nodes if n.groups_rows and not (undone and n.makes_batches)]


def _regrouped(step: str) -> ValueError:
    return ValueError(
        f"split after a shuffle and {step} does not hold rows out: each epoch groups them anew, "
        f"so they leak between the parts; split first, or pass {_ANYWAY}"
    )


def _with_key_checks(run: Run, plan: Node) -> Run:
    """A run that refuses functions which make other groups of rows in each epoch."""
    makers = WeakSet(_last_makers(plan))

    def check_inner(step: Node, inner: Node) -> None:
        if step in makers:
            _check_elements(inner, by_origin=False)
            if _windows_vary(step) and _lasting_groups(inner, by_origin=False):
                raise _regrouped(step.kind)
            makers.update(_last_makers(inner))

    return replace(run, inner_plan_hooks=(check_inner, *run.inner_plan_hooks))


def _last_makers(plan: Node) -> list[Node]:
    """The steps whose functions make the plan's elements, which no later step takes apart."""
    steps = _back_from(plan, lambda step: isinstance(step, Unbatch) or _makes_datasets(step))
    return list(filter(_makes_datasets, steps))


def _windows_vary(step: Node) -> bool:
    return isinstance(step, GroupByWindow) and step.reshuffles


def _with_origin_checks(run: Run, plan: Node) -> Run:
    """A run that refuses the leaks which show only once the plan's functions have been called."""
    unbatches = dict(_with_unbatches(plan))
    shuffled_batches = {
        node.input
        for node in unbatches
        if isinstance(node, Unbatch) and any(map(_batches_anew, node.walk()))
    }

    def check_inner(step: Node, inner: Node) -> None:
        _check_inner_plan(step, inner, unbatches.get(step, 0))

    def check_sizes(block: Block) -> Block:
        if not keeps_batch_sizes(block):
            raise _regrouped("a function that changes the size of its batches")
        return block

    def observe(node: Node, blocks: Iterator[Block]) -> Iterator[Block]:
        blocks = run.observer(node, blocks) if run.observer else blocks
        return map(check_sizes, run.owning(blocks)) if node in shuffled_batches else blocks

    return replace(run, inner_plan_hooks=(check_inner, *run.inner_plan_hooks), observer=observe)


def _check_inner_plan(step: Node, inner: Node, unbatches: int) -> None:
    """Rows that a function makes in memory get the origin of its first row, and stay together."""
    sources = [node for node in inner.walk() if not node.inputs]
    has_own_origins = [isinstance(node, WindowRows) or bool(files_of(node)) for node in sources]
    if any(has_own_origins):
        _check_elements(inner, by_origin=True, unbatches=unbatches)
    if _windows_vary(step) and (not has_own_origins[0] or _lasting_groups(inner, True, unbatches)):
        raise _regrouped(step.kind)


def _check_elements(plan: Node, by_origin: bool, unbatches: int = 0) -> None:
    """Refuses elements that share rows, in one epoch or across epochs."""
    for node in _lasting_groups(plan, by_origin, unbatches):
        if node.reshuffles:
            raise _regrouped(node.kind)
    for node in plan.walk():
        if by_origin and isinstance(node, Window) and node.overlaps:
            raise ValueError(
                "these windows overlap, so split would put their rows in several parts; cut the "
                "series with take(n) and skip(n) before window, pass by= with a field that names "
                f"each series, or pass {_ANYWAY}"
            )


def check_unbroken(plan: Node) -> None:
    """Refuses to make windows of a series from which a split has taken rows at random."""
    for node in _back_from(plan, lambda step: step.shares_origins or step.shuffles):
        if isinstance(node, Split) and node.strict and node.goes_by_origin:
            raise ValueError(
                "split takes rows at random, so windows of a part would have gaps; cut the series "
                "with take(n) and skip(n), split with by= and a field that names each series, or "
                f"pass {_ANYWAY}"
            )
