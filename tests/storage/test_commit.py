"""Drafts and outputs: under forks, kills, full disks and mounts of object stores."""

import builtins
import errno
import os
import resource
import signal

import numpy as np
import pytest
from support import elements

import feedline as fl
from feedline.storage import outputs
from feedline.storage.commit import remove_dead_drafts, replacing, write_atomically
from feedline.storage.locations import store_for
from feedline.storage.store import Store

ROWS = fl.from_tensor_slices({"n": np.arange(20)})


def in_child(work):
    """Runs a function in a forked child, and gives the child's exit code."""
    if not (child := os.fork()):
        try:
            work()
        except RuntimeError:
            os._exit(2)
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_killed_writers_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    store, path = Store(), str(tmp_path / "cache")

    def killed():
        with replacing(store, path) as output:
            output.write(b"dead")
            os.kill(os.getpid(), signal.SIGKILL)

    assert in_child(killed) == -signal.SIGKILL
    with replacing(store, path) as output:
        output.write(b"live")
        assert len(os.listdir(tmp_path)) == 2
        remove_dead_drafts(store, path)
        assert [draft.read_bytes() for draft in tmp_path.iterdir()] == [b"live"]
    assert os.listdir(tmp_path) == ["cache"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_forked_child_leaves_its_parents_drafts_alone(tmp_path, remote):
    path = f"{'memory://' * remote}{tmp_path}/a"
    with fl.TFRecordWriter(path) as writer:
        writer.write(b"a" * (2 << 20))
        assert in_child(lambda: writer.__exit__(SystemExit, SystemExit(), None)) == 0
        assert in_child(writer.close) == in_child(lambda: writer.write(bytes(2 << 20))) == 2
        assert not store_for(path)[0].find(path)
        writer.write(b"b")
    assert [record[:1] for record in fl.read_records(path)] == [b"a", b"b"]


def test_a_held_file_outlives_its_replacement(tmp_path):
    store, path = Store(), str(tmp_path / "a")
    assert store.hold(path) is None
    write_atomically(store, path, b"old")
    held, listed = store.hold(path), store.find(path)
    write_atomically(store, path, b"newer")
    assert held.content() == b"old"
    with pytest.raises(fl.DataError, match="changed"):
        listed.content()


def test_running_out_of_room_names_the_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match=f"File too large: '{tmp_path}/.train-"):
            ROWS.write_csv(tmp_path / "train")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("descriptors", [100, 1])
@pytest.mark.parametrize("can_reopen", [True, False])
def test_mounts_that_cannot_reopen_a_file(tmp_path, monkeypatch, descriptors, can_reopen):
    def mounted(path, mode="r", *given, opener=open, **named):
        if not can_reopen and str(path).startswith(str(tmp_path)) and mode[:2] in ("r+", "ab"):
            raise OSError(errno.EPERM, "Operation not permitted")
        return opener(path, mode, *given, **named)

    monkeypatch.setattr(builtins, "open", mounted)
    monkeypatch.setattr(outputs, "_descriptor_budget", lambda: descriptors)
    for kind in "tfrecord", "parquet":
        with fl.options(block_rows=3):
            paths = getattr(ROWS, f"write_{kind}")(tmp_path / "t", 4)
        assert elements(getattr(fl, f"read_{kind}")(paths, cycle_length=4)) == elements(ROWS)


def test_writing_tokens_removes_the_drafts_of_a_killed_write(tmp_path):
    for name in "train.bin", "train.idx", "other.bin":
        (tmp_path / f".{name}.0123456789ab.new").write_bytes(b"left")
    fl.from_tensor_slices({"input_ids": [[1, 2]]}).write_tokens(tmp_path / "train")
    assert [path.name for path in tmp_path.glob(".*")] == [".other.bin.0123456789ab.new"]
