"""Arrays and token files are mapped, whatever their number and the number of streams."""

import ast
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.sources import mapped_files

FILES, ROWS = 100, 16


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Row r of file f holds the number f * ROWS + r."""
    folder = tmp_path_factory.mktemp("mapped")
    fl.from_tensor_slices({"input_ids": np.ones((ROWS, 1), np.int32)}).write_tokens(folder / "seed")
    for number in range(FILES):
        rows = np.arange(number * ROWS, (number + 1) * ROWS, dtype=np.int32)[:, None]
        np.save(folder / f"{number:03}.npy", rows)
        rows.tofile(folder / f"{number:03}.bin")
        shutil.copy(folder / "seed.idx", folder / f"{number:03}.idx")
    return folder


@pytest.fixture(params=["npy", "tokens"])
def rows(request, folder):
    if request.param == "npy":
        return fl.read_npy(f"{folder}/*.npy")
    return fl.read_tokens(f"{folder}/???.bin", length=1).map_batches(lambda rows: rows["input_ids"])


def numbers(batches):
    return sorted(np.concatenate([np.ravel(batch) for batch in batches]).tolist())


def test_streams_over_many_files_need_few_descriptors(rows):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    batches = rows.shuffle().batch(64)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 40, limits[1]))
    try:
        plain, loaded = numbers(batches), numbers(fl.Loader(batches, streams=32))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert plain == loaded == list(range(FILES * ROWS))


def test_a_run_keeps_a_bounded_set_of_maps_and_frees_it(folder, monkeypatch):
    def maps():
        return sum(m.path.startswith(str(folder)) for m in psutil.Process().memory_maps())

    monkeypatch.setattr(mapped_files, "_MOST_MAPPED", 10)
    arrays = [fl.read_npy(f"{folder}/*.npy").shuffle(seed=seed).batch(400) for seed in range(3)]
    with fl.options(threads=1), fl.zip(*arrays).iterator() as iterator:
        assert 0 < max(maps() for _ in iterator) <= 12  # A thread may hold one that was let go.
    assert maps() == 0


def test_headers_are_parsed_by_one_thread_at_a_time(folder, monkeypatch):
    """On Python 3.11, two threads in `ast` at once can raise SystemError."""
    inside, company, parse = [], [], ast.literal_eval

    def watched(text):
        inside.append(None)
        time.sleep(0.002)
        company.append(len(inside))
        inside.pop()
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", watched)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fl.read_npy, sorted(folder.glob("00*.npy"))))
    assert company == [1] * 10


@pytest.mark.parametrize("shorter", [True, False])
@pytest.mark.parametrize("name", ["a.npy", "a.bin", "a.idx"])
def test_a_file_that_is_rewritten_during_a_pass_is_an_error(tmp_path, name, shorter):
    ones, path = np.ones((4000, 64), np.int32), tmp_path / name
    np.save(tmp_path / "a.npy", ones)
    fl.from_tensor_slices({"input_ids": ones}).write_tokens(tmp_path / "a")
    source = fl.read_npy(path) if name == "a.npy" else fl.read_tokens(tmp_path / "a.bin")
    with fl.options(threads=1, block_rows=8), pytest.raises(fl.DataError, match="changed") as error:
        for step, batch in enumerate(source.batch(8)):
            assert ((batch if name == "a.npy" else batch["input_ids"]) == 1).all()
            if step == 2:  # What is being read ahead lies well within the part that is kept.
                with open(path, "r+b") as file:
                    file.truncate(path.stat().st_size * 7 // 8) if shorter else file.write(b"new")
    assert name in str(error.value)


CUT_SHORT = """
import faulthandler, os, sys, numpy as np, feedline as fl
from feedline.sources import mapped_files
check, ones = mapped_files.check_unchanged, np.ones((4000, 64), np.int32)
faulthandler.enable()

def cut_after_the_check(files):
    check(files)
    checks.append(files)
    if len(checks) == 5:  # before the third copy
        os.truncate(name, 0)

mapped_files.check_unchanged = cut_after_the_check
for name in "a.npy", "a.bin", "a.idx":
    np.save("a.npy", ones)
    fl.from_tensor_slices({"input_ids": ones}).write_tokens("a", overwrite=True)
    rows = fl.read_npy(name) if name == "a.npy" else fl.read_tokens("a.bin").as_tuple("input_ids")
    checks = []
    try:
        with fl.options(threads=1, block_rows=8):
            for batch in rows.padded_batch(8):
                assert (np.asarray(batch) == 1).all()
    except fl.DataError as error:
        print(name in str(error) and "changed" in str(error), flush=True)

foreign = np.memmap("a.npy", "u1", "w+", shape=9000)
os.truncate("a.npy", 0)
foreign.sum()
"""


def test_a_file_that_is_cut_short_during_a_copy_is_an_error_and_other_faults_stay(tmp_path):
    command = [sys.executable, "-c", CUT_SHORT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True"] * 3, done.stderr
    assert done.returncode == -signal.SIGBUS and done.stderr.count("Bus error") == 1
