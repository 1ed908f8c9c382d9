"""Which files a path, folder, glob or prefix stands for."""

import os
import pickle
import re
import secrets
from itertools import chain

import fsspec
import pytest
from support import elements

import feedline as fl
from feedline.storage import remote
from feedline.storage.listing import Listing, find_files
from feedline.storage.names import CSV, JSON, PARQUET, TEXT, TFRECORD


@pytest.fixture(params=["local", "memory"])
def tree(request, tmp_path):
    """Makes files that hold their own names, and gives a function that lists them."""
    root = str(tmp_path) if request.param == "local" else f"memory://{secrets.token_hex(4)}"

    def make(*names):
        for name in names:
            fs, path = fsspec.url_to_fs(f"{root}/{name}")
            fs.makedirs(os.path.dirname(path), exist_ok=True)
            fs.pipe_file(path, name.encode())

        def found(pattern, **given):
            files = find_files(f"{root}/{pattern}", **given)
            assert [file.path for file in files] == [
                f"{root}/{f.content().decode()}" for f in files
            ]
            return [file.path.removeprefix(f"{root}/") for file in files]

        found.root = root
        return found

    return make


def test_globs(tree):
    found = tree("a.csv", "b.txt", "d/c.csv", "d/e/f.csv", "d-1/g.csv", ".h/i.csv", "d/.j.csv")
    assert found("*.csv") == found("?.c[s]v") == ["a.csv"]
    assert found("*/*.csv") == ["d-1/g.csv", "d/c.csv"]
    assert found("**/*.csv") == ["a.csv", "d-1/g.csv", "d/c.csv", "d/e/f.csv"]
    assert found("**/e/*") == found("*/e/f.csv") == found("**/**/f.csv") == ["d/e/f.csv"]
    assert found("d/**") == found("d") == found("d/") == ["d/c.csv", "d/e/f.csv"]
    assert found("d/.*") == ["d/.j.csv"] and found(".*/*") == found(".h") == [".h/i.csv"]


def test_markers_are_left_out_but_other_underscores_match(tree):
    markers = "_SUCCESS", "_metadata", "_common_metadata", "_committed_42", "_temporary/0/a.csv"
    found = tree(*markers, "a.csv", "_b.csv", "_metadata.csv", "_raw/c.csv", "_k=1/d.csv")
    assert found("*") == ["_b.csv", "_metadata.csv", "a.csv"]
    assert found("**/?.csv") == ["_k=1/d.csv", "_raw/c.csv", "a.csv"]
    assert found("") == ["_b.csv", "_k=1/d.csv", "_metadata.csv", "_raw/c.csv", "a.csv"]
    assert found("_S*") == ["_SUCCESS"] and found("_temporary/*/*") == ["_temporary/0/a.csv"]


def test_a_folder_gives_no_readme_unless_to_a_reader_of_text(tree):
    documents = ["LICENSE", "README.md", "dataset_infos.json", "docs/readme.txt"]
    found = tree(*documents, "a.csv", "b.txt")
    assert found("", extensions=CSV) == found("*", extensions=CSV) == ["a.csv", "b.txt"]
    assert found("*.md", extensions=CSV) == ["README.md"]
    assert found("", extensions=TEXT) == sorted([*documents, "a.csv", "b.txt"])


def test_a_prefix_matches_only_the_readers_format(tree):
    sets = {e: [f"t-0000{i}-of-00002{e}" for i in range(2)] for e in (".csv.gz", ".parquet", "")}
    found = tree(*chain(*sets.values()), "t-x-00000-of-00001.parquet")
    for name in "t", "t@2":
        assert found(name, extensions=CSV) == sets[".csv.gz"]
        assert found(name, extensions=PARQUET) == sets[".parquet"]
        assert found(name, extensions=TFRECORD) == sets[""]
    assert found("t@2.csv.gz", extensions=TEXT) == sets[".csv.gz"]
    assert found("t-x", extensions=TEXT) == ["t-x-00000-of-00001.parquet"]


def test_brackets_in_a_folders_name_are_no_wildcard(tree):
    shard = "run[1]/p[2]-00000-of-00001.csv"
    found = tree(shard, "run1/p2-00000-of-00001.csv")
    for pattern in "run[1]", "run[1]/*.csv", "run[1]/p[2]", "run[1]/p[2]@1", "run[[]1]/*":
        assert found(pattern) == [shard]
    assert found("run[12]/*") == ["run1/p2-00000-of-00001.csv"]


def test_shards_with_a_hash_in_each_name(tree):
    names = [f"t-0000{i}-of-00003-{secrets.token_hex(8)}.parquet" for i in range(3)]
    found = tree(*names[:2])
    with pytest.raises(fl.DataError, match=r"t-00002-of-00003-\*.parquet: this shard is missing"):
        found("*.parquet")
    assert len(find_files([f"{found.root}/{name}" for name in names[:2]])) == 2
    tree(names[2])
    assert found("") == found("t") == found("t@3.parquet") == names
    assert len(find_files([f"{found.root}/{name}" for name in names[:2]])) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["day-1.txt", "day-2.txt", "day-10.txt"],
        ["m=2/a.txt", "m=10/a.txt"],
        ["2024-2-10.txt", "2024-10-1.txt"],
        ["part-2-f3.txt", "part-10-a1.txt"],
        ["2k.txt", "10k.txt"],
        ["12ab.txt", "1fc0.txt", "9e00.txt"],  # Hashes stay sorted as text.
    ],
)
def test_numbered_files_come_in_the_order_of_their_numbers(save, tmp_path, names):
    paths = [str(save(name, name)) for name in names]
    assert elements(fl.read_text(tmp_path)) == elements(fl.read_text(f"{tmp_path}/**")) == names
    assert elements(fl.list_files(tmp_path)) == paths
    assert elements(fl.read_text(paths[::-1])) == names[::-1]


def test_brace_ranges(tree):
    found = tree(*(f"d{d}/s-{n:03}.tar" for d in (9, 10) for n in range(12)))
    assert found("d9/s-{009..011}.tar") == ["d9/s-009.tar", "d9/s-010.tar", "d9/s-011.tar"]
    assert found("d{9..10}/s-00{1..0}.*") == [f"d{d}/s-00{n}.tar" for d in (9, 10) for n in (1, 0)]
    with pytest.raises(FileNotFoundError, match="s-012.tar"):
        found("d9/s-{000..012}.tar")


@pytest.mark.parametrize(
    ("extensions", "data", "side"),
    [
        (("tar",), ["0.tar", "1.tgz"], ["0.parquet", "0_stats.json", "0.idx", "sizes.json"]),
        (TFRECORD, ["a-train.tfrecord-00000-of-00001"], ["features.json", "label.labels.txt"]),
        (JSON, ["a.json"], ["dataset_info.json", "state.json", "_manifest.json"]),
        (JSON, ["_b.jsonl", "features.json", "state.json"], ["__MACOSX/a.json"]),
        (CSV, ["_other.csv", "a.csv", "b.dat"], ["_notes.txt", "schema.json", "~$a.csv"]),
        (PARQUET, ["000000_0", "a.parquet"], ["a.parquet.crc", "_log", "config.yaml"]),
        (TEXT, ["__init__.py", "a.py"], ["__pycache__/a.pyc"]),
    ],
)
def test_side_files_are_left_out_and_data_files_are_not(tree, extensions, data, side):
    assert tree(*data, *side)("", extensions=extensions) == data


def test_data_in_a_folder_that_spark_would_hide_is_refused(tree):
    found = tree("_old/a.csv", "a.csv")
    with pytest.raises(fl.DataError, match=r"_old/a.csv: .*/\*\*' to read it too"):
        found("", extensions=CSV)
    assert found("**", extensions=CSV) == ["_old/a.csv", "a.csv"]


HUB = "data/{}-00000-of-00001.txt"


@pytest.mark.parametrize(
    ("form", "splits"),
    [
        (HUB, ["train", "test", "unsupervised"]),
        (HUB, ["train_sft", "train_gen", "test_sft"]),
        (HUB, ["validation", "test"]),
        ("1.0.0/toy-{}.tfrecord-00000-of-00001", ["train", "extra"]),
        ("{}/data-00000-of-00001.txt", ["train", "val"]),
        ("en/{}/train/a.txt", ["train2017", "val2017"]),
        ("wiki.{}.tokens", ["train", "valid", "test"]),
        ("{}.txt", ["train", "test"]),
    ],
)
def test_a_folder_with_splits_is_read_one_split_at_a_time(tree, form, splits):
    names = [form.format(split) for split in splits]
    root = tree(*names).root
    for files in root, f"{root}/**/*.t*":
        with pytest.raises(ValueError, match=re.escape(f"holds the splits {sorted(splits)}")):
            fl.read_text(files)
    for split, name in zip(splits, names):
        assert elements(fl.read_text(root, split=split)) == [name]
    assert elements(fl.read_text(root, split="all")) == sorted(names)
    with pytest.raises(ValueError, match="has no split 'tset'; its splits are"):
        fl.read_text(root, split="tset")


def test_splits_beside_more_files_of_no_split(tree):
    root = tree("train/a", "test/a", *(f"unlabelled/{n}" for n in range(9))).root
    with pytest.raises(ValueError, match="holds the splits"):
        fl.read_text(root)


def test_a_split_in_a_folder_is_that_folder(tree):
    root = tree("train/cat/a.png", "val/train/b.png", "spare/cat/c.png").root
    assert Listing(root, split="validation").keys == Listing(f"{root}/val").keys == ["train/b.png"]
    assert Listing(root, split="spare").content(0) == b"spare/cat/c.png"
    with pytest.raises(ValueError, match="it has none, so leave out split="):
        Listing(f"{root}/spare", split="train")


@pytest.mark.parametrize(
    "names",
    [
        ["bullet train/a", "test tube/a", "cat/a", "dog/a", "eel/a"],
        ["train/a", "plane/a"],
        ["adult.test", "housing.csv", "titanic_train.csv", "wine.csv"],
        ["contest.txt", "training.txt", "interval.txt"],
        ["env=dev/a", "env=test/a", "env=train/a"],
        ["train-0-00000-of-00001", "train-1-00000-of-00001", "more-00000-of-00001"],
    ],
)
def test_names_that_only_resemble_splits(tree, names):
    assert elements(fl.read_text(tree(*names).root)) == sorted(names)


def test_a_listing_by_extension_has_keys_within_the_named_folder(tree):
    names = ["cats/_DSC0001.JPG", "cats/b.png"]
    root = tree(*(f"pets/{n}" for n in [*names, "cats/notes.txt", "_temporary/c.png"])).root
    listing = Listing(f"{root}/pets", extensions=("jpg", "png"))
    assert listing.keys == [file.key for file in listing] == names
    assert [listing.path(1), listing.content(-1)] == [f"{root}/pets/{names[1]}", b"pets/cats/b.png"]
    assert Listing(f"{root}/pets/*/b.png", root=root).keys == ["pets/cats/b.png"]
    assert Listing([f"{root}/pets/cats/b.png", f"{root}/pets/_temporary"]).keys == [
        "cats/b.png",
        "_temporary/c.png",
    ]
    assert pickle.loads(pickle.dumps(listing)).describe() == listing.describe()
    with pytest.raises(ValueError, match="is not inside root="):
        Listing(f"{root}/pets", root=f"{root}/pets/dogs")
    with pytest.raises(FileNotFoundError, match="ends in .gif"):
        Listing(root, extensions=("gif",))


def test_a_listing_looks_at_no_local_file_until_it_is_needed(save, tmp_path, monkeypatch):
    for n in range(100):
        save("", f"{n % 3}/{n}.jpg")
    looks, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **given: looks.append(path) or stat(path, **given))
    listing = Listing(tmp_path)
    assert len(listing.keys) == 100 and len(looks) < 5
    before = listing.provenance()
    save("more", "0/0.jpg")
    assert listing[0].size == 4 and listing.provenance() != before


def test_relative_paths_survive_a_change_of_directory(save, tmp_path, monkeypatch):
    save("a", "d/a.txt")
    monkeypatch.chdir(tmp_path)
    listing, lines = Listing("d"), fl.read_text("d//*.txt").with_origin()
    monkeypatch.chdir("d")
    assert listing.content(0) == listing[0].content() == b"a"
    assert elements(lines) == [({"file": "d/a.txt", "row": 0}, "a")]


def test_links_are_followed_but_not_in_a_circle(save, tmp_path):
    save("a", "data/a.txt"), save("b", "other/b.txt")
    (tmp_path / "data/more").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "data")
    assert elements(fl.read_text(tmp_path / "data")) == ["a", "b"]
    (tmp_path / "data/c.txt").symlink_to(tmp_path / "gone")
    with pytest.raises(FileNotFoundError, match="c.txt is a link to nothing"):
        fl.read_text(tmp_path / "data")


@pytest.mark.parametrize("pattern", ["", "*/*.txt", "**/*.txt"])
def test_a_folder_that_cannot_be_listed_is_an_error(tree, pattern, monkeypatch):
    found = tree("a/1.txt", "b/2.txt")

    def failing(original):
        def listing(*given, **named):
            if any(str(part).rstrip("/").endswith("/b") for part in given):
                raise PermissionError("no access")
            return original(*given, **named)

        return listing

    memory = type(fsspec.filesystem("memory"))
    monkeypatch.setattr(remote, "PAUSES", ())
    monkeypatch.setattr(os, "scandir", failing(os.scandir))
    monkeypatch.setattr(memory, "ls", failing(memory.ls))
    with pytest.raises(PermissionError, match="no access"):
        found(pattern)


def test_file_uris(save, tmp_path):
    for name in "my data.txt", "é#?.txt", "100%25.txt":
        save(name, name)
        uri = (tmp_path / name).as_uri()
        forms = uri, uri.replace("//", "//localhost", 1), uri.replace("//", "", 1)
        for form in *forms, f"file://{tmp_path}/{name}":
            assert elements(fl.read_text(form)) == [name]
