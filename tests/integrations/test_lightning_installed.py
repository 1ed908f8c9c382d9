"""What an installed Feedline does to Lightning runs that use it late, or not at all."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import lightning as L
import pytest
import torch
from test_lightning import Model, fit, pytestmark  # noqa: F401
from torch.utils.data import DataLoader

import feedline as fl

PROGRAM = """
import importlib, json, sys, torch

L = importlib.import_module(sys.argv[1])


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        import feedline as fl

        return fl.Loader(fl.range(12).shuffle().batch(4), to="torch")


def fit(steps, *data, **resuming):
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    trainer = L.Trainer(max_steps=steps, **dict.fromkeys(quiet, False))
    trainer.fit(model := Model(), *data, **resuming)
    return trainer, model.seen


if sys.argv[2] == "first":
    trainer, _ = fit(1, torch.utils.data.DataLoader(torch.ones(4)))
    assert not trainer.callbacks and "feedline" not in sys.modules
    trainer, seen = fit(6)
    trainer.save_checkpoint("last.ckpt")
    trainer, unbroken = fit(12)
    assert len(trainer.callbacks) == 1 and unbroken[:6] == seen
    print(json.dumps(unbroken[6:]))
else:
    print(json.dumps(fit(12, ckpt_path="last.ckpt")[1]))
"""


def declare_entry_points(folder):
    """As installing this checkout would, whichever version the environment has."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (info := folder / "feedline-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: feedline\nVersion: 0\n")
    groups = (f"[{g}]\nfeedline = {e['feedline']}\n" for g, e in project["entry-points"].items())
    (info / "entry_points.txt").write_text("".join(groups))


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_the_callback_comes_only_with_the_import_however_late(tmp_path, package):
    def run(part):
        command = [sys.executable, "-c", PROGRAM, package, part]
        variables = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    declare_entry_points(tmp_path)
    rest = run("first")
    assert len(rest) == 6 and rest[:3] != rest[3:]
    assert run("resumed") == rest


@pytest.fixture
def older_lightning(monkeypatch):
    """Lightning 2.5.1 has no `is_resuming`, so here only Lightning itself may read it."""
    loop, original = L.pytorch.loops._FitLoop, L.pytorch.loops._FitLoop.is_resuming

    def is_resuming(self):
        assert sys._getframe(1).f_globals["__name__"].startswith("lightning")
        return original.fget(self)

    monkeypatch.setattr(loop, "is_resuming", property(is_resuming))
    monkeypatch.setattr(L, "__version__", "2.5.1")


def test_a_run_on_other_data_is_left_alone_under_any_version(older_lightning, tmp_path):
    batches = DataLoader([{"id": n} for n in range(4)], 2)
    fit(batches, validation=batches, max_epochs=1).trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert "feedline" not in str(torch.load(tmp_path / "a.ckpt")).lower()
    assert fit(batches, tmp_path / "a.ckpt", max_epochs=2).seen == [[0, 1], [2, 3]]


@pytest.mark.parametrize("method", ["fit", "validate"])
@pytest.mark.parametrize("wrap", [fl.Loader, lambda rows: DataLoader(rows.to_torch(), None)])
def test_our_data_is_refused_under_another_version(older_lightning, method, wrap):
    batches = wrap(fl.from_tensor_slices({"id": [0, 1]}).batch(2))
    trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    with pytest.raises(ImportError, match="lightning 2.5.1; run pip install"):
        getattr(trainer, method)(Model(), batches)
