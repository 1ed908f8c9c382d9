import io
import sys
import threading

import pytest

import feedline as fl
from feedline.engine import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.drawn.set()


@pytest.fixture
def terminal(monkeypatch):
    """Call it within the test, since pytest sets `sys.stderr` after the fixtures."""

    def attach():
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    return attach


def rows():
    return fl.from_tensor_slices({"input_ids": [[1, 2]] * 1200})


WORK = {
    "count": ("Counting 1,200 rows", lambda d: rows().filter(bool).count()),
    "loader": (
        "Counting 100% of 1,200 rows",
        lambda d: len(fl.Loader(rows().filter(bool).shuffle().batch(4), streams=2)),
    ),
    "index": ("Counting 2 rows", lambda d: fl.read_text(d / "a.txt").count()),
    "cache": ("Caching 100% of 1,200 rows", lambda d: list(rows().cache(d / "cache"))),
    "statistics": ("Fitting 100% of 1,200 rows", lambda d: fl.Statistics.fit(rows())),
    "words": ("Fitting 100% of 1,200 rows", lambda d: fl.Vocabulary.build(rows().batch(7))),
    "encoder": ("Fitting 100% of 1,200 rows", lambda d: fl.TableEncoder.fit(rows(), "input_ids")),
    "shards": ("Writing 100% of 1,200 rows", lambda d: rows().batch(7).write_jsonl(d / "out", 3)),
    "tokens": ("Writing 100% of 1,200 rows", lambda d: rows().write_tokens(d / "out")),
}


@pytest.mark.parametrize("name", WORK)
def test_long_work_reports_when_asked_and_a_log_is_otherwise_left_alone(name, tmp_path, capsys):
    expected, work = WORK[name]
    for wanted in None, False, True:
        (folder := tmp_path / str(wanted)).mkdir()
        (folder / "a.txt").write_text("a\nb\n")
        with fl.options(progress=wanted):
            work(folder)
        out, err = capsys.readouterr()
        assert not out
        assert err.splitlines()[-1].startswith(expected) if wanted else not err


def test_a_terminal_gets_one_bar_during_a_stall_and_is_left_clean(terminal, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "DELAY", 0.001)
    screen = terminal()
    stalled = fl.range(3).map(lambda n: {"drawn": screen.drawn.wait(30)}).cache()
    stalled.write_csv(tmp_path / "out")
    *drawings, erased, end = screen.getvalue().split("\r")[1:]
    assert drawings and all(line.startswith("Writing ") for line in drawings)
    assert erased.isspace() and not end and "\n" not in screen.getvalue()
    assert "feedline-progress" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(("rank", "wanted", "delay"), [(0, None, 60), (1, None, 0), (0, False, 0)])
def test_no_bar_for_short_work_on_other_ranks_or_when_refused(
    terminal, monkeypatch, tmp_path, rank, wanted, delay
):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")
    screen = terminal()
    with fl.options(progress=wanted):
        list(rows().cache())
        rows().write_jsonl(tmp_path / "out")
    assert not screen.getvalue()


@pytest.mark.parametrize(("reading", "training", "shown"), [(1, 0, True), (1, 5, False)])
def test_a_cache_shows_a_bar_only_to_a_loop_that_waits(
    terminal, monkeypatch, reading, training, shown
):
    clock = []
    monkeypatch.setattr(progress, "monotonic", lambda: sum(clock))
    screen = terminal()
    with fl.options(block_rows=1):
        for _ in fl.range(9).map(lambda n: clock.append(reading) or n).cache():
            clock.append(training)
    assert ("Caching" in screen.getvalue()) == shown


def test_progress_is_true_false_or_none():
    with pytest.raises(ValueError, match="progress must be True or False"):
        fl.options(progress="yes").__enter__()
