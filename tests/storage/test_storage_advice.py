"""Where an error about files names an argument, passing it gives the right rows."""

import gzip
import re

import pytest
from support import elements

import feedline as fl
from feedline._native import frame_record

RECORDS = frame_record(b"one") + frame_record(b"two")
# The reader, the file, the arguments that fail, those that the error names, and the rows then.
CASES = [
    (fl.read_text, "é".encode("cp1252"), {}, {"encoding": "cp1252"}, ["é"]),
    (fl.read_text, gzip.compress("é".encode("utf-16"), mtime=0), {}, {"encoding": "utf-16"}, ["é"]),
    (fl.read_text, "é", {"encoding": "ascii"}, {"encoding": "utf-8"}, ["é"]),
    (fl.read_conll, "a N O", {}, {"columns": ["w", None, "t"]}, [{"w": ["a"], "t": ["O"]}]),
    (fl.read_conll, "é".encode("gbk"), {"columns": ["w"]}, {"encoding": "gbk"}, [{"w": ["é"]}]),
    (
        fl.read_conll,
        "a",
        {"columns": ["w"], "words_only": True},
        {"words_only": False},
        [{"w": ["a"]}],
    ),
    (fl.read_records, RECORDS[:-1], {}, {"on_error": "skip"}, [b"one"]),
    (fl.read_records, b"?" + RECORDS[1:], {}, {"on_error": "skip"}, [b"two"]),
    (fl.read_text, "a", {"root": "/elsewhere"}, {"root": "/"}, ["a"]),
]


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize(("read", "content", "given", "advised", "rows"), CASES)
def test_a_readers_argument(save, read, content, given, advised, rows):
    path = save(content, "a")
    with pytest.raises(ValueError, match=f" {next(iter(advised))}="):
        list(read(path, **given))
    assert elements(read(path, **given | advised)) == rows


@pytest.mark.parametrize(
    ("read", "content"),
    [(fl.read_text, "one\ntwo"), (fl.read_conll, "a b\n\nc d"), (fl.read_records, RECORDS)],
)
def test_a_limit(save, read, content):
    path = save(content, "a")
    with fl.options(max_line_bytes=2, max_record_bytes=2):
        with pytest.raises(fl.DataError) as raised:
            list(read(path))
        with fl.options(**{re.search(r"fl\.options\((\w+)=", str(raised.value))[1]: 3}):
            assert len(elements(read(path))) == 2


def test_overwrite(save):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fl.TFRecordWriter(path := save(RECORDS))
    with fl.TFRecordWriter(path, overwrite=True) as writer:
        writer.write(b"new")
    assert elements(fl.read_records(path)) == [b"new"]
