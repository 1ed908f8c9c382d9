"""Tokenizing with a plain function, best-fit packs, model batches and blends."""

import json
from itertools import islice

import numpy as np
import pytest
from support import check_resume, elements, everywhere, plain, until_error

import feedline as fl


def letters(texts):
    return [[ord(letter) - 96 for letter in text] for text in texts]


def documents(lengths, first=0):
    """Each document is its own number, over and over."""
    values = np.repeat(np.arange(len(lengths)) + first, lengths)
    return fl.from_tensor_slices({"input_ids": fl.Ragged(values, np.cumsum([0, *lengths]))})


def test_texts_become_ids(save):
    rows = fl.from_tensor_slices({"id": [7, 8, 9], "text": ["abcd", "", "b"]})
    tokenized = check_resume(lambda: rows.tokenize(letters, eos=0, max_length=3))
    assert [row for _, row in tokenized] == [
        {"id": 7, "input_ids": [1, 2, 0]},
        {"id": 8, "input_ids": [0]},
        {"id": 9, "input_ids": [2, 0]},
    ]
    assert elements(fl.from_tensor_slices([b"ab"]).tokenize(letters)) == [{"input_ids": [1, 2]}]
    as_json = fl.read_jsonl(save('{"text": "ab"}\n{"text": 3}', "a.jsonl"), dtype={"text": "json"})
    good, error = until_error(as_json.tokenize(letters))
    assert good == [{"input_ids": [1, 2]}] and "not 3" in str(error)
    with pytest.raises(TypeError, match=r"select\('input_ids'\)"):
        elements(rows.tokenize(letters).pack(4))


def test_only_a_completion_is_labelled():
    rows = fl.from_tensor_slices({"q": ["ab", "a", "abcd", "a"], "a": ["c", "bcde", "e", "b"]})
    pairs = rows.tokenize(letters, ("q", "a"), eos=0, max_length=4)
    good, error = until_error(pairs)
    assert good == [
        {"input_ids": [1, 2, 3, 0], "labels": [-100, -100, 3, 0]},
        {"input_ids": [1, 2, 3, 0], "labels": [-100, 2, 3, -100]},
    ]
    assert error.record == 2 and "max_length=4" in str(error)
    with pytest.warns(fl.FeedlineWarning, match="record 2"):
        assert len(check_resume(pairs.ignore_errors)) == 3


def test_misuse_of_tokenize():
    rows = fl.from_tensor_slices({"text": ["ab", "c"], "n": [1, 2]})
    for misuse, message in [
        (lambda: rows.tokenize("gpt2"), "from_pretrained"),
        (lambda: rows.tokenize(letters, "body"), "'text', 'n'"),
        (lambda: rows.tokenize(letters, "n"), "int64"),
        (lambda: rows.tokenize(letters, eos=True), "no end token"),
        (lambda: rows.tokenize(letters, eos=0, max_length=1), "at least 2"),
        (lambda: rows.tokenize(lambda texts: [1] * len(texts)), "list of ids for each"),
        (lambda: rows.tokenize(lambda texts: [[0.5]] * len(texts)), "integers"),
        (lambda: rows.batch(2).tokenize(letters), "before batching"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            elements(misuse())


def test_best_fit_keeps_documents_whole_and_resumes():
    lengths = np.random.default_rng(0).integers(0, 5, 70).tolist()
    packs = [pack for _, pack in check_resume(lambda: documents(lengths).pack(4, best_fit=True))]
    found = []
    for pack in packs:
        ids, segments = np.array(pack["input_ids"]), np.array(pack["segment_ids"])
        found += [ids[segments == n].tolist() for n in range(1, segments.max() + 1)]
    assert sorted(found) == [[n] * size for n, size in enumerate(lengths) if size]
    assert len(packs) < len(elements(documents(lengths).pack(4)))


def test_best_fit_cuts_only_what_cannot_fit():
    rows = documents([3, 9, 2, 2], 1)
    assert [p["input_ids"] for p in everywhere(rows.pack(4, best_fit=True, split=True))] == [
        [1, 1, 1, 2],
        [2, 2, 2, 2],
        [2, 2, 2, 2],
        [3, 3, 4, 4],
    ]
    error = until_error(rows.pack(4, best_fit=True))[1]
    assert error.record == 1 and "split=True" in str(error)
    with pytest.raises(ValueError, match="best_fit"):
        iter(rows.pack(9)).load_state_dict(iter(rows.pack(9, best_fit=True)).state_dict())


@pytest.mark.parametrize("typical", [30, 200, 400])
def test_best_fit_packs_are_nearly_full(typical):
    lengths = np.random.default_rng(1).lognormal(np.log(typical), 0.8, 3000).astype(int)
    lengths = np.minimum(lengths, 1024).tolist()
    packs = documents(lengths).pack(1024, best_fit=True).batch(1 << 20)
    real = next(iter(packs))["segment_ids"] > 0
    assert real.sum() == sum(lengths) and real.mean() >= 0.98


def test_padding_on_the_left_to_a_multiple_after_cutting():
    rows = fl.from_tensor_slices({"ids": [[1], [2, 3, 4, 5, 6], [7]], "xy": np.ones((3, 5), int)})
    batches = rows.padded_batch(
        2, padding_side="left", pad_to_multiple_of=2, max_length=3, mask=True
    )
    first, last = everywhere(batches)
    assert first["ids"] == [[0, 0, 0, 1], [0, 2, 3, 4]] and last["ids"] == [[0, 7]]
    assert first["ids_mask"] == (np.array(first["ids"]) > 0).tolist()
    assert first["xy"] == [[1] * 5] * 2
    fixed = fl.from_tensor_slices(np.ones((1, 3), int)).padded_batch(1, pad_to_multiple_of=4)
    assert elements(fixed) == [[[1, 1, 1, 0]]]


def test_an_image_stays_whole_beside_its_boxes():
    rows = fl.range(3).map(lambda n: {"image": np.ones((2, 2, 3)), "boxes": np.ones((n, 4))})
    batch = next(iter(rows.ragged_batch(3, fields="boxes")))
    assert batch["image"].shape == (3, 2, 2, 3) and batch["boxes"].lengths.tolist() == [0, 1, 2]
    assert list(everywhere(rows.padded_batch(3, mask="boxes"))[0]) == [
        "image",
        "boxes",
        "boxes_mask",
    ]
    pairs = rows.map(lambda row: (row["image"], row["boxes"]))
    image, (_, mask) = next(iter(pairs.padded_batch(3, mask=[1])))
    assert (image.shape, mask.shape) == ((3, 2, 2, 3), (3, 2))
    assert "'boxes' has length" in str(until_error(rows.ragged_batch(3, fields="image"))[1])


def test_batches_for_a_causal_model():
    rows = fl.from_tensor_slices({"input_ids": [[1, 2], [3], [4, 5]]})
    packed = rows.pack(3).batch(2).for_causal_lm()
    assert everywhere(packed) == [
        {
            "input_ids": [[1, 2, 3], [4, 5, 0]],
            "labels": [[-100, 2, -100], [-100, 5, -100]],
            "position_ids": [[0, 1, 0], [0, 1, 0]],
            "use_cache": False,
            "cu_seq_lens_q": [0, 2, 3, 5, 6],
            "cu_seq_lens_k": [0, 2, 3, 5, 6],
            "max_length_q": 2,
            "max_length_k": 2,
        }
    ]
    assert [v.dtype.name for v in next(iter(packed)).values()][2:5] == ["int64", "bool", "int32"]
    assert everywhere(rows.padded_batch(2, 3, padding_side="left").for_causal_lm())[0] == {
        "input_ids": [[0, 1, 2], [0, 0, 3]],
        "labels": [[-100, -100, 2], [-100, -100, -100]],
        "position_ids": [[0, 0, 1], [0, 1, 0]],
        "attention_mask": [[0, 1, 1], [0, 0, 1]],
    }
    labelled = rows.map(lambda row: row | {"labels": row["input_ids"] * 10})
    joined = labelled.ragged_batch(2).for_causal_lm(flash_attention=False)
    assert everywhere(joined.select("input_ids", "labels", "position_ids")) == [
        {"input_ids": [[1, 2, 3]], "labels": [[-100, 20, -100]], "position_ids": [[0, 1, 0]]},
        {"input_ids": [[4, 5]], "labels": [[-100, 50]], "position_ids": [[0, 1]]},
    ]
    with pytest.raises(ValueError, match="mask=True"):
        elements(rows.padded_batch(2).take(1).for_causal_lm())
    with pytest.raises(TypeError, match="batches"):
        elements(rows.for_causal_lm())


@pytest.mark.parametrize("name", ["completion_mask", "assistant_masks"])
def test_only_marked_answers_get_labels(name):
    marks = [[0, 0, 1, 1], [0, 0, 1]]
    rows = fl.from_tensor_slices({"input_ids": [[5, 6, 7, 8], [9, 10, 11]], name: marks})
    for batches in rows.pack(8).batch(1), rows.padded_batch(2), rows.ragged_batch(2):
        labels = batches.for_causal_lm().get_single_element()["labels"].ravel().tolist()
        assert labels[:7] == [-100, -100, 7, 8, -100, -100, 11]


@pytest.mark.parametrize(
    "batched",
    [
        lambda rows: rows.pack(3).batch(2),
        lambda rows: rows.ragged_batch(2),
        lambda rows: rows.ragged_batch(2, fields="input_ids"),
        lambda rows: rows.padded_batch(2, padding_side="left", pad_to_multiple_of=2, max_length=2),
    ],
)
def test_a_rank_may_get_a_batch_with_no_rows(batched):
    batches = batched(documents([3, 3, 3])).for_causal_lm(flash_attention=True)
    first, last = fl.Loader(batches, rank=1, world_size=2, remainder="keep")
    assert len(first["labels"]) == 1 and first.keys() == last.keys()
    assert (last["labels"].ndim, len(last["labels"]), plain(last["cu_seq_lens_q"])) == (2, 0, [0])


def sources():
    """Of long, middling and short documents. An id divided by 1,000 tells its source."""
    random = np.random.default_rng(2)
    return [
        documents(random.integers(1, most, 200).tolist(), 1000 * number).shuffle().repeat()
        for number, most in enumerate([3000, 500, 40])
    ]


def test_token_shares_hold_over_any_stretch():
    schedule = {0: [50, 30, 20], 1.5e6: [0.1, 0, 0.9]}
    mixture = fl.sample_from_datasets(sources(), schedule, by="input_ids")
    owners = next(iter(mixture.unbatch().batch(3_000_000)))["input_ids"] // 1000
    for part, weights in (owners[:1_500_000], [0.5, 0.3, 0.2]), (owners[1_503_000:], [0.1, 0, 0.9]):
        for number, weight in enumerate(weights):
            given = np.cumsum(part == number)
            assert np.abs((given[1_000_000:] - given[:-1_000_000]) / 1e6 - weight).max() < 0.01


@pytest.mark.slow
def test_token_shares_hold_in_a_loaders_packs():
    mixture = fl.sample_from_datasets(sources(), [5, 3, 2], by="input_ids")
    loader = fl.Loader(mixture.pack(1024, split=True).batch(64), streams=4)
    owners = np.ravel([batch["input_ids"] for batch in islice(loader, 32)]) // 1000
    for number, weight in enumerate([0.5, 0.3, 0.2]):
        given = np.cumsum(owners == number)
        assert np.abs((given[1_000_000:] - given[:-1_000_000]) / 1e6 - weight).max() < 0.01


@pytest.mark.parametrize("stop", [False, True])
def test_a_blend_resumes_anywhere(stop):
    def build():
        parts = [documents([3, 0, 1, 4, 2, 2]), documents([1] * 9, 100), documents([5, 1], 200)]
        weights = {0: [2, 1, 0], 9: [1, 1, 2]}
        return fl.sample_from_datasets(parts, weights, 0, stop, by="input_ids")

    rows = [row["input_ids"] for _, row in check_resume(build)]
    assert rows[-1] == [201] if stop else len(rows) == 17
    assert sum(map(len, rows[: rows.index([200] * 5)])) >= 9


def test_a_schedule_of_elements_skips_to_the_datasets_that_are_left():
    parts = [fl.range(3), fl.range(10, 12), fl.range(20, 22)]
    schedule = {0: [1, 0, 0], 2: [1, 1, 0], 99: [1, 1, 1]}
    mixture = fl.sample_from_datasets(parts, schedule)
    assert everywhere(mixture) == [0, 1, 2, 10, 11, 20, 21] and len(mixture) == 7
    with pytest.raises(ValueError, match="position 0"):
        fl.sample_from_datasets(parts, {5: [1, 1, 1]})


def test_a_schedule_may_change_only_beyond_what_was_read():
    def packs(later):
        mixture = fl.sample_from_datasets(sources(), {0: [5, 3, 2], **later}, by="input_ids")
        return mixture.pack(256, split=True, best_fit=True)

    def resumed(later):
        iterator = packs(later).iterator(0)
        iterator.load_state_dict(json.loads(json.dumps(state)))
        return plain(list(islice(iterator, 200)))

    first = packs({}).iterator(0)
    seen = plain(list(islice(first, 100)))
    state = first.state_dict()
    later = {sum(source["tokens"] for source in packs({}).mixture_progress(state)): [0, 1, 1]}
    assert (
        seen + resumed(later) == elements(packs(later).take(300)) != elements(packs({}).take(300))
    )
    for earlier in {0: [1, 1, 1]}, {100 * 256: [0, 1, 1]}:
        with pytest.raises(ValueError, match="other weights"):
            resumed(earlier)


def test_progress_and_schedules_count_all_of_a_loaders_streams():
    plenty, few = documents([2] * 4000).shuffle(), documents([4] * 64, 5000).shuffle()
    parts = [plenty.repeat(), few.filter(lambda row: True).repeat()]
    mixture = fl.sample_from_datasets(parts, {0: [1, 0], 640: [1, 1]}, by="input_ids")
    batches = mixture.pack(4).batch(8)
    ranks = [fl.Loader(batches, rank=rank, world_size=2) for rank in range(2)]
    steps = np.concatenate([[b["input_ids"] for b in islice(r, 80)] for r in ranks], axis=1)
    assert (steps[:20] < 5000).all() and abs((steps[20:] >= 5000).mean() - 0.5) < 0.03
    big, small = batches.mixture_progress([loader.state_dict() for loader in ranks])
    assert big["tokens"] == 2 * big["elements"] >= (steps < 5000).sum()
    assert big["tokens"] - small["tokens"] == pytest.approx(640, abs=32)
    assert big["epochs"] == big["elements"] / 4000
    assert small["epochs"] == pytest.approx(small["elements"] / 64, abs=1.1)


def test_a_rows_own_padding_is_never_a_label():
    row = {"input_ids": np.array([5, 6, 0]), "attention_mask": np.array([1, 1, 0])}
    rows = fl.range(1).map(lambda _: row)
    padded = rows.padded_batch(1, pad_to_multiple_of=4).for_causal_lm().get_single_element()
    assert padded["attention_mask"].tolist() == [[1, 1, 0, 0]]
    packed = rows.pack(4).batch(1).for_causal_lm().get_single_element()
    assert padded["labels"].tolist() == packed["labels"].tolist() == [[-100, 6, -100, -100]]


def test_rows_of_one_length_need_no_mask():
    rows = fl.from_tensor_slices({"input_ids": np.array([[1, 2], [3, 4]])})
    batch = rows.padded_batch(2).for_causal_lm().get_single_element()
    assert batch["labels"].tolist() == [[-100, 2], [-100, 4]]
