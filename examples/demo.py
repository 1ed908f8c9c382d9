"""The whole job on a real table: CSV to shards, back to batches, and a model trained on them.

    python examples/demo.py [CSV LABEL]

With no arguments it uses the RAND Health Insurance Experiment table that statsmodels ships, and
predicts the number of doctor visits. Those are mostly chance, so its R² is low for any model.
"""

import sys
import tempfile
import time
from importlib.resources import files

import numpy as np
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor

import feedline as fl

EPOCHS = 10


def main(path: str, label: str) -> None:
    table = fl.read_csv(path)
    print(table)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        shards = table.shuffle().write_tfrecord(f"{folder}/rows", shards=4, compression="gzip")
        writing = time.perf_counter() - began

        rows, began = fl.read_tfrecord(shards, cycle_length=4), time.perf_counter()
        count = sum(len(batch[label]) for batch in rows.batch(1024))
        reading = time.perf_counter() - began
        print(f"Wrote {count:,} rows to {len(shards)} shards at {count / writing:,.0f} rows/s")
        print(f"Read them back at {count / reading:,.0f} rows/s")

        train, test = rows.split([0.8, 0.2])
        statistics = fl.Statistics.fit(train)

        def encode(batch: dict) -> tuple:
            """Numbers are standardised, with blanks at the mean, and text is one-hot."""
            parts = statistics.transform(batch, missing=0, one_hot=True)
            y = parts.pop(label)
            return np.column_stack(list(parts.values())), y

        model = MLPRegressor(hidden_layer_sizes=(64,), random_state=0)
        for x, y in train.map_batches(encode).shuffle(10_000).repeat(EPOCHS).batch(200, True):
            model.partial_fit(x, y)
        x, y = next(iter(test.map_batches(encode).batch(count)))
        print(f"R² on {len(y):,} held-out rows: {r2_score(y, model.predict(x)):.3f}")


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:] or (str(files("statsmodels.datasets.randhie") / "randhie.csv"), "mdvis"))
