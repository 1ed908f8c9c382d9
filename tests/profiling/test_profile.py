"""Stages spend time on a clock that the tests turn, so no result depends on the machine."""

import itertools
import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import elements

import feedline as fl
from feedline.profiling import timer


@pytest.fixture
def spend(monkeypatch):
    """Makes functions that take so many seconds for each call. Each thread has its own clock."""
    clock = threading.local()

    def now():
        return getattr(clock, "now", 0)

    def spend(seconds, result=lambda x: x):
        def work(x):
            clock.now = now() + seconds
            return result(x)

        return work

    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=now))
    return spend


def times(profile):
    return [(stage.name, stage.own_seconds, stage.waiting_seconds) for stage in profile.stages]


def test_rows_own_time_and_waiting_time(spend):
    ds = fl.range(100).map(spend(3)).filter(spend(1, lambda x: x < 50)).batch(8).map(spend(2))
    profile = ds.profile(seconds=None)
    assert times(profile) == [
        ("range", 0, 0),
        ("map", 300, 0),
        ("filter", 100, 300),
        ("batch", 0, 400),
        ("map", 14, 400),
        ("delivery", 0, 414),
    ]
    counts = [(stage.elements, stage.rows) for stage in profile.stages]
    assert counts == [(100, 100), (100, 100), (50, 50), (7, 50), (7, 50), (7, 50)]
    assert (profile.bottleneck, profile.seconds, profile.complete) == (profile.stages[1], 414, True)
    assert "use map_batches" in profile.advice[0] and "use filter_batches" in profile.advice[1]
    (marked,) = [line.split() for line in repr(profile).splitlines() if "<- bottleneck" in line]
    assert marked[:5] == ["map(fn='work')", "100", "100", "300.000", "0.000"]


def test_the_bottleneck_is_on_the_busiest_thread(spend):
    ds = fl.range(10).map(spend(4)).map(spend(3)).prefetch().map(spend(5))
    profile = ds.profile(seconds=None)
    assert [own for _, own, _ in times(profile)] == [0, 40, 30, 0, 50, 0]
    assert profile.bottleneck is profile.stages[1]


def test_waiting_for_a_prefetch_is_not_its_own_time():
    prefetch = fl.range(1000).map(lambda x: x).prefetch().profile().stages[2]
    assert prefetch.own_seconds == 0 < prefetch.waiting_seconds


def test_a_parallel_stage_is_not_charged_for_its_input_or_its_background_work(spend):
    ds = fl.range(20).map(spend(1)).map(spend(9), num_parallel_calls=2)
    assert times(ds.profile(seconds=None))[1:3] == [("map", 20, 0), ("map", 0, 20)]


def test_functions_of_batches_are_not_told_to_batch(spend):
    for ds in fl.range(64).batch(8).map(spend(1)), fl.range(64).map_batches(spend(1)):
        (advice,) = ds.profile(seconds=None).advice
        assert "num_parallel_calls" in advice and "use map_batches" not in advice


def test_limits(spend):
    endless = fl.range(7).repeat()
    profile = endless.batch(2).profile(elements=25)
    assert (profile.stages[-1].elements, profile.stages[-1].rows) == (25, 50)
    assert not profile.complete and "stopped at the limit" in repr(profile)

    starved = endless.map(spend(1)).filter(lambda x: False).batch(2).profile(seconds=30)
    assert starved.stages[-1].elements == 0 and 30 <= starved.seconds < 40
    assert starved.bottleneck.name == "map" and "0 elements" in repr(starved)

    for arguments, message in [
        ({"seconds": None}, "endless"),
        ({"seconds": 0}, "seconds must be a positive number"),
        ({"elements": 0}, "elements must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            endless.profile(**arguments)


def test_it_runs_epoch_0_and_leaves_nothing_behind(spend):
    seen, threads = [], set(threading.enumerate())
    ds = fl.range(50).shuffle(10).map(spend(1, lambda x: seen.append(x) or x)).prefetch()
    ds.profile(seconds=None)
    assert seen[:] == elements(ds, epoch=0) == list(ds)
    cached = ds.cache()
    assert not cached.profile(seconds=3).complete
    assert elements(cached) == seen[:50]
    assert set(threading.enumerate()) <= threads


def test_errors_reach_the_caller(save):
    with pytest.raises(fl.DataError, match="line 3"):
        fl.read_csv(save("a,b\n1,2\n3\n")).batch(2).profile()


def test_branches_and_nested_datasets():
    numbers = fl.range(6)
    ds = fl.zip(numbers, numbers).flat_map(lambda a, b: fl.range(a))
    counts = [(stage.name, stage.elements) for stage in ds.profile().stages]
    assert counts == [("range", 12), ("zip", 6), ("flat_map", 15), ("delivery", 15)]
    assert fl.range(0).profile().complete


def clumps(ds):
    return [note for note in ds.profile(seconds=None).advice if "buffer is too small" in note]


@pytest.mark.parametrize("classes", [2, 10, 500])
def test_a_buffer_too_small_for_sorted_labels(classes):
    labels = np.arange(40_000) * classes // 40_000
    noise = np.random.default_rng(0).integers(0, classes, len(labels))
    rows = fl.from_tensor_slices({"id": np.arange(len(labels)), "label": labels, "noise": noise})
    (note,) = clumps(rows.shuffle(300).batch(32))
    assert "shuffle(300)" in note and "in field 'label'. " in note
    for mixed in rows.shuffle(), rows.shuffle(20_000), rows.shuffle().shuffle(10), rows:
        assert not clumps(mixed.batch(32))


def test_a_shuffle_that_distribute_has_taken_over():
    rows = fl.from_tensor_slices({"label": np.arange(2_000_000) // 1_000_000})
    assert "shuffle(2)" in clumps(rows.shuffle(2).distribute(0, 16).batch(32))[0]


def test_labels_that_are_parsed_after_the_shuffle(save):
    lines = fl.read_text(save("".join(f"{i},{'ab'[i // 500]}\n" for i in range(1000))))
    ds = lines.shuffle(20).map(lambda line: tuple(fl.decode_csv(line, [0, ""])))
    assert "in field '1'. " in clumps(ds.padded_batch(16, drop_remainder=True))[0]


def test_the_trace_nests_spans_within_threads(tmp_path):
    profile = fl.range(500).map(lambda x: x).prefetch().batch(4).profile()
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert {span["name"] for span in spans} == {stage.description for stage in profile.stages}
    threads = {event["tid"] for event in events if event["ph"] == "M"}
    assert threads == {span["tid"] for span in spans} == {1, 2}
    for outer, inner in itertools.combinations(spans, 2):
        end = outer["ts"] + outer["dur"]
        if outer["tid"] == inner["tid"] and inner["ts"] < end - 0.01:
            assert inner["ts"] + inner["dur"] <= end + 0.01


def test_names_stay_text():
    name = "<b>\x1b"
    ds = fl.from_tensor_slices({name: np.arange(2000) // 1000}).select(name).shuffle(10)
    profile = ds.profile()
    assert "<b>" in repr(profile) and "\x1b" not in repr(profile)
    assert "<b>" not in profile._repr_html_() and profile._repr_html_().count("&lt;b&gt;") >= 2


def test_fetching_tokens_is_work_and_not_waiting(tmp_path):
    np.arange(100, dtype=np.uint16).tofile(tmp_path / "t.bin")
    tokens = fl.read_tokens(tmp_path / "t.bin", dtype="uint16", length=10).profile()
    assert tokens.stages[1].own_seconds > 0


def test_advice_for_a_slow_indexable(spend):
    class Rows(list):
        __getitem__ = staticmethod(spend(1))

    (advice,) = fl.from_indexable(Rows(range(4))).batch(2).profile(seconds=None).advice
    assert "workers=n" in advice and "fetch_batches" not in advice


def test_a_slow_tokenizer_is_named(spend, monkeypatch):
    pytest.importorskip("tokenizers")
    from tokenizers import Tokenizer, models

    from feedline.language.tokenize import Tokenize

    tokenizer = Tokenizer(models.WordLevel({"a": 0}, "a"))
    decide = Tokenize._holds_chats  # It runs on the consumer's thread, whose clock counts.
    monkeypatch.setattr(Tokenize, "_holds_chats", lambda *args: spend(5)(decide(*args)))
    texts = fl.from_tensor_slices(["a"] * 8)
    assert "tokenizers 1.0" in str(texts.tokenize(tokenizer).batch(4).profile())
    assert "tokenizers 1.0" not in str(texts.tokenize(lambda t: [[0]] * len(t)).batch(4).profile())
