"""What could give an image the wrong mask: padding, orientation, transforms and pairing."""

from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, picture, shown
from PIL import Image
from support import check_resume

import feedline as fl


def classes(height, width):
    return np.random.default_rng(width).integers(0, 4, (height, width), np.uint8)


def png(array, **how):
    return encoded(Image.fromarray(array), "PNG", **how)


def pairs(*shapes):
    """Each image is its mask times 60."""
    masks = [classes(*shape) for shape in shapes]
    return fl.from_tensor_slices(
        {"image": [png(mask * 60) for mask in masks], "mask": list(map(png, masks))}
    )


@pytest.mark.parametrize("how", [{"crop": "pad"}, {"crop": "center", "resize": 10}])
def test_a_padded_mask_needs_its_fill(how):
    with pytest.raises(ValueError, match=r"masks=\{'mask': 255\}"):
        list(pairs((10, 16)).decode_image("image", 16, masks="mask", **how).ignore_errors())
    for fill in 255, -100, 0:
        [row] = pairs((10, 16)).decode_image("image", 16, masks={"mask": fill}, **how)
        expected = np.pad(classes(10, 16).astype(int), [(3, 3), (0, 0)], constant_values=fill)
        assert np.array_equal(row["mask"], expected)


@pytest.mark.parametrize(
    "how",
    [
        {"flip": True},
        {"size": 8, "crop": "random"},
        {"size": (8, 4), "crop": "center"},
        {"size": 8, "crop": "center", "resize": 12},
    ],
)
@pytest.mark.parametrize("argument", ["masks", "boxes"])
def test_a_second_step_does_not_leave_masks_or_boxes_behind(how, argument):
    rows = pairs(*[(16, 16)] * 8).map(lambda row: row | {"box": np.array([0, 0, 0.5, 1])})
    named, how = {"masks": "mask", "boxes": "box"}, how | {"interpolation": "nearest"}
    small = rows.decode_image("image", 16, **named).cache()
    with pytest.raises(ValueError, match=rf"pass {argument}=\['{named[argument]}'\] again"):
        small.decode_image("image", **how, **named | {argument: None})
    assert small.decode_image("image", **how, **named | {argument: []}).count() == 8
    assert small.select("image").decode_image("image", **how).count() == 8
    assert small.decode_image("image", 8, crop="center").at(0)["box"].tolist() == [0, 0, 0.5, 1]
    if "resize" not in how:
        for row in small.decode_image("image", **how, **named):
            assert np.array_equal(row["image"][..., 0], row["mask"] * 60)


def test_a_jpeg_is_no_mask():
    blurred = encoded(Image.fromarray(classes(8, 8)), "JPEG")
    with pytest.raises(fl.DataError, match="is a JPEG.*in a map"):
        list(pairs((8, 8)).map(lambda r: r | {"mask": blurred}).decode_image("image", masks="mask"))


def test_arrays_are_padded_with_what_they_can_hold():
    rows = pairs((10, 16)).map(
        lambda row: row | {"mask": classes(10, 16), "stack": np.ones((2, 10, 16), bool)}
    )
    with pytest.raises(ValueError, match="uint8, which cannot hold the padding -100"):
        list(rows.decode_image("image", 16, crop="pad", masks={"mask": -100}))
    [row] = rows.decode_image("image", 16, crop="pad", masks="stack")
    assert row["stack"].sum() == 2 * 10 * 16


@pytest.mark.parametrize(
    "then",
    [
        lambda rows: rows.padded_batch(2),
        lambda rows: rows.map(dict).shuffle(2).padded_batch(2, padding_values={"image": 9}),
        lambda rows: rows.as_tuple("image", "mask").padded_batch(2),
        lambda rows: rows.select(x="image", y="mask").padded_batch(2),
        lambda rows: rows.batch_by_tokens(99, length="mask"),
    ],
)
def test_a_batch_does_not_pad_masks_with_a_class(then):
    with pytest.raises(ValueError, match="is a mask.*padding_values"):
        list(then(pairs((5, 9), (7, 6)).decode_image("image", masks="mask")))
    [_] = then(pairs((5, 9), (7, 6)).decode_image("image", 4, masks="mask"))


@pytest.mark.parametrize("shapes", [[(5, 17), (9, 6)], [(9, 17), (9, 17)]])
@pytest.mark.parametrize("size", [None, (9, 17)])
def test_both_axes_are_padded_to_a_multiple(shapes, size):
    rows = pairs(*shapes).decode_image("image", size, masks="mask")
    rows = rows.map(lambda row: row | {"ids": np.arange(len(row["mask"]))})
    [batch] = rows.padded_batch(
        2, padding_values={"mask": 255}, pad_to_multiple_of=(4, 8), mask="image"
    )
    assert batch["ids"].shape == (2, 9)
    for place, row in enumerate(rows):
        margins = [(0, 12 - len(row["mask"])), (0, 24 - row["mask"].shape[1])]
        assert np.array_equal(batch["image"][place], np.pad(row["image"], [*margins, (0, 0)]))
        mask = np.pad(row["mask"], margins, constant_values=255)
        assert np.array_equal(batch["mask"][place], mask)
        assert np.array_equal(batch["image_mask"][place], mask != 255)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "width"), [(2, 12), (3, 12), (4, 12), (6, 8), (7, 8)])
def test_a_turned_image_with_a_plain_mask_has_two_meanings(kind, orientation, width):
    file, mask = encoded(picture(8, width), kind, orientation=orientation), classes(8, width)
    for given in png(mask), mask:
        rows = fl.from_tensor_slices({"image": [file], "mask": [given]})
        with pytest.raises(fl.DataError, match=f"orientation {orientation}.*orient=True.*=False"):
            list(rows.decode_image("image", masks="mask"))
        for orient, image in (True, file), (False, encoded(picture(8, width), kind)):
            [row] = rows.decode_image("image", masks="mask", orient=orient)
            assert np.array_equal(row["image"], shown(image)) and np.array_equal(row["mask"], mask)


def test_a_masks_own_tag_or_shape_settles_its_orientation():
    files = [encoded(picture(8, 12), orientation=n) for n in (3, 6)]
    masks = [png(classes(8, 12), orientation=3), png(classes(12, 8))]
    rows = fl.from_tensor_slices({"image": files, "mask": masks})
    for row, mask in zip(rows.decode_image("image", masks="mask"), masks, strict=True):
        assert np.array_equal(row["mask"], shown(mask, "L"))


def test_a_turned_image_with_boxes_has_two_meanings():
    box = [0.0, 0.25, 0.5, 1.0]
    boxes = fl.Ragged(np.array([box]), np.array([0, 0, 1]))
    rows = fl.from_tensor_slices({"image": [encoded(picture(), orientation=6)] * 2, "b": boxes})
    with pytest.raises(fl.DataError, match="record 1.*boxes and the EXIF orientation 6"):
        list(rows.decode_image("image", boxes="b"))
    for orient in True, False:
        _, row = rows.decode_image("image", boxes="b", orient=orient)
        assert np.allclose(row["b"], [box])


def test_a_second_transform_without_the_masks_may_only_change_colours(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    library = pytest.importorskip("albumentations")
    rows = pairs((5, 6)).decode_image("image", masks="mask")
    with pytest.raises(ValueError, match="away from its masks"):
        rows.decode_image("image", transform=library.Compose([library.HorizontalFlip()]))
    [row] = rows.decode_image("image", transform=library.Compose([library.InvertImg(p=1)]))
    assert np.array_equal(255 - row["image"][..., 0], row["mask"] * 60)


@pytest.mark.parametrize("masks", [["mask"], ["stack", "mask"]])
def test_albumentations_moves_masks_with_their_image(monkeypatch, masks):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # It would ask PyPI for its version.
    library = pytest.importorskip("albumentations")

    def with_stack(number, row):
        return row | {"stack": classes(12, 14) + np.arange(number % 7, dtype="u1")[:, None, None]}

    def build():
        padding = library.PadIfNeeded(10, 10, fill=240, fill_mask=4)
        pipeline = library.Compose([library.RandomCrop(8, 9), library.D4(), padding])
        rows = pairs(*[(12, 14)] * 8).enumerate().map(with_stack)
        return rows.decode_image("image", masks=masks, transform=pipeline)

    rows = list(build())
    assert len({row["mask"].tobytes() for row in rows}) > 4
    for number, (row, again) in enumerate(zip(rows, build(), strict=True)):
        assert row["mask"].dtype == np.int64 and np.array_equal(row["mask"], again["mask"])
        assert np.array_equal(row["mask"] * 60, row["image"][..., 0])
        if "stack" in masks:
            assert len(row["stack"]) == number % 7 and row["stack"].dtype == np.uint8
            for added, plane in enumerate(row["stack"]):
                assert np.array_equal(plane, np.where(row["mask"] == 4, 4, row["mask"] + added))
    check_resume(lambda: build().select("image", "mask"))


@pytest.mark.parametrize("read", [fl.read_files, fl.list_files])
@pytest.mark.parametrize("name", ["img_{}.png", "{}_mask.png"])
def test_zip_refuses_listings_with_a_gap(save, tmp_path, read, name):
    for number in range(1, 9):
        save(b"x", f"images/img_{number}.jpg")
        save(b"x", f"masks/{name.format(number)}")
        save(b"x", f"unrelated/{'abcdefgh'[number - 1] * 2}.png")

    def zipped(other="masks", then=lambda files: files, **how):
        return fl.zip(then(read(tmp_path / "images")), then(read(tmp_path / other)), **how)

    assert len(list(zipped())) == 8
    Path(tmp_path, "masks", name.format(3)).unlink()
    for then in (lambda files: files), (lambda files: files.shuffle().map(str).batch(2)):
        with pytest.raises(ValueError, match=r"img_3\.jpg has no partner.*aligned=False"):
            zipped(then=then)
    assert len(list(zipped(aligned=False))) == 7 and len(list(zipped("unrelated"))) == 8


def test_zip_pairs_each_frame_with_the_next_but_not_names_that_sort_differently(save):
    frames = [save(b"x", f"frames/{number}.jpg") for number in range(6)]
    assert len(list(fl.zip(fl.read_files(frames[:-1]), fl.read_files(frames[1:])))) == 5
    masks = [save(b"x", f"masks/{number}.png") for number in (0, 1, 3, 2, 4, 5)]
    with pytest.raises(ValueError, match=r"2\.jpg would meet .*3\.png"):
        fl.zip(fl.read_files(frames), fl.read_files(masks))


@pytest.mark.parametrize(
    ("photographs", "masks", "are_classes"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", False),
        ("images/train/{}.jpg", "masks/train/{}_mask.png", False),
        ("images/{}.png", "annotations/trimaps/{}.png", False),
        ("real/{}.jpg", "fake/{}.png", True),
        ("without_mask/{}.jpg", "with_mask/{}.jpg", True),
        ("face/{}.jpg", "mask/{}.png", True),
        ("drawing/{}.jpg", "mask/{}.jpg", True),
        ("photo/{}.jpg", "mask/other{0}{0}.jpg", True),
    ],
)
def test_photographs_and_masks_are_no_classes(save, tmp_path, photographs, masks, are_classes):
    for number in range(4):
        for name in photographs, masks:
            save(png(classes(4, 4)), f"set/{name.format(number)}")
    root = tmp_path / "set"
    if not are_classes:
        with pytest.raises(ValueError, match="their masks in.*Segmentation recipe"):
            fl.read_image_folder(root)
    rows = fl.read_image_folder(root, None if are_classes else fl.image_classes(root))
    assert [row["label"] for row in rows] == [0] * 4 + [1] * 4


def test_a_grid_tints_each_class_but_0():
    image, mask = np.full((96, 96, 3), 100, np.uint8), classes(96, 96)
    tile = np.asarray(fl.image_grid([image], masks=[mask]))[6:-6, 6:-6]
    colours = [np.unique(tile[mask == number], axis=0).tolist() for number in range(4)]
    assert colours[0] == [[100] * 3] and all(len(own) == 1 for own in colours)
    assert len(np.unique(colours, axis=0)) == 4
