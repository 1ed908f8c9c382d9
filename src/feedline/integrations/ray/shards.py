"""Writing shards on a cluster: a task writes each draft, and the driver commits them all."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from feedline.data.block import Block
from feedline.engine.run import Run
from feedline.formats.marks import Marks
from feedline.integrations.ray.fold import fold_here, fold_in_tasks
from feedline.integrations.ray.parts import equal_parts, source_of
from feedline.plan.node import Node
from feedline.storage.commit import Commit
from feedline.storage.locations import split_location
from feedline.storage.store import Store
from feedline.writing.shards import Writer


def write_on_ray(writer: Writer, plan: Node) -> list[str]:
    """Like `writer.write(plan)`, but each shard holds consecutive rows; see `equal_parts`."""
    reader = source_of(plan)
    if not reader or reader.settings().get("cycle_length", 1) > 1 or reader.randomizes_order:
        raise ValueError("Ray converts files in their own order; leave out --cycle-length")
    commit, marks = writer.commit(), []
    store, portable = commit.store, replace(writer, progress=None)
    try:
        with commit:
            fold_here(plan, partial(_show_first_row, writer))
            parts = equal_parts(plan, writer.shards)
            folds = [
                partial(_draft, portable, store, store.anchored(at)) for at in commit.locations
            ]
            with closing(fold_in_tasks(zip(parts, folds))) as drafts:
                for number, (draft, rows, own) in enumerate(drafts):
                    if not store.find(draft):
                        raise FileNotFoundError(
                            f"a Ray worker wrote {store.display(draft)}, which is not to be seen "
                            "from here; write to a URL, or to a folder that all nodes share"
                        )
                    commit.drafts[number] = draft
                    marks.append(own)
                    if writer.progress:
                        writer.progress(rows)
    finally:
        _remove_drafts(commit)
    writer.index(commit, marks)
    return [store.display(location) for location in commit.locations]


def _show_first_row(writer: Writer, run: Run, blocks: Iterator[Block]) -> None:
    """An encoder takes its header or schema from the first row, which must be the same for all."""
    for block in islice(blocks, 1):
        writer.encoder.prepare(run, block.with_data(writer.columns(block.data)).slice(0, 1))


def _draft(
    writer: Writer, store: Store, location: str, run: Run, blocks: Iterator[Block]
) -> tuple[str, int, Marks | None]:
    """Each attempt has a draft of its own, since a worker that seems dead may still be writing."""
    draft, counts = Commit(store, [location]).drafts[0], list[int]()
    output = store.create(draft)
    try:
        sink = writer.encoder.sink(output, writer.compression)
        replace(writer, progress=counts.append).deal(run, blocks, [sink])
    finally:
        output.abandon()
    return draft, sum(counts), sink.marks


def _remove_drafts(commit: Commit) -> None:
    """Clears up after the attempts that were killed, failed or cancelled."""
    folder = split_location(commit.locations[0])[0]
    ours = {f".{split_location(location)[1]}" for location in commit.locations}
    with suppress(OSError):
        for name in commit.store.names(folder):
            if name.endswith(".new") and name.rsplit(".", 2)[0] in ours:
                commit.store.remove(folder + name)
