"""scikit-learn models with `partial_fit`."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import log_loss, mean_squared_error

from feedline.data.structure import Nest
from feedline.plan.node import Node
from feedline.training.adapters.base import Adapter
from feedline.training.inputs import Pair, one_pass, pairs

# Fitted models hold these, and skops does not list them as safe. They keep only numbers.
_OPTIMIZERS = {
    f"sklearn.neural_network._stochastic_optimizers.{name}Optimizer" for name in ("Adam", "SGD")
}
_ZIP = b"PK"  # how a file of skops begins, and no pickle does
_TRUST = "if you trust the files in model_dir, pass allow='checkpoint_code'"


class SklearnAdapter(Adapter):
    kind = "sklearn"
    _batch: Pair
    _classes: Any = None

    @contextmanager
    def training(self, plan: Node) -> Iterator[None]:
        """A classifier must be told every class at its first step, which costs a pass."""
        if is_classifier(self.model) and not hasattr(self.model, "classes_"):
            with pairs(one_pass(plan)) as batches:
                found = {c for _, labels in batches for c in _classes_in(labels)}
            self._classes = np.array(sorted(found))
        yield

    def train(self, features: Nest, labels: Nest) -> None:
        first = {} if self._classes is None else {"classes": self._classes}
        self.model.partial_fit(_matrix(features), _target(labels), **first)
        self._batch, self._classes = (features, labels), None

    def has_nan(self) -> bool:
        weights = getattr(self.model, "coefs_", [getattr(self.model, "coef_", 0)])
        return any(np.isnan(part).any() for part in weights if np.ndim(part))

    def latest_loss(self) -> float | None:
        return self.measure(*self._batch).get("loss")

    def predict(self, features: Nest) -> Nest:
        return self.model.predict(_matrix(features))

    def measure(self, features: Nest, labels: Nest) -> Mapping[str, Any]:
        model, x, y = self.model, _matrix(features), _target(labels)
        if is_regressor(model):
            return {"loss": mean_squared_error(y, model.predict(x))}
        means = {"accuracy": model.score(x, y)} if is_classifier(model) else {}
        if means and hasattr(model, "predict_proba"):
            chances = model.predict_proba(x)
            if y.ndim == 1:
                means["loss"] = log_loss(y, chances, labels=model.classes_)
            elif not isinstance(chances, list):  # Each label is a choice between two classes.
                means["loss"] = log_loss(y.ravel(), chances.ravel(), labels=[0, 1])
        return means

    def prepare_checkpoints(self, trusted: bool) -> None:
        try:
            import skops.io
        except ImportError as error:
            raise ImportError(
                "checkpoints of scikit-learn models need skops: pip install 'feedline[sklearn]'"
            ) from error
        self._skops, self._trusted = skops.io, trusted
        try:
            # The classes that `model_fn` itself uses are the program's choice, not the file's.
            self._known = _OPTIMIZERS | self._unlisted_types(self._skops.dumps(self.model))
            self._dumps = self._skops.dumps
        except skops.io.exceptions.UnsupportedTypeException as error:
            if not trusted:
                raise TypeError(f"only a pickle can hold this model ({error}); {_TRUST}") from error
            self._known, self._dumps = set(), pickle.dumps

    def _unlisted_types(self, saved: bytes) -> set[str]:
        return set(self._skops.get_untrusted_types(data=saved))

    def save(self) -> bytes:
        return bytes(self._dumps(self.model))

    def load(self, saved: bytes) -> None:
        if saved.startswith(_ZIP):
            types = self._unlisted_types(saved)
            if (unknown := sorted(types - self._known)) and not self._trusted:
                raise TypeError(f"the checkpoint would load {', '.join(unknown)}; {_TRUST}")
            model = self._skops.loads(saved, trusted=list(types))
        elif self._trusted:
            model = pickle.loads(saved)
        else:
            raise TypeError(f"the checkpoint is a pickle, which can run any code; {_TRUST}")
        if type(model) is not type(self.model):
            raise ValueError(f"it holds a {type(model).__name__}")
        self.model = model


def _classes_in(labels: Any) -> Iterable[Any]:
    """For a matrix of 0/1 indicators, scikit-learn's classes are the column numbers."""
    labels = _target(labels)
    return range(labels.shape[1]) if labels.ndim > 1 else np.unique(labels).tolist()


def _matrix(features: Nest) -> Nest:
    if isinstance(features, dict | tuple):
        raise TypeError(
            "scikit-learn takes the features as one matrix; stack the columns, "
            "as in ds.as_tuple(['a', 'b'], 'label')"
        )
    return features


def _target(labels: Any) -> Any:
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    return np.array(labels.tolist()) if labels.dtype.kind == "T" else labels
