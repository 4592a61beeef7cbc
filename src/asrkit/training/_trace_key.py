"""What the traced graphs of a run's update depend on."""

from asrkit.encoders import CustomEncoder
from asrkit.models import Objective
from asrkit.runtime import Runtime
from asrkit.training._task import Task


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
    # The length of a run reaches the graphs only through the clock, and making it longer is a common restart.
    config = task.config.model_dump(
        mode="json", exclude={"run_dir": True, "train": {"max_steps", "max_epochs"}}
    )
    weights = [(name, tuple(weight.shape)) for name, weight in parameters.everything.items()]
    devices = runtime.target, runtime.devices, runtime.replicas
    return config, model.get_config(), task.tokenizer.pieces, weights, parameters.stepped_names(True), devices
