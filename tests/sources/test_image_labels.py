"""The labels of `read_image_folder`. Each file holds its own path."""

import json

import fsspec
import pytest
from support import elements

import feedline as fl


@pytest.fixture
def photos(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *names: [save(name, f"{name}.jpg") for name in names]


def labels(*arguments, **how):
    rows = elements(fl.read_image_folder(*arguments, **how))
    return {row["image"].decode(): row["label"] for row in rows}


def test_a_mapping_gives_its_ids(photos):
    photos("p/cat/a", "p/dog/a", "p/puppy/a")
    found = labels("p", {"cat": 7, "dog": 0, "puppy": 0})
    assert found == {"p/cat/a": 7, "p/dog/a": 0, "p/puppy/a": 0}
    for wrong, message in ({"0": "cat"}, "turn id2label round"), ({"cat"}, "pass sorted"):
        with pytest.raises(TypeError, match=message):
            fl.read_image_folder("p", wrong)


@pytest.mark.parametrize("train, val", [("train", "val"), ("seg_train", "seg_test")])
def test_a_split_has_the_training_splits_classes(train, val, photos):
    photos(*(f"p/{train}/{name}/a" for name in ("ant", "bee", "wasp")), f"p/{val}/wasp/b")
    assert labels(f"p/{val}") == labels("p", split=val) == {f"p/{val}/wasp/b": 2}
    assert sorted(labels("p", split="all").values()) == [0, 1, 2, 2]
    assert fl.image_classes("p") == fl.image_classes(f"p/{val}") == ["ant", "bee", "wasp"]
    with pytest.raises(ValueError, match="pass split="):
        fl.read_image_folder("p")
    photos(f"p/{val}/asp/b")
    with pytest.raises(ValueError, match=r"'asp', which the training split lacks.*classes="):
        fl.read_image_folder(f"p/{val}")
    assert list(labels(f"p/{val}", ["asp", "wasp"]).values()) == [0, 1]
    assert labels(f"p/{val}", fl.image_classes("p")) == {f"p/{val}/wasp/b": 2}


def test_remote_splits_agree_too():
    names = "train/ant/a.jpg", "train/bee/a.jpg", "test/bee/b.jpg"
    fsspec.filesystem("memory").pipe({f"/insects/{name}": name.encode() for name in names})
    assert labels("memory://insects/test") == {"test/bee/b.jpg": 1}


def test_a_lone_split_or_wrapper_is_no_class(photos):
    photos("p/train/ant/a", "p/train/bee/a", "q/photos/ant/a", "q/photos/bee/a")
    assert list(labels("p").values()) == [0, 1]
    with pytest.raises(ValueError, match=r"all labels would be 0.*classes=\['photos'\]"):
        fl.read_image_folder("q")
    assert list(labels("q", ["photos"]).values()) == [0, 0]


def test_a_class_may_be_called_train(photos):
    photos("p/bus/a", "p/train/a", "p/tram/a")
    assert list(labels("p").values()) == [0, 1, 2]
    photos("q/test_negative/ann/a", "q/test_positive/bob/a", "q/test_positive/cy/a")
    assert list(labels("q").values()) == [0, 1, 1]


def test_nothing_is_left_out_unasked(photos, tmp_path):
    photos("p/cat/a", "p/dog/a")
    with pytest.raises(ValueError, match="no class 'dgo', and its class 'dog' is not"):
        fl.read_image_folder("p", ["cat", "dgo"])
    (link := tmp_path / "p/cow").symlink_to("nowhere")
    for classes in None, ["cat", "cow", "dog"]:
        with pytest.raises(FileNotFoundError, match="cow is a link to nothing"):
            fl.read_image_folder("p", classes)
    link.unlink()
    photos("p/stray")
    with pytest.raises(ValueError, match=r"in no class folder, such as 'stray.jpg'"):
        fl.read_image_folder("p")
    assert labels("p", fl.image_classes("p")) == {"p/cat/a": 0, "p/dog/a": 1}


def test_metadata_gives_its_columns(photos, save):
    photos("p/images/a", "p/images/b", "q/a")
    save("file_name,label,age\nimages/b.jpg,0,3\n./images/a.jpg,5,4\n", "p/metadata.csv")
    assert elements(fl.read_image_folder("p")) == [
        {"image": b"p/images/a", "label": 5, "age": 4},
        {"image": b"p/images/b", "label": 0, "age": 3},
    ]
    row = {"text": "a cat", "objects": {"box": [[1, 2, 3, 4]]}}
    save(json.dumps({"file_name": "a.jpg", **row}), "q/metadata.jsonl")
    assert elements(fl.read_image_folder("q")) == [{"image": b"q/a", **row}]


@pytest.mark.parametrize("shared", [False, True])
def test_text_labels_agree_between_splits(shared, photos, save):
    photos("p/train/a", "p/train/b", "p/test/c")
    head = "file_name,label\n"
    if shared:
        save(f"{head}train/a.jpg,dog\ntrain/b.jpg,cat\ntest/c.jpg,dog\n", "p/metadata.csv")
    else:
        save(f"{head}a.jpg,dog\nb.jpg,cat\n", "p/train/metadata.csv")
        save(f"{head}c.jpg,dog\n", "p/test/metadata.csv")
    assert labels("p", split="test") == labels("p/test") == {"p/test/c": 1}
    assert labels("p", split="all") == {"p/test/c": 1, "p/train/a": 1, "p/train/b": 0}
    assert fl.image_classes("p") == ["cat", "dog"]
    assert labels("p/train", ["dog", "cat"]) == {"p/train/a": 0, "p/train/b": 1}


def test_class_folders_keep_their_labels_beside_other_metadata(photos, save):
    photos("p/cat/a", "p/dog/b")
    save("id,source\na,web\n", "p/metadata.csv")
    assert labels("p") == {"p/cat/a": 0, "p/dog/b": 1}
    save("file_name,text\ncat/a.jpg,x\ndog/b.jpg,y\n", "p/metadata.csv")
    assert elements(fl.read_image_folder("p"))[1] == {"image": b"p/dog/b", "text": "y", "label": 1}


@pytest.mark.parametrize(
    "table, message",
    [
        ("file_name,label\ni/a.jpg,1\n", "'i/b.jpg' has no row"),
        ("file_name,label\ni/a.jpg,1\ni/b.jpg,1\ni/c.jpg,1\n", "no image 'i/c.jpg'"),
        ("file_name,label\ni/a.jpg,1\ni/a.jpg,2\n", "several rows"),
        ("file_name,label\ni/a.jpg,cat\ni/b.jpg,\n", "has no label"),
        ("id,label\na,1\nb,0\n", "no column file_name"),
    ],
)
def test_metadata_must_fit_the_images(table, message, photos, save):
    photos("p/i/a", "p/i/b")
    save(table, "p/metadata.csv")
    with pytest.raises(fl.DataError, match=message):
        fl.read_image_folder("p")
