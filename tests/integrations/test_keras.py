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


def recording_model():
    """Its `seen` lists the labels of each training batch."""
    import keras

    class Seen(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.model.reset_metrics()

        def on_train_batch_end(self, batch, logs=None):
            seen.append(round(logs["loss"]))

    layers = keras.layers
    model = keras.Sequential([layers.Embedding(2, 1), layers.GlobalAveragePooling1D()])
    model.compile("sgd", lambda labels, outputs: labels + 0 * outputs)
    return model, Seen(), (seen := [])


def numbered(count):
    """Batches of one row, whose widths begin 1, 1 and whose label is its number."""
    return fl.range(count).map(lambda n: (np.ones(1 + n // 10, "i4"), np.array([n], "f4")))


def labels_of(batches, epochs):
    return [int(y[0, 0]) for epoch in range(epochs) for _, y in batches.iterator(epoch)]


@pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")
@pytest.mark.parametrize(("epochs", "steps"), [(3, None), (6, 6)])
def test_fit_sees_each_epoch_in_order_and_validates_on_all_widths(epochs, steps):
    model, callback, seen = recording_model()
    train, held_out = numbered(12).shuffle().padded_batch(1), numbered(13).padded_batch(2)
    history = model.fit(
        train.to_keras(),
        validation_data=held_out.to_keras(),
        epochs=epochs,
        steps_per_epoch=steps,
        callbacks=[callback],
        verbose=0,
    )
    assert seen == labels_of(train, 3)
    assert history.history["val_loss"] == pytest.approx([6] * epochs)
    assert model.predict(held_out.to_keras(), verbose=0).shape == (13, 1)


def test_epochs_of_varying_length_lose_no_batch():
    model, callback, seen = recording_model()
    train = numbered(40).shuffle().take(20).filter(lambda x, y: y[0] % 2 == 0).padded_batch(1)
    lengths = [len(list(train.iterator(epoch))) for epoch in range(4)]
    assert len(set(lengths)) > 1
    model.fit(train.to_keras(), epochs=4, callbacks=[callback], shuffle=False, verbose=0)
    assert seen == labels_of(train, 9)[: 4 * lengths[0]]


def test_an_endless_dataset_goes_on_across_epochs():
    model, callback, seen = recording_model()
    train = numbered(5).shuffle().repeat().padded_batch(1)
    settings = {"epochs": 3, "steps_per_epoch": 4, "shuffle": False, "verbose": 0}
    model.fit(train.to_keras(), callbacks=[callback], **settings)
    assert seen == labels_of(train.take(12), 1)


def test_text_reaches_the_model_or_is_refused_by_name():
    import keras

    batches = fl.from_tensor_slices({"town": ["Lima", "Oslo", "é"]}).batch(2).to_keras()
    if keras.backend.backend() != "tensorflow":
        with pytest.raises(TypeError, match="field 'town'.*fl.Vocabulary"):
            batches[0]
        return
    town = keras.Input((), dtype="string", name="town")
    model = keras.Model({"town": town}, keras.layers.StringLookup(vocabulary=["é", "Lima"])(town))
    assert model.predict(batches, verbose=0).tolist() == [2, 0, 1]


def test_fit_on_a_dataset_names_to_keras():
    with pytest.raises(AttributeError, match=r"to_keras\(\)"):
        model_fn({}).fit(ROWS.batch(5))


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


def test_the_estimator_keeps_bfloat16_and_evaluates_any_width(tmp_path):
    import keras

    def half(_):
        embedding = keras.layers.Embedding(2, 1, dtype="bfloat16")
        model = keras.Sequential([embedding, keras.layers.GlobalAveragePooling1D()])
        model.compile("sgd", lambda labels, outputs: labels + 0 * outputs)
        return model

    batches = numbered(12).padded_batch(5)
    trained, restored = fl.Estimator(half, tmp_path).train(batches, 1), fl.Estimator(half, tmp_path)
    assert restored.model.get_weights()[0].tobytes() == trained.model.get_weights()[0].tobytes()
    assert restored.evaluate(batches) == pytest.approx({"loss": 5.5, "count": 12})


def test_a_model_must_be_compiled():
    import keras

    with pytest.raises(ValueError, match=r"call model\.compile"):
        fl.Estimator(lambda _: keras.Sequential()).train(ROWS.batch(1))


def test_on_the_jax_backend():
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not backend"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
