"""The supported versions of the libraries whose insides Feedline relies on."""

import re
from importlib import import_module

# The first version that works, and the first that is not known to. pyproject.toml has the same.
SUPPORTED = {
    "accelerate": ("1.1", "2"),
    "datasets": ("5.2", "6"),
    "lightning": ("2.6", "2.7"),
    "pytorch_lightning": ("2.6", "2.7"),
    "s3fs": ("2025.3.2", "2028"),
    "transformers": ("5.27", "6"),
    "trl": ("1.20", "2"),
}


def require(library: str) -> None:
    """Call it only where a run is about to rely on the library, since it refuses other versions."""
    (first, beyond), found = SUPPORTED[library], import_module(library).__version__
    if not _numbers(first) <= _numbers(found) < _numbers(beyond):
        raise ImportError(
            f"this Feedline does not work with {library} {found}; run "
            f"pip install '{library}>={first},<{beyond}', or look for a newer Feedline"
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
