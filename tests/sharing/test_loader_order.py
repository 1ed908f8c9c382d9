"""A loader's order and its version 1 states, as recorded. No release may change either."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np

import feedline as fl


def pipelines(folder):
    for part in range(3):
        numbers = range(part * 400_000, (part + 1) * 400_000)
        (folder / f"{part}.csv").write_bytes(b"n\n" + b"".join(b"%d\n" % n for n in numbers))
    rows = fl.read_csv(folder / "*.csv", root=folder).as_tuple("n").map_batches(lambda n: n)
    tokens = fl.range(3000).shuffle().repeat().map_batches(lambda n: np.tile(n[:, None], 5))
    endless = [fl.range(start, start + 999).shuffle().repeat() for start in (0, 1000)]
    return {
        "files": rows.shuffle().batch(96),
        "buffer": rows.shuffle(1000, seed=3).batch(64),
        "part": fl.range(9000).split([0.9, 0.1])[0].shuffle().batch(32),
        "mixture": fl.sample_from_datasets(endless, [0.7, 0.3]).batch(16),
        "packs": tokens.pack(12, split=True).batch(8),
    }


def digest(batches, count):
    values = [b["values"] if isinstance(b, dict) else b for b in islice(batches, count)]
    return hashlib.sha256(np.concatenate(values).astype("<i8").tobytes()).hexdigest()[:16]


def test_recorded_orders_and_states(tmp_path):
    recorded = json.loads((Path(__file__).parents[1] / "golden/loader_v1.json").read_text())
    for name, batches in pipelines(tmp_path).items():
        assert digest(fl.Loader(batches), 5) == recorded[name]["first"], name
        (loader := fl.Loader(batches)).load_state_dict(recorded[name]["state"])
        assert digest(loader, 20) == recorded[name]["rest"], name
