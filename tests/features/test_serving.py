"""A value has the same id in training and in serving."""

import json
import os
import pickle

import numpy as np
import pytest

import feedline as fl

PRICES = np.array([0.1, 0.2, 0.3, 0.7, 1.1, 4.99, 99999.99, 123456789.1, 223456789.3])


@pytest.mark.parametrize("fitted_as", ["f4", "f8"])
def test_a_number_has_one_bucket_however_it_arrives(fitted_as, tmp_path):
    rows = fl.from_tensor_slices({"x": PRICES.repeat(10).astype(fitted_as)})
    fitted = fl.TableEncoder.fit(rows, quantiles={"x": len(PRICES)})
    fitted.save(tmp_path / "a")
    for encoder in fitted, fl.TableEncoder.load(tmp_path / "a"), pickle.loads(pickle.dumps(fitted)):
        for given in PRICES, PRICES.astype("f4"), PRICES.tolist():
            assert encoder({"x": given})["x"].tolist() == list(range(len(PRICES)))
        assert [encoder({"x": x})["x"] for x in PRICES.tolist()] == list(range(len(PRICES)))


@pytest.mark.parametrize("times", [1.7e9 + np.arange(100), 2459000.5 + np.arange(100) / 1440])
def test_buckets_finer_than_float32_stay_exact(times):
    encoder = fl.TableEncoder.fit(fl.from_tensor_slices({"t": times}), quantiles={"t": 4})
    for given in times, times.tolist():
        assert encoder({"t": given})["t"].tolist() == [n // 25 for n in range(100)]


def test_an_encoder_of_version_1_keeps_its_ids(tmp_path):
    narrow = float(np.float32(0.1))
    stored = {"vocabularies": {}, "boundaries": {"wide": [0.7], "narrow": [narrow]}}
    path = tmp_path / "a"
    path.write_text(json.dumps({"format": "feedline.table_encoder", "version": 1} | stored))
    fl.TableEncoder.load(path).save(path)
    encoder = pickle.loads(pickle.dumps(fl.TableEncoder.load(path)))
    trained = encoder({"wide": np.array([0.7 - 1e-12, 0.7]), "narrow": np.float32([0.09, 0.1])})
    assert [ids.tolist() for ids in trained.values()] == [[0, 1], [0, 1]]
    assert encoder({"wide": 0.7, "narrow": 0.1}) == {"wide": 1, "narrow": 1}


@pytest.mark.parametrize(
    ("lists", "fields"),
    [
        ([[5, 5], [5], [7, 0]], {"vocabularies": "x"}),
        ([["a", "a"], ["a"], ["b", "c"]], {"vocabularies": "x", "max_size": 1}),
        ([[1.0, 1.0], [1.0], [2.0, 3.0]], {"quantiles": {"x": 2}}),
    ],
)
def test_padding_is_no_real_id(lists, fields):
    rows = fl.from_tensor_slices({"x": lists})
    encoder = fl.TableEncoder.fit(rows, **fields)
    ids = rows.map_batches(encoder).padded_batch(3).get_single_element()["x"]
    assert (ids == 0).tolist() == [[False, False], [False, True], [False, False]]
    assert ids.max() < encoder.sizes["x"]


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        (["a", "b"], {"numbering": "keras", "mask_token": ""}),
        (["a", "b"], {"num_oov_buckets": 3}),
        (["a", "b"], {"default": "b"}),
        (["a\t1", "b\t2"], {}),
    ],
)
def test_a_saved_vocabulary_gives_the_ids_that_it_gave(words, settings, tmp_path):
    vocabulary, keys, path = fl.Vocabulary(words, **settings), [*words, "z", ""], tmp_path / "v"
    vocabulary.save(path)
    assert path.read_text().splitlines() == words
    for again in fl.Vocabulary.from_file(path), fl.Vocabulary.from_file(path, **settings):
        assert again.lookup(keys).tolist() == vocabulary.lookup(keys).tolist()
    fl.Vocabulary(["c"]).save(path)
    assert os.listdir(tmp_path) == ["v"] and fl.Vocabulary.from_file(path).lookup("z") == -1


@pytest.mark.parametrize("lines", ["the\t9\nof\t5\n", "the 9\nof 5\n", "the \nof \n"])
def test_a_file_of_counts_needs_a_delimiter(lines, save):
    path = save(lines)
    with pytest.raises(fl.DataError, match="delimiter="):
        fl.Vocabulary.from_file(path)
    assert fl.Vocabulary.from_file(path, delimiter=lines[3]).words.tolist() == ["the", "of"]
    assert fl.Vocabulary.from_file(path, delimiter="\n").words.tolist() == lines.splitlines()


def test_numbered_labels_are_no_counts(save):
    assert "class 2" in fl.Vocabulary.from_file(save("class 1\nclass 2\n"))
