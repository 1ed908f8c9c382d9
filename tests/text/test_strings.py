import hashlib
import random
import unicodedata

import numpy as np
import pytest
from support import elements, everywhere, plain

import feedline as fl
from feedline import _native, strings
from feedline.data.columns import Strings

TEXT = np.dtypes.StringDType()
ALPHABET = [*"abAB ,,  \t\n\r\v\f\0\x1c\x85\xa0\u3000éΣİß中😀ﬁ", "e\u0301", "--"]


def sentences(seed, count=200):
    rng = random.Random(seed)
    return ["".join(rng.choices(ALPHABET, k=rng.randrange(24))) for _ in range(count)]


def as_bytes(nested):
    return nested.encode() if isinstance(nested, str) else list(map(as_bytes, nested))


@pytest.mark.parametrize("maxsplit", [-1, 0, 1, 3])
@pytest.mark.parametrize("sep", [None, "", " ", ",", "--", "中"])
def test_split_agrees_with_python_in_every_form(sep, maxsplit):
    text = sentences(1)
    expected = [s.encode().split(sep.encode() if sep else None, maxsplit) for s in text]
    assert as_bytes(strings.split(text, sep, maxsplit).to_list()) == expected
    assert strings.split(as_bytes(text), sep, maxsplit).to_list() == expected
    assert [as_bytes(strings.split(s, sep, maxsplit).tolist()) for s in text] == expected
    assert [strings.split(s.encode(), sep, maxsplit).tolist() for s in text[:20]] == expected[:20]


@pytest.mark.parametrize("sep", [None, "", " ", ",", "--", "中"])
def test_split_agrees_with_tensorflow(tf, sep):
    text = as_bytes(sentences(2))
    for maxsplit in (-1, 2):
        expected = tf.strings.split(text, sep, maxsplit).to_list()
        if not sep and maxsplit > 0:  # TensorFlow gives an empty rest where only spaces remain.
            expected = [[word for word in row if word] for row in expected]
        assert strings.split(text, sep, maxsplit).to_list() == expected


def test_other_functions_agree_with_tensorflow(tf):
    text = sentences(3)
    tensor, words = tf.constant(as_bytes(text)), strings.split(text)
    tokens = tf.strings.split(tensor)
    pairs = [
        (strings.chars(text), tf.strings.unicode_split(tensor, "UTF-8")),
        (strings.strip(text), tf.strings.strip(tensor)),
        (strings.ngrams(words, 2), tf.strings.ngrams(tokens, 2)),
        (strings.ngrams(words, [3, 1], "_"), tf.strings.ngrams(tokens, [3, 1], "_")),
        (strings.join(words, "+"), tf.strings.reduce_join(tokens, axis=-1, separator="+")),
        (strings.join([np.array(text, TEXT), "x"], "-"), tf.strings.join([tensor, "x"], "-")),
    ]
    for pattern, rewrite in [(r"(\pL)(a|B)", r"\2\1"), (r"^.|\s+", "_"), ("b*", "中")]:
        theirs = tf.strings.regex_replace(tensor, pattern, rewrite)
        pairs.append((strings.regex_replace(text, pattern, rewrite), theirs))
    for ours, theirs in pairs:
        listed = theirs.to_list() if hasattr(theirs, "to_list") else theirs.numpy().tolist()
        assert as_bytes(plain(ours)) == listed
    assert plain(strings.length(text)) == plain(tf.strings.length(tensor, "UTF8_CHAR").numpy())
    assert plain(strings.length(as_bytes(text))) == plain(tf.strings.length(tensor).numpy())
    for buckets in (1, 7, 2**62 + 1):
        expected = tf.strings.to_hash_bucket_fast(tensor, buckets).numpy().tolist()
        assert strings.hash_bucket(text, buckets).tolist() == expected


def test_case_and_normal_forms_are_those_of_python():
    text = [*sentences(4), "ΟΔΟΣ", "AΣ b"]
    assert strings.lower(text).tolist() == [s.lower() for s in text]
    assert strings.lower([b"A\xff\xc3\x89"]).tolist() == [b"a\xff\xc3\x89"]
    for form in ("NFC", "NFD", "NFKC", "NFKD"):
        expected = [unicodedata.normalize(form, s) for s in text]
        assert strings.normalize(text, form).tolist() == expected


ONE_BY_ONE = {
    "split": strings.split,
    "split at": lambda x: strings.split(x, ","),
    "split once": lambda x: strings.split(x, maxsplit=1),
    "chars": strings.chars,
    "lower": strings.lower,
    "strip": strings.strip,
    "normalize": lambda x: strings.normalize(x, "NFKC"),
    "regex_replace": lambda x: strings.regex_replace(x, "a+", "<\\0>"),
    "length": strings.length,
    "hash_bucket": lambda x: strings.hash_bucket(x, 1000),
    "ngrams": lambda x: strings.ngrams(strings.split(x), [1, 2]),
    "join": lambda x: strings.join(strings.split(x), "|"),
}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", ONE_BY_ONE)
def test_a_value_gives_the_same_alone_and_in_any_shape(name, binary):
    function, text = ONE_BY_ONE[name], ["", *sentences(5, 23)]
    array = np.array(as_bytes(text), object) if binary else np.array(text, TEXT)
    alone = [plain(function(value)) for value in array]
    assert plain(function(array)) == alone
    assert plain(function(array[::-2])) == alone[::-2]
    assert plain(function(array.reshape(2, 12))) == [alone[:12], alone[12:]]
    assert plain(function(fl.Ragged(array, [0, 5, 5, 24]))) == [alone[:5], [], alone[5:]]
    assert plain(function(array[:0])) == plain(function([])) == []
    assert everywhere(fl.from_tensor_slices(array).map_batches(function)) == alone
    assert elements(fl.from_tensor_slices(array).map(function)) == alone


def test_results_keep_their_kind_of_shape():
    assert isinstance(strings.split(["a b", "c d"]), fl.Ragged)
    assert strings.split("a b").dtype == strings.split("").dtype == TEXT
    assert strings.length(np.zeros((0, 5), TEXT)).shape == (0, 5)
    assert strings.ngrams([["a", "b", "c"], ["d", "e", "f"]], 2).shape == (2, 2)
    assert strings.join(["a", "b"], " ") == "a b"
    assert strings.length(["ab"]).flags.writeable


def test_missing_text_is_empty_text(save):
    rows = fl.read_jsonl(save('{"t": ["A", null]}\n{"t": ["b"]}\n', "data.jsonl"))
    joined = rows.map_batches(lambda row: strings.join(strings.lower(row["t"]), "-"))
    assert everywhere(joined) == ["a-", "b"]


def test_join_item_by_item():
    words, tags = strings.split(["a b", "c"]), strings.split(["X Y", "Z"])
    assert strings.join([words, tags], "/").to_list() == [["a/X", "b/Y"], ["c/Z"]]
    with pytest.raises(ValueError, match="same shape"):
        strings.join([words, strings.split(["X", "Y Z"])])
    with pytest.raises(TypeError, match="two ways"):
        strings.join([["a", "b"], ["c", "d"]])


def test_to_number():
    numbers = strings.to_number([[" 1.5", "-2e3"], ["+4", "inf"]])
    assert (numbers.dtype, numbers.tolist()) == (np.float32, [[1.5, -2000], [4, np.inf]])
    assert strings.to_number(b"9007199254740993", "int64") == 2**53 + 1
    bad = [("", float), ("NA", float), ("1,5", float), ("1e60", "float32")]
    for text, dtype in [*bad, ("1.5", int), ("0x10", int), ("300", "uint8")]:
        with pytest.raises(fl.DataError, match=repr(text)):
            strings.to_number(["1", text], dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: strings.split([1, 2]), TypeError, "text or bytes, not int64"),
        (lambda: strings.split("a", 1), TypeError, "sep must be"),
        (lambda: strings.split(["é"], b"\xa9"), ValueError, "utf-8"),
        (lambda: strings.chars([b"\xff"]), fl.DataError, "not UTF-8"),
        (lambda: strings.regex_replace("a", "(?<=a)", ""), ValueError, "cannot replace"),
        (lambda: strings.regex_replace("é", r"^\C", ""), ValueError, "cannot replace"),
        (lambda: strings.ngrams("a b", 2), TypeError, "split it first"),
        (lambda: strings.ngrams(["a"], 0), ValueError, "at least 1"),
        (lambda: strings.hash_bucket([1.5], 3), TypeError, "not float32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "change",
    [
        strings.lower,
        strings.strip,
        strings.normalize,
        strings.length,
        strings.chars,
        strings.join,
        lambda words: strings.split(words, "b"),
        lambda words: strings.split(words, maxsplit=1),
        lambda words: strings.ngrams(words, 2),
        lambda words: strings.regex_replace(words, "A", "xx"),
        lambda words: strings.hash_bucket(words, 100),
    ],
)
def test_a_batch_from_the_middle_of_a_block(change):
    lines = ["Ab B", "C", "Dé E FbF", "G", "", "AAA b"]
    batches = fl.from_tensor_slices(strings.split(lines)).ragged_batch(2)
    expected = [plain(change(strings.split(lines[i : i + 2]))) for i in (0, 2, 4)]
    assert [plain(change(batch)) for batch in batches] == expected


def test_fingerprints_are_farmhashs_at_every_length():
    """The digest is of the values from pyfarmhash 0.5.1."""
    texts = [hashlib.shake_128(b"%d" % size).digest(size) for size in range(300)]
    hashes = _native.fingerprints(*Strings.from_objects(texts, text=False).buffers(), 0)
    assert hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()[:16] == "86dc9a50bfb25d26"
    for buckets in 1, 1024, 1_000_003, 2**63 - 1:
        expected = [value % buckets for value in hashes.tolist()]
        assert fl.strings.hash_bucket(np.array(texts, object), buckets).tolist() == expected
        assert [fl.strings.hash_bucket(text, buckets) for text in texts] == expected
    matrix = np.array([text.hex() for text in texts], TEXT).reshape(30, 10).T
    one_by_one = [[fl.strings.hash_bucket(text, 97) for text in row] for row in matrix]
    assert fl.strings.hash_bucket(matrix, 97).tolist() == one_by_one
