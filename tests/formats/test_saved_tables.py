"""CSV and JSON tables as people save them, which give the clean file's rows or an error."""

import csv
import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


def column(dataset):
    return [row["v"] for row in elements(dataset)]


def tabbed(cells):
    return "k\tv\n" + "".join(f"a\t{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.50", "7.25"], [1234.5, 7.25]),
        (["1,234,567", "7"], [1234567, 7]),
        (["1.234,5", "7"], [1234.5, 7.0]),
        (["1.234.567", "1.200"], [1234567, 1200]),
        (["1\xa0234,5", "7"], [1234.5, 7.0]),
        (["1 234.5", "7"], [1234.5, 7.0]),
        (["1'234", "7"], [1234, 7]),
        (["\N{MINUS SIGN}5", "7"], [-5, 7]),
        (["$1,200.50", "-$3", "($4.00)"], [1200.5, -3.0, -4.0]),
        (["(0.25)", "1.5-", "7"], [-0.25, -1.5, 7.0]),
        (["$1,200", "$3"], [1200, 3]),
        (["12,50 €", "7\xa0€"], [12.5, 7.0]),
    ],
)
def test_marks_with_one_meaning_are_read(save, cells, numbers):
    assert repr(column(fl.read_csv(save(tabbed(cells))))) == repr(numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["192.168.100.200", "10.100.200.123"],
        ["555.123.456", "555.987.654"],
        ["31.01.2024", "01.02.2024"],
        ["1,5,7", "2,3", "4"],
        ["+47 123 456", "+47 654 321"],
        ["12%", "7%"],
        ["1", "Once upon a time", "7"],
    ],
)
def test_other_digits_stay_text(save, cells):
    assert column(fl.read_csv(save(tabbed(cells)))) == cells


@pytest.mark.parametrize("text", ['k\tv\n2.5\t"1,234"\n', "k\tv\n2,5\t1.234\n", "k;v\n2,5;1.234\n"])
def test_another_column_settles_a_mark(save, text):
    assert elements(fl.read_csv(save(text))) == [{"k": 2.5, "v": 1234}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("label", ["Total", '"Grand total:"'])
def test_a_row_of_totals_is_refused_or_left_out(save, pack, label):
    rows = "".join(f"s,{n}\n" for n in range(12_000))
    path = save(pack(f"k,v\n{rows}{label},{sum(range(12_000))}\n".encode()))
    for ranks in 1, 2:
        with pytest.raises(fl.DataError, match="line 12002: .*skip_footer=1.*skip_footer=0"):
            list(fl.read_csv(path, dtype=str).distribute(0, ranks).batch(1000))
    assert fl.read_csv(path, skip_footer=0).count() == 12_001
    kept = fl.read_csv(path, skip_footer=1)
    shares = [kept.distribute(rank, 2).batch(12_000) for rank in range(2)]
    assert sorted(v for share in shares for b in share for v in b["v"]) == list(range(12_000))


def test_a_footer_of_several_rows(save):
    files = [save("k,v\na,1\nb,2\nTotal,3\n\nSource: us\n", name) for name in ("a.csv", "b.csv")]
    rows = fl.read_csv(files, skip_footer=2)
    assert [row["v"] for row in everywhere(rows)] == [1, 2, 1, 2]
    check_resume(lambda: rows)


def test_a_row_that_is_only_called_total_is_data(save):
    rows = everywhere(fl.read_csv(save("k,v\nShell,1\nTotal,1\nBP,5\nTotal,4\n")))
    assert [row["v"] for row in rows] == [1, 1, 5, 4]
    assert column(fl.read_csv(save("k,v\nBad,0\nFine,1\nAll good,1\n"))) == [0, 1, 1]


@pytest.mark.parametrize("cells", [["1.1", "1.10", "NA"], ["7", "8", "9"], ["7", "8", "x"]])
def test_text_that_was_quoted_beside_bare_numbers_stays_text(tmp_path, cells):
    paths = fl.from_tensor_slices({"n": [1, 2, 3], "v": cells}).write_csv(tmp_path / "a")
    assert column(fl.read_csv(paths)) == cells


def test_rs_quoted_row_numbers_and_class_labels_are_numbers(save):
    rows = fl.read_csv(save('"","x","y"\n"1",0.5,"0"\n"2",1.5,"1"\n'))
    assert elements(rows)[1] == {"c0": 2, "x": 1.5, "y": 1}


@pytest.mark.parametrize(
    "text", ["=SUM(A1:A9)", "=1+1", "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "+A1", '\t=T("a")']
)
def test_a_formula_is_written_only_by_choice(tmp_path, text):
    rows = fl.from_tensor_slices({"v": ["plain", text]})
    with pytest.raises(ValueError, match="escape_formulas=True.*escape_formulas=False"):
        rows.write_csv(tmp_path / "a")
    for escape, written in (True, f"'{text}"), (False, text):
        with open(rows.write_csv(tmp_path / str(escape), escape_formulas=escape)[0]) as file:
            assert list(csv.reader(file))[-1] == [written]


def test_ordinary_text_is_written_as_it_is(tmp_path):
    cells = ["-5 degrees", "@ann hi (again)", "=)", " = Title = ", "+47 123", "- a point", "-", ""]
    paths = fl.from_tensor_slices({"v": cells}).write_csv(tmp_path / "a")
    assert column(fl.read_csv(paths)) == cells


FRAME = pd.DataFrame({"a": [1, 2, 3], "b": ["x", "y", "z"]})
RECORDS = FRAME.to_dict("records")


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (FRAME.to_json(), True),
        (FRAME.to_json(orient="index", indent=2), True),
        (FRAME.to_json(orient="split"), True),
        (FRAME.to_json(orient="table", index=False), "data"),
        (json.dumps(FRAME.to_dict("list")), True),
        (json.dumps({"version": 2, "shops": RECORDS}), "shops"),
    ],
)
def test_a_table_in_one_json_object(save, text, table):
    with pytest.raises(fl.DataError, match=f"table={table!r} .*table=False"):
        fl.read_jsonl(path := save(text, "a.json"))
    rows = fl.read_jsonl(path, table=table)
    assert everywhere(rows) == RECORDS
    assert list(fl.read_jsonl(path, table=False, dtype="json")) == [json.loads(text)]
    check_resume(lambda: rows)
    shares = [elements(rows.select("a").distribute(rank, 3)) for rank in range(3)]
    assert sorted(row["a"] for share in shares for row in share) == [1, 2, 3]


def test_one_json_object_that_is_a_row(save):
    chat = json.dumps({"id": 1, "messages": [{"role": "user"}, {"role": "assistant"}]})
    assert fl.read_jsonl(save(chat, "a.jsonl")).count() == 1
    assert fl.read_jsonl([save(chat, "a.json"), save(chat, "b.json")]).count() == 2
    with pytest.raises(fl.DataError, match="table names 'rows'.*'messages'"):
        fl.read_jsonl(save(chat, "a.json"), table="rows")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("numbers", [{}, {"n": [None] * 29 + [1.5]}])
def test_text_that_write_csv_wrote_comes_back_as_text(tmp_path, numbers, compression):
    columns = {
        "c0": ["12", "007", "3"] * 10,
        "ids": ["1", "2", "3"] * 10,
        "label": ["0", "1", "1"] * 10,
        "flag": ["true", "false", "true"] * 10,
        "grouped": ["1,234,567", "2,000", "3,000"] * 10,
        "late": [""] * 28 + ["1.50", "2"],
        **numbers,
    }
    fl.from_arrow(pa.table(columns)).write_csv(tmp_path / "t", compression=compression)
    assert elements(fl.read_csv(tmp_path / "t")) == pa.table(columns).to_pylist()
    assert elements(fl.read_csv(tmp_path / "t", dtype={"ids": int}))[0]["ids"] == 1


def test_one_column_of_numbers_with_gaps_comes_back_as_numbers(tmp_path):
    fl.from_arrow(pa.table({"v": [None, 1.5]})).write_csv(tmp_path / "t")
    assert column(fl.read_csv(tmp_path / "t"))[-1] == 1.5


def test_other_writers_quotes_around_numbers_mean_nothing(save):
    assert column(fl.read_csv(save('"k","v"\n"a","7"\n'))) == [7]
    assert column(fl.read_csv(save('k,v\na,"1,234.5"\n', "t-00000-of-00001.csv"))) == [1234.5]


def test_the_first_remedy_for_a_weight_that_some_turns_lack_keeps_those_turns(save):
    turns = [{"role": "assistant", "content": "a", "weight": 0}, {"role": "assistant"}]
    path = save(json.dumps({"messages": turns}) + "\n", "chats.jsonl")
    with pytest.raises(fl.DataError, match="has no value") as caught:
        list(fl.read_jsonl(path))
    first, second = str(caught.value).split("; pass ")[1].split(", or ")
    assert "dtype={'messages': 'json'}" in first
    assert second.startswith("defaults={'messages/weight': value}")
    assert list(fl.read_jsonl(path, dtype={"messages": "json"})) == [{"messages": turns}]


def test_a_json_table_keeps_numbers_as_they_are_written(save):
    path = save('{"data": [{"version": 1.10, "x": 1.10}, {"version": 2.0, "x": 1e3}]}', "a.json")
    rows = fl.read_jsonl(path, table="data", dtype={"version": str})
    assert list(rows) == [{"version": "1.10", "x": 1.1}, {"version": "2.0", "x": 1000.0}]


@pytest.mark.parametrize(
    "text",
    [
        '{"columns": ["a", "a"], "data": [[1, 2], [3, 4]]}',
        '{"data": [{"a": 1, "a": 2}]}',
        '{"x": {"a": 1, "a": 2}, "y": {"a": 3, "a": 4}}',
    ],
)
def test_a_json_table_loses_no_repeated_column_or_row(save, text):
    with pytest.raises(fl.DataError, match="key 'a' appears twice"):
        list(fl.read_jsonl(save(text, "a.json"), table=True))


@pytest.mark.parametrize("text", ['{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', '[\n {\n  "a": 1\n }\n]'])
def test_json_does_not_pass_for_csv(save, text):
    with pytest.raises(fl.DataError, match=r"fl\.read_jsonl"):
        fl.read_csv(save(text, "a.txt"))


def test_a_table_may_have_json_in_its_first_column(save):
    rows = fl.read_csv(save('{"a": 1}\t2\n', "a.tsv"), header=False)
    assert list(rows) == [{"c0": '{"a": 1}', "c1": 2}]


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_a_json_table_with_text_labels_is_never_transposed(save, orient):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]}, index=["x", "y", "z"])
    path = save(frame.to_json(orient=orient), "numbers.json")
    with pytest.raises(fl.DataError, match="table='columns' or table='index'"):
        list(fl.read_jsonl(path, table=True))
    assert elements(fl.read_jsonl(path, table=orient)) == frame.to_dict("records")
    frame["c"] = ["p", "q", "r"]
    path = save(frame.to_json(orient=orient), "mixed.json")
    assert elements(fl.read_jsonl(path, table=True)) == frame.to_dict("records")
