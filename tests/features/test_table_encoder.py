import pickle
from collections import Counter

import numpy as np
import pytest
from support import SETTINGS, elements, everywhere, plain

import feedline as fl
from feedline.features import fit


def table(rows=60):
    rng = np.random.default_rng(0)
    words = np.array(["", *(f"{n}é" * (n % 9 + 1) for n in range(5000))])
    dense = rng.normal(size=(rows, 2)).astype(np.float32)
    dense[::7, 1] = np.nan
    return {
        "sparse": words[rng.zipf(1.2, (rows, 3)) % [5, 40, 5000]],
        "user": rng.integers(-3, 9, rows) * 2**40,
        "dense": dense,
        "label": np.arange(rows),
    }


def ranked(values, min_count, max_size):
    counts = Counter(value for value in values.tolist() if value != "")
    kept = sorted((-count, word) for word, count in counts.items() if count >= min_count)
    return [word for _, word in kept[:max_size]], [-count for count, _ in kept[:max_size]]


@pytest.mark.parametrize(("min_count", "max_size", "buckets"), [(1, None, 1), (2, 30, 3)])
def test_one_pass_gives_each_columns_words_counts_and_ids(min_count, max_size, buckets):
    data, passes = table(9000), []
    rows = fl.from_tensor_slices(data).map_batches(lambda b: passes.append(len(b["user"])) or b)
    limits = {"min_count": min_count, "max_size": max_size, "num_oov_buckets": buckets}
    encoder = fl.TableEncoder.fit(rows, ["sparse", "user"], {"dense": 4}, **limits)
    assert sum(passes) == 9000
    ids, fitted = encoder(data), encoder.vocabularies
    for values, found, vocabulary in zip(
        [*data["sparse"].T, data["user"]],
        [*ids["sparse"].T, ids["user"]],
        [*fitted["sparse"], fitted["user"]],
    ):
        assert plain((vocabulary.words, vocabulary.counts)) == ranked(values, min_count, max_size)
        assert found.tolist() == vocabulary.lookup(values).tolist()
    for values, found, edges in zip(data["dense"].T, ids["dense"].T, encoder.boundaries["dense"]):
        assert found.tolist() == np.where(np.isnan(values), 4, np.digitize(values, edges)).tolist()
        assert np.ptp(np.bincount(found)[:4]) <= 1
    assert ids["label"] is data["label"]
    assert encoder.sizes["dense"] == [5, 5]
    assert encoder.sizes["sparse"][0] == 4 + buckets


def test_fitting_depends_on_no_order_or_setting(monkeypatch):
    monkeypatch.setattr(fit, "SAMPLE_ROWS", 16)
    rows, found = fl.from_tensor_slices(table()), []
    for settings in SETTINGS:
        for ds in rows, rows.shuffle():
            with fl.options(**settings):
                found.append(plain(fl.TableEncoder.fit(ds, "sparse", {"dense": 5})(table())))
    assert all(ids == found[0] for ids in found)


def test_rows_batches_and_saved_copies_agree(tmp_path):
    rows = fl.from_tensor_slices(
        table(20) | {"tags": [["x", "y", "x"][: n % 4] for n in range(20)]}
    )
    encoder = fl.TableEncoder.fit(
        rows.ragged_batch(7), ["sparse", "tags"], {"dense": 3, "label": 2}
    )
    assert encoder.vocabularies["tags"].counts.tolist() == [0, 20, 10]
    assert encoder.boundaries["label"].tolist() == [10]
    expected = everywhere(rows.map_batches(encoder))
    assert elements(rows.map(encoder)) == expected
    assert elements(rows.ragged_batch(7).map_batches(encoder).unbatch()) == expected
    encoder.save(tmp_path / "encoder.json")
    for copy in (
        fl.TableEncoder.load(tmp_path / "encoder.json"),
        pickle.loads(pickle.dumps(encoder)),
    ):
        assert elements(rows.map_batches(copy)) == expected
        assert copy.vocabularies["tags"].counts.tolist() == [0, 20, 10]


def test_a_common_least_value_gets_a_bucket_of_its_own():
    rows = fl.from_tensor_slices({"clicks": [0] * 98 + [5, 9], "same": [1.0] * 100})
    encoder = fl.TableEncoder.fit(rows, quantiles={"clicks": 4, "same": 4})
    assert plain(encoder.boundaries) == {"clicks": [5], "same": []}
    assert plain(encoder({"clicks": [0, 9], "same": [7, np.nan]})) == {
        "clicks": [0, 1],
        "same": [0, 1],
    }


def test_mistakes_are_named(save):
    data = table()
    rows = fl.from_tensor_slices(data)
    encoder = fl.TableEncoder.fit(rows, "sparse")
    for mistake, error, message in [
        (lambda: encoder({"sparse": data["sparse"].T}), ValueError, "must stack 3 columns"),
        (lambda: encoder({"sparse": np.ones((2, 3), int)}), TypeError, "cannot look up int64"),
        (lambda: encoder({"dense": 1}), KeyError, "no field 'sparse'"),
        (lambda: fl.TableEncoder.fit(rows, "spars"), KeyError, "did you mean"),
        (lambda: fl.TableEncoder.fit(rows, "dense"), TypeError, "not float32"),
        (lambda: fl.TableEncoder.fit(rows, quantiles={"sparse": 2}), TypeError, "only numbers"),
        (
            lambda: fl.TableEncoder.fit(rows, "sparse", min_count=99),
            fl.DataError,
            "column 0 of 'sparse'",
        ),
        (lambda: fl.TableEncoder.fit(rows.take(0), "user"), fl.DataError, "no rows"),
        (lambda: fl.TableEncoder(boundaries={"x": [2, 1]}), ValueError, "sorted"),
        (lambda: fl.TableEncoder.load(save('{"format": "feed')), fl.DataError, "not a whole file"),
    ]:
        with pytest.raises(error, match=message):
            mistake()


def test_fitting_parses_only_its_fields_and_the_same_rows(save):
    path = save("a,b,n\n" + "".join(f"x{n % 3},y{n % 5},{n or 'bad'}\n" for n in range(40)))

    def part(**options):
        rows = fl.read_csv(path, dtype={"n": "int64"}, **options).select("n", words=["a", "b"])
        return rows.split([0.9, 0.1])[0].shuffle()

    def rows_counted(dataset):
        return fl.TableEncoder.fit(dataset, "words").vocabularies["words"][1].counts.sum()

    with pytest.raises(fl.DataError, match="bad"):
        elements(part())
    with pytest.warns(fl.FeedlineWarning, match="skipped"):
        assert rows_counted(part(on_error="skip")) == len(elements(part(on_error="skip")))
        assert rows_counted(part()) == rows_counted(part(on_error="skip")) + 1
