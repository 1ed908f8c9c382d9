import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import check_resume, elements

import feedline as fl

LABELS = np.repeat([0, 1, 2], [100, 16, 4])
TABLE = {"n": np.arange(120), "label": LABELS, "name": np.array(["a", "b", "c"])[LABELS]}


def table():
    return fl.from_tensor_slices(TABLE)


def counts(rows, field="label"):
    return Counter(row[field] for row in rows)


def test_classes_are_even_and_so_are_their_rows():
    balanced = table().balance("label")
    epochs = [elements(balanced, epoch) for epoch in range(20)]
    for rows in epochs:
        assert len(balanced) == 120 and counts(rows) == {0: 40, 1: 40, 2: 40}
        assert all(row["label"] == LABELS[row["n"]] for row in rows)
        times = np.bincount([row["n"] for row in rows], minlength=120)
        assert [set(times[label == LABELS]) for label in range(3)] == [{0, 1}, {2, 3}, {10}]
    assert len({row["n"] for rows in epochs for row in rows}) == 120
    twice = elements(balanced.repeat(2))
    assert twice[:120] != twice[120:]


def test_given_shares():
    assert counts(table().balance("name", {"a": 3, "b": 0, "c": 1})) == {0: 90, 2: 30}
    assert counts(table().balance("label", [0.5, 0.25, 0.25])) == {0: 60, 1: 30, 2: 30}
    with pytest.raises(ValueError, match="no share for 2"):
        list(table().balance("label", [1, 1]))
    with pytest.raises(ValueError, match="'d', which no row has"):
        list(table().balance("name", dict.fromkeys("abcd", 1)))


def test_it_draws_only_the_rows_that_earlier_steps_keep():
    part = table().split([0.7, 0.3], stratify="label")[0].filter(lambda row: row["n"] != 119)
    part = part.map(lambda row: {"n": row["n"], "rare": row["label"] > 0}).shuffle()
    rows, kept = elements(part.balance("rare")), [row["n"] for row in part]
    assert len(rows) == len(kept) and abs(2 * counts(rows, "rare")[True] - len(kept)) <= 1
    assert {row["n"] for row in rows} < set(kept)
    assert [row["n"] for row in rows] != sorted(row["n"] for row in rows)


def test_copies_have_seeds_of_their_own():
    assert len(set(table().balance("label").map(lambda _, seed: seed, seed=0))) == 120


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_files_resume(format, tmp_path):
    getattr(table().skip(99).take(7), f"write_{format}")(tmp_path / "part", shards=2)

    def balanced():
        return getattr(fl, f"read_{format}")(tmp_path / "part").balance("label").select("n")

    rows = [row["n"] for _, row in check_resume(balanced)]
    assert sorted(np.bincount(LABELS[np.ravel(rows)])) == [3, 4]
    assert elements(pickle.loads(pickle.dumps(balanced()))) == elements(balanced())


@pytest.mark.parametrize("later", ["nothing", "repeat", "filter"])
def test_ranks_share_a_balanced_epoch(later):
    rows = table().balance("label").shuffle()
    if later == "filter":
        rows = rows.filter(lambda row: row["n"] % 2 == 0)
    batches = (rows.repeat() if later == "repeat" else rows).select("n").batch(8)
    ranks = [fl.Loader(batches, rank=rank, world_size=2, remainder="keep") for rank in range(2)]
    for epoch in range(1 if later == "repeat" else 2):
        found = [
            n
            for rank in ranks
            for batch in islice(rank, 15 + (later != "repeat"))
            for n in batch["n"]
        ]
        if later == "repeat":
            assert np.bincount(LABELS[found]).tolist() == [40] * 3
        else:
            assert sorted(found) == sorted(row["n"] for row in elements(rows, epoch))


def test_an_image_folder_is_balanced_without_reading_it(save, tmp_path, monkeypatch):
    from feedline.storage.listing import Listing

    for n, name in enumerate(TABLE["name"]):
        save(str(n), f"photos/{name}/{n}.jpg")
    read, content = [], Listing.content
    monkeypatch.setattr(Listing, "content", lambda own, n: read.append(n) or content(own, n))
    batches = fl.read_image_folder(tmp_path / "photos").balance("label").shuffle().batch(8)
    assert len(fl.Loader(batches)) == 15 and not read
    own = list(fl.Loader(batches, rank=1, world_size=4))
    assert len(read) == 30
    assert all(LABELS[list(map(int, b["image"]))].tolist() == b["label"].tolist() for b in own)


def test_steps_that_lose_the_row_numbers_are_refused():
    for rows in table().batch(2), table().repeat(), table().shuffle().take(9), table().cache():
        with pytest.raises(ValueError, match="so it cannot follow"):
            rows.balance("label")


def test_shuffled_files_stay_shuffled(tmp_path):
    table().write_csv(tmp_path / "part", shards=6)
    rows = fl.read_csv(tmp_path / "part", shuffle_files=True).balance("label").with_origin()
    assert len({elements(rows, epoch)[0][0]["file"] for epoch in range(6)}) > 1
    assert counts(row for _, row in elements(rows)) == {0: 40, 1: 40, 2: 40}
