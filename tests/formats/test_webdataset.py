import gzip
import io
import json
import tarfile

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl


def archive(files, format=tarfile.PAX_FORMAT):
    """`files` are pairs of a name and its content: None for a folder, and a str for a link."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as tar:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            entry.mtime = 0.5  # In the pax format this takes a header of its own.
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname = (
                    tarfile.SYMTYPE if content else tarfile.DIRTYPE,
                    content or "",
                )
            tar.addfile(entry, io.BytesIO(content) if entry.size else None)
    return out.getvalue()


def samples(numbers):
    return [f for n in numbers for f in [(f"s{n}.cls", b"%d" % n), (f"s{n}.jpg", b"x" * 200 * n)]]


def expected(numbers):
    return [{"__key__": f"s{n}", "cls": n, "jpg": b"x" * 200 * n} for n in numbers]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_and_types(format, save):
    keys, files = (
        ["./v1.0/é", "long/" * 25 + "name"],
        [("README", b"hello"), ("__meta__/a.txt", b"")],
    )
    for key in keys:
        files += [(f"{key}.JPG", b"\xff"), ("folder", None), ("./._a.JPG", b"fork")]
        files += [(f"{key}.seg.png", b""), (f"{key}.cls", b"7\n"), (f"{key}.txt", "é".encode())]
        files += [(f"{key}.json", b'{"a": [1, null]}')]
    path = save(archive(files, format), "a.tar")
    row = {"jpg": b"\xff", "seg.png": b"", "cls": 7, "txt": "é", "json": {"a": [1, None]}}
    assert everywhere(fl.read_webdataset(path)) == [{"__key__": key, **row} for key in keys]
    raw = fl.read_webdataset(path, columns=["cls", "json"], dtype=bytes)
    assert elements(raw)[0] == {"__key__": keys[0], "cls": b"7\n", "json": b'{"a": [1, null]}'}
    assert elements(fl.read_webdataset(path).select("cls")) == [{"cls": 7}] * 2


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_shards_resume_and_divide_among_ranks(pack, save, tmp_path):
    save(pack(archive(samples(range(6)))), "shards/a.tar")
    save(pack(archive([])), "shards/b.tar")
    save(pack(archive(samples([6])) + archive(samples([7, 8]))), "shards/c.tgz")
    rows = fl.read_webdataset(tmp_path / "shards")
    assert [row for _, row in check_resume(lambda: rows)] == expected(range(9))
    batches = rows.shuffle().batch(3)
    ranks = [fl.Loader(batches, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(batch["cls"].item() for rank in ranks for batch in rank) == list(range(9))
    assert len(rows) == 9


def test_an_archive_cut_anywhere_is_an_error(save):
    whole = archive(samples([1, 2, 3]), tarfile.GNU_FORMAT)
    for size in range(256, 13 * 512 + 1, 256):
        found = []
        with pytest.raises(fl.DataError, match="cut short|has no .jpg"):
            path = save(whole[:size], "a.tar")
            found.extend(fl.read_webdataset(path, columns=["cls", "jpg"]))
        assert found == expected([1, 2, 3])[: len(found)]


def test_a_damaged_header_costs_only_its_samples(save):
    damaged = bytearray(archive(samples(range(1, 7)), tarfile.GNU_FORMAT))
    damaged[damaged.index(b"s3.jpg")] ^= 1
    path = save(bytes(damaged), "a.tar")
    rows, error = until_error(fl.read_webdataset(path))
    assert rows == expected([1, 2]) and (error.record, error.offset) == (2, 4096)
    with pytest.warns(fl.FeedlineWarning, match="a header is damaged"):
        assert everywhere(fl.read_webdataset(path, on_error="skip")) == expected([1, 2, 4, 5, 6])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ([("s9.cls", b"9")], "'s9' has no .jpg file"),
        ([*samples([9]), ("s9.txt", b"")], "a .txt file, unlike the first"),
        ([*samples([9]), ("s9.JPG", b"")], "several .jpg files"),
        ([("s9.cls", b"cat"), ("s9.jpg", b"")], "pass dtype={'cls': bytes}"),
        ([("s9.cls", b"9"), ("s9.jpg", "s1.jpg")], "a link"),
    ],
)
def test_an_odd_sample_is_named(odd, message, save):
    rows, error = until_error(fl.read_webdataset(save(archive(samples([1, 2]) + odd), "a.tar")))
    assert rows == expected([1, 2]) and message in str(error)


def test_columns_take_either_extension(save):
    path = save(archive([("a.jpg", b"1"), ("a.txt", b""), ("b.png", b"2")]), "a.tar")
    rows = fl.read_webdataset(path, columns=["jpg;png"])
    assert elements(rows) == [{"__key__": "a", "jpg": b"1"}, {"__key__": "b", "jpg": b"2"}]
    with pytest.raises(fl.DataError, match="field 'jpg' of 'a' is damaged"):
        list(rows.decode_image("jpg"))


def test_other_files_and_huge_samples_are_refused(save):
    with pytest.raises(fl.DataError, match="not a tar file"):
        list(fl.read_webdataset(save("a,b\n" * 999, "a.tar")))
    with fl.options(max_record_bytes=5000), pytest.raises(fl.DataError, match="max_record_bytes"):
        list(fl.read_webdataset(save(archive(samples([1, 30])), "b.tar")))


@pytest.mark.parametrize("name", ["flowers-000000.tar", "webdataset-sample.tgz"])
def test_real_shards(shared_data, name):
    with tarfile.open(path := shared_data / "images" / name) as tar:
        files = {entry.name: tar.extractfile(entry).read() for entry in tar}
    rows, image = fl.read_webdataset(path), "jpg" if "flowers" in name else "png"
    for row in rows:
        key = row.pop("__key__")
        for extension, value in row.items():
            content = files.pop(f"{key}.{extension}")
            assert value == (content if extension == image else json.loads(content))
    assert not files
    assert next(iter(rows.decode_image(image, 8).batch(9)))[image].dtype == np.uint8


def small_files(content=b"x" * 100):
    return archive([(f"{n:03}.bin", content) for n in range(100)], tarfile.GNU_FORMAT)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("start, stop", [(12, 16), (16, 80), (0, 32), (16, None), (0, None)])
def test_a_zeroed_stretch_is_an_error(start, stop, pack, save):
    damaged = np.frombuffer(small_files(), np.uint8).reshape(-1, 1024).copy()  # a row for a file
    damaged[start:stop] = 0
    path = save(pack(damaged.tobytes()), "a.tar")
    rows, error = until_error(fl.read_webdataset(path, columns=["bin"]))
    assert start - 1 <= len(rows) <= start and "zeros stand where files should be" in str(error)
    with pytest.warns(fl.FeedlineWarning, match="zeros stand"):
        kept = everywhere(fl.read_webdataset(path, columns=["bin"], on_error="skip"))
    assert [int(row["__key__"]) for row in kept] == [*range(len(rows)), *range(stop or 100, 100)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_after_a_file_of_zeros_is_an_error(pack, save):
    path = save(pack(small_files(b"x" * 512 + bytes(512))[: 1536 * 40]), "a.tar")
    rows, error = until_error(fl.read_webdataset(path))
    assert len(rows) == 40 and "cut short" in str(error)


def test_joined_archives_may_have_end_marks_of_any_usual_length(save):
    parts = [archive([(f"{n}.bin", b"x" * 512 * n)], tarfile.GNU_FORMAT) for n in range(20)]
    unpadded = [part[: 512 * (n + 3)] for n, part in enumerate(parts)]
    for joined in parts, unpadded:
        rows = everywhere(fl.read_webdataset(save(b"".join(joined), "a.tar")))
        assert [len(row["bin"]) for row in rows] == [512 * n for n in range(20)]


@pytest.mark.parametrize("columns", [None, ["flac", "txt"]])
def test_a_dot_in_a_name_is_named_as_the_cause(columns, save):
    files = [(f"{name}.{kind}", b"") for name in ("a", "take 2.5", "c") for kind in ("flac", "txt")]
    rows, error = until_error(fl.read_webdataset(save(archive(files), "a.tar"), columns=columns))
    assert len(rows) == 1 and "name ends at its first dot" in str(error)
