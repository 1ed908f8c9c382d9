"""Ways in which threads could keep a program from going on or from ending."""

import gc
import os
import queue
import subprocess
import sys
import threading
import time

import pytest
from support import elements, plain

import feedline as fl
from feedline.engine import executor

BLOCKED = """
import queue, signal, sys, threading, time, os, feedline as fl
signal.signal(signal.SIGINT, signal.default_int_handler)
waiting = queue.Queue(); waiting.put(1)
it = iter({})
next(it); time.sleep(0.1)
if sys.argv[1] == "interrupt":
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try: next(it)
    except KeyboardInterrupt: print("interrupted")
"""


@pytest.mark.parametrize(
    ("dataset", "ending"),
    [
        ("fl.from_generator(lambda: iter(waiting.get, None)).prefetch()", "exit"),
        ("fl.from_generator(lambda: iter(waiting.get, None)).prefetch()", "interrupt"),
        ("fl.range(9).map(lambda n: n and waiting.get() + waiting.get(), 2)", "interrupt"),
    ],
)
@pytest.mark.slow
def test_a_thread_that_waits_in_a_users_function_is_left_behind(dataset, ending):
    command = [sys.executable, "-c", BLOCKED.format(dataset), ending]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == "interrupted" * (ending == "interrupt")


IN_A_KERNEL = """
import sys, threading, time, types
from feedline import _native

def sort():
    while True:
        _native.permutations([1], 200_000)

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

threading.Thread(target=sort, daemon=True).start()
sys.modules["late"] = types.SimpleNamespace(value=SlowToFree())
"""


@pytest.mark.slow
def test_a_kernel_that_returns_while_python_shuts_down_does_not_abort_the_process():
    done = subprocess.run([sys.executable, "-c", IN_A_KERNEL], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_break_and_close_return_while_prefetch_is_blocked(monkeypatch):
    monkeypatch.setattr(executor, "GRACE", 0.01)
    waiting = queue.Queue()
    dataset = fl.from_generator(lambda: iter(waiting.get, None)).prefetch()
    waiting.put(1)
    for first in dataset:  # noqa: B007
        break
    waiting.put(None)  # It ends the first pass's generator, if that has come to wait.
    blocked = queue.Queue()
    blocked.put(2)
    with fl.from_generator(lambda: iter(blocked.get, None)).prefetch().iterator() as iterator:
        second = next(iterator)
    blocked.put(None)
    assert (first, second) == (1, 2)


def test_an_iterator_may_be_collected_on_its_own_thread():
    dropped, collected = threading.Event(), threading.Event()

    def collect(n):
        if n and not collected.is_set():
            dropped.wait(30)
            gc.collect()
            collected.set()
        return n

    before = set(threading.enumerate())
    cycle = [iter(fl.range(99).map(collect, 2).prefetch())]
    cycle.append(cycle)
    next(cycle[0])
    started = set(threading.enumerate()) - before
    del cycle
    dropped.set()
    assert collected.wait(30)
    for thread in started:
        thread.join(30)
    assert started and not any(thread.is_alive() for thread in started)


# An interrupt may land in a generator that is being closed, where Python can only report it.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_line_of_the_executor_loses_no_row(save):
    dataset = (
        fl.read_text(save("".join(f"{n}\n" for n in range(40)), "n.txt")).shuffle(2).prefetch()
    )
    expected = elements(dataset)
    for line in range(1, 150, 2):
        countdown = iter(range(line, -1, -1))

        def interrupt(frame, event, _, countdown=countdown):
            if frame.f_code.co_filename not in (executor.__file__, threading.__file__):
                return
            # Python checks for signals at calls, and never while it leaves a `with` block.
            if event == "call" and next(countdown, None) == 0:
                raise KeyboardInterrupt
            return

        rows = []
        with fl.options(block_rows=4), dataset.iterator(0) as iterator:
            sys.settrace(interrupt)
            try:
                rows.extend(iterator)
            except (KeyboardInterrupt, RuntimeError):
                sys.settrace(None)
                rows.extend(iterator)
            finally:
                sys.settrace(None)
        assert rows == expected, line


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_goes_on_and_leaves_its_parents_cache_alone(save, tmp_path):
    path = save("".join(f"{n}\n" for n in range(3000)), "n.txt")
    dataset = fl.read_text(path).cache(tmp_path / "c").shuffle(9).prefetch()
    expected = elements(fl.read_text(path).shuffle(9))
    with fl.options(block_rows=50):
        next(iterator := iter(dataset))
    if not (child := os.fork()):
        same = False
        try:
            same = plain(list(iterator)) == expected[1:]
            del iterator
            gc.collect()
        finally:
            os._exit(not same)
    deadline = time.monotonic() + 60
    while not (ended := os.waitpid(child, os.WNOHANG))[0] and time.monotonic() < deadline:
        time.sleep(0.01)
    if not ended[0]:
        os.kill(child, 9)
    assert ended == (child, 0) and plain(list(iterator)) == expected[1:]
    assert sorted(os.listdir(tmp_path)) == ["c.feedline-cache", "n.txt"]
