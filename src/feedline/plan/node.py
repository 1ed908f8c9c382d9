"""The logical plan: an immutable tree of nodes, each of which declares what it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from feedline.data.block import Block, discard
from feedline.data.cursor import START, Cursor, Json, Point

if TYPE_CHECKING:
    from feedline.engine.run import Run
    from feedline.formats.base import Projection

Value = TypeVar("Value")

INFINITE, UNKNOWN = -1, -2  # tf.data's cardinalities


class EpochCounter:
    """The passes made over a random node. Datasets derived from it share the count."""

    def __init__(self) -> None:
        self.next = 0


def setting(name: str, default: Any = MISSING, *, code: bool = False) -> Any:
    """A field that decides which elements come, or their order. States store it under `name`.

    They know a function by its name, and with `code` also by the user's code behind it. A setting
    that is added after a release must default to None, which is how older states read it.
    """
    return field(default=default, metadata={"setting": name, "code": code})


def argument(default: Any = MISSING) -> Any:
    """A field that changes only values, such as a padding. File caches go by it, and states do not.

    An undeclared field is taken for one of these.
    """
    return field(default=default)


def tuning(default: Any = MISSING) -> Any:
    """A field that changes no element."""
    return field(default=default, metadata={"tuning": True})


def epoch_counter() -> Any:
    """The field `counter` of a random node."""
    return field(default_factory=EpochCounter, kw_only=True, metadata={"tuning": True})


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One step of a pipeline. A node with no inputs is a source, and any other an operator.

    Rewrites and checks go by the properties below. Each is false by default, and a subclass may
    set it as a class attribute or compute it. `tests/plan/test_flags.py` holds each against what
    the nodes do. What is true of only one class is a flag only if a layer that cannot import that
    class asks for it. Elsewhere, test for the class.
    """

    if TYPE_CHECKING:

        @property
        def kind(self) -> str:
            """The node's name in states and messages. It never changes."""

    # It changes neither elements nor cursors, so states leave it out.
    transparent = False
    # Each element gives exactly one, and its cursors are its input's.
    one_to_one = False
    # What becomes of an element depends on that element alone, and not on its position.
    per_element = False
    # It gives some of its inputs' elements unchanged, in any order and any number of times.
    keeps_elements = False
    # Its elements hold its input's rows in their order.
    keeps_order = False
    # It moves dict rows without looking into them, so unused fields can be dropped before it.
    ignores_fields = False
    # What it does never depends on its elements' values, so ranks may run it on their own slices.
    ignores_values = False
    # It gives one rank's share of its input, and has a `rank` and a `world_size`.
    shares_among_ranks = False
    # It does the same job if it runs apart on disjoint shares of its inputs. A loader needs this.
    divisible = False
    # Inputs of equal length can give outputs of unequal length.
    count_follows_data = False
    # It may end before its input does.
    stops_early = False
    # It reads its input several times over.
    repeats = False
    # It shuffles its input.
    shuffles = False
    # Its order differs from one epoch to the next.
    randomizes_order = False
    # Each element is made of several of its input's.
    groups_rows = False
    # Those groups are batches, whose origins have a batch axis.
    makes_batches = False
    # It pads the rows of each batch to one shape.
    pads = False
    # It pads to a length that differs between batches.
    pads_to_longest = False
    # Several of its elements may have the origin of one of its input's.
    shares_origins = False
    # Its dicts may list their keys in different orders.
    names_follow_data = False
    # It runs a user's function.
    calls_user_code = False
    # It needs `Block.keys`, from which rows' seeds are drawn.
    needs_keys = False
    # A look at its first elements could use them up.
    single_use = False
    # It only reorders or stores elements, and is slow to give the first.
    slow_to_start = False
    # It makes rows larger or is costly, and it does not matter when or how often it runs.
    # The optimiser moves it after shuffles and after steps that drop rows unseen.
    deferred = False
    # A row can fail in it by itself, and it can go on with the next. See `ops/ignore_errors.py`.
    can_fail = False
    # It leaves out the rows for which its input raised. See `ops/ignore_errors.py`.
    drops_failures = False
    # Given inputs that can, it reaches any position without reading much of what comes before.
    can_seek = False

    def __init_subclass__(cls) -> None:
        # `dataclass` would replace an inherited `__repr__`, but it keeps a class's own.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    @property
    def batch_size(self) -> int | None:
        """If it makes batches of a fixed number of consecutive elements, that number."""
        return None

    # Structure

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self

    def walk(self) -> Iterator[Node]:
        """This node and all before it, sources first."""
        found, pending = [], [self]
        while pending:
            found.append(pending.pop())
            pending += found[-1].inputs
        return reversed(found)

    # Reading

    def read(self, run: Run, point: Point) -> Iterator[Block]:
        """The output from a restart point on, each block with the cursor of its first element."""
        raise NotImplementedError

    def seek(self, run: Run, cursor: Cursor) -> Cursor:
        """The same position, with fewer elements to discard if a later restart point is known."""
        return cursor

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        point, skip = self.seek(run, cursor) if cursor.skip else cursor
        return discard(self.read(run, point), skip)

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor | None]:
        """Where each input stands at this cursor's restart point; None for one that is spent."""
        return ()

    def take_over(self, run: Run, cursors: Sequence[Cursor]) -> Cursor:
        """After `distribute`: this rank's cursor, given those of all ranks of an earlier world."""
        raise NotImplementedError

    # Hooks for rewrites

    def optimize(self) -> Node:
        """A faster node with the same elements and cursors. The inputs are already optimised."""
        return self

    def field_names(self) -> Sequence[str] | None:
        """For a source of dicts that can `project`: their keys, in order."""
        return None

    @property
    def columns(self) -> int:
        """For a source: how many it decodes."""
        return len(self.field_names() or ())

    def project(self, names: Sequence[str]) -> Node:
        """This source with just these of its `field_names`."""
        raise NotImplementedError

    def fuse(self, step: RowWise, used: Projection | None) -> Node | None:
        """A node that also does `step.transform`, if that is faster than doing it afterwards.

        `used` says which of `field_names` the step looks at, if it knows.
        """
        return None

    def for_batches_of(self, size: int) -> Node:
        """This node, told that its output is cut into batches of `size`, so it can fill them."""
        return self

    def for_shuffle(self, window: int) -> Node:
        """This node, told that its output is shuffled in windows of so many rows."""
        return self

    def with_workers(self, count: int) -> Node:
        """This node with its user's function in `count` processes; for 0, in no other process."""
        return self

    # Length

    def output_count(self, counts: Sequence[int]) -> int:
        """The cardinality, given those of the inputs. A source reads no rows to find it."""
        return UNKNOWN

    def look_up_count(self, scan: bool = False) -> None:
        """For a source: reads the footers or indexes that let `output_count` answer.

        With `scan`, it builds the indexes that are missing.
        """

    def cardinality(self, look_up: bool = False) -> int:
        """The number of elements where it is known, or else INFINITE or UNKNOWN."""
        count = self._count(UNKNOWN)
        if count != UNKNOWN or not look_up:
            return count
        if self._count(guess=1) == UNKNOWN:  # The sources' lengths would not settle it.
            return UNKNOWN
        for node in self.walk():
            node.look_up_count()
        return self._count(UNKNOWN)

    def _count(self, guess: int) -> int:
        """The cardinality, if each source of unknown length had `guess` rows."""
        counts: dict[Node, int] = {}
        for node in self.walk():
            if (count := node.memo.get("count")) is None:
                count = node.output_count([counts[source] for source in node.inputs])
            counts[node] = guess if count == UNKNOWN and not node.inputs else count
        return counts[self]

    def never_ends(self, endless: Sequence[bool]) -> bool:
        """`endless`, given whether each input is."""
        return any(endless) and not self.stops_early

    @property
    def endless(self) -> bool:
        """Whether an endless `repeat` feeds it with nothing to stop it."""
        return self.fold("endless", lambda node, inputs: node.never_ends(inputs))

    def varies_order(self, reshuffled: Sequence[bool]) -> bool:
        """`reshuffles`, given whether each input does."""
        return self.randomizes_order or any(reshuffled)

    @property
    def reshuffles(self) -> bool:
        """Whether the order of the output differs from one epoch to the next."""
        return self.fold("reshuffles", lambda node, inputs: node.varies_order(inputs))

    def has(self, flag: str) -> bool:
        """Whether this node or any before it has the property named."""
        return self.fold(flag, lambda node, inputs: getattr(node, flag) or any(inputs))

    @property
    def depth(self) -> int:
        return self.fold("depth", lambda _, inputs: max(inputs, default=0) + 1)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What has been worked out about this node. A rewritten copy starts with none."""
        return {}

    def fold(self, name: str, rule: Callable[[Node, list[Any]], Value]) -> Value:
        """`rule(node, its inputs' results)`, once for each node and without recursion."""
        pending = [self]
        while name not in self.memo:
            node = pending[-1]
            if missing := [source for source in node.inputs if name not in source.memo]:
                pending += missing
            else:
                pending.pop().memo[name] = rule(node, [s.memo[name] for s in node.inputs])
        return self.memo[name]  # type: ignore[no-any-return]

    # Description

    def settings(self) -> dict[str, Json]:
        """The fields declared with `setting`, by their stored names."""
        declared = ((f.metadata.get("setting"), getattr(self, f.name)) for f in fields(self))
        return {
            name: getattr(value, "__name__", type(value).__name__) if callable(value) else value
            for name, value in declared
            if name
        }

    def unstable_origins(self) -> str | None:
        """For a source: why more data could change its rows' origins, and the remedy."""
        return None

    def local_paths(self) -> Sequence[str]:
        """For a source: the local paths and globs that it was given, for a cache to list again."""
        return ()

    def data_summary(self) -> dict[str, Json]:
        """For a source: what a state keeps, beside the settings, to notice other data."""
        return {}

    def __repr__(self) -> str:
        given = (f"{name}={v!r}" for name, v in self.settings().items() if v is not None)
        return f"{self.kind}({', '.join(given)})"


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, input=inputs[0])

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor | None]:
        return [cursor if self.one_to_one else cursor.point.get("input", START)]


@dataclass(frozen=True, eq=False)
class RowWise(Unary):
    """One element out for each that comes in, so the input's cursors serve as they are."""

    one_to_one = per_element = keeps_order = divisible = can_seek = True

    def transform(self, run: Run, block: Block) -> Block:
        raise NotImplementedError

    def open(self, run: Run, cursor: Cursor) -> Iterator[Block]:
        for block in run.open(self.input, cursor):
            yield self.transform(run, block)

    def take_over(self, run: Run, cursors: Sequence[Cursor]) -> Cursor:
        return self.input.take_over(run, cursors)

    def output_count(self, counts: Sequence[int]) -> int:
        return counts[0]


@dataclass(frozen=True, eq=False)
class Nary(Node):
    """An operator with any number of inputs."""

    names_follow_data = True

    datasets: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.datasets

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, datasets=tuple(inputs))

    def input_cursors(self, cursor: Cursor) -> Sequence[Cursor | None]:
        return cursor.point.get("inputs") or [START] * len(self.datasets)

    def input_runs(self, run: Run) -> list[Run]:
        return [run.for_input(number) for number in range(len(self.datasets))]

    def settings(self) -> dict[str, Json]:
        return {"inputs": len(self.datasets), **super().settings()}


def plan_in(value: Any) -> Node | None:
    """The plan of a `Dataset`, a class that operators do not import; None for anything else."""
    plan = getattr(value, "_plan", None)
    return plan if isinstance(plan, Node) else None


def counters_of(plan: Node) -> list[EpochCounter]:
    found = (getattr(node, "counter", None) for node in plan.walk())
    return list(dict.fromkeys(counter for counter in found if counter))


def scaled(count: int, change: Callable[[int], int]) -> int:
    """A cardinality after an operator that changes finite counts by a known rule."""
    return change(count) if count >= 0 else count


def total(counts: Sequence[int]) -> int:
    """The cardinality of several datasets together."""
    if INFINITE in counts:
        return INFINITE
    return UNKNOWN if UNKNOWN in counts else sum(counts)


def plan_of(dataset: Any) -> Node:
    if (plan := plan_in(dataset)) is None:
        raise TypeError(
            f"expected a Dataset, not {type(dataset).__name__}; see fl.from_tensor_slices"
        )
    return plan
