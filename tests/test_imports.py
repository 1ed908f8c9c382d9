"""Imports point one way, and never in a circle."""

import graphlib

import grimp
import pytest

# Each part of the package may import those after it, and those on its own line.
LAYERS = [
    {"cli"},
    {"huggingface", "inspection", "integrations", "testing", "training"},
    {"api"},
    {"profiling"},
    {"sharing", "writing"},
    {"features", "language", "media", "row_random", "strings", "text"},
    {"ops"},
    {"sources"},
    {"formats"},
    {"storage"},
    {"engine"},
    {"state"},
    {"plan"},
    {"data"},
    {"config", "errors", "versions"},
]
DEPTH = {f"feedline.{part}": depth for depth, layer in enumerate(LAYERS) for part in layer}
NATIVE = (
    "from feedline import _native",
    "from feedline._native import",
    "from feedline import _media",
    "from feedline._media import",
)


def part_of(module):
    return ".".join(module.split(".")[:2])


@pytest.fixture(scope="module")
def imports():
    """What each module imports when it runs, but for the exceptions that the design makes."""
    graph = grimp.build_graph("feedline", exclude_type_checking_imports=True, cache_dir=None)

    def excepted(importer, imported):
        if (
            part_of(importer) in ("feedline.api", "feedline.sharing")
            and part_of(imported) == "feedline.integrations"
        ):
            return True  # `to_torch` and its like import their framework on use.
        # The native module has no source, so grimp takes it for a name in the package.
        details = graph.get_import_details(importer=importer, imported=imported)
        return all(d["line_contents"].startswith(NATIVE) for d in details)

    return {
        module: {
            m for m in graph.find_modules_directly_imported_by(module) if not excepted(module, m)
        }
        for module in graph.modules
    }


def test_no_cycle(imports):
    assert "feedline.data.block" in imports["feedline.engine.run"]
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError names the modules.


def test_imports_point_down(imports):
    depth = {module: DEPTH[part_of(module)] for module in imports if module != "feedline"}
    upward = [
        f"{module} imports {other}"
        for module in depth
        for other in imports[module]
        if depth.get(other, -1) < depth[module]
    ]
    assert not upward
