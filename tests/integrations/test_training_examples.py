import csv
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from runpy import run_path

import pytest
import torch
from threadpoolctl import threadpool_limits
from trainer_jobs import PROCESSES

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """These models are tiny, and their threads would spin against other tests'."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with threadpool_limits(1):
        yield


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example in this process, and returns what it printed."""

    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return example


def test_the_demo_reads_digits(run):
    output = run("demo.py")
    assert "1,797 rows and 64 features" in output and "309,084 rows" in output
    assert "The other 29 batches equal" in output and float(output.split()[-1]) >= 0.95


def test_the_demo_on_housing(run, shared_data):
    output = run("demo.py", shared_data / "tabular/housing.csv", "median_house_value")
    assert "20,640 rows and 9 features" in output and float(output.split()[-1]) > 0.65


def test_diabetes(run, shared_data):
    output = run("diabetes_estimator.py", shared_data / "tabular/data-03-diabetes.csv")
    assert float(output.split()[1]) >= 0.75


def test_housing(shared_data):
    command = (
        sys.executable,
        EXAMPLES / "housing_frameworks.py",
        shared_data / "tabular/housing.csv",
    )
    output = subprocess.check_output(command, env=os.environ | {"KERAS_BACKEND": "jax"}, text=True)
    scores, digests = zip(*re.findall(r"R2 (\S+), batches (\w+)", output))
    assert (len(scores), len(set(digests))) == (3, 1)
    assert min(map(float, scores)) >= 0.65


def test_tagger(run, shared_data, tmp_path):
    output = run("wnut_tagger.py", shared_data / "text/wnut17", tmp_path)
    assert float(re.match(r"entity F1 (\S+) on 836 entities", output)[1]) > 0.1
    saved = fl.Estimator(dict, tmp_path)
    sentences = fl.read_conll(shared_data / "text/wnut17/wnut17train.conll")
    lengths = [len(tags.split()) for tags in saved.registered("latest").numpy()]
    assert lengths == [len(sentence["tags"]) for sentence in sentences]
    assert "the" in saved.registered("words")


def test_predictions_are_beside_their_labels(run, shared_data, tmp_path):
    source = shared_data / "tabular/test_tf_train_batch.csv"
    run("predictions_with_labels.py", source, tmp_path / "out.csv")
    given, written = (
        list(csv.DictReader(path.read_text().splitlines()))
        for path in (source, tmp_path / "out.csv")
    )
    assert [int(row["origin/row"]) for row in written] == list(range(4680))
    assert [float(row["label"]) for row in written] == [float(row["tensile"]) for row in given]
    # The model is a line, so each prediction shows which row's feature it was made from.
    points = sorted({(float(a["C"]), float(b["prediction"])) for a, b in zip(given, written)})
    (x0, y0), (x1, y1) = points[0], points[-1]
    assert y0 != y1
    assert [y for _, y in points] == pytest.approx(
        [y0 + (x - x0) * (y1 - y0) / (x1 - x0) for x, _ in points], abs=1e-6
    )


def survive_a_crash(data, folder, log):
    torch.set_num_threads(1)
    with open(log, "w") as sys.stdout:
        sys.argv[1:] = data, str(folder)
        run_path(str(EXAMPLES / "survive_a_crash.py"))


def test_three_kills_leave_the_same_weights(save, tmp_path):
    rows = [[(row * column) % 7 / 7 for column in range(8)] + [row % 2] for row in range(759)]
    data = save("".join(",".join(map(str, row)) + "\n" for row in rows))

    def printed(folder, fatal_step=None):
        """The step that a run started at, and its weights if it was not killed."""
        folder, log = tmp_path / folder, tmp_path / "log"
        (process := PROCESSES.Process(target=survive_a_crash, args=(data, folder, log))).start()
        while fatal_step and process.is_alive():
            if any(int(path.stem[-9:]) >= fatal_step for path in folder.glob("checkpoint-*")):
                process.kill()
            time.sleep(0.01)
        process.join()
        assert process.exitcode == (-signal.SIGKILL if fatal_step else 0)
        return [line.split()[-1] for line in log.read_text().splitlines()]

    runs = [printed("broken", step) for step in (100, 350, 600, None)]
    starts = [int(lines[0]) for lines in runs]
    assert starts[0] < starts[1] < starts[2] < starts[3] < 1000
    assert runs[-1][1] == printed("unbroken")[1]
