"""One TFRecord pipeline feeds the same batches to PyTorch, JAX and Keras.

    python examples/housing_frameworks.py housing.csv

The file is California housing, datasets/housing/housing.csv in
https://github.com/ageron/handson-ml2. Needs torch, jax, keras and scikit-learn.
"""

import hashlib
import sys
import tempfile

import jax
import keras
import numpy as np
import torch
from sklearn.metrics import r2_score

import feedline as fl

LABEL, EPOCHS = "median_house_value", 6


def with_torch(batches, width):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(width, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(net.parameters(), 0.03)
    for x, y in noted(batches.to_torch()):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
    return lambda x: net(torch.from_numpy(x)).detach()


def with_jax(batches, width):
    def net(p, x):
        return jax.nn.relu(x @ p[0] + p[1]) @ p[2] + p[3]

    @jax.jit
    def step(p, x, y):
        slopes = jax.grad(lambda p: ((net(p, x) - y) ** 2).mean())(p)
        return jax.tree.map(lambda weight, slope: weight - 0.03 * slope, p, slopes)

    random = np.random.default_rng(0)
    p = [random.normal(0, 0.15, shape) for shape in [(width, 64), 64, (64, 1), 1]]
    for x, y in noted(batches.to_jax()):
        p = step(p, x, y)
    return lambda x: net(p, x)


def with_keras(batches, width):
    keras.utils.set_random_seed(0)
    net = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    net.compile(keras.optimizers.SGD(0.03), "mse")
    net.fit(noted(batches), shuffle=False, verbose=0)
    return net.predict_on_batch


def noted(batches):
    """Passes batches on, and adds their bytes to the digest."""
    for x, y in batches:
        digest.update(np.asarray(x).tobytes() + np.asarray(y).tobytes())
        yield x, y


def prepare(rows):
    rows = stats.transform(rows, missing=0, one_hot=True)
    label = rows.pop(LABEL)
    return np.column_stack([rows[name] for name in sorted(rows)]).clip(-5, 5), label[:, None]


with tempfile.TemporaryDirectory() as folder:
    shards = fl.read_csv(sys.argv[1]).shuffle().write_tfrecord(f"{folder}/housing", shards=8)
    train, test = fl.read_tfrecord(shards, cycle_length=8).split([0.8, 0.2])
    stats = fl.Statistics.fit(train)
    x, y = next(iter(test.map_batches(prepare).batch(10_000)))
    for fit in with_torch, with_jax, with_keras:
        digest = hashlib.sha256()
        predict = fit(train.map_batches(prepare).shuffle().repeat(EPOCHS).batch(128), x.shape[1])
        print(
            f"{fit.__name__}: R2 {r2_score(y, predict(x)):.3f}, batches {digest.hexdigest()[:12]}"
        )
