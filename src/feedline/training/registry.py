"""The variables and fitted features that checkpoints keep beside the model."""

import re
from collections.abc import Mapping
from typing import Any

from feedline.errors import excerpt
from feedline.features.statistics import Statistics
from feedline.features.table_encoder import TableEncoder
from feedline.features.vocabulary import Vocabulary
from feedline.training.ranks import Ranks, launched
from feedline.training.variable import Variable

# Each has `_to_bytes` and `_from_bytes`, which are no part of the public API.
_KINDS: dict[str, Any] = {
    "variable": Variable,
    "vocabulary": Vocabulary,
    "statistics": Statistics,
    "encoder": TableEncoder,
}
_NAME = re.compile(r"\w[\w.-]*")
_FILE = re.compile(rf"objects/(\d+)/({'|'.join(_KINDS)})/({_NAME.pattern})")


class Registry:
    """What a checkpoint held stays in later ones, whether or not it is registered again."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def add(self, name: str, obj: Any) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"a name is letters, digits, '_', '.' and '-', not {excerpt(name)}")
        kind, kept = _kind(obj), self._objects.get(name, obj)
        if kept is not obj:
            if isinstance(obj, Variable) and _form(obj) == _form(kept):
                obj.assign(kept.numpy())
            elif obj._to_bytes() != kept._to_bytes():
                raise ValueError(
                    f"this {kind} differs from the one kept as {name!r}, which the model depends "
                    f"on; use estimator.registered({name!r}), or a new model_dir"
                )
        self._objects[name] = obj

    def get(self, name: str) -> Any:
        if name not in self._objects:
            raise KeyError(f"nothing is registered as {name!r}; there are {list(self._objects)}")
        return self._objects[name]

    def files(self, ranks: Ranks) -> dict[str, bytes]:
        """Rank 0's objects, and the variables in which other ranks differ from it."""
        own = {
            f"{_kind(obj)}/{name}": obj._to_bytes()
            for name, obj in self._objects.items()
            if isinstance(obj, Variable) or not ranks.rank
        }
        everyone = ranks.gather(own)
        return {
            f"objects/{rank}/{name}": content
            for rank, files in enumerate(everyone)
            for name, content in files.items()
            if not rank or content != everyone[0].get(name)
        }

    def restore(self, files: Mapping[str, bytes], saved_ranks: int, may_lose: bool) -> None:
        own, ranks = launched()
        for match in filter(None, map(_FILE.fullmatch, files)):  # Rank 0's come first.
            rank, kind, name = match.groups()
            if rank == "0" or (int(rank), saved_ranks) == (own, ranks):
                self._objects[name] = _KINDS[kind]._from_bytes(files[match[0]])
            elif saved_ranks != ranks and not may_lose:
                raise ValueError(
                    f"the {saved_ranks} ranks of the checkpoint have different values of {name!r}, "
                    f"which {ranks} cannot take over; resume on {saved_ranks} ranks, or pass "
                    "allow='lost_variables' to give each rank 0's value"
                )


def _kind(obj: Any) -> str:
    for name, kind in _KINDS.items():
        if isinstance(obj, kind):
            return name
    raise TypeError(
        "register takes an fl.Variable, fl.Vocabulary, fl.TableEncoder or fl.Statistics, not "
        + type(obj).__name__
    )


def _form(obj: Any) -> Any:
    return isinstance(obj, Variable) and (obj.shape, obj.dtype)
