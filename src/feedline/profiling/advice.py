"""From timings to the bottleneck, and what to change."""

import sys
from collections.abc import Iterator, Mapping, Sequence

from feedline.engine.launchers import rank_and_world
from feedline.language.tokenize import Tokenize
from feedline.language.tokenizers import PythonTransformers, Tokenizers
from feedline.ops.get_item import GetItem
from feedline.ops.interleave import Interleave
from feedline.ops.map import Filter, Map
from feedline.ops.shuffle import Shuffle
from feedline.plan.node import Node
from feedline.profiling.timer import Stage
from feedline.sharing.global_plan import GlobalPlan
from feedline.sources.files import ReadFiles
from feedline.sources.generator import FromGenerator

_NOTABLE = 0.2  # the share of a thread's time from which a stage gets advice
_HEAVY = 200e-6  # seconds for each call, from which the work outweighs the calling


def busiest_thread(plan: Node, stages: Mapping[Node, Stage], delivery: Stage) -> list[Stage]:
    """Each `prefetch` starts a thread. The pipeline is as slow as the one with the most to do."""

    def same_thread(op: Node) -> list[Node]:
        inputs = () if op.transparent else op.inputs
        return [step for source in inputs for step in same_thread(source)] + [op]

    ends = [plan, *(op.inputs[0] for op in stages if op.transparent)]
    threads = [[stages[op] for op in dict.fromkeys(same_thread(end))] for end in ends]
    threads[0].append(delivery)
    return max(threads, key=lambda thread: sum(stage.own_seconds for stage in thread))


def on_speed(stages: Mapping[Node, Stage], thread: Sequence[Stage]) -> Iterator[str]:
    """Advice on the stages that take a notable share of the thread's time, the slowest first."""
    total = sum(stage.own_seconds for stage in thread)
    ops = {stage: op for op, stage in stages.items()}
    for stage in sorted(thread, key=lambda stage: -stage.own_seconds):
        if stage.own_seconds <= _NOTABLE * total:
            break
        op = ops.get(stage)
        remedy = _remedy(op, stages) if op else _for_delivery(stage)
        if remedy:
            yield f"{stage.description} takes {stage.own_seconds / total:.0%} of the time. {remedy}"


def on_clumps(buffer_size: int, fields: Sequence[str]) -> str:
    more = f" and {len(fields) - 3} more" if len(fields) > 3 else ""
    return (
        f"After shuffle({buffer_size}), like values still come together in "
        f"{', '.join(fields[:3])}{more}. If that is a label, the input is sorted by it and the "
        "buffer is too small: call shuffle() with no size, which mixes everything."
    )


def on_ranks(plan: Node) -> Iterator[str]:
    """Under a launcher, whether a loader's ranks would each repeat the others' work."""
    world = rank_and_world()[1]
    if world == 1 or plan.has("shares_among_ranks") or not plan.has("makes_batches"):
        return
    if waste := GlobalPlan.of(plan, False, None).repeated_work(world, slight=True):
        yield f"Under fl.Loader, {waste}."


def on_decoders(plan: Node) -> Iterator[str]:
    if any(node.kind == "decode_image" for node in plan.walk()):
        from feedline.media.images import jpeg_decoder

        yield jpeg_decoder()


def _for_delivery(stage: Stage) -> str | None:
    if stage.rows != stage.elements:
        return None
    return "Rows reach your loop one at a time: batch() them."


def _remedy(op: Node, stages: Mapping[Node, Stage]) -> str | None:
    match op:
        case GetItem():
            return "It calls __getitem__ for each row: fl.Loader(workers=n) does so in n processes."
        case Map() | Filter():
            return _for_function(op, stages[op], stages[op.input])
        case Tokenize(tokenizer=Tokenizers() | PythonTransformers()):
            return _for_slow_tokenizer(op)
        case Interleave():
            return (
                "That includes the datasets that its function makes. If they only read files, give "
                "all the files to one reader, with cycle_length=."
            )
        case ReadFiles() if op.format.name in ("csv", "jsonl"):
            return (
                "Read fewer columns=, parse once with cache(), or convert the files with "
                "`feedline convert`."
            )
        case FromGenerator():
            return "It runs Python for each element: yield whole batches and unbatch(), or cache()."
        case Shuffle(buffer_size=None):
            return (
                "If the rows exceed fl.options(memory_limit=), raising it keeps them off the disk."
            )
    return None


def _for_slow_tokenizer(op: Tokenize) -> str:
    chats = " Chats need Transformers' tokenizer: write their rows to Parquet once."
    return (
        "For texts, tokenizers 1.0 is many times as fast as this tokenizer. Transformers cannot be "
        "installed beside it, so run `feedline tokenize` once in an environment that has it, and "
        f"train on read_tokens.{chats if op.template else ''}"
    )


def _for_function(op: Map | Filter, stage: Stage, source: Stage) -> str | None:
    remedies = []
    # A filter's input may be read far ahead of its calls; a map gives one element for each call.
    calls = stage.elements if isinstance(op, Map) else source.elements
    per_row = not op.batched and source.rows == source.elements
    if per_row:
        remedies.append(
            f"It calls Python for each row: use {op.kind}_batches, with a function that takes "
            "many rows stacked on a first axis."
        )
    heavy = not per_row or stage.own_seconds > _HEAVY * calls
    if isinstance(op, Map) and heavy and not op.backend:
        ways = [] if op.workers else ["pass num_parallel_calls=fl.AUTOTUNE"]
        if sys.version_info < (3, 13) or sys._is_gil_enabled():
            ways.append("if the function holds the GIL, pass backend='processes'")
        if ways:
            remedies.append(f"To use more cores, {', or '.join(ways)}.")
    return " ".join(remedies) or None
