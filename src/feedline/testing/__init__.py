"""Checks that a pipeline of your own keeps Feedline's promises."""

from collections.abc import Callable
from typing import Any

from feedline.api.dataset import Dataset
from feedline.config import MIB
from feedline.errors import excerpt, whole
from feedline.ops.shuffle import Shuffle
from feedline.plan.node import Node, plan_of
from feedline.sources.custom_rows import FromSource
from feedline.sources.partitions import RowRange
from feedline.testing.order import FreshPasses, compare
from feedline.testing.ranks import check_ranks
from feedline.testing.values import size_of

__all__ = ["check"]

_MOST_BYTES = 64 * MIB  # of the elements that are kept for comparison
_MOST_BLOCKS = 256  # in a pass with small blocks
_AFTER_A_RESTORE = 32  # elements that are compared
_PARTITIONS, _ROWS_AT_THE_END = 16, 8

_RANDOM = (
    "A function or source may use the time, the order of a set, state that outlives the dataset, "
    "or random numbers that do not come from the `seed` of map(fn, seed=0)"
)
_RANGES = (
    "read(name, start, stop) must give each row the same values in any range. Check that it counts "
    "`start` from the partition's first row, and that a query has an ORDER BY"
)
_BLOCKS = (
    "A function of map_batches or filter_batches may look at other rows than the one whose result "
    "it gives, as a mean or padding does. Move such work after batch(), or use fl.Statistics"
)
_THREADS = "With num_parallel_calls, calls of a function may share a buffer, a file or other state"


def check(make_dataset: Callable[[], Dataset], *, elements: int = 500) -> None:
    """Checks that a pipeline has one order, resumes exactly, and gives ranks the same batches.

    It compares values and origins: between two passes, under other block sizes and threads, after
    restoring saved states, and between a `Loader` on one rank and on several. Each pass calls
    `make_dataset` anew, in this process. A step that reads all rows before it gives one, such as a
    full shuffle of files, does so in each of about 25 passes.

    Args:
        make_dataset: A function with no arguments that returns the dataset.
        elements: How many to compare from the start of the epoch, unless they pass 64 MiB.

    Raises:
        AssertionError: It says which element differed, how, and the likely cause.
    """
    if not callable(make_dataset):
        raise TypeError(
            f"check takes a function that makes the dataset, not {excerpt(make_dataset)}; "
            "write check(lambda: ...)"
        )
    plan, passes = plan_of(make_dataset()), FreshPasses(make_dataset, epoch=1)
    usual: dict[str, int] = {"threads": 1}
    expected, ended = _first_elements(passes, usual, whole("elements", elements, 2))
    count = len(expected) + 1 if ended else len(expected)  # A pass that ended must end again.

    def compare_pass(settings: dict[str, int], when: str, cause: str) -> None:
        with passes.start(settings) as iterator:
            compare(expected, passes.read(iterator, count), when, cause)

    compare_pass(usual, "In a second pass", _RANDOM)
    sources = dict.fromkeys(node for node in plan.walk() if isinstance(node, FromSource))
    for source in sources:
        _check_ranges(source)
    few = _small_block(plan, len(expected))
    cause = f"{_BLOCKS}. In a Source, {_RANGES}" if sources else _BLOCKS
    for rows in few, 7 * few:
        compare_pass({"threads": 1, "block_rows": rows}, f"With block_rows={rows}", cause)
    parallel = {"threads": 4, "block_rows": 7 * few}
    compare_pass(parallel, "With threads=4", _THREADS)

    # Where the pass goes on, a restore must leave some of the expected elements to compare.
    compared = _AFTER_A_RESTORE if ended else min(_AFTER_A_RESTORE, len(expected) // 2 + 1)
    last = len(expected) if ended else len(expected) - compared
    positions = sorted({n for n in (1, last // 3, last // 2, last - 1, last) if 0 <= n <= last})
    passes.check_restores(expected, positions, usual, [parallel, usual, usual], compared)
    check_ranks(make_dataset)


def _first_elements(
    passes: FreshPasses, settings: dict[str, int], most: int
) -> tuple[list[Any], bool]:
    """Also says whether they are all of the elements."""
    elements, size = list[Any](), 0
    with passes.start(settings) as iterator:
        for element in map(passes.convert, iterator):
            elements.append(element)
            size += size_of(element)
            if len(elements) == most or (size > _MOST_BYTES and len(elements) > 3):
                return elements, False
    if not elements:
        raise AssertionError("The dataset is empty, so there is nothing to check.")
    return elements, True


def _small_block(plan: Node, elements: int) -> int:
    """As few rows as keep a pass to some hundred blocks."""
    rows = elements
    for node in reversed(list(plan.walk())):
        rows *= node.batch_size or 1
        if isinstance(node, Shuffle):
            known = node.input.cardinality(look_up=True)
            rows = max(rows, min(node.window, known if known >= 0 else 1 << 20))
    return max(rows // _MOST_BLOCKS, 1)


def _check_ranges(source: FromSource) -> None:
    """The first elements may all be from one partition, so this reads the ends of several."""
    filled = [(file, rows) for file, rows in enumerate(source.whole.sizes.tolist()) if rows]
    chosen = dict([*filled[:: -(-len(filled) // _PARTITIONS)], filled[-1]])
    ends = [RowRange(file, max(rows - _ROWS_AT_THE_END, 0), rows) for file, rows in chosen.items()]
    passes = FreshPasses(lambda: Dataset(source.only(ends)), epoch=0)
    with passes.start({}) as together, passes.start({"block_rows": 1}) as singly:
        rows = passes.read(together, None), passes.read(singly, None)
        compare(
            *rows, "Reading the ends of partitions one row at a time", f"In a Source, {_RANGES}"
        )
