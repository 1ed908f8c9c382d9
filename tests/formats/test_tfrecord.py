import gzip
import hashlib
import json
import os
import random
import warnings
import zlib

import numpy as np
import pytest
from support import elements, everywhere, plain, until_error

import feedline as fl
from feedline import _native

frame = _native.frame_record
PAYLOADS = [b"abc", b"", b"0123456789" * 3]
THREE = b"".join(map(frame, PAYLOADS))


def skipping(dataset):
    with warnings.catch_warnings(action="ignore"):
        rows = everywhere(dataset)
        list(iterator := dataset.iterator())
    return rows, iterator.skipped


def test_framing_and_checksums():
    assert frame(b"").hex() == "000000000000000029039807d8ea82a2"
    assert frame(b"abc").hex() == "0300000000000000b099490e6162636e57f121"
    noise = random.Random(0).randbytes(70)
    assert all(_native.crc32c(noise[:n]) == _native.crc32c_portable(noise[:n]) for n in range(70))
    assert _native.crc32c(b"123456789") == 0xE3069283


def test_a_file_cut_at_any_byte(save):
    bounds = [0, 19, 35, 81]
    for size in range(len(THREE) + 1):
        dataset = fl.read_records(path := save(THREE[:size], "cut.tfrecord"))
        whole = sum(size >= bound for bound in bounds[1:])
        if size in bounds:
            assert everywhere(dataset) == PAYLOADS[:whole]
        else:
            rows, error = until_error(dataset)
            assert (rows, error.file, error.record, error.offset) == (
                PAYLOADS[:whole],
                path,
                whole,
                bounds[whole],
            )


def test_any_flipped_byte_costs_only_its_record(save):
    for at in range(0, len(THREE), 3):
        damaged = bytearray(THREE)
        damaged[at] ^= 0x40
        paths = [
            save(bytes(data), f"{i}.tfrecord") for i, data in enumerate([THREE, damaged, THREE])
        ]
        lost = (at >= 19) + (at >= 35)
        rows, error = until_error(fl.read_records(paths))
        assert (len(rows), error.file, error.record) == (3 + lost, paths[1], lost)
        rows, skipped = skipping(fl.read_records(paths, on_error="skip").with_origin())
        assert [(o["row"], p) for o, p in rows] == [
            r for i, r in enumerate([*enumerate(PAYLOADS)] * 3) if i != 3 + lost
        ]
        assert (skipped.count, skipped.errors[0].file, skipped.errors[0].record) == (
            1,
            paths[1],
            lost,
        )


def test_reading_goes_on_after_bytes_go_missing(save):
    path = save(THREE[:55] + THREE + bytes(5000), "joined.tfrecord")
    rows, skipped = skipping(fl.read_records(path, on_error="skip"))
    assert (rows, skipped.count) == (PAYLOADS[:2] + PAYLOADS, 2)


def test_compression_goes_by_content(save):
    for data in (
        gzip.compress(THREE),
        zlib.compress(THREE),
        gzip.compress(THREE[:7]) + gzip.compress(THREE[7:]),
    ):
        assert everywhere(fl.read_records(save(data, "x.tfrecord"))) == PAYLOADS
    like_gzip = bytes(0x088B1F)
    assert elements(fl.read_records(save(frame(like_gzip), "x.gz"))) == [like_gzip]
    assert elements(fl.read_records(save(zlib.compress(b""), "x"))) == []


def test_a_cut_or_extended_gzip_file_is_an_error(save):
    stream = zlib.compressobj(wbits=31)
    between_records = stream.compress(THREE) + stream.flush(zlib.Z_FULL_FLUSH)
    whole = gzip.compress(THREE)
    for data in between_records, whole[:-1], whole + b"junk" * 9:
        rows, error = until_error(fl.read_records(path := save(data, "x.gz")))
        assert rows == PAYLOADS and "gzip data" in str(error)
        assert skipping(fl.read_records(path, on_error="skip"))[1].count == 1


def test_forged_lengths_and_bombs_are_refused(save):
    length = (1 << 60).to_bytes(8, "little")
    forged = length + frame(length)[-4:]
    with pytest.raises(fl.DataError, match="record 3.*max_record_bytes"):
        list(fl.read_records(save(THREE + forged + bytes(99), "x")))
    with pytest.raises(fl.DataError, match="record 0.*not a TFRecord"):
        list(fl.read_tfrecord(save(gzip.compress(bytes(1 << 20)) * 50_000, "x.gz")))


def test_a_100_mb_example(tmp_path):
    blob = os.urandom(1 << 20) * 100
    paths = fl.from_tensor_slices({"blob": [blob]}).write_tfrecord(tmp_path / "big")
    assert [row["blob"] == blob for row in fl.read_tfrecord(paths)] == [True]


@pytest.mark.slow
def test_a_file_over_4_gb(tmp_path):
    size, count = 1 << 24, 257
    record = frame(bytes(size))
    with open(path := tmp_path / "huge.tfrecord", "wb") as file:
        for _ in range(count):  # The payloads are holes, so they take no space.
            file.write(record[:12])
            file.seek(size, os.SEEK_CUR)
            file.write(record[-4:])
        file.write(THREE)
    tail = fl.read_records(path).skip(count)
    first, second = tail.iterator(), tail.iterator()
    assert next(first) == PAYLOADS[0]
    second.load_state_dict(first.state_dict())
    assert list(second) == PAYLOADS[1:]


def examples(save, *records):
    return save(
        b"".join(frame(bytes.fromhex(r) if isinstance(r, str) else r) for r in records),
        "e.tfrecord",
    )


def example(**features):
    return fl.serialize_example(features)


NO_KIND = "0a070a050a01781200"


def test_empty_and_unset_lists(save):
    path = examples(save, example(x=np.zeros(0, int)), NO_KIND, example(x=[7]), example(x=[7, 8]))
    batch = next(iter(fl.read_tfrecord(path).ragged_batch(4)))["x"]
    assert (batch.to_list(), batch.dtype) == ([[], [], [7], [7, 8]], np.int64)


@pytest.mark.parametrize("record", ["", NO_KIND])
def test_a_missing_feature(save, record):
    path = examples(save, example(x=5), record)
    assert everywhere(fl.read_tfrecord(path, {"x": fl.FixedLen([], "int64", -1)})) == [
        {"x": 5},
        {"x": -1},
    ]
    rows, error = until_error(fl.read_tfrecord(path, {"x": fl.FixedLen([], "int64")}))
    assert (len(rows), error.file, error.record) == (1, path, 1) and "'x' is missing" in str(error)


@pytest.mark.parametrize(
    "record", ["0a0f0a0d0a017812081a06080108020803", "0a100a0e0a017812091a070a0201020a0103"]
)
def test_unpacked_and_repeated_runs(record):
    assert plain(fl.parse_example(bytes.fromhex(record))) == {"x": [1, 2, 3]}


def test_bytes_are_exact():
    values = [b"a", b"", b"c\0", b"\xff"]
    assert plain(fl.parse_example(example(x=values))) == {"x": values}


@pytest.mark.parametrize(
    ("bad", "feature", "message"),
    [
        (example(x=[1, 2]), fl.FixedLen([], "int64", 0), "has 2 values"),
        (example(x=np.zeros(0, int)), fl.FixedLen([], "int64", 0), "has 0 values"),
        (example(x=0.5), fl.VarLen("int64"), "holds float values, not int64"),
        (example(x=2**40), fl.FixedLen([], "int32"), "int32 cannot hold"),
        (b"\xff\xff", fl.VarLen("int64"), "not a tf.train.Example"),
    ],
)
def test_bad_features(save, bad, feature, message):
    path = examples(save, example(x=1), bad, example(x=3))
    rows, error = until_error(fl.read_tfrecord(path, {"x": feature}))
    assert (len(rows), error.record) == (1, 1) and message in str(error)
    rows, _ = skipping(fl.read_tfrecord(path, {"x": feature}, on_error="skip"))
    assert np.ravel([row["x"] for row in rows]).tolist() == [1, 3]


def test_an_inferred_schema_hides_nothing(save):
    for late, message in (
        (example(x=1, new=2), "'new' is not in the first"),
        (example(x=[1, 2]), "VarLen"),
    ):
        with pytest.raises(fl.DataError, match=f"record 10000.*{message}"):
            list(fl.read_tfrecord(examples(save, *[example(x=1)] * 10_000, late)))


def test_text_is_checked(save):
    path = examples(save, example(x="é"), example(x=b"\xff"))
    rows, error = until_error(fl.read_tfrecord(path, {"x": fl.FixedLen([], str)}))
    assert rows == [{"x": "é"}] and "read it as bytes" in str(error)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return plain(list(getattr(feature, kind).value)) if kind else []


def flat(value):
    return value if isinstance(value, list) else [value]


def random_rows(seed):
    rng = np.random.default_rng(seed)
    return [
        {
            "f": rng.standard_normal(40, np.float32),
            "i": rng.integers(-(2**63), 2**63 - 1, rng.integers(0, 4)) >> rng.integers(0, 63),
            "s": [rng.bytes(rng.integers(0, 200)) for _ in range(rng.integers(1, 3))],
            "é": np.int64(row),
        }
        for row in range(50)
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_tensorflow_reads_what_we_write(tf, tmp_path, compression):
    rows = random_rows(0)
    paths = (
        fl.from_generator(lambda: rows)
        .ragged_batch(7)
        .write_tfrecord(tmp_path / "a", 3, compression)
    )
    with fl.TFRecordWriter(tmp_path / "b", compression) as writer:
        for row in rows:
            writer.write(fl.serialize_example(row))
    features = {
        "f": tf.io.FixedLenFeature([40], tf.float32),
        "i": tf.io.RaggedFeature(tf.int64),
        "s": tf.io.RaggedFeature(tf.string),
        "é": tf.io.FixedLenFeature([], tf.int64),
    }
    for files in paths, [str(tmp_path / "b")]:
        records = tf.data.Dataset.from_tensor_slices(files).interleave(
            lambda file: tf.data.TFRecordDataset(file, (compression or "").upper()), 3
        )
        parsed = [tf.io.parse_single_example(record, features) for record in records]
        assert [{k: plain(v.numpy()) for k, v in row.items()} for row in parsed] == plain(rows)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_we_read_what_tensorflow_writes(tf, tmp_path, compression):
    rows, lists = plain(random_rows(1)), {"f": "float_list", "s": "bytes_list"}
    with tf.io.TFRecordWriter(path := str(tmp_path / "x"), compression) as writer:
        for row in rows:
            message = tf.train.Example()
            for name, value in row.items():
                getattr(message.features.feature[name], lists.get(name, "int64_list")).value.extend(
                    flat(value)
                )
            writer.write(message.SerializeToString())
    assert everywhere(fl.read_tfrecord(path)) == rows


def test_sequence_examples_round_trip(tf, tmp_path):
    rows = [
        {"id": i, "steps": [[i] * (j % 3) for j in range(i + 3)], "xy": np.ones((i, 2), np.float32)}
        for i in range(5)
    ]
    dataset = fl.from_generator(lambda: rows)
    with pytest.raises(ValueError, match=r"sequences=\['steps'\]"):
        dataset.write_tfrecord(tmp_path / "s")
    paths = dataset.write_tfrecord(tmp_path / "s", sequences=["steps", "xy"])
    assert everywhere(fl.read_tfrecord(paths)) == plain(rows)
    for record, row in zip(fl.read_records(paths), rows, strict=True):
        lists = tf.train.SequenceExample.FromString(record).feature_lists.feature_list
        assert list(map(values_of, lists["steps"].feature)) == row["steps"]
        assert record == fl.serialize_example(row, sequences=["steps", "xy"])


def test_mutated_records_parse_as_protobuf_parses_them(tf):
    from google.protobuf.message import DecodeError

    draw, compared, refused = random.Random(0), 0, 0
    seeds = [
        example(a=[1, -2, 300], b=[0.5, 2.0], c=[b"xy", b""]),
        example(a=1.5),
        example(c=b"z", a=7),
    ]
    for _ in range(6000):
        data = bytearray(b"".join(draw.choices(seeds, k=draw.randint(1, 2))))
        for _ in range(draw.randint(0, 2)):
            data[draw.randrange(len(data))] = draw.choice(
                [0, 1, 2, 3, 4, 8, 10, 11, 12, 13, 18, 26, draw.randrange(128)]
            )
        try:
            message = tf.train.SequenceExample.FromString(bytes(data))
        except DecodeError:
            message = None
        try:
            ours = {
                name: flat(value) for name, value in plain(fl.parse_example(bytes(data))).items()
            }
        except fl.DataError:
            assert message is None or message.feature_lists.feature_list, data.hex()
            refused += 1
            continue
        if message is None:  # Protobuf also insists that names are UTF-8.
            assert any("\\x" in name for name in ours) or max(data) > 127, data.hex()
        elif not message.feature_lists.feature_list:
            size = message.ByteSize()
            message.DiscardUnknownFields()
            if message.ByteSize() == size:  # Python's protobuf drops entries with unknown fields.
                assert ours == {k: values_of(v) for k, v in message.context.feature.items()}, (
                    data.hex()
                )
                compared += 1
    assert compared > 1500 and refused > 1500


def real_files(shared_data):
    folder = shared_data / "tfrecord"
    expected = json.loads((folder / "expected.json").read_text())
    assert set(expected) == {path.name for path in folder.iterdir()} - {"expected.json"}
    return [(folder / name, facts) for name, facts in expected.items()]


def test_real_files_as_records(shared_data):
    for path, facts in real_files(shared_data):
        records = elements(fl.read_records(path))
        assert len(records) == facts["records"]
        assert hashlib.sha256(b"".join(records)).hexdigest() == facts["payload_sha256"]


def test_real_files_have_tensorflows_values(tf, shared_data):
    def present(value):  # A missing scalar is delivered as NaN or empty.
        return [] if value is None or value == b"" else flat(value)

    for path, facts in real_files(shared_data):
        if facts["kind"] not in ("Example", "SequenceExample"):
            continue
        records = tf.data.TFRecordDataset(str(path), "GZIP" if facts["compression"] else "")
        for row, record in zip(elements(fl.read_tfrecord(path)), records, strict=True):
            message = tf.train.SequenceExample.FromString(record.numpy())
            context, lists = message.context.feature, message.feature_lists.feature_list
            assert set(context) | set(lists) <= set(row)
            for name, value in row.items():
                if name in lists:
                    assert list(map(flat, value)) == list(map(values_of, lists[name].feature))
                else:
                    theirs = values_of(context[name])
                    assert theirs in (flat(value), present(value)) or (
                        not theirs and not any(value)
                    ), (path, name)


@pytest.mark.parametrize("value", [[1, 2], [b"a"]])
def test_an_empty_list_has_no_type_to_clash_with(tmp_path, value):
    rows = [{"n": 0, "v": []}, {"n": 1, "v": value}]
    with fl.TFRecordWriter(single := tmp_path / "single.tfrecord") as writer:
        for row in rows:
            writer.write(fl.serialize_example(row))
    features = {"n": fl.FixedLen([], int), "v": fl.VarLen(type(value[0]))}
    for path in single, fl.from_generator(lambda: rows).write_tfrecord(tmp_path / "whole"):
        assert elements(fl.read_tfrecord(path, features)) == rows


def test_a_required_feature_list_must_be_there_though_it_may_be_empty():
    def parse(features, **default):
        record = fl.serialize_example(features, sequences=list(features))
        wanted = {"audio": fl.FixedLen([1], "float32", sequence=True, **default)}
        return fl.parse_example(record, wanted)["audio"]

    with pytest.raises(fl.DataError, match="'audio' is missing; give its FixedLen a default"):
        parse({"sound": [[1.0]]})
    assert parse({"sound": [[1.0]]}, default=0).shape == (0, 1)
    assert parse({"audio": np.zeros((0, 1))}).shape == (0, 1)


ONE = fl.FixedLen([], int)


@pytest.mark.parametrize(
    ("late", "given", "advice", "advised", "value"),
    [
        ({"x": 2, "new": 3}, None, "pass features=", ONE, 2),
        ({"x": [2, 3]}, None, "fl.VarLen in features=", fl.VarLen(int), [2, 3]),
        ({"y": 2}, ONE, "a default=", fl.FixedLen([], int, default=-1), -1),
        ({"y": 2}, ONE, "or use VarLen", fl.VarLen(int), []),
        ({"x": 2}, fl.FixedLen([], float), "right dtype in features=", ONE, 2),
        ({"x": 300}, fl.FixedLen([], "uint8"), "read it as int64", ONE, 300),
    ],
)
def test_following_an_errors_advice_gives_the_rows(save, late, given, advice, advised, value):
    first, last = (_native.frame_record(fl.serialize_example(row)) for row in ({"x": 1}, late))
    path = save(first * 10_000 + last)
    with pytest.raises(fl.DataError, match=advice):
        list(fl.read_tfrecord(path, given and {"x": given}))
    assert elements(fl.read_tfrecord(path, {"x": advised}).skip(10_000)) == [{"x": value}]
