"""Tokenizing on a cluster, into one pair of token files."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.engine.run import Run
from feedline.integrations.ray.fold import fold_in_tasks
from feedline.integrations.ray.parts import parts_for_cluster
from feedline.plan.node import Node
from feedline.writing.tokens import Documents, TokenWriter, documents_in


def write_tokens_on_ray(writer: TokenWriter, plan: Node) -> list[str]:
    """Tasks send their ids here, so the nodes need no folder in common."""
    dtype = writer.type_for(plan)
    jobs = ((part, partial(_all_documents, dtype)) for part in parts_for_cluster(plan))
    with closing(fold_in_tasks(jobs)) as results:
        return writer.commit(dtype, (piece for pieces in results for piece in pieces))


def _all_documents(dtype: np.dtype[Any], run: Run, blocks: Iterator[Block]) -> list[Documents]:
    return list(documents_in(dtype, run, blocks))
