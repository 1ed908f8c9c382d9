import bz2
import itertools
import json
import os
import shlex
import sys
import warnings

import pyarrow.parquet as pq
import pytest

from feedline import cli

TABLE = 'id,score,name\n9007199254740993,0.5,"Zoë, ""Z"""\n,,\n2,,NA\n,1.5,\n'
ROWS = [
    {"id": 9007199254740993, "score": 0.5, "name": 'Zoë, "Z"'},
    {"id": 2, "score": None, "name": "NA"},
    {"id": None, "score": 1.5, "name": None},
]


@pytest.fixture
def run(capsys, monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["feedline", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, *capsys.readouterr()

    return command


@pytest.mark.parametrize(
    ("first", "second"), [*itertools.product(["csv", "jsonl", "parquet", "tfrecord"], repeat=2)]
)
def test_conversion_keeps_values_and_gaps(run, save, tmp_path, first, second):
    assert run("convert", save(TABLE), tmp_path / f"a.{first}")[0] == 0
    arguments = "--to", second, "--shards", 2, "--compression", "gzip"
    code, out, _ = run("convert", tmp_path / f"a.{first}", tmp_path / "out" / "b", *arguments)
    assert code == 0 and "Wrote 3 rows" in out
    out = run("head", tmp_path / "out", "--json", "--cycle-length", 2)[1]
    assert list(map(json.loads, out.splitlines())) == ROWS


def test_head_shows_text_as_text(run, save):
    code, out, _ = run("head", save("[bold]k,v\n\x1b[2J[red]x,1\nsecond,2\n"), "-n", 1)
    assert code == 0 and "[bold]k" in out and "\\x1b[2J[red]x" in out
    assert "\x1b" not in out and "second" not in out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,4\n", "pass --no-header to read it as data, or --header if"),
        ("a,b\n1,2\n\x1b\n", "line 3: expected 2 fields"),
        (b"a\n\xe9\n", "--encoding"),
        ("T\na,b\nx,y\n", "--skip-rows 1"),
        (None, "no file matches"),
    ],
)
def test_bad_input_gets_one_line(run, save, tmp_path, content, message):
    code, out, err = run(
        "convert", save(content) if content else tmp_path / "none.csv", tmp_path / "out" / "a"
    )
    assert (code, out, err.count("\n")) == (1, "", 1) and message in err and "\x1b" not in err
    assert not list(tmp_path.glob("out/*"))


def test_existing_output_is_refused(run, save, tmp_path):
    arguments = "convert", save(TABLE), tmp_path / "a"
    assert [run(*arguments)[0], run(*arguments, "--overwrite")[0]] == [0, 0]
    assert "pass --overwrite" in run(*arguments)[2]


def test_verify(run, save, tmp_path):
    run("convert", save(TABLE), tmp_path / "out" / "a", "--shards", 3)
    paths = sorted((tmp_path / "out").glob("a-*"))
    assert run("verify", *paths)[:2] == (0, "3 good rows in 3 file(s), and no problem(s)\n")
    paths[0].write_bytes(paths[0].read_bytes()[:-1] + b"?")
    os.remove(paths[2])
    code, _, err = run("verify", *paths[:2])
    assert (
        code == 1
        and f"{paths[0]}, record 0, byte 0" in err
        and f"{paths[2]}: this shard is missing" in err
    )


def rows_of(run, *arguments):
    code, out, err = run("head", "--json", *arguments)
    assert (code, err) == (0, "")
    return list(map(json.loads, out.splitlines()))


def test_formats_and_compressions_are_recognised(run, save, tmp_path):
    assert rows_of(run, save(bz2.compress(TABLE.encode()), "in/a.csv.bz2")) == ROWS
    save("# Card", "in/README.md")
    assert rows_of(run, tmp_path / "in") == ROWS
    assert run("verify", tmp_path / "in")[1].startswith("3 good rows in 1 file(s)")
    assert run("convert", tmp_path / "in", packed := tmp_path / "b.jsonl.zst")[0] == 0
    assert packed.read_bytes().startswith(b"\x28\xb5") and rows_of(run, packed) == ROWS
    assert rows_of(run, save(json.dumps(ROWS, indent=1), "unnamed")) == ROWS


def test_conll_u(run, save):
    lines = "".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in [("1-2", "du"), (1, "de")])
    path = save(lines, "a.conllu")
    assert rows_of(run, path, "--no-words-only")[0]["form"] == ["du", "de"]
    assert rows_of(run, path, "--columns", ",w,,,,,,,,") == [{"w": ["de"]}]


NUMBERS_AND_GAPS = [{"n": n} for n in (1, 2, 3, None, None)]


@pytest.mark.parametrize(
    ("name", "content", "flags", "rows"),
    [
        ("a.jsonl", '{"a b": [1]}\n{"a b": {"c": 2}}', "--dtype 'a b=json'", [[1], {"c": 2}]),
        ("a.csv", "n\n1\n2\n3\n?\nno\n", "--na-values '?' --na-values no", NUMBERS_AND_GAPS),
        ("a.csv", "a  b\n1\n2\n?\n", "--dtype 'a  b=str'", [{"a  b": cell} for cell in "12?"]),
        ("a.tsv", 'n\ts\n1\t"a" b\n', "--quote none", [{"n": 1, "s": '"a" b'}]),
        ("a.csv", 'n,s\n1,"a \\"b\\" c"\n', "--escape '\\'", [{"n": 1, "s": 'a "b" c'}]),
    ],
)
def test_advice_is_given_as_flags_that_work(run, save, tmp_path, name, content, flags, rows):
    save(content, name)
    with warnings.catch_warnings(action="always"):
        assert flags in run("head", tmp_path)[2]
    found = rows_of(run, tmp_path, *shlex.split(flags))
    assert [row.get("a b", row) for row in found] == rows


def test_a_limit_can_be_changed(run, save):
    path = save("a" * 99, "a.txt")
    assert "--limit max_line_bytes=..." in run("head", path, "--limit", "max_line_bytes=9")[2]
    assert rows_of(run, path, "--limit", "max_line_bytes=99") == [{"text": "a" * 99}]
    assert "NAME is one of" in run("head", path, "--limit", "size=1")[2]


def test_nesting_survives_conversion(run, save, tmp_path):
    row = {"meta": {"id": 1}, "any": [1, {"a": None}]}
    given = save(json.dumps(row), "a.jsonl"), tmp_path / "a.parquet", "--dtype", "any=json"
    assert run("convert", *given, "--nested")[0] == 0
    assert pq.read_schema(tmp_path / "a.parquet").names == ["meta", "any"]
    assert rows_of(run, tmp_path / "a.parquet") == [{"meta/id": 1, "any": row["any"]}]


def test_a_flag_that_images_do_not_take_is_named(run, save):
    error = run("head", save("", "a.png"), "--cycle-length", 2)[2]
    assert "--cycle-length does not apply to images files" in error


def test_a_folder_with_splits_names_the_flag(run, save, tmp_path):
    save("x\n111\n", "train.csv"), save("x\n222\n", "test.csv")
    assert "--split 'train'" in run("head", tmp_path)[2]
    shown = run("head", tmp_path, "--split", "train")[1]
    assert "111" in shown and "222" not in shown
