import os
import random
import time

import numpy as np
import pytest
from pictures import encoded, picture, shown
from PIL import ImageOps
from support import check_resume, elements

import feedline as fl
from feedline.ops.processes import lasting_workers

FILES = [encoded(picture(4, 4, n), "PNG") for n in range(6)]


@pytest.fixture(scope="module", autouse=True)
def shared_workers():
    """The tests share their processes."""
    workers = lasting_workers()
    yield workers


@pytest.fixture
def albumentations():
    return pytest.importorskip("albumentations")


def transformed(transform, files=FILES, **how):
    rows = fl.from_tensor_slices({"image": files, "label": np.arange(len(files))})
    return rows.decode_image("image", transform=transform, **how)


def test_it_gets_a_pillow_image_and_may_give_several_views():
    [batch] = transformed(lambda image: [ImageOps.mirror(image), image.convert("L")]).batch(6)
    mirrored, grey = batch["image"]
    assert np.array_equal(mirrored, [ImageOps.mirror(shown(file)) for file in FILES])
    assert np.array_equal(grey[..., 0], [shown(file, "L") for file in FILES])
    assert batch["label"].tolist() == list(range(6))


def test_draws_follow_the_row_the_seed_and_the_epoch():
    def draw(_):
        return np.array([random.random(), np.random.rand()])

    def by_label(rows, epoch=0):
        return [
            row["image"].tolist() for row in sorted(rows.iterator(epoch), key=lambda r: r["label"])
        ]

    first = by_label(transformed(draw))
    others = by_label(transformed(draw), 1), by_label(transformed(draw, seed=1))
    assert by_label(transformed(draw).shuffle()) == first
    assert len(np.unique([first, *others])) == 3 * 6 * 2
    check_resume(lambda: transformed(draw).shuffle().batch(2))


def test_the_training_loops_generators_are_left_alone():
    np.random.seed(5)
    during = [np.random.rand() for _ in transformed(lambda _: np.random.rand()).prefetch()]
    assert during == np.random.RandomState(5).rand(6).tolist()


def test_workers_serve_every_epoch_of_a_loader():
    loader = fl.Loader(transformed(lambda _: os.getpid()).shuffle().batch(2), workers=1)
    [pid] = {pid for _ in range(3) for batch in loader for pid in batch["image"]}
    assert pid != os.getpid()


def test_a_worker_that_grows_is_kept():
    def grow(_):
        if not hasattr(os, "ballast"):
            os.ballast = np.ones(350_000_000, np.uint8)
            time.sleep(1.1)  # loky looks at a worker's memory once a second.
        return os.getpid()

    pids = fl.range(6).map(grow, backend="processes", num_parallel_calls=1)
    with fl.options(block_rows=1):
        assert len(set(pids)) == 1


def test_a_row_that_fails_is_named_and_can_be_left_out():
    files = [FILES[0], encoded(picture(2, 2)), FILES[2], b"junk", FILES[4]]
    rows = transformed(lambda image: image.getpixel((3, 3))[0], files)
    with pytest.raises(IndexError, match="while processing row 1"):
        list(rows)
    with pytest.warns(fl.FeedlineWarning):
        kept = {row["label"]: row["image"] for row in rows.ignore_errors()}
    assert kept == {n: shown(FILES[n]).getpixel((3, 3))[0] for n in (0, 2, 4)}


@pytest.mark.parametrize("wrapped", [False, True])
def test_albumentations(albumentations, wrapped):
    def build():
        steps = albumentations.HorizontalFlip(), albumentations.RandomCrop(3, 3)
        pipeline = albumentations.Compose([albumentations.OneOf([steps[0]]), steps[1]])

        def function(image):
            return pipeline(image=np.asarray(image))["image"]

        return transformed(function if wrapped else pipeline)

    with fl.options(threads=1 if wrapped else 3):
        first = elements(build())
        assert elements(build()) == first != elements(build(), 1)
    assert wrapped == bool(build()._plan.backend)
    for file, crop in zip(FILES, (row["image"] for row in first)):
        views = np.asarray(shown(file)), np.asarray(shown(file))[:, ::-1]
        assert crop in [v[y:, x:][:3, :3].tolist() for v in views for y in (0, 1) for x in (0, 1)]
