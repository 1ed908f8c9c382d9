"""Reading from a web server, and keeping the credentials in URLs out of sight."""

import base64
import gzip
import traceback
from pathlib import Path

import numpy as np
import pytest
from servers import Proxy, Web, serving
from support import elements

import feedline as fl
from feedline.storage import remote
from feedline.storage.listing import find_files
from feedline.storage.urls import public, scrubbed

NUMBERS = b"n\n" + b"".join(b"%d\n" % i for i in range(400_000))


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    with serving(Web()) as web:
        yield web


def counts_up(dataset):
    return np.array_equal(next(iter(dataset.batch(10**6)))["n"], np.arange(400_000))


@pytest.mark.parametrize("ranges", [True, False])
def test_servers_with_and_without_ranges(web, ranges):
    web.files, web.ranges = {"/a": NUMBERS, "/b": gzip.compress(NUMBERS, 1), "/c": b""}, ranges
    assert counts_up(fl.read_csv(f"{web.url}/a")) and counts_up(fl.read_csv(f"{web.url}/b"))
    assert elements(fl.read_text(f"{web.url}/c")) == []


def test_a_server_without_ranges_is_read_once(web):
    web.files, web.ranges = {"/a": (b"x" * 999 + b"\n") * 30_000}, False
    lines = fl.read_text(f"{web.url}/a")
    for dataset in lines, lines, lines.distribute(1, 2):
        assert sum(map(len, dataset.batch(1000))) == (30_000 if dataset is lines else 15_000)
    assert web.requests.count("/a") == 2  # for its size, and for its content


def test_a_url_goes_out_as_it_is_written(web):
    signed = "/b/date%3D2024/t%3a1%2Ca%7E.txt?Credential=a%40b.com%2Fauto&Signature=a+b%2B"
    web.files, web.redirects = {signed: b"a", "/a%20b/%C3%A9%25": b"b"}, {"/go": signed}
    urls = [web.url + path for path in (signed, "/go", "/a b/é%#part")]
    assert elements(fl.read_text(urls)) == ["a", "a", "b"]


def test_the_environments_proxy_is_used(web, monkeypatch):
    web.files["/a"] = b"direct"
    with serving(Web()) as proxy:
        proxy.files[f"{web.url}/a"] = b"proxied"
        monkeypatch.setenv("http_proxy", proxy.url)
        for bypassed, line in ("", "proxied"), ("127.0.0.1", "direct"):
            monkeypatch.setenv("no_proxy", bypassed)
            assert elements(fl.read_text(f"{web.url}/a")) == [line]


def test_dropped_connections(web):
    web.files["/a"] = NUMBERS
    with serving(Proxy(web.url)) as proxy:
        proxy.limit = 100_003
        assert counts_up(fl.read_csv(f"{proxy.url}/a"))
    assert proxy.drops > 20


def test_a_busy_server_is_asked_again_but_not_for_ever(web):
    web.files["/a"], web.statuses = b"a", [503, 429, 500]
    assert elements(fl.read_text(f"{web.url}/a")) == ["a"]
    assert len(web.requests) == 3 + 2
    web.statuses = [503] * 10
    with pytest.raises(ConnectionError, match="4 attempts failed.*503"):
        fl.read_text(f"{web.url}/a")
    assert len(web.statuses) == 6


def test_a_file_that_changes_midway_is_noticed(web):
    web.files["/a"] = NUMBERS
    pieces = find_files(f"{web.url}/a")[0].read()
    next(pieces)
    web.files["/a"] = NUMBERS[::-1]
    with pytest.raises(fl.DataError, match="changed after it was listed"):
        next(pieces)


def test_shards_are_found_by_their_number(web, tmp_path):
    rows = fl.from_tensor_slices({"n": np.arange(9)})
    paths = list(map(Path, rows.write_parquet(tmp_path / "t", 3)))
    web.files = {f"/{path.name}": path.read_bytes() for path in paths}
    assert elements(fl.read_parquet(f"{web.url}/t@3.parquet", cycle_length=3)) == elements(rows)
    assert len(elements(fl.read_parquet([f"{web.url}/{path.name}" for path in paths[:2]]))) == 6
    del web.files[f"/{paths[1].name}"]
    with pytest.raises(FileNotFoundError, match=paths[1].name):
        fl.read_parquet(f"{web.url}/t@3.parquet")
    with pytest.raises(FileNotFoundError, match="cannot be searched"):
        fl.read_parquet(f"{web.url}/*.parquet")
    with pytest.raises(PermissionError, match="cannot be written"):
        rows.write_csv(f"{web.url}/t")


def test_files_that_differ_only_in_their_query(web):
    web.files = {"/get?id=1": b"a", "/get?id=2": b"b"}
    lines = fl.read_text([web.url + path for path in web.files]).with_origin()
    found = [(origin["file"], line) for origin, line in lines]
    assert found == [(f"{web.url}/get#1", "a"), (f"{web.url}/get#2", "b")]


@pytest.mark.parametrize("way", ["password", "query", "header"])
def test_credentials_are_used_and_never_shown(web, way, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    url, options, proof = f"{web.url}/a.csv", None, "hunter2"
    if way == "password":
        url, proof = url.replace("//", "//me:hunter2@"), base64.b64encode(b"me:hunter2").decode()
    elif way == "query":
        url += "?Credential=hunter2/2030/s3&Signature=hunter2"
    else:
        options = {"headers": {"Authorization": "Bearer hunter2"}}
    web.files["/a.csv"] = b"n\n1\n2\nbad\n"
    web.allows = lambda request: proof in f"{request.path} {request.headers}"

    def read(url):
        return fl.read_csv(url, dtype="int64", storage_options=options)

    shown = []
    listed = fl.list_files(url, storage_options=options)
    for rows in read(url), listed.interleave(read), read(url).distribute(0, 1):
        with rows.with_origin().iterator() as iterator:
            origin, row = next(iterator)
            shown += [repr(rows), iterator.state_dict(), origin]
            assert (origin["file"], row["n"]) == (f"{web.url}/a.csv", 1)
            with pytest.raises(fl.DataError) as raised:
                list(iterator)
            shown += traceback.format_exception(raised.value)
    (index,) = (tmp_path / "feedline").iterdir()
    shown += [index.name, index.read_text(), find_files(url, options)]
    for status, kind in (403, PermissionError), (404, FileNotFoundError), (500, ConnectionError):
        web.statuses = [status] * 9
        with pytest.raises(kind) as raised:
            read(url)
        assert raised.value.__context__ is None
        shown += traceback.format_exception(raised.value)
    assert "hunter2" not in str(shown) and proof not in str(shown)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/a?sig=x@y", "https://host/a"),
        ("https://host/a?sig=x:z@y", "https://host/a"),
        ("https://host?sig=x:z@y", "https://host"),
        ("https://me:p@ss@host:8/t@20", "https://host:8/t@20"),
        ("https://a:pa/ss@host/a", "https://host/a"),
        ("sftp://me:pa/s?s@host/a", "sftp://host/a"),
        ("http://host:80/t@20.csv", None),
        ("http://[::1]:80/t@20.csv", None),
        ("s3://bucket/a:b/t-?@20", None),
        ("abfs://container@account/a", None),
    ],
)
def test_the_public_part_of_a_url(url, shown):
    assert public(url) == (shown or url)


def test_another_librarys_message_is_scrubbed():
    options = {"token": {"key": "k3y-k3y"}, "endpoint_url": "http://store"}
    message = "k3y-k3y and p/ssw0rd refused by http://store, sent to 'https://cdn/a?sig=abc'"
    expected = "*** and *** refused by http://store, sent to 'https://cdn/a'"
    assert scrubbed(message, "ftp://me:p%2Fssw0rd@host/a", options) == expected


def test_chained_urls_are_refused():
    with pytest.raises(ValueError, match="chained"):
        fl.read_text("simplecache::memory://a")
