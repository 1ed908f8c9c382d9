"""What a loader says of a changed run, and the changes that it refuses."""

import json
from itertools import islice

import numpy as np
import pytest

import feedline as fl

WEB = {f"web-{n}": range(1000 * n, 1000 * n + 200) for n in range(1, 5)}
OTHERS = {"books": range(10_000, 10_300), "code": range(20_000, 20_100)}


def write(prefix, ids):
    """Each document is one token, as JSON Lines and as a token file."""
    lines = "".join(f'{{"input_ids": [{n}]}}\n' for n in ids)
    prefix.with_suffix(".jsonl").write_text(lines)
    documents = fl.from_tensor_slices({"input_ids": np.array(ids)[:, None]})
    documents.write_tokens(prefix, overwrite=True)


@pytest.fixture
def tokens(tmp_path):
    for name, ids in (WEB | OTHERS).items():
        write(tmp_path / name, ids)
    return lambda *names: fl.read_tokens([tmp_path / name for name in names])


def mix(sources, weights=None, by="input_ids"):
    endless = {name: rows.shuffle().repeat() for name, rows in sources.items()}
    return fl.sample_from_datasets(endless, weights, by=by)


def loader_of(rows, size=10, streams=2):
    return fl.Loader(rows.padded_batch(size), streams=streams)


def take(loader, steps):
    ids = [n for batch in islice(loader, steps) for n in batch["input_ids"].ravel().tolist()]
    return ids, json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("by", ["input_ids", None])
def test_differences_are_told_by_source(by, tokens):
    first = {"web": tokens("web-1", "web-2"), "books": tokens("books")}
    _, state = take(loader_of(mix(first, {"web": 0.8, "books": 0.2}, by)), 10)
    later = {"code": tokens("code"), **first, "web": tokens("web-2", "web-3", "web-4")}
    second = loader_of(mix(later, {"code": 0.3, "web": 0.4, "books": 0.3}, by), 20, 4)
    expected = {
        "source 'code' is added",
        "source 'web' has lost 1 file (web-1.bin) and gained 2 files (web-3.bin, web-4.bin)",
        "the weights were {'web': 0.8, 'books': 0.2} and are "
        "{'code': 0.3, 'web': 0.4, 'books': 0.3}",
        "the batch size was 10 and is 20",
        "the number of streams was 2 and is 4",
    }
    with pytest.raises(ValueError, match="strict=False") as error:
        second.load_state_dict(state)
    assert all(one in str(error.value) for one in expected)
    assert "partitions" not in str(error.value)
    assert sorted(second.load_state_dict(state, strict=False)) == sorted(expected)


def test_every_change_to_a_mixture_is_a_difference(tokens):
    web, books = tokens("web-1", "web-2"), tokens("books")
    _, state = take(loader_of(mix({"web": web, "books": books})), 10)
    for sources, weights, expected in [
        ({"web": web}, None, "source 'books' is left out"),
        ({"books": books, "web": web}, None, "the order of the sources was ['web', 'books']"),
        ({"web": tokens("web-2", "web-1"), "books": books}, None, "source 'web' lists its files"),
        ({"web": web, "books": books.map(dict)}, None, "in source 'books', map was added"),
        ({"web": web, "books": books}, [3, 1], "the weights were {'web': 0.5, 'books': 0.5} and"),
    ]:
        found = loader_of(mix(sources, weights)).load_state_dict(state, strict=False)
        assert found[0].startswith(expected)


def test_a_mixture_of_many_sources_still_names_what_changed(tokens):
    sources = {f"part {n}": tokens(*WEB) for n in range(30)}
    _, state = take(loader_of(mix(sources)), 10)
    assert loader_of(mix(sources)).load_state_dict(state) == []
    later = mix(sources | {"part 7": tokens("web-1", "web-2", "web-3")})
    assert loader_of(later, 20).load_state_dict(state, strict=False) == [
        "source 'part 7' has lost 1 file (web-4.bin)",
        "the batch size was 10 and is 20",
    ]


@pytest.mark.parametrize("change", ["format", "rebuilt"])
def test_replacing_every_begun_file_needs_a_new_name(change, tokens, tmp_path):
    first = fl.read_jsonl(tmp_path / "books.jsonl") if change == "format" else tokens("books")
    _, state = take(loader_of(mix({"books": first})), 10)
    ids = OTHERS["books"][0 if change == "format" else 100 :]
    if change == "rebuilt":
        write(tmp_path / "books", ids)
    with pytest.raises(ValueError, match="'books' cannot go on.*the same rows.*a new name"):
        loader_of(mix({"books": tokens("books")})).load_state_dict(state, strict=False)
    renamed = loader_of(mix({"books 2": tokens("books")}))
    renamed.load_state_dict(state, strict=False)
    assert sorted(take(renamed, len(ids) // 10)[0]) == list(ids)


def test_files_may_be_replaced_at_the_end_of_a_pass(tokens):
    _, state = take(loader_of(mix({"web": tokens("web-1")})), 20)
    second = loader_of(mix({"web": tokens("web-2")}))
    second.load_state_dict(state, strict=False)
    assert sorted(take(second, 20)[0]) == list(WEB["web-2"])


def test_the_only_begun_file_may_be_dropped(tokens):
    (given,), state = take(loader_of(mix({"web": tokens("web-1", "web-2")}), 1, 1), 1)
    kept = "web-2" if given in WEB["web-1"] else "web-1"
    second = loader_of(mix({"web": tokens(kept)}))
    second.load_state_dict(state, strict=False)
    assert sorted(take(second, 20)[0]) == list(WEB[kept])


def test_a_file_of_another_size_is_said_to_come_again(tokens, tmp_path):
    given, state = take(loader_of(mix({"web": tokens("web-1", "web-2")})), 10)
    write(tmp_path / "web-2", shorter := WEB["web-2"][:150])
    second = loader_of(mix({"web": tokens("web-1", "web-2")}), 1, 1)
    assert second.load_state_dict(state, strict=False) == [
        "source 'web' has 1 file (web-2.bin) of another size, whose rows all come again",
        "the batch size was 10 and is 1",
        "the number of streams was 2 and is 1",
    ]
    due = sorted({*WEB["web-1"]} - {*given} | {*shorter})
    assert sorted(take(second, len(due))[0]) == due


@pytest.mark.parametrize("passes", [0, 2])
def test_progress_is_that_of_the_present_files(passes, tokens):
    seen, state = take(loader_of(mix({"web": tokens(*WEB)})), 80 * passes + 30)
    elements, seen = len(seen), seen[800 * passes :]
    for files in ["web-1", "web-2", "web-3"], ["web-2", "web-3", "code"], ["web-2", "code"]:
        mixture = mix({"web": tokens(*files)})
        (loader := loader_of(mixture)).load_state_dict(state, strict=False)
        ids = {n for file in files for n in (WEB | OTHERS)[file]}
        for steps in 0, 4:
            more, state = take(loader, steps)
            seen, elements = seen + more, elements + len(more)
            progress = mixture.mixture_progress(state)["web"]
            ahead = progress["elements"] - elements  # The counts include what was read ahead.
            assert 0 <= ahead <= 10 * steps
            assert progress["epochs"] == pytest.approx(
                passes + (len(ids & {*seen}) + ahead) / len(ids)
            )


def test_progress_keeps_the_completed_passes_where_their_length_is_unknown(tokens):
    mixture = mix({"code": tokens("code").filter(bool)})
    _, state = take(loader_of(mixture, streams=1), 25)
    (second := loader_of(mixture, 5, 1)).load_state_dict(state, strict=False)
    for steps, passes in (0, 2), (9, 2), (12, 3):
        assert mixture.mixture_progress(take(second, steps)[1])["code"]["epochs"] == passes


def test_windows_may_not_change_so_that_tokens_come_again(tmp_path):
    np.arange(2403, dtype=np.uint16).tofile(path := tmp_path / "train.bin")

    def windows(length, name="web"):
        return loader_of(mix({name: fl.read_tokens(path, dtype="uint16", length=length)}), 1, 1)

    given, state = take(windows(4), 200)
    for length in 8, 6:
        rows = np.isin(np.arange(2400), given).reshape(-1, length)
        again = rows[~rows.all(1)].sum()
        with pytest.raises(ValueError, match=f"'web' cannot go on.* {again} tokens again"):
            windows(length).load_state_dict(state, strict=False)

    # Each remedy that the error names works.
    shorter = windows(1)
    assert shorter.load_state_dict(state, strict=False) == [
        "in source 'web', the window length was 4 and is 1"
    ]
    assert sorted(given + take(shorter, 1603)[0]) == list(range(2403))
    at_the_end = take(windows(4), 600)[1]
    for longer, saved in (windows(9, "web 2"), state), (windows(9), at_the_end):
        longer.load_state_dict(saved, strict=False)
        assert sorted(take(longer, 267)[0]) == list(range(2403))


def test_a_look_comes_again_and_its_state_resumes_after_it(tokens):
    rows = tokens("books").shuffle().repeat()
    unbroken, _ = take(loader_of(rows), 2)
    look, state = take(live := loader_of(rows), 1)
    (resumed := loader_of(rows)).load_state_dict(state)
    assert take(live, 1)[0] == look == unbroken[:10]
    assert take(resumed, 1)[0] == unbroken[10:]
