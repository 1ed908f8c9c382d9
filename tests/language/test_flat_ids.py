"""Every form of a tokenizer's result gives the same rows, and packs number their tokens."""

import random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from support import elements

import feedline as fl
from feedline import _native

TEXTS = ["", "ab", "", "c", "defg", ""]


def as_lists(texts):
    return [list(text.encode()) for text in texts]


def as_flat(texts):
    return np.frombuffer("".join(texts).encode(), np.uint8), np.cumsum([0, *map(len, texts)])


@pytest.mark.parametrize(
    "encode",
    [
        as_lists,
        as_flat,
        lambda texts: fl.Ragged(*as_flat(texts)),
        lambda texts: {"input_ids": tuple(np.array(row, ">i8") for row in as_lists(texts))},
        lambda texts: [list(np.array(row, np.int64)) for row in as_lists(texts)],
        lambda texts: pa.array([[9], *as_lists(texts)], pa.large_list(pa.uint32()))[1:],
        lambda texts: pa.chunked_array([[row] for row in as_lists(texts)], pa.list_(pa.int16())),
    ],
)
def test_the_forms_of_a_result(encode):
    for texts in TEXTS, ["ab", "cde"], [""]:
        rows = elements(fl.from_tensor_slices(texts).tokenize(encode, eos=1, max_length=4))
        assert [row["input_ids"] for row in rows] == [[*ids[:3], 1] for ids in as_lists(texts)]


@pytest.mark.parametrize(
    "result",
    [
        [[-1]],
        [[2**31]],
        (np.array([1.5]), np.array([0, 1])),
        (np.array([1, 2]), np.array([2])),
        fl.Ragged(np.array([1, 2]), [0, 1, 2]),
        pa.array([[1, None]]),
        pa.array([1]),
    ],
)
def test_a_result_that_is_no_ids(result):
    with pytest.raises(TypeError, match="list of ids for each"):
        elements(fl.from_tensor_slices(["a"]).tokenize(lambda texts: result))


def test_another_library_keeps_its_special_ids_and_may_not_pad():
    class Other:
        padding = None

        def encode_batch(self, texts, add_special_tokens=True):
            rows = as_lists(f"^{text}$" if add_special_tokens else text for text in texts)
            return [SimpleNamespace(ids=ids) for ids in rows]

    def spelt(**arguments):
        rows = fl.from_tensor_slices(["abc", "^a$"]).tokenize(Other(), **arguments)
        return [bytes(row["input_ids"]) for row in elements(rows)]

    assert spelt(max_length=4) == [b"^ab$", b"^a$"]
    assert spelt(add_special_tokens=False) == [b"abc", b"^a$"]
    Other.padding = {"length": 8}
    with pytest.raises(ValueError, match="no_padding"):
        spelt()


def test_ids_come_through_dlpack():
    rows = [[], [1, 2**31 - 1], [3]]
    encodings = [SimpleNamespace(ids_dlpack=np.array(row, np.int64)) for row in rows]
    values, offsets = _native.join_encodings(encodings)
    assert (values.tolist(), offsets.tolist()) == ([1, 2**31 - 1, 3], [0, 0, 2, 3])


def test_tokenizers_1():
    """Transformers needs 0.x, so this runs only in an environment of its own."""
    tokenizers = pytest.importorskip("tokenizers", "1")
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("google-bert/bert-base-uncased", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    texts, encode = [*TEXTS, "Naïve tokenizers 🙂"], tokenizer.compile().encode
    rows = fl.from_tensor_slices({"a": texts, "b": texts[::-1]})
    single, pairs = (elements(rows.tokenize(tokenizer, field)) for field in ("a", ("a", "b")))
    assert [row["input_ids"] for row in single] == [encode(text).ids for text in texts]
    assert pairs == [
        {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids}
        for encoding in map(encode, zip(texts, texts[::-1]))
    ]


def test_packs_number_their_segments_and_positions():
    rng = random.Random(0)
    lengths = [rng.choice([0, 0, 1, 2, 5, 7, 16]) for _ in range(200)]
    documents = [[number + 1] * length for number, length in enumerate(lengths)]
    rows = fl.from_tensor_slices(
        {"ids": fl.Ragged(np.concatenate(documents).astype(int), np.cumsum([0, *lengths]))}
    )
    for packs in rows.pack(7, split=True), rows.pack(16), rows.pack(20, best_fit=True):
        for pack in elements(packs):
            ids, order = pack["ids"], list(dict.fromkeys(pack["ids"]))
            assert pack["segment_ids"] == [n and order.index(n) + 1 for n in ids]
            assert pack["positions"] == [n and at - ids.index(n) for at, n in enumerate(ids)]


@pytest.mark.parametrize("cuts", [[0, 3], [3, 5], [2, 1], [-1, 0], [0, 1, 2], []])
def test_the_kernel_checks_its_bounds(cuts):
    out = np.zeros((1, 2), np.int64)
    with pytest.raises(IndexError):
        _native.number_segments(np.array([0, 4]), np.array(cuts, np.int64), out, out.copy())
