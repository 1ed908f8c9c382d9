"""The benchmarks' bookkeeping. Nothing here depends on a speed."""

import json
import os
import time
from functools import partial

import pytest

from benchmarks import __main__ as command
from benchmarks import report, workloads
from benchmarks.harness import ContenderFailed, Result, Round, Workload, measure


def test_the_published_tables_are_current():
    for page, text in report.pages().items():
        assert page.read_text("utf-8") == text, "run python -m benchmarks.report"


def test_a_run_goes_on_after_a_failure_and_an_interruption(tmp_path, monkeypatch):
    names, measured = ["csv", "parquet", "jsonl", "map"], []
    faults = {"parquet": ValueError("broken"), "jsonl": KeyboardInterrupt()}

    def fixed_rates(workload, *_):
        measured.append(workload.name)
        if workload.name in faults:
            raise faults.pop(workload.name)
        return {
            "Feedline": Result([6e6], 10, {}),
            "easy": Result([1e6], 20, {}),
            "hard": Result([4e6], 30, {}),
        }

    known = {name: Workload(name, None, {}, {"easy": 2, "hard": 2}) for name in names}
    (page := tmp_path / "page.md").write_text(report.PAGES[0].read_text("utf-8"), "utf-8")
    monkeypatch.setattr(workloads, "load", lambda: known)
    monkeypatch.setattr(command, "measure", fixed_rates)
    monkeypatch.setattr(command, "current_commit", lambda: "first")
    monkeypatch.setattr(report, "PAGES", [page])
    monkeypatch.setattr(report, "RESULTS", tmp_path / "results.json")
    publish = ["--data", str(tmp_path), "--publish"]

    with pytest.raises(KeyboardInterrupt):
        command.main(publish)
    assert command.main([*publish, "--minutes", "0"]) == 1
    text = page.read_text("utf-8")
    assert "**Not measured:** `jsonl`, `map`." in text and "**Failed to run:** `parquet`." in text
    assert "| 6M rows/s | 10 | hard | 2× | 1.5× **missed** |" in text

    command.main(publish)
    assert measured == ["csv", "parquet", "jsonl", "parquet", "jsonl", "map"]
    assert list(json.loads(report.RESULTS.read_text())["workloads"]) == names

    monkeypatch.setattr(command, "current_commit", lambda: "second")
    command.main([*publish, "map"])
    assert list(json.loads(report.RESULTS.read_text())["workloads"]) == ["map"]


def faulty(fault, _):
    if fault == "dies":
        os._exit(1)
    if fault == "hangs":
        time.sleep(1)
    return lambda check: Round(1, 1 / (fault != "raises"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("dies", "died"), ("hangs", "no answer"), ("raises", "ZeroDivision"), ("errs", "1.0, not 2")],
)
def test_a_faulty_contender_is_named(fault, message, tmp_path):
    workload = Workload("faulty", lambda _: 2, {"Peer": partial(faulty, fault)}, {})
    with pytest.raises(ContenderFailed, match=f"(?s)Peer.*{message}"):
        measure(workload, tmp_path, 1, timeout=0.1 if fault == "hangs" else 120)
