import gzip
import random

import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl

TABS = 'EU\tB-ORG\nsays\tO\n\n#\tO\n#tag\tO\n"é\tO\n\nend\tO\n'
SENTENCES = [
    {"tokens": ["EU", "says"], "tags": ["B-ORG", "O"]},
    {"tokens": ["#", "#tag", '"é'], "tags": ["O", "O", "O"]},
    {"tokens": ["end"], "tags": ["O"]},
]
SPELLINGS = {
    "tabs": TABS,
    "spaces": TABS.replace("\t", " "),
    "aligned with spaces": TABS.replace("\t", "    ").replace("\n", "\n  "),
    "aligned with tabs": TABS.replace("\t", " \t\t"),
    "crlf and a mark": "\ufeff" + TABS.replace("\n", "\r\n"),
    "cr": TABS.replace("\n", "\r"),
    "no last line end": TABS[:-1],
    "tabs at line ends": TABS.replace("\n", "\t\n"),
    "spaces, and tabs at line ends": TABS.replace("\t", " ").replace("\n", "\t\n"),
    "many blank lines": "\n \n" + TABS.replace("\n\n", "\n\n\t\n\n") + "\n\n",
    "documents": "-DOCSTART- -X- -X- O\n\n" + TABS.replace("\n\nend", "\n-DOCSTART-\nend"),
    "comments": "# id = 1\n\n# text = EU says\n" + TABS.replace("\n\n", "\n\n# next\n"),
    "gzip": gzip.compress(TABS.encode()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(save, name):
    assert everywhere(fl.read_conll(save(SPELLINGS[name]))) == SENTENCES


def test_columns_and_encoding(save):
    path = save("New York\tNNP\tB-LOC\n\u3000\tX\tO\n".encode("gbk"))
    rows = fl.read_conll(path, ["word", None, "tag"], encoding="gbk")
    assert everywhere(rows) == [{"word": ["New York", "\u3000"], "tag": ["B-LOC", "O"]}]
    assert isinstance(next(iter(rows.ragged_batch(1)))["tag"], fl.Ragged)
    assert everywhere(fl.read_conll(save("\n\n-DOCSTART- O\n"))) == []
    for columns in "tokens", [], [None], ["a", "a"], [0, 1]:
        with pytest.raises((TypeError, ValueError), match="columns must"):
            fl.read_conll(path, columns)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"word", "expected 2 columns between tabs, but 'word' has 1"),
        (b"\tO", "has 1"),
        (b"New York", "has 1"),
        (b"# late comment", "has 1"),
        (b"a\tNN\tO", "has 3; mend the line, or pass columns="),
        (b"\xe9\tO", "encoding="),
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_bad_line_is_named_and_its_sentence_can_be_skipped(save, line, message, newline):
    content = b"\n".join([b"a\tO", b"", b"", b"b\tO", line, b"c\tO", b"", b"d\tO", b"e\tX"])
    path = save(content.replace(b"\n", newline))
    rows, error = until_error(fl.read_conll(path))
    assert rows == [{"tokens": ["a"], "tags": ["O"]}]
    assert (error.file, error.line, error.record) == (path, 5, 1)
    assert message in str(error)
    with pytest.warns(fl.FeedlineWarning, match="line 5"):
        kept = everywhere(fl.read_conll(path, on_error="skip"))
    assert kept == [*rows, {"tokens": ["d", "e"], "tags": ["O", "X"]}]


def test_more_columns_than_named_are_never_guessed(save):
    _, error = until_error(fl.read_conll(save("EU NNP B-NP B-ORG\n")))
    assert "has 4" in str(error)


def test_a_cut_file_loses_no_tokens_silently(save):
    _, error = until_error(fl.read_conll(save(gzip.compress(TABS.encode())[:-5])))
    assert "cut short" in str(error)


@pytest.mark.parametrize("long", ["word\tO\n" * 30, "w" * 200 + "\tO\n"])
def test_the_limit_is_on_a_sentence(save, long):
    path = save("a\tO\n" + "\n" * 200 + long + "\nb\tO\n")
    for block_rows in 1, 1000:
        with fl.options(max_line_bytes=100, block_rows=block_rows):
            rows = iter(fl.read_conll(path, on_error="skip"))
        assert next(rows)["tokens"] == ["a"]
        with pytest.raises(fl.DataError, match="line 202.*max_line_bytes"):
            next(rows)


def test_resume_and_ranks(save):
    rng = random.Random(0)
    rows = [[f"w{row}.{i}" for i in range(rng.randint(1, 9))] for row in range(14)]
    gaps = ["\n", "\t\n\n", "-DOCSTART-\n\n# c\n"]
    path = save("".join("".join(f"{w}\tO\n" for w in row) + rng.choice(gaps) for row in rows))
    resumed = check_resume(lambda: fl.read_conll(path))
    assert [(origin["row"], row["tokens"]) for origin, row in resumed] == list(enumerate(rows))
    shares = [elements(fl.read_conll(path).distribute(rank, 3, "keep")) for rank in range(3)]
    assert sorted(row["tokens"] for share in shares for row in share) == sorted(rows)


def test_wnut_goes_to_padded_ids_and_back(shared_data):
    path = shared_data / "text" / "wnut17" / "wnut17train.conll"
    rows = fl.read_conll(path)
    words, tags = (fl.Vocabulary.build(rows.select(name)) for name in ("tokens", "tags"))
    ids = rows.map_batches(lambda row: (words.lookup(row["tokens"]), tags.lookup(row["tags"])))
    lines, sentences = [], 0
    for (x, mask), (y, _) in ids.padded_batch(32, mask=True):
        sentences += len(x)
        lines += map("\t".join, zip(words.decode(x)[mask], tags.decode(y)[mask]))
    assert (sentences, len(lines), len(tags)) == (3_394, 62_730, 13)
    assert lines == [line for line in path.read_text("utf-8").split("\n") if line.strip()]


def test_words_only_leaves_out_ranges_and_empty_nodes(save):
    text = "# text = can't\n1-2\tcan't\n1\tca\n2\tn't\n2.1\tgo\n\n1\t1.5\n\n1\tone\nx\ttwo\n"
    path, columns = save(text), (None, "tokens")
    rows, error = until_error(fl.read_conll(path, columns, words_only=True))
    assert rows == [{"tokens": ["ca", "n't"]}, {"tokens": ["1.5"]}]
    assert error.line == 10 and "words_only=False" in str(error)
    every = fl.read_conll(path, columns, words_only=False)
    assert elements(every)[0] == {"tokens": ["can't", "ca", "n't", "go"]}


def test_conll_u_gives_each_word_once(save):
    text = "# text = can't\n1-2\tcan't\n1\tca\n2\tn't\n2.1\tgo\n"
    assert elements(fl.read_conll(save(text), (None, "w"))) == [{"w": ["ca", "n't"]}]
    tokens = fl.read_conll(save("1\tNUM\n1.5\tNUM\nkg\tNOUN\n"), ("w", None))
    assert elements(tokens) == [{"w": ["1", "1.5", "kg"]}]
