"""Decodes and randomly crops JPEGs on threads and in processes, with the same result.

    python examples/decode_images.py test.record

The file is data/test.record in github.com/IBM/object-detection-anki-overdrive-cars.
"""

import io
import sys
import time
import zlib

import numpy as np
from PIL import Image

import feedline as fl


def augment(row, seed):
    image = np.asarray(
        Image.open(io.BytesIO(row["image/encoded"])).convert("RGB").resize((256, 256))
    )
    top, left = np.random.default_rng(seed).integers(0, 33, 2)
    return image[top : top + 224, left : left + 224]


photos = (
    fl.read_tfrecord(sys.argv[1], {"image/encoded": fl.FixedLen([], bytes)}).shuffle().repeat(3)
)
for calls, backend in (None, "threads"), (fl.AUTOTUNE, "threads"), (fl.AUTOTUNE, "processes"):
    began, checksum, count = time.perf_counter(), 0, 0
    for batch in photos.map(augment, calls, seed=0, backend=backend).batch(12).iterator(epoch=0):
        checksum, count = zlib.crc32(batch, checksum), count + len(batch)
    rate = count / (time.perf_counter() - began)
    where = backend if calls else "one thread"
    print(f"{where}: {count} images, {rate:.0f}/s, checksum {checksum:08x}")
