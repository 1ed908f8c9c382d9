import os
import pickle
import zipfile
from fractions import Fraction

import numpy as np
import pytest
import skops.io
from models import Recorder, batches, numbered
from sklearn.cluster import Birch
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

import feedline as fl


def test_a_classifier_learns_text_classes_that_the_first_batch_lacks(tmp_path):
    x, y = np.repeat(np.eye(3), 7, axis=0), np.repeat(["a", "b", "c"], 7)
    data = fl.from_tensor_slices((x, y[:, None]))

    def make():
        return fl.Estimator(lambda _: SGDClassifier("log_loss", random_state=0), tmp_path)

    make().train(data.repeat().batch(4), 60)
    result = make().evaluate(data.batch(4))
    loss = log_loss(y, make().model.predict_proba(x))
    assert result == pytest.approx({"accuracy": 1, "loss": loss, "count": 21})
    assert next(iter(make().predict(data.batch(21))))["prediction"].tolist() == y.tolist()


def test_a_regressor_resumes_exactly(tmp_path):
    data = fl.from_tensor_slices((np.eye(9), np.arange(9.0))).shuffle().batch(2)
    whole = fl.Estimator(lambda _: SGDRegressor(random_state=0)).train(data, 12)
    for _ in range(3):
        parts = fl.Estimator(lambda _: SGDRegressor(random_state=0), tmp_path).train(data, 4)
    assert parts.model.coef_.tolist() == whole.model.coef_.tolist()


POINTS = fl.from_tensor_slices((np.eye(8), np.arange(8) % 2)).batch(4)


class OwnClassifier(MLPClassifier):
    pass


def test_a_network_of_the_programs_own_class_resumes_exactly(tmp_path):
    def model_fn(_):
        return OwnClassifier(4, random_state=0)

    whole = fl.Estimator(model_fn).train(POINTS, 6)
    for _ in range(2):
        parts = fl.Estimator(model_fn, tmp_path).train(POINTS, 3)
    assert parts.model.coefs_[0].tolist() == whole.model.coefs_[0].tolist()


def test_a_checkpoint_runs_code_only_if_it_is_trusted(tmp_path):
    def opened(content, **given):
        with zipfile.ZipFile(path := next(tmp_path.glob("checkpoint-*"))) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, member in (members | {"model": content}).items():
                archive.writestr(name, member)
        return fl.Estimator(lambda _: SGDClassifier(), tmp_path, **given).model

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "marker",)

    model = fl.Estimator(lambda _: SGDClassifier(), tmp_path).train(POINTS).model
    with pytest.raises(TypeError, match=r"is a pickle.*allow='checkpoint_code'"):
        opened(pickle.dumps(MakesAFolder()))
    assert not (tmp_path / "marker").exists()
    older = opened(pickle.dumps(model), allow="checkpoint_code")
    assert older.coef_.tolist() == model.coef_.tolist()
    model.note = Fraction
    with pytest.raises(TypeError, match=r"would load fractions\.Fraction"):
        opened(skops.io.dumps(model))
    assert opened(skops.io.dumps(model), allow="checkpoint_code").note is Fraction


def test_a_model_that_only_a_pickle_can_hold_is_refused_before_training(tmp_path):
    def estimator(**given):
        return fl.Estimator(lambda _: Birch(n_clusters=None), tmp_path, **given)

    with pytest.raises(TypeError, match="only a pickle"):
        estimator().train(POINTS)
    estimator(allow="checkpoint_code").train(POINTS)
    assert len(estimator(allow="checkpoint_code").model.subcluster_centers_) == 8


def test_a_multilabel_classifier_learns():
    x = np.random.default_rng(0).normal(size=(64, 4))
    data = fl.from_tensor_slices((x, (x > 0).astype(int))).batch(32)
    estimator = fl.Estimator(lambda _: MLPClassifier(learning_rate_init=0.05, random_state=0))
    result = estimator.train(data, 40).evaluate(data)
    assert result["accuracy"] > 0.9 and 0 < result["loss"] < 0.1


def test_mistakes_say_what_to_write():
    with pytest.raises(TypeError, match=r"give it to fl\.Estimator"):
        SGDRegressor().fit(batches(), [1])
    with pytest.raises(TypeError, match="SGDClassifier"):
        fl.Estimator(lambda _: LogisticRegression()).train(batches)
    with pytest.raises(TypeError, match="one matrix"):
        fl.Estimator(lambda _: SGDRegressor()).train(batches().map(lambda x, y: ({"x": x}, y)))


def test_tensorboard_reads_the_metrics(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    data = numbered().batch(5)
    fl.Estimator(Recorder, tmp_path, checkpoint_every=150).train(data, 201).evaluate(data)
    training, evaluation = (EventAccumulator(str(tmp_path / f)).Reload() for f in ("", "eval"))
    assert [(e.step, e.value) for e in training.Scalars("loss")] == [
        (100, 7),
        (150, 7),
        (200, 7),
        (201, 2),
    ]
    assert all(0 < event.value < 1 for event in training.Scalars("input_wait"))
    assert all(event.value > 0 for event in training.Scalars("rows_per_second"))
    assert [(e.step, e.value) for e in evaluation.Scalars("loss")] == [(201, 4.5)]
