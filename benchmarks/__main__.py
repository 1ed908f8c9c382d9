import argparse
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.harness import measure


def main() -> int:
    known = {
        workload.name: workload
        for module in pkgutil.iter_modules(workloads.__path__)
        for workload in importlib.import_module(f"{workloads.__name__}.{module.name}").WORKLOADS
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Feedline beside its peers."
    )
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "feedline-bench")
    parser.add_argument(
        "--publish", action="store_true", help="update the table and chart in docs/"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload is called {unknown.pop()}")

    arguments.data.mkdir(parents=True, exist_ok=True)
    met = True
    for name in arguments.names or known:
        summary = report.summarize(
            known[name], measure(known[name], arguments.data, arguments.rounds)
        )
        print(report.as_text(summary), flush=True)
        met &= report.met(summary)
        if arguments.publish:
            report.publish(summary, list(known))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
