"""tf.data is the oracle for the operators that have no randomness."""

import random

import numpy as np
import pytest
from support import everywhere, plain

import feedline as fl


def from_tf(dataset):
    return [plain(element) for element in dataset.as_numpy_iterator()]


def random_step(draw):
    """A function of (dataset, the library's Dataset-making module), written once for both."""
    a, b, c = draw.randint(1, 4), draw.randint(1, 4), draw.randint(0, 30)
    drop = draw.random() < 0.5
    return draw.choice(
        [
            lambda ds, lib: ds.map(lambda x: x * a + b),
            lambda ds, lib: ds.filter(lambda x: x % (a + 1) != 0),
            lambda ds, lib: ds.take(c + 10),
            lambda ds, lib: ds.skip(c // 3),
            lambda ds, lib: ds.shard(a, b % a),
            lambda ds, lib: ds.repeat(a % 3 + 1),
            lambda ds, lib: ds.batch(a + b, drop_remainder=drop).unbatch(),
            lambda ds, lib: ds.interleave(lambda x: lib.range(x, x + x % 5), a, b).take(90),
            lambda ds, lib: ds.flat_map(lambda x: lib.range(x % 3)),
            lambda ds, lib: ds.take_while(lambda x: x < 20 + c),
            lambda ds, lib: ds.enumerate(c).map(lambda i, x: i + x),
            lambda ds, lib: ds.concatenate(lib.range(c)),
            lambda ds, lib: lib.zip(ds, lib.range(c + 15)).map(lambda x, y: x + 2 * y),
            lambda ds, lib: ds.prefetch(a),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(tf, seed):
    draw = random.Random(seed)
    size, batch = draw.randint(0, 60), draw.randint(1, 5)
    ours, theirs = fl.range(size), tf.data.Dataset.range(size)
    for _ in range(draw.randint(1, 5)):
        step = random_step(draw)
        ours, theirs = step(ours, fl), step(theirs, tf.data.Dataset)
    assert everywhere(ours.batch(batch)) == from_tf(theirs.batch(batch))
    assert ours.cardinality() in (-2, len(from_tf(theirs)))


@pytest.mark.parametrize("seed", range(12))
def test_files_interleave(tf, save, seed):
    draw = random.Random(seed)
    lines = [[f"{i}.{j}\n" for j in range(draw.choice([0, 2, 4, 31]))] for i in range(5)]
    paths = [save("".join(rows), f"{i}.txt") for i, rows in enumerate(lines)]
    cycle, block = draw.randint(1, 7), draw.randint(1, 4)
    theirs = tf.data.Dataset.from_tensor_slices(paths).interleave(
        tf.data.TextLineDataset, cycle, block
    )
    ours = fl.read_text(paths, cycle_length=cycle, block_length=block)
    assert everywhere(ours) == [line.decode() for line in from_tf(theirs)]


@pytest.mark.parametrize("seed", range(20))
def test_window(tf, seed):
    draw = random.Random(seed)
    rows, arguments = draw.randint(0, 25), (*(draw.randint(1, 5) for _ in range(3)), seed % 2 == 0)
    theirs = tf.data.Dataset.range(rows).window(*arguments).flat_map(lambda w: w.batch(9))
    ours = fl.range(rows).window(*arguments)
    assert everywhere(ours) == from_tf(theirs)
    assert len(ours) == len(from_tf(theirs))


def uneven(tf, seed):
    """The same rows of varying shapes in both libraries."""
    rng = np.random.default_rng(seed)
    words = np.array([word.encode() for word in ("naïve", "猫", "", "a b")], object)
    rows = [
        {
            "ids": rng.integers(1, 99, length),
            "words": rng.choice(words, length),
            "grid": rng.random((rng.integers(1, 4), rng.integers(1, 4), 2), np.float32),
            "label": np.int64(length),
        }
        for length in rng.integers(0, 9, 40)
    ]
    signature = {
        "ids": tf.TensorSpec([None], tf.int64),
        "words": tf.TensorSpec([None], tf.string),
        "grid": tf.TensorSpec([None, None, 2], tf.float32),
        "label": tf.TensorSpec([], tf.int64),
    }
    theirs = tf.data.Dataset.from_generator(lambda: rows, output_signature=signature)
    return fl.from_generator(lambda: rows), theirs


@pytest.mark.parametrize("seed", range(6))
def test_padded_batch(tf, seed):
    ours, theirs = uneven(tf, seed)
    shapes = {"ids": [10], "words": [None], "grid": [4, None, 3], "label": []} if seed % 2 else None
    fills = {"ids": np.int64(-1), "words": "<pad>", "grid": 0.5, "label": np.int64(0)}
    arguments = seed + 1, shapes, fills if seed % 3 else None, seed > 3
    assert everywhere(ours.padded_batch(*arguments)) == from_tf(theirs.padded_batch(*arguments))


@pytest.mark.parametrize("seed", range(8))
def test_bucket_by_sequence_length(tf, seed):
    ours, theirs = uneven(tf, seed)
    if to_boundary := seed % 4 == 1:
        ours, theirs = (
            ours.map(lambda row: {"ids": row["ids"]}),
            theirs.map(lambda row: {"ids": row["ids"]}),
        )
    buckets = [2, 5, 9 if to_boundary else 7], [seed + 1, 3, 4, 2]
    options = {"pad_to_bucket_boundary": to_boundary, "drop_remainder": seed % 3 == 0}
    expected = theirs.bucket_by_sequence_length(
        lambda r: tf.shape(r["ids"])[0], *buckets, **options
    )
    for length in "ids", lambda row: len(row["ids"]):
        assert everywhere(ours.bucket_by_sequence_length(length, *buckets, **options)) == from_tf(
            expected
        )


CELLS = [
    "",
    "7",
    "-3",
    "+4",
    " 12 ",
    "1.5",
    "1e3",
    '"8"',
    '""',
    "nan",
    "x",
    "1_0",
    "3000000000",
    '"a,""b"""',
    " ",
]


@pytest.mark.parametrize("default", [0.5, 9, "none", [0.5], np.array([], np.int32)])
def test_decode_csv(tf, default):
    for line in [f"{cell},1" for cell in CELLS] + ["1", "1,2,3", "", '"1"2,3', '"1,2']:
        try:
            expected = [column.numpy() for column in tf.io.decode_csv(line, [default, 0])]
        except tf.errors.InvalidArgumentError:
            for given in line, [line]:
                with pytest.raises(fl.DataError):
                    fl.decode_csv(given, [default, 0])
            continue
        text = isinstance(expected[0], bytes)
        one, many = fl.decode_csv(line, [default, 0]), fl.decode_csv([line] * 2, [default, 0])
        assert plain(one) == plain([expected[0].decode() if text else expected[0], expected[1]])
        assert plain(many) == [[value] * 2 for value in plain(one)]
        assert text or one[0].dtype == many[0].dtype == expected[0].dtype


def test_decode_csv_options():
    assert fl.decode_csv('a|"b|NA|4', ["", 1.5], "|", False, "NA", [1, 2]) == ['"b', 1.5]
