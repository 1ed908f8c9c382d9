"""The checkpoint that `enable_jit_checkpoint` saves on SIGTERM."""

from typing import Any

from accelerate.utils import gather_object
from transformers.trainer_jit_checkpoint import JITCheckpointCallback


class JITCheckpointAfterUpdate(JITCheckpointCallback):
    """Saves between updates, and on all ranks at once, whichever of them got the signal.

    Within an update the loader has handed out batches that the weights do not reflect yet.
    """

    def __init__(self, replaced: JITCheckpointCallback) -> None:
        self.trainer, self.jit_manager = replaced.trainer, replaced.jit_manager

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        pass

    on_pre_optimizer_step = on_step_begin

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if any(gather_object([self.jit_manager.is_checkpoint_requested])):
            control.should_save, control.should_training_stop = False, True
            self.jit_manager.execute_jit_checkpoint()

    on_epoch_end = on_step_end


def save_between_updates(callbacks: list[Any]) -> None:
    for place, callback in enumerate(callbacks):
        if type(callback) is JITCheckpointCallback:
            callbacks[place] = JITCheckpointAfterUpdate(callback)
