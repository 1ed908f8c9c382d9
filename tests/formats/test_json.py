"""Reading JSON Lines and JSON arrays, and json fields in a pipeline."""

import ast
import gzip
import itertools
import json
import pickle
import re

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.config import Options
from feedline.formats.base import Projection
from feedline.formats.json.reader import JsonLines
from feedline.plan.node import plan_of

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

SAMPLE = 10_000  # the rows that types are inferred from
ANY_SHAPE = [
    [{"role": "user", "content": "é\n"}, {"role": "tool", "calls": [{"n": 1}, None], "ok": True}],
    None,
    {"b": 1.0, "a": [1, "1", [], {}]},
    "text",
    10**30,
    [],
    [1, 2],
    False,
]
RECORDS = [{"n": n, "t": f'"],{{\\ {n}', "l": [{"k": n}] * (n % 3)} for n in range(12)]
COLUMNAR = [{**row, "l": {"k": [item["k"] for item in row["l"]]}} for row in RECORDS]
FORMS = {
    "one line": json.dumps(RECORDS),
    "indented": "\ufeff\n" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n") + "\n\n",
    "a line each": "[\n" + "".join(f"{json.dumps(row)},\n" for row in RECORDS) + "]",
    "no array": "\n".join(json.dumps(row, indent=2) for row in RECORDS),
}


@pytest.fixture
def jsonl(save):
    return lambda rows: save("".join(json.dumps(row) + "\n" for row in rows), "a.jsonl")


@pytest.fixture
def shapes(jsonl):
    path = jsonl({"n": n, "v": value} for n, value in enumerate(ANY_SHAPE))
    return fl.read_jsonl(path, dtype={"v": "json"})


def same(got, expected):
    """Tells 1 from 1.0 and True, a list from an array, and one order of keys from another."""
    return repr(list(got)) == repr(list(expected))


def advised(error):
    """Each argument that a message spells out, as keywords for the reader."""
    found = re.findall(r"(dtype|defaults)=(\{.*?\})", str(error).replace(": value}", ": 0}"))
    assert found, error
    return [{name: ast.literal_eval(given)} for name, given in found]


def test_types(save):
    path = save(
        '\ufeff{"i": 1, "f": 1, "t": "2024-01-31", "l": [], "o": {"k": "null"}}\r\n\n'
        ' {"f": 2.5, "i": null, "l": [[1], []], "o": {"k": "\\u00e9"}, "big": 9007199254740993} \n',
        "a.jsonl",
    )
    assert everywhere(fl.read_jsonl(path, defaults={"big": 0})) == [
        {"i": 1, "f": 1, "t": "2024-01-31", "l": [], "o": {"k": "null"}, "big": 0},
        {"i": None, "f": 2.5, "t": "", "l": [[1], []], "o": {"k": "é"}, "big": 2**53 + 1},
    ]
    for dtype in {"f": "float32"}, "float32":
        spec = fl.read_jsonl(path, columns=["f"], dtype=dtype).element_spec
        assert str(spec) == "{'f': float32[]}"


def test_numbers_that_python_writes_beyond_json(jsonl):
    rows = [{"v": [np.nan, 1], "t": "NaN"}, {"v": [np.inf, -np.inf], "t": '" NaN'}]
    assert everywhere(fl.read_jsonl(jsonl(rows))) == [{"v": [None, 1], "t": "NaN"}, rows[1]]


def test_dtype_yields_to_columns_and_gives_bytes(jsonl):
    path = jsonl([{"a": "é", "b": 1, "c": np.nan}, {"a": "z", "b": 2, "c": 1}])
    for columns in ["a"], ["c", "a"]:
        rows = elements(fl.read_jsonl(path, columns=columns, dtype={"a": bytes, "b": "float64"}))
        assert (list(rows[0]), rows[0]["a"]) == (columns, "é".encode())


@pytest.mark.parametrize("dtype", [["int32"], {0: str}])
def test_dtype_goes_by_key(jsonl, dtype):
    with pytest.raises(TypeError, match="dtype"):
        fl.read_jsonl(jsonl([{"a": 1}]), dtype=dtype)


def test_a_chosen_type_takes_other_spellings(save):
    path = save('{"t": 1.50, "n": "17"}\n{"t": "b", "n": 3.0}\n{"t": true, "n": -4}\n', "a.jsonl")
    rows = elements(fl.read_jsonl(path, dtype={"t": str, "n": "int8"}))
    assert rows == [{"t": "1.50", "n": 17}, {"t": "b", "n": 3}, {"t": "true", "n": -4}]
    for value in "3.5", '"007"', '""', "128", "true", "1e2":
        with pytest.raises(fl.DataError, match="key 'n' holds"):
            list(fl.read_jsonl(save(f'{{"n": {value}}}', "a.jsonl"), dtype="int8"))


@pytest.mark.parametrize("nested", [True, False])
def test_dtype_and_defaults_reach_inside(jsonl, nested):
    turns = [{"args": {"x": 1}}, {"weight": 2, "args": [1]}]
    path = jsonl([{"m": turns, "o": {"id": 7, "l": [1, None]}, "o/id": 1}, {"o": None, "o/id": 2}])
    if nested:
        dtype, defaults = {"m": {"args": "json"}}, {"m": {"weight": 9}, "o": {"l": -1, "id": 0}}
    else:
        dtype, defaults = {"m/args": "json"}, {"m/weight": 9, "o/l": -1, "o": {"id": 0}}
    rows = fl.read_jsonl(path, dtype=dtype | {"o/id": str}, defaults=defaults)
    assert everywhere(rows) == [
        {
            "m": {"args": [{"x": 1}, [1]], "weight": [9, 2]},
            "o": {"id": 7, "l": [1, -1]},
            "o/id": "1",
        },
        {"m": {"args": [], "weight": []}, "o": {"id": 0, "l": []}, "o/id": "2"},
    ]
    assert elements(fl.read_jsonl(path, dtype=dtype, defaults=5))[0]["m"]["weight"] == [5, 2]


def test_only_a_default_by_name_fills_a_json_field(jsonl):
    path = jsonl([{"v": None}, {"v": 1}])
    for defaults, first in (0, None), ({"v": {"a": []}}, {"a": []}):
        rows = fl.read_jsonl(path, dtype="json", defaults=defaults)
        assert same(rows, [{"v": first}, {"v": 1}])


@pytest.mark.parametrize(
    ("defaults", "message"),
    [
        ({"o/x": 0}, "names 'o/x'"),
        ({"o": {"l": "a"}}, "'o/l' does not fit"),
        ({"o": "a"}, "none of its fields"),
        ({"o/l": [1, 2]}, "one value"),
        ({"o": 0, "o/l": 1}, "as a whole and also in part"),
        ([0, 0], "2 values for the 1 columns"),
    ],
)
def test_defaults_that_do_not_fit(jsonl, defaults, message):
    with pytest.raises(ValueError, match=message):
        fl.read_jsonl(jsonl([{"o": {"l": [1]}}]), defaults=defaults)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": 1', "one JSON object: it is cut short"),
        (b'{"v": "1', "one JSON object: it is cut short"),
        (b'{"v": 1} {"v": 2}', "one JSON object: more text"),
        (b"{'v': 1}", "double quotes"),
        (b"[1]", "one JSON object, not a list"),
        (b"null", "one JSON object, not null"),
        (b'{"v": "1"}', "keep one type"),
        (b'{"v": 1, "v": 2}', "'v' appears twice"),
        (b'{"v": 9007199254740993}', "would round"),
        (b'{"v": 1, "t": "\xe9"}', "encoding="),
        (b'{"v": ' + b"[" * 100_000, "max_nesting"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_line(save, line, message):
    path = save(b'{"v": 0.5, "t": "a"}\n\n' + line + b'\n{"v": 2}\n', "a.jsonl")
    rows, error = until_error(fl.read_jsonl(path))
    assert (len(rows), error.line) == (1, 3) and message in str(error)
    assert [row["v"] for row in everywhere(fl.read_jsonl(path, on_error="skip"))] == [0.5, 2]


@pytest.mark.parametrize("columns", [None, ["v"]])
@pytest.mark.parametrize(
    ("usual", "late", "key", "cause"),
    [
        ([{"role": "a"}], [{"role": "b", "tool_calls": [{"n": 1}]}], "v/tool_calls", "first rows"),
        ({}, {"a": 1}, "v/a", "first rows"),
        (None, [1, 2], "v", "one type"),
        ([], [1], "v", "one type"),
        (17, "b-2", "v", "one type"),
        ([{"c": "a"}], [{"c": [{"type": "text"}]}], "v/c", "one type"),
        ({"a": True}, "x", "v", "one type"),
        ({"a": 1}, {"a": 2.5}, "v/a", "int64"),
        (1, 10**24, "v", "int64 cannot hold"),
        ([0.5], [2**53 + 1], "v", "would round"),
        ("a", "cut \ud83d", "v", "surrogate"),
        ({"a": 1}, {"a": None}, "v/a", "has no value"),
        ([1], [None], "v", "has no value"),
    ],
)
def test_the_advice_for_a_late_value_works(save, usual, late, key, cause, columns):
    first, last = (json.dumps({"v": value}) + "\n" for value in (usual, late))
    path = save(first * SAMPLE + last, "a.jsonl")
    with pytest.raises(fl.DataError, match=cause) as caught:
        list(fl.read_jsonl(path, columns=columns).skip(SAMPLE))
    assert caught.value.record == SAMPLE and repr(key) in str(caught.value)
    assert {"dtype": {"v": "json"}} in advised(caught.value)
    for advice in advised(caught.value):
        [row] = elements(fl.read_jsonl(path, columns=columns, **advice).skip(SAMPLE))
        if advice.get("dtype") == {key: "str"}:
            assert row["v"] == ([str(late[0])] if isinstance(late, list) else str(late))
        elif "defaults" in advice:
            assert row["v"] == json.loads(json.dumps(late).replace("null", "0"))
        else:
            assert row["v"] == late


@pytest.mark.parametrize("columns", [None, ["b"]])
def test_the_advice_for_a_late_key_works(save, columns):
    path = save('{"a": 1}\n' * SAMPLE + '{"a": 1, "b": "x"}\n', "a.jsonl")
    with pytest.raises(fl.DataError, match="key 'b'") as caught:
        list(fl.read_jsonl(path, columns=columns).skip(SAMPLE))
    for advice in *advised(caught.value), {"dtype": {"b": str}}:
        assert elements(fl.read_jsonl(path, columns=columns, **advice).skip(SAMPLE))[0]["b"] == "x"
    assert elements(fl.read_jsonl(path, columns=["a"]).skip(SAMPLE)) == [{"a": 1}]


def test_the_advice_for_a_repeated_key_works(save):
    path = save('{"o": {"a": 1, "a": 2}}\n', "a.jsonl")
    [advice] = advised(until_error(fl.read_jsonl(path))[1])
    assert elements(fl.read_jsonl(path, **advice)) == [{"o": {"a": 2}}]
    path = save('{"a": 1, "b": 2, "a": 3}\n', "a.jsonl")
    assert "columns= without it" in str(until_error(fl.read_jsonl(path))[1])
    assert elements(fl.read_jsonl(path, columns=["b"])) == [{"b": 2}]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("content", ['{"t": "é"}\n', '[{"t": "é"}]'])
def test_the_advice_for_another_encoding_works(save, content, encoding):
    path = save(content.encode(encoding), "a.json")
    for columns in None, ["t"]:
        with pytest.raises(fl.DataError, match="encoding="):
            list(fl.read_jsonl(path, columns=columns))
    assert elements(fl.read_jsonl(path, encoding=encoding)) == [{"t": "é"}]


@pytest.mark.parametrize("around", ["{}", "[{}]"])
@pytest.mark.parametrize("limit", ["max_nesting", "max_columns", "max_line_bytes"])
def test_the_advice_for_a_limit_works(save, limit, around):
    row = {"v": {"a": {"b": {"c": {"d": 1}}}}}
    path = save(around.format(json.dumps(row)), "a.json")
    with fl.options(**{limit: 4}), pytest.raises(fl.DataError, match=f"options\\({limit}="):
        list(fl.read_jsonl(path))
    with fl.options(**{limit: 50}):
        assert elements(fl.read_jsonl(path)) == [row]


def test_keys_inside_a_json_field_are_not_columns(jsonl):
    rows = [{"o": {"scores": {str(n): n}}} for n in range(50)]
    with fl.options(max_columns=2):
        for dtype in "json", {"o": "json"}, {"o": {"scores": "json"}}, {"o/scores": "json"}:
            assert elements(fl.read_jsonl(jsonl(rows), dtype=dtype)) == rows


def test_a_long_line(jsonl):
    rows = [{"t": "x\n" * 3_000_000}, {"t": "y"}]
    assert elements(fl.read_jsonl(jsonl(rows))) == rows


@pytest.mark.parametrize(
    "odd", ["{oops", '{"id": "n/a", "n": 0.5}', '{"id": [1], "n": null}', "[INFO] begun", "[{}]"]
)
def test_an_odd_first_row_decides_no_type(save, odd):
    path = save(odd + '\n{"id": 1, "n": 2}' * 3, "a.jsonl")
    assert same(fl.read_jsonl(path, on_error="skip"), [{"id": np.int64(1), "n": np.int64(2)}] * 3)
    assert until_error(fl.read_jsonl(path))[1].line == 1


def test_a_projection_decodes_only_its_fields(jsonl):
    source = plan_of(
        fl.read_jsonl(jsonl([{"a": 1, "b": "x", "c": 2}, {"c": 3}]), defaults={"b": ""})
    )
    assert source.format.field_names() == ["a", "b", "c"]
    projected = pickle.loads(pickle.dumps(source.format.project(Projection(("a",)))))
    columns, faults = projected.decode(next(projected.chunks(source.files[0], Options())))
    assert list(columns) == ["a"] and not faults
    np.testing.assert_equal(columns["a"].stacked(), [1, np.nan])


@pytest.mark.parametrize("as_array", [False, True])
def test_rows_with_few_of_many_keys_come_in_small_blocks(save, as_array):
    lines = [json.dumps({f"k{n % 100}": n}) for n in range(400)]
    lines[300] = "{oops}"
    path = save("[" + ",\n".join(lines) + "]" if as_array else "\n".join(lines), "a.json")
    rows = fl.read_jsonl(path, defaults=0, on_error="skip").map(lambda row: sum(row.values()))
    source, small = plan_of(fl.read_jsonl(path)), Options(memory_limit=1 << 20)
    [chunk] = source.format.chunks(source.files[0], small)
    assert 10 < len(source.format.load(chunk, small)) < 20
    with fl.options(memory_limit=small.memory_limit):
        first, second = rows.iterator(), rows.iterator()
        head = list(itertools.islice(first, 200))
        second.load_state_dict(first.state_dict())
        assert head + list(second) == [n for n in range(400) if n != 300]
    assert second.skipped.errors[0].line == 301


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_objects_that_do_not_keep_to_a_line(save, form, pack):
    path = save(pack(FORMS[form].encode()), "a.json")
    assert everywhere(fl.read_jsonl(path)) == COLUMNAR
    ranks = [fl.read_jsonl(path).with_origin().distribute(rank, 3) for rank in range(3)]
    rows = sorted((o["row"], row["n"], row) for rank in ranks for o, row in everywhere(rank))
    assert rows == [(n, n, row) for n, row in enumerate(COLUMNAR)]


@pytest.mark.parametrize("form", FORMS)
def test_short_ranges_are_read_in_one_go(save, form, monkeypatch):
    rows = fl.read_jsonl([save(FORMS[form], name) for name in ("a.json", "b.json")])
    ranks = [rows.shuffle().distribute(rank, 3) for rank in range(3)]
    assert sum(map(len, ranks)) == 24
    monkeypatch.setattr(JsonLines, "chunks", None)
    got = sorted((row for rank in ranks for row in elements(rank)), key=lambda row: row["n"])
    assert got[::2] == got[1::2] == COLUMNAR


def test_arrays_resume_and_mix_with_lines(save, jsonl):
    files = [save(FORMS["indented"], "b.json"), save(" [ ]\n", "c.json"), jsonl(RECORDS[:2])]
    rows = check_resume(lambda: fl.read_jsonl(files))
    assert [row for _, row in rows] == COLUMNAR + COLUMNAR[:2]


@pytest.mark.parametrize(
    ("content", "line", "message", "kept"),
    [
        ('[\n{"n": 0},\n{"n":\n x},\n{"n": 2}]', 3, "index 1 of the array: .*expected a", [0, 2]),
        ('[\n{"n": 0},\n{"n": "1\n},\n{"n": 2}]', 3, "control character", [0, 2]),
        ('[{"n": 0}, null, {"n": 2}]', 1, "index 1 of the array: .*not null", [0, 2]),
        ('[{"n": 0}, {"n": 1} {"n": 2}, {"n": 3}]', 1, "more text follows the value", [0, 3]),
        ('[\n{"n": 0}\n]\n[\n{"n": 2}\n]\n', 3, "follows the closing bracket", [0, 2]),
        ('[{"n": 0},\n{"n": 1', 2, "cut short", [0]),
        ('[{"n": 0},\n', 2, "cut short", [0]),
        ('[{"n": 0}, {"n": 1, {"n": 2}]', 1, "lacks a bracket", [0]),
        ('{\n "n": 0\n}\n{\n "n": 1', 4, "cut short", [0]),
    ],
)
def test_a_damaged_array(save, content, line, message, kept):
    path = save(content, "a.json")
    rows, error = until_error(fl.read_jsonl(path))
    assert (rows, error.line, error.record) == ([{"n": 0}], line, 1)
    assert re.search(message, str(error))
    assert [row["n"] for row in everywhere(fl.read_jsonl(path, on_error="skip"))] == kept


def test_an_array_is_read_a_chunk_at_a_time(save):
    source = plan_of(fl.read_jsonl(save(json.dumps(RECORDS * 1000), "a.json")))
    small = Options(threads=1, memory_limit=1 << 20, max_line_bytes=100)
    chunks = list(source.format.chunks(source.files[0], small))
    assert sum(map(len, chunks)) == 12_000 and max(len(c.data) for c in chunks) < 50_000


def test_json_values_survive_the_engine(shapes, tmp_path):
    assert same((row["v"] for row in shapes), ANY_SHAPE)
    assert str(shapes.element_spec["v"]) == "json[]"
    cached = shapes.cache(tmp_path / "cache")
    for rows in shapes.shuffle(), shapes.shuffle(3).batch(3).unbatch(), cached, cached:
        for memory_limit in 300, 1 << 30:
            with fl.options(block_rows=2, memory_limit=memory_limit):
                assert same((r["v"] for r in sorted(rows, key=lambda r: r["n"])), ANY_SHAPE)
    for batches in shapes.batch(8), shapes.padded_batch(8), shapes.ragged_batch(8):
        [batch] = batches
        assert (batch["v"].dtype, batch["v"].shape) == (object, (8,)) and same(
            batch["v"], ANY_SHAPE
        )


def test_lists_of_json_values_are_padded_with_none(jsonl):
    rows = fl.read_jsonl(jsonl([{"m": [{"a": {"x": 1}}]}, {"m": []}]), dtype={"m/a": "json"})
    assert everywhere(rows.padded_batch(2)) == [{"m": {"a": [[{"x": 1}], [None]]}}]


def test_functions_pass_json_values_on(shapes):
    for rows in (
        shapes.map(lambda row: {**row, "twice": row["n"] * 2}),
        shapes.map(lambda row: {"v": json.loads(json.dumps(row["v"]))}),
        shapes.map_batches(lambda batch: {"v": list(batch["v"])}),
        shapes.map_batches(lambda batch: {"w": batch["v"]}).select(v="w"),
        shapes.batch(3).map(lambda batch: {"w": batch["v"][::1]}).unbatch().select(v="w"),
        shapes.batch(3).map(lambda batch: {"v": list(batch["v"])}).unbatch(),
        shapes.filter(lambda row: row["v"] != 0.5),
    ):
        everywhere(rows)
        assert same((row["v"] for row in rows), ANY_SHAPE)


def test_functions_change_and_rename_json_values(jsonl):
    chats = [[], [{"role": "user"}, {"role": "tool", "n": 1}], [{"role": "tool"}], []]
    rows = fl.read_jsonl(jsonl({"m": chat, "id": "7"} for chat in chats), dtype="json")
    tools = rows.map(lambda row: {"tools": [turn for turn in row["m"] if turn["role"] == "tool"]})
    assert [row["tools"] for row in everywhere(tools)] == [[], chats[1][1:], chats[2], []]
    assert everywhere(tools.batch(4))[0]["tools"] == [[], chats[1][1:], chats[2], []]
    assert everywhere(rows.map(lambda row: (row["m"], len(row["m"])))) == [
        (c, len(c)) for c in chats
    ]
    [batch] = rows.map(lambda row: {"id": np.int64(row["id"]), "n": int(row["id"])}).batch(4)
    assert batch["id"].dtype == batch["n"].dtype == np.int64


def convert(*arguments):
    result = CliRunner().invoke(app, ["convert", *map(str, arguments), "--dtype", "json"])
    assert result.exit_code == 0, result.output


def test_json_text_is_written_back_as_it_was(save, tmp_path):
    convert(
        save('[{"v": [1.10,\r\n  {"a b": "\\u00e9 "}], "w": null}]', "a.json"), tmp_path / "b.jsonl"
    )
    [path] = tmp_path.glob("b*.jsonl")
    assert path.read_text() == '{"v": [1.10,{"a b": "\\u00e9 "}], "w": null}\n'


def test_real_chat_files(shared_data, tmp_path):
    paths = sorted((shared_data / "chat").glob("[!.]*.json*"))
    assert paths
    for number, path in enumerate(paths):
        text = path.read_text(encoding="utf-8")
        lines = text.rstrip("\n").split("\n")
        expected = json.loads(text) if path.suffix == ".json" else list(map(json.loads, lines))
        rows = fl.read_jsonl(path, dtype="json")
        assert list(rows) == expected
        parquet = rows.write_parquet(tmp_path / f"p{number}")
        assert list(fl.read_parquet(parquet, dtype="json")) == expected
        convert(*parquet, tmp_path / f"j{number}.jsonl")
        assert list(fl.read_jsonl(tmp_path / f"j{number}*", dtype="json")) == expected
        assert len(list(fl.read_jsonl(path))) == len(expected)
