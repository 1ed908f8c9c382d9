"""What every family of `Dataset`'s methods builds on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.plan.node import Node

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

Function = Callable[..., Any]


class DatasetBase:
    _plan: Node

    @staticmethod
    def _wrap(plan: Node) -> Dataset:
        raise NotImplementedError
