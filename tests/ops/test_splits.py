import pickle
from collections import Counter
from functools import partial
from itertools import count

import numpy as np
import pytest
from support import check_resume, elements, everywhere

import feedline as fl


def add_day(folder, first):
    fl.from_tensor_slices({"id": np.arange(first, first + 200)}).write_csv(folder / "p.csv")


def held_out(rows, **given):
    return {row["id"] for row in elements(rows.split([0.8, 0.2], **given)[1]) if row["id"] < 400}


@pytest.mark.parametrize("pattern", ["logs", "logs/", "logs/**/*.csv", "logs/*/*/p.csv"])
def test_rows_keep_their_part_as_a_folder_grows(tmp_path, pattern):
    add_day(tmp_path / "logs/2025/11", 0)
    add_day(tmp_path / "logs/2025/12", 200)
    files = f"{tmp_path}/{pattern}"
    before = held_out(fl.read_csv(files)), held_out(fl.read_csv(files), by="id")
    loaded = fl.Loader(fl.read_csv(files).split([0.8, 0.2])[1].shuffle().batch(8), remainder="keep")
    assert {n for batch in loaded for n in batch["id"]} == before[0]
    add_day(tmp_path / "logs/2026/01", 400)
    assert before == (held_out(fl.read_csv(files)), held_out(fl.read_csv(files), by="id"))
    assert before[0] == held_out(fl.read_csv(files, root=tmp_path / "logs"))
    assert 60 < len(before[0]) < 100 and 60 < len(before[1]) < 100


def test_a_state_never_resumes_in_other_parts(tmp_path):
    add_day(tmp_path / "logs/2025", 0)
    rows, narrow = (fl.read_csv(tmp_path / "logs", root=r) for r in (None, tmp_path / "logs/2025"))
    state = rows.split([0.8, 0.2], strict=False)[0].iterator().state_dict()
    with pytest.raises(ValueError, match="subfolders"):
        rows.split([0.8, 0.2])[0].iterator().load_state_dict(state)
    narrow.split([0.8, 0.2])[0].iterator().load_state_dict(state)
    assert held_out(narrow) == held_out(rows, strict=False) != held_out(rows)


@pytest.mark.parametrize("read", [fl.read_csv, fl.read_files])
def test_a_list_that_spans_folders_needs_a_root(tmp_path, read):
    days = [tmp_path / day for day in ("01/30", "01/31", "02/01")]
    for number, day in enumerate(days):
        add_day(day, 200 * number)
    with pytest.raises(ValueError, match=r"root= \(today it is '.*/01/'\)"):
        read(days[:2]).split([0.8, 0.2])
    assert sum(part.count() for part in read(days[:2], root=tmp_path).split([0.8, 0.2])) in (2, 400)
    before, after = (held_out(fl.read_csv(some, root=tmp_path)) for some in (days[:2], days))
    assert before == after


def test_a_list_within_one_folder_grows_freely(tmp_path):
    paths = [tmp_path / f"{first}.csv" for first in (0, 200, 400)]
    for path in paths:
        fl.range(int(path.stem), int(path.stem) + 200).map(lambda n: {"id": n}).write_csv(path)
    assert held_out(fl.read_csv(paths[:2])) == held_out(fl.read_csv(paths[::-1]))


def test_a_root_must_hold_the_files(save, tmp_path):
    with pytest.raises(ValueError, match="not inside root="):
        fl.read_csv(save("a\n1\n"), root=tmp_path / "elsewhere")


def test_listed_files_split_by_path_stay_in_their_parts(save, tmp_path):
    for number in range(40):
        save("x\n", f"{number:02}b.txt")
    pattern = tmp_path / "*.txt"
    with pytest.raises(ValueError, match="by="):
        fl.list_files(pattern).map(len).split([0.5, 0.5])[0].cardinality()
    with pytest.raises(ValueError, match="by="):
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
def test_rows_that_share_an_origin_are_refused_and_by_divides_them(rows):
    with pytest.raises(ValueError, match=r"4 elements are too few.*by="):
        next(iter(rows.split([0.8, 0.2])[0]))
    assert all(part.count() % 500 == 0 for part in rows.split([0.8, 0.2], strict=False))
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
    with pytest.raises(KeyError, match="no field 'pairs'; did you mean 'pair'"):
        list(labelled(save).split([0.5, 0.5], by="pairs")[0])


def test_strata_that_share_origins_are_refused():
    cats, dogs = (fl.from_tensor_slices({"y": [label] * 40}) for label in (0, 1))
    half, _ = cats.concatenate(dogs).split([0.5, 0.5], stratify="y")
    with pytest.raises(ValueError, match="split before concatenate"):
        half.count()


def test_a_random_subset_is_stratified_by_its_own_rows():
    rows = fl.from_tensor_slices({"y": np.arange(5000) % 4})
    subset = rows.shuffle(reshuffle_each_iteration=False).take(400)
    half, _ = subset.split([0.5, 0.5], stratify="y")
    whole, part = (np.bincount([row["y"] for row in ds]) for ds in (subset, half))
    assert (abs(part - whole / 2) <= 1).all()


def test_the_rows_of_many_documents_are_split_by_document():
    rows = fl.range(100).flat_map(lambda n: fl.from_tensor_slices([n] * 30))
    train, valid = (Counter(elements(part)) for part in rows.split([0.8, 0.2]))
    assert not train & valid and 17 <= len(valid) <= 23 and set(valid.values()) == {30}


def test_overlapping_windows_are_not_split(save):
    series, path = fl.range(300), save("a\n" * 50)
    for windows in series.window(30, 1), series.window(3, 2, 2), series.window(4, 3).unbatch():
        with pytest.raises(ValueError, match="windows overlap"):
            windows.split([0.8, 0.2])
    inside = fl.range(1).flat_map(lambda _: fl.read_text(path).window(5, 1))
    with pytest.raises(ValueError, match="windows overlap"):
        list(inside.split([0.8, 0.2])[0])
    for windows in series.window(5), series.window(2, 3, 2):
        train, valid = ({n for w in part for n in w} for part in windows.split([0.8, 0.2]))
        assert valid and not train & valid


def test_windows_of_a_part_have_no_gaps():
    series = fl.range(300)
    with pytest.raises(ValueError, match="would have gaps"):
        series.split([0.8, 0.2])[0].map(abs).window(5)
    whole = series.split([0.8, 0.2], by=lambda n: n // 10)[0].window(5)
    assert all((np.diff(window) == 1).all() for window in whole)


DIVISIONS = {
    "take and skip": lambda ds: (ds.take(80), ds.skip(90)),
    "shards": lambda ds: (ds.shard(2, 0), ds.shard(2, 1)),
    "pages": lambda ds: (ds.skip(20).take(20), ds.map(abs).skip(40).take(20)),
    "a few": lambda ds: (ds.take(5), ds.skip(5)),
    "equal shuffles": lambda ds: (ds.shuffle().take(50), ds.shuffle().skip(50)),
}


@pytest.mark.parametrize("divide", DIVISIONS.values(), ids=DIVISIONS)
def test_cuts_of_one_shuffle_are_read_only_in_a_named_epoch(divide):
    parts = divide(fl.range(100).shuffle())
    for part in parts:
        for read in list, lambda ds: list(fl.Loader(ds.batch(2))):
            with pytest.raises(ValueError, match=r"leak.*split"):
                read(part)
    assert not set(elements(parts[0], 3)) & set(elements(parts[1], 3))


def test_looks_and_cuts_that_cannot_leak_are_legal():
    shuffled = fl.range(100).shuffle()
    for cut in shuffled.take(3), shuffled.skip(60).take(1), shuffled.take(50), shuffled.skip(10):
        assert len(list(cut)) == len(cut)
    shuffled = fl.range(100).shuffle()
    assert sorted(shuffled.take(50).concatenate(shuffled.skip(50))) == list(range(100))
    assert sorted([*shuffled.take(50).cache(), *shuffled.skip(50).cache()]) == list(range(100))
    fixed = fl.range(100).shuffle(reshuffle_each_iteration=False)
    assert sorted([*fixed.take(50), *fixed.skip(50)]) == list(range(100))


def test_zip_refuses_inputs_that_would_slip(save):
    x, y = save("id,v\n0,1\n1\n2,1\n", "x.csv"), save("id,v\n0,1\n1,1\n2,1\n", "y.csv")
    labels, skipping = fl.read_csv(y), fl.read_csv(x, on_error="skip")
    for other in skipping, labels.map(dict).ignore_errors():
        with pytest.raises(ValueError, match="shift all later pairs"):
            fl.zip(other, labels)
    with pytest.raises(ValueError, match="zip first, then split"):
        fl.zip(fl.read_csv(x).split([0.5, 0.5])[0], labels.split([0.5, 0.5])[0])
    with pytest.warns(fl.FeedlineWarning, match="skipped"):
        for pairs in fl.zip(skipping, skipping.map(dict)), fl.zip(fl.counter(), skipping):
            assert [row["id"] for _, row in pairs] == [0, 2]
        assert [row["id"] for _, row in fl.zip(skipping, labels, aligned=False)] == [0, 1]
    halves = (fl.range(n, n + 50).split([0.5, 0.5])[0] for n in (0, 50))
    assert {b - a for a, b in fl.zip(*halves)} == {50}


def test_a_generator_that_is_used_up_is_an_error():
    cursor = iter(range(40))
    rows = fl.from_generator(lambda: (n for n in cursor))
    with fl.options(block_rows=4), rows.iterator() as iterator:
        assert [next(iterator) for _ in range(30)] == list(range(30))
        state = iterator.state_dict()
    with pytest.raises(ValueError, match="ended before its saved row"):
        (resumed := rows.iterator()).load_state_dict(state)
        next(resumed)
    with pytest.raises(ValueError, match="gave rows before"):
        list(rows)
    assert list(fl.from_generator(list).repeat(2)) == []


class Table:
    def __init__(self, cursor):
        self.cursor = cursor

    def rows(self):
        yield from self.cursor


@pytest.mark.parametrize(
    "over",
    [
        lambda cursor: fl.from_generator(lambda: cursor),
        lambda cursor: fl.from_generator(lambda: (n for n in cursor)),
        lambda cursor: fl.from_generator(cursor.__iter__),
        lambda cursor: fl.from_generator(iter, args=[cursor]),
        lambda cursor: fl.from_generator(partial(map, int, cursor)),
        lambda cursor: fl.from_generator(Table(cursor).rows),
    ],
)
@pytest.mark.parametrize("look", [lambda rows: rows.head(), lambda rows: rows.element_spec])
def test_a_look_that_took_rows_from_a_generator_fails_the_pass(over, look, tmp_path):
    assert len(list(over(iter(range(5000))))) == 5000
    look(rows := over(iter(range(5000))))
    with pytest.raises(ValueError, match="lacks the rows before"):
        rows.write_csv(tmp_path / "copy", names="n")
    assert not list(tmp_path.glob("copy*"))


def test_a_look_leaves_other_generators_alone():
    seeds, endless, calls = count(), count(), []

    def logged():
        calls.append(1)
        return range(500)

    reseeded = fl.from_generator(lambda: np.random.default_rng(next(seeds)).permutation(500))
    for rows in reseeded, fl.from_generator(logged):
        rows.head()
        assert sorted(rows) == sorted(rows) == list(range(500))
    assert len(calls) == 3
    steps = fl.from_generator(lambda: endless).take(50)
    assert len(list(steps)) == len(list(steps)) == 50


def windows(rows, reduce):
    return rows.group_by_window(lambda row: row % 3, lambda _, window: reduce(window), 8)


def copied(window):
    return fl.from_tensor_slices(np.array(list(window)))


def values_in_any_epoch(part):
    return {int(n) for epoch in range(3) for e in part.iterator(epoch) for n in np.ravel(e)}


@pytest.mark.parametrize(
    "group",
    [
        lambda rows: windows(rows.shuffle(), lambda window: window.batch(4)),
        lambda rows: windows(rows.shuffle(), copied),
        lambda rows: windows(rows, lambda window: window.shuffle().batch(4)),
        lambda rows: windows(rows, lambda window: window.window(3, 1)),
        lambda rows: rows.shuffle().window(4).unbatch(),
        lambda rows: rows.map(lambda n: [n, n]).shuffle().pack(8).unbatch(),
        lambda rows: rows.shuffle().batch(4).batch(2).unbatch(),
        lambda rows: rows.shuffle().batch(4).map(lambda batch: batch[:3]).unbatch(),
    ],
)
def test_groups_that_would_leak_are_refused(group):
    grouped = group(fl.range(120))
    train, valid = map(values_in_any_epoch, grouped.split([0.5, 0.5], strict=False))
    assert train & valid
    for read in list, lambda part: list(fl.Loader(part.ragged_batch(2))):
        with pytest.raises(ValueError, match="strict=False"):
            read(grouped.split([0.5, 0.5])[0])


@pytest.mark.parametrize(
    "group",
    [
        lambda rows: windows(rows.shuffle(), lambda window: window),
        lambda rows: windows(rows.shuffle(), lambda window: window.batch(4)).unbatch(),
        lambda rows: windows(rows, lambda window: window.batch(4)).shuffle(),
        lambda rows: windows(rows, copied),
        lambda rows: rows.window(4).shuffle().unbatch(),
        lambda rows: rows.shuffle().batch(4).batch(2).unbatch().unbatch(),
        lambda rows: rows.shuffle().batch(4).map(np.abs).unbatch(),
        lambda rows: rows.batch(4).map(lambda batch: batch.repeat(2)).shuffle().unbatch(),
    ],
)
def test_groups_that_cannot_leak_are_split(group):
    train, valid = map(values_in_any_epoch, group(fl.range(120)).split([0.5, 0.5]))
    assert train and valid and sorted([*train, *valid]) == list(range(120))


def first_value(element):
    return int(np.ravel(element)[0])


def stretches(make):
    return fl.range(0, 120, 20).flat_map(lambda n: make(fl.range(n, n + 20)))


@pytest.mark.parametrize(
    "grouped",
    [
        windows(fl.range(120).shuffle(), lambda window: window.batch(4)),
        windows(fl.range(120), lambda window: window.shuffle().batch(4)),
        stretches(lambda rows: rows.shuffle().batch(4)),
        stretches(lambda rows: windows(rows.shuffle(), lambda window: window.batch(4))),
    ],
)
def test_keys_of_groups_that_a_function_makes_anew_are_refused(grouped):
    leaky = grouped.split([0.5, 0.5], by=first_value, strict=False)
    assert set.intersection(*map(values_in_any_epoch, leaky))
    for read in list, lambda part: list(fl.Loader(part.ragged_batch(2))):
        with pytest.raises(ValueError, match="strict=False"):
            read(grouped.split([0.5, 0.5], by=first_value)[0])


@pytest.mark.parametrize(
    "grouped",
    [
        windows(fl.range(120).shuffle(), lambda window: window),
        windows(fl.range(120), lambda window: window.batch(4)).shuffle(),
        stretches(lambda rows: rows.batch(4).shuffle()),
        stretches(lambda rows: rows.shuffle().batch(4)).unbatch(),
        stretches(lambda rows: rows.shuffle().batch(4)).flat_map(fl.from_tensor_slices),
    ],
)
def test_keys_of_what_a_function_keeps_together_are_split(grouped):
    train, valid = map(values_in_any_epoch, grouped.split([0.5, 0.5], by=first_value))
    assert train and valid and sorted([*train, *valid]) == list(range(120))
