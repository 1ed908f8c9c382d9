"""Small models and inputs for the Estimator's tests."""

import random

import numpy as np

import feedline as fl


class Recorder:
    """Follows the model protocol. It remembers its batches, and predicts ten times the feature."""

    def __init__(self, params):
        self.state = {"batches": [], "draws": []}
        self.fail_at = params.get("fail_at")

    def train_step(self, features, labels):
        if len(self.state["batches"]) == self.fail_at:
            self.fail_at = None
            raise KeyboardInterrupt
        self.state["batches"].append(labels.tolist())
        self.state["draws"].append((random.random(), np.random.normal()))
        return labels.mean()

    def test_step(self, features, labels):
        return {"loss": labels.mean()}

    def predict(self, features):
        return (features["x"] if isinstance(features, dict) else features) * 10

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def numbered(rows=10):
    return fl.from_tensor_slices((np.arange(rows), np.arange(rows)))


def batches():
    return numbered().shuffle(4).batch(4)


def epochs(count):
    """The labels of `batches()` over some epochs."""
    return [y.tolist() for epoch in range(count) for _, y in batches().iterator(epoch)]
