import gzip
import json
import os
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import SETTINGS, elements, everywhere, plain
from typer.testing import CliRunner

import feedline as fl
from feedline import _native, strings
from feedline.cli import app
from feedline.features.word_counts import count_plan, merge
from feedline.storage.store import Store

Vocabulary = fl.Vocabulary


def random_words(seed, count=400):
    """Distinct words, many of which differ only in their last bytes or their length."""
    rng = random.Random(seed)
    stems = ["", "a" * 7, "a" * 14, "b" * 16, "中文" * 9]
    found = (
        rng.choice(stems) + "".join(rng.choices("ab\0é😀", k=rng.randint(1, 4)))
        for _ in range(count)
    )
    return list(dict.fromkeys(found))


def in_all_ways(vocabulary, keys):
    """The ids, which must be the same for single words, a sentence and a batch."""
    ids = vocabulary.lookup(keys).tolist()
    assert [vocabulary.lookup(key) for key in keys] == ids
    if isinstance(keys[0], str):
        assert vocabulary.lookup(np.array(keys[:50], "T")).tolist() == ids[:50]
        assert vocabulary.lookup([key.encode() for key in keys]).tolist() == ids
    return ids


# Ids


@pytest.mark.parametrize("buckets", [0, 1, 97])
@pytest.mark.parametrize("integers", [False, True])
def test_ids_agree_with_tensorflow(tf, buckets, integers):
    keys = [*range(-100, 200), 2**63 - 1, -(2**63)] if integers else ["", *random_words(1)]
    random.Random(0).shuffle(keys)
    words, kind = keys[1::2], tf.int64 if integers else tf.string
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(words, kind), tf.range(len(words), dtype=tf.int64)
    )
    if buckets:
        table = tf.lookup.StaticVocabularyTable(pairs, buckets)
    else:
        table = tf.lookup.StaticHashTable(pairs, -1)
    vocabulary = Vocabulary(words, buckets)
    assert in_all_ways(vocabulary, keys) == table.lookup(tf.constant(keys, kind)).numpy().tolist()
    assert len(vocabulary) == table.size()


@pytest.mark.parametrize("buckets", [1, 5])
@pytest.mark.parametrize("mask", [None, "", 0])
def test_ids_agree_with_keras(tf, buckets, mask):
    if mask == 0:
        kind, keys = tf.keras.layers.IntegerLookup, [0, *range(-40, -1), *range(1, 40)]
    else:
        kind, keys = tf.keras.layers.StringLookup, ["", *(w + "." for w in random_words(2))]
        keys = [key for key in keys if "\0" not in key]
    layer = kind(vocabulary=keys[1::2], num_oov_indices=buckets, mask_token=mask)
    expected = np.asarray(layer(tf.constant(keys))).tolist()
    for words in keys[1::2], layer.get_vocabulary():
        vocabulary = Vocabulary(words, buckets, numbering="keras", mask_token=mask)
        assert in_all_ways(vocabulary, keys) == expected
        assert vocabulary.decode(np.arange(len(vocabulary))).tolist() == layer.get_vocabulary()


def test_known_buckets():
    assert in_all_ways(Vocabulary(["a", "b", "c"], 5), ["dog", "cat", "emu", ""]) == [5, 4, 5, 6]
    fingerprints = {"": 0x9AE16A3B2F90404F, "a" * 33: 0xF03D70490A909555}
    fingerprints |= {"a" * 65: 0x6BF136A09F841C74, "a" * 300: 0x40A2BA0B2691CE55}
    for word, fingerprint in fingerprints.items():
        assert strings.hash_bucket([word], 2**63 - 1)[0] == fingerprint % (2**63 - 1)


def test_unknown_words():
    assert in_all_ways(Vocabulary(["a", "?"], default="?"), ["x", "a"]) == [1, 0]
    assert in_all_ways(Vocabulary(["a"], default=7), ["x", "a"]) == [7, 0]
    assert in_all_ways(Vocabulary(["a"], numbering="keras"), ["x", "a"]) == [0, 1]
    for strict in Vocabulary(["a"], default=None), Vocabulary(["a"], 0, numbering="keras"):
        for keys in "x", ["a", "x"]:
            with pytest.raises(fl.DataError, match="'x' is not in the vocabulary"):
                strict.lookup(keys)


def test_lookup_and_decode_keep_the_shape():
    vocabulary = Vocabulary(["a", "b"], 2)
    nested = fl.Ragged(strings.split(["a b", "", "b"]), [0, 1, 3])
    for words in "b", ["a"], [["a", "b"], ["b", "b"]], [["a"], []], nested, np.zeros((0, 3), "T"):
        ids = vocabulary.lookup(words)
        assert ids.dtype == np.int64
        assert plain(vocabulary.decode(ids)) == plain(words)
    assert vocabulary.lookup(np.zeros((0, 3), "T")).shape == (0, 3)
    assert vocabulary.decode([1, 2, 3]).tolist() == ["b", "[UNK]", "[UNK]"]
    assert Vocabulary([b"\xff"]).decode([0, -1]).tolist() == [b"\xff", b"[UNK]"]
    assert Vocabulary([7, 5]).decode([1, -1]).tolist() == [5, -1]


def test_membership_and_immutability():
    given = np.array([3, 1])
    numbers, words = Vocabulary(given), Vocabulary(["1", "é"], 3)
    given[0] = numbers.words[0] = 9
    assert numbers.words.tolist() == [3, 1]
    assert [key in numbers for key in (1, np.int8(3), 9, "1")] == [True, True, False, False]
    assert [key in words for key in ("é", "é".encode(), "x", 1)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Vocabulary("vocab.txt"), TypeError, "from_file"),
        (lambda: Vocabulary({"a", "b"}), TypeError, "order of their ids"),
        (lambda: Vocabulary({"a": 1, "b": 0}), TypeError, "order of their ids"),
        (lambda: Vocabulary([]), ValueError, "at least one"),
        (lambda: Vocabulary([1.5]), TypeError, "flat list"),
        (lambda: Vocabulary(["a", "b", "a"]), fl.DataError, "'a' is at positions 0 and 2"),
        (lambda: Vocabulary(["a"], 1, default=0), ValueError, "default has no use"),
        (lambda: Vocabulary(["a"], default="b"), ValueError, "not one of the words"),
        (lambda: Vocabulary(["a"], mask_token=""), ValueError, "numbering='keras'"),
        (lambda: Vocabulary(["a", ""], numbering="keras", mask_token=""), ValueError, "also"),
        (lambda: Vocabulary(["1"]).lookup([1]), TypeError, "cannot look up int64"),
        (lambda: Vocabulary([1]).lookup("1"), TypeError, "cannot look up str"),
        (lambda: Vocabulary([1]).lookup(1.0), TypeError, "cannot look up float32"),
        (lambda: Vocabulary(["a"], 1).decode([2]), ValueError, "2 is not an id"),
        (lambda: Vocabulary(["a"], 1).decode([-1]), ValueError, "-1 is not an id"),
        (lambda: Vocabulary(["a"]).decode([0.0]), TypeError, "integers"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_threads_share_one_vocabulary():
    words = random_words(3)
    vocabulary, keys = Vocabulary(words[::2], 9), words * 20
    expected = vocabulary.lookup(keys).tolist()
    with ThreadPoolExecutor(4) as pool:
        assert all(ids.tolist() == expected for ids in pool.map(vocabulary.lookup, [keys] * 16))


def test_tokens_stay_in_buffers_and_the_table_is_built_once(save, monkeypatch):
    vocabulary, converted = Vocabulary(["a", "b"], 1), []
    convert = _native.to_text_array
    monkeypatch.setattr(_native, "WordTable", None)
    monkeypatch.setattr(
        _native, "to_text_array", lambda *b: converted.append(len(b[1]) - 1) or convert(*b)
    )
    lines = fl.read_text(save("a b x\nb\n" * 50))
    ids = lines.map_batches(lambda text: vocabulary.lookup(strings.split(text)))
    assert elements(ids) == [[0, 1, 2], [1]] * 50
    assert sum(converted) == 100  # the lines, and none of their words


# Files


@pytest.mark.parametrize(
    "content",
    [
        b"a\r\nb\r\nc",
        b"\xef\xbb\xbfa\r\nb\r\nc",
        b"a\rb\rc\r",
        gzip.compress(b"a\nb\nc\n", mtime=0),
    ],
)
def test_line_ends_and_marks_are_not_part_of_words(save, content):
    assert Vocabulary.from_file(save(content)).lookup(["a", "b", "c"]).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("<s>\nup\n<s>\n", 3, "'<s>' is already on line 1"),
        ("a\n\nb\n", 2, "empty"),
        ("a\nb\n\n", 3, "empty"),
        ("", None, "empty"),
        ("a\nb\rc\n", 2, "carriage return"),
        ("a\né\n".encode("cp1252"), 2, "encoding="),
        ("a\nb".encode("utf-16"), 1, "encoding="),
        ("a\nb".encode("utf-16-le"), 1, "encoding="),
        (gzip.compress(b"a\nb\n", mtime=0)[:-4], 3, "cut short"),
    ],
)
def test_bad_files(save, content, line, message):
    path = save(content)
    with pytest.raises(fl.DataError, match=message) as caught:
        Vocabulary.from_file(path)
    assert (caught.value.file, caught.value.line) == (path, line)


def test_files_of_other_types_and_encodings(save):
    assert Vocabulary.from_file(save("的\n是\n".encode("gbk")), encoding="gbk").lookup("是") == 1
    assert Vocabulary.from_file(save(b"\xff\n\0\n"), dtype=bytes).lookup(b"\0") == 1
    assert Vocabulary.from_file(save("-5\n007\n"), dtype=int).lookup([7, -5]).tolist() == [1, 0]
    with pytest.raises(fl.DataError, match="line 2.*'x'"):
        Vocabulary.from_file(save("1\nx\n"), dtype=int)
    with pytest.raises(FileNotFoundError, match="absent.txt"):
        Vocabulary.from_file("absent.txt")


def test_files_that_are_probably_not_what_was_meant(save):
    assert len(Vocabulary.from_file(save("a\nb\n   \n"))) == 3
    keras = save("[UNK]\na\n")
    with pytest.raises(fl.DataError, match="get_vocabulary"):
        Vocabulary.from_file(keras, numbering="keras")
    assert Vocabulary.from_file(keras, numbering="keras", delimiter="\n").lookup("a") == 2


def test_from_file_in_a_mapped_function_reads_once(save, monkeypatch):
    path, reads, read = save("a\nb\n"), [], Store.read
    Vocabulary.from_file(path, 1)
    monkeypatch.setattr(Store, "read", lambda *given: reads.append(given) or read(*given))
    words = fl.from_tensor_slices(["b", "x", "a"] * 20)
    ids = words.map(lambda word: Vocabulary.from_file(path, 1).lookup(word), 2)
    assert elements(ids) == [1, 2, 0] * 20
    assert not reads
    assert Vocabulary.from_file(path).lookup("x") == -1


def test_from_file_notices_a_change_that_keeps_size_and_time(save):
    for first in "abab":
        path = save(f"{first}\nz\n")
        os.utime(path, (1, 1))
        assert Vocabulary.from_file(path).decode(0) == first


def test_save(tmp_path):
    path = tmp_path / "new" / "vocab.txt"
    for words, dtype in ([5, -3], int), ([b"\xff", b"\0"], bytes), (["a b", "\u2028", "\x85"], str):
        Vocabulary(words, 2).save(path)
        assert Vocabulary.from_file(path, dtype=dtype).words.tolist() == words
    for word in "", "a\nb", "a\r", "\ufeffa", "\0":
        with pytest.raises(ValueError, match="cannot hold it"):
            Vocabulary([word, "b"]).save(path)
    assert path.read_bytes() == "a b\n\u2028\n\x85\n".encode()
    assert sorted(os.listdir(path.parent)) == ["vocab.txt", "vocab.txt.settings.json"]


def test_urls():
    Vocabulary(["a", "b"]).save("memory://vocabularies/v.txt", storage_options={})
    assert Vocabulary.from_file("memory://vocabularies/v.txt", storage_options={}).lookup("b") == 1


@pytest.mark.parametrize(
    ("name", "size", "word", "number"),
    [("uncased", 30_522, "[UNK]", 100), ("chinese", 21_128, "\u2028", 343)],
)
def test_bert_vocabularies(shared_data, tmp_path, name, size, word, number):
    path = shared_data / "text" / f"bert-base-{name}-vocab.txt"
    Vocabulary.from_file(path).save(tmp_path / "copy.txt")
    assert (tmp_path / "copy.txt").read_bytes() == path.read_bytes()
    vocabulary = Vocabulary.from_file(tmp_path / "copy.txt")
    assert (len(vocabulary), vocabulary.lookup(word)) == (size, number)
    assert vocabulary.lookup(path.read_bytes().split(b"\n")[:-1]).tolist() == list(range(size))


# States


@pytest.mark.parametrize(
    "vocabulary",
    [
        Vocabulary(["a", "", "b\n"], np.int64(3)),
        Vocabulary([b"a", b"\xff"], default=b"\xff"),
        Vocabulary([b"a", b"b"], 2, numbering="keras", mask_token=b"\xff"),
        Vocabulary(["[UNK]", "[UNK]", "a"], numbering="keras"),
        Vocabulary([4, 2], 3, numbering="keras", mask_token=np.int64(0)),
    ],
)
def test_states_and_pickles_keep_every_id(vocabulary):
    keys = [0, 2, 4, 7, -8] if 2 in vocabulary else [b"a", b"", b"b\n", b"\xff", b"x", b"[UNK]"]
    state = json.loads(json.dumps(vocabulary._to_state()))
    for copy in Vocabulary._from_state(state), pickle.loads(pickle.dumps(vocabulary)):
        assert copy.lookup(keys).tolist() == vocabulary.lookup(keys).tolist()
        assert copy.words.tolist() == vocabulary.words.tolist()


def test_a_state_of_version_1_opens():
    state = {"format": "feedline.vocabulary", "version": 1, "dtype": "str", "words": ["a", "é"]}
    state |= {"num_oov_buckets": 1, "default": -1, "numbering": "keras", "mask_token": ""}
    assert Vocabulary._from_state(state).lookup(["", "x", "a", "é"]).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="upgrade"):
        Vocabulary._from_state(state | {"version": 2})


def test_a_disk_cache_notices_another_vocabulary(tmp_path):
    def cached(vocabulary):
        ids = fl.from_tensor_slices(["a", "x"]).map_batches(vocabulary.lookup)
        return elements(ids.cache(tmp_path / "ids")), [p.stat().st_ino for p in tmp_path.iterdir()]

    first = cached(Vocabulary(["a", "b"]))
    assert cached(Vocabulary(["a", "b"])) == first == ([0, -1], first[1])
    assert cached(Vocabulary(["b", "a"]))[0] == [1, -1]
    assert cached(Vocabulary(["b", "a"], 1))[0] == [1, 2]


# Building


def test_build_ranks_by_count_then_by_word_in_any_order():
    rng = random.Random(4)
    rows = [rng.choices(random_words(4, 60), k=rng.randrange(9)) for _ in range(60)]
    counts = Counter(word for row in rows for word in row)
    expected = sorted(counts, key=lambda word: (-counts[word], word))
    dataset = fl.from_tensor_slices(rows)
    for settings in SETTINGS:
        with fl.options(**settings):
            assert Vocabulary.build(dataset.shuffle()).words.tolist() == expected
    assert Vocabulary.build(dataset.padded_batch(7)).words.tolist() == expected
    frequent = [word for word in expected if counts[word] >= 5]
    assert Vocabulary.build(dataset, min_count=5).words.tolist() == frequent
    parts = [pickle.dumps(count_plan(dataset.shard(3, i)._plan)) for i in range(3)]
    assert Vocabulary._from_counts(merge(map(pickle.loads, parts))).words.tolist() == expected


def test_build_with_reserved_words_and_other_types():
    words = fl.from_tensor_slices(list("aaabbcd"))
    built = Vocabulary.build(words, max_size=4, reserved=["<pad>", "b"], default="<pad>")
    assert (built.words.tolist(), built.lookup("d")) == (["<pad>", "b", "a", "c"], 0)
    masked = Vocabulary.build(words, numbering="keras", mask_token="a")
    assert masked.lookup(list("axbcd")).tolist() == [0, 1, 2, 3, 4]
    raw = Vocabulary.build(fl.from_tensor_slices([b"\xff", b"a"]), reserved=["-"])
    assert raw.words.tolist() == [b"-", b"a", b"\xff"]
    numbers = fl.range(200_000).concatenate(fl.range(9, 11))
    assert Vocabulary.build(numbers, max_size=4).words.tolist() == [9, 10, 0, 1]
    assert Vocabulary.build(numbers.take(0), reserved=[1]).words.tolist() == [1]


def test_build_leaves_the_epoch_alone():
    dataset = fl.range(20).shuffle().take(5)
    assert sorted(Vocabulary.build(dataset).words) == sorted(everywhere(dataset))
    assert iter(dataset).epoch == 0


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (fl.range(3).repeat(), "endless"),
        (fl.from_tensor_slices((["a"], [1])), "one field"),
        (fl.from_tensor_slices([1.5]), "not float32"),
        (fl.from_tensor_slices([""]), "no words"),
        (["a"], "Vocabulary\\(words\\)"),
    ],
)
def test_what_cannot_be_counted(dataset, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Vocabulary.build(dataset)


# The command


def command(*arguments):
    return CliRunner().invoke(app, ["vocab", *map(str, arguments)], catch_exceptions=False).stdout


def test_command_writes_words_and_prints_coverage(save, tmp_path):
    text, out = save("The cat\nthe dog the cat\n", "a.txt"), tmp_path / "vocab.txt"
    printed = command(text, "-o", out, "--lower", "--min-count", 2, "--reserved", "[PAD]")
    assert out.read_text() == "[PAD]\nthe\ncat\n"
    assert "6 tokens, of which 3 are distinct" in printed
    assert printed.split()[-2:] == ["3", "83.33%"]
    with pytest.raises(FileExistsError, match="--overwrite"):
        command(text, "-o", out)
    assert "100.00%" in command(save("中文 中\n", "b.txt"), "-o", out, "--chars", "--overwrite")
    assert Path(out).read_bytes() == "中\n文\n".encode()


def test_command_counts_one_column(save, tmp_path):
    table, out = save("title,body,n\nx,b a b,1\n"), tmp_path / "vocab.txt"
    with pytest.raises(ValueError, match="--field: 'title', 'body'"):
        command(table, "-o", out)
    command(table, "-o", out, "--field", "body")
    assert out.read_text() == "b\na\n"
    with pytest.raises(ValueError, match="empty"):
        command(save("", "empty.txt"), "-o", tmp_path / "none.txt")
