"""Large compressed files are entered in the middle, with the rows that reading them whole gives."""

import gzip
import itertools
import os
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from isal import igzip

import feedline as fl
from feedline.engine.run import Run
from feedline.sources.partitions import RowRange
from feedline.storage import compression, restart_points
from feedline.storage.decompression import BrokenStream, decompressed_near, zstd_module
from feedline.storage.gzip_members import EnteredMember
from feedline.storage.store import Store

SPACING = 256 << 10
LINES = [f"{n} {np.base_repr(n**9 % 10**40, 36)}" for n in range(120_000)]
TEXT = "".join(line + "\n" for line in LINES).encode()
NOISE = np.random.default_rng(0).bytes(3 << 20)


def in_members(compress, data, size=200_000):
    return b"".join(compress(data[at : at + size]) for at in range(0, len(data), size))


KINDS = {
    "zlib's blocks": (TEXT, lambda data: gzip.compress(data, 1)),
    "ISA-L's blocks": (TEXT, igzip.compress),
    "stored blocks": (NOISE, lambda data: gzip.compress(data, 1)),
    "long members": (TEXT, lambda data: in_members(igzip.compress, data, 1_500_000) + bytes(9)),
    "zstd frames": (TEXT, lambda data: in_members(zstd_module().compress, data)),
}


@pytest.fixture(autouse=True)
def close_points(monkeypatch):
    monkeypatch.setattr(restart_points, "SPACING", SPACING)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "lines.txt.gz").write_bytes(gzip.compress(TEXT, 1))
    return path


def content(path, offset, codec="gzip"):
    start, pieces = decompressed_near(Store().find(str(path)), codec, offset)
    return start, b"".join(pieces)


@pytest.mark.parametrize("kind", KINDS)
def test_every_point_gives_the_rest_of_the_content(tmp_path, kind):
    (data, compress), codec = KINDS[kind], "zstd" if "zstd" in kind else "gzip"
    (path := tmp_path / "data").write_bytes(compress(data))
    assert content(path, len(data), codec) == (0, data)
    offset, starts = len(data), []
    while offset > 0:
        start, rest = content(path, offset, codec)
        assert start <= offset and rest == data[start:]
        offset, starts = start - 1, [*starts, start]
    assert len(starts) >= path.stat().st_size // SPACING // 2


@pytest.mark.parametrize("bit", range(8))
def test_a_block_can_begin_at_any_bit(bit):
    block = int.from_bytes(zlib.compress(TEXT[:9000], wbits=-15), "little")
    data = (block << bit | (1 << bit) - 1).to_bytes(9000, "little")
    member = EnteredMember(restart_points.RestartPoint(bit, 0, b"window"))
    assert member.decompress(data, 8000) == TEXT[:8000]


def test_resuming_reads_little(path, bytes_read):
    with fl.options(block_rows=1000):
        rows = iter(fl.read_text(path).batch(1000))
        list(itertools.islice(rows, 108))
        state = rows.state_dict()
        list(rows)
    bytes_read.clear()
    resumed = iter(fl.read_text(path).batch(1000))
    resumed.load_state_dict(state)
    assert [line for batch in resumed for line in batch] == LINES[108_000:]
    assert sum(bytes_read) < path.stat().st_size / 2


def late_rows(dataset, start):
    source = next(node for node in dataset._plan.walk() if hasattr(node, "index"))
    partitions = source.partitions()
    assert len(partitions) == 1 and not source.index.stretches.seekable.any()
    with Run.start(source) as run:
        return sum(map(len, source.read_ranges(run, [RowRange(0, start, len(LINES))])))


def test_a_late_range_reads_little_and_the_file_stays_one_partition(path, bytes_read):
    assert late_rows(fl.read_text(path), 0) == len(LINES)
    bytes_read.clear()
    assert late_rows(fl.read_text(path), 110_000) == 10_000
    assert sum(bytes_read) < path.stat().st_size / 2
    assert list(fl.read_text(path).skip(110_001)) == LINES[110_001:]


def test_a_loader_has_the_same_order_without_points(path, monkeypatch):
    def batches():
        loader = fl.Loader(fl.read_text(path).shuffle(seed=1).batch(5000), rank=1, world_size=2)
        return [list(batch) for batch in loader]

    with_points = batches(), batches()
    for hidden in path.parent.glob(".*"):
        hidden.unlink()
    monkeypatch.setattr(restart_points, "SPACING", 1 << 30)
    assert with_points == (batches(),) * 2


def test_stale_or_damaged_points_are_not_used(path):
    content(path, 0)
    (saved,) = path.parent.glob(".*.restarts")
    saved.write_bytes(saved.read_bytes()[:-9] + bytes(9))
    assert content(path, len(TEXT)) == (0, TEXT)
    assert content(path, len(TEXT))[0] > 0
    path.write_bytes(gzip.compress(TEXT[7:], 1))
    assert content(path, len(TEXT)) == (0, TEXT[7:])


def test_the_checksum_is_checked_after_entering(path):
    content(path, 0)
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-8] + bytes(4) + data[-4:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(BrokenStream, match="its checksum is wrong"):
        content(path, len(TEXT))


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_our_shards_can_be_entered_at_once(tmp_path, monkeypatch, bytes_read, codec):
    monkeypatch.setattr(compression, "MEMBER_BYTES", 256 << 10)
    rows = fl.from_tensor_slices({"line": LINES})
    (shard,) = rows.write_csv(tmp_path / "part", compression=codec)
    bytes_read.clear()
    assert late_rows(fl.read_csv(shard), 110_000) == 10_000
    assert sum(bytes_read) < os.path.getsize(shard) * 0.7
    assert [row["line"] for row in fl.read_csv(shard).skip(119_000)] == LINES[119_000:]
    with pa.input_stream(shard, compression=codec) as stream:
        assert stream.read().replace(b'"', b"") == b"line\n" + TEXT


def test_no_member_is_empty(tmp_path):
    """TensorFlow would stop at one."""
    output = compression.Compressing(Store().create(str(tmp_path / "a")), "gzip")
    output.write(bytes(2 * compression.MEMBER_BYTES))
    output.finish()
    data, sizes = (tmp_path / "a").read_bytes(), []
    while data:
        sizes.append(len((member := zlib.decompressobj(31)).decompress(data)))
        data = member.unused_data
    assert sizes == [compression.MEMBER_BYTES] * 2


@pytest.mark.parametrize("flags", [4, 8, 4 | 8 | 16, 2 | 8])
def test_a_header_may_lie_across_two_reads(tmp_path, monkeypatch, flags):
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    fields = {4: b"\x06\0BC\x02\0\x30\0", 8: b"name\0", 16: b"comment\0"}
    header += b"".join(field for flag, field in fields.items() if flags & flag)
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF) if flags & 2 else b""
    (path := tmp_path / "a.gz").write_bytes(3 * (header + gzip.compress(b"line\n")[10:]))
    for step in range(1, 70):
        monkeypatch.setattr("feedline.storage.decompression.COMPRESSED_STEP", step)
        assert content(path, 0) == (0, b"line\n" * 3)


def test_tensorflow_reads_every_member(tf, tmp_path):
    records = [NOISE[n : n + (1 << 20) - 16] for n in range(9)]  # Members end between records.
    records += [NOISE, NOISE, b"last"]  # A member ends within a record.
    with fl.TFRecordWriter(tmp_path / "a", "gzip") as writer:
        for record in records:
            writer.write(record)
    assert [r.numpy() for r in tf.data.TFRecordDataset(str(tmp_path / "a"), "GZIP")] == records
