"""The one pass that counts many columns' words and samples their numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.block import Block, join
from feedline.data.columns import Array, Column, Dense, Strings, type_name
from feedline.data.lists import Lists, densify, flatten
from feedline.data.narrowing import least_rounding_to, survive_float32
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import DataError, excerpt, whole
from feedline.features.numbering import Rules
from feedline.features.vocabulary import Vocabulary
from feedline.features.word_counts import Counter, WordBytes, check_finite, kind_and_bytes
from feedline.ops.batch import Rows
from feedline.ops.fields import Select
from feedline.plan.node import Node
from feedline.plan.rewrite import chain, peel

SAMPLE_ROWS = 100_000
Job = tuple[Counter, WordBytes, int, int]  # the arguments of `Counter.add_column`


def fit_columns(
    plan: Node,
    words: Sequence[str],
    buckets: Mapping[str, int],
    min_count: int,
    max_size: int | None,
    num_oov_buckets: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Vocabularies and boundaries by field, in lists for the fields that stack columns."""
    check_finite(plan)
    plan = Rows(_only(plan, (*words, *buckets)))
    widths: dict[str, int | None] = {}
    counters: dict[str, list[Counter]] = {}
    lists: set[str] = set()  # These may get padded, so no value may have id 0.
    sample = _Sample()

    def vocabulary(job: tuple[str, int, Counter]) -> Vocabulary:
        name, column, counter = job
        if not len(counts := counter.counts(min_count)):
            place = f"field {name!r}" if widths[name] is None else f"column {column} of {name!r}"
            raise DataError(
                f"no word of {place} occurs {min_count} times; lower min_count or leave it out"
            )
        if name not in lists:
            return Vocabulary._from_counts(counts, 1, max_size, rules=Rules(num_oov_buckets))
        padding = "" if isinstance(counts.words, Strings) else np.iinfo(np.int64).min
        size = None if max_size is None else whole("max_size", max_size, 1) + 1
        return Vocabulary._from_counts(counts, 1, size, [padding], Rules(num_oov_buckets))

    with Run.start(plan) as run, progress("Fitting", rows_in(plan)) as bar:
        run = replace(run, keyed=run.keyed or bool(buckets))
        for block in bar.track(run.deliverable(run.execute(plan))):
            for name, column in block.data.items():
                width = _width(name, column)
                if widths.setdefault(name, width) != width:
                    raise _uneven(name)
                if column.rank and width is None:
                    lists.add(name)
            jobs: list[Job] = []
            for name in words:
                width, cells = widths[name] or 1, flatten(block.data[name])[1]
                if name not in counters:
                    counters[name] = [Counter() for _ in range(width)]
                if len(cells):
                    packed = kind_and_bytes(cells)
                    jobs += [
                        (counter, packed, n, width) for n, counter in enumerate(counters[name])
                    ]
            threads = min(run.options.threads, len(jobs))
            list(run.map(_count, (jobs[n::threads] for n in range(threads)), size_of=lambda _: 0))
            if buckets:
                sample.add(block.with_data({name: block.data[name] for name in buckets}))
        if not widths:
            raise DataError("the dataset has no rows to fit")
        columns = [
            (name, *numbered) for name, own in counters.items() for numbered in enumerate(own)
        ]
        made = iter(run.map(vocabulary, columns, size_of=lambda _: 0))
        fitted: dict[str, list[Any]] = {n: [next(made) for _ in own] for n, own in counters.items()}

    rows = sample.rows().data if buckets else {}
    edges = {
        name: _boundaries(name, rows[name], widths[name] or 1, n) for name, n in buckets.items()
    }
    # A list may get padded, so a first boundary below all values leaves id 0 to the padding.
    edges |= {name: [np.union1d(-np.inf, *edges[name])] for name in lists.intersection(edges)}

    def shaped(found: dict[str, list[Any]]) -> dict[str, Any]:
        return {name: own if widths[name] else own[0] for name, own in found.items()}

    return shaped(fitted), shaped(edges)


def _only(plan: Node, names: Sequence[str]) -> Node:
    """Narrows the plan's own `select` if it can, since the optimiser gives a reader just one."""
    base, steps = peel(plan, lambda step: step.ignores_fields)
    if isinstance(base, Select) and base.fields.keys() >= set(names):
        return chain(replace(base, fields={name: base.fields[name] for name in names}), steps)
    return Select(plan, {name: name for name in names})


def _count(jobs: list[Job]) -> None:
    for counter, words, column, width in jobs:
        counter.add_column(words, column, width)


def _width(name: str, column: Any) -> int | None:
    """How many columns a field stacks. None for scalars and ragged lists, which are one column."""
    if not isinstance(column, Column):
        raise TypeError(
            f"field {name!r} holds the fields {excerpt(list(column))}; flatten it with map"
        )
    if not column.rank or (isinstance(column, Lists) and column.ragged):
        return None
    if not isinstance(dense := densify(column), Dense) or dense.rank > 1 or not dense.shape[0]:
        raise _uneven(name)
    return dense.shape[0]


def _uneven(name: str) -> TypeError:
    return TypeError(
        f"field {name!r} is not a scalar, a vector of one length or a Ragged; if its items share "
        "one vocabulary, use Vocabulary.build"
    )


class _Sample:
    """The rows with the least keys. A key follows from a row's origin, and not from the order."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._most = np.iinfo(np.uint64).max

    def add(self, block: Block) -> None:
        assert block.keys is not None
        self._blocks.append(block.take(np.flatnonzero(block.keys <= self._most)))
        if sum(map(len, self._blocks)) > 2 * SAMPLE_ROWS:
            self._blocks = [self.rows()]

    def rows(self) -> Block:
        rows = join(self._blocks)
        if len(rows) <= SAMPLE_ROWS:
            return rows
        assert rows.keys is not None
        self._most = np.partition(rows.keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
        return rows.take(np.flatnonzero(rows.keys <= self._most))


def _boundaries(name: str, column: Column, width: int, buckets: int) -> list[Array]:
    if column.dtype.kind not in "iufb":
        raise TypeError(f"field {name!r} is {type_name(column.dtype)}; only numbers have quantiles")
    found = []
    for values in np.sort(flatten(column)[1].stacked().reshape(-1, width).T.copy()):
        known = values[~np.isnan(values)].astype(np.float64)
        edges = (
            np.unique(known[np.arange(1, buckets) * len(known) // buckets]) if len(known) else known
        )
        # No value is below the least, so as a boundary it would make an empty bucket. The next
        # value takes its place, which keeps a common zero apart from all others.
        if len(edges) and edges[0] == known[0]:
            edges = np.union1d(edges[1:], known[known > known[0]][:1])
        if column.dtype == np.float32:  # Before it was rounded, a value may have been less.
            edges = np.where(
                survive_float32(edges) | np.isinf(edges), edges, least_rounding_to(edges)
            )
        found.append(edges)
    return found
