"""Rows come in file order, however many threads read them.

    python examples/file_order.py test_tf_train_batch.csv

The file is TensorFlow/demo_00/test_tf_train_batch.csv in
github.com/Asurada2015/Python-Data-Analysis-Learning-Notes. Its first column, NUM, counts up.
"""

import csv
import sys

import numpy as np

import feedline as fl

RUNS = 200

with open(sys.argv[1], newline="") as file:
    expected = [float(row["NUM"]) for row in csv.DictReader(file)]

batches = fl.read_csv(sys.argv[1], columns=["NUM"]).batch(400)
with fl.options(threads=4, block_rows=16):
    runs = (np.concatenate([batch["NUM"] for batch in batches]) for _ in range(RUNS))
    print(f"{sum(np.array_equal(run, expected) for run in runs)} of {RUNS} runs in file order")
