"""These run on Keras's default backend, and again on JAX in a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import r2_score

import feedline as fl

X = np.random.default_rng(0).normal(size=(10, 2)).astype("f")
Y = X.sum(axis=1, keepdims=True)
ROWS = fl.from_tensor_slices((X, Y))


def model_fn(params):
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=[keras.metrics.R2Score()])
    return model


def test_keras_fits_evaluates_and_predicts_from_a_generator():
    model, batches = model_fn({}), ROWS.batch(5)
    endless = batches.repeat()
    model.fit((b for b in endless), epochs=2, steps_per_epoch=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 4
    predicted = model.predict((b for b in ROWS.batch(3)), verbose=0)
    loss, _ = model.evaluate((b for b in ROWS.batch(3)), verbose=0)
    assert predicted == pytest.approx(model.predict_on_batch(X), abs=1e-5)
    assert loss == pytest.approx(np.mean((predicted - Y) ** 2), rel=1e-4)


def test_the_estimator_resumes_dropout_and_the_optimizer_exactly(tmp_path):
    batches = ROWS.shuffle().batch(5)
    whole = fl.Estimator(model_fn).train(batches, 6)
    for _ in range(2):
        parts = fl.Estimator(model_fn, tmp_path).train(batches, 3)
    for ours, theirs in zip(parts.model.get_weights(), whole.model.get_weights(), strict=True):
        assert ours.tobytes() == theirs.tobytes()

    restored = fl.Estimator(model_fn, tmp_path)
    (batch,) = restored.predict(ROWS.batch(10))
    loss, r2 = np.mean((batch["prediction"] - Y) ** 2), r2_score(Y, batch["prediction"])
    expected = {"loss": loss, "r2_score": r2, "count": 10}
    assert restored.evaluate(ROWS.batch(4)) == pytest.approx(expected, rel=1e-4)


def test_a_model_must_be_compiled():
    import keras

    with pytest.raises(ValueError, match=r"call model\.compile"):
        fl.Estimator(lambda _: keras.Sequential()).train(ROWS.batch(1))


def test_on_the_jax_backend():
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not backend"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout
