"""The native decoder's vector and portable paths, against Python's own parsers and `select`."""

import csv
import io
import random
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl
from feedline import _native
from feedline.data.columns import Strings
from feedline.formats.base import Projection
from feedline.formats.csv.cells import CellType
from feedline.formats.csv.kernel import Decoder, column_of
from feedline.formats.csv.layout import Dialect


def decode_cells(cells, kind):
    """The values and the bad rows, which must be the same on both paths."""
    data, offsets = _native.pack_objects(cells, True)
    spans, position = (data, offsets[:-1], offsets[1:]), np.zeros(1, np.int64)
    vector, portable = (
        Decoder([column_of(kind)]).decode(spans, Dialect("|"), 1, position, portable)
        for portable in (False, True)
    )
    values = vector.columns[0].values
    assert values.tobytes() == portable.columns[0].values.tobytes()
    assert vector.faults == portable.faults
    return values, set(vector.faults)


def check_against_arrow(cells, kind):
    values, bad = decode_cells(cells, kind)
    expected, faults = kind.convert(Strings.from_objects(cells).flat)
    assert bad == set(faults)
    np.testing.assert_array_equal(*(np.delete(v, list(bad)) for v in (values, expected.values)))


def float_texts(draw, count):
    """Every way to print a number, and numbers at or next to halfway between two floats."""
    for _ in range(count):
        value = draw.uniform(-1, 1) * 10 ** draw.randint(-12, 17)
        yield f"{value:.{draw.randint(0, 12)}f}"
        yield f"{value:.{draw.randint(0, 18)}{draw.choice('eEg')}}"
        yield repr(value)
        for kind in np.float32, np.float64:
            low = kind(value)
            middle = (Decimal(float(low)) + Decimal(float(np.nextafter(low, 2 * low)))) / 2
            yield f"{middle:.{draw.randint(8, 19)}g}"
        digits = str(draw.getrandbits(draw.randint(1, 66)))
        cut = draw.randint(0, len(digits))
        yield draw.choice(["", "-", "+", " ", "00"]) + f"{digits[:cut]}.{digits[cut:]}"
    yield from ["0", "-0", "-0.0", "5.", ".5", "16777217", "9007199254740993", "4503599627370497.5"]
    yield from ["1e22", "1e23", "1e-22", "1e-23", "1e-45", "1e-400", "1.00000005960464478"]


def nearest_float32(text):
    """Python's float would round twice, so this picks the nearest neighbour exactly."""
    near, exact = np.float32(float(text)), Fraction(text)
    others = (np.nextafter(near, np.float32(way)) for way in (-np.inf, np.inf))
    return min([near, *others], key=lambda x: (abs(Fraction(float(x)) - exact), x.view("u4") % 2))


@pytest.mark.parametrize("point", ".,")
def test_doubles_have_the_bits_of_pythons_float(point):
    texts = list(float_texts(random.Random(0), 8000))
    draw = random.Random(1)
    texts += [repr(struct.unpack("d", draw.randbytes(8))[0]) for _ in range(2000)]
    texts = sorted(texts[::2], key=len) + texts[1::2]  # Cells of like size are read four at a time.
    kind = CellType(np.dtype(np.float64), decimal=point)
    values, bad = decode_cells([text.replace(".", point) for text in texts], kind)
    assert not bad and values.tobytes() == np.array(list(map(float, texts))).tobytes()


def test_float32_is_rounded_once():
    texts = sorted(float_texts(random.Random(2), 1500), key=len)
    values, bad = decode_cells(texts, CellType(np.dtype(np.float32)))
    assert not bad and values.tobytes() == np.array(list(map(nearest_float32, texts))).tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_are_pythons_or_refused(dtype):
    draw, limits = random.Random(3), np.iinfo(dtype)
    numbers = [draw.choice([1, -1]) * draw.getrandbits(draw.randint(1, 66)) for _ in range(2000)]
    numbers += [limits.min - 1, limits.min, limits.max, limits.max + 1]
    values, bad = decode_cells(list(map(str, numbers)), CellType(np.dtype(dtype)))
    expected = [n if limits.min <= n <= limits.max else None for n in numbers]
    assert [None if row in bad else n for row, n in enumerate(values.tolist())] == expected


@pytest.mark.parametrize("inferred", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint8", "bool"])
def test_the_kernel_takes_what_arrow_does(dtype, inferred):
    draw, kind = random.Random(4), CellType(np.dtype(dtype), inferred, na_values=("?",))
    parts = [*"0011223799..--+e x?", "NA", "inf", "nan", "True", "9007199254740993"]
    cells = ["".join(draw.choices(parts, k=draw.randint(1, 4))) for _ in range(1500)]
    check_against_arrow(cells, kind)


@pytest.mark.parametrize("inferred", [False, True])
def test_long_cells_that_are_nearly_numbers(inferred):
    """One byte is changed at each place, since the vector path reads a long cell in two halves."""
    kind = CellType(np.dtype(np.float64), inferred)
    numbers = ["-42.909815835123054", "0.00096153858706914e-05", "-9007199254740993", "7" * 19]
    cells = [n[:i] + c + n[i + 1 :] for n in numbers for i in range(len(n)) for c in "-.e+ x0"]
    cells += [f"-{'-' * sign}1-{'2' * size}" for sign in (0, 1) for size in range(12, 20)]
    check_against_arrow(cells, kind)


@pytest.mark.parametrize("seed", range(12))
def test_both_paths_find_the_records_that_pythons_csv_wrote(seed):
    draw, stream = random.Random(seed), io.StringIO(newline="")
    escape = "\\" if seed % 3 == 0 else None
    letters = ["word", "12", " ", ",", '"', "\n", "\r\n", "é", "\\", "long text " * 5]
    rows = [
        ["k" + "".join(draw.choices(letters, k=draw.randint(0, 4))) for _ in "abc"]
        for _ in range(400)
    ]
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL] + [csv.QUOTE_NONE] * bool(escape))
    csv.writer(stream, quoting=quoting, escapechar=escape, doublequote=not escape).writerows(rows)
    data, dialect = stream.getvalue().encode(), Dialect(",", escape=escape)
    decoder = Decoder([column_of(CellType(np.dtypes.StringDType()))] * 3)
    for portable in False, True:
        scan = _native.Scan(True, False, 10**6, 10**6)
        starts, ends, damaged, used, lines = _native.scan_csv(data, scan, dialect, portable)
        assert (damaged, used, lines) == ([], len(data), len(data.splitlines()))
        decoded = decoder.decode((data, starts, ends), dialect, 3, np.arange(3), portable)
        assert [list(row) for row in zip(*(c.stacked() for c in decoded.columns))] == rows


def test_an_odd_cell_takes_the_slow_way_alone(save, monkeypatch):
    converted, convert = [], CellType.convert
    monkeypatch.setattr(
        CellType, "convert", lambda k, cells: converted.extend(cells) or convert(k, cells)
    )
    usual = ["1.5", "", "NA", "-2e-05", " 3", '"4"', "0.30000000000000004", "+7"] * 500
    text = "k,v\n" + "".join(f"a,{cell}\n" for cell in [*usual, '"1,234.5"', *usual])
    (batch,) = fl.read_csv(save(text), dtype={"v": float}, thousands=",").batch(10**6)
    assert batch["v"][len(usual)] == 1234.5 and [str(cell) for cell in converted] == ["1,234.5"]


TABLE = "f,g,i,j,b,s,t\n" + "".join(
    f"{n / 7},{'' if n % 5 == 0 else n * 1e-9},{n - 20},{'' if n % 3 == 0 else n},{n % 2 == 0},"
    f'"é,{n}",{"" if n % 4 == 0 else "x" * n}\n'
    for n in range(45)
)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"defaults": {"g": -1, "j": 7, "t": "none"}},
        {"dtype": {"f": "float32", "g": "float16", "i": "int8"}, "defaults": {"j": 0, "t": ""}},
    ],
)
def test_stacks_from_the_kernel_are_those_of_select(save, arguments):
    rows = fl.read_csv(save(TABLE), **arguments)
    choices = {"x": ["g", "f", "j", "i", "b"], "n": ["i", "b"], "w": ["t", "s", "t"], "y": "f"}
    fused, apart = rows.select(**choices), rows.map_batches(dict).select(**choices)
    assert everywhere(fused) == elements(apart)
    assert fused.element_spec == apart.element_spec
    check_resume(lambda: fused.take(6))


def test_a_projection_decodes_only_what_is_used(save):
    format = fl.read_csv(save(TABLE))._plan.format
    projected = format.project(Projection(("f", "g", "i"), (("g", "f"),), frozenset("i")))
    (chunk,) = format.sample(tuple(format._known_layouts))
    assert set(projected.decode(chunk)[0]) == {("g", "f"), "i"}
    assert list(format.decode(chunk)[0]) == list(format.field_names()) == list("fgijbst")


@pytest.mark.parametrize(
    ("cells", "message"),
    [("1e39,1", "would change 1e\\+39"), ("0.5,16777217", "would change"), ("0.5,", "no value")],
)
def test_a_value_that_a_stack_cannot_hold_is_an_error(save, cells, message):
    path = save("a,b\n" + "0.5,33554432\n" * 9 + f"{cells}\n0.5,2\n")
    rows, error = until_error(fl.read_csv(path, dtype={"b": int}).select(x=["a", "b"]))
    assert rows == [{"x": [0.5, 2**25]}] * 9
    with pytest.raises(fl.DataError, match=message):
        raise error


def test_a_very_wide_table_survives_a_round_trip(tmp_path):
    x = np.random.default_rng(0).standard_normal((3, 20_000)).astype(np.float32)
    paths = fl.from_tensor_slices({"id": [1, 2, 3], "x": x}).write_csv(tmp_path / "wide")
    (batch,) = fl.read_csv(paths).select("id", x=slice(1, None)).batch(3)
    assert batch["id"].tolist() == [1, 2, 3] and np.array_equal(batch["x"], x)
