import pickle
from collections import Counter

import numpy as np
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


def add_day(folder, first):
    fl.from_tensor_slices({"id": np.arange(first, first + 200)}).write_csv(folder / "p.csv")


def held_out(rows, **given):
    return {row["id"] for row in elements(rows.split([0.8, 0.2], **given)[1]) if row["id"] < 400}


@pytest.mark.parametrize("pattern", ["logs", "logs/", "logs/**/*.csv", "logs/*/*/p.csv"])
def test_a_split_that_more_folders_would_change_warns_and_the_remedies_work(tmp_path, pattern):
    add_day(tmp_path / "logs/2025/11", 0)
    add_day(tmp_path / "logs/2025/12", 200)
    files = f"{tmp_path}/{pattern}"
    with pytest.warns(fl.FeedlineWarning, match="root=") as caught:
        held_out(fl.read_csv(files))
    root = str(caught[0].message).split("root='")[1].split("'")[0]
    before = held_out(fl.read_csv(files, root=root)), held_out(fl.read_csv(files), by="id")
    add_day(tmp_path / "logs/2026/01", 400)
    assert before == (
        held_out(fl.read_csv(files, root=root)),
        held_out(fl.read_csv(files), by="id"),
    )
    assert before[0] == held_out(fl.read_csv(files))  # The common folder is now the named one.
    assert 60 < len(before[0]) < 100 and 60 < len(before[1]) < 100


def test_a_root_must_hold_the_files(save, tmp_path):
    with pytest.raises(ValueError, match="not inside root="):
        fl.read_csv(save("a\n1\n"), root=tmp_path / "elsewhere")


def test_listed_files_split_by_path_stay_in_their_parts(save, tmp_path):
    for number in range(40):
        save("x\n", f"{number:02}b.txt")
    pattern = tmp_path / "*.txt"
    with pytest.warns(fl.FeedlineWarning, match="by="):
        fl.list_files(pattern).map(len).split([0.5, 0.5])[0].cardinality()
    with pytest.warns(fl.FeedlineWarning, match="by="):
        list(fl.list_files(pattern).flat_map(lambda _: fl.range(2)).split([0.5, 0.5])[0])
    assert list(fl.list_files(pattern).flat_map(fl.read_text).split([0.5, 0.5])[0])
    before = set(fl.list_files(pattern).split([0.5, 0.5], by=lambda path: path)[0])
    added = save("x\n", "00a.txt")
    assert set(fl.list_files(pattern).split([0.5, 0.5], by=lambda p: p)[0]) - {added} == before


@pytest.mark.parametrize(
    "rows",
    [
        fl.range(4).interleave(lambda n: fl.range(500 * n, 500 * n + 500)),
        fl.from_tensor_slices(np.arange(2000).reshape(4, 500)).unbatch(),
    ],
)
def test_rows_that_share_an_origin_warn_and_by_divides_them(rows):
    with pytest.warns(fl.FeedlineWarning, match="share one.*by="):
        list(rows.split([0.8, 0.2])[1])
    train, valid = map(elements, rows.split([0.8, 0.2], by=lambda n: n))
    assert 340 < len(valid) < 460 and sorted(train + valid) == list(range(2000))


@pytest.mark.parametrize("by", ["user", 0, lambda row: (row["user"], row["flag"])])
def test_by_keeps_equal_values_together(by):
    users = [f"u{n % 60}" for n in range(300)]
    rows = fl.from_tensor_slices({"user": users, "flag": [True] * 300}).shuffle(9)
    parts = [{row["user"] for row in everywhere(part)} for part in rows.split([0.5, 0.5], by=by)]
    assert not parts[0] & parts[1] and len(parts[0] | parts[1]) == 60 and min(map(len, parts)) > 15


def test_by_does_not_depend_on_a_numbers_type():
    parts = [
        elements(fl.range(99, output_type=kind).split([0.5, 0.5], by=lambda n: n)[0])
        for kind in ("int32", "int64", "float32")
    ]
    assert parts[0] == parts[1] == parts[2]
    # Users' held-out rows depend on these.
    assert parts[0][:6] == [0, 1, 3, 5, 6, 9]
    assert elements(
        fl.from_tensor_slices({"w": list("abcdefgh")}).split([0.5, 0.5], by="w")[0]
    ) == [{"w": "d"}]


def labelled(save):
    labels = ["a"] * 70 + ["b"] * 23 + ["c"] * 7
    text = "".join(f"{n},{label},{n // 2}\n" for n, label in enumerate(labels))
    return fl.read_csv(save(f"n,label,pair\n{text}"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("field", ["label", lambda row: row["label"]])
def test_stratify_keeps_each_values_shares_to_a_row(save, field, seed):
    shares = [0.6, 0.3, 0.1]
    parts = labelled(save).shuffle().split(shares, seed, stratify=field)
    rows = [elements(part, epoch) for epoch, part in enumerate(parts)]
    assert sorted(row["n"] for part in rows for row in part) == list(range(100))
    for part, share in zip(rows, shares):
        counts = Counter(row["label"] for row in part)
        assert all(abs(counts[k] - share * n) < 1 for k, n in {"a": 70, "b": 23, "c": 7}.items())


def test_stratified_parts_resume_pickle_and_load(save):
    rows = labelled(save)

    def part(**given):
        return rows.split([0.8, 0.2], stratify="label", **given)[1]

    expected = [row for _, row in check_resume(part)]
    assert elements(pickle.loads(pickle.dumps(part()))) == expected
    loaded = fl.Loader(part().shuffle().batch(4), remainder="keep")
    assert sorted(n for batch in loaded for n in batch["n"]) == [row["n"] for row in expected]
    assert set(Counter(row["pair"] for row in elements(part(by="pair"))).values()) == {2}


def test_a_state_is_refused_for_a_split_by_something_else(save):
    state = labelled(save).split([0.5, 0.5])[0].iterator().state_dict()
    with pytest.raises(ValueError, match="by = None and now has 'pair'"):
        labelled(save).split([0.5, 0.5], by="pair")[0].iterator().load_state_dict(state)
    with pytest.raises(KeyError, match="by='pairs' is not a field"):
        list(labelled(save).split([0.5, 0.5], by="pairs")[0])


def test_strata_that_share_origins_get_a_warning():
    cats, dogs = (fl.from_tensor_slices({"y": [label] * 40}) for label in (0, 1))
    half, _ = cats.concatenate(dogs).split([0.5, 0.5], stratify="y")
    with pytest.warns(fl.FeedlineWarning, match="split before concatenate"):
        half.count()


def test_a_random_subset_is_stratified_by_its_own_rows():
    rows = fl.from_tensor_slices({"y": np.arange(5000) % 4})
    subset = rows.shuffle(reshuffle_each_iteration=False).take(400)
    half, _ = subset.split([0.5, 0.5], stratify="y")
    whole, part = (np.bincount([row["y"] for row in ds]) for ds in (subset, half))
    assert (abs(part - whole / 2) <= 1).all()
