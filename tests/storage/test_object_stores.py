"""Readers and writers on fsspec's memory store and on a real S3 server."""

import errno
import json
import multiprocessing
import os
import pickle
import secrets
import tempfile
import traceback

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from servers import Proxy, new_bucket, serving
from support import elements, plain

import feedline as fl
from feedline.storage import remote
from feedline.storage.listing import find_files

ROWS = fl.from_tensor_slices({"id": np.arange(500), "x": np.arange(500) / 4})


class Place:
    def __init__(self, url, options):
        self.url, self.options = url, options
        self.fs = fsspec.url_to_fs(url, use_listings_cache=False, **options)[0]

    def put(self, name, content):
        self.fs.pipe_file(url := f"{self.url}/{name}", content)
        return url

    def names(self):
        return sorted(path.rpartition("/")[2] for path in self.fs.find(self.url))


@pytest.fixture(scope="module")
def bucket():
    return new_bucket()


@pytest.fixture
def s3(bucket):
    return Place(f"{bucket[0]}/{secrets.token_hex(4)}", bucket[1])


@pytest.fixture(params=["memory", "s3"])
def place(request):
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return Place(f"memory://{secrets.token_hex(4)}", {})


@pytest.fixture
def proxy(s3, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    with serving(Proxy(s3.options["endpoint_url"])) as proxy:
        config = {"retries": {"total_max_attempts": 1}}
        proxy.options = s3.options | {"endpoint_url": proxy.url, "config_kwargs": config}
        yield proxy


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("tfrecord", None), ("tfrecord", "gzip"), ("csv", None), ("csv", "gzip"), ("parquet", "zstd")],
)
def test_written_shards_read_back_and_resume(place, kind, compression):
    write, read = getattr(ROWS, f"write_{kind}"), getattr(fl, f"read_{kind}")
    paths = write(f"{place.url}/t", 3, compression, storage_options=place.options)
    for files in paths, place.url, f"{place.url}/t", f"{place.url}/t@3", f"{place.url}/t-?*":
        rows = read(files, cycle_length=3, storage_options=place.options)
        assert elements(rows) == elements(ROWS)
    with rows.with_origin().batch(100).iterator() as first:
        origin, _ = next(first)
        rest = rows.with_origin().batch(100).iterator()
        rest.load_state_dict(first.state_dict())
        assert plain(list(rest)) == plain(list(first))
    assert origin["file"][:3].tolist() == paths
    assert not [name for name in place.names() if name.endswith((".new", ".old"))]


def test_the_other_readers_and_the_record_writer(place):
    def read(reader, url):
        return elements(reader(url, storage_options=place.options))

    assert read(fl.read_text, place.put("[odd] name.txt", b"a\nb")) == ["a", "b"]
    assert read(fl.read_text, place.put("empty.txt", b"")) == []
    assert read(fl.read_jsonl, place.put("a.jsonl", b'{"a": 1}\n')) == [{"a": 1}]
    sentence = {"tokens": ["Hi"], "tags": ["O"]}
    assert read(fl.read_conll, place.put("a.conll", b"Hi O\n")) == [sentence]
    assert read(fl.list_files, f"{place.url}/a.*") == [
        f"{place.url}/a.{e}" for e in ("conll", "jsonl")
    ]
    with fl.TFRecordWriter(f"{place.url}/raw", storage_options=place.options) as writer:
        writer.write(b"\0one")
    assert read(fl.read_records, f"{place.url}/raw") == [b"\0one"]


def test_folders_leave_out_markers_and_neighbours(place):
    for name in "d[1]/a.txt", "d[1]/deep/b.txt", "d[1]/_SUCCESS", "d[1]/.c", "d[1]2/e", "d1/f":
        place.put(name, name.encode())
    for folder in f"{place.url}/d[1]", f"{place.url}/d[1]/":
        lines = fl.read_text(folder, storage_options=place.options)
        assert elements(lines) == ["d[1]/a.txt", "d[1]/deep/b.txt"]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        fl.read_text(f"{place.url}/d", storage_options=place.options)


def test_a_failed_overwrite_leaves_the_old_shards(place, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    prefix, given = f"{place.url}/t", {"storage_options": place.options}
    ROWS.write_tfrecord(prefix, 3, **given)
    before, rename = place.names(), remote.RemoteStore.rename

    def failing(store, old, new):
        if old.endswith(".new") and "00001-of" in new:
            raise ConnectionError("gone")
        rename(store, old, new)

    with pytest.raises(FileExistsError):
        ROWS.write_tfrecord(prefix, 2, **given)
    with pytest.raises(ZeroDivisionError):
        ROWS.map(lambda r: {"a": 1 // (9 - int(r["id"]))}).write_tfrecord(
            prefix, 2, None, True, **given
        )
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(remote.RemoteStore, "rename", failing)
        ROWS.take(4).write_tfrecord(prefix, 2, overwrite=True, **given)
    assert place.names() == before
    assert elements(fl.read_tfrecord(prefix, cycle_length=3, **given)) == elements(ROWS)
    ROWS.take(4).write_tfrecord(prefix, 2, overwrite=True, **given)
    assert len(elements(fl.read_tfrecord(prefix, **given))) == 4
    assert not os.listdir(tmp_path)


def test_no_moment_of_a_commit_shows_a_mixed_set(place, monkeypatch):
    prefix, given, seen = f"{place.url}/t", {"storage_options": place.options}, set()

    def look():
        try:
            seen.add(tuple(row["v"] for row in elements(fl.read_csv(prefix, **given))))
        except (fl.DataError, FileNotFoundError):
            seen.add("refused")

    def watched(store, location, remove=remote.RemoteStore.remove):
        look()  # between a copy and its delete
        remove(store, location)
        look()

    fl.from_tensor_slices({"v": [1, 1]}).write_csv(prefix, 2, **given)
    monkeypatch.setattr(remote.RemoteStore, "remove", watched)
    fl.from_tensor_slices({"v": [2, 2]}).write_csv(prefix, 2, overwrite=True, **given)
    assert seen == {(1, 1), "refused", (2, 2)}


def test_the_disk_cache(place, monkeypatch):
    def cached():
        noted = ROWS.map_batches(
            lambda rows: rows | {"run": rows["id"] * 0 + int(os.environ["RUN"])}
        )
        return elements(noted.cache(f"{place.url}/c", storage_options=place.options))

    monkeypatch.setenv("RUN", "1")
    first = cached()
    monkeypatch.setenv("RUN", "2")
    assert cached() == first and len(first) == 500
    assert place.names() == ["c.feedline-cache"]


def test_ranks_share_an_index_until_it_is_stale(place):
    def shares():
        rows = fl.read_text(f"{place.url}/*.txt", storage_options=place.options)
        found = [int(n) for rank in range(3) for n in rows.distribute(rank, 3, "keep")]
        return sorted(found), place.fs.cat_file(f"{place.url}/.a.txt.index.json")

    for count in 100, 40:
        place.put("a.txt", "\n".join(map(str, range(count))).encode())
        rows, index = shares()
        assert rows == list(range(count))
        assert json.loads(index)["files"]["a.txt"]["rows"] == count


@pytest.mark.parametrize(
    "replacement", [b"2" * 3_000_000, b"2", None], ids=["same size", "shorter", "gone"]
)
def test_a_file_that_changes_midway_is_noticed(place, replacement, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", ())
    (file,) = find_files(place.put("a", b"1" * 3_000_000), place.options)
    pieces = file.read()
    assert next(pieces) == b"1" * (1 << 20)
    place.put("a", replacement) if replacement else place.fs.rm_file(file.location)
    with pytest.raises(fl.DataError, match="changed after it was listed"):
        next(pieces)


def test_any_range_in_any_step(place):
    content = np.random.default_rng(0).bytes(11_000_000)
    (file,) = find_files(place.put("a", content), place.options)
    for start, stop, step in (0, None, 1 << 20), (5, 9_999_999, 70_001), (131_071, 131_074, 2):
        wanted = content[start:stop]
        pieces = [wanted[i : i + step] for i in range(0, len(wanted), step)]
        assert list(file.read(start, stop, step)) == pieces


def test_a_listing_of_over_a_thousand_objects(s3, proxy):
    s3.fs.pipe({f"{s3.url}/{i:04}.csv": b"n\n%d\n" % i for i in range(1100)})
    urls = elements(fl.list_files(s3.url, storage_options=proxy.options))
    assert urls == [f"{s3.url}/{i:04}.csv" for i in range(1100)]
    rows = fl.read_csv(f"{s3.url}/10*.csv", storage_options=proxy.options)
    assert [row["n"] for row in rows] == list(range(1000, 1100))
    assert len(proxy.requests) < 100 + 20  # one for each file that is read, and a few to list


def test_reads_continue_at_the_right_byte(s3, proxy):
    table = {"x": np.random.default_rng(0).random((60_000, 32), np.float32)}
    (url,) = fl.from_tensor_slices(table).write_tfrecord(f"{s3.url}/t", storage_options=s3.options)
    proxy.limit = 300_001  # Less than a range, so starting one again would never end.
    (batch,) = fl.read_tfrecord(url, storage_options=proxy.options).batch(60_000)
    assert np.array_equal(batch["x"], table["x"])
    assert proxy.drops > 20


def test_an_upload_survives_dropped_connections(s3, proxy):
    proxy.limit, proxy.most_drops = 8000, 2
    paths = ROWS.write_tfrecord(f"{s3.url}/t", storage_options=proxy.options)
    assert proxy.drops == 2
    assert elements(fl.read_tfrecord(paths, storage_options=s3.options)) == elements(ROWS)


def test_retries_end_even_when_bad_rows_are_skipped(s3, proxy):
    lines = fl.read_text(
        s3.put("a.txt", b"a\n" * 500_000), on_error="skip", storage_options=proxy.options
    )
    proxy.limit = 0
    with pytest.raises(ConnectionError, match=r"a\.txt: 4 attempts failed"):
        list(lines)


def test_a_rank_fetches_little_but_its_share(s3, proxy):
    table = fl.from_tensor_slices({"x": np.ones((250_000, 32), np.float32)})
    (url,) = table.write_tfrecord(f"{s3.url}/t", storage_options=s3.options)
    rows = fl.read_tfrecord(url, {"x": fl.FixedLen([32], "float32")}, storage_options=proxy.options)
    assert sum(len(batch["x"]) for batch in rows.distribute(5, 8).batch(1000)) == 250_000 // 8
    assert proxy.received < 1.25 * s3.fs.size(url) / 8


def test_a_read_only_bucket_gets_its_index_in_the_users_cache(s3):
    reader = s3.options | {"key": "dummy-reader"}
    rows = fl.read_text(s3.put("a.txt", b"a\nb\n"), storage_options=reader)
    assert sorted(line for rank in (0, 1) for line in rows.distribute(rank, 2)) == ["a", "b"]
    with pytest.raises(PermissionError):
        ROWS.write_csv(f"{s3.url}/t", storage_options=reader)
    assert s3.names() == ["a.txt"]


def _count(dataset, results):
    results.put(len(elements(dataset)))


def test_a_dataset_works_after_pickling_and_on_both_sides_of_a_fork(s3):
    rows = fl.read_text(s3.put("a.txt", b"123456789\n" * 30_000), storage_options=s3.options)
    assert len(elements(pickle.loads(pickle.dumps(rows)))) == 30_000
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_count, args=(rows, results := context.Queue()), daemon=True)
    child.start()
    assert results.get(timeout=60) == len(elements(rows)) == 30_000
    child.join()


def test_keys_stay_out_of_sight(s3):
    paths = ROWS.write_csv(f"{s3.url}/t", storage_options=s3.options)
    rows = fl.read_csv(paths, storage_options=s3.options).with_origin()
    shown = [repr(rows), next(iterator := iter(rows)), iterator.state_dict()]
    shown += s3.fs.cat([f"{s3.url}/{name}" for name in s3.names()]).values()
    inline = paths[0].replace("://", "://dummy-writer:dummy-se/cret@")
    for url, options, kind in [
        (paths[0], s3.options | {"secret": "dummy-wrong"}, PermissionError),
        (inline, s3.options, ValueError),
    ]:
        with pytest.raises(kind) as raised:
            fl.read_csv(url, storage_options=options)
        shown += traceback.format_exception(raised.value)
    assert "dummy" not in str(shown)


def test_a_file_url_is_the_local_disk(tmp_path):
    ROWS.write_parquet(f"file://{tmp_path}/new/t", 2)
    assert elements(fl.read_parquet(f"file://{tmp_path}/new", cycle_length=2)) == elements(ROWS)


class Refused(Exception):
    def __init__(self, **where):
        vars(self).update(where)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError("Forbidden: no storage.objects.create access"), PermissionError),
        (OSError(errno.EROFS, "Read-only file system"), PermissionError),
        (Refused(code=401), PermissionError),
        (Refused(response=Refused(status_code=409)), ValueError),
        (type("DefaultCredentialsError", (Exception,), {})(), PermissionError),
        (NotImplementedError(), OSError),
        (Refused(status=429), ConnectionError),
    ],
)
def test_a_refusal_is_not_retried(error, kind, monkeypatch):
    attempts = []

    def refuse(*_):
        attempts.append(error)
        raise error

    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    monkeypatch.setattr(MemoryFileSystem, "put_file", refuse)
    with pytest.raises(kind):
        ROWS.write_csv(f"memory://{secrets.token_hex(4)}/t")
    assert len(attempts) == (3 if kind is ConnectionError else 1)


def test_a_version_of_an_object(s3):
    bucket, _ = new_bucket()
    s3.fs.make_bucket_versioned(bucket.removeprefix("s3://"))
    s3.fs.pipe_file(url := f"{bucket}/a.txt", b"old\nold\n")
    pinned = f"{url}?versionId={s3.fs.info(url)['VersionId']}"
    s3.fs.pipe_file(url, b"new\n")
    lines = fl.read_text(pinned, storage_options=s3.options)
    assert elements(lines) == ["old", "old"] and elements(lines.distribute(1, 2)) == ["old"]
    assert elements(fl.read_text(url, storage_options=s3.options)) == ["new"]
