"""Each module here has a list of `WORKLOADS`."""

import importlib
import pkgutil

from benchmarks.harness import Workload

# A run that is cut short has the modules at the front. Those that are not named come last.
ORDER = [
    "loader",
    "images",
    "audio",
    "remote",
    "language",
    "parquet",
    "click_log",
    "csv",
    "jsonl",
    "tfrecord",
]


def load() -> dict[str, Workload]:
    """All workloads by name, in the order of a run."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    names.sort(key=lambda name: ORDER.index(name) if name in ORDER else len(ORDER))
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
