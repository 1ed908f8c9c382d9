"""The short paths for large blocks give what the plain ones give."""

import ctypes

import numpy as np
import pyarrow as pa
import pytest
from support import elements, plain

import feedline as fl
from feedline import _native


@pytest.mark.parametrize("count", [0, 1, 2, 1023, 1024, 35_000, 600_000])
def test_sorting_is_argsort(count):
    keys = _native.random_keys(count, 0, count)
    assert (_native.permutations([count], count) == keys.argsort()).all()
    order = keys.argsort().astype(np.uint64)
    for given in keys, keys >> np.uint64(13), order + np.uint64(2**63 - count // 2):
        assert (_native.sort_order(given) == given.argsort()).all()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Files of unequal lengths, with every kind of column."""
    folder = tmp_path_factory.mktemp("shards")
    for number, count in enumerate([5000, 4100, 3, 5000]):
        with fl.TFRecordWriter(folder / f"{number}.tfrecord") as writer:
            for n in range(count):
                row = {"n": n, "x": [n, 0.5, number], "s": "s" * (n % 5), "v": [1] * (n % 3)}
                row |= {"pair": ["a", str(n)]} | ({"gap": 1.5, "word": "w"} if n % 7 else {})
                writer.write(fl.serialize_example(row))
    return folder


@pytest.mark.parametrize("share", [1, 3])
@pytest.mark.parametrize("buffer", [2, 300, 1500, None])
@pytest.mark.slow
def test_a_shuffle_picks_the_right_rows_from_interleaved_files(shards, share, buffer):
    rows = fl.read_tfrecord(shards, cycle_length=3, block_length=share)
    with fl.options(block_rows=500):
        listed = elements(rows.with_origin())
    order = elements(fl.range(len(listed)).shuffle(buffer))
    assert elements(rows.shuffle(buffer).with_origin()) == [listed[n] for n in order]


@pytest.mark.parametrize("position", [1, 349, 350, 351, 9000])
def test_windows_that_share_a_block_resume(position):
    dataset = fl.range(10_000).shuffle(100)
    with fl.options(block_rows=100):
        expected = elements(dataset)
    iterator = dataset.iterator(0)
    assert [next(iterator) for _ in range(position)] == expected[:position]
    (restored := dataset.iterator()).load_state_dict(iterator.state_dict())
    assert list(restored) == expected[position:]


def parsed(records, features):
    try:
        return repr(plain(fl.parse_example(records, features)))
    except fl.DataError as error:
        return error.reason


def check_each_byte(original, change, features, among):
    """With any one byte changed, a record parses among others as it does alone."""
    for at in range(len(original)):
        record = original[:at] + bytes([original[at] ^ change]) + original[at + 1 :]
        records, alone = among(record), parsed([record], features)
        if alone.startswith("{"):
            rows = [fl.parse_example(each, features) for each in records]
            alone = repr({name: [plain(row[name]) for row in rows] for name in features})
        assert parsed(records, features) == alone, (at, change)


@pytest.mark.parametrize("wanted", [["f", "ints", "string"], ["f"], ["ints"], ["string"]])
def test_a_record_parses_the_same_after_others_of_its_size(wanted):
    kinds = {"f": fl.VarLen("float32"), "ints": fl.VarLen("int64"), "string": fl.VarLen(bytes)}
    features = {name: kinds[name] for name in wanted}
    model = fl.serialize_example({"f": [1.0, 2.0], "ints": [1, 300, -1], "string": b"abc"})
    for change in 0x01, 0x08, 0x80:
        check_each_byte(model, change, features, lambda record: [model, model, record, record])


@pytest.mark.parametrize("wanted", [["f", "ints", "a_rather_long_name"], ["f"], ["ints"]])
@pytest.mark.parametrize("change", [0x01, 0x08, 0x80])
def test_a_record_parses_the_same_after_others_of_its_outline(wanted, change):
    kinds = {"f": "float32", "ints": "int64", "a_rather_long_name": bytes}
    features = {name: fl.VarLen(kinds[name]) for name in wanted}
    model = fl.serialize_example(dict(zip(kinds, [[1.0], [7], b"x"])))
    other = fl.serialize_example(dict(zip(kinds, [[1.0, 2.0], [1, 300, -1], b"abcde"])))
    check_each_byte(other, change, features, lambda record: [model, other, record, model])


def entry(name, values):
    """One entry of an Example's map. With None, its feature is empty."""
    if values is None:
        return bytes([10, len(name) + 4, 10, len(name), *name.encode(), 18, 0])
    return fl.serialize_example({name: values})[2:]


def example(entries):
    body = b"".join(entries)
    return bytes([10, len(body) % 128 + 128, len(body) // 128]) + body


@pytest.mark.parametrize("size", [1, 7, 8, 9, 16, 17, 24, 25, 40])
def test_features_may_be_in_any_order_absent_empty_or_repeated(size):
    random = np.random.default_rng(size)
    names = ["x" * at + "y" + "x" * (size - at - 1) for at in range(size)] + ["a", "ab", "abc"]
    kinds = {name: ["float32", "int64", bytes][n % 3] for n, name in enumerate(names)}
    draws = {
        "float32": lambda: random.random(random.integers(1, 4), "f").tolist(),
        "int64": lambda: random.choice([0, 300, -1], random.integers(1, 4)).tolist(),
        bytes: lambda: [random.bytes(random.integers(20))],
    }
    rows = [
        [
            (name, draws[kinds[name]]() if random.random() < 0.8 else None)
            for name in random.choice(names, random.integers(5), random.random() < 0.2).tolist()
        ]
        for _ in range(500)
    ]
    records = [example(entry(*pair) for pair in row) for row in rows]
    for wanted in names, names[::2]:
        found = fl.parse_example(records, {name: fl.VarLen(kinds[name]) for name in wanted})
        assert plain(found) == {n: [dict(row).get(n) or [] for row in rows] for n in wanted}


@pytest.mark.parametrize("wanted", [["f", "ints", "many", "s", "empty"], ["ints"], ["s"]])
@pytest.mark.parametrize("change", [0x01, 0x08, 0x80])
def test_a_record_parses_the_same_after_one_in_another_order(wanted, change):
    values = {"f": [1.0], "ints": [300], "many": [-1, 5], "s": b"abc", "empty": None}
    kinds = {"f": "float32", "s": bytes}
    features = {name: fl.VarLen(kinds.get(name, "int64")) for name in wanted}
    entries = [entry(*pair) for pair in values.items()]
    model, other = example(entries), example(entries[::-1])
    check_each_byte(other, change, features, lambda record: [model, record, other, model])


def test_damage_is_found_in_any_byte_of_a_record_like_the_one_before(tmp_path):
    record, path = _native.frame_record(b"payload"), tmp_path / "a.tfrecord"
    for at in range(len(record)):
        damaged = bytearray(record)
        damaged[at] ^= 0x10
        path.write_bytes(2 * bytes(record) + damaged + bytes(record))
        with pytest.raises(fl.DataError) as caught:
            list(fl.read_records(path))
        assert caught.value.record == 2


def test_bytes_that_are_kept_never_change_and_the_others_hash_as_they_read():
    random = np.random.default_rng(0)
    values = [random.bytes(size) for size in random.integers(0, 60, 20_000)]
    rows, kept = fl.from_tensor_slices(values), {}
    for _ in range(3):
        for number, value in enumerate(rows):
            assert hash(value) == hash(values[number]) and value == values[number]
            assert ctypes.c_char_p(value).value == value.partition(b"\0")[0]
            if random.random() < 1e-3:
                kept[number] = memoryview(value)
    many = list(rows.repeat(30))  # more than the pool can hold
    assert many == values * 30 and all(view == values[number] for number, view in kept.items())


def test_splitting_and_looking_up_agree_with_python_at_any_word_length():
    random = np.random.default_rng(0)
    sizes = [1, 2, 8, 15, 16, 17, 62, 63, 64, 65, 128, 200]
    words = [letter.rjust(size, "x") for size in sizes for letter in "abc"]
    gaps = [" ", " ", "\t", "  \n", " " * 70]
    lines = [
        "".join(random.choice(gaps) + word for word in random.choice(words, count))[count % 2 :]
        for count in random.integers(0, 12, 2000)
    ]
    tokens, known = fl.strings.split(lines), words[::2]
    assert plain(tokens) == [line.split() for line in lines]
    ids = {word: number for number, word in enumerate(known)}
    expected = [[ids.get(word, -1) for word in line.split()] for line in lines]
    assert plain(fl.Vocabulary(known, default=-1).lookup(tokens)) == expected


def test_one_bad_line_is_found_among_many_in_ascii(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"word\n" * 5000 + b"caf\xe9\n")
    with pytest.raises(fl.DataError, match="not UTF-8") as caught:
        list(fl.read_text(path))
    assert caught.value.line == 5001


def test_strings_come_whole_across_the_groups_that_they_are_made_in():
    words = [f"w{n}" for n in range(3000)]
    for values in words, [word.encode() for word in words]:
        rows = fl.from_tensor_slices(values)
        assert list(rows) == values
        for size in 1, 7, 600:
            batches = [values[start : start + size] for start in range(0, len(values), size)]
            assert elements(rows.batch(size)) == batches


def test_the_short_way_through_a_csv_line_agrees_with_the_long_one():
    rng, taken = np.random.default_rng(0), 0
    cells = ["", "0", "-0", "7", "-12", "1.5", "2147483648", "1e39", "1e-50", "nan", " 1", "+1"]
    cells += ["16777217.0000000001", "0x1", "é", '"1"', "1.", "-", "1,2"]
    defaults = [0.5, [-1.0], 3, 2**40, "d", [], b"", *(np.zeros(0, t) for t in ("f8", "i8", "u1"))]
    for _ in range(1500):
        line = ",".join(rng.choice(cells, 2))
        chosen = [defaults[n] for n in rng.integers(len(defaults), size=2)]
        if (fields := _native.decode_plain_line(line, chosen, ",")) is not None:
            expected = [column[0] for column in fl.decode_csv([line], chosen)]
            assert list(map(repr, fields)) == list(map(repr, expected)), (line, chosen)
            taken += 1
    assert taken > 100


@pytest.mark.parametrize("seed", range(20))
def test_columns_of_any_types_are_stacked_as_numpy_does(seed):
    random = np.random.default_rng(seed)
    rows, first = int(random.integers(1, 400)), int(random.integers(5))
    kinds = np.repeat(random.choice(["i1", "u2", "i8", "f4", "f8"], 4), random.integers(1, 10, 4))
    columns = [random.uniform(0, 100, first + rows).astype(kind) for kind in kinds]

    def stacked():
        batch = pa.record_batch(columns, [f"c{i}" for i in range(len(columns))])
        return _native.arrow_columns(batch, np.arange(len(columns)), "f").stack(first, rows)

    expected = np.stack([column[first:].astype("f4") for column in columns], axis=1)
    np.testing.assert_array_equal(stacked().view("f4").reshape(rows, -1), expected)
    for column in (column for column in columns if column.itemsize == 8):
        column[row := first + random.integers(rows)] = 2**24 + 1 if column.dtype == "i8" else 1e39
        assert stacked() is None
        column[row] = 0
