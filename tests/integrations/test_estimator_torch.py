import io
import zipfile
from collections import OrderedDict
from fractions import Fraction

import numpy as np
import pytest
import torch
from models import Recorder
from torch import nn

import feedline as fl

X = np.random.default_rng(0).normal(size=(10, 2)).astype("f")
Y = X.sum(axis=1, keepdims=True)
ROWS = fl.from_tensor_slices(({"x": X}, Y))


class Net(nn.Sequential):
    def forward(self, features):
        return super().forward(features["x"])


def model_fn(params):
    torch.manual_seed(0)
    net = Net(nn.Linear(2, params.get("width", 8)), nn.Dropout(0.5), nn.LazyLinear(1))
    net({"x": torch.zeros(1, 2)})
    optimizer = torch.optim.Adam(net.parameters(), 0.1)
    loss = nn.MSELoss(reduction=params.get("reduction", "mean"))
    return net, optimizer, loss, torch.optim.lr_scheduler.StepLR(optimizer, 4)


def weights(estimator):
    return nn.utils.parameters_to_vector(estimator.model.parameters()).tolist()


def test_optimizer_scheduler_and_dropout_resume_exactly(tmp_path):
    batches = ROWS.shuffle().batch(4)
    whole = fl.Estimator(model_fn).train(batches, 9)
    for _ in range(3):
        parts = fl.Estimator(model_fn, tmp_path).train(batches, 2)
        parts.evaluate(batches)
        parts.train(batches, 1)
    assert weights(parts) == weights(whole) != weights(fl.Estimator(model_fn))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_evaluation_is_without_dropout_and_weighs_the_short_batch(reduction):
    estimator = fl.Estimator(model_fn, params={"reduction": reduction}).train(ROWS.batch(4))
    predicted = np.concatenate([b["prediction"] for b in estimator.predict(ROWS.batch(3))])
    expected = {"loss": np.mean((predicted - Y) ** 2), "count": 10}
    assert estimator.evaluate(ROWS.batch(9)) == pytest.approx(expected, rel=1e-5)


def test_the_checkpoint_opens_in_pytorch_and_must_fit_the_model(tmp_path):
    estimator = fl.Estimator(model_fn, tmp_path).train(ROWS.batch(10))
    with zipfile.ZipFile(tmp_path / "checkpoint-000000001.zip") as archive:
        saved = torch.load(io.BytesIO(archive.read("model")), weights_only=True)
    assert list(saved) == ["module", "optimizer", "scheduler"]
    assert saved["module"]["0.weight"].equal(estimator.model[0].weight)
    with pytest.raises(ValueError, match="does not fit what model_fn returned"):
        fl.Estimator(model_fn, tmp_path, {"width": 9}).train(ROWS.batch(10))


@pytest.mark.parametrize("model", [nn.Linear(1, 1), (nn.Linear(1, 1), nn.MSELoss(), None)])
def test_a_module_needs_its_optimizer_and_loss(model):
    with pytest.raises(TypeError, match=r"\(module, optimizer, loss\)"):
        fl.Estimator(lambda _: model).train(ROWS.batch(1))


PAIRS = fl.from_tensor_slices((X, Y)).batch(5)


def simple(net, rate=0.01):
    return net, torch.optim.SGD(net.parameters(), rate), nn.MSELoss()


def test_numbers_from_numpy_load_and_other_objects_say_how(tmp_path):
    def cosine(_):
        torch.manual_seed(0)
        net, sgd, loss = simple(nn.Linear(2, 1), np.logspace(-2, -1, 2)[0])
        return net, sgd, loss, torch.optim.lr_scheduler.LambdaLR(sgd, lambda s: np.cos(s / 9))

    for last in 2, 4:
        parts = fl.Estimator(cosine, tmp_path).train(PAIRS, max_steps=last)
    assert weights(parts) == weights(fl.Estimator(cosine).train(PAIRS, 4))

    parts._adapter._optimizer.param_groups[0]["note"] = Fraction(1, 2)
    parts.train(PAIRS, 1)
    with pytest.raises(TypeError, match=r"fractions\.Fraction.*add_safe_globals"):
        fl.Estimator(cosine, tmp_path).evaluate(PAIRS)
    with torch.serialization.safe_globals([Fraction]):
        assert weights(fl.Estimator(cosine, tmp_path)) == weights(parts)


def test_a_custom_models_tensors_come_back_as_tensors(tmp_path):
    state = nn.BatchNorm1d(2).state_dict() | {
        "half": torch.eye(2, 3, dtype=torch.bfloat16).T,
        "learned": nn.Parameter(torch.ones(1)),
        "none": torch.zeros(0, 2),
    }
    estimator = fl.Estimator(Recorder, tmp_path)
    estimator.model.state["extra"] = state
    estimator.train(PAIRS)
    torch.testing.assert_close(fl.Estimator(Recorder, tmp_path).model.state["extra"], state)


def test_evaluation_leaves_a_frozen_part_frozen():
    net = nn.Sequential(nn.BatchNorm1d(2).eval(), nn.Linear(2, 1))
    estimator = fl.Estimator(lambda _: simple(net))
    estimator.train_and_evaluate(PAIRS, PAIRS)
    list(estimator.predict(PAIRS))
    estimator.train(PAIRS)
    assert [part.training for part in net.modules()] == [True, False, True]
    assert net[0].running_mean.tolist() == [0, 0]


def test_a_bad_batch_changes_no_weight_and_bad_weights_are_not_saved(tmp_path):
    estimator = fl.Estimator(lambda _: simple(nn.Linear(2, 1)), tmp_path, keep_checkpoints=1)
    good = weights(estimator.train(PAIRS))
    with pytest.raises(FloatingPointError, match="loss is nan at step 3"):
        estimator.train(PAIRS.map(lambda x, y: (x * np.nan, y)))
    assert weights(estimator) == good
    estimator.model.weight.register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(FloatingPointError, match="a weight is nan after step 3"):
        estimator.train(PAIRS, 1)
    assert weights(fl.Estimator(lambda _: simple(nn.Linear(2, 1)), tmp_path)) == good


def test_outputs_may_be_any_mapping():
    class Output(OrderedDict):
        pass

    class Named(nn.Linear):
        def forward(self, x):
            return Output(y=super().forward(x), layers=[x, x], cache=None)

    net = Named(2, 1)
    estimator = fl.Estimator(lambda _: (*simple(net)[:2], lambda out, y: out["y"].mean()))
    prediction = next(iter(estimator.predict(PAIRS)))["prediction"]
    assert list(prediction) == ["y", "layers"]
    assert prediction["layers"][1].tolist() == X[:5].tolist()
    metrics = {"rows": lambda labels, outputs: len(outputs["y"])}
    assert estimator.evaluate(PAIRS, metrics=metrics)["rows"] == 10
