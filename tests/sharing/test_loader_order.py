"""A loader's order and its states, as recorded. No release may change either."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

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
        "filtered": rows.filter_batches(lambda n: n % 3 > 0).shuffle().batch(32),
        "finite packs": fl.range(9000)
        .shuffle()
        .map(lambda n: np.full(1 + n % 7, n))
        .pack(12)
        .batch(8),
        "packs": tokens.pack(12, split=True).batch(8),
    }


def digest(batches, count):
    values = [b["values"] if isinstance(b, dict) else b for b in islice(batches, count)]
    return hashlib.sha256(np.concatenate(values).astype("<i8").tobytes()).hexdigest()[:16]


def recorded(version):
    return json.loads((Path(__file__).parents[1] / f"golden/loader_v{version}.json").read_text())


def test_the_recorded_order(tmp_path):
    for name, batches in pipelines(tmp_path).items():
        assert digest(fl.Loader(batches), 5) == recorded(2)[name]["first"], name


@pytest.mark.parametrize("version", [1, 2])
def test_recorded_states_go_on_in_their_own_order(version, tmp_path):
    for name, batches in pipelines(tmp_path).items():
        if saved := recorded(version).get(name):
            (loader := fl.Loader(batches)).load_state_dict(saved["state"])
            assert digest(loader, 20) == saved["rest"], name


def test_recorded_states_can_change_course(tmp_path):
    for name, batches in pipelines(tmp_path).items():
        saved = recorded(2)[name]
        (loader := fl.Loader(batches, streams=2)).load_state_dict(saved["state"], strict=False)
        assert digest(loader, 20) == saved["rest on two streams"], name
