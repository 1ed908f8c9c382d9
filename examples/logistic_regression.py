"""Logistic regression in NumPy, from batches of 10.

    python examples/logistic_regression.py data-03-diabetes.csv

The file is the scaled Pima diabetes table in github.com/hunkim/DeepLearningZeroToAll.
"""

import sys

import numpy as np

import feedline as fl

rows = fl.read_csv(sys.argv[1], header=False, dtype="float32").as_tuple(slice(0, 8), -1)

weights, bias = np.zeros(8), 0.0
for x, y in rows.shuffle(1000).repeat().batch(10).take(10_001):
    error = 1 / (1 + np.exp(-(x @ weights + bias))) - y
    weights -= 0.1 * error @ x / len(y)
    bias -= 0.1 * error.mean()

right = np.concatenate([(x @ weights + bias > 0) == y for x, y in rows.batch(256)])
print(f"accuracy on {len(right)} rows: {right.mean():.3f}")
