"""`read_csv`'s arguments for unusual files, and the errors that point to them."""

import datetime as dt
import re
import tracemalloc

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl

SENTENCES = ['"Go, he said.', "plain", 'It ended there."', "last"]
GLUE = "y\ts\n" + "".join(f"1\t{sentence}\n" for sentence in SENTENCES)
LATE = "v\n" + "1\n" * 10_000


def values(dataset):
    return [tuple(row.values()) for row in everywhere(dataset)]


# The content, the arguments that fail, the advice in the error, its arguments, and the last row.
ADVICE = [
    ("1,2\n3,4\n", {}, "header=False", {"header": False}, {"c0": 3, "c1": 4}),
    ("1,2\n3,4\n", {}, "header=True", {"header": True}, {"1": 3, "2": 4}),
    ("a,b\n1,2\n", {"names": ["x", "y"]}, "header=True", {"header": True}, {"x": 1, "y": 2}),
    ("Title\na,b\nw,x\ny,z\n", {}, "skip_rows=1", {"skip_rows": 1}, {"a": "y", "b": "z"}),
    ("Title,\na,b\nx,y\n", {}, "skip_rows=1", {"skip_rows": 1}, {"a": "x", "b": "y"}),
    ("a:b\nx,y:1\nz,w:2\n", {}, "right delimiter=", {"delimiter": ":"}, {"a": "z,w", "b": 2}),
    ("a,b;c\nx,y;z\n", {}, "delimiter=';'", {"delimiter": ";"}, {"a,b": "x,y", "c": "z"}),
    (
        "a,,c\n1,2,3\n",
        {},
        "names= and header=True",
        {"names": list("abc"), "header": True},
        {"a": 1, "b": 2, "c": 3},
    ),
    (
        "a,a\n1,2\n",
        {},
        "names= and header=True",
        {"names": list("ab"), "header": True},
        {"a": 1, "b": 2},
    ),
    (
        "a,\n" + "1,\n" * 100 + "2,x\n",
        {},
        "names= and header=True",
        {"names": list("ab"), "header": True},
        {"a": 2, "b": "x"},
    ),
    ("a,b\n1,2\n3\n", {}, "on_error='skip'", {"on_error": "skip"}, {"a": 1, "b": 2}),
    ('a,b\n1,x\n2,"y\n', {}, "on_error='skip'", {"on_error": "skip"}, {"a": 1, "b": "x"}),
    ('a\tb\n1\t"open\n', {}, "quote=None", {"quote": None}, {"a": 1, "b": '"open'}),
    ('a\tb\n1\t"Hi" he said\n', {}, "quote=None", {"quote": None}, {"a": 1, "b": '"Hi" he said'}),
    ('"a\tb\n1\t2\n', {}, "quote=None", {"quote": None}, {'"a': 1, "b": 2}),
    ('a,b\n1,"x \\"y\\" z"\n', {}, "escape='\\\\'", {"escape": "\\"}, {"a": 1, "b": 'x "y" z'}),
    ("v\né\n".encode("cp1252"), {}, "encoding=", {"encoding": "cp1252"}, {"v": "é"}),
    ("é\n1\n".encode("utf-16"), {}, "encoding=", {"encoding": "utf-16"}, {"é": 1}),
    ('v\n"1,234"\n', {}, "thousands=','", {"thousands": ","}, {"v": 1234}),
    ('v\n"1,234"\n', {}, "decimal=','", {"decimal": ","}, {"v": 1.234}),
    ('v\n7\n8\n"1,5"\n', {}, "decimal=','", {"decimal": ","}, {"v": 1.5}),
    ('v\n7\n8\n"1,5"\n', {}, "dtype={'v': str}", {"dtype": {"v": str}}, {"v": "1,5"}),
    ("v\n1.234 €\n", {}, "decimal=','", {"decimal": ","}, {"v": 1234}),
    ("v\n1.234 €\n", {}, "decimal='.'", {"decimal": "."}, {"v": 1.234}),
    ("v\n123 456 789\n", {}, "thousands=' '", {"thousands": " "}, {"v": 123456789}),
    ("v\n1\n(5)\n", {}, "dtype={'v': float}", {"dtype": {"v": float}}, {"v": -5}),
    ("v\n1\n5-\n", {}, "dtype={'v': float}", {"dtype": {"v": float}}, {"v": -5}),
    ("v\n$1\n€5\n", {}, "dtype={'v': float}", {"dtype": {"v": float}}, {"v": 5}),
    ("v\n?\n?\n2.5\n", {}, "na_values=['?']", {"na_values": ["?"]}, {"v": 2.5}),
    ("v\n" + "1\n" * 60 + "a\nb\nc\n", {}, "dtype={'v': str}", {"dtype": str}, {"v": "c"}),
    ("a,b\n1,2\n3,4\nA note\n", {}, "skip_footer=", {"skip_footer": 1}, {"a": 3, "b": 4}),
    ("v\nkg\n1\n2\n", {}, "names= and skip_rows=", {"names": ["v"], "skip_rows": 2}, {"v": 2}),
    (LATE + '"1,234"\n', {}, "thousands=", {"thousands": ","}, {"v": 1234}),
    ("v\n1.5\n", {"decimal": ","}, "decimal='.'", {"decimal": "."}, {"v": 1.5}),
    ('v\n1.5\n"2,5"\n', {}, "pass dtype={'v': str}", {"dtype": {"v": str}}, {"v": "2,5"}),
    (LATE + "2.5\n", {}, "dtype=", {"dtype": {"v": float}}, {"v": 2.5}),
    (LATE + "007\n", {}, "dtype=", {"dtype": {"v": str}}, {"v": "007"}),
    (LATE + "?\n", {}, "na_values=", {"na_values": "?", "defaults": -1}, {"v": -1}),
    (LATE + "NA\n", {}, "defaults=", {"defaults": -1}, {"v": -1}),
    ("v\n1/2/24\n", {"dtype": "datetime64[D]"}, "dtype=", {"dtype": str}, {"v": "1/2/24"}),
]


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize(
    ("content", "given", "advice", "remedy", "last"), ADVICE, ids=[case[2] for case in ADVICE]
)
def test_following_an_errors_advice_gives_the_rows(save, content, given, advice, remedy, last):
    with pytest.raises(fl.DataError, match=re.escape(advice)):
        list(fl.read_csv(save(content), **given))
    assert elements(fl.read_csv(save(content), **given | remedy))[-1] == last


@pytest.mark.parametrize("second", ["a,c\n3,4\n", "a,b,c\n3,4,5\n"])
def test_files_with_other_columns_are_read_with_the_common_ones(save, second):
    files = [save("a,b\n1,2\n", "1.csv"), save(second, "2.csv")]
    with pytest.raises(fl.DataError, match="pass columns="):
        list(fl.read_csv(files))
    assert values(fl.read_csv(files, columns=["a"])) == [(1,), (3,)]


def test_plain_quotes_never_merge_rows_silently(save):
    plain = fl.read_csv(path := save(GLUE, "a.tsv"), quote=None)
    assert values(plain) == [(1, sentence) for sentence in SENTENCES]
    check_resume(lambda: plain)
    for content in GLUE, GLUE.replace("1\tplain\n", ""), GLUE.replace(",", "").replace("\t", ","):
        with pytest.raises(fl.DataError, match="line 2: a quoted cell joins .*quote=None"):
            list(fl.read_csv(save(content)))
    assert len(values(fl.read_csv(save(GLUE), quote='"'))) == 2
    iterator = plain.iterator()
    with pytest.raises(ValueError, match="layout"):
        fl.read_csv(path).iterator().load_state_dict(iterator.state_dict())


def test_a_cell_of_several_lines_of_prose_is_one_cell(save):
    text = "Dear Ann\nWell, yes\nFine, thanks"
    assert values(fl.read_csv(save(f'y,s\n1,"{text}"\n'))) == [(1, text)]
    assert values(fl.read_csv(save(f'y,s\nk,"{text}"\n'))) == [("k", text)]


def test_korsts_gives_every_row(shared_data):
    path = shared_data / "tabular" / "korsts-dev.tsv"
    lines = [line.split("\t") for line in path.read_text("utf-8").rstrip("\n").split("\n")[1:]]
    with pytest.raises(fl.DataError, match="quote=None"):
        list(fl.read_csv(path))
    rows = elements(fl.read_csv(path, quote=None))
    assert len(rows) == len(lines) == 1500
    found = [(row["score"], row["sentence1"], row["sentence2"]) for row in rows]
    assert found == [(float(line[4]), *line[5:]) for line in lines]


def test_another_quote(save):
    path = save("a,b\n'x,''y''',\"z\n")
    assert values(fl.read_csv(path, quote="'")) == [("x,'y'", '"z')]


def test_escapes(save):
    path = save('n,s\n1,"say \\"hi\\", ok"\n\\N,a\\,b\\\nc\n3,C:\\dir\\\\\n4,"x""y"\n')
    rows = fl.read_csv(path, escape="\\", defaults=0)
    assert values(rows) == [(1, 'say "hi", ok'), (0, "a,b\nc"), (3, "C:\\dir\\"), (4, 'x"y')]
    check_resume(lambda: rows)


@pytest.mark.parametrize("delimiter", ["::", " | ", "§", "<sep>"])
def test_long_delimiters(save, delimiter):
    lines = [["id", "title", "score"], ["1", "Dune: Part One", "4.5"], [""] * 3]
    lines += [["2", f'"a{delimiter}b"', ""]] * 30
    path = save("".join(delimiter.join(line) + "\n" for line in lines))
    rows = fl.read_csv(path, delimiter=delimiter)
    assert values(rows) == [(1, "Dune: Part One", 4.5)] + [(2, f"a{delimiter}b", None)] * 30
    check_resume(lambda: rows.take(4))


@pytest.mark.parametrize("first", ["sep=;\n", "\ufeffSEP=;\r\n", '"sep=;"\n', "sep=;;\n"])
@pytest.mark.parametrize("arguments", [{}, {"skip_rows": 1}, {"delimiter": ";"}])
def test_excels_sep_line(save, first, arguments):
    rows, error = until_error(fl.read_csv(save(first + "a,b;c\nx,y;1\nz\n"), **arguments))
    assert (rows, error.line) == ([{"a,b": "x,y", "c": 1}], 4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"quote": "''"},
        {"quote": "a"},
        {"escape": '"'},
        {"delimiter": ""},
        {"delimiter": "\\t"},
        {"delimiter": "'", "quote": "'"},
    ],
)
def test_a_dialect_that_cannot_work_is_refused(save, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        fl.read_csv(save("a\n1\n"), **arguments)


def test_dates_and_times_on_request(save, tmp_path):
    noon = dt.datetime(2024, 1, 31, 12)
    times = ["2024-01-31T12:00", " 2024-01-31 12:00:00.000 UTC", "2024-01-31T13:30:00+01:30", "NA"]
    path = save("d,t\n" + "".join(f"1969-12-31,{time}\n" for time in times))
    assert fl.read_csv(path).element_spec["d"].dtype.kind == "T"
    dtype = {"d": "datetime64[D]", "t": "datetime64[s]"}
    rows, day = fl.read_csv(path, dtype=dtype), dt.date(1969, 12, 31)
    assert values(rows) == [(day, noon)] * 3 + [(day, None)]
    assert values(fl.read_csv(rows.write_csv(tmp_path / "out"), dtype=dtype)) == values(rows)
    filled = fl.read_csv(path, dtype=dtype, defaults={"t": "2000-01-01"})
    assert values(filled)[-1] == (day, dt.datetime(2000, 1, 1))
    assert fl.read_csv(path, dtype=np.datetime64).element_spec["t"].dtype == "datetime64[us]"


@pytest.mark.parametrize(
    ("unit", "cell"),
    [
        ("D", "01/02/2024"),
        ("D", "2023-02-29"),
        ("D", "2024-01-31T12:00"),
        ("s", "2024-01-31T12:00:00.5"),
        ("s", "2024-01-31T25:00"),
        ("s", "1706702400"),
        ("ns", "9999-12-31"),
    ],
)
def test_a_date_is_never_guessed_or_cut(save, unit, cell):
    path = save(f"v\n2024-01-31\n{cell}\n2024-02-01\n")
    rows, error = until_error(fl.read_csv(path, dtype=f"datetime64[{unit}]"))
    assert (len(rows), error.line) == (1, 3) and "ISO 8601" in str(error)


def test_defaults_go_by_position(save):
    path = save('a,b,c\n1,2.5,x\n,,""\n')
    for defaults in [7, -1.0, "-"], [[7], [-1.0], ["-"]], (np.array([7]), -1, "-"):
        assert values(fl.read_csv(path, defaults=defaults)) == [(1, 2.5, "x"), (7, -1, "-")]
    assert values(fl.read_csv(path, columns=["c", "b"], defaults=["-", []]))[1] == ("-", None)
    assert values(fl.read_csv(path, defaults=[0]))[1] == (0, 0, "")
    with pytest.raises(ValueError, match="2 values for the 3 columns"):
        fl.read_csv(path, defaults=[0, 0])
    with pytest.raises(ValueError, match="'a' must be one value"):
        fl.read_csv(path, defaults={"a": [0, 0]})


@pytest.mark.parametrize("delimiter", [",", ", "])
def test_a_row_of_many_delimiters_costs_little_more_than_its_bytes(save, delimiter):
    path = save("a,b\n1,2\n1" + delimiter * 2_000_000 + "1\n")
    tracemalloc.start()
    try:
        rows = fl.read_csv(path)
        assert tracemalloc.get_traced_memory()[1] < 6 * 2_000_000 * len(delimiter)
    finally:
        tracemalloc.stop()
    with pytest.raises(fl.DataError, match="found 2000001"):
        list(rows)
