"""Train and validation splits that never leak, and the warning for those that do."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Array, Index
from feedline.data.origins import first_origins
from feedline.engine.run import Run
from feedline.errors import excerpt, warn
from feedline.ops.batch import Unbatch
from feedline.ops.lottery import KeyField, Lottery, Strata
from feedline.ops.map import RowFilter
from feedline.plan.node import Node, setting, tuning
from feedline.plan.seeds import fraction_of

_MOVING = "split would deal these rows again if the data grew, since {}"
_CROWDED = 10  # rows for each origin, from which parts are far from their shares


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

    def verdicts(self, run: Run, blocks: Iterator[Block]) -> Iterator[tuple[Block, Any]]:
        if not self.goes_by_origin:
            for block, keys in self.lottery.keys(run, blocks):
                yield (
                    block,
                    self._holds(self.strata.lots(keys) if self.strata else fraction_of(keys)),
                )
            return
        watching = self.input.has("shares_origins")
        listed = {
            f"<{node.kind}>": node for node in self.input.walk() if watching and not node.inputs
        }
        for block in blocks:
            origins = first_origins(block)
            # Only now is it known whether rows kept the origins of what they were made from.
            source = listed.pop(run.origins.locate(origins.item(0))[0], None) if listed else None
            if source and (reason := source.unstable_origins()):
                warn(_MOVING.format(reason))
            if watching and len(origins) >= _CROWDED * len(np.unique(origins)):
                watching = False
                warn(
                    "split goes by origins, and many of these rows share one, so each such group "
                    "goes whole to one part and a part may be empty; pass by= with a field or "
                    "function that tells the rows apart, or split before making several of each"
                )
            yield block, self.keeps(run, origins)


def split(
    plan: Node,
    fractions: Sequence[float],
    seed: int,
    by: KeyField | None,
    stratify: KeyField | None,
) -> list[Split]:
    shares = np.asarray(fractions, np.float64)
    if shares.ndim != 1 or not (shares >= 0).all() or not abs(shares.sum() - 1) < 1e-6:
        raise ValueError(
            f"fractions must be shares that add up to 1, such as [0.8, 0.2], not {fractions}"
        )
    for name, given in ("by", by), ("stratify", stratify):
        if not (given is None or callable(given) or isinstance(given, str | int)):
            raise TypeError(f"{name} must be a field or a function, not {excerpt(given)}")
    if stratify is not None and (plan.endless or plan.has("single_use")):
        why = "split before repeat()" if plan.endless else "write the generator's rows to a file"
        raise ValueError(f"stratify= reads all rows once before any part does; {why}")
    if grouping := _regrouped(plan):
        warn(
            f"split after a shuffle and {grouping.kind} does not hold rows out: each epoch groups "
            "them anew, so they leak from one part into another; split first"
        )
    elif by is None and (reasons := [*filter(None, _unstable_origins(plan))]):
        warn(_MOVING.format(reasons[0]))
    # A part that is split again needs lots of its own, as the earlier ones all lie in its range.
    earlier = sum(isinstance(node, Split) and node.seed == seed for node in plan.walk())
    lottery = Lottery(f"split {earlier}" if earlier else "split", seed, by)
    strata = None if stratify is None else Strata(plan, lottery, stratify)
    bounds = [0.0, *shares.cumsum()[:-1].tolist(), 1.0]
    return [Split(plan, *pair, seed, by, stratify, lottery, strata) for pair in pairwise(bounds)]


def _unstable_origins(plan: Node) -> Iterator[str | None]:
    """Asks each source that gives rows their origins. Inside `flat_map`, files give their own."""
    pending = [plan]
    while pending:
        node = pending.pop()
        if not node.inputs:
            yield node.unstable_origins()
        elif not (node.shares_origins and node.calls_user_code):
            pending += node.inputs


def _regrouped(plan: Node) -> Node | None:
    """The operator that makes elements of several rows, and of other ones in each epoch."""
    pending = [plan]
    while pending:
        if (node := pending.pop()).groups_rows and node.reshuffles:
            return node
        pending += () if isinstance(node, Unbatch) else node.inputs
    return None


_cuts: weakref.WeakKeyDictionary[Node, set[tuple[str, int]]] = weakref.WeakKeyDictionary()


def note_cut(plan: Node, kind: str, count: int) -> None:
    """Warns once a dataset that reshuffles has had both take(n) and skip(n)."""
    if count <= 0 or not plan.reshuffles:
        return
    seen = _cuts.setdefault(plan, set())
    fresh = (kind, count) not in seen
    seen.add((kind, count))
    if fresh and {("take", count), ("skip", count)} <= seen:
        warn(
            f"take({count}) and skip({count}) after a shuffle do not split the data: each epoch "
            "reshuffles, so rows leak from one part into the other; use "
            "`train, valid = ds.split([0.8, 0.2])` and shuffle afterwards"
        )
