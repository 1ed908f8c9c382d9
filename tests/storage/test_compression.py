"""Compressed files, and files that are not what their reader reads."""

import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from support import check_resume, elements, everywhere, plain, until_error

import feedline as fl
from feedline import _native
from feedline.storage.decompression import zstd_module

zstd = zstd_module()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CODECS = {
    "gzip": gzip.compress,
    "zstd": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zip": lambda data: zipped({"a": data}),
}
FORMATS = {
    fl.read_text: b"a\n\nb\n",
    fl.read_csv: b"n,s\n1,a\n2,b\n3,c\n",
    fl.read_jsonl: b'{"n": 1}\n{"n": 2}\n{"n": 3}\n',
    fl.read_conll: b"a O\n\nb O\nc O\n\nd O\n",
    fl.read_records: b"".join(_native.frame_record(record) for record in (b"a", b"", b"c")),
}
NUMBERS = b"".join(b"%d\n" % n for n in range(1000))
each_codec = pytest.mark.parametrize("codec", CODECS)


@each_codec
def test_every_format_gives_the_plain_files_rows(save, codec):
    for read, content in FORMATS.items():
        expected = elements(read(save(content, "plain")))
        assert len(expected) == 3 and elements(read(save(CODECS[codec](content)))) == expected
    assert elements(fl.read_text(save(CODECS[codec](b"")))) == []
    assert elements(fl.read_jsonl(save(CODECS[codec](b'[{"n": 1}]')))) == [{"n": 1}]
    wide = save(CODECS[codec]("é\nü".encode("utf-16")))
    assert elements(fl.read_text(wide, encoding="utf-16")) == ["é", "ü"]


@each_codec
def test_origins_resume_ranks_and_the_loader(save, codec):
    paths = [save(CODECS[codec](text), f"{n}.txt") for n, text in enumerate([b"a\nb\nc\n", b"d"])]
    rows = check_resume(lambda: fl.read_text(paths))
    assert rows[2:] == [({"file": paths[0], "row": 2}, "c"), ({"file": paths[1], "row": 0}, "d")]
    shares = [elements(fl.read_text(paths).distribute(rank, 2)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list("abcd") and len(shares[0]) == 2
    batches = fl.read_text(paths).batch(2)
    halves = [plain(list(fl.Loader(batches, rank=rank, world_size=2))) for rank in range(2)]
    assert halves == [[["a"], ["c"]], [["b"], ["d"]]]


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2", "xz"])
def test_members_are_joined_and_zeros_may_follow(save, codec):
    pack = CODECS[codec]
    content = pack(b"a\nb") + pack(b"") + bytes(4) + pack(b"c\n") + bytes(200_000)
    assert everywhere(fl.read_text(save(content))) == ["a", "bc"]
    rows, error = until_error(fl.read_text(save(content + b"junk and more junk")))
    assert rows == ["a", "bc"] and f"the {codec} data is damaged" in str(error)


def test_zstd_as_other_tools_write_it(save):
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size"  # pzstd puts one before each frame.
    content = skippable + pa.compress(b"a\n", "zstd", asbytes=True)
    assert elements(fl.read_text(save(content * 2))) == ["a", "a"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_as_the_finder_and_others_write_it(save, method):
    members = {"d/": b"", "d/.DS_Store": b"x", "d/a.txt": NUMBERS, "__MACOSX/d/._a.txt": b"x"}
    assert elements(fl.read_text(save(zipped(members, method)))) == NUMBERS.decode().split()


@each_codec
@pytest.mark.parametrize("fault", ["cut", "flipped"])
def test_damage_is_an_error_and_can_be_skipped(save, codec, fault):
    content = bytearray(CODECS[codec](NUMBERS))
    content[len(content) // 2] ^= 0x10 * (fault == "flipped")
    paths = save(content[:-3] if fault == "cut" else content), save(CODECS[codec](b"end"), "b")
    with pytest.raises(fl.DataError, match="data.csv"):
        list(fl.read_text(paths))
    with pytest.warns(fl.FeedlineWarning) as caught:
        assert elements(fl.read_text(paths, on_error="skip"))[-1] == "end"
    assert caught and "data.csv" in str(caught[0].message)


@pytest.mark.parametrize("codec", [*CODECS, "bz2 in zip"])
def test_a_bomb_is_refused_in_little_memory(save, codec):
    if "zip" in codec.split():
        bomb = zipped({"a": b"a" * (32 << 20)}, zipfile.ZIP_BZIP2 if " " in codec else 8)
    else:
        bomb = CODECS[codec](b"a" * (1 << 20)) * 2000
    path = save(bomb)
    tracemalloc.start()
    try:
        limits = fl.options(max_line_bytes=1 << 20, memory_limit=16 << 20)
        with limits, pytest.raises(fl.DataError, match="max_line_bytes"):
            list(fl.read_text(path, on_error="skip"))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("codec", ["zstd", "zip"])
@pytest.mark.parametrize(
    ("read", "start"),
    [(fl.read_csv, b""), (fl.read_conll, b""), (fl.read_jsonl, b""), (fl.read_jsonl, b'[{"a": "')],
)
def test_a_bomb_is_refused_by_every_reader_of_text(save, codec, read, start):
    path = save(CODECS[codec](start + b"a" * (24 << 20)))
    tracemalloc.start()
    try:
        limits = fl.options(max_line_bytes=1 << 20, memory_limit=16 << 20)
        with limits, pytest.raises(fl.DataError, match="max_line_bytes"):
            list(read(path, on_error="skip"))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, CODECS["zstd"]])
def test_the_loader_divides_a_json_array(save, pack):
    batches = fl.read_jsonl(save(pack(b'[{"n": 0}, {"n": 1}, {"n": 2}, {"n": 3}]'))).batch(2)
    halves = [plain(list(fl.Loader(batches, rank=rank, world_size=2))) for rank in range(2)]
    assert halves == [[{"n": [0]}, {"n": [2]}], [{"n": [1]}, {"n": [3]}]]


def test_a_huge_zstd_window_needs_the_memory_limit_raised(save):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    path = save(compressor.compress(b"a\n") + compressor.flush())
    with pytest.raises(fl.DataError, match="needs over 512 MiB.*memory_limit="):
        list(fl.read_text(path, on_error="skip"))
    with fl.options(memory_limit=4 << 30):
        assert elements(fl.read_text(path)) == ["a"]


def tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return buffer.getvalue()


def image(kind):
    Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


OTHER_KINDS = {
    "this is a tar archive": tar(),
    "gzip file holds is a tar archive": gzip.compress(tar()),
    "zip file holds is compressed with gzip": zipped({"a.gz": gzip.compress(b"a")}),
    "zip archive of 2 files": zipped({"a": b"1", "b": b"2"}),
    "zip archive of 0 files": zipped({}),
    "Excel workbook": zipped({"xl/workbook.xml": b"", "[Content_Types].xml": b""}),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 12\n",
    "LZ4": pa.compress(b"a", "lz4", asbytes=True),
    **{f"{kind} image": image(kind) for kind in ("JPEG", "PNG", "GIF", "WebP", "TIFF", "BMP")},
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_other_kinds_of_file_are_named(save, kind):
    path = save(OTHER_KINDS[kind])
    for read in *FORMATS, lambda path: fl.read_text(path, encoding="latin-1"):
        with pytest.raises(fl.DataError, match=f"data.csv: .*{kind}"):
            list(read(path))
    with pytest.warns(fl.FeedlineWarning, match=f"{kind}|1 "):
        assert elements(fl.read_text([path, save("a", "b")], on_error="skip")) == ["a"]


def test_another_readers_file_names_that_reader(tmp_path):
    rows = fl.from_tensor_slices({"n": np.arange(3)})
    for kind in "parquet", "tfrecord":
        with pytest.raises(fl.DataError, match=f"read it with fl.read_{kind}"):
            fl.read_csv(getattr(rows, f"write_{kind}")(tmp_path / "t"))


@pytest.mark.parametrize("line", ["BM", "BZh9", "PK", "GIF89a is old", "PAR1", "RIFF", "ID3", "x^"])
def test_text_that_starts_like_another_kind(save, line):
    assert elements(fl.read_text(save(f"{line}\n{line}\n"))) == [line, line]


def test_zstd_is_written_with_a_checksum(tmp_path):
    with fl.TFRecordWriter(path := tmp_path / "a", "zstd") as writer:
        for record in b"a", b"", b"c":
            writer.write(record)
    assert pa.input_stream(path, "zstd").read() == FORMATS[fl.read_records]
    assert path.read_bytes()[4] & 4
