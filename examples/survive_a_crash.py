"""Kill this at any moment and run it again: it ends with the same weights, bit for bit.

    python examples/survive_a_crash.py data-03-diabetes.csv MODEL_DIR

The file is the Pima diabetes table, scaled and without a header, from
https://github.com/hunkim/DeepLearningZeroToAll. Needs torch.
"""

import hashlib
import sys

import torch
from torch import nn

import feedline as fl


def model_fn(params):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    return net, optimizer, nn.BCEWithLogitsLoss(), torch.optim.lr_scheduler.StepLR(optimizer, 400)


rows = fl.read_csv(sys.argv[1], header=False, dtype="float32").as_tuple(slice(0, 8), ["c8"])
estimator = fl.Estimator(model_fn, sys.argv[2], checkpoint_every=50)
print("starting at step", estimator.step, flush=True)
estimator.train(rows.shuffle(100).batch(32).prefetch(), max_steps=1000)

weights = nn.utils.parameters_to_vector(estimator.model.parameters()).detach().numpy()
print("weights", hashlib.sha256(weights).hexdigest())
