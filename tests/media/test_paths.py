import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import encoded, picture, shown
from support import check_resume, until_error

import feedline as fl
from feedline.media.fields import BadFile
from feedline.media.paths import Root

NAMES = [f"cats/{n} é#.png" for n in range(8)]
FILES = [encoded(picture(6, 6, n), "PNG") for n in range(8)]


@pytest.fixture
def root(save, tmp_path):
    for name, file in zip(NAMES, FILES):
        save(file, f"photos/{name}")
    return tmp_path / "photos"


def table(names=NAMES):
    return fl.from_tensor_slices({"image": names, "label": np.arange(len(names))})


def check(rows, count=8):
    rows = list(rows)
    assert len(rows) == count
    for row in rows:
        assert np.array_equal(row["image"], shown(FILES[row["label"]]))


def test_paths_are_relative_to_the_root_or_stand_alone(root):
    check(table().decode_image("image", root=root).shuffle())
    check(table([name.encode() for name in NAMES]).decode_image("image", root=root))
    check(table([str(root / name) for name in NAMES]).decode_image("image", root="."))
    check(table([(root / name).as_uri() for name in NAMES]).decode_image("image", root=""))
    check_resume(lambda: table().decode_image("image", 2, crop="random", root=root).batch(3))


def test_a_hub_row_keeps_its_bytes_or_gets_its_files(root, tmp_path):
    images = [{"bytes": FILES[0], "path": None}, {"bytes": None, "path": NAMES[1]}]
    pq.write_table(pa.table({"image": images, "label": [0, 1]}), tmp_path / "hub.parquet")
    check(fl.read_parquet(tmp_path / "hub.parquet").decode_image("image", root=root), 2)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "leads to no file"), (b"", "empty"), (b"junk", "damaged")]
)
def test_errors_name_the_file(root, content, message):
    (root / NAMES[3]).unlink() if content is None else (root / NAMES[3]).write_bytes(content)
    images = table().decode_image("image", root=root)
    rows, error = until_error(images)
    assert len(rows) == 3 and str(root / NAMES[3]) in str(error) and message in str(error)
    with pytest.warns(fl.FeedlineWarning):
        check(images.ignore_errors(), 7)


def test_misuse_is_explained(root):
    with pytest.raises(FileNotFoundError, match="root= must be a folder"):
        table().decode_image("image", root=root / "dogs")
    with pytest.raises(TypeError, match="pass root="):
        list(table().decode_image("image"))
    with pytest.raises(TypeError, match="a path in each row"):
        list(table().decode_image("label", root=root))
    with pytest.raises(fl.DataError, match="holds no path"):
        list(table(FILES).decode_image("image", root=root))


def test_a_rank_reads_only_its_own_files(root, monkeypatch):
    read, content = [], Root.content
    monkeypatch.setattr(Root, "content", lambda *a: read.append(a[1]) or content(*a))
    batches = table().decode_image("image", 2, root=root).shuffle().batch(4)
    labels = np.concatenate([b["label"] for b in fl.Loader(batches, rank=1, world_size=2)])
    assert len(labels) == 4 and set(read) == {NAMES[label] for label in labels}


def test_remote_files():
    import fsspec

    fsspec.filesystem("memory").pipe({f"/paths/{n}": file for n, file in zip(NAMES, FILES)})
    check(table().decode_image("image", root="memory://paths"))
    check(table([f"memory://paths/{name}" for name in NAMES]).decode_image("image", root="."))
    with Root("memory://paths/").open(NAMES[2]) as file:
        file.seek(-20, 2)
        assert file.read(8) == FILES[2][-20:-12] and file.read() == FILES[2][-12:]
    with pytest.raises(BadFile, match="leads to no file"):
        Root("memory://paths").open("dogs/0.png")


def test_the_whole_element_may_be_the_path(root):
    images = fl.from_tensor_slices([*NAMES, "gone.png"]).decode_image(None, root=root)
    assert np.array_equal(list(images.take(8)), list(map(shown, FILES)))
    with pytest.raises(fl.DataError, match="gone.png.* leads to no file"):
        list(images)
