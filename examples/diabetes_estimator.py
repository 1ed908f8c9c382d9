"""Logistic regression on a CSV file, through the Estimator.

    python examples/diabetes_estimator.py data-03-diabetes.csv

The file is the Pima diabetes table, scaled and without a header, from
https://github.com/hunkim/DeepLearningZeroToAll. Needs scikit-learn.
"""

import sys

from sklearn.linear_model import SGDClassifier

import feedline as fl


def model_fn(params):
    return SGDClassifier("log_loss", learning_rate="constant", eta0=0.01, random_state=0)


rows = fl.read_csv(sys.argv[1], header=False).as_tuple(slice(0, 8), "c8")
train, test = rows.split([0.7, 0.3])

estimator = fl.Estimator(model_fn).train(train.shuffle().batch(64), steps=500)
for part, name in (rows, "rows of the whole file"), (test, "held-out rows"):
    result = estimator.evaluate(part.batch(64))
    print(f"accuracy {result['accuracy']:.3f} on {result['count']} {name}")
