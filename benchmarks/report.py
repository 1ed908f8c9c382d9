"""Results as text, as results.json, and as the tables of docs/benchmarks.md and the README.

`python -m benchmarks.report` writes the tables again from results.json and limits.toml.
"""

import json
import os
import platform
import re
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.harness import Result, Workload
from benchmarks.journal import Summary

ROOT = Path(__file__).parents[1]
RESULTS, LIMITS = ROOT / "benchmarks" / "results.json", ROOT / "benchmarks" / "limits.toml"
PAGES = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"
MOST_SERIAL = 0.1


class Job(NamedTuple):
    title: str
    workload: str
    second_shape: str | None = None
    in_readme: bool = False


JOBS = [
    Job("CSV to shuffled batches", "csv", "csv-mixed", True),
    Job("A click log, with hashing", "click-log", "click-log-names", True),
    Job("JSON Lines", "jsonl", "jsonl-chats", True),
    Job("Parquet to shuffled matrices", "parquet", None, True),
    Job("Parquet, 100 columns in zstd", "parquet-wide", "parquet-mixed"),
    Job("TFRecord", "tfrecord", None, True),
    Job("Writing TFRecord", "write"),
    Job("JPEGs of 500 px, randomly cropped", "images-500", "images-1500", True),
    Job("Large JPEGs, your own scale and bicubic", "images-bicubic"),
    Job("timm's whole training recipe", "images-timm", None, True),
    Job("Segments of FLAC recordings", "audio-segments"),
    Job("JPEGs from a server 50 ms away", "remote-tfrecord", "remote-parquet"),
    Job("Text to packed tokens", "tokenize-fast", "tokenize-fast-short", True),
    Job("Words to padded ids", "words"),
    Job("Arrays in memory", "in-memory"),
    Job("A Hugging Face dataset, shuffled", "indexable"),
    Job("A Python function on each row", "map"),
    Job("A loader on one rank", "loader-csv", "loader-tfrecord"),
]


def summarize(workload: Workload, results: dict[str, Result]) -> Summary:
    summary = {"name": workload.name, "unit": workload.unit, "contenders": {}, "checks": {}}
    if not results:
        return summary
    ours, checks = results["Feedline"], workload.checks(results) if workload.checks else {}
    if (share := ours.serial_share) is not None:
        checks[f"{share:.0%} of the CPU time is serial; at most 10%"] = share <= MOST_SERIAL

    def contender(name: str, result: Result) -> dict[str, Any]:
        ratios = [own / theirs for own, theirs in zip(ours.rates, result.rates)]
        return {
            "rate": float(f"{result.rate:.4g}"),
            "peak_mb": round(result.peak_mb),
            "ratio": round(ours.rate / result.rate, 4),
            "range": [round(min(ratios), 4), round(max(ratios), 4)],
            "target": workload.targets.get(name),
        }

    return summary | {
        "contenders": {name: contender(name, result) for name, result in results.items()},
        "checks": {text: bool(ok) for text, ok in checks.items()},
    }


def _peers(summary: Summary) -> list[tuple[str, dict[str, Any]]]:
    """Those with a target come first, and among them the hardest."""
    peers = [item for item in summary["contenders"].items() if item[0] != "Feedline"]
    return sorted(peers, key=lambda item: (not item[1]["target"], item[1]["ratio"]))


def _reached(peer: dict[str, Any]) -> bool:
    return peer["ratio"] >= (peer["target"] or 0)


def misses(summary: Summary) -> list[str]:
    slow = [
        f"{peer['ratio']:.3f}× ({name}); at least {peer['target']:.3g}×"
        for name, peer in _peers(summary)
        if not _reached(peer)
    ]
    return slow + [text for text, ok in summary["checks"].items() if not ok]


def _rate(summary: Summary) -> str:
    rate, scales = summary["contenders"]["Feedline"]["rate"], ((1e9, "G"), (1e6, "M"), (1e3, "k"))
    scale, letter = next((pair for pair in scales if rate >= 0.9995 * pair[0]), (1, ""))
    return f"{rate / scale:.3g}{letter} {summary['unit']}/s"


def _verdict(ok: bool) -> str:
    return "met" if ok else "**missed**"


def _target(peer: dict[str, Any]) -> str:
    return f"{peer['target']:.3g}×" if peer["target"] else ""


def _ratio_rows(summary: Summary) -> list[list[str]]:
    """A workload without a ratio's target that has checks is told by those alone."""
    peers = _peers(summary)
    if summary["checks"] and not any(peer["target"] for _, peer in peers):
        return []
    rows: list[list[str]] = []
    for name, peer in peers:
        ours = summary["contenders"]["Feedline"]
        own = (
            ["", "", ""] if rows else [f"`{summary['name']}`", _rate(summary), str(ours["peak_mb"])]
        )
        ratio = "{:.3g}× ({:.3g} to {:.3g})".format(peer["ratio"], *peer["range"])
        target = f"{_target(peer)} {_verdict(_reached(peer))}" if peer["target"] else ""
        rows.append([*own, name, str(peer["peak_mb"]), ratio, target])
    return rows


def _check_rows(summary: Summary) -> list[list[str]]:
    """The table of ratios has the peak memory, so that check is shown only where it fails."""
    checks = summary["checks"].items()
    shown = [(text, ok) for text, ok in checks if not (ok and text.startswith("peak memory under"))]
    return [[f"`{summary['name']}`", text, _verdict(ok)] for text, ok in shown]


def as_text(summary: Summary) -> str:
    if "error" in summary:
        return f"{summary['name']} FAILED after {summary['seconds']} s\n{summary['error']}"
    ratios = (
        "  {1:>18} {2:>5} MB  {3:30} {4:>5} MB {5:>24}  {6}".format(*row)
        for row in _ratio_rows(summary)
    )
    checks = ("  {1}: {2}".format(*row) for row in _check_rows(summary))
    return "\n".join([f"{summary['name']} ({summary['seconds']} s)", *ratios, *checks])


def _table(head: str, alignment: str, rows: list[list[str]]) -> str:
    """`alignment` has an `l` or an `r` for each column."""
    rule = ["--:" if side == "r" else "---" for side in alignment]
    return "".join(f"| {' | '.join(row)} |\n" for row in [[head], rule, *rows])


def _hardest_ratio(summary: Summary | None) -> str:
    if summary is None:
        return "not measured"
    _, peer = _peers(summary)[0]
    return f"{peer['ratio']:.3g}×" + ("" if _reached(peer) else " **missed**")


def _job_row(job: Job, measured: dict[str, Summary]) -> list[str]:
    second = _hardest_ratio(measured.get(job.second_shape)) if job.second_shape else ""
    if (summary := measured.get(job.workload)) is None:
        return [job.title, "not measured", "", "", "", "", second]
    (name, peer), peak = _peers(summary)[0], str(summary["contenders"]["Feedline"]["peak_mb"])
    return [job.title, _rate(summary), peak, name, _target(peer), _hardest_ratio(summary), second]


def _readme_row(job: Job, measured: dict[str, Summary]) -> list[str]:
    if (summary := measured.get(job.workload)) is None:
        return [job.title, "not measured", "", ""]
    name, peer = _peers(summary)[0]
    return [job.title, _rate(summary), name, f"{peer['ratio']:.3g}×"]


def _about(run: dict[str, Any]) -> str:
    text = f"Measured at commit {run['commit']}, on {run['machine']}, under {run['software']}.\n"
    for label, names in ("Not measured", run["not_measured"]), ("Failed to run", run["failed"]):
        if names:
            text += f"\n**{label}:** {', '.join(f'`{name}`' for name in names)}.\n"
    return text


def _limits() -> dict[str, str]:
    return tomllib.loads(LIMITS.read_text("utf-8"))


def _sections(run: dict[str, Any]) -> dict[str, str]:
    """The text between each pair of marks in the pages, by the marks' name."""
    measured, limits = run["workloads"], _limits()
    missed = [
        [f"`{name}`", "<br>".join(misses(summary)), limits.get(name, "Not known")]
        for name, summary in measured.items()
        if misses(summary)
    ]
    readme = [_readme_row(job, measured) for job in JOBS if job.in_readme]
    return {
        "run": _about(run),
        "hardest": _table(
            "Job | Feedline | Peak MB | Hardest peer | Target | Ratio | On a second shape",
            "lrrlrrr",
            [_job_row(job, measured) for job in JOBS],
        ),
        "missed": _table("Workload | Missed | Limit", "lll", missed),
        "ratios": _table(
            "Workload | Feedline | Peak MB | Beside | Its peak MB | Ratio (range) | Target",
            "lrrlrrl",
            [row for summary in measured.values() for row in _ratio_rows(summary)],
        ),
        "checks": _table(
            "Workload | Check | Result",
            "lll",
            [row for summary in measured.values() for row in _check_rows(summary)],
        ),
        "headline": f"On {run['machine']}, with origins and exact order on, beside the hardest "
        "peer that we found for each job:\n\n"
        + _table("Job | Feedline | Against | Ratio", "lrlr", readme),
    }


def pages() -> dict[Path, str]:
    """What each page should hold, given results.json and limits.toml."""
    sections = _sections(json.loads(RESULTS.read_text("utf-8")))

    def fill(marks: re.Match[str]) -> str:
        return f"<!-- {marks[1]} -->\n\n{sections[marks[1]]}\n<!-- end of {marks[1]} -->"

    marked = re.compile(r"<!-- (\w+) -->.*?<!-- end of \1 -->", re.S)
    return {page: marked.sub(fill, page.read_text("utf-8")) for page in PAGES}


def write_pages() -> None:
    for page, text in pages().items():
        page.write_text(text, "utf-8")
    for name, summary in json.loads(RESULTS.read_text("utf-8"))["workloads"].items():
        if misses(summary) and name not in _limits():
            print(f"{name} misses a target, and {LIMITS.name} does not say what limits it")


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores ({processor}) and {memory:.0f} GiB"


def _software() -> str:
    peers = "NumPy", "Polars", "PyArrow", "TensorFlow"
    versions = [
        f"{name} {found.version}" for name in peers for found in metadata.distributions(name=name)
    ]
    return ", ".join(
        [platform.system(), f"Python {platform.python_version()}", *dict.fromkeys(versions)]
    )


def publish(commit: str, names: list[str], summaries: dict[str, Summary]) -> None:
    """Replaces all published figures with those of one commit, and names what it lacks."""
    tried = {name: summaries[name] for name in names if name in summaries}
    run = {
        "commit": commit,
        "machine": _machine(),
        "software": _software(),
        "not_measured": [name for name in names if name not in tried],
        "failed": [name for name, summary in tried.items() if "error" in summary],
        "workloads": {name: summary for name, summary in tried.items() if "error" not in summary},
    }
    RESULTS.write_text(json.dumps(run, indent=1) + "\n", "utf-8")
    write_pages()


if __name__ == "__main__":
    write_pages()
