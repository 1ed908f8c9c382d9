"""NumPy's string arrays, as Feedline writes and reads them, against those that NumPy makes."""

import pickle
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.data.columns import TEXT, Strings
from feedline.data.values import to_column

# Every size around that of a cell, with zero bytes and with characters of several bytes.
TEXTS = [
    (letters * 40)[:size] for size in range(40) for letters in ("abcdefg", "\0", "a\0", "é", "o🙂")
] + ["x" * 255, "y" * 256, "z" * 5000, "", "end"]


def made(texts):
    return Strings.from_objects(texts).stacked()


def read(array):
    return to_column(array).flat.to_pylist()


def buckets(texts):
    return [fl.strings.hash_bucket(text, 1009) for text in texts]


@pytest.mark.parametrize(
    "operation",
    [
        np.copy,
        np.sort,
        np.unique,
        np.strings.str_len,
        np.strings.upper,
        lambda a: a + a[::-1],
        lambda a: a == "abcdefga",
        lambda a: a.astype(bool),
        lambda a: a.astype(object),
        lambda a: np.concatenate([a, a]),
        lambda a: pickle.loads(pickle.dumps(a)),
    ],
)
def test_arrays_behave_as_numpys_own(operation):
    ours = made(TEXTS)
    assert type(ours) is np.ndarray and ours.flags.owndata and ours.flags.writeable
    assert operation(ours).tolist() == operation(np.array(TEXTS, TEXT)).tolist()


def test_a_text_at_the_end_of_its_buffer():
    for text in TEXTS:
        assert made([text]).tolist() == [text]


@pytest.mark.parametrize("make", [made, lambda texts: np.array(texts, TEXT)])
def test_changed_cells_are_read_as_they_are_now(make):
    draw, array, expected = np.random.default_rng(0), make(TEXTS), list(TEXTS)
    for _ in range(20):
        for place, other in draw.integers(len(TEXTS), size=(100, 2)).tolist():
            array[place] = expected[place] = TEXTS[other]
        assert array.tolist() == read(array) == expected
        assert fl.strings.hash_bucket(array, 1009).tolist() == buckets(expected)


def test_a_tokenizer_gets_the_texts_unchanged():
    rows = fl.from_tensor_slices(TEXTS).tokenize(lambda texts: [[*map(ord, t)] for t in texts])
    assert ["".join(map(chr, row["input_ids"])) for row in rows] == TEXTS


def test_cells_that_were_never_set_are_empty():
    assert read(np.empty(3, TEXT)) == ["", "", ""]


@pytest.fixture(scope="module")
def words():
    """So many that the arrays for a batch function are made ahead of its calls."""
    return [f"word {n}" * (n % 4) for n in range(120_000)]


def numbered(words):
    return fl.from_tensor_slices({"n": np.arange(len(words)), "word": words})


def column(dataset, name):
    return np.concatenate([batch[name] for batch in dataset.batch(50_000)]).tolist()


def test_a_batch_function_runs_in_order_on_the_callers_thread_and_owns_its_arrays(words):
    kept, threads = [], set()

    def change(batch):
        threads.add(threading.current_thread())
        batch["word"][batch["n"] % 3 == 0] = "a text too long for a cell"
        kept.append(batch)
        return {"id": fl.strings.hash_bucket(batch["word"], 1009)}

    expected = [word if n % 3 else "a text too long for a cell" for n, word in enumerate(words)]
    with fl.options(block_rows=20_000):
        rows = numbered(words)
        assert column(rows.map_batches(change), "id") == buckets(expected)
        assert column(rows, "word") == words
    assert threads == {threading.current_thread()}
    assert np.concatenate([batch["word"] for batch in kept]).tolist() == expected


def test_calls_after_an_error_get_unchanged_text(words):
    def spoil(batch):
        texts = batch["word"].copy()
        batch["word"][:] = "spoiled"
        if np.isin(batch["n"], [50_000, 50_001, 99_999]).any():
            raise ValueError("a bad row")
        return {"word": texts}

    with fl.options(block_rows=20_000), pytest.warns(match="a bad row"):
        found = column(numbered(words).map_batches(spoil).ignore_errors(), "word")
    assert found == [word for n, word in enumerate(words) if n not in (50_000, 50_001, 99_999)]
