"""The entry points that every Lightning Trainer calls, whether or not it has Feedline's data.

They lie outside the package, so that a program without `import feedline` loads none of it and gets
no callback.
"""

import sys
from importlib import import_module
from typing import Any


def callbacks(package: str = "lightning.pytorch") -> list[Any]:
    if "feedline" not in sys.modules:
        return []
    return [import_module("feedline.integrations.lightning").callbacks(package)]


def pytorch_lightning_callbacks() -> list[Any]:
    return callbacks("pytorch_lightning")
