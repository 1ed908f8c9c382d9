import csv
import subprocess
import sys
import time

import numpy as np
import pytest
from models import Recorder, batches, epochs, numbered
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


def test_another_input_starts_at_its_top_unless_a_checkpoint_is_being_resumed(tmp_path):
    expected, other = [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]], numbered().batch(5)
    assert trained_on(fl.Estimator(Recorder).train(batches, 1).train(other))[1:] == expected
    fl.Estimator(Recorder, tmp_path).train(batches, 1)
    with pytest.raises(ValueError, match=r"another input.*allow='new_input'"):
        fl.Estimator(Recorder, tmp_path).train(other)
    allowed = fl.Estimator(Recorder, tmp_path, allow="new_input")
    assert trained_on(allowed.train(other))[1:] == expected


def test_batches_from_a_generator_are_accepted():
    given = fl.from_generator(lambda: [(np.ones((2, 3)), np.array([4, 5]))])
    estimator = fl.Estimator(Recorder).train(given)
    assert trained_on(estimator) == [[4, 5]]
    assert next(iter(estimator.predict(given)))["origin"]["row"].tolist() == [0, 0]


@pytest.mark.parametrize("wrap", [lambda batches: batches, fl.Loader])
def test_a_loss_that_is_not_finite_stops_training_and_names_the_rows(save, tmp_path, wrap):
    path = save("x,y\n" + "".join(f"{n},{'inf' if n == 7 else 0.5}\n" for n in range(12)))
    estimator = fl.Estimator(Recorder, tmp_path / "m", checkpoint_every=1, keep_checkpoints=1)
    with pytest.raises(FloatingPointError, match=r"inf at step 3.*data.csv, rows 6, 7, 8$"):
        estimator.train(wrap(fl.read_csv(path).as_tuple("x", "y").batch(3)))
    assert fl.Estimator(Recorder, tmp_path / "m").step == estimator.step == 2


def test_the_progress_bar_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    fl.Estimator(Recorder).train(numbered().batch(5), 2)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")  # for rich before 14
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    fl.Estimator(Recorder).train(numbered().batch(5), 2)
    shown = capsys.readouterr().err
    assert all(part in shown for part in ["2/2", "loss 7 ", "rows/s", "% waiting for input"])


def test_the_estimator_imports_no_framework():
    code = "import sys, feedline; feedline.Estimator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "keras", "sklearn", "tensorflow", "torch"}.intersection(loaded)


# Evaluating


@pytest.mark.parametrize("size", [1, 3, 9, 20])
def test_evaluation_does_not_depend_on_the_batch_size(size):
    metrics = {
        "error": lambda labels, predictions: predictions - labels,
        "labels": lambda labels, _: {"median": np.median(labels), "ends": {"last": max(labels)}},
    }
    result = fl.Estimator(Recorder).evaluate(numbered().shuffle().batch(size), metrics=metrics)
    expected = {"loss": 4.5, "error": 40.5, "labels/median": 4.5, "labels/ends/last": 9}
    assert result == pytest.approx(expected | {"count": 10})


def test_a_folder_without_checkpoints_gives_no_results(tmp_path):
    estimator = fl.Estimator(Recorder, tmp_path)
    for use in estimator.evaluate, estimator.predict:
        with pytest.raises(FileNotFoundError, match=r"has no checkpoint.*allow='untrained'"):
            use(batches)
    assert fl.Estimator(Recorder, tmp_path, allow=["untrained"]).evaluate(batches)["count"] == 10
    with pytest.raises(ValueError, match="allow"):
        fl.Estimator(Recorder, allow="untraind")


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


def test_predictions_for_each_token_are_written_at_their_own_widths(tmp_path):
    estimator = fl.Estimator(Recorder)
    estimator.model.predict = lambda ids: np.stack([ids, -ids], axis=-1)
    padded = fl.from_tensor_slices([[1], [2], [3, 4]]).padded_batch(2)
    written = fl.read_parquet(estimator.predict(padded).write_parquet(tmp_path / "out"))
    expected = [[[1, -1]], [[2, -2]], [[3, -3], [4, -4]]]
    assert [row["prediction"].tolist() for row in written] == expected


@pytest.mark.parametrize("wrap", [lambda batches: batches, fl.Loader])
def test_predictions_carry_an_id_that_the_model_does_not_get(wrap, tmp_path):
    rows = fl.from_tensor_slices({"name": list("abcde"), "x": np.arange(5), "y": np.arange(5) + 7})
    predict = fl.Estimator(Recorder).predict
    labelled = predict(wrap(rows.as_tuple("name", "x", "y").shuffle().batch(2)), with_id=True)
    found = sorted((r["id"], r["prediction"], r["label"]) for r in labelled.to_arrow().to_pylist())
    assert found == [(name, 10 * n, n + 7) for n, name in enumerate("abcde")]

    pairs = wrap(rows.as_tuple({"name": "name", "y": "y"}, "x").shuffle().batch(2))
    with open(predict(pairs, with_id=True, in_source_order=True).write_csv(tmp_path / "o")[0]) as f:
        found = [(r["id/name"], r["prediction"], r.get("label")) for r in csv.DictReader(f)]
    assert found == [(name, str(10 * n), None) for n, name in enumerate("abcde")]
    with pytest.raises(TypeError, match=r"takes \(id, features\)"):
        list(predict(wrap(rows.batch(2)), with_id=True))


def test_a_model_must_predict_for_each_row():
    estimator = fl.Estimator(Recorder)
    estimator.model.predict = lambda features: features[:1]
    with pytest.raises(ValueError, match=r"each of 4 rows, but gave shape \(1,\)"):
        list(estimator.predict(batches))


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
        (lambda e: fl.Estimator(lambda _: None).train(batches), "model_fn must return"),
        (lambda e: fl.Estimator(Recorder({})), "expected a function"),
        (lambda e: fl.Estimator(lambda features, labels, mode, params: 0), "takes only params"),
        (lambda e: e.train(fl.Loader(batches(), rank=0, world_size=2)), "leave out rank="),
        (lambda e: e.train_and_evaluate(batches, batches, monitor="r2"), "pass mode='max'"),
        (lambda e: e.train_and_evaluate(batches, batches, monitor="a_loss"), r"gives \['loss'"),
    ],
)
def test_mistakes_say_what_to_write(mistake, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        mistake(fl.Estimator(Recorder))


def test_a_batch_whose_rows_all_fail_is_no_step(tmp_path):
    def sound(x, y):
        if x in (0, 1, 4, 5, 7):
            raise ValueError("damaged")
        return x, y

    def loader():
        return fl.Loader(numbered().map(sound).ignore_errors().batch(2))

    with pytest.warns(fl.FeedlineWarning, match="skipped"):
        fl.Estimator(Recorder, tmp_path).train(loader, steps=1)
        resumed = fl.Estimator(Recorder, tmp_path).train(loader)
    assert trained_on(resumed) == [[2, 3], [6], [8, 9]]
    assert resumed.step == 3


def test_only_pytorch_trains_on_several_ranks(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="one of 2 ranks"):
        fl.Estimator(Recorder).train(batches)


def test_tasks_of_srun_with_no_address_to_meet_at_train_alone(monkeypatch):
    for name, value in {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert trained_on(fl.Estimator(Recorder).train(batches)) == epochs(1)
    with pytest.raises(ValueError, match="set MASTER_ADDR"):
        fl.Estimator(Recorder).train(numbered().distribute().batch(2))
