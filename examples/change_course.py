"""A run that doubles its batch, adds a source and drops a shard, and repeats no row.

torchrun --nproc-per-node 2 examples/change_course.py FOLDER
"""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import feedline as fl

folder = Path(sys.argv[1])
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    fl.range(1, 20_001).write_tfrecord(folder / "web" / "part", shards=10, names="id")
    fl.range(50_000, 60_000).write_tfrecord(folder / "code" / "part", shards=2, names="id")
dist.barrier()
web, code = (sorted((folder / name).glob("part*")) for name in ("web", "code"))


def documents(files):
    """Each document is three tokens long, and its id stands in for them."""
    rows = fl.read_tfrecord(files).shuffle().repeat()
    return rows.map_batches(lambda batch: {"input_ids": np.tile(batch["id"][:, None], 3)})


def loader(files, weights, batch_size):
    mixture = fl.sample_from_datasets({name: documents(files[name]) for name in weights}, weights)
    return fl.Loader(mixture.pack(12).batch(batch_size), strict=False)


stages = [
    ({"web": web}, {"web": 1}, 8),
    ({"web": web}, {"web": 1}, 16),
    ({"web": web, "code": code}, {"web": 0.7, "code": 0.3}, 16),
    ({"web": web[1:], "code": code}, {"web": 0.7, "code": 0.3}, 16),
]
seen = []
for number, stage in enumerate(stages):
    batches = loader(*stage)
    if number:
        dcp.load({"data": batches.all_ranks}, checkpoint_id=folder / f"stage-{number - 1}")
    seen += [batch["input_ids"][:, ::3].ravel() for batch in islice(batches, 50)]
    dcp.save({"data": batches.all_ranks}, checkpoint_id=folder / f"stage-{number}")

dist.all_gather_object(ranks := [None] * dist.get_world_size(), np.concatenate(seen))
ids = np.concatenate(ranks)
if dist.get_rank() == 0:
    print(f"{batches.step} steps, {len(ids)} documents, {len(ids) - len(set(ids))} repeated")
dist.destroy_process_group()
