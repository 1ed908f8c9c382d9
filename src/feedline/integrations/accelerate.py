"""Noticing that Accelerate has wrapped a dataset's DataLoader. It offers no hook for that."""

import sys
from types import FrameType

from feedline.plan.node import Node
from feedline.state.ranks import is_distributed
from feedline.versions import require


def calling_methods() -> list[str]:
    """The methods of Accelerate's data loaders that have called the caller, innermost first."""
    frame: FrameType | None = sys._getframe(2)
    methods = []
    while frame and frame.f_globals.get("__name__") == "accelerate.data_loader":
        methods.append(frame.f_code.co_name)
        frame = frame.f_back
    if methods:
        require("accelerate")
    return methods


def refuse_second_sharding(plan: Node) -> None:
    processes = sys.modules["accelerate"].PartialState().num_processes
    if processes > 1 and is_distributed(plan):
        raise ValueError(
            "this dataset is one rank's share already, and Accelerate would shard it again, so "
            "most rows would never be seen; in place of distribute() and the DataLoader, use "
            "fl.Loader(batches, to='torch'), with feedline.huggingface.Trainer for Transformers"
        )
