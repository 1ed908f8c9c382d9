"""The whole job on a real table: a look at it, its speed, a resume, and a trained model.

    python examples/demo.py [CSV LABEL]

With no arguments it learns to read the 1,797 handwritten digits that scikit-learn ships as a CSV
file. A label of text or with few values is classified, and any other is predicted as a number.
"""

import json
import math
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier, MLPRegressor

import feedline as fl

STEPS, MOST_CLASSES, FEATURES_SHOWN = 1000, 20, 4
TIMED_CELLS = 20_000_000  # A smaller table would mostly time the start of a pass.


def show_speed(table: fl.Dataset, label: str, folder: str) -> None:
    copies = math.ceil(TIMED_CELLS / (table.count() * len(table.element_spec)))
    paths = table.repeat(copies).write_csv(f"{folder}/csv/part", shards=4, escape_formulas=False)
    size, count = sum(Path(path).stat().st_size for path in paths), copies * table.count()
    print(f"\nSpeed on {copies:,} copies of the table: {count:,} rows, {size / 1e6:,.0f} MB of CSV")

    def report(job: str, began: float) -> None:
        seconds = time.perf_counter() - began
        print(f"  {job:<30}{seconds:6.2f} s{count / seconds:>14,.0f} rows/s")

    def read(rows: fl.Dataset) -> None:
        assert sum(len(batch[label]) for batch in rows.shuffle(10_000).batch(1024)) == count

    began = time.perf_counter()
    read(fl.read_csv(paths))
    report("CSV to shuffled batches", began)

    began = time.perf_counter()
    shards = fl.read_csv(paths).write_tfrecord(f"{folder}/records/part", shards=4)
    report("CSV to TFRecord shards", began)

    began = time.perf_counter()
    read(fl.read_tfrecord(shards))
    report("TFRecord to shuffled batches", began)


def check_resume(table: fl.Dataset) -> None:
    batches = table.shuffle().batch(32).with_origin()
    whole = list(batches.iterator(epoch=0))
    done = len(whole) // 2

    with batches.iterator(epoch=0) as interrupted:
        for _ in range(done):
            next(interrupted)
        saved = json.dumps(interrupted.state_dict())

    resumed = batches.iterator()
    resumed.load_state_dict(json.loads(saved))
    np.testing.assert_equal(list(resumed), whole[done:])
    print(f"\nStopped after {done:,} batches, and resumed from {len(saved):,} bytes of JSON")
    print(f"  The other {len(whole) - done:,} batches equal those of an uninterrupted run")


def train_and_score(table: fl.Dataset, label: str) -> None:
    train, test = table.split([0.8, 0.2])
    statistics = fl.Statistics.fit(train)
    labels = table.select(label).batch(table.count()).get_single_element()[label]
    classify = labels.dtype.kind not in "if" or len(np.unique(labels)) <= MOST_CLASSES

    def encode(batch: dict) -> tuple:
        """Numbers are standardised, with blanks at the mean, and text is one-hot."""
        parts = statistics.transform(batch, missing=0, one_hot=True)
        scaled = parts.pop(label)
        return np.column_stack(list(parts.values())), batch[label] if classify else scaled

    print(f"\nTraining a small network for {STEPS:,} steps to predict {label!r}")
    network = MLPClassifier if classify else MLPRegressor
    estimator = fl.Estimator(lambda params: network(random_state=0))
    estimator.train(train.map_batches(encode).cache().shuffle().batch(200), STEPS)
    metrics = {} if classify else {"R²": r2_score}
    results = estimator.evaluate(test.map_batches(encode).batch(1024), metrics=metrics)
    score = "accuracy" if classify else "R²"
    print(f"  Its {score} on {results['count']:,} held-out rows is {results[score]:.3f}")


def main(table: fl.Dataset, label: str) -> None:
    features = list(table.drop(label).element_spec)
    print(f"The table has {table.count():,} rows and {len(features)} features. It begins:\n")
    print(table.select(label, *features[:FEATURES_SHOWN]).head())
    with tempfile.TemporaryDirectory() as folder:
        show_speed(table, label, folder)
    check_resume(table)
    train_and_score(table, label)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            digits = files("sklearn.datasets.data") / "digits.csv.gz"
            names = [*(f"pixel_{n}" for n in range(64)), "digit"]
            main(fl.read_csv(str(digits), names=names), "digit")
        case [path, label]:
            main(fl.read_csv(path), label)
        case _:
            sys.exit(__doc__)
