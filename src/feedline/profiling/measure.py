"""One timed pass over a plan."""

import math
from collections import deque
from contextlib import suppress
from numbers import Real

from feedline.data.feed import Feed
from feedline.engine.run import Run
from feedline.errors import excerpt, printable, whole
from feedline.plan.node import Node
from feedline.plan.rewrite import optimize
from feedline.profiling import advice
from feedline.profiling.clumps import ClumpFinder, last_buffer
from feedline.profiling.report import Profile
from feedline.profiling.timer import Stage, Timer, TimeUp


def profile(plan: Node, elements: int | None, seconds: float | None) -> Profile:
    """Consumes epoch 0 as an empty loop would, until it ends or reaches one of the limits."""
    left = math.inf if elements is None else whole("elements", elements, 1)
    if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
        raise ValueError(f"seconds must be a positive number or None, not {excerpt(seconds)}")
    if plan.endless and elements is None and seconds is None:
        raise ValueError("this dataset is endless; give profile() elements= or seconds=")

    on_ranks = list(advice.on_ranks(plan))  # A loader would get the plan as it was written.
    plan = optimize(plan)
    stages = {op: Stage(op.kind, _description(op)) for op in plan.walk()}
    delivery, clumps, buffer_size = Stage("delivery", "delivery"), ClumpFinder(), last_buffer(plan)
    timer, complete = Timer(stages, seconds or math.inf), False
    with Run.start(plan, observer=timer.observe) as run, suppress(TimeUp):
        feed = Feed(run.deliverable(run.open(plan)))
        while left:
            with timer.span(delivery):
                if (block := feed.read(int(min(left, feed.ready())))) is None:
                    complete = True
                    break
                deque(block.rows(), maxlen=0)
            delivery.count(block)
            left -= len(block)
            if buffer_size:
                clumps.add(block)

    thread = advice.busiest_thread(plan, stages, delivery)
    notes = list(advice.on_speed(stages, thread))
    notes += [*on_ranks, *advice.on_decoders(plan)]
    if buffer_size and (fields := clumps.clumped()):
        notes.insert(0, advice.on_clumps(buffer_size, fields))
    return Profile(
        stages=[*stages.values(), delivery],
        bottleneck=max(thread, key=lambda stage: stage.own_seconds),
        advice=[printable(note) for note in notes],
        complete=complete,
        _spans=timer.spans,
    )


def _description(op: Node) -> str:
    text = printable(str(op))
    return text if len(text) <= 52 else f"{text[:48]}...)"
