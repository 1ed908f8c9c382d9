"""The examples for images and audio, on real files."""

import os
import re
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from pictures import difference, shown
from PIL import Image

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return example


@pytest.fixture
def cars(shared_data):
    return shared_data / "tfrecord/objdet_anki_cars.record"


@pytest.fixture
def one_torch_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_flowers_beat_chance(run, shared_data, one_torch_thread):
    """Guessing gets 20 of the 50 held-out photographs right once in a thousand tries."""
    output = run("flowers_lightning.py", shared_data / "images/flowers")
    assert "5 classes" in output and float(output.split()[-1]) >= 0.4


def test_boxes_are_drawn(run, cars, tmp_path):
    assert "on 12 crops" in run("detection_boxes.py", cars, "crops.png")
    red = (np.asarray(Image.open(tmp_path / "crops.png")) == (0xFF, 0x2D, 0x55)).all(axis=2)
    assert all(tile.any() for tile in np.array_split(red, 3))


def test_boxes_hold_the_same_objects_after_the_crop(cars):
    def inside(image, box):
        corners = tuple(np.multiply(box, image.size * 2).tolist())
        return np.asarray(image.resize((16, 16), Image.Resampling.BILINEAR, corners))

    example = run_path(str(EXAMPLES / "detection_boxes.py"))
    records, loader = list(fl.read_tfrecord(cars)), fl.Loader(example["make_batches"](cars))
    rows, mirrored = [loader.origins(step)["row"] for step in range(len(loader))], []
    for batch, own in zip(loader, rows, strict=True):
        for row, crop, boxes, names in zip(own, batch["image"], batch["boxes"], batch["names"]):
            photo, record = shown(records[row]["image/encoded"]), records[row]
            edges = np.stack([record[edge] for edge in example["EDGES"]], axis=1)
            before = dict(zip(record["image/object/class/text"], edges))
            for name, box in zip(names, boxes, strict=True):
                if box.min() > 0 and box.max() < 1:  # The crop has cut none of it off.
                    wanted, found = inside(photo, before[name]), inside(Image.fromarray(crop), box)
                    errors = [difference(found, wanted), difference(found[:, ::-1], wanted)]
                    assert min(errors) < 2
                    mirrored.append(errors[1] < errors[0])
    assert len(mirrored) > 10 and set(mirrored) == {False, True}


def test_spoken_digits(run, shared_data):
    output = run("spoken_digits.py", shared_data / "audio/fsdd-test-00000-of-00001.parquet")
    assert "60 held-out" in output and float(output.split()[-1]) >= 0.8


def test_the_manual_trains_keras(tmp_path):
    """The blocks that need a framework are marked `py`, and the test of all pages skips those."""
    page = (EXAMPLES.parent / "docs/images.md").read_text("utf-8").partition("\n## Recipes")[0]
    script = re.findall(r"^```py(?:thon)?\n(.*?)^```", page, re.M | re.S)
    script.append("assert history.history['val_accuracy'][-1] > 0.9")
    script.append("assert sum(name in file for file, name in guesses.items()) > 0.9 * 24")
    seeded = ["import keras; keras.utils.set_random_seed(0)", *script]
    settings = os.environ | {"KERAS_BACKEND": "torch", "OMP_NUM_THREADS": "1"}
    command = sys.executable, "-c", "\n".join(seeded)
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "FeedlineWarning" not in done.stderr, done.stderr
