"""Whichever read, write or listing of a job fails, once or for good, the job gives the right rows
or that error. It leaves no thread, descriptor or draft behind, and it can go on afterwards."""

import errno
import gzip
import itertools
import os
import shutil
import threading
import time
from contextlib import contextmanager

import pytest

import feedline as fl
from feedline import _native
from feedline.storage import restart_points
from feedline.storage.outputs import LocalOutput
from feedline.storage.store import Store

CALLS = {
    Store: ["read", "load", "find", "list_folder", "create", "rename", "sync"],
    LocalOutput: ["write", "finish"],
}


class Disk:
    """Counts the calls, and fails those with the numbers in `failing`."""

    def __init__(self, monkeypatch):
        self.failing, self.calls, self.failed = (), itertools.count(), False
        for owner, names in CALLS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._unreliable(getattr(owner, name)))
        # The kernel gives None for any failure, and the caller then reads through the store.
        kernel = _native.read_ranges
        monkeypatch.setattr(_native, "read_ranges", lambda r: None if self._fails() else kernel(r))
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def _fails(self):
        fails = next(self.calls) in self.failing
        self.failed |= fails
        return fails

    def _unreliable(self, function):
        def call(*arguments, **keywords):
            if self._fails():
                raise OSError(errno.EIO, "the disk failed")
            return function(*arguments, **keywords)

        return call

    @contextmanager
    def failing_at(self, number, for_good):
        self.calls, self.failed = itertools.count(), False
        self.failing, before = range(number, 10**9 if for_good else number + 1), resources()
        try:
            yield
        except (OSError, fl.DataError) as error:
            assert "the disk failed" in str(error)
        finally:
            self.failing = ()
        deadline = time.monotonic() + 10
        while (leaked := resources() - before) and time.monotonic() < deadline:
            time.sleep(0.005)
        assert not leaked, f"after call {number} failed"


def resources():
    return {*threading.enumerate(), *os.listdir("/dev/fd")}


@pytest.fixture
def disk(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(restart_points, "SPACING", 500)
    return Disk(monkeypatch)


@pytest.mark.parametrize("for_good", [False, True])
def test_a_loader(tmp_path, disk, for_good):
    (folder := tmp_path / "data").mkdir()
    lines = [b"%d\n" % n for n in range(90)]
    (folder / "a.txt").write_bytes(b"".join(lines[:50]))
    (folder / "b.txt.gz").write_bytes(b"".join(map(gzip.compress, lines[50:])))

    def new_loader():
        rows = fl.read_text(folder / "*").filter(lambda line: int(line) % 3 > 0)
        return fl.Loader(rows.shuffle(seed=1).batch(10), streams=2)

    expected = [list(batch) for batch in new_loader()]
    kept = [n for n in range(90) if n % 3]
    assert sorted(int(line) for batch in expected for line in batch) == kept
    for number in itertools.count():
        for hidden in folder.glob(".*"):
            hidden.unlink()
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        loader, batches = None, []
        with disk.failing_at(number, for_good):
            loader = new_loader()
            len(loader)
            for batch in loader:
                batches.append(list(batch))
        if not disk.failed:
            break
        assert not list(tmp_path.rglob("*.new"))
        if len(batches) < len(expected):
            resumed = new_loader()
            if loader is not None:
                resumed.load_state_dict(loader.state_dict())
            batches += map(list, resumed)
        assert batches == expected, f"after call {number} failed"
    assert number > 10 and batches == expected
    assert list(folder.glob(".*.index.json")) and list(folder.glob(".*.restarts"))
    assert list(folder.glob(".*.counts"))


@pytest.mark.parametrize("for_good", [False, True])
def test_a_shard_writer(tmp_path, disk, for_good):
    folder, old, new = tmp_path / "data", list(range(6)), list(range(10, 30))

    def write(rows):
        dataset = fl.from_tensor_slices({"n": rows})
        dataset.write_csv(folder / "part", shards=2, compression="gzip", overwrite=True)

    def stored():
        return sorted(row["n"] for row in fl.read_csv(folder / "part-*"))

    for number in itertools.count():
        write(old)
        assert stored() == old and not [*folder.glob("*.new"), *folder.glob("*.old")]
        written = False
        with disk.failing_at(number, for_good):
            write(new)
            written = True
        assert not list(folder.glob("*.new"))
        try:
            assert stored() in ([new] if written else [old, new])
        except (FileNotFoundError, fl.DataError):  # Shards are missing, if renames stay broken.
            assert for_good and not written and len(list(folder.glob("part-*"))) < 2
        if not disk.failed:
            break
    assert number > 10 and written
