"""Transformers' `Trainer`, taking loaders as its datasets."""

from feedline.versions import require

require("transformers")
require("accelerate")

from feedline.huggingface.trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]
