"""Each trainer on real processes, which are killed and resumed."""

import shutil
import signal
from itertools import count

import numpy as np
import pytest
import torch
import trainer_jobs as jobs
from torch.utils.data import DataLoader

import feedline as fl


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    jobs.write_rows(folder := tmp_path_factory.mktemp("rows"))
    return folder


@pytest.mark.parametrize(
    "trainer", [jobs.plain, jobs.lightning, jobs.accelerate, jobs.transformers]
)
def test_a_killed_run_resumes_on_two_ranks_and_on_one(data, tmp_path, trainer):
    numbers = count()

    def run(ranks, folder, fatal_step=None, streamed=False):
        (log := tmp_path / f"log-{next(numbers)}").mkdir()
        job = jobs.Job(data, tmp_path / folder, log, streamed, fatal_step)
        assert jobs.launch(trainer, ranks, job) == [-signal.SIGKILL if fatal_step else 0] * ranks
        return job.steps()

    epochs = jobs.epochs_of(jobs.batches(data))
    assert len(epochs[2]) < len(epochs[1]) > len(epochs[0])
    unbroken = run(2, "unbroken")
    assert [rows for _, rows, _ in unbroken] == [rows for epoch in epochs for rows in epoch]
    assert len({rate for _, _, rate in unbroken}) > 2 * len(epochs[0])

    # The run on two ranks is killed at an epoch's end, and then in the middle of the next.
    done = 0
    for fatal_step in len(epochs[0]), len(epochs[0]) + 2:
        assert run(2, "two", fatal_step) == unbroken[done:fatal_step]
        shutil.copytree(tmp_path / "two", tmp_path / f"one-{fatal_step}")
        assert run(1, f"one-{fatal_step}") == unbroken[(done := fatal_step) :]
    assert run(2, "two") == unbroken[done:]

    # One rank takes over both ranks' streams. Replaying any would warn, which is an error here.
    steps = run(2, "streamed", 5, streamed=True) + run(1, "streamed", streamed=True)
    epochs = jobs.epochs_of(jobs.batches(data, streamed=True))
    assert [rows for _, rows, _ in steps] == [rows for epoch in epochs for rows in epoch]


def tensor_parallel(data):
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    settings = {"rank": mesh["dp"].get_local_rank(), "world_size": mesh["dp"].size()}
    loader = fl.Loader(jobs.batches(data, streamed=True), to="torch", **settings)
    batches, expected = iter(loader), jobs.epochs_of(jobs.batches(data, streamed=True))[0]
    own = slice(4 * settings["rank"], 4 * settings["rank"] + 4)
    assert next(batches)["id"].tolist() == expected[0][own]
    alone = fl.Loader(jobs.batches(data, streamed=True), rank=0, world_size=1)
    alone.load_state_dict(loader.all_ranks.state_dict())
    assert [batch["id"].tolist() for batch in alone] == expected[1:]


def test_tensor_parallel_ranks_share_a_slice(data):
    assert jobs.launch(tensor_parallel, 4, data) == [0] * 4


def second_sharding():
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    accelerator = Accelerator(cpu=True)
    share = fl.range(64).distribute().to_torch()
    with pytest.raises(ValueError, match=r"shard it again.*fl\.Loader"):
        list(accelerator.prepare(DataLoader(share, batch_size=None)))
    with pytest.raises(ValueError, match=r"shard it again.*fl\.Loader"):
        list(prepare_data_loader(DataLoader(share, batch_size=4), dispatch_batches=False))

    whole = fl.range(64).shuffle()
    passes = [list(accelerator.prepare(DataLoader(whole.to_torch(), 4))) for _ in range(2)]
    for epoch, batches in enumerate(passes):  # Each new DataLoader still reshuffles.
        seen = torch.cat([accelerator.gather(batch) for batch in batches])
        assert seen.tolist() == list(whole.iterator(epoch))


def test_accelerate_may_shard_only_a_whole_dataset():
    assert jobs.launch(second_sharding, 2) == [0, 0]


def evaluation(folder):
    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": labels.mean(), "logits": x.reshape(len(x), -1) * 2}

    def metrics(outputs):
        assert outputs.label_ids.tolist() == list(range(rows))
        assert outputs.predictions[:, 0].tolist() == list(range(0, 2 * rows, 2))
        return {"checked": 1}

    for rows in 1, 5, 7:
        numbers = np.arange(rows, dtype="f4")
        batches = fl.from_tensor_slices({"x": numbers, "labels": numbers}).batch(4)
        loader = fl.Loader(batches, to="torch")
        trainer = jobs.trainer_for(Model(1, 1), folder, evaluate=loader, metrics=metrics)
        for results in trainer.evaluate(), trainer.evaluate():
            assert results["eval_loss"] == pytest.approx(numbers.mean())
            assert results["eval_checked"]
        assert len(trainer.predict(loader).predictions) == rows
    with pytest.raises(ValueError, match="2 data-parallel ranks, and the loader 1"):
        trainer.evaluate(fl.Loader(batches, to="torch", rank=0, world_size=1))


def test_the_trainer_evaluates_every_row_once(tmp_path):
    assert jobs.launch(evaluation, 2, tmp_path) == [0, 0]


def every_checkpoint(data, folder, endless, settings):
    class Model(torch.nn.Linear):
        def forward(self, id):
            seen.append(id.tolist())
            return {"loss": super().forward(id[:, None].float()).sum()}

    def run(checkpoint):
        seen.clear()
        loader = fl.Loader(batches, to="torch")
        jobs.trainer_for(Model(1, 1), folder, loader, **settings).train(checkpoint)
        return list(seen)

    seen, batches = [], jobs.batches(data).repeat() if endless else jobs.batches(data)
    unbroken = run(None)
    loader = fl.Loader(batches)
    stream = (batch["id"].tolist() for _ in count() for batch in loader)
    assert unbroken == [next(stream) for _ in unbroken]
    rests = [run(str(folder / f"checkpoint-{step}")) for step in range(1, 6)]
    assert all(rest == unbroken[-len(rest) :] for rest in rests)
    lengths = [len(unbroken), *map(len, rests)]
    assert set(-np.diff(lengths)) <= {1, 2}


@pytest.mark.parametrize(
    ("endless", "settings"),
    [(False, {"num_train_epochs": 3}), (False, {"max_steps": 9}), (True, {"max_steps": 6})],
)
def test_the_trainer_resumes_with_gradient_accumulation(data, tmp_path, endless, settings):
    settings = settings | {"gradient_accumulation_steps": 2, "save_steps": 1}
    assert jobs.launch(every_checkpoint, 1, data, tmp_path, endless, settings) == [0]


def test_the_trainer_asks_for_a_loader(tmp_path):
    batches = fl.range(8).filter(lambda n: True).batch(2)
    trainer = jobs.trainer_for(torch.nn.Linear(1, 1), tmp_path, batches, batches, max_steps=1)
    for call in trainer.train, trainer.evaluate:
        with pytest.raises(TypeError, match=r"write fl\.Loader"):
            call()
