"""What TensorFlow's guides teach, written once for each library, on generated data.

The guides are "Build TensorFlow input pipelines", "Load CSV data", "TFRecord and tf.train.Example",
"Load and preprocess images" and "Time series forecasting". Where nothing is random, the elements
must be TensorFlow's. Elsewhere both must have the property that the guide shows.
"""

import csv
import gzip
import io
import json
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl


def comparable(value, tf):
    """Each leaf as its shape, type and values, apart from the documented differences in types."""
    if isinstance(value, dict):
        return {key: comparable(part, tf) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(comparable(part, tf) for part in value)
    if isinstance(value, fl.Ragged | tf.RaggedTensor):
        return [comparable(row, tf) for row in value]
    value = value.numpy() if isinstance(value, tf.Tensor) else value
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    if array.dtype.kind in "OT":
        return array.shape, [
            cell.encode() if isinstance(cell, str) else cell for cell in array.flat
        ]
    return array.shape, array.dtype.name.replace("int32", "int64"), array.tolist()


@pytest.fixture
def same(tf):
    def check(ours, theirs):
        found, expected = ([comparable(x, tf) for x in dataset] for dataset in (ours, theirs))
        assert expected and found == expected

    return check


@pytest.fixture
def both(tf, same):
    """Checks a program that reads the same in both libraries, given where its sources are."""
    return lambda program: same(program(fl), program(tf.data.Dataset))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


# Build TensorFlow input pipelines


def test_slices_iteration_and_reduce(tf, both):
    both(lambda lib: lib.from_tensor_slices([4, 9, 2, 7]))
    both(lambda lib: lib.from_tensors(({"a": [1.5, 2.5]}, "text")).repeat(2))
    both(lambda lib: [lib.range(9).reduce(np.int64(0), lambda total, x: total + x)])
    both(lambda lib: lib.range(5).batch(2).as_numpy_iterator())
    both(lambda lib: [lib.range(9).skip(3).take(1).get_single_element()])


def test_structure_and_arrays(tf, both, rng):
    images, labels = rng.integers(0, 256, (12, 5, 5), np.uint8), rng.integers(0, 3, 12)

    def program(lib):
        pairs = lib.from_tensor_slices((images / 255, labels))
        return lib.zip((lib.from_tensor_slices({"raw": images}), pairs))

    both(program)
    both(lambda lib: program(lib).batch(5))
    specs = (tf.nest.flatten(program(lib).element_spec) for lib in (fl, tf.data.Dataset))
    for ours, theirs in zip(*specs, strict=True):
        assert ours.shape == theirs.shape and ours.dtype == theirs.dtype.as_numpy_dtype


def test_generators(tf, same):
    def series(count):
        for n in range(count):
            yield n, np.linspace(0, 1, n % 4, dtype=np.float32)

    signature = tf.TensorSpec((), tf.int64), tf.TensorSpec([None], tf.float32)
    theirs = tf.data.Dataset.from_generator(series, args=[11], output_signature=signature)
    ours = fl.from_generator(series, args=[11])
    same(ours.repeat().padded_batch(4).take(7), theirs.repeat().padded_batch(4).take(7))


def test_text_files(tf, same, save):
    files = [save("".join(f"{n % 2},{t} {n}\n" for n in range(7)), f"{t}.txt") for t in "abc"]
    same(fl.read_text(files), tf.data.TextLineDataset(files))
    same(
        fl.from_tensor_slices(files).interleave(fl.read_text, cycle_length=3),
        tf.data.Dataset.from_tensor_slices(files).interleave(tf.data.TextLineDataset, 3),
    )
    theirs = tf.data.TextLineDataset(files).skip(1)
    same(
        fl.read_text(files).skip(1).filter(lambda line: line[0] != "0"),
        theirs.filter(lambda line: tf.strings.substr(line, 0, 1) != "0"),
    )


def test_batches_and_epochs(tf, both):
    both(lambda lib: lib.zip((lib.range(20), lib.range(0, -20, -1))).batch(7))
    both(lambda lib: lib.range(20).batch(7, drop_remainder=True))
    both(lambda lib: lib.range(20).repeat(3).batch(8))
    both(lambda lib: lib.range(20).batch(8).repeat(3))


def test_padding(tf, same):
    ours = fl.range(10).map(lambda n: np.full(n, n))
    theirs = tf.data.Dataset.range(10).map(lambda n: tf.fill([n], n))
    same(ours.padded_batch(4, padded_shapes=(None,)), theirs.padded_batch(4, (None,)))
    same(
        ours.ragged_batch(4).map(lambda r: r[:, :3]), theirs.ragged_batch(4).map(lambda r: r[:, :3])
    )


def test_a_shuffle_keeps_epochs_apart_only_before_repeat(tf, both):
    both(lambda lib: lib.zip((lib.counter(3, 2), lib.range(9))))
    for lib in fl, tf.data.Dataset:
        numbered = lib.zip((lib.counter(), lib.range(300))).map(lambda n, _: n)
        apart = list(numbered.shuffle(60, seed=1).repeat(2).as_numpy_iterator())
        mixed = list(numbered.repeat(2).shuffle(60, seed=1).as_numpy_iterator())
        assert sorted(apart[:300]) == list(range(300)) != sorted(mixed[:300])
        assert sorted(apart) == sorted(mixed) and apart[:300] != apart[300:]


def test_python_logic_needs_no_wrapper(tf, same):
    def turned(image):
        return np.rot90(image).copy()

    images = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    theirs = tf.data.Dataset.from_tensor_slices(images)
    same(
        fl.from_tensor_slices(images).map(turned),
        theirs.map(lambda image: tf.numpy_function(turned, [image], tf.float32)),
    )


def test_time_slices_by_batch(both):
    both(lambda lib: lib.range(50).batch(10, True).map(lambda b: (b[:-1], b[1:])))
    both(lambda lib: lib.range(50).batch(15, True).map(lambda b: (b[:-5], b[-5:])))

    def overlapping(lib):
        spans = lib.range(50).batch(10, drop_remainder=True)
        return lib.zip((spans, spans.skip(1).map(lambda later: later[:3])))

    both(overlapping)


@pytest.mark.parametrize(("size", "shift", "stride"), [(5, 1, 1), (10, 5, 3)])
def test_time_slices_by_window(tf, same, size, shift, stride):
    windows = tf.data.Dataset.range(60).window(size, shift, stride)
    ours = fl.range(60).window(size, shift, stride)
    same(ours, windows.flat_map(lambda window: window.batch(size)))
    same(
        fl.range(60).window(size, shift, stride, drop_remainder=True),
        windows.flat_map(lambda window: window.batch(size, drop_remainder=True)),
    )


def test_balancing_classes(tf, rng):
    labels = (rng.random(6000) < 0.1).astype(np.int64)
    for lib in fl, tf.data.Dataset:
        rows = lib.from_tensor_slices(({"amount": np.arange(6000)}, labels)).batch(1000).unbatch()
        classes = [rows.filter(lambda _, y, wanted=n: y == wanted).repeat() for n in (0, 1)]
        sampled = lib.sample_from_datasets(classes, [0.5, 0.5], seed=0)
        resampled = rows.rejection_resample(lambda _, y: y, [0.5, 0.5], [0.9, 0.1], seed=0)
        for balanced in sampled, resampled.map(lambda _, row: row):
            features, y = next(balanced.batch(600).as_numpy_iterator())
            assert (labels[features["amount"]] == y).all() and 0.42 < y.mean() < 0.58


def test_iterator_checkpoints(tf, same, tmp_path):
    theirs, ours = iter(tf.data.Dataset.range(20)), iter(fl.range(20))
    same(islice(ours, 5), islice(theirs, 5))
    checkpoint = tf.train.Checkpoint(iterator=theirs)
    path, state = checkpoint.save(tmp_path / "position"), json.dumps(ours.state_dict())
    same(islice(ours, 5), islice(theirs, 5))
    checkpoint.restore(path)
    ours.load_state_dict(json.loads(state))
    same(ours, theirs)


def test_scan_unique_and_groups(both, rng):
    numbers = rng.integers(-5, 30, 200)

    def groups(lib, **size):
        rows = lib.from_tensor_slices(numbers)
        return rows.group_by_window(lambda x: x % 5 - 2, lambda _, w: w.batch(4), **size)

    def fibonacci(pair, _):
        return (pair[1], pair[0] + pair[1]), pair[1]

    both(lambda lib: lib.counter().scan((np.int64(0), np.int64(1)), fibonacci).take(30))
    both(lambda lib: lib.from_tensor_slices(numbers).unique())
    both(lambda lib: lib.from_tensor_slices(list("mississippi")).unique())
    both(lambda lib: groups(lib, window_size=7))
    both(lambda lib: groups(lib, window_size_func=lambda key: key + 5))


@pytest.mark.parametrize("stop", [True, False])
def test_choose_from_datasets(both, rng, stop):
    choices = rng.integers(0, 3, 60)

    def program(lib):
        datasets = [lib.range(9), lib.range(100, 140), lib.range(200, 215)]
        return lib.choose_from_datasets(datasets, lib.from_tensor_slices(choices), stop)

    both(program)


# Load CSV data

TYPES = {"survived": "int32", "name": str, "age": "float32", "deck": str}


def passengers(first, count):
    text = io.StringIO()
    rows = [(n % 2, f'Doe, "J{n}"', n * 1.25, "ABC"[n % 3]) for n in range(first, first + count)]
    csv.writer(text, lineterminator="\n").writerows([TYPES, *rows])
    return text.getvalue()


def labelled(row):
    return row, row.pop("survived")


def test_a_data_frame(tf, same, save):
    import pandas as pd

    frame = pd.read_csv(path := save(passengers(0, 9)))
    theirs = tf.data.Dataset.from_tensor_slices({name: frame[name].to_numpy() for name in frame})
    same(fl.from_tensor_slices(dict(frame)), theirs)
    same(fl.from_arrow(frame), theirs)
    same(fl.read_csv(path), theirs)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_batches_with_a_label(tf, same, save, compression):
    text = passengers(0, 23).encode()
    path = save(gzip.compress(text), "a.csv.gz") if compression else save(text)
    options = {"label_name": "survived", "num_epochs": 1, "shuffle": False}
    for columns in None, ["survived", "age"]:
        theirs = tf.data.experimental.make_csv_dataset(
            path, 5, select_columns=columns, compression_type=compression, **options
        )
        ours = fl.read_csv(path, columns=columns, dtype={"age": "float32"})
        same(ours.map_batches(labelled).batch(5), theirs)


def test_missing_cells_and_chosen_columns(tf, same, save):
    """`read_csv` takes a row of only delimiters for a blank one, and `decode_csv` keeps it."""
    path = save("1,2,3,4\n,2,3,4\n1,,3,4\n1,2,3,\n,,,\n")
    theirs = tf.data.experimental.CsvDataset(path, [999] * 4)
    same(fl.read_text(path).map_batches(lambda x: tuple(fl.decode_csv(x, [999] * 4))), theirs)
    same(fl.read_csv(path, header=False, defaults=999).as_tuple(), theirs.take(4))
    ours = fl.read_csv(path, header=False, columns=[1, 3], defaults=[998, 999]).as_tuple()
    same(ours, tf.data.experimental.CsvDataset(path, [998, 999], select_cols=[1, 3]).take(4))


def test_decode_csv(tf, same, save):
    path, defaults = save(text := passengers(0, 9)), [0, "", 0.0, ""]
    for kinds in defaults, [""] * 4:
        lines = text.splitlines()[1:]
        same(fl.decode_csv(lines, kinds), tf.io.decode_csv(lines, kinds))
    ours = fl.read_text(path).skip(1).map(lambda line: tuple(fl.decode_csv(line, defaults)))
    same(ours, tf.data.experimental.CsvDataset(path, defaults, header=True))


def test_many_files_in_turn(tf, same, save, tmp_path):
    def theirs(files):
        return tf.data.experimental.CsvDataset(files, [0, "", 0.0, ""], header=True)

    def ours(files, **options):
        return fl.read_csv(files, dtype=TYPES, **options).as_tuple()

    files = [save(passengers(10 * n, 3 + n), f"part-{n}.csv") for n in range(5)]
    pattern = str(tmp_path / "*.csv")
    same(ours(pattern), theirs(files))
    in_turn = tf.data.Dataset.list_files(pattern, shuffle=False).interleave(theirs, 3)
    same(fl.list_files(pattern).interleave(ours, 3), in_turn)
    same(ours(pattern, cycle_length=3), in_turn)


def test_packing_columns_into_an_image(tf, same, save, rng):
    names = [f"r{row}c{column}" for row in range(3) for column in range(3)]
    lines = [",".join(map(str, row)) for row in [names, *rng.integers(0, 256, (10, 9))]]
    path = save("\n".join(lines) + "\n")
    theirs = tf.data.experimental.make_csv_dataset(path, 4, num_epochs=1, shuffle=False)
    same(
        fl.read_csv(path).select(x=names).batch(4).map(lambda b: b["x"].reshape(-1, 3, 3)),
        theirs.map(lambda b: tf.reshape(tf.stack([b[name] for name in names], 1), [-1, 3, 3])),
    )


def test_cache_and_snapshot(tf, same, save, tmp_path):
    path = save(passengers(0, 9))
    theirs = tf.data.experimental.CsvDataset(path, [0, "", 0.0, ""], header=True).batch(4)
    ours = fl.read_csv(path, dtype=TYPES).as_tuple().batch(4)
    same(ours.cache().repeat(2), theirs.cache().repeat(2))
    same(ours.cache(tmp_path / "ours").repeat(2), theirs.snapshot(str(tmp_path / "tf")).repeat(2))


def test_normalising_and_looking_up(tf, same, save):
    rows = fl.read_csv(save(passengers(0, 20)), dtype=TYPES)
    columns = rows.batch(20).get_single_element()
    layer = tf.keras.layers.Normalization(axis=None)
    layer.adapt(columns["age"])
    statistics = fl.Statistics.fit(rows.select("age"))
    assert np.allclose(statistics.mean["age"], np.asarray(layer.mean))
    assert np.allclose(statistics.variance["age"], np.asarray(layer.variance))
    lookup = tf.keras.layers.StringLookup(vocabulary=["A", "B"])
    vocabulary = fl.Vocabulary(["A", "B"], numbering="keras")
    same([vocabulary.lookup(columns["deck"])], [np.asarray(lookup(columns["deck"].tolist()))])


# TFRecord and tf.train.Example

ANIMALS = {
    "tame": np.arange(12) % 2 == 0,
    "legs": np.arange(12) % 5,
    "name": [b"owl", b"newt", b"\xff\0"] * 4,
    "weight": np.linspace(-1, 1, 12),
}


def example(tf, row):
    def feature(value):
        if isinstance(value, bytes):
            return {"bytes_list": {"value": [value]}}
        if isinstance(value, float):
            return {"float_list": {"value": [value]}}
        return {"int64_list": {"value": [int(value)]}}

    return tf.train.Example(features={"feature": {k: feature(v) for k, v in row.items()}})


def test_examples_written_by_either_are_read_by_both(tf, same, tmp_path):
    rows, paths = fl.from_tensor_slices(ANIMALS), [str(tmp_path / name) for name in "abc"]
    with tf.io.TFRecordWriter(paths[0]) as theirs, fl.TFRecordWriter(paths[1]) as ours:
        for row in rows:
            assert tf.train.Example.FromString(fl.serialize_example(row)) == example(tf, row)
            theirs.write(example(tf, row).SerializeToString())
            ours.write(fl.serialize_example(row))
    rows.write_tfrecord(paths.pop())
    paths += map(str, tmp_path.glob("c*"))
    records = tf.data.TFRecordDataset(paths)
    same(fl.read_records(paths), records)

    defaults = {"tame": 0, "legs": 0, "name": b"", "weight": 0.0, "absent": 7}
    types = {int: (np.int64, tf.int64), float: (np.float32, tf.float32), bytes: (bytes, tf.string)}
    ours = {k: fl.FixedLen([], types[type(v)][0], v) for k, v in defaults.items()}
    theirs = {k: tf.io.FixedLenFeature([], types[type(v)][1], v) for k, v in defaults.items()}
    parsed = records.map(lambda record: tf.io.parse_single_example(record, theirs))
    assert len(list(parsed)) == 36
    same(fl.read_records(paths).map(lambda record: fl.parse_example(record, ours)), parsed)
    same(fl.read_tfrecord(paths, ours), parsed)


def test_images_in_records(tf, same, tmp_path, flowers):
    path, files = str(tmp_path / "images.tfrecord"), sorted(flowers.glob("*/*"))
    with tf.io.TFRecordWriter(path) as writer:
        for label, file in enumerate(files):
            row = {"label": label, "image": file.read_bytes()}
            writer.write(example(tf, row).SerializeToString())

    def decoded(record):
        kinds = {"label": tf.int64, "image": tf.string}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        row = tf.io.parse_single_example(record, features)
        return row | {"image": tf.io.decode_png(row["image"])}

    same(fl.read_tfrecord(path).decode_image("image"), tf.data.TFRecordDataset(path).map(decoded))


@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (2, 130)], ids=str)
def test_serialised_tensors(tf, same, rng, shape):
    numbers = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    for name in *numbers.split(), "complex64", "complex128", "bytes":
        array = np.asarray(rng.integers(-100, 100, shape)).astype(name)
        array, kind = (array.astype(object), tf.string) if name == "bytes" else (array, name)
        theirs = tf.io.serialize_tensor(tf.constant(array, kind)).numpy()
        assert fl.serialize_tensor(array) == theirs, name
        for data in theirs, tf.make_tensor_proto(array, kind).SerializeToString():
            same([fl.parse_tensor(data, name)], [tf.io.parse_tensor(data, kind)])


@pytest.mark.parametrize("name", ["uint8", "int16", "int64", "float16", "float32", "complex64"])
def test_raw_numbers(tf, same, rng, name):
    data = [rng.integers(0, 100, 16, np.uint8).tobytes() for _ in range(3)]
    for little in True, False:
        for given in data, data[0]:
            same([fl.decode_raw(given, name, little)], [tf.io.decode_raw(given, name, little)])
    if name not in ("float16", "complex64"):  # TensorFlow cannot pad these.
        uneven = [data[0], data[1][:8], b""]
        theirs = tf.io.decode_raw(uneven, name, fixed_length=8)
        same([fl.decode_raw(uneven, name, fixed_length=8)], [theirs])


def test_fixed_length_records(tf, same, save, rng):
    path = save(rng.bytes(4 + 7 * 13), "pixels.bin")
    theirs = tf.data.FixedLengthRecordDataset(path, 13, header_bytes=4)
    same(
        fl.read_fixed_length(path, 13, 4).map_batches(lambda r: fl.decode_raw(r, np.uint8)),
        theirs.map(lambda record: tf.io.decode_raw(record, tf.uint8)),
    )


# Load and preprocess images

CLASSES = ["daisy", "rose", "tulip"]


@pytest.fixture
def flowers(tmp_path, rng):
    """Smooth pictures of several sizes, in a folder for each class."""
    for number in range(12):
        (folder := tmp_path / "flowers" / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
        picture = coarse.resize((40 + 3 * number, 70 - number), Image.Resampling.BICUBIC)
        picture.save(folder / f"{number:02}.png")
    return tmp_path / "flowers"


def test_files_with_their_folders_as_labels(tf, same, flowers):
    def load(path):
        return tf.io.read_file(path), tf.argmax(tf.strings.split(path, "/")[-2] == CLASSES)

    theirs = tf.data.Dataset.list_files(str(flowers / "*/*"), shuffle=False).map(load)
    files = fl.list_files(flowers / "*/*")
    same(files.map(lambda p: (Path(p).read_bytes(), CLASSES.index(Path(p).parent.name))), theirs)
    ours = fl.read_image_folder(flowers).as_tuple()
    same(ours, theirs)
    same(ours.decode_image(0), theirs.map(lambda data, label: (tf.io.decode_png(data), label)))


def test_jpegs(tf, same, flowers):
    Image.open(flowers / "rose/01.png").save(path := flowers / "a.jpg")
    theirs = tf.io.decode_jpeg(path.read_bytes(), dct_method="INTEGER_ACCURATE")
    same(fl.read_files(path).decode_image("bytes").map(lambda row: row["bytes"]), [theirs])


def test_resized_batches_from_a_folder(tf, flowers):
    """Ours are uint8, and antialiased, which `tf.image.resize` is only on request."""
    ours = fl.read_image_folder(flowers).decode_image("image", (24, 32)).as_tuple().batch(5)
    paths = sorted(flowers.glob("*/*"))
    pixels = (tf.io.decode_png(path.read_bytes()) for path in paths)
    exact = np.stack([tf.image.resize(image, (24, 32), antialias=True) for image in pixels])
    assert np.abs(np.concatenate([images for images, _ in ours]) - exact).max() <= 1.01
    theirs = tf.keras.utils.image_dataset_from_directory(
        flowers, image_size=(24, 32), batch_size=5, shuffle=False, verbose=False
    )
    for (images, labels), (expected, classes) in zip(ours, theirs.as_numpy_iterator(), strict=True):
        assert labels.tolist() == classes.tolist() and np.abs(images - expected).mean() < 2


def test_a_validation_split_that_is_cached_shuffled_and_scaled(flowers):
    rows = fl.read_image_folder(flowers).decode_image("image", 16).as_tuple()
    seen = []
    for part, share in zip(rows.split([0.75, 0.25], stratify=lambda _, label: label), (3, 1)):
        batches = part.cache().shuffle(1000).batch(4).map(lambda x, y: (x / np.float32(255), y))
        found = list(batches.prefetch(fl.AUTOTUNE).unbatch())
        assert Counter(label for _, label in found) == dict.fromkeys(range(3), share)
        assert all(x.dtype == np.float32 and 0 <= x.min() < x.max() <= 1 for x, _ in found)
        seen += [x.tobytes() for x, _ in found]
    assert len(set(seen)) == 12


# Time series forecasting


@pytest.mark.parametrize(("inputs", "labels", "offset"), [(6, 1, 1), (24, 24, 1), (24, 1, 24)])
def test_windows_of_inputs_and_labels(tf, same, rng, inputs, labels, offset):
    def split(windows):
        return windows[:, :inputs, :], windows[:, -labels:, 1:2]

    weather, length = rng.normal(size=(90, 3)).astype(np.float32), inputs + offset
    theirs = tf.keras.utils.timeseries_dataset_from_array(weather, None, length, batch_size=16)
    windows = fl.from_tensor_slices(weather).window(length, shift=1, drop_remainder=True)
    same(windows.batch(16).map(split), theirs.map(split))
    shuffled, ordered = ([w.tolist() for w in ds] for ds in (windows.shuffle(), windows))
    assert shuffled != ordered and sorted(shuffled) == sorted(ordered)
