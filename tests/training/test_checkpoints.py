import collections
import io
import json
import os
import random
import warnings
import zipfile

import fsspec
import numpy as np
import pytest
from models import Recorder, batches, epochs, numbered

import feedline as fl


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("*checkpoint*"))


def seeded(params):
    random.seed(0)
    np.random.seed(0)
    return Recorder(params)


@pytest.mark.parametrize("crash", range(9))
def test_a_crash_at_any_step_changes_neither_batches_nor_random_numbers(tmp_path, crash):
    expected = fl.Estimator(seeded).train(batches, 9).model.state
    with pytest.raises(KeyboardInterrupt):
        fl.Estimator(seeded, tmp_path, {"fail_at": crash}, checkpoint_every=2).train(batches, 9)
    estimator = fl.Estimator(seeded, tmp_path, {"fail_at": crash})
    assert estimator.step == crash // 2 * 2
    estimator.model.fail_at = None
    assert estimator.train(batches, max_steps=9).model.state == expected


def test_a_loader_resumes_and_is_itself_left_alone(tmp_path):
    def loader():
        return fl.Loader(numbered(21).shuffle().filter(lambda x, y: x != 3).batch(6))

    given = loader()
    for _ in range(4):
        estimator = fl.Estimator(Recorder, tmp_path).train(given, 2)
    assert estimator.model.state["batches"] == [y.tolist() for _ in range(3) for _, y in given][:8]
    assert estimator.evaluate(loader)["count"] == 20
    assert len(list(estimator.predict(loader, in_source_order=True).unbatch())) == 20


@pytest.mark.parametrize(
    ("after", "told"),
    [
        ({"rate": 0.2, "layers": [1, 2]}, r"params\['rate'\] was 0.1 and is 0.2\."),
        ({"rate": 0.1, "layers": [1]}, r"params\['layers'\]\[1\] was 2 and is absent\."),
    ],
)
def test_changed_params_are_refused(tmp_path, after, told):
    def params(given):
        return given | {"words": fl.Vocabulary(["a"]), "loss": lambda: 0, "other": object()}

    before = {"rate": np.float64(0.1), "layers": (1, 2)}
    for _ in range(2):
        fl.Estimator(Recorder, tmp_path, params(before)).train(batches)
    with pytest.raises(ValueError, match=told):
        fl.Estimator(Recorder, tmp_path, params(after)).train(batches)
    fl.Estimator(Recorder, tmp_path, params(after), allow="new_params").train(batches)
    assert fl.Estimator(Recorder, tmp_path, params(after)).model.state["batches"] == epochs(3)


def test_a_table_encoder_is_kept_and_must_not_change(tmp_path):
    def encoder(*towns):
        return fl.TableEncoder({"town": fl.Vocabulary(towns)}, {"price": [0.5, 2.0]})

    for _ in range(2):
        estimator = fl.Estimator(Recorder, tmp_path)
        given = estimator.register("table", encoder("Oslo", "Lima"))
        estimator.train(batches)
    row, estimator = {"town": "Lima", "price": 1.0}, fl.Estimator(Recorder, tmp_path)
    assert estimator.registered("table")(row) == given(row)
    with pytest.raises(ValueError, match="encoder differs"):
        estimator.register("table", encoder("Lima", "Oslo"))


def test_the_best_checkpoint_outlasts_worse_ones_and_a_restart(tmp_path):
    def run(last):
        estimator = fl.Estimator(Recorder, tmp_path, checkpoint_every=2, keep_checkpoints=1)
        metrics = {"score": lambda labels, predictions: -abs(estimator.step - 4)}
        return estimator.train_and_evaluate(
            batches, numbered().batch(5), None, last, metrics=metrics, monitor="score", mode="max"
        )

    history = run(5) + run(8)
    assert [(r["step"], r["score"]) for r in history] == [
        (2, -2),
        (4, 0),
        (5, -1),
        (6, -2),
        (8, -4),
    ]
    assert checkpoints(tmp_path / "best") == ["checkpoint-000000004.zip"]
    assert fl.Estimator(Recorder, tmp_path / "best").model.state["batches"] == epochs(2)[:4]
    assert fl.Estimator(Recorder, tmp_path).model.state["batches"] == epochs(3)[:8]


def test_the_last_few_are_kept_and_drafts_removed(tmp_path):
    (tmp_path / ".checkpoint-000000002.zip.0123456789ab.new").touch()
    (tmp_path / "my-checkpoint.txt").touch()
    fl.Estimator(Recorder, tmp_path, checkpoint_every=2, keep_checkpoints=2).train(batches, 7)
    kept = ["checkpoint-000000006.zip", "checkpoint-000000007.zip", "my-checkpoint.txt"]
    assert checkpoints(tmp_path) == kept


def test_a_failed_save_leaves_the_earlier_checkpoint(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("disk full")

    fl.Estimator(Recorder, tmp_path, keep_checkpoints=1).train(batches, 1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(os, "replace", full)
        fl.Estimator(Recorder, tmp_path, keep_checkpoints=1).train(batches, 1)
    assert checkpoints(tmp_path) == ["checkpoint-000000001.zip"]


def test_a_damaged_checkpoint_falls_back_and_is_never_misread(tmp_path):
    fl.Estimator(Recorder, tmp_path, checkpoint_every=2).train(batches, 4)
    last = tmp_path / "checkpoint-000000004.zip"
    whole = last.read_bytes()
    places = [*range(0, len(whole), 211), *range(len(whole) - 200, len(whole))]
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in places]
    for content in [b"", whole[:-1], whole[: len(whole) // 2], *flipped]:
        last.write_bytes(content)
        with warnings.catch_warnings(record=True, action="always") as caught:
            estimator = fl.Estimator(Recorder, tmp_path)
        assert estimator.model.state["batches"] == epochs(2)[: 2 if caught else 4]
    last.write_bytes(whole[:100])
    with pytest.warns(fl.FeedlineWarning, match="4.zip.*damaged.*going back to checkpoint-0*2.zip"):
        estimator = fl.Estimator(Recorder, tmp_path)
    with pytest.raises(ValueError, match=r"step 4 in .* is damaged"):
        estimator.predict(batches)
    assert estimator.train(batches, max_steps=6).model.state["batches"] == epochs(2)
    assert estimator.evaluate(batches)["count"] == 10


def test_training_never_starts_over_because_of_damage(tmp_path):
    (tmp_path / "checkpoint-000000001.zip").write_bytes(b"PK")
    with pytest.raises(fl.DataError, match="no whole one is left"):
        fl.Estimator(Recorder, tmp_path)


def test_a_checkpoint_of_another_kind_of_model_is_refused(tmp_path):
    write_by_hand(tmp_path, model_kind="torch")
    with pytest.raises(ValueError, match="holds a torch model; for a new model, use a new"):
        fl.Estimator(Recorder, tmp_path).train(batches)


def test_a_url_with_storage_options(tmp_path):
    class Locked(type(fsspec.filesystem("memory"))):
        protocol = "locked"

        def __init__(self, key=None, **others):
            assert key == "secret"
            super().__init__(**others)

    fsspec.register_implementation("locked", Locked, clobber=True)
    for url, given in ("memory://", None), ("locked://", {"key": "secret"}):
        folder = url + tmp_path.name
        for _ in range(3):
            estimator = fl.Estimator(Recorder, folder, keep_checkpoints=2, storage_options=given)
            estimator.train(batches, 2).evaluate(batches)
        assert estimator.model.state["batches"] == epochs(2)
        store, path = fsspec.url_to_fs(folder, **given or {})
        assert len(store.glob(f"{path}/*checkpoint*")) == 2
        assert len(store.glob(f"{path}/**/events.out.tfevents.*")) == 6


# A custom model's state


def test_a_state_comes_back_with_its_types(tmp_path):
    state = {1: (np.float32(0.1), np.eye(2, dtype="f2")), "é": [None, 2**70, 0.1, True, "a"]}
    first = fl.Estimator(Recorder, tmp_path)
    first.model.state["extra"] = state
    first.train(batches)
    assert repr(fl.Estimator(Recorder, tmp_path).model.state["extra"]) == repr(state)


def test_a_state_that_would_not_come_back_is_refused(tmp_path):
    local = collections.namedtuple("Local", "a")
    for value in object(), np.array([None]), local(1), os.terminal_size((1, 2)):
        estimator = fl.Estimator(Recorder, tmp_path)
        estimator.model.state["extra"] = value
        with pytest.raises(TypeError, match="a saved state is made of"):
            estimator.train(batches)


# Registered objects


def test_registered_objects_come_back(tmp_path):
    first = fl.Estimator(Recorder, tmp_path)
    first.register("words", fl.Vocabulary(["a", "b"], numbering="keras"))
    first.register("stats", fl.Statistics.fit(fl.from_tensor_slices({"x": [1, 3]})))
    first.register("tags", fl.Variable(["", ""])).scatter_update([1], ["long\0"])
    first.train(batches)
    fl.Estimator(Recorder, tmp_path).train(batches)  # It registers nothing, and loses nothing.

    third = fl.Estimator(Recorder, tmp_path)
    assert third.register("tags", fl.Variable(["", ""])).numpy().tolist() == ["", "long\0"]
    assert third.registered("words").lookup(["b", "?"]).tolist() == [2, 0]
    assert third.registered("stats").mean == {"x": 2}
    third.register("words", fl.Vocabulary(["a", "b"], numbering="keras"))
    third.register("stats", fl.Statistics.fit(fl.from_tensor_slices({"x": [1, 3]})))


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("words", lambda: fl.Vocabulary(["b", "a"]), r"use estimator.registered\('words'\)"),
        ("words", lambda: fl.Vocabulary(["a", "b"], 1), "vocabulary differs"),
        ("counts", lambda: fl.Variable([0, 0, 0]), "variable differs"),
        ("counts", lambda: fl.Vocabulary(["a"]), "vocabulary differs"),
        ("../a", lambda: fl.Variable(0), "a name is"),
        ("other", lambda: [1], "takes an fl.Variable"),
    ],
)
def test_what_cannot_be_registered(name, make, message):
    estimator = fl.Estimator(Recorder)
    estimator.register("words", fl.Vocabulary(["a", "b"]))
    estimator.register("counts", fl.Variable([0, 0]))
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.register(name, make())


# The format

MANIFEST = {
    "format": "feedline.checkpoint",
    "version": 1,
    "step": 1,
    "epoch": 1,
    "inputs": [],
    "world_size": 1,
    "model_kind": "custom",
    "files": ["objects/0/statistics/stats", "random/0", "model"],
}
ADDED_IN_2 = {"version": 2, "params": {}, "results": None}
STATISTICS = '{"format": "feedline.statistics", "version": 1, "fields": {}}'
OUTLINE = {"dict": [["batches", {"list": [{"array": 0}]}], ["draws", {"tuple": [1.5, None]}]]}


def npz(outline, *arrays):
    file = io.BytesIO()
    np.savez(file, *arrays, outline=np.frombuffer(json.dumps(outline).encode(), np.uint8))
    return file.getvalue()


def write_by_hand(folder, **changes):
    python = {"tuple": [3, {"tuple": [*range(624), 624]}, None]}
    words = {"dict": [["key", {"array": 0}], ["pos", 624]]}
    numpy = {"dict": [["bit_generator", "MT19937"], ["state", words]]}
    generators = {"dict": [["python", python], ["numpy", numpy]]}
    with zipfile.ZipFile(folder / "checkpoint-000000001.zip", "w") as archive:
        archive.writestr("checkpoint.json", json.dumps(MANIFEST | changes))
        archive.writestr("model", npz(OUTLINE, np.array(7)))
        archive.writestr("random/0", npz(generators, np.arange(624, dtype=np.uint32)))
        archive.writestr("objects/0/statistics/stats", STATISTICS)


def test_version_1_is_read(tmp_path):
    write_by_hand(tmp_path)
    estimator = fl.Estimator(Recorder, tmp_path)
    assert (estimator.step, estimator.model.state) == (1, {"batches": [7], "draws": (1.5, None)})
    assert random.getstate()[1][:3] == tuple(np.random.get_state()[1][:3]) == (0, 1, 2)
    assert estimator.registered("stats").mean == {}
    estimator.model.state["draws"] = []
    assert estimator.train(batches).model.state["batches"][1:] == epochs(2)[3:]


def test_version_2_is_written(tmp_path, save):
    estimator = fl.Estimator(Recorder, tmp_path)
    estimator.register("stats", fl.Statistics.load(save(STATISTICS, "stats.json")))
    estimator.model.state_dict = lambda: {"batches": [np.array(7)], "draws": (1.5, None)}
    estimator.train(numbered().batch(10))
    with zipfile.ZipFile(tmp_path / "checkpoint-000000001.zip") as archive:
        assert json.loads(archive.read("checkpoint.json")) == MANIFEST | ADDED_IN_2
        assert archive.read("objects/0/statistics/stats").decode() == STATISTICS
        model = np.load(io.BytesIO(archive.read("model")))
    assert (json.loads(model["outline"].tobytes()), model["arr_0"]) == (OUTLINE, 7)


def test_a_later_version_is_refused_and_not_taken_for_damage(tmp_path):
    write_by_hand(tmp_path, version=3)
    with pytest.raises(ValueError, match="format version 3.*upgrade Feedline"):
        fl.Estimator(Recorder, tmp_path)
