import argparse
import math
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.harness import ROUNDS, Workload, measure
from benchmarks.journal import Journal, Summary, current_commit


def parse(argv: list[str] | None, known: dict[str, Workload]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Feedline beside its peers. A run goes on from this commit's saved results.",
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    add("--rounds", type=int, default=ROUNDS, help="0 only makes the data and checks the rows")
    add("--again", action="store_true", help="measure even what has a saved result")
    add("--minutes", type=float, default=math.inf, help="start no workload after this time")
    add("--timeout", type=float, default=90, help="seconds for a contender's set-up or round")
    add("--data", type=Path, default=Path(tempfile.gettempdir()) / "feedline-bench")
    add("--publish", action="store_true", help="put this commit's results into the docs")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload is called {unknown.pop()}")
    if arguments.publish and arguments.rounds != ROUNDS:
        parser.error(f"only results of {ROUNDS} rounds are published")
    return arguments


def attempt(workload: Workload, arguments: argparse.Namespace) -> Summary:
    began = time.monotonic()
    try:
        results = measure(workload, arguments.data, arguments.rounds, arguments.timeout)
        summary = report.summarize(workload, results)
    except Exception:
        summary = {"name": workload.name, "error": traceback.format_exc()}
    return summary | {"seconds": round(time.monotonic() - began)}


def main(argv: list[str] | None = None) -> int:
    known = workloads.load()
    arguments = parse(argv, known)
    arguments.data.mkdir(parents=True, exist_ok=True)
    journal = Journal(arguments.data, commit := current_commit(), arguments.rounds)
    deadline, names = time.monotonic() + 60 * arguments.minutes, arguments.names or list(known)
    for name in names:
        if (arguments.again or not journal.has(name)) and time.monotonic() < deadline:
            journal.save(attempt(known[name], arguments))
        if name in journal.summaries:
            print(report.as_text(journal.summaries[name]), flush=True)
    if arguments.publish:
        report.publish(commit, list(known), journal.summaries)
    met = all(journal.has(name) and not report.misses(journal.summaries[name]) for name in names)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
