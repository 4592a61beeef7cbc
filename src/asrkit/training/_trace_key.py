"""What the traced graphs of a run's update depend on."""

from typing import Any

from asrkit.encoders import CustomEncoder
from asrkit.models import Objective
from asrkit.runtime import Runtime
from asrkit.training._task import Task

# These reach the graphs as inputs, if at all. So a longer run, or one on other speech, has the same trace.
_NOT_TRACED: dict[str, Any] = dict.fromkeys(["run_dir", "seed", "init_from", "data", "callbacks"], True) | {
    "train": {"max_steps", "max_epochs", "batch_seconds", "log_every", "eval_every", "checkpoint_every"}
}


def trace_key(task: Task, runtime: Runtime) -> object:
    """None if any of the user's code is traced, since that may have changed."""
    parameters, model = task.parameters, task.model
    parts = [*model.parts.values(), parameters.rule, *([] if model.augment is None else [model.augment])]
    is_built_in = all(type(part).__module__.startswith("asrkit.") for part in parts)
    if (
        not is_built_in
        or isinstance(model.encoder, CustomEncoder)
        or type(parameters.objective) is not Objective
    ):
        return None
    config = task.config.model_dump(mode="json", exclude=_NOT_TRACED)
    layers = {key: value for key, value in model.get_config().items() if key != "longest_seconds"}
    weights = [(name, tuple(weight.shape)) for name, weight in parameters.everything.items()]
    devices = runtime.target, runtime.devices, runtime.replicas
    return config, layers, task.tokenizer.pieces, weights, parameters.stepped_names(True), devices
