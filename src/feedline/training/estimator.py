"""`Estimator`: trains, evaluates and predicts, and goes on after a crash."""

import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, Literal, Self, TypeVar

from feedline.api.dataset import Dataset
from feedline.errors import function, name_list, one_of, printable, whole
from feedline.storage.listing import Path
from feedline.storage.locations import store_for
from feedline.storage.store import StorageOptions
from feedline.training.adapters import adapt
from feedline.training.adapters.base import Adapter
from feedline.training.best import Best
from feedline.training.checkpoints import Checkpoint, Checkpoints
from feedline.training.evaluation import Metrics, evaluate
from feedline.training.events import EventLog
from feedline.training.inputs import (
    DatasetInput,
    Input,
    InputPosition,
    checked_pairs,
    input_from,
    list_rows,
)
from feedline.training.params import changes, describe
from feedline.training.predictions import predictions
from feedline.training.progress import StepProgress
from feedline.training.randomness import load_random_state, save_random_state
from feedline.training.ranks import Ranks, launched
from feedline.training.registry import Registry

Registered = TypeVar("Registered")

_ALLOWANCES = "untrained", "new_params", "new_input", "lost_variables", "checkpoint_code"


class Estimator:
    """Runs a model over `(features, labels)` batches, and keeps its checkpoints.

    The model is built on first use, and given the newest checkpoint in `model_dir`.

    Args:
        model_fn: Takes `params`. Returns a scikit-learn model with `partial_fit`, a compiled Keras
            model, PyTorch's `(module, optimizer, loss)` with an optional scheduler, or an object
            with `train_step(features, labels)`, `predict(features)`, `state_dict()` and
            `load_state_dict(state)`.
        model_dir: A folder or URL for checkpoints and TensorBoard's files. Without it, nothing is
            written.
        params: Passed to `model_fn`; by default an empty dict. They must be the checkpoint's.
        checkpoint_every: Steps between checkpoints. One is also written when `train` ends.
        keep_checkpoints: How many of the newest are kept.
        storage_options: Passed to fsspec for a URL.
        allow: One or several things to accept that are otherwise errors. "untrained": evaluating
            or predicting without a checkpoint. "new_params": other `params`, though what the
            checkpoint holds, such as the learning rate, overrides them. "new_input": another input
            than the one whose epoch the checkpoint left unfinished. "lost_variables": rank 0's
            variables for all, on another number of ranks. "checkpoint_code": a scikit-learn
            checkpoint that can run code as it opens, such as a pickle.
    """

    def __init__(
        self,
        model_fn: Callable[[Any], Any],
        model_dir: Path | None = None,
        params: Any = None,
        *,
        checkpoint_every: int = 1000,
        keep_checkpoints: int = 3,
        storage_options: StorageOptions = None,
        allow: str | Iterable[str] = (),
    ) -> None:
        self._allowed = name_list(allow)
        for name in self._allowed:
            one_of("allow", name, *_ALLOWANCES)
        self._model_fn, self._params = function(model_fn), {} if params is None else params
        _check_signature(model_fn)
        self._described = describe(self._params)  # now, as `model_fn` may change them
        self._interval = whole("checkpoint_every", checkpoint_every, 1)
        keep = whole("keep_checkpoints", keep_checkpoints, 1)
        self._checkpoints = None
        if model_dir is not None:
            store, folder = store_for(model_dir, storage_options)
            self._checkpoints = Checkpoints(store, (folder or ".").removesuffix("/") + "/", keep)
        self._registry, self._position = Registry(), InputPosition()
        # This is later than `step` if the newest checkpoint is damaged.
        self._newest_step = self._checkpoints.newest_step() if self._checkpoints else 0
        self._saved = self._checkpoints.latest() if self._checkpoints else None
        if saved := self._saved:
            self._registry.restore(saved.files, saved.world_size, "lost_variables" in self._allowed)
            same_input = "new_input" not in self._allowed
            self._position = InputPosition(saved.step, saved.epoch, saved.inputs, same_input)
        self._step = self._position.step

    @property
    def step(self) -> int:
        """The number of batches trained on, earlier runs included."""
        return self._step

    @property
    def model(self) -> Any:
        """The model, or for PyTorch the module, with its trained weights."""
        return self._adapter.model

    def register(self, name: str, obj: Registered) -> Registered:
        """Keeps a `Variable`, `Vocabulary`, `TableEncoder` or `Statistics` in every checkpoint.

        It returns the object. A variable is given the value last kept under this name. The others
        cannot change, so it is an error if they differ from those that the model was trained with.
        """
        self._registry.add(name, obj)
        return obj

    def registered(self, name: str) -> Any:
        """The object kept under this name, by this run or in the checkpoint."""
        return self._registry.get(name)

    def train(
        self, input_fn: Input, steps: int | None = None, max_steps: int | None = None
    ) -> Self:
        """Goes on from where training last stopped, by default to the end of the epoch.

        Args:
            input_fn: A dataset or loader of `(features, labels)` batches, or a function that
                returns one.
            steps: Train on this many more batches, over as many epochs as that takes.
            max_steps: Train until `step` is this. Use it in a script that may be run again.

        Raises:
            FloatingPointError: The loss is not finite. The message names that batch's rows, and
                the checkpoints are as they were.
        """
        self._train(input_fn, steps, max_steps, self._save)
        return self

    def train_and_evaluate(
        self,
        train_input: Input,
        eval_input: Input,
        steps: int | None = None,
        max_steps: int | None = None,
        *,
        metrics: Metrics | None = None,
        monitor: str = "loss",
        mode: Literal["min", "max"] | None = None,
    ) -> list[dict[str, float]]:
        """Like `train`, and evaluates at each checkpoint. Returns the results, with each `step`.

        The best checkpoint is also kept in the subfolder `best`, which opens as a `model_dir`.

        Args:
            train_input: As for `train`, like `steps` and `max_steps`.
            eval_input: As for `evaluate`, like `metrics`.
            monitor: The result that decides which checkpoint is best.
            mode: Whether its "min" or its "max" is best. A loss needs none.
        """
        best, history = Best(self._checkpoints, monitor, mode), []
        source = input_from(eval_input)

        def evaluate_and_save() -> None:
            results = self._evaluate(self._adapter, source, metrics)
            history.append({"step": self._step, **results})
            self._save(results, best)
            best.check(results)

        self._train(train_input, steps, max_steps, evaluate_and_save)
        return history

    def _train(
        self, input_fn: Input, steps: int | None, max_steps: int | None, save: Callable[[], None]
    ) -> None:
        if steps is not None and max_steps is not None:
            raise ValueError("pass steps (how many more) or max_steps (how many in all), not both")
        last = None if max_steps is None else whole("max_steps", max_steps, 0)
        if steps is not None:
            last = self._step + whole("steps", steps, 0)
        source = input_from(input_fn)
        if last is None and source.plan.endless:
            raise ValueError("this input is endless; pass steps= or max_steps=")
        source.check_training(self._ranks)
        reached = self._ranks.gather(self._step)
        if len(set(reached)) > 1:
            raise ValueError(f"the ranks are at steps {reached}; all must see the same model_dir")
        if last is not None and last <= self._step:
            return
        model, log = self._adapter, self._log("")
        progress = StepProgress(
            model.latest_loss, log, self._step, last, visible=not self._ranks.rank
        )
        with model.training(source.plan), progress:
            first = self._step
            while self._step == first or (last is not None and self._step < last):
                self._train_epoch(source, last, progress, save)
            progress.flush()
            save()
        self._newest_step = self._step

    def evaluate(self, input_fn: Input, *, metrics: Metrics | None = None) -> dict[str, float]:
        """The model's loss and metrics as means over the rows, and their `count`.

        Args:
            input_fn: As for `train`. It must end.
            metrics: Functions of `(labels, predictions)`, such as `sklearn.metrics.r2_score`. Each
                is called once with all rows, which are held in memory. An array is averaged,
                and a dict gives a result `name/key` for each of its keys.
        """
        source = input_from(input_fn)
        return self._evaluate(self._trained(), source, metrics)

    def predict(
        self, input_fn: Input, *, in_source_order: bool = False, with_id: bool = False
    ) -> Dataset:
        """A dataset of dict batches: `origin`, `prediction` and, if the input has one, `label`.

        The model runs as the result is iterated or written, with the weights that it has then.

        Args:
            input_fn: Gives batches of `(features, labels)`, or of features alone.
            in_source_order: Sorts the rows by file and row, on disk if they exceed the memory
                limit, and gives them 1,024 at a time.
            with_id: Each batch is a tuple that starts with an id, as `as_tuple("id", columns)`
                makes it. That part, which may be a dict of several fields, goes to the output's
                `id` and not to the model.
        """
        plan = input_from(input_fn).for_prediction()
        return Dataset(predictions(plan, self._trained().predict, in_source_order, with_id))

    @cached_property
    def _adapter(self) -> Adapter:
        adapter = adapt(self._model_fn(self._params))
        if self._checkpoints:
            adapter.prepare_checkpoints(trusted="checkpoint_code" in self._allowed)
        if saved := self._saved:
            try:
                if saved.model_kind != adapter.kind:
                    raise ValueError(f"it holds a {saved.model_kind} model")
                adapter.load(saved.files["model"])
            except (RuntimeError, ValueError) as error:
                raise ValueError(
                    f"the checkpoint in {self._folder} does not fit what model_fn returned: "
                    f"{error}; for a new model, use a new model_dir"
                ) from error
            changed = saved.params is not None and changes(saved.params, self._described)
            if changed and "new_params" not in self._allowed:
                raise ValueError(
                    f"params have changed since the checkpoint in {self._folder}: {changed}. For a "
                    "new model, use a new model_dir. To go on with this one, pass "
                    "allow='new_params'; what the checkpoint holds, such as the learning rate, "
                    "then overrides what model_fn has set"
                )
            if random_state := saved.files.get(f"random/{launched()[0]}"):
                load_random_state(random_state)
        self._saved = None
        return adapter

    @cached_property
    def _ranks(self) -> Ranks:
        return self._adapter.ranks()

    @property
    def _folder(self) -> str:
        assert self._checkpoints
        return printable(self._checkpoints.store.display(self._checkpoints.folder))

    def _trained(self) -> Adapter:
        if self._checkpoints and not self._step and "untrained" not in self._allowed:
            raise FileNotFoundError(
                f"{self._folder} has no checkpoint; check model_dir, train first, or pass "
                "allow='untrained' to use the model as model_fn makes it"
            )
        if self._step < self._newest_step:
            raise ValueError(
                f"the checkpoint of step {self._newest_step} in {self._folder} is damaged; train "
                f"up to that step again, or remove it to use the model of step {self._step}"
            )
        return self._adapter

    def _log(self, subfolder: str) -> EventLog | None:
        if not self._checkpoints or self._ranks.rank:
            return None
        return EventLog(self._checkpoints.store, self._checkpoints.folder + subfolder)

    def _evaluate(
        self, model: Adapter, source: DatasetInput, metrics: Metrics | None
    ) -> dict[str, float]:
        results = evaluate(model, source, self._ranks, metrics or {})
        if log := self._log("eval/"):
            log.add(self._step, results)
            log.flush()
        return results

    def _train_epoch(
        self,
        source: DatasetInput,
        last: int | None,
        progress: StepProgress,
        save: Callable[[], None],
    ) -> None:
        """Trains until the epoch ends or step `last` is done, and moves the position there."""
        start = self._position
        with source.epoch(start.epoch) as elements:

            def here() -> InputPosition:
                return InputPosition(self._step, start.epoch, self._ranks.gather(source.state()))

            if start.resume(source, elements, self._ranks, self._step):
                batches = progress.timed(checked_pairs(source.plan, elements))
                for batch in islice(batches, None if last is None else last - self._step):
                    loss = self._adapter.train(*batch)
                    if loss is not None and not math.isfinite(loss):
                        rows = list_rows(source.latest_origins(self._ranks))
                        raise self._diverged(f"the loss is {loss} at step {self._step + 1}", rows)
                    self._step += 1
                    progress.stepped(self._step)
                    if self._step % self._interval == 0 and self._step != last:
                        self._position = here()
                        progress.flush()
                        save()
            if self._step == start.step and not start.states:
                raise ValueError(
                    "the input has no batches; is it empty, or shorter than one batch with "
                    "drop_remainder=True?"
                )
            self._position = here() if self._step == last else start.next_epoch(self._step)

    def _diverged(self, what: str, rows: str = "") -> FloatingPointError:
        batch = f". That batch held, counting from 0: {rows}" if rows else ""
        return FloatingPointError(
            f"{what}, so training has stopped and saved nothing more; look for missing values in "
            f"the input, scale it with fl.Statistics, or lower the learning rate{batch}"
        )

    def _save(self, results: dict[str, float] | None = None, best: Best | None = None) -> None:
        if self._adapter.has_nan():
            raise self._diverged(f"a weight is nan after step {self._step}")
        if not self._checkpoints:
            return
        ranks, position = self._ranks, self._position
        files = self._registry.files(ranks)
        for rank, random_state in enumerate(ranks.gather(save_random_state())):
            files[f"random/{rank}"] = random_state
        if not ranks.rank:
            files["model"] = self._adapter.save()
            place = self._step, position.epoch, position.states, ranks.size
            checkpoint = Checkpoint(*place, self._adapter.kind, files, self._described, results)
            if best:  # First, as a run that resumes from this step does not evaluate it again.
                best.offer(checkpoint)
            self._checkpoints.save(checkpoint)
        ranks.gather(None)  # No rank goes on before the file is whole.


def _check_signature(model_fn: Callable[..., Any]) -> None:
    with suppress(ValueError):  # Some built-in callables have no signature.
        names = inspect.signature(model_fn).parameters
        if "features" in names and len(names) > 1 and {"labels", "mode"} & names.keys():
            raise TypeError(
                "model_fn takes only params here, and returns the model: write `def "
                "model_fn(params)`, ending in `return module, optimizer, loss` for PyTorch, or "
                "returning a compiled Keras model"
            )
