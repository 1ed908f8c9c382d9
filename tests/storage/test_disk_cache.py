"""`fl.options(disk_cache=...)` gives the server's bytes, whatever has happened to its folder."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import Page, Web, serving

import feedline as fl
from feedline.storage import disk_cache
from feedline.storage.listing import find_files

MIB = 1 << 20
CONTENT = np.random.default_rng(0).bytes(9 * MIB + 5)


@pytest.fixture
def web():
    with serving(Web()) as web:
        web.files = {"/data/a": CONTENT}
        yield web


def read(web, name="/data/a"):
    """The content, and the bytes of it that were fetched."""
    (file,) = find_files(web.url + name)
    web.count_anew()
    return file.content(), web.sent


def pieces_in(folder):
    return sorted(folder.glob("*/*/*/*/*"))


def kept(folder):
    return sum(path.stat().st_size for path in pieces_in(folder))


@pytest.mark.parametrize("limit", [3 * MIB, None])
def test_any_ranges_in_any_order_are_right(web, tmp_path, limit):
    (file,), rng = find_files(f"{web.url}/data/a"), np.random.default_rng(1)
    counts = (2 ** rng.uniform(0, 20, 150)).astype(int).tolist()
    spans = list(zip(rng.integers(0, len(CONTENT), 150).tolist(), counts))

    def is_right(span):
        with fl.options(disk_cache=tmp_path, disk_cache_limit=limit):
            return file.peek(span[1], span[0]) == CONTENT[span[0] : sum(span)]

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [*spans, (0, len(CONTENT))]))
    assert 2 * MIB < kept(tmp_path) <= (limit or len(CONTENT))
    web.count_anew()
    assert all(map(is_right, spans)) and bool(web.requests) == bool(limit)


def test_a_new_version_replaces_the_old(web, tmp_path):
    with fl.options(disk_cache=tmp_path):
        assert [read(web), read(web)] == [(CONTENT, len(CONTENT)), (CONTENT, 0)]
        web.files["/data/a"] = new = CONTENT[::-1]
        assert [read(web), read(web)] == [(new, len(new)), (new, 0)]
    assert kept(tmp_path) == len(new)


def test_a_file_without_a_version_is_not_kept(tmp_path):
    class Unversioned(Page):
        def send_header(self, name, value):
            if name not in ("ETag", "Last-Modified"):
                super().send_header(name, value)

    with serving(Web(Unversioned)) as web, fl.options(disk_cache=tmp_path):
        for content in CONTENT[:MIB], CONTENT[-MIB:]:
            web.files["/data/a"] = content
            assert read(web)[0] == content


def test_damaged_pieces_are_fetched_again(web, tmp_path):
    with fl.options(disk_cache=tmp_path):
        read(web)
        zeroed, cut, lost = [p for p in pieces_in(tmp_path) if p.parent.name == "1"][:3]
        zeroed.write_bytes(bytes(size := zeroed.stat().st_size))
        cut.write_bytes(b"")
        lost.unlink()
        assert [read(web), read(web)] == [(CONTENT, 3 * size), (CONTENT, 0)]


def test_only_idle_files_give_way(web, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SWEEP_PAUSE", 0)
    web.files["/other/b"] = CONTENT
    with fl.options(disk_cache=tmp_path, disk_cache_limit=10 * MIB):
        read(web)
        monkeypatch.setattr(disk_cache, "_folders_in_use", set())  # as in another job
        read(web, "/other/b")
        assert read(web, "/other/b")[1] > 8 * MIB
        for entry in tmp_path.glob("*/*-*"):
            os.utime(entry, (time.time() - 7200,) * 2)
        read(web, "/other/b")
        assert read(web, "/other/b") == (CONTENT, 0)
    with fl.options(disk_cache=tmp_path, disk_cache_limit=2 * MIB):
        assert read(web)[0] == CONTENT and MIB < kept(tmp_path) <= 2 * MIB


KILLED = """
import os, signal, sys
import feedline as fl
from feedline.storage.listing import find_files

calls, replace = iter(range(9, -1, -1)), os.replace
os.replace = lambda *names: replace(*names) if next(calls) else os.kill(os.getpid(), signal.SIGKILL)
with fl.options(disk_cache=sys.argv[2]):
    find_files(sys.argv[1])[0].content()
"""


def test_what_a_killed_process_kept_serves_another(web, tmp_path):
    """It dies with the lock held, and a piece counted and written but not named."""
    command = [sys.executable, "-c", KILLED, f"{web.url}/data/a", tmp_path]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert (before := kept(tmp_path)) == 9 * MIB // 4
    with fl.options(disk_cache=tmp_path):
        assert [read(web), read(web)] == [(CONTENT, len(CONTENT) - before), (CONTENT, 0)]
    assert not list(tmp_path.rglob("draft"))


@pytest.mark.parametrize("folder", [True, "", "s3://bucket/cache"])
def test_the_cache_must_be_a_local_folder(folder):
    with pytest.raises((TypeError, ValueError), match="folder"), fl.options(disk_cache=folder):
        pass
