"""The program that test_torchrun.py launches: FOLDER, and the step at which rank 1 is killed.

The model has a weight for each row, which goes up by one whenever any rank trains on that row.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import feedline as fl

FOLDER, FATAL_STEP = Path(sys.argv[1]), int(sys.argv[2])
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.visits = torch.nn.Parameter(torch.zeros(120))

    def forward(self, rows):
        if self.training and (RANK, estimator.step) == (1, FATAL_STEP):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.visits[rows] if self.training else rows.double()


def model_fn(params):
    def loss(outputs, labels):
        return -outputs.sum() * WORLD_SIZE if tally.training else (outputs * labels).mean()

    tally = Tally()
    return tally, torch.optim.SGD(tally.parameters(), 1), loss


def evaluation(count):
    batches = rows(count).distribute(remainder="keep").batch(2)
    return estimator.evaluate(batches, metrics={"median": lambda _, outputs: np.median(outputs)})


def rows(count):
    return fl.from_tensor_slices((np.arange(count), np.arange(count)))


def report(name, value):
    (FOLDER / f"{name}-{RANK}-of-{WORLD_SIZE}.json").write_text(json.dumps(value))


allowed = "untrained", "lost_variables"
estimator = fl.Estimator(model_fn, FOLDER / "model", checkpoint_every=2, allow=allowed)
estimator.register("rank", fl.Variable(0)).assign(RANK)
report("evaluations", [evaluation(7), evaluation(1)])
with pytest.raises(ValueError, match=r"put \.distribute\(\) before batch"):
    estimator.train(rows(7).batch(2))
with pytest.raises(ValueError, match="remainder='drop'"):
    estimator.train(rows(7).distribute(remainder="keep").batch(2))
with pytest.raises(ValueError, match="remainder='keep'"):
    estimator.evaluate(rows(7).distribute().batch(2))
with pytest.raises(ValueError, match="remainder='drop'"):
    estimator.train(fl.Loader(rows(7).batch(6), remainder="keep"))
for count in 7, 1:
    assert estimator.evaluate(fl.Loader(rows(count).batch(6))) == pytest.approx(
        {key: evaluation(count)[key] for key in ("loss", "count")}
    )


def line(params):
    net = torch.nn.Linear(1, 1)
    return net, torch.optim.SGD(net.parameters(), 0.1), lambda outputs, y: (outputs * y).mean()


# Only the last rank's slice is bad, and all ranks stop.
def spoiled(x, y):
    return np.ones(1, "f4"), np.full(1, np.nan if x == 6 * WORLD_SIZE - 1 else 0, "f4")


with pytest.raises(FloatingPointError, match=f"step {WORLD_SIZE}.*, {6 * WORLD_SIZE - 1}$"):
    fl.Estimator(line).train(fl.Loader(rows(18).map(spoiled).batch(6)))
with pytest.raises(ValueError, match=f"every row of rank {RANK}'s batch has failed"):
    failing = rows(18).map(lambda x, y: spoiled(1 // int(x >= 6), y)).ignore_errors()
    fl.Estimator(line).train(fl.Loader(failing.batch(6), remainder="drop"))

batches = fl.read_csv(FOLDER / "*.csv").as_tuple("n", "n").shuffle(5).distribute().batch(3)
estimator.train(batches, steps=2).train(batches)
report("visits", estimator.model.visits.tolist())
report("kept", int(fl.Estimator(model_fn, FOLDER / "model").registered("rank")[()]))
