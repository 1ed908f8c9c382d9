import csv
import subprocess
import sys
import time

import numpy as np
import pytest
from models import Recorder, batches, epochs, numbered
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss, r2_score
from support import everywhere

import feedline as fl


def trained_on(estimator):
    return estimator.model.state["batches"]


# Training


@pytest.mark.parametrize("source", [batches, batches()])
def test_steps_count_on_and_max_steps_in_all(source):
    estimator = fl.Estimator(Recorder)
    assert estimator.train(source, steps=2).train(source, steps=5).step == 7
    assert estimator.train(source, max_steps=8).train(source, max_steps=3).step == 8
    assert trained_on(estimator) == epochs(3)[:8]


@pytest.mark.parametrize(("steps", "total"), [(0, 3), (1, 3), (3, 6)])
def test_without_steps_training_ends_with_the_epoch(steps, total):
    estimator = fl.Estimator(Recorder).train(batches, steps).train(batches)
    assert trained_on(estimator) == epochs(2)[:total]


def test_an_interrupted_call_is_continued_at_its_batch():
    estimator = fl.Estimator(Recorder, params={"fail_at": 5}, checkpoint_every=4)
    with pytest.raises(KeyboardInterrupt):
        estimator.train(batches, max_steps=9)
    assert trained_on(estimator.train(batches, max_steps=9)) == epochs(3)


def test_another_input_starts_at_its_top_with_a_warning():
    estimator = fl.Estimator(Recorder).train(batches, 1)
    with pytest.warns(fl.FeedlineWarning, match="start of an epoch.*input differs"):
        estimator.train(numbered().batch(5))
    assert trained_on(estimator)[1:] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_batches_from_a_generator_are_accepted():
    given = fl.from_generator(lambda: [(np.ones((2, 3)), np.array([4, 5]))])
    estimator = fl.Estimator(Recorder).train(given)
    assert trained_on(estimator) == [[4, 5]]
    assert next(iter(estimator.predict(given)))["origin"]["row"].tolist() == [0, 0]


def test_a_loss_that_is_not_a_number_warns():
    with pytest.warns(fl.FeedlineWarning, match="loss is nan at step 1"):
        fl.Estimator(Recorder).train(fl.from_tensor_slices(([1], [np.nan])).batch(1))


def test_the_progress_bar_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    fl.Estimator(Recorder).train(numbered().batch(5), 2)
    assert capsys.readouterr() == ("", "")
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    fl.Estimator(Recorder).train(numbered().batch(5), 2)
    shown = capsys.readouterr().err
    assert all(part in shown for part in ["2/2", "loss 7 ", "rows/s", "% waiting for input"])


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


def test_the_estimator_imports_no_framework():
    code = "import sys, feedline; feedline.Estimator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "keras", "sklearn", "tensorflow", "torch"}.intersection(loaded)


# Evaluating


@pytest.mark.parametrize("size", [1, 3, 9, 20])
def test_evaluation_does_not_depend_on_the_batch_size(size):
    metrics = {"r2": r2_score, "error": lambda labels, predictions: predictions - labels}
    result = fl.Estimator(Recorder).evaluate(numbered().shuffle().batch(size), metrics=metrics)
    r2 = r2_score(range(10), range(0, 100, 10))
    assert result == pytest.approx({"loss": 4.5, "r2": r2, "error": 40.5, "count": 10})


def test_evaluating_a_folder_without_checkpoints_warns(tmp_path):
    with pytest.warns(fl.FeedlineWarning, match="has no checkpoint"):
        fl.Estimator(Recorder, tmp_path).evaluate(batches)


# Predicting


@pytest.fixture
def files(save):
    """Listed out of alphabetical order. Each label is its row's number."""
    return [
        save("x,y\n" + "".join(f"{base + n},{n}\n" for n in range(size)), name)
        for name, base, size in [("c.csv", 0, 40), ("a.csv", 100, 3), ("b.csv", 200, 25)]
    ]


def jumbled(files):
    def slowly(row):
        time.sleep(0.001 * (row["x"] % 7 == 0))
        return {"x": row["x"]}, row["y"]

    return fl.read_csv(files, cycle_length=3).shuffle(10).map(slowly, 4).batch(8).prefetch()


def test_each_prediction_has_its_own_origin_and_label(files):
    rows = everywhere(fl.Estimator(Recorder).predict(jumbled(files)).unbatch())
    assert len({row["prediction"] for row in rows}) == len(rows) == 68
    for row in rows:
        assert row["label"] == row["origin"]["row"]
        assert row["prediction"] == 10 * (100 * files.index(row["origin"]["file"]) + row["label"])


def test_predictions_are_written_in_source_order(files, tmp_path):
    expected = [(f, n) for f, size in zip(files, [40, 3, 25]) for n in range(size)]
    ordered = fl.Estimator(Recorder).predict(jumbled(files), in_source_order=True)
    assert [tuple(row["origin"].values()) for row in everywhere(ordered.unbatch())] == expected
    with open(ordered.write_csv(tmp_path / "out.csv")[0]) as file:
        assert [(row["origin/file"], int(row["label"])) for row in csv.DictReader(file)] == expected
    written = fl.read_parquet(ordered.write_parquet(tmp_path / "out"))
    assert [(row["origin/file"], row["origin/row"]) for row in written] == expected


def test_source_order_with_repeats_padding_and_no_labels():
    padded = fl.from_tensor_slices([[1], [2, 2], [3]]).shuffle().repeat(2).padded_batch(1)
    (batch,) = everywhere(fl.Estimator(Recorder).predict(padded, in_source_order=True))
    assert list(batch) == ["origin", "prediction"]
    assert batch["prediction"] == [[10], [10], [20, 20], [20, 20], [30], [30]]


def test_a_model_must_predict_for_each_row():
    estimator = fl.Estimator(Recorder)
    estimator.model.predict = lambda features: features[:1]
    with pytest.raises(ValueError, match=r"each of 4 rows, but gave shape \(1,\)"):
        list(estimator.predict(batches))


# scikit-learn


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


# Mistakes


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda e: e.train(numbered()), r"single rows; end it with \.batch"),
        (lambda e: e.train(fl.from_tensor_slices((np.eye(3), np.eye(3)))), "single rows"),
        (lambda e: list(e.predict(numbered())), "single rows"),
        (lambda e: e.train(fl.from_tensor_slices({"a": [1]}).batch(1)), r"\['a'\].*as_tuple"),
        (lambda e: e.train(fl.range(4).batch(2)), r"must be \(features, labels\)"),
        (lambda e: e.train((np.eye(2), np.eye(2))), "from_tensor_slices"),
        (lambda e: e.train(lambda: None), "not NoneType"),
        (lambda e: e.train(batches().repeat()), "endless; pass steps="),
        (lambda e: e.train(batches, 1, 1), "not both"),
        (lambda e: e.train(numbered().batch(11, drop_remainder=True), 5), "no batches"),
        (lambda e: e.evaluate(batches().repeat()), "endless.*leave out repeat"),
        (lambda e: e.evaluate(batches().take(0)), "no batches"),
        (lambda e: e.predict(batches().repeat(), in_source_order=True), "endless"),
        (lambda e: SGDRegressor().fit(batches(), [1]), "give it to fl.Estimator"),
        (lambda e: fl.Estimator(SGDRegressor()), "expected a function"),
        (lambda e: fl.Estimator(lambda _: None).train(batches), "model_fn must return"),
        (lambda e: fl.Estimator(lambda _: LogisticRegression()).train(batches), "SGDClassifier"),
        (
            lambda e: fl.Estimator(lambda _: SGDRegressor()).train(
                batches().map(lambda x, y: ({"x": x}, y))
            ),
            "one matrix",
        ),
    ],
)
def test_mistakes_say_what_to_write(mistake, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        mistake(fl.Estimator(Recorder))


def test_only_pytorch_trains_on_several_ranks(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="one of 2 ranks"):
        fl.Estimator(Recorder).train(batches)
