"""`balance`: a source that gives another source's rows, some of them several times and some not."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Array, Column, Index, offsets_of
from feedline.data.cursor import Json
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import excerpt
from feedline.ops.cache import Cache
from feedline.ops.fields import AsTuple
from feedline.plan.digest import digest
from feedline.plan.node import EpochCounter, Node, argument, epoch_counter, setting
from feedline.plan.rewrite import chain, peel
from feedline.plan.seeds import derive, permutation
from feedline.sources.fetch import Fetch
from feedline.sources.partitions import PartitionedSource, Partitions, RandomAccessSource


class _Members(NamedTuple):
    positions: Index  # in the source, class by class
    sizes: Index  # of each class
    shares: Array


class Classes:
    """Which of a source's rows a plan keeps, and the class of each. One pass finds them."""

    def __init__(self, plan: Node, by: str | int, weights: Mapping[Any, float] | None) -> None:
        self._plan, self._by, self._weights = plan, by, weights
        self._members: _Members | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Classes, (self._plan, self._by, self._weights), {"_members": self.members}

    @property
    def members(self) -> _Members:
        with self._lock:
            if self._members is None:
                positions, values = self._read()
                names, classes, sizes = np.unique(values, return_inverse=True, return_counts=True)
                order = np.lexsort((positions, classes))
                self._members = _Members(positions[order], sizes, self._shares(names.tolist()))
            return self._members

    def _read(self) -> tuple[Index, Array]:
        source, plan = peel(self._plan)[0], AsTuple(self._plan, (self._by,))
        assert isinstance(source, PartitionedSource)
        origins, values, partitions = [], [], source.partitions()
        with Run.start(plan, quiet=True) as run, progress("Counting", rows_in(plan)) as bar:
            for block in bar.track(run.execute(plan)):
                column = block.data[0]
                if not isinstance(column, Column) or column.rank:
                    raise TypeError(f"balance needs one number or string in {self._by!r}")
                if (valid := getattr(column, "valid", None)) is not None and not valid.all():
                    reason = f"{self._by!r} is missing, so balance cannot tell the row's class"
                    raise run.origins.error(f"{reason}; filter it out", block, int(valid.argmin()))
                origins.append(block.origins.stacked())
                values.append(np.array(column.stacked()))
            if not origins:
                raise ValueError("balance needs rows, and this dataset has none")
            known = source.origins_at(run, partitions, 0, partitions.rows)
        order = known.argsort()
        positions = order[known.searchsorted(np.concatenate(origins), sorter=order)]
        return positions, np.concatenate(values)

    def _shares(self, names: list[Any]) -> Array:
        if self._weights is None:
            return np.full(len(names), 1 / len(names))
        absent = [name for name, weight in self._weights.items() if weight and name not in names]
        if absent:
            raise ValueError(
                f"weights gives a share to {absent[0]!r}, which no row has in {self._by!r}; "
                f"the values are {excerpt(names, 300)}"
            )
        if unnamed := [name for name in names if name not in self._weights]:
            raise ValueError(f"weights has no share for {unnamed[0]!r}; give 0 to leave it out")
        shares = np.array([self._weights[name] for name in names], np.float64)
        return shares / shares.sum()  # type: ignore[no-any-return]

    def drawn(self, seed: int) -> Index:
        """As many positions as there are rows. Those of one class come equally often, within 1."""
        positions, sizes, shares = self.members
        # Systematic sampling rounds the shares, so that no class is always the one rounded down.
        phase = derive(seed, "phase") % 1000 / 1000
        bounds = np.floor(np.append(0, shares.cumsum()) * len(positions) + phase + 0.0005)
        rounds, extra = np.divmod(np.diff(bounds).astype(np.int64), sizes)
        classes = np.arange(len(sizes)).repeat(sizes)
        shuffled = np.lexsort((permutation(seed, len(positions)), classes))
        ranks = np.arange(len(positions)) - offsets_of(sizes)[classes]
        return np.sort(positions[shuffled].repeat(rounds[classes] + (ranks < extra[classes])))


@dataclass(frozen=True, eq=False)
class Balanced(RandomAccessSource):
    """The rows come in the source's order, so files are still read from start to end."""

    kind = "balance"
    randomizes_order = shares_origins = needs_keys = True

    source: PartitionedSource
    by: str | int = setting("by")
    weights: list[tuple[Any, float]] | None = setting("weights")
    seed: int = setting("seed")
    classes: Classes = argument()
    counter: EpochCounter = epoch_counter()

    @property
    def length(self) -> int:
        return len(self.classes.members.positions)

    def row_bytes(self) -> float:
        if isinstance(self.source, RandomAccessSource):
            return self.source.row_bytes()
        return sum(self.source.file_sizes() or ()) / self.source.partitions().rows or 8

    def _positions(self, run: Run) -> tuple[Index, Index]:
        """For each row of this pass, its position in the source and which copy it is."""
        seed = replace(run, stream=0).seed(self.kind, self.seed, self.counter)
        latest: dict[int, tuple[Index, Index]] = self.memo.setdefault("drawn", {})
        if (drawn := latest.get(seed)) is None:
            for old in list(latest)[:-1]:  # A loader's streams may be in two passes at once.
                latest.pop(old, None)
            positions = self.classes.drawn(seed)
            copies = np.arange(len(positions)) - positions.searchsorted(positions)
            if self.source.randomizes_order:  # The reader was told to shuffle its files.
                whole = self.source.partitions()
                files = whole.files[whole.bounds.searchsorted(positions, "right") - 1]
                order = permutation(seed, int(files.max()) + 1)[files].argsort(kind="stable")
                positions, copies = positions[order], copies[order]
            drawn = latest[seed] = positions, copies
        return drawn

    def rows_at(self, run: Run, rows: Index) -> Block:
        wanted, copies = (column[rows] for column in self._positions(run))
        if isinstance(self.source, RandomAccessSource):
            block = self.source.rows_at(run, wanted)
        else:
            distinct, places = np.unique(wanted, return_inverse=True)
            block = join(list(self._read(run, distinct))).take(places)
        if block.keys is not None:  # Each copy of a row gets a crop of its own.
            block.keys = block.keys + copies.astype(np.uint64)
        return block

    def _read(self, run: Run, positions: Index) -> Iterator[Block]:
        whole = self.source.partitions()
        holders = whole.bounds.searchsorted(positions, "right") - 1
        starts = whole.starts[holders] + positions - whole.bounds[holders]
        rows = Partitions(whole.files[holders], starts, np.ones_like(starts))
        return self.source.read_positions(run, rows, 0, len(positions))

    def field_names(self) -> Sequence[str] | None:
        return self.source.field_names()

    def project(self, names: Sequence[str]) -> Self:
        return replace(self, source=self.source.project(names))  # type: ignore[arg-type]

    def file_sizes(self) -> Sequence[int] | None:
        sizes = self.source.file_sizes()
        return sizes and [sum(sizes)]

    def local_paths(self) -> Sequence[str]:
        return self.source.local_paths()

    def data_summary(self) -> dict[str, Json]:
        members = self.classes.members
        rows = digest(members.positions.tobytes() + members.sizes.tobytes())
        return {**self.source.data_summary(), "balanced rows": rows}

    def __repr__(self) -> str:
        return f"balance({self.source!r}, by={self.by!r})"


def balance(plan: Node, by: str | int, weights: Mapping[Any, float] | None, seed: int) -> Node:
    """The plan on a `Balanced` source, which stands for the steps that choose rows too."""
    source, steps = peel(plan, _keeps_row_numbers)
    if not isinstance(source, PartitionedSource) or isinstance(source, Balanced):
        raise ValueError(
            f"balance draws the rows of one source by number, so it cannot follow {source.kind}; "
            "call it earlier, or mix a dataset for each class with fl.sample_from_datasets"
        )
    # The pass that finds the classes need not run the last shuffles and decoders.
    base, last = peel(plan, lambda step: step.shuffles or _decodes(step) or step.ignores_fields)
    lean = chain(base, (step for step in last if not (step.shuffles or _decodes(step))))
    if any(step.shuffles for step in last) and not all(s.per_element or s.shuffles for s in last):
        lean = plan  # `take` chooses by the shuffled order.
    pairs = None if weights is None else list(weights.items())
    balanced = Balanced(source, by, pairs, seed, Classes(lean, by, weights))
    return chain(balanced, (s for s in steps if s.one_to_one or s.shuffles or s.drops_failures))


def _decodes(step: Node) -> bool:
    return step.deferred and step.can_fail and not isinstance(step, Fetch)


def _keeps_row_numbers(step: Node) -> bool:
    """Whether each element is one of the source's rows, once, and the same rows come each epoch."""
    if isinstance(step, Cache) or step.repeats or step.shares_among_ranks:
        return False
    if step.one_to_one or step.shuffles:
        return True
    by_chance = step.needs_keys or (not step.per_element and step.inputs[0].reshuffles)
    return step.keeps_elements and not by_chance
