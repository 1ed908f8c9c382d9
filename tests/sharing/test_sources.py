"""Every kind of source can be dealt, counted, resumed, and resumed with another batch size."""

import io
import tarfile
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import feedline as fl

ROWS = 96


def image_folder(folder):
    for n in range(ROWS):
        (folder / "ab"[n % 2]).mkdir(exist_ok=True)
        Image.new("L", (2, 2), n).save(folder / "ab"[n % 2] / f"{n}.png")
    rows = fl.read_image_folder(folder).decode_image("image", 2)
    return rows.map_batches(lambda batch: batch["image"][:, 0, 0, 0].astype(int))


def listed(folder):
    for n in range(ROWS):
        (folder / f"{n}.bin").write_bytes(bytes(n))
    return fl.list_files(folder).map(lambda path: int(path.rpartition("/")[2][:-4]))


def tar_shards(folder):
    with tarfile.open(folder / "a.tar", "w") as shard:
        for n in range(ROWS):
            member = tarfile.TarInfo(f"{n}.cls")
            member.size = len(text := b"%d" % n)
            shard.addfile(member, io.BytesIO(text))
    return fl.read_webdataset(folder / "a.tar").map(lambda row: int(row["cls"]))


def arrays(folder):
    for number, part in enumerate(np.arange(ROWS).reshape(3, -1)):
        np.save(folder / f"{number}.npy", part)
    return fl.read_npy(folder)


def token_files(folder):
    fl.from_tensor_slices({"input_ids": np.arange(ROWS)[:, None]}).write_tokens(folder / "ids")
    return fl.read_tokens(folder / "ids.bin").map(lambda row: int(row["input_ids"][0]))


def indexable(_):
    return fl.from_indexable(list(range(ROWS)))


def cached_generator(_):
    return fl.from_generator(lambda: range(ROWS)).cache()


@pytest.mark.parametrize("filters", [False, True])
@pytest.mark.parametrize(
    "source", [image_folder, listed, tar_shards, arrays, token_files, indexable, cached_generator]
)
def test_an_epoch_has_each_row_once(source, filters, tmp_path):
    rows = source(tmp_path).shuffle()
    rows = rows.filter_batches(lambda n: n % 3 > 0) if filters else rows
    seen, states = [], None
    for size, world, steps in (8, 2, 2), (8, 4, 2), (4, 1, None):
        given = {"world_size": world, "streams": 4, "remainder": "keep", "strict": size == 8}
        ranks = [fl.Loader(rows.batch(size), rank=rank, **given) for rank in range(world)]
        for loader in ranks:
            if states:
                loader.load_state_dict(states)
            seen += islice(loader, steps)
        states = [loader.state_dict() for loader in ranks]
    assert sorted(np.concatenate(seen)) == [n for n in range(ROWS) if n % 3 or not filters]
