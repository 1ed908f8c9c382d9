import gc
import os
from pathlib import Path

import pytest

from benchmarks.offline import OFFLINE
from feedline import _native
from feedline.storage.store import Store

os.environ |= OFFLINE
pytest.register_assert_rewrite("support")
pytest_plugins = ["hostile"]


def pytest_collection_modifyitems(items):
    for item in items:
        if "tf" in item.fixturenames:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would otherwise walk all the frameworks' objects.


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def shared_data():
    """Real public files, which are not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("FEEDLINE_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the real data files are absent; set FEEDLINE_TEST_DATA to their folder")
    return folder


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each piece that has been read from a local file."""
    sizes, read, read_ranges = [], Store.read, _native.read_ranges

    def counting(*arguments, **keywords):
        for piece in read(*arguments, **keywords):
            sizes.append(len(piece))
            yield piece

    def counting_ranges(ranges):
        sizes.extend(stop - start for *_, start, stop in ranges)
        return read_ranges(ranges)

    monkeypatch.setattr(Store, "read", counting)
    monkeypatch.setattr(_native, "read_ranges", counting_ranges)
    monkeypatch.setattr("feedline.formats.parquet.arrow_file._DESCRIPTORS", 0)  # or PyArrow reads
    return sizes


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, exactly, and returns its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
