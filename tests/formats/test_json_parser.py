"""The JSON kernels, against Python's `json` on seeded random input."""

import json
import math
import random
import struct
from fractions import Fraction

import numpy as np
import pytest

import feedline as fl
from feedline import _native
from feedline._native import JsonProblem
from feedline.data.columns import JsonValues, Numbers, Strings
from feedline.data.lists import Lists
from feedline.formats.json.faults import explain, invalid_json
from feedline.formats.json.schema import Leaf, Schema
from feedline.writing.json import JsonLinesEncoder

CHARACTERS = 'ab "\\/\n\t\0\x1f\x7f!#[]{},:\x80é߿ࠀ数퟿\uffff\U00010000🙂\U0010ffff'
PIECES = [
    bytes([byte]) for byte in b'"\\{}[],:-+.eE019u \t\n\0\x80\xa0\xc0\xc3\xe0\xed\xf0\xf4\xff'
]
PIECES += [b"", b"\\ud83d", b"\\ude00", b"null", b"true", b"NaN", b"Infinity"]


def text(rng):
    """Plain runs of every length put the odd characters at each place in a vector."""
    return "".join("x" * rng.choice([0, rng.randrange(70)]) + c for c in rng.sample(CHARACTERS, 3))


def value(rng, depth=3):
    choice = rng.randrange(7 if depth else 5)
    if choice == 5:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if choice == 6:
        return {text(rng): value(rng, depth - 1) for _ in range(rng.randrange(4))}
    number = rng.choice([rng.randrange(-(10**25), 10**25), rng.random(), -1e-300, 0, -math.inf])
    return [None, rng.random() < 0.5, number, text(rng), text(rng)][choice]


def spelled(rng, thing):
    options = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, None, 1, "\t"])}
    return json.dumps(thing, **options).encode()


def spoiled(rng, record):
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(record) + 1)
        record = record[:at] + rng.choice(PIECES) + record[at + rng.randrange(2) :]
    return record


def parse(kind, records):
    data, offsets = Strings.from_objects(records, text=False).buffers()
    return Schema(kind, False, 64).parse(data, offsets[:-1], offsets[1:])


def loaded(record):
    """Python's value in a list, or an empty list if it finds the text wrong."""
    try:
        return [json.loads(record.decode())]
    except ValueError:
        return []


def test_the_grammar_is_pythons():
    rng = random.Random(0)
    records = [spoiled(rng, spelled(rng, value(rng))) for _ in range(20_000)]
    wrong = {row for row, record in enumerate(records) if not loaded(record)}
    assert set(invalid_json(Strings.from_objects(records, text=False))) == wrong
    assert 4000 < len(wrong) < 16_000


def test_strings():
    rng = random.Random(1)
    records = [spoiled(rng, spelled(rng, text(rng))) for _ in range(20_000)]
    column, faults = parse(Leaf(), records)
    for row, (record, got) in enumerate(zip(records, column.rows(), strict=True)):
        if row not in faults:
            assert loaded(record) == [got]
        elif expected := loaded(record):
            assert faults[row].problem is JsonProblem.LONE_SURROGATE
            assert any(0xD800 <= ord(c) < 0xE000 for c in expected[0])


def decimals(rng):
    for _ in range(3000):
        digits = str(rng.randrange(10 ** rng.randrange(1, 30)))
        yield f"-0.{digits}"
        yield f"{digits}.{rng.randrange(1000):03}"
        yield f"{digits}e{rng.randrange(-360, 330)}"
        if math.isfinite(number := struct.unpack("d", rng.randbytes(8))[0]):
            yield repr(number)
        below = np.float32(rng.random() * 100)  # Halfway cases, which rounding twice gets wrong.
        yield f"{(float(below) + float(np.nextafter(below, np.inf))) / 2:.{rng.randrange(12, 25)}f}"
    yield from ["-0.0", "1E+2", "1e99999999999999999999", "1e-99999999999999999999", "-Infinity"]


def test_floats_are_correctly_rounded():
    texts = list(decimals(random.Random(2)))
    records = [text.encode() for text in texts]
    doubles, faults = parse(Leaf(np.dtype("f8")), records)
    assert not faults and doubles.values.tobytes() == np.array(list(map(float, texts))).tobytes()
    singles, faults = parse(Leaf(np.dtype("f4")), records)
    with np.errstate(over="ignore"):
        too_large = np.isinf(doubles.values.astype("f4"))[:-1]  # The last is written as infinite.
    assert list(faults) == np.flatnonzero(too_large).tolist()
    for text, got in zip(texts, singles.values):
        if 1e-30 < abs(float(text)) < 1e30:
            near = got, np.nextafter(got, np.inf), np.nextafter(got, -np.inf)
            errors = [abs(Fraction(text) - Fraction(float(number))) for number in near]
            assert errors[0] == min(errors), text


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f8"])
def test_an_integer_is_exact_or_refused(dtype):
    powers = [2**bits + step for bits in range(70) for step in (-1, 0, 1)] + [10**19, 10**400]
    numbers = powers + [-number for number in powers]
    column, faults = parse(Leaf(np.dtype(dtype)), [b"%d" % number for number in numbers])
    for row, (number, got) in enumerate(zip(numbers, column.values.tolist())):
        if dtype == "f8":
            fits = abs(number) < 10**300 and float(number) == number
        else:
            fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        assert (row not in faults) == fits and (not fits or got == number)


def test_a_bad_record_leaves_the_others_alone():
    rng = random.Random(3)
    kind = {"n": Leaf(np.dtype("f8")), 'é"': {"s": Leaf()}, "l": [{"w": [Leaf()]}]}

    def record():
        items = [{"w": [text(rng)] * rng.randrange(3)} for _ in range(rng.randrange(3))]
        parts = {"n": rng.random(), 'é"': {"s": text(rng)}, "l": items}
        return spoiled(rng, spelled(rng, dict(rng.sample(list(parts.items()), rng.randrange(4)))))

    records = [record() for _ in range(5000)]
    columns, faults = parse(kind, records)
    rows = zip(
        columns["n"].rows(), columns['é"']["s"].rows(), columns["l"]["w"].rows(), strict=True
    )
    for row, (number, string, lists) in enumerate(rows):
        if row in faults:
            assert explain(records[row], faults[row], "line")
        expected = {} if row in faults else json.loads(records[row])
        np.testing.assert_equal(number, expected.get("n", math.nan))
        assert string == expected.get('é"', {}).get("s", "")
        assert [list(words) for words in lists] == [item["w"] for item in expected.get("l", [])]
    assert 1000 < len(faults) < 4000


def test_an_array_is_cut_into_its_items_wherever_the_buffer_ends():
    rng = random.Random(4)
    for _ in range(300):
        items = [value(rng) for _ in range(rng.randrange(5))]
        rest, found = spelled(rng, items)[1:], []
        for final in False, True:
            data = rest if final else rest[: rng.randrange(len(rest) + 1)]
            scan = _native.Scan(final, False, 100, 1 << 20)
            starts, ends, damaged, used, lines = _native.scan_json(data, scan, True)
            assert not damaged and lines == data[:used].count(b"\n")
            found += [json.loads(data[start:end]) for start, end in zip(starts, ends)]
            rest = rest[used:]
        assert found == items


def test_the_encoder_writes_what_python_would():
    rng = random.Random(5)
    rows = [
        {"t": text(rng), 'é"': [rng.random(), 1.0, math.inf][: n % 4], "j": value(rng), "n": n}
        for n in range(500)
    ]
    floats = [row['é"'] for row in rows]
    columns = {
        "t": Strings.from_objects([row["t"] for row in rows]),
        'é"': Lists(np.cumsum([0, *map(len, floats)]), Numbers(np.concatenate(floats))),
        "j": JsonValues.from_values(row["j"] for row in rows),
        "n": Numbers(np.arange(500)),
    }
    data, _ = JsonLinesEncoder().encode({key: c.slice(3, 500) for key, c in columns.items()})
    assert bytes(data).decode() == "".join(
        json.dumps(row, ensure_ascii=False) + "\n" for row in rows[3:]
    )


@pytest.mark.parametrize(("dtype", "number"), [("float32", "-1e39"), ("float16", "65520")])
def test_a_float_that_its_type_cannot_hold_is_an_error(save, dtype, number):
    path = save(f'{{"x": 65504}}\n{{"x": Infinity}}\n{{"x": {number}}}\n', "a.jsonl")
    with pytest.raises(fl.DataError, match=f"line 3.*{dtype} cannot hold"):
        list(fl.read_jsonl(path, dtype=dtype))
    assert [row["x"] for row in fl.read_jsonl(path, dtype=dtype).take(2)] == [65504, float("inf")]
