import struct
import tracemalloc
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import difference, encoded, picture, resized, shown
from PIL import Image
from support import check_resume, elements, everywhere, until_error

import feedline as fl
from feedline import _media
from feedline.data.lists import concat
from feedline.data.values import one_row
from feedline.media import geometry
from feedline.media.images import DecodeImage
from feedline.plan.rewrite import optimize

WIDE = picture(150, 203)
GLASSY = Image.merge("RGBA", [*WIDE.split(), picture(150, 203, seed=1).convert("L")])
JPEGS = {
    **{f"4:{s}": encoded(WIDE, subsampling=f"4:{s}") for s in ("4:4", "2:2", "2:0")},
    **{f"turned {n}": encoded(WIDE, orientation=n) for n in range(2, 9)},
    "progressive": encoded(WIDE, progressive=True),
    "restarts": encoded(WIDE, restart_marker_blocks=5),
    "grey": encoded(WIDE.convert("L")),
    "cmyk": encoded(WIDE.convert("CMYK")),
    "rgb": encoded(WIDE, keep_rgb=True),
    "turned in xmp": encoded(WIDE, xmp=b'<x tiff:Orientation="6"/>'),
    "with a trailer": encoded(WIDE) + b"video" * 50,
    "one pixel": encoded(picture(1, 1)),
    "a strip": encoded(picture(3, 90)),
}
FILES = {
    **JPEGS,
    **{kind: encoded(WIDE, kind) for kind in ("PNG", "WEBP", "GIF", "BMP")},
    **{f"turned {kind}": encoded(WIDE, kind, orientation=6) for kind in ("PNG", "WEBP", "TIFF")},
    "palette": encoded(WIDE.quantize(16), "PNG", transparency=3),
    "alpha": encoded(GLASSY, "PNG"),
    "bilevel": encoded(WIDE.convert("1"), "PNG"),
}


def rows_of(files, **others):
    return fl.from_tensor_slices({"image": list(files), **others})


def decoded(files, *size, epoch=0, **how):
    return [
        row["image"] for row in rows_of(files).decode_image("image", *size, **how).iterator(epoch)
    ]


def few(count=7):
    kinds = "JPEG", "JPEG", "PNG"
    files = [encoded(picture(20 + n, 30 - n, n), kinds[n % 3]) for n in range(count)]
    return rows_of(files, label=np.arange(count))


def crop_of(shape, height, width):
    crop = geometry.centered(shape[::-1], width / height)
    return crop.left, crop.top, crop.left + crop.width, crop.top + crop.height


def test_whole_images_are_exactly_what_pillow_shows():
    for (name, file), image in zip(FILES.items(), decoded(FILES.values())):
        assert np.array_equal(image, shown(file)), name


@pytest.mark.parametrize("size", [(16, 16), (33, 47), (90, 60), (170, 240), (1, 1)])
@pytest.mark.parametrize("crop", [None, "center"])
def test_resizing_matches_pillow(size, crop):
    for (name, file), image in zip(FILES.items(), decoded(FILES.values(), size, crop=crop)):
        whole = shown(file)
        part = whole.crop(crop_of(whole.size, *size)) if crop else whole
        assert difference(image, resized(part, *size)) < 2, name


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (4, "RGBA")])
def test_grey_and_alpha(channels, mode):
    for (name, file), image in zip(FILES.items(), decoded(FILES.values(), 40, channels=channels)):
        expected = resized(shown(file, mode), 40, 40).reshape(40, 40, channels)
        assert difference(image, expected) < 2, name


def test_sixteen_bits_are_scaled_and_floats_refused():
    ramp = np.arange(0, 65536, 1024, np.uint16).reshape(8, 8)
    [image] = decoded([encoded(Image.fromarray(ramp), "PNG")], channels=1)
    assert np.array_equal(image[..., 0], ramp >> 8)
    with pytest.raises(fl.DataError, match="32-bit samples"):
        decoded([encoded(Image.fromarray(ramp.astype(np.float32)), "TIFF")])


@pytest.mark.parametrize("size", [4, 20, 100])
def test_a_build_without_libjpeg_gives_the_same_pixels(size, monkeypatch):
    files = [*JPEGS.values(), encoded(picture(500, 610))] * 6
    expected = decoded(files, size, crop="random", flip=True)
    monkeypatch.setattr(_media, "jpeg_header", lambda _: None)
    assert np.array_equal(decoded(files, size, crop="random", flip=True), expected)


def test_real_files_match_pillow(shared_data):
    paths = [p for p in (shared_data / "images").glob("*/**/*") if p.is_file()]
    assert len(paths) > 200
    files = fl.read_files(paths)
    for row, *results in fl.zip(files, *(files.decode_image("bytes", size) for size in (224, 64))):
        whole = shown(row["bytes"])
        for image in (result["bytes"] for result in results):
            assert difference(image, resized(whole, *image.shape[:2])) < 2, row["path"]


def test_the_hubs_struct_of_bytes_and_path(shared_data):
    rows = fl.read_parquet(shared_data / "images/flowers-train-00000-of-00001.parquet")
    [batch] = rows.decode_image("image", 64).batch(30)
    for image, row in zip(batch["image"], rows, strict=True):
        assert difference(image, resized(shown(row["image"]["bytes"]), 64, 64)) < 2


def sequential_crop(rng, height, width, scale=(0.08, 1), ratio=(3 / 4, 4 / 3)):
    """`RandomResizedCrop`, as torchvision describes it."""
    for _ in range(10):
        area = height * width * rng.uniform(*scale)
        drawn = np.exp(rng.uniform(*np.log(ratio)))
        h, w = round((area / drawn) ** 0.5), round((area * drawn) ** 0.5)
        if 0 < h <= height and 0 < w <= width:
            return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
    h, w = min(height, round(width / ratio[0])), min(width, round(height * ratio[1]))
    return (height - h) // 2, (width - w) // 2, h, w


@pytest.mark.parametrize("shape", [(75, 100), (160, 20)])
@pytest.mark.parametrize("ranges", [{}, {"scale": (0.3, 0.6), "ratio": (0.9, 2.5)}])
def test_crops_follow_torchvisions_distribution(shape, ranges, monkeypatch):
    views, count, rng = [], 3000, np.random.default_rng(0)
    transform_for = geometry.transform_for
    monkeypatch.setattr(
        geometry, "transform_for", lambda *a: views.append(a[0]) or transform_for(*a)
    )
    blank = fl.from_tensor_slices(np.zeros((100, *shape), np.uint8)).repeat(count // 100)
    list(blank.decode_image(None, 1, crop="random", flip=True, channels=1, **ranges).batch(count))
    ours = np.array([view.crop[:4] for view in views])
    theirs = np.array([sequential_crop(rng, *shape, **ranges) for _ in range(count)])
    for one, other in [*zip(ours.T, theirs.T), [c[:, 3] / c[:, 2] for c in (ours, theirs)]]:
        gaps = [np.mean(one <= value) - np.mean(other <= value) for value in np.unique(other)]
        assert np.abs(gaps).max() < 1.95 * (2 / count) ** 0.5  # Kolmogorov-Smirnov at p = 0.001
    assert abs(np.mean([view.flipped for view in views]) - 0.5) < 0.03


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize(
    ("apart", "how"),
    [
        (False, {"crop": "random"}),
        (True, {"crop": "random", "scale": (0.5, 1)}),
        (False, {"crop": "pad"}),
        (False, {"crop": "center", "resize": 180}),
        (True, {"crop": "center", "resize": 61}),
    ],
)
def test_boxes_move_with_the_pixels(orientation, apart, how):
    stored = np.zeros((200, 300, 3), np.uint8)
    stored[40:150, 90:180] = 255
    file = encoded(Image.fromarray(stored), orientation=orientation)

    def box_in(image):
        ys, xs = np.nonzero(image[..., 0] > 127)
        corners = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0] * 4
        return (np.array(corners) / np.tile(image.shape[1::-1], 2)).astype(np.float32)

    box = box_in(np.asarray(shown(file)))
    fields = {name: [[edge], []] * 20 for name, edge in zip("abcd", box)}
    fields = (
        fields if apart else {"boxes": fl.Ragged(np.tile(box, (20, 1)), (np.arange(41) + 1) // 2)}
    )
    rows = rows_of([file] * 40, **fields).decode_image(
        "image", (80, 100), flip=True, boxes=list(fields), orient=True, **how
    )
    [batch] = rows.ragged_batch(40)
    assert batch["image"].shape == (40, 80, 100, 3)
    moved = np.column_stack([batch[name].values for name in fields])
    assert moved.dtype == np.float32 and moved.shape == (20, 4)
    for image, box in zip(batch["image"][::2], moved):
        if (box[2:] - box[:2]).min() > 0.02:
            assert np.abs(box - box_in(image)).max() < 0.02
        else:
            assert (image > 127).mean() < 0.03


def test_boxes_that_are_not_fractions_are_refused():
    def move(**fields):
        return rows_of([JPEGS["grey"]] * 2, **fields).decode_image("image", 8, boxes=list(fields))

    for wrong in [10.0, 20, 60, 80], [0.5, 0.5, 0.2, 0.2]:  # pixels; a width and a height
        rows, error = until_error(move(boxes=np.array([[[0, 0, 1, 1]], [wrong]])))
        assert len(rows) == 1 and "as fractions of the image's size" in str(error)
    _, error = until_error(move(a=[[0.0], [0.0]], b=[[0.0], []], c=[[1.0]] * 2, d=[[1.0]] * 2))
    assert error.record == 1 and "lack a coordinate" in str(error)
    with pytest.raises(TypeError, match="divide pixels"):
        list(move(boxes=np.array([[[0, 0, 1, 1]]] * 2)))


def test_pixels_are_the_same_everywhere_and_after_a_resume():
    def build():
        return few().decode_image("image", 3, crop="random", flip=True).shuffle(2).batch(3)

    assert len(check_resume(build)) == 3
    assert len(check_resume(lambda: few(3).decode_image("image", flip=True))) == 3


def test_randomness_follows_the_row_the_seed_and_the_epoch():
    def by_label(rows, epoch=0, **how):
        found = elements(rows.decode_image("image", 6, crop="random", **how), epoch)
        return [row["image"] for row in sorted(found, key=lambda row: row["label"])]

    first = by_label(few())
    assert by_label(few().shuffle()) == first and by_label(few().skip(3)) == first[3:]
    for other in by_label(few(), epoch=1), by_label(few(), seed=1):
        assert all(one != two for one, two in zip(first, other))


def test_a_resized_cache_still_gets_new_crops():
    cached = few().decode_image("image", 16, crop="center").cache()
    crops = cached.decode_image("image", 8, crop="random", flip=True)
    filling, later = elements(crops, 0), everywhere(crops, 1)
    assert elements(crops, 0) == filling != later
    [original], [again] = (list(d.take(1)) for d in (cached, cached.decode_image("image", 5)))
    assert difference(again["image"], resized(Image.fromarray(original["image"]), 5, 5)) < 1


def test_shuffles_hold_encoded_bytes_and_batches_are_filled_in_place(monkeypatch):
    dataset = few().decode_image("image", 300).shuffle().batch(7)
    assert [step.kind for step in optimize(dataset._plan).walk()][1:3] == [
        "shuffle",
        "decode_image",
    ]
    targets, decode = [], DecodeImage._decode
    monkeypatch.setattr(DecodeImage, "_decode", lambda *a: targets.append(a[3]) or decode(*a))
    with fl.options(block_rows=3):
        [batch] = dataset
    assert len(targets) > 1 and all(np.shares_memory(t, batch["image"]) for t in targets)


def test_images_of_differing_size_are_a_column():
    files = [encoded(picture(100 + n, 130 - 2 * n, n)) for n in range(5)]
    images = rows_of(files, label=np.arange(5)).decode_image("image").cache().shuffle()
    for row in images:
        assert np.array_equal(row["image"], shown(files[row["label"]]))
    [batch] = images.padded_batch(5)
    assert batch["image"].shape == (5, 104, 130, 3)
    for row in images.decode_image("image", 9):
        assert difference(row["image"], resized(shown(files[row["label"]]), 9, 9)) < 1

    column = concat(*map(one_row, decoded(files)))
    tracemalloc.start()
    taken = column.take(np.array([4, 0, 2]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * taken.nbytes  # An index of the pixels would take several times as much.


def test_tuples_and_bare_elements():
    [expected] = decoded([FILES["PNG"]], 4)
    [(label, image)] = fl.from_tensor_slices(([7], [FILES["PNG"]])).decode_image(1, 4)
    [bare] = fl.from_tensor_slices([FILES["PNG"]]).decode_image(None, 4)
    assert label == 7 and np.array_equal(image, expected) and np.array_equal(bare, expected)


def png_that_claims(side):
    header = b"IHDR" + struct.pack(">II", side, side) + FILES["PNG"][24:29]
    return FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]


def jpeg_that_claims(side):
    at = JPEGS["progressive"].index(b"\xff\xc2") + 5
    return (
        JPEGS["progressive"][:at] + struct.pack(">HH", side, side) + JPEGS["progressive"][at + 4 :]
    )


DAMAGED = {
    "truncated": JPEGS["4:2:0"][:-300],
    "it is empty": b"",
    "starts with b'<html>": b"<html>Not found</html>",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "is damaged": FILES["PNG"][:2000],
    "60,000 x 60,000 pixels.*max_image_pixels|more pixels than Pillow": jpeg_that_claims(60_000),
    "9,000 x 9,000 pixels.*max_image_pixels": png_that_claims(9000),
    "more pixels than Pillow": png_that_claims(100_000),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_bad_image_is_an_error_at_its_row(message):
    good = encoded(picture(8, 8))
    rows, error = until_error(rows_of([good, DAMAGED[message], good]).decode_image("image", 2))
    assert len(rows) == error.record == 1
    with pytest.raises(fl.DataError, match=message):
        raise error


def test_a_file_cut_short_is_noticed_whatever_the_crop():
    cut = rows_of([JPEGS["4:2:0"][:-40]] * 30).decode_image("image", 2, crop="random")
    with pytest.warns(fl.FeedlineWarning):
        assert not list(cut.ignore_errors())


@pytest.mark.skipif(not _media.LIBJPEG_TURBO, reason="Pillow does not pass on this warning")
def test_a_jpeg_with_its_middle_missing_is_damaged():
    with pytest.raises(fl.DataError, match="premature end"):
        decoded([JPEGS["4:2:0"][:1000] + JPEGS["4:2:0"][-500:]])


def test_the_pixel_limit_can_be_set():
    with fl.options(max_image_pixels=150 * 203 - 1), pytest.raises(fl.DataError, match="30,449"):
        decoded([JPEGS["grey"]])


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_ignoring_errors_keeps_the_rest_and_resumes():
    files = [b"junk" if n in (0, 3, 4, 8) else encoded(picture(8, 8, n)) for n in range(9)]

    def build():
        images = rows_of(files, label=np.arange(9)).decode_image("image", 2, crop="random")
        return images.ignore_errors().batch(2)

    assert [batch["label"] for _, batch in check_resume(build)] == [[1, 2], [5, 6], [7]]
    list(iterator := build().iterator())
    assert [error.record for error in iterator.skipped.errors] == [0, 3, 4, 8]


def test_batches_before_a_bad_image_are_delivered():
    files = [b"junk" if n == 7 else encoded(picture(8, 8, n)) for n in range(9)]
    batches, error = until_error(rows_of(files).decode_image("image", 2).batch(3))
    assert (len(batches), error.record) == (2, 7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: few().decode_image("image", crop="random"), "needs the size"),
        (lambda: few().decode_image("image", (1, 2, 3)), r"\(height, width\)"),
        (lambda: few().decode_image("image", 8, boxes=["a", "b"]), "four of xmin"),
        (lambda: few().decode_image("image", 8, scale=(0.5, 1)), "pass crop='random'"),
        (lambda: few().decode_image("image", 8, crop="random", scale=(8, 100)), "shares of"),
        (lambda: few().decode_image("image", 8, crop="random", ratio=(2, 1)), "the least and"),
        (lambda: few().decode_image("image", 8, resize=9), "pass crop='center'"),
        (lambda: few().decode_image("image", interpolation="area"), "'bicubic' or"),
        (lambda: few().decode_image("image", masks="label"), "'label' has rank 0"),
        (lambda: few().decode_image("image", masks="label", transform=id), "cannot follow"),
        (lambda: few().decode_image("label"), "'label' is int64"),
        (lambda: few().batch(2).decode_image("image"), "before batching"),
        (lambda: few().decode_image("image", 8).decode_image("image", channels=1), "channels=3"),
        (lambda: few().decode_image("photo"), r"no field 'photo'.*\['image', 'label'\]"),
    ],
)
def test_misuse_is_explained(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list(build())


def test_a_grid_shows_images_labels_and_boxes():
    images = np.zeros((3, 100, 100, 3), np.uint8) + np.uint8([[[[0]]], [[[100]]], [[[200]]]])
    plain = np.asarray(fl.image_grid(images, columns=2))
    assert plain.shape == (218, 218, 3)
    assert [plain[y, x, 0] for y in (50, 160) for x in (50, 160)] == [0, 100, 200, 255]
    boxes = fl.Ragged(np.array([[0.5, 0.5, 1, 1]]), [0, 0, 1, 1])
    marked = np.asarray(fl.image_grid(images, ["cat", b"dog", 3], boxes=boxes))
    assert marked[107:, :100].min() < 128 and tuple(marked[80, 162]) == (255, 45, 85)
    assert fl.image_grid(np.random.default_rng(0).random((1, 28, 28))).size == (124, 124)
    with pytest.raises(ValueError, match="channels last"):
        fl.image_grid(images.transpose(0, 3, 1, 2))
    with pytest.raises(ValueError, match="labels and boxes for each"):
        fl.image_grid(images, [1])


def test_a_grid_takes_a_frameworks_ragged_boxes():
    images, boxes = np.zeros((2, 9, 9), np.uint8), np.array([[0, 0, 1, 1], [0.2, 0.2, 0.6, 0.6]])
    grid = fl.image_grid(images, boxes={"values": boxes, "offsets": np.array([0, 0, 2])})
    assert grid == fl.image_grid(images, boxes=[[], boxes]) != fl.image_grid(images)
    with pytest.raises(TypeError, match="one field of a batch"):
        fl.image_grid({"image": images})


def test_two_fields_with_one_seed_get_one_crop():
    files = [encoded(picture(), "PNG")] * 4
    rows = fl.from_tensor_slices({"a": files, "b": files, "c": files})
    for field, seed in ("a", 0), ("b", 0), ("c", 1):
        rows = rows.decode_image(field, 16, crop="random", flip=True, seed=seed)
    [batch] = rows.batch(4)
    assert np.array_equal(batch["a"], batch["b"]) and not np.array_equal(batch["a"], batch["c"])


def test_a_phones_heic_file_is_an_error_and_not_left_out(save, tmp_path):
    save(encoded(picture()), "photos/cat/a.jpg")
    save(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99), "photos/cat/b.HEIC")
    with pytest.raises(fl.DataError, match="b.HEIC.* is a HEIF image"):
        list(fl.read_image_folder(tmp_path / "photos").decode_image("image", 8))


def test_a_hub_row_with_only_a_path(tmp_path):
    images = [{"bytes": encoded(picture()), "path": None}, {"bytes": None, "path": "far/b.jpg"}]
    pq.write_table(pa.table({"image": images}), tmp_path / "hub.parquet")
    with pytest.raises(fl.DataError, match="'far/b.jpg' has no bytes"):
        list(fl.read_parquet(tmp_path / "hub.parquet").decode_image("image", 8))
