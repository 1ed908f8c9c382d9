"""What is downloaded ahead of its use counts against the memory limit."""

import io
import secrets
import threading
from weakref import ref

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.engine.executor import Executor
from feedline.engine.run import Run
from feedline.formats.parquet import arrow_file
from feedline.formats.parquet.arrow_file import ArrowFile
from feedline.storage.listing import find_files
from feedline.storage.remote import RemoteStore

MIB = 1 << 20


@pytest.fixture
def put():
    files, folder = fsspec.filesystem("memory"), f"memory://{secrets.token_hex(4)}"

    def put(name, content):
        files.pipe(f"{folder}/{name}", content)
        return f"{folder}/{name}"

    yield put
    files.rm(folder, recursive=True)


@pytest.fixture
def downloaded(monkeypatch):
    """The size of each request. Tasks run as they are started, so none is still on its way."""
    sizes, download = [], RemoteStore.download

    def counting(store, file, span):
        sizes.append(len(span))
        return download(store, file, span)

    monkeypatch.setattr(RemoteStore, "download", counting)
    monkeypatch.setattr(Executor, "start", lambda _, task: task.run() or task)
    return sizes


def in_a_task(run, work):
    (result,) = run.map(lambda _: work(), [None], size_of=lambda _: 0)
    return result


def test_files_that_are_read_side_by_side_stay_within_the_limit(put, downloaded):
    files = [find_files(put(str(n), bytes(12 * MIB)))[0] for n in range(6)]
    with fl.options(memory_limit=4 * MIB), Run.start(fl.range(1)._plan) as run:
        readers, used, ahead = [file.read(step=1 << 16) for file in files], 0, []
        for _ in range(12 * 16):
            used += in_a_task(run, lambda: sum(len(next(pieces)) for pieces in readers))
            ahead.append(sum(downloaded) - used)
    assert used == 72 * MIB and MIB < max(ahead) <= 4 * MIB


def test_a_full_budget_leaves_one_request_at_a_time(put, downloaded):
    (file,) = find_files(put("a", bytes(24 * MIB)))

    def requests(taken):
        downloaded.clear()
        with Run.start(fl.range(1)._plan) as run:
            run.shared.budget.add(taken)
            pieces = file.read()
            in_a_task(run, lambda: (next(pieces), next(pieces)))
            return len(downloaded)

    assert (requests(0), requests(1 << 30)) == (1 + 4, 1 + 1)


def test_parquet_columns_count_while_their_reader_holds_them(put):
    pq.write_table(pa.table({"n": np.arange(300_000)}), stream := io.BytesIO())
    (file,) = find_files(put("a.parquet", stream.getvalue()))
    with Run.start(fl.range(1)._plan) as run:
        held = in_a_task(run, lambda: ArrowFile(file, [range(1000), range(MIB, MIB + 500)]))
        assert run.shared.budget.used == 1500
        del held
        assert run.shared.budget.used == 0


def shards_in(put, files, rows):
    """Each Parquet file is one row group, with rows of 100 kB."""
    values = np.random.default_rng(0).integers(0, 255, (rows, 100_000), np.uint8)
    table, stream = pa.table({"jpg": list(map(bytes, values))}), io.BytesIO()
    pq.write_table(table, stream, use_dictionary=False, write_batch_size=1, data_page_size=1)
    return fl.read_parquet([put(f"{n}.parquet", stream.getvalue()) for n in range(files)])


def test_distribute_gives_its_first_row_before_its_share_has_come(put, monkeypatch):
    share, download = shards_in(put, 4, 30).distribute(0, 2), RemoteStore.download
    first_row_came, waited_in_vain = threading.Event(), []

    def slow_at_the_end(store, file, span):
        if file.path.endswith("1.parquet") and len(span) > MIB:
            waited_in_vain.append(not first_row_came.wait(10))
        return download(store, file, span)

    assert len(share) == 60
    with share.iterator() as rows:
        monkeypatch.setattr(RemoteStore, "download", slow_at_the_end)
        next(rows)
        first_row_came.set()
        assert sum(1 for _ in rows) == 59
    assert waited_in_vain == [False]


def test_a_loaders_streams_together_hold_fetched_bytes_within_the_limit(put, monkeypatch):
    spans, peaks, limit = [], [], 32 * MIB
    download, make = RemoteStore.download, arrow_file._Span.__init__

    def noted(span, *given):
        make(span, *given)
        spans.append(ref(span))

    def counting(store, file, wanted):
        peaks.append(len(wanted) + sum(len(span.data) for weak in spans if (span := weak())))
        return download(store, file, wanted)

    monkeypatch.setattr(arrow_file._Span, "__init__", noted)
    with fl.options(memory_limit=limit, threads=2):
        loader = fl.Loader(shards_in(put, 8, 70).shuffle().batch(8), streams=4)
        assert len(loader) == 70
        monkeypatch.setattr(RemoteStore, "download", counting)
        assert sum(1 for _ in loader) == 70
    assert MIB < max(peaks) <= limit // 2
