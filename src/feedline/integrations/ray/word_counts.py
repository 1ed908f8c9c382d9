"""Counting words on a cluster."""

from contextlib import closing

from feedline.features.word_counts import Counts, check_finite, count_blocks, merge
from feedline.integrations.ray.fold import fold_in_tasks
from feedline.integrations.ray.parts import parts_for_cluster
from feedline.plan.node import Node


def count_on_ray(plan: Node) -> Counts:
    """The counts that `count_plan` gives."""
    check_finite(plan)
    with closing(fold_in_tasks((part, count_blocks) for part in parts_for_cluster(plan))) as counts:
        return merge(counts)
