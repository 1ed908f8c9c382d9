"""Whole files, class folders, .npy arrays and fixed-length records."""

import gzip
import os
import pickle
import shutil
import threading
import tracemalloc

import fsspec
import numpy as np
import pytest
from pictures import encoded, picture
from support import check_resume, elements, everywhere, until_error

import feedline as fl
from feedline.storage.listing import Listing

NAMES = [
    "cat/_DSC0001.jpg",
    "cat/b.JPG",
    "cat/kittens/c.png",
    "dog/a.jpeg",
    "emu/x.jpg",
    "emu/y.jpg",
]


@pytest.fixture
def pets(save, tmp_path):
    for name in [*NAMES, "cat/.hidden.jpg", "cat/notes.txt", "README.md", "__MACOSX/cat/._b.JPG"]:
        save(name, f"pets/{name}")
    return tmp_path / "pets"


@pytest.fixture
def reads(monkeypatch):
    """The numbers of the files whose content has been read."""
    seen, content = [], Listing.content
    monkeypatch.setattr(Listing, "content", lambda own, n: seen.append(n) or content(own, n))
    return seen


def labels_of(dataset):
    return {row["image"].decode(): row["label"] for row in elements(dataset)}


def by_ranks(dataset, world=2):
    ranks = [fl.Loader(dataset, rank=r, world_size=world, remainder="keep") for r in range(world)]
    return [batch for step in zip(*ranks) for batch in step]


def test_files_come_with_their_paths(save, tmp_path):
    paths = [save(content, f"d/{name}") for name, content in [("_a", b"\0\xff"), ("b/c.x", b"")]]
    files = fl.read_files(tmp_path / "d")
    assert len(files) == 2
    assert everywhere(files) == [
        {"path": paths[0], "bytes": b"\0\xff"},
        {"path": paths[1], "bytes": b""},
    ]


def test_a_name_that_is_not_utf8(save, tmp_path):
    save("x", os.fsdecode(b"d/\xe9.jpg"))
    [row] = fl.read_files(tmp_path / "d").map(lambda row, seed: row, seed=0)
    assert row["bytes"] == b"x" and row["path"].endswith("\\udce9.jpg")


def test_classes_are_the_sorted_subfolders(pets):
    images = fl.read_image_folder(pets)
    assert len(images) == 6 and labels_of(images) == dict(zip(NAMES, [0, 0, 0, 1, 2, 2]))
    (pets / "cow").mkdir()  # It has no images here, but may in another split.
    assert labels_of(fl.read_image_folder(pets))["dog/a.jpeg"] == 2
    chosen = fl.read_image_folder(pets, ["emu", "dog"])
    assert labels_of(chosen) == {"dog/a.jpeg": 1, "emu/x.jpg": 0, "emu/y.jpg": 0}


def test_a_folder_with_no_classes_is_refused(pets):
    with pytest.raises(FileNotFoundError, match="a subfolder for each class.*fl.read_files"):
        fl.read_image_folder(pets / "emu")


def test_a_folder_resumes_and_names_each_file(pets):
    for origin, row in check_resume(lambda: fl.read_image_folder(pets).shuffle()):
        assert origin == {"file": str(pets / row["image"].decode()), "row": 0}


def test_only_the_files_that_are_due_are_read(pets, reads):
    images = fl.read_image_folder(pets)
    assert elements(images.select("label").batch(6)) == [{"label": [0, 0, 0, 1, 2, 2]}]
    assert not reads
    assert len(elements(images.shuffle().skip(1).take(2))) == len(reads) == 2
    reads.clear()
    batches = by_ranks(images.shuffle().batch(2))
    assert sorted(image.decode() for batch in batches for image in batch["image"]) == NAMES
    assert sorted(reads) == list(range(6))


def test_seeds_and_splits_stay_when_the_folder_moves_or_grows(pets, save):
    def fates(folder):
        rows = fl.read_image_folder(folder).split([0.5, 0.5])[0]
        return dict(elements(rows.map(lambda row, seed: (row["image"], seed), seed=0)))

    before = fates(pets)
    save("new", "pets/cat/a.jpg")
    after = fates(shutil.move(pets, pets.with_name("moved")))
    assert len(set(before.values())) == len(before) > 0
    assert {name: seed for name, seed in after.items() if name != b"new"} == before


def test_errors_name_the_images_own_file(pets):
    (pets / NAMES[0]).write_bytes(encoded(picture(4, 4)))
    images = fl.read_image_folder(pets)
    rows, error = until_error(images.decode_image("image"))
    assert len(rows) == 1 and error.file == str(pets / NAMES[1])
    (pets / NAMES[3]).unlink()
    rows, error = until_error(images)
    assert len(rows) == 3 and error.file == str(pets / NAMES[3]) and "went away" in str(error)
    with pytest.warns(fl.FeedlineWarning, match="skipped"):
        assert len(elements(images.decode_image("image").ignore_errors())) == 1


def test_a_file_cache_notices_a_changed_image(pets, tmp_path, reads):
    def cached():
        return labels_of(fl.read_image_folder(pets).cache(tmp_path / "cache"))

    assert cached() == cached() and len(reads) == 6
    (pets / NAMES[0]).write_text("changed")
    assert "changed" in cached()


def test_remote_folders_and_arrays(tmp_path):
    memory, array = fsspec.filesystem("memory"), np.arange(400_000).reshape(20, -1)
    np.save(tmp_path / "a.npy", array)
    files = {f"/media/pets/{name}": name.encode() for name in NAMES}
    memory.pipe(files | {"/media/a.npy": (tmp_path / "a.npy").read_bytes()})
    try:
        assert list(labels_of(fl.read_image_folder("memory://media/pets"))) == NAMES
        remote, local = (fl.read_npy(p).shuffle() for p in ("memory://media/a.npy", tmp_path))
        assert np.array_equal(list(remote), list(local))
    finally:
        memory.rm("/media", recursive=True)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(30, dtype=np.uint8).reshape(5, 3, 2),
        np.asfortranarray(np.arange(15.0).reshape(5, 3)),
        np.arange(5, dtype=">i4"),
        np.array(["a", "bé", "", "dd", "e"]),
        np.arange(5) > 2,
    ],
    ids=["bytes", "fortran", "big-endian", "text", "bool"],
)
def test_npy_rows(array, tmp_path):
    for number, part in enumerate([array[:2], array[:0], array[2:]]):
        np.save(tmp_path / f"{number}.npy", np.asfortranarray(part) if array.flags.fnc else part)
    rows = fl.read_npy(tmp_path)
    assert len(rows) == 5 and everywhere(rows) == array.tolist()
    assert elements(rows.shuffle()) == elements(fl.from_tensor_slices(array).shuffle())
    assert elements(pickle.loads(pickle.dumps(rows))) == array.tolist()


def test_npy_records_resume_and_have_origins(tmp_path):
    table = np.array([(n, [n, -n]) for n in range(7)], [("id", "i8"), ("x", "f4", 2)])
    np.save(tmp_path / "a.npy", table[:4]), np.save(tmp_path / "b.npy", table[4:])
    for origin, row in check_resume(lambda: fl.read_npy(tmp_path).shuffle()):
        assert origin == {
            "file": str(tmp_path / f"{'ab'[row['id'] // 4]}.npy"),
            "row": row["id"] % 4,
        }
        assert row["x"] == [row["id"], -row["id"]]
    batches = by_ranks(fl.read_npy(tmp_path).shuffle().batch(4))
    assert sorted(n for batch in batches for n in batch["id"]) == list(range(7))


def test_a_large_array_is_shuffled_without_a_copy(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (1 << 17, 1 << 14))
    array[:64, 0] = 1  # The other 2 GB are a hole in the file.
    del array
    tracemalloc.start()
    [batch] = fl.read_npy(tmp_path).shuffle().batch(64).take(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch.shape == (64, 1 << 14) and batch.sum() < 8 and peak < 64 << 20


def test_bad_npy_files(tmp_path):
    def saved(array, name="a.npy"):
        np.save(tmp_path / name, array)
        return tmp_path / name

    rows = fl.read_npy(path := saved(np.arange(9)))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(fl.DataError, match="changed after it was listed"):
        list(rows)
    np.savez(tmp_path / "z.npz", a=[1])
    for files, message in [
        (path, "takes 200 bytes, and the file has 192"),
        (saved(np.array([{}]), "objects.npy"), "pickled objects"),
        (saved(3, "scalar.npy"), "no rows"),
        (tmp_path / "z.npz", "zip; unpack it"),
        ([saved([[1]], "x.npy"), saved([1], "y.npy")], "y.npy.*fl.zip"),
    ]:
        with pytest.raises(fl.DataError, match=message):
            fl.read_npy(files)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_fixed_length_records(pack, save):
    records = [bytes([n, 0, 1, n]) for n in range(11)]
    parts = records[:7], [], records[7:]
    files = [save(pack(b"head\n" + b"".join(part)), f"{n}.bin") for n, part in enumerate(parts)]
    rows = fl.read_fixed_length(files, 4, 5)
    assert len(rows) == 11 and [row for _, row in check_resume(lambda: rows)] == records
    assert sorted(r for batch in by_ranks(rows.shuffle().batch(4)) for r in batch) == records
    numbers = fl.read_fixed_length(files, 4, 5, dtype=">u2")
    assert everywhere(numbers) == [[256 * n, 256 + n] for n in range(11)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bytes_that_are_left_over_are_an_error(pack, save):
    path = save(pack(b"hhaaabbbc"), "a.bin")
    rows, error = until_error(fl.read_fixed_length(path, 3, 2))
    assert rows == [b"aaa", b"bbb"] and error.record == 2 and "9 bytes are not" in str(error)
    with pytest.warns(fl.FeedlineWarning):
        assert elements(fl.read_fixed_length(path, 3, 2, on_error="skip")) == rows
    assert until_error(fl.read_fixed_length(path, 3, 20))[0] == []


def test_counting_a_part_reads_no_file(tmp_path, reads):
    for number in range(20):
        (tmp_path / f"{number:02}.bin").write_bytes(b"x")
    parts = fl.read_files(tmp_path).split([0.7, 0.3])
    assert sum(part.count() for part in parts) == 20 and not reads


def test_passes_over_remote_files_share_threads_that_end_with_the_run(tmp_path):
    url = f"memory://{tmp_path.name}/a.bin"
    fsspec.filesystem("memory").pipe(url, b"x")
    with fl.read_files(url).map(lambda row: row).repeat().iterator() as rows:
        for _ in range(100):
            next(rows)
        threads = [t for t in threading.enumerate() if t.name.startswith("feedline-load")]
        assert 0 < len(threads) <= 32
    for thread in threads:
        thread.join(10)
    assert not any(thread.is_alive() for thread in threads)


def test_a_state_notices_another_array_inside_flat_map(tmp_path):
    np.save(path := tmp_path / "a.npy", np.arange(6))
    dataset = fl.from_tensor_slices([str(path)]).flat_map(fl.read_npy)
    with dataset.iterator() as rows:
        next(rows)
        state = rows.state_dict()
    np.save(path, np.arange(100, 109))
    with dataset.iterator() as rows, pytest.raises(ValueError, match="other data"):
        rows.load_state_dict(state)
        next(rows)


def test_guesses_at_classes_and_on_error_get_advice(pets):
    with pytest.raises(TypeError, match=r"call \.ignore_errors\(\)"):
        fl.read_image_folder(pets, on_error="skip")
    with pytest.raises(AttributeError, match="sorted order"):
        _ = fl.read_image_folder(pets).classes
