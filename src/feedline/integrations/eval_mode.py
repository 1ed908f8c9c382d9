"""Running a PyTorch module in the middle of training, without affecting the training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def eval_mode(module: Any) -> Iterator[None]:
    """Turns off training and gradients. Each part then gets its own mode back, frozen or not."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:  # Parents come first, as `train` also sets the children.
            if part.training != mode:
                part.train(mode)
