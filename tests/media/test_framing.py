"""Filters, `resize`, padding and masks, against Pillow; and zipped pairs."""

import io

import numpy as np
import pytest
from pictures import difference, encoded, picture, shown
from PIL import Image
from support import check_resume, everywhere, until_error

import feedline as fl
from feedline import _media

FILTERS = "nearest", "bilinear", "bicubic", "lanczos"
TURNED = [encoded(picture(70, 101), orientation=n) for n in range(1, 9)]


def decoded(files, *size, **how):
    rows = fl.from_tensor_slices({"image": files}).decode_image("image", *size, **how)
    return [row["image"] for row in rows]


def resize_and_crop(image, resize, size, interpolation):
    """torchvision's `Resize` and `CenterCrop`, as it describes them."""
    scaled = [int(resize * side / min(image.size)) for side in image.size]
    image = image.resize(scaled, Image.Resampling[interpolation.upper()])
    left, top = (round((n - size) / 2) if n >= size else -((size - n) // 2) for n in scaled)
    return np.asarray(image.crop((left, top, left + size, top + size)))


@pytest.mark.parametrize("interpolation", FILTERS[1:])
@pytest.mark.parametrize(("resize", "size"), [(48, 41), (150, 90), (40, 47), (37, 70)])
def test_resize_then_a_central_crop(resize, size, interpolation, monkeypatch):
    how = {"crop": "center", "resize": resize, "interpolation": interpolation}
    images = decoded(TURNED, size, **how)
    for file, image in zip(TURNED, images):
        assert difference(image, resize_and_crop(shown(file), resize, size, interpolation)) < 0.5
    monkeypatch.setattr(_media, "jpeg_header", lambda _: None)
    assert np.array_equal(decoded(TURNED, size, **how), images)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
def test_hard_edges_do_not_wrap_around(interpolation, channels, mode):
    squares = np.kron(np.indices((6, 6)).sum(0) % 2 * 255, np.ones((7, 7))).astype(np.uint8)
    image = Image.fromarray(squares).convert(mode)
    for side in 14, 100:
        [ours] = decoded(
            [encoded(image, "PNG")], side, interpolation=interpolation, channels=channels
        )
        # Each pass clips its overshoot, and the kernel makes the vertical one first.
        resample = Image.Resampling[interpolation.upper()]
        theirs = image.resize((42, side), resample).resize((side, side), resample)
        assert abs(ours - np.atleast_3d(theirs).astype(int)).max() <= 1


@pytest.mark.parametrize(("resize", "interpolation"), [(256, "bilinear"), (235, "bicubic")])
def test_evaluation_settings_match_pillow_on_the_flowers(shared_data, resize, interpolation):
    files = fl.read_image_folder(shared_data / "images/flowers")
    ours = files.decode_image(
        "image", 224, crop="center", resize=resize, interpolation=interpolation
    )
    for file, row in zip(files, ours, strict=True):
        theirs = resize_and_crop(shown(file["image"]), resize, 224, interpolation)
        assert difference(row["image"], theirs) < 1


def test_resize_alone_keeps_the_proportions():
    assert [image.shape for image in decoded(TURNED[3:5], resize=35)] == [(35, 50, 3), (50, 35, 3)]


def test_padding_keeps_the_whole_image():
    for file, image in zip(TURNED, decoded(TURNED, 50, crop="pad")):
        whole, canvas = shown(file), Image.new("RGB", (50, 50))
        size, corner = ((50, 35), (0, 7)) if whole.width > whole.height else ((35, 50), (7, 0))
        canvas.paste(whole.resize(size, Image.Resampling.BILINEAR), corner)
        assert difference(image, np.asarray(canvas)) < 0.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_the_orientation_can_be_ignored(kind):
    files = [encoded(picture(), kind, orientation=n) for n in range(1, 9)]
    for image in decoded(files, orient=False):
        assert np.array_equal(image, shown(files[0]))


CLASSES = np.kron(np.random.default_rng(0).choice([0, 90, 250], (5, 7)), np.ones((14, 13), int))
GREY = Image.fromarray(CLASSES.astype(np.uint8))


def with_palette(image):
    (image := image.copy()).putpalette(bytes(range(255, -1, -1)) * 3)
    return image


@pytest.mark.parametrize("orientation", [1, 7])
@pytest.mark.parametrize(
    "how",
    [
        {"size": 64, "crop": "random", "interpolation": "bicubic"},
        {"size": (50, 121), "crop": "pad"},
        {"size": 64, "crop": "center", "resize": 80},
        {"resize": 60},
    ],
)
def test_masks_follow_the_pixels_unblended(how, orientation):
    def file(image):
        return encoded(image, "PNG", orientation=orientation)

    upright = np.asarray(shown(file(GREY), "L"))
    masks = {
        "grey": file(GREY),
        "palette": file(with_palette(GREY)),
        "as_rgb": file(GREY.convert("RGB")),
        "deep": file(Image.fromarray(CLASSES.astype(np.uint16) * 4)),
        "array": upright.astype(np.int32),
        "stack": np.stack([upright == 90, upright == 250]),
    }
    rows = fl.from_tensor_slices({k: [v] * 8 for k, v in {"image": file(GREY), **masks}.items()})
    fills = dict.fromkeys(masks, 0)
    [batch] = rows.decode_image("image", flip=True, masks=fills, orient=True, **how).batch(8)
    mask = batch["grey"]
    assert set(np.unique(mask)) == {0, 90, 250} and len(np.unique(mask, axis=0)) > 1
    assert (mask.dtype, batch["array"].dtype, batch["stack"].dtype) == (np.int64, np.int32, bool)
    assert np.mean(abs(mask - batch["image"][..., 0]) < 128) > 0.998
    for same in batch["palette"], batch["as_rgb"], batch["deep"] / 4, batch["array"]:
        assert np.array_equal(same, mask)
    assert np.array_equal(batch["stack"][:, 1], mask == 250)


def test_a_mask_is_resized_exactly_as_by_pillow(save, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90), np.uint8))
    save(encoded(noise, "PNG"), "a.png")
    rows = fl.from_tensor_slices(
        {"image": ["a.png"], "mask": ["a.png"], "array": [np.array(noise)]}
    )
    for resize in 9, 36, 50, 100:
        how = {
            "crop": "center",
            "resize": resize,
            "masks": {"mask": 0, "array": 0},
            "root": tmp_path,
        }
        [row] = rows.decode_image("image", 32, **how)
        assert np.array_equal(row["mask"], resize_and_crop(noise, resize, 32, "nearest"))
        assert np.array_equal(row["mask"], row["array"])


def test_stacks_of_masks_may_differ_and_be_empty():
    def row(n):
        return {"image": encoded(picture(8, 9 + n)), "masks": np.ones((n, 8, 9 + n), bool)}

    rows = fl.range(3).map(row).decode_image("image", 4, masks="masks")
    assert [row["masks"].sum() for row in rows] == [0, 16, 32] and len(everywhere(rows)) == 3


@pytest.mark.parametrize(
    ("mask", "message"),
    [(GREY.resize((9, 9)), r"shape \(9, 9\)"), (picture(70, 91), "mask of colours")],
)
def test_a_mask_that_does_not_fit_is_an_error_at_its_row(mask, message):
    good = encoded(GREY, "PNG")
    rows = fl.from_tensor_slices({"image": [good] * 3, "mask": [good, encoded(mask, "PNG"), good]})
    found, error = until_error(rows.decode_image("image", 8, masks="mask"))
    with pytest.raises(fl.DataError, match=f"record 1: field 'mask'.*{message}"):
        raise error
    assert len(found) == 1


@pytest.mark.parametrize(
    ("target", "then"),
    [
        ("{}.png", lambda images: images.select("bytes").map(dict).shuffle()),
        ("{}_target.bmp", lambda images: images),
        ("{}_target.bmp", lambda images: images.shuffle().map(dict).batch(2).prefetch()),
        ("{}_target.bmp", lambda images: images.map(dict).shuffle()),
        ("{}_target.bmp", lambda images: images.map(dict).shuffle(2).batch(4)),
        ("{}.png", lambda images: images.filter(lambda row: "3.png" not in row["path"]).repeat(2)),
    ],
)
def test_zipped_inputs_and_targets_get_one_crop(save, tmp_path, target, then):
    for n in range(9):
        save(file := encoded(picture(20, 20, n), "PNG"), f"input/{n}.png")
        save(encoded(Image.open(io.BytesIO(file)), "BMP"), f"target/{target.format(n)}")

    def crops(folder, seed=0):
        files = fl.read_files(tmp_path / folder)
        return then(files.decode_image("bytes", 3, crop="random", flip=True, seed=seed))

    triples = check_resume(lambda: fl.zip(crops("input"), crops("target"), crops("target", 1)))
    for _, (one, paired, other) in triples:
        assert one["bytes"] == paired["bytes"] != other["bytes"]


@pytest.mark.parametrize(
    "then", [lambda images: images.filter(bool), lambda images: images.map(dict).repeat(2)]
)
def test_zipped_crops_that_cannot_agree_are_refused(save, tmp_path, then):
    for n in range(3):
        for name in f"input/{n}.png", f"target/{n}_target.png":
            save(encoded(picture(20, 20, n), "PNG"), name)
    inputs, targets = (fl.read_files(tmp_path / folder) for folder in ("input", "target"))

    def crops(files, seed=0):
        return files.decode_image("bytes", 3, crop="random", seed=seed)

    with pytest.raises(ValueError, match="would get different crops"):
        next(iter(fl.zip(then(crops(inputs)), then(crops(targets)))))
    pairs = list(fl.zip(crops(then(inputs)), crops(then(targets))))
    assert pairs and all(np.array_equal(one["bytes"], other["bytes"]) for one, other in pairs)
    for unrelated in (
        fl.zip(then(crops(inputs)), then(crops(targets, seed=1))),
        fl.zip(then(crops(inputs)), then(crops(targets)), aligned=False),
        fl.zip(then(crops(inputs)), then(crops(targets.shuffle()))),
        fl.zip(then(crops(inputs)), then(crops(targets)).repeat()),
    ):
        assert len(list(unrelated)) == len(pairs)


def test_a_zipped_input_that_fails_does_so_at_its_row():
    def fail(n):
        return np.zeros((4, 4, 3 if n < 3 else int("x")), np.uint8)

    sound = fl.from_tensor_slices(np.zeros((6, 4, 4, 3), np.uint8))
    for inputs in (fl.range(6).map(fail), sound), (sound, fl.range(6).map(fail)):
        pairs = iter(fl.zip(*(rows.decode_image(None, 2, flip=True) for rows in inputs)))
        assert len([next(pairs) for _ in range(3)]) == 3
        with pytest.raises(ValueError, match="invalid literal"):
            next(pairs)


def test_arrays_in_a_list_of_targets_are_kept_or_refused():
    def targets(counts):
        return [{"boxes": np.ones((n, 4), np.float32)} for n in counts]

    with pytest.raises(TypeError, match="cannot hold arrays.*collate"):
        list(fl.range(2).batch(2).map(lambda counts: {"labels": targets(counts)}))
    [[empty, one]] = fl.range(2).collate(targets, 2)
    assert empty["boxes"].shape == (0, 4) and one["boxes"].dtype == np.float32
