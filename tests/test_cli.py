import itertools
import json
import os
import sys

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
        ("T\na,b\n1,2\n", "--skip-rows 1"),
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
