"""Predictions from a shuffled input on four threads, written in order beside their own labels.

    python examples/predictions_with_labels.py test_tf_train_batch.csv predictions.csv

The file is TensorFlow/demo_00/test_tf_train_batch.csv in
https://github.com/Asurada2015/Python-Data-Analysis-Learning-Notes. Needs scikit-learn.
"""

import sys

from sklearn.linear_model import SGDRegressor

import feedline as fl

batches = fl.read_csv(sys.argv[1]).as_tuple(["C"], "tensile").shuffle(1000).batch(100).prefetch()

with fl.options(threads=4, block_rows=500):
    estimator = fl.Estimator(lambda params: SGDRegressor(random_state=0)).train(batches, steps=200)
    print("wrote", *estimator.predict(batches, in_source_order=True).write_csv(sys.argv[2]))
