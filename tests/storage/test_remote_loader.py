"""What a loader asks of a web server: many ranges at once, and little more than its share."""

import io
import os
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import Web, serving

import feedline as fl
from feedline.storage import store
from feedline.storage.listing import find_files

ROWS, SHARDS, IMAGE = 480, 2, 30_000
READERS = {"tfrecord": fl.read_tfrecord, "parquet": fl.read_parquet, "tar": fl.read_webdataset}


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    return [rng.bytes(IMAGE) for _ in range(ROWS)]


@pytest.fixture(scope="module")
def shards(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    rows = fl.from_tensor_slices({"jpg": images, "cls": np.arange(ROWS)})
    rows.write_tfrecord(folder / "a", SHARDS)
    for shard, labels in enumerate(np.arange(ROWS).reshape(SHARDS, -1)):
        table = pa.table({"jpg": [images[label] for label in labels], "cls": labels})
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=8)
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for label in labels:
                for kind, content in ("jpg", images[label]), ("cls", b"%d" % label):
                    member = tarfile.TarInfo(f"{label}.{kind}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return folder


@pytest.fixture
def web(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("indexes")))
    with serving(Web()) as web:
        yield web


def loader_of(kind, shards, base, **place):
    """The loader, whose rows have been counted, and the bytes of its files."""
    paths = sorted(shards.glob(f"[!.]*.{kind}"))
    rows = READERS[kind]([f"{base}/{path.name}" for path in paths])
    loader = fl.Loader(rows.shuffle(seed=1).batch(8), **place)
    len(loader)
    return loader, sum(path.stat().st_size for path in paths)


def labels_in(loader, images):
    rows = [row for batch in loader for row in zip(batch["cls"].tolist(), batch["jpg"])]
    assert all(image == images[label] for label, image in rows)
    return [label for label, _ in rows]


@pytest.mark.parametrize("kind", READERS)
def test_a_rank_fetches_its_share_many_ranges_at_a_time(kind, shards, images, web):
    web.publish(shards)
    loader, size = loader_of(kind, shards, web.url, rank=1, world_size=2)
    web.count_anew()
    web.latency = 0.1
    local = loader_of(kind, shards, shards, rank=1, world_size=2)[0]
    assert labels_in(loader, images) == labels_in(local, images)
    assert web.sent <= 1.3 * size / 2
    assert len(web.requests) / web.most_open <= 20 and len(web.requests) <= ROWS / 2


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(("room", "most_fetched"), [(2, 0), (0.5, 0.6)])
def test_a_disk_cache_serves_later_epochs(kind, room, most_fetched, shards, images, web, tmp_path):
    web.publish(shards)
    loader, size = loader_of(kind, shards, web.url)
    with fl.options(disk_cache=tmp_path, disk_cache_limit=int(room * size)):
        web.count_anew()
        first = labels_in(loader, images)
        assert web.sent <= 1.3 * size
        web.count_anew()
        second = labels_in(loader, images)
    assert first != second and sorted(first) == sorted(second) == list(range(ROWS))
    assert web.sent <= most_fetched * size and (most_fetched or not web.requests)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) <= room * size + 8192


def test_a_small_memory_limit_holds_requests_back(shards, images, web):
    web.publish(shards)
    with fl.options(memory_limit=1 << 20):
        loader, _ = loader_of("tfrecord", shards, web.url, rank=0, world_size=4, streams=4)
        web.count_anew()
        web.latency = 0.02
        assert len(set(labels_in(loader, images))) == ROWS // 4
    assert web.most_open * IMAGE <= 1 << 20


def test_rows_of_arrays_come_many_at_a_time(web, tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (128, 200, 100), np.uint8)
    np.save(tmp_path / "0.npy", values[:50])
    np.save(tmp_path / "1.npy", values[50:])
    web.publish(tmp_path)
    rows = fl.read_npy([f"{web.url}/0.npy", f"{web.url}/1.npy"])
    loader = fl.Loader(rows.shuffle(seed=1).batch(16), rank=0, world_size=2)
    web.count_anew()
    web.latency = 0.1
    model = fl.read_npy(tmp_path).shuffle(seed=1).batch(16)
    found = np.concatenate(list(loader))
    assert np.array_equal(found, np.concatenate(list(fl.Loader(model, rank=0, world_size=2))))
    assert web.sent <= 1.3 * values.nbytes / 2 and web.most_open >= 8
    web.latency = 0
    web.count_anew()
    assert np.array_equal(np.concatenate(list(rows.batch(128))), values)
    assert len(web.requests) <= 4


@pytest.mark.parametrize("length", [None, 64])
def test_token_files_are_read_by_url(web, tmp_path, length):
    rng = np.random.default_rng(0)
    documents = [rng.integers(0, 60_000, rng.integers(0, 900)).tolist() for _ in range(300)]
    for name, own, dtype in ("a", documents[:100], "uint16"), ("b", documents[100:], "int32"):
        rows = fl.from_generator(lambda own=own: ({"input_ids": np.int32(ids)} for ids in own))
        rows.write_tokens(tmp_path / name, dtype=dtype)
    web.publish(tmp_path)
    rows = fl.read_tokens([f"{web.url}/a", f"{web.url}/b.bin?key=1"], length=length)
    expected = documents
    if length:
        files = np.concatenate(documents[:100]), np.concatenate(documents[100:])
        expected = [w for ids in files for w in ids[: len(ids) // 64 * 64].reshape(-1, 64).tolist()]
    assert [row["input_ids"].tolist() for row in rows] == expected
    assert sorted(row["input_ids"].tolist() for row in rows.shuffle(seed=1)) == sorted(expected)


def test_threads_share_a_copy_where_there_is_no_pread(web, monkeypatch):
    seek = os.lseek
    monkeypatch.setattr(store, "_pread", store._seek_and_read)
    monkeypatch.setattr(os, "lseek", lambda *place: (seek(*place), time.sleep(0.01))[0])
    web.files, web.ranges = {"/a": (content := np.arange(1 << 18).tobytes())}, False
    (file,), starts = find_files(f"{web.url}/a"), range(1 << 18, 1 << 21, 1 << 18)
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda start: file.peek(64, start), starts))
    assert found == [content[start : start + 64] for start in starts]


@pytest.mark.parametrize("columns", [1, 12])
@pytest.mark.parametrize("limit", [1 << 30, 32 << 20], ids=["whole", "in pieces"])
def test_a_long_row_group_comes_many_ranges_at_a_time(columns, limit, web, tmp_path):
    values = np.random.default_rng(0).integers(0, 1 << 62, (columns, (2 << 20) // columns))
    table = pa.table({f"c{n}": column for n, column in enumerate(values)})
    pq.write_table(table, tmp_path / "a.parquet", len(table), use_dictionary=False)
    web.publish(tmp_path)
    rows = fl.read_parquet(f"{web.url}/a.parquet")
    web.count_anew()
    web.latency = 0.1
    with fl.options(memory_limit=limit, threads=2):
        (batch,) = rows.batch(len(table))
    assert np.array_equal(list(batch.values()), values)
    assert web.most_open >= 4 and web.sent <= 1.05 * values.nbytes
