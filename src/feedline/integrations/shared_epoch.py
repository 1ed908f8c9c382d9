"""How a DataLoader's worker processes agree on which epoch it is."""

import json
import multiprocessing
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch.utils.data import get_worker_info

from feedline.plan.node import EpochCounter

_REMEMBERED_PASSES = 16
_FIRST_ENTRY = '{"next": 0, "latest": null, "workers_read": false, "passes": {}}'


class SharedEpoch:
    """An epoch count in a temporary file, where it outlives the workers that advance it."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="feedline-epochs-")
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def join(self, least: int, key: str, worker: int, use_up: bool) -> int:
        """The epoch of the pass named `key`. The first of its workers to ask begins it."""
        with self._entry() as entry:
            passes, entry["workers_read"] = entry["passes"], True
            found = passes.pop(key, None)
            if not found or worker in found["workers"]:  # Reseeding makes a key come again.
                found = {"epoch": max(entry["next"], least), "workers": []}
                entry["next"] = found["epoch"] + 1 if use_up else found["epoch"]
                entry["latest"] = found["epoch"]
            found["workers"].append(worker)
            entry["passes"] = dict([*passes.items(), (key, found)][-_REMEMBERED_PASSES:])
            return int(found["epoch"])

    def use_up(self, epoch: int) -> None:
        """Advances the count, unless another worker has, or another epoch was named meanwhile."""
        with self._entry() as entry:
            if entry["next"] == epoch:
                entry["next"] += 1

    def set_next(self, epoch: int, latest: int | None = None) -> None:
        with self._entry() as entry:
            entry.update(next=epoch, latest=latest, workers_read=get_worker_info() is not None)

    def read(self) -> dict[str, Any]:
        """The "next" pass's epoch, the "latest" one's, and whether the "workers_read" that one."""
        with self._entry() as entry:
            return entry

    @contextmanager
    def _entry(self) -> Iterator[dict[str, Any]]:
        # Each loader process counts alone: ranks that inherit one count need the same epochs.
        parent = multiprocessing.parent_process()
        path = Path(self._folder, str(parent.pid if get_worker_info() and parent else os.getpid()))
        with FileLock(path.with_suffix(".lock")):
            entry = json.loads(path.read_text() if path.exists() else _FIRST_ENTRY)
            yield entry
            path.with_suffix(".new").write_text(json.dumps(entry))
            path.with_suffix(".new").replace(path)


def _remove(folder: str, creator: int) -> None:
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)


_shared: weakref.WeakKeyDictionary[EpochCounter, SharedEpoch] = weakref.WeakKeyDictionary()


def shared_epoch_of(counter: EpochCounter) -> SharedEpoch:
    """One for each random node, so a loader built anew for each epoch also reshuffles."""
    if counter not in _shared:
        _shared[counter] = SharedEpoch()
    return _shared[counter]
