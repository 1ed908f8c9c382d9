"""Runs the recipes of docs/images.md as they are printed, with the real libraries."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from pictures import difference, encoded, picture, shown
from PIL import Image

import feedline as fl

PAGE = (Path(__file__).parents[2] / "docs/images.md").read_text("utf-8")
NO_TORCHVISION = "torchvision does not import beside the pinned build of torch"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    def run(title):
        code = re.search(rf"^### {title}\n.*?^```py\n(.*?)^```", PAGE, re.M | re.S)[1]
        exec(code, names := {"fl": fl, "np": np, "__name__": "__main__"})
        return names

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def fruit(save):
    for name, colour in {"lemon": (230, 210, 60), "plum": (120, 50, 130)}.items():
        for n in range(60):
            photo = Image.blend(picture(seed=n), Image.new("RGB", (80, 60), colour), 0.7)
            save(encoded(photo), f"fruit/{name}/{n}.jpg")


def with_a_bright_box(height, width):
    pixels = np.zeros((height, width), np.uint8)
    pixels[20:50, 10:35] = 255
    return Image.fromarray(pixels)


def test_coco_detection(recipe, save):
    images = [
        {"id": 7 + n, "file_name": f"{n}.jpg", "width": 80 + n, "height": 60} for n in range(4)
    ]
    for image in images:
        save(encoded(with_a_bright_box(60, image["width"])), f"coco/images/{image['file_name']}")
    box = {"bbox": [10, 20, 25, 30], "category_id": 3}
    found = [box | {"image_id": 7 + n, "iscrowd": n == 2} for n in range(3)]
    save(json.dumps({"images": images, "annotations": found}).encode(), "coco/instances.json")

    pairs = [pair for batch in recipe("COCO detection")["loader"] for pair in zip(*batch)]
    assert sorted(target["labels"].tolist() for _, target in pairs) == [[], [], [3], [3]]
    for image, target in pairs:
        assert image.shape == (3, 640, 640) and target["boxes"].shape == (len(target["labels"]), 4)
        ys, xs = np.nonzero(image[0].numpy() > 0.5)
        for box in target["boxes"].numpy():
            assert np.allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=2)


def test_segmentation(recipe, save, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # It would ask PyPI for its version.
    pytest.importorskip("albumentations")
    for split in "train", "val":
        save(b"a\nb\n", f"voc/ImageSets/Segmentation/{split}.txt")
    for name, width in ("a", 70), ("b", 90):
        mask = Image.fromarray(np.asarray(photo := with_a_bright_box(60, width)) // 17)
        mask.putpalette(bytes(range(256)) * 3)
        save(encoded(photo), f"voc/JPEGImages/{name}.jpg")
        save(encoded(mask, "PNG"), f"voc/SegmentationClass/{name}.png")
    names = recipe("Segmentation")
    [batch], [whole] = names["loader"], names["validation"]
    assert batch["mask"].shape == (2, 512, 512)
    assert set(batch["mask"].unique().tolist()) - {255} == {0, 15}
    assert ((batch["mask"] == 15) == (batch["image"][..., 0] > 110)).float().mean() > 0.99
    assert whole["image"].shape == (2, 64, 96, 3)
    assert (whole["mask"] != 255).sum(axis=(1, 2)).tolist() == [60 * 70, 60 * 90]


def test_video_clips(recipe, tmp_path):
    av = pytest.importorskip("av")
    (tmp_path / "videos").mkdir()
    for name, count in ("a", 40), ("b", 9):
        with av.open(tmp_path / f"videos/{name}.mp4", "w") as video:
            finest = {"qmin": "1", "qmax": "1"}
            stream = video.add_stream("mpeg4", 25, finest, width=32, height=32, gop_size=12)
            for n in range(count):
                frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 6 * n, np.uint8), "rgb24")
                video.mux(stream.encode(frame))
            video.mux(stream.encode())
    loader = recipe("Video clips")["loader"]
    clips = np.concatenate([batch for _ in range(5) for batch in loader])
    numbers = np.rint(clips.mean(axis=(2, 3, 4)) / 6)
    assert clips.shape == (10, 8, 112, 112, 3) and (np.diff(numbers) == 1).all()
    assert len(set(numbers[:, 0])) > 3


def test_simclr(recipe, fruit):
    pytest.importorskip("torchvision", reason=NO_TORCHVISION)
    loader = recipe("Two views for SimCLR")["loader"]
    next(batches := iter(loader))
    state, batch = loader.state_dict(), next(batches)
    assert batch["first"].shape == (8, 3, 224, 224)
    assert (batch["first"] != batch["second"]).flatten(1).any(1).all()
    loader.load_state_dict(state)
    assert next(iter(loader))["second"].equal(batch["second"])


def test_timm_fine_tuning(recipe, fruit):
    """The tuned model sorts images that timm's own evaluation pipeline has prepared."""
    timm = pytest.importorskip("timm", reason=NO_TORCHVISION)
    import torch

    torch.manual_seed(0)
    names = recipe("Fine-tune a timm model")
    assert names["batch"]["image"].shape == (8, 3, 224, 224)
    files = sorted(Path("fruit").glob("*/?.jpg"))
    prepare = timm.data.create_transform(**names["config"])
    images = torch.stack([prepare(Image.open(file)) for file in files])
    labels = torch.tensor([file.parent.name == "plum" for file in files]).long()
    with torch.no_grad():
        scores = names["model"].eval()(images)
    assert len(files) == 20 and scores.softmax(1)[range(20), labels].min() > 0.6


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_pretrained_model_sees_what_pillow_shows_it(shared_data, library):
    timm = pytest.importorskip("timm", reason=NO_TORCHVISION)
    import torch
    from torchvision.models import ResNet18_Weights

    model = timm.create_model("resnet18.a1_in1k", True).eval()
    config = timm.data.resolve_model_data_config(model)
    theirs = timm.data.create_transform(**config)
    how = {"resize": int(224 / config["crop_pct"]), "interpolation": "bicubic"}
    if library == "torchvision":
        theirs, how = ResNet18_Weights.DEFAULT.transforms(), {"resize": 256}
    mean, std = (torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))

    rows = fl.read_image_folder(shared_data / "images/flowers").select(file="image", image="image")
    levels, agreements = [], []
    for batch in rows.decode_image("image", 224, crop="center", **how).batch(20):
        ours = (torch.tensor(batch["image"]).permute(0, 3, 1, 2) / 255 - mean) / std
        pillows = torch.stack([theirs(shown(file)) for file in batch["file"]])
        levels += ((ours - pillows) * std * 255).abs().mean((1, 2, 3)).tolist()
        with torch.no_grad():
            agreements += (model(ours).argmax(1) == model(pillows).argmax(1)).tolist()
    assert len(levels) == 200 and np.mean(levels) < 1 and np.mean(agreements) >= 0.97


@pytest.mark.parametrize("resize", [47, 64, 101])
def test_the_evaluation_crop_is_torchvisions(resize):
    T = pytest.importorskip("torchvision.transforms", reason=NO_TORCHVISION)
    files = [encoded(picture(90, 121 + n), orientation=n) for n in range(1, 9)]
    theirs = T.Compose([T.Resize(resize, T.InterpolationMode.BICUBIC), T.CenterCrop(56)])
    rows = fl.from_tensor_slices(files)
    how = {"crop": "center", "resize": resize, "interpolation": T.InterpolationMode.BICUBIC}
    pairs = zip(rows.decode_image(None, 56, **how), rows.decode_image(None, transform=theirs))
    for file, (ours, through) in zip(files, pairs, strict=True):
        assert np.array_equal(through, theirs(shown(file))) and difference(ours, through) < 0.5
