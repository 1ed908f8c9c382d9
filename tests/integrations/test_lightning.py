"""One process resumes from every checkpoint that Lightning can write."""

import logging

import lightning as L
import pytest
import torch
import trainer_jobs as jobs
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import feedline as fl

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(num_workers|Checkpoint directory|You're resuming|LeafSpec|Be aware|"
    "IterableDataset|You defined)"
)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen, self.validated = [], []

    def training_step(self, batch, index):
        self.seen.append(batch["id"].tolist())
        return self.weight * 1

    def validation_step(self, batch, index):
        self.validated.append(batch["id"].tolist())

    def configure_optimizers(self):
        self.steps = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(batches, checkpoint=None, saving=None, validation=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [ModelCheckpoint(filename="{step}", save_top_k=-1, **saving)] if saving else []
    trainer = L.Trainer(callbacks=callbacks, enable_checkpointing=bool(saving), **quiet | settings)
    trainer.fit(model := Model(), batches, validation, ckpt_path=checkpoint)
    return model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    jobs.write_rows(folder := tmp_path_factory.mktemp("rows"))
    return folder


EACH_STEP, EACH_EPOCH = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}
AFTER_VALIDATION = {"save_on_train_epoch_end": False}


def check_resuming(make, folder, saving, expected, validation=lambda: None, **settings):
    unbroken = fit(make(), None, saving | {"dirpath": folder}, validation(), **settings)
    assert unbroken.seen == expected
    checkpoints = {int(path.stem[5:]): path for path in folder.glob("*.ckpt")}
    assert len(checkpoints) > 2
    for step, path in sorted(checkpoints.items())[:-1]:
        assert fit(make(), path, None, validation(), **settings).seen == expected[step:], step
    return unbroken


@pytest.mark.parametrize("by_steps", [False, True])
@pytest.mark.parametrize("saving", [EACH_STEP, EACH_EPOCH, AFTER_VALIDATION])
def test_epochs_of_varying_length(data, tmp_path, saving, by_steps):
    def make():
        return fl.Loader(jobs.batches(data), to="torch")

    epochs = jobs.epochs_of(jobs.batches(data))
    expected = [batch for epoch in epochs for batch in epoch]
    limit = {"max_steps": len(expected)} if by_steps else {"max_epochs": 3}
    if saving is AFTER_VALIDATION:
        limit |= {"validation": make, "num_sanity_val_steps": 0}
    model = check_resuming(make, tmp_path, saving, expected, **limit)
    assert model.validated == epochs[0] * 3 * (saving is AFTER_VALIDATION)


@pytest.mark.parametrize("limit", [{}, {"limit_train_batches": 3}])
def test_an_endless_loader_goes_on(data, tmp_path, limit):
    def make():
        return fl.Loader(jobs.batches(data).repeat(), to="torch", device="cpu")

    expected = [batch["id"].tolist() for batch, _ in zip(make(), range(8))]
    check_resuming(make, tmp_path, EACH_STEP, expected, max_steps=8, **limit)


def test_a_run_that_max_steps_stopped_goes_on_in_its_epoch(data, tmp_path):
    trainer = fit(fl.Loader(jobs.batches(data), to="torch"), max_steps=2).trainer
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    model = fit(fl.Loader(jobs.batches(data), to="torch"), tmp_path / "last.ckpt", max_steps=8)
    assert model.seen == [b for epoch in jobs.epochs_of(jobs.batches(data)) for b in epoch][2:8]


@pytest.mark.parametrize(
    ("saving", "wrap"),
    [
        (EACH_STEP, lambda dataset: dataset),
        (EACH_EPOCH, lambda dataset: dataset),
        (EACH_EPOCH, lambda dataset: DataLoader(dataset, batch_size=None)),
    ],
)
def test_to_torch(data, tmp_path, saving, wrap):
    def batches():
        return fl.read_csv(data / "rows-*.csv").filter(lambda row: row["id"] < 9).shuffle().batch(3)

    expected = fit(wrap(batches().to_torch()), max_epochs=3).seen
    assert len({tuple(batch) for batch in expected[::3]}) == 3
    check_resuming(lambda: wrap(batches().to_torch()), tmp_path, saving, expected, max_epochs=3)


def test_a_share_advances_when_lightning_cuts_its_epochs_short(tmp_path):
    def share():
        return fl.from_tensor_slices({"id": list(range(100))}).shuffle().distribute(0, 1).batch(4)

    expected = [b["id"].tolist() for e in range(3) for b, _ in zip(share().iterator(e), range(2))]
    limits = {"max_epochs": 3, "limit_train_batches": 2}
    check_resuming(lambda: share().to_torch(), tmp_path, EACH_STEP, expected, **limits)
