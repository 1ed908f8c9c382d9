"""Gives zipped images the same crop and flip, although their rows have different origins."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from feedline.data.block import Block, Keys
from feedline.engine.run import Observer, Run
from feedline.plan.node import UNKNOWN, Node
from feedline.plan.rewrite import peel

_Change = Callable[[Iterator[Block]], Iterator[Block]]


def zipped_runs(run: Run, inputs: Sequence[Node]) -> list[Run]:
    """A run for each input of a zip. Inputs that crop with one seed get the same keys.

    Equal salts do that for rows of equal origins. Where the inputs are in step from their crops to
    the zip, the later ones also borrow the first one's keys, whatever their files are called.
    """
    runs = [run.for_input(number) for number in range(len(inputs))]
    firsts: dict[int, int] = {}  # by seed, the first input that crops with it
    lenders: dict[tuple[object, ...], _Lender] = {}
    for number, plan in enumerate(inputs):
        if not (crops := list(filter(_crops, plan.walk()))):
            continue
        runs[number] = run.for_input(firsts.setdefault(_seed(crops[0]), number))
        steps = peel(plan, lambda step: step.one_to_one or _moves_rows(step))[1]
        if (crop := next(filter(_crops, steps), None)) is None:
            continue
        later = steps[steps.index(crop) :]
        pairing = _seed(crop), *_moves(later)
        if pairing in lenders:
            change = lenders[pairing].new_borrower()
        else:
            change = lenders.setdefault(pairing, _Lender()).lend
        observer: Observer = partial(_changing, crop.inputs[0], change, run.observer)
        runs[number] = replace(runs[number], observer=observer)
    return runs


def pairs_to_check(inputs: Sequence[Node]) -> list[tuple[int, int]]:
    """The inputs of a zip that crop with one seed, and whose rows may belong together."""
    cropping = [(n, plan) for n, plan in enumerate(inputs) if any(map(_crops, plan.walk()))]
    return [(a, b) for (a, one), (b, other) in combinations(cropping, 2) if _may_pair(one, other)]


def check_same_keys(one: Block, other: Block) -> None:
    if one.keys is not None and other.keys is not None and not np.array_equal(one.keys, other.keys):
        raise ValueError(
            "two inputs of zip call decode_image with one seed, but would get different crops, "
            "since a step such as filter or repeat lies between that call and the zip. For an "
            "image and its target, move that step before decode_image or after the zip. For "
            "unrelated images, give one call seed=1, or pass aligned=False to zip"
        )


def _may_pair(one: Node, other: Node) -> bool:
    def traits(plan: Node) -> tuple[object, ...]:
        return _seed(next(filter(_crops, plan.walk()))), plan.endless, sorted(_moves(plan.walk()))

    def rows(plan: Node) -> int:
        counts = [node.cardinality() for node in plan.walk() if not node.inputs]
        return UNKNOWN if UNKNOWN in counts or plan.has("count_follows_data") else sum(counts)

    counts = rows(one), rows(other)
    return traits(one) == traits(other) and (UNKNOWN in counts or counts[0] == counts[1])


def _moves_rows(step: Node) -> bool:
    """Whether it gives all its rows, in places that follow from their positions alone."""
    return step.shuffles or bool(step.batch_size)


def _moves(steps: Iterable[Node]) -> list[str]:
    return [str(step.batch_size or step) for step in steps if _moves_rows(step)]


def _crops(node: Node) -> bool:
    return node.kind == "decode_image" and node.needs_keys


def _seed(crop: Node) -> int:
    return int(crop.settings()["seed"])


def _changing(
    target: Node, change: _Change, outer: Observer | None, node: Node, blocks: Iterator[Block]
) -> Iterator[Block]:
    blocks = outer(node, blocks) if outer else blocks
    return change(blocks) if node is target else blocks


class _Lender:
    """Passes one input's blocks on, and queues their keys for the others. Whichever input is
    furthest ahead reads the next block."""

    def __init__(self) -> None:
        self._source: Iterator[Block] = iter(())
        self._blocks: deque[Block | Exception] = deque()
        self._queues: list[deque[Keys]] = []
        self._lock = threading.Lock()

    def lend(self, blocks: Iterator[Block]) -> Iterator[Block]:
        self._source = blocks
        return self._own_blocks()

    def new_borrower(self) -> _Change:
        self._queues.append(queue := deque[Keys]())
        return partial(self._borrowing, queue)

    def _fill(self, queue: Sized) -> bool:
        """Reads on until the queue has something. False at the end."""
        with self._lock:
            while not queue:
                try:
                    block = next(self._source)
                except StopIteration:
                    break
                except Exception as error:  # It is raised in its own input, after the good rows.
                    self._blocks.append(error)
                    break
                self._blocks.append(block)
                if len(block) and block.keys is not None:
                    for keys in self._queues:
                        keys.append(block.keys)
            return bool(queue)

    def _own_blocks(self) -> Iterator[Block]:
        while self._fill(self._blocks):
            if isinstance(block := self._blocks.popleft(), Exception):
                raise block
            yield block

    def _borrowing(self, queue: deque[Keys], blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            rest = replace(block, error=None)
            while len(rest) and self._fill(queue):
                keys = queue.popleft()
                if len(keys) > len(rest):
                    queue.appendleft(keys[len(rest) :])
                yield replace(rest.slice(0, len(keys)), keys=keys[: len(rest)])
                rest = rest.slice(min(len(keys), len(rest)))
            yield replace(rest, error=block.error)
