"""One adapter for each kind of model that `model_fn` may return."""

from typing import Any

from feedline.errors import excerpt
from feedline.training.adapters.base import Adapter
from feedline.training.adapters.custom import METHODS, CustomAdapter
from feedline.training.npz import is_instance_of


def adapt(model: Any) -> Adapter:
    """Imports a framework only if the program has already done so."""
    if is_instance_of(model, "keras", "Model"):
        from feedline.training.adapters.keras import KerasAdapter

        return KerasAdapter(model)
    if all(hasattr(model, method) for method in METHODS):
        return CustomAdapter(model)
    first = model[0] if isinstance(model, tuple) and len(model) in (3, 4) else None
    if is_instance_of(first, "torch.nn", "Module"):
        from feedline.training.adapters.torch import TorchAdapter

        return TorchAdapter(*model)
    if hasattr(model, "partial_fit"):
        from feedline.training.adapters.sklearn import SklearnAdapter

        return SklearnAdapter(model)
    if hasattr(model, "fit"):
        raise TypeError(
            f"{type(model).__name__} cannot learn batch by batch; "
            "use a model with partial_fit, such as SGDClassifier or SGDRegressor"
        )
    raise TypeError(
        "model_fn must return (module, optimizer, loss) for PyTorch, a compiled Keras model, a "
        f"scikit-learn model with partial_fit, or an object with {', '.join(METHODS)}; "
        f"it returned {excerpt(model)}"
    )
