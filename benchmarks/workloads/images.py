"""The ImageNet recipe: JPEGs in TFRecord, shuffled, randomly cropped to 224, flipped, in 64s."""

import io
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Result, Workload, consume

SIZE, BATCH, BUFFER, SHARDS, PHOTOS = 224, 64, 256, 8, 64
IMAGES = {500: 2048, 1500: 384}  # in a round, by their longer side
SCHEMA = {"image": fl.FixedLen([], bytes), "label": fl.FixedLen([], "int64")}
TUNED = "tf.data, tuned"
# torchvision does not import beside the build of torch that the tests pin, so timm and a torch of
# its own are kept in the data folder. They take about 6 GB.
TIMM = "torch==2.14.1", "torchvision==0.29.1", "timm>=1.0.32,<2"


def photograph(side: int, seed: int) -> bytes:
    """Noise with detail at every scale. Decoding costs by the bit, so at 4:2:0 and quality 90 it
    has as many as real photographs do: 2.6 a pixel at 500 px, and 1.7 at 1,500 px."""
    from PIL import Image

    rng = np.random.default_rng(seed)
    size = (side, side * 3 // 4)[:: 1 if seed % 4 else -1]
    grain, picture = {500: 3.6, 1500: 0}[side], Image.new("RGB", (4, 4), "grey")
    for level in range(7, -1, -1):
        shape = max(size[0] >> level, 2), max(size[1] >> level, 2)
        pixels = np.asarray(picture.resize(shape, Image.Resampling.BICUBIC), np.float32)
        detail = rng.standard_normal((*shape[::-1], 1), np.float32) * (grain + 3 * level)
        tint = rng.standard_normal(pixels.shape, np.float32) * (1 + 2 * level)
        picture = Image.fromarray((pixels + detail + tint).clip(0, 255).astype(np.uint8))
    picture.save(file := io.BytesIO(), "JPEG", quality=90, subsampling="4:2:0")
    return file.getvalue()


def shards(side: int, folder: Path) -> list[str]:
    return sorted(map(str, folder.glob(f"images-{side}/part-*")))


def prepare(side: int, folder: Path) -> float:
    labels = np.arange(IMAGES[side])
    if len(shards(side, folder)) != SHARDS:
        photos = [photograph(side, seed) for seed in range(PHOTOS * 500 // side)]
        images = [photos[label % len(photos)] for label in labels]
        (loose := folder / f"images-{side}-loose").mkdir(exist_ok=True)
        for label, image in enumerate(images):
            (loose / f"{label}.jpg").write_bytes(image)
        rows = fl.from_tensor_slices({"image": images, "label": labels})
        rows.write_tfrecord(folder / f"images-{side}" / "part", SHARDS, overwrite=True)
    return float(labels.sum())


def checksum(batch: dict[str, Any]) -> float:
    """The contenders draw different crops, so it counts the labels of images that look decoded."""
    images = np.asarray(batch["image"])
    assert images.shape[1:] == (SIZE, SIZE, 3) and images.dtype == np.uint8
    return float(np.asarray(batch["label"])[images[:, ::8, ::8].std(axis=(1, 2, 3)) > 5].sum())


def augmented(rows: fl.Dataset, **how: Any) -> Any:
    batches = rows.shuffle(BUFFER).decode_image("image", SIZE, crop="random", flip=True, **how)
    return partial(consume, batches.batch(BATCH), field="label", checksum=checksum)


def feedline(side: int, folder: Path, **how: Any) -> Any:
    return augmented(fl.read_tfrecord(shards(side, folder), SCHEMA), **how)


def tf_data(side: int, folder: Path) -> Any:
    """It decodes only the crop, with the fast inverse DCT, and its resize does not antialias."""
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def augment(record: Any) -> Any:
        row = tf.io.parse_single_example(record, features)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(row["image"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(row["image"], tf.concat([begin[:2], size[:2]], 0), 3)
        image = tf.cast(tf.image.resize(image, (SIZE, SIZE)), tf.uint8)
        return {"image": tf.image.random_flip_left_right(image), "label": row["label"]}

    records = tf.data.TFRecordDataset(shards(side, folder), buffer_size=1 << 20).shuffle(BUFFER)
    batches = records.map(augment, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(2)
    return lambda check: consume(batches.as_numpy_iterator(), check, "label", checksum)


def of_floats(batch: dict[str, Any]) -> float:
    """RandAugment can leave an image blank, so this counts the labels of all finite ones."""
    images = np.asarray(batch["image"])
    assert images.shape[1:] == (3, SIZE, SIZE) and images.dtype == np.float32
    return float(np.asarray(batch["label"])[np.isfinite(images).all(axis=(1, 2, 3))].sum())


def prepare_timm(folder: Path) -> float:
    if not (packages := folder / "timm").exists():
        draft = packages.with_suffix(".draft")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--no-warn-conflicts", "--target", draft, *TIMM], check=True)
        draft.rename(packages)
    return prepare(500, folder)


def timm_recipe(folder: Path, separate: bool) -> Any:
    """A bicubic crop, a flip, RandAugment, normalising and random erasing."""
    sys.path.insert(0, str(folder / "timm"))  # Each contender has a process of its own.
    from timm.data import create_transform

    how = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(SIZE, True, interpolation="bicubic", separate=separate, **how)


def feedline_with_timm(folder: Path) -> Any:
    """It reads the same loose files as the DataLoader, and also gives tensors."""
    _crop_and_flip, *rest = timm_recipe(folder, separate=True)
    from torchvision.transforms import Compose

    labels = np.arange(IMAGES[500])
    rows = fl.from_tensor_slices({"image": [f"{n}.jpg" for n in labels], "label": labels})
    images = rows.shuffle().decode_image(
        "image",
        SIZE,
        crop="random",
        flip=True,
        interpolation="bicubic",
        transform=Compose(rest),
        root=folder / "images-500-loose",
    )
    loader = fl.Loader(images.batch(BATCH), to="torch")
    return partial(consume, loader, field="label", checksum=of_floats)


class Photos:
    """What torchvision's `ImageFolder` does."""

    def __init__(self, folder: Path, transform: Any) -> None:
        self.folder, self.transform = folder, transform

    def __len__(self) -> int:
        return IMAGES[500]

    def __getitem__(self, label: int) -> dict[str, Any]:
        from PIL import Image

        image = Image.open(self.folder / f"{label}.jpg").convert("RGB")
        return {"image": self.transform(image), "label": label}


def data_loader_with_timm(folder: Path) -> Any:
    recipe = timm_recipe(folder, separate=False)
    import psutil
    from torch.utils.data import DataLoader

    loader = DataLoader(
        Photos(folder / "images-500-loose", recipe),
        BATCH,
        shuffle=True,
        num_workers=len(psutil.Process().cpu_affinity()),
        persistent_workers=True,
    )
    return partial(consume, loader, field="label", checksum=of_floats)


def small(results: dict[str, Result]) -> dict[str, bool]:
    peak = results["Feedline"].peak_mb
    return {f"memory stays under 500 MB ({peak:.0f})": peak < 500}


def beside_tf_data(side: int) -> Workload:
    contenders = {"Feedline": partial(feedline, side), TUNED: partial(tf_data, side)}
    targets = {TUNED: 1.6}
    return Workload(f"images-{side}", partial(prepare, side), contenders, targets, "images", small)


WORKLOADS = [
    beside_tf_data(500),
    beside_tf_data(1500),
    Workload(
        "images-bicubic",
        partial(prepare, 1500),
        {
            "Feedline": partial(feedline, 1500, scale=(0.2, 1), interpolation="bicubic"),
            "Feedline's default crop": partial(feedline, 1500),
        },
        {"Feedline's default crop": 0.7},
        "images",
    ),
    Workload(
        "images-timm",
        prepare_timm,
        {"Feedline": feedline_with_timm, "DataLoader": data_loader_with_timm},
        {"DataLoader": 1.3},
        "images",
    ),
]
