import csv
import gzip
import io
import json
import random
import warnings

import numpy as np
import pyarrow as pa
import pytest
from support import elements, everywhere, mostly_slow, until_error

import feedline as fl

CLEAN = "id,price,name\n1,2.5,Ann\n2,-0.25,Zoë\n3,10,NA\n"
ROWS = [
    {"id": 1, "price": 2.5, "name": "Ann"},
    {"id": 2, "price": -0.25, "name": "Zoë"},
    {"id": 3, "price": 10.0, "name": "NA"},
]
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", ").replace("Ann", '"Ann"'),
    "spaces but before quotes": CLEAN.replace(",", ", ").replace(" Ann", '"Ann"'),
    "spaces but in the header": CLEAN.replace(",", ", ").replace(", ", ",", 2),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("2.5", '"2,5"').replace("-0.25", '"-0,25"'),
    "title": "Sales\nexported today\n\n" + CLEAN,
    "title with no gap": "Sales\n" + CLEAN,
    "title with a comma": "Sales, 2024\n\n" + CLEAN.replace(",", ";"),
    "title from a spreadsheet": "Sales,,\n,,\n" + CLEAN,
    "bom": "\ufeff" + CLEAN.replace("id", '"id"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "padded numbers": CLEAN.replace("2.5", " +2.5 ").replace("3,", "+3 ,"),
    "gzip": gzip.compress(CLEAN[:20].encode())
    + gzip.compress(b"")
    + gzip.compress(CLEAN[20:].encode()),
}


def column(dataset, name="v"):
    return [row[name] for row in everywhere(dataset)]


@pytest.mark.parametrize("form", SAVED_AS)
def test_tables_as_people_save_them(save, form):
    rows = everywhere(fl.read_csv(save(SAVED_AS[form])).with_origin())
    assert [row for _, row in rows] == ROWS
    assert [origin["row"] for origin, _ in rows] == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("Sales\nexported,today\n" + CLEAN, "line 1: .*skip_rows=2", {"skip_rows": 2}),
        (CLEAN.encode("cp1252"), "line 3: .*encoding=", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}),
        (CLEAN.split("\n", 1)[1], "header=False", {"names": ["id", "price", "name"]}),
    ],
)
def test_an_ambiguous_file_names_the_argument(save, content, message, remedy):
    with pytest.raises(fl.DataError, match=message):
        list(fl.read_csv(save(content)))
    assert everywhere(fl.read_csv(save(content), **remedy)) == ROWS


def test_thousands_are_never_guessed(save):
    with pytest.raises(fl.DataError, match="thousands=',' or decimal=','"):
        fl.read_csv(path := save("k;v\na;1,234\nb;7\n"))
    assert column(fl.read_csv(path, thousands=",")) == [1234, 7]
    assert column(fl.read_csv(path, decimal=",")) == [1.234, 7]


def test_two_possible_delimiters(save):
    with pytest.raises(fl.DataError, match="delimiter=',' or delimiter=';'"):
        fl.read_csv(save("1,5;2,5\n3,5;4,5\n"), header=False)


def test_quoted_newlines(save):
    path = save("i,v\n" + "".join(f'{i},"p\n7,q"\n' for i in range(200)))
    assert everywhere(fl.read_csv(path)) == [{"i": i, "v": "p\n7,q"} for i in range(200)]


def test_each_file_may_have_a_bom(save):
    headed = [save('\ufeff"id",v\n1,2\n', name) for name in ("a.csv", "b.csv")]
    assert column(fl.read_csv(headed), "id") == [1, 1]
    bare = [save("\ufeff1,2\n", name) for name in ("c.csv", "d.csv")]
    assert column(fl.read_csv(bare, names=["id", "v"]), "id") == [1, 1]


@pytest.mark.parametrize(
    ("content", "good", "line", "message"),
    [
        ("x,y\n1,2\n3\n", 1, 3, "expected 2 fields and found 1"),
        ('x,y\n1,"open\n2,b\n3,c\n', 0, 2, "never closes"),
        ('x,y\n1,"open\n2,b\n3,"c"\n', 0, 2, "a quote opens here"),
        ('x,y\r\n\r\n1,"a\r\nb"\r\n2,c\r\n3,d,e\r\n', 2, 6, "found 3"),
    ],
)
def test_a_bad_row_is_placed(save, content, good, line, message):
    rows, error = until_error(fl.read_csv(path := save(content)))
    assert (len(rows), error.file, error.line) == (good, path, line) and message in str(error)


def test_skipping_keeps_origins_and_counts(save):
    path = save('x,y\n0,a\n1,"open\n2,b\n3\n4x,c\n5,d\n')
    dataset = fl.read_csv(path, dtype={"x": int}, on_error="skip").with_origin()
    with pytest.warns(fl.FeedlineWarning, match="skipped .*data.csv, line"):
        assert [(o["row"], row["x"]) for o, row in everywhere(dataset)] == [(0, 0), (2, 2), (5, 5)]
        list(iterator := dataset.iterator())
    assert (iterator.skipped.count, [e.line for e in iterator.skipped.errors]) == (3, [3, 5, 6])
    with pytest.warns(fl.FeedlineWarning) as caught:
        list(fl.read_csv(save("x,y\n1,2\n" + "3\n4,5\n" * 9), on_error="skip"))
    assert "9 bad records in all" in str(caught[-1].message)


def test_missing_values(save):
    assert column(fl.read_csv(save("k,v\na,1.5\nb,\nc, NA\n"), defaults={"v": -1})) == [1.5, -1, -1]
    path = save("i,f,t,b\n1,nan,null,true\n,,,FALSE\n3,2.5,?,\n")
    dataset = fl.read_csv(path, defaults={"b": False})
    assert str(dataset.element_spec) == "{'i': float64[], 'f': float64[], 't': str[], 'b': bool[]}"
    assert (column(dataset, "i"), column(dataset, "t")) == ([1, None, 3], ["null", "", "?"])
    filled = fl.read_csv(path, defaults={"i": 0, "f": 9, "t": "-", "b": True}, na_values={"t": "?"})
    assert [list(row.values()) for row in everywhere(filled)] == [
        [1, None, "null", True],
        [0, 9, "-", False],
        [3, 2.5, "-", True],
    ]
    for dataset in fl.read_csv(path), fl.read_csv(path).batch(2):
        rows, error = until_error(dataset)
        assert rows and error.record == 2 and "'b'" in str(error) and "defaults=" in str(error)
    assert len(elements(fl.read_csv(path).select("i"))) == 3


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        ("7", "2.5"),
        ("7", "4x"),
        ("7", "007"),
        ("7", "0x10"),
        ("7", "9" * 19),
        ("0.5", str(2**53 + 1)),
        ("0.5", "1e999"),
    ],
)
def test_a_late_value_is_never_altered(save, usual, late):
    path, seen = save("v\n" + f"{usual}\n" * 500_000 + f"{late}\n"), 0
    with pytest.raises(fl.DataError, match=f"line 500002: column 'v' has '{late}'.*dtype="):
        for batch in fl.read_csv(path).batch(1000):
            seen += len(batch["v"])
    assert seen == 500_000


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "02134"],
        ["2024-01-31", "01/02/2024"],
        ["9" * 20, "1"],
        ["+4915112345678", "5"],
        ["NA", "nan"],
        ["1.2.3", "1.2"],
        ["0x1F", "0x20"],
    ],
)
def test_text_stays_text(save, cells):
    assert column(fl.read_csv(save("k,v\n" + "".join(f"a,{cell}\n" for cell in cells)))) == cells


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_are_correctly_rounded(save, dtype):
    draw = random.Random(0)
    cells = [
        f"{draw.uniform(-1, 1) * 10 ** draw.randint(0, 7):.{draw.randint(0, 7)}f}"
        for _ in range(9999)
    ]
    # The last is just past halfway between two float32 values, and halfway as a float64.
    for more in ["-0", "5."], ["16777217", ".5", "1e-3", "1.00000005960464478"]:
        values = next(
            iter(fl.read_csv(save("v\n" + "\n".join(cells + more)), dtype=dtype).batch(10**5))
        )["v"]
        assert values.tobytes() == pa.array(cells + more).cast(dtype).to_numpy().tobytes()


def test_large_integers_stay_exact(save):
    path = save(f"k,v\na,{2**53 + 1}\nb,\n")
    assert column(fl.read_csv(path, defaults={"v": 0})) == [2**53 + 1, 0]
    assert until_error(fl.read_csv(path))[0] == [{"k": "a", "v": 2**53 + 1}]
    assert "int8" in str(until_error(fl.read_csv(save("v\n127\n128\n"), dtype="int8"))[1])


def test_a_stray_word_among_numbers_is_pointed_out(save):
    with pytest.raises(fl.DataError, match=r"line 4: column 'v' has '\?'.*na_values=\['\?'\]"):
        fl.read_csv(path := save("v\n1\n2\n?\n4\n"))
    assert column(fl.read_csv(path, na_values="?")) == [1, 2, None, 4]


def test_later_files_are_matched_by_name(save):
    first = save("a,b\n1,x\n", "1.csv")
    others = [save("B;A\ny;2\n", "2.csv"), save("", "3.csv"), save("a,b", "4.csv")]
    assert everywhere(fl.read_csv([first, *others])) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    for content, message in (
        ("a,c\n1,2\n", "'b' of the first file"),
        ("a,b,c\n1,2,3\n", "'c' is not in"),
    ):
        with pytest.raises(fl.DataError, match=f"5.csv, line 1: column {message}"):
            list(fl.read_csv([first, save(content, "5.csv")]))
    assert column(fl.read_csv([first, save("c,a\n5,6\n", "5.csv")], columns=["a"]), "a") == [1, 6]


def test_headers(save):
    with pytest.raises(fl.DataError, match="header="):
        fl.read_csv(path := save("1,2\n3,4\n"))
    assert elements(fl.read_csv(path, header=False))[0] == {"c0": 1, "c1": 2}
    assert elements(fl.read_csv(path, header=True)) == [{"1": 3, "2": 4}]
    path = save("a,b\n1,2\n")
    assert elements(fl.read_csv(path, names=["A", "B"])) == [{"A": 1, "B": 2}]
    with pytest.raises(fl.DataError, match="header=True"):
        fl.read_csv(path, names=["x", "y"])
    assert elements(fl.read_csv(save(",a\n0,5\n"))) == [{"c0": 0, "a": 5}]
    with pytest.raises(fl.DataError, match="'a' comes twice"):
        list(fl.read_csv(save("a,a\n1,2\n")))


@pytest.mark.parametrize("argument", ["dtype", "defaults", "na_values"])
def test_a_misspelt_column_is_an_error(save, argument):
    with pytest.raises(ValueError, match=f"{argument} names 'prise'"):
        fl.read_csv(save(CLEAN), **{argument: {"prise": "float32"}})


def test_limits(save):
    with fl.options(max_line_bytes=100):
        for reader in fl.read_csv, fl.read_text:
            with pytest.raises(fl.DataError, match="line 3: .*max_line_bytes"):
                list(reader(save("v\n1\n" + "2" * 200 + "\n"), on_error="skip"))
    with fl.options(max_columns=2), pytest.raises(fl.DataError, match="max_columns"):
        fl.read_csv(save(CLEAN))
    bomb = save(gzip.compress(b"a" * (1 << 20)) * 5000)
    with fl.options(max_line_bytes=1 << 20), pytest.raises(fl.DataError, match="max_line_bytes"):
        fl.read_csv(bomb)
    assert column(fl.read_csv(save('k,v\n1,"' + "é\n" * 2_000_000 + '"\n'))) == ["é\n" * 2_000_000]


@pytest.mark.parametrize("seed", range(25))
def test_random_tables_read_as_pythons_csv_wrote_them(save, seed):
    draw = random.Random(seed)
    letters = 'ab ,;|\t"\n\r\\é猫\0'
    rows = [
        ["k" + "".join(draw.choices(letters, k=draw.randint(0, 5))) for _ in "abc"]
        for _ in range(30)
    ]
    stream, delimiter = io.StringIO(newline=""), draw.choice(",;\t|")
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([list("abc"), *rows])
    assert [list(row.values()) for row in everywhere(fl.read_csv(save(stream.getvalue())))] == rows


@pytest.mark.parametrize("seed", mostly_slow(range(40)))
def test_garbage_gives_the_same_rows_or_error_in_any_blocks(save, seed):
    draw = random.Random(seed)
    path = save(b"a,b\n" + bytes(draw.choices(b'11,,\n\n\r"x \xff', k=300)))
    with warnings.catch_warnings(action="ignore"):
        arguments = {"header": True, "delimiter": ",", "dtype": {"a": float, "b": str}}
        try:
            kept = everywhere(fl.read_csv(path, on_error="skip", **arguments).with_origin())
        except fl.DataError as error:
            assert "skip_rows=" in str(error)
            return
    before, error = until_error(fl.read_csv(path, **arguments).with_origin())
    assert before == kept[: len(before)] and error.record == len(before)


def test_read_text(save):
    assert everywhere(fl.read_text(save("\ufeffa\r\n\nb\rc\n\u2028d"))) == [
        "a",
        "",
        "b\rc",
        "\u2028d",
    ]
    assert everywhere(fl.read_text(save("a\rb\r"))) == ["a", "b"]
    assert everywhere(fl.read_text(save("猫\n狗\n".encode("gbk")), encoding="gbk")) == ["猫", "狗"]
    rows, error = until_error(fl.read_text(save(b"a\n\xe9\n")))
    assert (rows, error.line) == (["a"], 2) and "encoding=" in str(error)


def test_csv_spectrum(shared_data):
    cases = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(cases) == 11
    for path in cases:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text("utf-8"))
        assert everywhere(fl.read_csv(path, dtype=str)) == expected, path.name


@pytest.mark.parametrize(
    ("name", "arguments", "dialect"),
    [
        ("adult.test", {"header": False, "skip_rows": 1}, {"skipinitialspace": True}),
        ("data-03-diabetes.csv", {"header": False}, {}),
        ("housing.csv", {}, {}),
        ("penguins-chinese-gbk.csv", {"encoding": "gbk"}, {}),
        ("test_tf_train_batch.csv", {}, {}),
        ("titanic_train.csv", {}, {}),
        ("winequality-red.csv", {}, {"delimiter": ";"}),
    ],
)
def test_real_tables(shared_data, name, arguments, dialect):
    path = shared_data / "tabular" / name
    with open(path, newline="", encoding=arguments.get("encoding", "utf-8")) as file:
        expected = [row for row in csv.reader(file, **dialect) if row][
            arguments.get("skip_rows", 0) :
        ]
    batch = next(iter(fl.read_csv(path, **arguments).batch(10**6)))
    if "header" not in arguments:
        assert list(batch) == expected.pop(0)
    for values, cells in zip(batch.values(), zip(*expected), strict=True):
        if values.dtype.kind == "T":
            assert values.tolist() == list(cells)
        else:
            np.testing.assert_array_equal(values, [float(cell or "nan") for cell in cells])
    assert {values.dtype.kind for values in batch.values()} & {"i", "f"}


def test_a_file_reads_the_same_after_one_with_its_header(save):
    files = [
        save("a,b,c\n" + row * 3, f"{n}.csv") for n, row in enumerate(["1,x,y\n", "1, x, y\n"])
    ]
    for order in files, files[::-1]:
        assert elements(fl.read_csv(order)) == [{"a": 1, "b": "x", "c": "y"}] * 6


def test_settings_follow_a_column_that_is_chosen_in_another_case(save):
    settings = {"dtype": {"price": "float32"}, "na_values": {"price": -999}}
    prices = fl.read_csv(save("price,n\n5,1\n-999,2\n"), columns=["Price"], **settings)
    assert prices.element_spec["Price"].dtype == "float32"
    assert elements(prices) == [{"Price": 5}, {"Price": None}]


def test_files_with_no_rows_do_not_use_up_the_sample(save):
    files = [save("a,b\n" + "1,2\n" * (n == 70), f"{n}.csv") for n in range(71)]
    assert elements(fl.read_csv(files)) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_ranks_get_a_last_line_with_no_end_as_it_is(save, newline):
    lines = fl.read_text([save(newline.join(text), text) for text in ("abc", "def")])
    shares = [elements(lines.distribute(rank, 3)) for rank in range(3)]
    assert sorted(line for share in shares for line in share) == list("abcdef")
