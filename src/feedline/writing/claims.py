"""Keeping two ranks from writing their shares to one output, where each would replace the other's.

Ranks cannot add to one set of shards instead. Without a way to talk, a rank could tell neither a
sibling's new shard from an earlier run's, nor whether its siblings use the same prefix at all.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from feedline.plan.node import Node
from feedline.storage.commit import write_atomically
from feedline.storage.locations import split_location
from feedline.storage.store import Store


@contextmanager
def claiming(plan: Node, store: Store, output: str) -> Iterator[None]:
    """If the plan is one rank's share, reserves the name `output` for that rank, or raises.

    A claim is a hidden file, which stays with the data. Each rank makes its own before it looks for
    others, so of two ranks that start together at least one is refused, with no lock.
    """
    share = next(filter(None, map(_rank_and_world, plan.walk())), None)
    if share is None:
        yield
        return
    (rank, world), (folder, name) = share, split_location(output)
    own = f"{folder}.{name}.rank-{rank}-of-{world}"
    earlier = store.find(own)
    write_atomically(store, own, b"")
    try:
        pattern = re.compile(rf"\.{re.escape(name)}\.rank-(?P<rank>\d+)-of-(?P<world>\d+)")
        claims = list(filter(None, map(pattern.fullmatch, store.names(folder))))
        for claim in claims:
            if int(claim["world"]) == world and int(claim["rank"]) != rank:
                raise FileExistsError(
                    f"ranks {claim['rank']} and {rank} would replace each other's rows in "
                    f"{store.display(output)}; give each rank a prefix of its own, as in "
                    "f'out/part-{rank}', and read the folder. If no other rank writes there any "
                    f"more, remove {store.display(folder + claim[0])}"
                )
        yield
    except BaseException:
        if not earlier:
            with suppress(OSError):
                store.remove(own)
        raise
    for claim in claims:
        if int(claim["world"]) != world:  # It came with the data that has just been replaced.
            with suppress(OSError):
                store.remove(folder + claim[0])


def _rank_and_world(node: Node) -> tuple[int, int] | None:
    """Of a step that gives one of several ranks' rows, for `distribute` or for a loader."""
    world = getattr(node, "world_size", 1)
    return (node.rank, world) if world > 1 else None  # type: ignore[attr-defined]
