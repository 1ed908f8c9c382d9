"""Results as text, and as the table and chart of docs/benchmarks.md."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks.harness import Result, Workload

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).parent / "results.json"
Summary = dict[str, Any]


def summarize(workload: Workload, results: dict[str, Result]) -> Summary:
    ours = results["Feedline"]
    return {
        "name": workload.name,
        "unit": workload.unit,
        "contenders": {
            name: {
                "rate": float(f"{result.rate:.4g}"),
                "peak_mb": round(result.peak_mb),
                "ratio": round(ours.rate / result.rate, 4),
                "target": workload.targets.get(name),
            }
            for name, result in results.items()
        },
        "checks": workload.checks(results) if workload.checks else {},
    }


def met(summary: Summary) -> bool:
    ratios = (c["ratio"] >= (c["target"] or 0) for c in summary["contenders"].values())
    return all(ratios) and all(summary["checks"].values())


def _rate(rate: float) -> str:
    return (
        f"{rate / 1e6:.3g}M"
        if rate >= 1e6
        else f"{rate / 1e3:.3g}k"
        if rate >= 1e3
        else f"{rate:.3g}"
    )


def _rows(summary: Summary) -> list[list[str]]:
    rows = []
    for name, c in summary["contenders"].items():
        verdict = (
            f"{c['target']:.3g}× {'met' if c['ratio'] >= c['target'] else '**missed**'}"
            if c["target"]
            else ""
        )
        ratio = "" if name == "Feedline" else f"{c['ratio']:.3g}×"
        rate = f"{_rate(c['rate'])} {summary['unit']}/s"
        rows.append(
            ["" if rows else summary["name"], name, rate, f"{c['peak_mb']} MB", ratio, verdict]
        )
    checks = summary["checks"].items()
    return rows + [["", text, "", "", "", "met" if ok else "**missed**"] for text, ok in checks]


def as_text(summary: Summary) -> str:
    return "\n".join("{:18} {:34} {:>16} {:>8} {:>8}  {}".format(*row) for row in _rows(summary))


def publish(summary: Summary, order: list[str]) -> None:
    known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    known[summary["name"]] = summary
    known = {name: known[name] for name in order if name in known}
    RESULTS.write_text(json.dumps(known, indent=1) + "\n")

    head = ["Workload", "Contender", "Speed", "Peak memory", "Feedline is", "Target"]
    rows = [
        head,
        ["---", "---", "--:", "--:", "--:", "---"],
        *(r for s in known.values() for r in _rows(s)),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = DOCS / "benchmarks.md"
    marked = r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)"
    page.write_text(re.sub(marked, lambda _: table, page.read_text("utf-8"), flags=re.S), "utf-8")
    if summary["name"] == "csv-1024":
        _chart(summary)


def _chart(summary: Summary) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rates = sorted((c["rate"], name) for name, c in summary["contenders"].items())
    figure = Figure(figsize=(7.5, 0.9 + 0.36 * len(rates)), layout="constrained")
    axes = figure.subplots()
    colours = ["#1b6ca8" if name == "Feedline" else "#aab2b9" for _, name in rates]
    bars = axes.barh([name for _, name in rates], [rate for rate, _ in rates], color=colours)
    axes.bar_label(bars, [_rate(rate) for rate, _ in rates], padding=4)
    axes.set_title("CSV to shuffled batches of 1,024, rows per second", loc="left")
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.margins(x=0.1)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedline"}):
        figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None})
